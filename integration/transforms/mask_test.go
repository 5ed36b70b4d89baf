//go:build integration

package transforms

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/integration/harness"
	"shadowlog/internal/browse"
	"shadowlog/internal/sandbox/sandboxtest"
)

const people = 500

// Every number of a topic starts with the same digits, which masking takes away.
var prefixes = map[string]string{"go": "731-58-", "js": "842-69-", "open": "953-17-"}

func run(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), harness.Binary(t), args...)
	cmd.Env = []string{"SHADOWLOG_PROFILES=" + os.DevNull}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", args, err, out)
	}
	return string(out)
}

func lines(prefix string) (text string) {
	for i := range people {
		text += fmt.Sprintf(`{"id":%d,"person":{"ssn":"%s%04d"}}`+"\n", i, prefix, i)
	}
	return text
}

// holders counts the files below a folder that have the text.
func holders(t *testing.T, dir, text string) (count int) {
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		if bytes.Contains(data, []byte(text)) {
			count++
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return count
}

func TestWithTheMaskInlineNoNumberReachesADiskOrTheBucket(t *testing.T) {
	module := filepath.Join(t.TempDir(), "mask.wasm")
	if err := os.WriteFile(module, sandboxtest.Build(t, "shadowlog/examples/mask/go"), 0o600); err != nil {
		t.Fatal(err)
	}
	c := harness.StartCluster(t, 3, "--log-level", "debug")
	brokers, admin := "--brokers="+c.Nodes[0].Kafka, "--admin="+c.Nodes[1].HTTP
	for topic, file := range map[string]string{"go": module, "js": harness.Path(t, "examples", "mask", "mask.js"), "open": ""} {
		if run(t, "topic", "create", topic, "--partitions", "3", brokers); file != "" {
			run(t, "transform", "deploy", topic, file, "--input", topic, "--inline", admin)
		}
	}
	// Compression would hide a number from the search.
	client, err := browse.New(kgo.SeedBrokers(c.Nodes[0].Kafka), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	// A new leader masks too.
	for _, down := range []bool{false, true} {
		if down {
			c.Nodes[2].Kill()
		}
		var records []*kgo.Record
		for topic, prefix := range prefixes {
			for line := range strings.Lines(lines(prefix)) {
				for partition := range int32(3) {
					records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: []byte(strings.TrimSpace(line))})
				}
			}
		}
		if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
			t.Fatal(err)
		}
	}
	c.Start(2)
	c.AwaitInSync()
	for _, topic := range []string{"go", "js"} {
		unfit := &kgo.Record{Topic: topic, Value: []byte("not JSON: " + prefixes[topic] + "0001")}
		if err := client.ProduceSync(ctx, unfit).FirstErr(); !errors.Is(err, kerr.InvalidRecord) {
			t.Errorf("%s was given what it cannot mask: got %v", topic, err)
		}
		body := `{"records": [{"partition": 1, "value": {"ssn": "` + prefixes[topic] + `4321"}}]}`
		resp, err := http.Post("http://"+c.Nodes[2].HTTP+"/topics/"+topic, "application/vnd.kafka.json.v2+json", strings.NewReader(body))
		if err != nil || resp.Body.Close() != nil || resp.StatusCode != http.StatusOK {
			t.Fatalf("through the proxy: %v, %v", resp, err)
		}
		want := strings.Repeat(lines("***"), 2) + `{"ssn":"***4321"}` + "\n"
		if got := run(t, "topic", "consume", topic, "--partition=1", brokers); strings.ReplaceAll(got, " ", "") != want {
			t.Errorf("%s has %.300s", topic, got)
		}
	}
	c.AwaitInSync()
	c.AwaitArchived()

	dirs := []string{strings.TrimPrefix(c.Bucket, "file://")}
	for id, node := range c.Nodes {
		node.Kill()
		dirs = append(dirs, c.Flags[id][slices.Index(c.Flags[id], "--data-dir")+1])
		if log := node.Stderr(); strings.Contains(log, prefixes["go"]) || strings.Contains(log, prefixes["js"]) {
			t.Errorf("the log of node %d has a number", id)
		}
	}
	for _, dir := range dirs {
		// The search does find the numbers of a topic that has no transform, and the masked ones.
		if holders(t, dir, prefixes["open"]) == 0 || holders(t, dir, `"***0499"`) == 0 {
			t.Errorf("the search finds no records in %s", dir)
		}
		if inGo, inJS := holders(t, dir, prefixes["go"]), holders(t, dir, prefixes["js"]); inGo+inJS > 0 {
			t.Errorf("in %s, %d files have numbers that Go should have masked, and %d those for JavaScript", dir, inGo, inJS)
		}
	}
}
