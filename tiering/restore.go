package tiering

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"shadowlog/remote"
	"shadowlog/shadowindex"
)

// ErrIncomplete means that a bucket lacks something that the rest of it refers to.
var ErrIncomplete = errors.New("the bucket is incomplete")

// A bucket that is replicated or copied lacks its newest objects, if any. So only this many are looked for.
const checkedObjects = 256

// Cut is a catalog and a state of each of its shards.
type Cut struct {
	Catalog *shadowindex.Catalog
	Shards  map[shadowindex.ChainID]*shadowindex.Shard
}

// RestorePlan is what a restore would adopt if the old cluster wrote nothing more.
type RestorePlan struct {
	// Cut has every transaction whole or not at all. Ends is all that has been published.
	Cut
	Ends Cut
}

// Heard is when the cluster last wrote, by its own clock.
func (c Cut) Heard() time.Time {
	last := c.Catalog.Pulse.Time
	for _, s := range c.Shards {
		last = max(last, s.Time)
	}
	return time.UnixMilli(last)
}

// LooksAlive reports whether the cluster's next write is not overdue yet.
func (c Cut) LooksAlive(now time.Time) bool {
	return c.Catalog.Pulse.Every > 0 && !c.Catalog.Pulse.IsOverdue(c.Heard().UnixMilli(), now.UnixMilli())
}

// LeftOut counts the published records that the plan does not adopt.
func (p RestorePlan) LeftOut() (records uint64) {
	for id, end := range p.Ends.Shards {
		if records += end.Records; p.Shards[id] != nil {
			records -= p.Shards[id].Records
		}
	}
	return records
}

// planner finds a cut. With salvage set, it takes each chain to end at its first missing manifest.
type planner struct {
	Source
	salvage bool
	ends    Cut
}

// PlanRestore loads and checks every chain. It changes nothing, so a bucket that cannot be restored is refused
// before the old cluster is fenced. With salvage, it makes do with what lies before any missing manifest.
func (s Source) PlanRestore(ctx context.Context, salvage bool) (plan RestorePlan, err error) {
	p := &planner{Source: s, salvage: salvage}
	if p.ends.Catalog, err = end(ctx, p, catalogChain); err != nil {
		return plan, incomplete(err)
	}
	if s.Copy && p.ends.Catalog.Head().Number == 0 {
		return plan, fmt.Errorf("%w: the copy into it has not finished", ErrIncomplete)
	}
	p.ends.Shards, err = eachShard(ctx, p.ends.Catalog, func(ctx context.Context, id shadowindex.ChainID) (*shadowindex.Shard, error) {
		return end(ctx, p, shardChain(id))
	})
	if err == nil && !salvage {
		err = p.checkEnds(ctx)
	}
	if plan.Ends = p.ends; err == nil {
		plan.Cut, err = p.cut(ctx)
	}
	return plan, incomplete(err)
}

func incomplete(err error) error {
	if errors.Is(err, remote.ErrNotFound) {
		return fmt.Errorf("%w: %w", ErrIncomplete, err)
	}
	return err
}

func end[S shadowindex.State](ctx context.Context, p *planner, c chain[S]) (S, error) {
	if p.salvage {
		return c.load(ctx, p.Source, ToEnd)
	}
	return c.loadWhole(ctx, p.Source)
}

func eachShard(ctx context.Context, c *shadowindex.Catalog, load func(context.Context, shadowindex.ChainID) (*shadowindex.Shard, error)) (map[shadowindex.ChainID]*shadowindex.Shard, error) {
	var mu sync.Mutex
	shards := make(map[shadowindex.ChainID]*shadowindex.Shard, len(c.Shards))
	loads, ctx := errgroup.WithContext(ctx)
	loads.SetLimit(maxParallelGets)
	for id := range c.Shards {
		loads.Go(func() error {
			shard, err := load(ctx, id)
			mu.Lock()
			defer mu.Unlock()
			shards[id] = shard
			return err
		})
	}
	return shards, loads.Wait()
}

