//go:build integration

package clients

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/IBM/sarama"

	"shadowlog/integration/probe"
)

type saramaLibrary struct{}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func saramaMessages(at place, lines []string) (messages []*sarama.ProducerMessage) {
	for _, line := range lines {
		key, value, _ := strings.Cut(line, ":")
		messages = append(messages, &sarama.ProducerMessage{Topic: at.topic, Key: sarama.StringEncoder(key), Value: sarama.StringEncoder(value)})
	}
	return messages
}

func (saramaLibrary) produce(t *testing.T, at place, lines []string) {
	producer, err := sarama.NewSyncProducer(at.brokers, nil)
	must(t, err)
	must(t, producer.SendMessages(saramaMessages(at, lines)), producer.Close())
}

func (saramaLibrary) transact(t *testing.T, at place, aborted, committed []string, group string) {
	config := sarama.NewConfig()
	config.Producer.Transaction.ID, config.Producer.Idempotent, config.Producer.Return.Successes = at.topic, true, true
	config.Producer.RequiredAcks, config.Net.MaxOpenRequests = sarama.WaitForAll, 1
	producer, err := sarama.NewSyncProducer(at.brokers, config)
	must(t, err)
	defer func() { must(t, producer.Close()) }()
	send := func(lines []string, offset sarama.PartitionOffsetMetadata) {
		must(t, producer.BeginTxn())
		must(t, producer.SendMessages(saramaMessages(at, lines)))
		must(t, producer.AddOffsetsToTxn(map[string][]*sarama.PartitionOffsetMetadata{at.topic: {&offset}}, group))
	}
	send(aborted, sarama.PartitionOffsetMetadata{Partition: 1, Offset: 9, LeaderEpoch: -1})
	must(t, producer.AbortTxn())
	send(committed, sarama.PartitionOffsetMetadata{Partition: 0, Offset: 2, LeaderEpoch: -1})
	must(t, producer.CommitTxn())
}

func (saramaLibrary) consume(t *testing.T, at place, group string, count int) []record {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial, config.Consumer.IsolationLevel = sarama.OffsetOldest, sarama.ReadCommitted
	member, err := sarama.NewConsumerGroup(at.brokers, group, config)
	must(t, err)
	defer func() { must(t, member.Close()) }()
	ctx, stop := context.WithTimeout(t.Context(), probe.Patience)
	defer stop()
	handler := &saramaHandler{count: count, stop: stop}
	for ctx.Err() == nil {
		must(t, member.Consume(ctx, []string{at.topic}, handler))
	}
	return handler.records
}

// saramaHandler stops the session at count records. Sarama commits what is marked as the session ends.
type saramaHandler struct {
	count   int
	stop    func()
	mu      sync.Mutex
	records []record
}

func (*saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h *saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		session.MarkMessage(m, "")
		h.mu.Lock()
		if h.records = append(h.records, record{m.Partition, m.Offset, string(m.Key) + ":" + string(m.Value)}); len(h.records) == h.count {
			h.stop()
		}
		h.mu.Unlock()
	}
	return nil
}
