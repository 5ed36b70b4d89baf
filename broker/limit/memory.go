// Package limit bounds what clients can make a node hold: memory and connections. When either runs out, those who
// hold some and make no use of it are dropped, so that the others go on.
//
// It starts no goroutine. A timer runs only while memory is short.
package limit

import (
	"cmp"
	"container/list"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// Allowance is what a party holds without asking. It counts as part of a connection's cost.
	Allowance = 16 << 10
	reapEvery = 50 * time.Millisecond
)

// Memory is the bytes that requests and replies may take, over all connections.
type Memory struct {
	size    int64
	epoch   time.Time
	used    atomic.Int64
	waiting atomic.Int32
	reaping atomic.Bool

	mu      sync.Mutex
	queue   list.List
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

type waiter struct {
	party *Party
	bytes int64
	since time.Time
	given chan struct{}
}

func (m *Memory) fits(n int64) bool { return m.used.Load()+min(n, m.Largest()) <= m.size }

// Take waits until n more bytes fit.
func (p *Party) Take(ctx context.Context, n int64) error {
	m := p.memory
	if p.held.Load()+n <= Allowance || m.waiting.Load() == 0 && m.fits(n) {
		p.Add(n)
		return nil
	}
	w := &waiter{p, n, time.Now(), make(chan struct{})}
	m.mu.Lock()
	m.waiting.Add(1)
	place := m.queue.PushBack(w)
	m.serve()
	m.mu.Unlock()
	m.scheduleReap()
	select {
	case <-w.given:
		return nil
	case <-ctx.Done():
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	select {
	case <-w.given:
		return nil
	default:
		m.queue.Remove(place)
		m.waiting.Add(-1)
		m.serve()
		return context.Cause(ctx)
	}
}

// serve goes in order of arrival, except in a jam. Then a client that works would wait behind all those that do not.
func (m *Memory) serve() {
	for m.queue.Len() > 0 {
		next := m.queue.Front()
		if m.jammed {
			next = m.queue.Back()
		}
		w := next.Value.(*waiter)
		if !m.fits(w.bytes) {
			return
		}
		m.queue.Remove(next)
		m.waiting.Add(-1)
		w.party.add(w.bytes)
		close(w.given)
	}
}

func (m *Memory) scheduleReap() {
	if m.reaping.CompareAndSwap(false, true) {
		time.AfterFunc(reapEvery, m.reap)
	}
}

// deadlockPatience is how long a party may hold some memory and wait for more, in a jam.
const deadlockPatience = time.Second

// reap evicts as many as the shortage calls for, those that hold most first.
func (m *Memory) reap() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reaping.Store(false)
	short, waitedFor := m.used.Load()-m.size, map[*Party]time.Duration{}
	// Far over the budget there is no time for patience.
	urgent := short > m.size/4
	for place := m.queue.Front(); place != nil; place = place.Next() {
		w := place.Value.(*waiter)
		short, waitedFor[w.party] = short+min(w.bytes, m.Largest()), time.Since(w.since)
	}
	if short <= 0 {
		m.jammed = false
		m.serve()
		return
	}
	type holder struct {
		*Party
		bytes int64
	}
	var overdue, deadlocked []holder
	now, idle := int64(time.Since(m.epoch)), int64(0)
	for p := range m.parties {
		h, reading, answering := holder{p, counted(p.held.Load())}, p.due[Reading].Load(), p.due[Answering].Load()
		waited, waits := waitedFor[p]
		switch isOverdue := func(due int64) bool { return due != 0 && (urgent || due <= now) }; {
		case h.bytes == 0 || reading == 0 && answering == 0 && !waits:
			continue
		case p.evicted:
			short -= h.bytes
		case isOverdue(reading) || isOverdue(answering):
			overdue = append(overdue, h)
		case waited > deadlockPatience:
			deadlocked = append(deadlocked, h)
		}
		idle += h.bytes
	}
	if m.jammed = idle > m.size/2; m.jammed {
		overdue = append(overdue, deadlocked...)
	}
	slices.SortFunc(overdue, func(a, b holder) int { return cmp.Compare(b.bytes, a.bytes) })
	for _, h := range overdue {
		if short > 0 {
			h.evicted, short = true, short-h.bytes
			h.evict()
		}
	}
	m.serve()
	m.scheduleReap()
}
