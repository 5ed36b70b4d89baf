package broker_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker"
	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/vfs"
	"shadowlog/internal/vfs/memfs"
	"shadowlog/remote/remotetest"
)

const earliest = -2

// kept is a node whose upkeep is eager, and its bucket.
type kept struct {
	*brokertest.Node
	*brokertest.Client
	config broker.Config
	bucket *remotetest.Faulty
	store  *memfs.FS
}

func startKept(t *testing.T, edit func(*broker.Config)) *kept {
	t.Helper()
	t.Parallel()
	k := &kept{}
	k.bucket, k.store = brokertest.NewBucket()
	k.config = brokertest.OriginConfig(k.bucket)
	k.config.Shards = 1
	if brokertest.Eager(&k.config); edit != nil {
		edit(&k.config)
	}
	k.Node = brokertest.Start(t, k.config)
	k.Client = k.Dial()
	return k
}

func (k *kept) put(t *testing.T, topic string, records ...batchtest.Record) {
	t.Helper()
	if _, err := k.TryProduce(topic, 0, batchtest.Build(records)); err != nil {
		t.Fatal(err)
	}
}

// holding lists the files under a folder that hold a text.
func holding(disk *memfs.FS, dir, text string) []string {
	return slices.DeleteFunc(files(disk, dir, ""), func(path string) bool {
		data, _ := vfs.ReadFile(disk, path)
		return !bytes.Contains(data, []byte(text))
	})
}

func (k *kept) awaitGone(t *testing.T, text string) {
	t.Helper()
	brokertest.Eventually(t, text+" has left the bucket", func() bool { return len(holding(k.store, "/", text)) == 0 })
	brokertest.Eventually(t, text+" has left the disk", func() bool { return len(holding(diskOf(k.config), "/data", text)) == 0 })
}

// scan reads a partition from its start, whatever gaps it has.
func scan(c *brokertest.Client, topic string, partition int32) (records []batchtest.Record, start int64, _ error) {
	listed := c.ListOffset(topic, partition, earliest)
	if err := kerr.ErrorForCode(listed.ErrorCode); err != nil {
		return nil, 0, err
	}
	for offset, deadline := listed.Offset, time.Now().Add(brokertest.Patience); time.Now().Before(deadline); {
		resp, err := brokertest.Try[*kmsg.FetchResponse](c, brokertest.FetchRequest(topic, partition, offset))
		if err != nil {
			return nil, 0, err
		}
		part := resp.Topics[0].Partitions[0]
		got, err := batchtest.Unpack(part.RecordBatches)
		if err = errors.Join(err, kerr.ErrorForCode(part.ErrorCode)); err != nil {
			return nil, 0, err
		}
		records = append(records, slices.DeleteFunc(got, func(r batchtest.Record) bool { return r.Offset < offset })...)
		for data := part.RecordBatches; len(data) > 0; {
			var b kmsg.RecordBatch
			_ = b.ReadFrom(data) // Unpack has checked it
			offset, data = b.FirstOffset+int64(b.LastOffsetDelta)+1, data[12+b.Length:]
		}
		if offset >= part.HighWatermark {
			return records, listed.Offset, nil
		}
	}
	return nil, 0, errors.New("the consumer is stuck")
}

func (k *kept) awaitValues(t *testing.T, topic string, want ...string) {
	t.Helper()
	brokertest.Eventually(t, fmt.Sprintf("%s holds %.200q", topic, want), func() bool {
		records, _, err := scan(k.Client, topic, 0)
		return err == nil && slices.EqualFunc(records, want, func(r batchtest.Record, value string) bool { return r.Value == value })
	})
}

func deleteRecords(c *brokertest.Client, topic string, partition int32, offset int64) error {
	req := &kmsg.DeleteRecordsRequest{Version: 2, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: offset}}},
	}}
	return kerr.ErrorForCode(brokertest.Ask[*kmsg.DeleteRecordsResponse](c, req).Topics[0].Partitions[0].ErrorCode)
}

