package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/directory"
	"shadowlog/broker/limit"
	"shadowlog/broker/quota"
	"shadowlog/broker/raftgroup"
	"shadowlog/broker/shard"
	"shadowlog/internal/batch"
	"shadowlog/internal/buffer"
	"shadowlog/shadowindex"
)

const (
	zstdSince                = 7
	produceStorageErrorSince = 4
	// Decoding costs memory for each topic and partition, and none for records.
	maxProduceEnvelope = 2 << 20
	// A request keeps that memory until it is answered, so only those with a small envelope queue up.
	maxPipelinedEnvelope = 64 << 10
	// envelopeExpansion is expansion for an envelope, whose counts have been checked.
	envelopeExpansion = 32
)

// production is a produce request on its way through the shards.
type production struct {
	*Server
	req     *request
	message *kmsg.ProduceRequest
	// outcomes has a place for each partition, in the request's order.
	outcomes []outcome
	// memory is its share of Server.producing, and frameSize of the connection's.
	memory, frameSize int64
	throttle          int32
	done              chan struct{}
	// wave is being gathered. waves counts those that the shards have not finished, and one more during submit.
	wave  *wave
	waves atomic.Int32

	// ctx is the connection's. Past deadline the request has timed out, and past patience it waits for no leader.
	ctx                context.Context
	deadline, patience time.Time

	// screened has the batches that inline transforms have made, which must be done by screenBy.
	screened     []*buffer.Buffer
	screenedSize int64
	screenBy     time.Time
}

type outcome struct {
	// Result is the shard's until done, if the batch was submitted. Otherwise refusal says why it was not.
	shard.Result
	refusal error
	place   directory.Place
	// data is the batch that is to be stored. heavy says that the producer's was costly to decompress.
	data           batch.Batch
	heavy          bool
	appendTime     int64
	bytes, records int
}

func (o *outcome) err(answered bool) error {
	switch {
	case o.refusal != nil:
		return o.refusal
	case !answered:
		return refuse(kerr.RequestTimedOut, "a majority of the replicas has not synced the batch in time")
	}
	return o.Err
}

func (s *Server) startProduce(ctx context.Context, req *request) (func() (reply, error), error) {
	p := &production{Server: s, req: req, message: req.message.(*kmsg.ProduceRequest), done: make(chan struct{}), ctx: ctx}
	envelope, err := measureEnvelope(req.body, req.version)
	if err == nil {
		err = req.take(ctx, envelopeExpansion*int64(envelope))
	}
	if err == nil {
		req.pipelined, err = envelope <= maxPipelinedEnvelope, s.decode(req, envelope)
	}
	if err != nil {
		req.frame.Release()
		return nil, err
	}
	p.frameSize = int64(len(req.frame.B))
	req.held -= p.frameSize // release gives it back
	p.admit()
	// Memory is taken only for batches that are whole and ready, so a stalled client holds up nobody else.
	p.memory = min(buffer.RoundUp(p.frameSize)+p.screenedSize, s.ProduceMemory)
	if err := s.producing.Acquire(ctx, p.memory); err != nil {
		p.release()
		return nil, err
	}
	p.submit()
	return p.finish, nil
}

// measureEnvelope returns the most bytes that are not records. It refuses too many before kmsg allocates for them.
func measureEnvelope(body []byte, version int16) (int, error) {
	r, flexible, records := kbin.Reader{Src: body}, version >= 9, 0
	length := func(classic func() int32) int {
		if flexible {
			return max(0, int(r.Uvarint())-1)
		}
		return max(0, int(classic()))
	}
	skipString := func() { r.Span(length(func() int32 { return int32(r.Int16()) })) }
	skipTags := func() {
		if flexible {
			kmsg.SkipTags(&r)
		}
	}
	skipString()
	r.Span(6) // acks and timeout
	for topics := length(r.Int32); topics > 0 && r.Ok(); topics-- {
		if version >= topicIDsSince {
			r.Uuid()
		} else {
			skipString()
		}
		for partitions := length(r.Int32); partitions > 0 && r.Ok(); partitions-- {
			r.Int32()
			records += len(r.Span(length(r.Int32)))
			skipTags()
		}
		skipTags()
	}
	if !r.Ok() || len(body)-records > maxProduceEnvelope {
		return 0, fmt.Errorf("a Produce request is malformed, or has more than %d bytes besides its records", maxProduceEnvelope)
	}
	return len(body) - records, nil
}

