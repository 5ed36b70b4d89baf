//go:build integration

package console

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/broker/auth/authtest"
	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
	"shadowlog/integration/probe"
	"shadowlog/internal/schema"
	"shadowlog/internal/wake"
)

var (
	screenshots = flag.String("screenshots", "", "a folder for a picture of each page")
	busyFor     = flag.Duration("busy", 0, "how long the load runs before the pages are looked at")
)

const markup = `<img src=x onerror="document.title='run'"><script>document.title='run'</script>`

// browser runs the scenes of testdata/scenes.js, one for each line that it is sent.
type browser struct {
	t       *testing.T
	in      io.Writer
	replies *bufio.Scanner
}

func openBrowser(t *testing.T) browser {
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		chromium, err = exec.LookPath("google-chrome")
	}
	must(t, err)
	cmd := exec.Command("node", "testdata/scenes.js", chromium, *screenshots)
	cmd.Env, cmd.Stderr = append(os.Environ(), "NODE_PATH="+harness.Path(t, ".tools", "playwright", "node_modules")), os.Stderr
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, cmp.Or(err, cmd.Start()))
	// It closes the browser and ends with its input.
	t.Cleanup(func() { _ = in.Close(); _ = cmd.Wait() })
	return browser{t, in, bufio.NewScanner(out)}
}

