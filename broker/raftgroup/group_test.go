package raftgroup

import (
	"testing"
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
