package shadowindex

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sort"

	"shadowlog/internal/codec"
)

// PartitionID names a partition. A topic that is created again has a new ID, so the two never mix.
type PartitionID struct {
	Topic  ID
	Number int32
}

func (p PartitionID) String() string { return fmt.Sprintf("%s-%d", p.Topic, p.Number) }

// Compare orders partitions by topic, then number.
func (p PartitionID) Compare(other PartitionID) int {
	return cmp.Or(p.Topic.Compare(other.Topic), cmp.Compare(p.Number, other.Number))
}

// Encode writes the ID.
func (p PartitionID) Encode(w *codec.Writer) {
	p.Topic.Encode(w)
	w.Int(int64(p.Number))
}

// DecodePartitionID reverses Encode.
func DecodePartitionID(r *codec.Reader) PartitionID { return PartitionID{DecodeID(r), r.Int32()} }

// Epoch is a leader epoch and the first offset written in it.
type Epoch struct {
	Epoch int32
	Start int64
}

// Epochs is a partition's history of leader epochs, oldest first.
type Epochs []Epoch

// Last returns the newest epoch in which a record was written, or -1.
func (e Epochs) Last() int32 {
	if len(e) == 0 {
		return -1
	}
	return e[len(e)-1].Epoch
}

// At returns the epoch in which an offset was written, or -1.
func (e Epochs) At(offset int64) int32 {
	return e[:sort.Search(len(e), func(i int) bool { return e[i].Start > offset })].Last()
}

// From drops the epochs that end at or before an offset. The last always stays.
func (e Epochs) From(offset int64) Epochs {
	return e[max(0, sort.Search(len(e), func(i int) bool { return e[i].Start > offset })-1):]
}

// RememberedBatches is how many batches a producer may have in flight, and so may send again.
const RememberedBatches = 5

// Producer is what a partition remembers of an idempotent producer.
type Producer struct {
	ID    int64
	Epoch int16
	// Time is when it last wrote, in Unix milliseconds.
	Time int64
	// Recent holds its last batches, newest first. Unused places have no span.
	Recent [RememberedBatches]ProducedBatch
	// Decision is that of its last marker from a coordinator.
	Decision Decision
}

// ProducedBatch is a batch that a producer may retry.
type ProducedBatch struct {
	Sequence int32
	Span     int32
	Offset   int64
}

func (p Producer) encode(w *codec.Writer) {
	w.Int(p.ID)
	w.Int(int64(p.Epoch))
	w.Int(p.Time)
	for _, b := range p.Recent {
		w.Int(int64(b.Sequence))
		w.Int(int64(b.Span))
		w.Int(b.Offset)
	}
	p.Decision.Encode(w)
}

func decodeProducer(r *codec.Reader) Producer {
	p := Producer{ID: r.Int(), Epoch: int16(r.Int32()), Time: r.Int()}
	for i := range p.Recent {
		p.Recent[i] = ProducedBatch{r.Int32(), r.Int32(), r.Int()}
	}
	p.Decision = DecodeDecision(r)
	return p
}

// Partition is a partition's shadow index and the state that a restore needs.
// Its slices are appended to or replaced, so a copy of one can be read while the partition changes.
type Partition struct {
	Generation uint32
	// The partition holds offsets [Start, End).
	Start, End int64
	// ForgottenBelow is the first producer ID whose state cannot have been lost.
	ForgottenBelow int64
	Epochs         Epochs
	Producers      map[int64]Producer
	// Open is in the order of the transactions' first offsets.
	Open  []Open
	Table Table
	// UntimedAt is when a batch with no timestamps was last written, or 0. Retention goes by that for those.
	UntimedAt int64
	Index
	Chores
}

// Chores is the state of the background work on a partition. Its times are those of manifests.
type Chores struct {
	Compaction Compaction
	// DirtySince is when there were first records that no compaction has seen. DeadSince is when the index first held
	// records below Start. Each is 0 if there are none.
	DirtySince, DeadSince int64
}

func (p *Partition) noteTime(time int64) {
	note := func(since *int64, holds bool) {
		if !holds {
			*since = 0
		} else if *since == 0 {
			*since = time
		}
	}
	first, end := p.Bounds()
	note(&p.DirtySince, p.End > max(p.Compaction.To, p.Start))
	note(&p.DeadSince, end > 0 && first < p.Start)
}

// Change is what one manifest does to one partition.
type Change struct {
	ID             PartitionID
	Generation     uint32
	Start, End     int64
	ForgottenBelow int64
	// Epochs, Extents and Aborted are appended, and Open replaces the partition's.
	Epochs  Epochs
	Extents []Extent
	Aborted []Aborted
	Open    []Open
	Rows    []RowChange
	// Producers are added or replaced, and Expired ones removed.
	Producers []Producer
	Expired   []int64
	UntimedAt int64
	// Whole is set in the change that builds a partition which has a past.
	Whole *Past
}

// Past is what only upkeep changes.
type Past struct {
	Root       *Page
	AbortPages []Page
	Chores
}

