package txn

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker/coordinator"
	"shadowlog/internal/batch"
	"shadowlog/shadowindex"
)

const producerIDWait = 2 * time.Second

var (
	errUnknown  = fmt.Errorf("%w: the transactional ID is unknown, has expired, or has another producer ID", kerr.InvalidProducerIDMapping)
	errFenced   = fmt.Errorf("%w: a newer producer has the transactional ID, or the transaction has timed out", kerr.ProducerFenced)
	errRestored = fmt.Errorf("%w: the cluster has been restored since the producer started, so start it again", kerr.ProducerFenced)
	errAborted  = errors.New("the open transaction is being aborted")
)

func (c *Coordinator) newProducer(ctx context.Context) (batch.Producer, error) {
	ctx, cancel := context.WithTimeout(ctx, producerIDWait)
	defer cancel()
	id, err := c.cluster.NewProducerID(ctx)
	if err != nil {
		return batch.NoProducer, fmt.Errorf("%w: no producer ID can be had: %w", kerr.CoordinatorLoadInProgress, err)
	}
	return batch.Producer{ID: id}, nil
}

// bump fences the record's producer.
func (c *Coordinator) bump(ctx context.Context, r *Record) (err error) {
	if r.Producer.Epoch++; r.Producer.Epoch > maxEpoch {
		r.Producer, err = c.newProducer(ctx)
	}
	return err
}

// decide ends a transaction with markers that fence its epoch. Only previous may then ask for the new one.
func (c *Coordinator) decide(ctx context.Context, id string, r *Record, outcome State, previous batch.Producer) error {
	r.Previous, r.Marked = previous, batch.Producer{ID: r.Producer.ID, Epoch: r.Producer.Epoch + 1}
	if err := c.bump(ctx, r); err != nil {
		return err
	}
	return c.prepare(id, r, outcome)
}

func (c *Coordinator) prepare(id string, r *Record, outcome State) error {
	r.State, r.Decision = outcome, shadowindex.Decision{Epoch: c.journal.Epoch(), Number: r.Decision.Number + 1}
	return c.write(id, r)
}

// Init gives a transactional ID to a new producer, and aborts what the last one left open. A producer that only
// wants a new epoch says who it is. Others pass batch.NoProducer.
func (c *Coordinator) Init(ctx context.Context, id string, timeout int32, is batch.Producer) (given batch.Producer, err error) {
	for err = errAborted; errors.Is(err, errAborted); {
		err = c.hold(ctx, id, false, func(r *Record) error {
			var err error
			switch {
			case c.predatesRestore(is):
				return errRestored
			case r == nil && c.journal.Table().Size() >= coordinator.MaxTableSize:
				return fmt.Errorf("%w: the coordinator has no room for another transactional ID", kerr.PolicyViolation)
			case r == nil || c.predatesRestore(r.Producer):
				r = &Record{Previous: is, Marked: batch.NoProducer}
				r.Producer, err = c.newProducer(ctx)
			case is != batch.NoProducer && is != r.Producer && is != r.Previous:
				return errFenced
			case r.State == Ongoing:
				if err = c.decide(ctx, id, r, PrepareAbort, is); err == nil {
					err = errAborted
				}
			case is == batch.NoProducer || is == r.Producer:
				r.Previous, err = is, c.bump(ctx, r)
			}
			if err != nil {
				return err
			}
			r.State, r.Timeout, r.Began, given = Empty, timeout, -1, r.Producer
			return c.write(id, r)
		})
	}
	if err != nil {
		return batch.NoProducer, err
	}
	return given, nil
}

func (c *Coordinator) check(r *Record, by batch.Producer) error {
	switch {
	case c.predatesRestore(by):
		return errRestored
	case r == nil || r.Producer.ID != by.ID && r.Previous.ID != by.ID || by.ID < 0:
		return errUnknown
	case r.Producer != by:
		return errFenced
	}
	return nil
}

// Admit returns the condition on which partitions may take a producer's batches. With add it first makes them part
// of its transaction, which it begins if need be. Without, they must be already.
func (c *Coordinator) Admit(ctx context.Context, id string, by batch.Producer, partitions []shadowindex.PartitionID, add bool) (d shadowindex.Decision, err error) {
	err = c.hold(ctx, id, false, func(r *Record) error {
		if err := c.check(r, by); err != nil {
			return err
		}
		// Every decision from here on comes after this one, and every one before does not, even if a restore lost it.
		d = shadowindex.Decision{Epoch: c.journal.Epoch(), Number: r.Decision.Number}
		all, grown := r.with(partitions)
		switch {
		case !grown && r.State == Ongoing:
			// A deposed coordinator could otherwise let a batch open a transaction that has ended.
			return c.journal.Confirm(ctx)
		case !add:
			return fmt.Errorf("%w: the partition is not part of an open transaction", kerr.TransactionAbortable)
		case r.State != Ongoing:
			r.State, r.Began, r.Previous = Ongoing, time.Now().UnixMilli(), batch.NoProducer
		}
		r.Partitions = all
		return c.write(id, r)
	})
	return d, err
}

// End decides a transaction, and returns who the producer is from now on. With bump that is a new epoch, so
// nothing that was sent for this transaction can be taken for the next (KIP-890).
func (c *Coordinator) End(ctx context.Context, id string, by batch.Producer, commit, bump bool) (next batch.Producer, _ error) {
	outcome, completed := PrepareAbort, CompleteAbort
	if commit {
		outcome, completed = PrepareCommit, CompleteCommit
	}
	err := c.hold(ctx, id, false, func(r *Record) (err error) {
		retry := bump && r != nil && by == r.Previous && by.ID >= 0 && (r.State == CompleteCommit || r.State == CompleteAbort)
		if err := c.check(r, by); err != nil && !retry {
			return err
		}
		if commit && r.State == Ongoing {
			if err := c.admitCommit(ctx, id); err != nil {
				return err
			}
			defer c.settleCommit(id)
		}
		switch {
		case r.State == completed && (retry || !bump):
			err = c.journal.Confirm(ctx)
		case r.State == Ongoing && !bump:
			r.Marked = by
			err = c.prepare(id, r, outcome)
		// A producer cannot tell whether a batch that failed has begun a transaction, so it may always abort.
		case r.State == Ongoing || bump && !commit && !retry:
			err = c.decide(ctx, id, r, outcome, by)
		default:
			err = fmt.Errorf("%w: the transaction's state is %s", kerr.InvalidTxnState, r.State)
		}
		next = r.Producer
		return err
	})
	if err != nil {
		return batch.NoProducer, err
	}
	return next, nil
}
