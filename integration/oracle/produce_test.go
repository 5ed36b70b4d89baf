//go:build integration

package oracle

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/batch/batchtest"
)

var produceScripts = []script{
	{"retired produce", spans{kmsg.Produce: upTo(2)}, func(s *session) { s.ask("valid once", produce(s.newTopic("t", 1), 0, records("a"))) }},
	{"produce", spans{kmsg.Produce: since(3)}, producing},
	{"bad batches", spans{kmsg.Produce: since(3)}, producingBadBatches},
	{"topic rules", spans{kmsg.Produce: since(7)}, producingUnderRules},
	{"idempotence", spans{kmsg.Produce: since(3), kmsg.InitProducerID: every}, producingIdempotently},
	{"recompression", nil, recompressing},
}

type edit = func(*kmsg.RecordBatch)

func records(values ...string) []byte { return batchtest.Build(batchtest.Values(past, values...)) }

// batchOf is two records, with edits.
func batchOf(edits ...edit) []byte {
	return batchtest.Build(batchtest.Values(past, "a", "b"), edits...)
}

// timed has one record for each time, counted from past.
func timed(times ...int64) []byte {
	list := make([]batchtest.Record, len(times))
	for i, t := range times {
		list[i] = batchtest.Record{Time: past + t, Value: "v"}
	}
	return batchtest.Build(list)
}

func produce(t topic, partition int32, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: t.name, TopicID: t.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}}},
	}}
}

func withAcks(acks int16, req *kmsg.ProduceRequest) *kmsg.ProduceRequest {
	req.Acks = acks
	return req
}

var codecs = []struct {
	name  string
	codec kgo.CompressionCodec
}{{"gzip", kgo.GzipCompression()}, {"snappy", kgo.SnappyCompression()}, {"lz4", kgo.Lz4Compression()}, {"zstd", kgo.ZstdCompression()}}

func producing(s *session) {
	t := s.newTopic("t", 2)
	s.ask("acks=all", produce(t, 0, records("a", "b")))
	s.ask("acks=1", withAcks(1, produce(t, 0, records("c"))))
	s.send(s.conn, withAcks(0, produce(t, 0, records("d"))))
	s.ask("after acks=0", produce(t, 0, records("e")))
	s.ask("acks=2", withAcks(2, produce(t, 0, records("x"))))
	for _, c := range codecs {
		s.ask(c.name, produce(t, 0, batchOf(batchtest.Compressed(c.codec))))
	}
	s.ask("a key and a tombstone", produce(t, 0, batchtest.Build([]batchtest.Record{{Time: past, Key: "k", Tombstone: true}})))
	s.ask("no timestamp", produce(t, 0, batchtest.Build(batchtest.Values(-1, "f"))))
	mixed := produce(t, 1, records("g"))
	mixed.Topics[0].Partitions = append(mixed.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: 9, Records: records("x")})
	mixed.Topics = append(mixed.Topics, produce(s.unknownTopic(), 0, records("x")).Topics...)
	s.ask("known and unknown partitions", mixed)
	s.ask("a negative partition", produce(t, -1, records("x")))
	s.ask("a bad name", produce(topic{name: s.name("a b")}, 0, records("x")))
	s.ask("an internal topic", produce(s.lookUpQuietly(offsetsTopic), 0, records("x")))
	s.ask("no topics", &kmsg.ProduceRequest{Acks: -1})
	s.ask("what was stored", fetch(from{t, 0, 0}, from{t, 1, 0}))
	s.ask("acks=0 with an error", withAcks(0, produce(t, 9, records("x"))))
}

// lookUpQuietly learns a topic's ID, and leaves the session's leader epoch as it is.
func (s *session) lookUpQuietly(t topic) topic {
	defer func(epoch int32) { s.epoch = epoch }(s.epoch)
	return s.lookUp(t.name)
}

func producingBadBatches(s *session) {
	flipped := batchOf()
	flipped[len(flipped)-2] ^= 1
	// Null records are not here, since Kafka never answers them.
	cases := []struct {
		name  string
		batch []byte
	}{
		{"empty", []byte{}},
		{"a few bytes", []byte("short")},
		{"cut short", batchOf()[:65]},
		{"a wrong checksum", flipped},
		{"two batches", slices.Concat(batchOf(), batchOf())},
		{"magic 1", batchOf(func(b *kmsg.RecordBatch) { b.Magic = 1 })},
		{"magic 3", batchOf(func(b *kmsg.RecordBatch) { b.Magic = 3 })},
		{"no records", batchOf(func(b *kmsg.RecordBatch) { b.Records, b.NumRecords, b.LastOffsetDelta = nil, 0, -1 })},
		{"too high a count", batchOf(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 3, 2 })},
		{"too low a count", batchOf(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 1, 0 })},
		{"a wrong last offset", batchOf(func(b *kmsg.RecordBatch) { b.LastOffsetDelta = 5 })},
		{"a first offset", batchOf(func(b *kmsg.RecordBatch) { b.FirstOffset = 5 })},
		{"a control batch", batchOf(func(b *kmsg.RecordBatch) { b.Attributes |= controlBit })},
		{"an unknown codec", batchOf(func(b *kmsg.RecordBatch) { b.Attributes |= 7 })},
		{"not gzip", batchOf(func(b *kmsg.RecordBatch) { b.Attributes |= 1 })},
		{"marked LogAppendTime", batchOf(func(b *kmsg.RecordBatch) { b.Attributes |= 8 })},
		{"a wrong largest timestamp", batchOf(func(b *kmsg.RecordBatch) { b.MaxTimestamp += 5 })},
		{"a producer and no sequence", batchOf(batchtest.Producer(1<<40, 0, -1))},
	}
	t := s.newTopic("t", 1)
	for _, c := range cases {
		s.ask(c.name, produce(t, 0, c.batch))
	}
	s.ask("what was stored", fetch(from{t, 0, 0}))
	s.ask("bytes after the batch", produce(t, 0, append(batchOf(), 1, 2, 3)))
}

