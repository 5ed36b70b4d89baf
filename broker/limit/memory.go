// Package limit bounds what clients can make a node hold: memory and connections. When either runs out, those who
// hold some and make no use of it are dropped, so that the others go on.
//
// It starts no goroutine. A timer runs only while memory is short.
package limit

import (
	"container/list"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Allowance is what a party holds without asking. It counts as part of a connection's cost.
	Allowance = 16 << 10
)

// Memory is the bytes that requests and replies may take, over all connections.
type Memory struct {
	size    int64
	epoch   time.Time
	used    atomic.Int64
	waiting atomic.Int32
	reaping atomic.Bool

	mu sync.Mutex
	// queues has the waiters by the size of their requests, the smallest first.
	queues  [len(classes) + 1]list.List
	parties map[*Party]struct{}
	// jammed means that most of the memory waits for clients, and not for the node.
	jammed bool
}

// NewMemory returns a budget of this many bytes.
func NewMemory(size int64) *Memory {
	return &Memory{size: size, epoch: time.Now(), parties: map[*Party]struct{}{}}
}

// Used is the bytes that are held, beyond the allowances.
func (m *Memory) Used() int64 { return m.used.Load() }

// Largest is the most that one request should take.
func (m *Memory) Largest() int64 { return m.size / 2 }

// Tight reports whether those who can make do with less should.
func (m *Memory) Tight() bool { return m.used.Load() > m.size/2 }

// Side is one of a party's two goroutines.
type Side int

// The sides.
const (
	Reading Side = iota
	Answering
)

// Party is one connection.
type Party struct {
	memory *Memory
	evict  func()
	held   atomic.Int64
	// due is when each side will have waited too long for the client, or 0.
	due     [2]atomic.Int64
	evicted bool
}

// Join returns a party that must Leave. Evict must not block, and must lead to its memory being given back.
func (m *Memory) Join(evict func()) *Party {
	p := &Party{memory: m, evict: evict}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.parties[p] = struct{}{}
	return p
}

// Leave ends a party. What it still holds may be given back later.
func (p *Party) Leave() {
	p.memory.mu.Lock()
	defer p.memory.mu.Unlock()
	delete(p.memory.parties, p)
}

// Await says that a side now depends on the client. Once patience has passed, a shortage evicts the party.
func (p *Party) Await(side Side, patience time.Duration) {
	p.due[side].Store(int64(time.Since(p.memory.epoch) + patience))
}

// Resume ends Await.
func (p *Party) Resume(side Side) { p.due[side].Store(0) }

func counted(held int64) int64 { return max(0, held-Allowance) }

func (p *Party) add(n int64) (used int64, changed bool) {
	held := p.held.Add(n)
	if n = counted(held) - counted(held-n); n == 0 {
		return 0, false
	}
	return p.memory.used.Add(n), true
}

// Add counts memory that is in use already, or with a negative number gives some back. It never waits.
func (p *Party) Add(n int64) {
	m := p.memory
	switch used, changed := p.add(n); {
	case changed && n > 0 && used > m.size:
		m.scheduleReap()
	case changed && n < 0 && m.waiting.Load() > 0:
		m.mu.Lock()
		defer m.mu.Unlock()
		m.serve()
	}
}
