package shadowindex

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"shadowlog/internal/batch"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/codec"
	"shadowlog/internal/golden"
)

var (
	partitionA = PartitionID{ID{1}, 0}
	partitionB = PartitionID{ID{1}, 1}
	segmentOne = SegmentID{Incarnation: 1, Shard: 1, Attempt: 0xabc}
)

// buildSegment gives partition A these one-record batches, and partition B one small batch.
func buildSegment(t testing.TB, sizes ...int) ([]byte, []Extent) {
	var a []byte
	for i, size := range sizes {
		b := batch.Batch(batchtest.Build(batchtest.Values(int64(100-i), strings.Repeat("x", size))))
		b.Stamp(int64(i), 0)
		a = append(a, b...)
	}
	b := batchtest.Build(batchtest.Values(7, "b"))
	runs := []Run{{partitionA, len(a), 0}, {partitionB, len(b), 0}}
	buf := make([]byte, SegmentRoom(runs))
	copy(buf[SegmentHeaderSize:], slices.Concat(a, b))
	segment, extents, err := FinishSegment(segmentOne, buf, runs)
	if err != nil || &segment[0] != &buf[0] {
		t.Fatalf("the segment outgrew its room, or: %v", err)
	}
	return segment, extents
}

func firstDelta(extents []Extent) Delta {
	return Delta{CatalogVersion: 3, Garbage: []SegmentID{{1, 1, 9, 0, 0}}, Changes: []Change{
		{
			ID: partitionA, End: extents[0].End, Epochs: Epochs{{2, 0}}, Extents: extents[:1],
			Producers: []Producer{{ID: 4, Epoch: 1, Time: 99, Recent: [5]ProducedBatch{{6, 1, 0}}, Decision: Decision{2, 3}}},
			Aborted:   []Aborted{{3, 0, 1}}, Open: []Open{{4, 0}},
			Rows: []RowChange{{CommittedKey([]byte("k")), Row{[]byte("v"), 1}}, {PendingKey(4, []byte("k")), Row{[]byte{}, 2}}},
		},
		{ID: partitionB, End: 1, Extents: extents[1:], ForgottenBelow: 8},
	}}
}

func sampleContents() Contents {
	topic := &Topic{ID{1}, "events", map[string]string{"max.message.bytes": "9"}, 2, []Placement{{1, 0, -2, 2, 0}, {2, 1, 14, 0, 1}}, 5, Import{}}
	return Contents{Version: 3, LastShard: 3, Shards: map[ChainID]ShardSpec{1: {}, 2: {3, true}}, Topics: map[ID]*Topic{topic.ID: topic},
		Registry: Registry{
			Changed: 2, Change: ID{9}, LastID: 7, Schemas: []Schema{{7, "AVRO", `"int"`, `{"references":[]}`}},
			Versions: []SubjectVersion{{"orders-value", 3, 7, true}}, Subjects: []SubjectSettings{{"", `{"compatibilityLevel":"FULL"}`, "IMPORT"}},
		},
		Transforms: Transforms{"mask": {
			Name: "mask", Revision: ID{3}, Lineage: ID{4}, Changed: 3, Deployed: 5, ByKey: true, Paused: true, Input: "in", Outputs: []string{"a", "b"}, DeadLetter: "dead", FloorsOf: ID{1},
			Floors: []int64{0, 9}, Skips: []Skip{{partitionA, 4, 5}}, Language: "wasm", Code: []byte{1, 2}, Env: map[string]string{"K": "v"}, TimeLimit: 6, MemoryLimit: 7, OutputLimit: 8,
		}},
		Follows: map[string]Follow{"theirs": {"s3://other", "events"}}, Access: Access{
			Enforced: true, ACLs: []ACL{{2, 4, "logs-", "User:alice", "*", 3, 3}}, Credentials: []Credential{{"alice", SHA256, 4096, "salt", "stored", "server"}},
			Quotas: []Quota{{Party{Named, "alice"}, Party{Scope: Default}, "producer_byte_rate", 1024}},
		}}
}

