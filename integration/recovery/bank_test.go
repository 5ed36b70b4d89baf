//go:build integration

package recovery

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/internal/wake"
)

// Orders become a debit and a credit in one transaction, and each credit then becomes a receipt in another.
const (
	orders, debits, credits, receipts = "orders", "debits", "credits", "receipts"
	tellers, clerks                   = "tellers", "clerks"

	partitions, accounts = 6, 30
	abortEvery           = 8
)

// transfer is the value of every record.
type transfer struct{ id, from, to, amount int }

func (x transfer) record(topic string, account int) *kgo.Record {
	return &kgo.Record{Topic: topic, Partition: int32(account % partitions), Value: fmt.Appendln(nil, x.id, x.from, x.to, x.amount)}
}

func parse(r *kgo.Record) (x transfer) {
	_, _ = fmt.Sscan(string(r.Value), &x.id, &x.from, &x.to, &x.amount) // anything else matches no order
	return x
}

// write is a record that has been acknowledged, or committed.
type write struct {
	topic string
	id    int
}

// bank is running clients, and what they have been told.
type bank struct {
	t       *testing.T
	seeds   []string
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	written map[write]time.Time
}

func (b *bank) note(records ...*kgo.Record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, r := range records {
		b.written[write{r.Topic, parse(r).id}] = time.Now()
	}
}

func (b *bank) hasReceipts() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for w := range b.written {
		if w.topic == receipts {
			return true
		}
	}
	return false
}

func (b *bank) options(more ...kgo.Opt) []kgo.Opt {
	return append(more, kgo.SeedBrokers(b.seeds...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.DisableClientMetrics(),
		kgo.MetadataMinAge(100*time.Millisecond), kgo.FetchMaxWait(100*time.Millisecond), kgo.ProducerLinger(0))
}

// openBank numbers its orders from firstID.
func openBank(t *testing.T, seeds []string, firstID int, seed uint64) *bank {
	ctx, stop := context.WithCancel(t.Context())
	b := &bank{t: t, seeds: seeds, stop: stop, written: map[write]time.Time{}}
	t.Cleanup(b.close)
	random := func(n int) *rand.Rand { return rand.New(rand.NewPCG(seed, uint64(n))) }
	b.running.Go(func() { b.order(ctx, firstID, random(0)) })
	for i := range 2 {
		b.running.Go(func() {
			b.process(ctx, tellers, i, orders, random(1+i), func(x transfer) []*kgo.Record {
				return []*kgo.Record{x.record(debits, x.from), x.record(credits, x.to)}
			})
		})
	}
	b.running.Go(func() {
		b.process(ctx, clerks, 0, credits, random(3), func(x transfer) []*kgo.Record { return []*kgo.Record{x.record(receipts, x.id)} })
	})
	return b
}

func (b *bank) close() { b.stop(); b.running.Wait() }

func (b *bank) order(ctx context.Context, id int, random *rand.Rand) {
	client, err := kgo.NewClient(b.options(kgo.WithContext(ctx))...)
	if err != nil {
		b.t.Error(err)
		return
	}
	defer client.Close()
	for ; wake.Sleep(ctx, 10*time.Millisecond); id++ {
		x := transfer{id, random.IntN(accounts), random.IntN(accounts), 1 + random.IntN(1000)}
		client.Produce(ctx, x.record(orders, id), func(r *kgo.Record, err error) {
			if err == nil {
				b.note(r)
			}
		})
	}
}

// process is one member of a group that turns each input into its outputs exactly once.
func (b *bank) process(ctx context.Context, group string, member int, input string, random *rand.Rand, outputs func(transfer) []*kgo.Record) {
	session, err := kgo.NewGroupTransactSession(b.options(
		kgo.WithContext(ctx), kgo.TransactionalID(fmt.Sprint(group, member)), kgo.ConsumerGroup(group), kgo.ConsumeTopics(input),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.HeartbeatInterval(200*time.Millisecond),
	)...)
	if err != nil {
		b.t.Error(err)
		return
	}
	// Closing is also what ends a wait for a batch that is in flight to a dead node.
	closed := make(chan struct{})
	context.AfterFunc(ctx, func() { session.Close(); close(closed) })
	defer func() { <-closed }()
	for err == nil && wake.Sleep(ctx, 20*time.Millisecond) {
		var records []*kgo.Record
		for r := range session.PollFetches(ctx).RecordsAll() {
			records = append(records, outputs(parse(r))...)
		}
		if len(records) == 0 {
			continue
		}
		if err = session.Begin(); err == nil {
			err = session.ProduceSync(ctx, records...).FirstErr()
		}
		committed := false
		if err == nil {
			committed, err = session.End(ctx, random.IntN(abortEvery) != 0)
		}
		if committed {
			b.note(records...)
		}
	}
}
