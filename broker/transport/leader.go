package transport

import (
	"context"
	"fmt"
	"time"

	"github.com/hashicorp/raft"
)

// Raft does not signal the commit of the blank entry that opens a term, so waiters also look this often.
const recheckEvery = 5 * time.Millisecond

// await blocks until done reports true, or this replica no longer leads in term.
func (e *Endpoint) await(ctx context.Context, term uint64, done func() bool) error {
	var recheck *time.Ticker
	for {
		changed := e.changed.Next()
		ok := done()
		if !e.leads(term) {
			return ErrNotLeading
		}
		if ok {
			return nil
		}
		if recheck == nil {
			recheck = time.NewTicker(recheckEvery)
			defer recheck.Stop()
		}
		select {
		case <-changed:
		case <-recheck.C:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Established reports whether this replica leads in term and has committed an entry of it. Its commit index and
// the configuration that it inherited are then the group's.
func (e *Endpoint) Established(term uint64) bool {
	return e.opts.Log.Has(e.raft.CommitIndex(), term) && e.leads(term)
}

// newRound has heartbeats sent now. Only answers to those, or to later ones, confirm the round.
func (e *Endpoint) newRound() uint64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.round++; len(e.followers) > 0 {
		e.transport.schedule(e, e.transport.now)
	}
	return e.round
}

func (e *Endpoint) confirms(member Member, round uint64) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	f := e.followers[member]
	return member == e.opts.Self || f != nil && f.confirmed >= round
}

// ReadIndex returns an index at or above all that was committed at the call, once a majority of the voters have
// answered heartbeats that were sent after it.
func (e *Endpoint) ReadIndex(ctx context.Context) (uint64, error) {
	term := e.raft.CurrentTerm()
	if err := e.await(ctx, term, func() bool { return e.Established(term) }); err != nil {
		return 0, err
	}
	commit, round := e.raft.CommitIndex(), e.newRound()
	return commit, e.await(ctx, term, func() bool {
		voters, confirmed := 0, 0
		for _, server := range e.members() {
			if member, _ := ParseMember(server.ID); server.Suffrage == raft.Voter {
				if voters++; e.confirms(member, round) {
					confirmed++
				}
			}
		}
		return confirmed > voters/2
	})
}

// Reach returns once a follower is in sync, and has answered a heartbeat sent after the call.
func (e *Endpoint) Reach(ctx context.Context, member Member) error {
	round := e.newRound()
	return e.await(ctx, e.raft.CurrentTerm(), func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		f := e.followers[member]
		return f != nil && f.confirmed >= round && f.inSync(time.Now())
	})
}

// HandOver has a voter that has the whole log start an election, and returns once this replica no longer leads.
// The caller keeps the log from growing.
func (e *Endpoint) HandOver(ctx context.Context, to Member) error {
	term := e.raft.CurrentTerm()
	err := e.await(ctx, term, func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		f := e.followers[to]
		return f != nil && f.inFlight == 0 && f.matched == e.raft.LastIndex()
	})
	if err == nil {
		var a answer
		// Without an answer it may still have heard.
		if a, _ = e.ask(ctx, to.ID(), term, &message{kind: kindTimeoutNow}); a.verdict == no && a.term <= term {
			return fmt.Errorf("node %d would not start an election", to.Node)
		}
		err = e.await(ctx, term, func() bool { return false })
	}
	if !e.leads(term) {
		return nil
	}
	return err
}

// StepDown makes a leader a follower in the same term, which fails the proposals that it has not committed. It works
// on a halted endpoint too.
func (e *Endpoint) StepDown(ctx context.Context) {
	if term := e.raft.CurrentTerm(); e.raft.State() == raft.Leader {
		// Raft has no call for this, but yields to an append of its own term. This one names no leader.
		call[raft.AppendEntriesResponse](ctx, e, &raft.AppendEntriesRequest{
			RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}, Term: term,
		}, nil)
	}
}
