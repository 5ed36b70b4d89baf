package remotetest

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"shadowlog/remote"
)

// Proxy stands in front of any provider's emulator. It adds what only a real cloud does, and counts the traffic.
type Proxy struct {
	// Location leads through the proxy.
	Location remote.Location
	// Requests include those that the proxy refused. Writes are all but GET and HEAD. Ranges are replies of 206.
	Requests, Writes, Ranges atomic.Int64
	// The bytes of bodies. RangedBytes are those that ranges promised, whether or not the client took them.
	BytesUp, BytesDown, RangedBytes atomic.Int64
	// Connections is the number ever opened. Active is the number of requests in progress.
	Connections, Active atomic.Int64

	forward *httputil.ReverseProxy

	mu                           sync.Mutex
	profile                      Profile
	throttled, lost, undeletable fault
}

// fault applies a number of times.
type fault struct {
	times, status int
	key           string
}

// NewProxy serves on loopback until the test ends.
func NewProxy(t testing.TB, at remote.Location) *Proxy {
	t.Helper()
	store, err := url.Parse(at.Endpoint)
	if err != nil {
		t.Fatal(err)
	}
	pool := &http.Transport{MaxIdleConnsPerHost: 128, DisableCompression: true}
	p := &Proxy{Location: at}
	p.forward = &httputil.ReverseProxy{
		// The Host header stays, since a signature may cover it.
		Rewrite:        func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = store.Scheme, store.Host },
		ModifyResponse: p.reply, Transport: pool, ErrorLog: log.New(io.Discard, "", 0),
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(p.serve))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			p.Connections.Add(1)
		}
	}
	server.Start()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
		pool.CloseIdleConnections()
	})
	p.Location.Endpoint = server.URL + store.Path
	return p
}

// Slow gives every later request a profile, such as Cloud.
func (p *Proxy) Slow(profile Profile) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.profile = profile
}

// Throttle refuses the next requests with a status.
func (p *Proxy) Throttle(requests, status int) { p.arm(&p.throttled, fault{requests, status, ""}) }

// LoseReplies lets the next requests take effect, and then drops their connections.
func (p *Proxy) LoseReplies(requests int) { p.arm(&p.lost, fault{times: requests}) }

// FailDeletes reports the next deletes of one key as failed, with 403 or 503. In a batch the other keys succeed,
// and the key itself is gone as well, because a signed request cannot be changed.
func (p *Proxy) FailDeletes(key string, times, status int) {
	p.arm(&p.undeletable, fault{times, status, strings.TrimPrefix(p.Location.Path+"/"+key, "/")})
}

func (p *Proxy) arm(slot *fault, f fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	*slot = f
}

// take uses up one of a fault's times. It must be given the key that the fault was armed with.
func (p *Proxy) take(slot *fault, key string) (status int, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if slot.times == 0 || slot.key != key {
		return 0, false
	}
	slot.times--
	return slot.status, true
}

func (p *Proxy) settings() (profile Profile, undeletable string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.profile, p.undeletable.key
}

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	p.Active.Add(1)
	defer p.Active.Add(-1)
	p.Requests.Add(1)
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		p.Writes.Add(1)
	}
	profile, key := p.settings()
	if sleep(r.Context(), profile.FirstByte) != nil {
		return
	}
	r.Body = profile.pace(r.Context(), countedBody{r.Body, &p.BytesUp})
	status, refused := p.take(&p.throttled, "")
	if !refused && r.Method == http.MethodDelete && strings.HasSuffix(r.URL.Path, "/"+key) {
		status, refused = p.take(&p.undeletable, key)
	}
	if refused {
		_, _ = io.Copy(io.Discard, r.Body)
		Refuse(w, status, errorCode(status))
		return
	}
	if _, lost := p.take(&p.lost, ""); lost {
		p.forward.ServeHTTP(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	}
	if r.URL.Query().Has("delete") && key != "" {
		p.deleteBatch(w, r, key)
		return
	}
	p.forward.ServeHTTP(w, r)
}

var batchResult = regexp.MustCompile(`<DeleteResult[^>]*>`)

// deleteBatch forwards one of S3's batches, and adds the failure of a key to its 200.
func (p *Proxy) deleteBatch(w http.ResponseWriter, r *http.Request, key string) {
	var request bytes.Buffer
	r.Body = io.NopCloser(io.TeeReader(r.Body, &request))
	reply := httptest.NewRecorder()
	p.forward.ServeHTTP(reply, r)
	text := reply.Body.String()
	if batchResult.MatchString(text) && strings.Contains(request.String(), ">"+key+"<") {
		if status, failed := p.take(&p.undeletable, key); failed {
			text = fmt.Sprintf("<DeleteResult><Error><Key>%s</Key><Code>%s</Code></Error></DeleteResult>", key, errorCode(status))
		}
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(text)))
	w.WriteHeader(reply.Code)
	_, _ = io.WriteString(w, text)
}

func (p *Proxy) reply(reply *http.Response) error {
	if reply.StatusCode == http.StatusPartialContent {
		p.Ranges.Add(1)
		p.RangedBytes.Add(reply.ContentLength)
	}
	profile, _ := p.settings()
	reply.Body = countedBody{profile.pace(reply.Request.Context(), reply.Body), &p.BytesDown}
	return nil
}

type countedBody struct {
	io.ReadCloser
	total *atomic.Int64
}

func (b countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.total.Add(int64(n))
	return n, err
}

func errorCode(status int) string {
	switch status {
	case http.StatusServiceUnavailable:
		return "SlowDown"
	case http.StatusForbidden:
		return "AccessDenied"
	}
	return strings.ReplaceAll(http.StatusText(status), " ", "")
}

// Refuse answers with an error that every provider's SDK understands.
func Refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("X-Ms-Error-Code", code)
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
}
