package host

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"shadowlog/broker/cluster"
	"shadowlog/broker/raftgroup"
	"shadowlog/broker/rpc"
	"shadowlog/internal/codec"
	"shadowlog/shadowindex"
)

// View implements gossip.Source.
func (h *Host) View() *cluster.View { return h.opts.Controller.View() }

// Peers implements gossip.Source.
func (h *Host) Peers() []int32 { return h.opts.Peers() }

// Status implements gossip.Source.
func (h *Host) Status() cluster.Status {
	view := h.View()
	status := cluster.Status{
		Version: view.Version, Ready: h.ready.Load(), Stopping: h.stopping.Load(), Full: h.cramped.Load(),
		Replicas: map[shadowindex.ChainID]cluster.Replica{},
	}
	for id, r := range h.all() {
		lead := r.Lead()
		if r.failure.Load() != nil {
			lead = nil
		}
		if lead != nil {
			for _, m := range r.group.Members() {
				if m.InSync && (m.Voter || r.shard == nil && !slices.Contains(view.Groups[id].Replicas, m.Node)) {
					lead.InSync = append(lead.InSync, m.Node)
				}
			}
		}
		status.Full = status.Full || r.log.Full()
		status.Replicas[id] = cluster.Replica{Life: r.group.Life(), ID: r.group.Self().Replica, Blank: r.group.Blank() || r.isStranded(view), Lead: lead}
	}
	return status
}

func (h *Host) handleCalls() {
	handle := func(method rpc.Method, do func(context.Context, *replica, []byte) ([]byte, error)) {
		h.opts.Network.Handle(method, func(ctx context.Context, _ rpc.Hello, request []byte) ([]byte, error) {
			fields := codec.NewReader(request)
			id := shadowindex.DecodeChainID(fields)
			r := h.all()[id]
			if r == nil || r.shard == nil {
				return nil, fmt.Errorf("node %d has no replica of %s", h.self.Node, id)
			}
			return do(ctx, r, request[len(request)-fields.Len():])
		})
	}
	handle(cluster.MethodGive, func(ctx context.Context, r *replica, request []byte) ([]byte, error) {
		return r.shard.Give(ctx, request)
	})
	handle(cluster.MethodSeal, func(ctx context.Context, r *replica, _ []byte) ([]byte, error) { return nil, r.shard.Seal(ctx) })
	handle(cluster.MethodCut, func(ctx context.Context, r *replica, _ []byte) ([]byte, error) {
		manifest, err := r.shard.Cut(ctx)
		return binary.AppendUvarint(nil, manifest), err
	})
	handle(cluster.MethodPublished, func(ctx context.Context, r *replica, request []byte) ([]byte, error) {
		return nil, r.shard.AwaitPublished(ctx, codec.NewReader(request).Uint())
	})
	handle(cluster.MethodYield, func(ctx context.Context, r *replica, _ []byte) ([]byte, error) { return nil, h.yield(ctx, r) })
}

func (h *Host) callLeader(ctx context.Context, id shadowindex.ChainID, method rpc.Method, request []byte) ([]byte, error) {
	leader := h.opts.Gossip.Health().Shard(id).Leader
	if leader == cluster.NoLeader {
		return nil, fmt.Errorf("%s has no leader: %w", id, raftgroup.ErrNotLeader)
	}
	return h.opts.Network.CallBulk(ctx, leader, method, codec.Tagged(uint64(id), func(w *codec.Writer) { w.Raw(request) }))
}

// ElectPreferred has a shard's leader, wherever it is, make way for the first of its replicas.
func (h *Host) ElectPreferred(ctx context.Context, id shadowindex.ChainID) error {
	_, err := h.callLeader(ctx, id, cluster.MethodYield, nil)
	return err
}

// peers is the other shards, as a shard sees them.
type peers struct{ *Host }

func (p peers) IsCurrent(view *cluster.View) bool { return p.isCurrent(view) }

func (p peers) Serving(id shadowindex.ChainID) bool {
	return p.opts.Gossip.Health().Shard(id).Leader != cluster.NoLeader
}

func (p peers) Ask(ctx context.Context, id shadowindex.ChainID, request []byte) ([]byte, error) {
	return p.callLeader(ctx, id, cluster.MethodGive, request)
}
