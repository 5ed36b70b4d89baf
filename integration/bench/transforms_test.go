package bench

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/admin"
	"shadowlog/broker/brokertest"
	"shadowlog/broker/transform"
	"shadowlog/integration/harness"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/sandbox"
	"shadowlog/internal/sandbox/sandboxtest"
	"shadowlog/internal/schema"
	"shadowlog/internal/schema/formats"
)

const (
	transformRecords = 400_000
	// What is slow gets a share of them.
	slowShare = 10
)

var only = flag.String("only", "", "a part of the names of the workloads that BenchmarkTransforms runs")

var orderSchemas = map[schema.Type]string{
	schema.Avro: `{"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long"}, {"name": "ssn", "type": "string"}, {"name": "note", "type": "string"},
		{"name": "lines", "type": {"type": "array", "items": {"type": "record", "name": "Line", "fields": [
			{"name": "sku", "type": "string"}, {"name": "count", "type": "int"}, {"name": "price", "type": "double"}]}}}]}`,
	schema.Protobuf: `syntax = "proto3"; message Order { int64 id = 1; string ssn = 2; string note = 3; repeated Line lines = 4; }
		message Line { string sku = 1; int32 count = 2; double price = 3; }`,
	schema.JSON: `{"type": "object", "required": ["id", "ssn", "lines"], "additionalProperties": false, "properties": {
		"id": {"type": "integer"}, "ssn": {"type": "string"}, "note": {"type": "string"},
		"lines": {"type": "array", "items": {"type": "object", "required": ["sku", "count"], "properties": {
			"sku": {"type": "string"}, "count": {"type": "integer", "minimum": 1}, "price": {"type": "number"}}}}}}`,
}

// order has 39 fields, and a note that fills it to recordSize once it is encoded.
func order(encode func(text []byte) []byte) string {
	var lines []string
	for i := range 12 {
		lines = append(lines, fmt.Sprintf(`{"sku":"%s","count":%d,"price":%d.25}`, rand.Text()[:16], i+1, 10*i))
	}
	with := func(note int) []byte {
		return encode(fmt.Appendf(nil, `{"id":90210,"ssn":"123-45-6789","note":"%s","lines":[%s]}`, strings.Repeat(rand.Text(), 40)[:note], strings.Join(lines, ",")))
	}
	return string(with(200 + recordSize - len(with(200))))
}

func post(b *testing.B, node *harness.Node, method, path string, body []byte) []byte {
	req, err := http.NewRequestWithContext(b.Context(), method, "http://"+node.HTTP+path, bytes.NewReader(body))
	must(b, err)
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	must(b, err)
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if must(b, err); resp.StatusCode != http.StatusOK {
		b.Fatalf("%s: %s", path, reply)
	}
	return reply
}

func deploy(b *testing.B, node *harness.Node, name string, spec transform.Spec) {
	body, err := json.Marshal(spec)
	must(b, err)
	post(b, node, http.MethodPut, "/v1/transforms/"+name, body)
}

// register returns the encoder of a topic's schema, which is the node's first.
func register(b *testing.B, node *harness.Node, topic string, format schema.Type) func([]byte) []byte {
	body, err := json.Marshal(map[string]string{"schemaType": string(format), "schema": orderSchemas[format]})
	must(b, err)
	post(b, node, http.MethodPost, "/subjects/"+topic+"-value/versions", body)
	parsed, err := formats.Parse(format, schema.Source{Text: orderSchemas[format]})
	must(b, err)
	return func(text []byte) []byte {
		encoded, err := parsed.FromJSON(schema.AppendHeader(nil, 1), text)
		must(b, err)
		return encoded
	}
}

// cpuWithWorkers is in seconds, for a node and its child processes, whether they have ended or not.
func cpuWithWorkers(b *testing.B, node *harness.Node) (seconds float64) {
	const ticksPerSecond, parent, firstTime, lastTime = 100, 1, 11, 14
	stats, err := filepath.Glob("/proc/[0-9]*/stat")
	must(b, err)
	pid := strconv.Itoa(node.PID)
	for _, path := range stats {
		stat, _ := os.ReadFile(path) // the process may have gone
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if len(fields) > lastTime && (fields[parent] == pid || path == "/proc/"+pid+"/stat") {
			for _, field := range fields[firstTime : lastTime+1] {
				ticks, _ := strconv.ParseFloat(field, 64)
				seconds += ticks / ticksPerSecond
			}
		}
	}
	return seconds
}

// trial is one workload, on a node of its own.
type trial struct {
	b    *testing.B
	node *harness.Node
	// value makes a record.
	value func() string
}

func (r *trial) produce(records int) {
	values := make([]string, bulkRecords)
	for i := range values {
		values[i] = r.value()
	}
	data := batchtest.Build(batchtest.Values(time.Now().UnixMilli(), values...))
	var frames [][]byte
	for p := range int32(bulkPartitions) {
		frames = append(frames, new(kmsg.RequestFormatter).AppendRequest(nil, brokertest.ProduceRequest("in", p, data), 0))
	}
	_, err := send(r.node, frames, workload{"in", bulkPartitions, bulkRecords, records / bulkRecords, 0})
	must(r.b, err)
}

