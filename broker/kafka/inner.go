package kafka

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"

	"shadowlog/broker/access"
	"shadowlog/broker/auth"
	"shadowlog/broker/cluster"
)

var innerListener = Listener{Name: cluster.InnerListener}

// Answer serves one frame for a caller that a node has identified, with the same rights, quotas and limits as on a
// connection. The reply is empty if the request has none.
func (s *Server) Answer(ctx context.Context, caller access.Caller, frame []byte) ([]byte, error) {
	if len(frame) < framePrefix || int(binary.BigEndian.Uint32(frame)) != len(frame)-4 {
		return nil, errors.New("the request is not one whole frame")
	}
	s.answering.RLock()
	defer s.answering.RUnlock()
	if s.ctx.Err() != nil {
		return nil, errors.New("the node is stopping")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	socket := &exchange{Reader: bytes.NewReader(frame), client: caller.Host}
	c := &conn{
		Server: s, listener: &innerListener, socket: socket, reader: bufio.NewReaderSize(socket, framePrefix), memory: s.Memory.Join(cancel),
		login: login{session: auth.Session{Caller: caller}, known: true, kept: true},
	}
	defer c.memory.Leave()
	ctx = context.WithValue(ctx, connKey{}, c)
	queue, failed := make(chan pending, 1), false
	// This also waits out a produce's throttle. A fetch that is over its quota gets no records.
	err := c.readRequests(ctx, queue)
	close(queue)
	read := len(queue) > 0
	c.writeReplies(queue, func() { failed = true })
	if !read || failed {
		return nil, cmp.Or(err, errors.New("the request was not answered"))
	}
	return socket.reply.Bytes(), nil
}

// exchange stands in for the socket of a connection that has one request.
type exchange struct {
	io.Reader
	reply  bytes.Buffer
	client netip.Addr
}

// Write makes room for the whole reply once it has its size, since a fetch comes in many pieces.
func (e *exchange) Write(p []byte) (int, error) {
	if e.reply.Len() == 0 && len(p) >= 4 {
		e.reply.Grow(4 + int(binary.BigEndian.Uint32(p)))
	}
	return e.reply.Write(p)
}

func (e *exchange) RemoteAddr() net.Addr           { return &net.IPAddr{IP: e.client.AsSlice()} }
func (*exchange) LocalAddr() net.Addr              { return &net.IPAddr{} }
func (*exchange) Close() error                     { return nil }
func (*exchange) SetDeadline(time.Time) error      { return nil }
func (*exchange) SetReadDeadline(time.Time) error  { return nil }
func (*exchange) SetWriteDeadline(time.Time) error { return nil }
