package proxy_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/broker/proxy"
)

func kafkaClient(t testing.TB, n *brokertest.Node, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	k, err := kgo.NewClient(append(opts, kgo.SeedBrokers(n.Info().Kafka), kgo.DefaultProduceTopic("events"))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(k.Close)
	return k
}

func TestMetadataHasConfluentsShape(t *testing.T) {
	t.Parallel()
	n, c := start(t, 2, "retention.ms", "86400000")
	n.Dial().Produce("events", 1, "a", "b")
	partition := `{"partition":%d,"leader":0,"replicas":[{"broker":0,"leader":true,"in_sync":true}]}`
	both := fmt.Sprintf("["+partition+","+partition+"]", 0, 1)
	c.equal("GET /brokers", "", `{"brokers":[0]}`)
	c.equal("GET /topics", "", `["events"]`)
	c.expect("GET /topics/events", "", 200, `{"name":"events","configs":{`, `"retention.ms":"86400000"`, `"partitions":`+both)
	c.equal("GET /topics/events/partitions", "", both)
	c.equal("GET /topics/events/partitions/1", "", fmt.Sprintf(partition, 1))
	c.equal("GET /topics/events/partitions/1/offsets", "", `{"beginning_offset":0,"end_offset":2}`)
	for path, code := range map[string]int{"absent": 40401, "absent/partitions/0": 40401, "events/partitions/2": 40402, "events/partitions/x/offsets": 40402} {
		c.expect("GET /topics/"+path, "", code)
	}
	for accept, want := range map[string]string{"": plain, "*/*": plain, "application/json": "application/json", "text/html, application/json;q=0.5, " + plain: plain} {
		if got := c.with("Accept", accept).expect("GET /topics", "", 200).contentType; got != want {
			t.Errorf("Accept %q gives %q", accept, got)
		}
	}
	c.with("Accept", "application/vnd.kafka.v1+json").expect("GET /topics", "", 406)
}

func TestKeysGoWhereAKafkaClientPutsThem(t *testing.T) {
	t.Parallel()
	n, c := start(t, 7)
	k := kafkaClient(t, n)
	var sent []*kgo.Record
	var entries []string
	for i := range 40 {
		sent = append(sent, kgo.KeyStringRecord(fmt.Sprint(i%20), "kafka"))
		entries = append(entries, fmt.Sprintf(`{"key":%d,"value":%d}`, i%20, i))
	}
	if err := k.ProduceSync(t.Context(), sent...).FirstErr(); err != nil {
		t.Fatal(err)
	}
	last := map[int32]int64{}
	for i, o := range c.in("json").produce("/topics/events", `{"records":[`+strings.Join(entries, ",")+`]}`) {
		if o.Partition != sent[i].Partition || *o.Offset <= last[o.Partition] || n.Dial().ReadAll("events", o.Partition)[*o.Offset] != fmt.Sprint(i) {
			t.Fatalf("record %d is at offset %d of partition %d, and its key belongs in %d", i, *o.Offset, o.Partition, sent[i].Partition)
		}
		last[o.Partition] = *o.Offset
	}
}

func TestBinaryAndJSONKeepNullsAndText(t *testing.T) {
	t.Parallel()
	n, c := start(t, 2)
	c.in("binary").equal("POST /topics/events/partitions/0", `{"records":[{"key":"","value":"\/\/8="},{"key":"aw","value":null}]}`,
		`{"offsets":[{"partition":0,"offset":0,"error_code":null,"error":null},{"partition":0,"offset":1,"error_code":null,"error":null}],`+
			`"key_schema_id":null,"value_schema_id":null}`)
	c.equal("GET /topics/events/partitions/0/messages?offset=0&count=9", "",
		`[{"topic":"events","key":"","value":"//8=","partition":0,"offset":0},{"topic":"events","key":"aw==","value":null,"partition":0,"offset":1}]`)

	const text = `{"z":"<b>é & 😀</b>","a":12345678901234567890.10}`
	c.in("json").produce("/topics/events", `{"records":[{"partition":1,"value":`+strings.ReplaceAll(text, `":`, "\" :\n")+`}]}`)
	if got := n.Dial().ReadAll("events", 1); !slices.Equal(got, []string{text}) {
		t.Errorf("the log has %q", got)
	}
	a := c.in("json").expect("GET /topics/events/partitions/1/messages?offset=0", "", 200, `"key":null,"value":`+text)
	if a.contentType != embedded("json") {
		t.Errorf("the content type is %q", a.contentType)
	}
}

func quoted(text string) string {
	q, _ := json.Marshal(text)
	return string(q)
}

func TestFormatsWithSchemasGoBothWays(t *testing.T) {
	t.Parallel()
	n, root := start(t, 1)
	for _, f := range []struct{ format, schema, value, wire, bad string }{
		{"avro", `{"type":"record","name":"U","fields":[{"name":"n","type":["null","string"]}]}`, `{"n":{"string":"é"}}`, "\x02\x04é", `{"n":7}`},
		{"jsonschema", `{"type":"object","properties":{"n":{"type":"string"}}}`, `{"n":"é"}`, `{"n":"é"}`, `{"n":7}`},
		{"protobuf", `syntax = "proto3"; message U { string n = 1; }`, `{"n":"é"}`, "\x00\x0a\x02é", `{"n":7}`},
	} {
		c, path := root.in(f.format), "/topics/"+f.format
		n.Dial().Create(f.format, 1)
		c.expect("POST "+path, `{"records":[{"key":1}]}`, 42201)
		c.expect("POST "+path, `{"records":[{"value":1}]}`, 42202)
		c.expect("POST "+path, `{"value_schema":"{nonsense","records":[{"value":1}]}`, 42205)
		c.expect("POST "+path, `{"value_schema_id":999,"records":[{"value":1}]}`, 42205)
		ids := parse[struct {
			Key   int `json:"key_schema_id"`
			Value int `json:"value_schema_id"`
		}](t, c.expect("POST "+path, fmt.Sprintf(`{"key_schema":%s,"value_schema":%[1]s,"records":[{"key":%s,"value":%[2]s}]}`, quoted(f.schema), f.value), 200))
		root.expect("GET /subjects/"+f.format+"-value/versions/1", "", 200, fmt.Sprintf(`"id":%d`, ids.Value))
		c.expect("POST "+path, fmt.Sprintf(`{"value_schema_id":%d,"records":[{"value":%s},{"value":%s}]}`, ids.Value, f.value, f.bad), 42203, "records[1].value")
		c.produce(path, fmt.Sprintf(`{"value_schema_id":%d,"records":[{"value":%s}]}`, ids.Value, f.value))
		wire := string([]byte{0, 0, 0, 0, byte(ids.Value)}) + f.wire
		if got := n.Dial().ReadAll(f.format, 0); !slices.Equal(got, []string{wire, wire}) || ids.Key != ids.Value {
			t.Fatalf("%s: the log has %q, with the IDs %v", f.format, got, ids)
		}
		n.Dial().Produce(f.format, 0, wire, "no header")
		want := fmt.Sprintf(`[{"topic":"%s","key":%s,"value":%[2]s,"partition":0,"offset":0},{"topic":"%[1]s","key":null,"value":%[2]s,"partition":0,"offset":1},`+
			`{"topic":"%[1]s","key":null,"value":%[2]s,"partition":0,"offset":2}]`, f.format, f.value)
		c.equal("GET "+path+"/partitions/0/messages?offset=0&count=9", "", want)
		in := c.instance("g", `{"auto.offset.reset":"earliest","format":"`+strings.ToUpper(f.format)+`"}`)
		in.expect("POST /assignments", strings.ReplaceAll(first, "events", f.format), 204)
		in.equal("GET /records", "", want)
		in.expect("GET /records", "", 50002, "offset 3 of partition 0")
	}
	root.in("protobuf").expect("POST /topics/events", `{"value_schema_id":1,"records":[{"value":{}}]}`, 42205, "AVRO")
	root.in("protobuf").expect("GET /topics/avro/partitions/0/messages?offset=0", "", 50002, "offset 0", "AVRO")
	root.in("avro").expect("POST /topics/avro", `{"value_schema":"\"int\"","records":[{"value":1}]}`, 409)
}

func TestRequestWithABadRecordWritesNothing(t *testing.T) {
	t.Parallel()
	n, c := start(t, 2, "max.message.bytes", "2000", "cleanup.policy", "compact")
	const good = `{"records":[{"key":"aw==","value":"dg=="},`
	for _, bad := range []struct {
		body string
		code int
		word string
	}{
		{good + `{"key":"aw==","value":"not base64"}]}`, 42203, "records[1].value"},
		{good + `{"key":7}]}`, 42203, "records[1].key"},
		{good + `{"key":"aw==","partition":2}]}`, 40402, "partition 2"},
		{good + `{"key":"aw==","partition":"0"}]}`, 422, "partition"},
		{good + `{"key":"aw==","headers":[]}]}`, 422, "headers"},
		{good + `{"value":"dg=="}]}`, 422, "compacted"},
		{good + `null]}`, 422, "records[1]"},
		{good + `{"key":"` + strings.Repeat("AAAA", 700) + `"}]}`, 413, "max.message.bytes"},
		{good + `{"key":"aw=="}],"acks":0}`, 422, "acks"},
		{good + `{"key":"aw=="}],"value_schema_id":1}`, 422, "value_schema"},
		{good + `{"key":"aw=="}]} x`, 400, "goes on"},
		{good + `{"key":"aw=="}`, 400, "not JSON"},
		{good + "{\"key\":\"\xff\"}]}", 400, "UTF-8"},
		{good + strings.Repeat(`{},`, proxy.MaxRecords) + `{}]}`, 413, "records"},
		{`{"records":[]}`, 422, "empty"},
		{`[]`, 422, "object"},
		{``, 400, "not JSON"},
	} {
		c.expect("POST /topics/events", bad.body, bad.code, bad.word)
	}
	c.expect("POST /topics/events/partitions/0", good+`{"key":"aw==","partition":1}]}`, 422, "path")
	c.expect("POST /topics/absent", binaryBody("v"), 40401)
	c.with("Content-Type", "text/plain").expect("POST /topics/events", binaryBody("v"), 415)
	// With no length, the body is cut off at the limit.
	huge := io.MultiReader(strings.NewReader(good + `{"key":"aw=="}]}` + strings.Repeat(" ", proxy.MaxProduceBody)))
	if a, err := c.try("POST /topics/events", huge); err != nil || a.code() != http.StatusRequestEntityTooLarge {
		t.Errorf("a huge body gives %+v, %v", a, err)
	}
	if got := append(n.Dial().ReadAll("events", 0), n.Dial().ReadAll("events", 1)...); len(got) > 0 {
		t.Errorf("the topic has %q", got)
	}
}

func TestRefusalHasTheNodesReasonAndNamesItsRecord(t *testing.T) {
	t.Parallel()
	n, c := start(t, 2, "confluent.value.schema.validation", "true")
	c.in("avro").produce("/topics/events/partitions/0", `{"value_schema":"\"int\"","records":[{"value":1}]}`)
	const good, bad = `"value":"AAAAAAEC"}`, `"value":"bm8="}`
	got := c.produce("/topics/events", `{"records":[{"partition":1,`+good+`,{"partition":0,`+good+`,{"partition":0,`+bad+`]}`)
	if got[0].Offset == nil || got[1].Code != 2 || !strings.Contains(got[1].Error, "records[2]") || got[2].Code != 1 || !strings.Contains(got[2].Error, "schema") {
		t.Errorf("the outcomes are %+v", got)
	}
	if o := c.produce("/topics/events", `{"records":[{"partition":0,`+good+`]}`)[0]; o.Offset == nil || *o.Offset != 1 || producersOf(n) != 1 {
		t.Errorf("the next request has the outcome %+v", o)
	}
}

func TestLargeRequestIsCutIntoBatchesInOrder(t *testing.T) {
	t.Parallel()
	n, c := start(t, 1, "max.message.bytes", "5000")
	var values []string
	for i := range 100 {
		values = append(values, fmt.Sprint(i, strings.Repeat("x", 1000)))
	}
	for i, o := range c.produce("/topics/events", binaryBody(values...)) {
		if o.Offset == nil || *o.Offset != int64(i) {
			t.Fatalf("record %d has the outcome %+v", i, o)
		}
	}
	if !slices.Equal(n.Dial().ReadAll("events", 0), values) {
		t.Error("the log differs")
	}
}

func producersOf(n *brokertest.Node) int {
	req := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: "events", Partitions: []int32{0}}}}
	return len(brokertest.Ask[*kmsg.DescribeProducersResponse](n.Dial(), req).Topics[0].Partitions[0].ActiveProducers)
}

