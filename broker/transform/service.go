// Package transform runs the catalog's transforms on a node.
//
// An inline transform is applied to each produced batch, before any log has it. A derived one is a Kafka client of its own
// cluster: it reads what is committed in the partitions that this node leads, and writes its results and its progress in
// one transaction. That progress is a compare-and-swap, so it is safe for two nodes to work on one partition.
//
// Run owns a goroutine for each lane and for each inline transform, and a lane owns that of its commit.
package transform

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"shadowlog/broker/cluster"
	"shadowlog/broker/directory"
	"shadowlog/broker/rpc"
	"shadowlog/broker/tunnel"
	"shadowlog/internal/sandbox"
	"shadowlog/internal/wake"
)

const (
	maxLanes = 8
	// spareWorkers leaves room beside one worker for each transform.
	spareWorkers = 8
)

// Options configure a Service.
type Options struct {
	Directory *directory.Directory
	Network   *rpc.Network
	// Cores says how much may go on at once. Memory is for the records on their way through derived transforms.
	Cores  int
	Memory int64
	// CacheDir, if set, keeps compiled modules.
	CacheDir string
	Logger   *slog.Logger
}

// Service is one node's part in every transform.
type Service struct {
	opts   Options
	host   *sandbox.Host
	tunnel *tunnel.Tunnel
	rounds rounds
	// Totals count since the node's start.
	Totals Counters

	current atomic.Pointer[deployments]
	// settled is the version of the catalog as of which no older code runs.
	settled atomic.Uint64
	changed wake.Signal
}

// deployments are the transforms of a version of the catalog. They are never changed.
type deployments struct {
	version uint64
	byName  map[string]*deployment
}

// New returns a service that must be connected, run and closed.
func New(opts Options) *Service {
	s := &Service{
		opts: opts, rounds: rounds{places: semaphore.NewWeighted(max(2, opts.Memory/roundMemory))},
		host: sandbox.NewHost(sandbox.Options{Parallel: opts.Cores, Workers: maxTransforms + max(spareWorkers, 2*opts.Cores), CacheDir: opts.CacheDir}),
	}
	s.current.Store(&deployments{})
	return s
}

// Connect has it answer other nodes.
func (s *Service) Connect(t *tunnel.Tunnel) {
	s.tunnel = t
	s.opts.Network.Handle(cluster.MethodTransforms, s.answer)
}

// Run follows the catalog until ctx ends, and then ends the transactions that are under way. Inline transforms go on until Close.
func (s *Service) Run(ctx context.Context) {
	c := s.opts.Directory.Controller
	for view := c.View(); ; view = c.View() {
		s.match(ctx, view)
		if c.Changed().Until(ctx, func() bool { return c.View() != view }) != nil {
			break
		}
	}
	for _, d := range s.current.Load().byName {
		d.running.Wait()
	}
}

func (s *Service) match(ctx context.Context, view *cluster.View) {
	old, next := s.current.Load().byName, map[string]*deployment{}
	for name, t := range view.Transforms {
		if next[name] = old[name]; old[name] == nil || old[name].Revision != t.Revision {
			next[name] = s.newDeployment(t, old[name])
		}
	}
	// Producers need not wait for old lanes to end.
	s.current.Store(&deployments{view.Version, next})
	s.changed.Fire()
	var ending sync.WaitGroup
	for name, d := range old {
		if successor := next[name]; successor != d {
			ending.Go(func() {
				d.stop()
				if d.running.Wait(); successor == nil || successor.function != d.function {
					d.function.Close()
				}
			})
		}
	}
	ending.Wait()
	for name, d := range next {
		if d != old[name] {
			s.start(ctx, d)
		}
	}
	s.rounds.put(nil)
	s.settled.Store(view.Version)
	s.changed.Fire()
}

func (s *Service) start(ctx context.Context, d *deployment) {
	ctx, d.stop = context.WithCancel(ctx)
	for _, l := range d.lanes {
		d.running.Go(func() { l.run(ctx) })
	}
	if d.Inline && !d.Paused {
		// Any node may come to lead, and compiling takes seconds. If this fails, so does each batch, which says why.
		d.running.Go(func() { _ = d.function.Load(ctx) })
	}
}

// Close ends every worker process.
func (s *Service) Close() { s.host.Close() }
