package audit

import (
	"errors"
	"testing"

	"shadowlog/internal/batch"
	"shadowlog/shadowindex"
)

const anyTime = shadowindex.AnyTime

// dump returns each record's offset, plus 1000 times its partition.
func (b *bucket) dump(s Selection) (offsets []int64, _ error) {
	s.Topic = topic
	err := Dump(b.t.Context(), b, s, func(partition int32, r batch.Whole) error {
		equal(b.t, "time", r.Time, timeOf(r.Offset))
		offsets = append(offsets, 1000*int64(partition)+r.Offset)
		return nil
	})
	return offsets, err
}

func (b *bucket) dumps(s Selection, want []int64) {
	b.t.Helper()
	got, err := b.dump(s)
	b.must(err)
	equal(b.t, "offsets", got, want)
}

func between(from, to int64) (offsets []int64) {
	for ; from < to; from++ {
		offsets = append(offsets, from)
	}
	return offsets
}

func TestDumpStartsAtAnOffsetOrATimeAndNeverBelowTheStart(t *testing.T) {
	b := newBucket(t)
	b.paged()
	b.archive(run{0, 280, 300, 100_000}, run{2, 0, 4, 10})
	b.trim(5)
	b.dumps(Selection{Partition: AllPartitions, Time: anyTime}, append(between(5, 300), between(2000, 2004)...))
	b.dumps(Selection{Partition: AllPartitions, Time: 1003, Count: 296}, append(between(5, 300), 2003))
	b.dumps(Selection{Offset: 255, Time: anyTime, Count: 3}, between(255, 258))
	b.dumps(Selection{Time: 1259}, between(260, 300))
	b.dumps(Selection{Time: 1287, Count: 4}, between(287, 291))
	b.dumps(Selection{Time: 5000}, nil)
	b.dumps(Selection{Offset: 300, Time: anyTime}, nil)
	b.dumps(Selection{Partition: 3, Time: anyTime}, nil)
	reads := b.watch("/segments/")
	b.dumps(Selection{Offset: 295, Time: anyTime, Count: 1}, between(295, 296))
	equal(t, "reads for one record", reads.Load(), 2)
}

func TestDumpStopsAtDamageAndNamesIt(t *testing.T) {
	b := newBucket(t)
	e, leaves := b.paged()
	b.flip(e[2].Segment.Key(), e[2].Pos+e[2].Size-1)
	b.remove(leaves[1].ID.Key())
	got, err := b.dump(Selection{Time: anyTime})
	equal(t, "offsets", got, between(0, 8))
	fails(t, err, "corrupt", "offsets 8 to 11", e[2].Segment.Key())
	got, err = b.dump(Selection{Offset: 12, Time: anyTime})
	equal(t, "offsets after the damage", got, between(12, 256))
	fails(t, err, "missing", "offsets 256 to 279", leaves[1].ID.Key())
}

func TestDumpGoesOnWhenAnObjectIsMergedAway(t *testing.T) {
	b := newBucket(t)
	b.archive(run{0, 0, 10, 10})
	b.mergeAtFirstRead(b.archive(run{0, 10, 20, 10})[0], func(shadowindex.Extent) {})
	b.dumps(Selection{Time: anyTime}, between(0, 20))
}

func TestBadSelectionIsRefused(t *testing.T) {
	b := newBucket(t)
	b.archive(run{0, 0, 10, 10})
	for want, s := range map[string]Selection{
		"no partition 4": {Partition: 4}, "no offset 11": {Offset: 11}, "say which one": {Partition: AllPartitions, Offset: 1},
	} {
		_, err := b.dump(s)
		fails(t, err, want)
	}
	if _, err := Inspect(t.Context(), b, "nope"); !errors.Is(err, ErrNoTopic) {
		t.Error(err)
	}
}

func TestPartitionIsFoundAtEachStepOfAHandOver(t *testing.T) {
	b, id := newBucket(t), partitionID(0)
	b.archive(run{0, 0, 10, 10})
	isIn := func(shard shadowindex.ChainID) {
		t.Helper()
		o, err := Inspect(t.Context(), b, topic)
		b.must(err)
		equal(t, "shard", o.Topics[0].Partitions[0].Shard, shard)
		b.dumps(Selection{Time: anyTime}, between(0, 10))
		equal(t, "sound extents", b.verifies().Extents, 1)
	}
	b.place(shadowindex.Placement{Shard: 1, To: 2})
	isIn(1)
	b.place(shadowindex.Placement{Shard: 2, Generation: 1, From: 1})
	isIn(1)
	arrival := b.shards[1].Partitions[id].AsChange(id)
	arrival.Generation = 1
	b.publish(2, shadowindex.Delta{Changes: []shadowindex.Change{arrival}})
	isIn(2)
	b.place(shadowindex.Placement{Shard: 2, Generation: 1})
	b.publish(1, shadowindex.Delta{Moved: []shadowindex.PartitionID{id}})
	isIn(2)
}

func TestInspectReadsNoPageAndNoSegment(t *testing.T) {
	b := newBucket(t)
	extents, _ := b.paged()
	var bytes int64
	for _, e := range append(extents, b.archive(run{0, 280, 290, 10})...) {
		bytes += e.Size
	}
	b.trim(5)
	b.publish(1, shadowindex.Delta{Garbage: []shadowindex.SegmentID{b.name()}})
	for _, folder := range []string{"/pages/", "/segments/"} {
		reads := b.watch(folder)
		o, err := Inspect(t.Context(), b, "")
		b.must(err)
		equal(t, "reads of "+folder, reads.Load(), 0)
		equal(t, "cluster", o.Cluster, shadowindex.ID{7})
		equal(t, "shards", o.Shards, []Shard{{ID: 1, LastManifest: 4, Partitions: 1, GarbageObjects: 1}, {ID: 2}})
		equal(t, "partitions", o.Topics[0].Partitions[:2], []Partition{{0, 1, 5, 290, bytes, 1288}, {1, 1, 0, 0, 0, -1}})
	}
}
