package ledger

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"shadowlog/integration/chaos/history"
	"shadowlog/integration/chaos/load"
	"shadowlog/internal/wake"
)

const (
	meanPause = 120 * time.Millisecond
	// One transaction in so many is aborted, or left open for the next producer to fence.
	abortEvery, abandonEvery = 4, 50
	// A member starts again, and so sets off a rebalance, after one transaction in so many.
	rejoinEvery = 150
)

// transactional gives an old client the protocol from before KIP-890.
func transactional(id string, old bool) []kgo.Opt {
	opts := []kgo.Opt{kgo.TransactionalID(id), kgo.TransactionTimeout(transactionTimeout), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0)}
	if old {
		opts = append(opts, kgo.MaxVersions(kversion.V3_7_0()))
	}
	return opts
}

// unexpected reports the errors that no fault explains. Clients are fenced and timed out all the time.
func (l *Ledger) unexpected(who string, err error) {
	for _, wrong := range []error{kerr.OutOfOrderSequenceNumber, kerr.InvalidProducerIDMapping, kerr.UnknownServerError, kerr.CorruptMessage, kerr.OffsetOutOfRange} {
		if errors.Is(err, wrong) {
			l.load.Incident(history.ClientError, fmt.Sprintf("%s: %v", who, err))
		}
	}
}

func (l *Ledger) write(writer int, random *rand.Rand) {
	// The last transaction is a commit, so that none is left open or in doubt.
	for settled := false; l.ctx.Err() == nil && !settled; {
		client := load.NewClient(l.opts.Seeds, transactional(writerID(writer), writer%2 == 1)...)
		for usable := true; usable && !settled && wake.Sleep(l.ctx, time.Duration(random.Int64N(int64(2*meanPause)))); {
			last := l.writing.Err() != nil
			committed, err := l.transact(client, writer, random)
			l.unexpected(writerID(writer), err)
			usable, settled = err == nil, last && committed
		}
		client.Close()
	}
}

var errAbandoned = errors.New("the transaction is left open")

func (l *Ledger) transact(client *kgo.Client, writer int, random *rand.Rand) (committed bool, _ error) {
	ctx, cancel := context.WithTimeout(l.ctx, 2*transactionTimeout)
	defer cancel()
	parts := 2 + random.IntN(3)
	l.mu.Lock()
	all := &l.history.Transactions[writer]
	*all = append(*all, history.Transaction{Outcome: history.Refused, Parts: parts})
	e := history.Entry{Writer: writer, Number: len(*all) - 1}
	l.mu.Unlock()
	note := func(outcome history.Outcome) {
		l.mu.Lock()
		defer l.mu.Unlock()
		(*all)[e.Number].Outcome = outcome
	}
	if err := client.BeginTransaction(); err != nil {
		return false, err
	}
	records := []*kgo.Record{{Topic: latest.Name, Key: []byte(writerID(writer)), Value: []byte(e.String())}}
	for ; e.Part < parts; e.Part++ {
		records = append(records, &kgo.Record{Topic: entries.Name, Partition: random.Int32N(entries.Partitions), Value: []byte(e.String())})
	}
	// Two rounds, so that a transaction both joins partitions and goes on in them.
	if err := errors.Join(produce(ctx, client, records[:2]), produce(ctx, client, records[2:])); err != nil {
		return false, err
	}
	switch {
	case random.IntN(abandonEvery) == 0:
		return false, errAbandoned
	case random.IntN(abortEvery) == 0:
		return false, client.EndTransaction(ctx, kgo.TryAbort)
	}
	note(history.Unknown)
	err := client.EndTransaction(ctx, kgo.TryCommit)
	if err == nil {
		note(history.Acknowledged)
	}
	return err == nil, err
}

// produce gives up when ctx ends. The client's own ProduceSync waits for a batch that is in flight.
func produce(ctx context.Context, client *kgo.Client, records []*kgo.Record) error {
	answers := make(chan error, len(records))
	for _, r := range records {
		client.Produce(ctx, r, func(_ *kgo.Record, err error) { answers <- err })
	}
	for range records {
		select {
		case err := <-answers:
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// copy is one member of a group. Group 0 has the classic protocol, and old clients among its members.
func (l *Ledger) copy(group, member int, random *rand.Rand) {
	id := fmt.Sprint(groupID(group), "-", member)
	opts := append(transactional(id, member == 0), kgo.ConsumerGroup(groupID(group)), kgo.ConsumeTopics(entries.Name),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(250*time.Millisecond),
		kgo.SessionTimeout(6*time.Second), kgo.RebalanceTimeout(10*time.Second), kgo.HeartbeatInterval(time.Second))
	if group == 1 {
		opts = append(opts, kgo.ServerSideBalancer())
	}
	for wake.Sleep(l.copying, pollEvery) {
		session, err := kgo.NewGroupTransactSession(load.ClientOptions(l.opts.Seeds, opts...)...)
		if err != nil {
			panic(err) // only options can be wrong
		}
		for err == nil && random.IntN(rejoinEvery) != 0 && wake.Sleep(l.copying, 2*pollEvery) {
			err = l.copySome(session, group, random)
		}
		l.unexpected(id, err)
		session.Close()
	}
}

func (l *Ledger) copySome(session *kgo.GroupTransactSession, group int, random *rand.Rand) error {
	fetches := session.PollFetches(l.copying)
	if fetches.NumRecords() == 0 {
		l.unexpected(groupID(group), fetches.Err())
		return nil
	}
	ctx, cancel := context.WithTimeout(l.ctx, 2*transactionTimeout)
	defer cancel()
	var records []*kgo.Record
	for r := range fetches.RecordsAll() {
		records = append(records, &kgo.Record{Topic: copies.Name, Partition: random.Int32N(copies.Partitions), Value: fmt.Appendf(nil, "%s %d", r.Value, group)})
	}
	err := session.Begin()
	if err == nil {
		err = produce(ctx, session.Client(), records)
	}
	if err == nil {
		_, err = session.End(ctx, random.IntN(2*abortEvery) != 0)
	}
	return err
}
