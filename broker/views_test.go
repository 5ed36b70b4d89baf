package broker_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.yaml.in/yaml/v3"

	"shadowlog/broker/admin"
	"shadowlog/broker/brokertest"
	"shadowlog/internal/browse"
)

func view[T admin.Reply](t *testing.T, c webClient, n *brokertest.Node, path string) (reply T) {
	t.Helper()
	if err := json.Unmarshal([]byte(c.expect(t, n, "GET "+path, "", http.StatusOK)), &reply); err != nil {
		t.Fatal(err)
	}
	return reply
}

// commitAt has a group commit an offset of partition 0, on a lone node.
func commitAt(t *testing.T, c *brokertest.Client, group, topic string, offset int64) {
	t.Helper()
	brokertest.Ask[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{CoordinatorKey: group})
	req := &kmsg.OffsetCommitRequest{Version: 8, Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}}},
	}}
	brokertest.Eventually(t, "the offset is committed", func() bool {
		return brokertest.Ask[*kmsg.OffsetCommitResponse](c, req).Topics[0].Partitions[0].ErrorCode == 0
	})
}

func TestViewsShowOnlyWhatTheirClientMaySee(t *testing.T) {
	t.Parallel()
	config := brokertest.Config()
	brokertest.Guard(t, &config)
	n := brokertest.Start(t, config)
	root := n.Dial().Login("admin")
	for _, name := range []string{"readable", "visible", "hidden"} {
		root.Create(name, 1)
		root.Produce(name, 0, "of "+name, "more")
		commitAt(t, root, "ours", name, 1)
	}
	commitAt(t, root, "theirs", "readable", 0)
	root.AddUser("alice")
	root.Grant("allow alice read topic readable", "allow alice describe topic visible", "allow alice describe group ours", "allow alice read topic hidden 10.0.0.1")
	alice := webClient{user: "alice"}

	if list := view[admin.Topics](t, alice, n, "/v1/topics"); list.Total != 2 || list.Topics[0].Name != "readable" || list.Topics[1].Name != "visible" {
		t.Errorf("she sees %+v", list)
	}
	if topic := view[admin.Topic](t, alice, n, "/v1/topics/visible"); topic.Settings != nil || topic.Partitions[0].Offsets.End != 2 {
		t.Errorf("she sees %+v", topic)
	}
	if got := view[admin.Records](t, alice, n, "/v1/topics/readable/partitions/0/records").Records; len(got) != 2 || string(got[0].Value) != "of readable" {
		t.Errorf("she reads %+v", got)
	}
	if list := view[admin.Groups](t, alice, n, "/v1/groups"); list.Total != 1 || list.Groups[0].Lag != 2 || !slices.Equal(list.Groups[0].Topics, []string{"readable", "visible"}) {
		t.Errorf("she sees %+v", list)
	}
	if strings.Contains(n.Log(), "event=denied") {
		t.Error("pages that she may see have put a denial in the audit log")
	}
	for _, path := range []string{"topics/hidden", "topics/absent", "topics/hidden/partitions/0/records", "topics/visible/partitions/0/records", "group?name=theirs", "group?name=absent", "status"} {
		alice.expect(t, n, "GET /v1/"+path, "", http.StatusForbidden)
	}
	if !strings.Contains(n.Log(), "principal=User:alice host=127.0.0.1 request=Fetch operation=READ resource=TOPIC name=visible") {
		t.Error("the denial of her read is not in the audit log")
	}
}

