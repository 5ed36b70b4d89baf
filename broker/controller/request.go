package controller

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"shadowlog/broker/cluster"
	"shadowlog/broker/raftgroup"
	"shadowlog/broker/rpc"
	"shadowlog/internal/codec"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
)

const (
	askRetry = 20 * time.Millisecond
	// One try takes at most this long, since the leader may have changed meanwhile.
	tryTimeout = 5 * time.Second
)

// request has one of its parts, or none to learn the newest version. Each can safely be made again.
// It travels as JSON, so that a later release can add fields.
type request struct {
	Register    *Registration         `json:",omitzero"`
	SetState    *stateChange          `json:",omitzero"`
	Throttle    *Throttling           `json:",omitzero"`
	Create      []Spec                `json:",omitzero"`
	Grow        []Growth              `json:",omitzero"`
	Configure   []Configuration       `json:",omitzero"`
	Delete      []shadowindex.ID      `json:",omitzero"`
	Reassign    []Reassignment        `json:",omitzero"`
	Abandon     []shadowindex.ChainID `json:",omitzero"`
	ProducerIDs uint32                `json:",omitzero"`
	Settle      *Settlement           `json:",omitzero"`
	HandOver    []cluster.Placed      `json:",omitzero"`
	Arrived     []cluster.Placed      `json:",omitzero"`
	Follow      *following            `json:",omitzero"`
	Access      []byte                `json:",omitzero"`
	Registry    *registryChange       `json:",omitzero"`
	Transform   *transformChange      `json:",omitzero"`
	Point       bool                  `json:",omitzero"`
	// Term goes with HandOver. DryRun checks a request and changes nothing.
	Term   uint64 `json:",omitzero"`
	DryRun bool   `json:",omitzero"`
}

type answer struct {
	// Failure is for the whole request. Each has a place for each item of a list.
	Failure *failure   `json:",omitzero"`
	Each    []*failure `json:",omitzero"`
	// Version is a state that the request has taken effect in.
	Version         uint64
	FirstProducerID int64            `json:",omitzero"`
	Addresses       map[int32]string `json:",omitzero"`
}

func (c *Controller) serve(try func(context.Context, request) (answer, error)) rpc.Handler {
	return func(ctx context.Context, _ rpc.Hello, raw []byte) ([]byte, error) {
		var req request
		if err := json.Unmarshal(raw, &req); err != nil {
			return nil, fmt.Errorf("a request for the controller is %w: %w", codec.ErrMalformed, err)
		}
		ctx, cancel := context.WithTimeout(ctx, tryTimeout)
		defer cancel()
		a, err := try(ctx, req)
		a.Failure = newFailure(err)
		return json.Marshal(a)
	}
}

