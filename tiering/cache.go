package tiering

import (
	"container/list"
	"context"
	"io"
	"sync"

	"golang.org/x/sync/semaphore"

	"shadowlog/internal/buffer"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

const (
	// Objects are cached in aligned pages, so that small partitions that share a segment share a request too.
	pageSize    = 256 << 10
	maxDownload = 4 << 20
	// Each download takes at least this share of the budget, which so bounds connections as well.
	maxConnections = 64
)

// object is a segment in a bucket. Its ID is unique across buckets.
type object struct {
	store remote.Store
	id    shadowindex.SegmentID
	size  int64
}

type pageKey struct {
	segment shadowindex.SegmentID
	pos     int64
}

// page is in memory, or on its way there. buf and err are set before ready is closed.
type page struct {
	key   pageKey
	ready chan struct{}
	buf   *buffer.Buffer
	err   error
	// refs counts its readers, its download, and its place in cache.pages.
	refs int
	used *list.Element
}

// cache gives bytes of objects from memory, then disk, then the bucket. Readers of a page share its download.
// It does not know whether bytes are right: callers verify them.
type cache struct {
	opts        Options
	disk        *diskCache
	downloading *semaphore.Weighted
	ctx         context.Context // of downloads, which outlive the reads that start them
	stop        context.CancelFunc
	running     sync.WaitGroup

	mu    sync.Mutex
	pages map[pageKey]*page
	used  list.List // of downloaded pages, most recently used first
	bytes int64
}

func newCache(opts Options) (*cache, error) {
	disk, err := openDiskCache(opts)
	if err != nil {
		return nil, err
	}
	c := &cache{opts: opts, disk: disk, downloading: semaphore.NewWeighted(opts.Memory), pages: map[pageKey]*page{}}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c, nil
}

func (c *cache) close() error {
	c.stop()
	c.running.Wait()
	return c.disk.close()
}

func (c *cache) capacity() int64 { return max(c.opts.Memory, c.opts.CacheSize) }

func pageStart(pos int64) int64 { return pos / pageSize * pageSize }

// read fills dst from the object's byte pos on.
func (c *cache) read(ctx context.Context, o object, pos int64, dst []byte) error {
	for end := pos + int64(len(dst)); pos < end; {
		key := pageKey{o.id, pageStart(pos)}
		part := dst[:min(end, key.pos+pageSize)-pos]
		if p := c.pin(key); p != nil {
			if err := c.copyFrom(ctx, p, pos-key.pos, part); err != nil {
				return err
			}
		} else if !c.disk.read(key, pos-key.pos, part) {
			p, err := c.demand(ctx, o, key.pos, end)
			if p != nil {
				err = c.copyFrom(ctx, p, pos-key.pos, part)
			} else if err == nil {
				continue // another reader got the page while this one waited
			}
			if err != nil {
				return err
			}
		}
		pos, dst = pos+int64(len(part)), dst[len(part):]
	}
	return nil
}

func (c *cache) pin(key pageKey) *page {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.pages[key]
	if p != nil {
		if p.refs++; p.used != nil {
			c.used.MoveToFront(p.used)
		}
	}
	return p
}

// copyFrom waits for a pinned page, and unpins it.
func (c *cache) copyFrom(ctx context.Context, p *page, off int64, dst []byte) error {
	defer c.unpin(p)
	select {
	case <-p.ready:
	default:
		select {
		case <-p.ready:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if p.err == nil {
		copy(dst, p.buf.B[off:])
	}
	return p.err
}

func (c *cache) unpin(p *page) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p.unref()
}

func (p *page) unref() {
	if p.refs--; p.refs == 0 {
		p.buf.Release()
	}
}

// evict needs mu.
func (c *cache) evict(p *page) {
	if p.used != nil {
		c.used.Remove(p.used)
		p.used, c.bytes = nil, c.bytes-int64(cap(p.buf.B))
	}
	delete(c.pages, p.key)
	p.unref()
}

// forget drops the downloaded pages of a range.
func (c *cache) forget(o object, from, to int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for pos := pageStart(from); pos < to; pos += pageSize {
		if p := c.pages[pageKey{o.id, pos}]; p != nil && p.used != nil {
			c.evict(p)
		}
		c.disk.forget(pageKey{o.id, pos})
	}
}

// has reports whether a range can be read without waiting for the bucket.
func (c *cache) has(o object, from, to int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for pos := pageStart(from); pos < to; pos += pageSize {
		if p := c.pages[pageKey{o.id, pos}]; (p == nil || p.used == nil) && !c.disk.has(pageKey{o.id, pos}) {
			return false
		}
	}
	return true
}

// missing returns the end of the absent pages that start at from, within one download. It needs mu.
func (c *cache) missing(o object, from, to int64) (end int64) {
	for end = from; end < min(to, from+maxDownload); end += pageSize {
		if key := (pageKey{o.id, end}); c.pages[key] != nil || c.disk.has(key) {
			break
		}
	}
	return end
}

func (c *cache) weight(bytes int64) int64 {
	return min(max(bytes, c.opts.Memory/maxConnections), c.opts.Memory)
}

// prefetch starts the downloads of a range, as far as the budget allows without waiting.
func (c *cache) prefetch(o object, from, to int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for pos := pageStart(from); pos < to && from < to; {
		end := c.missing(o, pos, to)
		if end > pos {
			weight := c.weight(end - pos)
			if !c.downloading.TryAcquire(weight) {
				return
			}
			c.start(o, pos, end, weight)
		}
		pos = max(end, pos+pageSize)
	}
}

// demand waits for its turn to download from a page on, and returns that page pinned. It returns nil if the page
// has meanwhile been asked for.
func (c *cache) demand(ctx context.Context, o object, from, to int64) (*page, error) {
	weight := c.weight(min(pageStart(to-1)+pageSize-from, maxDownload))
	if err := c.downloading.Acquire(ctx, weight); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	end := c.missing(o, from, to)
	if end == from {
		c.downloading.Release(weight)
		return nil, nil
	}
	first := c.start(o, from, end, weight)
	first.refs++
	return first, nil
}

// start needs mu, and takes over weight of the download budget. It returns the first page.
func (c *cache) start(o object, from, to, weight int64) *page {
	var pages []*page
	for pos := from; pos < to; pos += pageSize {
		p := &page{key: pageKey{o.id, pos}, ready: make(chan struct{}), refs: 2}
		c.pages[p.key], pages = p, append(pages, p)
	}
	c.running.Go(func() {
		defer c.downloading.Release(weight)
		c.download(o, pages, min(to, o.size)-from)
	})
	return pages[0]
}

// download hands each page to its readers as it arrives, and writes it to disk afterwards.
func (c *cache) download(o object, pages []*page, size int64) {
	ctx, cancel := remote.WithDeadline(c.ctx, size)
	defer cancel()
	body, err := o.store.Range(ctx, o.id.Key(), pages[0].key.pos, size)
	if err == nil {
		defer body.Close()
	}
	for _, p := range pages {
		if err == nil {
			p.buf = buffer.Get(int(min(pageSize, o.size-p.key.pos)))
			_, err = io.ReadFull(body, p.buf.B)
		}
		c.finish(p, err)
	}
	for _, p := range pages {
		if p.err == nil {
			c.disk.write(p.key, p.buf.B)
		}
		c.unpin(p)
	}
}

func (c *cache) finish(p *page, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p.err = err
	close(p.ready)
	if err != nil {
		c.evict(p)
		return
	}
	p.used, c.bytes = c.used.PushFront(p), c.bytes+int64(cap(p.buf.B))
	for c.bytes > c.opts.Memory {
		c.evict(c.used.Back().Value.(*page))
	}
}
