package placement

import (
	"cmp"
	"slices"

	"shadowlog/broker/cluster"
	"shadowlog/shadowindex"
)

// cost is what a node's nth replica or leadership adds to the sum of count²/share, halved. That sum is least when
// counts follow shares, and a move lowers it exactly when it goes to a lower cost, so moves cannot cycle.
func (p *plan) cost(node int32, nth int) float64 {
	return (float64(nth) - 0.5) / float64(p.share(node))
}

// byCost orders nodes by the cost of one more of what counts holds.
func (p *plan) byCost(counts map[seat]int, c class, a, b int32) int {
	return cmp.Or(
		cmp.Compare(p.cost(a, counts[seat{c, a}]+1), p.cost(b, counts[seat{c, b}]+1)),
		cmp.Compare(p.cost(a, p.allReplicas[a]+1), p.cost(b, p.allReplicas[b]+1)),
	)
}

// rackmates counts the other nodes of a set that are in a node's rack.
func (p *plan) rackmates(set []int32, node int32) int {
	rack := p.Nodes[node].Rack
	if rack == "" {
		return 0
	}
	return count(set, func(other int32) bool { return other != node && p.Nodes[other].Rack == rack })
}

// pickReplica chooses a node to add to a group's set. It may be down if no free node is up.
func (p *plan) pickReplica(id shadowindex.ChainID, set []int32) (int32, bool) {
	free := slices.DeleteFunc(slices.Clone(p.staying), func(node int32) bool { return slices.Contains(set, node) })
	if len(free) == 0 {
		return 0, false
	}
	c, members := p.classOf(id), p.Groups[id].Settled
	return slices.MinFunc(free, func(a, b int32) int {
		return cmp.Or(
			trueFirst(p.up(a), p.up(b)),
			cmp.Compare(p.rackmates(set, a), p.rackmates(set, b)),
			trueFirst(p.Nodes[a].State == cluster.Active, p.Nodes[b].State == cluster.Active),
			trueFirst(!p.health.Nodes[a].Full, !p.health.Nodes[b].Full),
			trueFirst(slices.Contains(members, a), slices.Contains(members, b)),
			p.byCost(p.replicas, c, a, b),
		)
	}), true
}

// pickLeader chooses the first node of a shard that has none. The default pool ignores health: it grows when a
// node joins, which is before that node is ready.
func (p *plan) pickLeader(c class) int32 {
	return slices.MinFunc(p.staying, func(a, b int32) int {
		if c == defaultPool {
			return p.byCost(p.leads, c, a, b)
		}
		return cmp.Or(trueFirst(p.mayLead(a), p.mayLead(b)), trueFirst(p.up(a), p.up(b)), p.byCost(p.leads, c, a, b))
	})
}

// giveNodes chooses the replicas of shards that have none. Leaders go first, so that followers fill in around them.
func (p *plan) giveNodes(ids []shadowindex.ChainID) {
	for _, id := range ids {
		p.setReplicas(id, []int32{p.pickLeader(p.classOf(id))})
	}
	defaultFactor := p.DefaultFactor()
	for _, id := range ids {
		set := p.Groups[id].Replicas
		for len(set) < factor(p.State, id, defaultFactor) {
			node, ok := p.pickReplica(id, set)
			if !ok {
				break
			}
			set = with(set, node)
		}
		p.setReplicas(id, set)
	}
}
