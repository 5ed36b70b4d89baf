package tiering

import (
	"context"

	"golang.org/x/sync/errgroup"

	"shadowlog/shadowindex"
)

// RestorePlan is what a restore would adopt if the old cluster wrote nothing more.
type RestorePlan struct {
	Catalog *shadowindex.Catalog
	Shards  []shadowindex.Head // in the order of their IDs
}

// PlanRestore loads and checks every chain. It changes nothing, so a bucket that cannot be restored is refused
// before the old cluster is fenced.
func (s Source) PlanRestore(ctx context.Context) (plan RestorePlan, err error) {
	if plan.Catalog, err = catalogChain.loadWhole(ctx, s); err != nil {
		return plan, err
	}
	plan.Shards = make([]shadowindex.Head, len(plan.Catalog.Shards))
	loads, ctx := errgroup.WithContext(ctx)
	loads.SetLimit(maxParallelGets)
	for i, id := range plan.Catalog.ShardIDs() {
		loads.Go(func() error {
			shard, err := shardChain(id).loadWhole(ctx, s)
			if err == nil {
				plan.Shards[i] = shard.Head()
			}
			return err
		})
	}
	return plan, loads.Wait()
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
