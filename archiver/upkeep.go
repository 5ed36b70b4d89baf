package archiver

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"shadowlog/internal/hot"
	"shadowlog/internal/wake"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

// Standing says what upkeep may do to a partition.
type Standing uint8

const (
	// Frozen partitions are deleted, or on their way to another shard.
	Frozen Standing = iota
	// Arriving ones are only copied out of their old shard's segments.
	Arriving
	// Free ones have no such limit.
	Free
)

// Kept is what upkeep needs of a shard.
type Kept interface {
	Chain
	hot.Log
	// Inspect holds the published state still while it runs look, which must not keep the maps or call the shard.
	Inspect(look func(*shadowindex.Shard))
	// Policies returns the rules of this moment. What it returns may be called from within Inspect.
	Policies() func(shadowindex.PartitionID) (Standing, *Compacting)
	// HotBatches returns the batches with just these offsets, or nil if the hot tier lacks any.
	HotBatches(id shadowindex.PartitionID, offset, end int64) []hot.Batch
	// Reserve commits that these objects may come to exist. They are garbage unless the next upkeep claims them.
	Reserve(ctx context.Context, objects []shadowindex.SegmentID) error
	// Unclaimed reports whether there are reserved objects.
	Unclaimed() bool
	// Submit commits an upkeep, and returns once it is published. Without hurry it waits for the next seal.
	Submit(ctx context.Context, u *shadowindex.Upkeep, claimed []shadowindex.SegmentID, hurry bool) error
	// Settle returns once no upkeep is waiting to be published.
	Settle(ctx context.Context) error
	// Arrivals rings when a partition has arrived and been published.
	Arrivals() wake.Bell
}

// keeper does one shard's upkeep, a step at a time. It forgets everything with the leadership, and loses nothing by it.
type keeper struct {
	*Archiver
	shard Kept
	// tasks take turns, so that a long one holds up no other.
	tasks []task
	// merging has the levels that a job is merging, and trimmed each partition's start as of its last trim.
	merging map[shadowindex.Level]bool
	trimmed map[shadowindex.PartitionID]int64
	// leftOver has the segments that a merge has been through.
	leftOver map[shadowindex.SegmentID]bool
	// arriving and passing are set while those jobs are planned, and compacting while a pass holds the node's key map.
	arriving, passing, compacting bool
	// lessons has what the last pass learned about when a partition's next is due.
	lessons map[shadowindex.PartitionID]lesson
	// surveyed is when every partition was last looked at, and collected when garbage was.
	surveyed, collected time.Time
	cannotCollect       bool
	// chores counts the jobs from the last survey that have not ended.
	chores  int
	suspect chan located

	mu sync.Mutex
	// damaged holds when each spot last could not be read. Upkeep works around it for a while, and then tries again.
	damaged map[spot]time.Time
}

// task is a planned job. A job that has lost a step cannot go on, so it ends unfinished and is planned again.
type task struct {
	step job
	end  func(finished bool)
	// An urgent task takes every turn, since a hand-over waits for it.
	urgent bool
}

func (k *keeper) queue(t task) {
	if t.urgent {
		k.tasks = slices.Insert(k.tasks, 0, t)
	} else {
		k.tasks = append(k.tasks, t)
	}
}

// job adds its next step to a draft, and reports whether it has more.
type job func(context.Context, *draft) (more bool, _ error)

// located is an extent and its partition.
type located struct {
	id shadowindex.PartitionID
	shadowindex.Extent
}

// spot is an extent, or a page.
type spot struct {
	object shadowindex.SegmentID
	pos    int64
}

// RunUpkeep merges, compacts, pages, purges, collects and scrubs a shard's objects until ctx ends. Only a failure
// that IsFatal ends it sooner.
func (a *Archiver) RunUpkeep(ctx context.Context, s Kept) error {
	k := &keeper{
		Archiver: a, shard: s, merging: map[shadowindex.Level]bool{}, trimmed: map[shadowindex.PartitionID]int64{},
		leftOver: map[shadowindex.SegmentID]bool{}, suspect: make(chan located, 1), damaged: map[spot]time.Time{},
		lessons: map[shadowindex.PartitionID]lesson{},
	}
	defer k.stopCompacting()
	defer func() { a.Damaged.Add(-int64(len(k.damaged))) }()
	work, ctx := errgroup.WithContext(ctx)
	work.Go(func() error { return k.run(ctx) })
	work.Go(func() error { return k.scrub(ctx) })
	work.Go(func() error { return a.collectChain(ctx, s) })
	return work.Wait()
}

// After failures in a row the pause doubles this many times, since each try may upload.
const maxBackOffs = 4

func (k *keeper) run(ctx context.Context) error {
	for failures := 0; ctx.Err() == nil; {
		err := k.shard.Settle(ctx)
		if err == nil {
			k.plan(time.Now())
			err = k.step(ctx)
		}
		switch {
		case IsFatal(err):
			return err
		case err == nil || ctx.Err() != nil || errors.Is(err, shadowindex.ErrStale) || errors.Is(err, errWorkAround):
			failures = 0
		default:
			if failures++; failures == 1 {
				k.opts.Logger.Warn("a step of upkeep has failed, and will be tried again", "group", k.shard.Head().Chain, "error", err)
			}
		}
		if len(k.tasks) == 0 || err != nil {
			k.rest(ctx, k.opts.Upkeep.Every<<min(max(failures-1, 0), maxBackOffs))
		}
	}
	return context.Cause(ctx)
}