func TestRequestsShareProducersAndGetTrueOffsets(t *testing.T) {
	t.Parallel()
	n, c := start(t, 1)
	for range 5 {
		c.produce("/topics/events", binaryBody("old"))
		proxyOf(n).Age(time.Hour)
	}
	if got := producersOf(n); got != 1 {
		t.Errorf("requests in turn have used %d producers", got)
	}
	n.Dial().Delete("events")
	n.Dial().Create("events", 1)
	var offsets sync.Map
	var writers sync.WaitGroup
	for w := range 4 {
		writers.Go(func() {
			for i := range 25 {
				value := fmt.Sprint(w, "-", i)
				var got struct{ Offsets []outcome }
				if a, _ := c.try("POST /topics/events", strings.NewReader(binaryBody(value))); json.Unmarshal([]byte(a.body), &got) == nil && len(got.Offsets) == 1 {
					offsets.Store(value, got.Offsets[0].Offset)
				}
			}
		})
	}
	writers.Wait()
	log := n.Dial().ReadAll("events", 0)
	for i, value := range log {
		if at, _ := offsets.Load(value); at == nil || *at.(*int64) != int64(i) {
			t.Errorf("%s is at offset %d, which its reply did not say", value, i)
		}
	}
	if len(log) != 100 || producersOf(n) > 8 {
		t.Errorf("the log has %d records of %d producers", len(log), producersOf(n))
	}
}

