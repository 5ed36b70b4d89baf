package placement

import (
	"cmp"
	"slices"

	"shadowlog/shadowindex"
)

// replicaMove takes one replica of a shard to another node.
type replicaMove struct {
	shard    shadowindex.ChainID
	from, to int32
}

func (r step) balanceReplicas(c class) {
	if _, ok := r.findReplicaMove(c, countRatio); !ok || !r.lasted(measure{c, false}) {
		return
	}
	for r.changing < maxChanging {
		m, ok := r.findReplicaMove(c, 1)
		if !ok {
			return
		}
		r.setReplicas(m.shard, with(without(r.Groups[m.shard].Replicas, m.from), m.to))
		r.movedReplicas[m.shard] = r.round
	}
}

// findReplicaMove looks for a move that divides a replica's cost by more than ratio, from the fullest node it can.
func (r step) findReplicaMove(c class, ratio float64) (replicaMove, bool) {
	movable := map[int32][]shadowindex.ChainID{}
	for _, id := range r.classes[c] {
		g := r.Groups[id]
		if g.Pinned || r.movedReplicas[id] != 0 || !r.steady(id) || r.retiring(id) || slices.ContainsFunc(g.Replicas, r.down) {
			continue
		}
		// The preferred leader stays, unless it is alone, so that leaders and load stay as they are.
		for _, node := range g.Replicas[min(1, len(g.Replicas)-1):] {
			movable[node] = append(movable[node], id)
		}
	}
	sources, targets := r.rank(r.replicas, c)
	for _, from := range sources {
		for _, to := range targets {
			if !r.cheaper(r.replicas, c, from, to, ratio) {
				break
			}
			for _, id := range movable[from] {
				set := r.Groups[id].Replicas
				if !slices.Contains(set, to) && r.rackmates(without(set, from), to) <= r.rackmates(set, from) {
					return replicaMove{id, from, to}, true
				}
			}
		}
	}
	return replicaMove{}, false
}

// rank lists the nodes that take part in balancing twice: fullest first, and emptiest first.
func (p *plan) rank(counts map[seat]int, c class) (sources, targets []int32) {
	targets = slices.DeleteFunc(slices.Clone(p.staying), func(node int32) bool { return !p.mayLead(node) })
	sources = slices.Clone(targets)
	slices.SortStableFunc(sources, func(a, b int32) int {
		return cmp.Compare(p.cost(b, counts[seat{c, b}]), p.cost(a, counts[seat{c, a}]))
	})
	slices.SortStableFunc(targets, func(a, b int32) int { return p.byCost(counts, c, a, b) })
	return sources, targets
}

// cheaper reports whether moving one of what counts holds divides its cost by more than ratio.
func (p *plan) cheaper(counts map[seat]int, c class, from, to int32, ratio float64) bool {
	return p.cost(from, counts[seat{c, from}]) > ratio*p.cost(to, counts[seat{c, to}]+1)
}
