// Package rpc carries calls between the nodes of one cluster over TCP.
//
// A node dials one connection to each peer for each lane, and only its own calls travel on it. Reading never waits
// for a handler, so a slow one holds up no other message. Both ends ping, and close a connection that falls silent.
// Calls pass only between nodes with the same non-zero Claim. Nothing is retried.
//
// A Network owns a goroutine that accepts, one that watches for silence, one for each dial and each running handler,
// and a reader and a writer for each connection. Close waits for them all.
package rpc

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"shadowlog/broker/limit"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
)

const (
	// MaxInbound is the most connections from other nodes, each of which makes six.
	MaxInbound  = 1024
	maxHandlers = 4096
	acceptRetry = 50 * time.Millisecond
	// Silence is counted in ticks, not by the clock, so that a pause of this process is not blamed on its peers.
	watchEvery     = 750 * time.Millisecond
	maxSilentTicks = 4
)

var (
	// ErrUnreachable means that the request was certainly never sent.
	ErrUnreachable = errors.New("cannot reach the node")
	// ErrLevels means that two releases are too far apart to talk.
	ErrLevels = errors.New("the nodes have no protocol level in common")

	errClosed = errors.New("this node is stopping")
)

// Dialer opens a connection.
type Dialer func(ctx context.Context, address string) (net.Conn, error)

// DialTCP is the usual Dialer.
func DialTCP(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

// Options configure a Network.
type Options struct {
	Self Hello
	// Dial is TCP if nil.
	Dial   Dialer
	Logger *slog.Logger
}

// Network is this node's end of all calls.
type Network struct {
	dial     Dialer
	logger   *slog.Logger
	listener net.Listener

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	routes   [1 << 8]atomic.Pointer[route]
	inbound  *limit.Gate
	handlers slots

	mu    sync.Mutex
	self  Hello
	peers map[int32]*peer
	conns map[*Conn]struct{}
}

// slots bounds how many of something there are.
type slots chan struct{}

func (s slots) take() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s slots) free() { <-s }

// Serve answers calls on listener, which it owns from now on.
func Serve(listener net.Listener, opts Options) *Network {
	n := &Network{
		dial: opts.Dial, logger: opts.Logger, listener: listener, self: opts.Self,
		inbound: limit.NewGate(MaxInbound), handlers: make(slots, maxHandlers),
		peers: map[int32]*peer{}, conns: map[*Conn]struct{}{},
	}
	if n.dial == nil {
		n.dial = DialTCP
	}
	if n.logger == nil {
		n.logger = slog.New(slog.DiscardHandler)
	}
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.running.Go(n.accept)
	n.running.Go(n.watch)
	return n
}

// Close fails the calls under way, and waits for handlers to return.
func (n *Network) Close() {
	n.mu.Lock()
	n.stop()
	for c := range n.conns {
		c.close(errClosed)
	}
	n.mu.Unlock()
	_ = n.listener.Close()
	n.running.Wait()
}

// Self is what this node says in a handshake.
func (n *Network) Self() Hello {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.self
}

// SetClaim names the cluster that this node is in. Connections made under another claim end.
func (n *Network) SetClaim(claim shadowindex.ID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.self.Claim = claim
	for c := range n.conns {
		if c.remote.Claim != claim {
			c.close(errors.New("this node has changed clusters"))
		}
	}
}

func (n *Network) accept() {
	for {
		socket, err := n.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			if !wake.Sleep(n.ctx, acceptRetry) {
				return
			}
		default:
			if ticket := n.inbound.Enter(func() { _ = socket.Close() }); ticket != nil {
				n.running.Go(func() { n.attend(socket, ticket) })
			} else {
				_ = socket.Close()
			}
		}
	}
}

func (n *Network) attend(socket net.Conn, ticket *limit.Ticket) {
	defer ticket.Leave()
	c, err := n.welcome(socket)
	if err != nil {
		n.logger.Debug("refused a connection", "from", socket.RemoteAddr(), "error", err)
	}
	if c == nil {
		_ = socket.Close()
		return
	}
	ticket.Keep(true)
	<-c.ctx.Done()
}

func (n *Network) watch() {
	for {
		select {
		case <-wake.Tick(watchEvery):
		case <-n.ctx.Done():
			return
		}
		n.mu.Lock()
		for c := range n.conns {
			c.tick()
		}
		n.mu.Unlock()
	}
}
