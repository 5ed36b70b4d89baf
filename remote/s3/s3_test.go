package s3

import (
	"errors"
	"net/http"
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

func openStore(t *testing.T, at remote.Location) remote.Store { return open(t, at) }

func TestCopyContract(t *testing.T) { remotetest.CopyContract(t, open(t, remotetest.FakeS3(t, nil))) }

func TestNetworkContract(t *testing.T) {
	remotetest.NetworkContract(t, remotetest.FakeS3(t, nil), openStore)
}

func TestTransfersInPlace(t *testing.T) {
	remotetest.IsolateAWS(t)
	remotetest.TransfersInPlace(t, remote.Location{Scheme: remote.SchemeS3}, http.StatusOK, openStore)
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
		remotetest.Refuse(w, http.StatusForbidden, "SignatureDoesNotMatch")
	})
	remotetest.FailsWith(t, open(t, at), remote.ErrDenied)
}

func TestConflictingConditionalWriteIsTriedAgain(t *testing.T) {
	var tries atomic.Int32
	s := open(t, remotetest.FakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if tries.Add(1) == 1 {
			remotetest.Refuse(w, http.StatusConflict, "ConditionalRequestConflict")
			return
		}
		next.ServeHTTP(w, r)
	}))
	if err := s.Create(t.Context(), "k", []byte("v")); err != nil || tries.Load() != 2 {
		t.Fatalf("%d tries, error %v", tries.Load(), err)
	}
}

func TestMissingKeyWithoutListPermissionIsDeniedAndNotMissing(t *testing.T) {
	s := open(t, remotetest.FakeS3(t, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		remotetest.Refuse(w, http.StatusForbidden, "AccessDenied")
	}))
	if _, err := s.Get(t.Context(), "k"); !errors.Is(err, remote.ErrDenied) || errors.Is(err, remote.ErrNotFound) {
		t.Fatal(err)
	}
}

func TestArchiveClassIsNamed(t *testing.T) {
	s := open(t, remotetest.FakeS3(t, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		remotetest.Refuse(w, http.StatusForbidden, "InvalidObjectState")
	}))
	if _, err := s.Get(t.Context(), "k"); errors.Is(err, remote.ErrDenied) || !errors.Is(err, remote.ErrArchived) {
		t.Fatal(err)
	}
}
