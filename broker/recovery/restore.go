// Package recovery makes a cluster's next incarnation out of its bucket, and brings topics in from other buckets.
//
// A restore does all of its mending before the new cluster exists: it writes an opening for each chain, in which no
// transaction is open and no group is ahead of its data. Nothing refers to those until the incarnation's record is
// written, so a restore that is interrupted, or loses a race, has changed nothing but the fences.
package recovery

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"shadowlog/archiver"
	"shadowlog/broker/group"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

const (
	parallelism = 16
	maxFencings = 8
)

// Restore takes a bucket over.
type Restore struct {
	// Old is the bucket's newest incarnation.
	Old tiering.Source
	// Salvage makes do with an incomplete bucket.
	Salvage bool
	// Replica is nil unless a read replica is being promoted.
	Replica *Replica
	Logger  *slog.Logger
}

// Plan changes nothing.
func (r Restore) Plan(ctx context.Context) (tiering.RestorePlan, error) {
	plan, err := r.Old.PlanRestore(ctx, r.Salvage)
	if err == nil && plan.Catalog.Life(r.Old.Incarnation).Number >= shadowindex.MaxIncarnation {
		return plan, fmt.Errorf("the cluster has been restored %d times, which is the limit", shadowindex.MaxIncarnation-1)
	}
	if err == nil && !r.Salvage {
		err = plan.CheckNewest(ctx, r.Old.Store)
	}
	return plan, err
}

// Prepare fences the old cluster, and returns the record that completes the restore once it is claimed. It also
// returns what the plan has become, since the old cluster may have gone on.
func (r Restore) Prepare(ctx context.Context, plan tiering.RestorePlan) (next shadowindex.Incarnation, _ tiering.RestorePlan, err error) {
	if plan.Ends.LooksAlive(time.Now()) {
		r.Logger.Warn("the origin looks alive: it will be fenced and stop, and what it has not archived is lost", "last_wrote", time.Since(plan.Ends.Heard()).Round(time.Millisecond))
	}
	if plan, err = r.fence(ctx, plan); err != nil {
		return next, plan, err
	}
	next = shadowindex.Incarnation{Number: plan.Catalog.Life(r.Old.Incarnation).Number + 1, Cluster: r.Old.Cluster, Claim: shadowindex.NewID(), Time: time.Now().UnixMilli()}
	r.Logger.Info("restoring", "cluster", next.Cluster, "incarnation", next.Number, "topics", len(plan.Catalog.Topics),
		"as_of", plan.Heard().UTC(), "records_left_out", plan.LeftOut())
	o := &opening{next: next, contents: plan.Catalog.Clone(), shards: map[shadowindex.ChainID]*shadowindex.Shard{}, additions: map[shadowindex.ChainID][]addition{}}
	// The catalog may have been taken back to agree with the shards, which must not bring back a revoked right, free a schema's
	// ID for another, or take an inline transform off its topic.
	newest := plan.Ends.Catalog
	o.contents.Access, o.contents.Registry, o.contents.Transforms = newest.Access, newest.Registry, newest.Transforms
	o.contents.Registry.Changed = min(newest.Registry.Changed, o.contents.Version)
	for id, s := range plan.Shards {
		o.shards[id] = s.Clone()
	}
	if r.Replica != nil {
		if err := o.takeIn(r.Replica); err != nil {
			return next, plan, err
		}
	}
	o.lowerFloors()
	objects := map[string][]byte{}
	if err = o.mend(r.Replica); err == nil {
		next.Adopted, err = o.encode(plan.Catalog.Head().Number+1, objects)
	}
	if err != nil {
		return next, plan, err
	}
	return next, plan, archiver.Put(ctx, r.Old.Store, objects)
}

// fence ends every chain, and returns a plan that was made after that. The catalog goes first: a shard publishes
// nothing about a topic that the catalog has not.
//
// A fence that is written proves little, since a live cluster may have passed its slot and collected it, and a copy
// goes on by checkpoints. Only a later plan that ends at the fences does.
func (r Restore) fence(ctx context.Context, plan tiering.RestorePlan) (_ tiering.RestorePlan, err error) {
	var mu sync.Mutex
	fenced := map[shadowindex.Head]bool{}
	end := func(at shadowindex.Head) error {
		head, err := archiver.Fence(ctx, r.Old.Store, r.Old.Number, at)
		mu.Lock()
		defer mu.Unlock()
		fenced[head] = true
		return err
	}
	for range maxFencings {
		if err := end(plan.Ends.Catalog.Head()); err != nil {
			return plan, err
		}
		var fences errgroup.Group
		fences.SetLimit(parallelism)
		for _, s := range plan.Ends.Shards {
			fences.Go(func() error { return end(s.Head()) })
		}
		if err = fences.Wait(); err == nil {
			plan, err = r.Old.PlanRestore(ctx, r.Salvage)
		}
		if err != nil {
			return plan, err
		}
		isOpen := func(s *shadowindex.Shard) bool { return !fenced[s.Head()] }
		if fenced[plan.Ends.Catalog.Head()] && !slices.ContainsFunc(slices.Collect(maps.Values(plan.Ends.Shards)), isOpen) {
			return plan, nil
		}
	}
	return plan, errors.New("the old cluster keeps getting past its fences: stop it")
}

