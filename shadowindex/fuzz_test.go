package shadowindex

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"testing"

	"shadowlog/internal/batch"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/codec"
	"shadowlog/internal/golden"
)

// FuzzDecode covers incarnation records, and the manifests and checkpoints of both kinds of chain.
func FuzzDecode(f *testing.F) {
	all := samples(f)
	for _, name := range []string{"shard-manifest", "shard-checkpoint", "catalog-manifest", "catalog-checkpoint", "fence", "incarnation"} {
		f.Add(all[name])
	}
	// Most rules for a manifest are about what came before it.
	shard, badShard := DecodeShard(all["shard-checkpoint"])
	catalog, badCatalog := DecodeCatalog(all["catalog-checkpoint"])
	if err := errors.Join(badShard, badCatalog); err != nil {
		f.Fatal(err)
	}
	root, _ := samplePage()
	next := Extent{Block: Block{Offset: 1, End: 2, Size: 100}, SegmentSize: 100}
	for _, d := range []Delta{
		{Moved: []PartitionID{partitionA}, Changes: []Change{{ID: partitionB, Start: 1, End: 2, Extents: []Extent{next}}}},
		{Dropped: []PartitionID{partitionB}, Upkeep: &Upkeep{Number: 1, Edits: []Edit{{ID: partitionA, Root: &root, To: 2}}, Collected: 1}},
	} {
		manifest := d.Manifest(shard.Head(), 6)
		if err := shard.Check(manifest); err != nil {
			f.Fatal(err)
		}
		f.Add(manifest)
	}
	f.Add(catalog.Manifest(Contents{Version: 4, LastShard: 3, Shards: catalog.Shards}, Vitals{}))
	f.Fuzz(func(t *testing.T, raw []byte) {
		raw = golden.Reseal(raw)
		if inc, err := DecodeIncarnation(raw); err == nil {
			if again, err := DecodeIncarnation(inc.Encode()); err != nil || !reflect.DeepEqual(inc, again) {
				t.Fatalf("%+v became %+v, %v", inc, again, err)
			}
		}
		checkChain(t, raw, DecodeShard, NewShard(1), shard.Clone())
		checkChain(t, raw, DecodeCatalog, new(Catalog), new(*catalog))
	})
}

// checkChain tries raw as a checkpoint, and as the manifest after each state.
func checkChain[S State](t *testing.T, raw []byte, decode func([]byte) (S, error), states ...S) {
	var accepted []S
	if s, err := decode(raw); err == nil {
		accepted = append(accepted, s)
	}
	for _, s := range states {
		before, checked := s.Checkpoint(), s.Check(raw)
		switch err := s.Apply(raw); {
		case (err == nil) != (checked == nil):
			t.Fatalf("Check gave %v, and Apply %v", checked, err)
		case err == nil:
			accepted = append(accepted, s)
		case !bytes.Equal(before, s.Checkpoint()):
			t.Fatal("a refused manifest changed the state")
		}
	}
	for _, s := range accepted {
		if _, err := decode(s.Checkpoint()); err != nil {
			t.Fatalf("an accepted state gave a checkpoint that does not load: %v", err)
		}
	}
}

// FuzzObject covers segments, their parts, and pages. A reference holds its object's checksum, so each check makes up
// the reference that the bytes would have.
func FuzzObject(f *testing.F) {
	all := samples(f)
	leaf, raw := samplePage()
	later := leaf
	later.Offset, later.End = 2, 9
	_, branch := NewPage(leaf.ID, Entries{Pages: []Page{leaf, later}})
	_, backwards := NewPage(leaf.ID, Entries{Pages: []Page{later, leaf}})
	segment, extents := buildSegment(f, 10, 10)
	for _, raw := range [][]byte{raw, branch, backwards, all["aborts"], all["block-table"], segment, segment[extents[0].Pos:][:extents[0].Size]} {
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		sealed := golden.Reseal(raw)
		checkPage(t, sealed)
		checkAborts(t, sealed)
		checkTable(t, sealed)
		checkSegment(t, golden.ResealNested(raw))
		checkBatches(t, raw)
	})
}

