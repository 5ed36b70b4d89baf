package placement

import (
	"cmp"
	"fmt"
	"slices"

	"shadowlog/broker/cluster"
	"shadowlog/shadowindex"
)

// Request asks for shards for the new partitions of one topic.
type Request struct {
	Count int32
	// Factor is 0 for the cluster's default.
	Factor    int32
	Dedicated bool
	// Assignment is nil, or has the replicas of each partition.
	Assignment [][]int32
}

// Placer serves users' requests on one draft. While it is in use, nothing else may change the draft's nodes or
// shards. It counts the partitions once, since one request may create thousands of topics.
type Placer struct {
	plan *plan
	// partitions counts by destination, and includes those that Place has answered for.
	partitions map[shadowindex.ChainID]int
	// pinned finds the shared shard with a list of replicas.
	pinned map[listKey]shadowindex.ChainID
}

type listKey string

func keyOf(replicas []int32) listKey { return listKey(fmt.Sprint(replicas)) }

// NewPlacer reads the draft's placements.
func NewPlacer(d *cluster.Draft, h *cluster.Health) *Placer {
	pl := &Placer{newPlan(d, h), map[shadowindex.ChainID]int{}, map[listKey]shadowindex.ChainID{}}
	for _, at := range d.Placements() {
		pl.partitions[destination(at)]++
	}
	for _, id := range pl.plan.classes[unpooled] {
		if !d.Shards[id].Dedicated {
			pl.pinned[keyOf(d.Groups[id].Replicas)] = id
		}
	}
	return pl
}

// Place returns a shard for each new partition, and makes the shards that it needs. The caller adds the
// partitions to the draft. After an error the draft is unchanged.
func (pl *Placer) Place(r Request) (shards []shadowindex.ChainID, err error) {
	p := pl.plan
	switch {
	case p.Founders > 0:
		return nil, fmt.Errorf("%w: %d of its %d founders have joined", ErrNotReady, len(p.Nodes), p.Founders)
	case len(p.classes[defaultPool]) == 0 || len(p.staying) == 0:
		return nil, fmt.Errorf("%w: it has no shards yet", ErrNotReady)
	case r.Factor < 0 || int(r.Factor) > len(p.staying):
		return nil, fmt.Errorf("%w: %d is not between 1 and %d, the number of nodes that are not leaving", ErrFactor, r.Factor, len(p.staying))
	case r.Count <= 0:
		return nil, nil
	}
	spec := shadowindex.ShardSpec{Factor: r.Factor, Dedicated: r.Dedicated}
	if spec.Factor == p.DefaultFactor() {
		spec.Factor = 0
	}
	switch {
	case r.Assignment != nil:
		shards, err = pl.placePinned(r)
	case r.Dedicated:
		shards, err = pl.addShards(spec, int(r.Count))
	default:
		shards, err = pl.placePooled(spec, int(r.Count))
	}
	for _, id := range shards {
		pl.partitions[id]++
	}
	return shards, err
}

func (pl *Placer) checkRoom(more int) error {
	if have := len(pl.plan.Shards); more > 0 && have+more > cluster.MaxShards {
		return fmt.Errorf("%w: this needs %d more, and the cluster has %d of at most %d; use fewer dedicated partitions or distinct replica lists",
			ErrTooManyShards, more, have, cluster.MaxShards)
	}
	return nil
}

func (pl *Placer) addShards(spec shadowindex.ShardSpec, n int) ([]shadowindex.ChainID, error) {
	if err := pl.checkRoom(n); err != nil {
		return nil, err
	}
	ids := make([]shadowindex.ChainID, n)
	for i := range ids {
		ids[i] = pl.plan.addShard(spec, nil, false)
	}
	pl.plan.giveNodes(ids)
	return ids, nil
}

func (pl *Placer) placePooled(spec shadowindex.ShardSpec, n int) ([]shadowindex.ChainID, error) {
	p, c := pl.plan, class(spec.Factor)
	var order []shadowindex.ChainID
	if c != defaultPool {
		// Empty shards come first here, because Repair removes those that stay empty.
		order = slices.DeleteFunc(pl.open(c), func(id shadowindex.ChainID) bool { return pl.partitions[id] > 0 })
		more := max(min(n-len(order), p.poolSize-len(p.classes[c]), cluster.MaxShards-len(p.Shards)), 0)
		if len(p.classes[c]) == 0 {
			more = max(more, 1)
		}
		added, err := pl.addShards(spec, more)
		if err != nil {
			return nil, err
		}
		order = append(order, added...)
	}
	order = pl.spread(order, pl.open(c), n)
	if len(order) == 0 {
		return nil, fmt.Errorf("%w: its shards have no nodes yet", ErrNotReady)
	}
	shards := make([]shadowindex.ChainID, n)
	for i := range shards {
		shards[i] = order[i%len(order)]
	}
	return shards, nil
}

// open lists the shards of a pool that should take new partitions.
func (pl *Placer) open(c class) []shadowindex.ChainID {
	p := pl.plan
	var available, others []shadowindex.ChainID
	for _, id := range p.classes[c] {
		switch g := p.Groups[id]; {
		case len(g.Replicas) == 0:
		case p.available(g) && !p.retiring(id):
			available = append(available, id)
		case len(others) < p.poolSize:
			others = append(others, id)
		}
	}
	if len(available) == 0 {
		return others
	}
	return available
}

// spread extends order with up to n shards in all. Leaders take turns, with more turns for a larger share, and
// within a turn the emptiest shard is next.
func (pl *Placer) spread(order, open []shadowindex.ChainID, n int) []shadowindex.ChainID {
	p := pl.plan
	type choice struct {
		id                shadowindex.ChainID
		leader            int32
		share, partitions int
	}
	var choices []choice
	taken, leastShare := map[int32]int{}, p.poolSize
	for _, id := range open {
		leader := p.Groups[id].Replicas[0]
		leastShare = min(leastShare, p.share(leader))
		if slices.Contains(order, id) {
			taken[leader]++
		} else {
			choices = append(choices, choice{id, leader, p.share(leader), pl.partitions[id]})
		}
	}
	turn := func(c choice) int { return taken[c.leader] * leastShare / c.share }
	for len(order) < n && len(choices) > 0 {
		next := slices.MinFunc(choices, func(a, b choice) int {
			return cmp.Or(cmp.Compare(turn(a), turn(b)), cmp.Compare(a.partitions, b.partitions))
		})
		order = append(order, next.id)
		taken[next.leader]++
		choices = slices.DeleteFunc(choices, func(c choice) bool { return c.id == next.id })
	}
	return order
}
