package placement

import (
	"errors"
	"reflect"
	"slices"
	"testing"

	"shadowlog/broker/cluster"
	"shadowlog/shadowindex"
)

func TestTopicsSpreadOverLeadersAndFillShardsEvenly(t *testing.T) {
	w := newWorld(t, 4, unracked(3)...)
	for range 20 {
		leaders := map[int32]bool{}
		for _, id := range w.create(Request{Count: 3}) {
			leaders[w.replicasOf(id)[0]] = true
		}
		want(t, "leaders of a topic", len(leaders), 3)
	}
	w.ask(func(pl *Placer) {
		for i := range int32(1000) {
			shards, _ := pl.Place(Request{Count: 1 + i%17, Factor: 3})
			addTopic(pl.plan.Draft, shards)
		}
	})
	want(t, "shards", len(w.Shards), 12)
	wantAtMost(t, "spread of partitions", spreadOf(w.census().partitions), 2)
}

func TestNewPartitionsAvoidShardsWithoutAMajority(t *testing.T) {
	w := newWorld(t, 2, unracked(2)...)
	w.stop(0)
	for _, id := range w.create(Request{Count: 8}) {
		wantNodes(t, "replicas", w.replicasOf(id), 1)
	}
	w.stop(1)
	w.create(Request{Count: 1})
}

func TestPoolOfAnotherFactorGrowsOnDemandUpToTheDefaultSize(t *testing.T) {
	w := newWorld(t, 2, unracked(3)...)
	ids := w.create(Request{Count: 2, Factor: 2})
	want(t, "shards", len(w.Shards), 6+2)
	want(t, "replicas", len(w.replicasOf(ids[0])), 2)
	w.create(Request{Count: 50, Factor: 2})
	want(t, "shards", len(w.Shards), 6+6)
	want(t, "spread of leaders", spreadOf(w.census().leads), 0)
}

func TestEqualListsShareAPinnedShardUnlessDedicated(t *testing.T) {
	w := newWorld(t, 1, unracked(3)...)
	lists := [][]int32{{2, 0}, {0, 2}, {2, 0}}
	ids := w.create(Request{Count: 3, Assignment: lists})
	w.create(Request{Count: 3, Assignment: lists})
	want(t, "shards", len(w.Shards), 3+2)
	wantNodes(t, "replicas", w.replicasOf(ids[2]), 2, 0)
	w.create(Request{Count: 3, Assignment: lists, Dedicated: true})
	w.create(Request{Count: 3, Dedicated: true})
	want(t, "shards", len(w.Shards), 3+2+3+3)
}

func TestRefusedRequestLeavesTheDraftUnchanged(t *testing.T) {
	w := newWorld(t, 1, unracked(4)...)
	w.set(3, cluster.Leaving)
	refuse := func(name string, r Request, wantErr error) {
		d := w.Draft()
		if _, err := NewPlacer(d, w.health()).Place(r); !errors.Is(err, wantErr) || !reflect.DeepEqual(d.State, w.State) {
			t.Errorf("%s: got %v, want %v and no change", name, err, wantErr)
		}
	}
	refuse("large factor", Request{Count: 1, Factor: 4}, ErrFactor)
	refuse("negative factor", Request{Count: 1, Factor: -2}, ErrFactor)
	refuse("too many dedicated", Request{Count: cluster.MaxShards, Dedicated: true}, ErrTooManyShards)
	for name, second := range map[string][]int32{"unknown": {0, 9}, "leaving": {0, 3}, "repeated": {1, 1}, "empty": {}, "shorter": {1}} {
		refuse(name, Request{Count: 2, Assignment: [][]int32{{0, 1}, second}}, ErrAssignment)
	}
	refuse("too few lists", Request{Count: 2, Assignment: [][]int32{{0}}}, ErrAssignment)
	w.create(Request{Count: cluster.MaxShards - 4, Dedicated: true})
	refuse("no room for a pool", Request{Count: 1, Factor: 2}, ErrTooManyShards)
	refuse("no room for a list", Request{Count: 1, Assignment: [][]int32{{0}}}, ErrTooManyShards)
	w.Founders = 5
	refuse("forming", Request{Count: 1}, ErrNotReady)
}

func (w *world) reassign(id shadowindex.PartitionID, replicas ...int32) (err error) {
	w.ask(func(pl *Placer) { err = pl.Reassign(id, replicas) })
	return err
}

func (w *world) cancel(id shadowindex.PartitionID) (ok bool) {
	w.ask(func(pl *Placer) { ok = pl.Cancel(id) })
	return ok
}

func TestReassignmentHandsAPooledPartitionToAPinnedShard(t *testing.T) {
	w := newWorld(t, 1, unracked(3)...)
	id := w.create(Request{Count: 1})[0]
	home := w.replicasOf(id)
	want(t, "error", w.reassign(id, home...), nil)
	want(t, "cancelled with nothing to do", w.cancel(id), false)

	for range 2 {
		want(t, "error", w.reassign(id, 2, 1), nil)
		want(t, "target", w.at(id).To, 4)
	}
	want(t, "error", w.reassign(id, home...), nil)
	want(t, "target after going back", w.at(id).To, 0)

	want(t, "error", w.reassign(id, 2, 1), nil)
	want(t, "cancelled", w.cancel(id), true)
	want(t, "target after cancelling", w.at(id).To, 0)

	w.stop(2)
	want(t, "refused for want of a majority", errors.Is(w.reassign(id, 2, 1), ErrAssignment), true)
	id.Number = 7
	want(t, "refused as unknown", errors.Is(w.reassign(id, 0), ErrAssignment), true)
}

func TestReassignmentChangesADedicatedShardInPlace(t *testing.T) {
	w := newWorld(t, 1, unracked(3)...)
	id := w.create(Request{Count: 1, Dedicated: true})[0]
	shard, home := w.at(id).Shard, slices.Clone(w.replicasOf(id))
	want(t, "error", w.reassign(id, 1), nil)
	want(t, "spec", w.Shards[shard], shadowindex.ShardSpec{Factor: 1, Dedicated: true})
	want(t, "pinned in place", w.Groups[shard].Pinned && w.at(id).To == 0, true)
	want(t, "cancelled", w.cancel(id), true)
	wantNodes(t, "replicas", w.replicasOf(id), home...)
	want(t, "factor", w.Shards[shard].Factor, 3)
}

func TestRemovalIsRefusedWhenReplicasWouldBeLost(t *testing.T) {
	refused := func(w *world, node int32) bool {
		return errors.Is(CheckRemoval(w.State, w.health(), node), ErrTooFewNodes)
	}
	want(t, "the last node", refused(newWorld(t, 1, ""), 0), true)
	want(t, "one of three", refused(newWorld(t, 1, unracked(3)...), 0), true)

	w := newWorld(t, 1, unracked(4)...)
	w.create(Request{Count: 1, Assignment: [][]int32{{2}}})
	want(t, "an only replica that is up", refused(w, 2), false)
	w.stop(2)
	want(t, "an only replica that is down", refused(w, 2), true)
	want(t, "one of four", refused(w, 0), false)
	w.create(Request{Count: 1, Factor: 4})
	want(t, "one of four at factor 4", refused(w, 0), true)
}
