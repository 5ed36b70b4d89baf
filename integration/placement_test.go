//go:build integration

package integration

import (
	"crypto/rand"
	"slices"
	"strings"
	"testing"

	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
)

// fill writes about this many bytes to a topic's only partition, and returns the values.
func fill(c *harness.Cluster, topic string, bytes int) (values []string) {
	const perBatch, size = 256, 1 << 10
	client := c.Nodes[c.Routes(topic)[0].Leader].Dial()
	for len(values)*size < bytes {
		for range perBatch {
			values = append(values, strings.Repeat(rand.Text()[:16], size/16))
		}
		client.Produce(topic, 0, values[len(values)-perBatch:]...)
	}
	return values
}

func TestMovingAPartitionCopiesNoHistory(t *testing.T) {
	const history, tiny = 32 << 20, 256 << 10
	// A short interval would make small segments, and merging those is traffic that the move has not caused.
	c := harness.StartCluster(t, 3, "--shards", "1", "--balance-interval", "0", "--archive-interval", "5s")
	c.Nodes[0].Dial().Create("history", 1)
	want := fill(c, "history", history)
	c.AwaitArchived()
	bucketBefore := c.Metric("shadowlog_bucket_bytes_total")
	if bucketBefore < history {
		t.Fatalf("the nodes counted %v bytes of bucket traffic for a history of %d", bucketBefore, history)
	}

	// None of these has had the partition, so the bucket is the only place that they can read it from.
	c.Grow(3)
	c.Reassign("history", 0, 3, 4, 5)
	want = append(want, fill(c, "history", 1)...)
	c.AwaitArchived()
	const written = 256 << 10
	if moved := c.Metric("shadowlog_bucket_bytes_total") - bucketBefore; moved > written+tiny {
		t.Errorf("the move and one more batch took %v bytes to and from the bucket", moved)
	}
	for id, node := range c.Nodes[3:] {
		if got := node.Metric("shadowlog_log_written_bytes_total"); got > written+tiny {
			t.Errorf("node %d has written %v bytes to its logs", 3+id, got)
		}
	}

	leader := c.Nodes[c.Routes("history")[0].Leader]
	if got := leader.Dial().ReadAll("history", 0); !slices.Equal(got, want) {
		t.Errorf("the partition has %d records that differ from the %d written", len(got), len(want))
	}
	if cold := leader.Metric("shadowlog_read_bytes_total", `tier="cold"`); cold < history {
		t.Errorf("only %v of the %d bytes of history came from the bucket", cold, history)
	}
}

func TestKcatIsServedByTheFollowerInItsRack(t *testing.T) {
	const size = 2 << 20
	c := harness.StartCluster(t, 3, "--balance-interval", "0")
	c.Nodes[0].Dial().Create("near", 1)
	want := strings.Join(fill(c, "near", size), "\n") + "\n"
	leader := c.Routes("near")[0].Leader
	brokertest.Eventually(t, "both followers are in sync", func() bool { return len(c.Nodes[leader].Dial().Partitions("near")[0].ISR) == 3 })
	served := func() (bytes []float64) {
		for _, node := range c.Nodes {
			bytes = append(bytes, node.Metric("shadowlog_read_bytes_total"))
		}
		return bytes
	}
	for near := range int32(len(c.Nodes)) {
		before := served()
		got := kcat(t, c.Nodes[leader], "near", "-C", "-o", "beginning", "-e", "-X", "check.crcs=true", "-X", "client.rack="+harness.Rack(near))
		if got != want {
			t.Errorf("in %s, kcat read %d bytes that differ from the %d written", harness.Rack(near), len(got), len(want))
		}
		for id, after := range served() {
			if bytes := after - before[id]; int32(id) == near && bytes < size || int32(id) != near && bytes > 0 {
				t.Errorf("node %d served %v bytes to a client in %s; node %d leads", id, bytes, harness.Rack(near), leader)
			}
		}
	}
}
