package shard

import (
	"fmt"
	"maps"
	"slices"

	"shadowlog/archiver"
	"shadowlog/broker/raftgroup"
	"shadowlog/internal/codec"
	"shadowlog/internal/hot"
	"shadowlog/shadowindex"
)

// Result is what became of a batch, or of an entry that holds none.
type Result struct {
	// Offset is the batch's first offset, and Start the partition's.
	Offset, Start int64
	Err           error
}

// state is a shard's replicated state. It does no I/O and reads no clock.
type state struct {
	// adopted is set by the first entry that counts, which gives the shard its history, if it has any.
	adopted        bool
	floors         floors
	applied, term  uint64
	catalogVersion uint64
	partitions     map[shadowindex.PartitionID]*partition
	hotBatches     int

	// What has happened since the last seal.
	dirty    map[shadowindex.PartitionID]*partition
	dropped  []shadowindex.PartitionID
	unsealed backlog

	seals  []pendingSeal // oldest first
	ledger archiver.Ledger[*shadowindex.Shard]

	// changed lists the partitions whose readers the last entry concerns.
	changed []shadowindex.PartitionID
}

// backlog measures batches that are not archived. It is zero if there are none.
type backlog struct {
	// The Raft index and the time of the first.
	index          uint64
	time           int64
	batches, bytes int64
}

func (b backlog) plus(later backlog) backlog {
	if b.batches == 0 {
		return later
	}
	return backlog{b.index, b.time, b.batches + later.batches, b.bytes + later.bytes}
}

type pendingSeal struct {
	archiver.Seal
	backlog backlog
}

func newState(id shadowindex.ChainID) *state {
	return &state{
		partitions: map[shadowindex.PartitionID]*partition{}, dirty: map[shadowindex.PartitionID]*partition{},
		ledger: archiver.Ledger[*shadowindex.Shard]{Published: shadowindex.NewShard(id)},
	}
}

// apply returns a result for each batch of a produce entry, or one for any other. An error means that the entry
// cannot be understood, and that the state must not be used again.
func (s *state) apply(index, term uint64, entry []byte) (results []Result, _ error) {
	s.applied, s.term, s.changed = index, term, s.changed[:0]
	r := codec.NewReader(entry)
	var refused error
	switch kind := r.Uint(); kind {
	case kindProduce:
		results = s.produce(r, len(entry))
		return results, r.Finish()
	case kindAdopt:
		first, err := shadowindex.DecodeShard(r.Bytes())
		if err != nil {
			return nil, err
		}
		s.adopt(first, decodeFloors(r))
	case kindLead:
	case kindAssign:
		refused = s.assign(decodeAssignment(r))
	case kindExpire:
		s.expire(r.Int())
	case kindSeal:
		s.seal(r.Int())
	case kindIntend:
		refused = s.intend(r.Uint(), codec.ReadList(r, shadowindex.DecodeSegmentID))
	case kindCommit:
		if manifest := r.Bytes(); len(s.seals) == 0 {
			refused = shadowindex.ErrStale
		} else {
			refused = s.ledger.Commit(manifest)
		}
	case kindRecord:
		if refused = s.ledger.Record(r.Uint()); refused == nil {
			s.seals[0] = pendingSeal{}
			s.seals = s.seals[1:]
		}
	default:
		return nil, fmt.Errorf("kind %d was %w: upgrade this node", kind, codec.ErrNewer)
	}
	return []Result{{Err: refused}}, r.Finish()
}

func (s *state) produce(r *codec.Reader, entrySize int) (results []Result) {
	time := r.Int()
	r.Each(func() {
		id, b, ok := decodeBatch(r)
		p := s.partitions[id]
		if !ok || p == nil {
			results = append(results, Result{Err: raftgroup.ErrNotLeader})
			return
		}
		offset, retry, err := p.admit(b)
		if !retry && err == nil {
			offset = p.End
			p.append(b, hot.Batch{Index: s.applied, Pos: uint32(entrySize - r.Len() - len(b)), Size: uint32(len(b))}, s.term, time)
			s.dirty[id], s.changed = p, append(s.changed, id)
			s.unsealed = s.unsealed.plus(backlog{s.applied, time, 1, int64(len(b))})
			s.hotBatches++
		}
		results = append(results, Result{offset, p.Start, err})
	})
	return results
}

