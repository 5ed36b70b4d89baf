// Package raftgroup runs one replica of a hashicorp/raft group on a raftlog, for the controller and for each shard.
//
// The log always holds the entry at the snapshot's index, and everything after it. A replica that has lost any of
// what it stored is damaged, and may come back only as a new member. When its disk fails, a group reports that once
// and goes inert: it sends, answers, stores and applies nothing.
//
// A Group owns Raft's goroutines and its endpoint's, one that vouches for an idle log, one that runs the leader's
// work, two that snapshot and trim, and one for each wait that a caller may give up on. Close stops them all.
package raftgroup

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"shadowlog/broker/raftlog"
	"shadowlog/broker/transport"
	"shadowlog/internal/vfs"
	"shadowlog/internal/wake"
)

var (
	// ErrNotLeader means that this node cannot commit to the group now. An entry that got it may still commit.
	ErrNotLeader = errors.New("this node does not lead the group")
	// ErrDiskFull means that the entry was not stored for lack of space.
	ErrDiskFull = errors.New("the node's disk is full")
	// ErrReopen marks a failure that closing and opening the replica cures.
	ErrReopen = errors.New("the replica must be opened again")
)

const (
	// Raft counts entries when it groups writes. The transport bounds the bytes that it sends.
	maxEntriesAtOnce = 128
	// With nothing to send, Raft looks this often whether a follower needs repair.
	repairEvery = 500 * time.Millisecond
	leadRetry   = 200 * time.Millisecond
	// closeGrace is how long proposals have to commit once Close is called.
	closeGrace = 100 * time.Millisecond
	// vouchAfter is how long the log must be idle to get the frame that vouches for its last one.
	vouchAfter = 200 * time.Millisecond
)

// Member is one replica of a group. Its Replica is random and made with its folder, so a wiped replica is a new member.
type Member = transport.Member

// MemberStatus is what a replica knows of a member.
type MemberStatus = transport.Status

// Machine is a group's state machine. R is the result of an entry.
type Machine[R any] interface {
	// Apply must depend only on the entry and the state, and must not keep data. An error means that the entry
	// cannot be understood.
	Apply(index, term uint64, data []byte) (R, error)
	// Snapshot captures the state at once. The function that it returns encodes it, and may wait.
	Snapshot() func(context.Context) ([]byte, error)
	// Restore replaces the state. first is the lowest index whose command this node's log has.
	Restore(snapshot []byte, first uint64) error
}

// Options configure a Group.
type Options struct {
	Log       raftlog.Options
	Transport *transport.Transport
	Group     uint32
	NodeID    int32
	// Life is stored in a new replica. Replicas of different lives never talk.
	Life uint32
	// Found makes a blank replica the only voter, at FirstTerm. Otherwise it waits to be added.
	Found     bool
	FirstTerm uint64
	Logger    *slog.Logger
	// Fail is told, once, when the group cannot go on. It must not block.
	Fail func(error)
}

// Group is one Raft group on this node.
type Group[R any] struct {
	Log *raftlog.Log

	opts     Options
	store    *store
	guard    *guard
	endpoint *transport.Endpoint
	raft     *raft.Raft

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	tidy    wake.Bell

	// Raft never answers a proposal that is queued when it shuts down, so Close first waits for them all.
	mu        sync.RWMutex
	closed    bool
	proposals sync.WaitGroup

	// held is set during a transfer, and closed after it. entering counts the proposals that may have missed it.
	held     atomic.Pointer[chan struct{}]
	entering atomic.Int32
	// changing has a token while a change of members is under way.
	changing chan struct{}
}

// Open recovers the replica, or makes one, and starts Raft. Entries may be applied before it returns.
func Open[R any](opts Options, machine Machine[R]) (_ *Group[R], err error) {
	g := &Group[R]{opts: opts, tidy: wake.NewBell(), changing: make(chan struct{}, 1)}
	if g.store, err = openStore(opts); err != nil {
		return nil, err
	}
	g.Log = g.store.log
	g.ctx, g.stop = context.WithCancel(context.Background())
	g.guard = &guard{store: g.store, logger: opts.Logger, report: opts.Fail, stop: g.stop, wrote: wake.NewBell()}
	g.endpoint = opts.Transport.NewEndpoint(transport.Options{
		Group: opts.Group, Life: g.store.life, Self: g.store.self, Log: g.Log, Replica: g.guard,
	})
	g.guard.endpoint = g.endpoint
	g.raft, err = raft.NewRaft(g.config(), &fsm[R]{g.ctx, g.guard, machine}, g.guard, g.guard,
		snapshotGuard{g.store.snapshots, g.guard}, g.endpoint)
	if err == nil {
		g.guard.raft.Store(g.raft)
		g.endpoint.Start(g.raft)
		// Lowering the timeout makes a follower check it at once, so the only voter does not sit one out.
		if members := g.Members(); countVoters(members) == 1 {
			reloaded := g.raft.ReloadableConfig()
			reloaded.HeartbeatTimeout = transport.Timeout
			err = g.raft.ReloadConfig(reloaded)
		}
	}
	if failure := g.guard.failure(); failure != nil {
		err = failure
	}
	if err != nil {
		_ = g.Close()
		return nil, err
	}
	g.running.Go(g.vouch)
	return g, nil
}

