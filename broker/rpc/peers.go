package rpc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"shadowlog/internal/wake"
)

// redialGap paces the dials to a node that is down.
const redialGap = 50 * time.Millisecond

// Lane is one of the connections to a peer. Messages on a lane arrive in the order in which they were sent.
type Lane uint8

const (
	// Control is for small messages that must not wait.
	Control Lane = iota
	// Bulk is for large ones that can.
	Bulk
	firstData
	dataLanes = 4
)

// DataLane spreads streams over a few connections, so that one reader does not limit them all.
func DataLane(stream uint32) Lane { return firstData + Lane(stream%dataLanes) }

// peer is an entry in the address book. Network.mu guards it.
type peer struct {
	// known comes from the last handshake, and hint from Suggest.
	known Hello
	hint  string
	// knownFailed puts the hint first.
	knownFailed bool
	lanes       [firstData + dataLanes]link
}

type link struct {
	conn     *Conn
	dialling *attempt
	failedAt time.Time
}

// attempt is a dial, shared by all who wait for it.
type attempt struct {
	done chan struct{}
	conn *Conn
	err  error
	// restart gives up on the current address, when there is news of the peer.
	restart context.CancelFunc
}

func (n *Network) peer(node int32) *peer {
	if n.peers[node] == nil {
		n.peers[node] = &peer{}
	}
	return n.peers[node]
}

// addresses lists where to dial, best first.
func (p *peer) addresses() []string {
	list := slices.Compact([]string{p.known.Address, p.hint})
	if p.knownFailed {
		slices.Reverse(list)
	}
	return slices.DeleteFunc(list, func(address string) bool { return address == "" })
}

func (p *peer) restartDials() {
	for _, l := range p.lanes {
		if l.dialling != nil && l.dialling.restart != nil {
			l.dialling.restart()
		}
	}
}

// Suggest gives an address to try for a node. One learnt from a handshake wins while it works.
func (n *Network) Suggest(node int32, address string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.peer(node).hint = address
}

// admit decides whether a handshake may go on, and learns from it. It needs mu.
func (n *Network) admit(theirs Hello, why purpose) error {
	err := checkClaims(n.self, theirs)
	if err == nil && why != forAsk {
		err = n.learn(theirs)
	}
	if why == forGreet {
		return nil
	}
	return err
}

func (n *Network) learn(theirs Hello) error {
	if theirs.Node == n.self.Node {
		return fmt.Errorf("both ends are node %d", theirs.Node)
	}
	p := n.peer(theirs.Node)
	if p.known != theirs {
		var older []*Conn
		for c := range n.conns {
			if c.purpose != forLane || c.remote.Node != theirs.Node || c.Err() != nil {
				continue
			}
			if c.remote.Disk != theirs.Disk {
				return fmt.Errorf("node %d is already running at %s, with another data directory", theirs.Node, c.remote.Address)
			}
			if c.remote.Run != theirs.Run {
				older = append(older, c)
			}
		}
		// A machine that lost power closed nothing, and waiting for the silence to show would take seconds.
		for _, c := range older {
			c.close(errors.New("the node has restarted"))
		}
		p.restartDials()
	}
	p.known, p.knownFailed = theirs, false
	return nil
}

// adopt starts a connection whose handshake is over.
func (n *Network) adopt(socket net.Conn, theirs Hello, why purpose) (*Conn, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	err := errClosed
	if n.ctx.Err() == nil {
		err = n.admit(theirs, why)
	}
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	c := newConn(n, socket, theirs, why)
	n.conns[c] = struct{}{}
	n.running.Go(c.write)
	n.running.Go(func() {
		c.read()
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.conns, c)
	})
	return c, nil
}

// Connected returns a lane's connection. If there is none, it starts a dial and returns nil.
func (n *Network) Connected(node int32, lane Lane) *Conn {
	c, _ := n.link(node, lane)
	return c
}

// Connect returns a lane's connection, after one dial if need be. Its errors are ErrUnreachable.
func (n *Network) Connect(ctx context.Context, node int32, lane Lane) (*Conn, error) {
	c, dial := n.link(node, lane)
	if c != nil {
		return c, nil
	}
	err := errClosed
	if dial != nil {
		select {
		case <-dial.done:
			if err = dial.err; err == nil {
				return dial.conn, nil
			}
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	return nil, fmt.Errorf("%w %d: %w", ErrUnreachable, node, err)
}

// link returns a live connection or a dial, or neither once the network is closed.
func (n *Network) link(node int32, lane Lane) (*Conn, *attempt) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil {
		return nil, nil
	}
	p := n.peer(node)
	l := &p.lanes[lane]
	if l.conn != nil && l.conn.Err() == nil {
		return l.conn, nil
	}
	if l.dialling == nil {
		dial, pause := &attempt{done: make(chan struct{})}, redialGap-time.Since(l.failedAt)
		l.dialling = dial
		n.running.Go(func() {
			defer close(dial.done)
			dial.conn, dial.err = n.reach(node, p, dial, pause)
			n.mu.Lock()
			defer n.mu.Unlock()
			if l.conn, l.dialling = dial.conn, nil; dial.err != nil {
				l.failedAt = time.Now()
			}
		})
	}
	return nil, l.dialling
}

func (n *Network) reach(node int32, p *peer, dial *attempt, pause time.Duration) (*Conn, error) {
	for ; ; pause = redialGap {
		if pause > 0 && !wake.Sleep(n.ctx, pause) {
			return nil, errClosed
		}
		ctx, cancel := context.WithCancel(n.ctx)
		n.mu.Lock()
		dial.restart = cancel
		addresses := p.addresses()
		n.mu.Unlock()
		c, err := n.dialAny(ctx, node, p, addresses)
		restarted := ctx.Err() != nil
		if cancel(); err == nil || !restarted {
			return c, err
		}
	}
}

func (n *Network) dialAny(ctx context.Context, node int32, p *peer, addresses []string) (_ *Conn, failures error) {
	if len(addresses) == 0 {
		return nil, errors.New("its address is not known")
	}
	for _, address := range addresses {
		c, err := n.dialNode(ctx, node, address)
		if err == nil {
			return c, nil
		}
		failures = errors.Join(failures, fmt.Errorf("%s: %w", address, err))
		n.mu.Lock()
		p.knownFailed = p.knownFailed || address == p.known.Address && ctx.Err() == nil
		n.mu.Unlock()
	}
	return nil, failures
}

func (n *Network) dialNode(ctx context.Context, node int32, address string) (*Conn, error) {
	socket, theirs, err := n.shake(ctx, address, forLane)
	if err != nil {
		return nil, err
	}
	if theirs.Node != node {
		_ = socket.Close()
		return nil, fmt.Errorf("node %d answered", theirs.Node)
	}
	return n.adopt(socket, theirs, forLane)
}
