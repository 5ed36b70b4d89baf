package broker_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker"
	"shadowlog/broker/admin"
	"shadowlog/broker/brokertest"
)

// loaded is a cluster whose topic has one partition with some records in it.
func loaded(t *testing.T, founders int, edit func(int32, *broker.Config)) (*brokertest.Cluster, *brokertest.Writer) {
	t.Helper()
	t.Parallel()
	c := brokertest.StartCluster(t, founders, edit)
	c.Nodes[founders-1].Dial().Create(topic, 1)
	w := c.Writer(topic, 0)
	w.Write(5, 100)
	c.AwaitHealthy(founders)
	return c, w
}

func followers(route kmsg.MetadataResponseTopicPartition) []int32 {
	return slices.DeleteFunc(slices.Clone(route.Replicas), func(id int32) bool { return id == route.Leader })
}

func sorted(ids []int32) []int32 { return slices.Sorted(slices.Values(ids)) }

func TestFoundersFormOneClusterInAnyOrder(t *testing.T) {
	for _, last := range []int32{0, 2} {
		t.Run(fmt.Sprint("node ", last, " last"), func(t *testing.T) {
			t.Parallel()
			c := brokertest.NewCluster(t, 3, nil)
			early := make(chan error, 2)
			for _, id := range slices.DeleteFunc(c.IDs(), func(id int32) bool { return id == last }) {
				go func() { early <- c.TryStart(id) }()
			}
			select {
			case err := <-early:
				t.Fatalf("a node did not wait for the last founder: %v", err)
			case <-time.After(300 * time.Millisecond):
			}
			if err := errors.Join(c.TryStart(last), <-early, <-early); err != nil {
				t.Fatal(err)
			}
			c.AwaitHealthy(3)
			brokertest.Eventually(t, "each node leads its shard", func() bool {
				return !slices.ContainsFunc(c.Any().List().Nodes, func(n admin.Node) bool { return n.Leads != 1 })
			})
			c.AwaitHealthy(3)
			for id, n := range c.Nodes {
				name := fmt.Sprint("made-at-", id)
				n.Dial().Create(name, 3)
				var leaders []int32
				for _, p := range n.Dial().Partitions(name) {
					if leaders = append(leaders, p.Leader); len(p.Replicas) != 3 || len(p.ISR) != 3 || p.LeaderEpoch != 0 {
						t.Errorf("node %d says %+v", id, p)
					}
				}
				if !slices.Equal(sorted(leaders), c.IDs()) || n.Info().Cluster != c.Nodes[0].Info().Cluster {
					t.Errorf("node %d of cluster %s gives the leaders %v", id, n.Info().Cluster, leaders)
				}
			}
		})
	}
}

func TestFailoverKeepsRecordsAndProducerState(t *testing.T) {
	c, w := loaded(t, 3, nil)
	c.Bucket.Down() // so that only Raft can have kept them
	w.Write(5, 100)
	before := c.Route(topic, 0)
	c.Crash(before.Leader)
	w.Send(len(w.Log) - 3)
	w.Write(5, 100)
	w.Check()
	brokertest.Eventually(t, "the dead node is out of sync", func() bool {
		after := c.Route(topic, 0)
		return after.LeaderEpoch > before.LeaderEpoch && slices.Equal(sorted(after.ISR), sorted(followers(before))) &&
			slices.Equal(after.OfflineReplicas, []int32{before.Leader})
	})
	c.AtLeader(topic, 0, func(client *brokertest.Client) error {
		end := client.EpochEnd(topic, 0, before.LeaderEpoch)
		if end.ErrorCode == 0 && end.EndOffset != 10 {
			return fmt.Errorf("the old epoch ends at %d", end.EndOffset)
		}
		return kerr.ErrorForCode(end.ErrorCode)
	})
	c.Bucket.Intercept(nil)
	c.Start(before.Leader)
	brokertest.Eventually(t, "the preferred node leads again", func() bool { return c.Route(topic, 0).Leader == before.Leader })
	w.Check()
}

