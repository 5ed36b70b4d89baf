package placement

import (
	"fmt"
	"slices"

	"shadowlog/broker/cluster"
)

// CheckRemoval says why a node may not be decommissioned, or returns nil.
func CheckRemoval(s cluster.State, h *cluster.Health, node int32) error {
	staying := len(without(s.Staying(), node))
	if staying == 0 {
		return fmt.Errorf("%w: node %d is the last one", ErrTooFewNodes, node)
	}
	named, defaultFactor := namedShards(s.Contents), s.DefaultFactor()
	for _, id := range s.ShardIDs() {
		spec, g := s.Shards[id], s.Groups[id]
		if !named[id] && (spec.Factor != 0 || spec.Dedicated) {
			continue
		}
		if need := factor(s, id, defaultFactor); need > staying {
			return fmt.Errorf("%w: shard %d needs %d replicas, and without node %d only %d would stay; add a node first",
				ErrTooFewNodes, id, need, node, staying)
		}
		members := g.Settled
		if len(members) == 0 {
			members = g.Replicas
		}
		if named[id] && !h.Nodes[node].Up && slices.Equal(members, []int32{node}) {
			return fmt.Errorf("%w: node %d is down and has the only replica of shard %d; start it, or delete that shard's topics",
				ErrTooFewNodes, node, id)
		}
	}
	return nil
}
