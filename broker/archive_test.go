package broker_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/vfs/memfs"
	"shadowlog/remote/remotetest"
	"shadowlog/shadowindex"
)

func isCreate(call remotetest.Call, folder string) bool {
	return call.Op == "create" && strings.Contains(call.Key, folder)
}

func TestCrashAroundEachBucketWriteIsMendedWithNoFurtherWrites(t *testing.T) {
	for _, object := range []string{"shard-1/segments/", "shard-1/manifests/", "shard-1/checkpoints/"} {
		for _, written := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s written=%v", object, written), func(t *testing.T) {
				bucket, objects := brokertest.NewBucket()
				config := brokertest.OriginConfig(bucket)
				config.CheckpointEvery = 1
				disk, acked := diskOf(config), make(chan struct{})
				bucket.Intercept(func(_ context.Context, call remotetest.Call) error {
					if isCreate(call, object) && call.Done == written {
						<-acked
						disk.Crash()
						return remotetest.ErrDown
					}
					return nil
				})
				node, _, want := started(t, config, 3, 100)
				close(acked)
				<-disk.Crashed()
				powerCycle(node, &config, 1)
				bucket.Intercept(nil)

				node = brokertest.Start(t, config)
				node.AwaitArchived()
				expectReplica(t, bucket, want)
				brokertest.Eventually(t, "the checkpoint is written", func() bool { return len(files(objects, "/", "shard-1/checkpoints/0000000000000001")) == 1 })
				node.Shutdown()
				expectEverySegmentKnown(t, objects)
			})
		}
	}
}

// expectEverySegmentKnown checks that no upload is an orphan: each is in the index, or is listed as garbage.
func expectEverySegmentKnown(t *testing.T, objects *memfs.FS) {
	t.Helper()
	state, known := shadowindex.NewShard(1), map[string]bool{}
	for _, path := range files(objects, "/", "shard-1/manifests/") {
		objects.Damage(path, func(manifest []byte) []byte {
			if err := state.Apply(manifest); err != nil {
				t.Error(err)
			}
			return manifest
		})
	}
	for _, id := range state.Garbage {
		known["/"+id.ID.Key()] = true
	}
	for _, p := range state.Partitions {
		for _, e := range p.Extents {
			if known["/"+e.Segment.Key()] = true; slices.ContainsFunc(state.Garbage, func(l shadowindex.Litter) bool { return l.ID == e.Segment }) {
				t.Errorf("%s is in use and is garbage", e.Segment.Key())
			}
		}
	}
	for _, path := range files(objects, "/", "shard-1/segments/") {
		if !known[path] {
			t.Errorf("nothing knows of %s", path)
		}
	}
}

// With the bucket on the same disk, its steps and the Raft log's are all disk calls: seal, intent, upload,
// commit, manifest, record, checkpoint and snapshot. Power is lost before each one in turn.
func TestPowerLossAtEveryStepOfArchivingLosesNothing(t *testing.T) {
	for step, finished := 0, false; !finished; step++ {
		config := brokertest.Config()
		config.ArchiveInterval, config.CheckpointEvery = time.Hour, 1
		node, _, want := started(t, config, 3, 100)
		disk := diskOf(config)
		disk.CrashAfter(step)
		ctx, cancel := context.WithCancel(t.Context())
		go func() { <-disk.Crashed(); cancel() }()
		_ = node.Stop(ctx)
		_, alive := disk.Free("/")
		if finished = alive == nil; finished {
			t.Logf("archiving took %d disk calls", step)
		}
		powerCycle(node, &config, uint64(step))

		config.ArchiveInterval = time.Millisecond
		node = brokertest.Start(t, config)
		expectLog(t, node, want)
		node.AwaitArchived()
		node.Shutdown()
		config.DataDir, config.Follow = "/replica", node.Info().Bucket
		replica := brokertest.Start(t, config)
		expectLog(t, replica, want)
		replica.Shutdown()
	}
}

func TestLostRepliesPublishEachManifestOnce(t *testing.T) {
	bucket, objects := brokertest.NewBucket()
	node, client, want := started(t, brokertest.OriginConfig(bucket), 0, 0)
	var lost atomic.Int32
	seen := make(chan map[string]bool, 1)
	seen <- map[string]bool{}
	bucket.Intercept(func(_ context.Context, call remotetest.Call) error {
		keys := <-seen
		defer func() { seen <- keys }()
		if isCreate(call, "shard-") && call.Done && !keys[call.Key] {
			keys[call.Key] = true
			lost.Add(1)
			return remotetest.ErrDown
		}
		return nil
	})
	for range 3 {
		want = write(client, want, 2, 100)
		node.AwaitArchived()
	}
	node.Shutdown()
	if lost.Load() < 6 {
		t.Fatalf("only %d replies were lost", lost.Load())
	}
	expectReplica(t, bucket, want)
	expectEverySegmentKnown(t, objects)
}

func TestBucketOutageStopsNeitherProduceNorHotReadsNorARestart(t *testing.T) {
	bucket, _ := brokertest.NewBucket()
	config := brokertest.OriginConfig(bucket)
	node, client, want := started(t, config, 0, 0)
	bucket.Down()
	want = write(client, want, 100, 50<<10) // five times the hot size
	expectLog(t, node, want)
	if node.Metric("shadowlog_archive_lag_seconds") <= 0 || node.Metric("shadowlog_log_bytes") < 4*float64(config.HotSize) {
		t.Error("the outage does not show in the lag and the size of the log")
	}
	powerCycle(node, &config, 1)

	node = brokertest.Start(t, config)
	client = node.Dial()
	client.Create("made-in-the-outage", 1)
	want = write(client, want, 1, 100)
	expectLog(t, node, want)

	bucket.Intercept(nil)
	node.AwaitArchived()
	brokertest.Eventually(t, "the log is back within its budget", func() bool { return node.Metric("shadowlog_log_bytes") <= float64(config.HotSize) })
	expectLog(t, node, want)
	if node.Metric("shadowlog_read_bytes_total", `tier="cold"`) < 3*float64(config.HotSize) {
		t.Error("old offsets did not come from the bucket")
	}
	expectReplica(t, bucket, want)
}

