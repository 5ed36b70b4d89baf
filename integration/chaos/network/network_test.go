package network

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"
)

const (
	silence  = 50 * time.Millisecond
	patience = 10 * time.Second
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func connect(t *testing.T) (r *Relay, link Link, caller, callee net.Conn) {
	listener := listen(t)
	link = Link{"caller", listener.Addr().String()}
	r, err := Listen([]string{link.To})
	must(t, err)
	t.Cleanup(r.Close)
	caller, err = Dial(t.Context(), r.Address(), link)
	must(t, err)
	callee, err = listener.Accept()
	must(t, err)
	t.Cleanup(func() { _, _ = caller.Close(), callee.Close() })
	return r, link, caller, callee
}

func receive(from net.Conn, wait time.Duration) error {
	_ = from.SetReadDeadline(time.Now().Add(wait))
	_, err := io.ReadFull(from, make([]byte, 1))
	return err
}

func send(t *testing.T, to net.Conn) {
	_, err := to.Write([]byte{0})
	must(t, err)
}

func TestBlackHoleHoldsOneDirectionUntilEveryCutIsMended(t *testing.T) {
	r, link, caller, callee := connect(t)
	mend, mendOther := r.Cut(BlackHole, link), r.Cut(BlackHole, link)
	send(t, caller)
	send(t, callee)
	must(t, receive(caller, patience))
	mendOther()
	if err := receive(callee, silence); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("reading behind a black hole gave %v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), silence)
	defer cancel()
	if _, err := Dial(ctx, r.Address(), link); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("dialing into a black hole gave %v", err)
	}
	mend()
	must(t, receive(callee, patience))
}

func TestResetEndsConnectionsAndRefusesNewOnes(t *testing.T) {
	r, link, caller, _ := connect(t)
	mend := r.Cut(Reset, Link{link.To, link.From})
	if err := receive(caller, patience); !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("reading gave %v", err)
	}
	if _, err := Dial(t.Context(), r.Address(), link); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Fatalf("dialing gave %v", err)
	}
	mend()
	conn, err := Dial(t.Context(), r.Address(), link)
	must(t, err)
	must(t, conn.Close())
}

func TestRelayDialsOnlyItsNodes(t *testing.T) {
	r, _, _, _ := connect(t)
	if _, err := Dial(t.Context(), r.Address(), Link{"caller", listen(t).Addr().String()}); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Fatalf("dialing gave %v", err)
	}
}
