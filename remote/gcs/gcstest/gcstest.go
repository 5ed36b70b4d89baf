// Package gcstest serves Google Cloud Storage in process. It is apart from remotetest because the server is large.
package gcstest

import (
	"net/http/httptest"
	"testing"

	"github.com/fsouza/fake-gcs-server/fakestorage"

	"shadowlog/remote"
)

// Serve serves an empty bucket on loopback until the test ends. It has no TLS, so clients seek no credentials.
func Serve(t testing.TB) remote.Location {
	t.Helper()
	fake, err := fakestorage.NewServerWithOptions(fakestorage.Options{NoListener: true})
	if err != nil {
		t.Fatal(err)
	}
	fake.CreateBucketWithOpts(fakestorage.CreateBucketOpts{Name: "bucket"})
	server := httptest.NewServer(fake.HTTPHandler())
	t.Cleanup(server.Close)
	return remote.Location{Scheme: remote.SchemeGCS, Bucket: "bucket", Path: "some/prefix", Endpoint: server.URL}
}