func TestMessagesAreCommittedOnes(t *testing.T) {
	t.Parallel()
	n, c := start(t, 1)
	k := kafkaClient(t, n, kgo.TransactionalID("tx"))
	for _, value := range []string{"aborted", "kept", "open"} {
		if err := k.BeginTransaction(); err != nil {
			t.Fatal(err)
		}
		if err := k.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr(); err != nil {
			t.Fatal(err)
		}
		if value != "open" {
			if err := k.EndTransaction(t.Context(), value == "kept"); err != nil {
				t.Fatal(err)
			}
		}
	}
	const path = "GET /topics/events/partitions/0/messages"
	expectValues(t, parse[[]record](t, c.expect(path+"?offset=0&count=10", "", 200)), "kept")
	c.equal(path+"?offset=5", "", "[]")
	for query, code := range map[string]int{"": 400, "?offset=-1": 400, "?offset=0&count=0": 400, "?offset=x": 400, "?offset=6": 40002} {
		c.expect(path+query, "", code)
	}
	in := c.instance("g", manual).assigned()
	expectValues(t, append(in.read(1, ""), in.poll("timeout=0")...), "kept")
}

func TestRepliesAreBoundedAndAHugeRecordIsNamed(t *testing.T) {
	t.Parallel()
	n, c := start(t, 1)
	k := kafkaClient(t, n, kgo.ProducerBatchMaxBytes(32<<20), kgo.ProducerBatchCompression(kgo.ZstdCompression()))
	var records []*kgo.Record
	for _, size := range []int{900 << 10, 900 << 10, 900 << 10, 3 << 20, 5 << 20, 1} {
		records = append(records, kgo.SliceRecord(make([]byte, size)))
	}
	if err := k.ProduceSync(t.Context(), records...).FirstErr(); err != nil {
		t.Fatal(err)
	}
	const path = "GET /topics/events/partitions/0/messages?count=100&offset="
	for offset, want := range map[string]int{"0": 2, "2": 1, "3": 1, "5": 1} {
		if got := len(parse[[]record](t, c.expect(path+offset, "", 200))); got != want {
			t.Errorf("from offset %s the reply has %d records", offset, got)
		}
	}
	c.expect(path+"4", "", 50002, "offset 4 of")
}

func TestRecordsThatDefaultsMakeLargeCountAgainstTheMemory(t *testing.T) {
	t.Parallel()
	n, c := start(t, 1)
	schema, _ := json.Marshal(`{"type":"record","name":"r","fields":[{"name":"a","type":"string","default":"` + strings.Repeat("x", 30_000) + `"}]}`)
	body := `{"value_schema":` + string(schema) + `,"records":[{"value":{}}` + strings.Repeat(`,{"value":{}}`, 49) + `]}`
	c.expect("GET /topics", "", 200)
	release := proxyOf(n).TakeMemory()
	c.in("avro").expect("POST /topics/events", body, 50301)
	c.produce("/topics/events", binaryBody("small"))
	release()
	if o := c.in("avro").produce("/topics/events", body)[49]; o.Offset == nil || *o.Offset != 50 {
		t.Errorf("the outcome is %+v", o)
	}
	proxyOf(n).TakeMemory()() // none has leaked
}
