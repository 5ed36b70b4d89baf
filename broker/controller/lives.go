package controller

import (
	"maps"
	"math"
	"slices"

	"shadowlog/broker/cluster"
	"shadowlog/internal/codec"
	"shadowlog/shadowindex"
)

// A shard that starts again from the bucket skips this many terms, to pass the leader epochs of its lost records.
const lostTerms = 4096

// complete adds to a change what follows from it, and from what the nodes report.
func (r *Replica) complete(d *cluster.Draft, old cluster.State, h *cluster.Health) {
	level := uint32(math.MaxUint32)
	for _, n := range d.Nodes {
		level = min(level, n.NewestLevel)
	}
	d.Level = max(d.Level, level)
	for id, g := range d.Groups {
		if !sameNodes(g.Replicas, old.Groups[id].Replicas) {
			g.Since = old.Version + 1
		}
		if id != shadowindex.CatalogChain {
			if g.Founded && !slices.ContainsFunc(slices.Concat(g.Replicas, g.Leaving), func(node int32) bool { return !isBlank(old, h, id, node) }) {
				g = lose(g, h.Shard(id))
			}
			g.FirstTerm = max(g.FirstTerm, r.opts.Source.FirstTerm())
			g = withFounder(d.State, h, id, g)
		}
		d.Groups[id] = g
	}
}

func sameNodes(a, b []int32) bool {
	return len(a) == len(b) && !slices.ContainsFunc(a, func(node int32) bool { return !slices.Contains(b, node) })
}

// isBlank reports whether a node is sure to have nothing of a group. A status from before the state proves
// nothing: the node may have been filled since, and the others let go on the strength of that.
func isBlank(s cluster.State, h *cluster.Health, id shadowindex.ChainID, node int32) bool {
	heard := h.Nodes[node]
	replica := heard.Replicas[id]
	return heard.Up && heard.Disk == s.Nodes[node].Disk && heard.Version == s.Version && replica.Blank && replica.Life == s.Groups[id].Life
}

// lose gives up a shard's replicas, so that it starts again from the bucket.
func lose(g cluster.Group, last cluster.ShardHealth) cluster.Group {
	g.Founded, g.Lost, g.Founder, g.Settled, g.Leaving = false, true, shadowindex.ID{}, nil, nil
	g.FirstTerm = max(g.FirstTerm, last.Term) + lostTerms
	return g
}

// withFounder starts another life if the last cannot be founded. Only one process may found a life, and once.
// Otherwise a node that lost its disk could start a second group under the same name.
func withFounder(s cluster.State, h *cluster.Health, id shadowindex.ChainID, g cluster.Group) cluster.Group {
	if g.Founded {
		return g
	}
	able := slices.DeleteFunc(slices.Clone(g.Replicas), func(node int32) bool {
		heard := h.Nodes[node]
		return !heard.Up || heard.Stopping || heard.Disk != s.Nodes[node].Disk
	})
	if roomy := slices.DeleteFunc(slices.Clone(able), func(node int32) bool { return h.Nodes[node].Full }); len(roomy) > 0 {
		able = roomy
	}
	if len(able) == 0 || slices.ContainsFunc(able, func(node int32) bool {
		replica := h.Nodes[node].Replicas[id]
		return h.Nodes[node].Run == g.Founder && (replica.Life != g.Life || !replica.Blank)
	}) {
		return g
	}
	g.Life, g.Founder, g.Settled = g.Life+1, h.Nodes[able[0]].Run, nil
	return g
}

// knownTerm is a term that no later leader of the shard is below.
func knownTerm(s cluster.State, h *cluster.Health, id shadowindex.ChainID, firstTerm uint64) uint64 {
	return max(h.Shard(id).Term, s.Groups[id].FirstTerm+1, firstTerm+1)
}

// outline holds what a repair depends on, and leaves out what changes all the time.
func outline(version uint64, h *cluster.Health) []byte {
	var w codec.Writer
	w.Uint(version)
	for _, id := range slices.Sorted(maps.Keys(h.Nodes)) {
		heard := h.Nodes[id]
		heard.Run.Encode(&w)
		w.Uint(heard.Version)
		w.Bool(heard.Up)
		w.Bool(heard.Ready && !heard.Stopping && !heard.Full)
		for _, group := range slices.Sorted(maps.Keys(heard.Replicas)) {
			replica := heard.Replicas[group]
			w.Uint(replica.ID)
			w.Bool(replica.Blank)
			w.Bool(replica.Lead != nil)
			w.Bool(replica.Lead != nil && replica.Lead.Empty && replica.Lead.Version == version)
		}
	}
	return w.B
}

// report logs what an operator would want to know of a change.
func (r *Replica) report(old, next cluster.State) {
	log := r.opts.Logger
	for id, n := range next.Nodes {
		switch was, known := old.Nodes[id]; {
		case !known && len(old.Nodes) > 0:
			log.Info("a node has joined", "node", id, "rpc", n.RPC)
		case known && was.Disk != n.Disk:
			log.Warn("a node is back with another data directory, and votes again once it is rebuilt", "node", id)
		case was.State != n.State:
			log.Info("a node's state has changed", "node", id, "state", n.State)
		}
	}
	for id := range old.Nodes {
		if _, stays := next.Nodes[id]; !stays {
			log.Info("a node has been decommissioned", "node", id)
		}
	}
	for id, g := range next.Groups {
		if was, known := old.Groups[id]; was.Founded && !g.Founded {
			log.Error("a shard's replicas are lost: it starts again from the bucket, without the records that it had not archived", "group", id)
		} else if known && !sameNodes(was.Replicas, g.Replicas) {
			log.Info("a group is changing nodes", "group", id, "from", was.Replicas, "to", g.Replicas)
		}
	}
	if old.Level != 0 && old.Level != next.Level {
		log.Info("every node can work at a higher level", "level", next.Level)
	}
}
