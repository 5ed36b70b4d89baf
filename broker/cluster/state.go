// Package cluster describes a cluster: the State that its controller has decided, and the Health that its nodes
// report. It does no I/O and starts no goroutine.
package cluster

import (
	"maps"
	"slices"

	"shadowlog/shadowindex"
)

const (
	// MaxPartitions is the most partitions that a cluster may have.
	MaxPartitions = 200_000
	// MaxShards is the most shards that a cluster may have.
	MaxShards = 2048
	// MaxNodes is the most nodes that a cluster may have.
	MaxNodes = 128
	// FullFactor is the default replication factor, from that many nodes up.
	FullFactor = 3
)

// NodeState is what the operator has asked of a node.
type NodeState uint8

const (
	// Active nodes take their share of everything.
	Active NodeState = iota
	// Drained nodes keep their replicas, and lead only what no other node can.
	Drained
	// Leaving nodes give up their replicas, and are then removed.
	Leaving
)

func (s NodeState) String() string { return [...]string{"active", "drained", "leaving"}[s] }

// Node is a member of the cluster.
type Node struct {
	ID int32
	// Disk names the node's data directory.
	Disk shadowindex.ID
	Rack string
	// The addresses that other nodes and clients are to use.
	RPC       string
	Listeners Listeners
	// Shards is how many shards of the default pool it should lead, and so its share of the load.
	Shards int32
	// NewestLevel is the highest level that its release can work at.
	NewestLevel uint32
	State       NodeState
	// Throttles are the broker settings that clients have set for it. The map is never changed in place.
	Throttles map[string]string
}

// Group says where a Raft group lives. Its slices are never changed in place.
type Group struct {
	// Replicas are the nodes that should vote, in their order of preference as leader.
	Replicas []int32
	// Settled is what Replicas was when the group's leader last reported exactly those members.
	Settled []int32
	// Leaving are other nodes that may still be members. They keep their replicas until the group settles.
	Leaving []int32
	// Since is the version of the state in which the set of Replicas last changed.
	Since uint64
	// Pinned replicas were chosen by a user, and balancing leaves them alone.
	Pinned bool

	// Life counts the tries to found the group. Replicas of different lives never talk.
	Life uint32
	// Founder is the one process that may start this life, which it does at FirstTerm.
	Founder   shadowindex.ID
	FirstTerm uint64
	// Founded is set once a majority of Replicas votes. The group serves nothing before.
	Founded bool
	// Lost means that an earlier life served and its replicas are gone, so this one starts from the bucket.
	Lost bool
}

// Holds reports whether a node should keep a replica.
func (g Group) Holds(node int32) bool {
	return slices.Contains(g.Replicas, node) || slices.Contains(g.Leaving, node)
}

// Changing reports whether the group's members are not yet those of Replicas.
func (g Group) Changing() bool {
	return len(g.Leaving) > 0 || !slices.Equal(slices.Sorted(slices.Values(g.Replicas)), slices.Sorted(slices.Values(g.Settled)))
}

// Layout is the part of the state that names nodes. A restore does not bring it back.
type Layout struct {
	// Level is the protocol and format level that every node can work at.
	Level uint32
	// Founders is how many nodes must join before there are shards. It is 0 once they have.
	Founders int32
	Nodes    map[int32]Node
	// Groups has each shard that has been given nodes, and the controller's voters under CatalogChain.
	Groups map[shadowindex.ChainID]Group
	// Throttles are as a node's, for all nodes.
	Throttles map[string]string
}

// NodeIDs lists the nodes in order.
func (l Layout) NodeIDs() []int32 { return slices.Sorted(maps.Keys(l.Nodes)) }

// Addresses gives each node's RPC address.
func (l Layout) Addresses() map[int32]string {
	addresses := make(map[int32]string, len(l.Nodes))
	for id, n := range l.Nodes {
		addresses[id] = n.RPC
	}
	return addresses
}

// Staying lists, in order, the nodes that are not leaving.
func (l Layout) Staying() []int32 {
	return slices.DeleteFunc(l.NodeIDs(), func(id int32) bool { return l.Nodes[id].State == Leaving })
}

// DefaultFactor is the replication factor of a topic that asks for none.
func (l Layout) DefaultFactor() int32 {
	if max(len(l.Staying()), int(l.Founders)) >= FullFactor {
		return FullFactor
	}
	return 1
}

// State is everything that the controller has decided. Its Version covers the layout too.
type State struct {
	shadowindex.Contents
	Layout
}

// Draft is a state being changed. The state that it was made from stays as it is.
type Draft struct {
	State
	// own holds the topics that have been copied.
	own map[shadowindex.ID]*shadowindex.Topic
}

// Draft starts a change.
func (s State) Draft() *Draft {
	d := &Draft{State{s.Clone(), s.Layout}, map[shadowindex.ID]*shadowindex.Topic{}}
	d.Nodes, d.Groups = map[int32]Node{}, map[shadowindex.ChainID]Group{}
	maps.Copy(d.Nodes, s.Nodes)
	maps.Copy(d.Groups, s.Groups)
	return d
}

// Topic returns a topic whose partitions may be changed.
func (d *Draft) Topic(id shadowindex.ID) *shadowindex.Topic {
	if d.own[id] != d.Topics[id] {
		t := *d.Topics[id]
		t.Partitions = slices.Clone(t.Partitions)
		d.own[id], d.Topics[id] = &t, &t
	}
	return d.own[id]
}

// Move starts the hand-over of a partition, or with a shard of 0 calls it off.
func (d *Draft) Move(id shadowindex.PartitionID, to shadowindex.ChainID) {
	d.Topic(id.Topic).Partitions[id.Number].To = to
}

// AddShard makes a shard.
func (d *Draft) AddShard(spec shadowindex.ShardSpec, replicas []int32, pinned bool) shadowindex.ChainID {
	d.LastShard++
	d.Shards[d.LastShard], d.Groups[d.LastShard] = spec, Group{Replicas: replicas, Pinned: pinned}
	return d.LastShard
}

// RemoveShard removes a shard that no placement names.
func (d *Draft) RemoveShard(id shadowindex.ChainID) {
	delete(d.Shards, id)
	delete(d.Groups, id)
}

// SetReplicas changes a group's nodes, or only their order.
func (d *Draft) SetReplicas(id shadowindex.ChainID, replicas []int32) {
	g := d.Groups[id]
	g.Leaving = slices.DeleteFunc(slices.Concat(g.Leaving, g.Replicas), func(node int32) bool { return slices.Contains(replicas, node) })
	g.Replicas = replicas
	d.Groups[id] = g
}
