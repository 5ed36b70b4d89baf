// Package hot describes record batches that lie in a shard's Raft log, for the reader and the archiver.
package hot

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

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
	of    *Batch
}

// Log reads parts of entries.
type Log interface {
	// ReadParts fills parts, which must be in the order of the log.
	ReadParts(parts []Part) error
}

// Run is consecutive batches of one partition, and Size(Batches) bytes of room for them.
type Run struct {
	Batches []Batch
	Dst     []byte
}

// Load reads this much, then verifies it while it is still in the processor's cache.
const loadStep = 1 << 20

// Load fills the runs in one pass over the log. Each batch is verified, and stamped with its offset and epoch.
func Load(log Log, runs ...Run) error {
	count := 0
	for _, run := range runs {
		count += len(run.Batches)
	}
	parts := make([]Part, 0, count)
	for _, run := range runs {
		for i := range run.Batches {
			b := &run.Batches[i]
			parts, run.Dst = append(parts, Part{b.Index, b.Pos, run.Dst[:b.Size], b}), run.Dst[b.Size:]
		}
	}
	if len(runs) > 1 {
		slices.SortFunc(parts, func(a, b Part) int { return cmp.Or(cmp.Compare(a.Index, b.Index), cmp.Compare(a.Pos, b.Pos)) })
	}
	for len(parts) > 0 {
		n := 1
		for size := len(parts[0].Dst); n < len(parts) && size+len(parts[n].Dst) <= loadStep; n++ {
			size += len(parts[n].Dst)
		}
		if err := log.ReadParts(parts[:n]); err != nil {
			return err
		}
		for _, p := range parts[:n] {
			if err := batch.Batch(p.Dst).Verify(); err != nil {
				return fmt.Errorf("offsets %d to %d, in log entry %d, are damaged: %w", p.of.Offset, p.of.End()-1, p.Index, err)
			}
			batch.Batch(p.Dst).Stamp(p.of.Offset, p.of.Epoch)
		}
		parts = parts[n:]
	}
	return nil
}
