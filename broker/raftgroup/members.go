package raftgroup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"shadowlog/broker/transport"
	"shadowlog/internal/wake"
)

const (
	transferTimeout = time.Second
	// changeTimeout bounds the wait for one change of members, which needs a majority but no catch-up.
	changeTimeout = 2 * time.Second
	enteringPoll  = 100 * time.Microsecond
)

// Transfer makes a voter on another node the leader. It returns once this node no longer leads, or fails within a
// second. Proposals wait meanwhile.
func (g *Group[R]) Transfer(ctx context.Context, node int32) error {
	if !g.IsLeader() {
		return ErrNotLeader
	}
	voters := slices.DeleteFunc(g.Members(), func(s MemberStatus) bool { return !s.Voter })
	target, ok := memberOn(voters, node)
	if !ok || target == g.Self() {
		return fmt.Errorf("node %d has no other voter of the group", node)
	}
	return g.transfer(ctx, target)
}

func (g *Group[R]) transfer(ctx context.Context, target Member) error {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	// Proposals are not held for a node that is down or far behind.
	err := g.endpoint.Reach(ctx, target)
	if err == nil {
		err = g.handOver(ctx, target)
	}
	if err == nil || g.raft.State() != raft.Leader {
		return nil
	}
	return fmt.Errorf("cannot hand the leadership to node %d: %w", target.Node, notLeading(err))
}

func (g *Group[R]) handOver(ctx context.Context, target Member) error {
	held := make(chan struct{})
	if !g.held.CompareAndSwap(nil, &held) {
		return errors.New("another transfer is under way")
	}
	defer close(held)
	defer g.held.Store(nil)
	for g.entering.Load() > 0 {
		if !wake.Sleep(ctx, enteringPoll) {
			return context.Cause(ctx)
		}
	}
	// So that no proposal is left in doubt.
	if err := g.barrier(ctx); err != nil {
		return err
	}
	return g.endpoint.HandOver(ctx, target)
}

// Want is a member that a group should have.
type Want struct {
	Node int32
	// Replica is 0 if it is not known now. The member that the node has, if any, then stays.
	Replica uint64
	Voter   bool
}

// Reconfigure takes the steps towards want that are possible now, on the leader. It never waits for a catch-up.
// It reports whether the committed configuration is exactly what is wanted.
func (g *Group[R]) Reconfigure(ctx context.Context, want []Want) (settled bool, _ error) {
	if err := checkWants(want); err != nil {
		return false, err
	}
	for {
		if !g.IsLeader() {
			return false, ErrNotLeader
		}
		// With no change of ours under way, an established leader's latest configuration is committed.
		select {
		case g.changing <- struct{}{}:
		default:
			return false, nil
		}
		next, term := step{kind: wait}, g.Term()
		if members := g.Members(); g.endpoint.Established(term) && g.Term() == term {
			next = plan(g.Self(), members, want)
		}
		if next.kind < add {
			<-g.changing
		}
		switch next.kind {
		case wait, done:
			return next.kind == done, nil
		case yield:
			return false, g.transfer(ctx, next.member)
		}
		if err := g.change(ctx, next); err != nil {
			return false, err
		}
	}
}

func checkWants(want []Want) error {
	for i, w := range want {
		if slices.ContainsFunc(want[:i], func(earlier Want) bool { return earlier.Node == w.Node }) {
			return fmt.Errorf("node %d is wanted twice", w.Node)
		}
	}
	if !slices.ContainsFunc(want, func(w Want) bool { return w.Voter }) {
		return errors.New("a group needs a voter")
	}
	return nil
}

// change takes a step, and gives back the token of Group.changing once Raft has answered.
func (g *Group[R]) change(ctx context.Context, s step) error {
	if !g.enter() {
		<-g.changing
		return ErrNotLeader
	}
	ctx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	return await(ctx, func() error {
		defer g.proposals.Done()
		defer func() { <-g.changing }()
		var future raft.Future
		switch id := s.member.ID(); s.kind {
		case add:
			future = g.raft.AddNonvoter(id, raft.ServerAddress(id), 0, transport.Timeout)
		case promote:
			future = g.raft.AddVoter(id, raft.ServerAddress(id), 0, transport.Timeout)
		case demote:
			future = g.raft.DemoteVoter(id, 0, transport.Timeout)
		default:
			future = g.raft.RemoveServer(id, 0, transport.Timeout)
		}
		return refusal(future.Error())
	})
}
