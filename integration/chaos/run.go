package chaos

import (
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"shadowlog/integration/chaos/cluster"
	"shadowlog/integration/chaos/history"
	"shadowlog/integration/chaos/ledger"
	"shadowlog/integration/chaos/load"
)

// A later restart could free what is stuck, so progress is also checked every so many rounds.
const roundsBetweenCalms = 8

// Options configure a run.
type Options struct {
	// Binary must be built with the tag `faults`.
	Binary string
	// Seed picks the nodes that faults strike, and what the clients do.
	Seed   uint64
	Rounds iter.Seq[Round]
	// Time ends the rounds early, unless it is 0.
	Time time.Duration
	// Patience is how long anything may take once no fault is in its way.
	Patience time.Duration
	// AwaitUpkeep keeps the clients writing after the rounds, until there is enough for a page and for retention.
	AwaitUpkeep bool
	// PlayThrough is a kind of anomaly that is reported, but does not end the rounds.
	PlayThrough history.Kind
	// Ledger adds the clients that use transactions and groups.
	Ledger   bool
	LogLevel string
}

// Result is what a run did and found.
type Result struct {
	Anomalies history.Report
	Injected  map[*Kind]int
	Upkeep    []Tally
}

type run struct {
	t       testing.TB
	history *history.History
	cluster *cluster.Cluster
	load    *load.Load
	// ledger may be nil.
	ledger      *ledger.Ledger
	casualty    casualty
	playThrough history.Kind
	watch       *watch

	mu       sync.Mutex
	injected map[*Kind]int
	log      strings.Builder
}

