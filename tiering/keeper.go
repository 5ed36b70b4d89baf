package tiering

import (
	"slices"
	"time"
)

const (
	// The most downloads, of scans and of other reads each, that wait for the disk. Waiting keeps no chunk in
	// memory, so a slow disk saves fewer and holds up no read.
	maxUnsaved = 512
	// After saving for a scan, the disk rests this many times as long. The logs need it more.
	restFactor = 4
	// The caches are swept this many times in each MaxAge, within these bounds.
	sweepsPerAge     = 8
	minSweepInterval = time.Millisecond
	maxSweepInterval = 5 * time.Second
	// What a scan has read stays in memory this long, for other scans close behind it.
	spentLife = time.Minute
)

func (c *cache) offer(chunks []*chunk, scan bool) {
	queue := c.unsaved
	if scan {
		queue = c.unsavedScans
	}
	if len(chunks) > 0 && c.disk.opts.CacheSize > 0 {
		select {
		case queue <- chunks:
		default:
		}
	}
}

// keep saves downloads and expires old ones, until the cache closes.
func (c *cache) keep(maxAge time.Duration) {
	interval := maxSweepInterval
	if maxAge > 0 {
		interval = min(max(maxAge/sweepsPerAge, minSweepInterval), maxSweepInterval)
	}
	sweeps := time.NewTicker(interval)
	defer sweeps.Stop()
	var rested <-chan time.Time
	for {
		scans := c.unsavedScans
		if len(c.unsaved) > 0 || rested != nil {
			scans = nil
		}
		select {
		case <-c.ctx.Done():
			return
		case chunks := <-c.unsaved:
			c.save(chunks, false)
		case chunks := <-scans:
			began := time.Now()
			c.save(chunks, true)
			rested = time.After(restFactor * time.Since(began))
		case <-rested:
			rested = nil
		case <-sweeps.C:
			// One interval is for the wait until the next sweep, and one for a chunk's wait for the disk.
			var cutoff time.Time
			if maxAge > 0 {
				cutoff = time.Now().Add(2*interval - maxAge)
			}
			c.sweep(cutoff)
			c.disk.sweep(cutoff)
		}
	}
}

func (c *cache) save(chunks []*chunk, scan bool) {
	c.mu.Lock()
	chunks = slices.DeleteFunc(chunks, func(saved *chunk) bool { return saved.shelf == nil })
	for _, saved := range chunks {
		saved.refs++
	}
	c.mu.Unlock()
	for _, saved := range chunks {
		if c.ctx.Err() == nil {
			c.disk.write(saved.key, saved.buf.B[:saved.key.room()], scan)
		}
		c.unpin(saved, false, access{})
	}
}

func (c *cache) sweep(cutoff time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	spentCutoff := time.Now().Add(-spentLife)
	for _, held := range c.chunks {
		if held.shelf != nil && held.arrived.Before(cutoff) || held.shelf == &c.spent && held.arrived.Before(spentCutoff) {
			c.evict(held)
		}
	}
}
