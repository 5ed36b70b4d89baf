// Package host keeps a node's replicas as the controller wants them: it opens, rebuilds and removes them, and has
// each leader among them change its members and hand over its leadership.
//
// A replica's files are removed only when a current view no longer gives it to this node, or they fill the disk
// while a majority has them. Damaged ones are set aside until the replica, which starts again blank, under a new
// name and with no vote, has caught up.
//
// A Host owns one goroutine, and one more for each replica, until Close.
package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"shadowlog/broker/cluster"
	"shadowlog/broker/controller"
	"shadowlog/broker/gossip"
	"shadowlog/broker/raftgroup"
	"shadowlog/broker/rpc"
	"shadowlog/broker/shard"
	"shadowlog/internal/vfs"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
)

const (
	// A replica that could not be opened is tried again after this long.
	openRetry = time.Second
	// A follower with a full disk is rebuilt after it has been behind for this many times Options.Dwell.
	wedgedDwells = 6
)

// Options configure a Host.
type Options struct {
	Network    *rpc.Network
	Gossip     *gossip.Table
	Controller *controller.Controller
	// Dir holds a folder for each replica.
	FS  vfs.FS
	Dir string
	// Configure gives the options of a group, where the node has this many shards.
	Configure func(id shadowindex.ChainID, shards int) shard.Options
	// Founder is set if this node is to found the controller.
	Founder bool
	// Peers lists the other nodes that this one knows of.
	Peers   func() []int32
	HotSize int64
	// Dwell is how long a node must keep up to get leadership back, so that one that comes and goes does not.
	Dwell  time.Duration
	Logger *slog.Logger
	// Fail is told when the node cannot go on.
	Fail func(error)
}

