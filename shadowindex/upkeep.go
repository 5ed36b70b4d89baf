package shadowindex

import (
	"fmt"
	"slices"

	"shadowlog/internal/codec"
)

// Upkeep is a step of background work on a shard's index: merging, compacting, paging, purging or collecting.
// It changes where records lie and which dead ones are kept, and never a partition's offsets.
type Upkeep struct {
	// Number counts the shard's upkeeps. Each is made from the state that the one before left.
	Number uint64
	// Edits are sorted by partition, one for each.
	Edits []Edit
	// Garbage lists the settled segments and pages that this frees. Loose segments are freed by counting.
	Garbage []SegmentID
	// Buried is how many trees at the front of the doomed list give way to Doomed.
	Buried int
	Doomed []Page
	// Collected is how many objects from the front of the garbage have been deleted.
	Collected int
}

// Edit changes one partition's index.
type Edit struct {
	ID         PartitionID
	Generation uint32
	// Root is the new tree. Extents replace those outside the tree that lie within [From, To).
	Root     *Page
	From, To int64
	Extents  []Extent
	// Compaction is the partition's new progress.
	Compaction Compaction
	// AbortPages take the oldest of the aborted transactions that are in memory.
	AbortPages []Page
}

// Compaction is how far a partition has been compacted.
type Compaction struct {
	// Below To, records may have been removed, so only the bucket may be read.
	To int64
	// TombstonesDue is when the first tombstone below To may go, or 0.
	TombstonesDue int64
}

// Unchanged is the edit that leaves a partition as it is.
func (p *Partition) Unchanged(id PartitionID) Edit {
	return Edit{ID: id, Generation: p.Generation, Root: p.Root, Compaction: p.Compaction}
}

func (c Compaction) encode(w *codec.Writer) { w.Int(c.To); w.Int(c.TombstonesDue) }

func decodeCompaction(r *codec.Reader) Compaction { return Compaction{r.Int(), r.Int()} }

func (e Edit) encode(w *codec.Writer) {
	e.ID.Encode(w)
	w.Uint(uint64(e.Generation))
	encodeRoot(w, e.Root)
	w.Int(e.From)
	w.Int(e.To)
	codec.WriteList(w, e.Extents, Extent.encode)
	e.Compaction.encode(w)
	codec.WriteList(w, e.AbortPages, Page.encode)
}

func decodeEdit(r *codec.Reader) Edit {
	return Edit{
		DecodePartitionID(r), r.Uint32(), decodeRoot(r), r.Int(), r.Int(), codec.ReadList(r, decodeExtent), decodeCompaction(r),
		codec.ReadList(r, decodePage),
	}
}

// Encode writes an upkeep, or nil.
func (u *Upkeep) Encode(w *codec.Writer) {
	if w.Bool(u != nil); u == nil {
		return
	}
	w.Uint(u.Number)
	codec.WriteList(w, u.Edits, Edit.encode)
	codec.WriteList(w, u.Garbage, SegmentID.Encode)
	w.Uint(uint64(u.Buried))
	codec.WriteList(w, u.Doomed, Page.encode)
	w.Uint(uint64(u.Collected))
}

// DecodeUpkeep reverses Encode.
func DecodeUpkeep(r *codec.Reader) *Upkeep {
	if !r.Bool() {
		return nil
	}
	u := &Upkeep{r.Uint(), codec.ReadList(r, decodeEdit), codec.ReadList(r, DecodeSegmentID), int(r.Uint32()), codec.ReadList(r, decodePage), int(r.Uint32())}
	for i := 1; i < len(u.Edits); i++ {
		r.Require(u.Edits[i-1].ID.Compare(u.Edits[i].ID) < 0)
	}
	return u
}

// CheckUpkeep reports whether an upkeep was made from this state. Appends and trims since then do not matter.
func (s *Shard) CheckUpkeep(u *Upkeep) error {
	if u.Number != s.Upkeeps+1 || u.Buried > len(s.Doomed) || u.Collected > len(s.Garbage) {
		return fmt.Errorf("%w: upkeep %d does not follow upkeep %d", ErrStale, u.Number, s.Upkeeps)
	}
	for _, e := range u.Edits {
		p := s.Partitions[e.ID]
		if p == nil || p.Generation != e.Generation {
			return fmt.Errorf("%w: partition %s has gone", ErrStale, e.ID)
		}
		extents, _ := replaceExtents(p.Extents, e.From, e.To, e.Extents)
		_, paged := Index{Root: e.Root}.Bounds()
		if _, end := (Index{Root: e.Root, Extents: extents}).Bounds(); !ascends(extents, paged) || end > p.End || e.Compaction.To > p.End || e.Compaction.To < p.Compaction.To {
			return fmt.Errorf("%w: an edit of partition %s is out of order", ErrStale, e.ID)
		}
	}
	return nil
}

func (s *Shard) upkeep(u *Upkeep, time int64) {
	s.Upkeeps, s.Garbage = u.Number, s.Garbage[u.Collected:]
	s.Doomed = slices.Concat(u.Doomed, s.Doomed[u.Buried:])
	for _, e := range u.Edits {
		p := s.Partitions[e.ID]
		extents, removed := replaceExtents(p.Extents, e.From, e.To, e.Extents)
		for _, added := range e.Extents {
			if !slices.Contains(p.Extents, added) {
				s.hold(added, time)
			}
		}
		for _, gone := range removed {
			s.release(gone, true, time)
		}
		if p.Index = (Index{e.Root, extents, p.Aborts.spilled(e.AbortPages)}); e.Compaction.To != p.Compaction.To {
			p.DirtySince = 0
		}
		p.Compaction = e.Compaction
		p.noteTime(time)
		s.prune(p)
	}
	s.discard(u.Garbage...)
}
