package shard

import (
	"context"
	"fmt"
	"slices"
	"sort"

	"shadowlog/archiver"
	"shadowlog/broker/cluster"
	"shadowlog/broker/topicconfig"
	"shadowlog/internal/codec"
	"shadowlog/internal/hot"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
)

func reserveEntry(objects []shadowindex.SegmentID) []byte {
	return codec.Tagged(kindReserve, func(w *codec.Writer) { codec.WriteList(w, objects, shadowindex.SegmentID.Encode) })
}

func upkeepEntry(u *shadowindex.Upkeep, claimed []shadowindex.SegmentID) []byte {
	return codec.Tagged(kindUpkeep, func(w *codec.Writer) { u.Encode(w); codec.WriteList(w, claimed, shadowindex.SegmentID.Encode) })
}

// pendingUpkeep returns the upkeep that is committed and not yet recorded, or nil. There is at most one.
func (s *state) pendingUpkeep() *shadowindex.Upkeep {
	for i := range s.seals {
		if u := s.seals[i].Delta.Upkeep; u != nil {
			return u
		}
	}
	return s.upkeep
}

// submit accepts an upkeep only if its manifest is sure to apply, since a seal can never be taken back.
func (s *state) submit(u *shadowindex.Upkeep, claimed []shadowindex.SegmentID) error {
	if u == nil || s.pendingUpkeep() != nil {
		return fmt.Errorf("%w: another upkeep is waiting", shadowindex.ErrStale)
	}
	if err := s.ledger.Published.CheckUpkeep(u); err != nil {
		return err
	}
	for _, e := range u.Edits {
		if !s.isOpen(e.ID) || s.published(e.ID) == nil {
			return fmt.Errorf("%w: partition %s has gone", shadowindex.ErrStale, e.ID)
		}
	}
	unclaimed := make(map[shadowindex.SegmentID]bool, len(s.reserved))
	for _, id := range s.reserved {
		unclaimed[id] = true
	}
	for _, id := range claimed {
		if !unclaimed[id] {
			return fmt.Errorf("%w: %s has been given up", shadowindex.ErrStale, id.Key())
		}
		delete(unclaimed, id)
	}
	s.upkeep, s.abandoned = u, slices.DeleteFunc(slices.Clone(s.reserved), func(id shadowindex.SegmentID) bool { return !unclaimed[id] })
	s.reserved = nil
	return nil
}

// followCompaction stops the hot tier from serving what has been compacted, or a deleted key could come back.
func (s *state) followCompaction(u *shadowindex.Upkeep, time int64) {
	for _, e := range u.Edits {
		if p := s.partitions[e.ID]; p != nil && p.Generation == e.Generation && e.Compaction.To > 0 {
			s.hotBatches -= p.cut(sort.Search(len(p.hot), func(i int) bool { return p.hot[i].Offset >= e.Compaction.To }))
			s.residue.note(time)
		}
	}
}

// rules is a view with the settings of a shard's topics parsed.
type rules struct {
	*cluster.View
	limits     map[shadowindex.ID]*topicconfig.Limits
	compacting map[shadowindex.ID]*archiver.Compacting
}

// currentRules leaves out topics that have no settings of their own, which keep everything.
func (s *Shard) currentRules() *rules {
	view := s.opts.Controller.View()
	if r := s.rules.Load(); r != nil && r.View == view {
		return r
	}
	r := &rules{view, map[shadowindex.ID]*topicconfig.Limits{}, map[shadowindex.ID]*archiver.Compacting{}}
	for _, p := range view.Placed(s.opts.ID) {
		if t := view.Topics[p.ID.Topic]; len(t.Configs) > 0 && r.limits[t.ID] == nil {
			l := topicconfig.Parse(t.Configs)
			if r.limits[t.ID] = &l; l.Compact {
				r.compacting[t.ID] = &archiver.Compacting{
					MinLag: l.MinCompactionLagMs, MaxLag: l.MaxCompactionLagMs, DeleteRetention: l.DeleteRetentionMs,
					MinDirtyRatio: l.MinDirtyRatio, TailSize: l.SegmentBytes, TailAge: l.SegmentMs,
				}
			}
		}
	}
	s.rules.Store(r)
	return r
}

func (a archive) Policies() func(shadowindex.PartitionID) (archiver.Standing, *archiver.Compacting) {
	r := a.currentRules()
	stale := r.Version < look(a.machine, func(s *state) uint64 { return s.catalogVersion })
	return func(id shadowindex.PartitionID) (archiver.Standing, *archiver.Compacting) {
		switch place, _ := r.Placement(id); {
		case stale || place.Shard != a.opts.ID || place.To != 0 && place.From == 0:
			return archiver.Frozen, nil
		case place.From != 0:
			return archiver.Arriving, nil
		}
		return archiver.Free, r.compacting[id.Topic]
	}
}

func (a archive) Inspect(inspect func(*shadowindex.Shard)) {
	a.machine.mu.RLock()
	defer a.machine.mu.RUnlock()
	inspect(a.machine.state.ledger.Published)
}

func (a archive) PublishedBy(time int64) uint64 {
	return look(a.machine, func(s *state) uint64 { return s.ledger.PublishedBy(time) })
}

func (a archive) HotBatches(id shadowindex.PartitionID, offset, end int64) []hot.Batch {
	p, _ := a.partition(id)
	from := sort.Search(len(p.Hot), func(i int) bool { return p.Hot[i].Offset >= offset })
	to := sort.Search(len(p.Hot), func(i int) bool { return p.Hot[i].End() > end })
	if from >= to || p.Hot[from].Offset != offset {
		return nil
	}
	return p.Hot[from:to]
}

func (a archive) Reserve(ctx context.Context, objects []shadowindex.SegmentID) error {
	return a.do(ctx, reserveEntry(objects))
}

func (a archive) Unclaimed() bool {
	return look(a.machine, func(s *state) bool { return len(s.reserved) > 0 })
}

func (a archive) Submit(ctx context.Context, u *shadowindex.Upkeep, claimed []shadowindex.SegmentID, hurry bool) error {
	err := a.do(ctx, upkeepEntry(u, claimed))
	if err == nil && hurry {
		err = a.Seal(ctx)
	}
	if err != nil {
		return err
	}
	return a.Settle(ctx)
}

func (a archive) Settle(ctx context.Context) error {
	return a.machine.until(ctx, func(s *state) bool { return s.pendingUpkeep() == nil })
}

func (a archive) Arrivals() wake.Bell { return a.arrivals }