func TestPowerLossOnEveryNodeLosesNothing(t *testing.T) {
	c, w := loaded(t, 3, nil)
	for range 3 {
		w.Write(40, 20_000)
		c.Crash(c.IDs()...)
		c.Start(c.IDs()...)
		w.Check()
	}
	w.Write(1, 1)
	for _, id := range c.IDs() {
		c.Shutdown(id)
	}
	expectReplica(t, c.Bucket, w.Log)
}

func TestLeaderWithNoMajorityAcknowledgesNothingAndGivesNoStaleAnswer(t *testing.T) {
	c, w := loaded(t, 3, nil)
	old := c.Route(topic, 0).Leader
	producer, lister := c.Nodes[old].Dial(), c.Nodes[old].Dial()
	c.Isolate(old, true)
	listed := make(chan int16, 1)
	go func() { listed <- lister.ListOffset(topic, 0, latest).ErrorCode }()
	w.Log = append(w.Log, "never acknowledged")
	if _, err := producer.TryProduce(topic, 0, w.Batch(5)); !kerr.IsRetriable(err) {
		t.Fatalf("produce gave %v", err)
	}
	if code := <-listed; code != kerr.NotLeaderForPartition.Code {
		t.Fatalf("ListOffsets gave error %d", code)
	}
	w.Log = w.Log[:5]
	w.Write(5, 100)
	if _, _, err := lister.TryFetch(topic, 0, 8); !errors.Is(err, kerr.NotLeaderForPartition) {
		t.Fatalf("a fetch past the old leader's end gave %v", err)
	}
	c.Isolate(old, false)
	brokertest.Eventually(t, "the old leader leads again", func() bool { return c.Route(topic, 0).Leader == old })
	w.Check()
}

func TestFailoverGoesOnWhileTheControllerIsDown(t *testing.T) {
	t.Parallel()
	c := brokertest.StartCluster(t, 3, nil)
	c.Start(c.Describe())
	c.AwaitHealthy(4)

	c.Start(c.Describe())
	c.AwaitHealthy(5)
	createOn(t, c.Any().Dial(), topic, []int32{2, 3, 4})
	w := c.Writer(topic, 0)
	w.Write(3, 10)
	c.AwaitHealthy(5)
	c.Crash(0, 1, 2) // the leader, and with it a majority of the controller
	w.Write(3, 10)
	w.Check()
	req := &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 300, Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "new", NumPartitions: 1, ReplicationFactor: -1}}}
	if code := brokertest.Ask[*kmsg.CreateTopicsResponse](c.Any().Dial(), req).Topics[0].ErrorCode; code != kerr.RequestTimedOut.Code {
		t.Fatalf("with no controller, CreateTopics gave error %d", code)
	}
}

func TestStoppingNodeHandsOverAndNamesTheNewLeader(t *testing.T) {
	c, w := loaded(t, 3, nil)
	before := c.Route(topic, 0)
	c.Shutdown(before.Leader)
	// With no wait for an election, the others already know.
	follower := c.Nodes[followers(before)[0]].Dial()
	after := follower.Partitions(topic)[0]
	if !slices.Contains(followers(before), after.Leader) || after.LeaderEpoch != before.LeaderEpoch+1 {
		t.Fatalf("after %+v came %+v", before, after)
	}
	other := c.Nodes[followers(before)[1-slices.Index(followers(before), after.Leader)]].Dial()
	resp := brokertest.Ask[*kmsg.ProduceResponse](other, brokertest.ProduceRequest(topic, 0, w.Batch(0)))
	part := resp.Topics[0].Partitions[0]
	if part.ErrorCode != kerr.NotLeaderForPartition.Code || part.CurrentLeader.LeaderID != after.Leader || part.CurrentLeader.LeaderEpoch != after.LeaderEpoch ||
		len(resp.Brokers) != 1 || fmt.Sprint(resp.Brokers[0].Host, ":", resp.Brokers[0].Port) != c.Nodes[after.Leader].Info().Kafka {
		t.Fatalf("a follower answered %+v", resp)
	}
	fetch := brokertest.FetchRequest(topic, 0, 0)
	fetch.Version, fetch.Topics[0].TopicID, fetch.Topics[0].Partitions[0].CurrentLeaderEpoch = 16, topicID(other), before.LeaderEpoch
	fetched := brokertest.Ask[*kmsg.FetchResponse](c.Nodes[after.Leader].Dial(), fetch)
	if part := fetched.Topics[0].Partitions[0]; part.ErrorCode != kerr.FencedLeaderEpoch.Code || part.CurrentLeader.LeaderEpoch != after.LeaderEpoch ||
		len(fetched.Brokers) != 1 || fetched.Brokers[0].Port != resp.Brokers[0].Port {
		t.Fatalf("a fetch with the old epoch gave %+v", fetched)
	}
	w.Write(1, 1)
	w.Check()
}

