package proxy

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/directory"
	"shadowlog/internal/batch"
	"shadowlog/internal/browse"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
)

const (
	// recordOverhead is the most that a batch adds to a key and a value.
	recordOverhead = 19
	// maxStreams is how many partitions a producer remembers, before it starts anew.
	maxStreams = 4096
	// writeTimeout is how long a batch is tried again.
	writeTimeout = 20 * time.Second
	retryPause   = 50 * time.Millisecond

	// The codes of a record that has no offset.
	recordRefused, recordRetriable = 1, 2
)

// producer is an idempotent one, with one batch at a time in flight for each partition. franz-go's would drop the node's
// reason for a refusal, mix the records of several requests in a batch that is refused whole, and not say which failures are certain.
type producer struct {
	id int64
	// streams is nil until there is an ID.
	streams map[streamKey]*stream
	spent   bool
}

type streamKey struct {
	topic     shadowindex.ID
	partition int32
}

// stream is a producer's place in a partition. A node keeps an epoch for each partition, so they can differ.
type stream struct {
	epoch    int16
	sequence int32
}

// restart follows a failure. The new epoch keeps the next batch from being taken for a repeat of one that may have been
// stored, and keeps that one from being stored after it.
func (s *stream) restart() { s.epoch, s.sequence = s.epoch+1, 0 }

func (p *producer) prepare(ctx context.Context, client browse.Client) error {
	if p.streams != nil && !p.spent && len(p.streams) <= maxStreams {
		return nil
	}
	return browse.Persist(ctx, func() error {
		resp, err := kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, client)
		if err == nil {
			err = kerr.ErrorForCode(resp.ErrorCode)
		}
		if err == nil {
			*p = producer{id: resp.ProducerID, streams: map[streamKey]*stream{}}
		}
		return err
	})
}

// queue is a request's records for one partition.
type queue struct {
	partition int32
	pairs     []batch.Pair
	// indexes has each record's place in the request, and offsets those of the records that are acknowledged.
	indexes []int
	offsets []int64

	*stream
	// sending is the next batch. doubt is set once it may have been stored, and restarted once it has had a new epoch.
	sending          batch.Batch
	doubt, restarted bool
	// err is that of the last try, and culprit the place in the request of the record that it blames, if any.
	err     error
	culprit *int
}

