package transport

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"shadowlog/broker/raftlog"
	"shadowlog/broker/rpc"
	"shadowlog/internal/wake"
)

// Timeout is the heartbeat, election and lease timeout that the transport's pace is made for.
const Timeout = 750 * time.Millisecond

// ErrNotLeading means that this replica does not lead in the term that the call began in.
var ErrNotLeading = errors.New("the replica does not lead in this term")

// Replica is what an Endpoint needs from its group, beyond the log and Raft itself.
type Replica interface {
	// Load borrows an entry for a follower. After raft.ErrLogNotFound, Raft must not find the entry either.
	Load(index, term uint64) (raftlog.Loan, error)
	// SnapshotIndex is the last index in the durable snapshot.
	SnapshotIndex() uint64
	// Applied reports whether the machine has applied every command up to a committed index.
	Applied(index uint64) bool
	// Stalled reports whether a write to the disk has hung.
	Stalled() bool
	// Install runs install, which hands Raft a snapshot. If that reports true it runs anchor, which hands Raft a blank
	// entry at the snapshot's index. It reports whether both worked.
	Install(index uint64, install, anchor func() bool) bool
}

// Options configure an Endpoint.
type Options struct {
	Group, Life uint32
	Self        Member
	Log         *raftlog.Log
	Replica     Replica
}

// Endpoint is one replica's raft.Transport.
type Endpoint struct {
	opts      Options
	transport *Transport
	ctx       context.Context
	halt      context.CancelFunc
	running   sync.WaitGroup

	// raft is set once started is closed.
	raft    *raft.Raft
	started chan struct{}
	toRaft  chan raft.RPC

	inbox inbox
	// urged is the last term in which Raft was given a TimeoutNow. Only deliver uses it.
	urged uint64
	lag   lag

	// changed fires when the role changes or a follower answers.
	changed   wake.Signal
	scheduled atomic.Bool
	// These two count followers, and those whose disk is full, for callers that must not take mu.
	followerCount, fullCount atomic.Int32

	mu        sync.Mutex
	followers map[Member]*follower
	// round counts the times that a caller has asked for fresh answers.
	round        uint64
	leadingSince time.Time
}

var _ interface {
	raft.Transport
	raft.WithPreVote
} = (*Endpoint)(nil)

// NewEndpoint returns an endpoint that does nothing until Start.
func (t *Transport) NewEndpoint(opts Options) *Endpoint {
	e := &Endpoint{
		opts: opts, transport: t, started: make(chan struct{}), toRaft: make(chan raft.RPC),
		inbox: inbox{bell: wake.NewBell()}, followers: map[Member]*follower{},
	}
	e.ctx, e.halt = context.WithCancel(t.ctx)
	return e
}

func (e *Endpoint) key() replicaKey {
	return replicaKey{e.opts.Group, e.opts.Life, e.opts.Self.Replica}
}

// Start joins the endpoint to the Raft that was made with it.
func (e *Endpoint) Start(r *raft.Raft) {
	e.raft = r
	// A filter runs on Raft's own goroutine, so unlike a channel it can neither lag nor drop.
	r.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool { e.observe(o); return false }))
	close(e.started)
	e.running.Go(e.deliver)
	e.transport.mu.Lock()
	defer e.transport.mu.Unlock()
	e.transport.endpoints[e.key()] = e
}

// Halt makes the endpoint send and answer nothing more. It does not block.
func (e *Endpoint) Halt() { e.halt() }

// Stop halts the endpoint and waits for its goroutine.
func (e *Endpoint) Stop() {
	e.halt()
	e.transport.mu.Lock()
	if e.transport.endpoints[e.key()] == e {
		delete(e.transport.endpoints, e.key())
	}
	e.transport.mu.Unlock()
	e.running.Wait()
}

func (e *Endpoint) observe(o *raft.Observation) {
	switch seen := o.Data.(type) {
	case raft.RaftState:
		e.mu.Lock()
		for _, f := range e.followers {
			e.drop(f)
		}
		e.leadingSince = time.Now()
		e.mu.Unlock()
	case raft.PeerObservation:
		member, _ := ParseMember(seen.Peer.ID)
		e.mu.Lock()
		if f := e.followers[member]; f != nil && seen.Removed {
			e.drop(f)
		}
		e.mu.Unlock()
	}
	e.changed.Fire()
}

// ready reports whether the endpoint may send. Raft can call before Start.
func (e *Endpoint) ready() bool {
	select {
	case <-e.started:
	case <-e.ctx.Done():
	}
	return e.ctx.Err() == nil
}

