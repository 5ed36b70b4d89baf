package transform

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/cluster"
	"shadowlog/broker/directory"
	"shadowlog/broker/group"
	"shadowlog/internal/batch"
	"shadowlog/internal/browse"
	"shadowlog/shadowindex"
)

const (
	// transactionTimeout is how long a dead node's transaction holds up its partitions, and the readers of its results.
	transactionTimeout = 10 * time.Second
	requestPatience    = 5 * time.Second
	// A commit has this long to end after its lane is told to.
	grace = 3 * time.Second
)

// errRefused means that a topic will never take one of a round's results.
var errRefused = errors.New("a result is refused")

// writer commits one transaction at a time. It sends no batch twice: after any failure it aborts, and the lane starts again
// from what is committed.
type writer struct {
	client    browse.Client
	directory *directory.Directory
	id, group string
	// producer is valid if ready is set. Each transaction raises its epoch, so sequences start from 0.
	producer batch.Producer
	ready    bool
}

type topicRef struct {
	name string
	id   shadowindex.ID
}

// offset moves a partition's committed offset, which may be -1.
type offset struct {
	partition int32
	from, to  int64
}

// committed returns the offsets of those partitions that no open transaction may change.
func (w *writer) committed(ctx context.Context, topic string, partitions []int32) (offsets map[int32]int64, failure error) {
	req := kmsg.NewPtrOffsetFetchRequest()
	req.RequireStable = true
	req.Groups = []kmsg.OffsetFetchRequestGroup{{Group: w.group, MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: topic, Partitions: partitions}}}}
	resp, err := req.RequestWith(ctx, w.client)
	if err != nil {
		return nil, fmt.Errorf("cannot read the transform's progress: %w", err)
	}
	offsets = map[int32]int64{}
	for _, g := range resp.Groups {
		failure = kerr.ErrorForCode(g.ErrorCode)
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode == 0 {
					offsets[p.Partition] = p.Offset
				} else if p.ErrorCode != kerr.UnstableOffsetCommit.Code {
					failure = kerr.ErrorForCode(p.ErrorCode)
				}
			}
		}
	}
	if failure != nil {
		failure = fmt.Errorf("cannot read the transform's progress: %w", failure)
	}
	return offsets, failure
}

// commit writes the results and moves the offsets, or does neither. After an error it may have done either.
func (w *writer) commit(lane context.Context, outputs []*output, input topicRef, offsets []offset) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(lane), 2*transactionTimeout)
	defer cancel()
	// An open transaction would hold up the next leader, so it is seen to its end.
	defer context.AfterFunc(lane, func() { time.AfterFunc(grace, cancel) })()
	if !w.ready {
		if err := w.begin(ctx); err != nil {
			return err
		}
	}
	requests, err := w.produceRequests(outputs)
	if err != nil {
		return err
	}
	var sending sync.WaitGroup
	var mu sync.Mutex
	note := func(failure error) {
		mu.Lock()
		defer mu.Unlock()
		if err == nil || errors.Is(failure, errRefused) {
			err = failure
		}
	}
	for node, req := range requests {
		sending.Go(func() { note(w.produce(ctx, node, req)) })
	}
	note(w.move(ctx, input, offsets))
	if sending.Wait(); err == nil {
		err = w.end(ctx)
	}
	if err != nil {
		_ = w.begin(ctx) // if this fails too, the transaction times out
	}
	return err
}

// begin aborts whatever is open under the transactional ID.
func (w *writer) begin(ctx context.Context) error {
	req := kmsg.NewPtrInitProducerIDRequest()
	req.TransactionalID, req.TransactionTimeoutMillis = &w.id, int32(transactionTimeout.Milliseconds())
	resp, err := req.RequestWith(ctx, w.client)
	if err == nil {
		w.producer, err = batch.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}, kerr.ErrorForCode(resp.ErrorCode)
	}
	if w.ready = err == nil; err != nil {
		return fmt.Errorf("cannot begin a transaction: %w", err)
	}
	return nil
}

