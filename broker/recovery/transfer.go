package recovery

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"shadowlog/archiver"
	"shadowlog/remote"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

// Transfer writes topics of one bucket into another cluster's.
type Transfer struct {
	from remote.Store
	tiering.Cut

	transplant *archiver.Transplant
	to         remote.Store
	// report is told the bytes done and the bytes to do, one call at a time.
	report      func(done, total int64)
	mu          sync.Mutex
	done, total int64
}

// NewTransfer writes nothing yet.
func NewTransfer(from remote.Store, cut tiering.Cut, to remote.Store, report func(done, total int64)) *Transfer {
	return &Transfer{from: from, Cut: cut, to: to, report: report}
}

func (t *Transfer) count(bytes int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.done += bytes
	t.report(t.done, t.total)
}

// Undo deletes what has been written. Nothing may refer to it.
func (t *Transfer) Undo(ctx context.Context) error {
	if t.transplant == nil {
		return nil
	}
	return t.transplant.Undo(ctx)
}

// Partitions writes the topics that it is given, each under the ID that is its key, and returns their partitions.
// Those have no open transaction, and know no producer, since producer IDs mean nothing in another cluster.
func (t *Transfer) Partitions(ctx context.Context, topics map[shadowindex.ID]*shadowindex.Topic, incarnation uint32, settleSize int64) (map[shadowindex.PartitionID]*shadowindex.Partition, error) {
	sources := map[shadowindex.PartitionID]*shadowindex.Partition{}
	for as, topic := range topics {
		for number := range int32(len(topic.Partitions)) {
			p, _, _ := t.Catalog.Locate(t.Shards, shadowindex.PartitionID{Topic: topic.ID, Number: number})
			if p == nil {
				return nil, fmt.Errorf("topic %q has not reached its bucket's index yet: try again", topic.Name)
			}
			sources[shadowindex.PartitionID{Topic: as, Number: number}], t.total = p, t.total+p.Summary().Bytes
		}
	}
	t.count(0)
	name := shadowindex.SegmentID{Incarnation: incarnation, Shard: 1, Attempt: rand.Uint64()}
	t.transplant = archiver.NewTransplant(t.from, t.to, tiering.Pages(ctx, t.from), name, settleSize, t.count)
	written := make(map[shadowindex.PartitionID]*shadowindex.Partition, len(sources))
	work, ctx := errgroup.WithContext(ctx)
	work.SetLimit(parallelism)
	for id, p := range sources {
		into := &shadowindex.Partition{}
		written[id] = into
		work.Go(func() error { return t.partition(ctx, id, p, into) })
	}
	return written, work.Wait()
}

func (t *Transfer) partition(ctx context.Context, id shadowindex.PartitionID, p, into *shadowindex.Partition) error {
	markers := newAddition(id, p, p.Epochs.Last(), time.Now().UnixMilli())
	markers.abortAll()
	x, err := t.transplant.Index(ctx, id, p, markers.data)
	x.Aborts.Recent = slices.Concat(x.Aborts.Recent, markers.Aborted)
	*into = shadowindex.Partition{Start: p.Start, End: markers.End, Epochs: p.Epochs, UntimedAt: p.UntimedAt, Index: x, Chores: p.Chores}
	return err
}

// Import writes the object that a running cluster starts a topic from, and returns the partitions' highest leader
// epoch. Producers below forgottenBelow may have written to an earlier topic of the name.
func Import(ctx context.Context, store remote.Store, t *shadowindex.Topic, partitions map[shadowindex.PartitionID]*shadowindex.Partition, forgottenBelow int64) (lastEpoch int32, _ error) {
	var changes []shadowindex.Change
	for id, p := range partitions {
		p.Generation, p.ForgottenBelow, lastEpoch = t.FirstGeneration(id.Number), forgottenBelow, max(lastEpoch, p.Epochs.Last())
		changes = append(changes, p.AsChange(id))
	}
	first := shadowindex.NewShard(0)
	if err := advance(first, changes, time.Now().UnixMilli()); err != nil {
		return 0, err
	}
	return lastEpoch, archiver.Put(ctx, store, map[string][]byte{t.ImportKey(): first.Checkpoint()})
}
