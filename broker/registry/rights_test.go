package registry_test

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"shadowlog/broker"
	"shadowlog/broker/brokertest"
	"shadowlog/broker/registry"
	"shadowlog/broker/route"
	"shadowlog/internal/schema"
)

// guarded returns a superuser's client of a node with these users and ACLs.
func guarded(t *testing.T, config broker.Config, users string, acls ...string) client {
	brokertest.Guard(t, &config)
	node := brokertest.Start(t, config)
	admin := node.Dial().Login("admin")
	for user := range strings.FieldsSeq(users) {
		admin.AddUser(user)
	}
	admin.Grant(acls...)
	return client{t, node, "admin"}
}

func TestEveryRouteNeedsItsRight(t *testing.T) {
	t.Parallel()
	config := brokertest.Config()
	config.AuditLog = filepath.Join(t.TempDir(), "audit")
	c := guarded(t, config, "stranger reader writer owner viewer operator", "allow stranger all topic other",
		"allow reader describe topic orders", "allow writer write topic ord*", "allow owner alterconfigs topic orders",
		"allow viewer describe cluster", "allow operator alter cluster")
	first := avro(`"int"`, `"metadata":{"properties":{"a":"b"}}`)
	c.register("orders-value", first, 1)
	c.register("orders-value", avro(`"long"`), 2)
	const level, mode, open, filtered = `{"compatibility":"NONE"}`, `{"mode":"READWRITE"}`, "anyone", "a list"
	tests := []struct{ pattern, body, without, with string }{
		{"GET /schemas/types", "", open, "stranger"},
		{"GET /contexts", "", open, "stranger"},
		{"GET /config", "", open, "stranger"},
		{"GET /mode", "", open, "stranger"},
		{"GET /schemas", "", filtered, "reader viewer"},
		{"GET /subjects", "", filtered, "reader viewer"},
		{"GET /schemas/ids/{id}", "", "stranger", "reader writer viewer operator"},
		{"GET /schemas/ids/{id}/schema", "", "stranger", "reader viewer"},
		{"GET /schemas/ids/{id}/subjects", "", "stranger", "reader viewer"},
		{"GET /schemas/ids/{id}/versions", "", "stranger", "reader viewer"},
		{"POST /subjects/{subject}", first, "stranger", "reader viewer"},
		{"GET /subjects/{subject}/metadata", "", "stranger", "reader viewer"},
		{"GET /subjects/{subject}/versions", "", "stranger", "reader viewer"},
		{"GET /subjects/{subject}/versions/{version}", "", "stranger", "reader viewer"},
		{"GET /subjects/{subject}/versions/{version}/schema", "", "stranger", "reader viewer"},
		{"GET /subjects/{subject}/versions/{version}/referencedby", "", "stranger", "reader viewer"},
		{"POST /compatibility/subjects/{subject}/versions", first, "stranger", "reader viewer"},
		{"POST /compatibility/subjects/{subject}/versions/{version}", first, "stranger", "reader viewer"},
		{"POST /subjects/{subject}/versions", avro(`"double"`), "stranger reader owner viewer", "writer operator"},
		{"PUT /config/{subject}", level, "stranger writer viewer", "owner operator"},
		{"GET /config/{subject}", "", "stranger", "reader viewer"},
		{"DELETE /config/{subject}", "", "stranger writer viewer", "owner"},
		{"PUT /mode/{subject}", mode, "stranger writer viewer", "owner operator"},
		{"GET /mode/{subject}", "", "stranger", "reader viewer"},
		{"DELETE /mode/{subject}", "", "stranger writer viewer", "owner"},
		{"PUT /config", level, "stranger owner viewer", "operator"},
		{"DELETE /config", "", "stranger owner viewer", "operator"},
		{"PUT /mode", mode, "stranger owner viewer", "operator"},
		{"DELETE /mode", "", "stranger owner viewer", "operator"},
		{"DELETE /subjects/{subject}/versions/{version}", "", "stranger writer viewer", "owner"},
		{"DELETE /subjects/{subject}", "", "stranger writer viewer", "operator"},
	}
	audited := func(event, user, pattern string) {
		t.Helper()
		text, err := os.ReadFile(config.AuditLog)
		if want := `"event":"` + event + `","principal":"User:` + user + `","host":"127.0.0.1","request":"` + pattern + `"`; !strings.Contains(string(text), want) {
			t.Errorf("the audit log lacks %s, %v", want, err)
		}
	}
	covered := []string{insideRoute}
	for _, test := range tests {
		covered = append(covered, test.pattern)
		request := strings.NewReplacer("{id}", "1", "{subject}", "orders-value", "{version}", "1").Replace(test.pattern)
		c.as("").refused(request, test.body, 401)
		switch test.without {
		case open:
		case filtered:
			c.as("stranger").expect(request, "", `[]`)
		default:
			for user := range strings.FieldsSeq(test.without) {
				c.as(user).refused(request, test.body, 40301, "User:"+user)
				audited("denied", user, test.pattern)
			}
		}
		users := strings.Fields(test.with)
		for _, user := range users {
			if reply := c.as(user).expect(request, test.body, ""); test.without == filtered && !strings.Contains(reply, "orders-value") {
				t.Errorf("%s gave %s to %s", request, reply, user)
			}
		}
		if !strings.Contains(test.with, "reader") && test.without != open {
			audited("action", users[0], test.pattern)
		}
	}
	if slices.Sort(covered); !slices.Equal(covered, slices.Sorted(maps.Keys(registry.Routes))) {
		t.Errorf("the table has %q, and the routes are %q", covered, slices.Sorted(maps.Keys(registry.Routes)))
	}

	c.as("owner").expect("PUT /mode/orders-key", `{"mode":"IMPORT"}`, "")
	c.as("writer").refused("POST /subjects/orders-key/versions", avro(`"null"`, `"id":50`), 40301, "CLUSTER")
	c.as("operator").register("orders-key", avro(`"null"`, `"id":50`), 50)
}

