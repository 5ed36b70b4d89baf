package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/limit"
	"shadowlog/broker/raftgroup"
	"shadowlog/broker/registry"
	"shadowlog/broker/transform"
	"shadowlog/internal/batch"
	"shadowlog/internal/buffer"
)

const (
	// screenTime is the longest that a request spends in inline transforms and schema checks.
	screenTime = 30 * time.Second
	// checkMemory bounds the batches whose schemas are being checked, by their size without compression.
	checkMemory = 2 * transform.MaxInlineBatch
	// A compressed batch that is not heavy is taken to be this large.
	usualExpanded = 2 << 20
)

// recordRefusal is a refusal of a batch because of one of its records.
type recordRefusal struct {
	error
	index int
}

func (r recordRefusal) Unwrap() error { return r.error }

func refuseRecord(index int, message string) error {
	return recordRefusal{refuse(kerr.InvalidRecord, message), index}
}

// blamed names the record at fault, so that a client can fail that one with the reason, and the others without.
func blamed(err error, message *string) []kmsg.ProduceResponseTopicPartitionErrorRecord {
	if r, known := errors.AsType[recordRefusal](err); known {
		return []kmsg.ProduceResponseTopicPartitionErrorRecord{{RelativeOffset: int32(r.index), ErrorMessage: message}}
	}
	return nil
}

// screen puts a batch through its topic's inline transform, and then checks what would be stored against its schemas. It
// holds none of the shards' memory meanwhile, so a slow transform holds up only its own producers.
func (p *production) screen(out *outcome, now int64) error {
	// The work is the leader's, and the rules are those that the shard will ask for.
	if p.Directory.Writable(out.place) == nil {
		inline := out.place.Topic.Inline
		if out.place = p.awaitRoute(out.place); p.Directory.Writable(out.place) == nil || out.place.Topic.Inline != inline {
			return raftgroup.ErrNotLeader
		}
	}
	if p.screenBy.IsZero() {
		p.screenBy = time.Now().Add(screenTime)
	}
	ctx, cancel := context.WithDeadline(p.ctx, p.screenBy)
	defer cancel()
	p.req.conn.memory.Await(limit.Reading, handlerPatience)
	defer p.req.conn.memory.Resume(limit.Reading)
	topic, compression := out.place.Topic, out.data.Codec()
	if topic.Inline != nil {
		if err := p.Transforms.Apply(ctx, out.place, out.data, func(b batch.Batch) error { return p.keep(ctx, out, b, compression, now) }); err != nil {
			return inlineRefusal(err)
		}
	} else if topic.Limits.ChecksSchemas() {
		return p.checkSchemas(ctx, out, out.data)
	}
	return nil
}

func inlineRefusal(err error) error {
	switch rejection, rejected := errors.AsType[*transform.Rejection](err); {
	case rejected:
		return refuseRecord(rejection.Record, rejection.Error())
	case errors.Is(err, transform.ErrPaused):
		return refuse(kerr.PolicyViolation, err.Error())
	case errors.Is(err, transform.ErrTooLarge):
		return refuse(kerr.MessageTooLarge, err.Error())
	}
	return err
}

// keep takes an inline transform's result in place of the producer's batch, with the producer's compression.
func (p *production) keep(ctx context.Context, out *outcome, b batch.Batch, compression batch.Codec, now int64) error {
	limits := &out.place.Topic.Limits
	sum, err := b.Admit()
	if err == nil {
		err = checkRecords(out.place.Topic, sum, false, now)
	}
	if err == nil && limits.ChecksSchemas() {
		err = p.checkSchemas(ctx, out, b)
	}
	if err != nil {
		return err
	}
	to := limits.Compression()
	if !limits.Recompress {
		to = limits.With(compression)
	}
	if to.Codec != batch.None {
		// No codec adds this much to what it cannot shrink.
		scratch := buffer.Get(int(min(limits.MaxBatchBytes, int64(len(b)+len(b)/4+1024))))
		defer scratch.Release()
		b, err = b.Recompress(scratch.B, to)
	}
	if errors.Is(err, batch.ErrTooLarge) || int64(len(b)) > limits.MaxBatchBytes {
		return refuse(kerr.MessageTooLarge, fmt.Sprintf("after the topic's inline transform, the batch is larger than its max.message.bytes of %d", limits.MaxBatchBytes))
	} else if err != nil {
		return err
	}
	// A small request can grow a thousandfold, and may not wait for memory while it has the transform's turn.
	size := int64(buffer.RoundUp(len(b)))
	if p.screenedSize > 0 && (p.screenedSize+size > p.Memory.Largest() || p.Memory.Tight() && p.screenedSize > 2*p.frameSize) {
		return refuse(kerr.RequestTimedOut, "the request has grown too large in inline transforms: send this batch again")
	}
	kept := buffer.Get(len(b))
	copy(kept.B, b)
	p.req.conn.memory.Add(size)
	p.screened, p.screenedSize, out.data = append(p.screened, kept), p.screenedSize+size, kept.B
	return nil
}

func (p *production) checkSchemas(ctx context.Context, out *outcome, b batch.Batch) (refusal error) {
	topic, gate, weight := out.place.Topic, p.checking, min(int64(len(b)), checkMemory/2)
	if b.Codec() != batch.None && out.heavy {
		gate, weight = p.checkingHeavy, 1 // compression bombs hold up only each other
	} else if b.Codec() != batch.None {
		weight = max(weight, usualExpanded)
	}
	if err := gate.Acquire(ctx, weight); err != nil {
		return err
	}
	defer gate.Release(weight)
	largest := max(transform.MaxInlineBatch, topic.Limits.MaxBatchBytes)
	checker, index, size := p.Schemas.Checker(topic), 0, int64(0)
	err := b.EachWithin(largest, func(r batch.Whole) bool {
		if size += r.Skipped + int64(len(r.Key)+len(r.Value)); size > largest {
			refusal = refuse(kerr.MessageTooLarge, fmt.Sprintf("a topic that checks schemas takes batches of up to %d MiB, before compression", largest>>20))
		} else if r.Skipped > 0 {
			refusal = refuseRecord(index, fmt.Sprintf("record %d has too many headers to be checked", index))
		} else if refusal = checker.Check(ctx, r.Key, r.Value); errors.Is(refusal, registry.ErrMismatch) {
			// Some clients drop the message. It quotes nothing of the record.
			p.complain("a record does not match its topic's schemas", slog.String("topic", topic.Name), slog.Any("error", refusal))
			refusal = refuseRecord(index, fmt.Sprintf("record %d: %v", index, refusal))
		} else if refusal == nil {
			refusal = ctx.Err()
		}
		index++
		return refusal == nil
	})
	return errors.Join(err, refusal)
}

// release gives back what the request has held since it was read.
func (p *production) release() {
	p.req.frame.Release()
	for _, b := range p.screened {
		b.Release()
	}
	p.req.conn.memory.Add(-p.frameSize - p.screenedSize)
}
