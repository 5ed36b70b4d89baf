package txn

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"shadowlog/broker/cluster"
	"shadowlog/broker/rpc"
	"shadowlog/internal/codec"
)

var errHoldLost = errors.New("the hold on commits has run out")

// admitCommit waits while commits are paused.
func (c *Coordinator) admitCommit(ctx context.Context, id string) error {
	err := c.released.Until(ctx, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.paused == 0 {
			c.committing[id] = true
		}
		return c.paused == 0
	})
	if err != nil {
		return errBusy
	}
	return nil
}

// settleCommit undoes admitCommit if nothing was written. A write that failed has ended the tenure, and so any hold.
func (c *Coordinator) settleCommit(id string) {
	if r := c.read(id); r == nil || r.State != PrepareCommit {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.committing, id)
	}
}

// Pause keeps new commits waiting until resume is called, which must be once.
func (c *Coordinator) Pause() (resume func()) {
	add := func(n int) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.paused += n
	}
	add(1)
	return func() { add(-1); c.released.Fire() }
}

// AwaitMarked blocks until every partition has the marker of each commit that has been let through.
func (c *Coordinator) AwaitMarked(ctx context.Context) error {
	return c.released.Until(ctx, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return len(c.committing) == 0
	})
}

// hold is a pause of all of a node's coordinators, for one try at a restore point.
type hold struct {
	id           uint64
	coordinators []*Coordinator
	// expiry resumes them, in case the controller's leader has gone.
	expiry *time.Timer
	resume func()
}

// end reports whether the coordinators had stayed paused until now.
func (h *hold) end() bool {
	if h == nil {
		return false
	}
	defer h.resume()
	return h.expiry.Stop()
}

// serveHold answers with the number of coordinators that it holds.
func (s *Service) serveHold(ctx context.Context, _ rpc.Hello, request []byte) ([]byte, error) {
	coordinators, err := s.All()
	if err != nil {
		return nil, err
	}
	resumes := make([]func(), len(coordinators))
	for i, c := range coordinators {
		resumes[i] = c.Pause()
	}
	resume := sync.OnceFunc(func() {
		for _, resume := range resumes {
			resume()
		}
	})
	s.hold.Swap(&hold{codec.NewReader(request).Uint(), coordinators, time.AfterFunc(cluster.HoldLimit, resume), resume}).end()
	for _, c := range coordinators {
		if err := c.AwaitMarked(ctx); err != nil {
			resume()
			return nil, err
		}
	}
	return binary.AppendUvarint(nil, uint64(len(coordinators))), nil
}

// serveRelease fails unless the coordinators have been paused, and the only ones, ever since serveHold.
func (s *Service) serveRelease(ctx context.Context, _ rpc.Hello, request []byte) ([]byte, error) {
	h := s.hold.Load()
	if h == nil || h.id != codec.NewReader(request).Uint() || !s.hold.CompareAndSwap(h, nil) || !h.end() {
		return nil, errHoldLost
	}
	var checks errgroup.Group
	for _, c := range h.coordinators {
		checks.Go(func() error { return c.journal.Confirm(ctx) })
	}
	return nil, checks.Wait()
}
