package kafka

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"shadowlog/broker/auth"
	"shadowlog/broker/limit"
	"shadowlog/internal/buffer"
	"shadowlog/internal/wake"
)

const (
	// Clients keep five requests in flight when they are idempotent, and seldom many more when they are not.
	maxPipelined = 64
	// A frame that has begun, in either direction, must end within transferTimeout.
	transferTimeout = 60 * time.Second
	closeTimeout    = 2 * time.Second
	readBufferSize  = 8 << 10

	// While memory is short, a client must move a step of its frame within clientPatience, and a request that waits
	// for anything else gets handlerPatience.
	transferStep    = 1 << 20
	clientPatience  = 500 * time.Millisecond
	handlerPatience = 5 * time.Second

	// ConnectionMemory is about what an idle connection costs.
	ConnectionMemory = 32<<10 + limit.Allowance/2
	// TLSMemory is what TLS adds.
	TLSMemory = 48 << 10
)

// reply is a response's frame, in pieces. With no pieces nothing is sent.
type reply struct {
	pieces  net.Buffers
	size    int
	release func()
	// last closes the connection once it is sent.
	last bool
}

// pending is a request whose reply is still to come. An error from finish closes the connection.
type pending struct {
	req    *request
	began  time.Time
	finish func() (reply, error)
	// finished is closed after finish, for a request that later ones must not overtake.
	finished chan struct{}
}

type conn struct {
	*Server
	listener *Listener
	socket   net.Conn
	reader   *bufio.Reader
	memory   *limit.Party
	ticket   *limit.Ticket
	login
	// serving is the last request to start. Only that one's handler can be running.
	serving *request
	// mutedUntil is when a throttle ends, in Unix nanoseconds.
	mutedUntil atomic.Int64
}

type connKey struct{}

// connOf takes a request's context, and returns the connection that it came in on.
func connOf(ctx context.Context) *conn { return ctx.Value(connKey{}).(*conn) }

func listenerOf(ctx context.Context) string { return connOf(ctx).listener.Name }

// serve's context ends when no more requests will come, which cuts long polls short.
func (s *Server) serve(ctx context.Context, cancel func(), c *conn) {
	raw := c.socket
	ctx = context.WithValue(ctx, connKey{}, c)
	if err := c.greet(ctx); err != nil {
		c.explain(err)
		return
	}
	c.reader = bufio.NewReaderSize(c.socket, readBufferSize)
	c.memory = s.Memory.Join(func() {
		s.metrics.dropped.WithLabelValues(droppedForMemory).Inc()
		s.complain("closing a connection that holds memory and does not use it, since others need that", slog.Any("client", raw.RemoteAddr()))
		cancel()
		if tcp, ok := raw.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0) // or the kernel would keep what is unsent
		}
		_ = raw.Close()
	})
	defer c.memory.Leave()
	queue, written, closed := make(chan pending, maxPipelined), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(written)
		c.writeReplies(queue, cancel)
	}()
	// A deadline could be overwritten by the loops' own, so the socket is shut instead.
	context.AfterFunc(ctx, func() {
		defer close(closed)
		if tcp, ok := raw.(*net.TCPConn); ok {
			_ = tcp.CloseRead()
		}
		select {
		case <-written:
		case <-time.After(closeTimeout):
		}
		_ = raw.Close()
	})
	c.explain(c.readRequests(ctx, queue))
	cancel()
	close(queue)
	<-written
	<-closed
}

// greet shakes hands if the listener has TLS, and finds out what can be known of the client before it speaks.
func (c *conn) greet(ctx context.Context) error {
	c.loginBy, c.session.Host = time.Now().Add(loginTimeout), auth.HostOf(c.socket.RemoteAddr().String())
	if c.listener.TLS == nil {
		return c.identify(nil)
	}
	secured := tls.Server(c.socket, c.listener.TLS)
	_ = secured.SetDeadline(c.loginBy)
	if err := secured.HandshakeContext(ctx); err != nil {
		return c.tlsFailure(err)
	}
	c.socket = secured
	return c.identify(new(secured.ConnectionState()))
}

