package rpc

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"shadowlog/shadowindex"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	echo Method = 32 + iota
	who
	other
)

var testClaim = shadowindex.ID{1}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func serve(t *testing.T, node int32, adjust ...func(*Options)) *Network {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	opts := Options{Self: Hello{
		Levels: Levels{1, 2}, Claim: testClaim, Node: node, Disk: shadowindex.ID{byte(node)}, Run: shadowindex.NewID(),
		Address: listener.Addr().String(),
	}}
	for _, f := range adjust {
		f(&opts)
	}
	n := Serve(listener, opts)
	t.Cleanup(n.Close)
	n.Handle(echo, func(_ context.Context, _ Hello, request []byte) ([]byte, error) { return request, nil })
	n.Handle(who, func(context.Context, Hello, []byte) ([]byte, error) { return []byte(opts.Self.Address), nil })
	return n
}

func pair(t *testing.T, adjust ...func(*Options)) (a, b *Network) {
	a, b = serve(t, 1, adjust...), serve(t, 2)
	a.Suggest(2, b.Self().Address)
	return a, b
}

func reaches(t *testing.T, from, to *Network) {
	t.Helper()
	if got, err := from.Call(t.Context(), to.Self().Node, who, nil); err != nil || string(got) != to.Self().Address {
		t.Fatalf("reached %q, not %s: %v", got, to.Self().Address, err)
	}
}

func refused(t *testing.T, err error, why string) {
	t.Helper()
	if !errors.Is(err, ErrUnreachable) || !strings.Contains(err.Error(), why) {
		t.Fatalf("got %v, want a refusal with %q", err, why)
	}
}

func TestCallsCarryRepliesAndErrorsToOtherNodesAndThisOne(t *testing.T) {
	a, b := pair(t)
	for _, n := range []*Network{a, b} {
		n.Handle(other, func(context.Context, Hello, []byte) ([]byte, error) { return nil, ErrUnreachable })
		node := n.Self().Node
		for _, size := range []int{0, 100, 5*trustedSize + 3} {
			request := bytes.Repeat([]byte("abcdefg"), size/7)
			if reply, err := a.CallBulk(t.Context(), node, echo, request); err != nil || !bytes.Equal(reply, request) {
				t.Fatalf("%d bytes: %v", size, err)
			}
		}
		if _, err := a.Call(t.Context(), node, other, nil); err == nil || errors.Is(err, ErrUnreachable) || err.Error() != ErrUnreachable.Error() {
			t.Fatalf("a handler's error came as %v", err)
		}
		if _, err := a.Call(t.Context(), node, 200, nil); err == nil {
			t.Fatal("an unknown method worked")
		}
	}
	reaches(t, b, a)
	_, err := a.Call(t.Context(), 3, echo, nil)
	refused(t, err, "not known")
}

func TestSlowHandlerBlocksNothingAndEndsWithItsCaller(t *testing.T) {
	a, b := pair(t)
	began, ended, returned := make(chan struct{}), make(chan struct{}), make(chan error)
	b.Handle(other, func(ctx context.Context, _ Hello, _ []byte) ([]byte, error) {
		close(began)
		<-ctx.Done()
		close(ended)
		return nil, nil
	})
	ctx, cancel := context.WithCancel(t.Context())
	go func() { _, err := a.Call(ctx, 2, other, nil); returned <- err }()
	<-began
	reaches(t, a, b)
	cancel()
	if err := <-returned; !errors.Is(err, context.Canceled) || errors.Is(err, ErrUnreachable) {
		t.Fatal(err)
	}
	<-ended
}

func TestOnlyNodesOfOneClusterCallEachOther(t *testing.T) {
	a, b := pair(t)
	for claim, why := range map[shadowindex.ID]string{{}: "not in a cluster", {9}: "different clusters"} {
		a.SetClaim(testClaim)
		reaches(t, a, b)
		a.SetClaim(claim)
		_, err := a.Call(t.Context(), 2, echo, nil)
		refused(t, err, why)
		_, err = a.Ask(t.Context(), b.Self().Address, echo, nil)
		refused(t, err, why)
		if hello, err := a.Greet(t.Context(), b.Self().Address); err != nil || hello != b.Self() {
			t.Fatalf("got %+v, %v", hello, err)
		}
	}
}

func TestReleasesWithNoLevelInCommonSaySo(t *testing.T) {
	a, b := pair(t, func(o *Options) { o.Self.Levels = Levels{3, 4} })
	_, greeted := a.Greet(t.Context(), b.Self().Address)
	_, called := a.Call(t.Context(), 2, echo, nil)
	if !errors.Is(greeted, ErrLevels) || !errors.Is(called, ErrLevels) {
		t.Fatal(greeted, called)
	}
}

