package shard

import (
	"errors"
	"fmt"
	"slices"

	"shadowlog/broker/cluster"
	"shadowlog/internal/codec"
	"shadowlog/shadowindex"
)

// errOldView refuses an entry from a leader that has heard less from the controller than an earlier one had.
var errOldView = errors.New("the shard has acted on a newer state of the cluster")

func advance(version *uint64, to uint64) error {
	if to < *version {
		return fmt.Errorf("%w: version %d, not %d", errOldView, *version, to)
	}
	*version = to
	return nil
}

// assignment makes the shard's partitions match a version of the catalog. Its parts apply in this order.
type assignment struct {
	version uint64
	// inline, unless it is 0, raises the state's inlineVersion.
	inline uint64
	// drop is for partitions that were deleted, and release for those that another shard has published.
	drop, release []shadowindex.PartitionID
	open          []opening
	close         []shadowindex.PartitionID
	// configured is set if a topic's settings have changed, so that a decision from the old ones must be refused. It is
	// also set for new schemas, so that records do not get to the bucket before them.
	configured bool
}

// opening starts an empty partition, or gives an adopted one its epochs.
type opening struct {
	id             shadowindex.PartitionID
	epochBase      int32
	forgottenBelow int64
}

// unknownBase is the epoch base of an adopted partition, which the bucket's shard state does not hold.
const unknownBase = -1 << 31

func (a assignment) isEmpty() bool {
	return len(a.drop)+len(a.release)+len(a.open)+len(a.close) == 0 && !a.configured && a.inline == 0
}

func (a assignment) entry() []byte {
	return codec.Tagged(kindAssign, func(w *codec.Writer) {
		w.Uint(a.version)
		w.Uint(a.inline)
		codec.WriteList(w, a.drop, shadowindex.PartitionID.Encode)
		codec.WriteList(w, a.release, shadowindex.PartitionID.Encode)
		codec.WriteList(w, a.open, func(o opening, w *codec.Writer) {
			o.id.Encode(w)
			w.Int(int64(o.epochBase))
			w.Int(o.forgottenBelow)
		})
		codec.WriteList(w, a.close, shadowindex.PartitionID.Encode)
	})
}

func decodeAssignment(r *codec.Reader) assignment {
	return assignment{
		version: r.Uint(), inline: r.Uint(), drop: codec.ReadList(r, shadowindex.DecodePartitionID), release: codec.ReadList(r, shadowindex.DecodePartitionID),
		open: codec.ReadList(r, func(r *codec.Reader) opening {
			return opening{shadowindex.DecodePartitionID(r), r.Int32(), r.Int()}
		}),
		close: codec.ReadList(r, shadowindex.DecodePartitionID),
	}
}

func (s *state) self() shadowindex.ChainID { return s.ledger.Published.Head().Chain }

func (s *state) isOpen(id shadowindex.PartitionID) bool {
	p := s.partitions[id]
	return p != nil && !p.closed && p.epochBase != unknownBase
}

func (s *state) isEmpty() bool {
	published := s.ledger.Published
	return len(s.partitions)+len(s.seals)+len(s.reserved)+len(published.Garbage)+len(published.Doomed) == 0 && !s.hasUnsealed()
}

// generationIn is the generation of a partition that a shard should have, if it should have one.
func generationIn(shard shadowindex.ChainID, p shadowindex.Placement) (uint32, bool) {
	if p.From == shard {
		return p.Generation - 1, true
	}
	return p.Generation, p.Shard == shard
}

// reassignment returns what must change for the shard to match a view, apart from partitions that are to arrive.
func (s *state) reassignment(view *cluster.View) assignment {
	a, self := assignment{version: view.Version}, s.self()
	if view.Version < s.catalogVersion {
		return a
	}
	a.configured = view.Registry.Changed > s.catalogVersion && len(s.partitions) > 0
	for id, p := range s.partitions {
		place, exists := view.Placement(id)
		if generation, wanted := generationIn(self, place); !exists {
			a.drop = append(a.drop, id)
		} else if !wanted || p.Generation < generation {
			a.release = append(a.release, id)
		}
	}
	inline := map[string]uint64{}
	for _, t := range view.Transforms {
		if t.Inline && t.Changed > s.inlineVersion {
			inline[t.Input] = t.Changed
		}
	}
	for _, place := range view.Placed(self) {
		p := s.partitions[place.ID]
		a.inline = max(a.inline, inline[view.Topics[place.ID.Topic].Name])
		generation, _ := generationIn(self, place.Placement)
		a.configured = a.configured || view.Topics[place.ID.Topic].Configured > s.catalogVersion
		held := p != nil && p.Generation == generation
		if held && p.epochBase == unknownBase || p == nil && generation == 0 {
			a.open = append(a.open, opening{place.ID, place.EpochBase, view.Topics[place.ID.Topic].ForgottenBelow})
		}
		if place.From == self && (held && !p.closed || p == nil && generation == 0) {
			a.close = append(a.close, place.ID)
		}
	}
	return a
}

