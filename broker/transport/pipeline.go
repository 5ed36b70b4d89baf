package transport

import (
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"shadowlog/broker/rpc"
	"shadowlog/internal/wake"
)

// The window of a follower. One message may exceed its bytes, alone.
const (
	windowBytes    = 16 << 20
	windowMessages = 64
)

var errPipelineBroken = errors.New("an earlier append failed")

// pipeline sends appends on one connection without waiting for their answers.
type pipeline struct {
	endpoint *Endpoint
	id       raft.ServerID
	conn     *rpc.Conn
	answers  chan raft.AppendFuture
	room     wake.Bell

	// sending admits one sender, Raft's or SendEarly. It guards follower, which is nil until Raft has said where to
	// start and after Close, and sent, the last entry that has left.
	sending  sync.Mutex
	follower *follower
	sent     position

	mu              sync.Mutex
	bytes, messages int
	broken          bool
}

// AppendEntriesPipeline implements raft.Transport.
func (e *Endpoint) AppendEntriesPipeline(id raft.ServerID, _ raft.ServerAddress) (raft.AppendPipeline, error) {
	member, _ := ParseMember(id)
	conn := e.transport.network.Connected(member.Node, e.lane())
	if conn == nil {
		return nil, rpc.ErrUnreachable
	}
	return &pipeline{endpoint: e, id: id, conn: conn, answers: make(chan raft.AppendFuture, windowMessages), room: wake.NewBell()}, nil
}

// AppendEntries sends the whole rest of the log, since Raft asks for one batch and leaves a backlog to a timer.
// Each message has its own future on the Consumer channel. Raft reads from req where to go on, and ignores the result.
func (p *pipeline) AppendEntries(req *raft.AppendEntriesRequest, _ *raft.AppendEntriesResponse) (raft.AppendFuture, error) {
	e := p.endpoint
	f, err := e.follower(p.id, req.Term)
	if err == nil {
		err = p.failure()
	}
	if err != nil {
		return nil, err
	}
	p.sending.Lock()
	defer p.sending.Unlock()
	if p.follower == nil {
		p.sent = position{req.PrevLogEntry, req.PrevLogTerm}
	}
	p.follower = f
	last := max(lastOf(req), e.raft.LastIndex())
	if p.sent.index > last {
		return nil, nil // the leader is still writing what went early, and Raft calls again after that
	}
	e.mu.Lock()
	doubted := f.doubted
	f.doubted, f.pipeline = false, p
	e.mu.Unlock()
	// Heartbeats carry the commit index, so an empty append has nothing else to say.
	for ; p.sent.index < last || doubted; doubted = false {
		if err := p.send(last); err != nil {
			return nil, err
		}
	}
	if last > lastOf(req) {
		req.Entries = []*raft.Log{{Index: last}}
	}
	return nil, nil
}

func (p *pipeline) failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.broken {
		return errPipelineBroken
	}
	return p.conn.Err()
}

func (p *pipeline) send(last uint64) error {
	e := p.endpoint
	m, size, err := e.plan(p.follower, p.sent, last, e.opts.Log.Describe)
	if err == nil {
		err = p.reserve(size)
	}
	if err != nil {
		return err
	}
	release, err := e.load(m, e.opts.Replica.Load)
	if err != nil {
		return err
	}
	return p.transmit(m, release, p.expect(m, size))
}

// expect notes that a message is about to leave, and returns what takes its answer.
func (p *pipeline) expect(m *message, size int) func(answer, error) {
	e, f := p.endpoint, p.follower
	result := &future{start: time.Now(), request: raft.AppendEntriesRequest{Term: m.term, Entries: m.entries}}
	e.sending(f, m)
	return func(a answer, err error) {
		e.appended(f, m.at.index, m.last().index, a)
		result.response, result.err = a.response(), err
		p.complete(result, size)
	}
}

// transmit calls release and done once, whatever happens.
func (p *pipeline) transmit(m *message, release func(), done func(answer, error)) error {
	p.sent = m.last()
	err := send(p.conn, m, release, done)
	if err != nil {
		release()
		done(answer{}, err)
	}
	return err
}

// reserve waits for room in the window. After any error Raft closes the pipeline, so nothing is given back then.
func (p *pipeline) reserve(size int) error {
	for {
		if fits, err := p.tryReserve(size); fits || err != nil {
			return err
		}
		select {
		case <-p.room:
		case <-p.follower.ctx.Done():
			return ErrNotLeading
		}
	}
}

func (p *pipeline) tryReserve(size int) (fits bool, _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.broken {
		return false, errPipelineBroken
	}
	if fits = p.messages == 0 || p.messages < windowMessages && p.bytes+size <= windowBytes; fits {
		p.bytes, p.messages = p.bytes+size, p.messages+1
	}
	return fits, nil
}

func (p *pipeline) complete(result *future, size int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.bytes, p.messages = p.bytes-size, p.messages-1
	p.room.Ring()
	if p.broken {
		return
	}
	p.broken = !result.response.Success
	// This must not block, and a success says all that the ones before it did.
	if len(p.answers) == cap(p.answers) {
		select {
		case <-p.answers:
		default:
		}
	}
	p.answers <- result
}

func (p *pipeline) Consumer() <-chan raft.AppendFuture { return p.answers }

// Close leaves the connection open, since other groups use it.
func (p *pipeline) Close() error {
	p.sending.Lock()
	defer p.sending.Unlock()
	p.follower = nil
	return nil
}

// future is an append that has been answered, or has failed. The data of its entries is no longer valid.
type future struct {
	start    time.Time
	request  raft.AppendEntriesRequest
	response raft.AppendEntriesResponse
	err      error
}

func (f *future) Error() error                          { return f.err }
func (f *future) Start() time.Time                      { return f.start }
func (f *future) Request() *raft.AppendEntriesRequest   { return &f.request }
func (f *future) Response() *raft.AppendEntriesResponse { return &f.response }