func producingUnderRules(s *session) {
	small := s.newTopic("small", 1, "max.message.bytes", "200")
	s.ask("within the size limit", produce(small, 0, records(strings.Repeat("x", 130))))
	s.ask("over the size limit", produce(small, 0, records(strings.Repeat("x", 131))))
	s.ask("within it once compressed", produce(small, 0, batchtest.Build(batchtest.Values(past, strings.Repeat("x", 999)), batchtest.Compressed(kgo.GzipCompression()))))

	compacted := s.newTopic("compacted", 1, "cleanup.policy", "compact")
	s.ask("a null key", produce(compacted, 0, batchtest.Build([]batchtest.Record{{Time: past, Key: "k"}, {Time: past}})))

	hour := time.Hour.Milliseconds()
	s.ask("far in the future", produce(small, 0, timed(0, 3*hour)))
	recent := s.newTopic("recent", 1, "message.timestamp.before.max.ms", "60000")
	s.ask("too old", produce(recent, 0, timed(0)))

	stamped := s.newTopic("stamped", 1, "message.timestamp.type", "LogAppendTime")
	s.ask("LogAppendTime", produce(stamped, 0, timed(1, 2)))
	s.ask("LogAppendTime, compressed", produce(stamped, 0, batchOf(batchtest.Compressed(kgo.GzipCompression()))))
	s.ask("what was stamped", fetch(from{stamped, 0, 0}))
	s.ask("a stamped record by time", listOffsets(stamped, 0, past+5))
	s.ask("LogAppendTime has no limits", produce(stamped, 0, timed(3*hour)))
}

func producingIdempotently(s *session) {
	t := s.newTopic("t", 2)
	newProducer := func(name string, req *kmsg.InitProducerIDRequest) int64 {
		resp := ask[*kmsg.InitProducerIDResponse](s, name, req)
		s.producers[resp.ProducerID] = "ID from " + name
		return resp.ProducerID
	}
	id := newProducer("a new producer", kmsg.NewPtrInitProducerIDRequest())
	send := func(name string, epoch int16, sequence int32) {
		s.ask(name, produce(t, 0, batchOf(batchtest.Producer(id, epoch, sequence))))
	}
	send("the first batch", 0, 0)
	send("its retry", 0, 0)
	send("a gap", 0, 3)
	send("an overlap", 0, 1)
	for sequence := int32(2); sequence <= 10; sequence += 2 {
		send("", 0, sequence)
	}
	send("a retry of the fifth last", 0, 2)
	send("a retry of the sixth last", 0, 0)
	send("a new epoch that does not start at 0", 1, 12)
	send("a new epoch", 1, 0)
	send("the old epoch", 0, 12)
	s.ask("what was stored", fetch(from{t, 0, 10}))
	s.ask("the producers", describeProducers(t.name, 0, 1, 9))
	s.ask("the producers of an unknown topic", describeProducers(s.name("unknown"), 0))
	s.ask("the producers of a bad name", describeProducers(s.name("a b"), 0))

	s.ask("an empty partition's first batch is not at 0", produce(t, 1, batchOf(batchtest.Producer(id, 1, 7))))
	other := newProducer("a producer that has an ID", &kmsg.InitProducerIDRequest{ProducerID: id, ProducerEpoch: 1})
	s.ask("a new producer's first batch is not at 0", produce(t, 0, batchOf(batchtest.Producer(other, 0, math.MaxInt32))))
	if s.at(kmsg.InitProducerID, 3) {
		s.ask("an ID and no epoch", &kmsg.InitProducerIDRequest{ProducerID: id, ProducerEpoch: -1})
	}
}

func recompressing(s *session) {
	for _, kind := range []string{"uncompressed", "gzip", "snappy", "lz4", "zstd"} {
		t := s.newTopic(kind, 1, "compression.type", kind)
		s.ask("plain to "+kind, produce(t, 0, timed(1, 3, 2)))
		s.ask("gzip to "+kind, produce(t, 0, batchOf(batchtest.Compressed(kgo.GzipCompression()))))
		s.ask("what "+kind+" stored", fetch(from{t, 0, 0}))
	}
}
