package broker_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"shadowlog/broker"
	"shadowlog/broker/admin"
	"shadowlog/broker/brokertest"
	"shadowlog/broker/rpc"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

func act(t *testing.T, n *brokertest.Node, action string, id int32) {
	t.Helper()
	if status, body := n.Act(action, id); status != http.StatusOK {
		t.Fatalf("%s %d: %s", action, id, body)
	}
}

func balancing(_ int32, c *broker.Config) { c.BalanceInterval = 50 * time.Millisecond }

func TestOneNodeGrowsToFourAndShrinks(t *testing.T) {
	t.Parallel()
	c := brokertest.StartCluster(t, 1, balancing)
	c.Create(topic, 24)
	var writers []*brokertest.Writer
	for p := range int32(24) {
		writers = append(writers, c.Writer(topic, p))
	}
	writeUntil := func(what string, holds func() bool) {
		t.Helper()
		brokertest.Eventually(t, what, func() bool {
			for _, w := range writers {
				w.Write(1, 500)
			}
			time.Sleep(20 * time.Millisecond)
			return holds()
		})
	}
	leadsOfItsShare := func(id int32) func() bool {
		return func() bool {
			led := 0
			for _, p := range c.Nodes[id].Dial().Partitions(topic) {
				if len(p.ISR) != 3 {
					return false
				}
				if p.Leader == id {
					led++
				}
			}
			return led >= 4
		}
	}
	writeUntil("there are records", func() bool { return true })
	c.Start(c.Describe(), c.Describe())
	writeUntil("the third node takes load", leadsOfItsShare(2))
	c.Start(c.Describe())
	writeUntil("the fourth node takes load", leadsOfItsShare(3))
	act(t, c.Nodes[3], "decommission", 0)
	c.Ask = 3
	writeUntil("the first node is gone", func() bool { return len(c.Nodes[3].List().Nodes) == 3 })
	expectFailure(t, c.Nodes[0], "decommissioned")
	c.AwaitHealthy(3)
	for _, w := range writers {
		w.Write(1, 1)
		w.Check()
	}
	expectWords(t, c.TryStart(0), "decommissioned", "empty --data-dir")
	if status, body := c.Any().Act("decommission", 1); status != http.StatusConflict || !strings.Contains(body, "needs 3 replicas") {
		t.Fatalf("a decommission down to two nodes gave %d: %s", status, body)
	}
}

func TestDrainedNodeLeadsNothingUntilItIsResumed(t *testing.T) {
	c, w := loaded(t, 3, nil)
	id := c.Route(topic, 0).Leader
	act(t, c.Any(), "drain", id)
	brokertest.Eventually(t, "it leads nothing", func() bool { list := c.Any().List(); return list.Nodes[id].Leads == 0 && list.Controller != id })
	c.Shutdown(id)
	c.Start(id)
	if got := c.Nodes[id].List().Nodes[id]; got.State != "drained" || got.Leads != 0 {
		t.Fatalf("after a restart it is %+v", got)
	}
	act(t, c.Any(), "resume", id)
	brokertest.Eventually(t, "it leads again", func() bool { return c.Route(topic, 0).Leader == id })
	w.Check()
}

func TestDeadNodesReplicasAreRebuiltOnAnother(t *testing.T) {
	c, w := loaded(t, 4, func(_ int32, c *broker.Config) { c.ReplaceAfter = time.Second })
	dead := c.Route(topic, 0).Leader
	c.Crash(dead)
	brokertest.Eventually(t, "three other nodes have it", func() bool {
		route := c.Route(topic, 0)
		return len(route.ISR) == 3 && !slices.Contains(route.Replicas, dead)
	})
	w.Write(1, 1)
	w.Check()
	c.Start(dead)
	c.AwaitHealthy(4)
	if kept := files(c.Disk(dead), "/data/raft", "shard-"); len(kept) > 0 && c.Nodes[dead].List().Nodes[dead].Replicas == 1 {
		t.Fatalf("it kept %v", kept)
	}
}

