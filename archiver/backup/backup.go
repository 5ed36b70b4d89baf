// Package backup copies a cluster from one bucket into another, as a restore would find it.
//
// Segments and pages keep their keys. The index is written as checkpoints alone, numbered by the copy, and the
// catalog's comes last: that one write turns the destination from the last copy into this one. Only then is
// anything deleted. The source is only read.
package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"shadowlog/archiver"
	"shadowlog/remote"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

const (
	parallelism = 8
	// A running source deletes what it has merged, so a long copy may have to look at it again.
	maxPasses = 5
)

// ErrOccupied means that the destination holds something other than a copy of the source.
var ErrOccupied = errors.New("the destination is not a copy of this cluster")

// Options say what to copy.
type Options struct {
	From, To remote.Store
	// Filter picks the users' topics. Group offsets are always copied.
	Filter shadowindex.Filter
	// Progress is told how many bytes are done, and how many there are. Its calls do not overlap.
	Progress func(done, total int64)
}

// Summary is what a copy did.
type Summary struct {
	Topics int
	// AsOf is when the source last wrote something that the copy has.
	AsOf time.Time
	// Objects and Bytes were copied, Present objects were there from an interrupted copy, and Removed ones are no longer needed.
	Objects, Bytes, Present, Removed int64
}

type backup struct {
	Options
	Summary
	// target is the destination's newest incarnation, and old what it holds.
	target tiering.Source
	old    tiering.Cut
	// tried has the objects that any pass has set out to copy.
	tried map[shadowindex.Object]bool
}

// Copy brings a destination up to date. It can be interrupted and run again, but not twice at once.
func Copy(ctx context.Context, opts Options) (Summary, error) {
	b := &backup{Options: opts, tried: map[shadowindex.Object]bool{}}
	for pass := 1; ; pass++ {
		if err := b.pass(ctx); !errors.Is(err, remote.ErrNotFound) || pass == maxPasses {
			return b.Summary, err
		}
	}
}

func (b *backup) pass(ctx context.Context) error {
	source, err := tiering.Newest(ctx, b.From)
	if err != nil {
		return err
	}
	plan, err := source.PlanRestore(ctx, false)
	if err != nil {
		return err
	}
	contents, err := b.pick(plan.Catalog.Contents)
	if err != nil {
		return err
	}
	record := shadowindex.Incarnation{Number: plan.Catalog.Life(source.Incarnation).Number, Cluster: source.Cluster, Claim: shadowindex.NewID(), Time: source.Time, Copy: true}
	if err := b.openTarget(ctx, record); err != nil {
		return err
	}
	number, stale, err := b.checkpoints(ctx, contents)
	if err != nil {
		return err
	}
	next, err := excerpt(plan.Cut, contents, number)
	if err != nil {
		return err
	}
	next.Catalog.Copied = record.Number
	added, removed, err := b.diff(ctx, next)
	if err == nil {
		err = b.copyAll(ctx, added)
	}
	if err == nil {
		err = b.publish(ctx, next)
	}
	if err != nil {
		return err
	}
	for o := range b.tried {
		if !added[o] {
			removed = append(removed, o.ID.Key())
		}
	}
	b.AsOf, b.Removed = next.Heard(), int64(len(removed))
	return remote.Delete(ctx, b.To, append(removed, stale...))
}

func (b *backup) pick(all shadowindex.Contents) (shadowindex.Contents, error) {
	picked := all.Clone()
	maps.DeleteFunc(picked.Topics, func(id shadowindex.ID, t *shadowindex.Topic) bool {
		return !shadowindex.IsInternal(id) && !b.Filter.Picks(t.Name)
	})
	picked.Follows = maps.Clone(all.Follows)
	maps.DeleteFunc(picked.Follows, func(name string, _ shadowindex.Follow) bool { return !b.Filter.Picks(name) })
	// One that lacked an output would lose that part of its results for good.
	picked.Transforms = maps.Clone(all.Transforms)
	maps.DeleteFunc(picked.Transforms, func(_ string, t *shadowindex.Transform) bool {
		return slices.ContainsFunc(append([]string{t.Input}, t.Writes()...), func(name string) bool { return !b.Filter.Picks(name) })
	})
	var names []string
	for id, t := range picked.Topics {
		if !shadowindex.IsInternal(id) {
			names = append(names, t.Name)
		}
	}
	// A misspelt name would otherwise take its topic out of the copy.
	for _, pattern := range b.Filter {
		if !slices.ContainsFunc(names, shadowindex.Filter{pattern}.Picks) {
			return picked, fmt.Errorf("the source has no topic that matches %q: 'shadowlog bucket inspect' lists them", pattern)
		}
	}
	b.Topics = len(names)
	return picked, nil
}

