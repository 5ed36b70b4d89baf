package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"shadowlog/remote"
	"shadowlog/shadowindex"
)

// This many failures share one reload of the index.
const maxSuspects = 4096

// Totals is what Verify found sound, and how many problems it reported.
type Totals struct {
	Partitions int   `json:"partitions"`
	Pages      int64 `json:"pages"`
	Extents    int64 `json:"extents"`
	Bytes      int64 `json:"bytes"`
	Problems   int   `json:"problems"`
}

// verification is one call of Verify.
type verification struct {
	store                 remote.Store
	pages, extents, bytes atomic.Int64

	mu       sync.Mutex
	report   func(Problem)
	problems int
}

// Verify reads every chain, and every page, block table and batch of one topic or, with no name, of all. It calls
// report for each problem, one call at a time, and goes on. An error means that it could not go on.
func Verify(ctx context.Context, store remote.Store, topic string, report func(Problem)) (Totals, error) {
	x, err := load(ctx, store)
	if err != nil {
		return Totals{}, err
	}
	topics, err := x.topics(topic)
	if err != nil {
		return Totals{}, err
	}
	v := &verification{store: store, report: report}
	for _, p := range x.chainProblems() {
		v.found(p)
	}
	scope := map[shadowindex.PartitionID][]span{}
	for _, t := range topics {
		for number := range int32(len(t.Partitions)) {
			scope[shadowindex.PartitionID{Topic: t.ID, Number: number}] = []span{{0, math.MaxInt64}}
		}
	}
	if err = v.checkpoints(ctx, x); err == nil {
		err = (&pass{verification: v, index: x, look: 1}).run(ctx, scope)
	}
	return Totals{len(scope), v.pages.Load(), v.extents.Load(), v.bytes.Load(), v.problems}, err
}

func (v *verification) found(p Problem) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.problems++
	v.report(p)
}

// checkpoints checks each chain's newest, since loading passes over a damaged one in silence.
func (v *verification) checkpoints(ctx context.Context, x *index) error {
	var checks errgroup.Group
	checks.SetLimit(parallelism)
	for _, chain := range append(x.catalog.ShardIDs(), shadowindex.CatalogChain) {
		checks.Go(func() error {
			prefix := shadowindex.CheckpointPrefix(x.source.Number, chain)
			keys, err := remote.List(ctx, v.store, prefix, "")
			numbers := shadowindex.KeyNumbers(prefix, keys)
			if err != nil || len(numbers) == 0 {
				return err
			}
			newest := slices.Max(numbers)
			key := shadowindex.CheckpointKey(x.source.Number, chain, newest)
			raw, err := remote.Get(ctx, v.store, key)
			if err == nil {
				err = shadowindex.CheckCheckpoint(raw, chain, newest)
			}
			// One that has gone since the listing has been replaced.
			if err != nil && !errors.Is(err, remote.ErrNotFound) && ctx.Err() == nil {
				v.found(Problem{Kind: kindOf(err), Object: key, Detail: err.Error()})
			}
			return nil
		})
	}
	return checks.Wait()
}

// suspect is a failure that a later pass must confirm.
type suspect struct {
	partition shadowindex.PartitionID
	object    shadowindex.SegmentID
	span
}

// pass checks some offsets against one index. What fails is looked at again by a pass with a newer index, which
// reports it if it fails the same way, and otherwise checks whatever holds those offsets now.
type pass struct {
	*verification
	index   *index
	look    int
	earlier map[suspect]bool
	jobs    errgroup.Group

	// suspecting is held throughout a later pass, which holds back this one.
	suspecting sync.Mutex
	suspects   map[suspect]bool
	err        error
}

