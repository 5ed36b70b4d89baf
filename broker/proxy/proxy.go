// Package proxy lets HTTP clients produce and consume, with Confluent's REST API v2. It is a Kafka client of its own cluster,
// in each caller's name.
//
// Nothing is read ahead. Between requests a consumer instance holds only its positions, and one moves over a record only
// once a reply with that record has been written. Positions are all that it commits by itself.
//
// A request's goroutines end before its handler does. Run owns the Kafka clients: those of the lanes, and one for each instance
// that is in a group. It ends the handlers, waits for them, and closes the clients. Locks are taken in the order of an instance's
// turn, its mu, and the memory. Proxy.mu is never held while waiting.
package proxy

import (
	"context"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"shadowlog/broker/access"
	"shadowlog/broker/registry"
	"shadowlog/broker/route"
	"shadowlog/broker/tunnel"
)

const (
	// requestTimeout leaves time to write the reply before the listener gives up.
	requestTimeout = 25 * time.Second
	// queueTimeout is the longest wait for a lane or for memory.
	queueTimeout = 10 * time.Second
	// idleLimit ends an instance, and the client of a lane.
	idleLimit = 5 * time.Minute
	// laneMemory is what a request holds without asking: a fetch's reply, or a small body.
	laneMemory         = 1 << 20
	minLanes, maxLanes = 32, 128
)

// Options configure a Proxy.
type Options struct {
	Tunnel   *tunnel.Tunnel
	Registry *registry.Registry
	// Memory is the bytes for large bodies and for replies. It also sets how many requests are served at once.
	Memory int64
}

// Proxy is one node's.
type Proxy struct {
	opts     Options
	life     context.Context
	stop     context.CancelFunc
	memory   *semaphore.Weighted
	lanes    *lanes
	handling sync.WaitGroup

	mu        sync.Mutex
	instances map[instanceKey]*instance
}

const (
	partitionPath = "/topics/{topic}/partitions/{partition}"
	instancePath  = "/consumers/{group}/instances/{instance}"
)

// Routes is Confluent's REST API, version 2.
var Routes = route.Table[Proxy]{
	"GET /brokers":                       serve(listBrokers),
	"GET /topics":                        serve(listTopics),
	"GET /topics/{topic}":                serve(showTopic),
	"GET /topics/{topic}/partitions":     serve(listPartitions),
	"GET " + partitionPath:               serve(showPartition),
	"GET " + partitionPath + "/offsets":  serve(showOffsets),
	"GET " + partitionPath + "/messages": serve(readMessages),
	"POST /topics/{topic}":               serve(produce),
	"POST " + partitionPath:              serve(produce),

	"POST /consumers/{group...}":                    serve(createInstance),
	"DELETE " + instancePath:                        serve(deleteInstance),
	"POST " + instancePath + "/subscription":        serveInstance((*instance).subscribe),
	"GET " + instancePath + "/subscription":         serveInstance((*instance).showSubscription),
	"DELETE " + instancePath + "/subscription":      serveInstance((*instance).unsubscribe),
	"POST " + instancePath + "/assignments":         serveInstance((*instance).assign),
	"GET " + instancePath + "/assignments":          serveInstance((*instance).showAssignment),
	"POST " + instancePath + "/positions":           serveInstance((*instance).seek),
	"POST " + instancePath + "/positions/beginning": serveInstance((*instance).seekBeginning),
	"POST " + instancePath + "/positions/end":       serveInstance((*instance).seekEnd),
	"POST " + instancePath + "/offsets":             serveInstance((*instance).commitOffsets),
	"GET " + instancePath + "/offsets":              serveInstance((*instance).showCommitted),
	"GET " + instancePath + "/records":              serveInstance((*instance).readRecords),
}

// New returns a proxy that must be run.
func New(opts Options) *Proxy {
	opts.Memory = max(opts.Memory, bodyExpansion*maxProduceBody, pageMemory)
	p := &Proxy{opts: opts, memory: semaphore.NewWeighted(opts.Memory), instances: map[instanceKey]*instance{}}
	p.life, p.stop = context.WithCancel(context.Background())
	p.lanes = newLanes(p.life, opts.Tunnel, min(max(opts.Memory/laneMemory, minLanes), maxLanes))
	return p
}

