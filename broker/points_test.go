package broker_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/archiver/audit"
	"shadowlog/broker"
	"shadowlog/broker/brokertest"
	"shadowlog/broker/coordinator"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/remote"
	"shadowlog/remote/remotetest"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

func planOf(t *testing.T, bucket remote.Store) tiering.RestorePlan {
	t.Helper()
	source, err := tiering.Newest(t.Context(), bucket)
	if err != nil {
		t.Fatal(err)
	}
	plan, err := source.PlanRestore(t.Context(), false)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

// published returns partition 0 of a topic in a cut, and its shard.
func published(c tiering.Cut, name string) (*shadowindex.Partition, shadowindex.ChainID) {
	if c.Catalog.Named(name) == nil {
		return &shadowindex.Partition{}, 0
	}
	p, shard, _ := c.Catalog.Locate(c.Shards, shadowindex.PartitionID{Topic: c.Catalog.Named(name).ID})
	if p == nil {
		p = &shadowindex.Partition{}
	}
	return p, shard
}

func awaitPoint(t *testing.T, bucket remote.Store) {
	t.Helper()
	now := time.Now().UnixMilli()
	brokertest.Eventually(t, "there is a new restore point", func() bool { return planOf(t, bucket).Catalog.Point.Time > now })
}

// stall stops a shard from publishing.
func stall(bucket *remotetest.Faulty, shard shadowindex.ChainID) {
	bucket.Intercept(func(_ context.Context, call remotetest.Call) error {
		if isCreate(call, shard.String()+"/") {
			return remotetest.ErrDown
		}
		return nil
	})
}

func expectSound(t *testing.T, bucket remote.Store) {
	t.Helper()
	if _, err := audit.Verify(t.Context(), bucket, "", func(p audit.Problem) { t.Error(p) }); err != nil {
		t.Fatal(err)
	}
}

// spanning returns a cluster with one committed transfer between two topics, each in a shard of its own.
func spanning(t *testing.T, nodes int, edit func(*broker.Config)) (c *brokertest.Cluster, transfer func(value string)) {
	c = transactionalCluster(t, nodes, edit)
	for _, name := range []string{"debits", "credits"} {
		c.Create(name, 1, "raft.group", "dedicated")
	}
	x := newTransactor(t, c, "bank", false)
	transfer = func(value string) {
		t.Helper()
		x.write("debits", "", value)
		x.write("credits", "", value)
		x.end(true)
	}
	transfer("first")
	awaitPoint(t, c.Bucket)
	return c, transfer
}

func TestRestoreLeavesOutATransactionThatOnlyOneShardPublished(t *testing.T) {
	c, transfer := spanning(t, 1, brokertest.Eager)
	_, credits := published(planOf(t, c.Bucket).Ends, "credits")
	stall(c.Bucket, credits)
	c.Any().Dial().Produce("debits", 0, "plain, before")
	brokertest.Eventually(t, "the plain record is published", func() bool { p, _ := published(planOf(t, c.Bucket).Ends, "debits"); return p.End == 3 })
	// Enough for checkpoints and merges, whose garbage the restore will need long after its grace time.
	for range 12 {
		transfer("torn")
		time.Sleep(4 * c.Configs[0].Upkeep.Grace / 12)
	}
	c.Create("quiet", 1, "raft.group", "dedicated")
	c.Any().Dial().Produce("quiet", 0, "plain, elsewhere")
	brokertest.Eventually(t, "one half is published", func() bool {
		plan := planOf(t, c.Bucket)
		debits, _ := published(plan.Ends, "debits")
		other, _ := published(plan.Ends, "quiet")
		return debits.End == 27 && other.End == 1 && plan.LeftOut() > 0
	})
	if age := c.Any().Metric("shadowlog_restore_point_age_seconds"); age < 3*c.Configs[0].Upkeep.Grace.Seconds() {
		t.Errorf("the restore point's age is %v", age)
	}
	c.Crash(0)
	c.Bucket.Intercept(nil)
	c.Restore(3)
	awaitCommitted(t, leaderOf(c, "debits"), "debits", false, "first", "plain, before")
	awaitCommitted(t, leaderOf(c, "credits"), "credits", false, "first")
	awaitCommitted(t, leaderOf(c, "quiet"), "quiet", false, "plain, elsewhere")
	expectSound(t, c.Bucket)
}

func TestRestoreGoesBackBeforeAHandOverThatCarriesATornCommit(t *testing.T) {
	c, transfer := spanning(t, 2, nil)
	_, credits := published(planOf(t, c.Bucket).Ends, "credits")
	stall(c.Bucket, credits)
	transfer("torn")
	awaitCommitted(t, leaderOf(c, "debits"), "debits", false, "first", "torn")
	leaderOf(c, topic)().Produce(topic, 0, "plain")
	x := newTransactor(t, c, "mover", false)
	x.write(topic, "", "torn")
	x.write("credits", "", "torn")
	x.end(true)
	if err := c.Any().Dial().Reassign(topic, 0, 0, 1); err != nil {
		t.Fatal(err)
	}
	brokertest.Eventually(t, "the hand-over is published", func() bool {
		place := planOf(t, c.Bucket).Ends.Catalog.Named(topic).Partitions[0]
		return place.Generation == 1 && !place.Moving()
	})
	c.Crash(0, 1)
	c.Bucket.Intercept(nil)
	plain, _ := published(planOf(t, c.Bucket).Cut, topic)
	c.Restore(2)
	awaitCommitted(t, leaderOf(c, "debits"), "debits", false, "first")
	// The plain record may share a manifest with the commit.
	awaitCommitted(t, leaderOf(c, topic), topic, false, []string{"plain"}[:min(plain.End, 1)]...)
	c.AtLeader(topic, 0, func(c *brokertest.Client) error {
		_, err := c.TryProduce(topic, 0, batchtest.Build(batchtest.Values(1, "after")))
		return err
	})
	expectSound(t, c.Bucket)
}

func TestCommitsGoOnWithoutTheBucketAndACleanStopKeepsThemAll(t *testing.T) {
	c, transfer := spanning(t, 1, nil)
	c.Bucket.Down()
	want := []string{"first"}
	for began := time.Now(); time.Since(began) < time.Second; want = append(want, "more") {
		transfer("more")
	}
	c.Bucket.Intercept(nil)
	transfer("last")
	c.Shutdown(0)
	c.Restore(1)
	for _, name := range []string{"debits", "credits"} {
		awaitCommitted(t, leaderOf(c, name), name, false, append(want, "last")...)
	}
}

func commitOffset(c *brokertest.Cluster, group, topic string, offset int64) {
	find, req := &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: group}, kmsg.NewPtrOffsetCommitRequest()
	brokertest.Ask[*kmsg.FindCoordinatorResponse](c.Any().Dial(), find)
	req.Version, req.Group = 9, group
	req.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}}}}
	c.AtLeader(coordinator.Offsets.Name, coordinator.PartitionOf(group), func(c *brokertest.Client) error {
		return kerr.ErrorForCode(brokertest.Ask[*kmsg.OffsetCommitResponse](c, req).Topics[0].Partitions[0].ErrorCode)
	})
}

