package kafka_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch/batchtest"
)

func TestEveryCodecIsStoredAsSentAndReadBack(t *testing.T) {
	t.Parallel()
	n := brokertest.Start(t, brokertest.Config())
	ctx, cancel := context.WithTimeout(t.Context(), brokertest.Patience)
	defer cancel()
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	for number, codec := range codecs {
		name := fmt.Sprint("codec", number)
		n.Dial().Create(name, 1)
		client, err := kgo.NewClient(kgo.SeedBrokers(n.Info().Kafka), kgo.ProducerBatchCompression(codec),
			kgo.DefaultProduceTopic(name), kgo.ConsumeTopics(name))
		must(t, err)
		t.Cleanup(client.Close)
		var sent, got []*kgo.Record
		for i := range 50 {
			sent = append(sent, &kgo.Record{
				Key: fmt.Append(nil, i), Value: []byte(strings.Repeat(fmt.Sprint("value", i), 100)),
				Headers: []kgo.RecordHeader{{Key: "header", Value: []byte(name)}},
			})
		}
		must(t, client.ProduceSync(ctx, sent...).FirstErr())
		for len(got) < len(sent) {
			fetches := client.PollFetches(ctx)
			must(t, fetches.Err())
			got = append(got, fetches.Records()...)
		}
		for i, r := range got {
			equal(t, "codec", int(r.Attrs.CompressionType()), number)
			equal(t, "offset", r.Offset, int64(i))
			equal(t, "key and value", [][]byte{r.Key, r.Value}, [][]byte{sent[i].Key, sent[i].Value})
			equal(t, "headers", r.Headers, sent[i].Headers)
		}
	}
}

func TestPipelinedProduceKeepsOrder(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 2)
	const requests = 200 // more than a connection queues
	var want [2][]string
	for i := range requests {
		value := fmt.Sprint(i)
		want[i%2] = append(want[i%2], value)
		must(t, c.Send(brokertest.ProduceRequest(topic, int32(i%2), batchOf(value))))
	}
	read := fetchRequest(0, 0)
	must(t, c.Send(read))
	for i := range requests {
		part := receive[*kmsg.ProduceResponse](t, c, &kmsg.ProduceRequest{Version: 12}).Topics[0].Partitions[0]
		equal(t, "partition and offset", [2]int64{int64(part.Partition), part.BaseOffset}, [2]int64{int64(i % 2), int64(i / 2)})
	}
	for i, part := range receive[*kmsg.FetchResponse](t, c, read).Topics[0].Partitions {
		equal(t, "a fetch behind them", valuesOf(t, part), want[i])
	}
}

func TestAcks0GetsNoReplyAndIsClosedOnFailure(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1)
	req := brokertest.ProduceRequest(topic, 0, batchOf("quiet"))
	req.Acks = 0
	must(t, c.Send(req))
	equal(t, "the next reply", c.ReadAll(topic, 0), []string{"quiet"})
	req.Topics[0].Partitions[0].Partition = 1
	must(t, c.Send(req))
	equal(t, "bytes of reply", len(awaitClose(t, c)), 0)
}

func TestBadBatchFailsAloneWithKafkasError(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 3, "max.message.bytes", "1000")
	edited := func(edit func(*kmsg.RecordBatch)) []byte {
		return batchtest.Build(batchtest.Values(1000, "a", "b"), edit)
	}
	good, flipped := batchOf("good"), batchOf("flipped")
	flipped[len(flipped)-2] ^= 1
	tests := map[string]struct {
		batch []byte
		want  *kerr.Error
	}{
		"checksum":          {flipped, kerr.CorruptMessage},
		"oversized":         {batchOf(strings.Repeat("x", 1000)), kerr.MessageTooLarge},
		"null":              {nil, kerr.InvalidRecord},
		"half a header":     {good[:30], kerr.InvalidRecord},
		"cut":               {good[:len(good)-1], kerr.InvalidRecord},
		"two batches":       {slices.Concat(good, good), kerr.InvalidRecord},
		"old magic":         {edited(func(b *kmsg.RecordBatch) { b.Magic = 1 }), kerr.InvalidRecord},
		"wrong count":       {edited(func(b *kmsg.RecordBatch) { b.NumRecords = 3 }), kerr.InvalidRecord},
		"control":           {edited(func(b *kmsg.RecordBatch) { b.Attributes = 0x20 }), kerr.InvalidRecord},
		"not gzip":          {edited(func(b *kmsg.RecordBatch) { b.Attributes = 1 }), kerr.InvalidRecord},
		"no producer":       {edited(func(b *kmsg.RecordBatch) { b.Attributes = 0x10 }), kerr.InvalidRecord},
		"negative sequence": {edited(batchtest.Producer(1, 0, -1)), kerr.InvalidRecord},
	}
	for what, test := range tests {
		req := brokertest.ProduceRequest(topic, 0, good)
		req.TransactionID = new("x") // without one, a transactional batch fails the whole request
		req.Topics[0].Partitions = append(req.Topics[0].Partitions,
			kmsg.ProduceRequestTopicPartition{Partition: 1, Records: test.batch}, kmsg.ProduceRequestTopicPartition{Partition: 2, Records: good})
		parts := brokertest.Ask[*kmsg.ProduceResponse](c, req).Topics[0].Partitions
		hasCode(t, what, parts[1].ErrorCode, test.want)
		equal(t, what+" offsets", [3]int64{parts[1].BaseOffset, parts[1].LogStartOffset, parts[1].LogAppendTime}, [3]int64{-1, -1, -1})
		equal(t, what+" has a message", parts[1].ErrorMessage != nil, true)
	}
	all := slices.Repeat([]string{"good"}, len(tests))
	equal(t, "partitions", [][]string{c.ReadAll(topic, 0), c.ReadAll(topic, 1), c.ReadAll(topic, 2)}, [][]string{all, nil, all})
}

