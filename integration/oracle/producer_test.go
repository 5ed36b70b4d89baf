//go:build integration

package oracle

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/batch/batchtest"
)

const transactionalBit = 0x10

// producer is a transactional producer, and what it last heard. A copy of it is a zombie, or a request that is delayed.
type producer struct {
	s        *session
	name     string
	id       int64
	epoch    int16
	timeout  int32
	sequence [2]int32 // by partition
}

func (s *session) newProducer(name string) *producer {
	return &producer{s: s, name: s.name(name), id: -1, epoch: -1, timeout: 60_000}
}

func (p producer) but(change func(*producer)) *producer {
	change(&p)
	return &p
}

func (p *producer) initRequest() *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{TransactionalID: &p.name, TransactionTimeoutMillis: p.timeout, ProducerID: p.id, ProducerEpoch: p.epoch}
}

func (p *producer) become(id int64, epoch int16) {
	if id != p.id || epoch != p.epoch {
		p.id, p.epoch, p.sequence, p.s.producers[id] = id, epoch, [2]int32{}, "ID of "+strings.TrimPrefix(p.name, p.s.prefix)
	}
}

// init retries while the coordinator ends an earlier transaction, as clients do.
func (p *producer) init(name string) *producer {
	resp := askUntil(p.s, name, p.initRequest(), func(r *kmsg.InitProducerIDResponse) bool { return r.ErrorCode != kerr.ConcurrentTransactions.Code })
	if resp.ErrorCode == 0 {
		p.become(resp.ProducerID, resp.ProducerEpoch)
	}
	return p
}

func (p *producer) addPartitions(t topic, partitions ...int32) *kmsg.AddPartitionsToTxnRequest {
	return &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: t.name, Partitions: partitions}},
	}
}

func (p *producer) addOffsets(group string) *kmsg.AddOffsetsToTxnRequest {
	return &kmsg.AddOffsetsToTxnRequest{TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Group: group}
}

func (p *producer) produce(t topic, partition int32) *kmsg.ProduceRequest {
	req := produce(t, partition, batchOf(batchtest.Producer(p.id, p.epoch, p.sequence[partition]), func(b *kmsg.RecordBatch) { b.Attributes |= transactionalBit }))
	req.TransactionID = &p.name
	return req
}

// write sends the next batch, after adding its partition if the protocol asks for that.
func (p *producer) write(name string, t topic, partition int32) {
	if !p.s.at(kmsg.Produce, 12) {
		p.s.ask(named(name, "adding"), p.addPartitions(t, partition))
	}
	p.s.ask(name, p.produce(t, partition))
	p.sequence[partition] += 2
}

func (p *producer) commitOffsetRequest(m *member, t topic, partition int32, offset int64) *kmsg.TxnOffsetCommitRequest {
	return &kmsg.TxnOffsetCommitRequest{
		TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Group: m.group, Generation: m.generation, MemberID: m.id, InstanceID: m.instance,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: t.name, TopicID: t.id, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{
			{Partition: partition, Offset: offset, LeaderEpoch: p.s.epoch, Metadata: new("note")},
		}}},
	}
}

func (p *producer) commitOffset(name string, m *member, t topic, partition int32, offset int64) {
	if !p.s.at(kmsg.TxnOffsetCommit, 5) {
		p.s.ask(named(name, "adding"), p.addOffsets(m.group))
	}
	p.s.ask(name, p.commitOffsetRequest(m, t, partition, offset))
}

const commit, abort = true, false

func (p *producer) endRequest(outcome bool) *kmsg.EndTxnRequest {
	return &kmsg.EndTxnRequest{TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Commit: outcome}
}

// end returns once the markers are written.
func (p *producer) end(name string, outcome bool) {
	if resp := ask[*kmsg.EndTxnResponse](p.s, name, p.endRequest(outcome)); resp.ErrorCode == 0 && resp.Version >= 5 {
		p.become(resp.ProducerID, resp.ProducerEpoch)
	}
	askUntil(p.s, "", p.describe(), func(r *kmsg.DescribeTransactionsResponse) bool {
		return !strings.HasPrefix(first(r.TransactionStates).State, "Prepare")
	})
}

func (p *producer) describe() *kmsg.DescribeTransactionsRequest {
	return &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.name}}
}

func describeProducers(name string, partitions ...int32) *kmsg.DescribeProducersRequest {
	return &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: name, Partitions: partitions}}}
}
