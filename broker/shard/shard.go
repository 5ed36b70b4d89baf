// Package shard is one Raft group, one log and one state machine, shared by many partitions.
//
// A batch is packed into an entry with whatever else is waiting, synced, committed, and only then given its
// offsets. Readers see nothing before that. Apply reads only its entry and the state, so every replica and every
// replay agrees.
//
// A Shard owns two goroutines that pack and answer appends. While it leads, it also seals, archives, follows the
// catalog and expires producers, on goroutines that its Raft group owns.
package shard

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"shadowlog/archiver"
	"shadowlog/broker/raftgroup"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

// Catalog is what a shard needs of the controller.
type Catalog interface {
	Contents() shadowindex.Contents
	Changed() *wake.Signal
	AwaitPublished(ctx context.Context, version uint64) error
}

// Options configure a Shard.
type Options struct {
	ID       shadowindex.ChainID
	Group    raftgroup.Options
	Source   tiering.Source
	Archiver *archiver.Archiver
	Catalog  Catalog
	// A seal comes after ArchiveInterval, or before SealBytes would be passed.
	ArchiveInterval time.Duration
	SealBytes       int64
	// ProducerExpiry is how long a silent idempotent producer is remembered.
	ProducerExpiry time.Duration
	// Excess reports whether a log with this many bytes and batches is over its budget.
	Excess func(bytes int64, batches int) bool
}

// Shard is this node's replica of a shard.
type Shard struct {
	opts    Options
	machine *machine
	group   *raftgroup.Group[[]Result]
	// serving is set while this node leads and its state is current.
	serving atomic.Bool

	queue chan *Append
	// sinceSeal counts the bytes proposed since the last seal was.
	sinceSeal atomic.Int64
	running   sync.WaitGroup
}

// Open recovers a shard and starts it.
func Open(opts Options) (_ *Shard, err error) {
	s := &Shard{opts: opts, machine: &machine{state: newState(opts.ID)}, queue: make(chan *Append, maxQueued)}
	if s.group, err = raftgroup.Open(opts.Group, s.machine); err != nil {
		return nil, err
	}
	// The snapshot may list batches in files that were trimmed after it was taken.
	first, _ := s.group.Log.Bounds()
	retention{s}.Trimmed(first)
	s.startAppending()
	s.group.Lead(s.lead)
	s.group.Maintain(retention{s})
	return s, nil
}

// Close stops the shard. No Submit may be running or follow.
func (s *Shard) Close() error {
	close(s.queue)
	s.running.Wait()
	return s.group.Close()
}

// Serving reports whether the shard takes produce and fetch.
func (s *Shard) Serving() bool { return s.serving.Load() }

// Changed fires when Serving or the set of partitions may have changed.
func (s *Shard) Changed() *wake.Signal { return &s.machine.changed }

// Bells ring when a partition has new records, or is no longer served.
func (s *Shard) Bells() *wake.Bells[shadowindex.PartitionID] { return &s.machine.bells }

// Partition returns a partition's committed records. It reports false unless this node serves it.
func (s *Shard) Partition(id shadowindex.PartitionID) (tiering.Partition, bool) {
	if !s.Serving() {
		return tiering.Partition{}, false
	}
	s.machine.mu.RLock()
	defer s.machine.mu.RUnlock()
	state := s.machine.state
	p := state.partitions[id]
	if p == nil {
		return tiering.Partition{}, false
	}
	view := tiering.Partition{
		ID: id, Start: p.Start, End: p.End, Epoch: p.epoch(state.term), Epochs: p.Epochs,
		Hot: p.hot, Log: s.group.Log, Store: s.opts.Source.Store,
	}
	if published := state.ledger.Published.Partitions[id]; published != nil {
		view.Extents = published.Extents
	}
	return view, true
}

// CheckOwner asks the bucket whether the shard's chain is still this cluster's.
func (s *Shard) CheckOwner(ctx context.Context) error {
	return s.opts.Archiver.CheckOwner(ctx, archive{s})
}

// Flush archives everything that is committed, then saves a snapshot so that the next start is quick.
func (s *Shard) Flush(ctx context.Context) error {
	if look(s.machine, (*state).hasUnsealed) {
		if err := s.seal(ctx); err != nil {
			return err
		}
	}
	last := look(s.machine, (*state).lastSeal)
	if err := s.machine.until(ctx, func(s *state) bool { return s.ledger.Published.Head().Number >= last }); err != nil {
		return err
	}
	if look(s.machine, (*state).unarchived).batches > 0 {
		return errors.New("records are still arriving")
	}
	return s.group.Snapshot()
}

// Stats describe a shard for metrics.
type Stats struct {
	LogBytes, LogWritten, UnarchivedBytes int64
	// OldestUnarchived is zero if everything is archived.
	OldestUnarchived time.Time
	Partitions       int
	Direct, Full     bool
}

// LogSize is the disk space of the shard's log.
func (s *Shard) LogSize() int64 { return s.group.Log.Size() }

// Stats returns the shard's current figures.
func (s *Shard) Stats() Stats {
	log, behind := s.group.Log, look(s.machine, (*state).unarchived)
	stats := Stats{
		LogBytes: log.Size(), LogWritten: log.Written(), UnarchivedBytes: behind.bytes, Direct: log.IsDirect(), Full: log.Full(),
		Partitions: look(s.machine, func(s *state) int { return len(s.partitions) }),
	}
	if behind.batches > 0 {
		stats.OldestUnarchived = time.UnixMilli(behind.time)
	}
	return stats
}

// retention keeps every entry with a batch that is not archived, whatever the budget says.
type retention struct{ *Shard }

func (r retention) Excess() bool {
	return r.opts.Excess(r.LogSize(), look(r.machine, func(s *state) int { return s.hotBatches }))
}

func (r retention) Needed() uint64 { return look(r.machine, (*state).needed) }

func (r retention) Trimmed(first uint64) {
	r.machine.mu.Lock()
	defer r.machine.mu.Unlock()
	r.machine.state.trim(first)
}
