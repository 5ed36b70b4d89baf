package admin

import (
	"crypto/tls"
	"net"
	"net/http"

	"shadowlog/broker/limit"
)

// gatedListener makes room for a new connection by closing an old one that is not serving a known client.
type gatedListener struct {
	net.Listener
	gate *limit.Gate
}

type gatedConn struct {
	net.Conn
	ticket *limit.Ticket
}

func (l gatedListener) Accept() (net.Conn, error) {
	for {
		socket, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if ticket := l.gate.Enter(func() { _ = socket.Close() }); ticket != nil {
			return gatedConn{socket, ticket}, nil
		}
		_ = socket.Close()
	}
}

func (c gatedConn) Close() error {
	c.ticket.Leave()
	return c.Conn.Close()
}

type socketKey struct{}

func ticketOf(r *http.Request) *limit.Ticket {
	socket := r.Context().Value(socketKey{})
	if secured, ok := socket.(*tls.Conn); ok {
		socket = secured.NetConn()
	}
	return socket.(gatedConn).ticket
}
