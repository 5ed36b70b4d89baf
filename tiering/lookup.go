package tiering

import (
	"context"
	"slices"

	"shadowlog/internal/batch"
	"shadowlog/internal/hot"
	"shadowlog/shadowindex"
)

// stamp is a record's offset and timestamp.
type stamp struct{ offset, time int64 }

var noRecord = stamp{-1, batch.NoTime}

// beats orders by time, and then prefers the earlier record.
func (s stamp) beats(other stamp) bool {
	return s.time > other.time || s.time == other.time && s.offset < other.offset
}

// search looks for a record by its time. The index only says where one may be: the record that gave a block its
// largest timestamp may lie below Start, or have been compacted away.
type search struct {
	visit
	best stamp
	// wanted reports whether a record would be a better answer than best. It must also hold for one that is earlier
	// or has a later time, so that it can rule out all that a page, extent, block or batch holds.
	wanted func(stamp) bool
}

// FindTime returns the first record whose timestamp is at least target, or -1 and -1.
func (r *Reader) FindTime(ctx context.Context, p *Partition, target int64) (offset, time int64, err error) {
	return r.search(ctx, p, func(s *search) error {
		s.wanted = func(record stamp) bool { return s.best == noRecord && record.time >= target }
		return s.inOrder(ctx, target)
	})
}

// FindMaxTime returns the first record that has the largest timestamp, or -1 and -1.
func (r *Reader) FindMaxTime(ctx context.Context, p *Partition) (offset, time int64, err error) {
	return r.search(ctx, p, func(s *search) error {
		s.wanted = func(record stamp) bool { return record.beats(s.best) }
		err := latestFirst(s, s.p.Hot, hotBounds, func(b hot.Batch) error { return s.inHot(ctx, b) })
		if err != nil {
			return err
		}
		return s.inEntries(ctx, s.p.top())
	})
}

func (r *Reader) search(ctx context.Context, p *Partition, find func(*search) error) (offset, time int64, _ error) {
	var s search
	err := withFreshViews(ctx, p, func(view *Partition) error {
		s = search{visit: visit{Reader: r, p: view}, best: noRecord}
		return find(&s)
	})
	if err != nil {
		s.best = noRecord
	}
	return s.best.offset, s.best.time, err
}

func (p *Partition) top() shadowindex.Entries {
	top := shadowindex.Entries{Extents: p.Extents}
	if p.Root != nil {
		top.Pages = []shadowindex.Page{*p.Root}
	}
	return top
}

// bounds describes a part of the partition by its best possible record, and its end.
type bounds struct {
	stamp
	end int64
}

func hotBounds(b hot.Batch) bounds { return bounds{stamp{b.Offset, b.MaxTime}, b.End()} }

// coldBounds leaves out what the hot tier has too.
func (s *search) coldBounds(offset, end, maxTime int64) bounds {
	return bounds{stamp{offset, maxTime}, min(end, s.p.HotStart())}
}

func (s *search) blockBounds(b shadowindex.Block) bounds {
	return s.coldBounds(b.Offset, b.End, b.MaxTime)
}

func (s *search) pageBounds(p shadowindex.Page) bounds {
	return s.coldBounds(p.Offset, p.End, p.MaxTime)
}

func (s *search) extentBounds(e shadowindex.Extent) bounds { return s.blockBounds(e.Block) }

func (s *search) mayHold(b bounds) bool {
	return b.end > max(b.offset, s.p.Start) && s.wanted(b.stamp)
}

// inOrder scans rather than bisects, because producers' timestamps can be in any order.
func (s *search) inOrder(ctx context.Context, target int64) error {
	load := func(page shadowindex.Page) (shadowindex.Entries, error) {
		if !s.mayHold(s.pageBounds(page)) {
			return shadowindex.Entries{}, nil
		}
		return s.page(ctx, page)
	}
	for e, err := range s.p.Seek(load, s.p.Start, target) {
		var blocks []shadowindex.Block
		if err == nil && s.mayHold(s.extentBounds(e)) {
			blocks, err = s.blocks(ctx, e)
		}
		if err == nil {
			err = firstFirst(s, blocks, s.blockBounds, func(b shadowindex.Block) error { return s.inBlock(ctx, e, b) })
		}
		if err != nil || s.best != noRecord {
			return err
		}
	}
	return firstFirst(s, s.p.Hot, hotBounds, func(b hot.Batch) error { return s.inHot(ctx, b) })
}

