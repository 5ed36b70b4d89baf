package cluster

import (
	"time"

	"shadowlog/broker/rpc"
)

// HoldLimit is the longest that a try at a restore point keeps commits waiting.
const HoldLimit = time.Second

// The calls that nodes make to each other, besides Raft's. The numbers are part of the protocol.
const (
	// MethodStatus carries a Status.
	MethodStatus rpc.Method = 32 + iota
	// MethodRequest is a request for the controller's leader, and MethodForward one for any node to pass on.
	MethodRequest
	MethodForward
	// MethodGive asks a shard for the partitions that it has handed over.
	MethodGive
	// MethodSeal asks a shard's leader to archive now, and MethodYield to make way for the preferred one.
	MethodSeal
	MethodYield
	// MethodAdmit asks a transaction's coordinator about partitions, and MethodMark their leader for its markers.
	MethodAdmit
	MethodMark
	// MethodHold stops a node's coordinators from committing transactions, until MethodRelease.
	MethodHold
	MethodRelease
	// MethodCut has a shard's leader seal for a restore point, and MethodPublished waits for that manifest.
	MethodCut
	MethodPublished
	// MethodHydrate asks for an origin's object to be copied into this cluster's bucket.
	MethodHydrate
	// MethodPromote is a step that a read replica's node takes towards becoming the origin.
	MethodPromote
	// MethodKafka carries a Kafka request that a node makes for one of its HTTP clients, or for itself.
	MethodKafka
	// MethodReport asks how a node is doing.
	MethodReport
	// MethodTransforms asks how a node's transforms are doing.
	MethodTransforms
)

// Levels are the protocol and format levels that this release can work at. What a level brings in is used only
// once Layout.Level has reached it.
var Levels = rpc.Levels{Oldest: 1, Newest: 1}
