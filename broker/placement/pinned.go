package placement

import (
	"fmt"
	"slices"

	"shadowlog/shadowindex"
)

func (pl *Placer) checkList(replicas []int32) error {
	if len(replicas) == 0 {
		return fmt.Errorf("%w: a list of replicas is empty", ErrAssignment)
	}
	for i, node := range replicas {
		_, known := pl.plan.Nodes[node]
		switch {
		case !known:
			return fmt.Errorf("%w: there is no node %d; choose from %v", ErrAssignment, node, pl.plan.staying)
		case pl.plan.leaving(node):
			return fmt.Errorf("%w: node %d is leaving the cluster; choose from %v", ErrAssignment, node, pl.plan.staying)
		case slices.Contains(replicas[:i], node):
			return fmt.Errorf("%w: node %d is in one list twice", ErrAssignment, node)
		}
	}
	return nil
}

func (pl *Placer) placePinned(r Request) ([]shadowindex.ChainID, error) {
	if len(r.Assignment) != int(r.Count) {
		return nil, fmt.Errorf("%w: %d lists of replicas for %d partitions", ErrAssignment, len(r.Assignment), r.Count)
	}
	missing := map[listKey]bool{}
	for _, replicas := range r.Assignment {
		if err := pl.checkList(replicas); err != nil {
			return nil, err
		}
		if first := r.Assignment[0]; len(replicas) != len(first) {
			return nil, fmt.Errorf("%w: the lists %v and %v differ in length", ErrAssignment, first, replicas)
		}
		if key := keyOf(replicas); pl.pinned[key] == 0 {
			missing[key] = true
		}
	}
	more := len(missing)
	if r.Dedicated {
		more = len(r.Assignment)
	}
	if err := pl.checkRoom(more); err != nil {
		return nil, err
	}
	shards := make([]shadowindex.ChainID, len(r.Assignment))
	for i, replicas := range r.Assignment {
		shards[i] = pl.pinnedShard(replicas, r.Dedicated)
	}
	return shards, nil
}

// pinnedShard finds or makes a shard with exactly these replicas.
func (pl *Placer) pinnedShard(replicas []int32, dedicated bool) shadowindex.ChainID {
	spec := shadowindex.ShardSpec{Factor: int32(len(replicas)), Dedicated: dedicated}
	if dedicated {
		return pl.plan.addShard(spec, slices.Clone(replicas), true)
	}
	key := keyOf(replicas)
	if pl.pinned[key] == 0 {
		pl.pinned[key] = pl.plan.addShard(spec, slices.Clone(replicas), true)
	}
	return pl.pinned[key]
}

// Reassign puts a partition on exactly these nodes, the first preferred as leader. After an error the draft is
// unchanged.
func (pl *Placer) Reassign(id shadowindex.PartitionID, replicas []int32) error {
	p := pl.plan
	at, ok := p.Placement(id)
	if !ok {
		return fmt.Errorf("%w: there is no partition %s", ErrAssignment, id)
	}
	if err := pl.checkList(replicas); err != nil {
		return err
	}
	switch shard := destination(at); {
	case slices.Equal(p.Groups[shard].Replicas, replicas):
	case p.Shards[shard].Dedicated:
		pl.pin(shard, slices.Clone(replicas))
	case slices.Equal(p.Groups[at.Shard].Replicas, replicas):
		pl.move(id, at, 0)
	case !p.majorityUp(replicas):
		// Repair would call the hand-over off, and the user would never learn why.
		return fmt.Errorf("%w: a majority of the nodes %v must be up", ErrAssignment, replicas)
	default:
		if pl.pinned[keyOf(replicas)] == 0 {
			if err := pl.checkRoom(1); err != nil {
				return err
			}
		}
		pl.move(id, at, pl.pinnedShard(replicas, false))
	}
	return nil
}

// Cancel calls off a partition's hand-over, or the change of its dedicated shard's nodes. It reports false if
// there is neither.
func (pl *Placer) Cancel(id shadowindex.PartitionID) bool {
	p := pl.plan
	at, ok := p.Placement(id)
	switch g := p.Groups[at.Shard]; {
	case !ok:
		return false
	case at.To != 0:
		pl.move(id, at, 0)
	case !p.Shards[at.Shard].Dedicated || !g.Changing() || len(g.Settled) == 0:
		return false
	case g.Pinned:
		pl.pin(at.Shard, g.Settled)
	default:
		p.setReplicas(at.Shard, g.Settled)
	}
	return true
}

// pin fixes the nodes of a dedicated shard.
func (pl *Placer) pin(id shadowindex.ChainID, replicas []int32) {
	p := pl.plan
	p.setReplicas(id, replicas)
	g := p.Groups[id]
	g.Pinned = true
	p.Groups[id], p.Shards[id] = g, shadowindex.ShardSpec{Factor: int32(len(replicas)), Dedicated: true}
}

func (pl *Placer) move(id shadowindex.PartitionID, at shadowindex.Placement, to shadowindex.ChainID) {
	pl.partitions[destination(at)]--
	at.To = to
	pl.partitions[destination(at)]++
	pl.plan.Move(id, to)
}