// openTarget writes a new destination's record at once, so that nothing else settles there. That stays its only one:
// later numbers belong to a restore from it.
func (b *backup) openTarget(ctx context.Context, record shadowindex.Incarnation) (err error) {
	if b.target, err = tiering.Newest(ctx, b.To); errors.Is(err, tiering.ErrNoCluster) {
		if b.target, err = (tiering.Source{Store: b.To, Incarnation: record}), archiver.Probe(ctx, b.To); err == nil {
			err = archiver.Claim(ctx, b.To, record)
		}
	}
	switch {
	case err != nil:
		return err
	case b.target.Cluster != record.Cluster:
		return fmt.Errorf("%w: it holds cluster %s, so give another prefix", ErrOccupied, b.target.Cluster)
	case !b.target.Copy:
		return fmt.Errorf("%w: a cluster runs on it, or has been restored from it, so give another prefix", ErrOccupied)
	}
	if err := b.checkUnfenced(ctx); err != nil {
		return err
	}
	if b.old.Catalog, err = b.target.Catalog(ctx, tiering.ToEnd); err == nil && b.old.Catalog.Head().Number > 0 {
		var plan tiering.RestorePlan
		plan, err = b.target.PlanRestore(ctx, false)
		b.old = plan.Cut
	}
	if err != nil {
		return fmt.Errorf("cannot read the last copy, so give another prefix: %w", err)
	}
	if b.old.Catalog.Life(b.target.Incarnation).Number > record.Number {
		return fmt.Errorf("%w: it has a later incarnation than the source, so give another prefix", ErrOccupied)
	}
	return nil
}

// checkUnfenced looks for the only manifest that a copy can have.
func (b *backup) checkUnfenced(ctx context.Context) error {
	keys, err := remote.List(ctx, b.To, shadowindex.ManifestPrefix(b.target.Number, shadowindex.CatalogChain), "")
	if err == nil && len(keys) > 0 {
		return fmt.Errorf("%w: a restore is taking it over, so give another prefix", ErrOccupied)
	}
	return err
}

// checkpoints returns a number that no copy has used, and the keys of those that this one replaces.
func (b *backup) checkpoints(ctx context.Context, contents shadowindex.Contents) (free uint64, keys []string, _ error) {
	for _, chain := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(contents.ShardIDs(), b.old.Catalog.ShardIDs(), []shadowindex.ChainID{shadowindex.CatalogChain})))) {
		prefix := shadowindex.CheckpointPrefix(b.target.Number, chain)
		found, err := remote.List(ctx, b.To, prefix, "")
		if err != nil {
			return 0, nil, err
		}
		for _, key := range found {
			if n, ours := shadowindex.KeyNumber(prefix, key); ours {
				free, keys = max(free, n), append(keys, key)
			}
		}
	}
	return free + 1, keys, nil
}

func excerpt(from tiering.Cut, contents shadowindex.Contents, number uint64) (tiering.Cut, error) {
	homes := map[shadowindex.PartitionID]shadowindex.ChainID{}
	for id := range contents.Placements() {
		p, home, _ := contents.Locate(from.Shards, id)
		if homes[id] = home; p == nil {
			return from, fmt.Errorf("topic %q has not reached the source's index yet: %w", contents.Topics[id.Topic].Name, remote.ErrNotFound)
		}
	}
	heard := from.Heard().UnixMilli()
	point := shadowindex.Point{Time: heard, Manifests: map[shadowindex.ChainID]uint64{shadowindex.CatalogChain: number}}
	shards := map[shadowindex.ChainID]*shadowindex.Shard{}
	for chain, s := range from.Shards {
		shards[chain], point.Manifests[chain] = s.Excerpt(number, func(id shadowindex.PartitionID) bool { return homes[id] == chain }), number
	}
	return tiering.Cut{Catalog: shadowindex.NewCatalog(number, contents, shadowindex.Vitals{Pulse: shadowindex.Pulse{Time: heard}, Point: point}), Shards: shards}, nil
}

