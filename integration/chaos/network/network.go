// Package network carries the connections between nodes through a relay that can cut them, in one direction or both.
//
// A node dials the relay and names itself and its peer. Sockets stay real, so buffers and deadlines act as they do
// in production. The relay owns two goroutines for each connection, and Close waits for them.
package network

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Link is one direction between two nodes, each named by its RPC address.
type Link struct{ From, To string }

// Break is how a link fails.
type Break int

// A BlackHole holds bytes back without a sign, and like TCP delivers them once it is mended. A Reset ends every
// connection between the two nodes.
const (
	BlackHole Break = iota
	Reset
)

// Long enough for two addresses.
const greetingSize = 128

type cut struct {
	how   Break
	links []Link
}

// Relay joins the nodes that it was given, and dials nothing else.
type Relay struct {
	listener net.Listener
	nodes    []string
	ctx      context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup

	mu      sync.Mutex
	cuts    []*cut
	changed chan struct{}
}

// Listen starts a relay on loopback.
func Listen(nodes []string) (*Relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &Relay{listener: listener, nodes: nodes, changed: make(chan struct{})}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			r.running.Go(func() { r.serve(conn.(*net.TCPConn)) })
		}
	})
	return r, nil
}

// Address is where nodes dial the relay.
func (r *Relay) Address() string { return r.listener.Addr().String() }

// Close ends every connection.
func (r *Relay) Close() {
	r.cancel()
	_ = r.listener.Close()
	r.running.Wait()
}

// Cut breaks links until mend is called. Cuts may overlap.
func (r *Relay) Cut(how Break, links ...Link) (mend func()) {
	c := &cut{how, links}
	r.update(func() { r.cuts = append(r.cuts, c) })
	return func() {
		r.update(func() { r.cuts = slices.DeleteFunc(r.cuts, func(other *cut) bool { return other == c }) })
	}
}

func (r *Relay) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	close(r.changed)
	r.changed = make(chan struct{})
}

func (r *Relay) broken(how Break, links ...Link) (_ bool, changed <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.cuts {
		if c.how == how && slices.ContainsFunc(links, func(l Link) bool { return slices.Contains(c.links, l) }) {
			return true, r.changed
		}
	}
	return false, r.changed
}

// await reports whether the links came to be broken, or whole, before ctx ended.
func (r *Relay) await(ctx context.Context, want bool, how Break, links ...Link) bool {
	for {
		broken, changed := r.broken(how, links...)
		if broken == want {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

func (r *Relay) serve(caller *net.TCPConn) {
	ctx, cancel := context.WithCancel(r.ctx)
	var carrying sync.WaitGroup
	defer carrying.Wait()
	defer cancel()
	context.AfterFunc(ctx, func() { _ = caller.Close() })

	var greeting [greetingSize]byte
	if _, err := io.ReadFull(caller, greeting[:]); err != nil {
		return
	}
	from, to, _ := strings.Cut(strings.TrimSpace(string(greeting[:])), " ")
	out, back := Link{from, to}, Link{to, from}
	if reset, _ := r.broken(Reset, out, back); reset || !slices.Contains(r.nodes, to) || !r.await(ctx, false, BlackHole, out) {
		return
	}
	callee, err := new(net.Dialer).DialContext(ctx, "tcp", to)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = callee.Close() })
	// This answer passes a black hole on the way back, so that requests go on arriving while their replies do not.
	if _, err := caller.Write([]byte{1}); err != nil {
		return
	}
	carrying.Go(func() { defer cancel(); r.carry(ctx, out, caller, callee) })
	carrying.Go(func() { defer cancel(); r.carry(ctx, back, callee, caller) })
	if r.await(ctx, true, Reset, out, back) {
		_ = caller.SetLinger(0)
		_ = callee.(*net.TCPConn).SetLinger(0)
	}
}

func (r *Relay) carry(ctx context.Context, link Link, from, to net.Conn) {
	buf := make([]byte, 64<<10)
	for {
		n, readErr := from.Read(buf)
		// A black hole hides the end of a connection too.
		if !r.await(ctx, false, BlackHole, link) {
			return
		}
		if _, err := to.Write(buf[:n]); err != nil || readErr != nil {
			return
		}
	}
}

// Dial connects through the relay at an address, as if straight to link.To.
func Dial(ctx context.Context, relay string, link Link) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", relay)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })
	if _, err = fmt.Fprintf(conn, "%-*s", greetingSize, link.From+" "+link.To); err == nil {
		_, err = io.ReadFull(conn, make([]byte, 1))
	}
	if !stop() {
		err = ctx.Err()
	} else if err != nil {
		err = syscall.ECONNREFUSED
	}
	if err != nil {
		_ = conn.Close()
		return nil, &net.OpError{Op: "dial " + link.To, Net: "tcp", Err: err}
	}
	return conn, nil
}