func TestAnyNodeShowsPartitionsThatOthersLead(t *testing.T) {
	t.Parallel()
	c := brokertest.StartCluster(t, 3, nil)
	c.AwaitHealthy(3)
	c.Create("events", 6)
	for p := range int32(6) {
		c.Writer("events", p).Write(int(p)+1, 10)
	}
	for _, n := range c.Nodes {
		brokertest.Eventually(t, "everything is seen to be archived", func() bool {
			topics := view[admin.Topics](t, webClient{}, n, "/v1/topics").Topics
			return topics[0].Usage.Partitions == 6 && topics[0].Both == 21 && view[admin.Status](t, webClient{}, n, "/v1/status").Bucket.Bytes == topics[0].ArchivedBytes
		})
		topic := view[admin.Topic](t, webClient{}, n, "/v1/topics/events?skip=2&limit=3")
		if topic.Total != 6 || len(topic.Partitions) != 3 {
			t.Fatalf("got %+v", topic)
		}
		for i, p := range topic.Partitions {
			end := int64(i + 3)
			if p.Offsets == nil || *p.Offsets != (browse.Tiers{ArchivedEnd: end, End: end}) {
				t.Errorf("partition %d is %+v", p.Number, p)
			}
			got := view[admin.Records](t, webClient{}, n, fmt.Sprintf("/v1/topics/events/partitions/%d/records?from=-2&limit=1", p.Number))
			if len(got.Records) != 1 || got.Records[0].Offset != end-2 || got.Next != end-1 {
				t.Errorf("partition %d gives %+v", p.Number, got)
			}
		}
	}
}

func TestViewsRefuseBadParametersAndCutLargeRecords(t *testing.T) {
	t.Parallel()
	n := brokertest.Start(t, brokertest.Config())
	n.Dial().Create("events", 1)
	for range 40 {
		n.Dial().Produce("events", 0, "x"+strings.Repeat("é", 40_000))
	}
	got := view[admin.Records](t, webClient{}, n, "/v1/topics/events/partitions/0/records")
	if r := got.Records[0]; !r.Cut || r.Size != 80_001 || string(r.Value) != "x"+strings.Repeat("é", 32_767) || got.Next != 33 {
		t.Errorf("the first has %d of %d bytes, and the reply goes on at %d", len(r.Value), r.Size, got.Next)
	}
	for path, status := range map[string]int{
		"topics?limit=1001": 400, "topics?skip=-1": 400, "topics/absent": 404, "topics/a%20b": 404, "topics/events/partitions/1/records": 404,
		"topics/events/partitions/x/records": 400, "topics/events/partitions/0/records?from=41": 400, "topics/events/partitions/0/records?from=soon": 400,
		"group": 400, "group?name=..": 404, "topics?skip=9": 200,
	} {
		webClient{}.expect(t, n, "GET /v1/"+path, "", status)
	}
}

