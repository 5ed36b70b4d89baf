package bench

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
	"shadowlog/internal/batch/batchtest"
)

var idleFor = flag.Duration("idle", 20*time.Second, "how long idle nodes are watched")

const (
	idlePartitions = 50_000
	// In percent of a core, MiB and seconds.
	cpuTarget, memoryTarget, restartTarget = 3, 512, 10
)

// createMany makes idlePartitions partitions in this many topics.
func createMany(b *testing.B, c *harness.Cluster, topics int) (all []partition) {
	const partitionsARequest = 10_000
	admin, each := c.Nodes[0].Dial(), idlePartitions/topics
	asked := make([]kmsg.CreateTopicsRequestTopic, topics)
	for i := range asked {
		asked[i] = kmsg.CreateTopicsRequestTopic{Topic: fmt.Sprint("idle-", i), NumPartitions: int32(each), ReplicationFactor: int16(len(c.Nodes))}
		for p := range int32(each) {
			all = append(all, partition{asked[i].Topic, p})
		}
	}
	for some := range slices.Chunk(asked, partitionsARequest/each) {
		req := &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 30_000, Topics: some}
		for _, topic := range brokertest.Ask[*kmsg.CreateTopicsResponse](admin, req).Topics {
			must(b, kerr.ErrorForCode(topic.ErrorCode))
		}
	}
	return all
}

// writeOnce gives each partition one idempotent batch. It is raw, since franz-go takes minutes over so many topics.
func writeOnce(b *testing.B, c *harness.Cluster, all []partition) {
	const partitionsARequest = 1000
	admin, left := c.Nodes[0].Dial(), map[partition]bool{}
	data := batchtest.Build(batchtest.Values(time.Now().UnixMilli(), "only"), batchtest.Producer(admin.NewProducerID(), 0, 0))
	for _, p := range all {
		left[p] = true
	}
	for deadline := time.Now().Add(clientPatience); len(left) > 0; time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("%d partitions took no write", len(left))
		}
		byLeader := map[int32][]kmsg.ProduceRequestTopic{}
		for _, topic := range brokertest.Ask[*kmsg.MetadataResponse](admin, &kmsg.MetadataRequest{Version: 12}).Topics {
			for _, p := range topic.Partitions {
				if left[partition{*topic.Topic, p.Partition}] && p.Leader >= 0 {
					byLeader[p.Leader] = append(byLeader[p.Leader], brokertest.ProduceRequest(*topic.Topic, p.Partition, data).Topics...)
				}
			}
		}
		for leader, writes := range byLeader {
			client, req := c.Nodes[leader].Dial(), brokertest.ProduceRequest("", 0, nil)
			for req.Topics = range slices.Chunk(writes, partitionsARequest) {
				for _, topic := range brokertest.Ask[*kmsg.ProduceResponse](client, req).Topics {
					for _, p := range topic.Partitions {
						if err := kerr.ErrorForCode(p.ErrorCode); !kerr.IsRetriable(err) {
							must(b, err)
							delete(left, partition{topic.Topic, p.Partition})
						}
					}
				}
			}
			_ = client.Close()
		}
	}
}

func idle(b *testing.B, nodes, topics int) {
	t, c := newTable(), harness.StartCluster(b, nodes)
	all := createMany(b, c, topics)
	writeOnce(b, c, all)
	c.AwaitInSync()
	c.AwaitArchived()
	time.Sleep(5 * time.Second) // for the checkpoints and snapshots that follow the last upload

	var before []float64
	for _, node := range c.Nodes {
		before = append(before, cpu(node))
	}
	began := time.Now()
	time.Sleep(*idleFor)
	for id, node := range c.Nodes {
		t.addUnder("Idle: CPU, % of a core", 100*(cpu(node)-before[id])/time.Since(began).Seconds(), cpuTarget)
		t.addUnder("Idle: resident memory, MiB", node.Metric("process_resident_memory_bytes")/(1<<20), memoryTarget)
		t.add("Peak memory while they were created and written, MiB", peakMiB(b, node.PID))
	}
	for id := range int32(nodes) {
		restart := func(after string) {
			began := time.Now()
			c.Start(id)
			t.addUnder("From start to /ready after "+after+", s", time.Since(began).Seconds(), restartTarget)
			t.add("CPU used until then, after "+after+", s", cpu(c.Nodes[id]))
			c.AwaitInSync()
			t.add("From start to in sync after "+after+", s", time.Since(began).Seconds())
		}
		// The kill goes first, so that it does not profit from what a clean stop leaves.
		c.Nodes[id].Kill()
		restart("kill -9")
		began := time.Now()
		c.Nodes[id].Stop()
		t.add("From SIGTERM to exit, s", time.Since(began).Seconds())
		restart("SIGTERM")
		t.add("Resident memory after the restarts, MiB", c.Nodes[id].Metric("process_resident_memory_bytes")/(1<<20))
	}
	last := all[len(all)-1]
	if end := c.Nodes[c.Routes(last.topic)[last.number].Leader].Dial().ListOffset(last.topic, last.number, latest); end.Offset != 1 {
		b.Fatalf("after the restarts %v ends at offset %d, error code %d", last, end.Offset, end.ErrorCode)
	}
	t.print(fmt.Sprintf("%d partitions in %d topics, each written once and archived. Nodes, and replicas of each: %d. A sample is a node.",
		idlePartitions, topics, nodes))
}

func BenchmarkClusterIdle(b *testing.B) {
	onlyByName(b)
	for _, nodes := range []int{1, 3} {
		for _, topics := range []int{5, idlePartitions} {
			b.Run(fmt.Sprintf("nodes=%d,topics=%d", nodes, topics), func(b *testing.B) { idle(b, nodes, topics) })
		}
	}
}