func (k *keeper) rest(ctx context.Context, pause time.Duration) {
	timer := time.NewTimer(pause)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	case <-k.shard.Arrivals():
		k.planArrivals()
	case suspect := <-k.suspect:
		k.planRepair(suspect)
	}
}

func (k *keeper) planRepair(l located) { k.queue(task{step: k.repair(l), end: func(bool) {}}) }

func (k *keeper) plan(now time.Time) {
	select {
	case <-k.shard.Arrivals():
		k.planArrivals()
	case suspect := <-k.suspect:
		k.planRepair(suspect)
	default:
	}
	k.planMerges(now)
	if k.chores > 0 || now.Sub(k.surveyed) < k.opts.Upkeep.SurveyEvery {
		return
	}
	k.surveyed = now
	k.planArrivals()
	found := k.survey(now)
	for _, chore := range k.choresFor(found) {
		k.chores++
		k.queue(task{step: chore, end: func(finished bool) {
			if k.chores--; !finished {
				k.surveyed = time.Time{}
				clear(k.trimmed)
			}
		}})
	}
	// A pass may take hours, so it is no chore: surveys go on beside it.
	if len(found.compact) > 0 && !k.passing {
		k.passing = true
		k.queue(task{step: k.compact(found.compact), end: func(bool) { k.passing = false; k.stopCompacting() }})
	}
}

// step does the next task's next step, and collects whether or not that works.
func (k *keeper) step(ctx context.Context) error {
	d, stale := k.newDraft(), k.shard.Unclaimed()
	if len(k.tasks) == 0 {
		return k.submit(ctx, d, stale)
	}
	next := k.tasks[0]
	k.tasks = k.tasks[1:]
	more, err := next.step(ctx, d)
	if err != nil {
		if next.end(false); IsFatal(err) {
			return err
		}
		return errors.Join(err, k.submit(ctx, k.newDraft(), stale))
	}
	d.hurry = d.hurry || more
	if err = k.submit(ctx, d, stale); err == nil && more {
		k.queue(next)
	} else {
		next.end(err == nil)
	}
	return err
}

// submit commits even an empty draft if there are stale reservations, since that makes them garbage.
func (k *keeper) submit(ctx context.Context, d *draft, stale bool) error {
	if err := k.collect(ctx, d); err != nil {
		return err
	}
	if len(d.Edits)+d.Buried+d.Collected == 0 && !stale {
		return nil
	}
	if err := d.uploadPages(ctx); err != nil {
		return err
	}
	d.Garbage, d.Doomed = slices.Concat(d.Garbage, d.pages.Garbage), slices.Concat(d.pages.Doomed, d.Doomed)
	slices.SortFunc(d.Edits, func(a, b shadowindex.Edit) int { return a.ID.Compare(b.ID) })
	return k.shard.Submit(ctx, &d.Upkeep, d.claimed, d.hurry || len(k.tasks) > 0)
}

// draft is an upkeep being made.
type draft struct {
	shadowindex.Upkeep
	*keeper
	pages shadowindex.Splicer
	hurry bool

	mu      sync.Mutex
	claimed []shadowindex.SegmentID
}

func (k *keeper) newDraft() *draft {
	d := &draft{keeper: k}
	k.shard.Inspect(func(s *shadowindex.Shard) { d.Number = s.Upkeeps + 1 })
	d.pages.Name = k.newNamer().next
	return d
}

// namer names the objects of one job. Its loose segments count as one run, since they share an attempt.
type namer struct {
	mu   sync.Mutex
	last shadowindex.SegmentID
}

func (k *keeper) newNamer() *namer {
	return &namer{last: shadowindex.SegmentID{Incarnation: k.opts.Incarnation, Shard: k.shard.Head().Chain, Attempt: rand.Uint64()}}
}

func (n *namer) next() shadowindex.SegmentID {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.last.Part++
	return n.last
}

// upload writes objects that the upkeep will refer to.
func (d *draft) upload(ctx context.Context, objects map[shadowindex.SegmentID][]byte) error {
	if len(objects) == 0 {
		return nil
	}
	ids := slices.SortedFunc(maps.Keys(objects), shadowindex.SegmentID.Compare)
	if err := d.shard.Reserve(ctx, ids); err != nil {
		return err
	}
	d.mu.Lock()
	d.claimed = append(d.claimed, ids...)
	d.mu.Unlock()
	var puts errgroup.Group
	puts.SetLimit(maxParallelRequests)
	for id, data := range objects {
		puts.Go(func() error { return d.createUnique(ctx, id.Key(), data) })
	}
	return puts.Wait()
}

func (d *draft) uploadPages(ctx context.Context) error { return d.upload(ctx, d.pages.Written) }

func (d *draft) splice(ctx context.Context, root *shadowindex.Page, from, to int64, with []shadowindex.Extent) (*shadowindex.Page, error) {
	d.pages.Load = d.loader(ctx)
	return d.pages.Splice(root, from, to, with)
}

func (k *keeper) loader(ctx context.Context) shadowindex.Loader {
	return func(p shadowindex.Page) (e shadowindex.Entries, err error) {
		raw, err := remote.Get(ctx, k.opts.Store, p.ID.Key())
		if err == nil {
			e, err = p.Decode(raw)
		}
		return e, err
	}
}

// partition returns a copy of a published partition, without its producers, if it has this standing.
func (k *keeper) partition(id shadowindex.PartitionID, want Standing) (p shadowindex.Partition, ok bool) {
	standing, _ := k.shard.Policies()(id)
	k.shard.Inspect(func(s *shadowindex.Shard) {
		if found := s.Partitions[id]; found != nil && standing == want {
			p, ok = *found, true
			p.Producers = nil
		}
	})
	return p, ok
}
