package raftgroup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"shadowlog/broker/raftlog"
	"shadowlog/internal/vfs"
)

// guard stands between Raft and its stores. Raft panics when it cannot save a term or read an entry to apply.
// The guard reports the cause instead, and from then on lets nothing be stored or applied, so that it is safe to
// tell Raft that the call worked.
type guard struct {
	*raftlog.Log
	*raftlog.Stable
	logger *slog.Logger
	report func(error)
	full   atomic.Bool
	failed atomic.Pointer[error]
	// Entries up to applied are read only for followers and metrics, where Raft can take an error.
	applied atomic.Uint64
}

func (g *guard) fail(err error) {
	if err != nil && g.failed.CompareAndSwap(nil, &err) {
		g.report(err)
	}
}

func (g *guard) failure() error {
	if err := g.failed.Load(); err != nil {
		return *err
	}
	return nil
}

func (g *guard) StoreLog(entry *raft.Log) error { return g.StoreLogs([]*raft.Log{entry}) }

func (g *guard) StoreLogs(entries []*raft.Log) error {
	err := g.failure()
	if err == nil {
		err = g.Log.StoreLogs(entries)
	}
	full := vfs.IsFull(err)
	if wasFull := g.full.Swap(full); !full {
		g.fail(err)
	} else if !wasFull {
		g.logger.Error("the log cannot grow, so the group is out of service until some disk space is freed", "error", err)
	}
	return err
}

func (g *guard) GetLog(index uint64, entry *raft.Log) error {
	err := g.Log.GetLog(index, entry)
	if err == nil || errors.Is(err, raft.ErrLogNotFound) || index <= g.applied.Load() {
		return err
	}
	g.fail(err)
	*entry = raft.Log{Index: index, Type: raft.LogNoop}
	return nil
}

func (g *guard) Set(key, value []byte) error {
	g.fail(g.Stable.Set(key, value))
	return nil
}

func (g *guard) SetUint64(key []byte, value uint64) error {
	g.fail(g.Stable.SetUint64(key, value))
	return nil
}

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
	result, err := f.machine.Apply(entry.Index, entry.Term, entry.Data)
	if err != nil {
		f.guard.fail(fmt.Errorf("log entry %d: %w", entry.Index, err))
		return nil
	}
	f.guard.applied.Store(entry.Index)
	return outcome[R]{result}
}

func (f *fsm[R]) Snapshot() (raft.FSMSnapshot, error) {
	if err := f.guard.failure(); err != nil {
		return nil, err
	}
	return snapshot{f.ctx, f.machine.Snapshot()}, nil
}

func (f *fsm[R]) Restore(source io.ReadCloser) error {
	raw, err := io.ReadAll(source)
	if err == nil {
		err = f.machine.Restore(raw)
	}
	f.guard.fail(err)
	return err
}

type snapshot struct {
	ctx    context.Context
	encode func(context.Context) ([]byte, error)
}

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	raw, err := s.encode(s.ctx)
	if err == nil {
		_, err = sink.Write(raw)
	}
	return err
}

func (snapshot) Release() {}