// Host is a node's replicas.
type Host struct {
	opts Options
	self rpc.Hello
	hot  hotTier
	// replicas is replaced and never changed, so that requests take no lock.
	replicas        atomic.Pointer[map[shadowindex.ChainID]*replica]
	currentFrom     atomic.Uint64
	ready, stopping atomic.Bool
	// cramped is set while a replica cannot be opened for lack of disk.
	cramped atomic.Bool

	// These belong to the goroutine that runs reconcile.
	onDisk  map[shadowindex.ChainID]bool
	founded map[shadowindex.ChainID]uint32
	retryAt map[shadowindex.ChainID]time.Time

	work    wake.Bell
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Open starts every replica that is on disk, and the controller's in any case.
func Open(opts Options) (*Host, error) {
	h := &Host{
		opts: opts, self: opts.Network.Self(), hot: hotTier{limit: opts.HotSize}, work: wake.NewBell(),
		founded: map[shadowindex.ChainID]uint32{}, retryAt: map[shadowindex.ChainID]time.Time{},
	}
	h.replicas.Store(&map[shadowindex.ChainID]*replica{})
	h.ctx, h.stop = context.WithCancel(context.Background())
	var err error
	if h.onDisk, err = h.findFolders(); err != nil {
		return nil, err
	}
	h.onDisk[shadowindex.CatalogChain] = true
	for _, id := range slices.Sorted(maps.Keys(h.onDisk)) {
		if err := h.open(id); err != nil {
			return nil, errors.Join(err, h.Close())
		}
	}
	h.handleCalls()
	h.running.Go(h.run)
	return h, nil
}

// Close stops every replica.
func (h *Host) Close() error {
	h.stop()
	h.running.Wait()
	all := slices.Collect(maps.Values(h.all()))
	errs := make([]error, len(all))
	var closing sync.WaitGroup
	for i, r := range all {
		closing.Go(func() { errs[i] = r.close() })
	}
	closing.Wait()
	return errors.Join(errs...)
}

func (h *Host) all() map[shadowindex.ChainID]*replica { return *h.replicas.Load() }

func (h *Host) set(id shadowindex.ChainID, r *replica) {
	next := maps.Clone(h.all())
	if next[id] = r; r == nil {
		delete(next, id)
	}
	h.replicas.Store(&next)
	h.opts.Gossip.Announce()
}

func (h *Host) dir(id shadowindex.ChainID) string { return filepath.Join(h.opts.Dir, id.String()) }

func (h *Host) alone() bool { return len(h.opts.Peers()) == 0 }

// Shard returns this node's replica of a shard, or nil.
func (h *Host) Shard(id shadowindex.ChainID) *shard.Shard {
	if r := h.all()[id]; r != nil {
		return r.shard
	}
	return nil
}

// Shards returns this node's replicas of shards.
func (h *Host) Shards() map[shadowindex.ChainID]*shard.Shard {
	shards := map[shadowindex.ChainID]*shard.Shard{}
	for id, r := range h.all() {
		if r.shard != nil {
			shards[id] = r.shard
		}
	}
	return shards
}

// isCurrent reports whether a view is no older than the files. A restarted node first sees old ones again.
func (h *Host) isCurrent(view *cluster.View) bool {
	from := h.currentFrom.Load()
	return from != 0 && view.Version >= from
}

// Follow has the replicas match each view from this version on, which the controller has given since the start.
func (h *Host) Follow(version uint64) {
	h.currentFrom.Store(version)
	h.opts.Controller.Changed().Fire()
	h.work.Ring()
}

// SetReady says that the node serves clients, and so may be given leadership.
func (h *Host) SetReady() {
	h.ready.Store(true)
	h.opts.Gossip.Announce()
}

func (h *Host) run() {
	ticker := time.NewTicker(openRetry)
	defer ticker.Stop()
	var seen *cluster.View
	for {
		changed := h.opts.Controller.Changed().Next()
		view := h.View()
		if err := h.reconcile(view); err != nil {
			h.opts.Fail(err)
			return
		}
		if view != seen {
			seen = view
			h.opts.Gossip.Announce()
		}
		select {
		case <-changed:
		case <-h.work:
		case <-ticker.C:
		case <-h.ctx.Done():
			return
		}
	}
}

func (h *Host) reconcile(view *cluster.View) error {
	for _, r := range h.all() {
		if failure := r.failure.Load(); failure != nil {
			if err := h.recover(r, *failure); err != nil {
				return err
			}
		}
	}
	wanted := maps.Clone(h.onDisk)
	if h.isCurrent(view) {
		for id := range h.onDisk {
			if err := h.removeIfUnwanted(id, view); err != nil {
				return err
			}
		}
		wanted = maps.Clone(h.onDisk)
		for id, g := range view.Groups {
			wanted[id] = wanted[id] || g.Life > 0 && g.Holds(h.self.Node)
		}
	}
	for id, want := range wanted {
		if want && h.all()[id] == nil && h.ctx.Err() == nil && time.Now().After(h.retryAt[id]) {
			if err := h.open(id); err != nil {
				return err
			}
		}
	}
	maps.DeleteFunc(h.retryAt, func(id shadowindex.ChainID, _ time.Time) bool { return !wanted[id] })
	h.cramped.Store(len(h.retryAt) > 0)
	return nil
}

func (h *Host) removeIfUnwanted(id shadowindex.ChainID, view *cluster.View) error {
	g, r := view.Groups[id], h.all()[id]
	wanted := id == shadowindex.CatalogChain || g.Holds(h.self.Node)
	switch {
	case wanted && r == nil:
		return nil
	case wanted && r.group.Life() == g.Life:
		if r.hasAside && r.group.Following() {
			r.hasAside = raftgroup.Discard(h.opts.FS, h.dir(id)+asideSuffix) != nil
		}
		if !h.isWedged(r, g) {
			return nil
		}
		h.opts.Logger.Warn("a replica's log has filled the disk, and it cannot catch up: it will be rebuilt", "group", id)
	}
	if r != nil {
		h.set(id, nil)
		_ = r.close() // its files are about to go
	}
	delete(h.onDisk, id)
	if wanted && g.Lost && r.group.Life() != g.Life {
		if err := h.keepRemains(r); err != nil {
			return err
		}
	}
	if err := errors.Join(raftgroup.Discard(h.opts.FS, h.dir(id)+asideSuffix), raftgroup.Discard(h.opts.FS, h.dir(id))); err != nil {
		return fmt.Errorf("cannot remove a replica that is no longer needed: %w", err)
	}
	return nil
}

// isWedged reports whether a follower has no room for the entries that would tell it that its log is archived, while
// a majority does without it.
func (h *Host) isWedged(r *replica, g cluster.Group) bool {
	heard := h.opts.Gossip.Health().Shard(r.id)
	_, canShrink := r.log.Oldest()
	if r.shard == nil || !canShrink || !r.log.Full() || heard.Leader == cluster.NoLeader || g.Changing() ||
		slices.Contains(heard.InSync, h.self.Node) || 2*len(heard.InSync) <= len(g.Replicas) {
		r.wedgedSince = time.Time{}
		return false
	}
	if r.wedgedSince.IsZero() {
		r.wedgedSince = time.Now()
	}
	return time.Since(r.wedgedSince) > wedgedDwells*h.opts.Dwell
}
