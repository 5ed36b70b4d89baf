package broker_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/vfs/memfs"
	"shadowlog/remote/remotetest"
)

// deadOrigin returns the bucket of a cluster that has stopped, with several manifests and a checkpoint.
func deadOrigin(t *testing.T) (*remotetest.Faulty, *memfs.FS, []string) {
	t.Helper()
	bucket, objects := brokertest.NewBucket()
	node, client, log := started(t, brokertest.OriginConfig(bucket), 0, 0)
	for range 7 {
		log = write(client, log, 1, 1000)
		node.AwaitArchived()
	}
	node.Shutdown()
	return bucket, objects, log
}

func TestRestoresInARowKeepEverythingAndAReplicaFollowsThem(t *testing.T) {
	bucket, _, want := deadOrigin(t)
	replica := brokertest.Start(t, brokertest.ReplicaConfig(bucket))
	var cluster string
	for i, shards := range []int{1, 4, 2} {
		config := restoreConfig(bucket)
		config.Shards, config.NodeID = shards, int32(i)
		node := brokertest.Start(t, config)
		if expectLog(t, node, want); i > 0 && node.Info().Cluster != cluster {
			t.Fatal("the cluster's ID changed")
		}
		cluster, want = node.Info().Cluster, write(node.Dial(), want, i, 100)
		node.Shutdown()
		node = brokertest.Start(t, config) // --restore does nothing on a later start
		expectLog(t, node, want)
		node.Shutdown()
		awaitEnd(t, replica.Dial(), len(want))
		expectLog(t, replica, want)
		expectReplica(t, bucket, want)
	}
}

func TestRestoreKeepsTopicSettingsAndProducerState(t *testing.T) {
	bucket, _ := brokertest.NewBucket()
	origin := brokertest.Start(t, brokertest.OriginConfig(bucket))
	client := origin.Dial()
	client.Create(topic, 1, "max.message.bytes", "200")
	client.Create("never-written", 3)
	id := client.NewProducerID()
	first := batchtest.Build(batchtest.Values(1, "once"), batchtest.Producer(id, 0, 0))
	if _, err := client.TryProduce(topic, 0, first); err != nil {
		t.Fatal(err)
	}
	origin.Shutdown()

	node := brokertest.Start(t, restoreConfig(bucket))
	client = node.Dial()
	if offset, err := client.TryProduce(topic, 0, first); offset != 0 || err != nil {
		t.Fatalf("a retry got offset %d, %v", offset, err)
	}
	if _, err := client.TryProduce(topic, 0, batchtest.Build(batchtest.Values(1, strings.Repeat("x", 300)))); !errors.Is(err, kerr.MessageTooLarge) {
		t.Fatalf("got %v, want the topic's size limit", err)
	}
	client.Produce("never-written", 2, "first")
	expectLog(t, node, []string{"once"})
}

func TestLostTailIsToldByTheLeaderEpoch(t *testing.T) {
	bucket, _ := brokertest.NewBucket()
	config := brokertest.OriginConfig(bucket)
	origin, client, archived := started(t, config, 3, 10)
	origin.AwaitArchived()
	// The tail is written in later epochs, by a later producer, of which the bucket never hears.
	bucket.Down()
	var lostProducer int64
	for range 3 {
		powerCycle(origin, &config, 1)
		origin = brokertest.Start(t, config)
		client = origin.Dial()
		write(client, nil, 2, 10)
		lostProducer = client.NewProducerID()
	}
	lostEpoch := client.ListOffset(topic, 0, latest).LeaderEpoch
	powerCycle(origin, &config, 1)
	bucket.Intercept(nil)

	node := brokertest.Start(t, restoreConfig(bucket))
	client = node.Dial()
	want := write(client, archived, 10, 20)
	if epoch := client.ListOffset(topic, 0, latest).LeaderEpoch; epoch <= lostEpoch || client.NewProducerID() <= lostProducer {
		t.Fatalf("epoch %d after %d, or a producer ID was used again", epoch, lostEpoch)
	}
	node.AwaitArchived()
	replica := brokertest.Start(t, brokertest.ReplicaConfig(bucket))
	for _, n := range []*brokertest.Node{node, replica} {
		if got := n.Dial().EpochEnd(topic, 0, lostEpoch); got.EndOffset != int64(len(archived)) || got.ErrorCode != 0 {
			t.Errorf("the lost epoch ends at %+v, want offset %d", got, len(archived))
		}
		expectLog(t, n, want)
	}
	if _, err := client.TryProduce(topic, 0, batchtest.Build(batchtest.Values(1, "v"), batchtest.Producer(lostProducer, 0, 6))); err != nil {
		t.Errorf("a producer whose state was lost cannot go on: %v", err)
	}
}

func TestLiveOriginIsFencedAndHarmsNothing(t *testing.T) {
	for _, busy := range []bool{false, true} {
		bucket, _ := brokertest.NewBucket()
		config := brokertest.OriginConfig(bucket)
		origin, client, _ := started(t, config, 5, 100)
		origin.AwaitArchived()
		var writing sync.WaitGroup
		writing.Go(func() {
			for ok := busy; ok; time.Sleep(time.Millisecond) {
				_, err := client.TryProduce(topic, 0, batchtest.Build(batchtest.Values(1, "from the old cluster")))
				ok = err == nil
			}
		})
		node := brokertest.Start(t, restoreConfig(bucket))
		want := write(node.Dial(), node.Dial().ReadAll(topic, 0), 5, 100)
		expectFailure(t, origin, "a restore has taken this cluster over", "--follow")
		writing.Wait()
		expectRefusal(t, config, "a restore has taken this cluster over")
		node.AwaitArchived()
		expectReplica(t, bucket, want)
	}
}

