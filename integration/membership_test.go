//go:build integration

package integration

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
)

// nodeTool runs `shadowlog node` against a node, and returns all that it printed.
func nodeTool(t *testing.T, asked *harness.Node, wantCode int, args ...string) string {
	t.Helper()
	p, err := harness.Spawn(harness.Binary(t), append([]string{"node", "--admin", asked.HTTP}, args...)...)
	if err != nil {
		t.Fatal(err)
	}
	code, err := p.Wait()
	if code != wantCode {
		t.Fatalf("node %q exited with code %d, error %v, want code %d\n%s%s", args, code, err, wantCode, p.Stdout(), p.Stderr())
	}
	return p.Stdout() + p.Stderr()
}

// awaitRoutes waits until every partition of the load has three replicas in sync, and its leaders are as wanted.
func awaitRoutes(t *testing.T, c *harness.Cluster, what string, wanted func(leaders []int32) bool) (routes []kmsg.MetadataResponseTopicPartition) {
	t.Helper()
	brokertest.Eventually(t, "three replicas are in sync and "+what, func() bool {
		var leaders []int32
		routes = c.Routes(loadTopic)
		for _, route := range routes {
			if len(route.Replicas) != 3 || len(route.ISR) != 3 {
				return false
			}
			leaders = append(leaders, route.Leader)
		}
		return wanted(leaders)
	})
	return routes
}

func leading(ids ...int32) func([]int32) bool {
	return func(leaders []int32) bool {
		return !slices.ContainsFunc(ids, func(id int32) bool { return !slices.Contains(leaders, id) })
	}
}

func TestOneNodeGrowsToFourAndIsDecommissionedUnderLoad(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 1, "--shards", "2", "--balance-interval", "300ms")
	l := startClusterLoad(t, c)

	c.Grow(2)
	awaitRoutes(t, c, "the new nodes lead", leading(1, 2))
	l.awaitProgress()
	mentions(t, nodeTool(t, c.Nodes[1], 1, "decommission", "0", "--yes"), "needs 3 replicas", "only 2 would stay", "add a node first")

	c.Grow(1)
	awaitRoutes(t, c, "the fourth node leads", leading(3))
	l.awaitProgress()

	mentions(t, nodeTool(t, c.Nodes[1], 0, "decommission", "0", "--yes"), "Node 0 is removed.")
	if code, err := c.Nodes[0].Wait(); code != 0 {
		t.Fatalf("the removed node exited with code %d, error %v", code, err)
	}
	refuses(t, c.Flags[0], "decommissioned")
	c.AwaitInSync()
	for _, route := range awaitRoutes(t, c, "every node leads", leading(1, 2, 3)) {
		if slices.Contains(route.Replicas, 0) {
			t.Errorf("partition %d still has replicas %v", route.Partition, route.Replicas)
		}
	}
	l.awaitProgress()
	l.finish()
	l.checkLeaders(c)
	c.AwaitArchived()
	l.checkStored(harness.Start(t, "--follow", c.Bucket), "read replica")
}

func TestDrainedNodeLeadsNothingUntilItIsResumed(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, 3, "--shards", "2", "--balance-interval", "300ms")
	l := startClusterLoad(t, c)
	listed := func(id int32, state string) {
		t.Helper()
		node, list := c.Nodes[id], nodeTool(t, c.Nodes[0], 0, "list")
		row := fmt.Sprintf(`(?m)^%d +%s(, controller)? +%s +%s `, id, state, harness.Rack(id), regexp.QuoteMeta(node.Kafka))
		if !regexp.MustCompile(row).MatchString(list) || strings.Count(list, "\n") != 1+len(c.Nodes) {
			t.Errorf("want a heading and three rows, one of them %s, in:\n%s", row, list)
		}
	}
	awaitRoutes(t, c, "node 2 leads", leading(2))
	listed(2, "active")

	mentions(t, nodeTool(t, c.Nodes[0], 0, "drain", "2"), "Node 2 is drained.")
	listed(2, "drained")
	l.awaitProgress()
	awaitRoutes(t, c, "node 2 leads nothing", func(leaders []int32) bool { return !slices.Contains(leaders, 2) })

	mentions(t, nodeTool(t, c.Nodes[0], 0, "resume", "2"), "Node 2 is active.")
	awaitRoutes(t, c, "node 2 leads again", leading(2))
	l.finish()
	l.checkLeaders(c)
}
