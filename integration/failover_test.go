//go:build integration

package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	"shadowlog/integration/harness"
)

const (
	// gentle is in records a second. It leaves a small machine's CPU to the nodes.
	gentle = 2000
	// The balancer leaves a gap of a few quiet partitions alone, so a small topic would not spread.
	widePartitions = 48
)

func startClusterLoad(t *testing.T, c *harness.Cluster) *load {
	l := startLoad(t, nil, widePartitions, gentle, c.Addresses()...)
	l.awaitProgress()
	return l
}

func TestRollingRestartFailsNoProduceCall(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 3)
	l := startClusterLoad(t, c)
	for id := range int32(3) {
		c.Nodes[id].Stop()
		c.Start(id)
		l.awaitProgress()
	}
	l.finish()
	c.AwaitInSync()
	l.checkLeaders(c)
}

func TestJavaProducerOutlastsRollingRestarts(t *testing.T) {
	t.Parallel()
	const lines = 40_000
	c := harness.StartCluster(t, 3)
	c.Nodes[0].Dial().Create("java", 1)
	want := make([]string, lines)
	for i := range want {
		want[i] = loadValue(0, int64(i))
	}
	// The program fails unless every line is acknowledged, at the offset after the last one's.
	producer, err := harness.Spawn("java", javaArgs(t, "produce", strings.Join(c.Addresses(), ","), "java", "none", writeLines(t, want))...)
	if err != nil {
		t.Fatalf("%v: %s", err, installAdvice)
	}
	t.Cleanup(producer.Kill)
	// Each leader is stopped once it has taken records, so every restart meets the producer at work.
	restarts := 0
	for ; restarts < 3 && !producer.Exited(); restarts++ {
		id := c.Routes("java")[0].Leader
		for c.Nodes[id].Metric("shadowlog_produced_records_total") == 0 && !producer.Exited() {
			time.Sleep(5 * time.Millisecond)
			id = c.Routes("java")[0].Leader
		}
		if producer.Exited() {
			break
		}
		c.Nodes[id].Stop()
		c.Start(id)
	}
	if code, err := producer.Wait(); code != 0 || restarts == 0 {
		t.Fatalf("after %d restarts the producer exited with code %d, error %v\n%s", restarts, code, err, producer.Stderr())
	}
	t.Logf("%d leaders were restarted under the producer", restarts)
	if got := c.Nodes[c.Routes("java")[0].Leader].Dial().ReadAll("java", 0); !slices.Equal(got, want) {
		t.Errorf("the partition has %d records that differ from the %d sent", len(got), len(want))
	}
}

func TestWritesResumeAfterALeaderIsKilled(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 3)
	l := startClusterLoad(t, c)
	leader := func() int32 { return c.Routes(loadTopic)[0].Leader }
	controller := func() int32 { return c.Nodes[0].List().Controller }
	for _, victim := range []func() int32{leader, controller} {
		id := victim()
		c.Nodes[id].Kill()
		l.awaitProgress()
		c.Start(id)
		c.AwaitInSync()
	}
	l.finish()
	l.checkLeaders(c)
}
