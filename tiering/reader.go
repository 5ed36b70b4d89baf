package tiering

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"shadowlog/internal/batch"
	"shadowlog/internal/buffer"
	"shadowlog/internal/hot"
	"shadowlog/internal/vfs"
	"shadowlog/shadowindex"
)

// Options configure a Reader.
type Options struct {
	FS vfs.FS
	// CachePath is the disk cache's file, and CacheSize its limit. With a size of 0 there is none.
	CachePath string
	CacheSize int64
	// Reserve is the free disk space that the cache must leave.
	Reserve int64
	// Memory bounds each of four things: hot records held by callers, cold ones, downloads, and cached pages.
	Memory int64
	Logger *slog.Logger
}

// Reader serves every read of a node.
type Reader struct {
	opts  Options
	cache *cache
	scans scans
	// Cold reads have their own budget, so that a slow bucket cannot hold up hot ones.
	hotMemory, coldMemory *semaphore.Weighted

	// HotBytes and ColdBytes count the records read from the log, and from the cache or the bucket.
	HotBytes, ColdBytes atomic.Int64
}

// NewReader returns a reader with an empty cache.
func NewReader(opts Options) (*Reader, error) {
	c, err := newCache(opts)
	if err != nil {
		return nil, err
	}
	return &Reader{opts: opts, cache: c, hotMemory: semaphore.NewWeighted(opts.Memory), coldMemory: semaphore.NewWeighted(opts.Memory)}, nil
}

// Close stops the downloads. No read may be running.
func (r *Reader) Close() error { return r.cache.close() }

// CacheBytes is the size of the disk cache.
func (r *Reader) CacheBytes() int64 { return r.cache.disk.size() }

// Records are whole batches, end to end. The zero value holds none.
type Records struct {
	Data   []byte
	buf    *buffer.Buffer
	budget *semaphore.Weighted
	weight int64
}

// Release gives the memory back.
func (r *Records) Release() {
	if r.buf != nil {
		r.buf.Release()
		r.budget.Release(r.weight)
	}
	*r = Records{}
}

// allocate returns no records if memory is short and the request may not wait.
func (r *Reader) allocate(ctx context.Context, budget *semaphore.Weighted, size int, wait bool) (Records, error) {
	weight := min(int64(buffer.RoundUp(size)), r.opts.Memory)
	if !budget.TryAcquire(weight) {
		if !wait {
			return Records{}, nil
		}
		if err := budget.Acquire(ctx, weight); err != nil {
			return Records{}, err
		}
	}
	buf := buffer.Get(size)
	return Records{buf.B, buf, budget, weight}, nil
}

// Read returns batches from one tier. It may return fewer than fit, but at least one if the request says so and
// there is one. If ctx ends during a download, the download goes on and a later read uses it.
func (r *Reader) Read(ctx context.Context, p *Partition, req Request) (Records, error) {
	if req.Offset >= p.HotStart() {
		records, err := r.readHot(ctx, p, req)
		if err == nil || req.Offset >= p.ArchivedEnd() || ctx.Err() != nil {
			return records, err
		}
		if !errors.Is(err, hot.ErrGone) {
			r.opts.Logger.Error("cannot read the hot tier; using the bucket's copy", "partition", p.ID, "error", err)
		}
	}
	return r.readCold(ctx, p, req)
}

func (r *Reader) readHot(ctx context.Context, p *Partition, req Request) (Records, error) {
	batches, size := p.hotBatches(req)
	if size == 0 {
		return Records{}, nil
	}
	records, err := r.allocate(ctx, r.hotMemory, size, req.AtLeastOne)
	if records.Data == nil {
		return records, err
	}
	if err := hot.Load(p.Log, hot.Run{Batches: batches, Dst: records.Data}); err != nil {
		records.Release()
		return records, err
	}
	r.HotBytes.Add(int64(size))
	return records, nil
}

// FindTime returns the first record whose timestamp is at least target, or -1 and -1.
func (r *Reader) FindTime(ctx context.Context, p *Partition, target int64) (offset, time int64, err error) {
	req, found, err := r.locateTime(ctx, p, target)
	if !found || err != nil {
		return -1, -1, err
	}
	records, err := r.Read(ctx, p, req)
	defer records.Release()
	for rest := records.Data; len(rest) > 0 && err == nil; {
		var b batch.Batch
		if b, rest, err = batch.Split(rest); err == nil {
			if offset, time, found, err = b.FindTime(target); found {
				return offset, time, nil
			}
		}
	}
	if err == nil {
		err = fmt.Errorf("the index of partition %s puts time %d at offset %d, and it is not there", p.ID, target, req.Offset)
	}
	return -1, -1, err
}

// locateTime scans rather than bisects, because producers' timestamps can be in any order.
func (r *Reader) locateTime(ctx context.Context, p *Partition, target int64) (_ Request, found bool, _ error) {
	for _, e := range p.Extents {
		if e.Offset >= p.HotStart() {
			break
		}
		if e.MaxTime < target {
			continue
		}
		blocks, err := r.blocks(ctx, p, e)
		if err != nil {
			return Request{}, false, err
		}
		b := blocks[max(0, slices.IndexFunc(blocks, func(b shadowindex.Block) bool { return b.MaxTime >= target }))]
		return Request{Offset: b.Offset, MaxBytes: int(b.Size), AtLeastOne: true}, true, nil
	}
	for _, b := range p.Hot {
		if b.MaxTime >= target {
			return Request{Offset: b.Offset, AtLeastOne: true}, true, nil
		}
	}
	return Request{}, false, nil
}
