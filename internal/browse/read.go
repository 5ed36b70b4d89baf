package browse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/batch"
	"shadowlog/internal/wake"
)

const (
	// Forever is the end of a span that follows its partition.
	Forever = math.MaxInt64
	// A round waits this long for a node that has nothing new.
	roundWait = 250 * time.Millisecond
	// A read gives up after this long without a record that it knows to exist.
	stallLimit = 30 * time.Second
)

// Span is a partition's offsets [From, Until).
type Span struct {
	Partition   int32
	From, Until int64
}

// ErrEnough is how Visit ends a read with no error.
var ErrEnough = errors.New("enough records have been read")

// ErrThrottled is for a hasty reader.
var ErrThrottled = errors.New("this client has used up its quota for now")

// Reader reads spans of one topic, each in order. A span's From moves on as it is read.
type Reader struct {
	Topic     string
	Spans     []Span
	Committed bool
	// Bytes is about the most that one node is asked for at a time.
	Bytes int32
	// Largest, unless 0, is the most memory for a record. A larger one is visited as Skipped.
	Largest int64
	// Hasty ends the read with ErrThrottled, where it would wait for the client's quota.
	Hasty bool
	// Visit is given each record, which is valid until it returns.
	Visit func(partition int32, r batch.Whole) error

	leaders map[int32]int32
	turn    int
}

// Left counts the offsets that are still to be read, in spans that end.
func (r *Reader) Left() (offsets int64) {
	for _, s := range r.Spans {
		if s.Until != Forever {
			offsets += max(0, s.Until-s.From)
		}
	}
	return offsets
}

// Read goes on until every span is at its end. It calls after, unless that is nil, once a round.
func (c Client) Read(ctx context.Context, r *Reader, after func() error) error {
	for moved := time.Now(); slices.ContainsFunc(r.Spans, func(s Span) bool { return s.From < s.Until }); {
		left := r.Left()
		err := c.Round(ctx, r, roundWait)
		if after != nil {
			err = cmp.Or(after(), err)
		}
		switch {
		case errors.Is(err, ErrEnough):
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil && !isPassing(err):
			return err
		case r.Left() < left || left == 0 && err == nil:
			moved = time.Now()
		case time.Since(moved) > stallLimit:
			return cmp.Or(err, fmt.Errorf("%s has given no record for %s", AboutTopic(r.Topic), stallLimit))
		case err != nil:
			wake.Sleep(ctx, retryPause)
		}
	}
	return nil
}

// fetch is one node's part of a round.
type fetch struct {
	req  *kmsg.FetchRequest
	resp *kmsg.FetchResponse
	err  error
}

// Round asks each leader once. After an error, the spans say how far it has got.
func (c Client) Round(ctx context.Context, r *Reader, wait time.Duration) (failure error) {
	if r.leaders == nil {
		t, err := c.Topic(ctx, r.Topic)
		if err != nil {
			return err
		}
		r.leaders = map[int32]int32{}
		for _, p := range t.Partitions {
			r.leaders[p.Number] = p.Leader
		}
	}
	fetches, spans, failure := r.plan(wait)
	// Also if a visit ends the round, or a partition with no known leader would wait for as long as others have records.
	stale := failure != nil
	defer func() {
		if stale {
			r.leaders = nil
		}
	}()
	var asking sync.WaitGroup
	for leader, f := range fetches {
		asking.Go(func() {
			if f.resp, f.err = f.req.RequestWith(ctx, c.Broker(int(leader))); f.err != nil {
				f.resp, f.err = &kmsg.FetchResponse{}, unreachedError{leader, f.err}
			}
		})
	}
	asking.Wait()
	for _, f := range fetches {
		failure = cmp.Or(failure, f.err, kerr.ErrorForCode(f.resp.ErrorCode))
		stale = failure != nil
		for _, t := range f.resp.Topics {
			for i := range t.Partitions {
				if err := r.take(spans[t.Partitions[i].Partition], &t.Partitions[i]); isPassing(err) {
					failure, stale = err, true
				} else if err != nil {
					return err
				}
			}
		}
	}
	for _, f := range fetches {
		if r.Hasty && f.resp.ThrottleMillis > 0 {
			return fmt.Errorf("%w: try again in %s", ErrThrottled, time.Duration(f.resp.ThrottleMillis)*time.Millisecond)
		}
	}
	return failure
}

func (r *Reader) plan(wait time.Duration) (_ map[int32]*fetch, spans map[int32]*Span, failure error) {
	fetches, spans := map[int32]*fetch{}, map[int32]*Span{}
	// Each round starts with another partition, since the first ones can fill a reply.
	r.turn++
	for i := range r.Spans {
		s := &r.Spans[(i+r.turn)%len(r.Spans)]
		leader, exists := r.leaders[s.Partition]
		if s.From >= s.Until {
			continue
		} else if leader < 0 || !exists {
			failure = &Refusal{kerr.LeaderNotAvailable, AboutPartition(r.Topic, s.Partition) + " has no leader"}
			continue
		}
		if fetches[leader] == nil {
			req := kmsg.NewPtrFetchRequest()
			req.MinBytes, req.MaxBytes, req.MaxWaitMillis, req.IsolationLevel = 1, r.Bytes, int32(wait.Milliseconds()), isolation(r.Committed)
			req.SessionEpoch, req.Topics, fetches[leader] = -1, []kmsg.FetchRequestTopic{{Topic: r.Topic}}, &fetch{req: req}
		}
		p, t := kmsg.NewFetchRequestTopicPartition(), &fetches[leader].req.Topics[0]
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = s.Partition, s.From, r.Bytes
		t.Partitions, spans[s.Partition] = append(t.Partitions, p), s
	}
	return fetches, spans, failure
}

func (r *Reader) take(s *Span, p *kmsg.FetchResponseTopicPartition) (stop error) {
	switch {
	case s == nil:
		return nil
	case p.ErrorCode == kerr.OffsetOutOfRange.Code:
		return &Refusal{kerr.OffsetOutOfRange, fmt.Sprintf("%s does not have offset %d, which may have been deleted meanwhile", AboutPartition(r.Topic, s.Partition), s.From)}
	case p.ErrorCode != 0:
		return partitionError(p.ErrorCode, r.Topic, s.Partition)
	}
	aborted, inAborted := p.AbortedTransactions, map[int64]bool{}
	// A reply may end with part of a batch.
	for b, rest, err := batch.Split(p.RecordBatches); err == nil && s.From < s.Until; b, rest, err = batch.Split(rest) {
		for ; len(aborted) > 0 && aborted[0].FirstOffset < b.EndOffset(); aborted = aborted[1:] {
			inAborted[aborted[0].ProducerID] = true
		}
		if err = b.Verify(); err == nil && b.IsControl() {
			if m, ok := b.Marker(); ok && !m.Commit {
				delete(inAborted, b.ProducerID())
			}
		} else if err == nil && (!b.IsTransactional() || !inAborted[b.ProducerID()]) {
			err = b.EachWithin(cmp.Or(r.Largest, math.MaxInt64), func(w batch.Whole) bool {
				if w.Offset >= s.From && w.Offset < s.Until {
					stop, s.From = r.Visit(s.Partition, w), w.Offset+1
				}
				return stop == nil
			})
		}
		if err != nil {
			return fmt.Errorf("offset %d of %s: %w", s.From, AboutPartition(r.Topic, s.Partition), err)
		} else if stop != nil {
			return stop
		}
		s.From = max(s.From, min(b.EndOffset(), s.Until))
	}
	return nil
}