func expectOffset(t *testing.T, c *brokertest.Cluster, group, topic string, want int64) {
	t.Helper()
	req := &kmsg.OffsetFetchRequest{Version: 7, Group: group, RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{0}}}}
	c.AtLeader(coordinator.Offsets.Name, coordinator.PartitionOf(group), func(c *brokertest.Client) error {
		resp := brokertest.Ask[*kmsg.OffsetFetchResponse](c, req)
		if resp.ErrorCode == 0 && resp.Topics[0].Partitions[0].Offset != want {
			t.Errorf("group %s has %+v in %s, want offset %d", group, resp.Topics[0].Partitions[0], topic, want)
		}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
}

func TestOffsetBeyondTheRestoredEndGoesBackToItAndAReplicaTellsOfTheLostTail(t *testing.T) {
	c := transactionalCluster(t, 1, nil)
	client := c.Any().Dial()
	client.Create("input", 1, "raft.group", "dedicated")
	client.Produce("input", 0, "a", "b")
	c.Any().AwaitArchived()
	_, shard := published(planOf(t, c.Bucket).Ends, "input")
	stall(c.Bucket, shard)
	client.Produce("input", 0, "c", "d")
	lostEpoch := client.ListOffset("input", 0, latest).LeaderEpoch
	commitOffset(c, "behind", "input", 1)
	commitOffset(c, "ahead", "input", 4)
	brokertest.Eventually(t, "the commits are published", func() bool { return c.Any().Metric("shadowlog_unarchived_bytes", `shard="1"`) == 0 })
	c.Crash(0)
	c.Bucket.Intercept(nil)
	c.Restore(1)
	expectOffset(t, c, "behind", "input", 1)
	expectOffset(t, c, "ahead", "input", 2)

	replica := brokertest.Start(t, brokertest.ReplicaConfig(c.Bucket)).Dial()
	epoch := replica.Partitions("input")[0].LeaderEpoch
	if end := replica.EpochEnd("input", 0, lostEpoch); end.EndOffset != 2 || epoch <= lostEpoch || epoch > c.Route("input", 0).LeaderEpoch {
		t.Fatalf("the replica is at epoch %d, and ends epoch %d with %+v", epoch, lostEpoch, end)
	}
}

func TestPausedClusterThatWakesAfterARestoreAndCollectionHarmsNothing(t *testing.T) {
	t.Parallel()
	bucket, objects := brokertest.NewBucket()
	gate := &remotetest.Faulty{Store: bucket}
	old, restored := brokertest.OriginConfig(gate), restoreConfig(bucket)
	brokertest.Eager(&old)
	brokertest.Eager(&restored)
	origin, client, _ := started(t, old, 0, 0)
	// It freezes in the worst place: it has made sure that the chain is its own, and is about to delete.
	var frozen atomic.Bool
	wake := make(chan struct{})
	gate.Intercept(func(ctx context.Context, call remotetest.Call) error {
		if frozen.Load() || call.Op == "delete" && strings.Contains(call.Key, "segments/") && frozen.CompareAndSwap(false, true) {
			select {
			case <-wake:
			case <-ctx.Done():
			}
		}
		return nil
	})
	brokertest.Eventually(t, "the old cluster is frozen", func() bool { write(client, nil, 1, 300); return frozen.Load() })
	write(client, nil, 5, 300)

	node := brokertest.Start(t, restored)
	writer, inherited := node.Dial(), files(objects, "/0001", "segments/")
	want := writer.ReadAll(topic, 0)
	brokertest.Eventually(t, "the new cluster has collected segments of both, and its own first manifests", func() bool {
		want = write(writer, want, 1, 300)
		return len(files(objects, "/0001", "segments/")) < len(inherited) && len(files(objects, "/0002/shard-1/checkpoints", "")) > 0 &&
			node.Metric("shadowlog_bucket_requests_total", `bucket="own"`, `op="delete"`) > 5
	})
	close(wake)
	expectFailure(t, origin, "a restore has taken this cluster over")
	if _, err := client.TryProduce(topic, 0, batchtest.Build(batchtest.Values(1, "v"))); err == nil {
		t.Error("the old cluster still acknowledges")
	}
	node.Shutdown()
	expectSound(t, bucket)
	expectReplica(t, bucket, want)
	expectLog(t, brokertest.Start(t, restoreConfig(bucket)), want)
}

func TestRestoreSaysThatTheOriginLooksAliveOnlyWhileItsPulsesAreRecent(t *testing.T) {
	bucket, _, _ := deadOrigin(t)
	ends := planOf(t, bucket).Ends
	if !ends.LooksAlive(ends.Heard().Add(2*time.Second)) || ends.LooksAlive(ends.Heard().Add(4*time.Second)) {
		t.Errorf("it is wrong about a pulse of %d ms", ends.Catalog.Pulse.Every)
	}
	config := restoreConfig(bucket)
	config.ArchiveInterval = time.Hour
	brokertest.Start(t, config)
	brokertest.Eventually(t, "it has a pulse", func() bool { return planOf(t, bucket).Ends.LooksAlive(time.Now().Add(time.Minute)) })
	if log := brokertest.Start(t, restoreConfig(bucket)).Log(); !strings.Contains(log, "the origin looks alive") {
		t.Fatalf("the log is\n%s", log)
	}
}

func TestIncompleteBucketIsRefusedUntouchedAndThenSalvaged(t *testing.T) {
	t.Parallel()
	bucket, objects, want := deadOrigin(t)
	p, _ := published(planOf(t, bucket).Cut, topic)
	for _, key := range []string{p.Extents[6].Segment.Key(), shadowindex.ManifestKey(1, 1, 6)} {
		if err := objects.Remove("/" + key); err != nil {
			t.Fatal(err)
		}
		before := len(files(objects, "/", ""))
		if expectRefusal(t, restoreConfig(bucket), "is incomplete", key, "--restore-incomplete"); len(files(objects, "/", "")) != before {
			t.Fatal("the bucket has changed")
		}
	}
	config := restoreConfig(bucket)
	config.RestoreIncomplete = true
	expectLog(t, brokertest.Start(t, config), want[:5])
}

func TestSalvageFallsBackToTheLastPointThatIsWhole(t *testing.T) {
	c, transfer := spanning(t, 1, func(c *broker.Config) { c.CheckpointEvery = 1000 })
	before := planOf(t, c.Bucket)
	transfer("second")
	c.Shutdown(0)
	_, shard := published(before.Cut, "credits")
	for n := before.Shards[shard].Head().Number + 1; c.Store.Remove("/"+shadowindex.ManifestKey(1, shard, n)) == nil; {
		n++
	}
	source, _ := tiering.Newest(t.Context(), c.Bucket)
	if _, err := source.PlanRestore(t.Context(), false); !errors.Is(err, tiering.ErrIncomplete) || !strings.Contains(err.Error(), shard.String()) {
		t.Fatalf("got %v, want the shard's missing manifest", err)
	}
	config := restoreConfig(c.Bucket)
	config.RestoreIncomplete = true
	node := brokertest.Start(t, config)
	for _, name := range []string{"debits", "credits"} {
		awaitCommitted(t, node.Dial, name, false, "first")
	}
}

func TestRestoreDoesNotEndAHandOverWhoseCopyingOutItHasLeftOut(t *testing.T) {
	c, _ := spanning(t, 2, nil)
	c.Create("moved", 1)
	c.Create("neighbours", 8)
	from := c.Route("moved", 0).Leader
	// One request, and so one seal, makes a segment that the partition shares.
	req := brokertest.ProduceRequest("moved", 0, batchtest.Build(batchtest.Values(1, "shared")))
	for number := range int32(8) {
		req.Topics = append(req.Topics, brokertest.ProduceRequest("neighbours", number, batchtest.Build(batchtest.Values(1, "v"))).Topics...)
	}
	brokertest.Ask[*kmsg.ProduceResponse](c.Nodes[from].Dial(), req)
	awaitPoint(t, c.Bucket)
	plan := planOf(t, c.Bucket)
	_, credits := published(plan.Ends, "credits")
	var copying atomic.Bool
	c.Bucket.Intercept(func(_ context.Context, call remotetest.Call) error {
		if isCreate(call, credits.String()+"/") || call.Op == "range" && !copying.Load() {
			return remotetest.ErrDown
		}
		return nil
	})
	x := newTransactor(t, c, "x", false)
	x.write("credits", "", "torn")
	if err := c.Any().Dial().Reassign("moved", 0, 0, 1); err != nil {
		t.Fatal(err)
	}
	arrived := func() (*shadowindex.Partition, shadowindex.Placement) {
		ends := planOf(t, c.Bucket).Ends
		p, _ := published(ends, "moved")
		return p, ends.Catalog.Named("moved").Partitions[0]
	}
	brokertest.Eventually(t, "it has arrived", func() bool { p, _ := arrived(); return p.Generation == 1 })
	x.write("moved", "", "torn")
	x.end(true)
	brokertest.Eventually(t, "the commit is published", func() bool { p, _ := arrived(); return p.End == 3 })
	copying.Store(true)
	brokertest.Eventually(t, "the hand-over has ended", func() bool { _, place := arrived(); return !place.Moving() })
	c.Crash(0, 1)
	c.Bucket.Intercept(nil)
	c.Restore(2)
	awaitCommitted(t, leaderOf(c, "moved"), "moved", false, "shared")
	brokertest.Eventually(t, "it is copied out again", func() bool {
		p, place := arrived()
		return !place.Moving() && p.Extents[0].Segment.Shard == place.Shard
	})
}