func TestGreetTeachesAddressesAndAskDoesNot(t *testing.T) {
	a, b := serve(t, 1), serve(t, 2)
	_, err := a.Ask(t.Context(), b.Self().Address, echo, nil)
	must(t, err)
	_, err = a.Call(t.Context(), 2, echo, nil)
	refused(t, err, "not known")
	_, err = b.Call(t.Context(), 1, echo, nil)
	refused(t, err, "not known")
	_, err = a.Greet(t.Context(), b.Self().Address)
	must(t, err)
	reaches(t, b, a)
}

func TestLearntAddressWinsWhileItWorksAndTheWrongNodeIsRefused(t *testing.T) {
	a, b := serve(t, 1), serve(t, 2)
	a.Suggest(2, serve(t, 3).Self().Address)
	_, err := a.Call(t.Context(), 2, echo, nil)
	refused(t, err, "node 3 answered")
	_, err = b.Greet(t.Context(), a.Self().Address)
	must(t, err)
	moved := serve(t, 2)
	a.Suggest(2, moved.Self().Address)
	reaches(t, a, b)
	b.Close()
	_, _ = a.Call(t.Context(), 2, echo, nil) // may still find the old connection
	reaches(t, a, moved)
}

func TestSecondDiskDoesNotDisplaceALiveNode(t *testing.T) {
	a, b := pair(t)
	reaches(t, a, b)
	twin := serve(t, 2, func(o *Options) { o.Self.Disk = shadowindex.NewID() })
	_, err := twin.Greet(t.Context(), a.Self().Address)
	must(t, err)
	_, err = twin.Call(t.Context(), 1, echo, nil)
	refused(t, err, "already running")
	_, err = twin.Ask(t.Context(), a.Self().Address, echo, nil)
	must(t, err)
	if got, err := a.CallBulk(t.Context(), 2, who, nil); err != nil || string(got) != b.Self().Address {
		t.Fatalf("reached %s: %v", got, err)
	}
	b.Close()
	for _, lane := range []func(context.Context, int32, Method, []byte) ([]byte, error){a.Call, a.CallBulk} {
		_, _ = lane(t.Context(), 2, echo, nil) // returns once the old connection is gone
	}
	reaches(t, twin, a)
	reaches(t, a, twin)
}

// lossy drops what is written while its switch is on.
type lossy struct {
	net.Conn
	dropping *atomic.Bool
}

func (l lossy) Write(p []byte) (int, error) {
	if l.dropping.Load() {
		return len(p), nil
	}
	return l.Conn.Write(p)
}

func dialLossy(dropping *atomic.Bool) func(*Options) {
	return func(o *Options) {
		o.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
			return lossy{conn, dropping}, err
		}
	}
}

func TestBlackHoleIsNoticedAndAnIdleConnectionIsNot(t *testing.T) {
	t.Parallel()
	var dropping atomic.Bool
	a, b := pair(t, dialLossy(&dropping))
	reaches(t, a, b)
	idle, err := b.Connect(t.Context(), 1, Control)
	must(t, err)
	dropping.Store(true)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	if _, err := a.Call(ctx, 2, echo, nil); err == nil || ctx.Err() != nil || errors.Is(err, ErrUnreachable) {
		t.Fatal(err)
	}
	dropping.Store(false)
	reaches(t, a, b)
	time.Sleep(2 * watchEvery)
	must(t, idle.Err())
}

func TestNewsOfARestartEndsConnectionsToTheOldProcess(t *testing.T) {
	a, b := pair(t)
	old, err := a.Connect(t.Context(), 2, Control)
	must(t, err)
	restarted := serve(t, b.Self().Node)
	restarted.Suggest(1, a.Self().Address)
	if reaches(t, restarted, a); old.Err() == nil {
		t.Fatal("the old connection is still used")
	}
	reaches(t, a, restarted)
}

func TestGarbageClosesOnlyItsOwnConnection(t *testing.T) {
	a, b := pair(t)
	sound, err := a.Connect(t.Context(), 2, Control)
	must(t, err)
	hello := greeting{Hello: a.Self(), purpose: forAsk}.encode()
	flipped := sampleFrame()
	flipped[headerSize] ^= 1
	for _, garbage := range [][]byte{
		[]byte("GET / HTTP/1.1\r\n\r\n"), []byte("SLHI\x01\x00\xff\xff\xff\xff"),
		append(bytes.Clone(hello), flipped...), append(bytes.Clone(hello), bytes.Repeat([]byte{0xff}, 40)...),
	} {
		conn, err := net.Dial("tcp", b.Self().Address)
		must(t, err)
		must(t, conn.SetDeadline(time.Now().Add(10*time.Second)))
		_, err = conn.Write(garbage)
		must(t, err)
		var timeout net.Error
		if got, err := io.ReadAll(conn); errors.As(err, &timeout) && timeout.Timeout() || bytes.Contains(got, []byte("ayload")) {
			t.Fatalf("after %q: %q, %v", garbage, got, err)
		}
		_ = conn.Close()
	}
	reaches(t, a, b)
	must(t, sound.Err())
}