// run checks each partition's spans, which are in order and do not overlap.
func (p *pass) run(ctx context.Context, scope map[shadowindex.PartitionID][]span) error {
	p.jobs.SetLimit(parallelism)
	shared := map[shadowindex.SegmentID][]part{}
	for _, id := range slices.SortedFunc(maps.Keys(scope), shadowindex.PartitionID.Compare) {
		if _, exists := p.index.catalog.Placement(id); !exists || ctx.Err() != nil {
			continue
		}
		partition, _ := p.index.find(id)
		if partition == nil {
			p.found(p.index.unplaced(id))
			continue
		}
		spans := scope[id]
		wanted := func(from, to int64) bool {
			from = max(from, partition.Start)
			i := sort.Search(len(spans), func(i int) bool { return spans[i].to > from })
			return from < to && i < len(spans) && spans[i].from < to
		}
		if root := partition.Root; root != nil && wanted(root.Offset, root.End) {
			p.jobs.Go(func() error { p.tree(ctx, id, *root, wanted); return nil })
		}
		for _, page := range partition.Aborts.Pages {
			if wanted(page.Offset, page.End) {
				p.jobs.Go(func() error { p.aborts(ctx, id, page); return nil })
			}
		}
		for _, e := range partition.Extents {
			if wanted(e.Offset, e.End) {
				shared[e.Segment] = append(shared[e.Segment], part{id, e})
			}
		}
	}
	for _, parts := range shared {
		p.jobs.Go(func() error { p.segment(ctx, parts); return nil })
	}
	_ = p.jobs.Wait() // jobs report through fail
	p.lookAgain(ctx)
	return cmp.Or(context.Cause(ctx), p.err)
}

func (p *pass) tree(ctx context.Context, id shadowindex.PartitionID, page shadowindex.Page, wanted func(from, to int64) bool) {
	if ctx.Err() != nil {
		return
	}
	entries, err := readPage(ctx, p.store, page)
	if err != nil {
		p.fail(ctx, id, pageFailure(page, err))
		return
	}
	p.pages.Add(1)
	for _, child := range entries.Pages {
		if wanted(child.Offset, child.End) {
			p.spread(func() { p.tree(ctx, id, child, wanted) })
		}
	}
	for _, e := range entries.Extents {
		if wanted(e.Offset, e.End) {
			p.spread(func() { p.segment(ctx, []part{{id, e}}) })
		}
	}
}

func (p *pass) aborts(ctx context.Context, id shadowindex.PartitionID, page shadowindex.Page) {
	err := withRange(ctx, p.store, page.ID, 0, page.Size, func(raw []byte) error { _, err := page.DecodeAborts(raw); return err })
	if err != nil {
		p.fail(ctx, id, pageFailure(page, err))
		return
	}
	p.pages.Add(1)
}

// spread does work itself if no place is free: jobs that all waited for one would never end.
func (p *pass) spread(work func()) {
	if !p.jobs.TryGo(func() error { work(); return nil }) {
		work()
	}
}

func (p *pass) fail(ctx context.Context, id shadowindex.PartitionID, f *failure) {
	s := suspect{id, f.object, f.span}
	switch {
	case ctx.Err() != nil:
	case p.earlier[s] || p.look == maxLooks:
		partition, _ := p.index.find(id)
		problem := f.problem(p.index.catalog.Topics[id.Topic].Name, id.Number, partition.Start)
		if !p.earlier[s] {
			problem.Kind, problem.Detail = Unreadable, "these offsets were rewritten each time they were read: try again"
		}
		p.found(problem)
	default:
		p.suspecting.Lock()
		defer p.suspecting.Unlock()
		if p.suspects == nil {
			p.suspects = map[suspect]bool{}
		}
		if p.suspects[s] = true; len(p.suspects) == maxSuspects {
			p.lookAgain(ctx)
		}
	}
}

func (p *pass) lookAgain(ctx context.Context) {
	suspects := p.suspects
	if p.suspects = nil; len(suspects) == 0 || p.err != nil {
		return
	}
	x, err := load(ctx, p.store)
	if err != nil {
		p.err = fmt.Errorf("some objects could not be read, and then neither could the index: %w", err)
		return
	}
	scope := map[shadowindex.PartitionID][]span{}
	for _, s := range slices.SortedFunc(maps.Keys(suspects), func(a, b suspect) int { return cmp.Compare(a.from, b.from) }) {
		scope[s.partition] = append(scope[s.partition], s.span)
	}
	p.err = (&pass{verification: p.verification, index: x, look: p.look + 1, earlier: suspects}).run(ctx, scope)
}
