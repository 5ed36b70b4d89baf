package s3

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"shadowlog/remote"
	"shadowlog/remote/remotetest"
)

func open(t *testing.T, at remote.Location) *Store {
	t.Helper()
	s, err := New(t.Context(), at)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
}

func TestContract(t *testing.T) {
	at := remotetest.FakeS3(t, nil)
	remotetest.Contract(t, open(t, at))
	at.Path = ""
	if keys, err := open(t, at).List(t.Context(), "list/", ""); len(keys) != 0 || err != nil {
		t.Fatalf("another prefix sees %d keys, error %v", len(keys), err)
	}
}

func TestMissingBucketIsNotAMissingObject(t *testing.T) {
	at := remotetest.FakeS3(t, nil)
	at.Bucket = "absent"
	remotetest.FailsWith(t, open(t, at), remote.ErrNoBucket)
}

func TestWrongCredentialsAreDenied(t *testing.T) {
	at := remotetest.FakeS3(t, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		refuse(w, http.StatusForbidden, "SignatureDoesNotMatch")
	})
	remotetest.FailsWith(t, open(t, at), remote.ErrDenied)
}

func TestConflictingConditionalWriteIsTriedAgain(t *testing.T) {
	var tries atomic.Int32
	s := open(t, remotetest.FakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if tries.Add(1) == 1 {
			refuse(w, http.StatusConflict, "ConditionalRequestConflict")
			return
		}
		next.ServeHTTP(w, r)
	}))
	if err := s.Create(t.Context(), "k", []byte("v")); err != nil || tries.Load() != 2 {
		t.Fatalf("%d tries, error %v", tries.Load(), err)
	}
}

func TestIgnoredRangeGivesNoBytes(t *testing.T) {
	s := open(t, remotetest.FakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.Header.Del("Range")
		next.ServeHTTP(w, r)
	}))
	if err := s.Create(t.Context(), "k", []byte("0123456789")); err != nil {
		t.Fatal(err)
	}
	if _, err := s.Range(t.Context(), "k", 4, 2); err == nil {
		t.Fatal("the start of the object passed for its middle")
	}
}

func TestArchiveClassIsNamed(t *testing.T) {
	s := open(t, remotetest.FakeS3(t, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		refuse(w, http.StatusForbidden, "InvalidObjectState")
	}))
	if _, err := s.Get(t.Context(), "k"); errors.Is(err, remote.ErrDenied) || !strings.Contains(err.Error(), "archive storage class") {
		t.Fatal(err)
	}
}
