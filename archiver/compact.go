package archiver

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"shadowlog/internal/batch"
	"shadowlog/shadowindex"
)

// A small tail is compacted by its age alone, which is at most this. Each pass rewrites the whole partition.
const (
	maxTailAge  = int64(time.Hour / time.Millisecond)
	maxTailSize = 1 << 20
)

// Compacting is how a topic is compacted. Times are in milliseconds.
type Compacting struct {
	MinLag, MaxLag, DeleteRetention int64
	MinDirtyRatio                   float64
	// The records that no pass has seen must have reached TailSize bytes, or TailAge.
	TailSize, TailAge int64
}

func (c Compacting) isDue(p *shadowindex.Partition, now int64) bool {
	if due := p.Compaction.TombstonesDue; due != 0 && now >= due {
		return true
	}
	age := now - p.DirtySince
	if p.DirtySince == 0 || age < min(c.MinLag, maxTailAge) {
		return false
	}
	share := func(offset, end, size int64) float64 {
		return float64(size) * float64(max(0, end-max(offset, p.Compaction.To))) / float64(end-offset)
	}
	var dirty, total float64
	if p.Root != nil {
		dirty, total = share(p.Root.Offset, p.Root.End, p.Root.Bytes), float64(p.Root.Bytes)
	}
	// Like Kafka's segments, an extent waits until its newest record is old enough, unless MaxLag forces it.
	for _, e := range p.Extents {
		if c.MinLag > 0 && now-e.MaxTime < c.MinLag && e.End > p.Compaction.To {
			break
		}
		dirty, total = dirty+share(e.Offset, e.End, e.Size), total+float64(e.Size)
	}
	ripe := dirty >= float64(min(c.TailSize, maxTailSize)) || age >= min(c.TailAge, maxTailAge)
	return age >= c.MaxLag || dirty > 0 && ripe && dirty >= c.MinDirtyRatio*total
}

// lesson is what a pass has found out that the index does not show. It holds only for the same policy.
type lesson struct {
	policy Compacting
	// Before notBefore, a pass would stop where this one did. With overdue, it left records that are past MaxLag.
	notBefore int64
	overdue   bool
}

func (l lesson) isDue(c Compacting, p *shadowindex.Partition, now int64) bool {
	if l.policy != c {
		return c.isDue(p, now)
	}
	return now >= l.notBefore && (l.overdue && p.DirtySince != 0 || c.isDue(p, now))
}

// cleaning is one pass over one partition. It first notes the newest offset of each key in the records that no
// pass has seen, up to limit. It then rewrites the partition from its start, so that a key's older records are gone
// before its tombstone can be.
type cleaning struct {
	id         shadowindex.PartitionID
	policy     Compacting
	generation uint32
	keys       *keyMap
	salt       uint64
	now, limit int64
	// cursor is where the rewriting has got to.
	cursor int64
	// stable is the partition's stable offset as the pass began. overdue says that MaxLag forces the pass. If a batch was too young,
	// youngUntil is when to look again.
	stable, youngUntil int64
	overdue            bool

	mu            sync.Mutex
	tombstonesDue int64
}

// pass compacts as many partitions together as fit its keys, so that small ones share requests.
type pass struct {
	*keeper
	waiting, mapped []*cleaning
	keys            *keyMap
	names           *namer
}

func (k *keeper) compact(cleanings []*cleaning) job {
	slices.SortFunc(cleanings, func(a, b *cleaning) int { return a.id.Compare(b.id) })
	p := &pass{keeper: k, waiting: cleanings, names: k.newNamer()}
	return func(ctx context.Context, d *draft) (more bool, err error) {
		if !k.compacting && !k.cleaners.TryAcquire(1) {
			return false, nil // another shard has the memory, and a later survey asks again
		}
		if k.compacting = true; len(p.mapped) == 0 {
			err = p.mapKeys(ctx)
		} else {
			err = p.clean(ctx, d)
		}
		return len(p.waiting)+len(p.mapped) > 0, err
	}
}

func (k *keeper) stopCompacting() {
	if k.compacting {
		k.compacting = false
		k.cleaners.Release(1)
	}
}