func TestDeletedTopicLeavesTheBucketAndTheDisksAndItsNeighboursStay(t *testing.T) {
	k := startKept(t, nil)
	k.Create("secrets", 1)
	k.Create(topic, 1)
	var log []string
	// Large records fill pages, and small ones share segments with the other topic.
	for i := 0; len(files(k.store, "/", "pages/")) == 0 || i%7 != 0; i++ {
		k.Produce("secrets", 0, "top-secret"+strings.Repeat(".", min(i%3, 1)*3000))
		log = write(k.Client, log, 1, 20)
		k.AwaitArchived()
	}
	brokertest.Eventually(t, "a read puts it in the cache", func() bool { k.ReadAll("secrets", 0); return k.Metric("shadowlog_read_bytes_total", `tier="cold"`) > 0 })
	k.bucket.Down()
	k.Delete("secrets")
	log = write(k.Client, log, 3, 20)
	k.bucket.Intercept(nil)
	k.awaitGone(t, "top-secret")
	brokertest.Eventually(t, "its pages and the old manifests are gone", func() bool {
		return len(files(k.store, "/", "pages/")) == 0 && len(files(k.store, "/", "shard-1/manifests/")) < 80 && k.Metric("shadowlog_garbage_objects") == 0
	})
	expectLog(t, k.Node, log)
	expectReplica(t, k.bucket, log)
}

func TestDeletedRecordsLeaveEvenFromTheMiddleOfABatch(t *testing.T) {
	k := startKept(t, nil)
	k.Create(topic, 1)
	k.Produce(topic, 0, "forget-1")
	k.Produce(topic, 0, "forget-2", "keep-1")
	k.Produce(topic, 0, "keep-2")
	k.AwaitArchived()
	if err := deleteRecords(k.Client, topic, 0, 2); err != nil {
		t.Fatal(err)
	}
	if _, _, err := k.TryFetch(topic, 0, 1); !errors.Is(err, kerr.OffsetOutOfRange) || k.ListOffset(topic, 0, 0).Offset != 2 {
		t.Fatalf("a fetch below the start gave %v, and time 0 is at %+v", err, k.ListOffset(topic, 0, 0))
	}
	k.awaitGone(t, "forget")
	k.awaitValues(t, topic, "keep-1", "keep-2")
	if err := deleteRecords(k.Client, topic, 0, -1); err != nil {
		t.Fatal(err)
	}
	k.awaitGone(t, "keep")
	k.Shutdown()
	restored := brokertest.Start(t, restoreConfig(k.bucket)).Dial()
	if start, next := restored.ListOffset(topic, 0, earliest).Offset, restored.Produce(topic, 0, "new"); start != 4 || next != 4 {
		t.Fatalf("after a restore it starts at %d and goes on at %d", start, next)
	}
}

func TestRetentionByTimeAndSize(t *testing.T) {
	k := startKept(t, nil)
	now, hour := time.Now().UnixMilli(), time.Hour.Milliseconds()
	settings := map[string][]string{
		"by-time": {"retention.ms", "3600000"}, "untimed": {"retention.ms", "3600000"},
		"compact-only": {"retention.ms", "3600000", "retention.bytes", "1", "cleanup.policy", "compact"},
		"both":         {"retention.ms", "3600000", "cleanup.policy", "compact,delete"},
	}
	for name, configs := range settings {
		k.Create(name, 1, configs...)
		if name == "untimed" {
			k.put(t, name, batchtest.Record{Time: -1, Value: "untimed"})
		}
		k.put(t, name, batchtest.Record{Key: "a", Time: now - 2*hour, Value: "old"}, batchtest.Record{Key: "b", Time: now, Value: "new"}, batchtest.Record{Key: "c", Time: now - 2*hour, Value: "late"})
	}
	k.Create(topic, 1, "retention.bytes", "20000")
	log := write(k.Client, nil, 100, 1000)
	k.awaitValues(t, "by-time", "new", "late")
	k.awaitValues(t, "both", "new", "late")
	brokertest.Eventually(t, "the topic is cut to size", func() bool {
		log = write(k.Client, log, 1, 1000)
		k.AwaitArchived()
		return len(log)-int(k.ListOffset(topic, 0, earliest).Offset) < 30
	})
	if left := len(log) - int(k.ListOffset(topic, 0, earliest).Offset); left < 18 {
		t.Fatalf("only %d records of 1 kB are left", left)
	}
	k.awaitValues(t, "compact-only", "old", "new", "late")
	k.awaitValues(t, "untimed", "untimed", "old", "new", "late")
}

