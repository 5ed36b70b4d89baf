package cluster

import (
	"time"

	"shadowlog/shadowindex"
)

// Status is what a node tells the others about itself. It is never changed once it is sent.
type Status struct {
	// Sequence orders the statuses of one process.
	Sequence uint64
	// Version is the state that the node had seen before it looked at its replicas.
	Version uint64
	// Ready is set once the node serves clients, and Stopping when it is about to exit.
	Ready, Stopping bool
	// Full means that its disk is down to its reserve.
	Full     bool
	Replicas map[shadowindex.ChainID]Replica
}

// Replica is a node's part in a group.
type Replica struct {
	Life uint32
	// ID is its name in Raft. A replica that has lost its files has a new one.
	ID uint64
	// Blank replicas hold nothing.
	Blank bool
	// Lead is set while the replica leads and serves.
	Lead *Lead
}

// Lead is a leader's announcement.
type Lead struct {
	Term uint64
	// Version is the state that the shard's partitions match.
	Version uint64
	// Empty means that it holds no partition, and has published that.
	Empty bool
	// Seal is the manifest that will hold all that is committed, and Records the shard's count of them then.
	Seal, Records uint64
	// InSync lists the voters that keep up, the leader included.
	InSync []int32
	// Rate is the bytes produced and fetched each second, averaged over about ten.
	Rate int64
	// Busiest lists up to MaxBusiest partitions by their part of Rate, highest first.
	Busiest []PartitionRate
}

// MaxBusiest bounds Lead.Busiest.
const MaxBusiest = 128

// PartitionRate is one partition's bytes a second.
type PartitionRate struct {
	ID   shadowindex.PartitionID
	Rate int64
}

// Health is what one node has heard from all, at one instant. It is never changed.
type Health struct {
	Nodes  map[int32]NodeHealth
	Shards map[shadowindex.ChainID]ShardHealth
}

// NodeHealth is a node's last status.
type NodeHealth struct {
	Status
	Disk, Run shadowindex.ID
	// Up means that the status is recent.
	Up bool
	// Since is when Up last changed, or when the observer first looked for the node.
	Since time.Time
}

// NoLeader is the leader of a shard that has none.
const NoLeader = -1

// ShardHealth is the announcement with the highest term. It outlasts its leader, since epochs must not go back.
type ShardHealth struct {
	Lead
	Leader int32
}

// Shard returns what is known of a shard, which may be nothing.
func (h *Health) Shard(id shadowindex.ChainID) ShardHealth {
	if s, ok := h.Shards[id]; ok {
		return s
	}
	return ShardHealth{Leader: NoLeader}
}

// MayLead reports whether a node should be given leadership now.
func (h *Health) MayLead(n Node) bool {
	heard := h.Nodes[n.ID]
	return n.State == Active && heard.Up && heard.Ready && !heard.Stopping && !heard.Full
}
