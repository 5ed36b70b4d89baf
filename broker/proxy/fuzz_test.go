package proxy

import (
	"encoding/json"
	"errors"
	"testing"

	"shadowlog/broker/directory"
	"shadowlog/broker/route"
	"shadowlog/broker/topicconfig"
	"shadowlog/shadowindex"
)

func FuzzBodies(f *testing.F) {
	for _, seed := range []string{
		`{"records":[{"key":"aw==","value":"\/w","partition":1},{"value":{"a": [1]}}],"value_schema_id":1,"key_schema":"x"}`, `{"records":[{"value":"dg"}]}`,
		`{"name":"n","format":"json","fetch.min.bytes":1,"auto.commit.enable":"false"}`, `{"topic_pattern":"a.*"}`, `{"topics":["a"]}`,
		`{"offsets":[{"topic":"t","partition":0,"offset":1,"metadata":""}]}`, `{"partitions":[{"topic":"t","partition":0}]}`, `null`, `{"records":[`,
	} {
		f.Add([]byte(seed))
	}
	topic := &directory.Topic{Topic: &shadowindex.Topic{Name: "t", Partitions: make([]shadowindex.Placement, 3)}, Limits: topicconfig.Limits{MaxBatchBytes: 200}}
	f.Fuzz(func(t *testing.T, body []byte) {
		passes := func(err error) bool {
			if _, coded := errors.AsType[*route.Error](err); err != nil && !coded || err == nil && !json.Valid(body) {
				t.Fatalf("%q gives %v", body, err)
			}
			return err == nil
		}
		for _, f := range []format{binaryFormat, jsonFormat} {
			b, err := parseProduce(body)
			if !passes(err) {
				break
			}
			queues, err := plan(topic, nil, b.records, encoder{format: f}, encoder{format: f}, func(int) bool { return true })
			if !passes(err) {
				continue
			}
			planned := 0
			for _, q := range queues {
				q.stream, planned = &stream{}, planned+len(q.pairs)
				if q.fill(1, topic.Limits.MaxBatchBytes); len(q.sending) > 200 {
					t.Fatalf("a batch has %d bytes", len(q.sending))
				} else if _, err := q.sending.Admit(); err != nil {
					t.Fatal(err)
				}
			}
			if planned != len(b.records) {
				t.Fatalf("%d of %d records are planned", planned, len(b.records))
			}
		}
		if config, err := parseInput[instanceConfig](body); passes(err) && config != nil {
			_, err = config.settings()
			passes(err)
		}
		if s, err := parseInput[subscription](body); passes(err) {
			_, err = s.compile()
			passes(err)
		}
		_, err := parseInput[offsetList](body)
		passes(err)
		_, err = parseInput[partitionList](body)
		passes(err)
	})
}
