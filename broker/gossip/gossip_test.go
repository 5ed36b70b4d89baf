package gossip

import (
	"testing"
	"time"

	"shadowlog/broker/cluster"
	"shadowlog/broker/rpc"
	"shadowlog/shadowindex"
)

// listener is a table with no network, and a clock that a test moves.
type listener struct {
	*Table
	now time.Time
}

func newListener() *listener {
	l := &listener{&Table{heard: map[int32]report{}}, time.Unix(1, 0)}
	l.health.Store(&cluster.Health{})
	return l
}

// leads has a node say that it leads shard 1 in a term, or with 0 that it does not. It returns the outcome.
func (l *listener) leads(node int32, disk byte, sequence, term uint64) cluster.ShardHealth {
	status := cluster.Status{Sequence: sequence, Replicas: map[shadowindex.ChainID]cluster.Replica{}}
	if term > 0 {
		status.Replicas[1] = cluster.Replica{Lead: &cluster.Lead{Term: term}}
	}
	l.hear(rpc.Hello{Node: node, Disk: shadowindex.ID{disk}, Run: shadowindex.ID{disk}}, status, l.now)
	l.update(cluster.NewView(cluster.State{}), l.now)
	return l.Health().Shard(1)
}

func expect(t *testing.T, what string, got cluster.ShardHealth, leader int32, term uint64) {
	t.Helper()
	if got.Leader != leader || got.Term != term {
		t.Errorf("%s: node %d leads in term %d, want %d in %d", what, got.Leader, got.Term, leader, term)
	}
}

func TestRoutesNeverGoBackToADeposedLeader(t *testing.T) {
	l := newListener()
	expect(t, "the first", l.leads(0, 1, 1, 2), 0, 2)
	expect(t, "its successor", l.leads(1, 2, 1, 3), 1, 3)
	expect(t, "the first, unaware", l.leads(0, 1, 2, 2), 1, 3)
	l.now = l.now.Add(upFor)
	expect(t, "the successor falls silent", l.leads(0, 1, 3, 2), cluster.NoLeader, 3)
}

func TestOvertakenStatusAndImpostorAreIgnored(t *testing.T) {
	l := newListener()
	l.leads(0, 1, 5, 2)
	expect(t, "an overtaken status", l.leads(0, 1, 4, 0), 0, 2)
	expect(t, "another disk", l.leads(0, 2, 9, 0), 0, 2)
	l.now = l.now.Add(upFor)
	expect(t, "another disk, once the first is silent", l.leads(0, 2, 1, 4), 0, 4)
}
