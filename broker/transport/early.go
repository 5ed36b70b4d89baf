package transport

import (
	"slices"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"shadowlog/broker/raftlog"
)

// Early is the appends that left before the leader had stored their entries.
type Early []*heldAnswer

// heldAnswer keeps a follower's answer back until the leader's own write has ended. Nothing that the leader knows of
// a follower is then ahead of its own log.
type heldAnswer struct {
	done func(answer, error)
	// arrivals counts the answer and the end of the write. The second delivers.
	arrivals          atomic.Int32
	answer            answer
	failure, unstored error
}

func (h *heldAnswer) answered(a answer, err error) {
	h.answer, h.failure = a, err
	h.arrive()
}

func (h *heldAnswer) arrive() {
	switch {
	case h.arrivals.Add(1) == 1:
	case h.unstored != nil:
		h.done(answer{}, h.unstored)
	default:
		h.done(h.answer, h.failure)
	}
}

// Stored must be called once, with the outcome of the leader's write, before Raft hears of that.
func (held Early) Stored(err error) {
	for _, h := range held {
		h.unstored = err
		h.arrive()
	}
}

// SendEarly sends the commands that the leader is about to write to each follower that has been sent all before them, so
// that their syncs overlap with its own. Raft alone would send them after its sync. It never waits, and leaves to Raft
// whatever cannot go at once.
func (e *Endpoint) SendEarly(entries []*raft.Log, lend raftlog.Lender) (held Early) {
	if e.followerCount.Load() == 0 || slices.ContainsFunc(entries, func(l *raft.Log) bool { return l.Type != raft.LogCommand }) {
		return nil
	}
	var ready []*pipeline
	e.mu.Lock()
	for _, f := range e.followers {
		if f.pipeline != nil && f.term == entries[0].Term && !f.doubted {
			ready = append(ready, f.pipeline)
		}
	}
	e.mu.Unlock()
	for _, p := range ready {
		if p.sending.TryLock() {
			held = append(held, p.sendEarly(entries, lend)...)
			p.sending.Unlock()
		}
	}
	return held
}

// sendEarly needs sending.
func (p *pipeline) sendEarly(entries []*raft.Log, lend raftlog.Lender) (held Early) {
	e, first := p.endpoint, entries[0].Index
	describe := func(index uint64) (raftlog.Entry, bool) {
		l := entries[index-first]
		return raftlog.Entry{Term: l.Term, Type: l.Type, Size: len(l.Data)}, true
	}
	borrow := func(index, _ uint64) (raftlog.Loan, error) { return lend(int(index - first)), nil }
	if p.follower == nil || p.sent.index+1 != first {
		return nil
	}
	for last := entries[len(entries)-1].Index; p.sent.index < last; {
		m, size, _ := e.plan(p.follower, p.sent, last, describe) // describe finds every entry
		if fits, err := p.tryReserve(size); !fits || err != nil {
			break
		}
		release, err := e.load(m, borrow)
		if err != nil {
			break
		}
		h := &heldAnswer{done: p.expect(m, size)}
		if held = append(held, h); p.transmit(m, release, h.answered) != nil {
			break
		}
	}
	return held
}
