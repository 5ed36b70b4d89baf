package audit

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"shadowlog/internal/batch"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/vfs/memfs"
	"shadowlog/remote/file"
	"shadowlog/remote/remotetest"
	"shadowlog/shadowindex"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const topic = "events"

var topicID = shadowindex.ID{1}

func partitionID(number int32) shadowindex.PartitionID {
	return shadowindex.PartitionID{Topic: topicID, Number: number}
}

// bucket is written as a cluster would write it. Its topic has four partitions on shard 1, and shard 2 has none.
// Tests write to Store, and the code under test reads through the faults.
type bucket struct {
	*remotetest.Faulty
	t       *testing.T
	catalog shadowindex.Catalog
	shards  map[shadowindex.ChainID]*shadowindex.Shard
	named   uint64
}

func newBucket(t *testing.T) *bucket {
	b := &bucket{
		Faulty: &remotetest.Faulty{Store: file.New(memfs.New(), "/")}, t: t,
		shards: map[shadowindex.ChainID]*shadowindex.Shard{1: shadowindex.NewShard(1), 2: shadowindex.NewShard(2)},
	}
	b.put(shadowindex.IncarnationKey(1), shadowindex.Incarnation{Number: 1, Cluster: shadowindex.ID{7}}.Encode())
	b.place(shadowindex.Placement{Shard: 1})
	return b
}

func (b *bucket) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *bucket) put(key string, data []byte) { b.must(b.Store.Create(b.t.Context(), key, data)) }

func (b *bucket) remove(key string) { b.must(b.Store.Delete(b.t.Context(), []string{key})) }

func (b *bucket) rewrite(key string, change func([]byte) []byte) {
	data, err := b.Store.Get(b.t.Context(), key)
	b.must(err)
	b.remove(key)
	b.put(key, change(data))
}

func (b *bucket) flip(key string, at int64) {
	b.rewrite(key, func(data []byte) []byte { data[at] ^= 1; return data })
}

func (b *bucket) commit(s shadowindex.State, manifest []byte) {
	b.must(s.Apply(manifest))
	b.put(shadowindex.ManifestKey(1, s.Head().Chain, s.Head().Number), manifest)
}

// place publishes a catalog that has partition 0 here.
func (b *bucket) place(first shadowindex.Placement) {
	places := []shadowindex.Placement{first, {Shard: 1}, {Shard: 1}, {Shard: 1}}
	b.commit(&b.catalog, b.catalog.Manifest(shadowindex.Contents{
		Version: b.catalog.Version + 1, LastShard: 2, Shards: map[shadowindex.ChainID]shadowindex.ShardSpec{1: {}, 2: {}},
		Topics: map[shadowindex.ID]*shadowindex.Topic{topicID: {ID: topicID, Name: topic, Partitions: places}},
	}, shadowindex.Vitals{}))
}

func (b *bucket) publish(shard shadowindex.ChainID, d shadowindex.Delta) {
	d.CatalogVersion = b.catalog.Version
	b.commit(b.shards[shard], d.Manifest(b.shards[shard].Head(), 1))
}

func (b *bucket) name() shadowindex.SegmentID {
	b.named++
	return shadowindex.SegmentID{Incarnation: 1, Shard: 1, Attempt: b.named}
}

// timeOf falls back at every tenth offset.
func timeOf(offset int64) int64 {
	if offset%10 == 9 {
		return 1
	}
	return 1000 + offset
}

// run is offsets [from, to) of a partition, in batches of two records that have this many bytes each.
type run struct {
	partition int32
	from, to  int64
	size      int
}

func (b *bucket) segment(level shadowindex.Level, runs ...run) []shadowindex.Extent {
	data, layout := slices.Repeat([]byte{0}, shadowindex.SegmentHeaderSize), []shadowindex.Run{}
	for _, r := range runs {
		before, value := len(data), strings.Repeat("v", r.size)
		for offset := r.from; offset < r.to; offset += 2 {
			next := batch.Batch(batchtest.Build([]batchtest.Record{{Time: timeOf(offset), Value: value}, {Time: timeOf(offset + 1), Value: value}}))
			next.Stamp(offset, 0)
			data = append(data, next...)
		}
		layout = append(layout, shadowindex.Run{Partition: partitionID(r.partition), Size: len(data) - before, Offset: r.from})
	}
	id, room := b.name(), shadowindex.SegmentRoom(layout)
	id.Level = level
	segment, extents, err := shadowindex.FinishSegment(id, slices.Grow(data, room)[:room], layout)
	b.must(err)
	b.put(id.Key(), segment)
	return extents
}

// archive appends runs to their partitions, in one segment.
func (b *bucket) archive(runs ...run) []shadowindex.Extent {
	var d shadowindex.Delta
	extents := b.segment(0, runs...)
	for i, r := range runs {
		d.Changes = append(d.Changes, shadowindex.Change{ID: partitionID(r.partition), End: r.to, Extents: extents[i : i+1]})
	}
	b.publish(1, d)
	return extents
}

// paged gives partition 0 offsets 0 to 279 in settled extents of four, under two leaves and a root.
func (b *bucket) paged() (extents []shadowindex.Extent, leaves []shadowindex.Page) {
	for from := int64(0); from < 280; from += 4 {
		extents = append(extents, b.segment(shadowindex.Settled, run{0, from, from + 4, 10})...)
	}
	splicer := shadowindex.Splicer{Name: b.name}
	root, err := splicer.Splice(nil, 0, 0, extents)
	b.must(err)
	for id, raw := range splicer.Written {
		b.put(id.Key(), raw)
	}
	b.publish(1, shadowindex.Delta{Changes: []shadowindex.Change{{ID: partitionID(0), End: 280, Whole: &shadowindex.Past{Root: root}}}})
	top, err := root.Decode(splicer.Written[root.ID])
	b.must(err)
	return extents, top.Pages
}

func (b *bucket) trim(start int64) {
	id := partitionID(0)
	b.publish(1, shadowindex.Delta{Changes: []shadowindex.Change{{ID: id, Start: start, End: b.shards[1].Partitions[id].End}}})
}

// mergeAtFirstRead moves an extent of partition 0 to a new segment just as the old one is about to be read.
func (b *bucket) mergeAtFirstRead(old shadowindex.Extent, then func(merged shadowindex.Extent)) {
	var once sync.Once
	b.Intercept(func(_ context.Context, call remotetest.Call) error {
		if call.Key == old.Segment.Key() {
			once.Do(func() {
				edit := b.shards[1].Partitions[partitionID(0)].Unchanged(partitionID(0))
				edit.From, edit.To, edit.Extents = old.Offset, old.End, b.segment(1, run{0, old.Offset, old.End, 10})
				b.publish(1, shadowindex.Delta{Upkeep: &shadowindex.Upkeep{Number: 1, Edits: []shadowindex.Edit{edit}}})
				b.remove(call.Key)
				then(edit.Extents[0])
			})
		}
		return nil
	})
}

// watch counts the reads of keys that hold some text, and fails the test on any write.
func (b *bucket) watch(text string) *atomic.Int32 {
	var reads atomic.Int32
	b.Intercept(func(_ context.Context, call remotetest.Call) error {
		if !slices.Contains([]string{"get", "range", "list"}, call.Op) {
			b.t.Errorf("%s of %s", call.Op, call.Key)
		}
		if call.Done && strings.Contains(call.Key, text) {
			reads.Add(1)
		}
		return nil
	})
	return &reads
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func fails(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(err), part) {
			t.Errorf("got %v, want it to hold %q", err, part)
		}
	}
}
