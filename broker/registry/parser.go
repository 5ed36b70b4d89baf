package registry

import (
	"container/list"
	"context"
	"sync"
	"time"

	"shadowlog/internal/schema"
	"shadowlog/internal/schema/formats"
)

const (
	// A cache's size is in bytes of memory: those of each schema, and entryCost.
	storedCache  = 64 << 20
	offeredCache = 8 << 20
	entryCost    = 1 << 10

	workers = 2
	// maxCandidates is how many requests may hold a schema that they offer, while they wait for a worker.
	maxCandidates = 4
	workPatience  = 10 * time.Second
)

// parser bounds the work on schemas that runs at once, and keeps those that were last used.
type parser struct {
	busy turns

	mu      sync.Mutex
	entries map[digest]*list.Element
	order   list.List // of *entry, the last used first
	room    int
}

type entry struct {
	digest digest
	parsed schema.Schema
	cost   int
}

func newParser(room int) *parser {
	return &parser{busy: make(turns, workers), entries: map[digest]*list.Element{}, room: room}
}

func (p *parser) work(ctx context.Context, job func()) error { return p.busy.run(ctx, job) }

// turns lets as many jobs run at once as it has room for.
type turns chan struct{}

// run runs a job when its turn comes.
func (t turns) run(ctx context.Context, job func()) error {
	ctx, cancel := context.WithTimeout(ctx, workPatience)
	defer cancel()
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case t <- struct{}{}:
		defer func() { <-t }()
		job()
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *parser) parse(ctx context.Context, s source) (parsed schema.Schema, _ error) {
	if parsed = p.cached(s.digest); parsed != nil {
		return parsed, nil
	}
	var invalid error
	err := p.work(ctx, func() {
		if parsed = p.cached(s.digest); parsed != nil {
			return
		} else if parsed, invalid = formats.Parse(s.kind, *s.Source); invalid == nil {
			p.keep(&entry{s.digest, parsed, parsed.Size() + entryCost})
		}
	})
	if invalid != nil {
		return nil, fail(codeBadSchema, "Invalid schema: %.2000s", invalid)
	}
	return parsed, err
}

func (p *parser) cached(d digest) schema.Schema {
	p.mu.Lock()
	defer p.mu.Unlock()
	found := p.entries[d]
	if found == nil {
		return nil
	}
	p.order.MoveToFront(found)
	return found.Value.(*entry).parsed
}

func (p *parser) keep(e *entry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.entries[e.digest] != nil {
		return
	}
	p.entries[e.digest], p.room = p.order.PushFront(e), p.room-e.cost
	for p.room < 0 && p.order.Len() > 1 {
		oldest := p.order.Remove(p.order.Back()).(*entry)
		delete(p.entries, oldest.digest)
		p.room += oldest.cost
	}
}
