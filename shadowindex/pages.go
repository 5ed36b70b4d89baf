package shadowindex

import (
	"fmt"
	"iter"
	"math"
	"slices"
	"sort"

	"shadowlog/internal/codec"
)

var pageFormat = codec.Format{Name: "index page", Magic: "SLPG", Version: 1}

// A page has at most this many entries, of about 50 bytes. Three levels above the leaves cover 2^33 extents.
const (
	LeafSize   = 64
	BranchSize = 512
	maxHeight  = 8
	// MaxPageSize bounds a page's encoding.
	MaxPageSize = 64 << 10
)

// Page refers to an immutable object that indexes part of one partition. A leaf, of height 0, lists settled extents.
// Any other lists pages one lower.
type Page struct {
	ID     SegmentID
	Height uint8
	// The extents below it lie within offsets [Offset, End), and hold Bytes of batches.
	Offset, End, MaxTime, Bytes int64
	// Size and CRC are of the object.
	Size int64
	CRC  uint32
}

// Entries is what a page holds: extents or pages, in order.
type Entries struct {
	Extents []Extent
	Pages   []Page
}

func (p Page) encode(w *codec.Writer) {
	p.ID.Encode(w)
	w.Uint(uint64(p.Height))
	w.Int(p.Offset)
	w.Int(p.End - p.Offset)
	w.Int(p.MaxTime)
	w.Int(p.Bytes)
	w.Int(p.Size)
	w.Fixed32(p.CRC)
}

func decodePage(r *codec.Reader) Page {
	id, height, offset := DecodeSegmentID(r), r.Uint(), r.Int()
	p := Page{id, uint8(height), offset, offset + r.Int(), r.Int(), r.Int(), r.Int(), r.Fixed32()}
	r.Require(id.Level == PageLevel && height <= maxHeight && p.Offset >= 0 && p.End > p.Offset && p.Size > 0 && p.Size <= MaxPageSize)
	return p
}

func encodeRoot(w *codec.Writer, root *Page) {
	if w.Bool(root != nil); root != nil {
		root.encode(w)
	}
}

func decodeRoot(r *codec.Reader) *Page {
	if !r.Bool() {
		return nil
	}
	return new(decodePage(r))
}

// NewPage encodes entries, of which there must be some, and returns the reference to them.
func NewPage(id SegmentID, e Entries) (Page, []byte) {
	raw := pageFormat.Encode(func(w *codec.Writer) {
		codec.WriteList(w, e.Extents, Extent.encode)
		codec.WriteList(w, e.Pages, Page.encode)
	})
	p := e.summary()
	p.ID, p.Size, p.CRC = id, int64(len(raw)), tableCRC(raw)
	return p, raw
}

func (e Entries) summary() Page {
	p := Page{Offset: math.MaxInt64, MaxTime: math.MinInt64}
	for _, x := range e.Extents {
		p.Offset, p.End, p.MaxTime, p.Bytes = min(p.Offset, x.Offset), x.End, max(p.MaxTime, x.MaxTime), p.Bytes+x.Size
	}
	for _, x := range e.Pages {
		p.Offset, p.End, p.MaxTime, p.Bytes, p.Height = min(p.Offset, x.Offset), x.End, max(p.MaxTime, x.MaxTime), p.Bytes+x.Bytes, x.Height+1
	}
	return p
}

// Decode checks that raw is the object that p refers to, and returns its entries.
func (p Page) Decode(raw []byte) (e Entries, err error) {
	err = pageFormat.Decode(raw, func(r *codec.Reader) {
		e = Entries{codec.ReadList(r, decodeExtent), codec.ReadList(r, decodePage)}
		found := e.summary()
		found.ID, found.Size, found.CRC = p.ID, int64(len(raw)), tableCRC(raw)
		for i, child := range e.Pages {
			r.Require(child.Height+1 == p.Height && (i == 0 || child.Offset >= e.Pages[i-1].End))
		}
		r.Require(found == p && (len(e.Extents) == 0) != (len(e.Pages) == 0) && ascends(e.Extents, 0))
	})
	return e, err
}

// ascends reports whether extents are in order from an offset on. Compaction leaves gaps between them.
func ascends(extents []Extent, from int64) bool {
	for _, e := range extents {
		if e.Offset < from {
			return false
		}
		from = e.End
	}
	return true
}

// Loader gets a page's entries, which the caller does not change.
type Loader func(Page) (Entries, error)

// Index maps a partition's offsets and times to extents. The older ones are in a tree of pages, and the rest here.
// Neither is changed in place.
type Index struct {
	Root    *Page
	Extents []Extent
	Aborts  Aborts
}

// AnyTime matches every extent.
const AnyTime = math.MinInt64

// Seek yields, in order, the extents that end after an offset and have a record at or after a time. It loads a page
// only when it needs it. After an error it stops.
func (x Index) Seek(load Loader, offset, time int64) iter.Seq2[Extent, error] {
	return func(yield func(Extent, error) bool) { Entries{x.Extents, x.roots()}.walk(load, offset, time, yield) }
}

func (x Index) roots() []Page {
	if x.Root == nil {
		return nil
	}
	return []Page{*x.Root}
}

