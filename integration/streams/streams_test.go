//go:build integration

package streams

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/integration/apache"
	"shadowlog/integration/harness"
	"shadowlog/integration/probe"
)

const (
	application = "counter"
	partitions  = 3
	vocabulary  = 37
	// Each round sends roundWords, and the next comes after roundPause.
	roundWords = 20
	roundPause = 20 * time.Millisecond
)

func startJob(t *testing.T, job apache.Program, brokers []string) *harness.Process {
	return job.Start(t, probe.File(t,
		"application.id="+application, "bootstrap.servers="+strings.Join(brokers, ","), "state.dir="+t.TempDir(),
		"processing.guarantee=exactly_once_v2", "enable.metrics.push=false",
		// Without a cache every count is written, so one that is repeated or skipped shows.
		"statestore.cache.max.bytes=0",
		// The job is killed, and its successor waits this long for it.
		"consumer.session.timeout.ms=6000", "consumer.heartbeat.interval.ms=1000",
	))
}

// tally is how often each word was sent.
type tally map[string]int

func (sent tally) nextRound() (records []*kgo.Record) {
	total := 0
	for _, n := range sent {
		total += n
	}
	for i := total; i < total+roundWords; i++ {
		word := fmt.Sprint("word-", i%vocabulary)
		sent[word]++
		records = append(records, &kgo.Record{Topic: "words", Partition: int32(i % partitions), Value: []byte(word)})
	}
	return records
}

// feed sends words until stop returns. Only then may sent be read.
func feed(t *testing.T, look *probe.Probe, sent tally) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var feeding sync.WaitGroup
	feeding.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(roundPause) {
			if err := look.ProduceSync(t.Context(), sent.nextRound()...).FirstErr(); err != nil {
				t.Errorf("produce: %v", err)
				return
			}
		}
	})
	// A produce that is in flight ignores its context, and after a failure the nodes may be gone.
	t.Cleanup(func() { look.Close(); feeding.Wait() })
	return func() { cancel(); feeding.Wait() }
}

// counted returns each word's latest count. It fails unless the word's committed counts are 1, 2, 3 and so on.
func counted(t *testing.T, look *probe.Probe) tally {
	t.Helper()
	counts := tally{}
	for _, r := range slices.Concat(look.ReadCommitted("counts", partitions)...) {
		if counts[string(r.Key)]++; string(r.Value) != strconv.Itoa(counts[string(r.Key)]) {
			t.Fatalf("counts-%d at offset %d says %s of %s, want %d", r.Partition, r.Offset, r.Value, r.Key, counts[string(r.Key)])
		}
	}
	return counts
}

func awaitExact(t *testing.T, look *probe.Probe, sent tally, job *harness.Process) {
	t.Helper()
	// A word that is counted twice could make the totals pass through the right ones, so the input must be used up first.
	for _, topic := range []string{"words", application + "-by-word-repartition"} {
		probe.Await(t, "the job has used up "+topic, func() bool {
			committed := look.Committed(application, topic)
			return len(committed) == partitions && maps.Equal(committed, look.Ends(topic, partitions))
		}, job)
	}
	probe.Await(t, "every word is counted", func() bool {
		counts := counted(t, look)
		for word, n := range counts {
			if n > sent[word] {
				t.Fatalf("%s was sent %d times and counted %d times", word, sent[word], n)
			}
		}
		return maps.Equal(counts, sent)
	}, job)
}

func TestCountsStayExactThroughKillsAndARebuildFromTheBucket(t *testing.T) {
	program, c := apache.Compile(t, "Counts"), harness.StartCluster(t, 3, "--archive-interval", "500ms")
	c.Nodes[0].Dial().Create("words", partitions)
	c.Nodes[0].Dial().Create("counts", partitions)
	look, sent := probe.New(t, c.Addresses()), tally{}
	job, stop := startJob(t, program, c.Addresses()), feed(t, look, sent)

	// A word that is sent from now on must come out at the far end.
	awaitProgress := func() {
		t.Helper()
		c.Routes("words")
		c.Routes("counts")
		target, start := int64(0), time.Now()
		for _, end := range look.Ends("words", partitions) {
			target += end
		}
		probe.Await(t, "the job has counted new words", func() bool { return int64(counted(t, look)["word-0"]) > target/vocabulary+1 }, job)
		t.Logf("the job got past word %d in %s", target, time.Since(start).Round(time.Millisecond))
	}
	awaitProgress()
	// Every node dies once, and so does each coordinator and each leader.
	for id := range int32(len(c.Nodes)) {
		c.Nodes[id].Kill()
		awaitProgress()
		c.Start(id)
		c.AwaitInSync()
	}
	stop()
	awaitExact(t, look, sent, job)
	job.Kill()

	// Neither the new node nor the new job has anything on its disk.
	restored := probe.Restore(t, c)
	look = probe.New(t, []string{restored.Kafka})
	job = startJob(t, program, []string{restored.Kafka})
	probe.Await(t, "the stores are rebuilt", func() bool { return strings.Count(job.Stdout(), "restored ") >= partitions }, job)
	if cold := restored.Metric("shadowlog_read_bytes_total", `tier="cold"`); cold == 0 || strings.Contains(job.Stdout(), "restored 0\n") {
		t.Errorf("%v bytes came from the bucket, and the job printed:\n%s", cold, job.Stdout())
	}
	for range vocabulary {
		look.Write(sent.nextRound()...)
	}
	awaitExact(t, look, sent, job)
}