func (g *Group[R]) config() *raft.Config {
	c := raft.DefaultConfig()
	c.LocalID, c.ShutdownOnRemove = g.store.self.ID(), false
	c.HeartbeatTimeout, c.ElectionTimeout, c.LeaderLeaseTimeout = transport.Timeout+1, transport.Timeout+1, transport.Timeout
	c.MaxAppendEntries, c.BatchApplyCh, c.CommitTimeout, c.NoLegacyTelemetry = maxEntriesAtOnce, true, repairEvery, true
	// Snapshots and log removal follow the archive, not Raft's counts.
	c.TrailingLogs, c.SnapshotThreshold, c.SnapshotInterval = math.MaxUint64, math.MaxUint64, time.Hour
	c.Logger = hclog.FromStandardLogger(slog.NewLogLogger(g.opts.Logger.Handler(), slog.LevelDebug), &hclog.LoggerOptions{Level: hclog.Info})
	return c
}

// vouch shortens the time in which damage to the last frame would pass for a torn write. Under load the next frame
// does that, at no cost.
func (g *Group[R]) vouch() {
	for {
		for written := int64(-1); written != g.Log.Written(); {
			if written = g.Log.Written(); !wake.Sleep(g.ctx, vouchAfter) || g.guard.failure() != nil {
				return
			}
		}
		if err := g.Log.Vouch(); !vfs.IsFull(err) {
			g.guard.fail(err)
		}
		select {
		case <-g.guard.wrote:
		case <-g.ctx.Done():
			return
		}
	}
}

// Self is this replica.
func (g *Group[R]) Self() Member { return g.store.self }

// Life is the life that this replica was made in.
func (g *Group[R]) Life() uint32 { return g.store.life }

// Blank reports whether the replica has no entry and no snapshot.
func (g *Group[R]) Blank() bool { return g.store.blank() }

// Term is the current term.
func (g *Group[R]) Term() uint64 { return g.raft.CurrentTerm() }

// IsLeader reports whether this replica believes that it leads. Confirm makes sure.
func (g *Group[R]) IsLeader() bool {
	return g.raft.State() == raft.Leader && g.guard.failure() == nil && !g.guard.Stalled()
}

// Leader is the node that leads, as this replica last heard.
func (g *Group[R]) Leader() (node int32, ok bool) {
	_, id := g.raft.LeaderWithID()
	if id == "" || g.guard.failure() != nil {
		return 0, false
	}
	leader, ok := transport.ParseMember(id)
	return leader.Node, ok && (leader != g.Self() || g.IsLeader())
}

// Following reports whether this is a follower that has applied all that its leader had committed a second ago.
func (g *Group[R]) Following() bool { return g.guard.failure() == nil && g.endpoint.Following() }

// Members describes the latest configuration, which may not be committed.
func (g *Group[R]) Members() []MemberStatus { return g.endpoint.Members() }

// QuorumFull reports whether this node leads, and so many voters have full disks that the rest are no majority.
func (g *Group[R]) QuorumFull() bool { return g.endpoint.QuorumFull() }

// Close stops the group. Proposals under way are answered first.
func (g *Group[R]) Close() (err error) {
	g.stop()
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	if g.raft != nil {
		g.drain()
	}
	// Raft waits for its senders, which wait for the endpoint.
	g.endpoint.Stop()
	if g.raft != nil {
		err = g.raft.Shutdown().Error()
	}
	return errors.Join(err, g.store.close())
}

// drain waits for proposals and for those who make them. With no majority, only stepping down ends them.
func (g *Group[R]) drain() {
	ctx, drained := context.WithCancel(context.Background())
	var deposing sync.WaitGroup
	deposing.Go(func() {
		for wake.Sleep(ctx, closeGrace) {
			g.endpoint.StepDown(ctx)
		}
	})
	g.running.Wait()
	g.proposals.Wait()
	drained()
	deposing.Wait()
}
