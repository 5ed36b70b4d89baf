package raftgroup

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"shadowlog/internal/codec"
)

func TestThreeNodesReplicateAndOutliveTheirLeader(t *testing.T) {
	t.Parallel()
	c, leader := formed(t, 3)
	leader.commit(500, 1000)
	c.converge(c.nodes...)
	for _, n := range c.others(leader) {
		eventually(t, "a follower follows", n.Following)
		if id, ok := n.Leader(); !ok || id != leader.id || n.IsLeader() || n.Blank() {
			t.Fatalf("node %d takes %d for the leader", n.id, id)
		}
	}
	leader.stop()
	next := c.leader()
	next.commit(100, 10000)
	next.compact()
	leader.start()
	c.converge(c.nodes...)
	must(t, next.Transfer(t.Context(), leader.id))
	if c.leader() != leader {
		t.Fatal("another node took over")
	}
	leader.commit(1, 10)
	c.converge(c.nodes...)
}

func TestLoneVoterLeadsAtOnceAndUsesNoNetwork(t *testing.T) {
	t.Parallel()
	n := newCluster(t, 1).nodes[0]
	// Raft's own timer never fires this early, so one quick start proves the point on a busy machine.
	eventually(t, "a start is quick", func() bool {
		n.close()
		must(t, n.open())
		start := time.Now()
		eventually(t, "it leads", n.IsLeader)
		return time.Since(start) < 400*time.Millisecond
	})
	n.commit(3, 10)
	must(t, n.Log.Vouch())
	written := n.Log.Written()
	if must(t, n.confirm(patience)); n.Log.Written() != written || n.sent.Load() != 0 {
		t.Fatal("confirming wrote or sent something")
	}
}

func TestLargeEntriesAndLongBacklogsReachFollowers(t *testing.T) {
	c, leader := formed(t, 3)
	resume := c.others(leader)[0].stall()
	leader.commit(1, 17<<20)
	leader.commit(5000, 10)
	resume()
	c.converge(c.nodes...)
}

func TestBytesInFlightToAStalledFollowerAreBounded(t *testing.T) {
	c := newCluster(t, 2)
	leader, follower := c.nodes[0], c.nodes[1]
	c.reconfigure(append(voters(leader), Want{Node: 1, Replica: follower.Self().Replica}))
	leader.commit(1, 10)
	c.converge(follower)
	resume := follower.stall()
	for range 24 {
		leader.commit(1, 1<<20)
	}
	time.Sleep(300 * time.Millisecond)
	if sent := leader.sent.Load(); sent > 17<<20 {
		t.Errorf("%d bytes were sent", sent)
	}
	resume()
	c.converge(follower)
}

func TestFollowersHearOfACommitWithoutWaitingForATick(t *testing.T) {
	t.Parallel()
	c, leader := formed(t, 3)
	var delays []time.Duration
	for range 21 {
		leader.commit(1, 10)
		start := time.Now()
		c.converge(c.nodes...)
		delays = append(delays, time.Since(start))
	}
	// Each round would take a whole tick, since it starts right after one.
	if slices.Sort(delays); delays[5] > 60*time.Millisecond {
		t.Fatalf("delays of %v", delays)
	}
}

func TestFollowerThatRestartsInAnIdleGroupLearnsTheCommitIndex(t *testing.T) {
	t.Parallel()
	c, leader := formed(t, 3)
	leader.commit(10, 10)
	c.converge(c.nodes...)
	follower := c.others(leader)[0]
	follower.stop()
	follower.start()
	c.converge(follower)
	follower.close()
	c.isolate(follower)
	if must(t, follower.open()); follower.Following() {
		t.Fatal("it follows before it has heard from a leader")
	}
	c.heal()
	if eventually(t, "it follows", follower.Following); follower.machine.len() != 10 {
		t.Fatal("it follows before it has applied what is committed")
	}
	c.isolate(follower)
	eventually(t, "it no longer follows", func() bool { return !follower.Following() })
	eventually(t, "it is out of sync", func() bool { return !statusOf(leader, follower).InSync })
}

func statusOf(leader, n *node) MemberStatus {
	for _, s := range leader.Members() {
		if s.Node == n.id {
			return s
		}
	}
	return MemberStatus{}
}

func TestFollowerCatchesUpAtOnceAfterALongAbsenceOrAFullDisk(t *testing.T) {
	t.Parallel()
	c, leader := formed(t, 5)
	away, full := c.others(leader)[0], c.others(leader)[1]
	away.stop()
	full.onWrite(func(string) error { return syscall.ENOSPC })
	// By now Raft would be resting for five seconds between tries.
	for start := time.Now(); time.Since(start) < 5500*time.Millisecond; time.Sleep(20 * time.Millisecond) {
		_, _ = c.leader().Do(t.Context(), command(100))
	}
	away.start()
	full.hook.Store(nil)
	start := time.Now()
	if c.converge(c.nodes...); time.Since(start) > 3*time.Second {
		t.Fatalf("it took %s", time.Since(start))
	}
}

func TestSlowFollowerDisksDoNotDeposeTheLeader(t *testing.T) {
	t.Parallel()
	c, leader := formed(t, 2)
	term, resume := leader.Term(), c.others(leader)[0].stall()
	proposal := leader.Propose(command(10))
	time.Sleep(1500 * time.Millisecond)
	confirmed := leader.confirm(patience)
	resume()
	if _, err := proposal.Wait(); err != nil || confirmed != nil || leader.Term() != term {
		t.Fatalf("term %d after %d: %v, %v", leader.Term(), term, err, confirmed)
	}
}

