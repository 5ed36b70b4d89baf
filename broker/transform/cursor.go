package transform

import (
	"context"
	"fmt"
	"maps"

	"shadowlog/broker/directory"
	"shadowlog/internal/browse"
	"shadowlog/tiering"
)

// Why a record has no result, besides the sandbox's kinds of failure.
const (
	// Misdirected is a result for a topic or partition that the transform does not have.
	Misdirected = "misdirected"
	// Refused is a result that its topic does not take.
	Refused = "refused"
	// Oversized is an input over MaxRecord.
	Oversized = "oversized"
	// Lost is input that was deleted before it was read, and Ahead is progress beyond the input's end.
	Lost  = "lost"
	Ahead = "ahead"
)

// cursor is how far a lane is in one partition.
type cursor struct {
	// known is unset until the group's offset has been read.
	known bool
	// committed is that offset, or -1, and next the first to read. Both count the round that is being committed.
	committed, next int64
	// done is next, for what is known to be committed.
	done int64
	// stop is where it can go no further. fault is a record whose results were refused, until it is read again.
	stop, fault *fault
}

// fault is a record that has no result. The text may quote it.
type fault struct {
	offset     int64
	kind, text string
	// final means that no dead letter can stand in for it. resume is the first offset after all that is at fault, if not the next.
	final  bool
	resume int64
}

// place gives the lane a cursor for each partition of its share, as far as their offsets can be had.
func (l *lane) place(ctx context.Context, topic *directory.Topic) error {
	share := l.share(topic)
	var unknown []int32
	l.mu.Lock()
	if l.input != topic.ID {
		l.input, l.partitions = topic.ID, map[int32]*cursor{}
	}
	maps.DeleteFunc(l.partitions, func(number int32, _ *cursor) bool { return !share[number] })
	for number := range share {
		if l.partitions[number] == nil {
			l.partitions[number] = &cursor{}
		}
		if !l.partitions[number].known {
			unknown = append(unknown, number)
		}
	}
	l.mu.Unlock()
	if len(unknown) == 0 {
		return nil
	}
	offsets, err := l.writer.committed(ctx, l.Input, unknown)
	l.mu.Lock()
	defer l.mu.Unlock()
	for number, offset := range offsets {
		c, floor := l.partitions[number], int64(0)
		if l.FloorsOf == topic.ID && int(number) < len(l.Floors) {
			floor = l.Floors[number]
		}
		c.known, c.committed, c.next = true, offset, max(offset, floor)
		if c.done = c.next; c.stop != nil && c.stop.offset < c.next {
			c.stop = nil // another node has got past it
		}
	}
	return err
}

// records reports false unless this node leads the partition.
func (l *lane) records(number int32) (tiering.Partition, bool) {
	place, exists := l.opts.Directory.Topics().ByID[l.input].Place(number)
	if !exists {
		return tiering.Partition{}, false
	}
	return l.opts.Directory.Partition(place)
}

func (l *lane) spans() (spans []browse.Span) {
	for number, c := range l.partitions {
		s := browse.Span{Partition: number, From: c.next, Until: browse.Forever}
		if c.stop != nil {
			s.Until = c.stop.offset
		}
		if c.known && !l.Paused && s.From < s.Until {
			spans = append(spans, s)
		}
	}
	return spans
}

// skipsTo returns where a partition goes on after a failure at an offset, or 0 if it is to stop.
func (l *lane) skipsTo(number int32, offset int64) int64 {
	for _, s := range l.Skips {
		if s.Topic == l.input && s.Number == number && s.From == offset {
			return s.To
		}
	}
	return 0
}

// halt stops a partition before a record.
func (l *lane) halt(number int32, c *cursor, f *fault) {
	l.mu.Lock()
	c.stop = f
	l.mu.Unlock()
	l.log(fmt.Sprintf("stopped at offset %d of partition %d: %s", f.offset, number, f.text))
	l.opts.Logger.Error("a transform has stopped in a partition; 'shadowlog transform logs' says why", "transform", l.Name, "partition", number, "offset", f.offset, "cause", f.kind)
}

// checkRanges deals with each cursor that is outside its partition, and reports whether there was any.
func (l *lane) checkRanges() (found bool) {
	for number, c := range l.partitions {
		p, leads := l.records(number)
		if !leads || !c.known {
			continue
		}
		switch start, end := p.Start, p.End; {
		case c.next >= start && c.next <= end || c.stop != nil && c.stop.offset == c.next:
			continue
		case c.next < start && l.skipsTo(number, c.next) > c.next:
			to := l.skipsTo(number, c.next)
			l.log(fmt.Sprintf("skips offsets %d to %d of partition %d", c.next, to-1, number))
			l.mu.Lock()
			c.next, c.done = to, to
			l.mu.Unlock()
		case c.next < start:
			l.halt(number, c, &fault{offset: c.next, resume: start, kind: Lost, text: fmt.Sprintf("offsets %d to %d were deleted before the transform read them", c.next, start-1)})
		default:
			l.halt(number, c, &fault{offset: c.next, resume: c.next, kind: Ahead, text: fmt.Sprintf("the partition ends at offset %d: deploy with --restart", end)})
		}
		found = true
	}
	return found
}
