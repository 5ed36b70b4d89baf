// Package gossip lets each node tell every other what it holds and leads. Routes come from that, and not from the
// controller, so failover goes on while the controller is down.
//
// Run owns one goroutine for each peer, and ends them before it returns.
package gossip

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"shadowlog/broker/cluster"
	"shadowlog/broker/rpc"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
)

const (
	// A status goes out at once when it changes, and otherwise this often.
	interval = 500 * time.Millisecond
	// A node is down when three in a row are missing.
	upFor       = 3*interval + interval/2
	sendTimeout = time.Second
)

// Source is the node that a Table speaks for.
type Source interface {
	Status() cluster.Status
	View() *cluster.View
	// Peers lists the nodes to tell, which it may know of before it has a view.
	Peers() []int32
}

// Table is what a node has heard.
type Table struct {
	network *rpc.Network
	health  atomic.Pointer[cluster.Health]
	changed wake.Signal
	// announce asks for a new status of this node, and digest for a new Health.
	announce, digest wake.Bell
	status           atomic.Pointer[[]byte]

	mu    sync.Mutex
	heard map[int32]report
}

type report struct {
	cluster.Status
	disk, run shadowindex.ID
	at        time.Time
}

// New returns a table that has heard nothing.
func New(network *rpc.Network) *Table {
	t := &Table{network: network, announce: wake.NewBell(), digest: wake.NewBell(), heard: map[int32]report{}}
	t.health.Store(&cluster.Health{})
	network.Handle(cluster.MethodStatus, func(_ context.Context, from rpc.Hello, raw []byte) ([]byte, error) {
		status, err := cluster.DecodeStatus(raw)
		if err == nil && from.Node != network.Self().Node {
			t.hear(from, status, time.Now())
			t.digest.Ring()
		}
		return nil, err
	})
	return t
}

// Health returns what has been heard.
func (t *Table) Health() *cluster.Health { return t.health.Load() }

// Changed fires with each new Health, which is at least twice a second.
func (t *Table) Changed() *wake.Signal { return &t.changed }

// Announce says that this node's status may have changed. It never blocks.
func (t *Table) Announce() { t.announce.Ring() }

func (t *Table) hear(from rpc.Hello, status cluster.Status, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	last, known := t.heard[from.Node]
	overtaken := last.run == from.Run && last.Sequence >= status.Sequence
	// A second node with this ID is about to be refused, and must not speak for the first meanwhile.
	impostor := last.disk != from.Disk && now.Sub(last.at) < upFor
	if known && !overtaken && !impostor || !known && len(t.heard) < 2*cluster.MaxNodes {
		t.heard[from.Node] = report{status, from.Disk, from.Run, now}
	}
}

// Run tells and listens until ctx ends.
func (t *Table) Run(ctx context.Context, source Source) {
	var running sync.WaitGroup
	defer running.Wait()
	senders := map[int32]wake.Bell{}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	t.Announce()
	for sequence := uint64(1); ; sequence++ {
		select {
		case <-ctx.Done():
			return
		case <-t.digest:
			t.update(source.View(), time.Now())
			continue
		case <-t.announce:
		case <-ticker.C:
		}
		status := source.Status()
		status.Sequence = sequence
		t.status.Store(new(status.Encode()))
		t.hear(t.network.Self(), status, time.Now())
		for _, peer := range source.Peers() {
			if senders[peer] == nil {
				bell := wake.NewBell()
				senders[peer] = bell
				running.Go(func() { t.send(ctx, peer, bell) })
			}
			senders[peer].Ring()
		}
		t.update(source.View(), time.Now())
	}
}

func (t *Table) send(ctx context.Context, peer int32, bell wake.Bell) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-bell:
		}
		call, cancel := context.WithTimeout(ctx, sendTimeout)
		_, _ = t.network.Call(call, peer, cluster.MethodStatus, *t.status.Load()) // the next one says it all again
		cancel()
	}
}

func (t *Table) update(view *cluster.View, now time.Time) {
	t.mu.Lock()
	maps.DeleteFunc(t.heard, func(id int32, r report) bool { _, member := view.Nodes[id]; return !member && now.Sub(r.at) >= upFor })
	next := digest(t.Health(), t.heard, view, now)
	t.mu.Unlock()
	t.health.Store(next)
	t.changed.Fire()
}

func digest(last *cluster.Health, heard map[int32]report, view *cluster.View, now time.Time) *cluster.Health {
	h := &cluster.Health{Nodes: make(map[int32]cluster.NodeHealth, len(heard)), Shards: make(map[shadowindex.ChainID]cluster.ShardHealth, len(last.Shards))}
	for id := range view.Nodes {
		h.Nodes[id] = cluster.NodeHealth{}
	}
	for id, r := range heard {
		h.Nodes[id] = cluster.NodeHealth{Status: r.Status, Disk: r.disk, Run: r.run, Up: now.Sub(r.at) < upFor}
	}
	for id, shard := range last.Shards {
		if _, exists := view.Groups[id]; exists || id > view.LastShard {
			shard.Leader = cluster.NoLeader
			h.Shards[id] = shard
		}
	}
	for id, node := range h.Nodes {
		if node.Since = now; last.Nodes[id].Up == node.Up && !last.Nodes[id].Since.IsZero() {
			node.Since = last.Nodes[id].Since
		}
		h.Nodes[id] = node
		for group, replica := range node.Replicas {
			if node.Up && replica.Lead != nil && replica.Lead.Term >= h.Shards[group].Term {
				h.Shards[group] = cluster.ShardHealth{Lead: *replica.Lead, Leader: id}
			}
		}
	}
	return h
}
