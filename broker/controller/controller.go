// Package controller is the Raft group that holds a cluster's nodes, topics, placement and producer IDs.
//
// Every node has a replica, with or without a vote. Each change makes a new, immutable view, so produce and fetch
// take no lock here. Any node takes any request, and passes it to the leader.
//
// The leader decides one change at a time, publishes the catalog, makes restore points, watches for a fence, and
// repairs and balances the layout. It does so on goroutines that its Raft group owns.
package controller

import (
	"context"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"shadowlog/archiver"
	"shadowlog/broker/cluster"
	"shadowlog/broker/raftgroup"
	"shadowlog/broker/rpc"
	"shadowlog/internal/wake"
	"shadowlog/tiering"
)

const (
	producerIDBlock = 1000
	logFilesKept    = 4
)

// Observer is what this node has heard from the others.
type Observer interface {
	Health() *cluster.Health
	Changed() *wake.Signal
}

// Options configure a Controller.
type Options struct {
	// Self is this node as it registers. Founders is how many nodes a cluster that it founds waits for.
	Self     cluster.Node
	Founders int32
	// Guards is as in a Registration.
	Guards   bool
	Network  *rpc.Network
	Observer Observer
	Source   tiering.Source
	Archiver *archiver.Archiver
	// FenceInterval is how often the bucket is checked for a takeover, and BalanceInterval the load, unless it is 0.
	FenceInterval, BalanceInterval time.Duration
	// ArchiveInterval paces restore points, and PulseEvery is the longest that the catalog goes without a manifest.
	ArchiveInterval, PulseEvery time.Duration
	// ReplaceAfter is how long a node may be down before its replicas are rebuilt elsewhere.
	ReplaceAfter time.Duration
	// Announce is told when this node starts or stops leading. It must not block.
	Announce func()
	Logger   *slog.Logger
}

// Controller is this node's way to the controller. It outlasts its replicas.
type Controller struct {
	opts  Options
	shown shown
	// leader is set while this node leads and its state is current.
	leader atomic.Pointer[Replica]
	local  atomic.Pointer[Replica]

	// This node's block of producer IDs. The channel is a lock that a context can give up on.
	allocating    chan struct{}
	nextID, endID int64
}

// New returns a controller with an empty view and no replica.
func New(opts Options) *Controller {
	c := &Controller{opts: opts, allocating: make(chan struct{}, 1)}
	c.shown.state.Store(emptyState())
	opts.Network.Handle(cluster.MethodRequest, c.serve(c.askSelf))
	opts.Network.Handle(cluster.MethodForward, c.serve(c.askLeader))
	return c
}

// Replica is this node's part in the controller's Raft group.
type Replica struct {
	*Controller
	machine  machine
	group    *raftgroup.Group[result]
	fileSize int64
	fail     func(error)
	// deciding admits one change at a time.
	deciding sync.Mutex
	// pointing admits one try at a restore point. proposed and pulseDue each ask for a manifest.
	pointing *semaphore.Weighted
	proposed atomic.Pointer[proposal]
	pulseDue atomic.Bool
}

// Open recovers this node's replica and starts it. An earlier one must have been closed.
func (c *Controller) Open(opts raftgroup.Options) (_ *Replica, err error) {
	r := &Replica{Controller: c, fileSize: opts.Log.FileSize, fail: opts.Fail, pointing: semaphore.NewWeighted(1)}
	r.machine.shown = &c.shown
	r.machine.state.Store(emptyState())
	if r.group, err = raftgroup.Open(opts, &r.machine); err != nil {
		return nil, err
	}
	c.local.Store(r)
	r.group.Lead(r.lead)
	r.group.Maintain(retention{r})
	return r, nil
}

// Close stops the replica.
func (r *Replica) Close() error {
	r.local.Store(nil)
	return r.group.Close()
}

// Group is the controller's Raft group.
func (r *Replica) Group() *raftgroup.Group[result] { return r.group }

// Lead returns the announcement of a serving leader, without the members, or nil.
func (r *Replica) Lead() *cluster.Lead {
	if r.leader.Load() != r {
		return nil
	}
	return &cluster.Lead{Term: r.group.Term(), Version: r.View().Version}
}

// Witness must succeed before the members are changed to match a view. A serving leader's is the newest.
func (r *Replica) Witness(ctx context.Context, version uint64) error {
	if err := r.group.Confirm(ctx); err != nil {
		return err
	}
	if r.leader.Load() != r || r.View().Version != version {
		return errStaleChange
	}
	return nil
}

// Shorten saves a snapshot, so that a new replica gets that and not the log.
func (r *Replica) Shorten(context.Context) { _ = r.group.Snapshot() } // the log will do as well

// CheckOwner asks the bucket whether the catalog is still this cluster's. A restore fences it first.
func (r *Replica) CheckOwner(ctx context.Context) error {
	return r.opts.Archiver.CheckHistory(ctx, archive{r})
}

// View returns the newest state that this node has.
func (c *Controller) View() *cluster.View { return c.shown.state.Load().view }

// Changed fires when the view, or what is published of it, changes.
func (c *Controller) Changed() *wake.Signal { return &c.shown.changed }

// InTouch reports whether this node leads the controller, or hears from its leader.
func (c *Controller) InTouch() bool {
	local := c.local.Load()
	return c.leader.Load() != nil || local != nil && local.group.Following()
}

// AwaitPublished blocks until the bucket has this version of the catalog, or a later one.
func (c *Controller) AwaitPublished(ctx context.Context, version uint64) error {
	return c.Changed().Until(ctx, func() bool { return c.Published() >= version })
}

// Published is the version of the catalog that the bucket is known to have.
func (c *Controller) Published() uint64 { return c.shown.state.Load().ledger.Published.Version }

// NextProducerID is above every producer ID that had been handed out by the time of the view.
func (c *Controller) NextProducerID() int64 { return c.shown.state.Load().nextProducerID }

// FirstProducerID is above every producer ID from before the last restore.
func (c *Controller) FirstProducerID() int64 { return c.opts.Source.FirstProducerID() }

// NewProducerID returns an ID that no incarnation of the cluster has handed out.
func (c *Controller) NewProducerID(ctx context.Context) (int64, error) {
	select {
	case c.allocating <- struct{}{}:
		defer func() { <-c.allocating }()
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
	// IDs from before a deletion are let off the first sequence check on new topics, so new producers get others.
	if c.nextID == c.endID || c.nextID < c.shown.state.Load().producerIDsAtDelete {
		answer, err := c.ask(ctx, request{ProducerIDs: producerIDBlock})
		if err != nil {
			return 0, err
		}
		c.nextID, c.endID = answer.FirstProducerID, answer.FirstProducerID+producerIDBlock
	}
	c.nextID++
	return c.nextID - 1, nil
}

// retention keeps a few files. The controller's entries hold nothing that its snapshot does not.
type retention struct{ *Replica }

func (r retention) Excess() bool { return r.group.Log.Size() > logFilesKept*r.fileSize }

func (retention) Needed() uint64 { return math.MaxUint64 }

func (retention) Trimmed(uint64) {}
