package remotetest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	"shadowlog/remote"
	"shadowlog/remote/internal/cloud"
)

// Opener connects to a location with a new client.
type Opener func(*testing.T, remote.Location) remote.Store

// NetworkContract checks how a provider behind HTTP copes with what a cloud does. The location must be empty.
func NetworkContract(t *testing.T, at remote.Location, open Opener) {
	for _, c := range []struct {
		name  string
		check func(*testing.T, *Proxy, remote.Store)
	}{
		{"throttling is retried with backoff", throttling},
		{"retries end without a deadline", endlessThrottling},
		{"a write whose reply is lost reports that it exists", lostReply},
		{"a failure in a batch of deletes is retried or named", partialDelete},
		{"64 streams share a pool of connections", pooling},
		{"an abandoned stream frees its connection", abandoning},
		{"the cloud profile sets the pace", pacing},
		{"a copy does not pass through the client", directCopy},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := NewProxy(t, at)
			c.check(t, p, open(t, p.Location))
		})
	}
}

func throttling(t *testing.T, p *Proxy, s remote.Store) {
	ctx, key, data := t.Context(), "throttled/key", noise(100_000)
	for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		for _, call := range []struct {
			name string
			run  func() error
		}{
			{"Create", func() error { return s.Create(ctx, key, data) }},
			{"Get", func() error { holds(t, s, key, data); return nil }},
			{"Range", func() error { _, err := readRange(t, s, key, 5, 5); return err }},
			{"List", func() error { _, err := s.List(ctx, "throttled/", ""); return err }},
			{"Delete", func() error { return s.Delete(ctx, []string{key}) }},
		} {
			p.Throttle(2, status)
			start, before := time.Now(), p.Requests.Load()
			err := call.run()
			if took, sent := time.Since(start), p.Requests.Load()-before; err != nil || sent != 3 || took < 2*cloud.FirstPause {
				t.Errorf("%s after two replies of %d: %d requests in %v, error %v", call.name, status, sent, took, err)
			}
		}
	}
}

func endlessThrottling(t *testing.T, p *Proxy, s remote.Store) {
	p.Throttle(1000, http.StatusTooManyRequests)
	start := time.Now()
	err := s.Create(t.Context(), "never", []byte("x"))
	// GCS throttles a name for a second after a write to it.
	if took := time.Since(start); err == nil || p.Requests.Load() != cloud.Attempts || took < time.Second {
		t.Fatalf("%d requests in %v, error %v", p.Requests.Load(), took, err)
	}
	if text := err.Error(); !strings.Contains(text, "never") || !strings.Contains(text, "429") || strings.Contains(text, "\n") {
		t.Errorf("want one line with the key and the status, got %q", text)
	}
}

func lostReply(t *testing.T, p *Proxy, s remote.Store) {
	p.LoseReplies(1)
	if err := s.Create(t.Context(), "lost", []byte("mine")); !errors.Is(err, remote.ErrExists) {
		t.Fatalf("got %v", err)
	}
	p.LoseReplies(1)
	holds(t, s, "lost", []byte("mine"))
	p.LoseReplies(1)
	if err := s.Delete(t.Context(), []string{"lost"}); err != nil {
		t.Fatal(err)
	}
	lacks(t, s, "lost")
}

func partialDelete(t *testing.T, p *Proxy, s remote.Store) {
	keys := []string{"partial/a", "partial/stuck", "partial/z"}
	for _, key := range keys {
		create(t, s, key, []byte("x"))
	}
	p.FailDeletes(keys[1], 1, http.StatusForbidden)
	if err := s.Delete(t.Context(), keys); !errors.Is(err, remote.ErrDenied) || !strings.Contains(err.Error(), keys[1]) {
		t.Errorf("a refused key gave %v", err)
	}
	p.FailDeletes(keys[1], 2, http.StatusServiceUnavailable)
	if err := s.Delete(t.Context(), keys); err != nil {
		t.Errorf("a throttled key gave %v", err)
	}
	if _, unused := p.take(&p.undeletable, p.undeletable.key); unused {
		t.Error("the throttled key was not tried again")
	}
	lacks(t, s, keys...)
}

func pooling(t *testing.T, p *Proxy, s remote.Store) {
	const streams, size = 64, 64 << 10
	data := noise(size + streams)
	create(t, s, "pooled", data)
	for range 3 {
		var bodies []io.ReadCloser
		for i := range int64(streams) {
			body, err := s.Range(t.Context(), "pooled", i, size)
			if err != nil {
				t.Fatal(err)
			}
			bodies = append(bodies, body)
		}
		for i, body := range bodies {
			got, err := remote.ReadAll(body, size)
			if err := errors.Join(err, body.Close()); err != nil || !bytes.Equal(got, data[i:][:size]) {
				t.Fatalf("stream %d is wrong, error %v", i, err)
			}
		}
	}
	// A request may dial just before a connection returns to the pool.
	if opened := p.Connections.Load(); opened < streams || opened > streams+streams/4 {
		t.Errorf("three rounds of %d streams opened %d connections", streams, opened)
	}
}

