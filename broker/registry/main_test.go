package registry_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"shadowlog/broker/brokertest"
	"shadowlog/broker/registry"
	"shadowlog/broker/route"
)

// insideRoute lets a test run code where a handler would, with a node's registry in hand.
const insideRoute = "GET /inside/{test}"

var insiders sync.Map

func TestMain(m *testing.M) {
	registry.Routes[insideRoute] = func(r *registry.Registry, c route.Call) {
		run, _ := insiders.LoadAndDelete(c.PathValue("test"))
		run.(func(*registry.Registry, route.Call))(r, c)
	}
	goleak.VerifyTestMain(m)
}

// client speaks to one node, as a user if it has one.
type client struct {
	t    *testing.T
	node *brokertest.Node
	user string
}

func start(t *testing.T) client { return client{t: t, node: brokertest.Start(t, brokertest.Config())} }

func (c client) as(user string) client { c.user = user; return c }

func (c client) inside(run func(*registry.Registry, route.Call)) {
	c.t.Helper()
	insiders.Store(c.t.Name(), run)
	c.expect("GET /inside/"+c.t.Name(), "", "")
}

// send takes a method and a path, and headers as names and values in turn. Its status is 0 if there was no reply.
func (c client) send(request, body string, headers ...string) (status int, reply string, _ http.Header) {
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequestWithContext(c.t.Context(), method, "http://"+c.node.Info().HTTP+path, strings.NewReader(body))
	if err != nil {
		return 0, err.Error(), nil
	}
	req.Close = true
	req.Header.Set("Content-Type", "application/vnd.schemaregistry.v1+json")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	if c.user != "" {
		req.SetBasicAuth(c.user, brokertest.PasswordOf(c.user))
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, err.Error(), nil
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		return 0, err.Error(), nil
	}
	return resp.StatusCode, string(text), resp.Header
}

// expect wants success, and a reply that is equal as JSON, unless want is empty.
func (c client) expect(request, body, want string) string {
	c.t.Helper()
	status, reply, _ := c.send(request, body)
	var got, wanted any
	if status != http.StatusOK || want != "" && (json.Unmarshal([]byte(reply), &got) != nil || json.Unmarshal([]byte(want), &wanted) != nil || !reflect.DeepEqual(got, wanted)) {
		c.t.Fatalf("%.200s %.300s gave %d %.1000s, want %s", request, body, status, reply, want)
	}
	return reply
}

// refused wants an error code, its status, and a message with these words.
func (c client) refused(request, body string, code int, words ...string) {
	c.t.Helper()
	status, reply, _ := c.send(request, body)
	var got route.Error
	ok := json.Unmarshal([]byte(reply), &got) == nil && got.Code == code && strings.HasPrefix(fmt.Sprint(code), fmt.Sprint(status))
	for _, word := range words {
		ok = ok && strings.Contains(got.Message, word)
	}
	if !ok {
		c.t.Fatalf("%.200s %.300s gave %d %.1000s, want %d with %q", request, body, status, reply, code, words)
	}
}

type shown struct {
	ID, Version int32
	Schema      string
}

func (c client) get(request, body string) (reply shown) {
	c.t.Helper()
	if err := json.Unmarshal([]byte(c.expect(request, body, "")), &reply); err != nil {
		c.t.Fatal(err)
	}
	return reply
}

func (c client) register(subject, body string, want int32) {
	c.t.Helper()
	c.expect("POST /subjects/"+subject+"/versions", body, fmt.Sprintf(`{"id":%d}`, want))
}

func quote(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

// offer is a request's body. More are its other members.
func offer(kind, text string, more ...string) string {
	return "{" + strings.Join(append([]string{`"schemaType":` + quote(kind), `"schema":` + quote(text)}, more...), ",") + "}"
}

func avro(text string, more ...string) string { return offer("AVRO", text, more...) }

// record is an Avro schema with a long that is called id, and then optional fields. Any two of a name are compatible.
func record(name string, optional ...string) string {
	text := `{"type":"record","name":"` + name + `","fields":[{"name":"id","type":"long"}`
	for _, field := range optional {
		text += `,{"name":"` + field + `","type":"long","default":0}`
	}
	return text + "]}"
}

// holder is an Avro schema with one field, of a type that it does not define.
func holder(name, held string) string {
	return `{"type":"record","name":"` + name + `","fields":[{"name":"held","type":"` + held + `"}]}`
}

func refersTo(name, subject string, version int) string {
	return fmt.Sprintf(`"references":[{"name":%q,"subject":%q,"version":%d}]`, name, subject, version)
}
