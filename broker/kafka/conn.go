package kafka

import (
	"bufio"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"
)

const (
	// Clients keep five requests in flight when they are idempotent, and seldom many more when they are not.
	maxPipelined = 64
	idleTimeout  = 10 * time.Minute
	// A frame that has begun, in either direction, must end within transferTimeout.
	transferTimeout = 60 * time.Second
	closeTimeout    = 2 * time.Second
	readBufferSize  = 16 << 10
	// A reply of which nothing is read for stallTimeout has stalled.
	stallTimeout = time.Second
	// StalledMemory is what all stalled replies together may hold, since every other consumer needs that memory.
	StalledMemory = 2 * maxFetchBytes
)

// reply is a response's frame, in pieces. With no pieces nothing is sent.
type reply struct {
	pieces net.Buffers
	// held is the bytes of records that release gives back to the reader.
	held    int
	release func()
}

// pending is a request whose reply is still to come. An error from finish closes the connection.
type pending struct {
	api    *api
	began  time.Time
	finish func() (reply, error)
	// finished is closed after finish, for a request that later ones must not overtake.
	finished chan struct{}
}

type conn struct {
	*Server
	socket net.Conn
	reader *bufio.Reader
}

type listenerKey struct{}

// listenerOf takes a request's context, and returns the name of the listener that it came in on.
func listenerOf(ctx context.Context) string { return ctx.Value(listenerKey{}).(*Listener).Name }

func (s *Server) serve(socket net.Conn, listener *Listener) {
	c := &conn{s, socket, bufio.NewReaderSize(socket, readBufferSize)}
	// ctx ends when no more requests will come, which cuts long polls short.
	ctx, cancel := context.WithCancel(context.WithValue(s.ctx, listenerKey{}, listener))
	queue, written := make(chan pending, maxPipelined), make(chan struct{})
	var helpers sync.WaitGroup
	helpers.Go(func() {
		defer close(written)
		c.writeReplies(queue, cancel)
	})
	helpers.Go(func() {
		// A deadline could be overwritten by the loops' own, so the socket is shut instead.
		<-ctx.Done()
		if tcp, ok := socket.(*net.TCPConn); ok {
			_ = tcp.CloseRead()
		}
		select {
		case <-written:
		case <-time.After(closeTimeout):
		}
		_ = socket.Close()
	})
	c.explain(c.readRequests(ctx, queue))
	cancel()
	close(queue)
	helpers.Wait()
}

// explain logs why a connection is closed, unless the network or the client did it.
func (c *conn) explain(err error) {
	var network net.Error
	if err != nil && !errors.As(err, &network) && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) &&
		!errors.Is(err, context.Canceled) {
		c.complain("closing a connection", slog.Any("client", c.socket.RemoteAddr()), slog.Any("error", err))
	}
}

func (c *conn) readRequests(ctx context.Context, queue chan<- pending) error {
	var previous chan struct{}
	for ctx.Err() == nil {
		req, err := c.readRequest()
		if err != nil {
			return err
		}
		if req.peer = c.socket.RemoteAddr(); previous != nil {
			<-previous
		}
		p := pending{api: req.api, began: time.Now()}
		if p.finish, err = req.api.start(ctx, req); err != nil {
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

// writeReplies finishes every request even after a failure, since each holds memory until then.
func (c *conn) writeReplies(queue <-chan pending, hangUp func()) {
	var failed error
	for p := range queue {
		r, err := p.finish()
		if p.finished != nil {
			close(p.finished)
		}
		p.api.seconds.Observe(time.Since(p.began).Seconds())
		if err == nil && failed == nil && len(r.pieces) > 0 {
			err = c.write(&r)
		}
		if r.release != nil {
			r.release()
		}
		if err != nil && failed == nil {
			failed = err
			c.explain(err)
			hangUp()
		}
	}
}

func (c *conn) write(r *reply) error {
	deadline := time.Now().Add(transferTimeout)
	for r.held > 0 && time.Until(deadline) > stallTimeout {
		_ = c.socket.SetWriteDeadline(time.Now().Add(stallTimeout))
		n, err := r.pieces.WriteTo(c.socket)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if n == 0 {
			weight := int64(min(r.held, StalledMemory))
			if !c.stalled.TryAcquire(weight) {
				return errors.New("the client does not read its Fetch reply, and other consumers need the memory")
			}
			defer c.stalled.Release(weight)
			break
		}
	}
	_ = c.socket.SetWriteDeadline(deadline)
	_, err := r.pieces.WriteTo(c.socket)
	return err
}
