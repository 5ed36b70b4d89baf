package broker_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker"
	"shadowlog/broker/brokertest"
	"shadowlog/internal/wake"
	"shadowlog/remote"
	"shadowlog/remote/remotetest"
)

func electUnclean(c *brokertest.Client) error {
	req := &kmsg.ElectLeadersRequest{Version: 2, ElectionType: 1, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: []int32{0}}}}
	return kerr.ErrorForCode(brokertest.Ask[*kmsg.ElectLeadersResponse](c, req).Topics[0].Partitions[0].ErrorCode)
}

func reassign(t *testing.T, c *brokertest.Cluster, replicas ...int32) {
	t.Helper()
	if err := c.Any().Dial().Reassign(topic, 0, replicas...); err != nil {
		t.Fatal(err)
	}
}

func awaitMoved(t *testing.T, c *brokertest.Cluster, replicas ...int32) {
	t.Helper()
	client := c.Any().Dial()
	brokertest.Eventually(t, fmt.Sprint("the partition is on ", replicas), func() bool {
		return len(client.Moving()) == 0 && slices.Equal(client.Partitions(topic)[0].Replicas, replicas)
	})
}

// collecting lets an empty shard go soon, which it does only once it has deleted its garbage.
func collecting(_ int32, c *broker.Config) { c.Upkeep.Grace = 500 * time.Millisecond }

func TestHandOverCopiesNoHistoryAndKeepsProducersAndEpochs(t *testing.T) {
	c, w := loaded(t, 3, func(id int32, c *broker.Config) { collecting(id, c); c.Upkeep.SettleSize = 32 << 10 })
	w.Write(100, 50_000)
	c.Start(c.Describe())
	replica := brokertest.Start(t, brokertest.ReplicaConfig(c.Bucket))
	for _, to := range [][]int32{{3}, {1, 2, 3}, {3}} {
		before, end := c.Route(topic, 0), len(w.Log)
		reassign(t, c, to...)
		awaitMoved(t, c, to...)
		w.Send(end - 2)
		w.Write(3, 100)
		after := c.Route(topic, 0)
		if ends := c.Nodes[after.Leader].Dial().EpochEnd(topic, 0, before.LeaderEpoch); after.LeaderEpoch <= before.LeaderEpoch || ends.EndOffset != int64(end) {
			t.Fatalf("epoch %d was followed by %d, and ends at %+v", before.LeaderEpoch, after.LeaderEpoch, ends)
		}
	}
	for _, metric := range []string{"shadowlog_log_written_bytes_total", "shadowlog_bucket_bytes_total"} {
		if bytes := c.Nodes[3].Metric(metric); bytes > 1<<20 {
			t.Errorf("%s is %v on the new node, for a history of 5 MB", metric, bytes)
		}
	}
	w.Check()
	awaitEnd(t, replica.Dial(), len(w.Log))
	expectLog(t, replica, w.Log)
	c.Any().Dial().Delete(topic)
	brokertest.Eventually(t, "only the default pool is left", func() bool {
		replicas := 0
		for _, n := range c.Any().List().Nodes {
			replicas += n.Replicas - 1
		}
		return replicas == 4*3
	})
}

func TestHandOverWaitsOutABucketOutageAndCanBeCalledOff(t *testing.T) {
	c, w := loaded(t, 3, nil)
	before := c.Route(topic, 0)
	c.Bucket.Down()
	w.Write(1, 1)
	reassign(t, c, followers(before)[0])
	w.Write(20, 100)
	moving := c.Any().Dial().Moving()
	if len(moving) != 1 || len(moving[0].AddingReplicas) != 0 || len(moving[0].RemovingReplicas) != 2 || len(moving[0].Replicas) != 3 {
		t.Fatalf("the list is %+v", moving)
	}
	reassign(t, c)
	c.Bucket.Intercept(nil)
	awaitMoved(t, c, before.Replicas...)
	w.Write(1, 1)
	w.Check()
}

// stopAt fails a bucket's nth write and every call after it, and reports whether it has.
func stopAt(bucket *remotetest.Faulty, n int32) (stopped func() bool) {
	var writes atomic.Int32
	bucket.Intercept(func(_ context.Context, call remotetest.Call) error {
		if call.Op == "create" && !call.Done {
			writes.Add(1)
		}
		if writes.Load() > n && !call.Done {
			return remotetest.ErrDown
		}
		return nil
	})
	return func() bool { return writes.Load() > n }
}