func TestLocalRetentionSendsReadsToTheBucketOnlyOnceTheyAreThere(t *testing.T) {
	k := startKept(t, nil)
	k.Create(topic, 1, "local.retention.bytes", "1")
	log := write(k.Client, nil, 5, 100)
	k.AwaitArchived()
	k.bucket.Down()
	log = write(k.Client, log, 5, 100)
	brokertest.Eventually(t, "the archived ones have left", func() bool { return k.ListOffset(topic, 0, earliestLocal).Offset == 5 })
	if records, _, err := k.TryFetch(topic, 0, 5); err != nil || len(records) != 5 {
		t.Fatalf("got %d unarchived records, and %v", len(records), err)
	}
	k.bucket.Intercept(nil)
	expectLog(t, k.Node, log)
}

func TestCompactionKeepsTheNewestValueAndThenDropsTombstones(t *testing.T) {
	k := startKept(t, func(c *broker.Config) { c.Upkeep.PurgeAfter = time.Hour })
	eager := []string{"cleanup.policy", "compact", "segment.ms", "1", "min.cleanable.dirty.ratio", "0"}
	k.Create(topic, 1, append(eager, "delete.retention.ms", "3600000")...)
	k.Create("brief", 1, append(eager, "delete.retention.ms", "100")...)
	k.Create("lagged", 1, append(eager, "min.compaction.lag.ms", "3600000")...)
	k.Create("forced", 1, "cleanup.policy", "compact", "min.cleanable.dirty.ratio", "1", "max.compaction.lag.ms", "50")
	now := time.Now().UnixMilli()
	// More keys than a pass can hold, in one batch.
	var want []string
	for round := range 3 {
		var records []batchtest.Record
		want = nil
		for key := range 200 {
			want = append(want, fmt.Sprint(round, "/", key))
			records = append(records, batchtest.Record{Key: fmt.Sprint(key), Time: now, Value: want[key]})
		}
		for _, name := range []string{topic, "brief", "forced"} {
			k.put(t, name, records...)
		}
	}
	for _, name := range []string{topic, "brief"} {
		k.put(t, name, batchtest.Record{Key: "0", Time: now, Tombstone: true})
	}
	k.put(t, "lagged", batchtest.Record{Key: "a", Time: 1, Value: "old"}, batchtest.Record{Key: "a", Time: 1, Value: "older than the lag"})
	k.AwaitArchived()
	k.put(t, "lagged", batchtest.Record{Key: "a", Time: now, Value: "young"})
	k.awaitValues(t, topic, append(slices.Clone(want[1:]), "")...)
	k.awaitValues(t, "brief", want[1:]...)
	k.awaitValues(t, "forced", want...)
	if records, _, _ := scan(k.Client, "lagged", 0); len(records) < 2 || records[len(records)-2].Value != "older than the lag" {
		t.Fatalf("a young record has replaced an old one: %+v", records)
	}
	k.Shutdown()
	if records, _, err := scan(brokertest.Start(t, brokertest.ReplicaConfig(k.bucket)).Dial(), "brief", 0); err != nil || len(records) != 199 || records[0].Offset != 401 {
		t.Fatalf("a read replica has %d records, and %v", len(records), err)
	}
}

func scrubbing(c *broker.Config) {
	c.Upkeep.ScrubRate, c.Upkeep.ScrubPause, c.Upkeep.PurgeAfter, c.Upkeep.MergeAfter = 1<<40, 20*time.Millisecond, time.Hour, time.Hour
	c.CacheSize = 0
}

func TestScrubRepairsFromTheHotTier(t *testing.T) {
	k := startKept(t, scrubbing)
	k.Create(topic, 1)
	var log []string
	for _, harm := range []func(path string){
		func(path string) { _ = k.store.Remove(path) },
		func(path string) { k.store.Damage(path, func(data []byte) []byte { return data[:100] }) },
		func(path string) { k.store.Damage(path, func(data []byte) []byte { data[200] ^= 1; return data }) },
	} {
		before := k.Metric("shadowlog_repaired_extents_total")
		log = write(k.Client, log, 1, 3000)
		k.AwaitArchived()
		harm(holding(k.store, "/", log[len(log)-1])[0])
		brokertest.Eventually(t, "it is repaired", func() bool {
			return k.Metric("shadowlog_repaired_extents_total") > before && k.Metric("shadowlog_garbage_objects") == 0 && len(holding(k.store, "/", log[len(log)-1])) == 1
		})
	}
	k.Shutdown()
	expectReplica(t, k.bucket, log)
}