// exchange sends a request, and turns every failure to get an answer into ErrUnavailable.
func exchange(req request, send func([]byte) ([]byte, error)) (a answer, _ error) {
	raw, err := json.Marshal(req)
	if err == nil {
		raw, err = send(raw)
	}
	if err == nil {
		err = json.Unmarshal(raw, &a)
	}
	if err != nil {
		return a, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return a, a.Failure.asError()
}

func (c *Controller) askSelf(ctx context.Context, req request) (answer, error) {
	leader := c.leader.Load()
	if leader == nil {
		return answer{}, ErrUnavailable
	}
	a, err := leader.decide(ctx, req)
	return a, newFailure(err).asError()
}

func (c *Controller) askLeader(ctx context.Context, req request) (answer, error) {
	leader := c.opts.Observer.Health().Shard(shadowindex.CatalogChain).Leader
	if c.leader.Load() != nil || leader == cluster.NoLeader {
		return c.askSelf(ctx, req)
	}
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	return exchange(req, func(raw []byte) ([]byte, error) {
		return c.opts.Network.CallBulk(ctx, leader, cluster.MethodRequest, raw)
	})
}

// ask tries until a leader answers or ctx ends. It returns once this node's view shows the outcome.
func (c *Controller) ask(ctx context.Context, req request) (answer, error) {
	for {
		a, err := c.askLeader(ctx, req)
		if err == nil {
			// The request has taken effect, whether or not this node gets to see that.
			_ = c.Changed().Until(ctx, func() bool { return c.View().Version >= a.Version })
		}
		if !errors.Is(err, ErrUnavailable) || !wake.Sleep(ctx, askRetry) {
			return a, err
		}
	}
}

// askEach returns an error, or nil, for each of a request's n items.
func (c *Controller) askEach(ctx context.Context, req request, n int) []error {
	errs := make([]error, n)
	if n == 0 {
		return errs
	}
	a, err := c.ask(ctx, req)
	for i := range errs {
		if errs[i] = err; err == nil && i < len(a.Each) {
			errs[i] = a.Each[i].asError()
		}
	}
	return errs
}

// Sync returns once this node's view has every change that was made before the call.
func (c *Controller) Sync(ctx context.Context) error {
	a, err := c.ask(ctx, request{})
	if err == nil && c.View().Version < a.Version {
		return ErrUnavailable
	}
	return err
}

var errDryRun = errors.New("a dry run")

func (r *Replica) decide(ctx context.Context, req request) (a answer, err error) {
	// A refusal, or a request that changes nothing, must not rest on a deposed leader's state.
	if err := r.group.Confirm(ctx); err != nil {
		return a, err
	}
	// Like produce, clients' requests leave a nearly full disk to the archiver.
	adds := req.Registry != nil || req.Transform != nil && req.Transform.To != nil
	if (adds || len(req.Create)+len(req.Grow)+len(req.Configure)+len(req.Delete)+int(req.ProducerIDs) > 0) && r.group.Log.Full() {
		return a, raftgroup.ErrDiskFull
	}
	if req.Register != nil {
		if err := r.vet(ctx, *req.Register); err != nil {
			return a, err
		}
	}
	if req.Point {
		return a, r.makePoint(ctx)
	}
	if req.ProducerIDs > 0 {
		res, err := r.group.Do(ctx, codec.Tagged(kindProducerIDs, func(w *codec.Writer) { w.Uint(uint64(req.ProducerIDs)) }))
		return answer{FirstProducerID: res.firstProducerID}, err
	}
	err = r.change(ctx, func(d *cluster.Draft, h *cluster.Health) error {
		each, err := decision{d, h, r.opts.Source.Incarnation, r.machine.state.Load()}.make(req)
		for _, err := range each {
			a.Each = append(a.Each, newFailure(err))
		}
		if err == nil && req.DryRun {
			return errDryRun
		}
		return err
	})
	view := r.View()
	if a.Version = view.Version; req.Register != nil {
		a.Addresses = view.Addresses()
	}
	if errors.Is(err, errDryRun) {
		return a, nil
	}
	return a, err
}

// decision is a request being applied to a draft. It does no I/O.
type decision struct {
	*cluster.Draft
	health      *cluster.Health
	incarnation shadowindex.Incarnation
	// before is the state that the draft was made from.
	before *state
}

// make returns an error, or nil, for each item of a list, and one for the whole request.
func (d decision) make(req request) ([]error, error) {
	switch {
	case req.Register != nil:
		return nil, d.register(*req.Register)
	case req.SetState != nil:
		return nil, d.setState(*req.SetState)
	case req.Throttle != nil:
		return nil, d.throttle(*req.Throttle)
	case req.Follow != nil:
		return nil, d.follow(*req.Follow)
	case req.Access != nil:
		return nil, d.changeAccess(req.Access)
	case req.Registry != nil:
		return nil, d.changeRegistry(*req.Registry)
	case req.Transform != nil:
		return nil, d.changeTransform(*req.Transform)
	case req.Settle != nil:
		d.settle(*req.Settle)
	case req.Create != nil:
		return d.create(req.Create), nil
	case req.Grow != nil:
		return d.grow(req.Grow), nil
	case req.Configure != nil:
		return each(req.Configure, d.configure), nil
	case req.Reassign != nil:
		return d.reassign(req.Reassign), nil
	case req.Abandon != nil:
		return d.abandon(req.Abandon), nil
	}
	for _, id := range req.Delete {
		delete(d.Topics, id)
	}
	d.handOver(req.HandOver, req.Term)
	d.arrived(req.Arrived)
	return nil, nil
}

func each[T any](items []T, do func(T) error) []error {
	errs := make([]error, len(items))
	for i, item := range items {
		errs[i] = do(item)
	}
	return errs
}
