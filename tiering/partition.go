// Package tiering reads an offset or a time wherever it lives: in the hot tier, the cache or the bucket.
// It also loads a bucket's index, to follow another cluster or to restore one. It never writes to a bucket.
//
// The caches hold bytes that nobody has checked. Every use of them is checked against the index, and what fails is
// read again from the bucket.
//
// Reads run on their callers' goroutines. Downloads, and the one goroutine that writes and expires the caches,
// belong to the Reader and end with its Close.
package tiering

import (
	"context"
	"io"
	"sort"

	"shadowlog/internal/hot"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

// Partition is a partition at one instant. It shares its slices with the live state and must not change them.
// The hot tier and the bucket overlap, and together hold every offset. On a read replica Hot is empty.
type Partition struct {
	ID shadowindex.PartitionID
	// The partition holds offsets [Start, End).
	Start, End int64
	// Epoch is the current leader epoch, which may have no records yet.
	Epoch  int32
	Epochs shadowindex.Epochs

	// Unstable counts the last offsets, from the first of an open transaction on.
	Unstable int64
	// Aborted lists the aborted transactions that the index does not have yet.
	Aborted []shadowindex.Aborted

	Hot []hot.Batch
	Log hot.Log

	shadowindex.Index
	// Archived is the first offset that is not in the bucket.
	Archived int64
	Store    remote.Store
	// Copies, unless nil, is asked before Store.
	Copies Copies
	// Cluster is the one that wrote the bucket. It keeps the objects of two clusters apart in the caches.
	Cluster shadowindex.ID
	// Again gives a fresh view, for when an object has been deleted since this one was taken. It may be nil.
	Again func(context.Context, shadowindex.PartitionID) (Partition, bool)
}

// Copies has a bucket's objects somewhere nearer.
type Copies interface {
	// Range is remote.Store's. It may first have to make the copy, or read the bucket instead.
	Range(ctx context.Context, o shadowindex.Object, off, n int64) (io.ReadCloser, error)
}

// Stable is the offset below which every transaction has ended.
func (p *Partition) Stable() int64 { return p.End - p.Unstable }

// Visible is the end of the partition for a consumer that reads everything, or only what is committed.
func (p *Partition) Visible(committed bool) int64 {
	if committed {
		return p.Stable()
	}
	return p.End
}

// HotStart is the first offset on local disk.
func (p *Partition) HotStart() int64 {
	if len(p.Hot) == 0 {
		return p.End
	}
	return max(p.Hot[0].Offset, p.Start)
}

// ArchivedEnd is the first offset of the partition that is not in the bucket.
func (p *Partition) ArchivedEnd() int64 { return max(p.Archived, p.Start) }

// EpochAt is the leader epoch of an offset. The end of the log belongs to the current one.
func (p *Partition) EpochAt(offset int64) int32 {
	if offset >= p.End {
		return p.Epoch
	}
	return p.Epochs.At(offset)
}

// EpochEnd answers OffsetForLeaderEpoch as Kafka does: the newest epoch up to the one asked for, and the offset
// after its last record. An epoch from the future gives -1 and -1.
func (p *Partition) EpochEnd(epoch int32) (found int32, end int64) {
	if epoch < 0 || epoch > p.Epoch {
		return -1, -1
	}
	after := sort.Search(len(p.Epochs), func(i int) bool { return p.Epochs[i].Epoch > epoch })
	found, end = epoch, p.End
	if after > 0 && epoch != p.Epoch {
		found = p.Epochs[after-1].Epoch
	}
	if after < len(p.Epochs) {
		end = p.Epochs[after].Start
	}
	return found, end
}

// MaxTime is the largest timestamp that is stored, or -1. Its record may lie below Start.
func (p *Partition) MaxTime() int64 {
	latest := max(-1, p.Summary().MaxTime)
	for i := range p.Hot {
		latest = max(latest, p.Hot[i].MaxTime)
	}
	return latest
}

// Request asks for whole batches, from the one that holds Offset.
type Request struct {
	Offset   int64
	MaxBytes int
	// AtLeastOne allows a first batch above MaxBytes, and a wait for memory. A caller sets it only while it holds
	// no other records, so that two callers cannot wait for each other.
	AtLeastOne bool
	// Committed stops at the stable offset, and asks for the aborted transactions.
	Committed bool
}

func (r Request) fits(have, more int) bool {
	return have+more <= r.MaxBytes || have == 0 && r.AtLeastOne
}

// HotBytesFrom counts the bytes from an offset in the hot tier up to another, or up to a limit.
func (p *Partition) HotBytesFrom(offset, end int64, limit int) (size int) {
	if offset >= end {
		return 0 // as for most partitions of a waiting fetch, which a search would make slow
	}
	for _, b := range p.hotFrom(offset) {
		if b.Offset >= end {
			break
		}
		if size += int(b.Size); size >= limit {
			return limit
		}
	}
	return size
}

// ColdSize is the most that a request below HotStart can get within its MaxBytes.
func (p *Partition) ColdSize(req Request) (size int) {
	limit := max(0, req.MaxBytes)
	if p.Root != nil && p.Root.End > req.Offset {
		size = int(min(p.Root.Bytes, int64(limit)))
	}
	first := sort.Search(len(p.Extents), func(i int) bool { return p.Extents[i].End > req.Offset })
	for i := first; i < len(p.Extents) && size < limit; i++ {
		size += int(p.Extents[i].Size)
	}
	return min(size, limit)
}

func (p *Partition) hotFrom(offset int64) []hot.Batch {
	return p.Hot[sort.Search(len(p.Hot), func(i int) bool { return p.Hot[i].End() > offset }):]
}

func (p *Partition) hotBatches(req Request) (batches []hot.Batch, size int) {
	batches = p.hotFrom(req.Offset)
	n := 0
	for ; n < len(batches) && req.fits(size, int(batches[n].Size)); n++ {
		size += int(batches[n].Size)
	}
	return batches[:n], size
}

// upTo returns the view without what was written from an offset on.
func (p *Partition) upTo(end int64) *Partition {
	cut := *p
	cut.End, cut.Hot = min(p.End, end), p.Hot[:len(p.Hot)-len(p.hotFrom(end))]
	cut.Unstable = max(0, cut.End-p.Stable())
	return &cut
}
