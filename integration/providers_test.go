//go:build integration

package integration

import (
	"crypto/rand"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
	"shadowlog/internal/vfs"
	"shadowlog/remote"
	"shadowlog/remote/gcs/gcstest"
	"shadowlog/remote/providers"
	"shadowlog/remote/remotetest"
)

func openStore(t *testing.T, at remote.Location) remote.Store {
	t.Helper()
	store, err := providers.Open(t.Context(), vfs.OS{}, at)
	if err != nil {
		t.Fatal(err)
	}
	return store
}

func keepsTheContracts(t *testing.T, at remote.Location) {
	at.Path = "contract"
	t.Run("keeps the store contract", func(t *testing.T) { remotetest.Contract(t, openStore(t, at)) })
	t.Run("keeps the copy contract", func(t *testing.T) { remotetest.CopyContract(t, openStore(t, at)) })
	at.Path = "network"
	t.Run("keeps the network contract", func(t *testing.T) { remotetest.NetworkContract(t, at, openStore) })
}

func refusesAMissingBucket(t *testing.T, at remote.Location, advice string) {
	t.Run("a missing bucket stops the start", func(t *testing.T) {
		at.Bucket = "missing"
		refuses(t, []string{"--bucket", at.String()}, "no such bucket", advice)
	})
}

// carriesACluster produces, then reads from the bucket on the origin, on a read replica and after a restore.
func carriesACluster(t *testing.T, at remote.Location) {
	t.Run("carries a cluster", func(t *testing.T) {
		const topic, records, recordBytes = "kept", 32, 256 << 10
		if at.Endpoint != "" {
			proxy := remotetest.NewProxy(t, at)
			proxy.Slow(remotetest.Cloud)
			proxy.Throttle(2, http.StatusServiceUnavailable)
			at = proxy.Location
		}
		disk, flags := t.TempDir(), []string{"--bucket", at.String(), "--hot-size", strconv.Itoa(hotSize), "--archive-interval", "100ms"}
		origin := harness.Start(t, append(flags, "--data-dir", disk, "--shards", "1")...)
		client := origin.Dial()
		client.Create(topic, 1)
		var want []string
		for i := range records {
			want = append(want, strings.Repeat(rand.Text(), recordBytes/26))
			client.Produce(topic, 0, want[i])
		}
		check := func(node *harness.Node, role string) {
			if got := node.Dial().ReadAll(topic, 0); !slices.Equal(got, want) {
				t.Fatalf("the %s has %d records that are not the %d written", role, len(got), len(want))
			}
		}
		origin.AwaitArchived()
		brokertest.Eventually(t, "most records are only in the bucket", func() bool { return origin.Metric("shadowlog_log_bytes") <= 2*hotSize })
		check(origin, "origin")
		origin.Kill()
		if err := os.RemoveAll(disk); err != nil {
			t.Fatal(err)
		}

		replica := harness.Start(t, "--follow", at.String(), "--follow-interval", "100ms")
		check(replica, "read replica")
		restored := harness.Start(t, append(flags, "--restore")...)
		want = append(want, "after the restore")
		restored.Dial().Produce(topic, 0, want[records])
		check(restored, "restored node")
		follower := replica.Dial()
		brokertest.Eventually(t, "the read replica has the new record", func() bool {
			return follower.ListOffset(topic, 0, latestOffset).Offset == records+1
		})
		check(replica, "read replica of the restored node")
		replica.Stop()
		restored.Stop()
	})
}

func TestFolder(t *testing.T) {
	carriesACluster(t, remote.Location{Scheme: remote.SchemeFile, Path: t.TempDir()})
}

func TestSeaweedFS(t *testing.T) {
	at := startSeaweedFS(t)
	keepsTheContracts(t, at)
	carriesACluster(t, at)
	refusesAMissingBucket(t, at, "create it, or correct the URL and its region")
	for _, variable := range []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"} {
		t.Run("a wrong "+variable+" stops the start", func(t *testing.T) {
			t.Setenv(variable, "mistyped")
			refuses(t, []string{"--bucket", at.String()}, "access denied", "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
		})
	}
}

