package placement

import (
	"slices"
	"time"

	"shadowlog/broker/cluster"
	"shadowlog/shadowindex"
)

// repair is one run of Repair.
type repair struct {
	*plan
	now           time.Time
	replaceAfter  time.Duration
	defaultFactor int32
}

// Repair makes the changes that cannot wait for the Balancer. Run again on its own result, it changes nothing.
// A node that has been down for replaceAfter loses its replicas to other nodes; with 0 it never does.
func Repair(d *cluster.Draft, h *cluster.Health, now time.Time, replaceAfter time.Duration) {
	if len(d.Nodes) >= int(d.Founders) {
		d.Founders = 0
	}
	r := repair{newPlan(d, h), now, replaceAfter, d.DefaultFactor()}
	if len(r.staying) == 0 {
		return
	}
	r.mend(shadowindex.CatalogChain)
	if d.Founders > 0 {
		return
	}
	r.callOffHandOvers()
	r.removeShards()
	r.addShards()
	for _, id := range d.ShardIDs() {
		r.mend(id)
	}
	r.removeNodes()
}

// callOffHandOvers frees partitions that would wait for a shard that cannot take them.
func (r repair) callOffHandOvers() {
	unavailable := map[shadowindex.ChainID]bool{}
	for id := range r.Shards {
		// A move outlasts a restart of its target.
		if g := r.Groups[id]; !r.available(g) && (slices.ContainsFunc(g.Replicas, r.dead) || slices.ContainsFunc(g.Replicas, r.gone)) {
			unavailable[id] = true
		}
	}
	if len(unavailable) == 0 {
		return
	}
	var stuck []shadowindex.PartitionID
	for id, at := range r.Placements() {
		if at.To != 0 && unavailable[at.To] {
			stuck = append(stuck, id)
		}
	}
	for _, id := range stuck {
		r.Move(id, 0)
	}
}

func (r repair) removeShards() {
	named, before := namedShards(r.Contents), len(r.Shards)
	var spare []shadowindex.ChainID
	pool := len(r.classes[defaultPool])
	for _, id := range r.ShardIDs() {
		g := r.Groups[id]
		switch {
		case named[id]:
		case r.classOf(id) != defaultPool && r.emptied(id):
			r.RemoveShard(id)
		case !r.available(g) && slices.ContainsFunc(slices.Concat(g.Replicas, g.Leaving), r.gone):
			// It cannot change its members, so it would hold the leaving node for ever.
			if r.classOf(id) == defaultPool {
				pool--
			}
			r.RemoveShard(id)
		case r.classOf(id) == defaultPool:
			spare = append(spare, id)
		}
	}
	surplus := min(max(pool-r.poolSize, 0), len(spare))
	for _, id := range spare[len(spare)-surplus:] {
		if r.emptied(id) {
			r.RemoveShard(id)
		}
	}
	if len(r.Shards) != before {
		r.recount()
	}
}

// emptied reports whether a shard has published that it holds nothing, which is what frees its segments.
func (r repair) emptied(id shadowindex.ChainID) bool {
	heard := r.health.Shard(id)
	return !r.Groups[id].Founded || heard.Empty && heard.Version >= r.Version
}

// gone reports whether a node is leaving and cannot help with that.
func (r repair) gone(node int32) bool { return r.leaving(node) && r.down(node) }

// addShards grows the default pool, and gives nodes to its new shards and to restored ones.
func (r repair) addShards() {
	for len(r.classes[defaultPool]) < r.poolSize && len(r.Shards) < cluster.MaxShards {
		r.addShard(shadowindex.ShardSpec{}, nil, false)
	}
	r.giveNodes(slices.DeleteFunc(r.ShardIDs(), func(id shadowindex.ChainID) bool { return len(r.Groups[id].Replicas) > 0 }))
}

func (r repair) removeNodes() {
	held := func(node int32) bool {
		for _, g := range r.Groups {
			if g.Holds(node) {
				return true
			}
		}
		return false
	}
	for _, node := range r.NodeIDs() {
		if r.leaving(node) && !held(node) {
			delete(r.Nodes, node)
		}
	}
}
