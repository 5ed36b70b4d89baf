package buffer

import (
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// sync.Pool keeps spares for each processor and each size, so the peaks of all uses would add up.
	minLarge = 64 << 10
	// A buffer that has lain idle this long gives way to a new one of another size. Dropping younger ones would have the
	// sizes of one load take turns at being paged in.
	staleAfter = 500 * time.Millisecond
	// A buffer this many classes too large is better than a new one.
	nearClasses = stepsPerDoubling
	// Caches keep smaller ones for long and count them by their length, so those get their own size.
	minNear = 256 << 10
	maxIdle = 30 * time.Second
	// The kernel pins a direct write's buffer page by page, so huge pages make that cheaper.
	hugePage = 2 << 20
)

// largePool holds, with the buffers in use, little more than the busiest moment has needed.
type largePool struct {
	mu    sync.Mutex
	idle  [classes][]idleBuffer // oldest first
	bytes int
}

type idleBuffer struct {
	*Buffer
	since time.Duration // from origin
}

var (
	large  largePool
	origin = time.Now()
)

func init() { large.sweep(0) }

// get returns nil if no buffer fits. It has then given up stale bytes to make up for the new one.
func (p *largePool) get(class, size int) *Buffer {
	var dropped []*Buffer
	largest := class
	if size >= minNear {
		largest = min(class+nearClasses, classes-1)
	}
	p.mu.Lock()
	for c := class; c <= largest; c++ {
		if last := len(p.idle[c]) - 1; last >= 0 {
			defer p.mu.Unlock()
			return p.take(c, last)
		}
	}
	for goal := max(p.bytes-size, 0); p.bytes > goal; {
		oldest := p.oldest()
		if time.Since(origin)-p.idle[oldest][0].since < staleAfter {
			break
		}
		dropped = append(dropped, p.take(oldest, 0))
	}
	p.mu.Unlock()
	discard(dropped)
	return nil
}

// oldest returns the class of the buffer that has lain idle longest. It needs mu, and one such buffer.
func (p *largePool) oldest() int {
	class := -1
	for c, list := range &p.idle {
		if len(list) > 0 && (class < 0 || list[0].since < p.idle[class][0].since) {
			class = c
		}
	}
	return class
}

// take needs mu.
func (p *largePool) take(class, i int) *Buffer {
	b := p.idle[class][i].Buffer
	p.idle[class], p.bytes = slices.Delete(p.idle[class], i, i+1), p.bytes-len(b.full)
	return b
}

func (p *largePool) put(class int, b *Buffer) {
	now := time.Since(origin)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle[class], p.bytes = append(p.idle[class], idleBuffer{b, now}), p.bytes+len(b.full)
}

// discard gives pages back at once. The collector would keep them until its next cycle, and the runtime for longer.
func discard(buffers []*Buffer) {
	for _, b := range buffers {
		releasePages(b.full)
	}
}

// sweep drops buffers that have lain idle, and runs again after the next garbage collection.
func (p *largePool) sweep(int) {
	var dropped []*Buffer
	p.mu.Lock()
	for class := range &p.idle {
		for len(p.idle[class]) > 0 && time.Since(origin)-p.idle[class][0].since > maxIdle {
			dropped = append(dropped, p.take(class, 0))
		}
	}
	p.mu.Unlock()
	discard(dropped)
	runtime.AddCleanup(new(Buffer), p.sweep, 0)
}
