// Package bucket is an S3 server on loopback whose outages the harness controls.
//
// Objects are files, so a long run costs memory only for their keys, and what a failed run leaves can be opened as
// a folder bucket. The HTTP server owns every goroutine, and ends with the test.
package bucket

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"shadowlog/remote"
	"shadowlog/remote/remotetest"
)

const name = "chaos"

// Outage is how the bucket fails.
type Outage int

const (
	// Errors answers every request with 500 or 503.
	Errors Outage = iota
	// Hangs holds requests until the outage ends, and then carries them out, even if their senders are gone.
	Hangs
	// LostReplies carries requests out, and drops most of their connections instead of answering.
	LostReplies
)

type outage struct {
	how  Outage
	over chan struct{}
}

// Server serves one bucket.
type Server struct {
	Location remote.Location
	s3       http.Handler
	objects  *files

	mu      sync.Mutex
	outages []outage
}

// Serve keeps objects under dir until the test ends. It gives this process and its children static credentials.
func Serve(t testing.TB, dir string) *Server {
	t.Helper()
	remotetest.IsolateAWS(t)
	objects := &files{Backend: s3mem.New(), dir: dir}
	if err := objects.CreateBucket(name); err != nil {
		t.Fatal(err)
	}
	s := &Server{s3: gofakes3.New(objects).Server(), objects: objects}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.Location = remote.Location{Scheme: remote.SchemeS3, Bucket: name, Path: "origin", Endpoint: server.URL}
	return s
}

// Counts returns what has been done to the bucket so far.
func (s *Server) Counts() Counts {
	s.objects.mu.RLock()
	defer s.objects.mu.RUnlock()
	return s.objects.counts
}

// Fail starts an outage, which must be ended before the test is. Of several, the newest counts.
func (s *Server) Fail(how Outage) (end func()) {
	o := outage{how, make(chan struct{})}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outages = append(s.outages, o)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.outages = slices.DeleteFunc(s.outages, func(other outage) bool { return other == o })
		close(o.over)
	}
}

func (s *Server) current() (outage, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.outages) == 0 {
		return outage{}, false
	}
	return s.outages[len(s.outages)-1], true
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch o, failing := s.current(); {
	case !failing:
	case o.how == Errors:
		w.WriteHeader([]int{http.StatusInternalServerError, http.StatusServiceUnavailable}[rand.IntN(2)])
		return
	case o.how == Hangs:
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		<-o.over
	case rand.IntN(4) > 0: // a retry that gets through then finds its own object
		s.s3.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	}
	s.s3.ServeHTTP(abortingWriter{w}, r)
}

// abortingWriter ends a request whose sender is gone. gofakes3 would answer it a second time, which is logged.
type abortingWriter struct{ http.ResponseWriter }

func (w abortingWriter) Write(data []byte) (int, error) {
	n, err := w.ResponseWriter.Write(data)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	return n, nil
}
