package archiver

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"shadowlog/shadowindex"
)

const (
	// A level is merged into the next once it has this many runs. A record is so rewritten once for each eightfold
	// growth of its extent, and a partition has about four loose extents for each level.
	fanIn = 8
	// A step changes the trees of at most this many partitions.
	treesPerStep = 64
)

// holding lists the free partitions that have a readable extent in one of these segments.
func (k *keeper) holding(inputs map[shadowindex.SegmentID]bool) (ids []shadowindex.PartitionID) {
	policy := k.shard.Policies()
	k.shard.Inspect(func(s *shadowindex.Shard) {
		for id, p := range s.Partitions {
			if standing, _ := policy(id); standing == Free && slices.ContainsFunc(p.Extents, func(e shadowindex.Extent) bool { return inputs[e.Segment] }) {
				ids = append(ids, id)
			}
		}
	})
	return ids
}

// rewriteSegments is the job that empties loose segments into new ones of at least this level.
func (k *keeper) rewriteSegments(inputs map[shadowindex.SegmentID]bool, level shadowindex.Level) job {
	return k.rewriteEach(k.holding(inputs), Free, func(_ context.Context, r *rework) error {
		k.addRuns(r, piece{level: level}, func(e shadowindex.Extent) bool { return inputs[e.Segment] })
		return nil
	})
}

func (k *keeper) planMerges(now time.Time) {
	type stock struct {
		segments map[shadowindex.SegmentID]bool
		runs     map[uint64]bool
		oldest   int64
	}
	levels := map[shadowindex.Level]*stock{}
	k.shard.Inspect(func(s *shadowindex.Shard) {
		for id, use := range s.Loose {
			if levels[id.Level] == nil {
				levels[id.Level] = &stock{map[shadowindex.SegmentID]bool{}, map[uint64]bool{}, math.MaxInt64}
			}
			// A run that a merge has had to leave must not set off the next.
			l := levels[id.Level]
			if l.segments[id] = true; !k.leftOver[id] {
				l.runs[id.Attempt], l.oldest = true, min(l.oldest, use.Since)
			}
		}
		for id := range k.leftOver {
			if _, loose := s.Loose[id]; !loose {
				delete(k.leftOver, id)
			}
		}
	})
	for level, l := range levels {
		// The wait lets a burst pass before it is copied, and a short retention remove it instead.
		if k.merging[level] || len(l.runs) < fanIn || now.Sub(time.UnixMilli(l.oldest)) < k.opts.Upkeep.MergeAfter {
			continue
		}
		k.merging[level] = true
		k.queue(task{step: k.rewriteSegments(l.segments, level+1), end: func(finished bool) {
			delete(k.merging, level)
			for id := range l.segments {
				k.leftOver[id] = finished
			}
		}})
	}
}

// planArrivals copies partitions that have arrived out of the segments that they shared in their old shard.
func (k *keeper) planArrivals() {
	var ids []shadowindex.PartitionID
	var borrows func(shadowindex.Extent) bool
	policy := k.shard.Policies()
	k.shard.Inspect(func(s *shadowindex.Shard) {
		borrows = shadowindex.NewShard(s.Head().Chain).Borrows
		for id, p := range s.Partitions {
			if standing, _ := policy(id); standing == Arriving && slices.ContainsFunc(p.Extents, borrows) {
				ids = append(ids, id)
			}
		}
	})
	if len(ids) > 0 && !k.arriving {
		k.arriving = true
		copyOut := k.rewriteEach(ids, Arriving, func(_ context.Context, r *rework) error { k.addRuns(r, piece{}, borrows); return nil })
		k.queue(task{step: copyOut, end: func(bool) { k.arriving = false }, urgent: true})
	}
}

// findings is what a look at every partition turns up.
type findings struct {
	trim, purgeHead, unblock, spill, spillAborts []shadowindex.PartitionID
	compact                                      []*cleaning
	// purge has, by level, the loose segments whose dead bytes are overdue.
	purge map[shadowindex.Level]map[shadowindex.SegmentID]bool
}

func (f *findings) purgeSegment(id shadowindex.SegmentID) {
	if f.purge[id.Level] == nil {
		f.purge[id.Level] = map[shadowindex.SegmentID]bool{}
	}
	f.purge[id.Level][id] = true
}

func (k *keeper) survey(now time.Time) *findings {
	f, policy := findings{purge: map[shadowindex.Level]map[shadowindex.SegmentID]bool{}}, k.shard.Policies()
	overdue := func(since int64) bool {
		return since != 0 && now.Sub(time.UnixMilli(since)) >= k.opts.Upkeep.PurgeAfter
	}
	trimmed := k.trimmed
	k.trimmed = map[shadowindex.PartitionID]int64{}
	k.shard.Inspect(func(s *shadowindex.Shard) {
		for id, use := range s.Loose {
			if overdue(use.DeadSince) {
				f.purgeSegment(id)
			}
		}
		maps.DeleteFunc(k.lessons, func(id shadowindex.PartitionID, _ lesson) bool { return s.Partitions[id] == nil })
		for id, p := range s.Partitions {
			standing, compacting := policy(id)
			if standing != Free || k.hasDamagedPages(p) {
				continue
			}
			if p.DeadSince != 0 {
				k.trimmed[id] = p.Start
			}
			switch {
			case p.DeadSince != 0 && trimmed[id] != p.Start:
				f.trim = append(f.trim, id)
			case overdue(p.DeadSince) && p.Root == nil && !p.Extents[0].Settled():
				f.purgeSegment(p.Extents[0].Segment)
			case overdue(p.DeadSince):
				f.purgeHead = append(f.purgeHead, id)
			}
			if compacting != nil && k.lessons[id].isDue(*compacting, p, now.UnixMilli()) {
				f.compact = append(f.compact, &cleaning{id: id, policy: *compacting})
			}
			if f.noteSpill(id, p.Extents); len(p.Aborts.Recent) >= shadowindex.AbortsPerPage {
				f.spillAborts = append(f.spillAborts, id)
			}
		}
	})
	return &f
}

