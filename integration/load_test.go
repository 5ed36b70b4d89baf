//go:build integration

package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
)

const loadTopic = "load"

// loadValue is the record that belongs at an offset, since one idempotent producer writes each partition in order.
func loadValue(partition int32, offset int64) string {
	return fmt.Sprintf("%d/%d/%s", partition, offset, strings.Repeat("x", int(offset*37%1000)))
}

// load is a producer and a tailing consumer that outlast the node's restarts.
type load struct {
	t                  *testing.T
	producer, consumer *kgo.Client
	partitions         int32
	// sent counts the records of any one partition. The other counts are by partition.
	sent                   atomic.Int64
	acknowledged, consumed []atomic.Int64
	stopProducing          func()
}

// eager clients come back at once after a fault, so that the next one meets them at work.
var eager = []kgo.Opt{
	kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }), kgo.MetadataMinAge(20 * time.Millisecond),
	kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerLinger(0), kgo.FetchMaxWait(100 * time.Millisecond),
}

// startLoad creates its topic, and sends at most this many records a second. With no options, the clients have
// their defaults.
func startLoad(t *testing.T, options []kgo.Opt, partitions int32, rate int, addresses ...string) *load {
	brokertest.Dial(t, addresses[0]).Create(loadTopic, partitions)
	address := strings.Join(addresses, ",")
	l := &load{
		partitions:   partitions,
		acknowledged: make([]atomic.Int64, partitions),
		consumed:     make([]atomic.Int64, partitions),
		t:            t,
		producer:     franz(t, address, options...),
		consumer:     franz(t, address, append(slices.Clip(options), kgo.ConsumeTopics(loadTopic))...),
	}
	var producing, consuming sync.WaitGroup
	more, enough := context.WithCancel(t.Context())
	l.stopProducing = func() { enough(); producing.Wait() }
	producing.Go(func() { l.produce(more, rate) })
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

func (l *load) produce(more context.Context, rate int) {
	const burst = 8
	for more.Err() == nil {
		offset := l.sent.Add(1) - 1
		for p := range l.partitions {
			record := &kgo.Record{Topic: loadTopic, Partition: p, Value: []byte(loadValue(p, offset))}
			l.producer.Produce(l.t.Context(), record, func(r *kgo.Record, err error) {
				if err != nil || r.Offset != offset {
					l.fail("record %d of partition %d was acknowledged at offset %d, error %v", offset, p, r.Offset, err)
				}
				l.acknowledged[p].Add(1)
			})
		}
		if offset%burst == 0 {
			time.Sleep(burst * time.Duration(l.partitions) * time.Second / time.Duration(rate))
		}
	}
}

func (l *load) consume() {
	for ctx := l.t.Context(); ctx.Err() == nil; {
		fetches := l.consumer.PollFetches(ctx)
		// The client retries lost connections itself. What it reports is a truncated log, or worse.
		if err := fetches.Err(); err != nil {
			l.fail("the consumer got: %v", err)
		}
		for r := range fetches.RecordsAll() {
			if want := l.consumed[r.Partition].Load(); r.Offset != want || string(r.Value) != loadValue(r.Partition, want) {
				l.fail("partition %d: the consumer got %.20q at offset %d, want record %d", r.Partition, r.Value, r.Offset, want)
			}
			l.consumed[r.Partition].Add(1)
		}
	}
}

// await waits until both clients have handled at least this many records of every partition.
func (l *load) await(records int64) {
	l.t.Helper()
	brokertest.Eventually(l.t, "the clients catch up", func() bool {
		for p := range l.partitions {
			if min(l.acknowledged[p].Load(), l.consumed[p].Load()) < records {
				return l.t.Failed()
			}
		}
		return true
	})
	if l.t.Failed() {
		l.t.FailNow()
	}
}

// awaitProgress waits until every partition has taken and served a record that is not sent yet.
func (l *load) awaitProgress() {
	l.t.Helper()
	l.await(l.sent.Load() + 1)
}

// finish stops the producer, and waits for the last record.
func (l *load) finish() {
	l.t.Helper()
	l.stopProducing()
	l.await(l.sent.Load())
}

// checkLeaders reads each partition afresh from its leader.
func (l *load) checkLeaders(c *harness.Cluster) {
	l.t.Helper()
	for _, route := range c.Routes(loadTopic) {
		l.checkPartition("leader", c.Nodes[route.Leader].Dial(), route.Partition)
	}
}

func (l *load) checkStored(node *harness.Node, role string) {
	l.t.Helper()
	for p := range l.partitions {
		l.checkPartition(role, node.Dial(), p)
	}
}

// checkPartition asks only this node, which a full client would not.
func (l *load) checkPartition(role string, client *brokertest.Client, p int32) {
	l.t.Helper()
	next, decompressor := int64(0), kgo.DefaultDecompressor()
	for deadline := time.Now().Add(brokertest.Patience); next < l.sent.Load(); {
		reply := brokertest.Ask[*kmsg.FetchResponse](client, brokertest.FetchRequest(loadTopic, p, next))
		got, _ := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: next}, &reply.Topics[0].Partitions[0], decompressor, nil)
		if got.Err != nil || got.HighWatermark != l.sent.Load() || time.Now().After(deadline) {
			l.t.Fatalf("partition %d on the %s: read %d of %d records, want %d, error %v", p, role, next, got.HighWatermark, l.sent.Load(), got.Err)
		}
		for _, r := range got.Records {
			if r.Offset != next || string(r.Value) != loadValue(p, next) {
				l.t.Fatalf("partition %d on the %s has %.20q at offset %d, want record %d", p, role, r.Value, r.Offset, next)
			}
			next++
		}
	}
}
