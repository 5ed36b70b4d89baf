package remotetest

import (
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"shadowlog/remote"
)

// The static credentials that test servers take.
const (
	AccessKey = "testkey"
	SecretKey = "testsecret"
)

// IsolateAWS gives this process and its children static credentials, and keeps the SDK from looking elsewhere.
func IsolateAWS(t testing.TB) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_ACCESS_KEY_ID", AccessKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", SecretKey)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
}

// FakeS3 serves an empty bucket on loopback until the test ends. If intercept is set, it handles each request.
func FakeS3(t testing.TB, intercept func(w http.ResponseWriter, r *http.Request, next http.Handler)) remote.Location {
	IsolateAWS(t)
	backend := s3mem.New()
	if err := backend.CreateBucket("bucket"); err != nil {
		t.Fatal(err)
	}
	handler := gofakes3.New(backend).Server()
	if next := handler; intercept != nil {
		handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { intercept(w, r, next) })
	}
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return remote.Location{Scheme: remote.SchemeS3, Bucket: "bucket", Path: "some/prefix", Endpoint: server.URL}
}
