package placement

import (
	"maps"
	"slices"

	"shadowlog/broker/cluster"
	"shadowlog/shadowindex"
)

// maxChanging bounds the shards that copy state to a new replica at once.
const maxChanging = 16

// class is a set of shards that is spread over the nodes by itself. A pool's class is its ShardSpec.Factor.
type class int32

const (
	defaultPool class = 0
	// unpooled shards are the pinned and the dedicated ones.
	unpooled class = -1
)

// seat is a node's part in a class.
type seat struct {
	class class
	node  int32
}

// plan is a draft with the tallies that choices depend on. Shards are changed through it, to keep them true.
type plan struct {
	*cluster.Draft
	health  *cluster.Health
	staying []int32
	// poolSize is how many shards the default pool should have, and the most that another may.
	poolSize int
	// classes lists each class's shards in order.
	classes map[class][]shadowindex.ChainID
	// replicas and leads count replicas and preferred leaders. allReplicas is over every class.
	replicas, leads map[seat]int
	allReplicas     map[int32]int
	// changing counts the shards whose change of members is under way.
	changing int
}

func newPlan(d *cluster.Draft, h *cluster.Health) *plan {
	p := &plan{Draft: d, health: h, staying: d.Staying()}
	for _, node := range p.staying {
		p.poolSize += p.share(node)
	}
	p.poolSize = min(p.poolSize, cluster.MaxShards)
	p.recount()
	return p
}

func (p *plan) recount() {
	p.classes, p.changing = map[class][]shadowindex.ChainID{}, 0
	p.replicas, p.leads, p.allReplicas = map[seat]int{}, map[seat]int{}, map[int32]int{}
	for _, id := range p.ShardIDs() {
		c := p.classOf(id)
		p.classes[c] = append(p.classes[c], id)
		p.tally(id, 1)
	}
}

func (p *plan) tally(id shadowindex.ChainID, sign int) {
	if id == shadowindex.CatalogChain {
		return
	}
	c, g := p.classOf(id), p.Groups[id]
	if p.underWay(g) {
		p.changing += sign
	}
	if p.retiring(id) {
		return
	}
	for i, node := range g.Replicas {
		p.replicas[seat{c, node}] += sign
		p.allReplicas[node] += sign
		if i == 0 {
			p.leads[seat{c, node}] += sign
		}
	}
}

func (p *plan) addShard(spec shadowindex.ShardSpec, replicas []int32, pinned bool) shadowindex.ChainID {
	id := p.AddShard(spec, replicas, pinned)
	c := p.classOf(id)
	p.classes[c] = append(p.classes[c], id)
	p.tally(id, 1)
	return id
}

func (p *plan) setReplicas(id shadowindex.ChainID, replicas []int32) {
	p.tally(id, -1)
	p.SetReplicas(id, replicas)
	p.tally(id, 1)
}

func (p *plan) classOf(id shadowindex.ChainID) class {
	if p.Shards[id].Dedicated || p.Groups[id].Pinned {
		return unpooled
	}
	return class(p.Shards[id].Factor)
}

// classOrder puts the unpooled shards first and the default pool last, since each fills in around those before.
func (p *plan) classOrder() []class {
	order := slices.DeleteFunc(slices.Sorted(maps.Keys(p.classes)), func(c class) bool { return c == defaultPool })
	return append(order, defaultPool)
}

// retiring reports whether a shard is one of the newest of a pool that is too large. Those are emptied.
func (p *plan) retiring(id shadowindex.ChainID) bool {
	c := p.classOf(id)
	return c != unpooled && len(p.classes[c]) > p.poolSize && id >= p.classes[c][p.poolSize]
}

// share is a node's weight in every comparison.
func (p *plan) share(node int32) int { return max(int(p.Nodes[node].Shards), 1) }

func (p *plan) up(node int32) bool { return p.health.Nodes[node].Up }

func (p *plan) down(node int32) bool { return !p.up(node) }

func (p *plan) leaving(node int32) bool { return p.Nodes[node].State == cluster.Leaving }

func (p *plan) mayLead(node int32) bool { return p.health.MayLead(p.Nodes[node]) }

// hasLeader is true of the controller's group, since its leader runs this.
func (p *plan) hasLeader(id shadowindex.ChainID) bool {
	leader := p.health.Shard(id).Leader
	return id == shadowindex.CatalogChain || leader != cluster.NoLeader && p.up(leader)
}

// steady reports whether a group can be changed for a reason that is not urgent.
func (p *plan) steady(id shadowindex.ChainID) bool {
	g := p.Groups[id]
	return len(g.Replicas) > 0 && !g.Changing() && p.hasLeader(id)
}

// available reports whether a majority of a group's members is up.
func (p *plan) available(g cluster.Group) bool {
	if len(g.Settled) > 0 {
		return p.majorityUp(g.Settled)
	}
	return p.majorityUp(g.Replicas)
}

func (p *plan) majorityUp(nodes []int32) bool { return 2*count(nodes, p.up) > len(nodes) }

// underWay leaves out changes that wait for a node, or they could use up maxChanging for ever.
func (p *plan) underWay(g cluster.Group) bool {
	awaited := func(node int32) bool { return p.down(node) && !slices.Contains(g.Settled, node) }
	return len(g.Settled) > 0 && g.Changing() && p.available(g) && !slices.ContainsFunc(g.Replicas, awaited)
}

// factor is how many replicas a shard should have, given enough nodes.
func factor(s cluster.State, id shadowindex.ChainID, defaultFactor int32) int {
	if f := s.Shards[id].Factor; f != 0 {
		return int(f)
	}
	return max(int(defaultFactor), len(s.Groups[id].Replicas))
}

// destination is the shard that will hold a partition once its hand-over is done.
func destination(at shadowindex.Placement) shadowindex.ChainID {
	if at.To != 0 {
		return at.To
	}
	return at.Shard
}

// namedShards is the set of shards that some placement names.
func namedShards(c shadowindex.Contents) map[shadowindex.ChainID]bool {
	named := make(map[shadowindex.ChainID]bool, len(c.Shards))
	for _, at := range c.Placements() {
		// Reading a map is cheaper than writing it, and this runs every second.
		if !named[at.Shard] {
			named[at.Shard] = true
		}
		if at.Moving() {
			named[at.To], named[at.From] = true, true
		}
	}
	return named
}

func count(nodes []int32, match func(int32) bool) (n int) {
	for _, node := range nodes {
		if match(node) {
			n++
		}
	}
	return n
}

func without(nodes []int32, node int32) []int32 {
	return slices.DeleteFunc(slices.Clone(nodes), func(n int32) bool { return n == node })
}

func with(nodes []int32, node int32) []int32 { return append(slices.Clip(nodes), node) }

// trueFirst orders true before false.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