// produceRequests returns one for each leader. A partition may come several times, and the node keeps that order.
func (w *writer) produceRequests(outputs []*output) (map[int32]*kmsg.ProduceRequest, error) {
	requests, sequences, nodes := map[int32]*kmsg.ProduceRequest{}, map[target]int32{}, w.directory.Map()
	for _, o := range outputs {
		place, _ := o.topic.Place(o.partition)
		leader := nodes.Route(place).Leader
		if leader == cluster.NoLeader {
			return nil, errors.New(browse.AboutPartition(o.topic.Name, o.partition) + " has no leader")
		}
		req := requests[leader]
		if req == nil {
			req = kmsg.NewPtrProduceRequest()
			req.TransactionID, req.Acks, req.TimeoutMillis, requests[leader] = &w.id, -1, int32(transactionTimeout.Milliseconds()), req
		}
		if len(req.Topics) == 0 || req.Topics[len(req.Topics)-1].Topic != o.topic.Name {
			req.Topics = append(req.Topics, kmsg.ProduceRequestTopic{Topic: o.topic.Name, TopicID: o.topic.ID})
		}
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, kmsg.ProduceRequestTopicPartition{Partition: o.partition, Records: o.InTransaction(w.producer, sequences[o.target])})
		sequences[o.target] += o.Count()
	}
	return requests, nil
}

func (w *writer) produce(ctx context.Context, node int32, req *kmsg.ProduceRequest) (failure error) {
	resp, err := req.RequestWith(ctx, w.client.Broker(int(node)))
	if err != nil {
		return fmt.Errorf("cannot write to node %d: %w", node, err)
	}
	for i, t := range resp.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode == 0 {
				continue
			}
			about := browse.AboutPartition(req.Topics[i].Topic, p.Partition)
			switch code := kerr.ErrorForCode(p.ErrorCode); p.ErrorCode {
			case kerr.InvalidRecord.Code, kerr.MessageTooLarge.Code, kerr.InvalidTimestamp.Code:
				return fmt.Errorf("%w by %s: %s", errRefused, about, *cmp.Or(p.ErrorMessage, new(code.Error())))
			default:
				failure = cmp.Or(failure, fmt.Errorf("cannot write to %s: %s", about, *cmp.Or(p.ErrorMessage, new(code.Error()))))
			}
		}
	}
	return failure
}

func (w *writer) move(ctx context.Context, input topicRef, offsets []offset) error {
	req, topic := kmsg.NewPtrTxnOffsetCommitRequest(), kmsg.TxnOffsetCommitRequestTopic{Topic: input.name}
	for _, o := range offsets {
		topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitRequestTopicPartition{Partition: o.partition, Offset: o.to, LeaderEpoch: -1, Metadata: new(group.From(input.id, o.from))})
	}
	req.TransactionalID, req.Group, req.ProducerID, req.ProducerEpoch, req.Topics = w.id, w.group, w.producer.ID, w.producer.Epoch, append(req.Topics, topic)
	resp, err := req.RequestWith(ctx, w.client)
	if err == nil {
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				err = cmp.Or(err, kerr.ErrorForCode(p.ErrorCode))
			}
		}
	}
	if errors.Is(err, kerr.IllegalGeneration) {
		return group.ErrOvertaken
	} else if err != nil {
		return fmt.Errorf("cannot store the transform's progress: %w", err)
	}
	return nil
}

func (w *writer) end(ctx context.Context) error {
	req := kmsg.NewPtrEndTxnRequest()
	req.TransactionalID, req.ProducerID, req.ProducerEpoch, req.Commit = w.id, w.producer.ID, w.producer.Epoch, true
	resp, err := req.RequestWith(ctx, w.client)
	if err == nil {
		w.producer, err = batch.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}, kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("cannot commit a transaction: %w", err)
	}
	return nil
}
