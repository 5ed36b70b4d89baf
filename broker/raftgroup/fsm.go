package raftgroup

import (
	"context"
	"fmt"
	"io"

	"github.com/hashicorp/raft"

	"shadowlog/internal/vfs"
)

// outcome marks a response that came from the machine.
type outcome[R any] struct{ result R }

// fsm gives a Machine the shape that Raft wants.
type fsm[R any] struct {
	ctx     context.Context
	guard   *guard
	machine Machine[R]
}

func (f *fsm[R]) Apply(entry *raft.Log) any {
	if f.guard.failure() != nil {
		return nil
	}
	f.guard.endpoint.Committed()
	result, err := f.apply(entry)
	if err != nil {
		f.guard.fail(fmt.Errorf("log entry %d: %w", entry.Index, err))
		return nil
	}
	f.reached(entry.Index)
	return outcome[R]{result}
}

func (f *fsm[R]) apply(entry *raft.Log) (result R, _ error) {
	data := entry.Data
	// Only an entry that was proposed here, in this term, comes with its data.
	if data == nil {
		loan, err := f.guard.log.Borrow(entry.Index, entry.Term)
		if err != nil {
			return result, err
		}
		defer loan.Release()
		data = loan.Data
	}
	return f.machine.Apply(entry.Index, entry.Term, data)
}

func (f *fsm[R]) reached(index uint64) {
	f.guard.applied.Store(index)
	f.guard.progress.Fire()
}

// StoreConfiguration makes Raft count a change of members as applied. Otherwise it takes no snapshot until the
// next command.
func (f *fsm[R]) StoreConfiguration(index uint64, _ raft.Configuration) {
	if f.guard.failure() == nil {
		f.guard.endpoint.Committed()
		f.reached(index)
	}
}

func (f *fsm[R]) Snapshot() (raft.FSMSnapshot, error) {
	if err := f.guard.failure(); err != nil {
		return nil, err
	}
	return snapshot{f.ctx, f.guard, f.machine.Snapshot()}, nil
}

// Restore runs at the start, or while Raft's main loop waits for it in an install.
func (f *fsm[R]) Restore(source io.ReadCloser) (err error) {
	g := f.guard
	defer func() { g.fail(err) }()
	if err := g.failure(); err != nil {
		return err
	}
	raw, err := io.ReadAll(source)
	if err != nil {
		return err
	}
	index, term := g.snapshots.Position()
	first, installing := g.firstCommand(), g.installing.Load()
	if installing {
		first = index + 1
	}
	if err = f.machine.Restore(raw, first); err != nil {
		return err
	}
	if installing {
		err = g.write(func() error { return g.log.Anchor(index, term) })
	}
	if vfs.IsFull(err) {
		return reopen("cannot start the log again after a snapshot", err)
	}
	f.reached(index)
	return err
}

type snapshot struct {
	ctx    context.Context
	guard  *guard
	encode func(context.Context) ([]byte, error)
}

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	raw, err := s.encode(s.ctx)
	if err == nil {
		err = s.guard.failure()
	}
	if err == nil {
		_, err = sink.Write(raw)
	}
	return err
}

func (snapshot) Release() {}
