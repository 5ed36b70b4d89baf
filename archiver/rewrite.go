package archiver

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"shadowlog/internal/batch"
	"shadowlog/internal/buffer"
	"shadowlog/shadowindex"
)

const (
	// A step rewrites at most this many loads, each of about twice SettleSize, and this many pieces.
	loadsPerStep  = 8
	piecesPerStep = 20_000
	// Loose segments stop rising at this level, which takes 8^20 seals to reach.
	topLevel = 20
)

// piece is neighbouring extents of one partition that become one, or none.
type piece struct {
	of     *rework
	inputs []shadowindex.Extent
	// paged pieces come from the tree. They stay settled whatever their size, as do those with settle set.
	paged, settle bool
	level         shadowindex.Level
	outputs       []shadowindex.Extent
}

func sizeOf(extents []shadowindex.Extent) (size int64) {
	for _, e := range extents {
		size += e.Size
	}
	return size
}

func (c *piece) offset() int64 { return c.inputs[0].Offset }

func (c *piece) end() int64 { return c.inputs[len(c.inputs)-1].End }

// rework is what one step does to one partition. Its pieces are in order, and those from the tree are neighbours.
type rework struct {
	id shadowindex.PartitionID
	shadowindex.Partition
	pieces []*piece
	// clean and aborted are nil unless the partition is being compacted.
	clean   *cleaning
	aborted abortedSet
}

// add cuts neighbouring extents into pieces, none of which stays loose if all together are large enough to settle.
func (r *rework) add(run []shadowindex.Extent, settleSize int64, like piece) {
	for left := sizeOf(run); len(run) > 0; {
		n, size := 1, run[0].Size
		for ; n < len(run) && (size+run[n].Size <= 2*settleSize || size < settleSize || left-size < settleSize); n++ {
			size += run[n].Size
		}
		c := like
		c.of, c.inputs = r, run[:n]
		for _, e := range c.inputs {
			if !e.Settled() {
				c.level = max(c.level, e.Segment.Level)
			}
		}
		r.pieces, run, left = append(r.pieces, &c), run[n:], left-size
	}
}

// addRuns adds each run of the extents outside the tree that are wanted and can be read.
func (k *keeper) addRuns(r *rework, like piece, wanted func(shadowindex.Extent) bool) {
	takes := func(e shadowindex.Extent) bool { return wanted(e) && !k.isDamaged(e) }
	for rest := r.Extents; len(rest) > 0; {
		n := 0
		for n < len(rest) && takes(rest[n]) {
			n++
		}
		r.add(rest[:n], k.opts.Upkeep.SettleSize, like)
		rest = rest[min(n+1, len(rest)):]
	}
}

// batchOf gathers the reworks of one step.
type batchOf struct {
	reworks      []*rework
	bytes, count int64
}

func (b *batchOf) add(r *rework) {
	if len(r.pieces) > 0 {
		b.reworks = append(b.reworks, r)
	}
	for _, c := range r.pieces {
		b.bytes, b.count = b.bytes+sizeOf(c.inputs), b.count+1
	}
}

func (k *keeper) stepBytes() int64 { return loadsPerStep * 2 * k.opts.Upkeep.SettleSize }

func (k *keeper) isFull(b *batchOf) bool { return b.bytes >= k.stepBytes() || b.count >= piecesPerStep }

// loads groups pieces so that each group fits in memory. Partitions lie in order in every segment, so a group reads
// one range of each.
func (k *keeper) loads(pieces []*piece) (loads [][]*piece) {
	for len(pieces) > 0 {
		n, size := 1, sizeOf(pieces[0].inputs)
		for ; n < len(pieces) && size+sizeOf(pieces[n].inputs) <= 2*k.opts.Upkeep.SettleSize; n++ {
			size += sizeOf(pieces[n].inputs)
		}
		loads, pieces = append(loads, pieces[:n]), pieces[n:]
	}
	return loads
}

