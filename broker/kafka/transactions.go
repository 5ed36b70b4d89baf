package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/coordinator"
	"shadowlog/broker/shard"
	"shadowlog/broker/txn"
	"shadowlog/internal/batch"
	"shadowlog/shadowindex"
)

const (
	producerIDWait = 2 * time.Second
	// The versions that know PRODUCER_FENCED.
	initFencedSince, fencedSince = 4, 2
	// From these versions, as KIP-890 has it, Produce adds its partitions to the transaction and EndTxn raises the epoch.
	implicitAddSince, bumpSince = 12, 5
)

func (s *Server) transactionAPIs() []*api {
	return []*api{
		{key: kmsg.InitProducerID, oldest: 0, newest: 5, maxFrame: smallFrame, start: answer(s, s.initProducerID)},
		{key: kmsg.AddPartitionsToTxn, oldest: 0, newest: 3, maxFrame: topicsFrame, start: answer(s, s.addPartitionsToTxn)},
		{key: kmsg.AddOffsetsToTxn, oldest: 0, newest: 4, maxFrame: 2 * smallFrame, start: answer(s, s.addOffsetsToTxn)},
		{key: kmsg.EndTxn, oldest: 0, newest: 5, maxFrame: smallFrame, start: answer(s, s.endTxn)},
		{key: kmsg.WriteTxnMarkers, oldest: 1, newest: 2, maxFrame: smallFrame, start: answer(s, s.writeTxnMarkers)},
		{key: kmsg.DescribeProducers, oldest: 0, newest: 0, maxFrame: topicsFrame, start: answer(s, s.describeProducers)},
		{key: kmsg.DescribeTransactions, oldest: 0, newest: 0, maxFrame: topicsFrame, start: answer(s, s.describeTransactions)},
		{key: kmsg.ListTransactions, oldest: 0, newest: 2, maxFrame: smallFrame, start: answer(s, s.listTransactions)},
	}
}

// transactionCode is codeOf for a client that may not know PRODUCER_FENCED.
func transactionCode(err error, knowsFenced bool) int16 {
	if errors.Is(err, kerr.ProducerFenced) && !knowsFenced {
		return kerr.InvalidProducerEpoch.Code
	}
	return codeOf(err)
}

// maxTransactionalID is what the versions before the flexible ones can carry.
const maxTransactionalID = 1<<15 - 1

func (s *Server) coordinatorOf(ctx context.Context, op access.Operation, transactionalID string) (*txn.Coordinator, error) {
	if err := need(ctx, op, access.Transaction(transactionalID)); err != nil {
		return nil, err
	}
	if transactionalID == "" || len(transactionalID) > maxTransactionalID {
		return nil, kerr.InvalidRequest
	}
	return s.Transactions.For(transactionalID)
}

func (s *Server) initProducerID(ctx context.Context, req *kmsg.InitProducerIDRequest) *kmsg.InitProducerIDResponse {
	given, err := s.newProducer(ctx, req)
	resp := kmsg.NewPtrInitProducerIDResponse()
	resp.ProducerID, resp.ProducerEpoch, resp.ErrorCode = given.ID, given.Epoch, transactionCode(err, req.Version >= initFencedSince)
	return resp
}

func (s *Server) newProducer(ctx context.Context, req *kmsg.InitProducerIDRequest) (batch.Producer, error) {
	var denial error
	if r := rightsOf(ctx); req.TransactionalID != nil {
		denial = r.need(access.Write, access.Transaction(*req.TransactionalID))
	} else if !r.AllowsSomeTopic(r.conn.session.Caller, access.Write) {
		denial = r.need(access.IdempotentWrite, access.Cluster)
	}
	switch timeout := time.Duration(req.TransactionTimeoutMillis) * time.Millisecond; {
	case denial != nil:
		return batch.NoProducer, denial
	case (req.ProducerID == -1) != (req.ProducerEpoch == -1):
		return batch.NoProducer, kerr.InvalidRequest
	case req.TransactionalID == nil:
		ctx, cancel := context.WithTimeout(ctx, producerIDWait)
		defer cancel()
		id, err := s.Directory.Controller.NewProducerID(ctx)
		if err != nil {
			return batch.NoProducer, kerr.CoordinatorLoadInProgress // the one that every client retries
		}
		return batch.Producer{ID: id}, nil
	case *req.TransactionalID != "" && (timeout <= 0 || timeout > txn.MaxTimeout):
		return batch.NoProducer, kerr.InvalidTransactionTimeout
	}
	c, err := s.coordinatorOf(ctx, access.Write, *req.TransactionalID)
	if err != nil {
		return batch.NoProducer, err
	}
	return c.Init(ctx, *req.TransactionalID, req.TransactionTimeoutMillis, batch.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch})
}

func (s *Server) addToTransaction(ctx context.Context, id string, by batch.Producer, partitions []shadowindex.PartitionID) error {
	c, err := s.coordinatorOf(ctx, access.Write, id)
	if err == nil {
		_, err = c.Admit(ctx, id, by, partitions, true)
	}
	return err
}

