package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"shadowlog/broker/cluster"
	"shadowlog/broker/placement"
	"shadowlog/broker/rpc"
	"shadowlog/broker/topicconfig"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

const greetTimeout = time.Second

// Registration is a node that joins, or that has started again.
type Registration struct {
	Node   cluster.Node
	Levels rpc.Levels
	// Member means that its data directory has been registered before.
	Member bool
	// Guards means that it authenticates clients, which turns access control on for the cluster.
	Guards bool `json:",omitzero"`
}

// Register tries once, through the node at an address, or with none through the leader that this node knows.
// It returns a version of the state that has this node, and the other nodes' addresses.
func (c *Controller) Register(ctx context.Context, through string, member bool) (version uint64, addresses map[int32]string, err error) {
	req := request{Register: &Registration{c.opts.Self, c.opts.Network.Self().Levels, member, c.opts.Guards}}
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	var a answer
	if through == "" {
		a, err = c.askLeader(ctx, req)
	} else {
		a, err = exchange(req, func(raw []byte) ([]byte, error) { return c.opts.Network.Ask(ctx, through, cluster.MethodForward, raw) })
	}
	return a.Version, a.Addresses, err
}

// vet makes the checks of a new data directory that need the network or the bucket.
func (r *Replica) vet(ctx context.Context, reg Registration) error {
	n, view := reg.Node, r.View()
	holder, taken := view.Nodes[n.ID]
	if holder.Disk == n.Disk || !taken && reg.Member {
		return nil
	}
	greet := func(address string) (rpc.Hello, error) {
		ctx, cancel := context.WithTimeout(ctx, greetTimeout)
		defer cancel()
		return r.opts.Network.Greet(ctx, address)
	}
	if taken {
		if hello, err := greet(holder.RPC); err == nil && hello.Disk == holder.Disk {
			return fmt.Errorf("%w: node ID %d is in use by the node at %s: choose another --node-id", ErrRefused, n.ID, holder.RPC)
		}
		if heard := r.opts.Observer.Health().Nodes[n.ID]; heard.Up && heard.Disk == holder.Disk {
			return fmt.Errorf("node ID %d was in use a moment ago", n.ID)
		}
	}
	if hello, err := greet(n.RPC); err != nil || hello.Disk != n.Disk {
		return fmt.Errorf("the controller cannot reach this node at %s: check --rpc-listen and --rpc-advertise", n.RPC)
	}
	if reg.Member {
		return nil
	}
	_, err := remote.Get(ctx, r.opts.Source.Store, shadowindex.JoinKey(r.opts.Source.Number, n.Disk))
	if errors.Is(err, remote.ErrNotFound) {
		return fmt.Errorf("%w: its --bucket is a copy of the cluster's, not the same one: give the URL that the other nodes use", ErrRefused)
	}
	return err
}

func (d decision) register(reg Registration) error {
	n := reg.Node
	was, known := d.Nodes[n.ID]
	switch {
	case !known && reg.Member:
		return ErrDecommissioned
	case !known && len(d.Nodes) >= cluster.MaxNodes:
		return fmt.Errorf("%w: a cluster has at most %d nodes", ErrRefused, cluster.MaxNodes)
	case d.Level > reg.Levels.Newest:
		return fmt.Errorf("%w: it works at level %d, and this release only up to %d: upgrade this node", ErrRefused, d.Level, reg.Levels.Newest)
	case d.Level < reg.Levels.Oldest:
		return fmt.Errorf("%w: it works at level %d, and this release only from %d: upgrade every node to a release in between first",
			ErrRefused, d.Level, reg.Levels.Oldest)
	}
	n.State, n.Throttles = was.State, was.Throttles
	d.Nodes[n.ID], d.Access.Enforced = n, d.Access.Enforced || reg.Guards
	return nil
}

type stateChange struct {
	Node  int32
	State cluster.NodeState
}

// SetNodeState drains a node, starts its decommissioning, or undoes either.
func (c *Controller) SetNodeState(ctx context.Context, node int32, state cluster.NodeState) error {
	_, err := c.ask(ctx, request{SetState: &stateChange{node, state}})
	return err
}

func (d decision) setState(change stateChange) error {
	n, known := d.Nodes[change.Node]
	switch {
	case !known || change.State > cluster.Leaving:
		return fmt.Errorf("%w: %d", ErrNoNode, change.Node)
	case change.State == cluster.Leaving && n.State != cluster.Leaving:
		if err := placement.CheckRemoval(d.State, d.health, n.ID); err != nil {
			return err
		}
	}
	n.State = change.State
	d.Nodes[n.ID] = n
	return nil
}

// AllNodes stands for the default of every node.
const AllNodes = -1

// Throttling changes a node's throttles, as topicconfig.AlterThrottles does.
type Throttling struct {
	Node    int32
	Edits   []topicconfig.Edit
	Replace bool
}

// Throttle makes or checks one change.
func (c *Controller) Throttle(ctx context.Context, change Throttling, dryRun bool) error {
	_, err := c.ask(ctx, request{Throttle: &change, DryRun: dryRun})
	return err
}

func (d decision) throttle(change Throttling) (err error) {
	n, known := d.Nodes[change.Node]
	switch {
	case change.Node == AllNodes:
		d.Throttles, err = topicconfig.AlterThrottles(d.Throttles, change.Edits, change.Replace)
	case !known:
		return fmt.Errorf("%w: %d", ErrNoNode, change.Node)
	default:
		n.Throttles, err = topicconfig.AlterThrottles(n.Throttles, change.Edits, change.Replace)
		d.Nodes[n.ID] = n
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrConfig, err)
	}
	return nil
}
