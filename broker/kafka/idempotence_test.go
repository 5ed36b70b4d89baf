package kafka_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch/batchtest"
)

// producer writes batches of two records to partition 0.
type producer struct {
	t  *testing.T
	c  *brokertest.Client
	id int64
}

func (p producer) send(epoch int16, sequence int32, wantOffset int64, want *kerr.Error) {
	p.t.Helper()
	part := produce(p.c, 0, batchtest.Build(batchtest.Values(1000, "a", "b"), batchtest.Producer(p.id, epoch, sequence)))
	what := fmt.Sprintf("epoch %d, sequence %d", epoch, sequence)
	hasCode(p.t, what, part.ErrorCode, want)
	equal(p.t, what, part.BaseOffset, wantOffset)
}

func startProducer(t *testing.T) producer {
	_, c := start(t, brokertest.Config(), 1)
	return producer{t, c, c.NewProducerID()}
}

func TestRetryOfTheLastFiveBatchesGetsTheFirstOffset(t *testing.T) {
	t.Parallel()
	config := brokertest.Config()
	n, c := start(t, config, 1)
	p := producer{t, c, c.NewProducerID()}
	for sequence := int32(0); sequence < 12; sequence += 2 {
		p.send(0, sequence, int64(sequence), nil)
	}
	retry := func() {
		p.send(0, 0, -1, kerr.OutOfOrderSequenceNumber)
		for sequence := int32(2); sequence < 12; sequence += 2 {
			p.send(0, sequence, int64(sequence), nil)
		}
		equal(t, "records", len(p.c.ReadAll(topic, 0)), 12)
	}
	retry()
	_, p.c = restart(t, n, config)
	retry()
	p.send(0, 12, 12, nil)
	equal(t, "IDs are not used again", p.c.NewProducerID() > p.id, true)
}

func TestSkippedOrOverlappingSequenceIsRefused(t *testing.T) {
	t.Parallel()
	p := startProducer(t)
	p.send(0, 0, 0, nil)
	p.send(0, 3, -1, kerr.OutOfOrderSequenceNumber)
	p.send(0, 1, -1, kerr.OutOfOrderSequenceNumber)
	p.send(0, 2, 2, nil)
}

func TestNewerProducerEpochFencesTheOlder(t *testing.T) {
	t.Parallel()
	p := startProducer(t)
	p.send(0, 0, 0, nil)
	p.send(1, 2, -1, kerr.OutOfOrderSequenceNumber)
	p.send(1, 0, 2, nil)
	p.send(0, 2, -1, kerr.InvalidProducerEpoch)
	p.send(0, 0, -1, kerr.InvalidProducerEpoch)
}

// Taking the second batch of a producer whose first one failed would lose the first for good.
func TestUnknownProducerMustStartAtSequence0(t *testing.T) {
	t.Parallel()
	p := startProducer(t)
	p.send(0, 2, -1, kerr.OutOfOrderSequenceNumber)
	p.send(0, 0, 0, nil)
}

func TestLiveProducerCarriesOnInARecreatedTopic(t *testing.T) {
	t.Parallel()
	p := startProducer(t)
	p.send(0, 0, 0, nil)
	p.c.Delete(topic)
	p.send(0, 2, -1, kerr.UnknownTopicOrPartition)
	p.c.Create(topic, 1)
	p.send(0, 2, 0, nil)
	p.send(0, 2, 0, nil)
	p.send(0, 6, -1, kerr.OutOfOrderSequenceNumber)
	producer{t, p.c, p.c.NewProducerID()}.send(0, 2, -1, kerr.OutOfOrderSequenceNumber)
}

func TestInitProducerIDRefusesAnEmptyIDAndHalfAnIdentity(t *testing.T) {
	t.Parallel()
	c := brokertest.Start(t, brokertest.Config()).Dial()
	for what, req := range map[string]*kmsg.InitProducerIDRequest{
		"an empty ID": {Version: 5, TransactionalID: new(""), ProducerID: -1, ProducerEpoch: -1},
		"no epoch":    {Version: 5, ProducerID: 4, ProducerEpoch: -1},
	} {
		resp := brokertest.Ask[*kmsg.InitProducerIDResponse](c, req)
		hasCode(t, what, resp.ErrorCode, kerr.InvalidRequest)
		equal(t, what, resp.ProducerID, -1)
	}
}
