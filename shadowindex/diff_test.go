package shadowindex

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestDiffAgreesWithWalkingBothTreesAndLoadsLittle(t *testing.T) {
	random, pages, loads, last := rand.New(rand.NewPCG(1, 2)), map[SegmentID][]byte{}, 0, SegmentID{}
	name := func() SegmentID { last.Part++; return last }
	load := func(p Page) (Entries, error) { loads++; return p.Decode(pages[p.ID]) }
	extents := func(from, to int64) (made []Extent) {
		for offset := from; offset < to; offset++ {
			id := name()
			id.Level = Settled
			made = append(made, Extent{Block: Block{Offset: offset, End: offset + 1, Size: 100}, Segment: id, SegmentSize: 200, Alone: true})
		}
		return made
	}
	splice := func(root *Page, from, to int64, with []Extent) *Page {
		s := Splicer{Load: load, Name: name, Written: map[SegmentID][]byte{}}
		root, err := s.Splice(root, from, to, with)
		if maps.Copy(pages, s.Written); err != nil {
			t.Fatal(err)
		}
		return root
	}
	all := func(x Index) map[SegmentID]bool {
		objects := map[SegmentID]bool{}
		for e := range x.Seek(func(p Page) (Entries, error) { objects[p.ID] = true; return load(p) }, 0, AnyTime) {
			objects[e.Segment] = true
		}
		return objects
	}
	// The tree starts just short of a third level.
	end := int64(LeafSize*BranchSize - 100)
	old := Index{Root: splice(nil, 0, 0, extents(0, end)), Extents: extents(end, end+LeafSize)}
	for step := range 6 {
		end += LeafSize
		at := 1000 + random.Int64N(end-2000)
		next := Index{Root: splice(old.Root, end-LeafSize, end, old.Extents), Extents: extents(end, end+LeafSize)}
		next.Root = splice(splice(next.Root, at, at+10, extents(at, at+5)), 0, int64(step)*70, nil)
		want, have := all(next), all(old)
		loads = 0
		removed, err := next.Diff(load, old, load, func(o Object) {
			if have[o.ID] {
				t.Errorf("step %d: %s is added twice", step, o.ID.Key())
			}
			have[o.ID] = true
		})
		if slices.ContainsFunc(removed, func(id SegmentID) bool { return !have[id] }) || err != nil || loads > 25 {
			t.Fatalf("step %d: %d loads, %v", step, loads, err)
		}
		for _, id := range removed {
			delete(have, id)
		}
		if old = next; !maps.Equal(have, want) {
			t.Fatalf("step %d: the difference gives %d objects, and the tree has %d", step, len(have), len(want))
		}
	}
}
