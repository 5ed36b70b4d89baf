package coordinator

import (
	"context"
	"fmt"
	"math"
	"unicode/utf16"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker/cluster"
	"shadowlog/broker/controller"
	"shadowlog/broker/directory"
	"shadowlog/broker/placement"
	"shadowlog/shadowindex"
)

// Partitions is how many each internal topic has, as in Kafka. It can never change, since keys hash to them.
const Partitions = 50

// Topic is an internal topic. It is created when a client first looks for a coordinator in it.
type Topic struct {
	ID   shadowindex.ID
	Name string
}

// The internal topics.
var (
	Offsets      = Topic{shadowindex.OffsetsTopic, "__consumer_offsets"}
	Transactions = Topic{shadowindex.TransactionsTopic, "__transaction_state"}
)

// PartitionOf hashes a key as Kafka does, with Java's String.hashCode.
func PartitionOf(key string) int32 {
	var hash int32
	for _, unit := range utf16.Encode([]rune(key)) {
		hash = 31*hash + int32(unit)
	}
	if hash == math.MinInt32 {
		return 0
	}
	return max(hash, -hash) % Partitions
}

// Create returns once the topic exists and has leaders, or ctx ends.
func (t Topic) Create(ctx context.Context, d *directory.Directory) error {
	if d.Topics().ByID[t.ID] != nil {
		return nil
	}
	spec := controller.Spec{ID: t.ID, Name: t.Name, Configs: map[string]string{"cleanup.policy": "compact"}, Request: placement.Request{Count: Partitions}}
	if err := d.Controller.CreateTopics(ctx, []controller.Spec{spec}, false)[0]; err != nil {
		return fmt.Errorf("%w: cannot create %s: %w", kerr.CoordinatorNotAvailable, t.Name, err)
	}
	_ = d.AwaitServing(ctx, []shadowindex.ID{t.ID}) // Locate says if there is no leader yet
	return nil
}

// Locate returns the node that coordinates a key.
func (t Topic) Locate(d *directory.Directory, key string) (cluster.Node, error) {
	number := PartitionOf(key)
	if place, exists := d.Topics().ByID[t.ID].Place(number); exists {
		if nodes := d.Map(); nodes.Route(place).Leader != cluster.NoLeader {
			return nodes.Nodes[nodes.Route(place).Leader], nil
		}
	}
	return cluster.Node{}, fmt.Errorf("%w: partition %d of %s has no leader yet", kerr.CoordinatorNotAvailable, number, t.Name)
}
