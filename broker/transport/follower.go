package transport

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"shadowlog/internal/wake"
)

const inSyncFor = 2 * time.Second

// follower is what a leader knows of one other member, in one term. Endpoint.mu guards what changes.
type follower struct {
	Member
	term uint64
	// ctx ends with the term, or when the member leaves the configuration.
	ctx context.Context
	end context.CancelFunc
	// contact fires at each answer in this term.
	contact wake.Signal

	// matched is the last entry that it is known to share, and told the highest commit index sent to it.
	matched, told uint64
	inFlight      int
	// pipeline is the last that Raft has used for it, and may be closed.
	pipeline *pipeline
	// doubted is set when a heartbeat shows a newer term or a lost entry. Only an append makes Raft act on those.
	doubted bool
	full    bool
	// asked and confirmed are the last rounds that it was sent, and that it answered.
	asked, confirmed uint64

	// floor stands in for the commit index, which a new leader knows only later.
	floor uint64
	// goal is what was committed at an earlier answer. Under load a follower is never level with the present.
	goal                            mark
	answeredAt, syncedAt, syncSince time.Time
}

// mark is a commit index, and when it held.
type mark struct {
	commit uint64
	at     time.Time
}

func (f *follower) inSync(now time.Time) bool { return now.Sub(f.syncedAt) < inSyncFor }

// follower finds or starts the record for a call from Raft.
func (e *Endpoint) follower(id raft.ServerID, term uint64) (*follower, error) {
	member, ok := ParseMember(id)
	if !ok || !e.ready() {
		return nil, ErrNotLeading
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.leads(term) {
		return nil, ErrNotLeading
	}
	f := e.followers[member]
	if f != nil && f.term == term {
		return f, nil
	}
	if !slices.ContainsFunc(e.members(), func(s raft.Server) bool { return s.ID == id }) {
		return nil, ErrNotLeading
	}
	if f != nil {
		e.drop(f)
	}
	f = &follower{Member: member, term: term, floor: e.raft.LastIndex()}
	f.ctx, f.end = context.WithCancel(e.ctx)
	e.followers[member] = f
	e.followerCount.Add(1)
	e.transport.schedule(e, e.transport.now)
	return f, nil
}

// drop needs mu.
func (e *Endpoint) drop(f *follower) {
	e.setFull(f, false)
	f.end()
	delete(e.followers, f.Member)
	e.followerCount.Add(-1)
}

func (e *Endpoint) setFull(f *follower, full bool) {
	switch {
	case full && !f.full:
		e.fullCount.Add(1)
	case f.full && !full:
		e.fullCount.Add(-1)
	}
	f.full = full
}

// answered notes any answer. It needs mu.
func (e *Endpoint) answered(f *follower, a answer) {
	if e.followers[f.Member] != f || a.term != f.term {
		return
	}
	now, commit := time.Now(), max(e.raft.CommitIndex(), f.floor)
	f.answeredAt = now
	e.setFull(f, a.full)
	synced := f.syncedAt
	switch {
	case f.matched >= commit:
		synced, f.goal = now, mark{commit, now}
	case f.matched >= f.goal.commit:
		synced, f.goal = f.goal.at, mark{commit, now}
	}
	if synced.After(f.syncedAt) {
		if !f.inSync(now) {
			f.syncSince = now
		}
		f.syncedAt = synced
	}
	if f.inFlight == 0 && min(e.raft.CommitIndex(), f.matched) > f.told {
		e.transport.schedule(e, e.transport.soon)
	}
	f.contact.Fire()
	e.changed.Fire()
}

// sending notes that an append is about to leave. A call of appended must follow.
func (e *Endpoint) sending(f *follower, m *message) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f.inFlight++
	f.told = max(f.told, m.commit)
}

// appended notes the answer to an append that followed prev and ended at last. A failure is the zero answer.
func (e *Endpoint) appended(f *follower, prev, last uint64, a answer) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f.inFlight--
	switch {
	case a.verdict == absent:
		return
	case a.verdict == yes:
		f.matched = max(f.matched, last)
	case a.verdict == no && prev <= f.matched:
		f.matched, f.told = 0, 0
	}
	e.answered(f, a)
}

// Status is what this replica knows of a member. Only a leader knows more than Voter.
type Status struct {
	Member
	Voter bool
	// InSync means that it answered, and had all that was committed, within the last two seconds.
	InSync      bool
	InSyncSince time.Time
	// Live means that it answered within the Timeout.
	Live bool
	// Full means that its disk is down to its reserve.
	Full bool
}

// Members describes the latest configuration.
func (e *Endpoint) Members() []Status {
	servers, leading, now := e.members(), e.leads(e.raft.CurrentTerm()), time.Now()
	list := make([]Status, len(servers))
	e.mu.Lock()
	defer e.mu.Unlock()
	for i, server := range servers {
		s := &list[i]
		s.Member, _ = ParseMember(server.ID)
		s.Voter = server.Suffrage == raft.Voter
		switch f := e.followers[s.Member]; {
		case !leading:
		case s.Member == e.opts.Self:
			s.InSync, s.InSyncSince, s.Live, s.Full = true, e.leadingSince, true, e.opts.Log.Full()
		case f != nil:
			s.Live, s.Full = now.Sub(f.answeredAt) < Timeout, f.full
			if s.InSync = f.inSync(now); s.InSync {
				s.InSyncSince = f.syncSince
			}
		}
	}
	return list
}

// QuorumFull reports whether this replica leads, and the voters with room on their disks are no majority.
func (e *Endpoint) QuorumFull() bool {
	if e.fullCount.Load() == 0 && !e.opts.Log.Full() {
		return false
	}
	voters, full := 0, 0
	for _, s := range e.Members() {
		if s.Voter {
			if voters++; s.Full {
				full++
			}
		}
	}
	return full > 0 && voters-full <= voters/2
}
