package shadowindex

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"shadowlog/internal/codec"
)

var abortsFormat = codec.Format{Name: "page of aborted transactions", Magic: "SLAB", Version: 1}

// AbortsPerPage is how many aborted transactions leave memory together.
const AbortsPerPage = 512

// Decision orders the outcomes of one transactional ID's transactions. Epoch is the leader epoch of the coordinator
// that made it, which keeps the order through a restore that loses the last few.
type Decision struct {
	Epoch  int32
	Number int64
}

// After reports whether d was made later than other.
func (d Decision) After(other Decision) bool {
	return cmp.Or(cmp.Compare(d.Epoch, other.Epoch), cmp.Compare(d.Number, other.Number)) > 0
}

// Encode writes the decision.
func (d Decision) Encode(w *codec.Writer) { w.Int(int64(d.Epoch)); w.Int(d.Number) }

// DecodeDecision reverses Encode.
func DecodeDecision(r *codec.Reader) Decision { return Decision{r.Int32(), r.Int()} }

// Open is a transaction that has records in a partition, from offset First, and no marker yet.
type Open struct{ Producer, First int64 }

func (o Open) encode(w *codec.Writer) { w.Int(o.Producer); w.Int(o.First) }

func decodeOpen(r *codec.Reader) Open { return Open{r.Int(), r.Int()} }

// Stable is the first offset that may belong to an open transaction.
func (p *Partition) Stable() int64 {
	if len(p.Open) == 0 {
		return p.End
	}
	return max(p.Open[0].First, p.Start)
}

// OpenAt returns the place in Open of a producer's transaction, or -1.
func (p *Partition) OpenAt(producer int64) int {
	return slices.IndexFunc(p.Open, func(o Open) bool { return o.Producer == producer })
}

// Aborted is a transaction whose records, from offset First up to its Marker, are to be hidden.
type Aborted struct{ Producer, First, Marker int64 }

// Encode writes the transaction.
func (a Aborted) Encode(w *codec.Writer) {
	w.Int(a.Producer)
	w.Int(a.First)
	w.Int(a.Marker - a.First)
}

// DecodeAborted reverses Encode.
func DecodeAborted(r *codec.Reader) Aborted {
	a := Aborted{Producer: r.Int(), First: r.Int()}
	a.Marker = a.First + r.Int()
	r.Require(a.First >= 0 && a.Marker > a.First)
	return a
}

// MarkedFrom returns the transactions, of a list in the order of their markers, whose markers are at or after an offset.
func MarkedFrom(aborted []Aborted, offset int64) []Aborted {
	return aborted[sort.Search(len(aborted), func(i int) bool { return aborted[i].Marker >= offset }):]
}

// Aborts indexes a partition's aborted transactions, in the order of their markers. Its slices are never changed in place.
type Aborts struct {
	// Pages hold the older ones. A page's Offset is the lowest First in it, and its End follows its last marker.
	Pages  []Page
	Recent []Aborted
	// Below Floor, records and markers are gone. To name such a transaction would hide its producer's next one.
	Floor int64
}

// Overlapping returns the transactions that may have records within offsets [from, to).
func (a Aborts) Overlapping(load func(Page) ([]Aborted, error), from, to int64) (found []Aborted, _ error) {
	from = max(from, a.Floor)
	take := func(aborted []Aborted) {
		for _, t := range MarkedFrom(aborted, from) {
			if t.First < to {
				found = append(found, t)
			}
		}
	}
	for _, page := range a.Pages[a.pagesBelow(from):] {
		if page.Offset < to {
			aborted, err := load(page)
			if err != nil {
				return nil, err
			}
			take(aborted)
		}
	}
	take(a.Recent)
	return found, nil
}

func (a Aborts) pagesBelow(offset int64) int {
	return sort.Search(len(a.Pages), func(i int) bool { return a.Pages[i].End > offset })
}

// spilled returns the index in which pages take the place of the transactions that they hold.
func (a Aborts) spilled(pages []Page) Aborts {
	if len(pages) > 0 {
		a.Pages, a.Recent = slices.Concat(a.Pages, pages), slices.Clone(MarkedFrom(a.Recent, pages[len(pages)-1].End))
	}
	return a
}

// prune forgets the aborted transactions that retention or compaction has removed.
func (s *Shard) prune(p *Partition) {
	a := &p.Aborts
	a.Floor = max(p.Start, p.Compaction.To)
	n := a.pagesBelow(a.Floor)
	for _, page := range a.Pages[:n] {
		s.discard(page.ID)
	}
	a.Pages, a.Recent = a.Pages[n:], MarkedFrom(a.Recent, a.Floor)
}

// NewAbortsPage encodes up to AbortsPerPage transactions, and returns the reference to them.
func NewAbortsPage(id SegmentID, aborted []Aborted) (Page, []byte) {
	raw := abortsFormat.Encode(func(w *codec.Writer) { codec.WriteList(w, aborted, Aborted.Encode) })
	id.Level = PageLevel
	return abortsPage(id, aborted, raw), raw
}

func abortsPage(id SegmentID, aborted []Aborted, raw []byte) Page {
	p := Page{ID: id, Offset: math.MaxInt64, Size: int64(len(raw)), CRC: tableCRC(raw)}
	for _, a := range aborted {
		p.Offset, p.End = min(p.Offset, a.First), a.Marker+1
	}
	return p
}

// DecodeAborts checks that raw is the page of aborted transactions that p refers to, and returns them.
func (p Page) DecodeAborts(raw []byte) (aborted []Aborted, err error) {
	err = abortsFormat.Decode(raw, func(r *codec.Reader) {
		aborted = codec.ReadList(r, DecodeAborted)
		r.Require(abortsPage(p.ID, aborted, raw) == p)
	})
	return aborted, err
}