// checkEnds finds a chain whose last manifests are missing, where another chain shows that they were written.
func (p *planner) checkEnds(ctx context.Context) (err error) {
	if short := p.shortOf(p.ends.Catalog.Point); short != nil {
		return p.missing(short.Head())
	}
	for catalog, id := p.ends.Catalog, shadowindex.ChainID(1); id <= p.ends.Catalog.LastShard && !p.Copy; id++ {
		if s := p.ends.Shards[id]; s != nil && s.CatalogVersion > catalog.Version {
			// The cluster may be alive, and have gone on since the catalog was read.
			if catalog, err = catalogChain.load(ctx, p.Source, ToEnd); err != nil {
				return err
			}
			if s.CatalogVersion > catalog.Version {
				return p.missing(catalog.Head())
			}
		}
	}
	return nil
}

// shortOf returns a shard that ends before a point, or nil.
func (p *planner) shortOf(point shadowindex.Point) *shadowindex.Shard {
	for _, id := range slices.Sorted(maps.Keys(p.ends.Shards)) {
		if s := p.ends.Shards[id]; s.Head().Number < point.Manifests[id] {
			return s
		}
	}
	return nil
}

// cut rolls each shard on from the point until it would take in a commit. That may leave a later hand-over with no
// partition to hand over, and then the catalog goes back to before it.
func (p *planner) cut(ctx context.Context) (cut Cut, err error) {
	catalogs, point := []*shadowindex.Catalog{p.ends.Catalog}, p.ends.Catalog.Point
	if p.shortOf(point) != nil {
		if catalogs, err = p.catalogsFrom(ctx, 0); err != nil {
			return cut, err
		}
		for i := 0; i < len(catalogs) && p.shortOf(catalogs[i].Point) == nil; i++ {
			point = catalogs[i].Point
		}
		if short := p.shortOf(point); short != nil {
			return cut, p.missing(short.Head())
		}
	}
	first := point.Manifests[shadowindex.CatalogChain]
	for cut = p.ends; ; {
		later := cut.Shards
		cut.Shards, err = eachShard(ctx, cut.Catalog, func(ctx context.Context, id shadowindex.ChainID) (*shadowindex.Shard, error) {
			return p.shardWithin(ctx, id, later[id], point.Manifests[id], cut.Catalog.Version)
		})
		if err != nil {
			return cut, err
		}
		id, found := cut.Catalog.Unbacked(cut.Shards)
		if !found {
			return cut, nil
		}
		place, _ := cut.Catalog.Placement(id)
		lacking := p.missing(cut.Shards[place.Shard].Head())
		if !p.salvage && cut.Shards[place.Shard] == p.ends.Shards[place.Shard] && cut.Shards[place.From] == p.ends.Shards[place.From] {
			return cut, lacking
		}
		if len(catalogs) == 1 {
			if catalogs, err = p.catalogsFrom(ctx, first); err != nil {
				return cut, err
			}
		}
		// The newest in which the partition is at an earlier step.
		i := len(catalogs) - 1
		for ; i >= 0; i-- {
			if was, _ := catalogs[i].Placement(id); catalogs[i].Version < cut.Catalog.Version && (was.Generation != place.Generation || was.From != place.From) {
				break
			}
		}
		if i < 0 || catalogs[i].Head().Number < first {
			return cut, lacking
		}
		cut.Catalog = catalogs[i]
	}
}

// catalogsFrom returns each state of the catalog up to its end: from a manifest on, or from as near to it as is kept.
func (p *planner) catalogsFrom(ctx context.Context, first uint64) (states []*shadowindex.Catalog, _ error) {
	first, last := max(first, p.Start(shadowindex.CatalogChain).Number), p.ends.Catalog.Head().Number
	checkpoints, err := catalogChain.checkpoints(ctx, p.Source, first, last)
	if err != nil {
		return nil, err
	}
	for _, from := range append([]uint64{first}, checkpoints...) {
		var state *shadowindex.Catalog
		if state, err = catalogChain.load(ctx, p.Source, from); err == nil {
			states = []*shadowindex.Catalog{new(*state)}
			_, err = p.advance(ctx, state.Head(), last, func(manifest []byte) error {
				err := state.Apply(manifest)
				states = append(states, new(*state))
				return err
			})
		}
		if err == nil && state.Head().Number != last {
			err = p.missing(state.Head())
		}
		if !errors.Is(err, remote.ErrNotFound) {
			break
		}
	}
	return states, err
}