// extentsFrom adds up to a step's bytes of a partition's extents, within [offset, limit), and returns how far they
// reach. It reports false for a partition with damage there, which cannot be compacted.
func (p *pass) extentsFrom(ctx context.Context, r *rework, offset, limit, room int64) (reached int64, ok bool, _ error) {
	var paged, tail []shadowindex.Extent
	reached = limit
	for e, err := range r.Seek(p.loader(ctx), offset, shadowindex.AnyTime) {
		switch {
		case err != nil:
			return 0, false, p.pageProblem(r.id, r.Root, err)
		case e.Offset >= limit:
		case room <= 0:
			reached = e.Offset
		case p.isDamaged(e):
			p.putOff(r)
			return 0, false, nil
		case r.Root != nil && e.End <= r.Root.End:
			paged, room = append(paged, e), room-e.Size
			continue
		default:
			tail, room = append(tail, e), room-e.Size
			continue
		}
		break
	}
	r.add(paged, p.opts.Upkeep.SettleSize, piece{paged: true})
	r.add(tail, p.opts.Upkeep.SettleSize, piece{level: 1})
	err := p.loadAborted(ctx, r)
	if errors.Is(err, errWorkAround) {
		p.putOff(r)
	}
	return reached, true, err
}

func (p *pass) putOff(r *rework) {
	p.lessons[r.id] = lesson{policy: r.clean.policy, notBefore: time.Now().Add(p.damageRetry()).UnixMilli()}
}

// mapKeys reads the next partitions' new records, until the keys or a few steps' bytes are used up.
func (p *pass) mapKeys(ctx context.Context) error {
	p.keys = newKeyMap(p.opts.Upkeep.MaxKeys)
	var pieces []*piece
	var taken []*cleaning
	for room := 4 * p.stepBytes(); len(p.waiting) > 0 && room > 0 && len(pieces) < piecesPerStep; p.waiting = p.waiting[1:] {
		c := p.waiting[0]
		part, ok := p.partition(c.id, Free)
		if !ok {
			continue
		}
		c.generation, c.keys, c.salt, c.now = part.Generation, p.keys, uint64(len(taken)), time.Now().UnixMilli()
		c.limit, c.cursor = max(part.Compaction.To, part.Start), 0
		c.stable, c.overdue = part.Stable(), p.lessons[c.id].overdue || part.DirtySince != 0 && c.now-part.DirtySince >= c.policy.MaxLag
		r := &rework{id: c.id, Partition: part, clean: c}
		if _, ok, err := p.extentsFrom(ctx, r, c.limit, c.stable, room); err != nil {
			return err
		} else if ok {
			for _, piece := range r.pieces {
				pieces, room = append(pieces, piece), room-sizeOf(piece.inputs)
			}
			taken = append(taken, c)
		}
	}
	stopped := map[*cleaning]bool{}
	for _, load := range p.loads(pieces) {
		if load = slices.DeleteFunc(slices.Clone(load), func(c *piece) bool { return stopped[c.of.clean] || p.keys.isFull() }); len(load) == 0 {
			continue
		}
		if err := p.mapLoad(ctx, load, stopped); err != nil {
			return err
		}
	}
	for _, c := range taken {
		p.lessons[c.id] = lesson{c.policy, c.youngUntil, c.overdue && c.limit < c.stable && c.youngUntil == 0}
	}
	p.mapped = slices.DeleteFunc(taken, func(c *cleaning) bool {
		part, _ := p.partition(c.id, Free)
		due := part.Compaction.TombstonesDue
		return c.limit <= max(part.Compaction.To, part.Start) && (due == 0 || due > c.now)
	})
	return nil
}

func (p *pass) mapLoad(ctx context.Context, pieces []*piece, stopped map[*cleaning]bool) error {
	in, err := p.read(ctx, pieces)
	if err != nil {
		return err
	}
	defer in.release()
	for i, piece := range pieces {
		for c, rest := piece.of.clean, in.data[i]; len(rest) > 0 && !stopped[c]; {
			var b batch.Batch
			if b, rest, err = batch.Split(rest); err == nil {
				stopped[c], err = c.note(b, piece.of.aborted)
			}
			if err != nil {
				return p.workAround(located{c.id, piece.inputs[0]}, err)
			}
		}
	}
	return nil
}

