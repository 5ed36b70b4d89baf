// Package raftgroup runs one hashicorp/raft group on a raftlog, for the controller and for each shard.
//
// A Group owns Raft's goroutines, one that runs the leader's work, and two that snapshot and trim. Close stops
// them all. When its disk fails, a group reports that once and goes inert: it stores, applies and sends nothing.
package raftgroup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strconv"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"shadowlog/broker/raftlog"
	"shadowlog/internal/codec"
	"shadowlog/internal/vfs"
	"shadowlog/internal/wake"
)

var (
	// ErrNotLeader means that this node cannot commit to the group now. An entry that got it may still commit.
	ErrNotLeader = errors.New("this node does not lead the group")
	// ErrDiskFull means that the entry was not stored for lack of space.
	ErrDiskFull = errors.New("the node's disk is full")
)

const (
	heartbeatTimeout = 500 * time.Millisecond
	// Raft counts entries, not bytes, when it groups writes and when it replays the log.
	maxEntriesAtOnce = 16
	leadRetry        = 200 * time.Millisecond
)

// Machine is a group's state machine. R is the result of an entry.
type Machine[R any] interface {
	// Apply must depend only on the entry and the state. An error means that the entry cannot be understood.
	Apply(index, term uint64, data []byte) (R, error)
	// Snapshot captures the state at once. The function that it returns encodes it, and may wait.
	Snapshot() func(context.Context) ([]byte, error)
	Restore(snapshot []byte) error
}

// Options configure a Group.
type Options struct {
	Log     raftlog.Options
	NodeID  int32
	Address string
	// MustExist makes an empty log an error, for a group that this node is known to have had.
	MustExist bool
	Logger    *slog.Logger
	// Fail is told when the group cannot go on. It must not block.
	Fail func(error)
}

// Group is one Raft group on this node.
type Group[R any] struct {
	Log *raftlog.Log

	opts      Options
	stable    *raftlog.Stable
	snapshots *raftlog.Snapshots
	guard     *guard
	raft      *raft.Raft

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	tidy    wake.Bell

	// Raft never answers a proposal that is queued when it shuts down, so Close first waits for them all.
	mu        sync.RWMutex
	closed    bool
	proposals sync.WaitGroup
}

// Open recovers the group and starts Raft. Entries may be applied before it returns.
func Open[R any](opts Options, machine Machine[R]) (_ *Group[R], err error) {
	g := &Group[R]{opts: opts, tidy: wake.NewBell()}
	g.ctx, g.stop = context.WithCancel(context.Background())
	defer func() {
		if err != nil {
			_ = g.Close()
		}
	}()
	if g.Log, err = raftlog.Open(opts.Log); err != nil {
		return nil, err
	}
	if g.stable, err = raftlog.OpenStable(opts.Log.FS, opts.Log.Dir); err != nil {
		return nil, err
	}
	if g.snapshots, err = raftlog.OpenSnapshots(opts.Log.FS, opts.Log.Dir, g.Log.GiveSpare); err != nil {
		return nil, err
	}
	config := g.config()
	address, transport := raft.NewInmemTransport(raft.ServerAddress(opts.Address))
	if err := g.bootstrap(raft.Server{Suffrage: raft.Voter, ID: config.LocalID, Address: address}); err != nil {
		return nil, err
	}
	g.guard = &guard{Log: g.Log, Stable: g.stable, logger: opts.Logger, report: func(err error) { transport.DisconnectAll(); opts.Fail(err) }}
	g.raft, err = raft.NewRaft(config, &fsm[R]{g.ctx, g.guard, machine}, g.guard, g.guard, g.snapshots, transport)
	if failure := g.guard.failure(); failure != nil {
		err = failure
	}
	if err != nil {
		return nil, err
	}
	// Lowering the timeout makes a follower check it at once, so the only voter does not sit one out.
	reloaded := g.raft.ReloadableConfig()
	reloaded.HeartbeatTimeout = heartbeatTimeout
	return g, g.raft.ReloadConfig(reloaded)
}

