package tiering

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// Four requests and a table for each 31 MiB extent make 165 GETs a GiB.
	maxDownload = 8 << 20
	// The most downloads that reads wait for, and that run ahead of them.
	maxDemanded = 64
	maxAhead    = 128
	// A chunk that has waited this long for its reader gives way to a new one, since its scan may have stopped.
	abandonedAfter = time.Second
)

var errLeftDisk = errors.New("the disk cache has lost a chunk")

// access says how bytes are being read.
type access struct {
	// scan keeps them from displacing what other reads use.
	scan bool
	// skipDisk is for bytes that have failed their check once.
	skipDisk bool
}

// cache gives bytes of objects from memory, then disk, then the bucket. Readers of a chunk share its download.
// It does not know whether bytes are right: callers verify them.
type cache struct {
	budgets  budgets
	disk     *diskCache
	demanded *semaphore.Weighted
	hedges   hedges
	// Finished downloads wait here for the disk.
	unsaved, unsavedScans chan []*chunk

	ctx     context.Context // of downloads, which outlive the reads that start them
	stop    context.CancelFunc
	running sync.WaitGroup

	mu                  sync.Mutex
	chunks              map[chunkKey]*chunk
	unread, spent, kept shelf
	// The downloads that run ahead, and the bytes that they have yet to bring.
	ahead  int
	coming int64
}

func newCache(b budgets, disk *diskCache, maxAge time.Duration) *cache {
	c := &cache{
		budgets: b, disk: disk, demanded: semaphore.NewWeighted(b.demanded), chunks: map[chunkKey]*chunk{},
		hedges:  hedges{usual: firstGuess, credit: maxHedgeCredit},
		unsaved: make(chan []*chunk, maxUnsaved), unsavedScans: make(chan []*chunk, maxUnsaved),
	}
	c.hedges.quickest.Store(int64(firstGuess))
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.running.Go(func() { c.keep(maxAge) })
	return c
}

func (c *cache) close() error {
	c.stop()
	c.running.Wait()
	return c.disk.close()
}

// read fills dst from the object's byte pos on. After an error, the first n bytes are filled.
func (c *cache) read(ctx context.Context, o region, pos int64, dst []byte, how access) (n int, _ error) {
	if how.skipDisk {
		o.copies = nil // the copy may be what is damaged
	}
	for end := pos + int64(len(dst)); n < len(dst); {
		from := pos + int64(n)
		to := min(end, o.floor(from, chunkSize)+maxDownload)
		pinned, err := c.gather(ctx, o, from, to, how)
		if err != nil {
			return n, err
		}
		for key := range o.chunks(from, to) {
			at, source := pos+int64(n), pinned[0]
			part := dst[n:][:min(to, key.end())-at]
			if err == nil {
				if err = c.copyFrom(ctx, source, key, at-key.pos, part); err == nil {
					n += len(part)
				}
			}
			if pinned = pinned[1:]; source != nil {
				c.unpin(source, err == nil, how)
			}
		}
		if err != nil {
			return n, err
		}
	}
	return n, nil
}

// gather pins the chunks of a range, and asks for the absent ones in one request. Those on disk are nil.
func (c *cache) gather(ctx context.Context, o region, from, to int64, how access) ([]*chunk, error) {
	c.mu.Lock()
	if len(c.absent(o, from, to, how)) > 0 {
		c.mu.Unlock()
		size := o.floor(to-1, chunkSize) + chunkSize - o.floor(from, chunkSize)
		weight := min(max(size, c.budgets.demanded/maxDemanded), c.budgets.demanded)
		if err := c.demanded.Acquire(ctx, weight); err != nil {
			return nil, err
		}
		c.mu.Lock()
		if keys := c.absent(o, from, to, how); len(keys) > 0 {
			c.start(&download{region: o, scan: how.scan, weight: weight}, keys)
		} else {
			c.demanded.Release(weight) // another reader asked while this one waited
		}
	}
	defer c.mu.Unlock()
	pinned := make([]*chunk, 0, (to-from)/chunkSize+2)
	for key := range o.chunks(from, to) {
		found := c.chunks[key]
		if pinned = append(pinned, found); found != nil {
			found.refs++
		}
	}
	return pinned, nil
}

// absent needs mu.
func (c *cache) absent(o region, from, to int64, how access) (keys []chunkKey) {
	for key := range o.chunks(from, to) {
		if c.chunks[key] == nil && (how.skipDisk || !c.disk.has(key)) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (c *cache) copyFrom(ctx context.Context, source *chunk, key chunkKey, off int64, dst []byte) error {
	if source == nil {
		return c.disk.read(key, off, dst)
	}
	select {
	case <-source.ready:
	default:
		select {
		case <-source.ready:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if source.err == nil {
		copy(dst, source.buf.B[off:])
	}
	return source.err
}

func (c *cache) unpin(pinned *chunk, used bool, how access) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if used && pinned.shelf != nil && (!how.scan || pinned.shelf != &c.kept) {
		c.shelve(pinned, how.scan)
	}
	pinned.unref()
}

// shelve needs mu.
func (c *cache) shelve(used *chunk, scan bool) {
	if scan {
		c.spent.put(used)
	} else {
		c.kept.put(used)
	}
	c.trim()
}

// trim needs mu.
func (c *cache) trim() {
	for c.kept.bytes > c.budgets.kept {
		c.evict(c.kept.oldest())
	}
	// What was asked for ahead can exceed a budget that has shrunk since.
	for c.spent.bytes > max(0, c.budgets.spent+c.aheadBudget()-c.unread.bytes-c.coming) {
		c.evict(c.spent.oldest())
	}
}

// evict needs mu.
func (c *cache) evict(old *chunk) {
	old.unshelve()
	delete(c.chunks, old.key)
	old.unref()
}

// forget drops the chunks of a range, except those still on their way.
func (c *cache) forget(o region, from, to int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range o.chunks(from, to) {
		if found := c.chunks[key]; found != nil && found.shelf != nil {
			c.evict(found)
		}
		c.disk.forget(key)
	}
}

// has reports whether a region can be read without waiting for the bucket.
func (c *cache) has(o region) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range o.chunks(o.from, o.to) {
		if found := c.chunks[key]; found != nil && found.shelf == nil || found == nil && !c.disk.has(key) {
			return false
		}
	}
	return true
}

// prefetch starts the downloads of a range, and reports whether the budget allowed them all.
func (c *cache) prefetch(o region, from, to int64, how access) bool {
	for from < to {
		end := min(to, o.floor(from, maxDownload)+maxDownload)
		if !c.prefetchOne(o, from, end, how) {
			return false
		}
		from = end
	}
	return true
}

func (c *cache) prefetchOne(o region, from, to int64, how access) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A scan asks for the same ranges many times. A hole between two ends that are there is left to its reader.
	if c.chunks[o.chunkAt(from)] != nil && c.chunks[o.chunkAt(to-1)] != nil {
		return true
	}
	keys := c.absent(o, from, to, how)
	if len(keys) == 0 {
		return true
	}
	if c.ahead == maxAhead {
		return false
	}
	var need int64
	for _, key := range keys {
		need += key.room()
	}
	for c.unread.bytes+c.coming+need > c.aheadBudget() {
		if c.unread.bytes == 0 || time.Since(c.unread.oldest().arrived) < abandonedAfter {
			return false
		}
		c.evict(c.unread.oldest())
	}
	c.ahead, c.coming = c.ahead+1, c.coming+need
	c.trim()
	c.start(&download{region: o, scan: how.scan}, keys)
	return true
}
