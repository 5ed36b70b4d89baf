package kafka

import (
	"context"
	"regexp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/directory"
	"shadowlog/broker/shard"
	"shadowlog/broker/txn"
	"shadowlog/internal/batch"
	"shadowlog/shadowindex"
)

// writeTxnMarkers aborts by hand. Coordinators do not use it, and a commit from anyone else would tear a transaction.
func (s *Server) writeTxnMarkers(ctx context.Context, req *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse {
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	resp, topics := kmsg.NewPtrWriteTxnMarkersResponse(), scopeOf(ctx, access.Alter).or(access.Alter)
	if !topics.granted {
		topics = clusterScope(ctx, access.ClusterAction)
	}
	for _, m := range req.Markers {
		marker := batch.Marker{Producer: batch.Producer{ID: m.ProducerID, Epoch: m.ProducerEpoch}, CoordinatorEpoch: m.CoordinatorEpoch}
		out := kmsg.WriteTxnMarkersResponseMarker{ProducerID: m.ProducerID}
		for _, t := range m.Topics {
			answers := make([]kmsg.WriteTxnMarkersResponseMarkerTopicPartition, len(t.Partitions))
			out.Topics = append(out.Topics, kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic, Partitions: answers})
			for i, number := range t.Partitions {
				place, err := ownPlace(topics, t.Topic, number)
				switch {
				case err != nil:
				case m.Committed || m.ProducerID < 0 || m.ProducerEpoch < 0:
					err = kerr.InvalidRequest
				default:
					err = s.Transactions.WriteMarker(ctx, marker.Batch(time.Now().UnixMilli()), shadowindex.Decision{}, []shadowindex.PartitionID{place.ID})[0]
				}
				answers[i].Partition, answers[i].ErrorCode = number, codeOf(err)
			}
		}
		resp.Markers = append(resp.Markers, out)
	}
	return resp
}

// maxDescribedProducers bounds a DescribeProducers reply, of which each takes producerSize.
const maxDescribedProducers, producerSize = 500_000, 37

func (s *Server) describeProducers(ctx context.Context, req *kmsg.DescribeProducersRequest) *kmsg.DescribeProducersResponse {
	resp, topics, room := kmsg.NewPtrDescribeProducersResponse(), scopeOf(ctx, access.Read), s.replyRoom(maxDescribedProducers*producerSize)/producerSize
	for _, t := range req.Topics {
		answers := make([]kmsg.DescribeProducersResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.DescribeProducersResponseTopic{Topic: t.Topic, Partitions: answers})
		for i, number := range t.Partitions {
			var producers []shard.Producer
			place, err := byName(topics, t.Topic).place(number)
			if err == nil && room <= 0 {
				err = refuse(kerr.InvalidRequest, "the reply has as many producers as it can: ask for fewer partitions")
			} else if err == nil {
				producers, err = s.producersOf(place)
			}
			answers[i].Partition, room = number, room-len(producers)
			answers[i].ErrorCode, answers[i].ErrorMessage = describe(err)
			for _, p := range producers {
				answers[i].ActiveProducers = append(answers[i].ActiveProducers, describeProducer(p))
			}
		}
	}
	return resp
}

// producersOf has none for a followed partition, to which nobody produces here.
func (s *Server) producersOf(place directory.Place) ([]shard.Producer, error) {
	if place.Topic.Followed() {
		return nil, nil
	}
	if replica := s.Directory.Replica(place); replica != nil {
		if producers, served := replica.Producers(place.ID); served {
			return producers, nil
		}
	}
	return nil, kerr.NotLeaderForPartition
}

func describeProducer(p shard.Producer) kmsg.DescribeProducersResponseTopicPartitionActiveProducer {
	out := kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
		ProducerID: p.ID, ProducerEpoch: int32(p.Epoch), LastSequence: -1, LastTimestamp: p.Time, CoordinatorEpoch: -1, CurrentTxnStartOffset: p.First,
	}
	if last := p.Recent[0]; last.Span > 0 {
		out.LastSequence = batch.AddSequence(last.Sequence, last.Span-1)
	}
	if p.Decision.Number > 0 {
		out.CoordinatorEpoch = p.Decision.Epoch
	}
	return out
}

