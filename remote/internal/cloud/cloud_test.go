package cloud

import (
	"context"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestClientDeclinesHTTP2AndRedirects(t *testing.T) {
	server := httptest.NewUnstartedServer(http.RedirectHandler("/elsewhere", http.StatusFound))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	client, roots := NewClient(), x509.NewCertPool()
	roots.AddCert(server.Certificate())
	client.Transport.(*http.Transport).TLSClientConfig.RootCAs = roots
	reply, err := client.Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	if reply.ProtoMajor != 1 || reply.StatusCode != http.StatusFound {
		t.Fatalf("got %s %s", reply.Proto, reply.Status)
	}
}

func TestRetryStopsInAPauseAndKeepsTheCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), FirstPause/2)
		defer cancel()
		start, busy := time.Now(), errors.New("busy")
		err := Retry(ctx, func(error) bool { return true }, func() error { return busy })
		if !errors.Is(err, busy) || !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != FirstPause/2 {
			t.Fatalf("got %v after %v", err, time.Since(start))
		}
	})
}

func TestCancelledDeleteIsNoSuccess(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	err := DeleteEach(ctx, []string{"a", "b"}, func(ctx context.Context, _ string) error { return ctx.Err() })
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}

func TestRevokedBodyFailsAndDoesNotJustEnd(t *testing.T) {
	body := Lend(strings.NewReader("reused"))
	body.Revoke()
	if got, err := io.ReadAll(body); len(got) != 0 || err == nil {
		t.Fatalf("got %q, %v", got, err)
	}
}
