package gcs

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"cloud.google.com/go/auth"

	"shadowlog/remote"
	"shadowlog/remote/gcs/gcstest"
	"shadowlog/remote/remotetest"
)

var somewhere = remote.Location{Scheme: remote.SchemeGCS}

func open(t *testing.T, at remote.Location) remote.Store {
	t.Helper()
	s, err := New(t.Context(), at)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestContract(t *testing.T) { remotetest.Contract(t, open(t, gcstest.Serve(t))) }

func TestCopyContract(t *testing.T) { remotetest.CopyContract(t, open(t, gcstest.Serve(t))) }

func TestNetworkContract(t *testing.T) { remotetest.NetworkContract(t, gcstest.Serve(t), open) }

func TestTransfersInPlace(t *testing.T) {
	remotetest.TransfersInPlace(t, somewhere, http.StatusOK, open)
}

func TestEmulatorVariableIsAnEndpoint(t *testing.T) {
	at := gcstest.Serve(t)
	if err := open(t, at).Create(t.Context(), "k", []byte("v")); err != nil {
		t.Fatal(err)
	}
	t.Setenv("STORAGE_EMULATOR_HOST", at.Endpoint)
	at.Endpoint = ""
	if got, err := open(t, at).Get(t.Context(), "k"); string(got) != "v" {
		t.Fatalf("got %q, %v", got, err)
	}
}

func TestMissingBucketIsNotAMissingObject(t *testing.T) {
	for _, text := range []string{"The specified bucket does not exist.", "Not Found"} {
		at := remotetest.Stub(t, somewhere, func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, `{"error":{"code":404,"message":"`+text+`"}}`, http.StatusNotFound)
		})
		remotetest.FailsWith(t, open(t, at), remote.ErrNoBucket)
	}
}

func TestMissingObjectCostsOneRequest(t *testing.T) {
	p := remotetest.NewProxy(t, remotetest.Stub(t, somewhere, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "No such object: bucket/k", http.StatusNotFound)
	}))
	if _, err := open(t, p.Location).Get(t.Context(), "k"); !errors.Is(err, remote.ErrNotFound) || p.Requests.Load() != 1 {
		t.Fatalf("%d requests, error %v", p.Requests.Load(), err)
	}
}

func TestWritesAreConditionalAndChecksummed(t *testing.T) {
	s := open(t, remotetest.Stub(t, somewhere, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.URL.Query().Get("ifGenerationMatch") != "0" || strings.HasPrefix(r.URL.Path, "/upload") && !strings.Contains(string(body), `"crc32c":"4waSgw=="`) {
			t.Errorf("%s: %s", r.URL, body)
		}
		w.WriteHeader(http.StatusPreconditionFailed)
	})).(*Store)
	for _, err := range []error{s.Create(t.Context(), "k", []byte("123456789")), s.CopyFrom(t.Context(), s, "from", "k")} {
		if !errors.Is(err, remote.ErrExists) {
			t.Errorf("got %v", err)
		}
	}
}

type fixedToken struct {
	value string
	err   error
}

func (f fixedToken) Token(context.Context) (*auth.Token, error) {
	return &auth.Token{Value: f.value}, f.err
}

func TestTokensAreSentAndRefusalsAreDenied(t *testing.T) {
	at := remotetest.Stub(t, somewhere, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer good" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	with := func(token fixedToken) *Store {
		s, err := connect(t.Context(), at, token)
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	if _, err := with(fixedToken{value: "good"}).Get(t.Context(), "k"); err != nil {
		t.Error(err)
	}
	remotetest.FailsWith(t, with(fixedToken{value: "SECRET"}), remote.ErrDenied)
	remotetest.FailsWith(t, with(fixedToken{err: errors.New("invalid_grant: SECRET")}), remote.ErrDenied)
	outage := &net.OpError{Op: "dial", Err: errors.New("no route")}
	remotetest.FailsWith(t, with(fixedToken{err: outage}), outage)
}