func TestBadProduceRequestGetsKafkasError(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1)
	zstd := batchtest.Build(batchtest.Values(1000, "v"), func(b *kmsg.RecordBatch) { b.Attributes = 4 })
	for _, test := range []struct {
		edit func(*kmsg.ProduceRequest)
		want *kerr.Error
	}{
		{func(r *kmsg.ProduceRequest) { r.Acks = 2 }, kerr.InvalidRequiredAcks},
		{func(r *kmsg.ProduceRequest) { r.Topics[0].Topic = "missing" }, kerr.UnknownTopicOrPartition},
		{func(r *kmsg.ProduceRequest) { r.Topics[0].Partitions[0].Partition = -1 }, kerr.UnknownTopicOrPartition},
		{func(r *kmsg.ProduceRequest) { r.Version = 13 }, kerr.UnknownTopicID},
		{func(r *kmsg.ProduceRequest) { r.Version, r.Topics[0].Partitions[0].Records = 6, zstd }, kerr.UnsupportedCompressionType},
	} {
		req := brokertest.ProduceRequest(topic, 0, batchOf("v"))
		test.edit(req)
		hasCode(t, "produce", brokertest.Ask[*kmsg.ProduceResponse](c, req).Topics[0].Partitions[0].ErrorCode, test.want)
	}
	equal(t, "records", c.ReadAll(topic, 0), nil)
}

func TestLargeProduceArrivesWholeInBothEncodings(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1, "max.message.bytes", "4000000")
	value, id := strings.Repeat("0123456789", 300_000), describeTopic(c, topic).TopicID
	for i, version := range []int16{8, 12, 13} {
		req := brokertest.ProduceRequest(topic, 0, batchOf(value))
		req.Version, req.Topics[0].TopicID = version, id
		equal(t, "offset", brokertest.Ask[*kmsg.ProduceResponse](c, req).Topics[0].Partitions[0].BaseOffset, int64(i))
	}
	equal(t, "read back", slices.Equal(c.ReadAll(topic, 0), []string{value, value, value}), true)
}

func TestTimestampsOutsideTheTopicsWindowAreRefused(t *testing.T) {
	t.Parallel()
	const hour = 3_600_000
	_, c := start(t, brokertest.Config(), 1, "message.timestamp.before.max.ms", fmt.Sprint(2*hour))
	now := time.Now().UnixMilli()
	for at, want := range map[int64]*kerr.Error{
		now - hour: nil, now + hour/2: nil, -1: nil, now - 3*hour: kerr.InvalidTimestamp, now + 2*hour: kerr.InvalidTimestamp,
	} {
		part := produce(c, 0, batchtest.Build([]batchtest.Record{{Time: now}, {Time: at}, {Time: now}}))
		hasCode(t, fmt.Sprint("time ", at-now), part.ErrorCode, want)
		equal(t, "append time", part.LogAppendTime, -1)
	}
}

func TestLogAppendTimeReplacesTheProducersTime(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1, "message.timestamp.type", "LogAppendTime")
	const future = 1 << 50
	part := produce(c, 0, batchtest.Build(batchtest.Values(future, "v")))
	equal(t, "the node's time is given", part.LogAppendTime > 0 && part.LogAppendTime < future, true)
	fetched := fetch(c, fetchRequest(0))[0]
	equal(t, "values", valuesOf(t, fetched), []string{"v"})
	var stored kmsg.RecordBatch
	must(t, stored.ReadFrom(fetched.RecordBatches))
	equal(t, "attributes and time", [2]int64{int64(stored.Attributes), stored.MaxTimestamp}, [2]int64{8, part.LogAppendTime})
	equal(t, "time found", c.ListOffset(topic, 0, 0).Timestamp, part.LogAppendTime)
	claimed := batchtest.Build(batchtest.Values(1000, "v"), func(b *kmsg.RecordBatch) { b.Attributes = 8 })
	hasCode(t, "a producer that sets the type itself", produce(c, 0, claimed).ErrorCode, kerr.InvalidTimestamp)
}

func TestReadReplicaRefusesChangesToFollowedTopics(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	origin, _ := start(t, brokertest.OriginConfig(bucket), 1)
	c := follow(t, origin, bucket).Dial()
	hasCode(t, "produce", produce(c, 0, batchOf("v")).ErrorCode, kerr.PolicyViolation)
	deleted := brokertest.Ask[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{topic}})
	hasCode(t, "delete", deleted.Topics[0].ErrorCode, kerr.PolicyViolation)
}