// Run plays the rounds, and stops early at an anomaly that shows at once. It fails the test only if the harness
// cannot do its work. If the test fails for any reason, the nodes' logs and disks, the bucket and the history are kept.
func Run(t testing.TB, opts Options) Result {
	t.Helper()
	r := &run{t: t, history: &history.History{Start: time.Now()}, injected: map[*Kind]int{}, playThrough: opts.PlayThrough}
	dir, err := os.MkdirTemp("", "shadowlog-chaos-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.keepIfFailed(dir, opts.Seed) })
	r.say(fmt.Sprintf("seed %d, in %s", opts.Seed, dir))
	r.cluster = cluster.New(t, cluster.Options{Binary: opts.Binary, Dir: dir, LogLevel: opts.LogLevel, Start: r.history.Start})
	if err := r.form(); err != nil {
		t.Fatalf("the cluster did not form: %v", err)
	}
	r.cluster.Patience = opts.Patience
	clients := load.Options{Seed: opts.Seed, Seeds: r.cluster.Seeds, Replica: load.Node{Kafka: r.cluster.Replica.Kafka}, Racks: cluster.Racks, Patience: opts.Patience}
	for _, n := range r.cluster.Nodes {
		clients.Nodes = append(clients.Nodes, load.Node{ID: n.ID, Kafka: n.Kafka})
	}
	r.load = load.Start(r.history, clients)
	t.Cleanup(r.load.Close)
	if opts.Ledger {
		if err := r.cluster.Deploy("derive", ledger.Transform); err != nil {
			t.Fatalf("the transform was not deployed: %v", err)
		}
		r.ledger = ledger.Start(&r.history.Ledger, clients, r.load)
		t.Cleanup(r.ledger.Close)
	}
	r.watch = startWatch(r.cluster, r.load)
	t.Cleanup(r.watch.stop)

	r.playAll(opts)
	if opts.AwaitUpkeep {
		r.awaitUpkeep(opts.Patience)
	}
	r.finish()
	r.watch.stop()
	if r.ledger != nil {
		r.ledger.Close()
	}
	r.load.Close()
	r.cluster.Stop()
	r.history.Exits = r.cluster.Exits()
	result := Result{history.Check(r.history), r.injected, r.upkeep()}
	r.say(r.summary(opts.Seed, result))
	return result
}

func (r *run) say(text string) {
	now := time.Now()
	line := fmt.Sprintf("%s %7s  %s\n", now.Format("15:04:05.000"), now.Sub(r.history.Start).Round(time.Second), text)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.log.WriteString(line)
	_, _ = r.t.Output().Write([]byte(line))
}

func (r *run) form() error {
	for _, n := range r.cluster.Members() {
		if err := n.Start(); err != nil {
			return err
		}
	}
	if err := r.cluster.AwaitHealed(); err != nil {
		return err
	}
	if err := r.cluster.Replica.Start(); err != nil {
		return err
	}
	return r.cluster.CreateTopics()
}

// note files an error as the product's or as the harness's own.
func (r *run) note(err error) {
	if errors.Is(err, cluster.ErrStuck) {
		r.load.Incident(history.StuckCluster, err.Error())
	} else if err != nil {
		r.t.Fatalf("the harness failed: %v", err)
	}
}

func (r *run) troubled() bool {
	return r.load.Troubled(r.playThrough) || slices.ContainsFunc(r.cluster.Exits(), func(e history.Exit) bool { return !e.Expected() })
}

func (r *run) playAll(opts Options) {
	random, began, played := rand.New(rand.NewPCG(opts.Seed, 1)), time.Now(), 0
	time.Sleep(time.Second) // for records to lose
	for round := range opts.Rounds {
		if played%roundsBetweenCalms == 0 && !r.troubled() {
			r.calm()
		}
		if r.troubled() {
			r.say("stopping early, so that the logs end near the anomaly")
			return
		}
		if opts.Time > 0 && time.Since(began) > opts.Time {
			return
		}
		r.note(r.play(round, random))
		played++
	}
}

func (r *run) calm() {
	began := time.Now()
	var clients sync.WaitGroup
	clients.Go(r.load.AwaitProgress)
	if r.ledger != nil {
		clients.Go(r.ledger.AwaitProgress)
	}
	err := r.cluster.AwaitHealed()
	healed := time.Since(began)
	clients.Wait()
	r.note(err)
	if err == nil && !r.troubled() {
		r.say(fmt.Sprintf("  healed in %s, and every client got on in %s", healed.Round(time.Millisecond), time.Since(began).Round(time.Millisecond)))
	}
}

// finish reads everything from the healed cluster, and then from a replica that has only the bucket.
func (r *run) finish() {
	r.say("reading everything")
	for _, n := range append(r.cluster.Members(), r.cluster.Replica) {
		if !n.Running() {
			r.note(n.Start())
		}
	}
	r.load.StopWriting()
	r.calm()
	if r.ledger != nil {
		r.ledger.Finish()
	}
	r.load.FindEnds()
	fresh := r.cluster.FreshReplica
	r.note(fresh.Start())
	var reading sync.WaitGroup
	defer reading.Wait()
	reading.Go(r.load.AwaitTails)
	reading.Go(func() { r.load.ReadInFull(history.Cluster, r.cluster.Seeds...) })
	reading.Go(func() { r.load.PassInFull(history.Cluster, r.cluster.Seeds...) })
	r.note(r.cluster.AwaitReady(fresh))
	if r.ledger != nil {
		reading.Go(func() { r.ledger.ReadInFull(history.Cluster, r.cluster.Seeds...) })
		reading.Go(func() { r.ledger.ReadInFull(history.Replica, fresh.Kafka) })
	}
	reading.Go(func() { r.load.PassInFull(history.Replica, fresh.Kafka) })
	r.load.ReadInFull(history.Replica, fresh.Kafka)
}

func (r *run) keepIfFailed(dir string, seed uint64) {
	if !r.t.Failed() {
		if err := os.RemoveAll(dir); err != nil {
			r.t.Error(err)
		}
		return
	}
	f, err := os.Create(filepath.Join(dir, "history.txt"))
	if err == nil {
		err = errors.Join(r.history.WriteText(f), f.Close(), os.WriteFile(filepath.Join(dir, "faults.txt"), []byte(r.log.String()), 0o640))
	}
	if err != nil {
		r.t.Error(err)
	}
	r.t.Logf("seed %d failed: faults.txt, history.txt, each node's log and disk, and the bucket are in %s", seed, dir)
}