// addPartitionsToTxn adds all of the partitions or none.
func (s *Server) addPartitionsToTxn(ctx context.Context, req *kmsg.AddPartitionsToTxnRequest) *kmsg.AddPartitionsToTxnResponse {
	resp, topics := kmsg.NewPtrAddPartitionsToTxnResponse(), scopeOf(ctx, access.Write).after(need(ctx, access.Write, access.Transaction(req.TransactionalID)))
	var partitions []shadowindex.PartitionID
	var err error
	for _, t := range req.Topics {
		out := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
		for _, number := range t.Partitions {
			place, refusal := ownPlace(topics, t.Topic, number)
			if partitions = append(partitions, place.ID); refusal != nil {
				err = kerr.OperationNotAttempted
			}
			out.Partitions = append(out.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: number, ErrorCode: codeOf(refusal)})
		}
		resp.Topics = append(resp.Topics, out)
	}
	if err == nil && topics.denial == nil {
		err = s.addToTransaction(ctx, req.TransactionalID, batch.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, partitions)
	}
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			if code := &t.Partitions[i].ErrorCode; *code == 0 {
				*code = transactionCode(err, req.Version >= fencedSince)
			}
		}
	}
	return resp
}

func offsetsPartition(group string) []shadowindex.PartitionID {
	return []shadowindex.PartitionID{{Topic: coordinator.Offsets.ID, Number: coordinator.PartitionOf(group)}}
}

func mayCommitInTransaction(ctx context.Context, transactionalID, group string) error {
	if err := need(ctx, access.Write, access.Transaction(transactionalID)); err != nil {
		return err
	}
	return need(ctx, access.Read, access.Group(group))
}

func (s *Server) addOffsetsToTxn(ctx context.Context, req *kmsg.AddOffsetsToTxnRequest) *kmsg.AddOffsetsToTxnResponse {
	resp := kmsg.NewPtrAddOffsetsToTxnResponse()
	err := mayCommitInTransaction(ctx, req.TransactionalID, req.Group)
	if err == nil {
		err = s.addToTransaction(ctx, req.TransactionalID, batch.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, offsetsPartition(req.Group))
	}
	resp.ErrorCode = transactionCode(err, req.Version >= fencedSince)
	return resp
}

func (s *Server) endTxn(ctx context.Context, req *kmsg.EndTxnRequest) *kmsg.EndTxnResponse {
	resp, next := kmsg.NewPtrEndTxnResponse(), batch.NoProducer
	c, err := s.coordinatorOf(ctx, access.Write, req.TransactionalID)
	if err == nil {
		next, err = c.End(ctx, req.TransactionalID, batch.Producer{ID: req.ProducerID, Epoch: req.ProducerEpoch}, req.Commit, req.Version >= bumpSince)
	}
	resp.ProducerID, resp.ProducerEpoch, resp.ErrorCode = next.ID, next.Epoch, transactionCode(err, req.Version >= fencedSince)
	return resp
}

// entrant is a batch that would open its producer's transaction in a partition.
type entrant struct {
	to *shard.Shard
	shard.Batch
	refusal *error
}

// admitEntrants asks the coordinator about a Produce request's entrants, and adds those that it admits to appends. Without
// that, a late batch could open a transaction that no marker will ever end.
func (s *Server) admitEntrants(ctx context.Context, req *kmsg.ProduceRequest, entrants []entrant, appends *shard.Appends) {
	byProducer := map[batch.Producer][]entrant{}
	for _, e := range entrants {
		byProducer[e.Data.Producer()] = append(byProducer[e.Data.Producer()], e)
	}
	for by, entrants := range byProducer {
		partitions := make([]shadowindex.PartitionID, len(entrants))
		for i, e := range entrants {
			partitions[i] = e.Partition
		}
		var t coordinator.Transaction
		var err error
		if len(byProducer) > 1 {
			err = refuse(kerr.InvalidProducerIDMapping, "the request has transactional batches of more than one producer")
		} else {
			t, err = s.Transactions.Admit(ctx, *req.TransactionID, by, partitions, req.Version >= implicitAddSince)
		}
		for _, e := range entrants {
			if e.Condition.Decision, *e.refusal = t.Decision, asProduceError(err, req.Version); err == nil {
				appends.Add(e.to, e.Batch)
			}
		}
	}
}

// produceAbortableSince is the version of Produce that knows TRANSACTION_ABORTABLE.
const produceAbortableSince = 11

// asProduceError turns a coordinator's refusal into one that producers expect from a partition.
func asProduceError(err error, version int16) error {
	switch {
	case errors.Is(err, kerr.ProducerFenced):
		return refuse(kerr.InvalidProducerEpoch, err.Error())
	case errors.Is(err, kerr.TransactionAbortable) && version < produceAbortableSince:
		return refuse(kerr.InvalidTxnState, err.Error())
	case kerr.IsRetriable(err), errors.Is(err, kerr.ConcurrentTransactions):
		return refuse(kerr.NotEnoughReplicas, err.Error())
	}
	return err
}