// leads reports whether this replica leads in a term that it is known to have reached.
func (e *Endpoint) leads(term uint64) bool {
	return e.ctx.Err() == nil && e.raft.State() == raft.Leader && e.raft.CurrentTerm() == term
}

func (e *Endpoint) members() []raft.Server { return e.raft.GetConfiguration().Configuration().Servers }

func (e *Endpoint) route(to Member, term uint64) route {
	return route{replicaKey{e.opts.Group, e.opts.Life, to.Replica}, e.opts.Self.Replica, term}
}

// send queues a message. Unless it returns an error, done gets the answer, on a goroutine that it must not block.
func send(conn *rpc.Conn, m *message, written func(), done func(answer, error)) error {
	return conn.Send(methodMessage, m.encode(), written, func(reply []byte, err error) {
		var answers []answer
		if err == nil {
			answers, err = decodeAnswers(reply, 1)
		}
		switch {
		case err != nil:
			done(answer{}, err)
		case answers[0].verdict == absent:
			done(answer{}, fmt.Errorf("replica %016x is not running", m.to.replica))
		default:
			done(answers[0], nil)
		}
	})
}

// exchange sends a message and waits for its answer. It calls written once, whatever happens.
func exchange(ctx context.Context, conn *rpc.Conn, m *message, written func()) (answer, error) {
	var got answer
	done := make(chan error, 1)
	err := ctx.Err()
	if err == nil {
		err = send(conn, m, written, func(a answer, err error) { got = a; done <- err })
	}
	if err != nil {
		written()
		return answer{}, err
	}
	select {
	case err := <-done:
		return got, err
	case <-ctx.Done():
		return answer{}, ctx.Err()
	}
}

// ask sends a small message on the control lane, once.
func (e *Endpoint) ask(ctx context.Context, id raft.ServerID, term uint64, m *message) (answer, error) {
	to, ok := ParseMember(id)
	if !ok {
		return answer{}, fmt.Errorf("%q does not name a replica", id)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*Timeout)
	defer cancel()
	conn, err := e.transport.network.Connect(ctx, to.Node, rpc.Control)
	if err != nil {
		return answer{}, err
	}
	m.route = e.route(to, term)
	return exchange(ctx, conn, m, func() {})
}

// RequestVote implements raft.Transport.
func (e *Endpoint) RequestVote(id raft.ServerID, _ raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse) error {
	a, err := e.ask(e.ctx, id, req.Term, &message{kind: kindVote, at: position{req.LastLogIndex, req.LastLogTerm}, transfer: req.LeadershipTransfer})
	*resp = raft.RequestVoteResponse{Term: a.term, Granted: a.verdict == yes}
	return err
}

// RequestPreVote implements raft.WithPreVote.
func (e *Endpoint) RequestPreVote(id raft.ServerID, _ raft.ServerAddress, req *raft.RequestPreVoteRequest, resp *raft.RequestPreVoteResponse) error {
	a, err := e.ask(e.ctx, id, req.Term, &message{kind: kindPreVote, at: position{req.LastLogIndex, req.LastLogTerm}})
	*resp = raft.RequestPreVoteResponse{Term: a.term, Granted: a.verdict == yes}
	return err
}

// TimeoutNow implements raft.Transport. Only Raft's own transfer calls it, which can stay in progress for ever.
func (*Endpoint) TimeoutNow(raft.ServerID, raft.ServerAddress, *raft.TimeoutNowRequest, *raft.TimeoutNowResponse) error {
	return errors.New("leadership moves only by HandOver")
}

// Consumer implements raft.Transport.
func (e *Endpoint) Consumer() <-chan raft.RPC { return e.toRaft }

// LocalAddr implements raft.Transport.
func (e *Endpoint) LocalAddr() raft.ServerAddress { return raft.ServerAddress(e.opts.Self.ID()) }

// EncodePeer implements raft.Transport.
func (*Endpoint) EncodePeer(_ raft.ServerID, address raft.ServerAddress) []byte {
	return []byte(address)
}

// DecodePeer implements raft.Transport.
func (*Endpoint) DecodePeer(raw []byte) raft.ServerAddress { return raft.ServerAddress(raw) }

// SetHeartbeatHandler implements raft.Transport. The handler is not used, since it changes the term outside Raft's
// main loop, and logs can then diverge.
func (*Endpoint) SetHeartbeatHandler(func(raft.RPC)) {}