func TestMergingWorksAroundWhatCannotBeRepaired(t *testing.T) {
	k := startKept(t, func(c *broker.Config) {
		c.Upkeep.ScrubRate, c.Upkeep.ScrubPause, c.CacheSize = 1<<40, 20*time.Millisecond, 0
	})
	k.Create(topic, 1, "local.retention.ms", "0")
	log := write(k.Client, nil, 1, 50)
	brokertest.Eventually(t, "it has left the hot tier", func() bool { return k.ListOffset(topic, 0, earliestLocal).Offset == 1 })
	path := holding(k.store, "/", log[0])[0]
	flip := func(data []byte) []byte { data[100] ^= 1; return data }
	k.store.Damage(path, flip)
	brokertest.Eventually(t, "the rest is merged", func() bool {
		log = write(k.Client, log, 1, 50)
		k.AwaitArchived()
		return len(log) > 30 && k.Metric("shadowlog_loose_segments") < 12 && k.Metric("shadowlog_damaged_extents") == 1
	})
	if _, _, err := k.TryFetch(topic, 0, 0); !errors.Is(err, kerr.CorruptMessage) || !strings.Contains(k.Log(), path[1:]) {
		t.Fatalf("a fetch gave %v, and the log does not name %s", err, path)
	}
	k.store.Damage(path, flip)
	brokertest.Eventually(t, "the scrub finds it whole", func() bool { return k.Metric("shadowlog_damaged_extents") == 0 })
	expectLog(t, k.Node, log)
}

func TestAbandonedUploadIsCollectedAndAStrangersObjectIsNot(t *testing.T) {
	k := startKept(t, nil)
	const stranger = "0001/shard-1/segments/0000000000000001-0"
	if err := k.bucket.Create(t.Context(), stranger, []byte("not in any manifest")); err != nil {
		t.Fatal(err)
	}
	k.Create(topic, 1)
	var log []string
	// The power fails after a seal's upload, and then after a merge's, whose part is above 0.
	for _, part := range []string{"-0", "-1"} {
		var uploaded atomic.Pointer[string]
		disk := diskOf(k.config)
		k.bucket.Intercept(func(_ context.Context, call remotetest.Call) error {
			if call.Op == "create" && call.Done && strings.Contains(call.Key, "segments/") && strings.HasSuffix(call.Key, part) && uploaded.CompareAndSwap(nil, &call.Key) {
				disk.Crash()
			}
			return nil
		})
		for uploaded.Load() == nil {
			value := fmt.Sprint(len(log))
			if _, err := k.TryProduce(topic, 0, batchtest.Build(batchtest.Values(1, value))); err == nil {
				log = append(log, value)
			}
			time.Sleep(15 * time.Millisecond)
		}
		powerCycle(k.Node, &k.config, 1)
		k.Node = brokertest.Start(t, k.config)
		k.Client = k.Dial()
		log = k.ReadAll(topic, 0)
		brokertest.Eventually(t, "the upload is gone", func() bool { return len(files(k.store, "/", *uploaded.Load())) == 0 })
	}
	if len(files(k.store, "/", stranger)) != 1 {
		t.Fatal("an object was deleted that no manifest had dropped")
	}
}

func TestOldCopyOfADataDirectoryDeletesNothingAndForksNothing(t *testing.T) {
	k := startKept(t, nil)
	k.Create(topic, 1)
	log := write(k.Client, nil, 1, 10)
	k.Shutdown()
	old, rng := k.config, rand.New(rand.NewPCG(1, 1))
	old.FS, k.config.FS = diskOf(k.config).PowerCycle(rng), diskOf(k.config).PowerCycle(rng)
	k.Node = brokertest.Start(t, k.config)
	k.Client = k.Dial()
	brokertest.Eventually(t, "its next manifests have been collected", func() bool {
		log = write(k.Client, log, 1, 10)
		return len(log) > 5 && len(files(k.store, "/", "shard-1/manifests/000000000000000")) == 0
	})
	k.Shutdown()
	before := files(k.store, "/", "shard-1")
	// It gets past its start only while the bucket is down.
	k.bucket.Down()
	stale := brokertest.Start(t, old)
	stale.Dial().Produce(topic, 0, "a fork")
	k.bucket.Intercept(nil)
	expectFailure(t, stale, "history that this node does not know")
	if after := files(k.store, "/", "shard-1"); !slices.Equal(before, after) {
		t.Fatalf("the shard's objects went from %v to %v", before, after)
	}
}
