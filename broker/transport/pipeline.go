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
		err = p.conn.Err()
	}
	if err != nil {
		return nil, err
	}
	e.mu.Lock()
	doubted := f.doubted
	f.doubted = false
	e.mu.Unlock()
	// Heartbeats carry the commit index, so an empty append has nothing to say.
	if len(req.Entries) == 0 && !doubted {
		return nil, nil
	}
	prev := position{req.PrevLogEntry, req.PrevLogTerm}
	last := max(lastOf(req), e.raft.LastIndex())
	for {
		if prev, err = p.send(f, prev, last); err != nil {
			return nil, err
		}
		if prev.index == last {
			break
		}
	}
	if last > lastOf(req) {
		req.Entries = []*raft.Log{{Index: last}}
	}
	return nil, nil
}

func (p *pipeline) send(f *follower, prev position, last uint64) (position, error) {
	e := p.endpoint
	m, size, err := e.plan(f, prev, last)
	if err == nil {
		err = p.reserve(f, size)
	}
	if err != nil {
		return prev, err
	}
	release, err := e.load(m)
	if err != nil {
		return prev, err
	}
	reached := m.last()
	result := &future{start: time.Now(), request: raft.AppendEntriesRequest{Term: m.term, Entries: m.entries}}
	e.sending(f, m)
	done := func(a answer, err error) {
		e.appended(f, prev.index, reached.index, a)
		result.response, result.err = a.response(), err
		p.complete(result, size)
	}
	if err = send(p.conn, m, release, done); err != nil {
		release()
		done(answer{}, err)
	}
	return reached, err
}

// reserve waits for room in the window. After any error Raft closes the pipeline, so nothing is given back then.
func (p *pipeline) reserve(f *follower, size int) error {
	for {
		p.mu.Lock()
		broken, fits := p.broken, p.messages == 0 || p.messages < windowMessages && p.bytes+size <= windowBytes
		if fits {
			p.bytes, p.messages = p.bytes+size, p.messages+1
		}
		p.mu.Unlock()
		if broken {
			return errPipelineBroken
		}
		if fits {
			return nil
		}
		select {
		case <-p.room:
		case <-f.ctx.Done():
			return ErrNotLeading
		}
	}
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
func (*pipeline) Close() error { return nil }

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
