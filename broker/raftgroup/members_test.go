package raftgroup

import (
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

func TestPlanTakesOneSafeStep(t *testing.T) {
	member := func(node int32) Member { return Member{Node: node, Replica: 1} }
	status := func(node int32, voter, sound bool) MemberStatus {
		return MemberStatus{Member: member(node), Voter: voter, InSync: sound, Live: sound}
	}
	voter := func(node int32) MemberStatus { return status(node, true, true) }
	want := func(nodes ...int32) (list []Want) {
		for _, node := range nodes {
			list = append(list, Want{node, 1, true})
		}
		return list
	}
	type members = []MemberStatus
	for name, c := range map[string]struct {
		members members
		want    []Want
		next    step
	}{
		"settled":                   {members{voter(0), voter(1)}, want(0, 1), step{kind: done}},
		"unwanted non-voter first":  {members{voter(0), status(1, false, true)}, want(0, 2), step{remove, member(1)}},
		"add before removing":       {members{voter(0), voter(1)}, want(0, 2), step{add, member(2)}},
		"no vote while behind":      {members{voter(0), voter(1), status(2, false, false)}, want(0, 2), step{kind: wait}},
		"promote":                   {members{voter(0), status(2, false, true)}, want(0, 2), step{promote, member(2)}},
		"dead voter leaves first":   {members{voter(0), voter(1), status(2, true, false)}, want(0), step{remove, member(2)}},
		"no majority would remain":  {members{voter(0), voter(1), status(2, true, false)}, want(0, 2), step{kind: wait}},
		"demote":                    {members{voter(0), voter(1)}, append(want(0), Want{1, 1, false}), step{demote, member(1)}},
		"leader yields":             {members{voter(0), voter(1)}, want(1), step{yield, member(1)}},
		"unknown replica stays":     {members{voter(0), voter(1)}, append(want(0), Want{1, 0, true}), step{kind: done}},
		"unknown voter holds it up": {members{voter(0), voter(1)}, append(want(0), Want{2, 0, true}), step{kind: wait}},
		"unknown non-voter":         {members{voter(0)}, append(want(0), Want{2, 0, false}), step{kind: wait}},
		"wiped replica is new":      {members{voter(0), voter(1)}, append(want(0), Want{1, 2, true}), step{add, Member{Node: 1, Replica: 2}}},
	} {
		if got := plan(member(0), c.members, c.want); got != c.next {
			t.Errorf("%s: got %+v, want %+v", name, got, c.next)
		}
	}
}

func TestGroupMovesToOtherNodesAndShrinksToOne(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 5)
	for _, nodes := range [][]*node{c.nodes[:2], c.nodes[2:], c.nodes[4:]} {
		c.reconfigure(voters(nodes...))
		leader := c.leader()
		leader.commit(10, 100)
		if c.converge(nodes...); len(leader.Members()) != len(nodes) {
			t.Fatalf("members %+v", leader.Members())
		}
	}
}

func TestWipedReplicaRejoinsAsANewMember(t *testing.T) {
	t.Parallel()
	c, leader := formed(t, 3)
	leader.commit(10, 100)
	wiped := c.others(leader)[0]
	wiped.close()
	must(t, Discard(wiped.disk, testDir))
	must(t, wiped.open())
	leader.commit(10, 100)
	if time.Sleep(300 * time.Millisecond); !wiped.Blank() {
		t.Fatal("it took the old member's entries")
	}
	c.reconfigure(voters(c.nodes...))
	c.converge(c.nodes...)
}

func TestChangeOfMembersThatCannotBeStoredNeedsAReopen(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	leader := c.leader()
	leader.onWrite(func(string) error { return syscall.ENOSPC })
	_, _ = leader.Reconfigure(t.Context(), voters(c.nodes...))
	if err := leader.awaitFailure(); !errors.Is(err, ErrReopen) {
		t.Fatal(err)
	}
	leader.hook.Store(nil)
	leader.close()
	must(t, leader.open())
	c.reconfigure(voters(c.nodes...))
}

func TestTransferUnderLoadLeavesNoProposalInDoubt(t *testing.T) {
	t.Parallel()
	c, leader := formed(t, 3)
	var writers sync.WaitGroup
	var stop atomic.Bool
	defer writers.Wait()
	defer stop.Store(true)
	for _, n := range c.nodes {
		writers.Go(func() {
			for ; !stop.Load(); time.Sleep(time.Millisecond) {
				if _, err := n.Propose(command(100)).Wait(); errors.Is(err, raft.ErrLeadershipLost) {
					t.Error(err)
				}
			}
		})
	}
	for range 10 {
		next := c.others(leader)[0]
		eventually(t, "the transfer works", func() bool { return c.leader() == next || leader.Transfer(t.Context(), next.id) == nil })
		leader = c.leader()
		time.Sleep(10 * time.Millisecond)
	}
}

func TestFailedTransferLetsProposalsFlowAgain(t *testing.T) {
	t.Parallel()
	c, leader := formed(t, 3)
	target := c.others(leader)[0]
	resume := target.stall()
	start := time.Now()
	if err := leader.Transfer(t.Context(), target.id); err == nil || time.Since(start) > 3*time.Second {
		t.Fatalf("%v after %s", err, time.Since(start))
	}
	leader.commit(1, 10)
	if leader.Transfer(t.Context(), 99) == nil || !errors.Is(target.Transfer(t.Context(), leader.id), ErrNotLeader) {
		t.Fatal("a transfer to no voter, or by no leader, worked")
	}
	resume()
	eventually(t, "the transfer works", func() bool { return leader.Transfer(t.Context(), target.id) == nil })
}
