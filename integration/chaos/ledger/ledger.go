// Package ledger is the clients that use transactions and consumer groups.
//
// Writers commit, abort and abandon transactions that span partitions. Two groups, one on each protocol, copy the
// committed entries exactly once, and so does a transform in the cluster.
// Auditors read what is committed, and a third group's offset is raised and probed.
//
// A Ledger owns a goroutine for each client. Close stops them and waits.
package ledger

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"shadowlog/broker/coordinator"
	"shadowlog/broker/transform"
	"shadowlog/integration/chaos/history"
	"shadowlog/integration/chaos/load"
	"shadowlog/internal/sandbox"
)

const (
	writers, groups, membersEach = 2, 2, 2

	transactionTimeout = 10 * time.Second
	// A member that could not say goodbye keeps its partitions for this long under KIP-848.
	sessionTimeout = 45 * time.Second
	pollEvery      = 100 * time.Millisecond
)

var (
	entries = load.Topic{Name: "entries", Partitions: 4}
	copies  = load.Topic{Name: "copies", Partitions: 2}
	derived = load.Topic{Name: "derived", Partitions: entries.Partitions}
	latest  = load.Topic{Name: "latest", Partitions: 1, Policy: history.Policy{Compacted: true}}

	// Topics must exist before Start.
	Topics = []load.Topic{entries, copies, latest, derived}

	// Transform must be deployed before Start.
	Transform = transform.Spec{
		Input: entries.Name, Outputs: []string{derived.Name}, Language: sandbox.JavaScript,
		Code: []byte(`function transform(r) { return {value: r.value.text() + " " + r.source.offset} }`),
	}
)

func writerID(writer int) string { return fmt.Sprint("writer-", writer) }

func groupID(group int) string { return fmt.Sprint("copier-", group) }

// AnyPartition picks one that the clients rely on, which may be a coordinator's.
func AnyPartition(random *rand.Rand) (topic string, partition int32) {
	switch n := random.IntN(len(Topics) + 2); n {
	case len(Topics):
		return coordinator.Offsets.Name, coordinator.PartitionOf(groupID(random.IntN(groups + 1)))
	case len(Topics) + 1:
		return coordinator.Transactions.Name, coordinator.PartitionOf(writerID(random.IntN(writers)))
	default:
		return Topics[n].Name, random.Int32N(Topics[n].Partitions)
	}
}

// Ledger is running clients.
type Ledger struct {
	opts load.Options
	// load takes the incidents.
	load *load.Load
	// Writing ends first, and copying once it has caught up.
	ctx, writing, copying            context.Context
	cancel, stopWriting, stopCopying context.CancelFunc
	running, writers, copiers        sync.WaitGroup

	mu      sync.Mutex
	history *history.Ledger
	tails   []*history.Audit
	// committed is the highest offset that the probed group was told it had.
	committed int64
}

// Start runs the clients, which own h until Close.
func Start(h *history.Ledger, opts load.Options, beside *load.Load) *Ledger {
	l := &Ledger{opts: opts, load: beside, history: h}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.writing, l.stopWriting = context.WithCancel(l.ctx)
	l.copying, l.stopCopying = context.WithCancel(l.ctx)
	h.Transactions, h.Groups = make([][]history.Transaction, writers), groups
	random := func(kind, n int) *rand.Rand { return rand.New(rand.NewPCG(opts.Seed, uint64(kind<<16+n))) }
	for writer := range writers {
		l.writers.Go(func() { l.write(writer, random(1, writer)) })
	}
	for member := range groups * membersEach {
		l.copiers.Go(func() { l.copy(member%groups, member, random(2, member)) })
	}
	l.writers.Go(l.raiseOffset)
	for _, node := range opts.Nodes {
		l.running.Go(func() { l.probeOffset(node) })
	}
	l.startTail(history.Cluster, opts.Seeds)
	l.startTail(history.Replica, []string{opts.Replica.Kafka})
	return l
}

// Close stops the clients.
func (l *Ledger) Close() {
	l.cancel()
	l.writers.Wait()
	l.copiers.Wait()
	l.running.Wait()
}

// newestCommit is -1 if there is none.
func (l *Ledger) newestCommit(writer int) (number int) {
	all := l.history.Transactions[writer]
	for number = len(all) - 1; number >= 0 && all[number].Outcome != history.Acknowledged; {
		number--
	}
	return number
}

// AwaitProgress waits until each writer, and the probed group, commits again, and the tails have all that and its
// copies. If that outlasts the patience, it is an incident.
func (l *Ledger) AwaitProgress() {
	var newest [writers]int
	l.mu.Lock()
	offset := l.committed
	for writer := range newest {
		newest[writer] = len(l.history.Transactions[writer])
	}
	l.mu.Unlock()
	if l.load.Await(&l.mu, l.opts.Patience, func() (history.Kind, string) {
		for writer, begun := range newest {
			if l.newestCommit(writer) < begun {
				return history.StuckProducer, writerID(writer) + " has committed nothing"
			}
		}
		if l.committed == offset {
			return history.StuckConsumer, "no offset has been committed"
		}
		for writer := range newest {
			newest[writer] = l.newestCommit(writer)
		}
		return "", ""
	}) {
		l.load.Await(&l.mu, l.opts.Patience+sessionTimeout, func() (history.Kind, string) { return l.lacking(l.tails, newest) })
	}
}

// lacking names a commit, up to each writer's number, of which an audit lacks a part, a copy or a result.
func (l *Ledger) lacking(audits []*history.Audit, upTo [writers]int) (history.Kind, string) {
	for _, a := range audits {
		for partition, inputs := range a.Inputs {
			// Only what was committed by the start of the wait is owed.
			if i := len(a.Derived[partition]); i < len(inputs) && inputs[i].Writer >= 0 && inputs[i].Number <= upTo[inputs[i].Writer] {
				return a.Site.Lagging(), fmt.Sprintf("the %s has no result for %s", a.Site, inputs[i])
			}
		}
		for writer, last := range upTo {
			// The newest are the likeliest to be missing.
			for number := last; number >= 0; number-- {
				t := l.history.Transactions[writer][number]
				for e := (history.Entry{Writer: writer, Number: number}); e.Part < t.Parts; e.Part++ {
					if a.Entries[e] == 0 && t.Outcome == history.Acknowledged {
						return a.Site.Lagging(), fmt.Sprintf("the %s has no entry %s", a.Site, e)
					}
					for group := 0; group < groups && a.Entries[e] > 0; group++ {
						if a.Copies[history.Copy{Entry: e, Group: group}] == 0 {
							return a.Site.Lagging(), fmt.Sprintf("the %s has no copy of %s by %s", a.Site, e, groupID(group))
						}
					}
				}
			}
		}
	}
	return "", ""
}

// Finish stops the writers, and then the groups once they have copied everything. The cluster must have healed.
func (l *Ledger) Finish() {
	l.stopWriting()
	defer time.AfterFunc(2*(l.opts.Patience+sessionTimeout), l.cancel).Stop() // a writer ends only with a commit
	l.writers.Wait()
	var last [writers]int
	for writer := range last {
		last[writer] = len(l.history.Transactions[writer]) - 1
	}
	l.load.Await(&l.mu, l.opts.Patience+sessionTimeout, func() (history.Kind, string) { return l.lacking(l.tails, last) })
	l.stopCopying()
	l.copiers.Wait()
}