// rewrite writes the pieces anew, and adds the edits that put them in place.
func (d *draft) rewrite(ctx context.Context, b *batchOf, names *namer) error {
	var pieces []*piece
	for _, r := range b.reworks {
		pieces = append(pieces, r.pieces...)
	}
	work, loading := errgroup.WithContext(ctx)
	// With all of its loads in the node's queue, a long step would keep another shard's hand-over waiting.
	work.SetLimit(loadsPerStep)
	for _, load := range d.loads(pieces) {
		work.Go(func() error { return d.rewriteLoad(loading, load, names) })
	}
	if err := work.Wait(); err != nil {
		return err
	}
	for _, r := range b.reworks {
		if err := d.edit(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

// output is a new segment.
type output struct {
	level  shadowindex.Level
	pieces []*piece
	runs   []shadowindex.Run
	data   [][]byte
	// room is nil unless it has a place in memory already.
	room []byte
}

func (d *draft) rewriteLoad(ctx context.Context, pieces []*piece, names *namer) error {
	in, err := d.read(ctx, pieces)
	if err != nil {
		return err
	}
	defer in.release()
	untouched := true
	var outputs, shared []*output
	// A segment's directory has one extent for a partition, so its nth loose piece goes into the nth shared segment.
	used := map[*rework]int{}
	for i, c := range pieces {
		data, changed, err := c.filter(in.data[i])
		if err != nil {
			return d.workAround(located{c.of.id, c.inputs[0]}, err)
		}
		if untouched = untouched && !changed; !changed && c.of.clean != nil && len(c.inputs) == 1 {
			c.outputs = c.inputs
			continue
		}
		if len(data) == 0 {
			continue
		}
		var to *output
		if settled := c.paged || c.settle || int64(len(data)) >= d.opts.Upkeep.SettleSize; settled {
			to = &output{level: shadowindex.Settled}
			outputs = append(outputs, to)
		} else {
			if used[c.of] == len(shared) {
				shared = append(shared, &output{})
			}
			to = shared[used[c.of]]
			used[c.of]++
		}
		to.level, to.pieces, to.data = max(to.level, min(c.level, topLevel)), append(to.pieces, c), append(to.data, data)
		to.runs = append(to.runs, shadowindex.Run{Partition: c.of.id, Size: len(data), Offset: max(c.offset(), c.of.Start)})
	}
	// A plain merge is finished where it was read. Any piece that it leaves out only moves the later ones forward.
	if outputs = append(outputs, shared...); untouched && len(outputs) == 1 {
		outputs[0].room = in.room
	}
	return d.write(ctx, outputs, names)
}

func (d *draft) write(ctx context.Context, outputs []*output, names *namer) error {
	objects := make(map[shadowindex.SegmentID][]byte, len(outputs))
	for _, o := range outputs {
		if o.room == nil {
			buf := buffer.Get(shadowindex.SegmentRoom(o.runs))
			defer buf.Release()
			o.room = buf.B
		}
		pos, id := shadowindex.SegmentHeaderSize, names.next()
		for _, data := range o.data {
			pos += copy(o.room[pos:], data)
		}
		id.Level = o.level
		segment, extents, err := shadowindex.FinishSegment(id, o.room, o.runs)
		if err != nil {
			return err
		}
		for i, c := range o.pieces {
			c.outputs = extents[i : i+1]
		}
		objects[id] = segment
		d.Rewritten.Add(int64(len(segment)))
	}
	return d.upload(ctx, objects)
}

// isLast reports whether a batch must stay even when it is empty, or a consumer could never reach the end of the
// partition or of what is stable.
func (r *rework) isLast(b batch.Batch) bool {
	return b.EndOffset() >= r.End || r.clean != nil && b.EndOffset() == r.clean.stable
}

// filter drops the records below the partition's start, and those that compaction removes.
func (c *piece) filter(data []byte) (_ []byte, changed bool, _ error) {
	r := c.of
	if r.clean == nil && c.offset() >= r.Start {
		return data, false, nil
	}
	out := make([]byte, 0, len(data))
	for rest := data; len(rest) > 0; {
		b, after, err := batch.Split(rest)
		if rest = after; err != nil {
			return nil, false, err
		}
		if b.EndOffset() <= r.Start {
			continue
		}
		before, kept := len(out), 1
		switch {
		case r.clean != nil:
			out, kept, err = r.clean.filter(out, b, r)
		case b.BaseOffset() < r.Start:
			out, kept, err = b.Filter(out, func(record batch.Record) bool { return record.Offset >= r.Start }, 0)
		default:
			out = append(out, b...)
		}
		if err != nil {
			return nil, false, err
		}
		if kept == 0 && !r.isLast(b) {
			out = out[:before]
		}
	}
	return out, !slices.Equal(out, data) || c.offset() < r.Start, nil
}

func (d *draft) edit(ctx context.Context, r *rework) (err error) {
	edit := r.Unchanged(r.id)
	if r.clean != nil {
		edit.Compaction = r.clean.progress(r)
	}
	split := slices.IndexFunc(r.pieces, func(c *piece) bool { return !c.paged })
	if split < 0 {
		split = len(r.pieces)
	}
	if paged := r.pieces[:split]; len(paged) > 0 {
		var with []shadowindex.Extent
		for _, c := range paged {
			with = append(with, c.outputs...)
		}
		if edit.Root, err = d.splice(ctx, r.Root, paged[0].offset(), paged[len(paged)-1].end(), with); err != nil {
			return err
		}
	}
	if tail := r.pieces[split:]; len(tail) > 0 {
		edit.From, edit.To = tail[0].offset(), tail[len(tail)-1].end()
		edit.Extents = slices.DeleteFunc(slices.Clone(r.Extents), func(e shadowindex.Extent) bool { return e.Offset < edit.From || e.End > edit.To })
		for _, c := range tail {
			at := slices.Index(edit.Extents, c.inputs[0])
			edit.Extents = slices.Replace(edit.Extents, at, at+len(c.inputs), c.outputs...)
			d.discardSettled(c.inputs, c.outputs)
		}
	}
	d.Edits = append(d.Edits, edit)
	return nil
}

func (d *draft) discardSettled(extents, kept []shadowindex.Extent) {
	for _, e := range extents {
		if e.Settled() && !slices.Contains(kept, e) {
			d.Garbage = append(d.Garbage, e.Segment)
		}
	}
}

// rewriteEach is the job that gives each of these partitions, if it has the standing, the pieces that choose adds.
func (k *keeper) rewriteEach(ids []shadowindex.PartitionID, standing Standing, choose func(context.Context, *rework) error) job {
	slices.SortFunc(ids, shadowindex.PartitionID.Compare)
	ids, names := slices.Compact(ids), k.newNamer()
	return func(ctx context.Context, d *draft) (bool, error) {
		var b batchOf
		for ; len(ids) > 0 && !k.isFull(&b); ids = ids[1:] {
			if p, ok := k.partition(ids[0], standing); ok {
				r := &rework{id: ids[0], Partition: p}
				if err := choose(ctx, r); err != nil {
					return false, err
				}
				b.add(r)
			}
		}
		d.hurry = standing == Arriving
		return len(ids) > 0, d.rewrite(ctx, &b, names)
	}
}
