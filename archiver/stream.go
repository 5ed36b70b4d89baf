package archiver

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sort"

	"shadowlog/internal/batch"
	"shadowlog/internal/buffer"
	"shadowlog/internal/hot"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

const (
	// StreamedBatch is the average size from which a seal's batches are read from the log one by one, as the bucket takes
	// them. Smaller ones would cost too many reads, so their seal is gathered in memory in one pass.
	StreamedBatch = 64 << 10
	// A stream reads this much at a time, or one larger batch.
	streamWindow = 1 << 20
	// streamMemory is for a stream's window, the log's read, and what a provider buffers.
	streamMemory = 10 << 20
)

// segmentStream is a segment whose batches are still in the log. It is an io.ReaderAt for one goroutine at a time.
type segmentStream struct {
	log      hot.Log
	plan     *segmentPlan
	batches  []hot.Batch
	outlines []shadowindex.Outline
	// starts has each batch's position, and then the footer's. ends has, for each batch, where the next run's begin.
	starts []int64
	ends   []int

	// window holds the bytes from windowAt on.
	window   *buffer.Buffer
	windowAt int64
	footer   []byte
	extents  []shadowindex.Extent
	// failure is the log's, which a store would report as its own.
	failure error
}

func newSegmentStream(log hot.Log, plan *segmentPlan, batches [][]hot.Batch) *segmentStream {
	s := &segmentStream{log: log, plan: plan, starts: []int64{shadowindex.SegmentHeaderSize}, window: buffer.Get(0)}
	for _, change := range plan.changes {
		end := len(s.batches) + len(batches[change])
		for _, b := range batches[change] {
			s.starts, s.ends = append(s.starts, s.starts[len(s.batches)]+int64(b.Size)), append(s.ends, end)
			s.batches, s.outlines = append(s.batches, b), append(s.outlines, shadowindex.Outline{Size: int64(b.Size), End: b.End(), MaxTime: b.MaxTime})
		}
	}
	return s
}

// load starts the window at a batch.
func (s *segmentStream) load(first int) error {
	end := first + 1
	for end < s.ends[first] && s.starts[end+1]-s.starts[first] <= streamWindow {
		end++
	}
	s.window.Release()
	s.window, s.windowAt = buffer.Get(int(s.starts[end]-s.starts[first])), s.starts[first]
	if err := hot.Load(s.log, hot.Run{Batches: s.batches[first:end], Dst: s.window.B}); err != nil {
		return err
	}
	for i := first; i < end; i++ {
		s.outlines[i].Preamble = bytes.Clone(batch.Batch(s.window.B[s.starts[i]-s.windowAt:]).Preamble())
	}
	return nil
}

// finish makes the footer. It reads any batch that the store has not, as when the object was there already.
func (s *segmentStream) finish() (err error) {
	if s.footer != nil {
		return nil
	}
	for i := range s.outlines {
		if s.outlines[i].Preamble == nil {
			if err := s.load(i); err != nil {
				return err
			}
		}
	}
	s.footer, s.extents, err = shadowindex.SegmentFooter(s.plan.id, s.plan.runs, s.outlines)
	return err
}

// from returns some of the bytes from a position within the segment.
func (s *segmentStream) from(pos int64) ([]byte, error) {
	switch footerAt := s.starts[len(s.batches)]; {
	case pos < s.starts[0]:
		return shadowindex.SegmentHeader()[pos:], nil
	case pos >= footerAt:
		if err := s.finish(); err != nil {
			return nil, err
		}
		return s.footer[pos-footerAt:], nil
	case pos < s.windowAt || pos >= s.windowAt+int64(len(s.window.B)):
		if err := s.load(sort.Search(len(s.batches), func(i int) bool { return s.starts[i+1] > pos })); err != nil {
			return nil, err
		}
	}
	return s.window.B[pos-s.windowAt:], nil
}

// ReadAt must stay within the segment. After one failure it gives nothing more.
func (s *segmentStream) ReadAt(p []byte, pos int64) (n int, _ error) {
	for n < len(p) && s.failure == nil {
		var some []byte
		some, s.failure = s.from(pos + int64(n))
		n += copy(p[n:], some)
	}
	return n, s.failure
}

// stream uploads one segment of a seal, and returns its extents.
func (a *Archiver) stream(ctx context.Context, shard Shard, u *upload, plan *segmentPlan) ([]shadowindex.Extent, error) {
	s := newSegmentStream(shard, plan, u.Batches)
	defer func() { s.window.Release() }()
	_, sized, err := shadowindex.SegmentFooter(plan.id, plan.runs, s.outlines)
	if err != nil {
		return nil, u.unreadable(shard, err)
	}
	key, size := plan.id.Key(), sized[0].SegmentSize
	err = a.retry(ctx, key, func() error {
		err := remote.Upload(ctx, a.opts.Store, key, io.NewSectionReader(s, 0, size), size)
		if s.failure != nil || errors.Is(err, remote.ErrExists) {
			return nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if s.failure == nil {
		s.failure = s.finish()
	}
	return s.extents, u.unreadable(shard, s.failure)
}
