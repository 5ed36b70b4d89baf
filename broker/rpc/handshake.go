package rpc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"shadowlog/internal/codec"
	"shadowlog/shadowindex"
)

var greetingFormat = codec.Format{Name: "handshake", Magic: "SLHI", Version: 1}

const (
	maxGreeting      = 4096
	handshakeTimeout = 2 * time.Second
)

// Levels are the protocol-and-format levels that a release speaks.
type Levels struct{ Oldest, Newest uint32 }

// Hello is who a node says it is.
type Hello struct {
	Levels Levels
	// Claim is the cluster's incarnation, or zero until the node is in one.
	Claim shadowindex.ID
	Node  int32
	// Disk identifies the data directory, and Run the process.
	Disk, Run shadowindex.ID
	// Address is where other nodes reach this one.
	Address string
}

// purpose is what a connection is for.
type purpose uint8

const (
	forLane purpose = iota
	forGreet
	forAsk
)

// greeting is the first thing that each end sends, the dialling one first.
type greeting struct {
	Hello
	purpose purpose
	refusal string
}

func (g greeting) encode() []byte {
	return greetingFormat.Encode(func(w *codec.Writer) {
		w.Uint(uint64(g.Levels.Oldest))
		w.Uint(uint64(g.Levels.Newest))
		g.Claim.Encode(w)
		w.Int(int64(g.Node))
		g.Disk.Encode(w)
		g.Run.Encode(w)
		w.Text(g.Address)
		w.Uint(uint64(g.purpose))
		w.Text(g.refusal)
	})
}

func readGreeting(source io.Reader) (g greeting, err error) {
	raw := make([]byte, maxGreeting)
	if _, err := io.ReadFull(source, raw[:codec.HeaderSize]); err != nil {
		return g, err
	}
	size, err := greetingFormat.Size(raw)
	if err != nil {
		return g, fmt.Errorf("the other end is not a Shadowlog node's RPC port: %w", err)
	}
	if size > maxGreeting {
		return g, fmt.Errorf("a handshake of %d bytes is over the limit of %d", size, maxGreeting)
	}
	if _, err := io.ReadFull(source, raw[codec.HeaderSize:size]); err != nil {
		return g, err
	}
	err = greetingFormat.Decode(raw[:size], func(r *codec.Reader) {
		g.Hello = Hello{
			Levels: Levels{r.Uint32(), r.Uint32()}, Claim: shadowindex.DecodeID(r), Node: r.Int32(),
			Disk: shadowindex.DecodeID(r), Run: shadowindex.DecodeID(r), Address: r.Text(),
		}
		why := r.Uint()
		r.Require(why <= uint64(forAsk))
		g.purpose, g.refusal = purpose(why), r.Text()
	})
	if errors.Is(err, codec.ErrNewer) {
		err = fmt.Errorf("%w: %w", ErrLevels, err)
	}
	return g, err
}

func checkLevels(a, b Hello) error {
	if max(a.Levels.Oldest, b.Levels.Oldest) <= min(a.Levels.Newest, b.Levels.Newest) {
		return nil
	}
	return fmt.Errorf("%w: node %d speaks %d to %d, and node %d speaks %d to %d; upgrade the older one", ErrLevels,
		a.Node, a.Levels.Oldest, a.Levels.Newest, b.Node, b.Levels.Oldest, b.Levels.Newest)
}

func checkClaims(a, b Hello) error {
	switch none := (shadowindex.ID{}); {
	case a.Claim == none:
		return fmt.Errorf("node %d is not in a cluster yet", a.Node)
	case b.Claim == none:
		return fmt.Errorf("node %d is not in a cluster yet", b.Node)
	case a.Claim != b.Claim:
		return fmt.Errorf("nodes %d and %d are in different clusters (%s and %s)", a.Node, b.Node, a.Claim, b.Claim)
	}
	return nil
}

// exchange runs one end of a handshake, and closes the socket if ctx ends first.
func exchange(ctx context.Context, socket net.Conn, talk func() error) error {
	keep := context.AfterFunc(ctx, func() { _ = socket.Close() })
	err := talk()
	if !keep() {
		return fmt.Errorf("no handshake: %w", context.Cause(ctx))
	}
	return err
}

// welcome answers a handshake. It returns no connection for a Greet.
func (n *Network) welcome(socket net.Conn) (*Conn, error) {
	ctx, cancel := context.WithTimeout(n.ctx, handshakeTimeout)
	defer cancel()
	var theirs greeting
	err := exchange(ctx, socket, func() (err error) {
		if theirs, err = readGreeting(socket); err != nil && !errors.Is(err, ErrLevels) {
			return err
		}
		ours := greeting{Hello: n.Self(), purpose: theirs.purpose}
		if err == nil {
			err = checkLevels(ours.Hello, theirs.Hello)
		}
		if err == nil {
			n.mu.Lock()
			err = n.admit(theirs.Hello, theirs.purpose)
			n.mu.Unlock()
		}
		if err != nil {
			ours.refusal = err.Error()
		}
		_, unsent := socket.Write(ours.encode())
		return errors.Join(err, unsent)
	})
	if err != nil || theirs.purpose == forGreet {
		return nil, err
	}
	return n.adopt(socket, theirs.Hello, theirs.purpose)
}

// shake dials address and trades greetings. The caller owns the socket unless there is an error.
func (n *Network) shake(ctx context.Context, address string, why purpose) (net.Conn, Hello, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	defer context.AfterFunc(n.ctx, cancel)()
	if n.ctx.Err() != nil {
		return nil, Hello{}, errClosed
	}
	socket, err := n.dial(ctx, address)
	if err != nil {
		return nil, Hello{}, err
	}
	ours, theirs := greeting{Hello: n.Self(), purpose: why}, greeting{}
	err = exchange(ctx, socket, func() (err error) {
		if _, err = socket.Write(ours.encode()); err == nil {
			theirs, err = readGreeting(socket)
		}
		if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
			err = fmt.Errorf("it hung up (%w), as a node does that has the --rpc-tls flags if this one lacks them", err)
		}
		return err
	})
	if err == nil {
		err = checkLevels(ours.Hello, theirs.Hello)
	}
	if err == nil && theirs.refusal != "" {
		err = fmt.Errorf("refused: %s", theirs.refusal)
	}
	if err != nil {
		_ = socket.Close()
		return nil, theirs.Hello, err
	}
	return socket, theirs.Hello, nil
}

// Greet returns the Hello of the node at address, whatever its Claim. With ErrLevels it returns what it could read.
func (n *Network) Greet(ctx context.Context, address string) (Hello, error) {
	socket, theirs, err := n.shake(ctx, address, forGreet)
	if err != nil {
		return theirs, fmt.Errorf("%w at %s: %w", ErrUnreachable, address, err)
	}
	_ = socket.Close()
	n.mu.Lock()
	defer n.mu.Unlock()
	return theirs, n.admit(theirs, forGreet)
}