// indexes returns each partition's, and the loose segments of all.
func indexes(c tiering.Cut) (map[shadowindex.PartitionID]shadowindex.Index, map[shadowindex.Object]bool) {
	all, loose := map[shadowindex.PartitionID]shadowindex.Index{}, map[shadowindex.Object]bool{}
	for _, s := range c.Shards {
		for id, p := range s.Partitions {
			all[id] = p.Index
			for _, e := range p.Extents {
				if !e.Settled() {
					loose[e.Object()] = true
				}
			}
		}
	}
	return all, loose
}

func (b *backup) diff(ctx context.Context, next tiering.Cut) (added map[shadowindex.Object]bool, removed []string, _ error) {
	after, added := indexes(next)
	before, loose := indexes(b.old)
	for o := range loose {
		if !added[o] {
			removed = append(removed, o.ID.Key())
		}
		delete(added, o)
	}
	for id := range before {
		if _, stays := after[id]; !stays {
			after[id] = shadowindex.Index{}
		}
	}
	var mu sync.Mutex
	walks, ctx := errgroup.WithContext(ctx)
	walks.SetLimit(parallelism)
	for id, x := range after {
		walks.Go(func() error {
			gone, err := x.Diff(tiering.Pages(ctx, b.From), before[id], tiering.Pages(ctx, b.To), func(o shadowindex.Object) {
				mu.Lock()
				defer mu.Unlock()
				added[o] = true
			})
			mu.Lock()
			defer mu.Unlock()
			for _, id := range gone {
				removed = append(removed, id.Key())
			}
			return err
		})
	}
	err := walks.Wait()
	return added, removed, err
}

func (b *backup) copyAll(ctx context.Context, objects map[shadowindex.Object]bool) error {
	var mu sync.Mutex
	var done, total int64
	for o := range objects {
		total += o.Size
	}
	b.Progress(0, total)
	// Loose segments go first, since the source drops them soonest.
	order := slices.SortedFunc(maps.Keys(objects), func(x, y shadowindex.Object) int { return int(x.ID.Level) - int(y.ID.Level) })
	copies, ctx := errgroup.WithContext(ctx)
	copies.SetLimit(parallelism)
	for i := 0; i < len(order) && ctx.Err() == nil; i++ {
		o := order[i]
		again := b.tried[o]
		b.tried[o] = true
		copies.Go(func() error {
			_, err := remote.Copy(ctx, remote.Object{Store: b.From, Key: o.ID.Key()}, remote.Object{Store: b.To, Key: o.ID.Key()}, o.Size)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err == nil:
				b.Objects, b.Bytes = b.Objects+1, b.Bytes+o.Size
			case !errors.Is(err, remote.ErrExists):
				return err
			case !again:
				b.Present++
			}
			done += o.Size
			b.Progress(done, total)
			return nil
		})
	}
	if err := copies.Wait(); err != nil || done == total {
		return err
	}
	return context.Cause(ctx)
}

func (b *backup) publish(ctx context.Context, next tiering.Cut) error {
	put := func(state shadowindex.State) error {
		key, data := shadowindex.CheckpointKey(b.target.Number, state.Head().Chain, state.Head().Number), state.Checkpoint()
		found, err := archiver.CreateOrRead(ctx, b.To, key, data)
		if err == nil && !bytes.Equal(found, data) {
			return fmt.Errorf("another copy has written %s: run one at a time", key)
		}
		return err
	}
	var puts errgroup.Group
	puts.SetLimit(parallelism)
	for _, s := range next.Shards {
		puts.Go(func() error { return put(s) })
	}
	err := puts.Wait()
	if err == nil {
		err = put(next.Catalog)
	}
	if err != nil {
		return err
	}
	return b.checkUnfenced(ctx) // a restore that began meanwhile may have taken the last copy
}
