package raftgroup

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"shadowlog/internal/codec"
	"shadowlog/internal/vfs/memfs"
	"shadowlog/internal/wake"
)

var (
	seedCount = flag.Uint64("seeds", 3, "how many seeds the random test runs")
	firstSeed = flag.Uint64("seed", 1, "its first seed")
	faults    = flag.Int("faults", 25, "how many faults each seed has")
)

// storm keeps writers and a reconfigurer running on each node while the test injects faults.
type storm struct {
	*cluster
	rng *rand.Rand

	mu   sync.Mutex
	want []Want
	// acknowledged has the checksum of each acknowledged command, by its count in the ledger.
	acknowledged map[int]uint32
	newest       int
}

// attend starts the work of a node whose replica was just opened. It ends when the replica closes or fails.
func (s *storm) attend(n *node) {
	g, machine := n.Group, n.machine
	g.Maintain(keepNothing{})
	for range 3 {
		g.running.Go(func() {
			for wake.Sleep(g.ctx, 4*time.Millisecond) {
				data := command(16 + rand.IntN(1<<rand.IntN(15)))
				if count, err := g.Propose(data).Wait(); err == nil {
					s.mu.Lock()
					if _, taken := s.acknowledged[count]; taken {
						s.t.Errorf("two commands were acknowledged as number %d", count)
					}
					s.acknowledged[count], s.newest = codec.Checksum(data), max(s.newest, count)
					s.mu.Unlock()
				}
			}
		})
	}
	g.running.Go(func() {
		for wake.Sleep(g.ctx, 20*time.Millisecond) {
			s.mu.Lock()
			want, newest := s.want, s.newest
			s.mu.Unlock()
			ctx, cancel := context.WithTimeout(g.ctx, time.Second)
			if g.Confirm(ctx) == nil && machine.len() < newest {
				s.t.Errorf("node %d was confirmed with %d commands, after %d were acknowledged", n.id, machine.len(), newest)
			}
			_, _ = g.Reconfigure(ctx, want)
			cancel()
		}
	})
}

func (s *storm) restart(n *node, power bool) {
	if failure := n.failure.Load(); failure != nil && !errors.Is(*failure, memfs.ErrCrashed) && !errors.Is(*failure, ErrReopen) {
		s.t.Errorf("node %d failed: %v", n.id, *failure)
	}
	if power {
		n.losePower(s.rng)
	} else {
		n.disk.Crash()
		n.stop()
		n.disk = n.disk.Restart()
	}
	n.start()
	s.attend(n)
}

func (s *storm) inject() {
	n, other := s.nodes[s.rng.IntN(len(s.nodes))], s.nodes[s.rng.IntN(len(s.nodes))]
	if aim := s.rng.IntN(2) == 0; aim {
		for _, candidate := range s.nodes {
			if candidate.IsLeader() {
				n = candidate
			}
		}
	}
	switch s.rng.IntN(12) {
	case 0, 1:
		s.restart(n, s.rng.IntN(3) > 0)
	case 2:
		n.disk.CrashAfter(s.rng.IntN(30))
	case 3:
		for _, n := range s.nodes {
			n.disk.Crash()
		}
		for _, n := range s.nodes {
			s.restart(n, true)
		}
	case 4:
		s.heal()
		s.isolate(n)
	case 5:
		s.cut(n, other)
	case 6, 7:
		s.heal()
	case 8:
		_ = n.Transfer(s.t.Context(), other.id)
	case 9:
		for _, n := range s.nodes {
			_ = n.Snapshot()
		}
	default:
		var want []Want
		for i, at := range s.rng.Perm(len(s.nodes))[:1+s.rng.IntN(len(s.nodes))] {
			want = append(want, Want{s.nodes[at].id, s.nodes[at].Self().Replica, i == 0 || s.rng.IntN(5) > 0})
		}
		s.aimFor(want)
	}
}

func (s *storm) aimFor(want []Want) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.want = want
}

func (s *storm) run() {
	s.aimFor(voters(s.nodes...))
	for _, n := range s.nodes {
		s.attend(n)
	}
	for range *faults {
		s.inject()
		time.Sleep(time.Duration(s.rng.IntN(500)) * time.Millisecond)
		for _, n := range s.nodes {
			if n.failure.Load() != nil {
				s.restart(n, true)
			}
		}
	}
	s.heal()
	for _, n := range s.nodes {
		n.losePower(s.rng)
	}
	for _, n := range s.nodes {
		n.start()
	}
	s.reconfigure(voters(s.nodes...))
	eventually(s.t, "a command commits", func() bool { _, err := s.leader().Do(s.t.Context(), command(10)); return err == nil })
	s.converge(s.nodes...)
	for count, sum := range s.acknowledged {
		if s.history[count-1].sum != sum {
			s.t.Fatalf("acknowledged command %d was replaced", count)
		}
	}
	s.t.Logf("%d commands acknowledged, term %d", len(s.acknowledged), s.leader().Term())
}

// The seed fixes the faults. Their timing against Raft's own timers differs from run to run.
func TestCommittedEntriesSurviveCrashesPartitionsAndChangesOfMembers(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			c, _ := formed(t, 3+int(seed%3))
			(&storm{cluster: c, rng: rand.New(rand.NewPCG(seed, 0)), acknowledged: map[int]uint32{}}).run()
		})
	}
}
