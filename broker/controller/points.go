package controller

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"shadowlog/broker/cluster"
	"shadowlog/broker/rpc"
	"shadowlog/internal/codec"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
)

// A restore point is made in steps, and any failure discards it:
//
//  1. Every transaction coordinator holds new commits back, and finishes the markers of earlier ones.
//  2. Every shard seals.
//  3. The coordinators go on, and prove that they were the only ones throughout.
//  4. Once the seals are published, the catalog lists them.
//
// Only the last step waits for the bucket.
const (
	minPointEvery = 250 * time.Millisecond
	// A point whose seals are not published by then is given up for a newer one.
	publishLimit = 2 * time.Minute
	// Collection waits this long to hear from the controller's leader.
	sparedTimeout = 2 * time.Second
	maxPointCalls = 64
)

var (
	errNoLeader   = errors.New("a shard has no leader")
	errHandedOver = errors.New("partitions have changed shards meanwhile")
)

// proposal is a point that waits for the catalog's next manifest. It must follow the one that it was made after.
type proposal struct {
	shadowindex.Point
	after int64
}

// Point is the newest restore point that the bucket is known to have.
func (c *Controller) Point() shadowindex.Point { return c.shown.state.Load().ledger.Published.Point }

// AwaitPoint returns once a restore would bring back every transaction that was committed before the call.
func (c *Controller) AwaitPoint(ctx context.Context) error {
	if !c.View().NeedsPoints() {
		return nil
	}
	_, err := c.ask(ctx, request{Point: true})
	return err
}

// Spared implements archiver.Options.Spared.
func (c *Controller) Spared(ctx context.Context, chain shadowindex.ChainID) (uint64, error) {
	if !c.View().NeedsPoints() {
		ctx, cancel := context.WithTimeout(ctx, sparedTimeout)
		defer cancel()
		if err := c.Sync(ctx); err != nil || !c.View().NeedsPoints() {
			return math.MaxUint64, err
		}
	}
	return c.Point().Manifests[chain], nil
}

// makePoints runs a little faster than the shards' own timers, so that its seals take the place of theirs.
func (r *Replica) makePoints(ctx context.Context) error {
	if err := r.Changed().Until(ctx, func() bool { return r.View().NeedsPoints() }); err != nil {
		return err
	}
	every := max(r.opts.ArchiveInterval*9/10, minPointEvery)
	for made := (time.Time{}); ; {
		began, pause := time.Now(), min(every, r.opts.PulseEvery/2)
		// An idle cluster's points stand in for its pulses.
		if since := time.Since(made); since >= every && r.hasChangedSincePoint() || since >= max(every, r.opts.PulseEvery*9/10) {
			if err := r.makePoint(ctx); err == nil {
				made, pause = began, every-time.Since(began)
			} else {
				r.opts.Logger.Debug("a restore point is put off", "error", err)
				pause = max(minPointEvery, min(time.Since(began), cluster.HoldLimit))
			}
		}
		if !wake.Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}

func (r *Replica) hasChangedSincePoint() bool {
	point, health := r.Point(), r.opts.Observer.Health()
	return slices.ContainsFunc(r.View().ShardIDs(), func(id shadowindex.ChainID) bool { return health.Shard(id).Seal != point.Manifests[id] })
}

func (r *Replica) makePoint(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, publishLimit)
	defer cancel()
	if err := r.pointing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.pointing.Release(1)
	next := proposal{after: r.Point().Time}
	view, err := r.cutWhileHeld(ctx, &next.Point)
	if err == nil {
		err = r.awaitSeals(ctx, view, next.Manifests)
	}
	if err == nil {
		err = r.AwaitPublished(ctx, r.View().Version)
	}
	if err != nil {
		return err
	}
	published := r.machine.state.Load().ledger.Published
	if published.HandsOver(view.Contents) {
		return errHandedOver
	}
	if err := r.group.Confirm(ctx); err != nil {
		return err
	}
	next.Time, next.Manifests[shadowindex.CatalogChain] = max(next.Time, next.after+1), published.Head().Number
	r.proposed.Store(&next)
	r.Changed().Fire()
	if err := r.Changed().Until(ctx, func() bool { return r.Point().Time != next.after }); err != nil || r.Point().Time == next.Time {
		return err
	}
	return errStaleChange
}

