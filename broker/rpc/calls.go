package rpc

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"shadowlog/internal/buffer"
)

// A reply up to this size is copied out of its pooled buffer. A larger one takes the buffer with it.
const maxCopiedReply = 256 << 10

// Method names a kind of call. 1 to 31 belong to the Raft transport.
type Method uint8

// Handler answers a call, on its own goroutine. Its context ends when the caller gives up. The request is valid only
// until it returns, and the reply must not change afterwards. The text of an error reaches the caller.
type Handler func(ctx context.Context, from Hello, request []byte) ([]byte, error)

// Receiver gets other nodes' requests in the order of their connection, on its reader. It must not block.
type Receiver func(*Request)

type route struct {
	handler  Handler
	receiver Receiver
}

// Handle sets what answers a method.
func (n *Network) Handle(m Method, h Handler) { n.routes[m].Store(&route{handler: h}) }

// Receive is Handle for a method that needs order, or must not compete with handlers.
func (n *Network) Receive(m Method, r Receiver) { n.routes[m].Store(&route{receiver: r}) }

// Request is a call that waits for its Reply.
type Request struct {
	From *Hello
	// Body is valid until Reply.
	Body []byte

	conn   *Conn
	header header
	buf    *buffer.Buffer
}

// Reply may be called once, from any goroutine. It does not block.
func (r *Request) Reply(reply []byte, err error) {
	var f *frame
	// The reply may point into the request. A short one is copied, or a peer that does not read would pin large requests.
	if len(reply) <= buffer.Align && len(r.Body) > buffer.Align {
		reply = bytes.Clone(reply)
		r.buf.Release()
		r.buf = nil
	}
	if err == nil {
		f, err = newFrame(header{call: r.header.call, kind: kindReply}, r.buf.Release, reply)
	}
	if err != nil {
		text := err.Error()
		f, _ = newFrame(header{call: r.header.call, kind: kindError}, r.buf.Release, []byte(text[:min(len(text), MaxMessage)]))
	}
	r.conn.post(f)
}

func unknownMethod(m Method) error { return fmt.Errorf("the node does not answer method %d", m) }

func (c *Conn) serve(r *Request) {
	n := c.network
	switch route := n.routes[r.header.method].Load(); {
	case route == nil:
		r.Reply(nil, unknownMethod(r.header.method))
	case route.receiver != nil:
		route.receiver(r)
	case !n.handlers.take():
		r.Reply(nil, fmt.Errorf("the node is busy with %d other calls", maxHandlers))
	default:
		ctx, cancel := context.WithCancel(c.ctx)
		c.mu.Lock()
		c.serving[r.header.call] = cancel
		c.mu.Unlock()
		n.running.Go(func() {
			defer n.handlers.free()
			defer c.endServing(r.header.call)
			r.Reply(route.handler(ctx, c.remote, r.Body))
		})
	}
}

func (c *Conn) endServing(call uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cancel := c.serving[call]; cancel != nil {
		cancel()
		delete(c.serving, call)
	}
}

// Call sends a small request to a node, which may be this one, and waits for a small reply.
func (n *Network) Call(ctx context.Context, node int32, m Method, request []byte) ([]byte, error) {
	return n.call(ctx, node, Control, m, request)
}

// CallBulk is Call for messages that are large enough to delay others.
func (n *Network) CallBulk(ctx context.Context, node int32, m Method, request []byte) ([]byte, error) {
	return n.call(ctx, node, Bulk, m, request)
}

func (n *Network) call(ctx context.Context, node int32, lane Lane, m Method, request []byte) ([]byte, error) {
	if self := n.Self(); node == self.Node {
		return n.callSelf(ctx, self, m, request)
	}
	c, err := n.Connect(ctx, node, lane)
	if err != nil {
		return nil, err
	}
	return c.call(ctx, m, request)
}

func (n *Network) callSelf(ctx context.Context, self Hello, m Method, request []byte) ([]byte, error) {
	route := n.routes[m].Load()
	if route == nil || route.handler == nil {
		return nil, unknownMethod(m)
	}
	n.mu.Lock()
	if n.ctx.Err() != nil {
		n.mu.Unlock()
		return nil, fmt.Errorf("%w %d: %w", ErrUnreachable, self.Node, errClosed)
	}
	n.running.Add(1)
	n.mu.Unlock()
	defer n.running.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(n.ctx, cancel)()
	reply, err := route.handler(ctx, self, request)
	switch {
	case err == nil:
		return reply, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	}
	// Only the text, as from any other node: an ErrUnreachable that the handler met is not true of this call.
	return nil, errors.New(err.Error())
}

// Ask makes one call to whichever node of this cluster is at address. Neither end learns an address from it.
func (n *Network) Ask(ctx context.Context, address string, m Method, request []byte) ([]byte, error) {
	var c *Conn
	socket, theirs, err := n.shake(ctx, address, forAsk)
	if err == nil {
		c, err = n.adopt(socket, theirs, forAsk)
	}
	if err != nil {
		return nil, fmt.Errorf("%w at %s: %w", ErrUnreachable, address, err)
	}
	defer c.close(errors.New("the call is over"))
	return c.call(ctx, m, request)
}

func (c *Conn) call(ctx context.Context, m Method, request []byte) ([]byte, error) {
	if ctx.Err() != nil {
		return nil, fmt.Errorf("%w %d: %w", ErrUnreachable, c.remote.Node, context.Cause(ctx))
	}
	type outcome struct {
		reply *buffer.Buffer
		err   error
	}
	answered := make(chan outcome, 1)
	// The writer may still hold the request when ctx ends.
	own := buffer.Get(len(request))
	copy(own.B, request)
	call, err := c.start(m, [][]byte{own.B}, own.Release, func(reply *buffer.Buffer, err error) { answered <- outcome{reply, err} })
	if err != nil {
		own.Release()
		return nil, err
	}
	select {
	case o := <-answered:
		if o.err != nil {
			return nil, o.err
		}
		if len(o.reply.B) > maxCopiedReply {
			return o.reply.B, nil
		}
		defer o.reply.Release()
		return bytes.Clone(o.reply.B), nil
	case <-ctx.Done():
		if c.claim(call) != nil {
			c.signal(header{call: call, kind: kindCancel})
		}
		return nil, context.Cause(ctx)
	}
}
