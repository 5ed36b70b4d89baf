package placement

import (
	"slices"
	"testing"

	"shadowlog/broker/cluster"
	"shadowlog/shadowindex"
)

func TestShardsWaitForTheFounders(t *testing.T) {
	w := newWorld(t, 2)
	w.Founders = 3
	for id := range int32(3) {
		want(t, "shards", len(w.Shards), 0)
		w.join(id, 2, "")
		w.run(1)
	}
	want(t, "founders", w.Founders, 0)
	want(t, "replicas of a node", w.census().replicas[2], 6)
	want(t, "spread of leaders", spreadOf(w.census().leads), 0)
}

func TestGrowingClusterGainsShardsReplicasAndVoters(t *testing.T) {
	w := newWorld(t, 2, "")
	id := w.create(Request{Count: 1})[0]
	for i, after := range []struct{ replicas, voters int }{{1, 1}, {3, 3}, {3, 3}, {3, 5}, {3, 5}} {
		node := int32(i + 1)
		w.join(node, 2, "")
		w.repair()
		want(t, "shards that prefer the new node", w.census().leads[node], 2)
		want(t, "replicas", len(w.replicasOf(id)), after.replicas)
		want(t, "voters", len(w.voters()), after.voters)
		w.settle()
	}
}

func TestRestoredShardsFitTheNodesThereAreAndGrowLater(t *testing.T) {
	old := newWorld(t, 2, unracked(4)...)
	pooled, wide := old.create(Request{Count: 8})[0], old.create(Request{Count: 1, Factor: 4})[0]
	w := newWorld(t, 2)
	w.Contents = old.Contents
	w.join(0, 2, "")
	w.run(8)
	wantNodes(t, "replicas", w.replicasOf(wide), 0)
	want(t, "shards", len(w.Shards), 2+1)
	for id := range int32(4) {
		w.join(id, 2, "")
	}
	w.run(2)
	want(t, "replicas", len(w.replicasOf(pooled)), 3)
	want(t, "replicas", len(w.replicasOf(wide)), 4)
}

func TestLeavingNodeIsEmptiedAFewShardsAtATimeAndRemoved(t *testing.T) {
	w := newWorld(t, 16, unracked(5)...)
	w.create(Request{Count: 80})
	pinned := w.create(Request{Count: 1, Assignment: [][]int32{{0, 1}}})[0]
	w.set(0, cluster.Leaving)
	w.regroups = 0
	w.repair()
	want(t, "shards changing, and the controller", w.regroups, maxChanging+1)
	want(t, "nodes", len(w.Nodes), 5)
	w.run(12)
	wantNodes(t, "nodes", w.NodeIDs(), 1, 2, 3, 4)
	want(t, "voters", len(w.voters()), 3)
	want(t, "pinned replicas", len(w.replicasOf(pinned)), 2)
	want(t, "shards", len(w.Shards), 4*16+1)
}

func TestDownNodeThatHoldsOnlyEmptyShardsCanLeave(t *testing.T) {
	w := newWorld(t, 2, unracked(2)...)
	w.stop(1)
	w.create(Request{Count: 4})
	want(t, "error", CheckRemoval(w.State, w.health(), 1), nil)
	w.set(1, cluster.Leaving)
	w.run(1)
	wantNodes(t, "nodes", w.NodeIDs(), 0)
}

func TestDeadNodeIsReplacedAfterTheDelayExceptWherePinnedOrLeaderless(t *testing.T) {
	w := newWorld(t, 2, unracked(4)...)
	w.create(Request{Count: 1, Assignment: [][]int32{{0, 1, 2}}})
	w.create(Request{Count: 4, Factor: 1})
	w.stop(1)
	w.wantStill(int(replaceAfter/interval) - 1)
	w.run(2)
	want(t, "replicas on the dead node", w.census().replicas[1], 2)
	want(t, "it votes", slices.Contains(w.voters(), 1), false)
}

func TestNodeThatIsMissingFromHealthKeepsItsReplicas(t *testing.T) {
	w := newWorld(t, 2, unracked(4)...)
	h := w.health()
	delete(h.Nodes, 1)
	w.regroups = 0
	w.change(func(d *cluster.Draft) { Repair(d, h, w.now.Add(2*replaceAfter), replaceAfter) })
	want(t, "changes", w.regroups, 0)
}

func TestNodeThatGoesDownBeforeItBecomesAMemberIsReplaced(t *testing.T) {
	w := newWorld(t, 1, unracked(5)...)
	id := w.create(Request{Count: 1})[0]
	w.set(w.replicasOf(id)[1], cluster.Leaving)
	w.repair()
	wanted := w.replicasOf(id)[2]
	w.stop(wanted)
	w.run(1)
	want(t, "still wanted", slices.Contains(w.replicasOf(id), wanted), false)
	want(t, "changing", w.Groups[w.at(id).Shard].Changing(), false)
}

func TestReplicasSpreadToANewRack(t *testing.T) {
	w := newWorld(t, 2, "a", "a", "a")
	for i, rack := range []string{"b", "c"} {
		w.join(int32(3+i), 2, rack)
		w.run(2)
		for _, g := range w.Groups {
			want(t, "racks", w.racksOf(g.Replicas), 2+i)
		}
	}
}

func TestHandOverToAShardWithoutAMajorityIsCalledOffAndTheShardRemoved(t *testing.T) {
	w := newWorld(t, 1, unracked(3)...)
	id := w.create(Request{Count: 1})[0]
	want(t, "error", w.reassign(id, 2), nil)
	w.stop(2)
	w.repair()
	want(t, "target after a short outage", w.at(id).To, 4)
	w.now = w.now.Add(replaceAfter)
	w.repair()
	want(t, "target", w.at(id).To, 0)
	want(t, "shards", len(w.Shards), 3)
}

func TestUnusedShardStaysUntilItReportsThatItIsEmpty(t *testing.T) {
	w := newWorld(t, 1, "")
	delete(w.Topics, w.create(Request{Count: 1, Dedicated: true})[0].Topic)
	stale := w.health()
	w.Version++
	w.change(func(d *cluster.Draft) { Repair(d, stale, w.now, replaceAfter) })
	want(t, "shards", len(w.Shards), 2)
	w.repair()
	want(t, "shards", len(w.Shards), 1)
}

func TestShardStaysUntilItsLastPartitionIsPublishedElsewhere(t *testing.T) {
	w := newWorld(t, 1, "")
	id := w.create(Request{Count: 1, Dedicated: true})[0]
	shardsWith := func(at shadowindex.Placement) int {
		w.change(func(d *cluster.Draft) { d.Topic(id.Topic).Partitions[0] = at })
		w.repair()
		return len(w.Shards)
	}
	want(t, "shards", shardsWith(shadowindex.Placement{Shard: 1, From: 2}), 2)
	want(t, "shards", shardsWith(shadowindex.Placement{Shard: 1}), 1)
}
