//go:build integration && linux

package overload

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
	"shadowlog/internal/wake"
)

var duration = flag.Duration("time", 20*time.Second, "how long the pests go on")

const (
	memoryCap = 1 << 30
	// The pests read history and send to target. The good client has a topic of its own.
	history, target, good = "history", "target", "good"
)

func TestAGoodClientKeepsWorkingAmongPestsWithinTheMemoryCap(t *testing.T) {
	node := harness.Start(t, "--memory", fmt.Sprint(memoryCap), "--hot-size", "256MiB")
	setup := node.Dial()
	for name, partitions := range map[string]int32{history: 1, target: 1, good: 1, "wide": 5000} {
		setup.Create(name, partitions)
	}
	for range 40 {
		setup.Produce(history, 0, strings.Repeat("x", 1_000_000))
	}

	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	kinds := pests()
	connections := make([]atomic.Int64, len(kinds))
	for i, kind := range kinds {
		for range kind.count {
			running.Go(func() {
				for first := true; first || wake.Sleep(ctx, time.Second); first = false {
					if c, err := new(net.Dialer).DialContext(ctx, "tcp", node.Kafka); err == nil {
						connections[i].Add(1)
						// The kernel then holds little for the pest, and the node the more.
						_ = c.(*net.TCPConn).SetReadBuffer(64 << 10)
						keep := context.AfterFunc(ctx, func() { _ = c.Close() })
						kind.act(ctx, c)
						keep()
						_ = c.Close()
					}
				}
			})
		}
	}
	brokertest.Eventually(t, "5,000 pests are connected", func() bool {
		time.Sleep(100 * time.Millisecond)
		return node.Metric("shadowlog_kafka_connections") >= 5000
	})
	rounds := behave(t, node)
	stop()
	running.Wait()

	slices.Sort(rounds)
	peak := harness.PeakMemory(t, node.PID)
	t.Logf("peak memory %d MiB; %d round trips, median %s, longest %s; %.0f connections dropped for memory", peak>>20, len(rounds),
		rounds[len(rounds)/2].Round(time.Millisecond), rounds[len(rounds)-1].Round(time.Millisecond), node.Metric("shadowlog_kafka_dropped_connections_total", `limit="memory"`))
	if peak >= memoryCap {
		t.Errorf("the node's memory reached %d MiB", peak>>20)
	}
	for i, kind := range kinds {
		if connections[i].Load() < int64(kind.count) {
			t.Errorf("only %d of the %d pests %q connected", connections[i].Load(), kind.count, kind.name)
		}
	}
	if stored := node.Dial().ListOffset(target, 0, -1).Offset; stored != 0 {
		t.Errorf("%d bombs were stored", stored)
	}
	brokertest.Eventually(t, "the pests' memory is given back", func() bool { return node.Metric("shadowlog_kafka_memory_bytes") == 0 })
	node.Stop()
}

// behave connects among the pests, and sends small and large records that it must get back, each once and in order.
func behave(t *testing.T, node *harness.Node) (rounds []time.Duration) {
	client, err := kgo.NewClient(kgo.SeedBrokers(node.Kafka), kgo.DefaultProduceTopic(good), kgo.ProducerBatchCompression(kgo.ZstdCompression()),
		kgo.ConsumeTopics(good), kgo.ConsumerGroup(good), kgo.FetchMaxWait(500*time.Millisecond))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	for end := time.Now().Add(*duration); time.Now().Before(end) || len(rounds) < 10; {
		ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
		began, value := time.Now(), make([]byte, []int{100, 500_000}[len(rounds)%2])
		_, _ = rand.Read(value)
		err := client.ProduceSync(ctx, kgo.SliceRecord(value)).FirstErr()
		fetches := client.PollFetches(ctx)
		cancel()
		if got := fetches.Records(); err != nil || len(got) != 1 || got[0].Offset != int64(len(rounds)) || !slices.Equal(got[0].Value, value) {
			t.Fatalf("round %d: produce gave %v, and the consumer %d records and %v", len(rounds), err, len(got), fetches.Err())
		}
		rounds = append(rounds, time.Since(began))
	}
	return rounds
}
