// Package controller is the Raft group that holds a cluster's topics, their placement and its producer IDs.
//
// Each entry makes a new, immutable View, so produce and fetch take no lock here. While it leads, the controller
// publishes the catalog and watches for a fence, on goroutines that its Raft group owns.
package controller

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"shadowlog/archiver"
	"shadowlog/broker/raftgroup"
	"shadowlog/internal/codec"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

const (
	producerIDBlock = 1000
	logFilesKept    = 4
)

// Options configure a Controller.
type Options struct {
	Group    raftgroup.Options
	Source   tiering.Source
	Archiver *archiver.Archiver
	// Shards is the least number of shards that the cluster should have.
	Shards int
	// FenceInterval is how often the bucket is checked for a takeover.
	FenceInterval time.Duration
}

// Controller is this node's replica of the controller.
type Controller struct {
	opts    Options
	machine machine
	group   *raftgroup.Group[result]
	serving atomic.Bool

	// This node's block of producer IDs.
	mu            sync.Mutex
	nextID, endID int64
}

type machine struct {
	view    atomic.Pointer[View]
	changed wake.Signal
}

func (m *machine) set(v *View, err error) error {
	if err == nil {
		m.view.Store(v)
		m.changed.Fire()
	}
	return err
}

func (m *machine) Apply(_, _ uint64, entry []byte) (result, error) {
	next, res, err := m.view.Load().apply(entry)
	return res, m.set(next, err)
}

func (m *machine) Snapshot() func(context.Context) ([]byte, error) {
	v := m.view.Load()
	return func(context.Context) ([]byte, error) { return v.encode(), nil }
}

func (m *machine) Restore(snapshot []byte) error { return m.set(decodeView(snapshot)) }

// Open recovers the controller and starts it.
func Open(opts Options) (_ *Controller, err error) {
	c := &Controller{opts: opts}
	c.machine.view.Store(emptyView())
	if c.group, err = raftgroup.Open(opts.Group, &c.machine); err != nil {
		return nil, err
	}
	c.group.Lead(c.lead)
	c.group.Maintain(retention{c})
	return c, nil
}

// Close stops the controller.
func (c *Controller) Close() error { return c.group.Close() }

// View returns the current state.
func (c *Controller) View() *View { return c.machine.view.Load() }

// Contents returns the current catalog.
func (c *Controller) Contents() shadowindex.Contents { return c.View().Contents }

// Changed fires when the view or Serving changes.
func (c *Controller) Changed() *wake.Signal { return &c.machine.changed }

// Serving reports whether the view is current and changes can be made.
func (c *Controller) Serving() bool { return c.serving.Load() }

// AwaitPublished blocks until the bucket has this version of the catalog, or a later one.
func (c *Controller) AwaitPublished(ctx context.Context, version uint64) error {
	return c.Changed().Until(ctx, func() bool { return c.View().ledger.Published.Version >= version })
}

// CheckOwner asks the bucket whether the catalog is still this cluster's. A restore fences it first.
func (c *Controller) CheckOwner(ctx context.Context) error {
	return c.opts.Archiver.CheckOwner(ctx, archive{c})
}

func (c *Controller) do(ctx context.Context, kind uint64, fields func(*codec.Writer)) error {
	res, err := c.group.Do(ctx, newEntry(kind, fields))
	if err != nil {
		return err
	}
	return res.errs[0]
}

// request commits an entry for a client. Like produce, it leaves a nearly full disk to the archiver.
func (c *Controller) request(ctx context.Context, kind uint64, fields func(*codec.Writer)) (result, error) {
	switch {
	case c.group.Log.Full():
		return result{}, raftgroup.ErrDiskFull
	case !c.Serving():
		return result{}, raftgroup.ErrNotLeader
	}
	return c.group.Do(ctx, newEntry(kind, fields))
}

// CreateTopics returns an error, or nil, for each topic.
func (c *Controller) CreateTopics(ctx context.Context, specs []Spec) ([]error, error) {
	res, err := c.request(ctx, kindCreate, func(w *codec.Writer) { codec.WriteList(w, specs, Spec.encode) })
	return res.errs, err
}