// firstFirst opens the parts that may hold a wanted record, in order.
func firstFirst[T any](s *search, parts []T, boundsOf func(T) bounds, open func(T) error) error {
	for _, part := range parts {
		if s.mayHold(boundsOf(part)) {
			if err := open(part); err != nil || s.best != noRecord {
				return err
			}
		}
	}
	return nil
}

// latestFirst opens the parts that may hold a wanted record, the most promising first. That is nearly always the
// only one, so each is picked in a pass of its own and nothing is sorted.
func latestFirst[T any](s *search, parts []T, boundsOf func(T) bounds, open func(T) error) error {
	for last := -1; ; {
		next, best := -1, noRecord
		for i, part := range parts {
			if b := boundsOf(part); b.beats(best) && s.mayHold(b) && (last < 0 || boundsOf(parts[last]).beats(b.stamp)) {
				next, best = i, b.stamp
			}
		}
		if last = next; next < 0 {
			return nil
		}
		if err := open(parts[next]); err != nil {
			return err
		}
	}
}

func (s *search) inEntries(ctx context.Context, entries shadowindex.Entries) error {
	err := latestFirst(s, entries.Extents, s.extentBounds, func(e shadowindex.Extent) error {
		blocks, err := s.blocks(ctx, e)
		if err != nil {
			return err
		}
		return latestFirst(s, blocks, s.blockBounds, func(b shadowindex.Block) error { return s.inBlock(ctx, e, b) })
	})
	if err != nil {
		return err
	}
	return latestFirst(s, entries.Pages, s.pageBounds, func(page shadowindex.Page) error {
		below, err := s.page(ctx, page)
		if err != nil {
			return err
		}
		return s.inEntries(ctx, below)
	})
}

func (s *search) inBlock(ctx context.Context, e shadowindex.Extent, b shadowindex.Block) error {
	records, err := s.allocate(ctx, s.coldMemory, int(b.Size), true)
	if err != nil {
		return err
	}
	defer records.Release()
	if _, err := s.fill(ctx, []piece{{e, []shadowindex.Block{b}}}, records.Data); err != nil {
		return err
	}
	s.ColdBytes.Add(b.Size)
	return s.inBatches(records.Data)
}

func (s *search) inHot(ctx context.Context, b hot.Batch) error {
	records, err := s.read(ctx, s.p, Request{Offset: max(b.Offset, s.p.Start), AtLeastOne: true})
	if err != nil {
		return err
	}
	defer records.Release()
	return s.inBatches(records.Data)
}

func (s *search) inBatches(data []byte) (err error) {
	for len(data) > 0 && err == nil {
		var b batch.Batch
		if b, data, err = batch.Split(data); err != nil || !s.mayHold(bounds{stamp{b.BaseOffset(), b.MaxTime()}, b.EndOffset()}) {
			continue
		}
		err = b.Each(func(r batch.Record) bool {
			if record := (stamp{r.Offset, r.Time}); r.Offset >= s.p.Start && s.wanted(record) {
				s.best = record
			}
			return s.wanted(stamp{r.Offset + 1, b.MaxTime()})
		})
	}
	return err
}

// OffsetForSize returns the highest start of an extent or a hot batch from which at least keep bytes remain. If
// there are fewer above Start, it returns Start.
func (r *Reader) OffsetForSize(ctx context.Context, p *Partition, keep int64) (offset int64, err error) {
	if keep <= 0 {
		return p.End, nil
	}
	err = withFreshViews(ctx, p, func(view *Partition) (err error) {
		offset, err = visit{Reader: r, p: view}.offsetForSize(ctx, keep)
		offset = max(offset, view.Start)
		return err
	})
	return offset, err
}

func (v visit) offsetForSize(ctx context.Context, keep int64) (_ int64, err error) {
	var local, unarchived int64
	for _, b := range slices.Backward(v.p.Hot) {
		if local += int64(b.Size); local >= keep {
			return b.Offset, nil
		}
		if b.Offset >= v.p.Archived {
			unarchived = local
		}
	}
	keep -= unarchived
	for entries := v.p.top(); err == nil; {
		for _, e := range slices.Backward(entries.Extents) {
			if keep -= e.Size; keep <= 0 {
				return e.Offset, nil
			}
		}
		i := len(entries.Pages) - 1
		for ; i >= 0 && entries.Pages[i].Bytes < keep; i-- {
			keep -= entries.Pages[i].Bytes
		}
		if i < 0 || entries.Pages[i].End <= v.p.Start {
			break
		}
		entries, err = v.page(ctx, entries.Pages[i])
	}
	return v.p.Start, err
}
