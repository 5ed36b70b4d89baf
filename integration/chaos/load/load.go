// Package load is the clients of a run: producers, consumers and probes, which write what they see into a history.
//
// A Load owns a goroutine for each of them. Close stops them and waits.
package load

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/integration/chaos/history"
)

const (
	producers = 6
	// A client that fails again and again would otherwise fill the memory.
	maxIncidents = 1000
)

// Node is one that may run at some time.
type Node struct {
	ID    int32
	Kafka string
}

// Options say where the clients connect.
type Options struct {
	Seed    uint64
	Seeds   []string
	Nodes   []Node
	Replica Node
	Racks   []string
	// Patience is how long a client may get nowhere on a healed cluster.
	Patience time.Duration
}

// Load is running clients.
type Load struct {
	opts  Options
	start time.Time
	// Writing ends before the rest, so that consumers can catch up.
	ctx, writing        context.Context
	cancel, stopWriting context.CancelFunc
	running, writers    sync.WaitGroup
	streams             uint64

	mu      sync.Mutex
	history *history.History
	// acknowledged is the end of each partition as producers know it.
	acknowledged [partitionCount]int64
	tails        []*history.Reader
}

// Start runs the clients, which own h until Close. The topics must exist.
func Start(h *history.History, opts Options) *Load {
	l := &Load{opts: opts, start: h.Start, history: h}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.writing, l.stopWriting = context.WithCancel(l.ctx)
	h.Sends = make([][]history.Send, producers+len(opts.Nodes))
	h.Policies = map[history.Partition]history.Policy{}
	for _, p := range allPruned() {
		topic, _ := locate(p)
		h.Policies[p] = topic.Policy
	}
	for producer := range uint32(producers) {
		l.startProducer(producer)
	}
	for i, node := range opts.Nodes {
		l.startProbes(history.Cluster, node)
		l.startStrays(uint32(producers+i), node)
	}
	l.startProbes(history.Replica, opts.Replica)
	l.startTail(history.Cluster, "")
	for _, rack := range opts.Racks {
		l.startTail(history.Cluster, rack)
	}
	l.startTail(history.Replica, "")
	l.startSamples(history.Cluster)
	l.startSamples(history.Replica)
	l.startPasses(history.Cluster)
	l.startPasses(history.Replica)
	return l
}

// Close stops the clients. What they had not finished stays so in the history.
func (l *Load) Close() {
	l.cancel()
	l.writers.Wait()
	l.running.Wait()
}

func (l *Load) now() time.Duration { return time.Since(l.start) }

func (l *Load) newRandom() *rand.Rand {
	l.streams++
	return rand.New(rand.NewPCG(l.opts.Seed, l.streams))
}

func (l *Load) seeds(site history.Site) []string {
	if site == history.Replica {
		return []string{l.opts.Replica.Kafka}
	}
	return l.opts.Seeds
}

// Incident adds one to the history.
func (l *Load) Incident(kind history.Kind, what string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.history.Incidents) < maxIncidents && l.ctx.Err() == nil {
		l.history.Incidents = append(l.history.Incidents, history.Incident{Kind: kind, At: l.now(), What: what})
	}
}

// Troubled reports whether there has been an incident of any kind but one.
func (l *Load) Troubled(except history.Kind) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.history.Incidents, func(i history.Incident) bool { return i.Kind != except })
}

// AwaitProgress waits until every record sent so far is answered, and then read by every tailing consumer.
// If that outlasts the patience, it is an incident.
func (l *Load) AwaitProgress() {
	l.mu.Lock()
	sent := make([]int, producers)
	for producer := range sent {
		sent[producer] = len(l.history.Sends[producer])
	}
	l.mu.Unlock()
	answered := l.await(func() (history.Kind, string) {
		for producer, n := range sent {
			for sequence, s := range l.history.Sends[producer][:n] {
				if s.Outcome == history.Pending {
					return history.StuckProducer, fmt.Sprintf("%d/%d to p%d has no answer", producer, sequence, s.Partition)
				}
			}
		}
		return "", ""
	})
	if !answered {
		return
	}
	l.mu.Lock()
	ends := l.acknowledged
	l.mu.Unlock()
	l.await(func() (history.Kind, string) {
		for _, r := range l.tails {
			for p, end := range ends[:wholePartitions] {
				if next := r.Next(history.Partition(p)); next < end {
					return r.Site.Lagging(), fmt.Sprintf("%s is at p%d@%d of %d", r.Name, p, next, end)
				}
			}
		}
		return "", ""
	})
}

func (l *Load) await(lacking func() (history.Kind, string)) bool {
	return l.Await(&l.mu, l.opts.Patience, lacking)
}

// Await calls lacking, with a lock held, until it names nothing. If that outlasts the patience, it is an incident.
func (l *Load) Await(lock sync.Locker, patience time.Duration, lacking func() (history.Kind, string)) bool {
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		lock.Lock()
		kind, what := lacking()
		lock.Unlock()
		if kind == "" {
			return true
		}
		if time.Now().After(deadline) {
			l.Incident(kind, fmt.Sprintf("%s after %s with no fault", what, patience))
			return false
		}
	}
}

// ClientOptions make a client notice failures and retry sooner than by default, since faults are short.
func ClientOptions(seeds []string, opts ...kgo.Opt) []kgo.Opt {
	return append([]kgo.Opt{
		kgo.SeedBrokers(seeds...), kgo.DisableClientMetrics(), kgo.AlwaysRetryEOF(),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return time.Duration(min(tries, 5)) * 50 * time.Millisecond }),
		kgo.MetadataMinAge(100 * time.Millisecond), kgo.MetadataMaxAge(5 * time.Second),
		kgo.RequestTimeoutOverhead(time.Second), kgo.ProduceRequestTimeout(2 * time.Second),
	}, opts...)
}

// NewClient returns a client with ClientOptions.
func NewClient(seeds []string, opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(ClientOptions(seeds, opts...)...)
	if err != nil {
		panic(err) // only options can be wrong, and the harness chooses them all
	}
	return client
}
