//go:build integration

package integration

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
)

var seedFlag = flag.Uint64("seed", 0, "seed for the moments of the kills; 0 picks one")

const (
	kills          = 10
	loadTopic      = "load"
	loadPartitions = 4
)

// loadValue is the record that belongs at an offset, since one idempotent producer writes each partition in order.
func loadValue(partition int32, offset int64) string {
	return fmt.Sprintf("%d/%d/%s", partition, offset, strings.Repeat("x", int(offset*37%1000)))
}

// load is a producer and a tailing consumer that outlast the node's restarts.
type load struct {
	t                  *testing.T
	producer, consumer *kgo.Client
	// sent counts the records of each partition.
	sent, acknowledged, consumed atomic.Int64
	stopProducing                func()
}

func startLoad(t *testing.T, address string) *load {
	eager := []kgo.Opt{kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }), kgo.MetadataMinAge(20 * time.Millisecond)}
	l := &load{
		t:        t,
		producer: franz(t, address, append(eager, kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0))...),
		consumer: franz(t, address, append(eager, kgo.ConsumeTopics(loadTopic), kgo.FetchMaxWait(100*time.Millisecond))...),
	}
	var producing, consuming sync.WaitGroup
	more, enough := context.WithCancel(t.Context())
	l.stopProducing = func() { enough(); producing.Wait() }
	producing.Go(func() { l.produce(more) })
	consuming.Go(l.consume)
	t.Cleanup(func() {
		producing.Wait()
		consuming.Wait()
		l.producer.Close()
		l.consumer.Close()
	})
	return l
}

// fail reports only the first fault, since every later record would repeat it.
func (l *load) fail(format string, args ...any) {
	if l.t.Context().Err() == nil && !l.t.Failed() {
		l.t.Errorf(format, args...)
	}
}

func (l *load) produce(more context.Context) {
	for more.Err() == nil {
		offset := l.sent.Add(1) - 1
		for p := range int32(loadPartitions) {
			record := &kgo.Record{Topic: loadTopic, Partition: p, Value: []byte(loadValue(p, offset))}
			l.producer.Produce(l.t.Context(), record, func(r *kgo.Record, err error) {
				if err != nil || r.Offset != offset {
					l.fail("record %d of partition %d was acknowledged at offset %d, error %v", offset, p, r.Offset, err)
				}
				l.acknowledged.Add(1)
			})
		}
		if offset%8 == 0 {
			time.Sleep(time.Millisecond) // bounds the data on a fast machine
		}
	}
}

func (l *load) consume() {
	var next [loadPartitions]int64
	for ctx := l.t.Context(); ctx.Err() == nil; {
		fetches := l.consumer.PollFetches(ctx)
		// The client retries lost connections itself. What it reports is a truncated log, or worse.
		if err := fetches.Err(); err != nil {
			l.fail("the consumer got: %v", err)
		}
		for r := range fetches.RecordsAll() {
			if want := next[r.Partition]; r.Offset != want || string(r.Value) != loadValue(r.Partition, want) {
				l.fail("partition %d: the consumer got %.20q at offset %d, want record %d", r.Partition, r.Value, r.Offset, want)
			}
			next[r.Partition]++
			l.consumed.Add(1)
		}
	}
}

// await waits until both clients have handled at least this many records.
func (l *load) await(records int64) {
	l.t.Helper()
	brokertest.Eventually(l.t, "the clients catch up", func() bool {
		return l.t.Failed() || min(l.acknowledged.Load(), l.consumed.Load()) >= records
	})
	if l.t.Failed() {
		l.t.FailNow()
	}
}

func (l *load) checkStored(node *harness.Node, role string) {
	l.t.Helper()
	for p := range int32(loadPartitions) {
		values := node.Dial().ReadAll(loadTopic, p)
		if int64(len(values)) != l.sent.Load() {
			l.t.Errorf("partition %d on the %s has %d records, want %d", p, role, len(values), l.sent.Load())
		}
		for offset, value := range values {
			if value != loadValue(p, int64(offset)) {
				l.t.Fatalf("partition %d on the %s has %.20q at offset %d", p, role, value, offset)
			}
		}
	}
}

func TestKillsUnderLoadLoseRepeatAndMoveNothing(t *testing.T) {
	seed := *seedFlag
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("-seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	pause := func(most time.Duration) { time.Sleep(time.Duration(random.Int64N(int64(most)))) }

	bucket, disk := folderBucket(t), t.TempDir()
	flags := []string{
		"--data-dir", disk, "--bucket", bucket, "--listen", "127.0.0.1:" + harness.FreePorts(t, 1)[0],
		"--shards", "2", "--hot-size", "1MiB", "--archive-interval", "30ms",
	}
	node := harness.Start(t, flags...)
	node.Dial().Create(loadTopic, loadPartitions)
	l := startLoad(t, node.Kafka)
	for kill := range kills {
		// A record that was sent after the restart shows that both clients are back.
		l.await(l.sent.Load()*loadPartitions + 1)
		pause(400 * time.Millisecond)
		if node.Exited() {
			t.Fatal("the node exited by itself")
		}
		node.Kill()
		if kill%3 == 2 { // and again, while it recovers
			recovering, err := harness.Spawn(harness.Binary(t), harness.StartArgs(disk, flags...)...)
			if err != nil {
				t.Fatal(err)
			}
			pause(80 * time.Millisecond)
			recovering.Kill()
		}
		node = harness.Start(t, flags...)
	}
	l.stopProducing()
	l.await(l.sent.Load() * loadPartitions)
	t.Logf("%d records were acknowledged across %d kills", l.acknowledged.Load(), kills)

	l.checkStored(node, "node")
	node.AwaitArchived()
	node.Kill()
	l.checkStored(harness.Start(t, "--follow", bucket), "read replica")
}
