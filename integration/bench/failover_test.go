package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/integration/harness"
)

const failoverTarget = 3 // seconds

// createLedBy leaves one topic, and picks a node that leads some of it: the controller's node, or another.
func createLedBy(b *testing.B, c *harness.Cluster, count int32, controller bool) (victim int32, all, led []partition) {
	admin := c.Nodes[0].Dial()
	for attempt := range 12 {
		topic := fmt.Sprint("failover-", attempt)
		admin.Create(topic, count)
		routes, controllerID := c.Routes(topic), c.Nodes[0].List().Controller
		victim, all = -1, nil
		for _, route := range routes {
			if victim < 0 && (route.Leader == controllerID) == controller {
				victim = route.Leader
			}
			if all = append(all, partition{topic, route.Partition}); route.Leader == victim {
				led = append(led, partition{topic, route.Partition})
			}
		}
		if victim >= 0 {
			// They were kept until now so that the next one would go elsewhere.
			for earlier := range attempt {
				admin.Delete(fmt.Sprint("failover-", earlier))
			}
			return victim, all, led
		}
	}
	b.Fatal("no topic was placed on the wanted node")
	return
}

// failover kills a leader in a new cluster, and returns each client's wait for the last of its partitions.
func failover(b *testing.B, count int32, controller bool) []time.Duration {
	c := harness.StartCluster(b, 3)
	defer discard(b, c)
	victim, all, led := createLedBy(b, c, count, controller)
	producers, waits := make([]*kgo.Client, len(clients)), make([]time.Duration, len(clients))
	for i, k := range clients {
		producers[i] = k.connect(b, c)
		defer producers[i].Close()
		must(b, writeEach(b.Context(), producers[i], all))
	}
	c.AwaitInSync()
	killed := time.Now()
	c.Nodes[victim].Kill()
	must(b, inParallel(len(clients), func(i int) error {
		err := writeEach(b.Context(), producers[i], led)
		waits[i] = time.Since(killed)
		return err
	}))
	return waits
}

func BenchmarkClusterFailover(b *testing.B) {
	onlyByName(b)
	t := newTable()
	for _, count := range []int32{1, 10_000} {
		for i, victim := range []string{"a leader", "a leader and controller"} {
			for range *rounds {
				for k, wait := range failover(b, count, i == 1) {
					if name := fmt.Sprintf("Partitions: %d, kill %s, %s: s", count, victim, clients[k].name); clients[k].name == prompt.name {
						t.addUnder(name, wait.Seconds(), failoverTarget)
					} else {
						t.add(name, wait.Seconds())
					}
				}
			}
		}
	}
	t.print("From kill -9 until a write is acknowledged on every partition that the node led, with three nodes.\n" + clientNote)
}
