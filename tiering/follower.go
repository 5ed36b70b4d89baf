package tiering

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"shadowlog/internal/wake"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

const defaultListEvery = 30 * time.Second

// Follower keeps a copy of another cluster's index, by getting and listing its bucket.
type Follower struct {
	store    remote.Store
	interval time.Duration
	logger   *slog.Logger
	// ListEvery is how often the follower looks for a newer incarnation or checkpoint, since listing costs more than
	// getting. It must be shorter than the origin's grace time, and be set before the first poll.
	ListEvery time.Duration
	// Changed, if set before the first poll, is told when Catalog or Source gives something new. It must not block.
	Changed func()
	// Copies, if set before the first poll, gives the nearer copies of a cluster's objects.
	Copies func(cluster shadowindex.ID) Copies
	// Bells ring when any partition may have changed.
	Bells wake.Bells[shadowindex.PartitionID]

	hurry    wake.Bell
	finished wake.Signal
	listedAt time.Time // owned by the poller

	mu sync.RWMutex
	// The poller alone changes the mirror, and reads it without the lock.
	mirror        *mirror
	begun, ended  uint64 // polls
	mustList      bool   // in the next poll
	lastErr       error
	lastSucceeded time.Time
}

// mirror is one incarnation's index.
type mirror struct {
	source  Source
	catalog *shadowindex.Catalog
	shards  map[shadowindex.ChainID]*shadowindex.Shard
	fenced  atomic.Bool
	copies  Copies
	// complete has, for each shard, a time up to which the mirror is known to have every record.
	complete map[shadowindex.ChainID]int64
}

// NewFollower returns a follower that knows nothing until its first Poll.
func NewFollower(store remote.Store, interval time.Duration, logger *slog.Logger) *Follower {
	return &Follower{store: store, interval: interval, logger: logger, ListEvery: defaultListEvery, Changed: func() {}, hurry: wake.NewBell()}
}

// Run polls until ctx ends. While the bucket is unreachable the follower keeps what it has.
func (f *Follower) Run(ctx context.Context) {
	ticker := time.NewTicker(f.interval)
	defer ticker.Stop()
	if f.mirror == nil {
		f.hurry.Ring()
	}
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-f.hurry:
		}
		err := f.Poll(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			f.logger.Warn("cannot follow the origin's bucket; serving what is known", "error", err)
		} else if err == nil && failing {
			f.logger.Info("following the origin's bucket again")
		}
		failing = err != nil
	}
}

// Refresh waits for a poll that starts after the call, and returns its error. It needs Run.
func (f *Follower) Refresh(ctx context.Context) (err error) {
	f.mu.RLock()
	want := f.begun + 1
	f.mu.RUnlock()
	f.hurry.Ring()
	waitErr := f.finished.Until(ctx, func() bool {
		f.mu.RLock()
		defer f.mu.RUnlock()
		err = f.lastErr
		return f.ended >= want
	})
	return errors.Join(waitErr, err)
}

// Poll looks at the bucket once. It must not run beside Run.
func (f *Follower) Poll(ctx context.Context) error {
	list := time.Since(f.listedAt) >= f.ListEvery
	f.locked(func() { f.begun, list, f.mustList = f.begun+1, list || f.mustList, false })
	err := f.poll(ctx, list)
	f.locked(func() {
		if f.ended, f.lastErr = f.begun, err; err == nil {
			f.lastSucceeded = time.Now()
		}
		if f.mirror != nil {
			f.mirror.noteComplete()
		}
	})
	f.finished.Fire()
	return err
}

func (f *Follower) locked(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *Follower) poll(ctx context.Context, list bool) (err error) {
	m, began := f.mirror, time.Now()
	if m != nil {
		err = f.update(ctx, m, list)
	}
	if m == nil || list || m.fenced.Load() {
		err = f.loadNewest(ctx, m, err)
	}
	// Manifests may be collected during an outage, so the first poll after it must list.
	if (m == nil || list) && (err == nil || IsPermanent(err)) {
		f.listedAt = began
	}
	return err
}

// loadNewest moves to a newer incarnation than m's. If there is none, it returns how updating m went.
func (f *Follower) loadNewest(ctx context.Context, m *mirror, updateErr error) error {
	newest, err := Newest(ctx, f.store)
	switch {
	case err != nil:
		return err
	case m != nil && newest.Cluster != m.source.Cluster:
		return fmt.Errorf("the bucket now holds cluster %s, not %s: restart this node to follow it", newest.Cluster, m.source.Cluster)
	case m != nil && newest.Number <= m.source.Number:
		return updateErr
	}
	next := &mirror{source: newest, shards: map[shadowindex.ChainID]*shadowindex.Shard{}}
	if f.Copies != nil {
		next.copies = f.Copies(newest.Cluster)
	}
	if next.catalog, err = newest.Catalog(ctx, ToEnd); err != nil {
		return err
	}
	// An outage is waited out on the old mirror. A chain that will never load must not hold back the others.
	if err = f.update(ctx, next, false); err == nil || m == nil || IsPermanent(err) {
		f.locked(func() { f.mirror = next })
		f.Changed()
		f.Bells.RingAll()
	}
	return err
}

