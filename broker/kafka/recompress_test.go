package kafka_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch"
	"shadowlog/internal/batch/batchtest"
)

func zstdBatch(value string) []byte {
	return batchtest.Build(batchtest.Values(1000, value), batchtest.Compressed(kgo.ZstdCompression()))
}

func TestTopicStoresBatchesInItsCompressionType(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1, "message.timestamp.type", "LogAppendTime")
	id := c.NewProducerID()
	for i, name := range []string{"uncompressed", "gzip", "snappy", "lz4", "zstd", "producer"} {
		hasCode(t, name, alter(c, editRequest(topic, set("compression.type", name))), nil)
		sent := batchtest.Build(batchtest.Values(1000, large), batchtest.Producer(id, 0, int32(i)), batchtest.Compressed(kgo.GzipCompression()))
		produced := produce(c, 0, sent)
		equal(t, "offsets of the batch and its retry", [2]int64{produced.BaseOffset, produce(c, 0, sent).BaseOffset}, [2]int64{int64(i), int64(i)})
		part, want := fetch(c, fetchRequest(int64(i)))[0], batch.Codec(i)
		if name == "producer" {
			want = batch.Gzip
		}
		stored := batch.Batch(part.RecordBatches)
		equal(t, name+": values", valuesOf(t, part), []string{large})
		equal(t, name+": codec", stored.Codec(), want)
		equal(t, name+": producer and time", [2]int64{stored.ProducerID(), stored.MaxTime()}, [2]int64{id, produced.LogAppendTime})
	}
}

func TestCompressionLevelIsTheTopics(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1)
	var text strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&text, `{"id":%d,"city":"%d"}`, i*i%997, i*7%31)
	}
	for codec, levels := range map[string][]string{"gzip": {"1", "9"}, "lz4": {"9", "17"}, "zstd": {"-5", "22"}} {
		var sizes []int
		for _, level := range levels {
			hasCode(t, codec, alter(c, editRequest(topic, set("compression.type", codec), set("compression."+codec+".level", level))), nil)
			sizes = append(sizes, len(fetch(c, fetchRequest(c.Produce(topic, 0, text.String())))[0].RecordBatches))
		}
		if sizes[1] >= sizes[0] {
			t.Errorf("%s at levels %v gave %v bytes", codec, levels, sizes)
		}
	}
}

func TestMaxMessageBytesHoldsBeforeAndAfterRecompression(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1, "compression.type", "uncompressed", "max.message.bytes", fmt.Sprint(len(batchOf(large))))
	hasCode(t, "a byte too large afterwards", produce(c, 0, zstdBatch(large+"!")).ErrorCode, kerr.MessageTooLarge)
	hasCode(t, "just fitting", produce(c, 0, zstdBatch(large)).ErrorCode, nil)
	hasCode(t, "change", alter(c, editRequest(topic, set("compression.type", "zstd"))), nil)
	hasCode(t, "too large before", produce(c, 0, batchOf(large+"!")).ErrorCode, kerr.MessageTooLarge)
	equal(t, "records", c.ReadAll(topic, 0), []string{large})
}

func TestSmallRequestThatGrowsPastTheMemoryLimitIsTakenInOrder(t *testing.T) {
	t.Parallel()
	// With the largest max.message.bytes, a batch that outgrows its first room needs all of the memory.
	_, c := start(t, brokertest.Config(), 1, "compression.type", "uncompressed", "max.message.bytes", fmt.Sprint(batch.MaxSize))
	values := []string{"small", strings.Repeat("a", 3<<20), "between", strings.Repeat("b", 3<<20)}
	req := brokertest.ProduceRequest(topic, 0, nil)
	req.Topics[0].Partitions = nil
	for _, value := range values {
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Records: zstdBatch(value)})
	}
	for i, part := range brokertest.Ask[*kmsg.ProduceResponse](c, req).Topics[0].Partitions {
		equal(t, "offset", part.BaseOffset, int64(i))
	}
	equal(t, "read back", slices.Equal(c.ReadAll(topic, 0), values), true)
}

// Kafka 4.4 does not refuse this either.
func TestFetchFromBeforeZstdReadsAZstdTopic(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1, "compression.type", "zstd")
	req := fetchRequest(c.Produce(topic, 0, "v"))
	req.Version = 9
	equal(t, "values", valuesOf(t, fetch(c, req)[0]), []string{"v"})
}