func TestViewSkipsARecordThatWouldTakeMuchMemory(t *testing.T) {
	t.Parallel()
	n := brokertest.Start(t, brokertest.Config())
	n.Dial().Create("events", 1)
	client, err := kgo.NewClient(kgo.SeedBrokers(n.Info().Kafka), kgo.DefaultProduceTopic("events"), kgo.ProducerBatchMaxBytes(16<<20), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if err := client.ProduceSync(t.Context(), kgo.SliceRecord(make([]byte, 5<<20)), &kgo.Record{Headers: make([]kgo.RecordHeader, 100_000)}, kgo.StringRecord("small")).FirstErr(); err != nil {
		t.Fatal(err)
	}
	got := view[admin.Records](t, webClient{}, n, "/v1/topics/events/partitions/0/records").Records
	if len(got) != 3 || !got[0].Cut || got[0].Value != nil || got[0].Size < 5<<20 || !got[1].Cut || got[1].Headers != nil || got[1].Offset != 1 || got[2].Cut || string(got[2].Value) != "small" {
		t.Fatalf("got %+v", got)
	}
}

func TestViewOfRecordsIsHeldToItsClientsQuota(t *testing.T) {
	t.Parallel()
	n := brokertest.Start(t, brokertest.Config())
	n.Dial().Create("events", 1)
	n.Dial().Produce("events", 0, strings.Repeat("x", 500_000))
	n.Dial().SetQuota("ANONYMOUS", "consumer_byte_rate", 1000)
	for _, status := range []int{http.StatusOK, http.StatusTooManyRequests} {
		webClient{}.expect(t, n, "GET /v1/topics/events/partitions/0/records", "", status)
	}
}

func TestOpenListenerOnLoopbackRefusesAStrangersHostName(t *testing.T) {
	t.Parallel()
	n := brokertest.Start(t, brokertest.Config())
	for host, want := range map[string]string{"rebound.test:9644": "421", "localhost:9644": "200", "[::1]:80": "200"} {
		c, status := brokertest.Dial(t, n.Info().HTTP), make([]byte, len("HTTP/1.1 200"))
		_, _ = fmt.Fprintf(c, "GET /v1/topics HTTP/1.1\r\nHost: %s\r\n\r\n", host)
		if _, err := c.Read(status); err != nil || !strings.HasSuffix(string(status), want) {
			t.Errorf("%s: got %q, %v", host, status, err)
		}
	}
}

func TestNodeThatWaitsForItsPeersIsLiveAndNotReady(t *testing.T) {
	t.Parallel()
	c := brokertest.StartCluster(t, 3, nil)
	c.Crash(1, 2)
	brokertest.Eventually(t, "the last node is not ready", func() bool {
		status, _ := c.Nodes[0].Call(http.MethodGet, "/ready", "")
		return status == http.StatusServiceUnavailable
	})
	webClient{}.expect(t, c.Nodes[0], "GET /live", "", http.StatusOK)
}

// closed forbids the fields that a schema does not name.
func closed(node any) any {
	switch n := node.(type) {
	case map[string]any:
		for key := range n {
			n[key] = closed(n[key])
		}
		if n["type"] == "object" && n["properties"] != nil {
			n["additionalProperties"] = false
		}
	case []any:
		for i := range n {
			n[i] = closed(n[i])
		}
	}
	return node
}

func TestOpenAPIDescribesEveryRouteAndItsReplies(t *testing.T) {
	t.Parallel()
	store, _ := brokertest.NewBucket()
	origin := brokertest.Start(t, brokertest.OriginConfig(store))
	origin.Dial().Create("none", 1)
	origin.Dial().Produce("none", 0, "text", "\xff")
	commitAt(t, origin.Dial(), "billing", "none", 1)
	code := base64.StdEncoding.EncodeToString([]byte(`function transform(r) { throw new Error("no") }`))
	webClient{}.expect(t, origin, "PUT /v1/transforms/none", `{"input": "none", "outputs": ["out"], "language": "javascript", "code": "`+code+`"}`, http.StatusOK)
	brokertest.Eventually(t, "the transform stops", func() bool { return origin.Metric("shadowlog_transform_stopped_partitions") == 1 })
	origin.AwaitArchived()
	replica := brokertest.Start(t, brokertest.ReplicaConfig(store))
	brokertest.Eventually(t, "there is a sample", func() bool { return len(view[admin.Status](t, webClient{}, origin, "/v1/status").History) > 0 })

	var document map[string]any
	if err := yaml.Unmarshal(admin.OpenAPI, &document); err != nil {
		t.Fatal(err)
	}
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("openapi.json", closed(document)); err != nil {
		t.Fatal(err)
	}
	described := map[string]bool{}
	for path, methods := range document["paths"].(map[string]any) {
		for method := range methods.(map[string]any) {
			described[strings.ToUpper(method)+" "+path] = true
			if method != "get" || !strings.HasPrefix(path, "/v1/") {
				continue
			}
			pointer := strings.NewReplacer("/", "~1", "{", "%7B", "}", "%7D").Replace(path)
			schema, err := compiler.Compile("openapi.json#/paths/" + pointer + "/get/responses/200/content/application~1json/schema")
			if err != nil {
				t.Fatal(err)
			}
			answered := false
			for _, n := range []*brokertest.Node{origin, replica} {
				if status, reply, _ := (webClient{}).try(t, n, "GET "+path+"?name=billing", ""); status == http.StatusOK {
					body, _ := jsonschema.UnmarshalJSON(strings.NewReader(reply))
					if answered = true; schema.Validate(body) != nil {
						t.Errorf("%s: %v", path, schema.Validate(body))
					}
				}
			}
			if !answered {
				t.Errorf("%s has no answer to check", path)
			}
		}
	}
	routes := slices.DeleteFunc(slices.Clone(origin.Routes()), func(r string) bool { return !strings.Contains(r, " /v1/") })
	want := slices.Sorted(slices.Values(append(routes, "GET /live", "GET /ready", "GET /metrics")))
	if got := slices.Sorted(maps.Keys(described)); !slices.Equal(got, want) {
		t.Errorf("it describes\n%q\nand the node has\n%q", got, want)
	}
}