// note moves the limit over a batch, or as far into it as the keys have room.
func (c *cleaning) note(b batch.Batch, aborted abortedSet) (stop bool, err error) {
	if b.EndOffset() <= c.limit || b.EndOffset() > c.stable {
		return b.EndOffset() > c.stable, nil
	}
	if c.policy.MinLag > 0 && c.now-b.MaxTime() < c.policy.MinLag {
		c.youngUntil = c.now + min(c.policy.MinLag-max(c.now-b.MaxTime(), 0), maxTailAge)
		return true, nil
	}
	end := b.EndOffset()
	if b.IsControl() || aborted.has(b) {
		c.limit = end
		return false, nil
	}
	err = b.Each(func(r batch.Record) bool {
		if stop = r.Offset >= c.limit && r.Key != nil && !c.keys.put(c.salt, r.Key, r.Offset); stop {
			end = r.Offset
		}
		return !stop
	})
	c.limit = end
	return stop, err
}

func (p *pass) clean(ctx context.Context, d *draft) error {
	var b batchOf
	policy := p.shard.Policies()
	for len(p.mapped) > 0 && !p.isFull(&b) {
		c := p.mapped[0]
		part, ok := p.partition(c.id, Free)
		r := &rework{id: c.id, Partition: part, clean: c}
		if _, compacting := policy(c.id); ok && compacting != nil && part.Generation == c.generation {
			var err error
			if c.cursor, _, err = p.extentsFrom(ctx, r, c.cursor, c.limit, p.stepBytes()-b.bytes); err != nil {
				return err
			}
		}
		if b.add(r); len(r.pieces) > 0 && c.cursor < c.limit {
			break // a step edits a partition once
		}
		p.mapped = p.mapped[1:]
	}
	return d.rewrite(ctx, &b, p.names)
}

// filter appends what is left of a batch. Records with no key are never removed, unless they were aborted.
func (c *cleaning) filter(dst []byte, b batch.Batch, of *rework) (out []byte, kept int, err error) {
	start := of.Start
	// No consumer needs a commit's marker, or an abort's once its records and its entry in the index are gone.
	if b.IsControl() || of.aborted.has(b) {
		stays := b.EndOffset() > c.limit || b.IsControl() && of.isLast(b)
		return b.Filter(dst, func(r batch.Record) bool { return stays && r.Offset >= start }, 0)
	}
	// A tombstone's time starts only once the older records of its key are gone.
	horizon, marked := b.DeleteHorizon()
	// A producer may have set the horizon, so it counts only in a batch whose keys have been noted.
	noted := b.EndOffset() <= c.limit
	expired, tombstones := noted && marked && c.now >= horizon, false
	if !marked && noted {
		horizon = c.now + min(c.policy.DeleteRetention, 1<<53)
	} else if !marked {
		horizon = 0
	}
	out, kept, err = b.Filter(dst, func(r batch.Record) bool {
		if r.Key == nil {
			return r.Offset >= start
		}
		keep := r.Offset >= start && c.keys.get(c.salt, r.Key) <= r.Offset && (!r.Tombstone || !expired)
		tombstones = tombstones || keep && r.Tombstone
		return keep
	}, horizon)
	if tombstones && noted && horizon > 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.tombstonesDue = min(cmp.Or(c.tombstonesDue, horizon), horizon)
	}
	return out, kept, err
}

// progress is what a step has achieved. Until the last, tombstones that the pass has not reached are still due.
func (c *cleaning) progress(r *rework) shadowindex.Compaction {
	done := shadowindex.Compaction{To: max(r.Compaction.To, min(c.cursor, c.limit)), TombstonesDue: c.tombstonesDue}
	if before := r.Compaction.TombstonesDue; c.cursor < c.limit && before != 0 {
		done.TombstonesDue = min(cmp.Or(done.TombstonesDue, before), before)
	}
	return done
}
