package tiering

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"shadowlog/internal/buffer"
	"shadowlog/internal/hot"
	"shadowlog/internal/vfs"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

// Options configure a Reader.
type Options struct {
	FS vfs.FS
	// CachePath is the disk cache's folder, and CacheSize its limit. With a size of 0 there is none.
	CachePath string
	CacheSize int64
	// Reserve is the free disk space that the cache must leave.
	Reserve int64
	// MaxAge is the longest that records stay in a cache, on disk or in memory. With 0 there is no limit.
	MaxAge time.Duration
	// Memory bounds the hot records that callers hold. The other budgets follow from it: see MemoryShares.
	Memory int64
	Logger *slog.Logger
}

// MemoryShares is how many times Options.Memory a Reader holds with every budget full.
const MemoryShares = 7

// budgets divides the memory. Each use has its own, so that a slow bucket cannot hold up hot reads, a scan cannot
// flush what random reads use, and records cannot flush the index.
type budgets struct {
	hot, cold int64 // records that callers hold
	demanded  int64 // downloads that a read waits for
	ahead     int64 // chunks that were asked for early, and are not read yet
	spent     int64 // chunks that scans have read, which also get what ahead does not use
	kept      int64 // chunks that other reads have used
	index     int64 // decoded pages and block tables
}

func divide(memory int64) budgets {
	return budgets{hot: memory, cold: memory, demanded: memory, ahead: 3 * memory, spent: memory / 4, kept: memory / 2, index: memory / 4}
}

// A read takes at most this many fresh views. Each needs another object to have been deleted under it.
const maxFreshViews = 4

// Reader serves every read of a node.
type Reader struct {
	opts                  Options
	cache                 *cache
	index                 *indexCache
	scans                 scans
	hotMemory, coldMemory *semaphore.Weighted

	// HotBytes and ColdBytes count the records read from the log, and from the cache or the bucket.
	HotBytes, ColdBytes atomic.Int64
}

// NewReader returns a reader with what its disk cache held before.
func NewReader(opts Options) (*Reader, error) {
	disk, err := openDiskCache(opts)
	if err != nil {
		return nil, err
	}
	b := divide(opts.Memory)
	return &Reader{
		opts: opts, cache: newCache(b, disk, opts.MaxAge), index: newIndexCache(b.index),
		hotMemory: semaphore.NewWeighted(b.hot), coldMemory: semaphore.NewWeighted(b.cold),
	}, nil
}

// Close stops the downloads. No read may be running.
func (r *Reader) Close() error { return r.cache.close() }

// CacheBytes is the size of the disk cache.
func (r *Reader) CacheBytes() int64 { return r.cache.disk.bytes.Load() }

// Records are whole batches, end to end. The zero value holds none.
type Records struct {
	Data []byte
	// Aborted is set for a request for committed records. It is in no order.
	Aborted []shadowindex.Aborted

	buf    *buffer.Buffer
	budget *semaphore.Weighted
	weight int64
}

// Release gives the memory back.
func (r *Records) Release() {
	if r.buf != nil {
		r.buf.Release()
		r.Detach()
	}
	*r = Records{}
}

// Detach stops counting the records against the reader's memory, for a caller that counts them against its own.
func (r *Records) Detach() {
	if r.weight > 0 {
		r.budget.Release(r.weight)
		r.weight = 0
	}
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
	return Records{buf.B, nil, buf, budget, weight}, nil
}

// Read returns batches from one tier. It may return fewer than fit, but at least one if the request says so and
// there is one. If ctx ends during a download, the download goes on and a later read uses it. hot.ErrGone means
// that the view is out of date, and that the caller should take another.
func (r *Reader) Read(ctx context.Context, p *Partition, req Request) (records Records, err error) {
	err = withFreshViews(ctx, p, func(view *Partition) (err error) {
		// The caller reports p's ends with these records.
		if end := p.Visible(req.Committed); view.End != end {
			if view = view.upTo(end); req.Offset >= end {
				return nil
			}
		}
		if records, err = r.read(ctx, view, req); err == nil && req.Committed && len(records.Data) > 0 {
			if records.Aborted, err = r.aborted(ctx, view, req.Offset, records.Data); err != nil {
				records.Release()
			}
		}
		return err
	})
	return records, err
}

// withFreshViews runs try again while it fails on something that upkeep may have removed since the view was taken.
func withFreshViews(ctx context.Context, p *Partition, try func(*Partition) error) error {
	again, missing := p.Again, ""
	for views := 0; ; views++ {
		err := try(p)
		object, named := errors.AsType[*ObjectError](err)
		switch {
		case again == nil:
			return err
		case named && errors.Is(err, remote.ErrNotFound) && object.Key != missing:
			missing = object.Key
		case !errors.Is(err, hot.ErrGone) || views > 0:
			return err
		}
		fresh, ok := again(ctx, p.ID)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if !ok || views == maxFreshViews {
			return fmt.Errorf("partition %s has changed under a read: %w", p.ID, hot.ErrGone)
		}
		p = &fresh
	}
}

func (p *Partition) gone(offset int64) error {
	return fmt.Errorf("offset %d of partition %s: %w", offset, p.ID, hot.ErrGone)
}

func (r *Reader) read(ctx context.Context, p *Partition, req Request) (Records, error) {
	if req.Offset < p.Start {
		return Records{}, p.gone(req.Offset)
	}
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