// admit gives each partition its outcome, with a refusal or with the batch to store.
func (p *production) admit() {
	count := 0
	for i := range p.message.Topics {
		count += len(p.message.Topics[i].Partitions)
	}
	p.outcomes = make([]outcome, 0, count)
	c, topics, now := p.req.conn, scopeOf(p.ctx, access.Write), time.Now().UnixMilli()
	if id, transactional := p.message.TransactionID, p.isTransactional(); transactional && id == nil {
		topics.after(errNoTransactionalID)
	} else if transactional {
		topics.after(topics.need(access.Write, access.Transaction(*id)))
	}
	p.throttle = c.mute(quota.Produce, p.quotas.For(topics.Own.Quotas, quota.Produce, c.session.User(), p.req.clientID).Spend(int(p.frameSize)))
	for _, t := range p.message.Topics {
		ref := byNameOrID(topics, p.req.version, t.Topic, t.TopicID)
		for _, part := range t.Partitions {
			place, err := ref.place(part.Partition)
			p.outcomes = append(p.outcomes, outcome{appendTime: -1, place: place, data: part.Records})
			out := &p.outcomes[len(p.outcomes)-1]
			if out.refusal = p.check(out, err, now); out.refusal == nil && place.Topic.IsScreened() {
				out.refusal = p.screen(out, now)
			}
		}
	}
}

func (p *production) submit() {
	began := time.Now()
	p.deadline = began.Add(max(time.Duration(p.message.TimeoutMillis)*time.Millisecond, routeWait))
	p.waves.Store(1)
	p.startWave(len(p.outcomes))
	for i := range p.outcomes {
		out := &p.outcomes[i]
		if out.refusal != nil {
			continue
		}
		place := out.place
		to := p.Directory.Writable(place)
		if to == nil {
			newest := p.awaitRoute(place)
			// The batch has not been through a transform that has arrived meanwhile.
			if to = p.Directory.Writable(newest); to == nil || newest.Topic.Inline != place.Topic.Inline {
				out.refusal = raftgroup.ErrNotLeader
				continue
			}
		}
		b := shard.Batch{Partition: place.ID, Result: &out.Result}
		if b.Data, out.refusal = p.recompress(out.data, &place.Topic.Limits); out.refusal != nil {
			continue
		}
		to.Count(place.ID, len(b.Data))
		if out.bytes, out.records = len(b.Data), int(b.Data.Span()); place.Topic.Limits.LogAppendTime {
			out.appendTime = began.UnixMilli()
			b.Data.SetLogAppendTime(out.appendTime)
		}
		if b.Data.IsTransactional() {
			var open bool
			if b.Condition, open = to.InTransaction(place.ID, b.Data.Producer()); !open {
				p.wave.entrants = append(p.wave.entrants, entrant{to, b, &out.refusal})
				continue
			}
		}
		p.wave.appends.Add(to, b)
	}
	p.sendWave()
	p.landed()
}

var errNoTransactionalID = refuse(kerr.TransactionalIDAuthorizationFailed, "a batch is transactional, and the request has no transactional ID")

func (p *production) isTransactional() bool {
	for _, t := range p.message.Topics {
		for _, part := range t.Partitions {
			if len(part.Records) >= batch.HeaderSize && batch.Batch(part.Records).IsTransactional() {
				return true
			}
		}
	}
	return false
}

// awaitRoute waits at most routeWait, for all of the request's partitions together.
func (p *production) awaitRoute(place directory.Place) directory.Place {
	if p.patience.IsZero() {
		p.patience = time.Now().Add(routeWait)
	}
	ctx, cancel := context.WithDeadline(p.ctx, p.patience)
	defer cancel()
	return p.Directory.AwaitRoute(ctx, place)
}

// await reports false if the request timed out first. Its batches may still be committed.
func (p *production) await() bool {
	select {
	case <-p.done:
		return true
	default:
	}
	timeout := time.NewTimer(time.Until(p.deadline))
	defer timeout.Stop()
	select {
	case <-p.done:
		return true
	case <-timeout.C:
		return false
	}
}

// landed frees the request's memory as soon as the shards are done, however slowly the client reads replies.
func (p *production) landed() {
	if p.waves.Add(-1) > 0 {
		return
	}
	p.release()
	p.producing.Release(p.memory)
	close(p.done)
}