func TestAConsumerResolvesReferencesAndSeesNothingElse(t *testing.T) {
	t.Parallel()
	c := guarded(t, brokertest.Config(), "consumer thief", "allow consumer read topic orders", "allow thief all topic loot")
	c.register("money", avro(record("Money")), 1)
	c.register("money", avro(record("Money", "secret")), 2)
	c.register("price", avro(holder("Price", "Money"), refersTo("Money", "money", 1)), 3)
	order := avro(holder("Order", "Price"), refersTo("Price", "price", 1))
	c.register("orders-value", order, 4)
	c.register("hidden-value", order, 4)

	consumer := c.as("consumer")
	consumer.expect("GET /subjects/price/versions/1?deleted=true", "", "")
	consumer.expect("GET /subjects/money/versions/1", "", "")
	consumer.expect("POST /subjects/money", avro(record("Money")), "")
	consumer.expect("POST /subjects/orders-value", order, "")
	consumer.expect("GET /subjects", "", `["orders-value"]`)
	consumer.expect("GET /schemas/ids/4/subjects", "", `["orders-value"]`)
	for _, path := range []string{"/subjects/money/versions/2", "/subjects/money/versions/9", "/subjects/money/versions/latest", "/subjects/none/versions/1", "/schemas/ids/2"} {
		consumer.refused("GET "+path, "", 40301)
	}
	consumer.refused("POST /subjects/money", avro(record("Money", "secret")), 40301)
	c.as("thief").refused("POST /subjects/loot/versions", avro(holder("Loot", "Money"), refersTo("Money", "money", 2)), 40301, `"money"`)

	code := func(err error) int {
		reply, _ := errors.AsType[*route.Error](err)
		if reply == nil {
			return 0
		}
		return reply.Code
	}
	c.as("thief").inside(func(r *registry.Registry, call route.Call) {
		_, _, denied := r.ByID(call, 4)
		_, _, missing := r.Parsed(call.Context(), 99)
		_, notMine := r.Register(call, "orders-key", schema.Avro, `"int"`)
		if code(denied) != 40301 || code(missing) != 40403 || code(notMine) != 40301 {
			t.Errorf("got %v, %v and %v", denied, missing, notMine)
		}
		if parsed, kind, err := r.Parsed(call.Context(), 4); err != nil || kind != schema.Avro || parsed.Check([]byte{2}) != nil {
			t.Errorf("got %s, %v", kind, err)
		}
		id, err := r.Register(call, "loot-key", schema.JSON, `{}`)
		if _, kind, readErr := r.ByID(call, id); err != nil || readErr != nil || id != 5 || kind != schema.JSON {
			t.Errorf("got %d of type %s, %v, %v", id, kind, err, readErr)
		}
	})
}

func TestAReplicasOwnACLsGiveAwayNoSchemaOfItsOrigin(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	origin := guarded(t, brokertest.OriginConfig(bucket), "alice bob", "allow alice read topic orders", "allow bob describe cluster")
	origin.node.Dial().Login("admin").Create("orders", 1)
	origin.register("orders-value", avro(`"int"`), 1)
	origin.register("shop.Order", avro(`"long"`), 2)
	origin.node.Shutdown()
	c := guarded(t, brokertest.ReplicaConfig(bucket), "local", "allow local all cluster", "allow local all topic *", "allow bob describe cluster")
	c.expect("GET /schemas/ids/2", "", "")
	c.as("alice").expect("GET /subjects", "", `["orders-value"]`)
	c.as("alice").register("orders-value", avro(`"int"`), 1)
	c.as("bob").expect("GET /subjects", "", `["orders-value","shop.Order"]`)
	c.as("local").expect("GET /subjects", "", `[]`)
	c.as("local").refused("GET /schemas/ids/2", "", 40301)
	c.as("local").refused("POST /subjects/shop.Order/versions", avro(`"long"`), 40301)
}

func TestARefusalNamesNoFieldOfAnotherTeamsSchema(t *testing.T) {
	t.Parallel()
	c := guarded(t, brokertest.Config(), "")
	const on = "confluent.value.schema.validation"
	admin := c.node.Dial().Login("admin")
	admin.Create("own", 1, on, "true")
	admin.Create("probe", 1, on, "true", "confluent.value.subject.name.strategy", "RecordNameStrategy")
	c.register("hr.Pay", avro(record("hr.Pay", "bonus")), 1)
	c.register("own-value", avro(record("hr.Pay", "bonus")), 1)
	c.inside(func(r *registry.Registry, call route.Call) {
		for topic, tells := range map[string]bool{"own": true, "probe": false} {
			checker := r.Checker(call.Directory.Topics().ByName[topic])
			if err := checker.Check(call.Context(), nil, framed(1, 2)); !errors.Is(err, registry.ErrMismatch) || strings.Contains(err.Error(), "bonus") != tells {
				t.Errorf("topic %s gave %v", topic, err)
			}
		}
	})
}