// shardWithin returns a shard's last state that has no commit after a manifest, and needs no newer catalog than a
// version. It is no later than the one given, which may be nil.
func (p *planner) shardWithin(ctx context.Context, id shadowindex.ChainID, state *shadowindex.Shard, commits, version uint64) (_ *shadowindex.Shard, err error) {
	c := shardChain(id)
	fits := func(s *shadowindex.Shard) bool { return s.LastCommit <= commits && s.CatalogVersion <= version }
	if state == nil {
		state, err = end(ctx, p, c)
	}
	if err != nil || fits(state) {
		return state, err
	}
	checkpoints, err := c.checkpoints(ctx, p.Source, 0, state.Head().Number)
	for err == nil && !fits(state) {
		var found bool
		if state, found, err = c.newest(ctx, p.Source, checkpoints); err == nil && !found {
			state, err = c.inherited(ctx, p.Source)
			break
		}
		checkpoints = slices.DeleteFunc(checkpoints, func(n uint64) bool { return err == nil && n >= state.Head().Number })
	}
	if err != nil || p.Copy && state.Head().Number == commits {
		return state, err
	}
	_, err = p.advance(ctx, state.Head(), ToEnd, func(manifest []byte) error {
		d, err := state.Peek(manifest)
		if err == nil && (d.Commits && state.Head().Number >= commits || d.CatalogVersion > version) {
			return errEnough
		}
		return state.Apply(manifest)
	})
	if errors.Is(err, errEnough) {
		return state, nil
	}
	return state, cmp.Or(err, p.missing(state.Head()))
}

// CheckNewest makes sure that the last objects to be written are in the bucket, and whole.
func (c Cut) CheckNewest(ctx context.Context, store remote.Store) error {
	written := map[shadowindex.Object]int64{}
	for id := range c.Catalog.Placements() {
		p, _, _ := c.Catalog.Locate(c.Shards, id)
		if p == nil {
			continue
		}
		for _, e := range p.Extents {
			if e.End > p.Start {
				written[e.Object()] = max(written[e.Object()], e.MaxTime)
			}
		}
		if p.Root != nil && p.Root.End > p.Start {
			written[p.Root.Object()] = p.Root.MaxTime
		}
	}
	objects := slices.SortedFunc(maps.Keys(written), func(a, b shadowindex.Object) int { return cmp.Compare(written[b], written[a]) })
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(2 * maxParallelGets)
	for _, o := range objects[:min(len(objects), checkedObjects)] {
		checks.Go(func() error { return remote.Object{Store: store, Key: o.ID.Key()}.CheckSize(ctx, o.Size) })
	}
	err := checks.Wait()
	if errors.Is(err, remote.ErrShort) {
		return fmt.Errorf("%w: %w", ErrIncomplete, err)
	}
	return incomplete(err)
}

// loadWhole fails if manifests lie beyond a missing one. Fencing the gap would silently lose them.
func (c chain[S]) loadWhole(ctx context.Context, from Source) (S, error) {
	state, err := c.load(ctx, from, ToEnd)
	if err != nil {
		return state, err
	}
	prefix := shadowindex.ManifestPrefix(from.Number, c.id)
	later, err := listNumbers(ctx, from.Store, prefix, shadowindex.ManifestKey(from.Number, c.id, state.Head().Number))
	if err != nil || len(later) == 0 {
		return state, err
	}
	// The old cluster may be alive, and have written these just now.
	last := later[len(later)-1]
	fenced, err := from.advance(ctx, state.Head(), last, state.Apply)
	if err != nil || fenced || state.Head().Number >= last {
		return state, err
	}
	// It may also have collected the missing one, and then a checkpoint leads past it.
	if state, err = c.load(ctx, from, ToEnd); err == nil && state.Head().Number < last {
		err = from.missing(state.Head())
	}
	return state, err
}