func TestFakeGCS(t *testing.T) {
	at := gcstest.Serve(t)
	carriesACluster(t, at)
	refusesAMissingBucket(t, at, "create it, or correct the URL")
	t.Run("a refusal stops the start", func(t *testing.T) {
		proxy := remotetest.NewProxy(t, at)
		proxy.Throttle(100, http.StatusForbidden)
		refuses(t, []string{"--bucket", proxy.Location.String()}, "access denied", "check GOOGLE_APPLICATION_CREDENTIALS")
	})
}

func TestAzurite(t *testing.T) {
	at := startAzurite(t)
	keepsTheContracts(t, at)
	carriesACluster(t, at)
	refusesAMissingBucket(t, at, "create the container")
	for _, key := range []string{"bWlzdHlwZWQ=", "not base64"} {
		t.Run("a wrong key stops the start", func(t *testing.T) {
			t.Setenv("AZURE_STORAGE_KEY", key)
			refuses(t, []string{"--bucket", at.String()}, "access denied", "AZURE_STORAGE_KEY")
		})
	}
}

// command runs the binary to its end.
func command(t *testing.T, args ...string) {
	t.Helper()
	p, err := harness.Spawn(harness.Binary(t), args...)
	if err != nil {
		t.Fatal(err)
	}
	if code, err := p.Wait(); code != 0 {
		t.Fatalf("%q exited with %d, %v: %s", args, code, err, p.Stderr())
	}
}

func TestOriginOnS3IsFollowedFromAndRestoredIntoGCSAndAzure(t *testing.T) {
	const topic = "kept"
	s3 := remotetest.FakeS3(t, nil)
	origin := harness.Start(t, "--bucket", s3.String(), "--archive-interval", "100ms")
	client, want := origin.Dial(), []string{}
	client.Create(topic, 1)
	for i := range 8 {
		want = append(want, strings.Repeat(rand.Text(), 10_000))
		client.Produce(topic, 0, want[i])
	}
	origin.AwaitArchived()
	for name, at := range map[string]remote.Location{"GCS": gcstest.Serve(t), "Azure": startAzurite(t)} {
		t.Run(name, func(t *testing.T) {
			seen, own := remotetest.NewProxy(t, s3), at
			own.Path = "replica"
			// The second node has no cache, and finds the first one's copies.
			flags := []string{"--follow", seen.Location.String(), "--bucket", own.String(), "--hydrate", "--cache-size", "0", "--data-dir", t.TempDir()}
			var ranges []int64
			for range 2 {
				replica := harness.Start(t, flags...)
				if got := replica.Dial().ReadAll(topic, 0); !slices.Equal(got, want) {
					t.Fatalf("the replica has %d records that are not the %d written", len(got), len(want))
				}
				replica.Stop()
				ranges = append(ranges, seen.RangedBytes.Load())
			}
			if ranges[0] == 0 || ranges[1] > ranges[0]+100 {
				t.Errorf("the bytes read from the origin's segments were %v", ranges)
			}

			command(t, "bucket", "copy", seen.Location.String(), at.String())
			command(t, "bucket", "verify", at.String())
			restored := harness.Start(t, "--bucket", at.String(), "--restore")
			restored.Dial().Produce(topic, 0, name)
			if got := restored.Dial().ReadAll(topic, 0); !slices.Equal(got, append(slices.Clone(want), name)) {
				t.Fatalf("the restored node has %d records that are not the %d written", len(got), len(want)+1)
			}
			if restored.Stop(); seen.Writes.Load() > 0 || origin.Exited() {
				t.Errorf("there were %d writes to the origin's bucket", seen.Writes.Load())
			}
		})
	}
}

func TestStoreThatIgnoresConditionsStopsTheStart(t *testing.T) {
	at := remotetest.FakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.Header.Del("If-None-Match")
		next.ServeHTTP(w, r)
	})
	refuses(t, []string{"--bucket", at.String()}, "use a store with conditional writes")
}
