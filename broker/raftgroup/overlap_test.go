package raftgroup

import (
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// aheadOfLeader has a command synced on the followers while the leader's own write hangs. That write goes on, or fails,
// when finish is called, which returns the proposal's outcome.
func aheadOfLeader(t *testing.T) (c *cluster, leader *node, finish func(error) error) {
	c, leader = formed(t, 3)
	for range 3 {
		leader.commit(1, 100)
		c.converge(c.nodes...)
	}
	// The frame that vouches for an idle log must not be the write that hangs.
	must(t, leader.Log.Vouch())
	var failure error
	gate, outcome := make(chan struct{}), make(chan error, 1)
	leader.onWrite(func(string) error { <-gate; return failure })
	_, last := leader.Log.Bounds()
	before := c.committed()
	go func() { _, err := leader.Propose(command(100)).Wait(); outcome <- err }()
	var once sync.Once
	finish = func(err error) error {
		once.Do(func() { failure = err; close(gate); err = <-outcome })
		return err
	}
	t.Cleanup(func() { _ = finish(nil) })
	for _, n := range c.others(leader) {
		eventually(t, "a follower has synced the entry", func() bool { return n.Log.Has(last+1, leader.Term()) })
	}
	time.Sleep(2 * vouchAfter) // for answers and heartbeats to cross
	if len(outcome) > 0 || c.committed() != before {
		t.Fatal("the command was committed before the leader had synced it")
	}
	return c, leader, finish
}

func TestFollowersSyncWhileTheLeaderDoesAndTheCommitWaitsForIt(t *testing.T) {
	t.Parallel()
	c, leader, finish := aheadOfLeader(t)
	must(t, finish(nil))
	leader.commit(5, 100)
	c.converge(c.nodes...)
}

func TestLeaderThatLosesPowerBehindItsFollowersTakesTheirEntry(t *testing.T) {
	t.Parallel()
	c, leader, finish := aheadOfLeader(t)
	before := c.committed()
	leader.disk.Crash()
	if finish(nil) == nil {
		t.Fatal("a write that the leader lost was acknowledged")
	}
	leader.losePower(rand.New(rand.NewPCG(1, 1)))
	leader.start()
	c.leader().commit(1, 100)
	if c.converge(c.nodes...); c.committed() != before+2 {
		t.Fatalf("%d commands were committed, want %d", c.committed(), before+2)
	}
}

func TestEntryThatOnlyFollowersHaveRoomForIsNotCalledUnstored(t *testing.T) {
	t.Parallel()
	c, leader, finish := aheadOfLeader(t)
	before := c.committed()
	if err := finish(syscall.ENOSPC); !errors.Is(err, ErrNotLeader) || errors.Is(err, ErrDiskFull) {
		t.Fatalf("got %v", err)
	}
	leader.onWrite(func(string) error { return nil })
	c.leader().commit(1, 100)
	if c.converge(c.nodes...); c.committed() != before+2 {
		t.Fatalf("%d commands were committed, want %d", c.committed(), before+2)
	}
}

func TestLeaderWhoseWriteFailsAcknowledgesNothing(t *testing.T) {
	t.Parallel()
	c, leader, finish := aheadOfLeader(t)
	before := c.committed()
	if finish(syscall.EIO) == nil {
		t.Fatal("a write that failed was acknowledged")
	}
	if err := leader.awaitFailure(); !errors.Is(err, syscall.EIO) {
		t.Fatalf("the replica failed with %v", err)
	}
	leader.onWrite(func(string) error { return nil })
	leader.losePower(rand.New(rand.NewPCG(2, 2)))
	leader.start()
	c.leader().commit(1, 100)
	if c.converge(c.nodes...); c.committed() != before+2 {
		t.Fatalf("%d commands were committed, want %d", c.committed(), before+2)
	}
}

// BenchmarkCommitOnSlowDisks reports how many writes long a commit is, when each takes 5 ms.
func BenchmarkCommitOnSlowDisks(b *testing.B) {
	c, leader := formed(b, 3)
	var writes, spent atomic.Int64
	for _, n := range c.nodes {
		n.onWrite(func(string) error {
			began := time.Now()
			time.Sleep(5 * time.Millisecond)
			writes.Add(1)
			spent.Add(int64(time.Since(began)))
			return nil
		})
	}
	for b.Loop() {
		leader.commit(1, 1000)
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N)/(float64(spent.Load())/float64(writes.Load())), "syncs/commit")
}