func (b browser) play(scene string, n *harness.Node) {
	b.t.Helper()
	must(b.t, json.NewEncoder(b.in).Encode(map[string]string{"scene": scene, "url": "http://" + n.HTTP + "/"}))
	if b.replies.Scan(); b.replies.Text() != "ok" {
		b.t.Fatalf("scene %s: %s", scene, strings.ReplaceAll(b.replies.Text(), `\n`, "\n"))
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func client(t *testing.T, addresses []string, opts ...kgo.Opt) *kgo.Client {
	c, err := kgo.NewClient(append(opts, kgo.SeedBrokers(addresses...), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
	must(t, err)
	t.Cleanup(c.Close)
	return c
}

func order(rng *rand.Rand, topic string) *kgo.Record {
	customer := fmt.Sprint("customer-", rng.IntN(5000))
	return &kgo.Record{Topic: topic, Key: []byte(customer), Headers: []kgo.RecordHeader{{Key: "source", Value: []byte("web")}},
		Value: fmt.Appendf(nil, `{"order":%d,"customer":%q,"items":%d,"total":%.2f,"currency":"EUR"}`, rng.IntN(1e9), customer, 1+rng.IntN(6), 300*rng.Float64())}
}

// keepBusy produces at a rate that swings, and has a group keep up.
func keepBusy(t *testing.T, addresses []string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	producer, rng := client(t, addresses), rand.New(rand.NewPCG(1, 1))
	running.Go(func() {
		for began := time.Now(); wake.Sleep(ctx, 20*time.Millisecond); {
			for range int(150 + 80*math.Sin(time.Since(began).Seconds()/7)) {
				producer.Produce(ctx, order(rng, []string{"orders", "orders", "clicks", "payments"}[rng.IntN(4)]), nil)
			}
		}
	})
	consumer := client(t, addresses, kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders", "payments"), kgo.ClientID("biller"), kgo.AutoCommitInterval(time.Second))
	running.Go(func() {
		for ctx.Err() == nil {
			consumer.PollFetches(ctx)
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func produceWithSchemas(t *testing.T, n *harness.Node) {
	for _, s := range [][2]string{
		{"AVRO", `{"type":"record","name":"User","fields":[{"name":"name","type":"string"}]}`},
		{"PROTOBUF", `syntax = "proto3"; message Coin { int32 cents = 1; }`},
		{"JSON", `{"type":"array"}`},
	} {
		body := fmt.Sprintf(`{"schemaType":%q,"schema":%q}`, s[0], s[1])
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+n.HTTP+"/subjects/"+s[0]+"/versions", strings.NewReader(body))
		must(t, err)
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		if must(t, response.Body.Close()); response.StatusCode != http.StatusOK {
			t.Fatalf("registering %s: %s", s[0], response.Status)
		}
	}
	framed := func(id int32, payload string) []byte { return append(schema.AppendHeader(nil, id), payload...) }
	user := func(name string) []byte { return framed(1, string(binary.AppendVarint(nil, int64(len(name))))+name) }
	n.Dial().Create("typed", 1)
	must(t, client(t, []string{n.Kafka}, kgo.DefaultProduceTopic("typed")).ProduceSync(t.Context(),
		&kgo.Record{Key: user("Ada"), Value: framed(2, "\x00\x08\x96\x01")},
		&kgo.Record{Value: framed(3, fmt.Sprintf(`[9007199254740993,%q]`, markup))},
		&kgo.Record{Value: framed(99, "\xff")},
		&kgo.Record{Value: user(strings.Repeat("\x01", 30_000))}).FirstErr())
}

func TestConsoleShowsAClusterAndItsReplica(t *testing.T) {
	b := openBrowser(t)
	c := harness.StartCluster(t, 3, "--archive-interval", "2s", "--shards", "2")
	first := c.Nodes[0]
	b.play("empty", first)

	admin := first.Dial()
	admin.Create("orders", 12, "local.retention.bytes", "100000", "retention.ms", "2592000000")
	admin.Create("payments", 6)
	admin.Create("clicks", 24, "local.retention.ms", "1")
	admin.Create("odd", 1)
	b.play("emptyTopic", first)

	now := time.Now()
	must(t, client(t, c.Addresses(), kgo.DefaultProduceTopic("odd")).ProduceSync(t.Context(),
		&kgo.Record{Key: []byte(markup), Value: []byte(markup), Headers: []kgo.RecordHeader{{Key: markup, Value: []byte(markup)}}, Timestamp: now.Add(-5 * time.Hour)},
		&kgo.Record{Value: []byte{0xff, 0, 1}, Timestamp: now.Add(-3 * time.Hour)},
		&kgo.Record{Key: []byte("turned\u202etxt.exe"), Timestamp: now.Add(-time.Hour)},
		&kgo.Record{Key: []byte{}, Value: []byte(strings.Repeat("long ", 50_000)), Timestamp: now}).FirstErr())
	p := probe.New(t, c.Addresses())
	p.Commit(markup+"/../#?", "odd", probe.Offsets{0: 1})
	p.Commit("nightly-report", "orders", probe.Offsets{0: 0, 1: 0})
	p.Close()
	stop := keepBusy(t, c.Addresses())
	replica := harness.Start(t, "--follow", c.Bucket)
	time.Sleep(*busyFor)
	b.play("busy", first)
	b.play("text", first)
	produceWithSchemas(t, first)
	b.play("schemas", first)
	b.play("replica", replica)

	c.Nodes[2].Kill()
	b.play("nodeDown", first)
	stop()
	first.Kill()
	b.play("unreachable", first)
}

func TestConsoleIsUsableWith50000Partitions(t *testing.T) {
	b, n := openBrowser(t), harness.Start(t)
	admin := n.Dial()
	for i := range 300 {
		admin.Create(fmt.Sprintf("small-%03d", i), 1)
	}
	admin.Create("wide", 49_700)
	n.Dial().Produce("wide", 49_699, "the last partition")
	offsets := probe.Offsets{}
	for p := range int32(49_700) {
		offsets[p] = 0
	}
	p := probe.New(t, []string{n.Kafka})
	defer p.Close()
	p.Commit("reader", "wide", offsets)
	b.play("large", n)
}

func TestConsoleFollowsAuthenticationAndACLs(t *testing.T) {
	b := openBrowser(t)
	n := harness.Start(t, "--auth", "scram-sha-256", "--admin-password-file", authtest.File(t, brokertest.PasswordOf("admin")), "--audit-log", filepath.Join(t.TempDir(), "audit"))
	admin := n.Dial().Login("admin")
	for _, topic := range []string{"readable", "visible", "hidden"} {
		admin.Create(topic, 1)
		admin.Produce(topic, 0, "a record of "+topic)
	}
	admin.AddUser("zoë")
	admin.Grant("allow zoë read topic readable", "allow zoë describe topic visible")
	b.play("guarded", n)
}
