package transport

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"shadowlog/broker/rpc"
	"shadowlog/internal/codec"
)

const followingFor = time.Second

// sentBeat is a heartbeat, with what its answer is checked against.
type sentBeat struct {
	beat
	endpoint       *Endpoint
	follower       *follower
	round, matched uint64
}

// sendBeats sends each node one message, for all its followers or only for those with news. It reports whether
// there is any follower.
func (t *Transport) sendBeats(endpoints []*Endpoint, all bool) (leading bool) {
	byNode := map[int32][]sentBeat{}
	for _, e := range endpoints {
		if e.followerCount.Load() > 0 {
			leading = true
			e.gatherBeats(byNode, all)
		}
	}
	for node, beats := range byNode {
		if conn := t.network.Connected(node, rpc.Control); conn != nil {
			for some := range slices.Chunk(beats, maxBeats) {
				sendBeats(conn, some)
			}
		}
	}
	return leading
}

func sendBeats(conn *rpc.Conn, beats []sentBeat) {
	w := &codec.Writer{B: make([]byte, 0, 48*len(beats))}
	codec.WriteList(w, beats, func(b sentBeat, w *codec.Writer) { b.encode(w) })
	// The next tick makes up for a heartbeat that is lost.
	_ = conn.Send(methodBeats, [][]byte{w.B}, nil, func(reply []byte, err error) {
		var answers []answer
		if err == nil {
			answers, err = decodeAnswers(reply, len(beats))
		}
		if err != nil {
			return
		}
		for i, b := range beats {
			b.endpoint.beatAnswered(b, answers[i])
		}
	})
}

func (e *Endpoint) gatherBeats(byNode map[int32][]sentBeat, all bool) {
	// Heartbeats would keep the followers from electing a leader that can write.
	if e.opts.Replica.Stalled() {
		return
	}
	term, commit := e.raft.CurrentTerm(), e.raft.CommitIndex()
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, f := range e.followers {
		shared := min(commit, f.matched)
		if news := f.asked < e.round || f.inFlight == 0 && shared > f.told; f.term != term || !all && !news {
			continue
		}
		b := sentBeat{beat{route: e.route(f.Member, term)}, e, f, e.round, f.matched}
		if entry, ok := e.opts.Log.Describe(shared); ok {
			b.shared = position{shared, entry.Term}
		}
		if e.opts.Log.Has(commit, term) {
			b.commit = commit
		}
		if e.leads(term) {
			f.asked, f.told = e.round, max(f.told, shared)
			byNode[f.Node] = append(byNode[f.Node], b)
		}
	}
}

func (e *Endpoint) beatAnswered(b sentBeat, a answer) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f := b.follower
	if a.verdict == yes && a.last < b.matched {
		f.doubted, f.matched, f.told = true, 0, 0
	}
	if a.verdict == yes {
		f.confirmed = max(f.confirmed, b.round)
		e.answered(f, a)
	} else if a.term > f.term {
		f.doubted = true
	}
}

// awaitContact stands in for one of Raft's heartbeats. It never fails while the term lasts, so Raft never backs off.
func (f *follower) awaitContact(resp *raft.AppendEntriesResponse) error {
	select {
	case <-f.contact.Next():
		*resp = raft.AppendEntriesResponse{Term: f.term, Success: true}
		return nil
	case <-f.ctx.Done():
		return ErrNotLeading
	}
}

// Committed tells the endpoint that the commit index has moved, so that followers hear of it at once.
func (e *Endpoint) Committed() {
	if e.followerCount.Load() > 0 && !e.scheduled.Load() {
		e.transport.schedule(e, e.transport.soon)
	}
}

func (t *Transport) receiveBeats(r *rpc.Request) {
	beats, err := decodeBeats(r.Body)
	if err != nil {
		r.Reply(nil, err)
		return
	}
	answers := make([]answer, len(beats))
	for i, b := range beats {
		if e := t.find(b.to); e != nil {
			answers[i] = e.receiveBeat(r.From.Node, b)
		}
	}
	r.Reply(encodeAnswers(answers...), nil)
}

// receiveBeat answers without Raft, which may be waiting for the disk. A term has one leader, so a heartbeat with
// the current term changes nothing that must be stored first.
func (e *Endpoint) receiveBeat(node int32, b beat) answer {
	a := e.answer(yes)
	switch {
	case a.verdict == absent:
		return a
	case b.term < a.term:
		a.verdict = no
		return a
	case b.term > a.term:
		a.verdict = later
	}
	e.lag.hear(b.commit, e.opts.Replica)
	e.inbox.putBeat(node, b)
	return a
}

// answer must be called after whatever it vouches for: a failed write halts the endpoint, and Raft is not told.
func (e *Endpoint) answer(v verdict) answer {
	_, last := e.opts.Log.Bounds()
	a := answer{v, e.raft.CurrentTerm(), last, e.opts.Log.Full()}
	if e.ctx.Err() != nil {
		return answer{}
	}
	return a
}

// lag tracks how far a follower's machine is behind its leader.
type lag struct {
	// level is a recent time whose commit index has been applied.
	level atomic.Pointer[time.Time]

	mu      sync.Mutex
	heardAt time.Time
	// goal stays until it is reached, since under load the latest never is.
	goal, latest mark
}

func (l *lag) hear(commit uint64, replica Replica) {
	l.mu.Lock()
	l.heardAt = time.Now()
	if commit > 0 {
		l.latest = mark{commit, l.heardAt}
	}
	l.mu.Unlock()
	l.advance(replica)
}

func (l *lag) advance(replica Replica) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range [...]mark{l.latest, l.goal} {
		if replica.Applied(m.commit) {
			at := m.at
			l.level.Store(&at)
			l.goal = l.latest
			return
		}
	}
}

func (l *lag) isLevel() bool {
	at := l.level.Load()
	return at != nil && time.Since(*at) < followingFor
}

func (l *lag) silence() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(l.heardAt)
}

// Following reports whether this is a follower that has applied what its leader had committed a moment ago.
func (e *Endpoint) Following() bool {
	if e.raft.State() != raft.Follower {
		return false
	}
	if !e.lag.isLevel() {
		e.lag.advance(e.opts.Replica)
	}
	return e.lag.isLevel()
}
