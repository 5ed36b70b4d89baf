//go:build integration

package integration

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/remote"
	"shadowlog/remote/remotetest"
)

func folderBucket(t *testing.T) string {
	return remote.Location{Scheme: remote.SchemeFile, Path: t.TempDir()}.String()
}

func mentions(t *testing.T, line string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(line, phrase) {
			t.Errorf("%q does not say %q", line, phrase)
		}
	}
}

// refuses checks that a start exits with code 1, and prints only one line, which has all these phrases.
func refuses(t *testing.T, args []string, phrases ...string) {
	t.Helper()
	exits(t, 1, args, phrases...)
}

func exits(t *testing.T, want int, args []string, phrases ...string) {
	t.Helper()
	p, err := harness.Spawn(harness.Binary(t), harness.StartArgs(t.TempDir(), args...)...)
	if err != nil {
		t.Fatal(err)
	}
	code, err := p.Wait()
	line, rest, ended := strings.Cut(p.Stderr(), "\n")
	if code != want || !ended || rest != "" || p.Stdout() != "" {
		t.Fatalf("want exit code %d and one line on stderr; got code %d, error %v\nstdout: %s\nstderr: %s", want, code, err, p.Stdout(), p.Stderr())
	}
	t.Log(line)
	mentions(t, line, phrases...)
}

func TestBadStartsSayWhatToDoInOneLine(t *testing.T) {
	remotetest.IsolateAWS(t)
	disk, bucket := t.TempDir(), folderBucket(t)
	running := harness.Start(t, "--data-dir", disk, "--bucket", bucket)
	nobody := "127.0.0.1:" + harness.FreePorts(t, 1)[0]
	for _, c := range []struct {
		name          string
		args, phrases []string
	}{
		{"bucket with an unknown scheme", []string{"--bucket", "s4://bucket"}, []string{"--bucket", "write file:///path or s3://bucket/prefix"}},
		{"bucket with a relative path", []string{"--bucket", "file://some/folder"}, []string{"--bucket", "write file:///path"}},
		{"unreachable endpoint", []string{"--bucket", "s3://bucket?endpoint=http://" + nobody}, []string{nobody, "check the URL"}},
		{"taken Kafka port", []string{"--listen", running.Kafka}, []string{running.Kafka + " is taken", "another --listen"}},
		{"taken HTTP port", []string{"--http-listen", running.HTTP}, []string{running.HTTP + " is taken", "another --http-listen"}},
		{"locked data directory", []string{"--data-dir", disk}, []string{"in use by another node", "another --data-dir"}},
		{"another cluster's bucket", []string{"--bucket", bucket}, []string{"already holds cluster", "--follow", "--restore"}},
		{"restore from an empty bucket", []string{"--bucket", folderBucket(t), "--restore"}, []string{"holds no cluster", "give the URL"}},
		{"follow an empty bucket", []string{"--follow", folderBucket(t)}, []string{"holds no cluster", "give the URL"}},
	} {
		t.Run(c.name, func(t *testing.T) { refuses(t, c.args, c.phrases...) })
	}
	// Settings that cannot be read have a code of their own.
	exits(t, 2, []string{"--config", writeFile(t, "shards: 1\nhot_size: 1GiB\n")}, "line 2", `did you mean "hot-size"`)
	exits(t, 2, []string{"--hot-sise", "1GiB"}, "--hot-sise", "did you mean --hot-size?")
	// The node whose ports, disk and bucket were asked for is unharmed.
	client := running.Dial()
	client.Create("still-here", 1)
	client.Produce("still-here", 0, "a")
	running.AwaitArchived()
	running.Stop()
}

func holds(t *testing.T, node *harness.Node, topic string, want ...string) {
	t.Helper()
	if got := node.Dial().ReadAll(topic, 0); !slices.Equal(got, want) {
		t.Errorf("topic %s holds %q, want %q", topic, got, want)
	}
}

func TestSIGTERMArchivesTheTail(t *testing.T) {
	bucket := folderBucket(t)
	origin := harness.Start(t, "--bucket", bucket, "--archive-interval", "1h")
	client := origin.Dial()
	client.Create("tail", 1)
	client.Produce("tail", 0, "a", "b", "c")
	if origin.Metric("shadowlog_unarchived_bytes") == 0 {
		t.Fatal("the records were archived before the stop, so it would prove nothing")
	}
	origin.Stop()
	holds(t, harness.Start(t, "--follow", bucket), "tail", "a", "b", "c")
}

func TestEveryKindOfNodeIsReadyOnceItSaysSo(t *testing.T) {
	bucket := folderBucket(t)
	for _, args := range [][]string{{"--bucket", bucket}, {"--follow", bucket}, {"--bucket", bucket, "--restore"}} {
		node := harness.Start(t, args...)
		if status, body, err := brokertest.Get(t.Context(), node.HTTP, "/ready"); status != http.StatusOK {
			t.Errorf("with %q, /ready gave %d %q, %v", args, status, body, err)
		}
		node.Stop()
	}
}

func TestFencedOriginExitsAndSaysWhy(t *testing.T) {
	bucket := folderBucket(t)
	flags := []string{"--bucket", bucket, "--data-dir", t.TempDir(), "--archive-interval", "20ms"}
	origin := harness.Start(t, flags...)
	client := origin.Dial()
	client.Create("events", 1)
	client.Produce("events", 0, "before")
	origin.AwaitArchived()
	restored := harness.Start(t, "--bucket", bucket, "--restore")

	// The origin meets the fence when it next publishes, which may be before it has answered.
	_, _ = client.TryProduce("events", 0, batchtest.Build(batchtest.Values(0, "too late")))
	if code, err := origin.Wait(); code != 1 {
		t.Fatalf("the origin exited with code %d, error %v", code, err)
	}
	why := []string{"a restore has taken this cluster over", "send clients to the cluster that took over"}
	lines := slices.Collect(strings.Lines(origin.Stderr()))
	mentions(t, lines[len(lines)-1], why...)
	refuses(t, flags, why...)

	restored.Dial().Produce("events", 0, "after")
	restored.Stop()
	holds(t, harness.Start(t, "--follow", bucket), "events", "before", "after")
}