func TestSegmentDescribesItself(t *testing.T) {
	segment, extents := buildSegment(t, 10, BlockSize/2, BlockSize/2, 3*BlockSize, 10)
	contents, err := SegmentContents(segmentOne, segment)
	if err != nil || contents[partitionA] != extents[0] || contents[partitionB] != extents[1] {
		t.Fatalf("got %+v, %v", contents, err)
	}
	a := extents[0]
	blocks, err := a.DecodeTable(segment[a.TablePos:][:a.TableSize])
	if err != nil || a.MaxTime != 100 || extents[1].TableSize != 0 {
		t.Fatalf("got %+v, %v", extents, err)
	}
	var starts []int64
	for _, b := range append(blocks, extents[1].Block) {
		starts = append(starts, b.Offset)
		data := segment[b.Pos:][:b.Size]
		if err := b.Verify(data); err != nil {
			t.Fatal(err)
		}
		for i := range min(len(data), 200) {
			data[i] ^= 1
			if err := b.Verify(data); !errors.Is(err, codec.ErrDamaged) {
				t.Fatalf("byte %d: %v", i, err)
			}
			data[i] ^= 1
		}
	}
	if want := []int64{0, 2, 3, 4, 0}; !slices.Equal(starts, want) {
		t.Fatalf("blocks start at %v, want %v", starts, want)
	}
}

func TestTableOfAnotherSegmentIsRefused(t *testing.T) {
	_, mine := buildSegment(t, BlockSize, BlockSize+10)
	other, theirs := buildSegment(t, BlockSize+10, BlockSize)
	if _, err := mine[0].DecodeTable(other[theirs[0].TablePos:][:theirs[0].TableSize]); !errors.Is(err, codec.ErrDamaged) {
		t.Fatal(err)
	}
}

func TestShardTakesOnlyTheManifestThatFollowsIt(t *testing.T) {
	_, extents := buildSegment(t, 10, 10)
	s := NewShard(1)
	first := firstDelta(extents).Manifest(s.Head(), 1)
	if err := s.Apply(first); err != nil {
		t.Fatal(err)
	}
	before := s.Checkpoint()
	gap := extents[0]
	gap.Offset, gap.End = 3, 4
	for name, c := range map[string]struct {
		manifest []byte
		want     error
	}{
		"again":         {first, ErrStale},
		"another past":  {Delta{}.Manifest(Head{1, 1, Hash{1}}, 2), ErrStale},
		"gap":           {Delta{Changes: []Change{{ID: partitionA, End: 4, Extents: []Extent{gap}}}}.Manifest(s.Head(), 2), ErrStale},
		"end, no bytes": {Delta{Changes: []Change{{ID: partitionA, End: 9}}}.Manifest(s.Head(), 2), ErrStale},
		"fence":         {Fence(s.Head(), 2), ErrFence},
		"cut":           {first[:len(first)-1], codec.ErrDamaged},
	} {
		if err := s.Apply(c.manifest); !errors.Is(err, c.want) || !bytes.Equal(s.Checkpoint(), before) {
			t.Errorf("%s: got %v, want %v and no change", name, err, c.want)
		}
	}
	if loaded, err := DecodeShard(before); err != nil || !bytes.Equal(loaded.Checkpoint(), before) || !reflect.DeepEqual(loaded.Partitions[partitionA].AsChange(partitionA), s.Partitions[partitionA].AsChange(partitionA)) ||
		!reflect.DeepEqual(loaded.Partitions[partitionB], s.Partitions[partitionB]) || !reflect.DeepEqual(loaded.Loose, s.Loose) || !reflect.DeepEqual(loaded.Garbage, s.Garbage) {
		t.Fatalf("the checkpoint gave %+v, %v", loaded, err)
	}
}

func TestSharedSegmentIsGarbageOnlyAfterItsLastPartition(t *testing.T) {
	_, extents := buildSegment(t, 10)
	s := NewShard(1)
	for i, d := range []Delta{firstDelta(extents), {Dropped: []PartitionID{partitionA}}, {Dropped: []PartitionID{partitionB}}} {
		if err := s.Apply(d.Manifest(s.Head(), 1)); err != nil {
			t.Fatal(err)
		}
		if got := slices.ContainsFunc(s.Garbage, func(l Litter) bool { return l.ID == segmentOne }); got != (i == 2) {
			t.Fatalf("after manifest %d, garbage: %v", i+1, got)
		}
	}
}

func TestCatalogManifestsCarryOnlyChanges(t *testing.T) {
	c := &Catalog{}
	first := sampleContents()
	second := sampleContents()
	second.Version, second.Topics[ID{2}] = 4, &Topic{ID: ID{2}, Name: "other", Configs: map[string]string{}}
	third := second.Clone()
	delete(third.Topics, ID{1})
	for i, want := range []Contents{first, second, third} {
		manifest := c.Manifest(want, Vitals{})
		if err := c.Apply(manifest); err != nil || !reflect.DeepEqual(c.Contents, want) {
			t.Fatalf("step %d: got %+v, %v", i, c.Contents, err)
		}
		if got := bytes.Contains(manifest, []byte("events")); got != (i == 0) {
			t.Errorf("step %d: the manifest names the first topic: %v", i, got)
		}
	}
}

