package broker_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker"
	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/vfs"
	"shadowlog/internal/vfs/memfs"
)

// Each of these takes away what a voter has promised to keep.
var harms = map[string]func(disk *memfs.FS) vfs.FS{
	"wiped": func(*memfs.FS) vfs.FS { return memfs.New() },
	"logs cut": func(disk *memfs.FS) vfs.FS {
		for _, path := range files(disk, "/data/raft", ".log") {
			disk.Damage(path, func(data []byte) []byte { return data[:len(data)/2] })
		}
		return disk
	},
	"bits flipped": func(disk *memfs.FS) vfs.FS {
		for _, path := range files(disk, "/data/raft", ".log") {
			disk.Damage(path, func(data []byte) []byte { data[12] ^= 1; return data })
		}
		return disk
	},
	"votes lost": func(disk *memfs.FS) vfs.FS {
		for _, path := range files(disk, "/data/raft", "vote") {
			_ = disk.Remove(path)
		}
		return disk
	},
}

func TestHarmedNodeIsRebuiltWithoutItsHistory(t *testing.T) {
	for name, harm := range harms {
		t.Run(name, func(t *testing.T) {
			c, w := loaded(t, 3, func(_ int32, c *broker.Config) { c.HotSize = 64 << 20 })
			w.Write(100, 50_000)
			id := c.Route(topic, 0).Leader
			c.Crash(id)
			c.Configs[id].FS = harm(c.Disk(id))
			c.Start(id)
			brokertest.Eventually(t, "it leads again", func() bool { return c.Route(topic, 0).Leader == id })
			c.AwaitHealthy(3)
			if copied := c.Nodes[id].Metric("shadowlog_log_written_bytes_total"); copied > 1<<20 {
				t.Errorf("%v bytes of a history of 5 MB were copied", copied)
			}
			w.Write(1, 1)
			w.Check()
			brokertest.Eventually(t, "no damaged copy is left of what it follows", func() bool { return len(files(c.Disk(id), "/data/raft/catalog.damaged", "")) == 0 })
		})
	}
}

func TestHarmedNodeCannotVoteForOneThatLacksRecords(t *testing.T) {
	for name, harm := range harms {
		t.Run(name, func(t *testing.T) {
			c, w := loaded(t, 3, nil)
			route := c.Route(topic, 0)
			behind, harmed := followers(route)[0], followers(route)[1]
			c.Bucket.Down()
			c.Isolate(behind, true)
			w.Write(5, 100)
			c.Crash(route.Leader, harmed)
			c.Bucket.Intercept(nil)
			c.Configs[harmed].FS = harm(c.Disk(harmed))
			c.Isolate(behind, false)
			back := make(chan error, 1)
			go func() { back <- c.TryStart(harmed) }()
			client := c.Nodes[behind].Dial()
			for range 3 { // each waits a second for a leader, and an election takes less than two
				if _, err := client.TryProduce(topic, 0, batchtest.Build(batchtest.Values(1, "x"))); !kerr.IsRetriable(err) {
					t.Fatalf("produce gave %v", err)
				}
			}
			if err := errors.Join(c.TryStart(route.Leader), <-back); err != nil {
				t.Fatal(err)
			}
			c.AwaitHealthy(3)
			w.Check()
		})
	}
}

func TestShardWhoseOnlyReplicaIsWipedComesBackFromTheBucket(t *testing.T) {
	t.Parallel()
	c := brokertest.StartCluster(t, 3, nil)
	createOn(t, c.Any().Dial(), topic, []int32{2})
	w := c.Writer(topic, 0)
	w.Write(5, 100)
	c.Nodes[2].AwaitArchived()
	c.Bucket.Down()
	w.Write(2, 100)
	before := c.Route(topic, 0)
	c.Crash(2)
	c.Bucket.Intercept(nil)
	c.Configs[2].FS = memfs.New()
	c.Start(2)
	w.Log = w.Log[:5]
	w.Check()
	w.Write(1, 1)
	if end := c.Nodes[2].Dial().EpochEnd(topic, 0, before.LeaderEpoch); end.EndOffset != 5 {
		t.Fatalf("a consumer of the lost records is told %+v", end)
	}
	if !slices.ContainsFunc(c.Nodes, func(n *brokertest.Node) bool { return strings.Contains(n.Log(), "replicas are lost") }) {
		t.Fatal("no node logged the loss")
	}
}

func TestShardThatLostItsMajorityWaitsForAnUncleanElection(t *testing.T) {
	t.Parallel()
	c := brokertest.StartCluster(t, 3, nil)
	createOn(t, c.Any().Dial(), topic, []int32{1, 2})
	w := c.Writer(topic, 0)
	w.Write(5, 100)
	c.AwaitHealthy(3)
	c.Nodes[1].AwaitArchived()
	c.Crash(2)
	client := c.Any().Dial()
	brokertest.Eventually(t, "there is no leader", func() bool { return client.Partitions(topic)[0].Leader < 0 })
	if err := electUnclean(client); !errors.Is(err, kerr.EligibleLeadersNotAvailable) {
		t.Fatalf("while the other replica may come back, an unclean election gave %v", err)
	}
	c.Configs[2].FS = memfs.New()
	back := make(chan error, 1)
	go func() { back <- c.TryStart(2) }()
	brokertest.Eventually(t, "the election is allowed", func() bool { return electUnclean(client) == nil })
	if err := <-back; err != nil {
		t.Fatal(err)
	}
	w.Write(1, 1)
	w.Check()
	if len(files(c.Disk(1), "/data/raft", ".lost-1")) == 0 {
		t.Fatal("the surviving replica was not kept")
	}
}

