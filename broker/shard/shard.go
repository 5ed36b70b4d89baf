// Package shard is one Raft group, one log and one state machine, shared by many partitions.
//
// A batch is packed into an entry with whatever else is waiting, synced, committed, and only then given its
// offsets. Readers see nothing before that. Apply reads only its entry and the state, so every replica and every
// replay agrees.
//
// A Shard owns two goroutines that pack and answer appends. While it leads, it also seals, archives, follows the
// catalog, hands partitions over and expires producers, on goroutines that its Raft group owns.
package shard

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"shadowlog/archiver"
	"shadowlog/broker/cluster"
	"shadowlog/broker/raftgroup"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

// Controller is what a shard needs of the controller.
type Controller interface {
	View() *cluster.View
	Changed() *wake.Signal
	AwaitPublished(ctx context.Context, version uint64) error
	NextProducerID() int64
	// HandOver gives partitions to the shards that they are moving to. Term is the old shard's.
	HandOver(ctx context.Context, partitions []cluster.Placed, term uint64) error
	// Arrived says that the new shard has published these partitions.
	Arrived(ctx context.Context, partitions []cluster.Placed) error
}

// Peers is what a shard needs of the others.
type Peers interface {
	// IsCurrent reports whether a view is no older than this node's files.
	IsCurrent(*cluster.View) bool
	Serving(shadowindex.ChainID) bool
	// Ask calls Give on a replica of another shard.
	Ask(ctx context.Context, shard shadowindex.ChainID, request []byte) ([]byte, error)
}

// Options configure a Shard.
type Options struct {
	ID         shadowindex.ChainID
	Group      raftgroup.Options
	Source     tiering.Source
	Archiver   *archiver.Archiver
	Controller Controller
	Peers      Peers
	// Announce is told when Lead or Accepts may give another answer. It must not block.
	Announce func()
	// A seal comes after ArchiveInterval, or before SealBytes would be passed.
	ArchiveInterval time.Duration
	SealBytes       int64
	// Reader looks up the offsets that retention keeps. It does so every RetentionEvery.
	Reader         *tiering.Reader
	RetentionEvery time.Duration
	// PurgeAfter is how long deleted records may stay in the log's files.
	PurgeAfter time.Duration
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
	// serving is the term in which this node leads with a current state, or 0.
	serving atomic.Uint64
	// matched is the last version of the cluster's state that this node, as leader, has acted on.
	matched  atomic.Uint64
	matching sync.Mutex
	// paused holds the partitions that take no produce, because they are about to be handed over.
	paused  atomic.Pointer[map[shadowindex.PartitionID]bool]
	traffic traffic
	rules   atomic.Pointer[rules]
	// arrivals rings for upkeep. The log is trimmed up to expelBelow, whatever its size.
	arrivals   wake.Bell
	expelBelow atomic.Uint64
	stop       context.CancelFunc

	submitting sync.RWMutex
	closed     bool
	queue      chan *Append
	// sinceSeal counts the bytes proposed since the last seal was.
	sinceSeal    atomic.Int64
	snapshotting atomic.Bool
	// again is partition, bound once so that a view needs no allocation.
	again   func(context.Context, shadowindex.PartitionID) (tiering.Partition, bool)
	running sync.WaitGroup
}

// Open recovers a shard and starts it.
func Open(opts Options) (_ *Shard, err error) {
	s := &Shard{opts: opts, machine: &machine{state: newState(opts.ID)}, queue: make(chan *Append, maxQueued), arrivals: wake.NewBell()}
	s.again = func(_ context.Context, id shadowindex.PartitionID) (tiering.Partition, bool) { return s.partition(id) }
	if s.group, err = raftgroup.Open(opts.Group, s.machine); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.running.Go(func() { s.tendHotTier(ctx) })
	s.startAppending()
	s.group.Lead(s.lead)
	s.group.Maintain(retention{s})
	return s, nil
}

// Close stops the shard. Appends that are not committed by then get an error.
func (s *Shard) Close() error {
	s.stop()
	err := s.group.Close()
	s.submitting.Lock()
	s.closed = true
	close(s.queue)
	s.submitting.Unlock()
	s.running.Wait()
	s.machine.bells.RingAll()
	return err
}

