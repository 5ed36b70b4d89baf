package s3

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"shadowlog/internal/vfs/memfs"
	"shadowlog/remote"
	"shadowlog/remote/file"
	"shadowlog/remote/remotetest"
)

func TestEveryWriteIsConditionalAndEncryptedAsTheURLSays(t *testing.T) {
	for options, want := range map[string]string{
		"":         "*|||",
		"&sse=s3":  "*|AES256||",
		"&sse=kms": "*|aws:kms||",
		"&sse=kms&sse-kms-key=alias/logs&sse-bucket-key=true": "*|aws:kms|alias/logs|true",
	} {
		const sse = "X-Amz-Server-Side-Encryption"
		seen := make(chan string, 3)
		at, err := remote.Parse(remotetest.FakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			h := r.Header
			seen <- strings.Join([]string{h.Get("If-None-Match"), h.Get(sse), h.Get(sse + "-Aws-Kms-Key-Id"), h.Get(sse + "-Bucket-Key-Enabled")}, "|")
			next.ServeHTTP(w, r)
		}).String() + options)
		if err != nil {
			t.Fatal(err)
		}
		ctx, s := t.Context(), open(t, at)
		if err := errors.Join(s.Create(ctx, "a", []byte("v")), s.Upload(ctx, "b", strings.NewReader("v"), 1), s.CopyFrom(ctx, s, "a", "c")); err != nil {
			t.Fatal(err)
		}
		for range cap(seen) {
			if got := <-seen; got != want {
				t.Errorf("%q: got %q, want %q", options, got, want)
			}
		}
	}
}

func TestOtherStoresGetOnlyWhatTheyAllUnderstand(t *testing.T) {
	var batches atomic.Int32
	s := open(t, remotetest.FakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Query().Has("delete") {
			batches.Add(1)
			body, _ := io.ReadAll(r.Body)
			if keys := strings.Count(string(body), "<Key>"); keys > 1000 || r.Header.Get("Content-Md5") == "" {
				t.Errorf("a batch of %d keys came with %v", keys, r.Header)
			}
			r.Body = io.NopCloser(strings.NewReader(string(body)))
		} else if headers := fmt.Sprint(r.Header); strings.Contains(headers, "X-Amz-Checksum") || strings.Contains(headers, "aws-chunked") {
			t.Errorf("%s came with %s", r.Method, headers)
		}
		next.ServeHTTP(w, r)
	}))
	keys := make([]string, 2001)
	for i := range keys {
		keys[i] = fmt.Sprint(i)
	}
	created := s.Create(t.Context(), "0", []byte("v"))
	_, read := s.Get(t.Context(), "0")
	if err := errors.Join(created, read, s.Delete(t.Context(), keys)); err != nil || batches.Load() != 3 {
		t.Fatalf("%d batches, error %v", batches.Load(), err)
	}
}

func TestCopyThatFailsInsideA200IsStreamedInstead(t *testing.T) {
	s := open(t, remotetest.FakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("X-Amz-Copy-Source") != "" {
			remotetest.Refuse(w, http.StatusOK, "InternalError")
			return
		}
		next.ServeHTTP(w, r)
	}))
	if err := s.Create(t.Context(), "from", []byte("v")); err != nil {
		t.Fatal(err)
	}
	direct, err := remote.Copy(t.Context(), remote.Object{Store: s, Key: "from"}, remote.Object{Store: s, Key: "to"}, 1)
	if got, _ := s.Get(t.Context(), "to"); direct || err != nil || string(got) != "v" {
		t.Fatalf("direct: %v, got %q, error %v", direct, got, err)
	}
}

func TestCopyFromAnotherProviderStartsOverWhenThrottled(t *testing.T) {
	var puts atomic.Int32
	s := open(t, remotetest.FakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut && puts.Add(1) == 1 {
			_, _ = io.Copy(io.Discard, r.Body)
			remotetest.Refuse(w, http.StatusServiceUnavailable, "SlowDown")
			return
		}
		next.ServeHTTP(w, r)
	}))
	folder, data := remote.Meter(file.New(memfs.New(), "/")), strings.Repeat("0123456789", 10_000)
	if err := folder.Create(t.Context(), "from", []byte(data)); err != nil {
		t.Fatal(err)
	}
	_, err := remote.Copy(t.Context(), remote.Object{Store: folder, Key: "from"}, remote.Object{Store: s, Key: "to"}, int64(len(data)))
	// One range checks the size, and each attempt takes two, since without TLS it is signed.
	if got, _ := s.Get(t.Context(), "to"); err != nil || string(got) != data || folder.Ranges.Requests.Load() != 5 {
		t.Fatalf("got %d bytes in %d ranges, error %v", len(got), folder.Ranges.Requests.Load(), err)
	}
}

func TestAmazonGetsChecksumsAfterTheBody(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if signed := r.Header.Get("X-Amz-Content-Sha256"); signed != "STREAMING-UNSIGNED-PAYLOAD-TRAILER" || !strings.Contains(string(body), "x-amz-checksum-") {
			t.Errorf("%s is signed as %s: %q", r.URL.Path, signed, body)
		}
	}))
	defer server.Close()
	remotetest.IsolateAWS(t)
	s := open(t, remote.Location{Bucket: "bucket", Endpoint: server.URL})
	s.client = s3.New(s.client.Options(), func(o *s3.Options) {
		o.HTTPClient, o.RequestChecksumCalculation = server.Client(), aws.RequestChecksumCalculationWhenSupported
	})
	if err := errors.Join(s.Create(t.Context(), "a", []byte("v")), s.Upload(t.Context(), "b", strings.NewReader("v"), 1)); err != nil {
		t.Fatal(err)
	}
}

func TestUploadWithoutTLSIsSignedWithItsHash(t *testing.T) {
	var hash atomic.Pointer[string]
	s := open(t, remotetest.FakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		hash.Store(new(r.Header.Get("X-Amz-Content-Sha256")))
		next.ServeHTTP(w, r)
	}))
	if err := s.Upload(t.Context(), "a", strings.NewReader("value"), 5); err != nil || *hash.Load() != fmt.Sprintf("%x", sha256.Sum256([]byte("value"))) {
		t.Fatalf("the hash is %q, error %v", *hash.Load(), err)
	}
}