func (q *queue) done() bool {
	return len(q.offsets) == len(q.pairs) || q.err != nil && !browse.IsPassing(q.err)
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// fill makes the next batch, unless there is one.
func (q *queue) fill(producerID, limit int64) {
	if q.sending != nil {
		return
	}
	pairs, size, count := q.pairs[len(q.offsets):], int64(batch.HeaderSize), 0
	for ; count < len(pairs); count++ {
		if size += int64(recordOverhead + len(pairs[count].Key) + len(pairs[count].Value)); size > limit && count > 0 {
			break
		}
	}
	// Where a batch has its checksum, what that covers, and its producer.
	const checksumAt, checkedFrom, producerAt, epochAt, sequenceAt = 17, 21, 43, 51, 53
	b, be := batch.Build(batch.NoProducer, time.Now().UnixMilli(), pairs[:count]), binary.BigEndian
	be.PutUint64(b[producerAt:], uint64(producerID))
	be.PutUint16(b[epochAt:], uint16(q.epoch))
	be.PutUint32(b[sequenceAt:], uint32(q.sequence))
	be.PutUint32(b[checksumAt:], crc32.Checksum(b[checkedFrom:], castagnoli))
	q.sending = b
}

// settle takes a node's answer.
func (q *queue) settle(topic string, p *kmsg.ProduceResponseTopicPartition) {
	q.err = browse.Refused(p.ErrorCode, p.ErrorMessage, browse.AboutPartition(topic, q.partition))
	switch {
	case q.err == nil:
		for i := range int64(q.sending.Span()) {
			q.offsets = append(q.offsets, p.BaseOffset+i)
		}
		q.sequence, q.sending, q.doubt = batch.AddSequence(q.sequence, q.sending.Span()), nil, false
	case errors.Is(q.err, kerr.OutOfOrderSequenceNumber) && !q.doubt && !q.restarted:
		// The partition has forgotten the producer.
		q.restart()
		q.sending, q.restarted, q.err = nil, true, nil
	case errors.Is(q.err, kerr.UnknownTopicID), browse.IsMissing(q.err):
		// A new topic may not have reached its leader.
		q.err = &browse.Refusal{Code: kerr.LeaderNotAvailable, Text: q.err.Error()}
	case browse.IsPassing(q.err):
		// Even a leader that says it is none may have passed the batch on first.
		q.doubt = true
	case len(p.ErrorRecords) > 0 && uint32(p.ErrorRecords[0].RelativeOffset) < uint32(q.sending.Count()):
		q.culprit = &q.indexes[len(q.offsets)+int(p.ErrorRecords[0].RelativeOffset)]
	}
}

// write sends the queues. It fails only if it has sent nothing.
func (r *request) write(t *directory.Topic, queues []*queue) error {
	ctx, cancel := context.WithTimeout(r.ctx, writeTimeout)
	defer cancel()
	p := &r.producer
	if err := p.prepare(ctx, r.client); err != nil {
		return err
	}
	for _, q := range queues {
		key := streamKey{t.ID, q.partition}
		if p.streams[key] == nil {
			p.streams[key] = &stream{}
		}
		q.stream = p.streams[key]
	}
	for open := slices.Clone(queues); len(open) > 0 && ctx.Err() == nil; {
		r.sendRound(ctx, t, open)
		if open = slices.DeleteFunc(open, (*queue).done); slices.ContainsFunc(open, func(q *queue) bool { return q.err != nil }) {
			if r.Directory.Topics().ByID[t.ID] == nil {
				break // it has been deleted
			}
			wake.Sleep(ctx, retryPause)
		}
	}
	for _, q := range queues {
		if len(q.offsets) < len(q.pairs) {
			q.restart()
		}
		p.spent = p.spent || q.epoch >= math.MaxInt16-2 || errors.Is(q.err, kerr.InvalidProducerEpoch)
	}
	return nil
}

// sendRound sends each queue's next batch.
func (r *request) sendRound(ctx context.Context, t *directory.Topic, queues []*queue) {
	byLeader, nodes := map[int32]map[int32]*queue{}, r.Directory.Map()
	for _, q := range queues {
		leader, err := leaderOf(nodes, t, q.partition)
		if err != nil {
			q.err = err
			continue
		}
		if q.fill(r.producer.id, t.Limits.MaxBatchBytes); byLeader[leader] == nil {
			byLeader[leader] = map[int32]*queue{}
		}
		byLeader[leader][q.partition] = q
	}
	var sending sync.WaitGroup
	defer sending.Wait()
	for leader, unanswered := range byLeader {
		sending.Go(func() {
			req, topic := kmsg.NewPtrProduceRequest(), kmsg.ProduceRequestTopic{Topic: t.Name, TopicID: t.ID}
			for _, q := range unanswered {
				topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: q.partition, Records: q.sending})
			}
			req.Acks, req.Topics = -1, []kmsg.ProduceRequestTopic{topic}
			resp, err := req.RequestWith(ctx, r.client.Broker(int(leader)))
			if err == nil && len(resp.Topics) == 1 {
				for i, p := range resp.Topics[0].Partitions {
					if q := unanswered[p.Partition]; q != nil {
						q.settle(t.Name, &resp.Topics[0].Partitions[i])
						delete(unanswered, p.Partition)
					}
				}
			}
			if err == nil {
				err = errors.New("its reply lacks the partition")
			}
			for _, q := range unanswered {
				q.err, q.doubt = browse.Unreached(leader, plainly(err)), true
			}
		})
	}
}

// report gives each of the queue's records its outcome.
func (q *queue) report(outcomes []outcome) {
	for i := range q.offsets {
		outcomes[q.indexes[i]] = outcome{Partition: &q.partition, Offset: &q.offsets[i]}
	}
	left := q.indexes[len(q.offsets):]
	if len(left) == 0 {
		return
	}
	tried, reason := len(left), "the request ran out of time"
	if q.sending != nil {
		tried = q.sending.Count()
	}
	if q.err != nil {
		reason = q.err.Error()
	}
	// Each of up to maxRecords outcomes repeats the reason.
	failure := func(code int, format string) outcome {
		return outcome{Code: &code, Error: new(fmt.Sprintf(format, reason))}
	}
	failed := failure(recordRetriable, "not written: %.500s")
	later := outcome{Code: new(recordRetriable), Error: new("not written: an earlier record of its partition failed")}
	if q.doubt {
		failed = failure(recordRetriable, "outcome unknown: %.500s")
	} else if q.err != nil && !browse.IsPassing(q.err) && !errors.Is(q.err, kerr.InvalidProducerEpoch) {
		failed = failure(recordRefused, "not written: %.500s")
	}
	if q.culprit != nil && !q.doubt {
		tried, later.Error = 0, new(fmt.Sprintf("not written: records[%d] of the same partition was refused", *q.culprit))
	}
	for i, index := range left {
		if outcomes[index] = later; i < tried || q.culprit != nil && index == *q.culprit {
			outcomes[index] = failed
		}
	}
}
