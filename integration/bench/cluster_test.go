package bench

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/integration/harness"
	"shadowlog/remote"
)

const clientPatience = 5 * time.Minute

// client is a way to set up franz-go. Its producer is idempotent and waits for acks=all.
type client struct {
	name    string
	options []kgo.Opt
}

// By default franz-go waits up to 5 s between requests for metadata, which hides how soon a leader is back.
var (
	prompt = client{"prompt client", []kgo.Opt{
		kgo.MetadataMinAge(100 * time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
	}}
	clients = []client{prompt, {"default client", nil}}
)

const clientNote = "Both clients are franz-go, idempotent, with acks=all, and run side by side. The prompt one has\n" +
	"MetadataMinAge and a fixed retry backoff of 100 ms; the default one has 5 s, and a backoff that grows."

// connect returns a producer that the caller must close.
func (k client) connect(b *testing.B, c *harness.Cluster) *kgo.Client {
	producer, err := kgo.NewClient(append(slices.Clip(k.options), kgo.SeedBrokers(c.Addresses()...), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	must(b, err)
	return producer
}

type partition struct {
	topic  string
	number int32
}

// writeEach returns once one record is acknowledged on every one of these partitions.
func writeEach(ctx context.Context, producer *kgo.Client, partitions []partition) error {
	ctx, cancel := context.WithTimeout(ctx, clientPatience)
	defer cancel()
	records, value := make([]*kgo.Record, len(partitions)), make([]byte, 100)
	for i, p := range partitions {
		records[i] = &kgo.Record{Topic: p.topic, Partition: p.number, Value: value}
	}
	return producer.ProduceSync(ctx, records...).FirstErr()
}

// onlyByName keeps a benchmark of several minutes out of a plain `make bench`.
func onlyByName(b *testing.B) {
	if flag.Lookup("test.bench").Value.String() == "." {
		b.Skip("ask for it: make bench ARGS='-bench Cluster', or Replica")
	}
}

// discard frees the CPU and the disk for the next round.
func discard(b *testing.B, c *harness.Cluster) {
	c.Destroy()
	at, err := remote.Parse(c.Bucket)
	must(b, err)
	must(b, os.RemoveAll(at.Path))
}

// produceToLeaders is produce for a cluster.
func produceToLeaders(b *testing.B, c *harness.Cluster, w workload) (latencies []time.Duration, took time.Duration) {
	c.Nodes[0].Dial().Create(w.topic, int32(w.partitions))
	// The raw client retries nothing, so a real one first waits until each leader takes writes.
	producer, all := prompt.connect(b, c), make([]partition, w.partitions)
	defer producer.Close()
	for p := range all {
		all[p] = partition{w.topic, int32(p)}
	}
	must(b, writeEach(b.Context(), producer, all))
	c.AwaitInSync()
	var leaders []*harness.Node
	for _, route := range c.Routes(w.topic) {
		leaders = append(leaders, c.Nodes[route.Leader])
	}
	defer func() {
		for _, route := range c.Routes(w.topic) {
			if c.Nodes[route.Leader] != leaders[route.Partition] {
				b.Logf("partition %d changed its leader under the load, and is in epoch %d", route.Partition, route.LeaderEpoch)
			}
		}
	}()
	return produceAt(b, leaders, w)
}

func BenchmarkClusterBulk(b *testing.B) {
	onlyByName(b)
	const partitions = 18
	t, mebibytes := newTable(), *bulkMB/2
	for range *rounds {
		t.add("Disk: direct 1 MiB writes, each synced, MB/s", diskSpeed(b, b.TempDir(), mebibytes))
		// The raw client does not follow a leader that moves.
		c := harness.StartCluster(b, 3, "--balance-interval", "0", "--hot-size", fmt.Sprint(*bulkMB/4, "MiB"))
		cpuBefore := c.Metric("process_cpu_seconds_total")
		latencies, took := produceToLeaders(b, c, workload{"bulk", partitions, bulkRecords, mebibytes << 20 / (bulkRecords * recordSize), 0})
		produced, peak := c.Metric("shadowlog_produced_bytes_total"), 0.0
		t.add("Bulk: produce, MB/s", produced/mb/took.Seconds())
		t.addLatencies("Bulk", latencies)
		c.AwaitArchived()
		t.add("Bulk: CPU of all nodes with archiving, s/GiB", (c.Metric("process_cpu_seconds_total")-cpuBefore)/(produced/(1<<30)))
		for _, node := range c.Nodes {
			peak = max(peak, peakMiB(b, node.PID))
		}
		t.add("Bulk: peak memory of a node, MiB", peak)
		discard(b, c)
	}
	t.print(fmt.Sprintf("%d MiB to three nodes, with three replicas. They and the bucket share one disk, which takes each byte four times.", mebibytes))
}
