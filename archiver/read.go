package archiver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"shadowlog/internal/buffer"
	"shadowlog/internal/codec"
	"shadowlog/internal/hot"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

const (
	maxParallelRequests = 16
	// Extents this close are read with one request.
	maxJoinGap = 1 << 20
	// Options.Loads counts loads of fullLoad bytes, and a smaller one takes some of such a load's parts.
	fullLoad    = 32 << 20
	partsOfLoad = 8
)

// errWorkAround ends a step that has met damage. The next plan leaves that out.
var errWorkAround = errors.New("an object cannot be read")

// wanted is an extent, and the room for its bytes.
type wanted struct {
	located
	dst []byte
}

func byPlace(a, b wanted) int { return cmp.Or(a.Segment.Compare(b.Segment), cmp.Compare(a.Pos, b.Pos)) }

// isLost tells an object that will not come right by itself from a bucket that is down.
func isLost(err error) bool {
	return errors.Is(err, remote.ErrNotFound) || errors.Is(err, remote.ErrArchived) || errors.Is(err, codec.ErrDamaged)
}

// load is the verified batches of some pieces. They lie in room as they would in one segment.
type load struct {
	data    [][]byte
	room    []byte
	release func()
}

// read waits for its turn, since a node has memory for only a few loads.
func (k *keeper) read(ctx context.Context, pieces []*piece) (*load, error) {
	var total int64
	runs := make([]shadowindex.Run, len(pieces))
	for i, c := range pieces {
		runs[i].Size = int(sizeOf(c.inputs))
		total += sizeOf(c.inputs)
	}
	// Small loads spend their time waiting for the bucket and for Raft, so several share one place.
	weight := min(total*partsOfLoad/fullLoad+1, partsOfLoad)
	if err := k.loading.Acquire(ctx, weight); err != nil {
		return nil, err
	}
	buf := buffer.Get(shadowindex.SegmentRoom(runs))
	l := &load{room: buf.B, release: func() { buf.Release(); k.loading.Release(weight) }}
	var all []wanted
	rest := buf.B[shadowindex.SegmentHeaderSize:]
	for _, c := range pieces {
		l.data = append(l.data, rest[:sizeOf(c.inputs)])
		for _, e := range c.inputs {
			all, rest = append(all, wanted{located{c.of.id, e}, rest[:e.Size]}), rest[e.Size:]
		}
	}
	slices.SortFunc(all, byPlace)
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(maxParallelRequests)
	for len(all) > 0 {
		n := 1
		for n < len(all) && all[n].Segment == all[0].Segment && all[n].Pos-all[n-1].Pos-all[n-1].Size <= maxJoinGap {
			n++
		}
		neighbours := all[:n]
		all = all[n:]
		reads.Go(func() error { return k.readNeighbours(ctx, neighbours) })
	}
	if err := reads.Wait(); err != nil {
		l.release()
		return nil, err
	}
	return l, nil
}

func (k *keeper) readNeighbours(ctx context.Context, extents []wanted) (failure error) {
	err := k.download(ctx, extents)
	if err != nil && !isLost(err) {
		return err
	}
	for _, w := range extents {
		problem := err
		// A cut object still has its first extents.
		if problem != nil && len(extents) > 1 && !errors.Is(err, remote.ErrNotFound) {
			if problem = k.download(ctx, []wanted{w}); problem != nil && !isLost(problem) {
				return problem
			}
		}
		if problem == nil {
			problem = w.Verify(w.dst)
		}
		if problem != nil && !k.readHot(w, problem) {
			failure = k.workAround(w.located, problem)
		} else {
			k.noteDamage(spot{w.Segment, w.Pos}, nil)
		}
	}
	return failure
}

func (k *keeper) download(ctx context.Context, extents []wanted) error {
	first, last := extents[0], extents[len(extents)-1]
	pos, size := first.Pos, last.Pos+last.Size-first.Pos
	ctx, cancel := remote.WithDeadline(ctx, size)
	defer cancel()
	body, err := k.opts.Store.Range(ctx, first.Segment.Key(), pos, size)
	if err != nil {
		return err
	}
	defer body.Close()
	for _, w := range extents {
		if _, err := io.CopyN(io.Discard, body, w.Pos-pos); err != nil {
			return err
		}
		if _, err := io.ReadFull(body, w.dst); err != nil {
			return err
		}
		pos = w.Pos + w.Size
	}
	return nil
}

// readHot reports whether the hot tier still has the very bytes that the bucket should have.
func (k *keeper) readHot(w wanted, problem error) bool {
	batches := k.shard.HotBatches(w.id, w.Offset, w.End)
	if int64(hot.Size(batches)) != w.Size || hot.Load(k.shard, hot.Run{Batches: batches, Dst: w.dst}) != nil || w.Verify(w.dst) != nil {
		return false
	}
	k.Repaired.Add(1)
	k.opts.Logger.Warn("an object is damaged or missing, and is being written again from the hot tier", "error", w.explain(problem))
	return true
}

func (l located) explain(err error) error {
	return fmt.Errorf("offsets %d to %d of partition %s, in %s: %w", l.Offset, l.End-1, l.id, l.Segment.Key(), err)
}

// workAround notes an extent that cannot be read.
func (k *keeper) workAround(l located, problem error) error {
	k.noteDamage(spot{l.Segment, l.Pos}, l.explain(problem))
	return errWorkAround
}

// noteDamage takes nil for an object that is whole again.
func (k *keeper) noteDamage(at spot, problem error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch _, was := k.damaged[at]; {
	case problem != nil:
		if k.damaged[at] = time.Now(); !was {
			k.Damaged.Add(1)
			k.opts.Logger.Error("an object cannot be read, and the hot tier cannot replace it: put it back", "error", problem)
		}
	case was:
		delete(k.damaged, at)
		k.Damaged.Add(-1)
	}
}

// What could not be read is tried again after this many surveys, in case it has been put back.
const surveysPerRetry = 20

func (k *keeper) damageRetry() time.Duration { return surveysPerRetry * k.opts.Upkeep.SurveyEvery }

func (k *keeper) isDamaged(e shadowindex.Extent) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	at, marked := k.damaged[spot{e.Segment, e.Pos}]
	return marked && time.Since(at) < k.damageRetry()
}

// pageProblem lets a job pass over a partition whose tree cannot be read. It returns any other error.
func (k *keeper) pageProblem(id shadowindex.PartitionID, root *shadowindex.Page, err error) error {
	if !isLost(err) {
		return err
	}
	k.noteDamage(spot{object: root.ID}, fmt.Errorf("the index of partition %s: %w", id, err))
	return errWorkAround
}

func (k *keeper) hasDamagedPages(p *shadowindex.Partition) bool {
	return p.Root != nil && k.isDamaged(shadowindex.Extent{Segment: p.Root.ID})
}