func (e Entries) walk(load Loader, offset, time int64, yield func(Extent, error) bool) (more bool) {
	for _, p := range e.Pages {
		if p.End <= offset || p.MaxTime < time {
			continue
		}
		below, err := load(p)
		if err != nil {
			yield(Extent{}, err)
			return false
		}
		if !below.walk(load, offset, time, yield) {
			return false
		}
	}
	for _, extent := range e.Extents[sort.Search(len(e.Extents), func(i int) bool { return e.Extents[i].End > offset }):] {
		if extent.MaxTime >= time && !yield(extent, nil) {
			return false
		}
	}
	return true
}

// Summary gives the offsets, the largest timestamp and the bytes of the whole index. With no extent, End is 0.
func (x Index) Summary() Page {
	s := Entries{Extents: x.Extents}.summary()
	if root := x.Root; root != nil {
		s.Offset, s.End, s.MaxTime, s.Bytes = root.Offset, max(s.End, root.End), max(s.MaxTime, root.MaxTime), s.Bytes+root.Bytes
	}
	return s
}

// Bounds is the first offset that the index has, and the one after its last. Both are 0 if it is empty.
func (x Index) Bounds() (offset, end int64) {
	if n := len(x.Extents); n > 0 {
		offset, end = x.Extents[0].Offset, x.Extents[n-1].End
	}
	if x.Root != nil {
		offset, end = x.Root.Offset, max(end, x.Root.End)
	}
	return offset, end
}

// Splicer makes new trees out of old ones, and notes what that adds to the bucket and frees.
type Splicer struct {
	Load Loader
	// Name gives an unused ID.
	Name func() SegmentID
	// Written holds the new pages, which the caller must upload.
	Written map[SegmentID][]byte
	// Garbage lists the objects that the new trees lack, and Doomed whole trees of them.
	Garbage []SegmentID
	Doomed  []Page
}

// Splice returns a tree in which settled extents replace those that lie within [from, to).
// It writes only the pages on the way to them, and returns nil for an empty tree.
func (s *Splicer) Splice(root *Page, from, to int64, with []Extent) (*Page, error) {
	var level []Page
	var err error
	if root == nil {
		level = s.leaves(with)
	} else if level, err = s.splice(*root, from, to, with, len(with) == 0); err != nil {
		return nil, err
	}
	for len(level) > 1 {
		level = s.branches(level)
	}
	if len(level) == 0 {
		return nil, nil
	}
	return &level[0], nil
}

// splice returns the pages that replace p. With doom set, no extent of the range is kept.
func (s *Splicer) splice(p Page, from, to int64, with []Extent, doom bool) ([]Page, error) {
	if doom && from <= p.Offset && p.End <= to {
		s.Doomed = append(s.Doomed, p)
		return nil, nil
	}
	e, err := s.Load(p)
	if err != nil {
		return nil, fmt.Errorf("offsets %d to %d, in %s: %w", p.Offset, p.End-1, p.ID.Key(), err)
	}
	if p.Height == 0 {
		return s.spliceLeaf(p, e.Extents, from, to, with), nil
	}
	var children []Page
	for i, child := range e.Pages {
		// A child takes the new extents that start before its successor does.
		n := len(with)
		if i+1 < len(e.Pages) {
			n = sort.Search(n, func(j int) bool { return with[j].Offset >= e.Pages[i+1].Offset })
		}
		replaced := []Page{child}
		if n > 0 || child.End > from && child.Offset < to {
			if replaced, err = s.splice(child, from, to, with[:n], doom); err != nil {
				return nil, err
			}
		}
		children, with = append(children, replaced...), with[n:]
	}
	if slices.Equal(children, e.Pages) {
		return []Page{p}, nil
	}
	s.Garbage = append(s.Garbage, p.ID)
	return s.branches(children), nil
}

func (s *Splicer) spliceLeaf(p Page, old []Extent, from, to int64, with []Extent) []Page {
	extents, removed := replaceExtents(old, from, to, with)
	if grown := len(extents) > len(old); slices.Equal(extents, old) || grown && len(old) == LeafSize && slices.Equal(extents[:LeafSize], old) {
		return append([]Page{p}, s.leaves(extents[len(old):])...)
	}
	s.Garbage = append(s.Garbage, p.ID)
	for _, e := range removed {
		s.Garbage = append(s.Garbage, e.Segment)
	}
	return s.leaves(extents)
}

// replaceExtents returns a new list, and the extents that it lacks.
func replaceExtents(old []Extent, from, to int64, with []Extent) (extents, removed []Extent) {
	first := sort.Search(len(old), func(i int) bool { return old[i].Offset >= from })
	end := max(first, sort.Search(len(old), func(i int) bool { return old[i].End > to }))
	removed = slices.DeleteFunc(slices.Clone(old[first:end]), func(e Extent) bool { return slices.Contains(with, e) })
	return slices.Concat(old[:first], with, old[end:]), removed
}

func (s *Splicer) leaves(extents []Extent) (pages []Page) {
	for chunk := range slices.Chunk(extents, LeafSize) {
		pages = append(pages, s.write(Entries{Extents: chunk}))
	}
	return pages
}

func (s *Splicer) branches(children []Page) (pages []Page) {
	for chunk := range slices.Chunk(children, BranchSize) {
		pages = append(pages, s.write(Entries{Pages: chunk}))
	}
	return pages
}

func (s *Splicer) write(e Entries) Page {
	id := s.Name()
	id.Level = PageLevel
	p, raw := NewPage(id, e)
	if s.Written == nil {
		s.Written = map[SegmentID][]byte{}
	}
	s.Written[id] = raw
	return p
}
