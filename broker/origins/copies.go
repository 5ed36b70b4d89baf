package origins

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"shadowlog/broker/cluster"
	"shadowlog/broker/rpc"
	"shadowlog/internal/codec"
	"shadowlog/internal/wake"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

const (
	// Copies are in one folder, since a store lists no deeper.
	copiesPrefix = "copies/"
	// A node makes this many copies at once, and a sweep looks at this many.
	maxCopying = 8
	// Copies of what the origins have deleted are dropped once in this many polls.
	pollsPerDrop = 20
	// An origin that is no longer followed never finishes a poll.
	refreshTimeout = time.Minute
)

// Copies hydrates a cluster's own bucket with the objects of its origins that consumers read. Each object is the
// business of one node, so it crosses regions once.
type Copies struct {
	Store   remote.Store
	Network *rpc.Network
	Health  func() *cluster.Health
	// SweepEvery is how often each copy is compared with its origin, in case its deletion there was missed.
	SweepEvery time.Duration
	Logger     *slog.Logger

	complaints rate.Sometimes
	mu         sync.Mutex
	making     map[string]*making
}

// making is a copy under way. Its err is set before done is closed.
type making struct {
	done chan struct{}
	err  error
}

func copyKey(of shadowindex.ID, key string) string {
	return fmt.Sprintf("%s%x.%s", copiesPrefix, of[:], strings.ReplaceAll(key, "/", "."))
}

func parseCopyKey(copied string) (of shadowindex.ID, key string, ok bool) {
	digits, key, _ := strings.Cut(strings.TrimPrefix(copied, copiesPrefix), ".")
	raw, _ := hex.DecodeString(digits)
	copy(of[:], raw)
	key = strings.ReplaceAll(key, ".", "/")
	return of, key, key != "" && copyKey(of, key) == copied
}

// hydrated implements tiering.Copies for one origin.
type hydrated struct {
	*Copies
	url     string
	cluster shadowindex.ID
	origin  remote.Store
}

func (h hydrated) Range(ctx context.Context, o shadowindex.Object, off, n int64) (io.ReadCloser, error) {
	key := copyKey(h.cluster, o.ID.Key())
	body, err := h.Store.Range(ctx, key, off, n)
	if errors.Is(err, remote.ErrNotFound) {
		var w codec.Writer
		w.Text(h.url)
		h.cluster.Encode(&w)
		o.ID.Encode(&w)
		w.Int(o.Size)
		if _, err = h.Network.Call(ctx, h.owner(o.ID), cluster.MethodHydrate, w.B); err == nil {
			body, err = h.Store.Range(ctx, key, off, n)
		}
	}
	if err == nil || ctx.Err() != nil {
		return body, err
	}
	body, originErr := h.origin.Range(ctx, o.ID.Key(), off, n)
	if originErr == nil {
		h.complaints.Do(func() {
			h.Logger.Warn("cannot hydrate; reading the origin's bucket instead", "key", o.ID.Key(), "error", err)
		})
	}
	return body, originErr
}

func (c *Copies) owner(id shadowindex.SegmentID) int32 {
	var up []int32
	for node, heard := range c.Health().Nodes {
		if heard.Up && heard.Ready {
			up = append(up, node)
		}
	}
	if slices.Sort(up); len(up) == 0 {
		return c.Network.Self().Node
	}
	return up[(id.Attempt+uint64(id.Part))%uint64(len(up))]
}

func (c *Copies) serve(s *Set) {
	c.making, c.complaints.Interval = map[string]*making{}, time.Minute
	slots := semaphore.NewWeighted(maxCopying)
	c.Network.Handle(cluster.MethodHydrate, func(ctx context.Context, _ rpc.Hello, request []byte) ([]byte, error) {
		r := codec.NewReader(request)
		origin, of, object := s.At(r.Text()), shadowindex.DecodeID(r), shadowindex.Object{ID: shadowindex.DecodeSegmentID(r), Size: r.Int()}
		if r.Finish() != nil || origin == nil || origin.Source().Cluster != of {
			return nil, errors.New("the node does not follow that origin")
		}
		from, to := remote.Object{Store: origin.Source().Store, Key: object.ID.Key()}, remote.Object{Store: c.Store, Key: copyKey(of, object.ID.Key())}
		// The copy outlives the read that asked for it.
		m := c.start(s, to.Key, func() error {
			if err := slots.Acquire(s.ctx, 1); err != nil {
				return err
			}
			defer slots.Release(1)
			if _, err := remote.Copy(s.ctx, from, to, object.Size); !errors.Is(err, remote.ErrExists) {
				return err
			}
			return nil
		})
		select {
		case <-m.done:
			return nil, m.err
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	})
}

// start runs work unless the key's is under way.
func (c *Copies) start(s *Set, key string, work func() error) *making {
	s.mu.Lock()
	defer s.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	if m := c.making[key]; m != nil {
		return m
	}
	m := &making{done: make(chan struct{})}
	if m.err = s.ctx.Err(); m.err != nil {
		close(m.done)
		return m
	}
	c.making[key] = m
	s.running.Go(func() {
		m.err = work()
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.making, key)
		close(m.done)
	})
	return m
}

// tend drops copies, while this node leads the controller.
func (c *Copies) tend(ctx context.Context, s *Set) {
	var sweeping sync.WaitGroup
	defer sweeping.Wait()
	leads := func() bool { return c.Health().Shard(shadowindex.CatalogChain).Leader == c.Network.Self().Node }
	complain := func(err error) {
		if err != nil && ctx.Err() == nil {
			c.complaints.Do(func() { c.Logger.Warn("cannot drop hydrated copies, which stay for now", "error", err) })
		}
	}
	sweeping.Go(func() {
		isCurrent := func() bool {
			ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
			defer cancel()
			return s.Refresh(ctx) == nil
		}
		for swept := (time.Time{}); wake.Sleep(ctx, pollsPerDrop*s.opts.Interval); {
			if leads() && time.Since(swept) >= c.SweepEvery && isCurrent() {
				swept = time.Now()
				complain(c.sweep(ctx, s))
			}
		}
	})
	// An object leaves an origin's garbage when it is deleted there.
	for doomed := map[string]bool{}; wake.Sleep(ctx, pollsPerDrop*s.opts.Interval); {
		next := map[string]bool{}
		for _, o := range s.All() {
			of := o.Source().Cluster
			for id := range o.Garbage() {
				next[copyKey(of, id.Key())] = true
			}
		}
		var gone []string
		for key := range doomed {
			if !next[key] && leads() {
				gone = append(gone, key)
			}
		}
		doomed = next
		complain(remote.Delete(ctx, c.Store, gone))
	}
}

// sweep drops the copies whose objects are gone, or whose cluster is no longer followed.
func (c *Copies) sweep(ctx context.Context, s *Set) error {
	keys, err := remote.List(ctx, c.Store, copiesPrefix, "")
	if err != nil {
		return err
	}
	stores := map[shadowindex.ID][]remote.Store{}
	for _, o := range s.All() {
		source := o.Source()
		stores[source.Cluster] = append(stores[source.Cluster], source.Store)
	}
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(maxCopying)
	for _, copied := range keys {
		if of, key, ours := parseCopyKey(copied); ours && ctx.Err() == nil {
			checks.Go(func() error {
				for _, store := range stores[of] {
					if exists, err := (remote.Object{Store: store, Key: key}).Exists(ctx); exists || err != nil {
						return err
					}
				}
				return remote.Delete(ctx, c.Store, []string{copied})
			})
		}
	}
	return checks.Wait()
}
