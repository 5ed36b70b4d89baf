// Package placement decides which shard holds each partition and which nodes hold each shard. The controller's
// leader runs it on a draft and then commits the draft. Placer serves users' requests, Repair does what must be
// done, and Balancer does what is worth doing.
//
// It does no I/O, starts no goroutine and reads no clock. The same calls give the same drafts, whatever the order
// of maps. It keeps these invariants:
//
//   - A new replica never goes to a leaving node, and a shard loses replicas only at a user's request.
//   - A pinned shard changes nodes only at a user's request, or because one of them is leaving.
//   - A partition changes pools only at a user's request.
//   - A shard that a placement names is never removed, nor is a node that a group holds.
//   - Balancer never makes a change that Repair would undo.
package placement

import "errors"

// These errors are wrapped with the reason.
var (
	ErrFactor        = errors.New("invalid replication factor")
	ErrAssignment    = errors.New("invalid replica assignment")
	ErrTooManyShards = errors.New("too many shards")
	ErrNotReady      = errors.New("the cluster is still forming")
	ErrTooFewNodes   = errors.New("too few nodes")
)
