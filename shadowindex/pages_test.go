package shadowindex

import (
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"shadowlog/internal/codec"
	"shadowlog/internal/golden"
)

// orchard is a bucket of pages and segments, in which garbage is deleted at once.
type orchard struct {
	t       *testing.T
	objects map[SegmentID][]byte
	parts   uint32
	root    *Page
}

func (o *orchard) name() SegmentID { o.parts++; return SegmentID{Part: o.parts, Level: Settled} }

func (o *orchard) load(p Page) (Entries, error) { return p.Decode(o.objects[p.ID]) }

func (o *orchard) extent(offset, end int64) Extent {
	e := Extent{Block: Block{Offset: offset, End: end, Size: 100, MaxTime: offset % 1000}, Segment: o.name(), SegmentSize: 100, Alone: true}
	o.objects[e.Segment] = nil
	return e
}

func (o *orchard) free(id SegmentID) {
	if _, ok := o.objects[id]; !ok {
		o.t.Fatalf("%s is freed twice", id.Key())
	}
	delete(o.objects, id)
}

func (o *orchard) each(p Page, visit func(SegmentID)) {
	e, err := o.load(p)
	if err != nil {
		o.t.Fatal(err)
	}
	for _, child := range e.Pages {
		o.each(child, visit)
	}
	for _, x := range e.Extents {
		visit(x.Segment)
	}
	visit(p.ID)
}

func (o *orchard) splice(from, to int64, with []Extent) (err error) {
	s := Splicer{Load: o.load, Name: o.name}
	o.root, err = s.Splice(o.root, from, to, with)
	maps.Copy(o.objects, s.Written)
	for _, p := range s.Doomed {
		o.each(p, o.free)
	}
	for _, id := range s.Garbage {
		o.free(id)
	}
	return err
}

func (o *orchard) seek(offset, time int64) (found []Extent) {
	for e, err := range (Index{Root: o.root}).Seek(o.load, offset, time) {
		if found = append(found, e); err != nil {
			o.t.Fatal(err)
		}
	}
	return found
}

func TestSplicedTreeAgreesWithAListAndFreesExactlyWhatItDrops(t *testing.T) {
	rng, o := rand.New(rand.NewPCG(1, 2)), &orchard{t: t, objects: map[SegmentID][]byte{}}
	var list []Extent
	var end int64
	for step := range 60 {
		first, last := len(list), len(list)
		var with []Extent
		switch kind := rng.IntN(4); {
		case kind == 0 && len(list) > 0:
			first, last = 0, 1+rng.IntN(min(len(list), 3000))
		case kind == 1 && len(list) > 0:
			first = rng.IntN(len(list))
			last = min(len(list), first+1+rng.IntN(300))
			for i := first; i < last; i += 1 + rng.IntN(3) {
				if with = append(with, list[i]); rng.IntN(2) == 0 {
					with[len(with)-1] = o.extent(list[i].Offset, list[i].End)
				}
			}
		default:
			// The second step makes a tree of three levels.
			for range map[bool]int{true: LeafSize*BranchSize + 9000, false: 1 + rng.IntN(200)}[step == 1 || len(list) == 0] {
				with, end = append(with, o.extent(end, end+7)), end+7
			}
		}
		from, to := end, end
		if first < last {
			from, to = list[first].Offset, list[last-1].End
		}
		if err := o.splice(from, to, with); err != nil {
			t.Fatal(err)
		}
		list = slices.Replace(list, first, last, with...)
		offset, time := rng.Int64N(end), 990+rng.Int64N(10)
		want := slices.DeleteFunc(slices.Clone(list), func(e Extent) bool { return e.End <= offset || e.MaxTime < time })
		reachable := 0
		o.each(*o.root, func(SegmentID) { reachable++ })
		if !slices.Equal(o.seek(0, AnyTime), list) || !slices.Equal(o.seek(offset, time), want) || reachable != len(o.objects) || o.root.Bytes != 100*int64(len(list)) {
			t.Fatalf("step %d: the tree differs from the list, or reaches %d of %d objects", step, reachable, len(o.objects))
		}
	}
	if o.root.Height < 2 {
		t.Fatalf("the tree only reached height %d", o.root.Height)
	}
}

func samplePage() (Page, []byte) {
	leaf := Entries{Extents: []Extent{{Block: Block{End: 2, Size: 100}, Segment: SegmentID{Level: Settled}, SegmentSize: 100, Alone: true}}}
	return NewPage(SegmentID{Incarnation: 1, Shard: 2, Attempt: 3, Level: PageLevel}, leaf)
}

func TestPageIsKnownByItsReference(t *testing.T) {
	page, raw := samplePage()
	golden.Check(t, "page.v1", raw)
	other := page
	other.CRC++
	if _, err := other.Decode(raw); !errors.Is(err, codec.ErrDamaged) {
		t.Fatalf("another page's bytes gave %v", err)
	}
}
