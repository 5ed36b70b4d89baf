package controller

import (
	"testing"

	"shadowlog/broker/cluster"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

func completed(s cluster.State, h *cluster.Health) cluster.Group {
	d := s.Draft()
	(&Replica{Controller: &Controller{opts: Options{Source: tiering.Source{Incarnation: firstLife}}}}).complete(d, s, h)
	return d.Groups[1]
}

func told(h *cluster.Health, node int32, edit func(*cluster.NodeHealth)) {
	heard := h.Nodes[node]
	edit(&heard)
	h.Nodes[node] = heard
}

func blank(heard *cluster.NodeHealth) {
	heard.Replicas[1] = cluster.Replica{Life: 1, ID: 9, Blank: true}
}

func TestShardIsGivenUpOnlyWhenEveryReplicaIsProvedBlank(t *testing.T) {
	_, states := everyKind(t)
	s := states[2].view.State
	for what, test := range map[string]struct {
		last func(*cluster.NodeHealth)
		lost bool
	}{
		"is blank too":           {func(*cluster.NodeHealth) {}, true},
		"has its replica":        {func(n *cluster.NodeHealth) { n.Replicas[1] = cluster.Replica{Life: 1, ID: 9} }, false},
		"has not opened it":      {func(n *cluster.NodeHealth) { delete(n.Replicas, 1) }, false},
		"is down":                {func(n *cluster.NodeHealth) { n.Up = false }, false},
		"spoke of an older view": {func(n *cluster.NodeHealth) { n.Version-- }, false},
		"is an impostor":         {func(n *cluster.NodeHealth) { n.Disk = shadowindex.ID{7} }, false},
	} {
		h := healthy(s)
		for node := range s.Nodes {
			told(h, node, blank)
		}
		told(h, 2, test.last)
		if g := completed(s, h); g.Lost != test.lost || g.Founded == test.lost || test.lost && (g.Life != 2 || g.FirstTerm < lostTerms) {
			t.Errorf("when the last node %s, the group is %+v", what, g)
		}
	}
}

func TestOneProcessFoundsEachLife(t *testing.T) {
	_, states := everyKind(t)
	d := states[2].view.Draft()
	h := healthy(d.State)
	d.Groups[1] = cluster.Group{Replicas: []int32{0, 1, 2}, Life: 1, Founder: h.Nodes[0].Run}
	for what, test := range map[string]struct {
		founder func(*cluster.NodeHealth)
		life    uint32
	}{
		"is at work":       {func(*cluster.NodeHealth) {}, 1},
		"has restarted":    {func(n *cluster.NodeHealth) { n.Run = shadowindex.ID{7} }, 2},
		"is down":          {func(n *cluster.NodeHealth) { n.Up = false }, 2},
		"has a full disk":  {func(n *cluster.NodeHealth) { n.Full = true }, 2},
		"lost its replica": {blank, 2},
	} {
		h := healthy(d.State)
		told(h, 0, test.founder)
		if g := completed(d.State, h); g.Life != test.life {
			t.Errorf("when the founder %s, the group is %+v", what, g)
		}
	}
}

func TestLateReportsChangeNothing(t *testing.T) {
	_, states := everyKind(t)
	d, id := states[2].view.Draft(), shadowindex.PartitionID{Topic: shadowindex.ID{1}}
	d.Groups[1] = cluster.Group{Replicas: []int32{0}, Leaving: []int32{1}, Since: 5, Life: 2, Founded: true}
	decide(d).settle(Settlement{Group: 1, Life: 2, Version: 4, Exact: true})
	decide(d).settle(Settlement{Group: 1, Life: 1, Version: 5, Exact: true})
	if len(d.Groups[1].Leaving) == 0 {
		t.Fatal("a replica was let go on a report about other members")
	}
	before, _ := d.Placement(id)
	d.Move(id, before.Shard%3+1)
	moving, _ := d.Placement(id)
	for range 2 {
		decide(d).handOver([]cluster.Placed{{ID: id, Placement: moving}}, 7)
		decide(d).arrived([]cluster.Placed{{ID: id, Placement: moving}})
	}
	if got, _ := d.Placement(id); got.Generation != 1 || got.From != before.Shard || got.Shard != moving.To || got.Epoch(2) <= before.Epoch(7) {
		t.Fatalf("%+v became %+v", moving, got)
	}
}