// derive writes the input while the transform is paused, and returns the work of catching up.
func (r *trial) derive(spec transform.Spec, records int) func() {
	spec.Input, spec.Outputs = "in", []string{"out"}
	deploy(r.b, r.node, "f", spec)
	done := bulkPartitions * bulkRecords
	await := func() {
		for list := (admin.Transforms{}); len(list.Transforms) == 0 || list.Transforms[0].Out < int64(done); {
			time.Sleep(50 * time.Millisecond)
			must(r.b, json.Unmarshal(post(r.b, r.node, http.MethodGet, "/v1/transforms", nil), &list))
		}
	}
	r.produce(done)
	await()
	post(r.b, r.node, http.MethodPost, "/v1/transforms/f/pause", nil)
	r.produce(records)
	done += records
	return func() { post(r.b, r.node, http.MethodPost, "/v1/transforms/f/resume", nil); await() }
}

func (r *trial) write(records int) func() {
	r.produce(bulkPartitions * bulkRecords)
	return func() { r.produce(records) }
}

// BenchmarkTransforms gives the cost of a record, with its log and its archive, for each thing that can be done to it.
func BenchmarkTransforms(b *testing.B) {
	mask, err := os.ReadFile(harness.Path(b, "examples", "mask", "mask.js"))
	must(b, err)
	wasm := func(name string) transform.Spec {
		return transform.Spec{Language: sandbox.Wasm, Code: sandboxtest.Build(b, "shadowlog/examples/"+name)}
	}
	script := func(code []byte) transform.Spec { return transform.Spec{Language: sandbox.JavaScript, Code: code} }
	passWasm, passScript := wasm("passthrough"), script([]byte("function transform(r) { return r }"))
	inline := func(spec transform.Spec) func(*trial, int) func() {
		return func(r *trial, records int) func() {
			spec.Input, spec.Inline = "in", true
			deploy(b, r.node, "f", spec)
			return r.write(records)
		}
	}
	checked := func(format schema.Type) func(*trial, int) func() {
		return func(r *trial, records int) func() {
			r.node.Dial().Delete("in")
			r.node.Dial().Create("in", bulkPartitions, "confluent.value.schema.validation", "true")
			encode := register(b, r.node, "in", format)
			r.value = func() string { return order(encode) }
			return r.write(records)
		}
	}
	workloads := []struct {
		name    string
		share   int
		prepare func(*trial, int) func()
	}{
		{"Plain", 1, (*trial).write},
		{"Plain, beside topics that have both", 1, func(r *trial, records int) func() {
			r.node.Dial().Create("other", bulkPartitions, "confluent.value.schema.validation", "true")
			register(b, r.node, "other", schema.Avro)
			deploy(b, r.node, "f", transform.Spec{Input: "other", Inline: true, Language: passScript.Language, Code: passScript.Code})
			deploy(b, r.node, "g", transform.Spec{Input: "other", Outputs: []string{"out"}, Language: passScript.Language, Code: passScript.Code})
			return r.write(records)
		}},
		{"Avro check", 1, checked(schema.Avro)},
		{"Protobuf check", 1, checked(schema.Protobuf)},
		{"JSON Schema check", 1, checked(schema.JSON)},
		{"Inline Wasm, pass-through", 1, inline(passWasm)},
		{"Derived Wasm, pass-through", 1, func(r *trial, records int) func() { return r.derive(passWasm, records) }},
		{"Inline JavaScript, pass-through", 1, inline(passScript)},
		{"Derived JavaScript, pass-through", 1, func(r *trial, records int) func() { return r.derive(passScript, records) }},
		{"Inline Wasm, the mask", slowShare, inline(wasm("mask/go"))},
		{"Inline JavaScript, the mask", slowShare, inline(script(mask))},
	}
	t := newTable()
	for range *rounds {
		for _, w := range workloads {
			if !strings.Contains(w.name, *only) {
				continue
			}
			dir, records := b.TempDir(), transformRecords/w.share
			r := &trial{b, harness.Start(b, "--data-dir", dir, "--hot-size", "2GiB"), func() string { return order(slices.Clone) }}
			r.node.Dial().Create("in", bulkPartitions)
			work := w.prepare(r, records)
			r.node.AwaitArchived()
			before, began := cpuWithWorkers(b, r.node), time.Now()
			work()
			took := time.Since(began)
			r.node.AwaitArchived()
			t.add(w.name+": thousand records/s", float64(records)/1000/took.Seconds())
			t.add(w.name+": thousand records a core-second", float64(records)/1000/(cpuWithWorkers(b, r.node)-before))
			r.node.Stop()
			must(b, os.RemoveAll(dir))
		}
	}
	t.print("Records of 1 KiB. CPU is that of the node and its workers, until all is archived.")
}