// A hand-over makes about ten writes. This cuts the power at each, and then either restarts or restores.
func TestHandOverSurvivesAPowerLossOrARestoreAtEachWrite(t *testing.T) {
	for step := range int32(2 * 9) {
		t.Run(fmt.Sprint("write ", step/2, " restore ", step%2 == 1), func(t *testing.T) {
			c, w := loaded(t, 1, nil)
			c.Start(c.Describe())
			c.Nodes[0].AwaitArchived()
			stopped := stopAt(c.Bucket, step/2)
			reassign(t, c, 1)
			client := c.Any().Dial()
			brokertest.Eventually(t, "the bucket fails, or the move ends", func() bool { return stopped() || len(client.Moving()) == 0 })
			c.Crash(0, 1)
			c.Bucket.Intercept(nil)
			replica := brokertest.Start(t, brokertest.ReplicaConfig(c.Bucket))
			expectLog(t, replica, w.Log)
			if step%2 == 0 {
				c.Start(0, 1)
				awaitMoved(t, c, 1)
			} else {
				c.Restore(1)
				awaitMoved(t, c, 0)
			}
			w.Send(4)
			w.Write(2, 10)
			w.Check()
			awaitEnd(t, replica.Dial(), len(w.Log))
			expectLog(t, replica, w.Log)
		})
	}
}

func TestReadReplicaNeverGoesBackWhicheverChainOfAHandOverIsLate(t *testing.T) {
	for _, late := range []string{"catalog", "shard-1", "shard-3"} {
		t.Run(late, func(t *testing.T) {
			c, w := loaded(t, 1, nil)
			c.Start(c.Describe())
			lagging := &remotetest.Faulty{Store: c.Bucket}
			replica := brokertest.Start(t, brokertest.ReplicaConfig(lagging)).Dial()
			awaitEnd(t, replica, 5)
			var polls atomic.Int32
			lagging.Intercept(func(_ context.Context, call remotetest.Call) error {
				if strings.Contains(call.Key, late) && call.Op == "get" {
					polls.Add(1)
					return remote.ErrNotFound
				}
				return nil
			})
			w.Write(1, 1)
			reassign(t, c, 1)
			awaitMoved(t, c, 1)
			w.Write(1, 1)
			for from := polls.Load(); polls.Load() < from+40; {
				got, err := replica.TryReadAll(topic, 0)
				if !errors.Is(err, kerr.NotLeaderForPartition) && (err != nil || len(got) < 5 || !slices.Equal(got, w.Log[:len(got)])) {
					t.Fatalf("it gave %d records, and %v", len(got), err)
				}
			}
			lagging.Intercept(nil)
			awaitEnd(t, replica, 7)
		})
	}
}

func TestDedicatedPartitionsHaveAShardEachAndMoveWithIt(t *testing.T) {
	t.Parallel()
	c := brokertest.StartCluster(t, 4, collecting)
	shards := func() (leads int) {
		for _, n := range c.Any().List().Nodes {
			leads += n.Leads
		}
		return leads
	}
	c.AwaitHealthy(4)
	c.Create(topic, 3, "raft.group", "dedicated")
	brokertest.Eventually(t, "each partition has a shard with a leader", func() bool { return shards() == 4+3 })
	w, before := c.Writer(topic, 0), c.Route(topic, 0)
	w.Write(5, 100)
	outsider := slices.DeleteFunc(c.IDs(), func(id int32) bool { return slices.Contains(before.Replicas, id) })[0]
	reassign(t, c, outsider, followers(before)[0])
	awaitMoved(t, c, outsider, followers(before)[0])
	w.Write(1, 1)
	w.Check()
	brokertest.Eventually(t, "no shard was added", func() bool { return shards() == 4+3 })
	c.Any().Dial().Delete(topic)
	brokertest.Eventually(t, "their files are gone", func() bool {
		return !slices.ContainsFunc(c.IDs(), func(id int32) bool {
			return slices.ContainsFunc([]string{"shard-5", "shard-6", "shard-7"}, func(name string) bool { return len(files(c.Disk(id), "/data/raft", name)) > 0 })
		})
	})
}

func TestClusterIsRestoredOntoFewerOrMoreNodes(t *testing.T) {
	c, w := loaded(t, 3, nil)
	for _, size := range []int{1, 3} {
		for _, id := range c.IDs() {
			c.Shutdown(id)
		}
		c.Restore(size)
		w.Write(2, 10)
		w.Check()
		brokertest.Eventually(t, "every node has it", func() bool { return len(c.Route(topic, 0).ISR) == size })
	}
}

func TestBusyPartitionMovesThoughArchivingOutlastsTheUsualPause(t *testing.T) {
	c, w := loaded(t, 3, nil)
	before := c.Route(topic, 0)
	c.Bucket.Intercept(func(ctx context.Context, call remotetest.Call) error {
		if call.Op == "create" && !call.Done && strings.Contains(call.Key, "/segments/") {
			wake.Sleep(ctx, 3100*time.Millisecond)
		}
		return nil
	})
	w.Write(1, 1)
	reassign(t, c, followers(before)[0])
	brokertest.Eventually(t, "the partition has another leader", func() bool {
		w.Write(1, 1)
		return c.Route(topic, 0).Leader != before.Leader
	})
	c.Bucket.Intercept(nil)
	w.Check()
}
