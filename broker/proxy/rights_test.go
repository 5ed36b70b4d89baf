package proxy_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"shadowlog/broker/brokertest"
	"shadowlog/broker/proxy"
)

func guarded(t *testing.T) (*brokertest.Client, client) {
	config := brokertest.Config()
	brokertest.Guard(t, &config)
	n := brokertest.Start(t, config)
	root := n.Dial().Login("admin")
	root.Create("events", 1)
	root.Produce("events", 0, "secret")
	root.AddUser("alice")
	root.AddUser("bob")
	return root, clientOf(t, n)
}

func TestEveryRouteNeedsItsRight(t *testing.T) {
	t.Parallel()
	const (
		partition = "/topics/{topic}/partitions/{partition}"
		instance  = "/consumers/{group}/instances/{instance}"
		offsets   = `{"offsets":[{"topic":"events","partition":0,"offset":0}]}`
		describe  = "describe topic events"
		read      = "read topic events"
		write     = "write topic events"
		group     = "read group g"
	)
	// Alice lacks each of the rights in turn, and then has them all.
	routes := map[string]struct {
		body   string
		rights []string
	}{
		"GET /brokers": {}, "GET /topics": {"", []string{describe}},
		"GET /topics/{topic}": {"", []string{describe}}, "GET /topics/{topic}/partitions": {"", []string{describe}},
		"GET " + partition: {"", []string{describe}}, "GET " + partition + "/offsets": {"", []string{describe}},
		"GET " + partition + "/messages": {"", []string{read}},
		"POST /topics/{topic}":           {binaryBody("v"), []string{write}}, "POST " + partition: {binaryBody("v"), []string{write}},
		"POST /consumers/{group...}": {"", []string{group}}, "DELETE " + instance: {},
		"POST " + instance + "/subscription": {`{"topics":["events"]}`, []string{group, read}},
		"GET " + instance + "/subscription":  {"", []string{group}}, "DELETE " + instance + "/subscription": {"", []string{group}},
		"POST " + instance + "/assignments": {first, []string{group, read}}, "GET " + instance + "/assignments": {"", []string{group}},
		"POST " + instance + "/positions":           {offsets, []string{group, read}},
		"POST " + instance + "/positions/beginning": {first, []string{group, read}}, "POST " + instance + "/positions/end": {first, []string{group, read}},
		"POST " + instance + "/offsets": {offsets, []string{group, read}}, "GET " + instance + "/offsets": {first, []string{group, describe}},
		"GET " + instance + "/records": {"", []string{group, read}},
	}
	if got, want := slices.Sorted(maps.Keys(routes)), slices.Sorted(maps.Keys(proxy.Routes)); !slices.Equal(got, want) {
		t.Fatalf("the test has\n%q\nand the proxy has\n%q", got, want)
	}
	root, c := guarded(t)
	alice := c.as("alice")
	holding := func(rights []string, do func()) {
		for _, right := range rights {
			root.Grant("allow alice " + right)
		}
		do()
		for _, right := range rights {
			if err := root.Revoke("allow alice " + right); err != nil {
				t.Fatal(err)
			}
		}
	}
	root.Grant("allow bob all topic *", "allow bob all group *")
	for pattern, route := range routes {
		request := strings.NewReplacer("{topic}", "events", "{partition}", "0", "{group}", "g", "{group...}", "g", "{instance}", "i").Replace(pattern) + "?offset=0&timeout=0"
		if strings.Contains(pattern, instance) {
			holding([]string{group, read}, func() {
				alice.send("DELETE /consumers/g/instances/i", "")
				if in := alice.instance("g", `{"name":"i","auto.commit.enable":false}`); !strings.Contains(pattern, "subscription") {
					in.assigned()
				}
			})
			c.as("bob").expect(request, route.body, 40403)
		}
		c.expect(request, route.body, 401)
		for i := range route.rights {
			holding(slices.Delete(slices.Clone(route.rights), i, i+1), func() {
				switch pattern {
				case "GET /topics":
					alice.equal(request, "", "[]")
				case "GET " + instance + "/records":
					alice.expect(request, route.body, 40301)
				default:
					alice.expect(request, route.body, 40301, "User:alice lacks the right")
				}
			})
		}
		holding(route.rights, func() {
			if a := alice.send(request, route.body); a.status/100 != 2 || strings.Contains(a.body, `"error":"`) || pattern == "GET /topics" && a.body != `["events"]` {
				t.Errorf("%s with its rights: got %+v", pattern, a)
			}
		})
	}
}

func TestInstanceHasItsOwnersRightsAsTheyAreNow(t *testing.T) {
	t.Parallel()
	root, c := guarded(t)
	root.Grant("allow alice read topic events", "allow alice read group g", "allow bob read group g")
	in := c.as("alice").instance("g", `{"name":"same","auto.offset.reset":"earliest"}`).subscribed()
	c.as("bob").instance("g", `{"name":"same"}`).equal("GET /subscription", "", `{"topics":[]}`)
	expectValues(t, in.read(1, ""), "secret")
	root.Grant("deny alice read topic events")
	root.Produce("events", 0, "later")
	in.expect("GET /records", "", 40301)
	if err := root.Revoke("deny alice read topic events"); err != nil {
		t.Fatal(err)
	}
	expectValues(t, in.read(1, ""), "later")
	c.as("alice").expect("GET /topics/absent", "", 40301)
	c.as("alice").expect("GET /topics/events", "", 200, `"configs":{}`)
}