func (s *state) adopt(first *shadowindex.Shard, f floors) {
	if s.adopted {
		return
	}
	s.adopted, s.floors, s.ledger.Published, s.catalogVersion = true, f, first, first.CatalogVersion
	for id, published := range first.Partitions {
		s.open(id, *published.Clone())
	}
}

func (s *state) open(id shadowindex.PartitionID, from shadowindex.Partition) {
	from.Extents, from.ForgottenBelow = nil, max(from.ForgottenBelow, s.floors.producerID)
	s.partitions[id] = &partition{
		Partition: from, baseEpoch: max(s.floors.epoch, from.Epochs.Last()+1), openTerm: s.term, sealedEnd: from.End,
	}
}

func (s *state) assign(a assignment) error {
	if a.version < s.catalogVersion {
		return fmt.Errorf("catalog version %d is older than the shard's %d", a.version, s.catalogVersion)
	}
	s.catalogVersion = a.version
	for _, id := range a.drop {
		if p := s.partitions[id]; p != nil {
			delete(s.partitions, id)
			delete(s.dirty, id)
			s.dropped, s.changed, s.hotBatches = append(s.dropped, id), append(s.changed, id), s.hotBatches-len(p.hot)
		}
	}
	for _, o := range a.open {
		if s.partitions[o.id] == nil {
			s.open(o.id, shadowindex.Partition{Generation: o.generation, ForgottenBelow: o.forgottenBelow})
		}
	}
	return nil
}

// reassignment returns what must change for the shard to match a catalog.
func (s *state) reassignment(catalog shadowindex.Contents) assignment {
	a, self := assignment{version: catalog.Version}, s.ledger.Published.Head().Chain
	if catalog.Version < s.catalogVersion {
		return a
	}
	for _, t := range catalog.Topics {
		for number, place := range t.Partitions {
			if id := (shadowindex.PartitionID{Topic: t.ID, Number: int32(number)}); place.Shard == self && s.partitions[id] == nil {
				a.open = append(a.open, opening{id, place.Generation, t.ForgottenBelow})
			}
		}
	}
	for id := range s.partitions {
		if catalog.Topics[id.Topic] == nil {
			a.drop = append(a.drop, id)
		}
	}
	return a
}

func (s *state) expire(before int64) {
	for id, p := range s.partitions {
		for _, producer := range p.Producers {
			if producer.Time < before {
				p.forget(producer.ID)
				s.dirty[id] = p
			}
		}
	}
}

func (s *state) hasUnsealed() bool { return len(s.dirty) > 0 || len(s.dropped) > 0 }

// lastSeal is the number of the newest seal, archived or not.
func (s *state) lastSeal() uint64 { return s.ledger.Published.Head().Number + uint64(len(s.seals)) }

func (s *state) seal(time int64) {
	if !s.hasUnsealed() {
		return
	}
	seal := archiver.Seal{Number: s.lastSeal() + 1, Time: time, Delta: shadowindex.Delta{CatalogVersion: s.catalogVersion, Dropped: s.dropped}}
	for _, id := range slices.SortedFunc(maps.Keys(s.dirty), shadowindex.PartitionID.Compare) {
		change, batches := s.dirty[id].seal(id)
		seal.Delta.Changes, seal.Batches = append(seal.Delta.Changes, change), append(seal.Batches, batches)
	}
	s.seals = append(s.seals, pendingSeal{seal, s.unsealed})
	s.dropped, s.unsealed = nil, backlog{}
	clear(s.dirty)
}

// intend notes segments as garbage, which they are unless the manifest of this very attempt is committed.
func (s *state) intend(number uint64, segments []shadowindex.SegmentID) error {
	i := number - s.ledger.Published.Head().Number - 1
	if i >= uint64(len(s.seals)) || i == 0 && s.ledger.Unrecorded != nil {
		return fmt.Errorf("%w: seal %d needs no upload", shadowindex.ErrStale, number)
	}
	s.seals[i].Delta.Garbage = slices.Concat(s.seals[i].Delta.Garbage, segments)
	return nil
}

func (s *state) unarchived() (total backlog) {
	for i := range s.seals {
		total = total.plus(s.seals[i].backlog)
	}
	return total.plus(s.unsealed)
}

// needed is the lowest Raft index that may hold a batch which is not archived.
func (s *state) needed() uint64 {
	if b := s.unarchived(); b.batches > 0 {
		return b.index
	}
	return s.applied + 1
}

// trim is local to this node: it follows the log, not an entry.
func (s *state) trim(first uint64) {
	for _, p := range s.partitions {
		s.hotBatches -= p.trim(first)
	}
}