// AsChange returns the change that builds p from nothing.
func (p *Partition) AsChange(id PartitionID) Change {
	producers := slices.SortedFunc(maps.Values(p.Producers), func(a, b Producer) int { return cmp.Compare(a.ID, b.ID) })
	return Change{
		ID: id, Generation: p.Generation, Start: p.Start, End: p.End, ForgottenBelow: p.ForgottenBelow,
		Epochs: p.Epochs, Extents: p.Extents, Producers: producers, UntimedAt: p.UntimedAt,
		Aborted: p.Aborts.Recent, Open: p.Open, Rows: p.Table.asChanges(), Whole: &Past{p.Root, p.Aborts.Pages, p.Chores},
	}
}

// Clone returns a partition that can be changed without changing p.
func (p *Partition) Clone() *Partition {
	c := *p
	c.Producers, c.Epochs, c.Extents = maps.Clone(p.Producers), slices.Clip(p.Epochs), slices.Clip(p.Extents)
	c.Aborts.Recent = slices.Clip(p.Aborts.Recent)
	return &c
}

// Apply makes the change, without checking it.
func (p *Partition) Apply(c Change) {
	p.Generation, p.Start, p.End, p.ForgottenBelow = c.Generation, c.Start, c.End, c.ForgottenBelow
	p.Epochs, p.Extents = append(p.Epochs, c.Epochs...), append(p.Extents, c.Extents...)
	if p.UntimedAt = c.UntimedAt; c.Whole != nil {
		p.Root, p.Aborts.Pages, p.Chores = c.Whole.Root, c.Whole.AbortPages, c.Whole.Chores
	}
	p.Open, p.Aborts.Recent, p.Aborts.Floor = c.Open, append(p.Aborts.Recent, c.Aborted...), max(p.Start, p.Compaction.To)
	for _, row := range c.Rows {
		p.Table = p.Table.With(row.Key, row.Row)
	}
	p.Epochs = p.Epochs.From(p.Start)
	for _, id := range c.Expired {
		delete(p.Producers, id)
	}
	for _, producer := range c.Producers {
		p.SetProducer(producer)
	}
}

// SetProducer adds or replaces a producer.
func (p *Partition) SetProducer(producer Producer) {
	if p.Producers == nil {
		p.Producers = map[int64]Producer{}
	}
	p.Producers[producer.ID] = producer
}

// check makes sure that the change follows on from a partition, or from nil, with no gap or overlap.
func (c Change) check(p *Partition) error {
	switch {
	case c.Start > c.End:
		return errors.New("starts after its end")
	case p != nil && (c.Start < p.Start || c.Generation != p.Generation || c.Whole != nil):
		return errors.New("starts earlier, or is of another generation")
	case c.Whole != nil:
		_, paged := Index{Root: c.Whole.Root}.Bounds()
		if _, end := (Index{Root: c.Whole.Root, Extents: c.Extents}).Bounds(); !ascends(c.Extents, paged) || end > c.End || end < c.End && c.Start < c.End {
			return fmt.Errorf("ends at offset %d, and its segments are out of order or end at %d", c.End, end)
		}
		return nil
	}
	var end int64
	if p != nil {
		end = p.End
	}
	for _, e := range c.Extents {
		if e.Offset != end {
			return fmt.Errorf("goes on at offset %d, not %d", e.Offset, end)
		}
		end = e.End
	}
	if c.End != end {
		return fmt.Errorf("ends at offset %d, and its segments at %d", c.End, end)
	}
	return nil
}

// Encode writes the change.
func (c Change) Encode(w *codec.Writer) {
	c.ID.Encode(w)
	w.Uint(uint64(c.Generation))
	w.Int(c.Start)
	w.Int(c.End)
	w.Int(c.ForgottenBelow)
	codec.WriteList(w, c.Epochs, func(e Epoch, w *codec.Writer) { w.Int(int64(e.Epoch)); w.Int(e.Start) })
	codec.WriteList(w, c.Extents, Extent.encode)
	codec.WriteList(w, c.Producers, Producer.encode)
	codec.WriteList(w, c.Expired, func(id int64, w *codec.Writer) { w.Int(id) })
	w.Int(c.UntimedAt)
	codec.WriteList(w, c.Aborted, Aborted.Encode)
	codec.WriteList(w, c.Open, Open.encode)
	codec.WriteList(w, c.Rows, RowChange.encode)
	if w.Bool(c.Whole != nil); c.Whole != nil {
		encodeRoot(w, c.Whole.Root)
		codec.WriteList(w, c.Whole.AbortPages, Page.encode)
		c.Whole.Compaction.encode(w)
		w.Int(c.Whole.DirtySince)
		w.Int(c.Whole.DeadSince)
	}
}

// DecodeChange reverses Encode.
func DecodeChange(r *codec.Reader) Change {
	c := Change{
		ID: DecodePartitionID(r), Generation: r.Uint32(), Start: r.Int(), End: r.Int(), ForgottenBelow: r.Int(),
		Epochs:    codec.ReadList(r, func(r *codec.Reader) Epoch { return Epoch{r.Int32(), r.Int()} }),
		Extents:   codec.ReadList(r, decodeExtent),
		Producers: codec.ReadList(r, decodeProducer),
		Expired:   codec.ReadList(r, (*codec.Reader).Int), UntimedAt: r.Int(),
		Aborted: codec.ReadList(r, DecodeAborted), Open: codec.ReadList(r, decodeOpen), Rows: codec.ReadList(r, decodeRowChange),
	}
	if r.Bool() {
		c.Whole = &Past{decodeRoot(r), codec.ReadList(r, decodePage), Chores{decodeCompaction(r), r.Int(), r.Int()}}
	}
	return c
}
