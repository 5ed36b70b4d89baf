package raftgroup

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"shadowlog/broker/raftlog"
	"shadowlog/broker/transport"
	"shadowlog/internal/vfs"
	"shadowlog/internal/wake"
)

// A leader whose write has hung for this long lets the others elect a new one.
const stallAfter = 5 * time.Second

// origin lets an atomic hold a time that the wall clock does not move.
var origin = time.Now()

// guard stands between Raft and its stores. Raft panics when it cannot save a term or read an entry to apply.
// The guard reports the cause instead, and from then on lets nothing be sent, stored or applied, so that it is safe
// to tell Raft that the call worked.
type guard struct {
	*store
	logger   *slog.Logger
	endpoint *transport.Endpoint
	raft     atomic.Pointer[raft.Raft]
	stop     func()
	report   func(error)
	failing  sync.Once
	failed   atomic.Pointer[error]

	// applied is the last command or configuration that the machine has seen, or its snapshot's index.
	applied  atomic.Uint64
	progress wake.Signal
	wrote    wake.Bell
	// writingSince is the time from origin at which the write under way began, or 0.
	writingSince atomic.Int64
	// Raft is not shown the entries up to hidden, so that it sends the snapshot in their place.
	hidden atomic.Uint64
	// installing is set during an install, and anchoring is its index during the last step.
	installing atomic.Bool
	anchoring  atomic.Uint64

	// Only Raft's main loop uses these.
	full     bool
	cut      bool // entries were removed, and none stored since
	voteTerm uint64
}

func (g *guard) fail(err error) {
	if err == nil {
		return
	}
	// A second caller waits here, so none returns to Raft before the endpoint is halted.
	g.failing.Do(func() {
		g.endpoint.Halt()
		g.failed.Store(&err)
		g.stop()
		g.report(err)
	})
}

func (g *guard) failure() error {
	if err := g.failed.Load(); err != nil {
		return *err
	}
	return nil
}

// reopen does not wrap its cause, which must not pass for a full disk that can be waited out.
func reopen(what string, cause error) error {
	return fmt.Errorf("%w: %s: %s", ErrReopen, what, cause.Error())
}

// write runs a write unless the group has failed, and times it.
func (g *guard) write(write func() error) error {
	if err := g.failure(); err != nil {
		return err
	}
	g.writingSince.Store(int64(time.Since(origin)))
	defer g.writingSince.Store(0)
	defer g.wrote.Ring()
	return write()
}

// Stalled implements transport.Replica.
func (g *guard) Stalled() bool {
	since := time.Duration(g.writingSince.Load())
	return since != 0 && time.Since(origin)-since > stallAfter
}

func (g *guard) FirstIndex() (uint64, error) { return g.log.FirstIndex() }

func (g *guard) LastIndex() (uint64, error) { return g.log.LastIndex() }

func (g *guard) StoreLog(entry *raft.Log) error { return g.StoreLogs([]*raft.Log{entry}) }

func (g *guard) StoreLogs(entries []*raft.Log) error {
	if entries[0].Index == g.anchoring.Load() {
		return g.failure()
	}
	early, err := g.append(entries)
	wasFull, wasCut := g.full, g.cut
	g.full, g.cut = vfs.IsFull(err), false
	switch {
	case !g.full:
		g.fail(err)
	case wasCut:
		// Raft keeps the position of the entries that it removed.
		g.fail(reopen("cannot replace the end of the log", err))
	case g.leads() && slices.ContainsFunc(entries, func(e *raft.Log) bool { return e.Type == raft.LogConfiguration }):
		// Raft adopts the configuration all the same.
		g.fail(reopen("cannot store a change of members", err))
	case !wasFull:
		g.logger.Error("the log cannot grow, so the replica is out of service until some disk space is freed", "error", err)
	}
	if g.full && early {
		// Not wrapped, since ErrDiskFull says that the entries cannot commit.
		return fmt.Errorf("only followers may have the entries: %s", err.Error())
	}
	return err
}

// append has a leader's followers write while it does, and reports whether any was sent entries.
func (g *guard) append(entries []*raft.Log) (early bool, err error) {
	if !g.leads() || g.log.Full() {
		return false, g.write(func() error { return g.log.StoreLogs(entries) })
	}
	var sent transport.Early
	err = g.write(func() error {
		return g.log.Append(entries, func(lend raftlog.Lender) { sent = g.endpoint.SendEarly(entries, lend) })
	})
	sent.Stored(err)
	return len(sent) > 0, err
}

func (g *guard) leads() bool {
	r := g.raft.Load()
	return r != nil && r.State() == raft.Leader
}

func (g *guard) DeleteRange(from, to uint64) error {
	if from == g.anchoring.Load() {
		return g.failure()
	}
	err := g.write(func() error { return g.log.DeleteRange(from, to) })
	if g.cut = err == nil; !vfs.IsFull(err) {
		g.fail(err)
	}
	return err
}