func abandoning(t *testing.T, p *Proxy, s remote.Store) {
	const size = 4 << 20
	create(t, s, "abandoned", noise(size))
	p.Slow(Profile{BytesPerSecond: 64 << 10})
	for _, how := range []string{"cancelled", "closed"} {
		ctx, cancel := context.WithCancel(t.Context())
		body, err := s.Range(ctx, "abandoned", 0, size)
		if err != nil {
			t.Fatal(err)
		}
		if how == "cancelled" {
			cancel()
		} else {
			_ = body.Close()
		}
		for start := time.Now(); p.Active.Load() > 0; time.Sleep(time.Millisecond) {
			if time.Since(start) > 20*time.Second {
				t.Fatalf("a stream goes on after it was %s", how)
			}
		}
		cancel()
		if _, err := io.Copy(io.Discard, body); err == nil || errors.Is(err, remote.ErrShort) {
			t.Errorf("a stream that was %s gave %v", how, err)
		}
		_ = body.Close()
	}
	if sent := p.BytesDown.Load(); sent > size/2 {
		t.Errorf("%d bytes were sent to readers that had left", sent)
	}
}

func pacing(t *testing.T, p *Proxy, s remote.Store) {
	data := noise(8 << 20)
	p.Slow(Cloud)
	start := time.Now()
	create(t, s, "paced", data)
	holds(t, s, "paced", data)
	if took, least := time.Since(start), 2*(Cloud.FirstByte+Cloud.transfer(len(data))); took < least {
		t.Errorf("it took %v, and cannot take less than %v", took, least)
	}
	for _, moved := range []int64{p.BytesUp.Load(), p.BytesDown.Load()} {
		if extra := moved - int64(len(data)); extra < 0 || extra > 8<<10 || p.Requests.Load() != 2 {
			t.Errorf("%d requests moved %d bytes for an object of %d", p.Requests.Load(), moved, len(data))
		}
	}
}

func directCopy(t *testing.T, p *Proxy, s remote.Store) {
	data := noise(1 << 20)
	create(t, s, "direct/from", data)
	before := p.BytesUp.Load()
	metered := remote.Meter(s)
	direct, err := remote.Copy(t.Context(), remote.Object{Store: metered, Key: "direct/from"}, remote.Object{Store: metered, Key: "direct/to"}, 1<<20)
	if sent := p.BytesUp.Load() - before; err != nil || !direct || sent > 8<<10 || metered.Copies.Bytes.Load() != 1<<20 {
		t.Fatalf("direct: %v, %d bytes sent, %d counted, error %v", direct, sent, metered.Copies.Bytes.Load(), err)
	}
	holds(t, s, "direct/to", data)
}

// Stub is a location whose every request goes to handler, on loopback.
func Stub(t testing.TB, at remote.Location, handler http.HandlerFunc) remote.Location {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	at.Bucket, at.Endpoint = "bucket", server.URL
	return at
}

// TransfersInPlace checks that a provider allocates no second copy of what it sends or receives, and fails when a
// range is ignored or cut. Its server keeps nothing, and acknowledges an upload with the status created.
func TransfersInPlace(t *testing.T, at remote.Location, created int, open Opener) {
	const size = 64 << 20
	data := make([]byte, size)
	s := open(t, Stub(t, at, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method != http.MethodGet:
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(created)
			_, _ = io.WriteString(w, "{}")
		case strings.HasSuffix(r.URL.Path, "dropped"):
			w.Header().Set("Content-Length", "10")
			if r.Header.Get("Range")+r.Header.Get("X-Ms-Range") == "bytes=0-9" {
				_, _ = io.WriteString(w, "half")
				_ = http.NewResponseController(w).Flush()
			}
			panic(http.ErrAbortHandler)
		default:
			_, _ = w.Write(data) // whatever the range
		}
	}))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	create(t, s, "large", data)
	body, err := s.Range(t.Context(), "large", 0, size)
	if err != nil {
		t.Fatal(err)
	}
	_, err = io.Copy(io.Discard, body)
	runtime.ReadMemStats(&after)
	if err := errors.Join(err, body.Close()); err != nil || after.TotalAlloc-before.TotalAlloc > 4<<20 {
		t.Errorf("moving %d bytes each way allocated %d, error %v", size, after.TotalAlloc-before.TotalAlloc, err)
	}
	if _, err := readRange(t, s, "large", 4, 2); err == nil {
		t.Error("the start of the object passed for its middle")
	}
	if _, err := readRange(t, s, "dropped", 0, 10); err == nil || errors.Is(err, remote.ErrShort) {
		t.Errorf("a dropped connection gave %v", err)
	}
}
