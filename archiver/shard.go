package archiver

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"golang.org/x/sync/errgroup"

	"shadowlog/internal/buffer"
	"shadowlog/internal/hot"
	"shadowlog/shadowindex"
)

const (
	// One connection is slower than a disk, so several seals upload at once. They are published in order.
	maxSealsInFlight = 4
)

// Seal fixes what one manifest holds. It is never changed in place.
type Seal struct {
	// Number is the manifest's number, and Time the leader's clock at the seal, in Unix milliseconds.
	Number uint64
	Time   int64
	// Delta lacks the new extents. Its Garbage lists the segments that earlier attempts meant to upload.
	Delta shadowindex.Delta
	// Batches holds the new batches of each of Delta.Changes.
	Batches [][]hot.Batch
}

// Shard is what the archiver needs of a shard.
type Shard interface {
	Chain
	hot.Log
	// SealAfter returns the oldest unarchived seal with a higher number.
	SealAfter(number uint64) (Seal, bool)
	// Intend commits that these segments may come to exist for a seal.
	Intend(ctx context.Context, seal uint64, segments []shadowindex.SegmentID) error
}

// RunShard archives a shard's seals until ctx ends or a step fails. awaitCatalog blocks until a version of the
// catalog is published: records of a topic that a restore would not know must not count as archived.
func (a *Archiver) RunShard(ctx context.Context, s Shard, awaitCatalog func(ctx context.Context, version uint64) error) error {
	p := publisher{Archiver: a, chain: s}
	if err := p.resume(ctx); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	uploads := make(chan *upload, maxSealsInFlight-1)
	group.Go(func() error {
		defer close(uploads)
		return a.startUploads(ctx, s, group, uploads)
	})
	group.Go(func() error {
		for u := range uploads {
			select {
			case <-u.done:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
			if err := awaitCatalog(ctx, u.Delta.CatalogVersion); err != nil {
				return err
			}
			head := s.Head()
			if head.Number+1 != u.Number {
				return fmt.Errorf("%w: another leader archived seal %d", shadowindex.ErrStale, u.Number)
			}
			if err := p.publish(ctx, u.Delta.Manifest(head, u.Time)); err != nil {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}

func (a *Archiver) startUploads(ctx context.Context, s Shard, group *errgroup.Group, uploads chan<- *upload) error {
	for after := uint64(0); ; {
		var seal Seal
		if err := s.Changed().Until(ctx, func() (found bool) { seal, found = s.SealAfter(after); return found }); err != nil {
			return err
		}
		after = seal.Number
		u := planUpload(seal, a.opts.Upkeep.SettleSize, shadowindex.SegmentID{Incarnation: a.opts.Incarnation, Shard: s.Head().Chain, Attempt: rand.Uint64()})
		select {
		case uploads <- u:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		memory := min(int64(u.memory), a.opts.Memory)
		if err := a.memory.Acquire(ctx, memory); err != nil {
			return err
		}
		group.Go(func() error {
			defer a.memory.Release(memory)
			err := a.upload(ctx, s, u)
			if err == nil {
				close(u.done)
			}
			return err
		})
	}
}

// upload is one attempt to put a seal's batches in the bucket. When done is closed, Delta has its extents.
type upload struct {
	Seal
	segments []segmentPlan
	// room is what all segments take in memory. A streamed upload needs less.
	room, memory int
	streamed     bool
	done         chan struct{}
}

type segmentPlan struct {
	id      shadowindex.SegmentID
	runs    []shadowindex.Run
	changes []int // of each run, in Delta.Changes
	// Its part of the upload's buffer, aligned so that a store can write it with direct I/O.
	from, to int
}

func planUpload(seal Seal, settleSize int64, id shadowindex.SegmentID) *upload {
	u := &upload{Seal: seal, done: make(chan struct{})}
	u.Delta.Changes = slices.Clone(u.Delta.Changes)
	var shared segmentPlan
	count, largest := 0, 0
	for i, batches := range seal.Batches {
		if len(batches) == 0 {
			continue
		}
		count += len(batches)
		for _, b := range batches {
			largest = max(largest, int(b.Size))
		}
		switch run := (shadowindex.Run{Partition: u.Delta.Changes[i].ID, Size: hot.Size(batches), Offset: batches[0].Offset}); {
		case int64(run.Size) >= settleSize:
			u.segments = append(u.segments, segmentPlan{id: shadowindex.SegmentID{Level: shadowindex.Settled}, runs: []shadowindex.Run{run}, changes: []int{i}})
		default:
			shared.runs, shared.changes = append(shared.runs, run), append(shared.changes, i)
		}
	}
	if len(shared.runs) > 0 {
		u.segments = append(u.segments, shared)
	}
	for i := range u.segments {
		plan := &u.segments[i]
		id.Part, id.Level = uint32(i), plan.id.Level
		plan.id, plan.from, plan.to = id, u.room, u.room+buffer.RoundUp(shadowindex.SegmentRoom(plan.runs))
		u.room = plan.to
	}
	u.memory = len(u.segments) * (streamMemory + 2*max(0, largest-streamWindow))
	if u.streamed = u.memory < u.room && u.room >= count*StreamedBatch; !u.streamed {
		u.memory = u.room
	}
	return u
}

func (a *Archiver) upload(ctx context.Context, s Shard, u *upload) error {
	if len(u.segments) == 0 {
		return nil
	}
	ids := make([]shadowindex.SegmentID, len(u.segments))
	for i, plan := range u.segments {
		ids[i] = plan.id
	}
	if err := s.Intend(ctx, u.Number, ids); err != nil {
		return err
	}
	if u.streamed {
		puts, ctx := errgroup.WithContext(ctx)
		for i := range u.segments {
			puts.Go(func() error {
				extents, err := a.stream(ctx, s, u, &u.segments[i])
				if err == nil {
					u.place(&u.segments[i], extents)
				}
				return err
			})
		}
		return puts.Wait()
	}
	buf := buffer.Get(u.room)
	defer buf.Release()
	segments, err := u.build(s, buf.B)
	if err != nil {
		return u.unreadable(s, err)
	}
	var puts errgroup.Group
	for i, segment := range segments {
		puts.Go(func() error { return a.createUnique(ctx, ids[i].Key(), segment) })
	}
	return puts.Wait()
}

// unreadable explains a failure to read the seal's batches, and passes nil through.
func (u *upload) unreadable(s Shard, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, hot.ErrGone) && s.Head().Number >= u.Number:
		return fmt.Errorf("%w: another leader archived seal %d", shadowindex.ErrStale, u.Number)
	}
	return fmt.Errorf("%w: %w", ErrUnreadable, err)
}

// place gives a segment's extents to their partitions.
func (u *upload) place(plan *segmentPlan, extents []shadowindex.Extent) {
	for i, change := range plan.changes {
		c := &u.Delta.Changes[change]
		c.Extents = slices.Concat(c.Extents, extents[i:i+1])
	}
}

// build reads the log once, in its own order, and scatters each batch to its place in its segment.
func (u *upload) build(log hot.Log, buf []byte) ([][]byte, error) {
	var runs []hot.Run
	for _, plan := range u.segments {
		pos := plan.from + shadowindex.SegmentHeaderSize
		for i, run := range plan.runs {
			runs = append(runs, hot.Run{Batches: u.Batches[plan.changes[i]], Dst: buf[pos:][:run.Size]})
			pos += run.Size
		}
	}
	if err := hot.Load(log, runs...); err != nil {
		return nil, err
	}
	segments := make([][]byte, len(u.segments))
	for i, plan := range u.segments {
		segment, extents, err := shadowindex.FinishSegment(plan.id, buf[plan.from:plan.to:plan.to], plan.runs)
		if err != nil {
			return nil, err
		}
		segments[i] = segment
		u.place(&plan, extents)
	}
	return segments, nil
}