// Run ends what is idle, and everything once ctx has ended.
func (p *Proxy) Run(ctx context.Context) {
	var closing sync.WaitGroup
	defer closing.Wait()
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		select {
		case now := <-tick.C:
			for _, in := range p.removeIdle(now.Add(-idleLimit)) {
				closing.Go(in.abandon)
			}
			p.lanes.closeIdle(now.Add(-idleLimit))
		case <-ctx.Done():
			p.mu.Lock()
			p.stop()
			p.mu.Unlock()
			p.handling.Wait()
			never := time.Now().Add(time.Hour)
			for _, in := range p.removeIdle(never) {
				closing.Go(in.abandon)
			}
			p.lanes.closeIdle(never)
			return
		}
	}
}

// request is a call that has a lane.
type request struct {
	route.Call
	*lane
	proxy *Proxy
	ctx   context.Context
	// replyType is the content type of a reply that has no records.
	replyType string
	// reserved is its part of the proxy's memory.
	reserved int64
}

// serve answers with a handler's error. A handler that returns nil has answered.
func serve(handle func(*request) error) func(*Proxy, route.Call) {
	return func(p *Proxy, c route.Call) {
		r := &request{Call: c, proxy: p, replyType: plainType}
		if !p.enter() {
			errStopping.Write(c.W, plainType)
			return
		}
		defer p.handling.Done()
		ctx, cancel := context.WithTimeout(c.Context(), requestTimeout)
		defer cancel()
		r.ctx = ctx
		// Only a deadline ends a read from a slow client, or a write to one.
		interrupted := make(chan struct{})
		keep := context.AfterFunc(p.life, func() {
			defer close(interrupted)
			cancel()
			socket := http.NewResponseController(c.W)
			_, _ = socket.SetReadDeadline(time.Now()), socket.SetWriteDeadline(time.Now().Add(100*time.Millisecond))
		})
		defer func() {
			if !keep() {
				<-interrupted
			}
		}()
		if err := r.run(handle); err != nil && p.life.Err() != nil {
			errStopping.Write(c.W, r.replyType)
		} else if err != nil {
			explain(err).Write(c.W, r.replyType)
		}
	}
}

func (p *Proxy) enter() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life.Err() != nil {
		return false
	}
	p.handling.Add(1)
	return true
}

func (r *request) run(handle func(*request) error) (err error) {
	if r.replyType, err = replyTypeFor(r.Header.Values("Accept")); err != nil {
		return err
	}
	if r.lane, err = r.proxy.lanes.take(r.ctx, r.Caller); err != nil {
		return err
	}
	defer r.proxy.lanes.give(r.lane)
	defer r.keepOnly(0)
	return handle(r)
}

// reserve waits for memory, unless the request has some. So no request waits while it holds what another needs.
func (r *request) reserve(bytes int64) error {
	if r.reserved > 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(r.ctx, queueTimeout)
	defer cancel()
	if r.proxy.memory.Acquire(ctx, bytes) != nil {
		return errBusy
	}
	r.reserved = bytes
	return nil
}

// cover adds to the request's memory for records that a schema has made larger than their text. It cannot wait, since they exist already.
func (r *request) cover(recordBytes int) bool {
	if need := bodyExpansion * int64(recordBytes); need > max(r.reserved, laneMemory) {
		if !r.proxy.memory.TryAcquire(need - r.reserved) {
			return false
		}
		r.reserved = need
	}
	return true
}

// keepOnly gives back the rest of the request's memory.
func (r *request) keepOnly(bytes int64) {
	if bytes < r.reserved {
		r.proxy.memory.Release(r.reserved - bytes)
		r.reserved = bytes
	}
}

// need refuses early what the node behind the tunnel would refuse later, or would not be asked about.
func (r *request) need(op access.Operation, on access.Resource) error {
	if r.Directory.Topics().Allows(r.Caller, op, on) {
		return nil
	}
	r.Audit.Denied(r.Caller, r.Pattern, op, on)
	return fail(codeDenied, "%s lacks the right %s on the %s %.300q", r.Caller.Principal, op, on.Type, on.Name)
}
