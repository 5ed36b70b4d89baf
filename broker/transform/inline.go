package transform

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"

	"shadowlog/broker/directory"
	"shadowlog/internal/batch"
	"shadowlog/internal/sandbox"
)

const (
	// A batch goes to the worker in parts of about this size.
	inlinePart = 1 << 20
	// MaxInlineBatch bounds a batch's records before and after the transform, unless its topic allows larger batches.
	MaxInlineBatch = 16 << 20
)

var (
	// ErrPaused means that a topic takes no records, since they must not get past its transform.
	ErrPaused = errors.New("the topic's inline transform is paused")
	// ErrTooLarge means that a batch is over MaxInlineBatch.
	ErrTooLarge = errors.New("the batch is too large for the topic's inline transform")

	errReplaced = errors.New("the topic's inline transform has just changed")
)

// Rejection is an inline transform's answer to a batch, because of one of its records.
type Rejection struct {
	Transform string
	Record    int
	Reason    string
}

func (r *Rejection) Error() string {
	return fmt.Sprintf("transform %q rejects the batch at record %d: %s", r.Transform, r.Record, r.Reason)
}

// pass is one batch on its way through an inline transform.
type pass struct {
	*deployment
	partition int32
	limit     int64
	in        sandbox.Input
	out       batch.Builder
	failure   error
}

var passes = sync.Pool{New: func() any { return new(pass) }}

// Apply puts an admitted batch through its topic's inline transform, and lends the result to keep, uncompressed. Record for
// record it stands for the batch, whose producer and sequence it has. Another error than a Rejection, ErrPaused or
// ErrTooLarge is worth another try.
func (s *Service) Apply(ctx context.Context, place directory.Place, b batch.Batch, keep func(batch.Batch) error) error {
	wanted := place.Topic.Inline
	if err := s.changed.Until(ctx, func() bool { return s.current.Load().version >= wanted.Changed }); err != nil {
		return err
	}
	d := s.current.Load().byName[wanted.Name]
	if d == nil || d.Revision != wanted.Revision {
		return errReplaced
	} else if d.Paused {
		return fmt.Errorf("%w: resume %q, or delete it", ErrPaused, d.Name)
	}
	if err := d.turns.Acquire(ctx, 1); err != nil {
		return err
	}
	defer d.turns.Release(1)
	p := passes.Get().(*pass)
	defer func() { p.deployment = nil; passes.Put(p) }()
	p.deployment, p.partition, p.limit, p.failure = d, place.ID.Number, max(MaxInlineBatch, place.Topic.Limits.MaxBatchBytes), nil
	records := int64(b.Count())
	if err := p.run(ctx, b); err != nil {
		if rejection, rejected := errors.AsType[*Rejection](err); rejected {
			tally{read: records, rejected: records}.addTo(&d.Counters, &s.Totals)
			d.log(fmt.Sprintf("rejected a batch for partition %d at record %d: %s", p.partition, rejection.Record, rejection.Reason))
		}
		return err
	}
	tally{read: records, out: records}.addTo(&d.Counters, &s.Totals)
	return keep(p.out.InPlaceOf(b))
}

func (p *pass) run(ctx context.Context, b batch.Batch) error {
	p.in.Reset()
	p.out.Reset()
	read, left := int64(0), b.Count()
	err := b.EachWithin(p.limit, func(w batch.Whole) bool {
		// The record has no offset yet.
		p.in.Add(sandbox.Record{Topic: p.Input, Partition: p.partition, Offset: -1, Time: w.Time, Key: w.Key, Value: w.Value, Headers: w.Headers})
		if left--; w.Skipped > 0 || read+int64(p.in.Bytes()) > 2*p.limit {
			p.failure = p.tooLarge()
		} else if left == 0 || p.in.Bytes() >= inlinePart {
			read += int64(p.in.Bytes())
			if err := p.function.Run(ctx, &p.in, p.take); err != nil {
				p.failure = fmt.Errorf("transform %q cannot run: %w", p.Name, err)
			}
			p.in.Reset()
		}
		return p.failure == nil
	})
	return errors.Join(err, p.failure)
}

func (p *pass) tooLarge() error {
	return fmt.Errorf("%w: it takes %d MiB, before compression", ErrTooLarge, p.limit>>20)
}

func (p *pass) take(_ int, out []sandbox.Record, failure *sandbox.Failure) bool {
	var reason string
	switch {
	case failure != nil:
		reason = failure.Error()
	case len(out) != 1:
		// A producer's sequence numbers count records, and it works out their offsets by counting.
		reason = fmt.Sprintf("an inline transform must give one record for each, and it gave %d", len(out))
	case out[0].Topic != "" && out[0].Topic != p.Input || out[0].Partition >= 0 && out[0].Partition != p.partition:
		reason = "an inline transform cannot send a record to another topic or partition"
	case out[0].Time < batch.NoTime:
		reason = errNegativeTime.Error()
	default:
		if p.out.Add(math.MaxInt64, out[0].Time, out[0].Key, out[0].Value, out[0].Headers); int64(p.out.Size()) > p.limit {
			p.failure = p.tooLarge()
		}
		return p.failure == nil
	}
	p.failure = &Rejection{p.Name, int(p.out.Count()), clip(reason)}
	return false
}