func (s *state) adopt(first *shadowindex.Shard, firstProducerID, time int64) {
	if s.adopted {
		return
	}
	s.adopted, s.firstProducerID, s.ledger.Published, s.catalogVersion = true, firstProducerID, first, first.CatalogVersion
	s.ledger.Mark(time)
	for id, published := range first.Partitions {
		s.open(id, *published.Clone(), unknownBase).Index = shadowindex.Index{}
	}
}

func (s *state) open(id shadowindex.PartitionID, from shadowindex.Partition, epochBase int32) *partition {
	from.ForgottenBelow = max(from.ForgottenBelow, s.firstProducerID)
	s.partitions[id] = &partition{Partition: from, epochBase: epochBase, sealedEnd: from.End, arrivedEnd: from.End}
	return s.partitions[id]
}

func (s *state) remove(id shadowindex.PartitionID, list *[]shadowindex.PartitionID) {
	if p := s.partitions[id]; p != nil {
		delete(s.partitions, id)
		delete(s.dirty, id)
		*list, s.changed, s.hotBatches = append(*list, id), append(s.changed, id), s.hotBatches-len(p.hot)
	}
}

func (s *state) assign(a assignment) error {
	if err := advance(&s.catalogVersion, a.version); err != nil {
		return err
	}
	s.inlineVersion = max(s.inlineVersion, a.inline)
	for _, id := range a.drop {
		s.remove(id, &s.dropped)
	}
	for _, id := range a.release {
		// An arrival may have got in first, and replaced it with a generation that stays.
		if !s.isOpen(id) {
			s.remove(id, &s.moved)
		}
	}
	for _, o := range a.open {
		if p := s.partitions[o.id]; p == nil {
			s.open(o.id, shadowindex.Partition{ForgottenBelow: o.forgottenBelow}, o.epochBase)
		} else if p.epochBase == unknownBase {
			p.epochBase = o.epochBase
		}
	}
	for _, id := range a.close {
		if p := s.partitions[id]; p != nil {
			p.closed, s.changed = true, append(s.changed, id)
		}
	}
	return nil
}

// arrival is the whole state of a partition that another shard has handed over.
type arrival struct {
	shadowindex.Change
	epochBase int32
}

func arriveEntry(version uint64, arrivals []arrival) []byte {
	return codec.Tagged(kindArrive, func(w *codec.Writer) {
		w.Uint(version)
		codec.WriteList(w, arrivals, func(a arrival, w *codec.Writer) { a.Encode(w); w.Int(int64(a.epochBase)) })
	})
}

func decodeArrival(r *codec.Reader) arrival { return arrival{shadowindex.DecodeChange(r), r.Int32()} }

// lacks reports whether a generation of a partition has yet to arrive.
func (s *state) lacks(id shadowindex.PartitionID, generation uint32) bool {
	p := s.partitions[id]
	return p == nil || p.Generation < generation
}

func (s *state) arrive(version uint64, arrivals []arrival) error {
	if err := advance(&s.catalogVersion, version); err != nil {
		return err
	}
	for _, a := range arrivals {
		if s.lacks(a.ID, a.Generation) {
			var whole shadowindex.Partition
			whole.Apply(a.Change)
			s.remove(a.ID, &s.moved)
			p := s.open(a.ID, whole, a.epochBase)
			p.arrived, s.dirty[a.ID] = true, p
			// Which of its markers came after the last restore point is not known here.
			s.commits = s.commits || slices.ContainsFunc(a.Producers, func(p shadowindex.Producer) bool { return p.Decision.Number > 0 })
		}
	}
	return nil
}

// isArchived reports whether the bucket has every record of a partition, and every edit of its index.
func (s *state) isArchived(id shadowindex.PartitionID) bool {
	p := s.partitions[id]
	if p == nil {
		return true
	}
	u := s.pendingUpkeep()
	return s.past(id).End == p.End && (u == nil || !slices.ContainsFunc(u.Edits, func(e shadowindex.Edit) bool { return e.ID == id }))
}

// departure returns the whole state of a partition, once it is closed and archived and so can never change.
func (s *state) departure(id shadowindex.PartitionID, generation uint32) (shadowindex.Change, bool) {
	p := s.partitions[id]
	if p == nil || !p.closed || p.Generation+1 != generation || !s.isArchived(id) {
		return shadowindex.Change{}, false
	}
	whole, past := p.Partition, s.past(id)
	whole.Generation, whole.Index, whole.Chores = generation, past.Index, past.Chores
	return whole.AsChange(id), true
}