func topicID(c *brokertest.Client) [16]byte {
	return brokertest.Ask[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: new(topic)}}}).Topics[0].TopicID
}

func TestConsumerIsSentToTheReplicaInItsRack(t *testing.T) {
	c, w := loaded(t, 3, func(id int32, c *broker.Config) { c.Rack = fmt.Sprint("zone-", id) })
	route := c.Route(topic, 0)
	near := followers(route)[0]
	fetch := func(node int32, rack string, offset int64, version int16) kmsg.FetchResponseTopicPartition {
		req := brokertest.FetchRequest(topic, 0, offset)
		req.Rack, req.Version = rack, version
		return brokertest.Ask[*kmsg.FetchResponse](c.Nodes[node].Dial(), req).Topics[0].Partitions[0]
	}
	if got := fetch(route.Leader, fmt.Sprint("zone-", near), 0, 12); got.PreferredReadReplica != near || len(got.RecordBatches) > 0 || got.ErrorCode != 0 {
		t.Fatalf("the leader answered %+v", got)
	}
	for _, rack := range []string{"", "elsewhere", fmt.Sprint("zone-", route.Leader)} {
		if got := fetch(route.Leader, rack, 0, 12); got.PreferredReadReplica != -1 || len(got.RecordBatches) == 0 {
			t.Fatalf("for rack %q the leader answered %+v", rack, got)
		}
	}
	w.Write(60, 30_000) // past the hot tier
	brokertest.Eventually(t, "the follower serves every record", func() bool {
		got, _ := c.Nodes[near].Dial().TryReadAll(topic, 0)
		return slices.Equal(got, w.Log)
	})
	for what, got := range map[string]kmsg.FetchResponseTopicPartition{"an old client": fetch(near, "", 0, 10), "a fetch past its end": fetch(near, "", 1000, 12)} {
		if got.ErrorCode != kerr.NotLeaderForPartition.Code {
			t.Errorf("the follower gave %s error %d", what, got.ErrorCode)
		}
	}
	c.Isolate(near, true)
	brokertest.Eventually(t, "a follower that is cut off sends consumers back", func() bool {
		return fetch(near, "", 0, 12).ErrorCode == kerr.NotLeaderForPartition.Code && fetch(route.Leader, fmt.Sprint("zone-", near), 0, 12).PreferredReadReplica == -1
	})
}

func TestReplicasAreSpreadOverRacks(t *testing.T) {
	t.Parallel()
	c := brokertest.StartCluster(t, 5, func(id int32, c *broker.Config) { c.Rack = fmt.Sprint("zone-", id/2) })
	c.Create(topic, 10)
	for _, p := range c.Any().Dial().Partitions(topic) {
		if ids := sorted(p.Replicas); len(ids) != 3 || ids[0]/2 != 0 || ids[1]/2 != 1 || ids[2]/2 != 2 {
			t.Errorf("partition %d is on nodes %v", p.Partition, p.Replicas)
		}
	}
}

func createOn(t *testing.T, c *brokertest.Client, name string, replicas ...[]int32) {
	t.Helper()
	spec := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: -1, ReplicationFactor: -1}
	for i, nodes := range replicas {
		spec.ReplicaAssignment = append(spec.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: nodes})
	}
	if got := brokertest.Ask[*kmsg.CreateTopicsResponse](c, &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{spec}}).Topics[0]; got.ErrorCode != 0 {
		t.Fatalf("create %s: %s", name, *got.ErrorMessage)
	}
}
