package rpc

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"shadowlog/internal/buffer"
	"shadowlog/internal/codec"
	"shadowlog/internal/wake"
)

const (
	maxPending = 4096
	// Room for each pending call, its cancellation and a ping. Only a peer that does not read can fill it.
	maxQueued  = 4 * maxPending
	readBuffer = 32 << 10
)

// Conn is one connection. Once it fails it stays failed, so what is sent on it arrives in order with no gap.
type Conn struct {
	network *Network
	socket  net.Conn
	remote  Hello
	purpose purpose

	ctx    context.Context
	cancel context.CancelCauseFunc
	queued wake.Bell
	calls  atomic.Uint64

	// heard and spoke are cleared at each tick, which alone uses silentTicks.
	heard, spoke atomic.Bool
	silentTicks  int

	mu      sync.Mutex
	queue   []*frame
	pending map[uint64]completion
	serving map[uint64]context.CancelFunc
}

// completion gets a reply, which it must release, or an error.
type completion func(reply *buffer.Buffer, err error)

func newConn(n *Network, socket net.Conn, remote Hello, why purpose) *Conn {
	c := &Conn{
		network: n, socket: socket, remote: remote, purpose: why, queued: wake.NewBell(),
		pending: map[uint64]completion{}, serving: map[uint64]context.CancelFunc{},
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c
}

// Err is nil until the connection fails.
func (c *Conn) Err() error {
	if c.ctx.Err() == nil {
		return nil
	}
	return context.Cause(c.ctx)
}

func (c *Conn) close(cause error) {
	c.cancel(fmt.Errorf("lost the connection to node %d: %w", c.remote.Node, cause))
	_ = c.socket.Close()
}

// Send queues a request made of parts, without copying or waiting. Unless it returns an error, it calls written
// (if not nil) when parts are free again, and done with the outcome. Neither may block, and the reply is valid only
// during the call.
func (c *Conn) Send(m Method, parts [][]byte, written func(), done func(reply []byte, err error)) error {
	_, err := c.start(m, parts, written, func(reply *buffer.Buffer, err error) {
		if err != nil {
			done(nil, err)
			return
		}
		done(reply.B, nil)
		reply.Release()
	})
	return err
}

func (c *Conn) start(m Method, parts [][]byte, written func(), done completion) (call uint64, _ error) {
	call = c.calls.Add(1)
	f, err := newFrame(header{call, kindRequest, m}, written, parts...)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && len(c.pending) >= maxPending {
		err = fmt.Errorf("%d calls are waiting for it already", maxPending)
	}
	if err == nil {
		err = c.enqueue(f)
	}
	if err != nil {
		return 0, fmt.Errorf("%w %d: %w", ErrUnreachable, c.remote.Node, err)
	}
	c.pending[call] = done
	return call, nil
}

// enqueue needs mu.
func (c *Conn) enqueue(f *frame) error {
	if len(c.queue) >= maxQueued {
		c.close(errors.New("it does not read"))
	}
	if err := c.Err(); err != nil {
		return err
	}
	c.queue = append(c.queue, f)
	c.queued.Ring()
	return nil
}

// post sends a frame that gets no answer.
func (c *Conn) post(f *frame) {
	c.mu.Lock()
	err := c.enqueue(f)
	c.mu.Unlock()
	if err != nil {
		f.release()
	}
}

func (c *Conn) signal(h header) {
	f, _ := newFrame(h, nil) // an empty frame always fits
	c.post(f)
}

func (c *Conn) claim(call uint64) completion {
	c.mu.Lock()
	defer c.mu.Unlock()
	done := c.pending[call]
	delete(c.pending, call)
	return done
}

func (c *Conn) tick() {
	if c.silentTicks++; c.heard.Swap(false) {
		c.silentTicks = 0
	}
	if c.silentTicks >= maxSilentTicks {
		c.close(fmt.Errorf("it has been silent for %s", maxSilentTicks*watchEvery))
	} else if !c.spoke.Swap(false) {
		c.signal(header{kind: kindPing})
	}
}

// write sends all that is queued with one system call.
func (c *Conn) write() {
	var batch []*frame
	var vector [][]byte
	for open := true; open; {
		select {
		case <-c.queued:
		case <-c.ctx.Done():
			open = false
		}
		c.mu.Lock()
		batch, c.queue = c.queue, batch[:0]
		c.mu.Unlock()
		vector = vector[:0]
		for _, f := range batch {
			vector = append(append(vector, f.head[:]), f.parts...)
		}
		if open && len(batch) > 0 {
			if err := buffer.Send(c.socket, vector); err != nil {
				c.close(err)
			}
			c.spoke.Store(true)
		}
		for _, f := range batch {
			f.release()
		}
		clear(batch)
		clear(vector)
	}
}

// hearing notes any progress, so that a large frame on a slow link does not pass for silence.
type hearing struct{ *Conn }

func (h hearing) Read(p []byte) (int, error) {
	n, err := h.socket.Read(p)
	h.heard.Store(true)
	return n, err
}

func (c *Conn) read() {
	frames := frameReader{source: bufio.NewReaderSize(hearing{c}, readBuffer)}
	for c.Err() == nil {
		h, body, err := frames.next()
		if errors.Is(err, codec.ErrDamaged) {
			c.network.logger.Warn("closing a connection that carried bad bytes", "node", c.remote.Node, "error", err)
		}
		if err != nil {
			c.close(err)
			break
		}
		c.dispatch(h, body)
	}
	c.mu.Lock()
	pending := c.pending
	c.pending = nil
	c.mu.Unlock()
	for _, done := range pending {
		done(nil, c.Err())
	}
}

func (c *Conn) dispatch(h header, body *buffer.Buffer) {
	switch h.kind {
	case kindRequest:
		c.serve(&Request{From: &c.remote, Body: body.B, conn: c, header: h, buf: body})
		return
	case kindReply:
		if done := c.claim(h.call); done != nil {
			done(body, nil)
			return
		}
	case kindError:
		if done := c.claim(h.call); done != nil {
			done(nil, errors.New(string(body.B)))
		}
	case kindCancel:
		c.endServing(h.call)
	}
	body.Release()
}