// DeleteTopics returns an error, or nil, for each topic.
func (c *Controller) DeleteTopics(ctx context.Context, ids []shadowindex.ID) ([]error, error) {
	res, err := c.request(ctx, kindDelete, func(w *codec.Writer) { codec.WriteList(w, ids, shadowindex.ID.Encode) })
	return res.errs, err
}

// NewProducerID returns an ID that no incarnation of the cluster has handed out.
func (c *Controller) NewProducerID(ctx context.Context) (int64, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// IDs from before a deletion are let off the first sequence check on new topics, so new producers get others.
	if c.nextID == c.endID || c.nextID < c.View().producerIDsAtDelete {
		res, err := c.request(ctx, kindProducerIDs, func(w *codec.Writer) { w.Uint(producerIDBlock) })
		if err != nil {
			return 0, err
		}
		c.nextID, c.endID = res.firstProducerID, res.firstProducerID+producerIDBlock
	}
	c.nextID++
	return c.nextID - 1, nil
}

func (c *Controller) lead(ctx context.Context) error {
	if err := c.takeOffice(ctx); err != nil {
		return err
	}
	c.setServing(true)
	defer c.setServing(false)
	jobs, ctx := errgroup.WithContext(ctx)
	jobs.Go(func() error { return c.opts.Archiver.RunCatalog(ctx, archive{c}) })
	jobs.Go(func() error {
		for wake.Sleep(ctx, c.opts.FenceInterval) {
			if err := c.CheckOwner(ctx); archiver.IsFatal(err) {
				return err
			}
		}
		return context.Cause(ctx)
	})
	err := jobs.Wait()
	if archiver.IsFatal(err) {
		c.opts.Group.Fail(err)
	}
	return err
}

func (c *Controller) takeOffice(ctx context.Context) error {
	if !c.View().adopted {
		first, err := c.opts.Source.FirstCatalog(ctx)
		if err != nil {
			if err = fmt.Errorf("cannot load the restored catalog: %w", err); tiering.IsPermanent(err) {
				c.opts.Group.Fail(err)
			}
			return err
		}
		err = c.do(ctx, kindAdopt, func(w *codec.Writer) { w.Bytes(first.Checkpoint()); w.Int(c.opts.Source.FirstProducerID()) })
		if err != nil {
			return err
		}
	}
	if int(c.View().Shards) >= c.opts.Shards {
		return nil
	}
	return c.do(ctx, kindShards, func(w *codec.Writer) { w.Uint(uint64(c.opts.Shards)) })
}

func (c *Controller) setServing(serving bool) {
	c.serving.Store(serving)
	c.Changed().Fire()
}

// archive is the controller as the archiver sees it.
type archive struct{ *Controller }

func (a archive) Head() shadowindex.Head { return a.View().ledger.Published.Head() }

func (a archive) Unrecorded() []byte { return a.View().ledger.Unrecorded }

func (a archive) Checkpoint() (shadowindex.Head, []byte) {
	published := a.View().ledger.Published
	return published.Head(), published.Checkpoint()
}

func (a archive) NextManifest(time int64) []byte {
	v := a.View()
	if v.ledger.Published.Version == v.Version {
		return nil
	}
	return v.ledger.Published.Manifest(v.Contents, time)
}

func (a archive) Commit(ctx context.Context, manifest []byte) error {
	return a.do(ctx, kindCommit, func(w *codec.Writer) { w.Bytes(manifest) })
}

func (a archive) Record(ctx context.Context, number uint64) error {
	return a.do(ctx, kindRecord, func(w *codec.Writer) { w.Uint(number) })
}

// retention keeps a few files. The controller's entries hold nothing that its snapshot does not.
type retention struct{ *Controller }

func (r retention) Excess() bool { return r.group.Log.Size() > logFilesKept*r.opts.Group.Log.FileSize }

func (retention) Needed() uint64 { return math.MaxUint64 }

func (retention) Trimmed(uint64) {}
