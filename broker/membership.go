package broker

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"shadowlog/broker/cluster"
	"shadowlog/broker/controller"
)

// A node that is out of touch with the controller asks this often whether it is still a member.
const registerEvery = 2 * time.Second

// ErrDecommissioned is why a node stops once it has been removed from its cluster.
var ErrDecommissioned = controller.ErrDecommissioned

func isRefusal(err error) bool {
	return errors.Is(err, controller.ErrRefused) || errors.Is(err, ErrDecommissioned)
}

// tryRegister asks the leader that this node knows of, and failing that every node that may know one.
func (n *Node) tryRegister(ctx context.Context) (version uint64, addresses map[int32]string, err error) {
	for _, through := range slices.Concat([]string{""}, slices.Sorted(maps.Values(*n.peers.Load())), n.config.Seeds) {
		var failure error
		if version, addresses, failure = n.directory.Controller.Register(ctx, through, n.identity.member); failure == nil || isRefusal(failure) {
			return version, addresses, failure
		}
		if err == nil || len(failure.Error()) > len(err.Error()) {
			err = failure // the one that says most
		}
	}
	return 0, nil, err
}

// register returns once the controller has this node as it is now. The version is a state that shows it.
func (n *Node) register(ctx context.Context) (version uint64, _ error) {
	for complaints := quietAtFirst(); ; {
		heard := n.directory.Gossip.Changed().Next()
		version, addresses, err := n.tryRegister(ctx)
		if err == nil {
			changed := n.setPeers(addresses) || !n.identity.member
			if n.identity.claimed, n.identity.member = true, true; changed {
				err = n.saveIdentity()
			}
			return version, err
		}
		if isRefusal(err) {
			return 0, err
		}
		if complaints.Allow() {
			n.config.Logger.Warn("waiting for a majority of the controller's voters; if their disks are lost for good, use --restore", "error", err)
		}
		select {
		case <-heard:
		case <-time.After(joinRetry):
			n.greetSeeds(ctx) // they may all have new addresses
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		}
	}
}

// setPeers takes every node's address, and reports whether any has changed.
func (n *Node) setPeers(addresses map[int32]string) (changed bool) {
	addresses = maps.Clone(addresses)
	delete(addresses, n.config.NodeID)
	old := n.peers.Swap(&addresses)
	if old != nil && maps.Equal(*old, addresses) {
		return false
	}
	for id, address := range addresses {
		n.network.Suggest(id, address)
	}
	n.identity.peers = addresses
	n.directory.Gossip.Announce()
	return true
}

func (n *Node) peerIDs() []int32 { return slices.Collect(maps.Keys(*n.peers.Load())) }

// trackPeers keeps the other nodes' addresses on disk, since a restarted node needs them before it has a view.
func (n *Node) trackPeers(ctx context.Context) {
	c, unsaved := n.directory.Controller, false
	_ = c.Changed().Until(ctx, func() bool {
		if unsaved = n.setPeers(c.View().Addresses()) || unsaved; unsaved {
			unsaved = n.saveIdentity() != nil // --seeds and the nodes that call this one make up for it meanwhile
		}
		return false
	})
}

// stayRegistered finds out if the node has been decommissioned or replaced. The controller's log no longer reaches
// such a node.
func (n *Node) stayRegistered(ctx context.Context) {
	ticker := time.NewTicker(registerEvery)
	defer ticker.Stop()
	for c := n.directory.Controller; ; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		if c.InTouch() && c.View().Nodes[n.config.NodeID].Disk == n.network.Self().Disk {
			continue
		}
		n.greetSeeds(ctx)
		if _, _, err := n.tryRegister(ctx); isRefusal(err) {
			n.fail(err)
		}
	}
}

// self is this node as the controller is to know it.
func (n *Node) self() cluster.Node {
	return cluster.Node{
		ID: n.config.NodeID, Disk: n.identity.disk, Rack: n.config.Rack, RPC: n.info.RPC, Listeners: n.info.Listeners,
		Shards: int32(n.config.Shards), NewestLevel: n.config.Levels.Newest,
	}
}
