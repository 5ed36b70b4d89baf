package transform_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"shadowlog/broker"
	"shadowlog/broker/admin"
	"shadowlog/broker/brokertest"
	"shadowlog/broker/transform"
	"shadowlog/internal/batch"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/browse"
	"shadowlog/internal/sandbox"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// upper fails in the way that a value names, and gives any other in capitals.
const upper = `function transform(r) {
	const text = r.value.text();
	if (text === "throw") throw new Error("cannot take " + text);
	if (text === "loop") for (;;);
	if (text === "grow") for (let all = []; ; ) all.push(new ArrayBuffer(4 << 20));
	if (text === "elsewhere") return {topic: "secret", value: text};
	if (text === "partition") return {partition: 99, value: text};
	if (text === "huge") return {value: "x".repeat(2 << 20)};
	if (text === "drop") return null;
	if (text === "twice") return [r, r];
	r.value = text.toUpperCase();
	return r;
}`

type rig struct {
	*brokertest.Cluster
	t *testing.T
}

// start gives the topic "in" this many partitions.
func start(t *testing.T, nodes int, partitions int32, edit func(int32, *broker.Config)) rig {
	t.Parallel()
	r := rig{brokertest.StartCluster(t, nodes, edit), t}
	r.Create("in", partitions)
	return r
}

func derived(code string) transform.Spec {
	return transform.Spec{Input: "in", Outputs: []string{"out"}, Language: sandbox.JavaScript, Code: []byte(code)}
}

func inline(code string) transform.Spec {
	return transform.Spec{Input: "in", Inline: true, Language: sandbox.JavaScript, Code: []byte(code)}
}

func call[T any](r rig, method, path, body string) (reply T) {
	r.t.Helper()
	status, text := r.Any().Call(method, "/v1/"+path, body)
	if err := json.Unmarshal([]byte(text), &reply); err != nil || status != http.StatusOK {
		r.t.Fatalf("%s %s: %d %s", method, path, status, text)
	}
	return reply
}

func encode(spec transform.Spec) string {
	body, _ := json.Marshal(spec)
	return string(body)
}

// deploy names the transform "f".
func (r rig) deploy(spec transform.Spec) transform.Change {
	r.t.Helper()
	return call[transform.Change](r, http.MethodPut, "transforms/f", encode(spec))
}

func (r rig) act(action, body string) transform.Change {
	r.t.Helper()
	return call[transform.Change](r, http.MethodPost, "transforms/f/"+action, body)
}

func (r rig) logs() string {
	return fmt.Sprint(call[admin.TransformLogs](r, http.MethodGet, "transforms/f/logs", "").Lines)
}

func (r rig) await(what string, holds func(transform.Status) bool) (s transform.Status) {
	r.t.Helper()
	defer func() {
		if r.t.Failed() {
			r.t.Logf("%+v\n%s", s, r.logs())
		}
	}()
	brokertest.Eventually(r.t, what, func() bool {
		s = call[admin.Transforms](r, http.MethodGet, "transforms", "").Transforms[0]
		return holds(s)
	})
	return s
}

func (r rig) awaitStop(offset int64, cause string) transform.Stop {
	r.t.Helper()
	return r.await(fmt.Sprint("it stops at ", offset, ": ", cause), func(s transform.Status) bool {
		return s.State == transform.Stopped && s.Stops[0].Offset == offset && s.Stops[0].Cause == cause
	}).Stops[0]
}

func (r rig) awaitIdle(partitions int) transform.Status {
	r.t.Helper()
	return r.await("it has read everything", func(s transform.Status) bool { return s.Lag == 0 && s.Partitions == partitions && s.Trouble == "" })
}

func (r rig) write(partition int32, values ...string) {
	r.t.Helper()
	r.AtLeader("in", partition, func(c *brokertest.Client) error {
		_, err := c.TryProduce("in", partition, batchtest.Build(batchtest.Values(time.Now().UnixMilli(), values...)))
		return err
	})
}

func (r rig) client(opts ...kgo.Opt) browse.Client {
	var seeds []string
	for _, n := range r.Nodes {
		if n != nil {
			seeds = append(seeds, n.Info().Kafka)
		}
	}
	client, err := browse.New(append(opts, kgo.SeedBrokers(seeds...), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	if err != nil {
		r.t.Fatal(err)
	}
	return client
}

type record struct {
	key, value string
	time       int64
	headers    map[string]string
}

// read gives what is committed in each partition now.
func (r rig) read(topic string) (partitions map[int32][]record) {
	r.t.Helper()
	client := r.client()
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), brokertest.Patience)
	defer cancel()
	var t browse.Topic
	var err error
	brokertest.Eventually(r.t, "the topic is known", func() bool { t, err = client.Topic(ctx, topic); return err == nil })
	located, err := client.Locate(ctx, t, browse.Position{}, true)
	partitions = map[int32][]record{}
	reader := browse.Reader{Topic: topic, Committed: true, Bytes: 8 << 20, Visit: func(partition int32, w batch.Whole) error {
		headers := map[string]string{}
		for _, h := range w.Headers {
			headers[string(h.Key)] = string(h.Value)
		}
		partitions[partition] = append(partitions[partition], record{string(w.Key), string(w.Value), w.Time, headers})
		return nil
	}}
	for _, l := range located {
		reader.Spans = append(reader.Spans, browse.Span{Partition: l.Partition, From: l.Start, Until: l.End})
	}
	if err == nil {
		err = client.Read(ctx, &reader, nil)
	}
	if err != nil {
		r.t.Fatal(err)
	}
	return partitions
}

func values(records []record) (list []string) {
	for _, r := range records {
		list = append(list, r.value)
	}
	return list
}

// expect waits until a partition has as many committed records as are wanted, and then compares them.
func (r rig) expect(topic string, partition int32, want ...string) (got []record) {
	r.t.Helper()
	for deadline := time.Now().Add(2 * brokertest.Patience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if got = r.read(topic)[partition]; len(got) >= len(want) {
			break
		}
	}
	if have := values(got); !slices.Equal(have, want) {
		same := 0
		for same < min(len(have), len(want)) && have[same] == want[same] {
			same++
		}
		r.t.Fatalf("%s-%d has %d records and not %d. From %d on it has\n%.200s\nand not\n%.200s", topic, partition, len(have), len(want), same, fmt.Sprint(have[same:]), fmt.Sprint(want[same:]))
	}
	return got
}

func capitals(list []string) (out []string) {
	for _, text := range list {
		out = append(out, strings.ToUpper(text))
	}
	return out
}

func numbered(prefix string, from, to int) (list []string) {
	for i := from; i < to; i++ {
		list = append(list, fmt.Sprint(prefix, i))
	}
	return list
}
