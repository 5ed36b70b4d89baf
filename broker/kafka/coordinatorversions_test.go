package kafka_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch/batchtest"
)

func findCoordinator(c *brokertest.Client, version int16, kind int8, key string) kmsg.FindCoordinatorResponseCoordinator {
	resp := brokertest.Ask[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{
		Version: version, CoordinatorType: kind, CoordinatorKey: key, CoordinatorKeys: []string{key},
	})
	if len(resp.Coordinators) > 0 {
		return resp.Coordinators[0]
	}
	return kmsg.FindCoordinatorResponseCoordinator{ErrorCode: resp.ErrorCode, NodeID: resp.NodeID, Host: resp.Host, Port: resp.Port}
}

// transactor is a transactional producer on a lone node.
type transactor struct {
	*brokertest.Client
	t     *testing.T
	name  string
	id    int64
	epoch int16
}

func newTransactor(t *testing.T, c *brokertest.Client, name string) *transactor {
	p := &transactor{Client: c, t: t, name: name}
	brokertest.Eventually(t, "the coordinator gives a producer ID", func() bool {
		findCoordinator(c, 4, 1, name)
		resp := brokertest.Ask[*kmsg.InitProducerIDResponse](c, &kmsg.InitProducerIDRequest{
			Version: 5, TransactionalID: &name, TransactionTimeoutMillis: 600_000, ProducerID: -1, ProducerEpoch: -1,
		})
		p.id, p.epoch = resp.ProducerID, resp.ProducerEpoch
		return resp.ErrorCode == 0
	})
	return p
}

// write sends the transaction's first batch for a partition.
func (p *transactor) write(partition int32, value string) int64 {
	req := brokertest.ProduceRequest(topic, partition, batchtest.Build(batchtest.Values(1000, value),
		batchtest.Producer(p.id, p.epoch, 0), func(b *kmsg.RecordBatch) { b.Attributes = 0x10 }))
	req.TransactionID = &p.name
	part := brokertest.Ask[*kmsg.ProduceResponse](p.Client, req).Topics[0].Partitions[0]
	must(p.t, kerr.ErrorForCode(part.ErrorCode))
	return part.BaseOffset
}

func (p *transactor) end(version int16) {
	req := &kmsg.EndTxnRequest{Version: version, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Commit: true}
	must(p.t, kerr.ErrorForCode(brokertest.Ask[*kmsg.EndTxnResponse](p.Client, req).ErrorCode))
}

func (p *transactor) described() kmsg.DescribeTransactionsResponseTransactionState {
	return brokertest.Ask[*kmsg.DescribeTransactionsResponse](p.Client, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.name}}).TransactionStates[0]
}

var transactionChecks = map[kmsg.Key]func(*testing.T, versioned, int16){
	kmsg.FindCoordinator: func(t *testing.T, c versioned, version int16) {
		found := findCoordinator(c.Client, version, 0, "g")
		equal(t, "address", fmt.Sprint(found.Host, ":", found.Port), c.RemoteAddr().String())
	},
	kmsg.AddPartitionsToTxn: func(t *testing.T, c versioned, version int16) {
		p := newTransactor(t, c.Client, t.Name())
		resp := askAt[*kmsg.AddPartitionsToTxnResponse](t, c.Client, version, &kmsg.AddPartitionsToTxnRequest{
			TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic, Partitions: []int32{2}}},
		})
		hasCode(t, "add", resp.Topics[0].Partitions[0].ErrorCode, nil)
		equal(t, "partitions", p.described().Topics[0].Partitions, []int32{2})
	},
	kmsg.AddOffsetsToTxn: func(t *testing.T, c versioned, version int16) {
		findCoordinator(c.Client, 4, 0, "g")
		p := newTransactor(t, c.Client, t.Name())
		req := &kmsg.AddOffsetsToTxnRequest{TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Group: "g"}
		hasCode(t, "add", askAt[*kmsg.AddOffsetsToTxnResponse](t, c.Client, version, req).ErrorCode, nil)
		equal(t, "topic", p.described().Topics[0].Topic, "__consumer_offsets")
	},
	kmsg.EndTxn: func(t *testing.T, c versioned, version int16) {
		p := newTransactor(t, c.Client, t.Name())
		p.write(2, "v")
		p.end(version)
		brokertest.Eventually(t, "it is committed", func() bool { return p.described().State == "CompleteCommit" })
	},
	kmsg.WriteTxnMarkers: func(t *testing.T, c versioned, version int16) {
		p := newTransactor(t, c.Client, t.Name())
		offset := p.write(2, "v")
		resp := askAt[*kmsg.WriteTxnMarkersResponse](t, c.Client, version, &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: p.id, ProducerEpoch: p.epoch, CoordinatorEpoch: 1 << 20, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: topic, Partitions: []int32{2}}},
		}}})
		hasCode(t, "abort", resp.Markers[0].Topics[0].Partitions[0].ErrorCode, nil)
		equal(t, "end, after the marker", c.ListOffset(topic, 2, latest).Offset, offset+2)
	},
	kmsg.DescribeProducers: func(t *testing.T, c versioned, version int16) {
		p := newTransactor(t, c.Client, t.Name())
		offset := p.write(2, "v")
		req := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic, Partitions: []int32{2}}}}
		producers := askAt[*kmsg.DescribeProducersResponse](t, c.Client, version, req).Topics[0].Partitions[0].ActiveProducers
		equal(t, "it has the open transaction", slices.ContainsFunc(producers, func(a kmsg.DescribeProducersResponseTopicPartitionActiveProducer) bool {
			return a.ProducerID == p.id && a.CurrentTxnStartOffset == offset
		}), true)
	},
	kmsg.DescribeTransactions: func(t *testing.T, c versioned, _ int16) {
		equal(t, "state", newTransactor(t, c.Client, t.Name()).described().State, "Empty")
	},
	kmsg.ListTransactions: func(t *testing.T, c versioned, version int16) {
		p, req := newTransactor(t, c.Client, t.Name()), kmsg.NewPtrListTransactionsRequest()
		req.ProducerIDFilters = []int64{p.id}
		equal(t, "ID", askAt[*kmsg.ListTransactionsResponse](t, c.Client, version, req).TransactionStates[0].TransactionalID, p.name)
	},
}