func TestLeaderWithAHungDiskIsReplaced(t *testing.T) {
	t.Parallel()
	c, leader := formed(t, 3)
	resume := leader.stall()
	proposal := leader.Propose(command(10))
	defer func() { resume(); _, _ = proposal.Wait() }()
	eventually(t, "another node leads", func() bool { return c.others(leader)[0].IsLeader() || c.others(leader)[1].IsLeader() })
	if leader.IsLeader() {
		t.Fatal("two nodes lead")
	}
}

func TestDeposedLeadersEntriesAreReplaced(t *testing.T) {
	t.Parallel()
	c, old := formed(t, 3)
	old.commit(5, 100)
	c.isolate(old)
	var lost []Proposal[int]
	for range 50 {
		lost = append(lost, old.Propose(command(100)))
	}
	if old.confirm(patience) == nil {
		t.Error("a leader with no majority was confirmed")
	}
	for _, p := range lost {
		if _, err := p.Wait(); !errors.Is(err, ErrNotLeader) {
			t.Errorf("got %v", err)
		}
	}
	c.leader().commit(5, 100)
	c.heal()
	c.converge(c.nodes...)
}

func TestNonVotersDoNotConfirmALeader(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	c.reconfigure(append(voters(c.nodes[:2]...), Want{Node: 2, Replica: c.nodes[2].Self().Replica}))
	leader := c.leader()
	c.cut(c.nodes[1-leader.id], leader)
	if err := leader.confirm(patience); !errors.Is(err, ErrNotLeader) {
		t.Fatal(err)
	}
}

func TestConfirmWaitsForTheMachine(t *testing.T) {
	t.Parallel()
	n := newCluster(t, 1).leader()
	before := n.raft.CommitIndex()
	n.machine.mu.Lock()
	proposal := n.Propose(command(10))
	eventually(t, "the entry commits", func() bool { return n.raft.CommitIndex() > before })
	early := n.confirm(50 * time.Millisecond)
	n.machine.mu.Unlock()
	if _, err := proposal.Wait(); err != nil || !errors.Is(early, context.DeadlineExceeded) {
		t.Fatal(err, early)
	}
	must(t, n.confirm(patience))
}

func TestCloseIsPromptWhenNothingCanCommit(t *testing.T) {
	t.Parallel()
	c, leader := formed(t, 2)
	working, stuck := make(chan struct{}), make(chan error, 1)
	group := leader.Group
	group.Lead(func(ctx context.Context) error { close(working); <-ctx.Done(); return nil })
	<-working
	// It still answers heartbeats, so the lease never ends.
	c.others(leader)[0].stall()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := group.Do(ctx, command(10)); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
	proposal := group.Propose(command(10))
	go func() { _, err := proposal.Wait(); stuck <- err }()
	start := time.Now()
	if leader.close(); time.Since(start) > 3*time.Second || !errors.Is(<-stuck, ErrNotLeader) {
		t.Fatalf("it took %s", time.Since(start))
	}
}

func TestNewReplicaGetsTheSnapshotAndTheTail(t *testing.T) {
	c := newCluster(t, 2)
	leader, fresh := c.leader(), c.nodes[1]
	leader.commit(50, 1000)
	leader.machine.padding = 5 << 20
	must(t, leader.Snapshot())
	covered := leader.guard.SnapshotIndex()
	leader.commit(5, 1000)
	c.reconfigure(voters(c.nodes...))
	c.converge(fresh)
	if first, _ := fresh.Log.Bounds(); first != covered || !slices.Equal(fresh.machine.restored(), []uint64{covered + 1}) {
		t.Fatalf("its log starts at %d, and the snapshot ends at %d", first, covered)
	}
}

func TestDamagedEntryOnTheLeaderIsNeverSent(t *testing.T) {
	t.Parallel()
	for _, covered := range []bool{true, false} {
		c := newCluster(t, 2)
		leader, follower := c.nodes[0], c.nodes[1]
		c.reconfigure(append(voters(leader), Want{Node: 1, Replica: follower.Self().Replica}))
		leader.commit(1, 10)
		c.converge(follower)
		follower.stop()
		marked := bytes.Repeat([]byte("marked"), 100)
		_, err := leader.Do(t.Context(), marked)
		must(t, err)
		leader.commit(1, 40<<10) // pushes it out of memory
		if covered {
			must(t, leader.Snapshot())
		}
		leader.disk.Damage(testDir+"/0000000000000001.log", func(b []byte) []byte { b[bytes.Index(b, marked)] ^= 1; return b })
		follower.start()
		if covered {
			c.converge(c.nodes...)
		} else if err := leader.awaitFailure(); !errors.Is(err, codec.ErrDamaged) || leader.IsLeader() {
			t.Fatal(err)
		}
	}
}

func TestQuorumIsFullOnlyWhenTheRestAreNoMajority(t *testing.T) {
	t.Parallel()
	c, leader := formed(t, 3)
	for i, n := range c.others(leader) {
		n.disk.SetFree(0)
		n.Log.Prepare()
		eventually(t, "the leader knows", func() bool { return statusOf(leader, n).Full })
		if leader.QuorumFull() != (i == 1) {
			t.Fatalf("wrong with %d full disks", i+1)
		}
	}
	n := c.others(leader)[0]
	n.disk.SetFree(1 << 30)
	n.Log.Prepare()
	eventually(t, "there is room", func() bool { return !leader.QuorumFull() })
}
