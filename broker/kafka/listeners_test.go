package kafka_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker"
	"shadowlog/broker/brokertest"
	"shadowlog/broker/coordinator"
)

func TestListenerGivesItsAdvertisedAddress(t *testing.T) {
	t.Parallel()
	config := brokertest.Config()
	config.Listen, config.Advertise = "127.0.0.1:0, Outer = 127.0.0.1:0", "outer=kafka.test:19092"
	n := brokertest.Start(t, config)
	inner := n.Dial()
	settings := brokerSettings(inner, "0")
	equal(t, "advertised", settings["advertised.listeners"], "DEFAULT://"+n.Info().Kafka+",OUTER://kafka.test:19092")
	_, bound, _ := strings.Cut(settings["listeners"], "OUTER://")
	for c, want := range map[*brokertest.Client]string{inner: n.Info().Kafka, brokertest.Dial(t, bound): "kafka.test:19092"} {
		b := brokertest.Ask[*kmsg.MetadataResponse](c, metadataRequest()).Brokers[0]
		equal(t, "address", fmt.Sprint(b.Host, ":", b.Port), want)
	}
}

func TestClientSeesOnlyTheNodesThatHaveItsListener(t *testing.T) {
	t.Parallel()
	const lacking = 2
	cluster := brokertest.StartCluster(t, 3, func(id int32, c *broker.Config) {
		if c.Listen, c.Rack = "inner=127.0.0.1:0", fmt.Sprint(id); id != lacking {
			c.Listen += ",outer=127.0.0.1:0"
		}
	})
	cluster.AwaitHealthy(3)
	equal(t, "a warning", strings.Contains(cluster.Nodes[lacking].Log(), "check --listen"), true)
	address := func(id int32, listener string) string { return cluster.Nodes[id].Info().Listeners.Address(listener) }
	inner := cluster.Nodes[0].Dial()
	inner.Create(topic, 3)
	hasCode(t, "first lookup", findCoordinator(inner, 4, 1, "t").ErrorCode, nil)
	ledBy, keyAt := map[int32]int32{}, map[int32]string{}
	brokertest.Eventually(t, "each node leads a partition and a coordinator", func() bool {
		clear(ledBy)
		clear(keyAt)
		for _, p := range inner.Partitions(topic) {
			if p.Leader == p.Replicas[0] {
				ledBy[p.Leader] = p.Partition
			}
		}
		for i := range 10 {
			if p := inner.Partitions(coordinator.Transactions.Name)[coordinator.PartitionOf(fmt.Sprint(i))]; p.Leader == p.Replicas[0] {
				keyAt[p.Leader] = fmt.Sprint(i)
			}
		}
		return len(ledBy) == 3 && len(keyAt) == 3
	})

	id := describeTopic(inner, topic).TopicID
	for listener, nodes := range map[string][]int32{"inner": {0, 1, 2}, "outer": {0, 1}} {
		c := brokertest.Dial(t, address(0, listener))
		var want, inMetadata, inCluster []string
		for _, node := range nodes {
			want = append(want, address(node, listener))
		}
		for _, b := range brokertest.Ask[*kmsg.MetadataResponse](c, metadataRequest()).Brokers {
			inMetadata = append(inMetadata, fmt.Sprint(b.Host, ":", b.Port))
		}
		for _, b := range brokertest.Ask[*kmsg.DescribeClusterResponse](c, kmsg.NewPtrDescribeClusterRequest()).Brokers {
			inCluster = append(inCluster, fmt.Sprint(b.Host, ":", b.Port))
		}
		found := findCoordinator(c, 4, 1, keyAt[1])
		produced := brokertest.Ask[*kmsg.ProduceResponse](c, brokertest.ProduceRequest(topic, ledBy[1], batchOf("v"))).Brokers[0]
		ahead := brokertest.FetchRequest(topic, ledBy[1], 9)
		ahead.Version, ahead.Topics[0].TopicID = 16, id
		fetched := brokertest.Ask[*kmsg.FetchResponse](c, ahead).Brokers[0]
		equal(t, listener+": Metadata and DescribeCluster", [][]string{inMetadata, inCluster}, [][]string{want, want})
		equal(t, listener+": FindCoordinator", fmt.Sprint(found.Host, ":", found.Port), want[1])
		equal(t, listener+": Produce", fmt.Sprint(produced.Host, ":", produced.Port), want[1])
		equal(t, listener+": Fetch", fmt.Sprint(fetched.Host, ":", fetched.Port), want[1])
		near := brokertest.FetchRequest(topic, ledBy[0], 0)
		near.Rack = fmt.Sprint(lacking)
		brokertest.Eventually(t, "only a client that can reach the nearest replica is sent there", func() bool {
			return fetch(c, near)[0].PreferredReadReplica == lacking == slices.Contains(nodes, lacking)
		})
	}

	outer := brokertest.Dial(t, address(0, "outer"))
	for version, want := range map[int16]*kerr.Error{5: kerr.LeaderNotAvailable, 6: kerr.ListenerNotFound} {
		p := askAt[*kmsg.MetadataResponse](t, outer, version, metadataRequest(topic)).Topics[0].Partitions[ledBy[lacking]]
		hasCode(t, "a leader that lacks the listener", p.ErrorCode, want)
		equal(t, "leader, in sync and offline", fmt.Sprint(p.Leader, len(p.ISR), p.OfflineReplicas), "-1 3 [2]")
	}
	outer = brokertest.Dial(t, address(0, "outer"))
	equal(t, "leader in a page", page(outer, pageRequest(10, topic)).Topics[0].Partitions[ledBy[lacking]].LeaderID, -1)
	hasCode(t, "a coordinator that lacks it", findCoordinator(outer, 4, 1, keyAt[lacking]).ErrorCode, kerr.CoordinatorNotAvailable)
	resp := brokertest.Ask[*kmsg.ProduceResponse](outer, brokertest.ProduceRequest(topic, ledBy[lacking], batchOf("v")))
	equal(t, "leader and endpoints", fmt.Sprint(resp.Topics[0].Partitions[0].CurrentLeader.LeaderID, resp.Brokers), "2 []")
}