// opening is the state that an incarnation starts from, as it is being made.
type opening struct {
	next      shadowindex.Incarnation
	contents  shadowindex.Contents
	shards    map[shadowindex.ChainID]*shadowindex.Shard
	additions map[shadowindex.ChainID][]addition
}

func (o *opening) find(id shadowindex.PartitionID) (*shadowindex.Partition, string) {
	if _, exists := o.contents.Placement(id); !exists {
		return nil, ""
	}
	p, _, _ := o.contents.Locate(o.shards, id)
	return p, o.contents.Topics[id.Topic].Name
}

// lowerFloors keeps a transform that was to start after records that are lost from passing over those that take their offsets.
// For the same reason it forgets what it was to skip.
func (o *opening) lowerFloors() {
	for name, t := range o.contents.Transforms {
		lowered := *t
		lowered.Revision, lowered.Floors = shadowindex.NewID(), make([]int64, len(t.Floors))
		lowered.Changed, lowered.Skips = min(t.Changed, o.contents.Version), nil
		for number, floor := range t.Floors {
			id := shadowindex.PartitionID{Topic: t.FloorsOf, Number: int32(number)}
			if p, _ := o.find(id); p != nil {
				lowered.Floors[number] = min(floor, p.End)
			} else if topic := o.contents.Topics[id.Topic]; topic == nil || topic.FirstGeneration(id.Number) > 0 {
				lowered.Floors[number] = floor // a followed or imported partition has lost nothing
			}
		}
		o.contents.Transforms = o.contents.Transforms.With(name, &lowered)
	}
}

// mend aborts every open transaction, and makes the groups agree with the data.
func (o *opening) mend(replica *Replica) error {
	for id, place := range o.contents.Placements() {
		p, home, _ := o.contents.Locate(o.shards, id)
		if p == nil {
			continue // an import, which has neither
		}
		a := newAddition(id, p, max(p.Epochs.Last(), place.Epoch(o.next.FirstTerm())), o.next.Time)
		if a.abortAll(); id.Topic == shadowindex.OffsetsTopic {
			pairs, err := group.Restore(p.Table, replica.table(id), o.find, o.next.Time)
			if err != nil {
				return fmt.Errorf("partition %d of the groups' offsets: %w", id.Number, err)
			}
			a.write(pairs)
		}
		if len(a.data) > 0 {
			o.additions[home] = append(o.additions[home], *a)
		}
	}
	return nil
}

// encode adds the openings, and the segments of what has been added, to objects. It returns the openings' heads.
func (o *opening) encode(catalogNumber uint64, objects map[string][]byte) (heads []shadowindex.Head, _ error) {
	point := shadowindex.Point{Time: o.next.Time, Manifests: map[shadowindex.ChainID]uint64{shadowindex.CatalogChain: catalogNumber}}
	var states []shadowindex.State
	for _, id := range o.contents.ShardIDs() {
		s := o.shards[id]
		if additions := o.additions[id]; len(additions) > 0 {
			name := shadowindex.SegmentID{Incarnation: o.next.Number, Shard: id, Attempt: rand.Uint64()}
			segment, changes, err := pack(name, additions)
			if err == nil {
				err = advance(s, changes, o.next.Time)
			}
			if err != nil {
				return nil, err
			}
			objects[name.Key()] = segment
		}
		if point.Manifests[id] = s.Head().Number; s.Head().Number > 0 {
			states = append(states, s)
		}
	}
	states = append(states, shadowindex.NewCatalog(catalogNumber, o.contents, shadowindex.Vitals{Pulse: shadowindex.Pulse{Time: o.next.Time}, Point: point}))
	for _, state := range states {
		heads, objects[o.next.OpeningKey(state.Head().Chain)] = append(heads, state.Head()), state.Checkpoint()
	}
	return heads, nil
}

// advance makes changes as a manifest would, with all of its checks.
func advance(s *shadowindex.Shard, changes []shadowindex.Change, now int64) error {
	slices.SortFunc(changes, func(a, b shadowindex.Change) int { return a.ID.Compare(b.ID) })
	return s.Apply(shadowindex.Delta{CatalogVersion: s.CatalogVersion, Changes: changes}.Manifest(s.Head(), now))
}
