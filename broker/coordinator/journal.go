package coordinator

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"shadowlog/broker/shard"
	"shadowlog/internal/batch"
	"shadowlog/shadowindex"
)

// MaxTableSize is the size from which a coordinator takes no new keys. A table is in memory, and in each checkpoint.
const MaxTableSize = 32 << 20

// Journal is one internal partition, for one tenure. A write that fails ends the tenure, and no later one is taken.
// So a coordinator may change its memory before a write is durable, and never has to undo that.
type Journal interface {
	// Epoch is the partition's leader epoch.
	Epoch() int32
	// Table has every write that has been answered, and every marker.
	Table() shadowindex.Table
	// Append queues at least one pair, as one batch after all earlier ones. It blocks only while the shard's queue is full.
	Append(pairs []batch.Pair) Write
	// AppendTo is Append for rows that stay pending until the transaction's marker. If the write fails only
	// because the transaction has ended or its producer is fenced, the tenure goes on.
	AppendTo(t Transaction, pairs []batch.Pair) Write
	// Confirm fails with ErrMoved unless the tenure was still on after the call began.
	Confirm(ctx context.Context) error
}

// Write waits until a batch is durable, and may be called any number of times. Unless ctx ends first, it fails with
// ErrMoved, shard.ErrTransactionEnded or shard.ErrProducerFenced.
type Write func(ctx context.Context) error

// Transaction is one that its coordinator has admitted to a partition.
type Transaction struct {
	batch.Producer
	// Decision is the last that was made for an earlier transaction of the producer.
	Decision shadowindex.Decision
}

type journal struct {
	shard *shard.Shard
	id    shadowindex.PartitionID
	epoch int32
	ctx   context.Context
	end   context.CancelFunc

	mu sync.Mutex
	// last is the token of the newest write, and next the one to use.
	last, next uint64
}

func newJournal(ctx context.Context, s *shard.Shard, id shadowindex.PartitionID) *journal {
	now := s.Coordinated(id)
	j := &journal{shard: s, id: id, epoch: now.Epoch, last: now.Token, next: rand.Uint64()>>1 + 1}
	j.ctx, j.end = context.WithCancel(ctx)
	return j
}

func (j *journal) isOn() bool {
	if !j.shard.Accepts(j.id) || j.shard.Coordinated(j.id).Epoch != j.epoch {
		j.end()
	}
	return j.ctx.Err() == nil
}

func (j *journal) Epoch() int32 { return j.epoch }

func (j *journal) Table() shadowindex.Table {
	now := j.shard.Coordinated(j.id)
	if now.Epoch != j.epoch {
		j.end() // the partition may have left, and an empty table must not pass for its state
	}
	return now.Table
}

func (j *journal) Append(pairs []batch.Pair) Write {
	return j.AppendTo(Transaction{Producer: batch.NoProducer}, pairs)
}

func (j *journal) AppendTo(t Transaction, pairs []batch.Pair) Write {
	var result shard.Result
	done := make(chan struct{})
	b := shard.Batch{Partition: j.id, Data: batch.Build(t.Producer, time.Now().UnixMilli(), pairs), Result: &result}
	a := &shard.Append{Done: func() {
		if result.Err != nil && !errors.Is(result.Err, shard.ErrTransactionEnded) && !errors.Is(result.Err, shard.ErrProducerFenced) {
			result.Err = ErrMoved
			j.end()
		}
		close(done)
	}}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.ctx.Err() != nil {
		return func(context.Context) error { return ErrMoved }
	}
	b.Condition = shard.Condition{Decision: t.Decision, After: j.last, Token: j.next}
	j.last, j.next = j.next, j.next+1
	a.Add(b)
	j.shard.Count(j.id, len(b.Data))
	j.shard.Submit(a)
	return func(ctx context.Context) error {
		select {
		case <-done:
			return result.Err
		case <-j.ctx.Done():
			return ErrMoved
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (j *journal) Confirm(ctx context.Context) error {
	if j.shard.Confirm(ctx) != nil || !j.isOn() {
		return ErrMoved
	}
	return nil
}
