package placement

import (
	"cmp"
	"slices"
	"time"

	"shadowlog/shadowindex"
)

const (
	// joinPatience is how long a group waits for a node that is down and has not yet become a member.
	joinPatience = 10 * time.Second
	// maxVoters is the size of the controller's group, from that many nodes up.
	maxVoters = 5
)

// mend changes a group's nodes as far as it should before the group next settles.
func (r repair) mend(id shadowindex.ChainID) {
	for len(r.Groups[id].Replicas) > 0 {
		set := r.nextReplicas(id)
		if set == nil {
			return
		}
		r.setReplicas(id, set)
	}
}

// nextReplicas returns the most urgent change, or nil. It adds only nodes that are up.
func (r repair) nextReplicas(id shadowindex.ChainID) []int32 {
	g := r.Groups[id]
	// A change that waits for the wrong node is redirected at once, since it would never end.
	if set := r.replace(id, func(node int32) bool { return r.awaitedInVain(id, node) }); set != nil {
		return set
	}
	if len(g.Settled) > 0 && (g.Changing() || id != shadowindex.CatalogChain && r.changing >= maxChanging) {
		return nil
	}
	if set := r.resize(id); set != nil {
		return set
	}
	if set := r.replace(id, r.leaving); set != nil {
		return set
	}
	if g.Pinned || !r.steady(id) {
		return nil
	}
	if set := r.replace(id, r.dead); set != nil {
		return set
	}
	return r.spreadOverRacks(id)
}

func (r repair) downFor(node int32, d time.Duration) bool {
	heard, ok := r.health.Nodes[node]
	return ok && !heard.Up && r.now.Sub(heard.Since) >= d
}

func (r repair) dead(node int32) bool { return r.replaceAfter > 0 && r.downFor(node, r.replaceAfter) }

func (r repair) awaitedInVain(id shadowindex.ChainID, node int32) bool {
	g := r.Groups[id]
	if slices.Contains(g.Settled, node) {
		return false
	}
	// A founded group without a leader may have its only copy of the data on this node.
	mayChange := !g.Pinned && (!g.Founded || r.hasLeader(id))
	return r.leaving(node) || mayChange && (r.downFor(node, joinPatience) || r.dead(node))
}

// replace swaps the first replica that matches. The new one goes last, so that one with the data leads.
func (r repair) replace(id shadowindex.ChainID, match func(node int32) bool) []int32 {
	set := r.Groups[id].Replicas
	i := slices.IndexFunc(set, match)
	if i < 0 {
		return nil
	}
	return r.extend(id, without(set, set[i]))
}

// extend adds a node that is up, or returns nil.
func (r repair) extend(id shadowindex.ChainID, set []int32) []int32 {
	if node, ok := r.pickReplica(id, set); ok && r.up(node) {
		return with(set, node)
	}
	return nil
}

// resize grows a group in one change, since two voters are less available than one.
func (r repair) resize(id shadowindex.ChainID) []int32 {
	have := r.Groups[id].Replicas
	want := factor(r.State, id, r.defaultFactor)
	if id == shadowindex.CatalogChain {
		want = roundDownToOdd(min(len(r.staying), maxVoters))
		if len(have) > want {
			return without(have, r.leastUsefulVoter(have))
		}
	}
	set := have
	for len(set) < want {
		larger := r.extend(id, set)
		if larger == nil {
			break
		}
		set = larger
	}
	if id == shadowindex.CatalogChain {
		set = set[:roundDownToOdd(len(set))]
	}
	if len(set) <= len(have) {
		return nil
	}
	return set
}

func roundDownToOdd(n int) int { return n - 1 + n%2 }

func (r repair) leastUsefulVoter(set []int32) int32 {
	return slices.MinFunc(set, func(a, b int32) int {
		return cmp.Or(
			trueFirst(r.leaving(a), r.leaving(b)),
			trueFirst(r.down(a), r.down(b)),
			cmp.Compare(r.rackmates(set, b), r.rackmates(set, a)),
			cmp.Compare(slices.Index(set, b), slices.Index(set, a)),
		)
	})
}

// spreadOverRacks moves a follower out of the set's most crowded rack, if another rack has fewer.
func (r repair) spreadOverRacks(id shadowindex.ChainID) []int32 {
	set := r.Groups[id].Replicas
	if len(set) < 2 || slices.ContainsFunc(set, r.down) {
		return nil
	}
	crowded := slices.MaxFunc(set[1:], func(a, b int32) int {
		return cmp.Or(cmp.Compare(r.rackmates(set, a), r.rackmates(set, b)), r.byCost(r.replicas, r.classOf(id), a, b))
	})
	mates := r.rackmates(set, crowded)
	if mates == 0 {
		return nil
	}
	next := r.extend(id, without(set, crowded))
	if next == nil || r.rackmates(next, next[len(next)-1]) >= mates {
		return nil
	}
	return next
}
