// Package hot describes record batches that lie in a shard's Raft log, for the reader and the archiver.
package hot

import (
	"errors"
	"fmt"

	"shadowlog/internal/batch"
)

// ErrGone means that the log has dropped the entry, so its batches are in the bucket.
var ErrGone = errors.New("the entry has left the hot tier")

// Batch says where an accepted batch lies, and what it was given when it was applied.
type Batch struct {
	Offset  int64
	MaxTime int64
	Index   uint64 // of the Raft entry
	Pos     uint32 // in the entry's data
	Size    uint32
	Span    int32
	Epoch   int32
}

// End is the offset after the batch's last record.
func (b Batch) End() int64 { return b.Offset + int64(b.Span) }

// Size adds up the bytes of batches.
func Size(batches []Batch) (size int) {
	for i := range batches {
		size += int(batches[i].Size)
	}
	return size
}

// Part asks for len(Dst) bytes of an entry's data.
type Part struct {
	Index uint64
	Pos   uint32
	Dst   []byte
}

// Log reads parts of entries.
type Log interface {
	// ReadParts fills every part, and may reorder the slice.
	ReadParts(parts []Part) error
}

// Run is consecutive batches of one partition, and Size(Batches) bytes of room for them.
type Run struct {
	Batches []Batch
	Dst     []byte
}

// Load fills the runs in one pass over the log. Each batch is verified, and stamped with its offset and epoch.
func Load(log Log, runs ...Run) error {
	count := 0
	for _, run := range runs {
		count += len(run.Batches)
	}
	parts := make([]Part, 0, count)
	for _, run := range runs {
		for _, b := range run.Batches {
			parts = append(parts, Part{b.Index, b.Pos, run.Dst[:b.Size]})
			run.Dst = run.Dst[b.Size:]
		}
	}
	if err := log.ReadParts(parts); err != nil {
		return err
	}
	for _, run := range runs {
		for _, b := range run.Batches {
			data := batch.Batch(run.Dst[:b.Size])
			if err := data.Verify(); err != nil {
				return fmt.Errorf("offsets %d to %d, in log entry %d, are damaged: %w", b.Offset, b.End()-1, b.Index, err)
			}
			data.Stamp(b.Offset, b.Epoch)
			run.Dst = run.Dst[b.Size:]
		}
	}
	return nil
}
