package archiver

import (
	"context"
	"slices"
	"sort"
	"time"

	"shadowlog/internal/wake"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

const (
	deletesPerStep = 10_000
	// Doomed trees are read only while less garbage than this waits, since all of it is in memory.
	maxGarbage = 100_000
	// Garbage and old manifests are looked for this many times in a grace time.
	collectionsPerGrace = 8
)

// ripe is the last manifest that was published at least the grace time ago.
func (a *Archiver) ripe(c Chain) uint64 {
	return c.PublishedBy(time.Now().Add(-a.opts.Upkeep.Grace).UnixMilli())
}

// spare lowers a ripe manifest to what restore points allow. It must come second: a point that is made after it has
// been asked then lies after that manifest.
func (a *Archiver) spare(ctx context.Context, c Chain, ripe uint64) uint64 {
	if a.opts.Spared == nil {
		return ripe
	}
	spared, err := a.opts.Spared(ctx, c.Head().Chain)
	if err != nil {
		return 0
	}
	return min(ripe, spared)
}

// collect returns only a fatal error. A bucket that refuses deletes must not stop the rest of upkeep.
func (k *keeper) collect(ctx context.Context, d *draft) error {
	if k.cannotCollect && time.Since(k.collected) < k.opts.Upkeep.Grace/collectionsPerGrace {
		return nil
	}
	err := k.collectRipe(ctx, d)
	if IsFatal(err) {
		return err
	}
	if k.cannotCollect = err != nil; err != nil && ctx.Err() == nil {
		k.collected = time.Now()
		k.opts.Logger.Warn("dropped objects cannot be deleted, and stay in the bucket for now", "group", k.shard.Head().Chain, "error", err)
	}
	return nil
}

// collectRipe deletes the garbage whose grace time has passed, and turns doomed trees into garbage.
func (k *keeper) collectRipe(ctx context.Context, d *draft) error {
	var doomed []shadowindex.Page
	var garbage []shadowindex.Litter
	k.shard.Inspect(func(s *shadowindex.Shard) { doomed, garbage = s.Doomed, s.Garbage })
	if len(garbage) < maxGarbage {
		if err := k.bury(ctx, d, doomed); err != nil {
			return err
		}
	}
	ripe := k.ripe(k.shard)
	upTo := func(manifest uint64) int {
		return sort.Search(len(garbage), func(i int) bool { return garbage[i].Manifest > manifest })
	}
	n := upTo(ripe)
	if n == 0 || n < deletesPerStep && time.Since(k.collected) < k.opts.Upkeep.Grace/collectionsPerGrace {
		return nil
	}
	if n = upTo(k.spare(ctx, k.shard, ripe)); n == 0 {
		k.collected = time.Now()
		return nil
	}
	keys := make([]string, min(n, deletesPerStep))
	for i := range keys {
		keys[i] = garbage[i].ID.Key()
	}
	if err := k.delete(ctx, k.shard, keys); err != nil {
		return err
	}
	d.Collected, d.hurry, k.collected = len(keys), d.hurry || n > len(keys), time.Now()
	return nil
}

// delete first makes sure that the chain in the bucket is the one that this node knows.
func (a *Archiver) delete(ctx context.Context, c Chain, keys []string) error {
	if err := a.CheckHistory(ctx, c); err != nil {
		return err
	}
	return remote.Delete(ctx, a.opts.Store, keys)
}

func (k *keeper) bury(ctx context.Context, d *draft, doomed []shadowindex.Page) error {
	for _, page := range doomed[:min(len(doomed), treesPerStep)] {
		e, err := k.loader(ctx)(page)
		if isLost(err) {
			// After a deletion in the middle of a hand-over, the other shard may have got here first.
			k.opts.Logger.Warn("a page of deleted records cannot be read, so what it lists may stay in the bucket", "key", page.ID.Key(), "error", err)
		} else if err != nil {
			return err
		}
		d.discardSettled(e.Extents, nil)
		d.Buried, d.Garbage, d.Doomed, d.hurry = d.Buried+1, append(d.Garbage, page.ID), append(d.Doomed, e.Pages...), true
		if len(e.Pages) > 0 {
			break // going deep first keeps the list short
		}
	}
	return nil
}

// collectChain deletes the manifests and checkpoints that a checkpoint has made needless for the grace time.
func (a *Archiver) collectChain(ctx context.Context, c Chain) error {
	var done uint64
	for wake.Sleep(ctx, max(a.opts.Upkeep.Grace/collectionsPerGrace, a.opts.Upkeep.Every)) {
		ripe := a.ripe(c)
		isNews := func() bool { return ripe/a.opts.CheckpointEvery > done/a.opts.CheckpointEvery }
		if !isNews() {
			continue
		}
		if ripe = a.spare(ctx, c, ripe); !isNews() {
			continue
		}
		// What a failure leaves is found by the next listing.
		if err := a.dropBefore(ctx, c, ripe); IsFatal(err) {
			return err
		} else if err == nil {
			done = ripe
		}
	}
	return context.Cause(ctx)
}

func (a *Archiver) dropBefore(ctx context.Context, c Chain, ripe uint64) error {
	chain, incarnation := c.Head().Chain, a.opts.Incarnation
	checkpoints, err := a.listNumbers(ctx, shadowindex.CheckpointPrefix(incarnation, chain), "")
	if checkpoints = slices.DeleteFunc(checkpoints, func(n uint64) bool { return n > ripe }); err != nil || len(checkpoints) == 0 {
		return err
	}
	keep := checkpoints[len(checkpoints)-1]
	raw, err := remote.Get(ctx, a.opts.Store, shadowindex.CheckpointKey(incarnation, chain, keep))
	if err == nil {
		err = shadowindex.CheckCheckpoint(raw, chain, keep)
	}
	if err != nil {
		return err
	}
	manifests, err := a.listNumbers(ctx, shadowindex.ManifestPrefix(incarnation, chain), "")
	if err != nil {
		return err
	}
	var keys []string
	for _, n := range checkpoints[:len(checkpoints)-1] {
		keys = append(keys, shadowindex.CheckpointKey(incarnation, chain, n))
	}
	// The checkpoint's own manifest stays, so that a listing shows the gap if the checkpoint is ever lost.
	for _, n := range manifests[:sort.Search(len(manifests), func(i int) bool { return manifests[i] >= keep })] {
		keys = append(keys, shadowindex.ManifestKey(incarnation, chain, n))
	}
	if len(keys) == 0 {
		return nil
	}
	return a.delete(ctx, c, keys)
}

func (a *Archiver) listNumbers(ctx context.Context, prefix, after string) ([]uint64, error) {
	keys, err := remote.List(ctx, a.opts.Store, prefix, after)
	return shadowindex.KeyNumbers(prefix, keys), err
}
