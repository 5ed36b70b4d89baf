package controller

import (
	"errors"
	"fmt"

	"shadowlog/broker/access"
	"shadowlog/broker/cluster"
	"shadowlog/broker/placement"
	"shadowlog/broker/raftgroup"
)

var (
	// ErrUnavailable means that no leader answered in time. The request may still take effect.
	ErrUnavailable = errors.New("the controller has no leader that this node can reach")
	// ErrTopicExists means that the name is taken.
	ErrTopicExists = errors.New("the topic already exists")
	// ErrTopicCollides means that the name differs from another only in dots and underscores, which Kafka forbids.
	ErrTopicCollides = errors.New("the name collides with that of topic")
	// ErrNoTopic means that there is no such topic or partition.
	ErrNoTopic = errors.New("the topic or partition does not exist")
	// ErrInline means that records from another bucket would get past the transform that guards a name.
	ErrInline = fmt.Errorf("%w: an inline transform guards the name", ErrTopicExists)
	// ErrTooManyPartitions means that the request would take the cluster past its limit.
	ErrTooManyPartitions = fmt.Errorf("a cluster holds at most %d partitions", cluster.MaxPartitions)
	// ErrTooManyFollows means the same of followed topics.
	ErrTooManyFollows = fmt.Errorf("a cluster follows at most %d single topics, from %d buckets", MaxFollows, MaxOrigins)
	// ErrPartitionCount means that a topic already has as many partitions as it was asked to grow to.
	ErrPartitionCount = errors.New("a topic's partition count can only rise")
	// ErrConfig means that a topic cannot have the settings that it was asked to.
	ErrConfig = errors.New("the settings are refused")
	// ErrChanged means that a change was made from a state that has changed since.
	ErrChanged = errors.New("another change came first: try again")
	// ErrTransform means that a transform does not fit in with the others.
	ErrTransform = errors.New("the transform is refused")
	// ErrNotMoving means that there is no reassignment to call off.
	ErrNotMoving = errors.New("the partition is not being reassigned")
	// ErrNotLost means that a shard may yet elect a leader from its own replicas.
	ErrNotLost = errors.New("a majority of the shard's replicas may still exist: bring their nodes back, with empty data directories if need be")
	// ErrNoNode means that the cluster has no node with the ID.
	ErrNoNode = errors.New("the cluster has no such node")
	// ErrRefused means that a node may not join, and that trying again will not help.
	ErrRefused = errors.New("the cluster refuses this node")
	// ErrDecommissioned means that the node has been removed from its cluster.
	ErrDecommissioned = errors.New("this node has been decommissioned")
)

// causes names the errors that keep their identity between nodes. The names are part of the protocol.
var causes = map[string]error{
	"unavailable": ErrUnavailable, "topic-exists": ErrTopicExists, "topic-collides": ErrTopicCollides, "no-topic": ErrNoTopic,
	"too-many-partitions": ErrTooManyPartitions, "partition-count": ErrPartitionCount, "not-moving": ErrNotMoving,
	"not-lost": ErrNotLost, "no-node": ErrNoNode, "refused": ErrRefused, "decommissioned": ErrDecommissioned, "config": ErrConfig,
	"disk-full": raftgroup.ErrDiskFull, "factor": placement.ErrFactor, "assignment": placement.ErrAssignment,
	"too-many-shards": placement.ErrTooManyShards, "not-ready": placement.ErrNotReady, "too-few-nodes": placement.ErrTooFewNodes,
	"too-many-follows": ErrTooManyFollows, "too-many-rules": access.ErrTooMany, "changed": ErrChanged, "transform": ErrTransform,
}

// failure is an error on its way between nodes.
type failure struct{ Cause, Message string }

func (f *failure) Error() string { return f.Message }

func (f *failure) Unwrap() error { return causes[f.Cause] }

// newFailure takes an error that it has no name for as one that another try may not get.
func newFailure(err error) *failure {
	if err == nil {
		return nil
	}
	for name, cause := range causes {
		if errors.Is(err, cause) {
			return &failure{name, err.Error()}
		}
	}
	return &failure{"unavailable", err.Error()}
}

func (f *failure) asError() error {
	if f == nil {
		return nil
	}
	return f
}
