package archiver

import (
	"context"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"shadowlog/internal/buffer"
	"shadowlog/internal/wake"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

// A request counts as at least this many bytes, so that the scrub's rate bounds its bill too.
const minScrubCharge = 1 << 20

// scrub reads everything that the index names, over and over, and has what is damaged written again.
func (k *keeper) scrub(ctx context.Context) error {
	for pause := k.opts.Upkeep.ScrubPause / 24; k.opts.Upkeep.ScrubRate > 0 && wake.Sleep(ctx, pause); pause = k.opts.Upkeep.ScrubPause {
		var ids []shadowindex.PartitionID
		k.shard.Inspect(func(s *shadowindex.Shard) { ids = slices.Collect(maps.Keys(s.Partitions)) })
		// Starting anywhere gives every record its turn, however often the leader changes.
		rand.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
		for _, id := range ids {
			if p, ok := k.partition(id, Free); ok && p.End > p.Start {
				middle := p.Start + rand.Int64N(p.End-p.Start)
				k.scrubRange(ctx, id, middle, p.End)
				k.scrubRange(ctx, id, p.Start, middle)
			}
		}
	}
	return nil
}

func (k *keeper) scrubRange(ctx context.Context, id shadowindex.PartitionID, offset, end int64) {
	// The index is looked up again for each leaf, since a pass can outlast the objects that an old one names.
	for offset < end && ctx.Err() == nil {
		p, ok := k.partition(id, Free)
		if !ok {
			return
		}
		var extents []shadowindex.Extent
		for e, err := range p.Seek(k.loader(ctx), offset, shadowindex.AnyTime) {
			if err != nil {
				_ = k.pageProblem(id, p.Root, err) // it is logged and counted, and the next pass tries again
				return
			}
			if extents = append(extents, e); len(extents) == shadowindex.LeafSize || e.End >= end {
				break
			}
		}
		if p.Root != nil {
			k.noteDamage(spot{object: p.Root.ID}, nil)
		}
		if len(extents) == 0 {
			return
		}
		for _, e := range extents {
			k.scrubExtent(ctx, located{id, e})
			offset = e.End
		}
	}
}

func (k *keeper) scrubExtent(ctx context.Context, l located) {
	if !k.awaitScrubTurn(ctx, max(l.Size, minScrubCharge)) || k.loading.Acquire(ctx, 1) != nil {
		return
	}
	buf := buffer.Get(int(max(l.Size, l.TableSize)))
	err := k.download(ctx, []wanted{{l, buf.B[:l.Size]}})
	if err == nil {
		err = l.Verify(buf.B[:l.Size])
	}
	if err == nil && l.TableSize > 0 {
		err = k.checkTable(ctx, l.Extent, buf.B[:l.TableSize])
	}
	buf.Release()
	k.loading.Release(1)
	if k.Scrubbed.Add(l.Size); err != nil && !isLost(err) {
		return
	}
	if k.noteDamage(spot{l.Segment, l.Pos}, nil); err != nil {
		select {
		case k.suspect <- l:
		case <-ctx.Done():
		}
	}
}

// awaitScrubTurn shares the rate between the node's shards.
func (a *Archiver) awaitScrubTurn(ctx context.Context, bytes int64) bool {
	a.scrubbing.Lock()
	turn := a.nextScrub
	if now := time.Now(); turn.Before(now) {
		turn = now
	}
	a.nextScrub = turn.Add(time.Duration(float64(bytes) / float64(a.opts.Upkeep.ScrubRate) * float64(time.Second)))
	a.scrubbing.Unlock()
	return wake.Sleep(ctx, time.Until(turn))
}

func (k *keeper) checkTable(ctx context.Context, e shadowindex.Extent, table []byte) error {
	ctx, cancel := remote.WithDeadline(ctx, e.TableSize)
	defer cancel()
	body, err := k.opts.Store.Range(ctx, e.Segment.Key(), e.TablePos, e.TableSize)
	if err != nil {
		return err
	}
	_, err = io.ReadFull(body, table)
	if err = errors.Join(err, body.Close()); err == nil {
		_, err = e.DecodeTable(table)
	}
	return err
}

// repair is the job that writes an extent again, if the index still names it. Reading it falls back on the hot tier.
func (k *keeper) repair(l located) job {
	return k.rewriteEach([]shadowindex.PartitionID{l.id}, Free, func(ctx context.Context, r *rework) error {
		return k.addExtent(ctx, r, l.Offset, func(e shadowindex.Extent) bool { return e == l.Extent })
	})
}
