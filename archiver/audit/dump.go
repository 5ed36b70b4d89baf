package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"shadowlog/internal/batch"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

const (
	// AllPartitions selects each of a topic's partitions in turn.
	AllPartitions = -1
	// Reads start this small and double, so that a few records cost a few blocks.
	firstDumpRead = 256 << 10
)

// Selection says which records to dump.
type Selection struct {
	Topic     string
	Partition int32
	// Each partition is dumped from its first record that has at least this offset and this time, which may be
	// shadowindex.AnyTime.
	Offset, Time int64
	// Count is the most records in all, or 0 for no limit.
	Count int64
}

var errEnough = errors.New("the count has been reached")

// dumper is one call of Dump.
type dumper struct {
	store   remote.Store
	index   *index
	emit    func(partition int32, r batch.Whole) error
	left    int64
	readMax int64

	// The partition being dumped goes on with the first record from next that is no older than time.
	id         shadowindex.PartitionID
	next, time int64
}

// Dump calls emit for each selected record, in order. It skips nothing: it stops with an error at the first object
// that it cannot read, or when emit returns one.
func Dump(ctx context.Context, store remote.Store, s Selection, emit func(partition int32, r batch.Whole) error) error {
	if s.Topic == "" {
		return fmt.Errorf("%w with an empty name", ErrNoTopic)
	}
	x, err := load(ctx, store)
	if err != nil {
		return err
	}
	topics, err := x.topics(s.Topic)
	if err != nil {
		return err
	}
	first, end := int32(0), int32(len(topics[0].Partitions))
	switch {
	case s.Partition < AllPartitions || s.Partition >= end:
		return fmt.Errorf("topic %q has no partition %d: its partitions are 0 to %d", s.Topic, s.Partition, end-1)
	case s.Partition != AllPartitions:
		first, end = s.Partition, s.Partition+1
	case s.Offset > 0 && end > 1:
		return fmt.Errorf("topic %q has %d partitions: say which one the offset is in", s.Topic, end)
	}
	d := &dumper{store: store, index: x, emit: emit, left: s.Count, readMax: firstDumpRead}
	for number := first; number < end && err == nil; number++ {
		d.id, d.next, d.time = shadowindex.PartitionID{Topic: topics[0].ID, Number: number}, s.Offset, s.Time
		err = d.partition(ctx, s.Topic)
	}
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

func (d *dumper) partition(ctx context.Context, topic string) error {
	where := fmt.Sprintf("topic %q partition %d", topic, d.id.Number)
	var last *failure
	for looks, from := 1, d.next; ; looks++ {
		p, shard := d.index.find(d.id)
		switch _, exists := d.index.catalog.Placement(d.id); {
		case !exists:
			return fmt.Errorf("%s was deleted during the dump", where)
		case p == nil:
			return fmt.Errorf("%s: %w", where, d.index.whyNot(d.id))
		case d.next > p.End && d.index.broken[shard] == nil:
			return fmt.Errorf("%s has no offset %d: the bucket has it up to offset %d", where, d.next, p.End-1)
		}
		d.next = max(d.next, p.Start)
		err := d.extents(ctx, p.Index)
		f, failed := errors.AsType[*failure](err)
		if d.next > from {
			looks, from = 1, d.next
		}
		switch broken := d.index.broken[shard]; {
		case err == nil && broken != nil:
			return fmt.Errorf("%s may go on after offset %d, and its index cannot be read: %w", where, p.End-1, broken)
		case !failed || ctx.Err() != nil:
			return err
		case last != nil && last.object == f.object || looks > maxLooks:
			return errors.New(f.problem(topic, d.id.Number, p.Start).String())
		}
		last = f
		if d.index, err = load(ctx, d.store); err != nil {
			return err
		}
	}
}

func (d *dumper) extents(ctx context.Context, x shadowindex.Index) error {
	loadPage := func(p shadowindex.Page) (shadowindex.Entries, error) {
		entries, err := readPage(ctx, d.store, p)
		if err != nil {
			return entries, pageFailure(p, err)
		}
		return entries, nil
	}
	time := d.time
	for e, err := range x.Seek(loadPage, d.next, time) {
		if err == nil {
			err = d.extent(ctx, e)
		}
		if err != nil {
			return err
		}
		if d.time != time {
			// The first record is found. Those after it are wanted however old they are.
			return d.extents(ctx, x)
		}
	}
	return nil
}

func (d *dumper) extent(ctx context.Context, e shadowindex.Extent) error {
	blocks, err := readBlocks(ctx, d.store, e)
	if err != nil {
		return blockFailure(e.Segment, e.Block, err)
	}
	for {
		i := slices.IndexFunc(blocks, func(b shadowindex.Block) bool { return b.End > d.next && b.MaxTime >= d.time })
		if i < 0 {
			return nil
		}
		run, size := leading(blocks[i:], d.readMax)
		blocks, d.readMax = blocks[i+len(run):], min(2*d.readMax, maxRead)
		var stop error
		err := withRange(ctx, d.store, e.Segment, run[0].Pos, size, func(data []byte) error {
			for j := 0; j < len(run) && stop == nil; j++ {
				stop = d.block(e.Segment, run[j], data[run[j].Pos-run[0].Pos:][:run[j].Size])
			}
			return nil
		})
		if err != nil {
			return &failure{e.Segment, span{run[0].Offset, e.End}, err}
		}
		if stop != nil {
			return stop
		}
	}
}

func (d *dumper) block(segment shadowindex.SegmentID, block shadowindex.Block, data []byte) (stop error) {
	err := block.Verify(data)
	for len(data) > 0 && err == nil && stop == nil {
		var b batch.Batch
		if b, data, err = batch.Split(data); err != nil || b.IsControl() || b.EndOffset() <= d.next || b.MaxTime() < d.time {
			continue
		}
		err = b.EachWhole(func(r batch.Whole) bool {
			if r.Offset >= d.next && r.Time >= d.time {
				stop = d.record(r)
			}
			return stop == nil
		})
	}
	if err != nil {
		return blockFailure(segment, block, err)
	}
	return stop
}

func (d *dumper) record(r batch.Whole) error {
	d.next, d.time = r.Offset+1, shadowindex.AnyTime
	if err := d.emit(d.id.Number, r); err != nil {
		return err
	}
	if d.left--; d.left == 0 {
		return errEnough
	}
	return nil
}