// update brings each chain up to date on its own, so that one damaged chain does not hold back the others.
func (f *Follower) update(ctx context.Context, m *mirror, list bool) error {
	catalogErr := f.updateCatalog(ctx, m, list)
	var updates errgroup.Group
	updates.SetLimit(maxParallelGets)
	for id := range m.catalog.Shards {
		updates.Go(func() error { return f.updateShard(ctx, m, id, list) })
	}
	shardErr := updates.Wait()
	for _, shard := range m.shards {
		if shard.CatalogVersion > m.catalog.Version && catalogErr == nil {
			return errors.Join(shardErr, f.updateCatalog(ctx, m, false))
		}
	}
	return errors.Join(catalogErr, shardErr)
}

func (f *Follower) updateCatalog(ctx context.Context, m *mirror, list bool) error {
	before := m.catalog
	version := before.Version
	err := follow(ctx, f, m, catalogChain, m.catalog, list, func(c *shadowindex.Catalog) { m.catalog = c })
	if m.catalog != before || m.catalog.Version != version {
		f.locked(func() {
			maps.DeleteFunc(m.shards, func(id shadowindex.ChainID, _ *shadowindex.Shard) bool { _, ok := m.catalog.Shards[id]; return !ok })
		})
		f.Changed()
		f.Bells.RingAll()
	}
	return err
}

func (f *Follower) updateShard(ctx context.Context, m *mirror, id shadowindex.ChainID, list bool) (err error) {
	f.mu.RLock()
	shard := m.shards[id]
	f.mu.RUnlock()
	set := func(s *shadowindex.Shard) { m.shards[id], shard = s, s }
	var before shadowindex.Head
	if shard != nil {
		before = shard.Head()
		err = follow(ctx, f, m, shardChain(id), shard, list, set)
	} else if shard, err = shardChain(id).load(ctx, m.source, ToEnd); err != nil {
		return err
	} else {
		f.locked(func() { set(shard) })
	}
	if shard.Head() != before {
		f.Bells.RingAll()
	}
	return err
}

// follow applies a chain's new manifests. With list set it also jumps to a newer checkpoint, which gets it past
// a manifest that is collected, missing or damaged.
func follow[S shadowindex.State](ctx context.Context, f *Follower, m *mirror, c chain[S], state S, list bool, replace func(S)) error {
	var tried []uint64
	for range maxLoads {
		fenced, err := m.source.advance(ctx, state.Head(), ToEnd, func(manifest []byte) (err error) {
			f.locked(func() { err = state.Apply(manifest) })
			return err
		})
		if fenced {
			m.fenced.Store(true)
		}
		if !list {
			return err
		}
		later, listErr := c.checkpoints(ctx, m.source, state.Head().Number, ToEnd)
		if listErr != nil || len(later) == 0 {
			return errors.Join(err, listErr)
		}
		if slices.Equal(later, tried) {
			return cmp.Or(err, m.source.missing(state.Head()))
		}
		newer, found, loadErr := c.newest(ctx, m.source, later)
		if loadErr != nil {
			return errors.Join(err, loadErr)
		}
		if tried = later; found {
			state = newer
			f.locked(func() { replace(newer) })
		}
	}
	return fmt.Errorf("%s: %w", c.id, errOutrun)
}

// Catalog returns the origin's topics. It is empty before the first successful poll.
func (f *Follower) Catalog() shadowindex.Contents {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.mirror == nil {
		return shadowindex.Contents{}
	}
	return f.mirror.catalog.Contents
}

// Source returns the incarnation that is being followed. Its Number is 0 before the first successful poll.
func (f *Follower) Source() Source {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.mirror == nil {
		return Source{}
	}
	return f.mirror.source
}

// Garbage lists the objects that the origin has dropped from its index, and has yet to delete.
func (f *Follower) Garbage() map[shadowindex.SegmentID]bool {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.mirror == nil {
		return nil
	}
	garbage := map[shadowindex.SegmentID]bool{}
	for _, s := range f.mirror.shards {
		for _, litter := range s.Garbage {
			garbage[litter.ID] = true
		}
	}
	return garbage
}

// Table returns an internal partition's. It reports false as Partition does.
func (f *Follower) Table(id shadowindex.PartitionID) (shadowindex.Table, bool) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.mirror != nil {
		if p, _, _ := f.mirror.catalog.Locate(f.mirror.shards, id); p != nil {
			return p.Table, true
		}
	}
	return shadowindex.Table{}, false
}

// Partition returns a partition of the catalog. It reports false until the chain that holds it has caught up.
func (f *Follower) Partition(id shadowindex.PartitionID) (Partition, bool) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.mirror == nil {
		return Partition{}, false
	}
	p, _, _ := f.mirror.catalog.Locate(f.mirror.shards, id)
	if p == nil {
		return Partition{}, false
	}
	// After a restore the epoch must rise at once, or a consumer that read a lost tail would not hear of it.
	return Partition{
		ID: id, Start: p.Start, End: p.End, Epoch: max(f.mirror.catalog.Life(f.mirror.source.Incarnation).LostEpochs(), p.Epochs.Last()), Epochs: p.Epochs, Copies: f.mirror.copies,
		Unstable: p.End - p.Stable(), Index: p.Index, Archived: p.End, Store: f.store, Cluster: f.mirror.source.Cluster,
		Again: f.again,
	}, true
}

// again lists as well, since the manifests that dropped a deleted object may have been deleted with it.
func (f *Follower) again(ctx context.Context, id shadowindex.PartitionID) (Partition, bool) {
	f.locked(func() { f.mustList = true })
	// A chain that will never load must not hide that an object of another is lost.
	if err := f.Refresh(ctx); err != nil && !IsPermanent(err) {
		return Partition{}, false
	}
	return f.Partition(id)
}
