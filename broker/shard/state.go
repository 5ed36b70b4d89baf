package shard

import (
	"fmt"
	"maps"
	"slices"

	"shadowlog/archiver"
	"shadowlog/broker/raftgroup"
	"shadowlog/internal/batch"
	"shadowlog/internal/codec"
	"shadowlog/internal/hot"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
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
	adopted bool
	// Producers below firstProducerID may have written records that were lost before that.
	firstProducerID int64
	applied, term   uint64
	// The newest versions of the cluster's state from which the partitions, and the members, were changed.
	catalogVersion, membersVersion uint64
	// inlineVersion is the newest that has put an inline transform on one of its topics.
	inlineVersion uint64
	partitions    map[shadowindex.PartitionID]*partition
	hotBatches    int

	// What has happened since the last seal.
	dirty          map[shadowindex.PartitionID]*partition
	dropped, moved []shadowindex.PartitionID
	unsealed       backlog
	commits        bool

	// upkeep and abandoned wait for the next seal too. reserved lists the objects of a step of upkeep under way.
	upkeep              *shadowindex.Upkeep
	abandoned, reserved []shadowindex.SegmentID
	// residue is for this node alone.
	residue residue

	seals  []pendingSeal // oldest first
	ledger archiver.Ledger[*shadowindex.Shard]

	// changed lists the partitions whose readers the last entry concerns.
	changed []shadowindex.PartitionID
}

// backlog measures batches that are not archived. It is zero if there are none.
type backlog struct {
	// The Raft index and the time of the first.
	index                   uint64
	time                    int64
	batches, bytes, records int64
}

func (b backlog) plus(later backlog) backlog {
	if b.batches == 0 {
		return later
	}
	return backlog{b.index, b.time, b.batches + later.batches, b.bytes + later.bytes, b.records + later.records}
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
		s.adopt(first, r.Int(), r.Int())
	case kindLead:
	case kindAssign:
		refused = s.assign(decodeAssignment(r))
	case kindArrive:
		refused = s.arrive(r.Uint(), codec.ReadList(r, decodeArrival))
	case kindWitness:
		refused = advance(&s.membersVersion, r.Uint())
	case kindTrim:
		return s.trimStarts(r.Uint(), r.Int(), codec.ReadList(r, decodeTrim)), r.Finish()
	case kindReserve:
		s.reserved = slices.Concat(s.reserved, codec.ReadList(r, shadowindex.DecodeSegmentID))
	case kindUpkeep:
		refused = s.submit(shadowindex.DecodeUpkeep(r), codec.ReadList(r, shadowindex.DecodeSegmentID))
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
		refused = s.record(r.Uint(), r.Int())
	default:
		return nil, fmt.Errorf("kind %d was %w: upgrade this node", kind, codec.ErrNewer)
	}
	return []Result{{Err: refused}}, r.Finish()
}

func (s *state) produce(r *codec.Reader, entrySize int) (results []Result) {
	time := r.Int()
	ahead := *r
	results = make([]Result, 0, min(ahead.Uint(), uint64(entrySize/batch.HeaderSize)))
	r.Each(func() {
		next, ok := decodeBatch(r)
		id, b, p := next.Partition, next.Data, s.partitions[next.Partition]
		if !ok || p == nil || p.closed {
			results = append(results, Result{Err: raftgroup.ErrNotLeader})
			return
		}
		offset, retry, err := p.admit(next)
		if !retry && err == nil {
			offset = p.End
			p.append(next, hot.Batch{Index: s.applied, Pos: uint32(entrySize - r.Len() - len(b)), Size: uint32(len(b))}, s.term, time)
			s.dirty[id], s.changed = p, append(s.changed, id)
			s.unsealed = s.unsealed.plus(backlog{s.applied, time, 1, int64(len(b)), int64(b.Span())})
			s.commits = s.commits || isCommit(b)
			s.hotBatches++
		}
		results = append(results, Result{offset, p.Start, err})
	})
	return results
}

func (s *state) expire(before int64) {
	for id, p := range s.partitions {
		for _, producer := range p.Producers {
			if producer.Time < before && p.OpenAt(producer.ID) < 0 {
				p.forget(producer.ID)
				s.dirty[id] = p
			}
		}
	}
}

func (s *state) hasUnsealed() bool {
	return len(s.dirty)+len(s.dropped)+len(s.moved) > 0 || s.upkeep != nil
}

// lastSeal is the number of the newest seal, archived or not.
func (s *state) lastSeal() uint64 { return s.ledger.Published.Head().Number + uint64(len(s.seals)) }

// nextSeal is the number of the seal that has, or will have, all that is committed.
func (s *state) nextSeal() uint64 {
	if s.hasUnsealed() {
		return s.lastSeal() + 1
	}
	return s.lastSeal()
}

func (s *state) seal(time int64) {
	if !s.hasUnsealed() {
		return
	}
	seal := archiver.Seal{Number: s.lastSeal() + 1, Time: time}
	seal.Delta = shadowindex.Delta{CatalogVersion: s.catalogVersion, Upkeep: s.upkeep, Dropped: s.dropped, Moved: s.moved, Garbage: s.abandoned, Commits: s.commits}
	if len(s.dropped)+len(s.moved) > 0 {
		s.residue.note(time)
	}
	for _, id := range slices.SortedFunc(maps.Keys(s.dirty), shadowindex.PartitionID.Compare) {
		change, batches := s.dirty[id].seal(id)
		seal.Delta.Changes, seal.Batches = append(seal.Delta.Changes, change), append(seal.Batches, batches)
	}
	s.seals = append(s.seals, pendingSeal{seal, s.unsealed})
	s.dropped, s.moved, s.upkeep, s.abandoned, s.unsealed, s.commits = nil, nil, nil, nil, backlog{}, false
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

func (s *state) record(number uint64, time int64) error {
	if err := s.ledger.Record(number, time); err != nil {
		return err
	}
	if u := s.seals[0].Delta.Upkeep; u != nil {
		s.followCompaction(u, time)
	}
	for _, c := range s.seals[0].Delta.Changes {
		if p := s.partitions[c.ID]; p != nil && p.Generation == c.Generation {
			p.Index, p.aborted = shadowindex.Index{}, append([]shadowindex.Aborted(nil), shadowindex.MarkedFrom(p.aborted, c.End)...)
		}
	}
	s.seals[0] = pendingSeal{}
	s.seals = s.seals[1:]
	return nil
}

// published returns what the bucket has of a partition, or nil.
func (s *state) published(id shadowindex.PartitionID) *shadowindex.Partition {
	if p, found := s.partitions[id], s.ledger.Published.Partitions[id]; p != nil && found != nil && found.Generation == p.Generation {
		return found
	}
	return nil
}

// past is the archived part of a partition that the shard has. One that has just arrived has brought its own.
func (s *state) past(id shadowindex.PartitionID) shadowindex.Partition {
	if published := s.published(id); published != nil {
		return *published
	}
	past := s.partitions[id].Partition
	past.End = s.partitions[id].arrivedEnd
	return past
}

// readable is a partition with all of its extents, and no log or store.
func (s *state) readable(id shadowindex.PartitionID) (tiering.Partition, bool) {
	p := s.partitions[id]
	if p == nil {
		return tiering.Partition{}, false
	}
	past := s.past(id)
	return tiering.Partition{
		ID: id, Start: p.Start, End: p.End, Epoch: p.epoch(s.term), Epochs: p.Epochs, Hot: p.hot, Index: past.Index, Archived: past.End,
		Unstable: p.End - p.Stable(), Aborted: p.aborted,
	}, true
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
