package registry

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"shadowlog/broker/access"
	"shadowlog/broker/controller"
	"shadowlog/broker/route"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
)

const (
	// However many requests miss, a node asks the controller, or polls the origin's bucket, only this often.
	syncsPerSecond = 200
	pollsPerSecond = 5
	roundBurst     = 10

	syncPatience = 2 * time.Second
	pollPatience = 5 * time.Second
	// changePatience outlasts an election.
	changePatience = 15 * time.Second
	changeRetry    = 50 * time.Millisecond
)

// rounds lets callers share the work of catching up. Each is answered by a round that began after its call.
type rounds struct {
	limit *rate.Limiter
	begun atomic.Uint64
	// turn is held by the caller that runs a round, and guards the rest.
	turn  chan struct{}
	ended uint64
	err   error
}

func newRounds(perSecond rate.Limit) *rounds {
	return &rounds{limit: rate.NewLimiter(perSecond, roundBurst), turn: make(chan struct{}, 1)}
}

func (r *rounds) join(ctx context.Context, patience time.Duration, run func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	need := r.begun.Load() + 1
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if r.ended >= need {
		return r.err
	} else if err := r.limit.Wait(ctx); err != nil {
		return err
	}
	round := r.begun.Add(1)
	err := run(ctx)
	// That one caller gave up says nothing to the others.
	if err == nil || ctx.Err() == nil {
		r.ended, r.err = round, err
	}
	return err
}

// catchUp returns nil once this node has every change that was made before the call.
func (r *Registry) catchUp(ctx context.Context) error {
	if whole := r.directory.Origins.Whole(); whole != nil {
		if r.origin.join(ctx, pollPatience, whole.Refresh) != nil {
			return errNoOrigin
		}
	} else if r.controller.join(ctx, syncPatience, r.directory.Controller.Sync) != nil {
		return errNoController
	}
	return nil
}

var (
	errNoOrigin     = fail(codeUnconfirmed, "this read replica cannot read its origin's bucket, so its schemas may be out of date: try again")
	errNoController = fail(codeUnconfirmed, "this node cannot reach the controller, so its schemas may be out of date: try again")
	errReplica      = fail(codeNotPermitted, "this cluster is a read replica, which serves its origin's schemas: make the change at the origin")
)

// freshness is what a read needs.
type freshness bool

const (
	// known is for an answer that stays true, such as the schema of an ID.
	known freshness = false
	// newest is for one that a change can outdate. A read replica, and a node with no controller, give what they have.
	newest freshness = true
)

// read answers from a snapshot. It reports a miss only from one that has caught up.
func read[T any](ctx context.Context, r *Registry, caller access.Caller, need freshness, answer func(view) (T, error)) (none T, _ error) {
	v := r.view(caller)
	if (need == known || v.followed) && !v.topics.AwaitsOrigin() {
		if found, err := answer(v); !isMiss(err) {
			return found, err
		}
	}
	behind := r.catchUp(ctx)
	if v = r.view(caller); v.topics.AwaitsOrigin() {
		return none, errNoOrigin
	}
	found, err := answer(v)
	if behind != nil && isMiss(err) {
		return none, behind
	}
	return found, err
}

// A plan returns what is to replace a snapshot, or nil if that already has what was asked for. It may be called many times.
type plan func(context.Context, view) (*shadowindex.Registry, error)

// change carries out a plan, and notes the outcome in the audit log, with the detail as it then is.
func (r *Registry) change(c route.Call, target string, detail *string, p plan) error {
	ctx, cancel := context.WithTimeout(c.Context(), changePatience)
	defer cancel()
	for {
		changed, err := r.tryChange(ctx, c.Caller, p)
		if errors.Is(err, controller.ErrChanged) && ctx.Err() == nil || errors.Is(err, errNoController) && wake.Sleep(ctx, changeRetry) {
			continue
		} else if errors.Is(err, controller.ErrChanged) || errors.Is(err, controller.ErrUnavailable) {
			err = fail(codeTimeout, "the change may or may not have been made: %v", err)
		}
		if _, denied := errors.AsType[*denial](err); denied || err == nil && !changed {
			return err
		}
		return c.Did(target, *detail, err)
	}
}

func (r *Registry) tryChange(ctx context.Context, caller access.Caller, p plan) (changed bool, _ error) {
	if r.snapshot().followed {
		return false, errReplica
	}
	behind := r.catchUp(ctx)
	v := r.view(caller)
	next, err := p(ctx, v)
	switch {
	case next == nil && err == nil:
		return false, nil
	case behind != nil:
		return false, behind
	case err != nil:
		return false, err
	}
	s, err := r.claim(ctx)
	if err != nil {
		return false, err
	}
	defer func() { s.claimed.Store(false); r.unclaimed.Fire() }()
	if s != v.snapshot {
		v.snapshot = s
		if next, err = p(ctx, v); next == nil || err != nil {
			return false, err
		}
	}
	if err := checkGrowth(s.Registry, *next); err != nil {
		return false, err
	}
	return true, r.directory.Controller.ChangeRegistry(ctx, s.Registry, *next)
}

// claim waits for a snapshot that no other change on this node is replacing, since only one of them could succeed.
// A mutex would also make each wait for the one before it to reach the bucket.
func (r *Registry) claim(ctx context.Context) (*snapshot, error) {
	for {
		changed, unclaimed := r.directory.Controller.Changed().Next(), r.unclaimed.Next()
		if s := r.snapshot(); s.claimed.CompareAndSwap(false, true) {
			return s, nil
		}
		select {
		case <-changed:
		case <-unclaimed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