func settledPrefix(extents []shadowindex.Extent) []shadowindex.Extent {
	if i := slices.IndexFunc(extents, func(e shadowindex.Extent) bool { return !e.Settled() }); i >= 0 {
		return extents[:i]
	}
	return extents
}

func (f *findings) noteSpill(id shadowindex.PartitionID, extents []shadowindex.Extent) {
	settled := 0
	for i := 0; i < len(extents) && len(extents) >= shadowindex.LeafSize; i++ {
		if extents[i].Settled() {
			settled++
		}
	}
	if len(settledPrefix(extents)) >= shadowindex.LeafSize {
		f.spill = append(f.spill, id)
	} else if settled >= shadowindex.LeafSize {
		f.unblock = append(f.unblock, id)
	}
}

func (k *keeper) choresFor(f *findings) (jobs []job) {
	add := func(count int, build func() job) {
		if count > 0 {
			jobs = append(jobs, build())
		}
	}
	add(len(f.trim), func() job { return k.editEach(f.trim, trim) })
	add(len(f.spill), func() job { return k.editEach(f.spill, spill) })
	add(len(f.spillAborts), func() job { return k.editEach(f.spillAborts, spillAborts) })
	add(len(f.unblock), func() job { return k.rewriteEach(f.unblock, Free, k.unblock) })
	add(len(f.purgeHead), func() job {
		return k.rewriteEach(f.purgeHead, Free, func(ctx context.Context, r *rework) error {
			return k.addExtent(ctx, r, math.MinInt64, func(e shadowindex.Extent) bool { return e.Offset < r.Start })
		})
	})
	for level, segments := range f.purge {
		jobs = append(jobs, k.rewriteSegments(segments, level))
	}
	return jobs
}

// unblock settles the loose extents that lie before a settled one, and so keep it out of the tree.
func (k *keeper) unblock(_ context.Context, r *rework) error {
	var last int64
	for _, e := range r.Extents {
		if e.Settled() {
			last = e.Offset
		}
	}
	k.addRuns(r, piece{settle: true}, func(e shadowindex.Extent) bool { return !e.Settled() && e.Offset < last })
	return nil
}

// addExtent adds the first extent that ends after an offset, if it is wanted.
func (k *keeper) addExtent(ctx context.Context, r *rework, offset int64, wanted func(shadowindex.Extent) bool) error {
	for e, err := range r.Seek(k.loader(ctx), offset, shadowindex.AnyTime) {
		if err != nil {
			return k.pageProblem(r.id, r.Root, err)
		}
		if wanted(e) && !k.isDamaged(e) {
			r.add([]shadowindex.Extent{e}, k.opts.Upkeep.SettleSize, piece{paged: r.Root != nil && e.End <= r.Root.End, settle: e.Settled()})
		}
		break
	}
	return nil
}

// editEach is the job that changes the index of each of these partitions, and no segment.
func (k *keeper) editEach(ids []shadowindex.PartitionID, edit func(context.Context, *draft, *shadowindex.Partition, *shadowindex.Edit) error) job {
	return func(ctx context.Context, d *draft) (bool, error) {
		for trees := 0; len(ids) > 0 && trees < treesPerStep && len(d.Edits) < piecesPerStep; ids = ids[1:] {
			p, ok := k.partition(ids[0], Free)
			if !ok {
				continue
			}
			e := p.Unchanged(ids[0])
			if err := edit(ctx, d, &p, &e); err != nil {
				return false, k.pageProblem(ids[0], p.Root, err)
			}
			if p.Root != nil && (e.Root == nil || *e.Root != *p.Root) {
				k.noteDamage(spot{object: p.Root.ID}, nil) // the mark names a root that is going
			}
			if p.Root != nil || e.Root != nil || len(e.AbortPages) > 0 {
				trees++
			}
			if e.From < e.To || len(e.AbortPages) > 0 || (e.Root == nil) != (p.Root == nil) || e.Root != nil && *e.Root != *p.Root {
				d.Edits = append(d.Edits, e)
			}
		}
		return len(ids) > 0, nil
	}
}

// trim drops the extents that lie wholly below the start.
func trim(ctx context.Context, d *draft, p *shadowindex.Partition, edit *shadowindex.Edit) (err error) {
	if p.Root != nil && p.Root.Offset < p.Start {
		if edit.Root, err = d.splice(ctx, p.Root, 0, p.Start, nil); err != nil {
			return err
		}
	}
	n := 0
	for ; n < len(p.Extents) && p.Extents[n].End <= p.Start; n++ {
		edit.To = p.Extents[n].End
	}
	d.discardSettled(p.Extents[:n], nil)
	return nil
}

// spill moves whole leaves of settled extents from memory into the tree.
func spill(ctx context.Context, d *draft, p *shadowindex.Partition, edit *shadowindex.Edit) (err error) {
	settled := settledPrefix(p.Extents)
	if settled = settled[:len(settled)/shadowindex.LeafSize*shadowindex.LeafSize]; len(settled) > 0 {
		edit.From, edit.To = settled[0].Offset, settled[len(settled)-1].End
		edit.Root, err = d.splice(ctx, p.Root, edit.From, edit.To, settled)
	}
	return err
}