func (g *Group[R]) config() *raft.Config {
	c := raft.DefaultConfig()
	c.LocalID = raft.ServerID(strconv.Itoa(int(g.opts.NodeID)))
	c.HeartbeatTimeout, c.ElectionTimeout, c.LeaderLeaseTimeout = heartbeatTimeout+1, heartbeatTimeout+1, heartbeatTimeout
	c.MaxAppendEntries, c.BatchApplyCh, c.NoLegacyTelemetry = maxEntriesAtOnce, true, true
	// Snapshots and log removal follow the archive, not Raft's counts.
	c.TrailingLogs, c.SnapshotThreshold, c.SnapshotInterval = math.MaxUint64, math.MaxUint64, time.Hour
	c.Logger = hclog.FromStandardLogger(slog.NewLogLogger(g.opts.Logger.Handler(), slog.LevelDebug), &hclog.LoggerOptions{Level: hclog.Info})
	return c
}

// bootstrap differs from raft.BootstrapCluster in that it can run again after a crash between its two writes.
func (g *Group[R]) bootstrap(self raft.Server) error {
	snapshot, _ := g.snapshots.Newest()
	first, last := g.Log.Bounds()
	switch {
	case first > snapshot+1 || last < snapshot || last == 0 && g.opts.MustExist:
		return fmt.Errorf("%s is %w: files are missing (it has entries %d to %d, and a snapshot up to %d)",
			g.opts.Log.Dir, codec.ErrDamaged, first, last, snapshot)
	case last > 0:
		return nil
	}
	if err := g.stable.SetUint64([]byte("CurrentTerm"), 1); err != nil {
		return err
	}
	members := raft.EncodeConfiguration(raft.Configuration{Servers: []raft.Server{self}})
	return g.Log.StoreLog(&raft.Log{Index: 1, Term: 1, Type: raft.LogConfiguration, Data: members})
}

// Proposal is an entry on its way to being committed.
type Proposal[R any] struct {
	group  *Group[R]
	future raft.ApplyFuture
}

// Propose queues an entry behind those proposed before it. The caller must call Wait once, and leave data alone
// until then.
func (g *Group[R]) Propose(data []byte) Proposal[R] {
	if !g.enter() {
		return Proposal[R]{}
	}
	return Proposal[R]{g, g.raft.Apply(data, 0)}
}

func (g *Group[R]) enter() bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if !g.closed {
		g.proposals.Add(1)
	}
	return !g.closed
}

// Wait returns once the entry is synced, committed and applied, or has failed.
func (p Proposal[R]) Wait() (result R, _ error) {
	if p.group == nil {
		return result, ErrNotLeader
	}
	defer p.group.proposals.Done()
	if err := p.future.Error(); vfs.IsFull(err) {
		return result, ErrDiskFull
	} else if err != nil {
		return result, fmt.Errorf("%w: %w", ErrNotLeader, err)
	}
	applied, ok := p.future.Response().(outcome[R])
	if !ok {
		return result, ErrNotLeader
	}
	return applied.result, nil
}

// Do proposes an entry and waits for it. Only a stalled disk can keep it past the end of ctx.
func (g *Group[R]) Do(ctx context.Context, data []byte) (result R, _ error) {
	if ctx.Err() != nil {
		return result, context.Cause(ctx)
	}
	return g.Propose(data).Wait()
}

// Lead runs work whenever this node leads and has applied all earlier entries. Its context ends with the
// leadership. If it returns before that, it is run again.
func (g *Group[R]) Lead(work func(context.Context) error) {
	g.running.Go(func() {
		var working sync.WaitGroup
		defer working.Wait()
		cancel := func() {}
		for {
			select {
			case leader := <-g.raft.LeaderCh():
				cancel()
				working.Wait()
				ctx, stop := context.WithCancel(g.ctx)
				if cancel = stop; leader {
					working.Go(func() { g.keepWorking(ctx, work) })
				}
			case <-g.ctx.Done():
				cancel()
				return
			}
		}
	})
}

func (g *Group[R]) keepWorking(ctx context.Context, work func(context.Context) error) {
	for g.enter() {
		err := g.raft.Barrier(0).Error()
		g.proposals.Done()
		if err == nil && g.guard.failure() == nil {
			err = work(ctx)
		}
		if !wake.Sleep(ctx, leadRetry) {
			return
		}
		g.opts.Logger.Warn("the leader's work stopped; starting it again", "error", err)
	}
}

// Close stops the group. Proposals under way are answered first.
func (g *Group[R]) Close() (err error) {
	g.stop()
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	g.running.Wait()
	g.proposals.Wait()
	if g.raft != nil {
		err = g.raft.Shutdown().Error()
	}
	if g.stable != nil {
		err = errors.Join(err, g.stable.Close())
	}
	if g.Log != nil {
		err = errors.Join(err, g.Log.Close())
	}
	return err
}