// Group is the shard's Raft group.
func (s *Shard) Group() *raftgroup.Group[[]Result] { return s.group }

// Serving reports whether the shard takes produce and fetch.
func (s *Shard) Serving() bool { return s.serving.Load() != 0 }

// Confirm fails unless this node still leads, and its partitions have every acknowledged record.
func (s *Shard) Confirm(ctx context.Context) error { return s.group.Confirm(ctx) }

// Changed fires when Serving or the set of partitions may have changed.
func (s *Shard) Changed() *wake.Signal { return &s.machine.changed }

// Bells ring when a partition has new records, or is no longer served.
func (s *Shard) Bells() *wake.Bells[shadowindex.PartitionID] { return &s.machine.bells }

// Accepts reports whether a batch for the partition should be submitted now.
func (s *Shard) Accepts(id shadowindex.PartitionID) bool { return s.AcceptsAt(id, math.MaxUint64) }

// AcceptsAt is Accepts for a batch that was checked against a version of the cluster's state. A node that has been cut off
// from the controller may come to lead, and must not write past an inline transform that it has not heard of.
func (s *Shard) AcceptsAt(id shadowindex.PartitionID, version uint64) bool {
	if paused := s.paused.Load(); !s.Serving() || paused != nil && (*paused)[id] {
		return false
	}
	return look(s.machine, func(s *state) bool { return s.isOpen(id) && version >= s.inlineVersion })
}

// Partition returns a partition's committed records, if this node leads.
func (s *Shard) Partition(id shadowindex.PartitionID) (tiering.Partition, bool) {
	if !s.Serving() {
		return tiering.Partition{}, false
	}
	return s.partition(id)
}

// FollowerPartition is Partition for a follower that keeps up. It may lack the newest records.
func (s *Shard) FollowerPartition(id shadowindex.PartitionID) (tiering.Partition, bool) {
	if !s.group.Following() {
		return tiering.Partition{}, false
	}
	p, ok := s.partition(id)
	// Right after a snapshot, a follower does not know yet where in the bucket the snapshot's last records are.
	return p, ok && p.HotStart() <= p.ArchivedEnd()
}

func (s *Shard) partition(id shadowindex.PartitionID) (tiering.Partition, bool) {
	s.machine.mu.RLock()
	defer s.machine.mu.RUnlock()
	p, _ := s.machine.state.readable(id)
	p.Log, p.Store, p.Cluster = s.group.Log, s.opts.Source.Store, s.opts.Source.Cluster
	p.Again = s.again
	return p, s.machine.state.isOpen(id)
}

// Lead returns the announcement of a serving leader, without the members, or nil.
func (s *Shard) Lead() *cluster.Lead {
	lead := &cluster.Lead{Term: s.serving.Load(), Version: s.matched.Load()}
	lead.Rate, lead.Busiest = s.traffic.rates(time.Now())
	lead.Seal = look(s.machine, (*state).nextSeal)
	lead.Records = look(s.machine, func(s *state) uint64 { return s.ledger.Published.Records + uint64(s.unarchived().records) })
	if lead.Empty = look(s.machine, (*state).isEmpty); lead.Term == 0 {
		return nil
	}
	return lead
}

func (s *Shard) announceIfEmpty() {
	if look(s.machine, (*state).isEmpty) {
		s.opts.Announce()
	}
}

// Witness must succeed before the members are changed to match a view. It fails if another leader has used a newer one.
func (s *Shard) Witness(ctx context.Context, version uint64) error {
	return s.do(ctx, witnessEntry(version))
}

// CheckOwner asks the bucket whether the shard's chain is still this cluster's.
func (s *Shard) CheckOwner(ctx context.Context) error {
	return s.opts.Archiver.CheckHistory(ctx, archive{s})
}

// Mark returns a test of whether all that is committed now has since been archived.
func (s *Shard) Mark() (archived func() bool) {
	last := look(s.machine, (*state).nextSeal)
	return func() bool { return archive{s}.Head().Number >= last }
}

