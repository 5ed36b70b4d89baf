package raftgroup

import (
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"shadowlog/internal/wake"
)

const (
	tidyEvery     = 500 * time.Millisecond
	snapshotRetry = 2 * time.Second
	// A start replays at most about this much log, unless the snapshot itself is large.
	snapshotEveryBytes = 256 << 20
	logPerSnapshotByte = 8
)

// Retention decides how much of a group's log stays.
type Retention interface {
	// Excess reports whether the log is larger than wanted.
	Excess() bool
	// Needed is the lowest index that must stay, whatever snapshot there is.
	Needed() uint64
	// Trimmed tells the new first index. It may come after a Restore that told a higher one.
	Trimmed(first uint64)
}

// Maintain snapshots and trims the log until the group closes. The log goes only up to the lower of what r needs
// and the durable snapshot.
func (g *Group[R]) Maintain(r Retention) {
	// A snapshot can wait a long time for the bucket, and trimming must go on meanwhile.
	wanted := make(chan struct{})
	g.running.Go(func() { g.takeSnapshots(wanted) })
	g.running.Go(func() {
		defer close(wanted)
		for snapshotAt, full := int64(0), false; g.guard.failure() == nil; {
			blocked := g.trim(r)
			if g.Log.Full() != full {
				full = !full
				g.reportFull(full)
			}
			_, size := g.store.snapshots.Newest()
			if written := g.Log.Written(); blocked || written-snapshotAt >= max(snapshotEveryBytes, logPerSnapshotByte*size) {
				select {
				case wanted <- struct{}{}:
					snapshotAt = written
				default:
				}
			}
			select {
			case <-wake.Tick(tidyEvery):
			case <-g.tidy:
			case <-g.ctx.Done():
				return
			}
		}
	})
}

func (g *Group[R]) reportFull(full bool) {
	if full {
		g.opts.Logger.Warn("the disk is down to its reserve; writes get a retriable error until there is room")
	} else {
		g.opts.Logger.Info("the disk has room again")
	}
}

// Tidy says that more of the log may be removable now.
func (g *Group[R]) Tidy() { g.tidy.Ring() }

// trim reports whether only a newer snapshot would let it go further.
func (g *Group[R]) trim(r Retention) (blocked bool) {
	// After a truncation or an install, old files may hold no entry at all.
	for trimmed := true; trimmed; {
		trimmed = g.trimBelow(0)
	}
	g.Log.Prepare()
	for r.Excess() || g.Log.Full() {
		below, ok := g.Log.Oldest()
		snapshot := g.guard.SnapshotIndex()
		// A leader's snapshot is saved while older entries still wait to be applied.
		if !ok || g.guard.installing.Load() || below > r.Needed() {
			return false
		}
		// The entry at the snapshot's index stays too, so that the log always shows where it ends.
		if below > snapshot {
			return true
		}
		if !g.trimBelow(below) {
			return false
		}
		r.Trimmed(g.store.firstCommand())
	}
	return false
}

func (g *Group[R]) trimBelow(keep uint64) bool {
	if g.guard.failure() != nil {
		return false
	}
	trimmed, err := g.Log.Trim(keep)
	g.guard.fail(err)
	return trimmed && err == nil
}

func (g *Group[R]) takeSnapshots(wanted <-chan struct{}) {
	for failing := false; ; {
		if _, ok := <-wanted; !ok {
			return
		}
		before, _ := g.store.snapshots.Newest()
		err := g.Snapshot()
		if err != nil && !failing && g.ctx.Err() == nil {
			g.opts.Logger.Warn("cannot save a snapshot, so the log cannot be trimmed", "error", err)
		}
		failing = err != nil
		if after, _ := g.store.snapshots.Newest(); after > before {
			g.Tidy()
		} else {
			wake.Sleep(g.ctx, snapshotRetry)
		}
	}
}

// Snapshot saves a snapshot, so that the next start need not replay the log.
func (g *Group[R]) Snapshot() error {
	before := g.guard.SnapshotIndex()
	err := g.raft.Snapshot().Error()
	// The leader's snapshot may have overtaken this one.
	if errors.Is(err, raft.ErrNothingNewToSnapshot) || g.guard.SnapshotIndex() > before {
		return nil
	}
	return err
}
