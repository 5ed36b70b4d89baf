package limit

import (
	"container/list"
	"sync"
)

// Gate bounds connections. When it is full, a new one takes the place of the one that has been a stranger longest.
type Gate struct {
	limit int

	mu        sync.Mutex
	count     int
	strangers list.List
}

// NewGate returns a gate for this many connections.
func NewGate(limit int) *Gate { return &Gate{limit: limit} }

// Ticket is a connection's place.
type Ticket struct {
	gate   *Gate
	hangUp func()
	// stranger is nil while the connection keeps its place.
	stranger *list.Element
	left     bool
}

// Enter lets a connection in as a stranger. With no place to be had it returns nil. HangUp must end all work for it.
func (g *Gate) Enter(hangUp func()) *Ticket {
	g.mu.Lock()
	defer g.mu.Unlock()
	if oldest := g.strangers.Front(); g.count >= g.limit {
		if oldest == nil {
			return nil
		}
		t := oldest.Value.(*Ticket)
		t.leave()
		t.hangUp()
	}
	t := &Ticket{gate: g, hangUp: hangUp}
	g.count, t.stranger = g.count+1, g.strangers.PushBack(t)
	return t
}

// Keep says whether the connection keeps its place, or is a stranger from now on.
func (t *Ticket) Keep(keep bool) {
	t.gate.mu.Lock()
	defer t.gate.mu.Unlock()
	if t.forget(); !keep && !t.left {
		t.stranger = t.gate.strangers.PushBack(t)
	}
}

// Leave gives the place up.
func (t *Ticket) Leave() {
	t.gate.mu.Lock()
	defer t.gate.mu.Unlock()
	t.leave()
}

func (t *Ticket) forget() {
	if t.stranger != nil {
		t.gate.strangers.Remove(t.stranger)
		t.stranger = nil
	}
}

func (t *Ticket) leave() {
	if t.forget(); !t.left {
		t.left, t.gate.count = true, t.gate.count-1
	}
}
