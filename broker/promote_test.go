package broker_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"shadowlog/broker"
	"shadowlog/broker/admin"
	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/remote/remotetest"
	"shadowlog/shadowindex"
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
	c.Create("local", 1, "max.message.bytes", "5000")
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
	c.Create("both", 1)
	writer.Create("both", 1)
	writer.Produce("both", 0, "theirs")
	origin.AwaitArchived()
	expectReply(t, c.Any(), http.MethodPost, promotePath, "", http.StatusConflict, "both have the name", "both")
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
		c.Create("local", 1)
		produceAt(c, "local", "mine")
		commitOffset(c, "readers", topic, 4)
		var calls atomic.Int32
		bucket.Intercept(func(_ context.Context, call remotetest.Call) error {
			// The probe comes before anything has begun.
			if call.Op == "create" && call.Key != "probe" && calls.Add(1) == step {
				return errors.New("the link is cut")
			}
			return nil
		})
		c.Any().Call(http.MethodPost, promotePath, "")
		finished = calls.Load() < step
		bucket.Intercept(nil)
		restart(t, c, 0)
		if len(get[admin.Replica](t, c.Any(), "/v1/replica").Origins) > 0 {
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

// pauseAt holds the first write of a key with these words, until resume is called.
func pauseAt(t *testing.T, bucket *remotetest.Faulty, words string) (await, resume func()) {
	var reached atomic.Bool
	resumed := make(chan struct{})
	resume = sync.OnceFunc(func() { close(resumed) })
	t.Cleanup(resume)
	bucket.Intercept(func(_ context.Context, call remotetest.Call) error {
		if isCreate(call, words) && !call.Done && !reached.Swap(true) {
			<-resumed
		}
		return nil
	})
	return func() { t.Helper(); brokertest.Eventually(t, "it writes "+words, reached.Load) }, resume
}

func TestSlowPromotionStillFencesAnOriginThatHasCollectedThePlannedSlots(t *testing.T) {
	k := startKept(t, nil)
	k.Create(topic, 1)
	want := write(k.Client, nil, 1, 100)
	k.AwaitArchived()
	seen := &remotetest.Faulty{Store: k.bucket}
	c := replicaCluster(t, 1, seen, nil)
	c.Create("local", 1)
	produceAt(c, "local", "mine")
	await, resume := pauseAt(t, seen, "0002/shard-1/segments/")
	var promoting sync.WaitGroup
	promoting.Go(func() { c.Any().Call(http.MethodPost, promotePath, "") })
	await()
	ends := planOf(t, k.bucket).Ends
	brokertest.Eventually(t, "the slots are collected", func() bool {
		want = write(k.Client, want, 1, 300)
		k.Create(fmt.Sprint("t", len(want)), 1)
		k.AwaitArchived()
		return !slices.ContainsFunc([]shadowindex.Head{ends.Catalog.Head(), ends.Shards[1].Head()}, func(h shadowindex.Head) bool {
			return files(k.store, "/"+shadowindex.ManifestPrefix(1, h.Chain), "")[0] <= "/"+shadowindex.ManifestKey(1, h.Chain, h.Number+1)
		})
	})
	resume()
	promoting.Wait()
	expectFailure(t, k.Node, "a restore has taken this cluster over")
	restart(t, c, 0)
	awaitValues(t, c, topic, want...)
}

func TestPromotionFailsIfANodeComesBackInTheMiddle(t *testing.T) {
	t.Parallel()
	bucket, objects, _ := deadOrigin(t)
	c := replicaCluster(t, 3, bucket, nil)
	c.Create("local", 1)
	produceAt(c, "local", "mine")
	c.AwaitHealthy(3)
	c.Shutdown(0)
	brokertest.Eventually(t, "the node is down", func() bool { return c.Nodes[1].Metric("shadowlog_nodes_down") == 1 })
	await, resume := pauseAt(t, bucket, "0002/shard-1/segments/")
	var promoting sync.WaitGroup
	var reply string
	promoting.Go(func() { _, reply = c.Nodes[1].Call(http.MethodPost, promotePath, "") })
	await()
	c.Start(0)
	resume()
	if promoting.Wait(); !strings.Contains(reply, "has come back") || len(files(objects, "/0002", "")) > 0 {
		t.Fatalf("got %s, and the bucket has %v", reply, files(objects, "/0002", ""))
	}
	restart(t, c, 1, 2)
	awaitValues(t, c, "local", "mine")
}

func TestNodeThatClosedForAPromotionServesNothingUntilItKnowsTheOutcome(t *testing.T) {
	t.Parallel()
	bucket, _, want := deadOrigin(t)
	c := replicaCluster(t, 1, bucket, func(c *broker.Config) { c.FollowInterval = time.Hour })
	expectReply(t, c.Any(), http.MethodPost, promotePath, "", http.StatusOK, `"finished":true`)
	var failures atomic.Int32
	bucket.Intercept(func(context.Context, remotetest.Call) error {
		if failures.Add(1) < 5 {
			return remotetest.ErrDown
		}
		return nil
	})
	restart(t, c, 0)
	c.Any().Dial().Produce(topic, 0, "after")
	awaitValues(t, c, topic, append(want, "after")...)
}
