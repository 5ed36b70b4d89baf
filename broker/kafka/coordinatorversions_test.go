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

// commitOffset makes a group with no members, named after the test, that has offset 7 in partition 0.
func commitOffset(t *testing.T, c versioned, version int16) {
	req := &kmsg.OffsetCommitRequest{Group: t.Name(), Generation: -1, RetentionTimeMillis: -1, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: topic, TopicID: c.id, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 7, LeaderEpoch: -1}}},
	}}
	brokertest.Eventually(t, "the coordinator takes the offset", func() bool {
		findCoordinator(c.Client, 4, 0, t.Name())
		return askAt[*kmsg.OffsetCommitResponse](t, c.Client, version, req).Topics[0].Partitions[0].ErrorCode == 0
	})
}

func committedOffset(t *testing.T, c versioned, version int16) int64 {
	resp := askAt[*kmsg.OffsetFetchResponse](t, c.Client, version, &kmsg.OffsetFetchRequest{
		Group: t.Name(), Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{0}}},
		Groups: []kmsg.OffsetFetchRequestGroup{{Group: t.Name(), MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: topic, TopicID: c.id, Partitions: []int32{0}}}}},
	})
	if len(resp.Groups) > 0 {
		return resp.Groups[0].Topics[0].Partitions[0].Offset
	}
	return resp.Topics[0].Partitions[0].Offset
}

// joinAlone joins the test's group.
func joinAlone(t *testing.T, c versioned, version int16) (joined *kmsg.JoinGroupResponse) {
	commitOffset(t, c, 9)
	req := &kmsg.JoinGroupRequest{
		Group: t.Name(), SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000, ProtocolType: "test", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "p"}},
	}
	if joined = askAt[*kmsg.JoinGroupResponse](t, c.Client, version, req); joined.ErrorCode == kerr.MemberIDRequired.Code {
		req.MemberID = joined.MemberID
		joined = askAt[*kmsg.JoinGroupResponse](t, c.Client, version, req)
	}
	must(t, kerr.ErrorForCode(joined.ErrorCode))
	return joined
}

func subscribe(t *testing.T, c versioned, version int16) *kmsg.ConsumerGroupHeartbeatResponse {
	commitOffset(t, c, 9)
	return askAt[*kmsg.ConsumerGroupHeartbeatResponse](t, c.Client, version, &kmsg.ConsumerGroupHeartbeatRequest{
		Group: t.Name(), MemberID: "m", RebalanceTimeoutMillis: 60_000, SubscribedTopicNames: []string{topic}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	})
}

