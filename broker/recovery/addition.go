package recovery

import (
	"math"
	"slices"

	"shadowlog/internal/batch"
	"shadowlog/shadowindex"
)

// A group's offset has at most 4 KiB of metadata, so a batch of this many stays near 1 MiB.
const pairsPerBatch = 200

// addition is batches for the end of a partition that no shard serves, and the change that they make to it.
type addition struct {
	shadowindex.Change
	data []byte

	to    *shadowindex.Partition
	epoch int32
	now   int64
}

func newAddition(id shadowindex.PartitionID, to *shadowindex.Partition, epoch int32, now int64) *addition {
	change := shadowindex.Change{ID: id, Generation: to.Generation, Start: to.Start, End: to.End, ForgottenBelow: to.ForgottenBelow, UntimedAt: to.UntimedAt}
	return &addition{Change: change, to: to, epoch: epoch, now: now}
}

func (a *addition) append(b batch.Batch) {
	if len(a.data) == 0 && a.epoch != a.to.Epochs.Last() {
		a.Epochs = shadowindex.Epochs{{Epoch: a.epoch, Start: a.End}}
	}
	b.Stamp(a.End, a.epoch)
	a.data, a.End = append(a.data, b...), b.EndOffset()
}

// abortAll ends each open transaction with a marker that also fences its producer.
func (a *addition) abortAll() {
	for _, open := range a.to.Open {
		was := a.to.Producers[open.Producer]
		fenced := shadowindex.Producer{ID: open.Producer, Epoch: min(was.Epoch, math.MaxInt16-1) + 1, Time: a.now, Decision: was.Decision}
		a.Producers = append(a.Producers, fenced)
		a.Aborted = append(a.Aborted, shadowindex.Aborted{Producer: open.Producer, First: open.First, Marker: a.End})
		a.append(batch.Marker{Producer: batch.Producer{ID: fenced.ID, Epoch: fenced.Epoch}, CoordinatorEpoch: was.Decision.Epoch}.Batch(a.now))
		for key := range a.to.Table.WrittenBy(open.Producer) {
			a.Rows = append(a.Rows, shadowindex.RowChange{Key: shadowindex.PendingKey(open.Producer, key)})
		}
	}
}

// write adds a coordinator's records.
func (a *addition) write(pairs []batch.Pair) {
	for chunk := range slices.Chunk(pairs, pairsPerBatch) {
		for i, pair := range chunk {
			a.Rows = append(a.Rows, shadowindex.RowChange{Key: shadowindex.CommittedKey(pair.Key), Row: shadowindex.Row{Value: pair.Value, Offset: a.End + int64(i)}})
		}
		a.append(batch.Build(batch.NoProducer, a.now, chunk))
	}
}

// pack makes one segment of one shard's additions, and returns their changes with its extents.
func pack(id shadowindex.SegmentID, additions []addition) (segment []byte, changes []shadowindex.Change, _ error) {
	slices.SortFunc(additions, func(a, b addition) int { return a.ID.Compare(b.ID) })
	runs := make([]shadowindex.Run, len(additions))
	for i, a := range additions {
		runs[i] = shadowindex.Run{Partition: a.ID, Size: len(a.data), Offset: a.to.End}
	}
	buf, pos := make([]byte, shadowindex.SegmentRoom(runs)), shadowindex.SegmentHeaderSize
	for _, a := range additions {
		pos += copy(buf[pos:], a.data)
	}
	segment, extents, err := shadowindex.FinishSegment(id, buf, runs)
	for i := range extents {
		changes = append(changes, additions[i].Change)
		changes[i].Extents = extents[i : i+1]
	}
	return segment, changes, err
}
