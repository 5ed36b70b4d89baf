package broker_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/vfs"
	"shadowlog/remote/remotetest"
)

func TestReplicaFollowsByReadingAloneAndHasTopicsOfItsOwn(t *testing.T) {
	bucket, _ := brokertest.NewBucket()
	origin := brokertest.Start(t, brokertest.OriginConfig(bucket))
	readOnly := &remotetest.Faulty{Store: bucket}
	readOnly.Intercept(func(_ context.Context, call remotetest.Call) error {
		if call.Op == "create" {
			t.Errorf("the replica wrote %s", call.Key)
		}
		return nil
	})
	replica := brokertest.Start(t, brokertest.ReplicaConfig(readOnly))
	writer, reader := origin.Dial(), replica.Dial()
	writer.Create(topic, 1)
	want := write(writer, nil, 3, 100)
	awaitEnd(t, reader, len(want))

	poll := brokertest.FetchRequest(topic, 0, int64(len(want)))
	poll.MinBytes, poll.MaxWaitMillis = 1, int32(2*brokertest.Patience.Milliseconds())
	if err := reader.Send(poll); err != nil {
		t.Fatal(err)
	}
	want = write(writer, want, 1, 100)
	if resp, err := reader.Receive(poll); err != nil || len(resp.(*kmsg.FetchResponse).Topics[0].Partitions[0].RecordBatches) == 0 {
		t.Fatalf("the long poll got no records: %v", err)
	}
	expectLog(t, replica, want)

	if _, err := reader.TryProduce(topic, 0, batchtest.Build(batchtest.Values(1, "v"))); !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("producing to a followed topic: %v", err)
	}
	reader.Create("local", 1)
	reader.Produce("local", 0, "mine")
	writer.Delete(topic)
	brokertest.Eventually(t, "the topic is gone", func() bool {
		return reader.ListOffset(topic, 0, latest).ErrorCode == kerr.UnknownTopicOrPartition.Code
	})
	replica.Shutdown()
}

func TestReplicaLooksAfreshBeforeItSaysOutOfRangeOrEndsAnEpoch(t *testing.T) {
	bucket, _ := brokertest.NewBucket()
	origin, writer, want := started(t, brokertest.OriginConfig(bucket), 2, 10)
	origin.AwaitArchived()
	config := brokertest.ReplicaConfig(bucket)
	config.FollowInterval = time.Hour
	reader := brokertest.Start(t, config).Dial()

	want = write(writer, want, 2, 10)
	origin.AwaitArchived()
	if records, _, err := reader.TryFetch(topic, 0, 3); err != nil || records[0].Value != want[3] {
		t.Fatalf("got %v, %v", records, err)
	}
	write(writer, want, 2, 10)
	origin.AwaitArchived()
	epoch := writer.ListOffset(topic, 0, latest).LeaderEpoch
	if got := reader.EpochEnd(topic, 0, epoch); got.EndOffset != 6 || got.LeaderEpoch != epoch {
		t.Fatalf("got %+v", got)
	}
	if _, _, err := reader.TryFetch(topic, 0, 7); !errors.Is(err, kerr.OffsetOutOfRange) {
		t.Fatal(err)
	}
	bucket.Down()
	if _, _, err := reader.TryFetch(topic, 0, 7); !errors.Is(err, kerr.KafkaStorageError) {
		t.Fatalf("got %v: a consumer would rewind although the offset may exist", err)
	}
}

func TestReplicaServesItsCacheWhileTheBucketIsDown(t *testing.T) {
	bucket, _, want := deadOrigin(t)
	config := brokertest.ReplicaConfig(bucket)
	replica := brokertest.Start(t, config)
	expectLog(t, replica, want)
	bucket.Down()
	brokertest.Eventually(t, "the outage is logged", func() bool { return strings.Contains(replica.Log(), "cannot follow") })
	expectLog(t, replica, want)
	replica.Shutdown()

	reader := brokertest.Start(t, config).Dial()
	bucket.Intercept(nil)
	awaitEnd(t, reader, len(want))
}

func TestReplicaWaitsForAManifestThatArrivesLate(t *testing.T) {
	const late = "/0001/shard-1/manifests/0000000000000006"
	bucket, objects, want := deadOrigin(t)
	manifest, _ := vfs.ReadFile(objects, late)
	if err := objects.Remove(late); err != nil {
		t.Fatal(err)
	}
	replica := brokertest.Start(t, brokertest.ReplicaConfig(bucket))
	expectLog(t, replica, want[:5])
	if err := vfs.ReplaceFile(objects, late, manifest); err != nil {
		t.Fatal(err)
	}
	awaitEnd(t, replica.Dial(), len(want))
	expectLog(t, replica, want)
}

func TestBadSegmentGivesAnErrorThatNamesItAndSparesOtherOffsets(t *testing.T) {
	for name, edit := range map[string]func([]byte) []byte{
		"flipped": func(b []byte) []byte { b[21] ^= 1; return b }, // in the base offset
		"cut":     func(b []byte) []byte { return b[:100] },
		"missing": nil,
	} {
		t.Run(name, func(t *testing.T) {
			bucket, objects, want := deadOrigin(t)
			segment := files(objects, "/", "segments/")[3]
			if edit != nil {
				objects.Damage(segment, edit)
			} else if err := objects.Remove(segment); err != nil {
				t.Fatal(err)
			}
			replica := brokertest.Start(t, brokertest.ReplicaConfig(bucket))
			reader, failures := replica.Dial(), 0
			for offset, value := range want {
				records, _, err := reader.TryFetch(topic, 0, int64(offset))
				// A missing object may only be late, so that error is one that clients retry.
				if edit != nil && errors.Is(err, kerr.CorruptMessage) || edit == nil && errors.Is(err, kerr.KafkaStorageError) {
					failures++
				} else if err != nil || records[0].Value != value || records[len(records)-1].Offset != int64(offset+len(records)-1) {
					t.Fatalf("offset %d: got %d records, %v", offset, len(records), err)
				}
			}
			if failures != 1 || !strings.Contains(replica.Log(), segment[1:]) {
				t.Fatalf("%d offsets failed; log:\n%s", failures, replica.Log())
			}
		})
	}
}

func TestDamagedChainHoldsBackNoOtherShard(t *testing.T) {
	bucket, objects, _ := deadOrigin(t)
	config := brokertest.ReplicaConfig(bucket)
	brokertest.Start(t, config).Shutdown()
	origin := brokertest.Start(t, restoreConfig(bucket))
	origin.Dial().Create("other", 1)
	origin.Dial().Produce("other", 0, "safe")
	origin.Shutdown()
	objects.Damage(files(objects, "/", "shard-1/openings/")[0], func(b []byte) []byte { b[20] ^= 1; return b })

	replica := brokertest.Start(t, config)
	if got := replica.Dial().ReadAll("other", 0); len(got) != 1 {
		t.Fatalf("got %v", got)
	}
	if _, _, err := replica.Dial().TryFetch(topic, 0, 0); !kerr.IsRetriable(err) {
		t.Fatalf("the damaged shard's partition gave %v", err)
	}
	brokertest.Eventually(t, "the damage is named", func() bool { return strings.Contains(replica.Log(), "shard-1/openings/") })
}
