package placement

import (
	"slices"
	"testing"

	"shadowlog/broker/cluster"
	"shadowlog/shadowindex"
)

// produce gives each partition a rate.
func (w *world) produce(rate int64, ids ...shadowindex.PartitionID) {
	for _, id := range ids {
		w.rates[id] = rate
	}
}

// on keeps the partitions that a shard holds.
func (w *world) on(shard shadowindex.ChainID, ids []shadowindex.PartitionID) []shadowindex.PartitionID {
	return slices.DeleteFunc(slices.Clone(ids), func(id shadowindex.PartitionID) bool { return w.at(id).Shard != shard })
}

func TestFourthNodeGetsItsShareOfEverything(t *testing.T) {
	w := newWorld(t, 4, unracked(3)...)
	w.produce(mib, w.create(Request{Count: 96})...)
	w.join(3, 4, "")
	w.run(5)
	c := w.census()
	want(t, "replicas", c.replicas[3], 12)
	want(t, "leaders", c.leads[3], 4)
	want(t, "rate", c.rate[3], 24*mib)
	want(t, "hand-overs", w.handOvers, 24)
	w.wantStill(20)
}

func TestLargerNodeGetsMoreLoad(t *testing.T) {
	w := newWorld(t, 2, unracked(3)...)
	w.produce(mib, w.create(Request{Count: 120})...)
	w.join(2, 8, "")
	w.run(5)
	want(t, "rate", w.census().rate[2], 80*mib)
}

func TestLoneNodeSpreadsEachIdleTopicOverNewShards(t *testing.T) {
	w := newWorld(t, 1, "")
	first, second := w.create(Request{Count: 3000}), w.create(Request{Count: 3000})
	w.join(0, 4, "")
	w.run(1 + loadRounds)
	want(t, "hand-overs of the first round", w.handOvers, maxMoving)
	w.run(2)
	wantAtMost(t, "spread of partitions", spreadOf(w.census().partitions), 100)
	wantAtMost(t, "difference between the topics", max(len(w.on(1, first)), len(w.on(1, second))), 850)
	w.wantStill(restRounds + 2)
}

func TestSmallDifferencesMoveNothing(t *testing.T) {
	w := newWorld(t, 1, "")
	w.produce(minRateGap/8, w.create(Request{Count: minCountGap})...)
	w.join(0, 4, "")
	w.wantStill(20)
}

func TestShortBurstMovesNothing(t *testing.T) {
	w := newWorld(t, 1, unracked(3)...)
	hot := w.on(1, w.create(Request{Count: 30}))
	for range 5 {
		w.produce(10*mib, hot...)
		w.wantStill(loadRounds - 1)
		w.produce(0, hot...)
		w.wantStill(1)
	}
}

func TestGiantPartitionsPartOnceAndStay(t *testing.T) {
	w := newWorld(t, 1, unracked(3)...)
	w.noise = 0.2
	giants := w.on(1, w.create(Request{Count: 300}))
	w.produce(100*mib, giants[0])
	w.wantStill(20)
	w.produce(100*mib, giants[:4]...)
	w.run(2 * loadRounds)
	want(t, "hand-overs", w.handOvers, 2)
	w.wantStill(200)
}

func TestAbsentOrDrainedNodeCausesNoMoves(t *testing.T) {
	w := newWorld(t, 2, unracked(4)...)
	w.produce(mib, w.create(Request{Count: 64})...)
	w.run(5)
	for node := range int32(4) {
		w.set(node, cluster.Drained)
		w.wantStill(5)
		w.stop(node)
		w.wantStill(5)
		w.start(node)
		w.set(node, cluster.Active)
		w.wantStill(5)
	}
}

func TestNodeWithAHotPinnedShardShedsPoolPartitions(t *testing.T) {
	w := newWorld(t, 2, unracked(3)...)
	w.produce(mib, w.create(Request{Count: 90})...)
	pinned := w.create(Request{Count: 1, Assignment: [][]int32{{0, 1, 2}}})[0]
	w.produce(30*mib, pinned)
	w.run(5)
	wantAtMost(t, "rate of the hot node", w.census().rate[0], 42*mib)
	wantNodes(t, "pinned replicas", w.replicasOf(pinned), 0, 1, 2)
	w.wantStill(20)
}

func TestHotDedicatedShardsGetDifferentLeaders(t *testing.T) {
	w := newWorld(t, 1, unracked(3)...)
	w.noise = 0.2
	for _, id := range w.create(Request{Count: 9, Dedicated: true}) {
		if w.replicasOf(id)[0] == 0 {
			w.produce(50*mib, id)
		}
	}
	w.run(5)
	for node := range int32(3) {
		want(t, "rate", w.census().rate[node], 50*mib)
	}
	w.wantStill(100)
}

func TestLeadershipReachesANodeThatSharesNoShardWithTheFullOne(t *testing.T) {
	w := newWorld(t, 1, unracked(5)...)
	for i, replicas := range [][]int32{{0, 1, 2}, {0, 2, 3}, {1, 3, 4}, {2, 1, 4}, {3, 0, 4}} {
		w.Groups[shadowindex.ChainID(i+1)] = cluster.Group{Replicas: replicas, Settled: replicas}
	}
	w.wantStill(countRounds - 1)
	w.run(1)
	want(t, "nodes that lead", len(w.census().leads), 5)
}

func TestMovedPartitionsRestAndMovingOnesAreLeftAlone(t *testing.T) {
	w := newWorld(t, 1, "")
	ids := w.create(Request{Count: 20})
	w.join(0, 2, "")
	w.change(func(d *cluster.Draft) {
		for _, id := range ids[:12] {
			d.Topic(id.Topic).Partitions[id.Number].From = 1
		}
	})
	w.run(settleRounds)
	want(t, "partitions that moved while the hand-overs might yet end", len(w.on(2, ids)), 0)
	w.run(1)
	moved := w.on(2, ids)
	want(t, "the others moved", slices.Equal(moved, ids[12:]), true)
	w.produce(10*mib, moved...)
	w.wantStill(restRounds)
	w.run(1)
	want(t, "hand-overs after the rest", w.handOvers, 4)
}

func TestNoiseThatMovesAShardsWholeRateMovesNothing(t *testing.T) {
	w := newWorld(t, 4, unracked(3)...)
	ids := w.create(Request{Count: 240})
	for range 300 {
		for _, shard := range w.ShardIDs() {
			w.produce(mib*(80+w.random.Int64N(41))/100, w.on(shard, ids)...)
		}
		w.wantStill(1)
	}
}

func TestIdlePartitionsDoNotChaseASmallLoadThatWanders(t *testing.T) {
	w := newWorld(t, 2, unracked(3)...)
	w.create(Request{Count: 100})
	busy := w.create(Request{Count: 24})
	wander := func() {
		for _, id := range busy {
			w.produce(w.random.Int64N(2)*(10<<10), id)
		}
	}
	// A new node's empty shards set balancing off, and it must come to an end.
	w.join(3, 2, "")
	for range 30 {
		wander()
		w.run(Memory)
	}
	for range 30 {
		wander()
		w.wantStill(Memory)
	}
}
