package azure

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"shadowlog/remote"
	"shadowlog/remote/remotetest"
)

// No Azure server runs in process, so the contracts are in the integration tests.

var somewhere = remote.Location{Scheme: remote.SchemeAzure}

func open(t *testing.T, at remote.Location) remote.Store {
	t.Helper()
	remotetest.IsolateAzure(t)
	s, err := New(at)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestTransfersInPlace(t *testing.T) {
	remotetest.TransfersInPlace(t, somewhere, http.StatusCreated, open)
}

func TestRefusalsAreExplained(t *testing.T) {
	for _, c := range []struct {
		status int
		code   string
		want   error
	}{
		{http.StatusNotFound, "ContainerNotFound", remote.ErrNoBucket},
		{http.StatusForbidden, "AuthorizationPermissionMismatch", remote.ErrDenied},
		{http.StatusConflict, "BlobAlreadyExists", remote.ErrExists},
		{http.StatusConflict, "BlobArchived", remote.ErrArchived},
		{http.StatusConflict, "BlobBeingRehydrated", remote.ErrArchived},
	} {
		at := remotetest.Stub(t, somewhere, func(w http.ResponseWriter, _ *http.Request) { remotetest.Refuse(w, c.status, c.code) })
		remotetest.FailsWith(t, open(t, at), c.want)
	}
}

func TestSignatureStaysOutOfErrors(t *testing.T) {
	at := remotetest.Stub(t, somewhere, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("sig") != "SECRET" {
			t.Errorf("%s is not signed", r.URL)
		}
		if strings.HasSuffix(r.URL.Path, "dropped") {
			panic(http.ErrAbortHandler)
		}
		http.Error(w, r.URL.String(), http.StatusBadRequest)
	})
	remotetest.IsolateAzure(t)
	t.Setenv("AZURE_STORAGE_CONNECTION_STRING", "BlobEndpoint="+at.Endpoint+";SharedAccessSignature=sv=1&sig=SECRET")
	s, err := New(at)
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range []string{"quoted", "dropped"} {
		if _, err := s.Get(t.Context(), key); err == nil || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: got %v", key, err)
		}
	}
}

func TestListingFollowsMarkersThroughEmptyPages(t *testing.T) {
	s := open(t, remotetest.Stub(t, somewhere, func(w http.ResponseWriter, r *http.Request) {
		page := map[string]string{
			"":  "<Blobs><Blob><Name>p/a</Name></Blob><Blob><Name>p/b</Name></Blob></Blobs><NextMarker>2</NextMarker>",
			"2": "<Blobs/><NextMarker>3</NextMarker>",
			"3": "<Blobs><Blob><Name>p/c</Name></Blob></Blobs><NextMarker/>",
		}[r.URL.Query().Get("marker")]
		_, _ = fmt.Fprintf(w, "<EnumerationResults>%s</EnumerationResults>", page)
	}))
	if got, err := s.List(t.Context(), "p/", "p/a"); !slices.Equal(got, []string{"p/b", "p/c"}) {
		t.Fatalf("got %v, %v", got, err)
	}
}

type fixedToken struct{ err error }

func (f fixedToken) GetToken(context.Context, policy.TokenRequestOptions) (azcore.AccessToken, error) {
	return azcore.AccessToken{Token: "token", ExpiresOn: time.Now().Add(time.Hour)}, f.err
}

func openWithToken(t *testing.T, token fixedToken, handler http.HandlerFunc) *Store {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	s, err := connect(remote.Location{Bucket: "c"}, account{endpoint: server.URL}, token, server.Client())
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestMissingTokenIsDenied(t *testing.T) {
	s := openWithToken(t, fixedToken{errors.New("tried\nSECRET")}, func(http.ResponseWriter, *http.Request) { t.Error("a request was sent") })
	remotetest.FailsWith(t, s, remote.ErrDenied)
}

func TestCopyCommitsOnlyAStagedBlockAndOnlyIfAbsent(t *testing.T) {
	steps := make(chan string, 10)
	s := openWithToken(t, fixedToken{}, func(w http.ResponseWriter, r *http.Request) {
		steps <- r.URL.Query().Get("comp") + " " + r.Header.Get("X-Ms-Copy-Source-Authorization") + r.Header.Get("If-None-Match")
		if strings.HasSuffix(r.Header.Get("X-Ms-Copy-Source"), "/c/missing") {
			remotetest.Refuse(w, http.StatusNotFound, "CannotVerifyCopySource")
			return
		}
		w.WriteHeader(http.StatusCreated)
	})
	failed, copied := s.CopyFrom(t.Context(), s, "missing", "to"), s.CopyFrom(t.Context(), s, "from", "to")
	var got []string
	for len(steps) > 0 {
		got = append(got, <-steps)
	}
	if failed == nil || copied != nil || !slices.Equal(got, []string{"block Bearer token", "block Bearer token", "blocklist *"}) {
		t.Fatalf("requests %q, errors %v and %v", got, failed, copied)
	}
}
