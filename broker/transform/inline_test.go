package transform_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/broker/transform"
	"shadowlog/internal/batch"
	"shadowlog/internal/batch/batchtest"
)

func produce(c *brokertest.Client, topic string, b []byte) kmsg.ProduceResponseTopicPartition {
	return brokertest.Ask[*kmsg.ProduceResponse](c, brokertest.ProduceRequest(topic, 0, b)).Topics[0].Partitions[0]
}

func TestInlineKeepsABatchsProducerSequenceAndCompression(t *testing.T) {
	r := start(t, 1, 1, nil)
	r.deploy(inline(upper))
	c := r.Any().Dial()
	id := c.NewProducerID()
	var want []string
	for i, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		// Compressed, it is more than goes to a worker at once.
		some := numbered(strings.Repeat("x", 100+min(i, 1)*30_000), 0, 50)
		b := batchtest.Build(batchtest.Values(5, some...), batchtest.Producer(id, 0, int32(50*i)), batchtest.Compressed(codec))
		for range 2 {
			if offset, err := c.TryProduce("in", 0, b); err != nil || offset != int64(50*i) {
				t.Fatalf("got offset %d, %v", offset, err)
			}
		}
		stored := brokertest.Ask[*kmsg.FetchResponse](c, brokertest.FetchRequest("in", 0, int64(50*i))).Topics[0].Partitions[0].RecordBatches
		if got := batch.Batch(stored).Codec(); got != batch.Codec(i) {
			t.Errorf("codec %d has become %d", i, got)
		}
		want = append(want, capitals(some)...)
	}
	client := r.client(kgo.TransactionalID("x"))
	defer client.Close()
	for _, how := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		err := client.BeginTransaction()
		err = errors.Join(err, client.ProduceSync(t.Context(), &kgo.Record{Topic: "in", Value: fmt.Append(nil, how)}).FirstErr())
		if err = errors.Join(err, client.EndTransaction(t.Context(), how)); err != nil {
			t.Fatal(err)
		}
	}
	r.expect("in", 0, append(want, "TRUE")...)
}

func TestAnInlineFailureRejectsTheWholeBatchAndNamesTheRecord(t *testing.T) {
	r := start(t, 1, 1, nil)
	r.Create("other", 1)
	spec := inline(upper)
	spec.Limits.Memory = 16 << 20
	r.deploy(spec)
	c := r.Any().Dial()
	for value, words := range map[string]string{
		"throw": "cannot take throw", "loop": "timed-out", "grow": "out-of-memory", "drop": "it gave 0", "twice": "it gave 2", "elsewhere": "another topic", "partition": "another topic or partition",
	} {
		got := produce(c, "in", batchtest.Build(batchtest.Values(1, "a", "b", value, "c")))
		if got.ErrorCode != kerr.InvalidRecord.Code || !strings.Contains(*got.ErrorMessage, words) || len(got.ErrorRecords) != 1 || got.ErrorRecords[0].RelativeOffset != 2 {
			t.Errorf("%s: got code %d, %+v and %s", value, got.ErrorCode, got.ErrorRecords, *got.ErrorMessage)
		}
		c.Produce("other", 0, value)
	}
	if _, err := c.TryProduce("in", 0, batchtest.Build(batchtest.Values(1, "huge"))); !errors.Is(err, kerr.MessageTooLarge) {
		t.Errorf("a result over max.message.bytes: got %v", err)
	}
	bomb := batchtest.Build(batchtest.Values(1, numbered(strings.Repeat("0", 1<<20), 0, 20)...), batchtest.Compressed(kgo.ZstdCompression()))
	if _, err := c.TryProduce("in", 0, bomb); !errors.Is(err, kerr.MessageTooLarge) {
		t.Errorf("a batch over the transform's limit: got %v", err)
	}
	c.Produce("in", 0, "ok")
	r.expect("in", 0, "OK")
	if r.Any().Metric("shadowlog_transform_records_total", "rejected") != 28 || strings.Contains(r.Any().Log(), "cannot take") || !strings.Contains(r.logs(), "cannot take") {
		t.Errorf("the rejections must be counted, and quoted only in the transform's own logs: %s", r.logs())
	}
}

