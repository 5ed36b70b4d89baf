// Package group coordinates consumer groups, with the classic protocol and that of KIP-848, and keeps their offsets.
//
// Offsets are read from the journal's table and have no other copy. Members are in memory. A request changes them and
// queues its records under one lock, then waits outside it until those and all earlier records are durable. A write
// that fails ends the tenure, so no answer rests on a change that the next coordinator will not find.
//
// Each group has one timer, for its earliest deadline. A Coordinator's Run stops them, and removes what has expired.
package group

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/semaphore"

	"shadowlog/broker/access"
	"shadowlog/broker/coordinator"
	"shadowlog/broker/directory"
	"shadowlog/internal/batch"
	"shadowlog/internal/wake"
)

// Catalog is what a coordinator needs to know of topics.
type Catalog interface {
	// Topics returns the same pointer until something changes. It may be behind.
	Topics() *directory.Topics
	// Refresh returns once Topics has every change that was made before the call.
	Refresh(ctx context.Context) error
}

// Client is where a request came from.
type Client struct {
	ID, Host string
	// Caller is not stored, so it is zero from a coordinator's start to the member's next heartbeat.
	Caller access.Caller
}

// Coordinator has the groups of one internal partition. Its errors wrap Kafka's.
type Coordinator struct {
	journal coordinator.Journal
	catalog Catalog
	logger  *slog.Logger
	// topicGone rings when a topic may have been deleted. over is closed when the tenure has ended.
	topicGone wake.Bell
	over      chan struct{}
	// advancing is held from the look at a transform's offsets until their write is in the table.
	advancing *semaphore.Weighted

	mu     sync.Mutex
	groups map[string]group
	// weight is the sum of the groups' weights.
	weight int
	// queued is what the holder of mu has changed. It is written as one batch.
	queued []batch.Pair
	// last is the newest write outside a transaction, and lastPending the newest inside one.
	last, lastPending coordinator.Write
}

func written(context.Context) error { return nil }

// Load starts from a journal's table. Each member gets a whole session in which to find its new coordinator.
func Load(j coordinator.Journal, catalog Catalog, logger *slog.Logger) (*Coordinator, error) {
	c := &Coordinator{
		journal: j, catalog: catalog, logger: logger, topicGone: wake.NewBell(), over: make(chan struct{}),
		advancing: semaphore.NewWeighted(1), groups: map[string]group{}, last: written, lastPending: written,
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.load(j.Table()); err != nil {
		c.end()
		return nil, err
	}
	return c, nil
}

// Run implements coordinator.Machine.
func (c *Coordinator) Run(tenure context.Context) {
	for periodic := false; tenure.Err() == nil; {
		c.sweep(tenure, periodic)
		select {
		case <-c.topicGone:
			periodic = false
		case <-wake.Tick(RetentionCheckInterval):
			periodic = true
		case <-tenure.Done():
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.end()
}

func (c *Coordinator) end() {
	close(c.over)
	for _, g := range c.groups {
		g.common().stopTimer()
	}
}

// locked runs change, and writes what it has queued. It returns the write that an answer must wait for.
func (c *Coordinator) locked(change func() error) (coordinator.Write, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case <-c.over:
		return written, coordinator.ErrMoved
	default:
	}
	err := change()
	c.flush()
	return c.last, err
}

func (c *Coordinator) queue(key, value []byte) {
	c.queued = append(c.queued, batch.Pair{Key: key, Value: value})
}

func (c *Coordinator) flush() {
	if len(c.queued) > 0 {
		c.last, c.queued = c.journal.Append(c.queued), nil
	}
}

// act is locked, and the wait. A refusal is confirmed, or a deposed coordinator could make a member give up its place.
func (c *Coordinator) act(ctx context.Context, change func() error) error {
	write, err := c.locked(change)
	routine := err == nil || errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.MemberIDRequired)
	if write(ctx) != nil || !routine && c.journal.Confirm(ctx) != nil {
		return coordinator.ErrMoved
	}
	return err
}

// confirmed is act for an answer that must be current even if it writes nothing.
func (c *Coordinator) confirmed(ctx context.Context, look func() error) error {
	if err := c.act(ctx, look); err != nil {
		return err
	}
	return c.journal.Confirm(ctx)
}

// outcome answers a request that had to wait for other members.
type outcome[R any] struct {
	reply R
	err   error
}

// waiter is such a request, or nil. It has room for its one outcome.
type waiter[R any] chan outcome[R]

func (w *waiter[R]) answer(reply R, err error) {
	if *w != nil {
		*w <- outcome[R]{reply, err}
		*w = nil
	}
}

func (w *waiter[R]) fail(err error) {
	var none R
	w.answer(none, err)
}

// await runs begin, which must fail or see to it that its waiter is answered.
func await[R any](ctx context.Context, c *Coordinator, begin func(waiter[R]) error) (none R, _ error) {
	w := make(waiter[R], 1)
	if err := c.act(ctx, func() error { return begin(w) }); err != nil {
		return none, err
	}
	select {
	case o := <-w:
		if err := c.act(ctx, func() error { return o.err }); err != nil {
			return none, err
		}
		return o.reply, nil
	case <-c.over:
	case <-ctx.Done():
	}
	return none, coordinator.ErrMoved
}

// refusal is Kafka's code, and a message that clients show beside their own words for it.
type refusal struct {
	code  *kerr.Error
	cause string
}

func (r refusal) Error() string { return r.cause }
func (r refusal) Unwrap() error { return r.code }

func refuse(code *kerr.Error, cause string) error { return refusal{code, cause} }
