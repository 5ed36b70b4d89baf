package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"shadowlog/archiver"
	"shadowlog/broker/cluster"
	"shadowlog/shadowindex"
)

const (
	retireTimeout = 3 * time.Second
	// A stopping node gives up on a group that has had no leader for this long.
	leaderPatience = 2 * time.Second
	flushPoll      = 5 * time.Millisecond
)

// each reports whether every group that this node should vote in passes a test.
func (h *Host) each(passes func(cluster.ShardHealth) bool) bool {
	view, health := h.View(), h.opts.Gossip.Health()
	for id := range view.Shards {
		if g, placed := view.Groups[id]; !placed || slices.Contains(g.Replicas, h.self.Node) && !passes(health.Shard(id)) {
			return false
		}
	}
	return len(view.Shards) > 0
}

// HasLeaders reports whether each of this node's shards has a leader.
func (h *Host) HasLeaders() bool {
	return h.each(func(s cluster.ShardHealth) bool { return s.Leader != cluster.NoLeader })
}

// InSync reports whether this node votes and keeps up in each of its shards.
func (h *Host) InSync() bool {
	return h.each(func(s cluster.ShardHealth) bool {
		return s.Leader != cluster.NoLeader && slices.Contains(s.InSync, h.self.Node)
	})
}

// CheckOwner finds, for the groups that this node leads, the fences of a restore that was cut short, or a data
// directory that is older than the bucket.
func (h *Host) CheckOwner(ctx context.Context) error {
	var checks errgroup.Group
	for _, r := range h.all() {
		if r.Lead() != nil {
			checks.Go(func() error {
				if err := r.CheckOwner(ctx); archiver.IsFatal(err) {
					return err
				}
				return nil
			})
		}
	}
	return checks.Wait()
}

// Retire hands over every leadership that another node can take.
func (h *Host) Retire(ctx context.Context) {
	led := slices.DeleteFunc(slices.Collect(maps.Values(h.all())), func(r *replica) bool { return !r.group.IsLeader() })
	h.stopping.Store(true)
	h.opts.Gossip.Announce()
	ctx, cancel := context.WithTimeout(ctx, retireTimeout)
	defer cancel()
	// Clients that are still connected then learn the new leaders from here. If time runs out, there is an election.
	_ = h.opts.Gossip.Changed().Until(ctx, func() bool {
		health := h.opts.Gossip.Health()
		return !slices.ContainsFunc(led, func(r *replica) bool {
			if !r.group.IsLeader() {
				leader := health.Shard(r.id).Leader
				return leader == cluster.NoLeader || leader == h.self.Node
			}
			node, _ := h.successor(r, h.View(), health)
			return node != cluster.NoLeader
		})
	})
}

// Flush waits until all that this node has is in the bucket, whichever node puts it there. The next node to stop
// may take the majority with it. It then saves snapshots, so that the next start is quick.
func (h *Host) Flush(ctx context.Context) error {
	var flushes errgroup.Group
	for id, s := range h.Shards() {
		flushes.Go(func() error {
			if err := h.await(ctx, id, s.Mark(), func() { _, _ = h.callLeader(ctx, id, cluster.MethodSeal, nil) }); err != nil {
				return err
			}
			return s.SnapshotIfArchived()
		})
	}
	version := h.View().Version
	err := h.await(ctx, shadowindex.CatalogChain, func() bool { return h.opts.Controller.Published() >= version }, func() {})
	return cmp.Or(flushes.Wait(), err)
}

// await waits for something that a group's leader must do. It calls hurry for each leader.
func (h *Host) await(ctx context.Context, id shadowindex.ChainID, done func() bool, hurry func()) error {
	var hurried uint64
	for led := time.Now(); !done(); {
		if heard := h.opts.Gossip.Health().Shard(id); heard.Leader != cluster.NoLeader {
			if led = time.Now(); heard.Term != hurried && ctx.Err() == nil {
				hurried = heard.Term
				hurry()
			}
		} else if time.Since(led) > leaderPatience {
			return errors.New(id.String() + " has no leader")
		}
		select {
		case <-time.After(flushPoll):
		case <-ctx.Done():
			return fmt.Errorf("%s: %w", id, context.Cause(ctx))
		}
	}
	return nil
}
