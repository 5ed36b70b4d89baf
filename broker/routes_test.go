package broker_test

import (
	"cmp"
	"crypto/tls"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"shadowlog/broker/auth"
	"shadowlog/broker/auth/authtest"
	"shadowlog/broker/brokertest"
	"shadowlog/broker/proxy"
	"shadowlog/broker/registry"
)

// byResource is for a route that needs rights on topics or groups, which views_test.go covers.
const byResource = ""

// routeRights gives the operation on the cluster that each route needs.
var routeRights = map[string]string{
	"GET /metrics": "describe", "GET /v1/nodes": "describe", "GET /v1/replica": "describe", "GET /v1/replica/offsets": "describe",
	"POST /v1/nodes/{id}/drain": "alter", "POST /v1/nodes/{id}/resume": "alter", "POST /v1/nodes/{id}/decommission": "alter",
	"POST /v1/follows": "alter", "DELETE /v1/follows/{name}": "alter", "POST /v1/topics/restore": "alter", "POST /v1/replica/promote": "alter",
	"GET /v1/status": "describe", "GET /v1/topics": byResource, "GET /v1/topics/{name}": byResource, "GET /v1/groups": byResource, "GET /v1/group": byResource,
	"GET /v1/topics/{name}/partitions/{partition}/records": byResource,
	"GET /v1/transforms": "describe", "GET /v1/transforms/{name}/logs": "alter", "PUT /v1/transforms/{name}": "alter", "DELETE /v1/transforms/{name}": "alter",
	"POST /v1/transforms/{name}/pause": "alter", "POST /v1/transforms/{name}/resume": "alter",
	"GET /debug/pprof/": "alter", "GET /debug/pprof/profile": "alter", "GET /debug/pprof/trace": "alter",
}

// webClient calls a node's HTTP listener.
type webClient struct {
	tls         *tls.Config
	user, token string
	// password is PasswordOf the user, if it is empty.
	password string
}

func (c webClient) try(t *testing.T, n *brokertest.Node, pattern, body string) (status int, reply string, _ error) {
	t.Helper()
	method, path, _ := strings.Cut(strings.NewReplacer("{id}", "7", "{name}", "none", "{partition}", "0", "/profile", "/profile?seconds=1", "/trace", "/trace?seconds=0.01").Replace(pattern), " ")
	scheme := "http://"
	if c.tls != nil {
		scheme = "https://"
	}
	req, err := http.NewRequestWithContext(t.Context(), method, scheme+n.Info().HTTP+path, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	if req.Close = true; c.user != "" {
		req.SetBasicAuth(c.user, cmp.Or(c.password, brokertest.PasswordOf(c.user)))
	} else if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	resp, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: c.tls}}).Do(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(text), err
}

func (c webClient) expect(t *testing.T, n *brokertest.Node, pattern, body string, want int) string {
	t.Helper()
	status, reply, err := c.try(t, n, pattern, body)
	if err != nil || status != want {
		t.Errorf("%s as %q: got %d %.200s, %v; want %d", pattern, c.user, status, reply, err, want)
	}
	return reply
}

func TestEveryRouteNeedsCredentialsAndItsRight(t *testing.T) {
	t.Parallel()
	config, issuer := brokertest.Config(), authtest.NewIssuer(t)
	brokertest.Guard(t, &config)
	config.Auth.Mechanisms, config.Auth.OIDC.Issuer, config.Auth.OIDC.Audience = append(config.Auth.Mechanisms, auth.OAuthBearer), issuer.URL, authtest.Audience
	config.Profiles = true
	n := brokertest.Start(t, config)
	routeRights := maps.Clone(routeRights)
	// Each of these has a test of every route's rights, in its own package.
	for _, pattern := range slices.Concat(slices.Collect(maps.Keys(registry.Routes)), slices.Collect(maps.Keys(proxy.Routes))) {
		routeRights[pattern] = byResource
	}
	if got, want := slices.Sorted(slices.Values(n.Routes())), slices.Sorted(maps.Keys(routeRights)); !slices.Equal(got, want) {
		t.Fatalf("the node has the routes\n%q\nand routeRights has\n%q", got, want)
	}
	admin := n.Dial().Login("admin")
	for _, user := range []string{"nobody", "describe", "alter"} {
		admin.AddUser(user)
	}
	admin.Grant("allow describe describe cluster", "allow alter alter cluster", "allow nobody all topic *", "allow nobody alter_configs cluster")
	for _, public := range []string{"/ready", "/live", "/", "/console/app.js", "/openapi.yaml"} {
		webClient{}.expect(t, n, "GET "+public, "", http.StatusOK)
	}
	for pattern, right := range routeRights {
		for _, stranger := range []webClient{{}, {user: "describe", password: "wrong"}, {user: "unknown"}, {token: "junk"}} {
			stranger.expect(t, n, pattern, "", http.StatusUnauthorized)
		}
		if right == byResource {
			continue
		}
		webClient{user: "nobody"}.expect(t, n, pattern, "", http.StatusForbidden)
		// A token's subject is not the user whose password is in a file.
		webClient{token: issuer.Token("admin")}.expect(t, n, pattern, "", http.StatusForbidden)
		if right == "alter" {
			webClient{user: "describe"}.expect(t, n, pattern, "", http.StatusForbidden)
		}
		for _, entitled := range []webClient{{user: right}, {user: "admin"}, {token: issuer.Token(right)}} {
			if status, reply, err := entitled.try(t, n, pattern, ""); err != nil || !slices.Contains([]int{200, 400, 404, 409}, status) {
				t.Errorf("%s with its right: got %d %s, %v", pattern, status, reply, err)
			}
		}
	}
}

func TestIdleConnectionsDoNotKeepAProbeOut(t *testing.T) {
	t.Parallel()
	n := brokertest.Start(t, brokertest.Config())
	for range 300 {
		if _, err := brokertest.Dial(t, n.Info().HTTP).Write([]byte("GET /rea")); err != nil {
			t.Fatal(err)
		}
	}
	webClient{}.expect(t, n, "GET /ready", "", http.StatusOK)
}

func TestProfilesAreOffUnlessAskedFor(t *testing.T) {
	t.Parallel()
	webClient{}.expect(t, brokertest.Start(t, brokertest.Config()), "GET /debug/pprof/heap", "", http.StatusNotFound)
}
