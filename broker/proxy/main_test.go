package proxy_test

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"shadowlog/broker/brokertest"
	"shadowlog/broker/proxy"
	"shadowlog/broker/route"
)

// proxies has each node's by its HTTP address, once it has had a request.
var proxies sync.Map

type brokenWriter struct{ http.ResponseWriter }

func (brokenWriter) Write([]byte) (int, error) { return 0, errors.New("the connection is broken") }

func TestMain(m *testing.M) {
	for pattern, serve := range proxy.Routes {
		proxy.Routes[pattern] = func(p *proxy.Proxy, c route.Call) {
			proxies.Store(c.Context().Value(http.LocalAddrContextKey).(net.Addr).String(), p)
			if c.Header.Get("Break-Reply") != "" {
				c.W = brokenWriter{c.W}
			}
			serve(p, c)
		}
	}
	goleak.VerifyTestMain(m)
}

const plain = "application/vnd.kafka.v2+json"

func embedded(format string) string { return "application/vnd.kafka." + format + ".v2+json" }

// client sends requests to paths below a base.
type client struct {
	t          testing.TB
	http       *http.Client
	base, user string
	headers    []string
}

func clientOf(t testing.TB, n *brokertest.Node) client {
	transport := &http.Transport{MaxIdleConnsPerHost: 64}
	t.Cleanup(transport.CloseIdleConnections)
	return client{t: t, http: &http.Client{Transport: transport}, base: "http://" + n.Info().HTTP}
}

func proxyOf(n *brokertest.Node) *proxy.Proxy {
	p, _ := proxies.Load(n.Info().HTTP)
	return p.(*proxy.Proxy)
}

// start runs a node with the topic events.
func start(t testing.TB, partitions int32, configs ...string) (*brokertest.Node, client) {
	n := brokertest.Start(t, brokertest.Config())
	n.Dial().Create("events", partitions, configs...)
	return n, clientOf(t, n)
}

func (c client) as(user string) client {
	c.user = user
	return c
}

func (c client) with(header, value string) client {
	c.headers = append([]string{header, value}, c.headers...)
	return c
}

func (c client) in(format string) client {
	return c.with("Content-Type", embedded(format)).with("Accept", embedded(format))
}

type answer struct {
	status            int
	contentType, body string
}

// code is the error's, or else the status.
func (a answer) code() int {
	var e route.Error
	_ = json.Unmarshal([]byte(a.body), &e)
	return cmp.Or(e.Code, a.status)
}

func (c client) try(request string, body io.Reader) (answer, error) {
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequestWithContext(c.t.Context(), method, c.base+path, body)
	if err != nil {
		return answer{}, err
	}
	for i := 0; i < len(c.headers); i += 2 {
		req.Header.Set(c.headers[i], cmp.Or(req.Header.Get(c.headers[i]), c.headers[i+1]))
	}
	if c.user != "" {
		req.SetBasicAuth(c.user, brokertest.PasswordOf(c.user))
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header.Get("Content-Type"), strings.TrimSpace(string(text))}, err
}

func (c client) send(request, body string) answer {
	c.t.Helper()
	a, err := c.try(request, strings.NewReader(body))
	if err != nil {
		c.t.Fatalf("%s: %v", request, err)
	}
	return a
}

// expect checks the code, and that the reply has each of the words.
func (c client) expect(request, body string, code int, words ...string) answer {
	c.t.Helper()
	a := c.send(request, body)
	if a.code() != code || !strings.HasPrefix(fmt.Sprint(code), fmt.Sprint(a.status)) {
		c.t.Fatalf("%s %.200s: got %d %.500s; want %d", request, body, a.status, a.body, code)
	}
	for _, word := range words {
		if !strings.Contains(a.body, word) {
			c.t.Fatalf("%s %.200s: got %.500s; want %s in it", request, body, a.body, word)
		}
	}
	return a
}

func (c client) equal(request, body, want string) {
	c.t.Helper()
	if got := c.expect(request, body, http.StatusOK).body; got != want {
		c.t.Fatalf("%s: got\n%.1000s\nwant\n%s", request, got, want)
	}
}

func parse[T any](t testing.TB, a answer) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(a.body), &v); err != nil {
		t.Fatalf("%.300s: %v", a.body, err)
	}
	return v
}

type record struct {
	Topic      string
	Key, Value []byte
	Partition  int32
	Offset     int64
}

type outcome struct {
	Partition int32
	Offset    *int64
	Code      int `json:"error_code"`
	Error     string
}

func binaryBody(values ...string) string {
	records := make([]string, len(values))
	for i, v := range values {
		records[i] = `{"value":"` + base64.StdEncoding.EncodeToString([]byte(v)) + `"}`
	}
	return `{"records":[` + strings.Join(records, ",") + `]}`
}

func (c client) produce(path, body string) []outcome {
	c.t.Helper()
	return parse[struct{ Offsets []outcome }](c.t, c.expect("POST "+path, body, http.StatusOK)).Offsets
}

// instance makes one, and returns a client whose base is its URI.
func (c client) instance(group, config string) client {
	c.t.Helper()
	c.base = parse[map[string]string](c.t, c.expect("POST /consumers/"+group, config, http.StatusOK))["base_uri"]
	return c
}

const (
	manual    = `{"auto.offset.reset":"earliest","auto.commit.enable":"false"}`
	automatic = `{"auto.offset.reset":"earliest"}`
	first     = `{"partitions":[{"topic":"events","partition":0}]}`
)

func (c client) subscribed() client {
	c.t.Helper()
	c.expect("POST /subscription", `{"topics":["events"]}`, http.StatusNoContent)
	return c
}

func (c client) assigned() client {
	c.t.Helper()
	c.expect("POST /assignments", first, http.StatusNoContent)
	return c
}

func (c client) poll(query string) []record {
	c.t.Helper()
	return parse[[]record](c.t, c.expect("GET /records?"+query, "", http.StatusOK))
}

// read polls until it has at least this many records.
func (c client) read(count int, query string) (records []record) {
	c.t.Helper()
	brokertest.Eventually(c.t, fmt.Sprint(count, " records are read"), func() bool {
		records = append(records, c.poll(query)...)
		return len(records) >= count
	})
	return records
}

func (c client) partitions() int {
	c.t.Helper()
	return strings.Count(c.expect("GET /assignments", "", http.StatusOK).body, `"topic"`)
}

// expectCommitted checks the group's offset in partition 0, which is -1 for none.
func (c client) expectCommitted(offset int) {
	c.t.Helper()
	want := fmt.Sprintf(`{"offsets":[{"topic":"events","partition":0,"offset":%d,"metadata":""}]}`, offset)
	if offset < 0 {
		want = `{"offsets":[]}`
	}
	c.equal("GET /offsets", first, want)
}

func expectValues(t testing.TB, records []record, want string) {
	t.Helper()
	var values []string
	for _, r := range records {
		values = append(values, string(r.Value))
	}
	if got := strings.Join(values, " "); got != want {
		t.Fatalf("got the values %.300q; want %.300q", got, want)
	}
}