func TestRecordsWaitForTheirTopicToBePublished(t *testing.T) {
	bucket, objects := brokertest.NewBucket()
	node := brokertest.Start(t, brokertest.OriginConfig(bucket))
	var refusals atomic.Int32
	bucket.Intercept(func(_ context.Context, call remotetest.Call) error {
		if isCreate(call, "catalog/") {
			refusals.Add(1)
			return remotetest.ErrDown
		}
		return nil
	})
	client := node.Dial()
	client.Create(topic, 1)
	want := write(client, nil, 1, 100)
	brokertest.Eventually(t, "the segment is up", func() bool { return len(files(objects, "/", "segments/")) > 0 })
	since := refusals.Load()
	brokertest.Eventually(t, "the catalog is tried again", func() bool { return refusals.Load() > since })
	if early := files(objects, "/", "shard-1/manifests/"); len(early) > 0 {
		t.Fatalf("%s was published for a topic that a restore would not know", early[0])
	}
	bucket.Intercept(nil)
	node.AwaitArchived()
	expectReplica(t, bucket, want)
}

func TestShutdownArchivesTheTailAndKeepsTheHotTier(t *testing.T) {
	bucket, _ := brokertest.NewBucket()
	config := brokertest.OriginConfig(bucket)
	config.ArchiveInterval = time.Hour
	node, _, want := started(t, config, 5, 100)
	node.Shutdown()
	expectReplica(t, bucket, want)
	bucket.Down()
	expectLog(t, brokertest.Start(t, config), want)
}

func TestShutdownDuringAHungUploadLosesNothing(t *testing.T) {
	bucket, _ := brokertest.NewBucket()
	config := brokertest.OriginConfig(bucket)
	var hung atomic.Bool
	bucket.Intercept(func(ctx context.Context, call remotetest.Call) error {
		if isCreate(call, "segments/") {
			hung.Store(true)
			<-ctx.Done()
		}
		return ctx.Err()
	})
	node, _, want := started(t, config, 5, 100)
	brokertest.Eventually(t, "an upload hangs", hung.Load)
	if err := node.Abandon(); err != nil || !strings.Contains(node.Log(), "stopped before everything was archived") {
		t.Fatalf("error %v, log:\n%s", err, node.Log())
	}
	bucket.Intercept(nil)
	brokertest.Start(t, config).AwaitArchived()
	expectReplica(t, bucket, want)
}

func TestIdleNodeWritesOnlyItsPulses(t *testing.T) {
	bucket, _ := brokertest.NewBucket()
	config := brokertest.OriginConfig(bucket)
	config.CheckpointEvery = 1000
	node, _, _ := started(t, config, 5, 100)
	node.AwaitArchived()
	var pulses atomic.Int32
	began := time.Now()
	bucket.Intercept(func(_ context.Context, call remotetest.Call) error {
		if isCreate(call, "catalog/manifests/") && !call.Done {
			pulses.Add(1)
		} else if call.Op == "create" && !call.Done {
			t.Errorf("%s was written", call.Key)
		}
		return nil
	})
	// A log that falls idle first gets one frame that vouches for its last.
	brokertest.Eventually(t, "time passes", func() bool { return pulses.Load() >= 2 })
	before := node.Metric("shadowlog_log_written_bytes_total")
	brokertest.Eventually(t, "time passes", func() bool { return pulses.Load() >= 3 })
	if after := node.Metric("shadowlog_log_written_bytes_total"); after != before || time.Since(began) < 2*time.Second {
		t.Fatalf("the shards' logs grew by %v bytes, and 3 pulses came within %s", after-before, time.Since(began))
	}
}

func TestTopicMadeAgainDuringAnOutageNeverMixesWithTheOldOne(t *testing.T) {
	bucket, objects := brokertest.NewBucket()
	config := brokertest.OriginConfig(bucket)
	config.Shards = 1
	node, client, old := started(t, config, 5, 100)
	node.AwaitArchived()
	replica := brokertest.Start(t, brokertest.ReplicaConfig(bucket))
	expectLog(t, replica, old)
	bucket.Down()
	write(client, old, 5, 100)
	client.Delete(topic)
	client.Create(topic, 1)
	want := write(client, nil, 2, 7)
	expectLog(t, node, want)
	bucket.Intercept(nil)
	node.Shutdown()
	awaitEnd(t, replica.Dial(), len(want))
	expectLog(t, replica, want)
	expectEverySegmentKnown(t, objects)
	expectLog(t, brokertest.Start(t, restoreConfig(bucket)), want)
}

func TestSilentProducerIsForgottenAndMayGoOn(t *testing.T) {
	config := brokertest.Config()
	config.ProducerExpiry = 50 * time.Millisecond
	_, client, _ := started(t, config, 0, 0)
	send := func(sequence int32) error {
		_, err := client.TryProduce(topic, 0, batchtest.Build(batchtest.Values(1, "v"), batchtest.Producer(7, 0, sequence)))
		return err
	}
	if err := send(0); err != nil {
		t.Fatal(err)
	}
	brokertest.Eventually(t, "a jump in sequence is taken", func() bool { return send(50) == nil })
}