func (s *Server) describeTransactions(ctx context.Context, req *kmsg.DescribeTransactionsRequest) *kmsg.DescribeTransactionsResponse {
	resp, topics := kmsg.NewPtrDescribeTransactionsResponse(), rightsOf(ctx)
	for _, id := range req.TransactionalIDs {
		var r *txn.Record
		c, err := s.coordinatorOf(ctx, access.Describe, id)
		if err == nil {
			r, err = c.Describe(ctx, id)
		}
		out := kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id, ErrorCode: codeOf(err)}
		if err == nil {
			out.State, out.TimeoutMillis, out.StartTimestamp = r.State.String(), r.Timeout, r.Began
			out.ProducerID, out.ProducerEpoch, out.Topics = r.Producer.ID, r.Producer.Epoch, namePartitions(topics, r.Partitions)
		}
		resp.TransactionStates = append(resp.TransactionStates, out)
	}
	return resp
}

func namePartitions(topics rights, sorted []shadowindex.PartitionID) (named []kmsg.DescribeTransactionsResponseTransactionStateTopic) {
	for i, id := range sorted {
		t := topics.ByID[id.Topic]
		if t == nil || !topics.has(access.Describe, access.Topic(t.Name)) {
			continue
		}
		if i == 0 || sorted[i-1].Topic != id.Topic {
			named = append(named, kmsg.DescribeTransactionsResponseTransactionStateTopic{Topic: t.Name})
		}
		last := &named[len(named)-1]
		last.Partitions = append(last.Partitions, id.Number)
	}
	return named
}

// unusedStates are Kafka's other names for a transaction's state. A filter may have them.
var unusedStates = []string{"Dead", "PrepareEpochFence"}

func (s *Server) listTransactions(ctx context.Context, req *kmsg.ListTransactionsRequest) *kmsg.ListTransactionsResponse {
	resp, may := kmsg.NewPtrListTransactionsResponse(), rightsOf(ctx)
	for _, name := range req.StateFilters {
		if !slices.Contains(txn.StateNames, name) && !slices.Contains(unusedStates, name) {
			resp.UnknownStateFilters = append(resp.UnknownStateFilters, name)
		}
	}
	wanted, err := transactionFilter(req)
	if err != nil {
		resp.ErrorCode = kerr.InvalidRegularExpression.Code
		return resp
	}
	coordinators, err := s.Transactions.All()
	for _, c := range coordinators {
		records, moved := c.List(ctx)
		if moved != nil {
			err = kerr.CoordinatorLoadInProgress // the one that a client asks this node again for
			break
		}
		for id, r := range records {
			if wanted(id, r) && may.has(access.Describe, access.Transaction(id)) {
				resp.TransactionStates = append(resp.TransactionStates,
					kmsg.ListTransactionsResponseTransactionState{TransactionalID: id, ProducerID: r.Producer.ID, TransactionState: r.State.String()})
			}
		}
	}
	if resp.ErrorCode = codeOf(err); err != nil {
		resp.TransactionStates = nil
	}
	return resp
}

func transactionFilter(req *kmsg.ListTransactionsRequest) (wanted func(string, *txn.Record) bool, err error) {
	var pattern *regexp.Regexp
	if p := req.TransactionalIDPattern; p != nil && *p != "" {
		if pattern, err = regexp.Compile(*p); err != nil {
			return nil, err
		}
		pattern.Longest()
	}
	now := time.Now().UnixMilli()
	return func(id string, r *txn.Record) bool {
		return (len(req.StateFilters) == 0 || slices.Contains(req.StateFilters, r.State.String())) &&
			(len(req.ProducerIDFilters) == 0 || slices.Contains(req.ProducerIDFilters, r.Producer.ID)) &&
			(req.DurationFilterMillis < 0 || now-r.Began > req.DurationFilterMillis) &&
			(pattern == nil || pattern.FindString(id) == id)
	}, nil
}