// cutWhileHeld seals the shards of the view that it returns.
func (r *Replica) cutWhileHeld(ctx context.Context, point *shadowindex.Point) (view *cluster.View, err error) {
	health, view := r.opts.Observer.Health(), r.View()
	if !view.NeedsPoints() || slices.ContainsFunc(view.ShardIDs(), func(id shadowindex.ChainID) bool { return health.Shard(id).Leader == cluster.NoLeader }) {
		return nil, errNoLeader
	}
	coordinators, leaders := view.Topics[shadowindex.TransactionsTopic].Partitions, map[int32]bool{}
	for _, p := range coordinators {
		leaders[health.Shard(p.Shard).Leader] = true
	}
	nodes, id := slices.Collect(maps.Keys(leaders)), binary.AppendUvarint(nil, rand.Uint64())
	tell := func(ctx context.Context, method rpc.Method) (map[int32]uint64, error) {
		ctx, cancel := context.WithTimeout(ctx, cluster.HoldLimit)
		defer cancel()
		return callEach(ctx, nodes, func(ctx context.Context, node int32) ([]byte, error) {
			return r.opts.Network.Call(ctx, node, method, id)
		})
	}
	defer func() {
		_, releaseErr := tell(ctx, cluster.MethodRelease)
		err = errors.Join(err, releaseErr)
	}()
	holding, cancel := context.WithTimeout(ctx, cluster.HoldLimit)
	defer cancel()
	held, err := tell(holding, cluster.MethodHold)
	left := uint64(len(coordinators))
	for _, count := range held {
		left -= count
	}
	if err != nil || left != 0 {
		return nil, errors.Join(err, errors.New("not every coordinator could be held"))
	}
	// A shard that is newer than this view can have no commit before the hold ends.
	view, point.Time = r.View(), time.Now().UnixMilli()
	point.Manifests, err = callEach(holding, view.ShardIDs(), func(ctx context.Context, id shadowindex.ChainID) ([]byte, error) {
		return r.callShard(ctx, id, cluster.MethodCut, 0)
	})
	return view, err
}

func (r *Replica) awaitSeals(ctx context.Context, view *cluster.View, manifests map[shadowindex.ChainID]uint64) error {
	last := r.Point().Manifests
	fresh := slices.DeleteFunc(view.ShardIDs(), func(id shadowindex.ChainID) bool { return manifests[id] == last[id] })
	_, err := callEach(ctx, fresh, func(ctx context.Context, id shadowindex.ChainID) ([]byte, error) {
		for {
			// A leader that is cut off would never answer.
			try, cancel := context.WithTimeout(ctx, cluster.HoldLimit)
			_, err := r.callShard(try, id, cluster.MethodPublished, manifests[id])
			if cancel(); r.View().Groups[id].Life != view.Groups[id].Life {
				return nil, fmt.Errorf("%s has been lost or removed", id)
			}
			if err == nil || !wake.Sleep(ctx, askRetry) {
				return nil, err
			}
		}
	})
	return err
}

func (r *Replica) callShard(ctx context.Context, id shadowindex.ChainID, method rpc.Method, manifest uint64) ([]byte, error) {
	leader := r.opts.Observer.Health().Shard(id).Leader
	if leader == cluster.NoLeader {
		return nil, errNoLeader
	}
	return r.opts.Network.Call(ctx, leader, method, codec.Tagged(uint64(id), func(w *codec.Writer) { w.Uint(manifest) }))
}

// callEach makes calls side by side, and returns the number that starts each reply.
func callEach[K comparable](ctx context.Context, keys []K, call func(context.Context, K) ([]byte, error)) (map[K]uint64, error) {
	var mu sync.Mutex
	var calls errgroup.Group
	calls.SetLimit(maxPointCalls)
	numbers := make(map[K]uint64, len(keys))
	for _, key := range keys {
		calls.Go(func() error {
			reply, err := call(ctx, key)
			mu.Lock()
			defer mu.Unlock()
			numbers[key] = codec.NewReader(reply).Uint()
			return err
		})
	}
	return numbers, calls.Wait()
}
