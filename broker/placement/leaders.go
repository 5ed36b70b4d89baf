package placement

import (
	"cmp"
	"slices"

	"shadowlog/shadowindex"
)

const (
	// maxLeaderMoves bounds the leaderships that one class gives up in a round.
	maxLeaderMoves = 64
	// shardWeight is what leading an idle pinned or dedicated shard weighs, in bytes a second.
	shardWeight = 128 << 10
)

// leaderMove makes a follower the preferred leader.
type leaderMove struct {
	shard    shadowindex.ChainID
	from, to int32
}

func (r step) moveLeader(m leaderMove) {
	r.setReplicas(m.shard, slices.Insert(without(r.Groups[m.shard].Replicas, m.to), 0, m.to))
	r.movedLeaders[m.shard] = r.round
}

// leaderMoves lists the ways in which a shard's leadership may move now.
func (r step) leaderMoves(id shadowindex.ChainID) (moves []leaderMove) {
	g := r.Groups[id]
	if g.Pinned || r.movedLeaders[id] != 0 || !r.steady(id) || r.retiring(id) || !r.mayLead(g.Replicas[0]) {
		return nil
	}
	for _, node := range g.Replicas[1:] {
		if r.mayLead(node) && slices.Contains(r.health.Shard(id).InSync, node) {
			moves = append(moves, leaderMove{id, g.Replicas[0], node})
		}
	}
	return moves
}

// balancePoolLeaders evens out a pool's leaders by count, since its partitions even out the load. It reports
// whether they were even already.
func (r step) balancePoolLeaders(c class) bool {
	if r.findLeaderChain(c, countRatio) == nil {
		return true
	}
	if !r.lasted(measure{c, true}) {
		return false
	}
	for range maxLeaderMoves {
		chain := r.findLeaderChain(c, 1)
		if chain == nil {
			break
		}
		for _, m := range chain {
			r.moveLeader(m)
		}
	}
	return false
}

// findLeaderChain finds moves that together take one leadership from a full node to an empty one. One move is not
// always enough, because the two nodes may share no shard.
func (r step) findLeaderChain(c class, ratio float64) []leaderMove {
	moves := map[int32][]leaderMove{}
	for _, id := range r.classes[c] {
		for _, m := range r.leaderMoves(id) {
			moves[m.from] = append(moves[m.from], m)
		}
	}
	sources, targets := r.rank(r.leads, c)
	for _, from := range sources {
		if !r.cheaper(r.leads, c, from, targets[0], ratio) {
			break
		}
		chains := shortestChains(moves, from)
		for _, to := range targets {
			if chains[to] != nil && r.cheaper(r.leads, c, from, to, ratio) {
				return chains[to]
			}
		}
	}
	return nil
}

// shortestChains searches breadth first for the nodes that a leadership can reach.
func shortestChains(moves map[int32][]leaderMove, from int32) map[int32][]leaderMove {
	chains := map[int32][]leaderMove{from: nil}
	for queue := []int32{from}; len(queue) > 0; queue = queue[1:] {
		for _, m := range moves[queue[0]] {
			if _, seen := chains[m.to]; !seen {
				chains[m.to] = append(slices.Clip(chains[m.from]), m)
				queue = append(queue, m.to)
			}
		}
	}
	return chains
}

// balanceDedicatedLeaders evens out the load of unpooled shards, whose partitions cannot move, by leadership.
func (r step) balanceDedicatedLeaders() {
	// These are each node's level at its lowest and at its highest.
	low, high := map[int32]float64{}, map[int32]float64{}
	charge := func(node int32, w window, sign float64) {
		low[node] += sign * w.low() / float64(r.share(node))
		high[node] += sign * w.high() / float64(r.share(node))
	}
	var heaviest []shadowindex.ChainID
	for _, id := range r.classes[unpooled] {
		w := r.record(id, float64(r.health.Shard(id).Rate+shardWeight))
		if set := r.Groups[id].Replicas; len(set) > 0 {
			charge(set[0], w, 1)
		}
		if w.full() {
			heaviest = append(heaviest, id)
		}
	}
	slices.SortStableFunc(heaviest, func(a, b shadowindex.ChainID) int { return cmp.Compare(r.loads[b].low(), r.loads[a].low()) })
	moved := 0
	for _, id := range heaviest {
		moves := r.leaderMoves(id)
		if len(moves) == 0 || moved == maxLeaderMoves {
			continue
		}
		m, w := slices.MinFunc(moves, func(a, b leaderMove) int { return cmp.Compare(high[a.to], high[b.to]) }), r.loads[id]
		room := gap(low[m.from], float64(r.share(m.from)), high[m.to], float64(r.share(m.to)))
		// A shard is worth an election if it narrows the gap, or the node's count of shards is what is uneven.
		worthwhile := w.low() >= minGapShare*room || r.cheaper(r.leads, unpooled, m.from, m.to, loadRatio)
		if low[m.from] > loadRatio*high[m.to] && w.high() <= maxGapShare*room && worthwhile {
			r.moveLeader(m)
			charge(m.from, w, -1)
			charge(m.to, w, 1)
			moved++
		}
	}
}