func TestHotPartitionsAreSpreadAndThenLeftAlone(t *testing.T) {
	t.Parallel()
	c := brokertest.StartCluster(t, 3, func(_ int32, c *broker.Config) { c.BalanceInterval = 400 * time.Millisecond })
	c.Create(topic, 9)
	var hot []int32
	for _, p := range c.Any().Dial().Partitions(topic) {
		if p.Leader == 0 {
			hot = append(hot, p.Partition)
		}
	}
	var writers []*brokertest.Writer
	for _, p := range hot {
		writers = append(writers, c.Writer(topic, p))
	}
	placement := func() (leaders []int32) {
		for i, w := range writers {
			w.Write(1, 100_000) // the balancer ignores under 256 KiB/s, and other tests may slow this loop down
			leaders = append(leaders, c.Route(topic, hot[i]).Leader)
		}
		time.Sleep(20 * time.Millisecond)
		return leaders
	}
	var spread []int32
	defer func() { t.Logf("after %d writes each, the leaders were %v", len(writers[0].Log), spread) }()
	brokertest.Eventually(t, "each node leads one hot partition", func() bool { spread = placement(); return slices.Equal(sorted(spread), c.IDs()) })
	for range 150 {
		if now := placement(); !slices.Equal(now, spread) {
			t.Fatalf("their leaders went from %v to %v", spread, now)
		}
	}
}

func TestWrongNodesAreRefusedWithTheReason(t *testing.T) {
	c, w := loaded(t, 3, nil)
	c.Start(c.Describe())
	other := brokertest.Config()
	brokertest.Start(t, other).Shutdown()
	copied, _ := brokertest.NewBucket()
	record, err := c.Bucket.Get(t.Context(), shadowindex.IncarnationKey(1))
	if err = errors.Join(err, copied.Create(t.Context(), shadowindex.IncarnationKey(1), record)); err != nil {
		t.Fatal(err)
	}
	empty, _ := brokertest.NewBucket()
	use := func(store remote.Store) func(*broker.Config) {
		return func(c *broker.Config) { brokertest.UseBucket(c, store) }
	}
	for words, edit := range map[string]func(*broker.Config){
		"node ID 1 is in use":           func(c *broker.Config) { c.NodeID = 1 },
		"node ID 3 is in use":           func(c *broker.Config) { c.NodeID = 3 },
		"of another cluster":            func(c *broker.Config) { c.NodeID, c.FS, c.Bucket = 0, other.FS, "" },
		"does not write to this node":   use(empty),
		"file:///data/bucket: give":     func(c *broker.Config) { c.Bucket = "" },
		"is a copy of the cluster's":    use(copied),
		"use --seeds to join it":        func(c *broker.Config) { c.Seeds = nil },
		"upgrade one release at a time": func(c *broker.Config) { c.Levels = rpc.Levels{Oldest: 5, Newest: 6} },
	} {
		id := c.Describe()
		edit(&c.Configs[id])
		expectWords(t, c.TryStart(id), words)
	}
	c.AwaitHealthy(4)
	w.Write(1, 1)
	w.Check()
}

func TestLevelRisesOnceEveryNodeIsUpgradedAndOlderReleasesAreThenRefused(t *testing.T) {
	c, w := loaded(t, 3, nil)
	for _, id := range c.IDs() {
		if level := c.Any().List().Level; level != 1 {
			t.Fatalf("level %d with node %d not upgraded", level, id)
		}
		c.Shutdown(id)
		c.Configs[id].Levels.Newest = 2
		c.Start(id)
		w.Write(1, 1)
	}
	if level := c.Nodes[2].List().Level; level != 2 {
		t.Fatalf("level %d", level)
	}
	expectWords(t, c.TryStart(c.Describe()), "level 2", "upgrade this node")
}

func TestEveryNodeMayComeBackAtANewAddress(t *testing.T) {
	c, w := loaded(t, 3, nil)
	c.Crash(c.IDs()...)
	var seeds []string
	for id := range c.Configs {
		seeds = append(seeds, fmt.Sprintf("node-%d.moved:1", id))
	}
	for id := range c.Configs {
		c.Configs[id].RPCAdvertise, c.Configs[id].Seeds = seeds[id], seeds
	}
	c.Forget()
	c.Start(c.IDs()...)
	c.AwaitHealthy(3)
	w.Check()
	if !slices.EqualFunc(c.Any().List().Nodes, seeds, func(n admin.Node, address string) bool { return n.RPC == address }) {
		t.Fatalf("the nodes are %+v", c.Any().List().Nodes)
	}
}
