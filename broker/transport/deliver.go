package transport

import (
	"context"
	"io"
	"time"

	"github.com/hashicorp/raft"
)

// deliver hands Raft one message at a time, so what it checks beforehand is not changed by another.
func (e *Endpoint) deliver() {
	defer e.inbox.close()
	var snapshot download
	for {
		select {
		case <-e.inbox.bell:
		case <-e.ctx.Done():
			return
		}
		b, letters := e.inbox.take()
		if b != nil {
			e.deliverBeat(b)
		}
		if len(letters) > 0 {
			reply := encodeAnswers(e.answer(e.deliverLetters(letters, &snapshot)))
			for _, l := range letters {
				l.request.Reply(reply, nil)
			}
		}
		if snapshot.term < e.raft.CurrentTerm() {
			snapshot = download{}
		}
	}
}

func (e *Endpoint) deliverLetters(letters []letter, snapshot *download) verdict {
	switch l := letters[0]; l.kind {
	case kindAppend:
		for _, next := range letters[1:] {
			l.entries, l.commit = append(l.entries, next.entries...), max(l.commit, next.commit)
		}
		return e.deliverAppend(l.sender, l.message)
	case kindSnapshot:
		return e.deliverPiece(l, snapshot)
	case kindTimeoutNow:
		return e.deliverTimeoutNow(l)
	default:
		return e.deliverVote(l)
	}
}

// call has Raft handle a request, and returns nil if it did not. Once Raft has the request it always answers, and
// until then it may read the request's data.
func call[Response any](ctx context.Context, e *Endpoint, request raft.WithRPCHeader, data io.Reader) *Response {
	if ctx.Err() != nil {
		return nil
	}
	done := make(chan raft.RPCResponse, 1)
	select {
	case e.toRaft <- raft.RPC{Command: request, Reader: data, RespChan: done}:
	case <-ctx.Done():
		return nil
	}
	result := <-done
	if response, ok := result.Response.(*Response); ok && result.Error == nil {
		return response
	}
	return nil
}

func header(sender Member) raft.RPCHeader {
	name := []byte(sender.ID())
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: name, Addr: name}
}

func agreed(ok bool) verdict {
	if ok {
		return yes
	}
	return no
}

func (e *Endpoint) deliverBeat(b *heardBeat) {
	req := &raft.AppendEntriesRequest{RPCHeader: header(b.sender), Term: b.term}
	if e.opts.Log.Has(b.shared.index, b.shared.term) {
		req.LeaderCommitIndex = b.shared.index
	}
	call[raft.AppendEntriesResponse](e.ctx, e, req, nil)
}

func (e *Endpoint) deliverAppend(sender Member, m *message) verdict {
	// A candidate that was urged takes entries without standing down, and would count votes by its old members.
	if m.term == e.urged && m.term == e.raft.CurrentTerm() && e.raft.State() == raft.Candidate {
		return later
	}
	req := &raft.AppendEntriesRequest{
		RPCHeader: header(sender), Term: m.term, PrevLogEntry: m.at.index, PrevLogTerm: m.at.term,
		Entries: m.entries, LeaderCommitIndex: m.commit,
	}
	// What the snapshot covers is committed, so it agrees with any leader. Raft would look for it in the log.
	if covered := e.opts.Replica.SnapshotIndex(); m.at.index <= covered {
		req.PrevLogEntry, req.PrevLogTerm = 0, 0
		req.Entries = m.entries[min(covered-m.at.index, uint64(len(m.entries))):]
	}
	resp := call[raft.AppendEntriesResponse](e.ctx, e, req, nil)
	if resp == nil || !resp.Success && !resp.NoRetryBackoff && resp.Term == m.term {
		return later
	}
	return agreed(resp.Success)
}

