package archiver

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"shadowlog/internal/buffer"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

// A transplant has at most this much of its segments in memory.
const transplantMemory = 128 << 20

// Transplant writes partitions of one bucket into another under new names. The objects then have one owner, even
// if both buckets are copies of one cluster's. Its methods may be called concurrently.
type Transplant struct {
	from, to   remote.Store
	pages      shadowindex.Loader
	settleSize int64
	progress   func(bytes int64)
	names      namer
	memory     *semaphore.Weighted

	mu      sync.Mutex
	written []string
}

// NewTransplant takes the first name to go on from. Pages loads from's, and progress is told of bytes that have been written.
func NewTransplant(from, to remote.Store, pages shadowindex.Loader, first shadowindex.SegmentID, settleSize int64, progress func(bytes int64)) *Transplant {
	return &Transplant{from: from, to: to, pages: pages, settleSize: settleSize, progress: progress, names: namer{last: first}, memory: semaphore.NewWeighted(transplantMemory)}
}

// Undo deletes all that has been written.
func (t *Transplant) Undo(ctx context.Context) error { return remote.Delete(ctx, t.to, t.written) }

func (t *Transplant) put(ctx context.Context, objects map[shadowindex.SegmentID][]byte) error {
	byKey := make(map[string][]byte, len(objects))
	for id, data := range objects {
		byKey[id.Key()] = data
	}
	t.mu.Lock()
	t.written = slices.AppendSeq(t.written, maps.Keys(byKey))
	t.mu.Unlock()
	return Put(ctx, t.to, byKey)
}

// Index writes a partition's records, followed by the batches of tail, and returns their index. It is for the
// partition with this ID, and holds all of the old one's aborted transactions.
func (t *Transplant) Index(ctx context.Context, id shadowindex.PartitionID, p *shadowindex.Partition, tail []byte) (x shadowindex.Index, _ error) {
	extents, err := t.segments(ctx, id, p)
	if err == nil && len(tail) > 0 {
		var last shadowindex.Extent
		last, err = t.segment(ctx, shadowindex.Run{Partition: id, Size: len(tail), Offset: p.End}, func(dst []byte) error { copy(dst, tail); return nil })
		extents = append(extents, last)
	}
	if err != nil {
		return x, err
	}
	paged, splicer := len(extents)/shadowindex.LeafSize*shadowindex.LeafSize, shadowindex.Splicer{Name: t.names.next, Written: map[shadowindex.SegmentID][]byte{}}
	if x.Root, err = splicer.Splice(nil, 0, 0, extents[:paged]); err != nil {
		return x, err
	}
	x.Extents, x.Aborts.Recent = extents[paged:], p.Aborts.Recent
	for _, page := range p.Aborts.Pages {
		raw, err := remote.Get(ctx, t.from, page.ID.Key())
		if err != nil {
			return x, err
		}
		aborted, err := page.DecodeAborts(raw)
		if err != nil {
			return x, fmt.Errorf("%s: %w", page.ID.Key(), err)
		}
		page, raw = shadowindex.NewAbortsPage(t.names.next(), aborted)
		x.Aborts.Pages, splicer.Written[page.ID] = append(x.Aborts.Pages, page), raw
	}
	return x, t.put(ctx, splicer.Written)
}

func (t *Transplant) segments(ctx context.Context, id shadowindex.PartitionID, p *shadowindex.Partition) ([]shadowindex.Extent, error) {
	var runs [][]shadowindex.Extent
	size := t.settleSize
	for e, err := range p.Seek(t.pages, p.Start, shadowindex.AnyTime) {
		if err != nil {
			return nil, err
		}
		if size >= t.settleSize {
			runs, size = append(runs, nil), 0
		}
		runs[len(runs)-1], size = append(runs[len(runs)-1], e), size+e.Size
	}
	extents := make([]shadowindex.Extent, len(runs))
	work, ctx := errgroup.WithContext(ctx)
	work.SetLimit(maxParallelRequests)
	for i, inputs := range runs {
		work.Go(func() (err error) {
			run := shadowindex.Run{Partition: id, Size: int(sizeOf(inputs)), Offset: inputs[0].Offset}
			if extents[i], err = t.segment(ctx, run, func(dst []byte) error { return t.read(ctx, inputs, dst) }); err == nil {
				t.progress(int64(run.Size))
			}
			return err
		})
	}
	return extents, work.Wait()
}

func (t *Transplant) segment(ctx context.Context, run shadowindex.Run, fill func([]byte) error) (e shadowindex.Extent, _ error) {
	runs, id := []shadowindex.Run{run}, t.names.next()
	room := shadowindex.SegmentRoom(runs)
	if err := t.memory.Acquire(ctx, min(int64(room), transplantMemory)); err != nil {
		return e, err
	}
	defer t.memory.Release(min(int64(room), transplantMemory))
	buf := buffer.Get(room)
	defer buf.Release()
	if err := fill(buf.B[shadowindex.SegmentHeaderSize:][:run.Size]); err != nil {
		return e, err
	}
	id.Level = shadowindex.Settled
	segment, extents, err := shadowindex.FinishSegment(id, buf.B, runs)
	if err != nil {
		return e, err
	}
	return extents[0], t.put(ctx, map[shadowindex.SegmentID][]byte{id: segment})
}

func (t *Transplant) read(ctx context.Context, inputs []shadowindex.Extent, dst []byte) error {
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(maxParallelRequests)
	for _, e := range inputs {
		data := dst[:e.Size]
		dst = dst[e.Size:]
		reads.Go(func() error {
			ctx, cancel := remote.WithDeadline(ctx, e.Size)
			defer cancel()
			body, err := t.from.Range(ctx, e.Segment.Key(), e.Pos, e.Size)
			if err != nil {
				return err
			}
			defer body.Close()
			if _, err = io.ReadFull(body, data); err == nil {
				err = e.Verify(data)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", e.Segment.Key(), err)
			}
			return nil
		})
	}
	return reads.Wait()
}