func (p *production) check(out *outcome, unplaced error, now int64) error {
	place, b := out.place, out.data
	switch acks := p.message.Acks; {
	case (acks < -1 || acks > 1) && !isDenial(codeOf(unplaced)):
		return kerr.InvalidRequiredAcks
	case unplaced != nil:
		return unplaced
	case shadowindex.IsInternal(place.ID.Topic):
		return refuse(kerr.InvalidTopicException, fmt.Sprintf("topic %q is internal, and only its coordinators write to it", place.Topic.Name))
	case place.Topic.Followed():
		return refuse(kerr.PolicyViolation, fmt.Sprintf("topic %q is read-only on this read replica: produce to its origin", place.Topic.Name))
	case int64(len(b)) > place.Topic.Limits.MaxBatchBytes:
		return refuse(kerr.MessageTooLarge,
			fmt.Sprintf("the batch has %d bytes, and the topic's max.message.bytes is %d", len(b), place.Topic.Limits.MaxBatchBytes))
	}
	if _, _, err := batch.Split(b); err != nil {
		// The frame arrived whole, so a retry would be as short. CORRUPT_MESSAGE would ask for one.
		return refuse(kerr.InvalidRecord, err.Error())
	}
	if b.Codec() == batch.Zstd && p.req.version < zstdSince {
		return kerr.UnsupportedCompressionType
	}
	claimsAppendTime := b.HasLogAppendTime() // Admit clears it
	sum, err := b.AdmitLight()
	if out.heavy = errors.Is(err, batch.ErrHeavy); out.heavy {
		// The wait is behind other clients' heavy batches, and may be long.
		p.req.conn.memory.Await(limit.Reading, handlerPatience)
		sum, err = b.AdmitHeavy(p.ctx)
		p.req.conn.memory.Resume(limit.Reading)
	}
	if err != nil || place.Topic.Inline != nil && !claimsAppendTime {
		return err // the topic's rules are for what its transform makes
	}
	return checkRecords(place.Topic, sum, claimsAppendTime, now)
}

func checkRecords(topic *directory.Topic, sum batch.Summary, claimsAppendTime bool, now int64) error {
	switch limits := &topic.Limits; {
	case limits.Compact && sum.NullKey:
		return refuse(kerr.InvalidRecord, fmt.Sprintf("topic %q is compacted, so every record needs a key", topic.Name))
	case limits.LogAppendTime && claimsAppendTime:
		return refuse(kerr.InvalidTimestamp, "the batch's timestamp type is LogAppendTime, which only a broker may set")
	case limits.LogAppendTime:
	case sum.Max-now > limits.MaxAfter:
		return refuse(kerr.InvalidTimestamp, fmt.Sprintf("timestamp %d is later than message.timestamp.after.max.ms allows", sum.Max))
	case sum.Min < now-limits.MaxBefore:
		return refuse(kerr.InvalidTimestamp, fmt.Sprintf("timestamp %d is earlier than message.timestamp.before.max.ms allows", sum.Min))
	}
	return nil
}

func (p *production) finish() (reply, error) {
	resp, outcomes, answered, moved := kmsg.NewPtrProduceResponse(), p.outcomes, p.await(), redirects{listener: listenerOf(p.ctx)}
	resp.Topics = make([]kmsg.ProduceResponseTopic, len(p.message.Topics))
	resp.ThrottleMillis = p.throttle
	var failure error
	var bytes, records int
	for i, t := range p.message.Topics {
		parts := make([]kmsg.ProduceResponseTopicPartition, len(t.Partitions))
		resp.Topics[i] = kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: parts}
		for j := range parts {
			part, out := &parts[j], &outcomes[j]
			part.Default()
			part.Partition, part.BaseOffset = t.Partitions[j].Partition, -1
			if err := out.err(answered); err != nil {
				_, part.ErrorMessage = describe(err)
				part.ErrorRecords = blamed(err, part.ErrorMessage)
				if part.ErrorCode, failure = p.partitionCode(p.req, err, produceStorageErrorSince), err; isMisdirected(err) {
					p.awaitRoute(out.place)
					part.CurrentLeader.LeaderID, part.CurrentLeader.LeaderEpoch = moved.leader(p.Directory, out.place.ID)
				}
				continue
			}
			part.BaseOffset, part.LogStartOffset, part.LogAppendTime = out.Offset, out.Start, out.appendTime
			bytes, records = bytes+out.bytes, records+out.records
		}
		outcomes = outcomes[len(parts):]
	}
	for _, b := range moved.brokers {
		resp.Brokers = append(resp.Brokers, kmsg.ProduceResponseBroker(b))
	}
	p.metrics.producedBytes.Add(float64(bytes))
	p.metrics.producedRecords.Add(float64(records))
	switch {
	case p.message.Acks != 0:
		return p.req.replyOfAbout(64*len(resp.Topics)+36*len(p.outcomes), resp), nil
	case failure != nil:
		// Closing is the only way to tell a producer that expects no reply.
		if _, quotes := errors.AsType[recordRefusal](failure); quotes {
			failure = kerr.InvalidRecord // this goes to the log, and a transform's reason may quote the record
		}
		return reply{}, errors.New("a produce with acks=0 failed: " + failure.Error())
	}
	return reply{}, nil
}
