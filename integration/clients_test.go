//go:build integration

package integration

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/integration/harness"
)

const (
	clientPatience = 2 * time.Minute
	latestOffset   = -1
)

// codecs are in the order of their numbers in a batch. Partition N of a topic is written with codec N.
var codecs = []string{"none", "gzip", "snappy", "lz4", "zstd"}

// partitions holds a topic's values, by partition and then by offset.
type partitions [][]string

// add fails the test on a gap or a repeat.
func (p partitions) add(t *testing.T, partition int, offset int64, value string) {
	if next := int64(len(p[partition])); offset != next {
		t.Fatalf("partition %d: offset %d came where %d should be", partition, offset, next)
	}
	p[partition] = append(p[partition], value)
}

// client is a Kafka client library. Its producer is idempotent, and its consumer reads a topic from start to end.
type client struct {
	name    string
	produce func(t *testing.T, node *harness.Node, topic string, values partitions)
	consume func(t *testing.T, node *harness.Node, topic string) partitions
}

var clients = []client{
	{"kcat", kcatProduce, kcatConsume},
	{"java", javaProduce, javaConsume},
	{"franz-go", franzProduce, franzConsume},
}

// run returns what a program prints. The program must succeed.
func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), clientPatience)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if errors.Is(err, exec.ErrNotFound) {
		t.Fatalf("%v: %s", err, installAdvice)
	} else if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return string(out)
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func writeLines(t *testing.T, lines []string) string {
	return writeFile(t, strings.Join(lines, "\n")+"\n")
}

// parseListing reads lines of "partition offset value".
func parseListing(t *testing.T, listing string) partitions {
	values := make(partitions, len(codecs))
	for line := range strings.Lines(listing) {
		first, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		second, value, _ := strings.Cut(rest, " ")
		partition, partitionErr := strconv.Atoi(first)
		offset, offsetErr := strconv.ParseInt(second, 10, 64)
		if partitionErr != nil || offsetErr != nil {
			t.Fatalf("the consumer printed %q", line)
		}
		values.add(t, partition, offset, value)
	}
	return values
}

func kcat(t *testing.T, node *harness.Node, topic string, args ...string) string {
	// -F keeps the developer's own kcat.conf out.
	return run(t, "kcat", append([]string{"-F", os.DevNull, "-q", "-b", node.Kafka, "-t", topic}, args...)...)
}

func kcatProduce(t *testing.T, node *harness.Node, topic string, values partitions) {
	for p, lines := range values {
		kcat(t, node, topic, "-P", "-p", strconv.Itoa(p), "-X", "compression.codec="+codecs[p], "-X", "enable.idempotence=true",
			"-l", writeLines(t, lines))
	}
}

func kcatConsume(t *testing.T, node *harness.Node, topic string) partitions {
	// With its usual queue of 100,000 records, librdkafka pauses for a second each time that it fills.
	return parseListing(t, kcat(t, node, topic, "-C", "-o", "beginning", "-e", "-f", `%p %o %s\n`,
		"-X", "check.crcs=true", "-X", "queued.min.messages=10000000"))
}

func java(t *testing.T, args ...string) string {
	return run(t, "java", javaArgs(t, args...)...)
}

func javaArgs(t *testing.T, args ...string) []string {
	jars := harness.Path(t, ".tools", "java")
	if _, err := os.Stat(jars); err != nil {
		t.Fatalf("%v: %s", err, installAdvice)
	}
	program := harness.Path(t, "integration", "java", "Lines.java")
	return append([]string{"-XX:TieredStopAtLevel=1", "-cp", filepath.Join(jars, "*"), program}, args...)
}

func javaProduce(t *testing.T, node *harness.Node, topic string, values partitions) {
	args := []string{"produce", node.Kafka, topic}
	for p, lines := range values {
		args = append(args, codecs[p], writeLines(t, lines))
	}
	java(t, args...)
}

func javaConsume(t *testing.T, node *harness.Node, topic string) partitions {
	return parseListing(t, java(t, "consume", node.Kafka, topic))
}

// franz returns a client that the caller must close. Addresses are separated by commas.
func franz(t *testing.T, addresses string, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	c, err := kgo.NewClient(append(slices.Clip(options), kgo.SeedBrokers(strings.Split(addresses, ",")...), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func franzProduce(t *testing.T, node *harness.Node, topic string, values partitions) {
	ctx, cancel := context.WithTimeout(t.Context(), clientPatience)
	defer cancel()
	compression := []kgo.CompressionCodec{
		kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	}
	for p, lines := range values {
		records := make([]*kgo.Record, len(lines))
		for i, line := range lines {
			records[i] = &kgo.Record{Topic: topic, Partition: int32(p), Value: []byte(line)}
		}
		producer := franz(t, node.Kafka, kgo.ProducerBatchCompression(compression[p]))
		err := producer.ProduceSync(ctx, records...).FirstErr()
		if producer.Close(); err != nil {
			t.Fatalf("produce to %s-%d: %v", topic, p, err)
		}
	}
}

func franzConsume(t *testing.T, node *harness.Node, topic string) partitions {
	ctx, cancel := context.WithTimeout(t.Context(), clientPatience)
	defer cancel()
	values, raw, left := make(partitions, len(codecs)), node.Dial(), int64(0)
	for p := range values {
		left += raw.ListOffset(topic, int32(p), latestOffset).Offset
	}
	consumer := franz(t, node.Kafka, kgo.ConsumeTopics(topic), kgo.FetchMaxWait(200*time.Millisecond))
	defer consumer.Close()
	for left > 0 {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("consume %s, with %d records left: %v", topic, left, err)
		}
		for r := range fetches.RecordsAll() {
			values.add(t, int(r.Partition), r.Offset, string(r.Value))
			left--
		}
	}
	return values
}
