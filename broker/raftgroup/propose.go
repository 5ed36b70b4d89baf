package raftgroup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/hashicorp/raft"

	"shadowlog/broker/transport"
	"shadowlog/internal/vfs"
	"shadowlog/internal/wake"
)

// Proposal is an entry on its way to being committed.
type Proposal[R any] struct {
	group  *Group[R]
	future raft.ApplyFuture
}

// Propose queues an entry behind those proposed before it, after any transfer of the leadership. The caller must
// call Wait once, and leave data alone until then.
func (g *Group[R]) Propose(data []byte) Proposal[R] {
	if !g.enter() {
		return Proposal[R]{}
	}
	g.entering.Add(1)
	defer g.entering.Add(-1)
	for held := g.held.Load(); held != nil; held = g.held.Load() {
		g.entering.Add(-1)
		<-*held
		g.entering.Add(1)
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
	if err := p.future.Error(); err != nil {
		return result, refusal(err)
	}
	applied, ok := p.future.Response().(outcome[R])
	if !ok {
		return result, ErrNotLeader
	}
	return applied.result, nil
}

// refusal translates an error from one of Raft's futures.
func refusal(err error) error {
	switch {
	case err == nil:
		return nil
	case vfs.IsFull(err):
		return ErrDiskFull
	}
	return fmt.Errorf("%w: %w", ErrNotLeader, err)
}

// Do proposes a copy of an entry and waits for it. If ctx ends first, the entry may still commit.
func (g *Group[R]) Do(ctx context.Context, data []byte) (none R, _ error) {
	if ctx.Err() != nil {
		return none, context.Cause(ctx)
	}
	// Proposed here, so that it cannot land behind what the caller proposes after giving up.
	proposal := g.Propose(bytes.Clone(data))
	if proposal.group == nil {
		return none, ErrNotLeader
	}
	var result R
	err := await(ctx, func() (err error) {
		result, err = proposal.Wait()
		return err
	})
	if err != nil {
		return none, err
	}
	return result, nil
}

// await gives one of Raft's futures a context. wait must end by leaving Group.proposals, so that Close owns it.
func await(ctx context.Context, wait func() error) error {
	done := make(chan error, 1)
	go func() { done <- wait() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// barrier returns once all earlier proposals are applied.
func (g *Group[R]) barrier(ctx context.Context) error {
	if !g.enter() {
		return ErrNotLeader
	}
	return await(ctx, func() error {
		defer g.proposals.Done()
		return refusal(g.raft.Barrier(0).Error())
	})
}

// Confirm returns nil only if this node led at some time after the call, and its machine has applied all that was
// committed at the call. It writes nothing.
func (g *Group[R]) Confirm(ctx context.Context) error {
	commit, err := g.endpoint.ReadIndex(ctx)
	for err == nil {
		progress := g.guard.progress.Next()
		if g.guard.failure() != nil {
			return ErrNotLeader
		}
		if g.guard.Applied(commit) {
			return nil
		}
		select {
		case <-progress:
		case <-g.ctx.Done():
			return ErrNotLeader
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return notLeading(err)
}

func notLeading(err error) error {
	if errors.Is(err, transport.ErrNotLeading) {
		return ErrNotLeader
	}
	return err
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
	for {
		err := g.barrier(ctx)
		if err == nil && g.guard.failure() == nil {
			err = work(ctx)
		}
		if !wake.Sleep(ctx, leadRetry) {
			return
		}
		g.opts.Logger.Warn("the leader's work stopped; starting it again", "error", err)
	}
}