// Cut seals all that has been acknowledged, and returns the manifest that will end with it.
func (s *Shard) Cut(ctx context.Context) (manifest uint64, _ error) {
	if !s.Serving() {
		return 0, raftgroup.ErrNotLeader
	}
	if err := s.Confirm(ctx); err != nil {
		return 0, err
	}
	err := s.Seal(ctx)
	return look(s.machine, (*state).lastSeal), err
}

// AwaitPublished blocks until the bucket has a manifest.
func (s *Shard) AwaitPublished(ctx context.Context, manifest uint64) error {
	return s.Changed().Until(ctx, func() bool { return archive{s}.Head().Number >= manifest })
}

// SnapshotIfArchived saves a snapshot, so that the next start is quick, unless that would wait for the bucket.
func (s *Shard) SnapshotIfArchived() error {
	if look(s.machine, (*state).unarchived).batches > 0 {
		return nil
	}
	// Records may still arrive, and Close ends the wait for them.
	select {
	case err := <-s.startSnapshot():
		return err
	case <-time.After(snapshotWait):
		return nil
	}
}

const (
	snapshotWait      = 3 * time.Second
	snapshotSealEvery = 100 * time.Millisecond
)

// startSnapshot reports success at once if one is under way.
func (s *Shard) startSnapshot() <-chan error {
	done := make(chan error, 1)
	if s.snapshotting.Swap(true) {
		done <- nil
		return done
	}
	s.running.Go(func() {
		err := s.group.Snapshot()
		s.snapshotting.Store(false)
		done <- err
	})
	return done
}

// Shorten tries for a fresh snapshot, so that a new replica gets that and not the hot tier.
func (s *Shard) Shorten(ctx context.Context) {
	if look(s.machine, func(s *state) int { return s.hotBatches }) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, snapshotWait)
	defer cancel()
	for done := s.startSnapshot(); s.Seal(ctx) == nil; {
		select {
		case err := <-done:
			if err != nil {
				s.opts.Group.Logger.Debug("cannot save a snapshot for a new replica", "error", err)
			}
			return
		case <-ctx.Done():
			return
		case <-time.After(snapshotSealEvery):
		}
	}
}

// Stats describe a shard for metrics.
type Stats struct {
	LogBytes, LogWritten, UnarchivedBytes int64
	// OldestUnarchived is zero if everything is archived.
	OldestUnarchived           time.Time
	Partitions, Garbage, Loose int
	Leads, Direct, Full        bool
}

// LogSize is the disk space of the shard's log.
func (s *Shard) LogSize() int64 { return s.group.Log.Size() }

// ArchivedBytes is the size of the batches that the shard has in the bucket. It looks at every partition.
func (s *Shard) ArchivedBytes() (bytes int64) {
	archive{s}.Inspect(func(published *shadowindex.Shard) {
		for _, p := range published.Partitions {
			bytes += p.Summary().Bytes
		}
	})
	return bytes
}

// Stats returns the shard's current figures.
func (s *Shard) Stats() Stats {
	log, behind := s.group.Log, look(s.machine, (*state).unarchived)
	stats := Stats{
		LogBytes: log.Size(), LogWritten: log.Written(), UnarchivedBytes: behind.bytes, Direct: log.IsDirect(), Full: log.Full(),
		Leads: s.Serving(), Partitions: look(s.machine, func(s *state) int { return len(s.partitions) }),
	}
	archive{s}.Inspect(func(p *shadowindex.Shard) { stats.Garbage, stats.Loose = len(p.Garbage)+len(p.Doomed), len(p.Loose) })
	if behind.batches > 0 {
		stats.OldestUnarchived = time.UnixMilli(behind.time)
	}
	return stats
}

// retention keeps every entry with a batch that is not archived, whatever the budget says.
type retention struct{ *Shard }

func (r retention) Excess() bool {
	first, _ := r.group.Log.Bounds()
	return r.opts.Excess(r.LogSize(), look(r.machine, func(s *state) int { return s.hotBatches })) || first < r.expelBelow.Load()
}

func (r retention) Needed() uint64 { return look(r.machine, (*state).needed) }

func (r retention) Trimmed(first uint64) {
	r.change(func(s *state) { s.trim(first) })
}