func checkPage(t *testing.T, raw []byte) {
	var found Entries
	_ = pageFormat.Decode(raw, func(r *codec.Reader) { found = Entries{codec.ReadList(r, decodeExtent), codec.ReadList(r, decodePage)} })
	p := found.summary()
	p.Size, p.CRC = int64(len(raw)), tableCRC(raw)
	e, err := p.Decode(raw)
	if err != nil {
		return
	}
	end := p.Offset
	inOrder := func(from, to int64) {
		if from < end || to <= from || to > p.End {
			t.Fatalf("a page of offsets %d to %d has %d to %d after %d", p.Offset, p.End, from, to, end)
		}
		end = to
	}
	for _, x := range e.Extents {
		inOrder(x.Offset, x.End)
	}
	for _, x := range e.Pages {
		inOrder(x.Offset, x.End)
	}
	p, raw = NewPage(p.ID, e)
	if again, err := p.Decode(raw); err != nil || !reflect.DeepEqual(e, again) {
		t.Fatalf("%+v became %+v, %v", e, again, err)
	}
}

func checkAborts(t *testing.T, raw []byte) {
	var found []Aborted
	_ = abortsFormat.Decode(raw, func(r *codec.Reader) { found = codec.ReadList(r, DecodeAborted) })
	if aborted, err := abortsPage(segmentOne, found, raw).DecodeAborts(raw); err == nil {
		p, raw := NewAbortsPage(segmentOne, aborted)
		if again, err := p.DecodeAborts(raw); err != nil || !slices.Equal(aborted, again) {
			t.Fatalf("%+v became %+v, %v", aborted, again, err)
		}
	}
}

func checkTable(t *testing.T, raw []byte) {
	e := Extent{Block: Block{CRC: tableCRC(raw)}}
	_ = blocksFormat.Decode(raw, func(r *codec.Reader) {
		r.Each(func() { b := decodeBlockTail(r, 0, 0); e.End, e.Size = e.End+b.End, e.Size+b.Size })
	})
	blocks, err := e.DecodeTable(raw)
	if err == nil && slices.ContainsFunc(blocks, func(b Block) bool {
		return b.Offset < 0 || b.End <= b.Offset || b.End > e.End || b.Pos < 0 || b.Size > min(e.Size-b.Pos, batch.MaxSize)
	}) {
		t.Fatalf("%+v do not lie in %+v", blocks, e.Block)
	}
}

// checkSegment slices the segment as its readers do, which panics if an extent leads outside it.
func checkSegment(t *testing.T, raw []byte) {
	raw = slices.Clip(raw)
	contents, err := SegmentContents(segmentOne, raw)
	if err != nil {
		return
	}
	for _, e := range contents {
		data := raw[e.Pos:][:e.Size]
		_, _ = e.DecodeTable(raw[e.TablePos:][:e.TableSize])
		if e.Verify(data) == nil && e.Block.Verify(data) != nil && e.Size <= BlockSize {
			t.Fatalf("%+v is sound as an extent, and not as a block", e)
		}
	}
}

// checkBatches makes a segment of raw, which must then describe itself.
func checkBatches(t *testing.T, raw []byte) {
	runs := []Run{{Partition: partitionA, Size: len(raw)}}
	buf, sound := make([]byte, SegmentRoom(runs)), true
	copy(buf[SegmentHeaderSize:], raw)
	for b, rest, err := batch.Split(buf[SegmentHeaderSize:][:len(raw)]); err == nil; b, rest, err = batch.Split(rest) {
		sound = batch.Batch(batchtest.Reseal(b)).Verify() == nil && sound
	}
	segment, extents, err := FinishSegment(segmentOne, buf, runs)
	if err != nil {
		return
	}
	e := extents[0]
	if contents, err := SegmentContents(segmentOne, segment); err != nil || contents[partitionA] != e {
		t.Fatalf("%+v became %+v, %v", e, contents, err)
	}
	if err := e.Verify(segment[e.Pos:][:e.Size]); (err == nil) != sound {
		t.Fatalf("the batches are sound: %v; their extent gave %v", sound, err)
	}
}