var groupChecks = map[kmsg.Key]func(*testing.T, versioned, int16){
	kmsg.OffsetCommit: func(t *testing.T, c versioned, version int16) {
		commitOffset(t, c, version)
		equal(t, "offset", committedOffset(t, c, 7), 7)
	},
	kmsg.OffsetFetch: func(t *testing.T, c versioned, version int16) {
		commitOffset(t, c, 9)
		equal(t, "offset", committedOffset(t, c, version), 7)
	},
	kmsg.OffsetDelete: func(t *testing.T, c versioned, version int16) {
		commitOffset(t, c, 9)
		askAt[*kmsg.OffsetDeleteResponse](t, c.Client, version, &kmsg.OffsetDeleteRequest{
			Group: t.Name(), Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: topic, Partitions: make([]kmsg.OffsetDeleteRequestTopicPartition, 1)}},
		})
		equal(t, "offset", committedOffset(t, c, 7), -1)
	},
	kmsg.TxnOffsetCommit: func(t *testing.T, c versioned, version int16) {
		commitOffset(t, c, 9)
		p := newTransactor(t, c.Client, t.Name())
		brokertest.Ask[*kmsg.AddOffsetsToTxnResponse](c.Client, &kmsg.AddOffsetsToTxnRequest{TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Group: t.Name()})
		askAt[*kmsg.TxnOffsetCommitResponse](t, c.Client, version, &kmsg.TxnOffsetCommitRequest{
			TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Group: t.Name(), Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: topic, TopicID: c.id, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 8, LeaderEpoch: -1}}}},
		})
		p.end(4)
		brokertest.Eventually(t, "the offset is committed", func() bool { return committedOffset(t, c, 7) == 8 })
	},
	kmsg.JoinGroup: func(t *testing.T, c versioned, version int16) {
		joined := joinAlone(t, c, version)
		equal(t, "leader", joined.LeaderID, joined.MemberID)
	},
	kmsg.SyncGroup: func(t *testing.T, c versioned, version int16) {
		joined := joinAlone(t, c, 9)
		resp := askAt[*kmsg.SyncGroupResponse](t, c.Client, version, &kmsg.SyncGroupRequest{
			Group: t.Name(), Generation: joined.Generation, MemberID: joined.MemberID, ProtocolType: new("test"), Protocol: new("p"),
			GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: []byte("mine")}},
		})
		equal(t, "assignment", string(resp.MemberAssignment), "mine")
	},
	kmsg.Heartbeat: func(t *testing.T, c versioned, version int16) {
		joined := joinAlone(t, c, 9)
		req := &kmsg.HeartbeatRequest{Group: t.Name(), Generation: joined.Generation + 1, MemberID: joined.MemberID}
		hasCode(t, "a later generation", askAt[*kmsg.HeartbeatResponse](t, c.Client, version, req).ErrorCode, kerr.IllegalGeneration)
	},
	kmsg.LeaveGroup: func(t *testing.T, c versioned, version int16) {
		id := joinAlone(t, c, 9).MemberID
		askAt[*kmsg.LeaveGroupResponse](t, c.Client, version, &kmsg.LeaveGroupRequest{Group: t.Name(), MemberID: id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: id}}})
		equal(t, "state", brokertest.Ask[*kmsg.DescribeGroupsResponse](c.Client, &kmsg.DescribeGroupsRequest{Groups: []string{t.Name()}}).Groups[0].State, "Empty")
	},
	kmsg.DescribeGroups: func(t *testing.T, c versioned, version int16) {
		id := joinAlone(t, c, 9).MemberID
		equal(t, "member", askAt[*kmsg.DescribeGroupsResponse](t, c.Client, version, &kmsg.DescribeGroupsRequest{Groups: []string{t.Name()}}).Groups[0].Members[0].MemberID, id)
	},
	kmsg.ListGroups: func(t *testing.T, c versioned, version int16) {
		commitOffset(t, c, 9)
		groups := askAt[*kmsg.ListGroupsResponse](t, c.Client, version, &kmsg.ListGroupsRequest{}).Groups
		equal(t, "it is listed", slices.ContainsFunc(groups, func(g kmsg.ListGroupsResponseGroup) bool { return g.Group == t.Name() }), true)
	},
	kmsg.DeleteGroups: func(t *testing.T, c versioned, version int16) {
		commitOffset(t, c, 9)
		askAt[*kmsg.DeleteGroupsResponse](t, c.Client, version, &kmsg.DeleteGroupsRequest{Groups: []string{t.Name()}})
		equal(t, "offset", committedOffset(t, c, 7), -1)
	},
	kmsg.ConsumerGroupHeartbeat: func(t *testing.T, c versioned, version int16) {
		interval := fmt.Sprint(subscribe(t, c, version).HeartbeatIntervalMillis)
		described := describeConfigs(c.Client, configsRequest(kmsg.ConfigResourceTypeGroupConfig, t.Name(), "consumer.heartbeat.interval.ms"))
		equal(t, "the group's interval", *described[0].Configs[0].Value, interval)
		equal(t, "the broker's", brokerSettings(c.Client, "0")["group.consumer.heartbeat.interval.ms"], interval)
	},
	kmsg.ConsumerGroupDescribe: func(t *testing.T, c versioned, version int16) {
		subscribe(t, c, 1)
		described := askAt[*kmsg.ConsumerGroupDescribeResponse](t, c.Client, version, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{t.Name()}})
		equal(t, "topics", described.Groups[0].Members[0].SubscribedTopics, []string{topic})
	},
}
