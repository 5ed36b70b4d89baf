package controller

import (
	"context"
	"slices"

	"shadowlog/broker/cluster"
	"shadowlog/broker/placement"
	"shadowlog/shadowindex"
)

// A hand-over skips this many leader epochs. A node that has not heard of it yet still counts the old shard's
// elections, and clients ignore an epoch below one that they have seen.
const handOverEpochs = 16

// Reassignment asks for a partition to be on these nodes. With none, it calls a reassignment off.
type Reassignment struct {
	ID       shadowindex.PartitionID
	Replicas []int32
}

// Reassign returns an error, or nil, for each partition. The moves go on after it returns.
func (c *Controller) Reassign(ctx context.Context, moves []Reassignment) []error {
	return c.askEach(ctx, request{Reassign: moves}, len(moves))
}

func (d decision) reassign(moves []Reassignment) []error {
	placer := placement.NewPlacer(d.Draft, d.health)
	return each(moves, func(move Reassignment) error {
		switch _, exists := d.Placement(move.ID); {
		case !exists:
			return ErrNoTopic
		case move.Replicas != nil:
			return placer.Reassign(move.ID, move.Replicas)
		case !placer.Cancel(move.ID):
			return ErrNotMoving
		}
		return nil
	})
}

// HandOver gives partitions to the shards that they are moving to, if they still are. Term is the old shard's.
func (c *Controller) HandOver(ctx context.Context, partitions []cluster.Placed, term uint64) error {
	_, err := c.ask(ctx, request{HandOver: partitions, Term: term})
	return err
}

func (d decision) handOver(partitions []cluster.Placed, term uint64) {
	for _, p := range partitions {
		if now, _ := d.Placement(p.ID); now == p.Placement && p.From == 0 && d.Groups[p.To].Founded {
			epoch := p.Epoch(max(term, d.health.Shard(p.Shard).Term)) + handOverEpochs
			d.Topic(p.ID.Topic).Partitions[p.ID.Number] = shadowindex.Placement{
				Shard: p.To, Generation: p.Generation + 1, EpochBase: d.baseFor(p.To, epoch), From: p.Shard,
			}
		}
	}
}

// Arrived says that their new shard has published these partitions, so that the old one may let them go.
func (c *Controller) Arrived(ctx context.Context, partitions []cluster.Placed) error {
	_, err := c.ask(ctx, request{Arrived: partitions})
	return err
}

func (d decision) arrived(partitions []cluster.Placed) {
	for _, p := range partitions {
		if now, _ := d.Placement(p.ID); now.From != 0 && now.Generation == p.Generation {
			d.Topic(p.ID.Topic).Partitions[p.ID.Number].From = 0
		}
	}
}

// Settlement is a leader's report that a majority of a group's replicas vote.
type Settlement struct {
	Group shadowindex.ChainID
	Life  uint32
	// Version is the state that the leader acted on. Exact means that its members are just those of that state.
	Version uint64
	Exact   bool
}

// Settle takes a leader's report.
func (c *Controller) Settle(ctx context.Context, s Settlement) error {
	_, err := c.ask(ctx, request{Settle: &s})
	return err
}

func (d decision) settle(s Settlement) {
	g, exists := d.Groups[s.Group]
	if !exists || g.Life != s.Life || g.Since > s.Version {
		return
	}
	if g.Founded = true; s.Exact {
		g.Settled, g.Leaving = g.Replicas, nil
	}
	d.Groups[s.Group] = g
}

// Abandon starts shards again from the bucket, losing what they had not archived. It is for shards of which some
// replicas are left, and too few ever to elect a leader.
func (c *Controller) Abandon(ctx context.Context, shards []shadowindex.ChainID) []error {
	return c.askEach(ctx, request{Abandon: shards}, len(shards))
}

func (d decision) abandon(shards []shadowindex.ChainID) []error {
	return each(shards, func(id shadowindex.ChainID) error {
		switch g, heard := d.Groups[id], d.health.Shard(id); {
		case id == shadowindex.CatalogChain || g.Founded && (heard.Leader != cluster.NoLeader || !d.hasLostMajority(id, g)):
			return ErrNotLost
		case g.Founded:
			d.Groups[id] = lose(g, heard)
		}
		return nil
	})
}

func (d decision) hasLostMajority(id shadowindex.ChainID, g cluster.Group) bool {
	nodes, blank, down := slices.Concat(g.Replicas, g.Leaving), 0, 0
	for _, node := range nodes {
		if isBlank(d.State, d.health, id, node) {
			blank++
		} else if !d.health.Nodes[node].Up {
			down++
		}
	}
	// While a group changes, its voters are not known here. But if all are up and there is no leader, too few are left.
	return blank > 0 && (2*blank >= len(nodes) && !g.Changing() || g.Changing() && down == 0)
}
