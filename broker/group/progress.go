package group

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker/coordinator"
	"shadowlog/shadowindex"
)

// ErrOvertaken means that a transform's offset is not what its commit rests on.
var ErrOvertaken = refuse(kerr.IllegalGeneration, "another node has moved the transform on, or is about to")

// From is the metadata of a transform's commit. It says which offset the commit replaces, or -1 for none.
func From(topic shadowindex.ID, offset int64) string { return fmt.Sprint(topic, " from ", offset) }

// advance is Commit for a transform, as a compare-and-swap. Of the transactions that rest on one offset, at most one can
// commit. So any number of nodes may take themselves for a partition's leader, and none need be fenced.
func (c *Coordinator) advance(ctx context.Context, id string, by Committer, offsets []Offset) error {
	// A node that has not heard of a transform's deletion would find no offsets, and write everything again.
	if !c.catalog.Topics().Transforms.Uses(id) {
		return ErrOvertaken
	}
	if c.advancing.Acquire(ctx, 1) != nil {
		return coordinator.ErrMoved
	}
	defer c.advancing.Release(1)
	table := c.journal.Table()
	pending := pendingOf(table, id)
	for _, o := range offsets {
		key, now := offsetKey(id, &o), int64(-1)
		if s, err := decodeOffset(key, table.Get(key)); err == nil && s.PartitionID == o.PartitionID {
			now = s.Offset.Offset
		}
		if o.Err != nil || pending[string(key)] || o.Metadata != From(o.PartitionID.Topic, now) {
			return ErrOvertaken
		}
	}
	// The next must find this write in the table, whatever becomes of the request.
	return c.commit(context.WithoutCancel(ctx), id, by, offsets)
}