func TestForeignKeysAreIgnored(t *testing.T) {
	prefix := ManifestPrefix(1, 2)
	if n, ok := KeyNumber(prefix, ManifestKey(1, 2, 77)); n != 77 || !ok {
		t.Fatal(n, ok)
	}
	for _, name := range []string{".DS_Store", "77", ""} {
		if _, ok := KeyNumber(prefix, prefix+name); ok {
			t.Errorf("%q was taken for a manifest", name)
		}
	}
}

func samples(t testing.TB) map[string][]byte {
	small, _ := buildSegment(t, 10, 10)
	large, extents := buildSegment(t, BlockSize, 10)
	shard, catalog := NewShard(1), &Catalog{}
	vitals := Vitals{Pulse{5, 1000, map[ChainID]uint64{1: 3}}, Point{4, map[ChainID]uint64{0: 1, 1: 1}}, 2}
	shardManifest, catalogManifest := firstDelta(extents).Manifest(shard.Head(), 5), catalog.Manifest(sampleContents(), vitals)
	if err := errors.Join(shard.Apply(shardManifest), catalog.Apply(catalogManifest)); err != nil {
		t.Fatal(err)
	}
	_, aborts := NewAbortsPage(segmentOne, []Aborted{{3, 5, 8}, {4, 2, 9}})
	return map[string][]byte{
		"aborts":             aborts,
		"segment":            small,
		"block-table":        large[extents[0].TablePos:][:extents[0].TableSize],
		"shard-manifest":     shardManifest,
		"shard-checkpoint":   shard.Checkpoint(),
		"catalog-manifest":   catalogManifest,
		"catalog-checkpoint": catalog.Checkpoint(),
		"fence":              Fence(shard.Head(), 6),
		"incarnation":        Incarnation{2, ID{3}, ID{4}, 7, []Head{catalog.Head(), shard.Head()}, false, &Promotion{ID{5}, ID{6}, []string{"a:9093"}}}.Encode(),
		"keys": []byte(strings.Join([]string{
			IncarnationKey(1), ManifestKey(1, CatalogChain, 2), CheckpointKey(1, 3, 64), segmentOne.Key(),
			Incarnation{Number: 2, Claim: ID{4}}.OpeningKey(3), (&Topic{ID: ID{1}, Imported: Import{2, 1}}).ImportKey(), "",
		}, "\n")),
	}
}

func TestFormatsAreUnchanged(t *testing.T) {
	for name, raw := range samples(t) {
		golden.Check(t, name+".v1", raw)
	}
}

func TestHandOverFreesEachSegmentOnceAndOnlyWhenNoShardUsesIt(t *testing.T) {
	_, extents := buildSegment(t, 10)
	own := Extent{Block: Block{Offset: 1, End: 2, Size: 100}, Segment: SegmentID{Shard: 1, Attempt: 5}, SegmentSize: 100, Alone: true}
	copied := extents[0]
	copied.Segment, copied.Alone = SegmentID{Shard: 2, Attempt: 6}, true
	old, taker := NewShard(1), NewShard(2)
	for i, step := range []struct {
		shard   *Shard
		delta   Delta
		garbage []SegmentID
	}{
		{old, Delta{Changes: firstDelta(extents).Changes}, nil},
		{old, Delta{Changes: []Change{{ID: partitionA, End: 2, Extents: []Extent{own}}}}, nil},
		{taker, Delta{Changes: []Change{{ID: partitionA, Generation: 1, End: 2, Extents: []Extent{extents[0], own}, Whole: &Past{}}}}, nil},
		{taker, Delta{Upkeep: &Upkeep{Number: 1, Edits: []Edit{{ID: partitionA, Generation: 1, To: 1, Extents: []Extent{copied}}}}}, nil},
		{old, Delta{Moved: []PartitionID{partitionA}}, nil},
		{old, Delta{Dropped: []PartitionID{partitionB}}, []SegmentID{segmentOne}},
		{taker, Delta{Dropped: []PartitionID{partitionA}}, []SegmentID{copied.Segment, own.Segment}},
	} {
		loaded, err := DecodeShard(step.shard.Checkpoint())
		if err == nil {
			err = loaded.Apply(step.delta.Manifest(loaded.Head(), 1))
		}
		if err != nil || !slices.EqualFunc(loaded.Garbage, step.garbage, func(l Litter, id SegmentID) bool { return l.ID == id }) {
			t.Fatalf("step %d: %v, %v", i, loaded.Garbage, err)
		}
		*step.shard = *loaded
	}
}
