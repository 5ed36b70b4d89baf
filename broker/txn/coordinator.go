// Package txn coordinates transactions.
//
// A transactional ID's whole state is one row of an internal partition. A request holds its ID, reads the row, writes
// the next and waits until that is durable. So nothing is answered, and no marker is sent, from memory alone.
//
// Markers may be sent any number of times, by any coordinator and however late: a partition takes each decision once.
//
// A Coordinator's Run owns the goroutines that send markers and abort what has timed out.
package txn

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker/coordinator"
	"shadowlog/internal/batch"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
)

const (
	// MaxTimeout is the longest that a transaction may ask to stay open, as in Kafka.
	MaxTimeout = 15 * time.Minute
	// IDExpiry is how long an unused transactional ID is remembered, as in Kafka.
	IDExpiry = 7 * 24 * time.Hour
	// A request waits this long for the markers of the transaction before. Clients would back off for longer than they take.
	holdWait      = 2 * time.Second
	timeoutsEvery = 250 * time.Millisecond
	expiryEvery   = time.Hour
)

var errBusy = fmt.Errorf("%w: the last transaction is still being ended", kerr.ConcurrentTransactions)

// Cluster is what a coordinator needs of the rest.
type Cluster interface {
	NewProducerID(ctx context.Context) (int64, error)
	// FirstProducerID is above every ID from before the last restore.
	FirstProducerID() int64
	// Mark returns once each partition has the marker or is deleted, or with an error when ctx ends.
	Mark(ctx context.Context, m batch.Marker, d shadowindex.Decision, partitions []shadowindex.PartitionID) error
}

// Coordinator has the transactional IDs of one internal partition.
type Coordinator struct {
	journal coordinator.Journal
	cluster Cluster
	logger  *slog.Logger
	// released fires when an ID is let go, and work rings when due has something new for Run.
	released wake.Signal
	work     wake.Bell

	mu   sync.Mutex
	held map[string]bool
	// due has the time at which Run must act, for each ID with a transaction that is not complete.
	due map[string]int64
	// committing has the IDs whose commit may be durable while a partition lacks its marker. None is added while paused.
	committing map[string]bool
	paused     int
}

// Load starts from a journal's table.
func Load(j coordinator.Journal, cluster Cluster, logger *slog.Logger) (*Coordinator, error) {
	c := &Coordinator{
		journal: j, cluster: cluster, logger: logger, work: wake.NewBell(),
		held: map[string]bool{}, due: map[string]int64{}, committing: map[string]bool{},
	}
	for id, raw := range j.Table().Scan(nil) {
		r, err := c.decode(raw)
		if err != nil {
			return nil, fmt.Errorf("transactional ID %.300q: %w", id, err)
		}
		c.schedule(string(id), r)
	}
	return c, nil
}

// predatesRestore reports whether a producer may have lost records that it takes for written.
func (c *Coordinator) predatesRestore(p batch.Producer) bool {
	return p.ID >= 0 && p.ID < c.cluster.FirstProducerID()
}

// decode forgets a transaction from before a restore, which has left it committed or aborted in every partition.
func (c *Coordinator) decode(raw []byte) (*Record, error) {
	r, err := decodeRecord(raw)
	if err == nil && c.predatesRestore(r.Producer) {
		r.State, r.Began, r.Partitions = Empty, -1, nil
	}
	return r, err
}

func (c *Coordinator) schedule(id string, r *Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if delete(c.committing, id); r.State == PrepareCommit {
		c.committing[id] = true
	}
	switch idle := len(c.due) == 0; {
	case r.State.isEnding():
		c.due[id] = 0
		c.work.Ring()
	case r.State != Ongoing:
		delete(c.due, id)
	default:
		if c.due[id] = r.deadline(); idle {
			c.work.Ring()
		}
	}
}

// read returns nil for an unknown ID. Load has decoded every row that this coordinator did not write.
func (c *Coordinator) read(id string) *Record {
	raw := c.journal.Table().Get([]byte(id))
	if raw == nil {
		return nil
	}
	r, _ := c.decode(raw)
	return r
}

// hold waits until no one else has an ID, and then runs act. Unless ending is set, it also waits for the markers of
// a transaction that is decided. What act refuses is confirmed, since clients take most refusals as final.
func (c *Coordinator) hold(ctx context.Context, id string, ending bool, act func(*Record) error) error {
	var r *Record
	wait, cancel := context.WithTimeout(ctx, holdWait)
	defer cancel()
	err := c.released.Until(wait, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.held[id] {
			return false
		}
		if r = c.read(id); r != nil && r.State.isEnding() && !ending {
			return false
		}
		c.held[id] = true
		return true
	})
	if err != nil {
		err = errBusy
	} else {
		err = act(r)
		c.mu.Lock()
		delete(c.held, id)
		c.mu.Unlock()
		c.released.Fire()
	}
	if err != nil && c.journal.Confirm(ctx) != nil {
		return coordinator.ErrMoved
	}
	return err
}

