package shadowindex

import "slices"

// Object is a segment or a page, and its size.
type Object struct {
	ID   SegmentID
	Size int64
}

// Object is the extent's segment.
func (e Extent) Object() Object { return Object{e.Segment, e.SegmentSize} }

// Object is the page itself.
func (p Page) Object() Object { return Object{p.ID, p.Size} }

// Diff calls added for each object that x refers to and old does not, and returns those that only old refers to.
// It leaves out loose segments, which partitions share, and loads no page that both have.
func (x Index) Diff(load Loader, old Index, loadOld Loader, added func(Object)) (removed []SegmentID, _ error) {
	had := map[Object]bool{}
	note := func(o Object) { had[o] = true }
	meet := func(o Object) {
		if !had[o] {
			added(o)
		}
		delete(had, o)
	}
	before, after := frontier{old.roots(), loadOld, note}, frontier{x.roots(), load, meet}
	// A settled segment can move from memory into a leaf, so all of old's are noted before any is met.
	before.objects(old.Aborts.Pages, old.Extents)
	for height := maxHeight; height >= 0; height-- {
		before.dropShared(&after)
		if err := before.descend(uint8(height)); err != nil {
			return nil, err
		}
		if err := after.descend(uint8(height)); err != nil {
			return nil, err
		}
	}
	after.objects(x.Aborts.Pages, x.Extents)
	for o := range had {
		removed = append(removed, o.ID)
	}
	return removed, nil
}

// frontier is the pages of one tree that a Diff has yet to look into.
type frontier struct {
	pages []Page
	load  Loader
	visit func(Object)
}

func (f *frontier) dropShared(other *frontier) {
	count := map[Page]int{}
	for _, p := range slices.Concat(f.pages, other.pages) {
		count[p]++
	}
	shared := func(p Page) bool { return count[p] > 1 }
	f.pages, other.pages = slices.DeleteFunc(f.pages, shared), slices.DeleteFunc(other.pages, shared)
}

func (f *frontier) descend(height uint8) error {
	var lower []Page
	for _, p := range f.pages {
		if p.Height < height {
			lower = append(lower, p)
			continue
		}
		below, err := f.load(p)
		if err != nil {
			return err
		}
		f.objects([]Page{p}, below.Extents)
		lower = append(lower, below.Pages...)
	}
	f.pages = lower
	return nil
}

func (f *frontier) objects(pages []Page, extents []Extent) {
	for _, p := range pages {
		f.visit(p.Object())
	}
	for _, e := range extents {
		if e.Settled() {
			f.visit(e.Object())
		}
	}
}
