package buffer

import (
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// sync.Pool keeps a spare for each processor and each size, which for segments adds up to hundreds of MiB.
	minLarge = 10 << 20
	maxIdle  = 30 * time.Second
	// The kernel pins a direct write's buffer page by page, so huge pages make that cheaper.
	hugePage = 2 << 20
)

// largePool holds no more large buffers than were once in use at the same time.
type largePool struct {
	mu   sync.Mutex
	idle []idleBuffer // smallest first
}

type idleBuffer struct {
	*Buffer
	since time.Time
}

var large largePool

func init() { large.sweep(0) }

func (p *largePool) search(size int) int {
	i, _ := slices.BinarySearchFunc(p.idle, size, func(b idleBuffer, size int) int { return len(b.full) - size })
	return i
}

// get takes the smallest buffer that fits. If none does, it drops one to make up for the new one.
func (p *largePool) get(size int) (b *Buffer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := p.search(size)
	if i < len(p.idle) {
		b = p.idle[i].Buffer
	} else if i--; i < 0 {
		return nil
	}
	p.idle = slices.Delete(p.idle, i, i+1)
	return b
}

func (p *largePool) put(b *Buffer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = slices.Insert(p.idle, p.search(len(b.full)), idleBuffer{b, time.Now()})
}

// sweep drops buffers that have lain idle, and runs again after the next garbage collection.
func (p *largePool) sweep(int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = slices.DeleteFunc(p.idle, func(b idleBuffer) bool { return time.Since(b.since) > maxIdle })
	runtime.AddCleanup(new(Buffer), p.sweep, 0)
}