func TestATopicsRulesAndSchemasHoldForWhatItsTransformMakes(t *testing.T) {
	r := start(t, 1, 1, nil)
	r.Create("checked", 1, "cleanup.policy", "compact", "confluent.value.schema.validation", "true")
	if status, reply := r.Any().Call(http.MethodPost, "/subjects/checked-value/versions", `{"schemaType": "JSON", "schema": "{\"type\": \"integer\"}"}`); status != http.StatusOK {
		t.Fatal(reply)
	}
	spec := inline(`function transform(r) { return {key: r.value.text() === "0" ? null : "k", value: "\0\0\0\0\x01" + r.value.text()} }`)
	spec.Input = "checked"
	call[transform.Change](r, http.MethodPut, "transforms/g", encode(spec))
	for value, want := range map[string]error{"7": nil, "0": kerr.InvalidRecord, `"text"`: kerr.InvalidRecord} {
		if _, err := r.Any().Dial().TryProduce("checked", 0, batchtest.Build(batchtest.Values(1, value))); !errors.Is(err, want) {
			t.Errorf("%s: got %v", value, err)
		}
	}
	// They hold for a derived transform's results too.
	spec = derived(`function transform(r) { return r }`)
	spec.Outputs, spec.DeadLetter = []string{"checked"}, "dead"
	r.deploy(spec)
	r.write(0, "1", "2", "true", "3")
	r.expect("checked", 0, "\x00\x00\x00\x00\x017", "\x00\x00\x00\x00\x011", "\x00\x00\x00\x00\x012", "\x00\x00\x00\x00\x013")
	r.expect("dead", 0, "true")
}

func TestNothingGetsPastAnInlineTransformThatIsPausedRestartedOrRestored(t *testing.T) {
	r := start(t, 1, 1, nil)
	r.deploy(inline(upper))
	r.act("pause", "")
	if _, err := r.Any().Dial().TryProduce("in", 0, batchtest.Build(batchtest.Values(1, "a"))); !errors.Is(err, kerr.PolicyViolation) {
		t.Fatalf("got %v", err)
	}
	r.act("resume", "")
	r.Any().Dial().Delete("in")
	r.Create("in", 1)
	r.write(0, "a")
	r.Crash(0)
	r.Start(0)
	r.write(0, "b")
	r.Shutdown(0)
	r.Restore(3)
	r.write(0, "c")
	call[transform.Change](r, http.MethodDelete, "transforms/f", "")
	r.write(0, "d")
	r.expect("in", 0, "A", "B", "C", "d")
}

func TestWhatAnInlineTransformRejectsStaysOutOfTheNodesLog(t *testing.T) {
	r := start(t, 1, 1, nil)
	r.deploy(inline(upper))
	// With no reply to carry the reason, the node closes the connection and logs why.
	req, c := brokertest.ProduceRequest("in", 0, batchtest.Build(batchtest.Values(1, "throw"))), r.Any().Dial()
	req.Acks = 0
	if err := c.Send(req); err != nil {
		t.Fatal(err)
	}
	brokertest.Eventually(t, "the node logs it", func() bool { return strings.Contains(r.Any().Log(), "INVALID_RECORD") })
	if strings.Contains(r.Any().Log(), "cannot take") {
		t.Error("the log quotes the record")
	}
}

func TestRecordsOfAnotherBucketCannotTakeTheNameOfAGuardedTopic(t *testing.T) {
	r := besideOrigin(t)
	r.deploy(inline(upper))
	r.Any().Dial().Delete("in")
	for _, path := range []string{"/v1/follows", "/v1/topics/restore"} {
		if status, reply := r.Any().Call(http.MethodPost, path, farAsIn); status != http.StatusConflict || !strings.Contains(reply, "inline transform") {
			t.Errorf("%s: got %d %s", path, status, reply)
		}
	}
}

func TestASchemaCheckRefusesABatchThatExpandsPastItsLimit(t *testing.T) {
	r := start(t, 1, 1, nil)
	r.Create("checked", 1, "confluent.value.schema.validation", "true")
	if status, reply := r.Any().Call(http.MethodPost, "/subjects/checked-value/versions", `{"schema": "\"bytes\""}`); status != http.StatusOK {
		t.Fatal(reply)
	}
	for count, want := range map[int]error{15: nil, 17: kerr.MessageTooLarge} {
		b := batchtest.Build(batchtest.Values(1, numbered("\x00\x00\x00\x00\x01"+strings.Repeat("0", 1<<20), 0, count)...), batchtest.Compressed(kgo.ZstdCompression()))
		if _, err := r.Any().Dial().TryProduce("checked", 0, b); !errors.Is(err, want) {
			t.Errorf("%d MiB: got %v", count, err)
		}
	}
}