// write waits whatever becomes of the request, or the ID would be let go with its next row still on the way.
func (c *Coordinator) write(id string, r *Record) error {
	r.Updated = time.Now().UnixMilli()
	err := c.journal.Append([]batch.Pair{{Key: []byte(id), Value: r.encode()}})(context.Background())
	if err == nil {
		c.schedule(id, r)
	}
	return err
}

// Run implements coordinator.Machine.
func (c *Coordinator) Run(tenure context.Context) {
	var jobs sync.WaitGroup
	defer jobs.Wait()
	expiry := time.NewTicker(expiryEvery)
	defer expiry.Stop()
	for {
		ids, waiting := c.takeDue(time.Now().UnixMilli())
		for _, id := range ids {
			jobs.Go(func() { c.finish(tenure, id) })
		}
		var tick <-chan time.Time
		if waiting {
			tick = wake.Tick(timeoutsEvery)
		}
		select {
		case <-c.work:
		case <-tick:
		case <-expiry.C:
			jobs.Go(func() { c.expire(tenure) })
		case <-tenure.Done():
			return
		}
	}
}

func (c *Coordinator) takeDue(now int64) (ids []string, waiting bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, due := range c.due {
		if due <= now {
			ids = append(ids, id)
			delete(c.due, id)
		}
	}
	return ids, len(c.due) > 0
}

// finish takes an ID's next step: from timed out to decided, or from decided to complete.
func (c *Coordinator) finish(tenure context.Context, id string) {
	for c.step(tenure, id) != nil {
		if !wake.Sleep(tenure, timeoutsEvery) {
			return
		}
	}
}

func (c *Coordinator) step(ctx context.Context, id string) error {
	seen := c.read(id)
	if seen != nil && seen.State.isEnding() {
		marker := batch.Marker{Producer: seen.Marked, Commit: seen.State == PrepareCommit, CoordinatorEpoch: seen.Decision.Epoch}
		if err := c.cluster.Mark(ctx, marker, seen.Decision, seen.Partitions); err != nil {
			return err
		}
	}
	return c.hold(ctx, id, true, func(r *Record) error {
		switch {
		case r == nil || seen == nil:
		case r.State.isEnding() && seen.State.isEnding() && r.Decision == seen.Decision:
			r.State, r.Partitions = r.State+CompleteCommit-PrepareCommit, nil
			return c.write(id, r)
		case r.State == Ongoing && time.Now().UnixMilli() >= r.deadline():
			c.logger.Info("aborting a transaction that has timed out", "transactional_id", id, "timeout_ms", r.Timeout)
			return c.decide(ctx, id, r, PrepareAbort, r.Producer)
		case r.State == Ongoing:
			c.schedule(id, r)
		}
		return nil
	})
}

func (c *Coordinator) expire(ctx context.Context) {
	isStale := func(r *Record) bool {
		return r != nil && r.State != Ongoing && !r.State.isEnding() && time.Since(time.UnixMilli(r.Updated)) >= IDExpiry
	}
	for id, r := range c.records() {
		if isStale(r) && ctx.Err() == nil {
			// What fails now is tried again in an hour.
			_ = c.hold(ctx, id, true, func(r *Record) error {
				if !isStale(r) {
					return nil
				}
				return c.journal.Append([]batch.Pair{{Key: []byte(id)}})(context.Background())
			})
		}
	}
}

func (c *Coordinator) records() iter.Seq2[string, *Record] {
	return func(yield func(string, *Record) bool) {
		for id, raw := range c.journal.Table().Scan(nil) {
			if r, err := c.decode(raw); err == nil && !yield(string(id), r) {
				return
			}
		}
	}
}

// List yields every transactional ID, in order.
func (c *Coordinator) List(ctx context.Context) (iter.Seq2[string, *Record], error) {
	return c.records(), c.journal.Confirm(ctx)
}

// Describe returns a transactional ID's state.
func (c *Coordinator) Describe(ctx context.Context, id string) (*Record, error) {
	r := c.read(id)
	if err := c.journal.Confirm(ctx); err != nil {
		return nil, err
	}
	if r == nil {
		return nil, kerr.TransactionalIDNotFound
	}
	return r, nil
}