func TestLeaderWithAFullDiskMakesWayAndAFullMajorityRefusesProduce(t *testing.T) {
	c, w := loaded(t, 3, func(_ int32, c *broker.Config) { c.DiskReserve = 8 << 20 })
	route := c.Route(topic, 0)
	c.Disk(route.Leader).SetFree(4 << 20)
	brokertest.Eventually(t, "another node leads", func() bool { return c.Route(topic, 0).Leader != route.Leader })
	w.Write(3, 100)
	now := c.Route(topic, 0)
	for _, id := range followers(now) {
		c.Disk(id).SetFree(4 << 20)
	}
	client := c.Nodes[now.Leader].Dial()
	brokertest.Eventually(t, "produce is refused", func() bool {
		_, err := client.TryProduce(topic, 0, w.Batch(len(w.Log)-1))
		return errors.Is(err, kerr.KafkaStorageError)
	})
	for _, id := range c.IDs() {
		c.Disk(id).SetFree(1 << 30)
	}
	w.Write(3, 100)
	w.Check()
}

func TestDiskThatComesBackAfterItsShardWasGivenUpChangesNothing(t *testing.T) {
	for _, published := range []bool{true, false} {
		t.Run(fmt.Sprint("published ", published), func(t *testing.T) {
			t.Parallel()
			c := brokertest.StartCluster(t, 3, nil)
			createOn(t, c.Any().Dial(), topic, []int32{2})
			w := c.Writer(topic, 0)
			w.Write(5, 100)
			c.Nodes[2].AwaitArchived()
			c.Bucket.Down()
			w.Write(2, 100)
			c.Crash(2)
			c.Bucket.Intercept(nil)
			unmounted := c.Configs[2].FS
			c.Configs[2].FS, w.Log = memfs.New(), w.Log[:5]
			c.Start(2)
			if w.Check(); published {
				w.Write(1, 1)
			}
			c.Shutdown(2)
			c.Configs[2].FS = unmounted
			c.Start(2)
			w.Check()
			expectReplica(t, c.Bucket, w.Log)
		})
	}
}

func TestShardThatNeverHadAllOfItsReplicasCanBeGivenUpToo(t *testing.T) {
	t.Parallel()
	c := brokertest.StartCluster(t, 5, nil)
	c.AwaitHealthy(5)
	c.Crash(4)
	createOn(t, c.Any().Dial(), topic, []int32{2, 3, 4})
	w := c.Writer(topic, 0)
	w.Write(5, 100)
	c.Nodes[2].AwaitArchived()
	c.Crash(3)
	c.Configs[3].FS = memfs.New()
	back := make(chan error, 2)
	for _, id := range []int32{3, 4} {
		go func() { back <- c.TryStart(id) }()
	}
	client := c.Nodes[0].Dial()
	brokertest.Eventually(t, "the election is allowed", func() bool { return electUnclean(client) == nil })
	if err := errors.Join(<-back, <-back); err != nil {
		t.Fatal(err)
	}
	w.Check()
}

func TestFollowerWhoseLogFilledItsDiskRecoversByItself(t *testing.T) {
	c, w := loaded(t, 3, nil)
	small := followers(c.Route(topic, 0))[0]
	c.Bucket.Down()
	c.Disk(small).SetFree(3 << 20)
	w.Write(100, 60_000)
	brokertest.Eventually(t, "it falls behind", func() bool { return !slices.Contains(c.Route(topic, 0).ISR, small) })
	c.Bucket.Intercept(nil)
	c.AwaitHealthy(3)
	w.Check()
}

func TestShardThatLosesAVoterWhileItIsFoundedIsFoundedAgain(t *testing.T) {
	t.Parallel()
	c := brokertest.StartCluster(t, 5, nil)
	c.AwaitHealthy(5)
	// Two of four replicas come to vote, which is too few to serve, and both are needed to go on.
	c.Crash(3, 4)
	spec := kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: -1, ReplicationFactor: -1}
	spec.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{0, 1, 3, 4}}}
	brokertest.Ask[*kmsg.CreateTopicsResponse](c.Any().Dial(), &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 3000, Topics: []kmsg.CreateTopicsRequestTopic{spec}})
	c.Crash(1)
	c.Configs[1].FS = memfs.New()
	c.Start(1, 3, 4)
	w := c.Writer(topic, 0)
	w.Write(1, 10)
	c.AwaitHealthy(5)
}