func (e *Endpoint) deliverPiece(l letter, snapshot *download) verdict {
	// Installing would wipe entries that this replica has acknowledged, or take its machine back.
	if l.at.index <= e.opts.Replica.SnapshotIndex() || e.opts.Log.Has(l.at.index, l.at.term) {
		*snapshot = download{}
		return e.deliverAppend(l.sender, &message{route: l.route, at: l.at, commit: l.at.index})
	}
	if l.term < e.raft.CurrentTerm() || !snapshot.add(l.message) {
		return no
	}
	if snapshot.size < l.piece.size {
		return more
	}
	// An install does not end a pre-vote, which would likewise go on with the old count. A heartbeat does.
	if v := e.deliverAppend(l.sender, &message{route: l.route}); v != yes {
		return v
	}
	install := func() bool {
		resp := call[raft.InstallSnapshotResponse](e.ctx, e, &raft.InstallSnapshotRequest{
			RPCHeader: header(l.sender), SnapshotVersion: raft.SnapshotVersionMax, Term: l.term,
			LastLogIndex: l.at.index, LastLogTerm: l.at.term, Size: int64(snapshot.size),
			Configuration: l.piece.members, ConfigurationIndex: l.piece.membersIndex,
		}, snapshot.reader())
		return resp != nil && resp.Success
	}
	// An install leaves Raft with the old log's last position, and only an append resets that.
	anchor := func() bool {
		resp := call[raft.AppendEntriesResponse](e.ctx, e, &raft.AppendEntriesRequest{
			RPCHeader: header(l.sender), Term: l.term, LeaderCommitIndex: l.at.index,
			Entries: []*raft.Log{{Index: l.at.index, Term: l.at.term, Type: raft.LogNoop}},
		}, nil)
		// A replica that is stopping needs no repair.
		return resp != nil && resp.Success || e.ctx.Err() != nil
	}
	if !e.opts.Replica.Install(l.at.index, install, anchor) {
		return later
	}
	*snapshot = download{}
	return yes
}

// deliverVote lifts two of the library's refusals. One is of a candidate that this replica's configuration lacks as
// a voter: that configuration may be stale, and only the candidate could bring it up to date. The other is in favour
// of a leader that has been silent for the Timeout, which Raft notices up to twice that later.
func (e *Endpoint) deliverVote(l letter) verdict {
	h := header(l.sender)
	leader, _ := e.raft.LeaderWithID()
	deserted := leader != "" && e.raft.State() == raft.Follower &&
		min(e.lag.silence(), time.Since(e.raft.LastContact())) >= Timeout
	if l.kind == kindVote {
		// The vote is recorded for Addr.
		h.ID = nil
		resp := call[raft.RequestVoteResponse](e.ctx, e, &raft.RequestVoteRequest{
			RPCHeader: h, Term: l.term, LastLogIndex: l.at.index, LastLogTerm: l.at.term, LeadershipTransfer: l.transfer || deserted,
		}, nil)
		return agreed(resp != nil && resp.Granted)
	}
	// A pre-vote records nothing, so any names will do.
	for _, server := range e.members() {
		if server.Suffrage == raft.Voter {
			h.ID = []byte(server.ID)
		}
	}
	if deserted {
		h.Addr = []byte(leader)
	}
	resp := call[raft.RequestPreVoteResponse](e.ctx, e, &raft.RequestPreVoteRequest{
		RPCHeader: h, Term: l.term, LastLogIndex: l.at.index, LastLogTerm: l.at.term,
	}, nil)
	return agreed(resp != nil && resp.Granted)
}

func (e *Endpoint) deliverTimeoutNow(l letter) verdict {
	voter := false
	for _, s := range e.Members() {
		voter = voter || s.Voter && s.Member == e.opts.Self
	}
	if !voter || l.term != e.raft.CurrentTerm() {
		return no
	}
	e.urged = l.term
	return agreed(call[raft.TimeoutNowResponse](e.ctx, e, &raft.TimeoutNowRequest{RPCHeader: header(l.sender)}, nil) != nil)
}
