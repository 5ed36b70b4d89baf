// Package coordinator runs a coordinator for each partition of an internal topic that this node leads.
//
// A coordinator's durable state is its partition's table, which every replica has. It lives for one tenure: until the
// partition has another leader epoch, is paused for a hand-over, or fails a write. The next starts from the table.
//
// Run owns one goroutine for each coordinator, and ends them before it returns.
package coordinator

import (
	"context"
	"fmt"
	"log/slog"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker/directory"
	"shadowlog/broker/shard"
)

// ErrMoved means that this node is not, or is no longer, the coordinator. A write that got it may still be durable.
var ErrMoved = fmt.Errorf("this node is not the coordinator: %w", kerr.NotCoordinator)

// Machine is one partition's coordinator.
type Machine interface {
	// Run does the timed work until the tenure ends, and then releases whoever waits.
	Run(tenure context.Context)
}

// Pool is this node's coordinators for one topic.
type Pool[M Machine] struct {
	Topic
	directory *directory.Directory
	load      func(Journal) (M, error)
	logger    *slog.Logger

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	seats   [Partitions]seat[M]
}

type seat[M Machine] struct {
	mu      sync.Mutex
	journal *journal
	machine M
	err     error
}

// NewPool returns a pool that starts each coordinator with load. It must be run.
func NewPool[M Machine](d *directory.Directory, topic Topic, load func(Journal) (M, error), logger *slog.Logger) *Pool[M] {
	p := &Pool[M]{Topic: topic, directory: d, load: load, logger: logger}
	p.ctx, p.stop = context.WithCancel(context.Background())
	return p
}

// Run starts and ends coordinators as leaders change, since timeouts must fire with no request to wake them.
func (p *Pool[M]) Run(ctx context.Context) {
	look := func() { _, _ = p.All() } // load's failure has been logged
	_ = p.directory.Gossip.Changed().Until(ctx, func() bool { look(); return false })
	p.stop()
	look() // once each seat has been locked again, none starts anything
	p.running.Wait()
}

// For returns the coordinator of a group or a transactional ID.
func (p *Pool[M]) For(key string) (M, error) { return p.at(PartitionOf(key)) }

// All returns the coordinators on this node, and an error if one of them cannot start.
func (p *Pool[M]) All() (machines []M, failure error) {
	for number := range int32(Partitions) {
		if m, err := p.at(number); err == nil {
			machines = append(machines, m)
		} else if err != ErrMoved { //nolint:errorlint // at returns it bare
			failure = err
		}
	}
	return machines, failure
}

func (p *Pool[M]) at(number int32) (none M, _ error) {
	s := &p.seats[number]
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.journal != nil && s.journal.isOn() {
		return s.machine, s.err
	}
	s.journal, s.machine = nil, none
	var leader *shard.Shard
	place, exists := p.directory.Topics().ByID[p.ID].Place(number)
	if exists {
		leader = p.directory.Writable(place)
	}
	if leader == nil || p.ctx.Err() != nil {
		return none, ErrMoved
	}
	j := newJournal(p.ctx, leader, place.ID)
	m, err := p.load(j)
	if err != nil {
		p.logger.Error("a coordinator cannot read its state", "topic", p.Name, "partition", number, "error", err)
		err = fmt.Errorf("%w: %w", kerr.CoordinatorNotAvailable, err)
	} else {
		p.running.Go(func() { m.Run(j.ctx) })
	}
	s.journal, s.machine, s.err = j, m, err
	if !j.isOn() {
		return none, ErrMoved
	}
	return m, err
}
