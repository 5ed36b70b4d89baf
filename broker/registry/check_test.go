package registry_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker/registry"
	"shadowlog/broker/route"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/schema"
)

func framed(id int32, payload ...byte) []byte {
	return append(schema.AppendHeader(nil, id), payload...)
}

func TestATopicTakesOnlyRecordsOfItsSubjects(t *testing.T) {
	t.Parallel()
	c := start(t)
	kafka := c.node.Dial()
	kafka.Create("t", 1, "confluent.key.schema.validation", "true", "confluent.value.schema.validation", "true")
	c.register("t-key", avro(`"string"`), 1)
	c.register("t-value", avro(record("R")), 2)
	c.register("t-value", avro(record("R", "a")), 3)
	c.register("other-value", avro(record("R", "b")), 4)
	key, value := string(framed(1, 2, 'k')), string(framed(2, 2))
	good := []batchtest.Record{{Key: key, Value: value}, {Value: string(framed(3, 2, 4))}, {Key: key, Tombstone: true}}
	produce := func(records ...batchtest.Record) error {
		for i := range records {
			records[i].Offset, records[i].Time = int64(i), 1
		}
		_, err := kafka.TryProduce("t", 0, batchtest.Build(records))
		return err
	}
	if err := produce(good...); err != nil {
		t.Fatal(err)
	}
	for name, bad := range map[string]batchtest.Record{
		"no header": {Value: "plain text"}, "empty": {}, "an unknown ID": {Value: string(framed(9, 2))}, "ID 0": {Value: string(framed(0, 2))},
		"another subject's": {Value: string(framed(4, 2, 2))}, "the key's schema": {Value: key}, "a bad key": {Key: value, Value: value},
		"too short": {Value: string(framed(3, 2))}, "too long": {Value: value + "x"},
	} {
		if err := produce(good[0], bad); !errors.Is(err, kerr.InvalidRecord) {
			t.Errorf("%s gave %v", name, err)
		}
	}
	c.expect("DELETE /subjects/t-value/versions/1", "", "")
	if err := produce(good[0]); !errors.Is(err, kerr.InvalidRecord) {
		t.Errorf("a deleted version gave %v", err)
	}
	if end := kafka.ListOffset("t", 0, -1).Offset; end != int64(len(good)) {
		t.Errorf("the log ends at %d", end)
	}
}

func TestRecordStrategiesTakeTheSubjectFromThePayloadsType(t *testing.T) {
	t.Parallel()
	c := start(t)
	const on, strategy = "confluent.value.schema.validation", "confluent.value.subject.name.strategy"
	c.node.Dial().Create("bare", 1, on, "true", strategy, "RecordNameStrategy")
	c.node.Dial().Create("both", 1, on, "true", strategy, "TopicRecordNameStrategy")
	messages := offer("PROTOBUF", `syntax = "proto3"; package shop; message A {} message B {}`)
	c.register("shop.A", messages, 1)
	c.register("both-shop.B", messages, 1)
	c.register("shop.R", avro(record("shop.R")), 2)
	c.register("both-Cart", offer("JSON", `{"title":"Cart","properties":{"n":{"type":"integer"}}}`), 3)
	a, b, r, cart := framed(1, 0), framed(1, 2, 2), framed(2, 2), framed(3, []byte(`{"n":1}`)...)
	c.inside(func(reg *registry.Registry, call route.Call) {
		for topic, test := range map[string]struct{ good, bad [][]byte }{
			"bare": {[][]byte{a, r, a}, [][]byte{b, cart, framed(1, 2, 8), framed(1)}},
			"both": {[][]byte{b, cart, b}, [][]byte{a, r, framed(3, []byte(`{"n":"secret"}`)...)}},
		} {
			checker := reg.Checker(call.Directory.Topics().ByName[topic])
			for _, value := range test.good {
				if err := checker.Check(call.Context(), []byte("any key"), value); err != nil {
					t.Errorf("%q on %s gave %v", value, topic, err)
				}
			}
			for _, value := range test.bad {
				if err := checker.Check(call.Context(), nil, value); !errors.Is(err, registry.ErrMismatch) || strings.Contains(err.Error(), "secret") {
					t.Errorf("%q on %s gave %v", value, topic, err)
				}
			}
		}
	})
}

func TestAnImportedIDIsCheckedByItsNewSchema(t *testing.T) {
	t.Parallel()
	c := start(t)
	c.node.Dial().Create("t", 1, "confluent.value.schema.validation", "true")
	passes := func(value []byte) (passed bool) {
		done := make(chan bool, 1)
		c.inside(func(r *registry.Registry, call route.Call) {
			checker := r.Checker(call.Directory.Topics().ByName["t"])
			done <- checker.Check(call.Context(), nil, value) == nil
		})
		return <-done
	}
	c.register("t-value", avro(record("R")), 1)
	if !passes(framed(1, 2)) || passes(framed(1, 2, 2)) {
		t.Error("the first schema is not the one that is used")
	}
	c.expect("DELETE /subjects/t-value", "", "")
	c.expect("DELETE /subjects/t-value?permanent=true", "", "")
	c.expect("PUT /mode", `{"mode":"IMPORT"}`, "")
	c.register("t-value", avro(record("R", "a"), `"id":1`), 1)
	if passes(framed(1, 2)) || !passes(framed(1, 2, 2)) {
		t.Error("the imported schema is not the one that is used")
	}
}

func TestABatchOfTinyRecordsHasOneAllowanceOfWork(t *testing.T) {
	t.Parallel()
	c := start(t)
	c.node.Dial().Create("t", 1, "confluent.value.schema.validation", "true")
	c.register("t-value", avro(`{"type":"array","items":"null"}`), 1)
	c.expect("PUT /config", `{"compatibility":"NONE"}`, "")
	c.register("t-value", offer("JSON", `{"allOf":[`+strings.Repeat(`{},`, 1999)+`{}]}`), 2)
	c.inside(func(r *registry.Registry, call route.Call) {
		for _, value := range [][]byte{framed(1, 0x80, 0x40, 0), framed(2, '1')} { // 4,096 nulls, and a number
			checker, passed := r.Checker(call.Directory.Topics().ByName["t"]), 0
			var err error
			for ; err == nil && passed < 40_000; passed++ {
				err = checker.Check(call.Context(), nil, value)
			}
			if !errors.Is(err, registry.ErrCostly) || !strings.Contains(err.Error(), "smaller batches") || passed < 16_000 {
				t.Errorf("record %d of %q gave %v", passed, value, err)
			}
		}
	})
}

// It is not parallel, since it counts the whole process's allocations.
func TestCheckingAllocatesNothingOnceTheIDsHaveBeenSeen(t *testing.T) {
	c := start(t)
	c.node.Dial().Create("t", 1, "confluent.value.schema.validation", "true")
	c.register("t-value", avro(record("R")), 1)
	c.register("t-value", avro(record("R", "a")), 2)
	one, two := framed(1, 2), framed(2, 2, 2)
	c.inside(func(r *registry.Registry, call route.Call) {
		checker := r.Checker(call.Directory.Topics().ByName["t"])
		if allocations := testing.AllocsPerRun(10_000, func() {
			if checker.Check(call.Context(), nil, one) != nil || checker.Check(call.Context(), nil, two) != nil {
				t.Error("a good record was refused")
			}
		}); allocations > 0 {
			t.Errorf("two records took %v allocations", allocations)
		}
	})
}
