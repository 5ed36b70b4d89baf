package sandbox

import (
	"cmp"
	"context"
	"errors"
	"sort"
	"sync"
	"time"
)

const (
	// timeGrace covers the records before the slow one in a request, and the pipes.
	timeGrace = timeSlice + 20*time.Millisecond
	// startTries is how often in a row a run puts up with a worker that dies while it makes an instance.
	startTries = 3
)

// answer is a worker's answer, checked and decoded.
type answer struct {
	bytes   []byte
	results []result
	records []Record
	decoder decoder
}

type result struct {
	end     int // of its outputs in records
	failure *Failure
}

var answers = sync.Pool{New: func() any { return new(answer) }}

// parse takes the results of at most count records.
func (a *answer) parse(count int, limits Limits) error {
	a.results, a.records, a.decoder.headers = a.results[:0], a.records[:0], a.decoder.headers[:0]
	for rest, total := a.bytes, int64(0); len(rest) > 0 || len(a.results) == 0; {
		kind, body, after, err := cutResult(rest)
		if rest = after; err != nil || len(a.results) == count || total >= chunkBytes {
			return errProtocol
		}
		if kind != "" {
			if a.results = append(a.results, result{len(a.records), &Failure{kind, bounded(body)}}); kind.spoils() && len(rest) > 0 {
				return errProtocol
			}
			continue
		}
		budget := limits.Output
		for len(body) > 0 {
			a.records = append(a.records, Record{})
			if body, err = a.decoder.output(body, &a.records[len(a.records)-1], &budget); err != nil {
				return errProtocol
			}
		}
		total += limits.Output - budget
		a.results = append(a.results, result{end: len(a.records)})
	}
	return nil
}

// run is the state of one call of Run.
type run struct {
	*Function
	*answer
	in   *Input
	next int // the first record that has no result yet
	// suspect is to run alone on a new instance.
	suspect int
	// Records before singly go one to a request, since a worker has died of one of them.
	singly int
}

// Run calls visit once for each input, in order, until it returns false. out is valid only during that call, and empty
// if failure is set. The function may have run on records past the one at which visit stops.
//
// The error is for what is no record's fault: ctx has ended, a worker cannot be started or run, ErrClosed, or a *Refusal.
func (f *Function) Run(ctx context.Context, in *Input, visit func(i int, out []Record, failure *Failure) bool) error {
	if f.invalid != nil {
		return f.invalid
	}
	r := run{Function: f, answer: answers.Get().(*answer), in: in, suspect: -1}
	defer func() {
		if cap(r.bytes) <= keptBytes {
			answers.Put(r.answer)
		}
	}()
	for r.next < in.Len() {
		if err := r.step(ctx); err != nil {
			return err
		}
		first := 0
		for _, result := range r.results {
			out := r.records[first:result.end:result.end]
			for i := range out {
				if out[i].Offset = 0; out[i].Time < 0 {
					out[i].Time = in.time(r.next)
				}
			}
			if !visit(r.next, out, result.failure) {
				return nil
			}
			first = result.end
			r.next++
		}
	}
	return nil
}

// requestEnd picks the records of the next request.
func (r *run) requestEnd() int {
	if r.next == r.suspect || r.next < r.singly {
		return r.next + 1
	}
	last, full := r.in.Len(), r.in.start(r.next)+chunkBytes
	if r.suspect > r.next {
		last = r.suspect
	}
	return r.next + 1 + sort.Search(last-r.next-1, func(i int) bool { return r.in.start(r.next+1+i) >= full })
}

// interrupted tells a worker that was killed on purpose from one that has failed.
func (r *run) interrupted(ctx context.Context) error {
	if r.life.Err() != nil {
		return ErrClosed
	}
	return ctx.Err()
}

// worker returns one that has an instance.
func (r *run) worker(ctx context.Context, fresh bool) (*process, error) {
	for try := 1; ; try++ {
		p, err := r.acquire(ctx)
		if err != nil || !fresh && !p.spoiled {
			return p, err
		} else if err = r.renew(ctx, p); err == nil {
			return p, nil
		}
		r.discard(p)
		if _, refused := errors.AsType[*Refusal](err); refused || try == startTries {
			return nil, cmp.Or(r.interrupted(ctx), err)
		}
	}
}

// step makes one request. It leaves the results from next on, or none if it has only learnt which record to suspect.
func (r *run) step(ctx context.Context) error {
	limits, alone, end := r.program.Limits, r.next == r.suspect, r.requestEnd()
	p, err := r.worker(ctx, alone)
	if err != nil {
		return err
	}
	if alone {
		p.bePatient(limits.Time + timeGrace)
	}
	var t tag
	request := r.in.data[r.in.start(r.next):r.in.start(end)]
	t, r.bytes, err = p.ask(ctx, tagRun, request, limits.Time+timeGrace, r.bytes, 3*chunkBytes+int(limits.Output))
	if err == nil && t != tagResults {
		err = errProtocol
	} else if err == nil {
		err = r.parse(end-r.next, limits)
	}
	if err == nil {
		last := len(r.results) - 1
		failure := r.results[last].failure
		p.spoiled = failure != nil && failure.Kind.spoils()
		if r.release(p); failure != nil && failure.Kind == OutOfMemory && !alone {
			r.results, r.suspect = r.results[:last], r.next+last
		}
		return nil
	}
	failure, mishap := p.end(err, limits)
	r.discard(p)
	switch r.results = r.results[:0]; {
	case alone && mishap != nil:
		return cmp.Or(r.interrupted(ctx), mishap)
	case alone:
		r.results = append(r.results, result{failure: failure})
	case end == r.next+1:
		r.suspect = r.next
	case p.slow >= 0 && p.slow < end-r.next:
		r.suspect = r.next + p.slow
	default:
		r.singly = end
	}
	return r.interrupted(ctx)
}