func TestManifestThatLandsAfterTheFenceIsRefused(t *testing.T) {
	bucket, _ := brokertest.NewBucket()
	slow := &remotetest.Faulty{Store: bucket}
	origin, client, want := started(t, brokertest.OriginConfig(slow), 2, 100)
	origin.AwaitArchived()
	var paused atomic.Bool
	resume := make(chan struct{})
	slow.Intercept(func(_ context.Context, call remotetest.Call) error {
		if call.Op == "get" && strings.Contains(call.Key, "catalog/") {
			return remotetest.ErrDown // so that only the write can tell it
		}
		if isCreate(call, "manifests/") {
			paused.Store(true)
			<-resume
		}
		return nil
	})
	write(client, want, 1, 100)
	brokertest.Eventually(t, "the manifest is on its way", paused.Load)
	node := brokertest.Start(t, restoreConfig(bucket))
	close(resume)
	expectFailure(t, origin, "is a fence")
	want = write(node.Dial(), want, 1, 5)
	node.AwaitArchived()
	expectReplica(t, bucket, want)
}

func TestRestoreCutShortAtAnyRequestCanBeRunAgain(t *testing.T) {
	for step, finished := int32(0), false; !finished; step++ {
		bucket, _, want := deadOrigin(t)
		config := restoreConfig(bucket)
		disk := diskOf(config)
		var calls atomic.Int32
		bucket.Intercept(func(_ context.Context, call remotetest.Call) error {
			if call.Op == "create" && calls.Add(1) > step {
				disk.Crash()
				return remotetest.ErrDown
			}
			return nil
		})
		node, err := brokertest.TryStart(t, config)
		if finished = err == nil; finished {
			_ = node.Abandon()
		}
		config.FS = disk.Restart()
		bucket.Intercept(nil)
		node = brokertest.Start(t, config)
		want = write(node.Dial(), want, 1, 10)
		node.Shutdown()
		expectReplica(t, bucket, want)
	}
}

func TestOfTwoRestoresThatRaceOneWins(t *testing.T) {
	bucket, _, want := deadOrigin(t)
	var bothReady sync.WaitGroup
	bothReady.Add(2)
	bucket.Intercept(func(_ context.Context, call remotetest.Call) error {
		if isCreate(call, "incarnations/") && !call.Done {
			bothReady.Done()
			bothReady.Wait()
		}
		return nil
	})
	var nodes [2]*brokertest.Node
	var errs [2]error
	var starts sync.WaitGroup
	for i := range nodes {
		starts.Go(func() { nodes[i], errs[i] = brokertest.TryStart(t, restoreConfig(bucket)) })
	}
	starts.Wait()
	winner := 0
	if errs[0] != nil {
		winner = 1
	}
	if errs[winner] != nil {
		t.Fatal(errs)
	}
	defer nodes[winner].Shutdown()
	expectWords(t, errs[1-winner], "claimed the bucket first")
	expectLog(t, nodes[winner], want)
}

func TestBucketThatCannotBeRestoredIsLeftUnfenced(t *testing.T) {
	const manifest = "/0001/shard-1/manifests/0000000000000006"
	for name, harm := range map[string]func(*memfs.FS){
		"is missing": func(objects *memfs.FS) { _ = objects.Remove(manifest) },
		"is damaged": func(objects *memfs.FS) { objects.Damage(manifest, func(b []byte) []byte { b[20] ^= 1; return b }) },
	} {
		bucket, objects, _ := deadOrigin(t)
		harm(objects)
		before := len(files(objects, "/", ""))
		expectRefusal(t, restoreConfig(bucket), manifest[1:], name)
		if after := len(files(objects, "/", "")); after != before {
			t.Errorf("%d objects were written", after-before)
		}
	}
}

func TestDamagedCheckpointIsPassedOver(t *testing.T) {
	bucket, objects, want := deadOrigin(t)
	objects.Damage("/0001/shard-1/checkpoints/0000000000000004", func(b []byte) []byte { return b[:len(b)/2] })
	expectLog(t, brokertest.Start(t, restoreConfig(bucket)), want)
}

func TestCheckpointSparesReadingOlderManifests(t *testing.T) {
	bucket, objects, want := deadOrigin(t)
	for _, path := range files(objects, "/", "shard-1/manifests/")[:4] {
		if err := objects.Remove(path); err != nil {
			t.Fatal(err)
		}
	}
	expectReplica(t, bucket, want)
}

func TestOpeningLostDuringARestoreStopsTheStart(t *testing.T) {
	bucket, objects, _ := deadOrigin(t)
	bucket.Intercept(func(_ context.Context, call remotetest.Call) error {
		if isCreate(call, "incarnations/") && call.Done {
			return objects.Remove(files(objects, "/", "shard-1/openings/")[0])
		}
		return nil
	})
	expectRefusal(t, restoreConfig(bucket), "0002/shard-1/openings/", "no such object")
}
