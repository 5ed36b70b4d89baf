package broker_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"

	"shadowlog/broker"
	"shadowlog/broker/admin"
	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/remote/remotetest"
)

const promotePath = "/v1/replica/promote"

// restart does for these nodes what the command does when a node asks to start again.
func restart(t *testing.T, c *brokertest.Cluster, ids ...int32) {
	t.Helper()
	for _, id := range ids {
		expectFailure(t, c.Nodes[id], broker.ErrRestart.Error())
	}
	c.Start(ids...)
}

func produceAt(c *brokertest.Cluster, topic string, values ...string) {
	c.AtLeader(topic, 0, func(c *brokertest.Client) error {
		_, err := c.TryProduce(topic, 0, batchtest.Build(batchtest.Values(1, values...)))
		return err
	})
}

func TestPromotedReplicaKeepsItsGroupsAndTopicsAndTheOldOriginFailsBack(t *testing.T) {
	origin := transactionalCluster(t, 1, nil)
	produceAt(origin, topic, "a", "b", "c")
	commitOffset(origin, "stayed", topic, 1)
	commitOffset(origin, "moved", topic, 1)
	origin.Any().AwaitArchived()
	c := replicaCluster(t, 3, origin.Bucket, nil)
	bystander := replicaCluster(t, 1, readOnly(t, origin.Bucket), nil)
	c.Any().Dial().Create("local", 1, "max.message.bytes", "5000")
	x := newTransactor(t, c, "x", false)
	x.write("local", "", "committed")
	x.end(true)
	x.write("local", "", "open")
	commitOffset(c, "moved", topic, 3)
	commitOffset(c, "new", "local", 1)
	c.AwaitHealthy(3)
	epochs := []int32{c.Route(topic, 0).LeaderEpoch, c.Route("local", 0).LeaderEpoch}

	expectReply(t, c.Nodes[1], http.MethodPost, promotePath, "", http.StatusOK, "looks alive", `"finished":true`)
	expectFailure(t, origin.Any(), "a restore has taken this cluster over", "--follow")
	restart(t, c, 0, 1, 2)
	c.AwaitHealthy(3)
	produceAt(c, topic, "d")
	produceAt(c, "local", "after")
	check := func(c *brokertest.Cluster, more ...string) {
		t.Helper()
		awaitValues(t, c, topic, append([]string{"a", "b", "c", "d"}, more...)...)
		awaitCommitted(t, leaderOf(c, "local"), "local", false, "committed", "after")
		expectOffset(t, c, "stayed", topic, 1)
		expectOffset(t, c, "moved", topic, 3)
		expectOffset(t, c, "new", "local", 1)
	}
	check(c)
	if c.Route(topic, 0).LeaderEpoch <= epochs[0] || c.Route("local", 0).LeaderEpoch <= epochs[1] || len(c.Route(topic, 0).Replicas) != 3 {
		t.Errorf("the routes are %+v and %+v, after epochs %v", c.Route(topic, 0), c.Route("local", 0), epochs)
	}
	awaitValues(t, bystander, topic, "a", "b", "c", "d")

	// A node starts with its old flags and with the new.
	c.Crash(c.IDs()...)
	c.Configs[0].Bucket, c.Configs[0].Follow = originURL, ""
	c.Start(c.IDs()...)
	check(c)

	old := origin.Configs[0]
	old.Bucket, old.Follow = "", brokertest.BucketURL
	expectRefusal(t, old, "to come back as a read replica", "empty --data-dir")
	back := replicaCluster(t, 1, origin.Bucket, nil)
	awaitValues(t, back, topic, "a", "b", "c", "d")
	for _, id := range c.IDs() {
		c.Shutdown(id)
	}
	expectReply(t, back.Any(), http.MethodPost, promotePath, "", http.StatusOK, `"finished":true`)
	restart(t, back, 0)
	produceAt(back, topic, "e")
	check(back, "e")
	expectSound(t, origin.Bucket)
}

func TestNodeThatWasDownDuringAPromotionJoinsWhenItComesBack(t *testing.T) {
	t.Parallel()
	bucket, _, want := deadOrigin(t)
	c := replicaCluster(t, 3, bucket, nil)
	commitOffset(c, "readers", topic, 4)
	c.AwaitHealthy(3)
	c.Crash(0)
	brokertest.Eventually(t, "the others have taken over", func() bool {
		return c.Nodes[2].Metric("shadowlog_nodes_down") == 1 && c.Nodes[2].Metric("shadowlog_shards_without_leader") == 0
	})
	expectReply(t, c.Nodes[2], http.MethodPost, promotePath, "", http.StatusOK, `"finished":true`)
	// The power fails before either has started again.
	c.Crash(1, 2)
	c.Start(1, 2)
	produceAt(c, topic, "after")
	c.Start(0)
	c.AwaitHealthy(3)
	awaitValues(t, c, topic, append(want, "after")...)
	expectOffset(t, c, "readers", topic, 4)
}

func TestPromotionThatIsRefusedChangesNothing(t *testing.T) {
	t.Parallel()
	bucket, objects := brokertest.NewBucket()
	origin, writer, _ := started(t, brokertest.OriginConfig(bucket), 1, 10)
	expectReply(t, origin, http.MethodPost, promotePath, "", http.StatusConflict, "no --follow")
	seen := &remotetest.Faulty{Store: bucket}
	c := replicaCluster(t, 1, seen, nil)
	c.Any().Dial().Create("both", 1)
	writer.Create("both", 1)
	writer.Produce("both", 0, "theirs")
	origin.AwaitArchived()
	expectReply(t, c.Any(), http.MethodPost, promotePath, "", http.StatusConflict, "both have a topic", "both")
	seen.Down()
	expectReply(t, c.Any(), http.MethodPost, promotePath, "", http.StatusServiceUnavailable, "cannot use --follow")
	if produceAt(c, "both", "ours"); len(files(objects, "/0002", "")) > 0 || !origin.Ready() {
		t.Fatal("the origin has been touched")
	}
}

func TestPromotionCutShortAtAnyWriteLosesNothingAndCanBeRunAgain(t *testing.T) {
	t.Parallel()
	for step, finished := int32(1), false; !finished; step++ {
		bucket, _, want := deadOrigin(t)
		c := replicaCluster(t, 1, bucket, nil)
		c.Any().Dial().Create("local", 1)
		produceAt(c, "local", "mine")
		commitOffset(c, "readers", topic, 4)
		var calls atomic.Int32
		bucket.Intercept(func(_ context.Context, call remotetest.Call) error {
			// The probe comes before anything has begun.
			if call.Op == "create" && call.Key != "probe" && calls.Add(1) >= step {
				return errors.New("the link is cut")
			}
			return nil
		})
		c.Any().Call(http.MethodPost, promotePath, "")
		finished = calls.Load() < step
		bucket.Intercept(nil)
		if restart(t, c, 0); len(get[admin.Replica](t, c.Any(), "/v1/replica").Origins) > 0 {
			expectReply(t, c.Any(), http.MethodPost, promotePath, "", http.StatusOK, `"finished":true`)
			restart(t, c, 0)
		}
		produceAt(c, topic, "after")
		awaitValues(t, c, topic, append(want, "after")...)
		awaitValues(t, c, "local", "mine")
		expectOffset(t, c, "readers", topic, 4)
		c.Shutdown(0)
	}
}