// GetLog leaves out the data of commands. Raft mostly wants the term, and those who need the data borrow it.
func (g *guard) GetLog(index uint64, entry *raft.Log) error {
	found, ok := g.log.Describe(index)
	// Without entry 1, a new replica gets the snapshot and the tail rather than all that this node has kept.
	if !ok || index <= g.hidden.Load() || index == 1 && g.SnapshotIndex() > 1 {
		return raft.ErrLogNotFound
	}
	*entry = raft.Log{Index: index, Term: found.Term, Type: found.Type}
	if index == g.anchoring.Load() {
		// Raft moves its last position back only for a conflict.
		entry.Term++
	}
	if found.Type != raft.LogConfiguration {
		return nil
	}
	err := g.log.GetLog(index, entry)
	if err = g.unreadable(index, err); err == nil || errors.Is(err, raft.ErrLogNotFound) {
		return err
	}
	entry.Type = raft.LogNoop
	return nil
}

// unreadable turns a failed read into raft.ErrLogNotFound if the snapshot can stand in, and else fails the group.
func (g *guard) unreadable(index uint64, err error) error {
	if err == nil || errors.Is(err, raft.ErrLogNotFound) {
		return err
	}
	if index > g.SnapshotIndex() {
		g.fail(err)
		return err
	}
	g.logger.Warn("cannot read an old entry; replicas that need it get the snapshot", "error", err)
	return g.hide(index)
}

func (g *guard) hide(index uint64) error {
	for old := g.hidden.Load(); old < index && !g.hidden.CompareAndSwap(old, index); {
		old = g.hidden.Load()
	}
	return raft.ErrLogNotFound
}

// Load implements transport.Replica.
func (g *guard) Load(index, term uint64) (raftlog.Loan, error) {
	// This may be an anchor, which must not pass for the entry that it stands for.
	if first, _ := g.log.Bounds(); index == first && index < g.firstCommand() {
		return raftlog.Loan{}, g.hide(index)
	}
	loan, err := g.log.Borrow(index, term)
	return loan, g.unreadable(index, err)
}

// SnapshotIndex implements transport.Replica.
func (g *guard) SnapshotIndex() uint64 {
	index, _ := g.snapshots.Position()
	return index
}

// Applied implements transport.Replica. The machine never sees blank entries, so it looks past those.
func (g *guard) Applied(index uint64) bool {
	applied := g.applied.Load()
	if index > applied && index > g.raft.Load().CommitIndex() {
		return false
	}
	for ; index > applied; index-- {
		entry, ok := g.log.Describe(index)
		if !ok {
			// It was trimmed, which comes after applying, unless a snapshot is replacing the log.
			return !g.installing.Load()
		}
		if entry.Type == raft.LogCommand {
			return false
		}
	}
	return true
}

// Install implements transport.Replica. fsm.Restore has put the anchor in the log, and the last step only sets
// Raft's memory right.
func (g *guard) Install(index uint64, install, anchor func() bool) bool {
	g.installing.Store(true)
	defer g.installing.Store(false)
	if !install() {
		if g.SnapshotIndex() >= index {
			g.fail(fmt.Errorf("%w: a snapshot was saved and not installed", ErrReopen))
		}
		return false
	}
	g.anchoring.Store(index)
	defer g.anchoring.Store(0)
	if !anchor() {
		g.fail(fmt.Errorf("%w: Raft did not take the end of the log from a snapshot", ErrReopen))
	}
	return g.failure() == nil
}

func (g *guard) Get(key []byte) ([]byte, error) { return g.stable.Get(key) }

func (g *guard) GetUint64(key []byte) (uint64, error) { return g.stable.GetUint64(key) }

// SetUint64 holds a vote's term back until Set brings its candidate. Stored alone, it would pair with the
// candidate of an older term, who would then get the vote whatever its log.
func (g *guard) SetUint64(key []byte, value uint64) error {
	if string(key) == voteTermKey {
		g.voteTerm = value
		return nil
	}
	return g.Set(key, raftlog.Number(value))
}

func (g *guard) Set(key, value []byte) error {
	changes := map[string][]byte{string(key): value}
	if string(key) == candidateKey {
		changes[voteTermKey] = raftlog.Number(g.voteTerm)
	}
	g.fail(g.write(func() error { return g.stable.SetAll(changes) }))
	return nil
}

// snapshotGuard fails the group if its snapshot cannot be read, since no follower could ever get it.
type snapshotGuard struct {
	*raftlog.Snapshots
	guard *guard
}

func (s snapshotGuard) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	meta, state, err := s.Snapshots.Open(id)
	s.guard.fail(err)
	return meta, state, err
}

func (s snapshotGuard) Create(version raft.SnapshotVersion, index, term uint64, members raft.Configuration,
	membersIndex uint64, t raft.Transport,
) (raft.SnapshotSink, error) {
	sink, err := s.Snapshots.Create(version, index, term, members, membersIndex, t)
	return sinkGuard{sink, s.guard}, err
}

// sinkGuard fails the group if a leader's snapshot cannot be saved, since it would be sent again for ever.
type sinkGuard struct {
	raft.SnapshotSink
	guard *guard
}

func (s sinkGuard) Close() error {
	err := s.guard.failure()
	if err == nil {
		err = s.SnapshotSink.Close()
	}
	if s.guard.installing.Load() && !vfs.IsFull(err) && !errors.Is(err, raftlog.ErrSuperseded) {
		s.guard.fail(err)
	}
	return err
}
