package shard

import (
	"errors"
	"sync/atomic"
	"time"

	"shadowlog/archiver"
	"shadowlog/broker/raftgroup"
	"shadowlog/internal/batch"
	"shadowlog/internal/buffer"
	"shadowlog/shadowindex"
)

// ErrBacklog means that the index of unarchived batches has reached its limit.
var ErrBacklog = errors.New("too many batches are waiting for the bucket")

const (
	// An entry is closed once it would pass entrySize. A single larger batch gets an entry of its own.
	entrySize = 1 << 20
	// Full entries queue up behind the sync under way, and share the next one.
	maxEntriesInFlight = 8
	maxQueued          = 1024
	// An append starts with room for at most this many.
	usualBatches = 8
	// Each takes 80 bytes of memory until it is archived.
	maxUnarchivedBatches = 16 << 20
)

// Batch is a checked batch for one partition. The shard sets *Result.
type Batch struct {
	Partition shadowindex.PartitionID
	Condition Condition
	Data      batch.Batch
	Result    *Result
}

// Append is batches that go into one entry.
type Append struct {
	Batches []Batch
	// Done is called once, when every result is set and the shard has finished with the data. It must not block.
	Done func()
	size int
}

// Add adds a batch, unless that would make the entry too large.
func (a *Append) Add(b Batch) bool {
	size := a.size + maxBatchHeader + len(b.Data)
	if b.Condition != (Condition{}) {
		size += maxCondition
	}
	if size > entrySize && len(a.Batches) > 0 {
		return false
	}
	a.Batches, a.size = append(a.Batches, b), size
	return true
}

// Appends gathers one request's batches, for any number of shards.
type Appends struct {
	byShard map[*Shard]*Append
	// open counts the appends that are not done, and one more until Submit.
	open atomic.Int32
	done func()
	// expected is about how many batches are still to come.
	expected int
}

// NewAppends takes about how many batches will come, and what to call after Submit, once each has its result. That must
// not block.
func NewAppends(expected int, done func()) *Appends {
	a := &Appends{byShard: map[*Shard]*Append{}, done: done, expected: expected}
	a.open.Store(1)
	return a
}

// Add may submit earlier batches.
func (a *Appends) Add(to *Shard, b Batch) {
	if last := a.byShard[to]; last == nil || !last.Add(b) {
		if last != nil {
			to.Submit(last)
		}
		a.open.Add(1)
		a.byShard[to] = &Append{Batches: make([]Batch, 0, min(max(a.expected, 1), usualBatches)), Done: a.finishOne}
		a.byShard[to].Add(b)
	}
	a.expected--
}

// Submit must be called once, last.
func (a *Appends) Submit() {
	for to, last := range a.byShard {
		to.Submit(last)
	}
	a.finishOne()
}

func (a *Appends) finishOne() {
	if a.open.Add(-1) == 0 {
		a.done()
	}
}

// Submit queues an append behind the earlier ones. It blocks while the queue is full.
func (s *Shard) Submit(a *Append) {
	s.submitting.RLock()
	defer s.submitting.RUnlock()
	if s.closed {
		answer([]*Append{a}, nil, raftgroup.ErrNotLeader)
		return
	}
	s.queue <- a
}

// drain returns once every append that is queued has been answered.
func (s *Shard) drain() {
	done := make(chan struct{})
	s.Submit(&Append{size: 1, Done: func() { close(done) }})
	<-done
}

// flight is an entry that Raft has not answered yet.
type flight struct {
	proposal raftgroup.Proposal[[]Result]
	entry    *buffer.Buffer
	appends  []*Append
	size     int64
}

func (s *Shard) startAppending() {
	// One more than maxEntriesInFlight, for a seal.
	flights, landed := make(chan flight, maxEntriesInFlight+1), make(chan int64, maxEntriesInFlight+1)
	s.running.Go(func() {
		defer close(flights)
		(&packer{Shard: s, flights: flights, landed: landed}).run()
	})
	s.running.Go(func() {
		for f := range flights {
			results, err := f.proposal.Wait()
			landed <- f.size
			f.entry.Release()
			answer(f.appends, results, err)
		}
	})
}

func answer(appends []*Append, results []Result, err error) {
	for _, a := range appends {
		for _, b := range a.Batches {
			if err != nil {
				*b.Result = Result{Err: err}
			} else {
				*b.Result, results = results[0], results[1:]
			}
		}
		a.Done()
	}
}

// packer turns appends into entries. An idle shard proposes at once. A busy one gathers until the entry is full
// or the log falls idle, so the load sets the size of the group and no timer is needed.
type packer struct {
	*Shard
	flights       chan<- flight
	landed        <-chan int64 // the size of each answered flight
	inFlight      int
	bytesInFlight int64
	gathered      []*Append
	size          int
}

func (p *packer) run() {
	for {
		if p.size >= entrySize || p.size > 0 && p.inFlight == 0 && len(p.queue) == 0 {
			p.propose()
		}
		select {
		case size := <-p.landed:
			p.land(size)
		case a, open := <-p.queue:
			if !open {
				answer(p.gathered, nil, raftgroup.ErrNotLeader)
				return
			}
			if p.size > 0 && p.size+a.size > entrySize {
				p.propose()
			}
			p.gathered, p.size = append(p.gathered, a), p.size+a.size
		}
	}
}

func (p *packer) propose() {
	appends, size := p.gathered, int64(p.size)
	p.gathered, p.size = nil, 0
	// With little disk left, entries go one at a time rather than be refused.
	for p.inFlight >= maxEntriesInFlight || p.inFlight > 0 && !p.group.Log.Admits(p.bytesInFlight+size) {
		p.land(<-p.landed)
	}
	if err := p.refusal(size); err != nil {
		answer(appends, nil, err)
		return
	}
	now := time.Now().UnixMilli()
	if weight := sealWeight(appends, size); p.sinceSeal.Add(weight) > p.opts.SealBytes {
		p.sinceSeal.Store(weight)
		p.launch(flight{proposal: p.group.Propose(sealEntry(now))})
	}
	entry := produceEntry(now, appends)
	p.launch(flight{p.group.Propose(entry.B), entry, appends, size})
}

// sealWeight counts small batches double, since their seal is held in memory while it is uploaded.
func sealWeight(appends []*Append, size int64) int64 {
	batches := 0
	for _, a := range appends {
		batches += len(a.Batches)
	}
	if size < int64(batches)*archiver.StreamedBatch {
		return 2 * size
	}
	return size
}

func (p *packer) launch(f flight) {
	p.inFlight, p.bytesInFlight = p.inFlight+1, p.bytesInFlight+f.size
	p.flights <- f
}

func (p *packer) land(size int64) { p.inFlight, p.bytesInFlight = p.inFlight-1, p.bytesInFlight-size }

func (s *Shard) refusal(size int64) error {
	switch {
	case !s.group.Log.Admits(size) || s.group.QuorumFull():
		return raftgroup.ErrDiskFull
	case !s.Serving():
		return raftgroup.ErrNotLeader
	case look(s.machine, func(s *state) bool {
		return s.hotBatches > maxUnarchivedBatches && s.unarchived().batches > maxUnarchivedBatches
	}):
		return ErrBacklog
	}
	return nil
}