// explain logs why a connection is closed, unless the network or the client did it.
func (c *conn) explain(err error) {
	if err != nil && !isHangUp(err) {
		c.complain("closing a connection", slog.Any("client", c.socket.RemoteAddr()), slog.Any("error", err))
	}
}

func isHangUp(err error) bool {
	_, network := errors.AsType[net.Error](err)
	return network || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, context.Canceled)
}

func (c *conn) readRequests(ctx context.Context, queue chan<- pending) error {
	var previous chan struct{}
	for c.awaitUnmuted(ctx); ctx.Err() == nil && !c.rejected; c.awaitUnmuted(ctx) {
		req, err := c.readRequest(ctx)
		if err != nil {
			return err
		}
		if previous != nil {
			c.memory.Await(limit.Reading, handlerPatience)
			<-previous
			c.awaitUnmuted(ctx)
		}
		c.memory.Resume(limit.Reading)
		p := pending{req: req, began: time.Now()}
		if c.serving, err = req, c.checkSession(req.api); err != nil {
			req.frame.Release()
		} else {
			p.finish, err = req.api.start(ctx, req)
		}
		if err != nil {
			req.hold(0)
			return err
		}
		if !req.pipelined {
			p.finished = make(chan struct{})
		}
		previous = p.finished
		queue <- p
	}
	return nil
}

// mute reads nothing for a while, as Kafka does, so that a throttle holds for a client that ignores it.
func (c *conn) mute(quota string, throttle time.Duration) (millis int32) {
	if throttle > 0 {
		c.metrics.throttled.WithLabelValues(quota).Add(throttle.Seconds())
		c.mutedUntil.Store(time.Now().Add(throttle).UnixNano())
	}
	return int32(throttle.Milliseconds())
}

func (c *conn) awaitUnmuted(ctx context.Context) {
	if until := c.mutedUntil.Swap(0); until != 0 {
		wake.Sleep(ctx, time.Until(time.Unix(0, until)))
	}
}

// writeReplies finishes every request even after a failure, since each holds memory until then.
func (c *conn) writeReplies(queue <-chan pending, hangUp func()) {
	failed := false
	for p := range queue {
		r, err := p.finish()
		if p.finished != nil {
			close(p.finished)
		}
		p.req.api.seconds.Observe(time.Since(p.began).Seconds())
		if p.req.hold(int64(r.size)); err == nil && !failed && len(r.pieces) > 0 {
			err = c.write(r.pieces)
		}
		if r.release != nil {
			r.release()
		}
		p.req.hold(0)
		if c.memory.Resume(limit.Answering); (err != nil || r.last) && !failed {
			failed = true
			c.explain(err)
			hangUp()
		}
	}
}

// write goes in steps, so that a client that reads is told from one that does not.
func (c *conn) write(pieces net.Buffers) error {
	_ = c.socket.SetWriteDeadline(time.Now().Add(transferTimeout))
	for len(pieces) > 0 {
		count, room := 0, transferStep
		for ; count < len(pieces) && len(pieces[count]) <= room; count++ {
			room -= len(pieces[count])
		}
		step, rest := pieces[:count], pieces[count:]
		if len(rest) > 0 {
			step, rest[0] = append(step[:count:count], rest[0][:room]), rest[0][room:]
		}
		c.memory.Await(limit.Answering, clientPatience)
		if err := buffer.Send(c.socket, step); err != nil {
			return err
		}
		pieces = rest
	}
	return nil
}

// tlsFailure explains a handshake that failed, and audits one that did for its certificate.
func (c *conn) tlsFailure(err error) error {
	if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
		return fmt.Errorf("listener %q has TLS, and the client does not", c.listener.Name)
	}
	if isHangUp(err) {
		return err
	}
	return c.fail("TLS", auth.Refuse(err.Error()))
}
