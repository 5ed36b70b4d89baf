package kafka_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/remote/remotetest"
)

// longPoll sends a fetch on a connection of its own, and returns a function that waits for the reply.
func longPoll(t *testing.T, n *brokertest.Node, minBytes int, req *kmsg.FetchRequest) func() []kmsg.FetchResponseTopicPartition {
	c := n.Dial()
	req.MinBytes, req.MaxWaitMillis = int32(minBytes), forever
	// The reply to a request ahead of the fetch shows that the node is reading this connection.
	ahead := metadataRequest(topic)
	must(t, c.Send(ahead))
	must(t, c.Send(req))
	receive[*kmsg.MetadataResponse](t, c, ahead)
	return func() []kmsg.FetchResponseTopicPartition {
		return receive[*kmsg.FetchResponse](t, c, req).Topics[0].Partitions
	}
}

func TestLongPollWakesOnProduceToAnyPartition(t *testing.T) {
	t.Parallel()
	n, c := start(t, brokertest.Config(), 2)
	reply := longPoll(t, n, 1, fetchRequest(0, 0))
	c.Produce(topic, 1, "news")
	equal(t, "values", valuesOf(t, reply()[1]), []string{"news"})
}

func TestLongPollWaitsForMinBytes(t *testing.T) {
	t.Parallel()
	n, c := start(t, brokertest.Config(), 2)
	reply := longPoll(t, n, 3*len(batchOf("a")), fetchRequest(0, 0))
	c.Produce(topic, 0, "a")
	c.Produce(topic, 1, "b")
	c.Produce(topic, 0, "c")
	parts := reply()
	equal(t, "values", [][]string{valuesOf(t, parts[0]), valuesOf(t, parts[1])}, [][]string{{"a", "c"}, {"b"}})
}

func TestLongPollDoesNotWaitForMoreThanItCanTake(t *testing.T) {
	t.Parallel()
	n, c := start(t, brokertest.Config(), 1)
	c.Produce(topic, 0, "a")
	req := fetchRequest(0)
	req.MaxBytes = 10
	equal(t, "values", valuesOf(t, longPoll(t, n, 1<<20, req)()[0]), []string{"a"})
}

func TestLongPollEndsWithWhatThereIs(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1)
	c.Produce(topic, 0, "a")
	req := fetchRequest(0)
	req.MinBytes, req.MaxWaitMillis = 1<<20, 10
	equal(t, "values", valuesOf(t, fetch(c, req)[0]), []string{"a"})
}

func TestLongPollWakesOnTopicDeletion(t *testing.T) {
	t.Parallel()
	n, c := start(t, brokertest.Config(), 1)
	reply := longPoll(t, n, 1, fetchRequest(0))
	c.Delete(topic)
	// Which one depends on whether the fetch or the deletion came first. Both send a client back to Metadata.
	if code := reply()[0].ErrorCode; code != kerr.UnknownTopicOrPartition.Code {
		hasCode(t, "fetch", code, kerr.NotLeaderForPartition)
	}
}

func TestLongPollEndsWhenItsClientLeaves(t *testing.T) {
	t.Parallel()
	n, c := start(t, brokertest.Config(), 1)
	req := fetchRequest(0)
	req.MinBytes, req.MaxWaitMillis = 1, forever
	must(t, c.Send(req))
	must(t, c.Close())
	brokertest.Eventually(t, "the connection is gone", func() bool { return n.Metric("shadowlog_kafka_connections") == 0 })
}

func TestFetchReturnsWholeBatchesWithinItsLimits(t *testing.T) {
	t.Parallel()
	size := int32(len(batchOf("a", "b")))
	fill := func(_ *brokertest.Node, c *brokertest.Client) {
		for partition := range int32(2) {
			for _, pair := range []string{"ab", "cd", "ef"} {
				c.Produce(topic, partition, pair[:1], pair[1:])
			}
		}
	}
	hotAndCold(t, 2, fill, func(t *testing.T, c *brokertest.Client) {
		for what, test := range map[string]struct {
			offsets     []int64
			each, total int32
			want        []string
		}{
			"everything":                      {[]int64{0, 0}, math.MaxInt32, math.MaxInt32, []string{"abcdef", "abcdef"}},
			"the middle of a batch":           {[]int64{3, 5}, 1 << 20, 1 << 20, []string{"cdef", "ef"}},
			"partition limit met exactly":     {[]int64{0, 0}, 2 * size, 1 << 20, []string{"abcd", "abcd"}},
			"partition limit a byte short":    {[]int64{0, 0}, 2*size - 1, 1 << 20, []string{"ab", "ab"}},
			"request limit":                   {[]int64{0, 0}, 1 << 20, 4 * size, []string{"abcdef", "ab"}},
			"first batch above its partition": {[]int64{0, 0}, 1, 1 << 20, []string{"ab", ""}},
			"first batch above the request":   {[]int64{1, 0}, 1 << 20, 1, []string{"ab", ""}},
			"first batch in a later one":      {[]int64{6, 2}, 1, 1, []string{"", "cd"}},
			"limits of 0":                     {[]int64{0, 0}, 0, 0, []string{"ab", ""}},
			"negative limits":                 {[]int64{0, 0}, math.MinInt32, math.MinInt32, []string{"ab", ""}},
		} {
			req := fetchRequest(test.offsets...)
			req.MaxBytes, req.Topics[0].Partitions[0].PartitionMaxBytes, req.Topics[0].Partitions[1].PartitionMaxBytes = test.total, test.each, test.each
			// A cold read gives what has been downloaded, so the first tries may give less.
			brokertest.Eventually(t, fmt.Sprint(what, " gives ", test.want), func() bool {
				var got []string
				for i, part := range fetch(c, req) {
					if got = append(got, strings.Join(valuesOf(t, part), "")); !strings.HasPrefix(test.want[i], got[i]) {
						t.Fatalf("%s: got %q, want %q", what, got, test.want)
					}
				}
				return slices.Equal(got, test.want)
			})
		}
	})
}

func TestOneFetchOfManyPartitionsMakesProgressOnAll(t *testing.T) {
	t.Parallel()
	const partitions = 150 // more than are read from the bucket at once
	fill := func(_ *brokertest.Node, c *brokertest.Client) {
		req := brokertest.ProduceRequest(topic, 0, batchOf("0"))
		for i := int32(1); i < partitions; i++ {
			req.Topics[0].Partitions = append(req.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: i, Records: batchOf(fmt.Sprint(i))})
		}
		brokertest.Ask[*kmsg.ProduceResponse](c, req)
	}
	hotAndCold(t, partitions, fill, func(t *testing.T, c *brokertest.Client) {
		offsets := make([]int64, partitions)
		brokertest.Eventually(t, "every partition is read", func() bool {
			for i, part := range fetch(c, fetchRequest(offsets...)) {
				if values := valuesOf(t, part); values != nil {
					equal(t, "values", values, []string{fmt.Sprint(i)})
					offsets[i]++
				}
			}
			return !slices.Contains(offsets, 0)
		})
	})
}

// mixed returns a read replica, and a fetch of one cold partition and then a hot one, of the topic "own".
func mixed(t *testing.T) (*remotetest.Faulty, *brokertest.Node, *kmsg.FetchRequest) {
	bucket, _ := brokertest.NewBucket()
	origin, c := start(t, brokertest.OriginConfig(bucket), 1)
	c.Produce(topic, 0, "cold")
	replica, req := follow(t, origin, bucket), fetchRequest(0)
	replica.Dial().Create("own", 1)
	req.Topics = append(req.Topics, brokertest.FetchRequest("own", 0, 0).Topics...)
	req.MinBytes, req.MaxWaitMillis = 1, forever
	return bucket, replica, req
}

func TestHotPartitionsAreServedWhileTheBucketHangs(t *testing.T) {
	t.Parallel()
	bucket, replica, req := mixed(t)
	hung, hang := context.WithCancel(t.Context())
	hanging, release := context.WithCancel(t.Context())
	defer release()
	bucket.Intercept(func(_ context.Context, call remotetest.Call) error {
		if call.Op == "range" {
			hang()
			<-hanging.Done()
		}
		return nil
	})
	c := replica.Dial()
	must(t, c.Send(req))
	brokertest.Eventually(t, "the fetch waits for the bucket", func() bool { return hung.Err() != nil })
	replica.Dial().Produce("own", 0, "hot")
	equal(t, "a fetch that was waiting", valuesOf(t, receive[*kmsg.FetchResponse](t, c, req).Topics[0].Partitions[0]), nil)
	parts := fetch(c, req)
	equal(t, "values", [][]string{valuesOf(t, parts[0]), valuesOf(t, parts[1])}, [][]string{nil, {"hot"}})
	release()
	equal(t, "once the bucket answers", c.ReadAll(topic, 0), []string{"cold"})
}

func TestLargeColdBatchIsNotStarvedByHotPartitions(t *testing.T) {
	t.Parallel()
	_, replica, req := mixed(t)
	c := replica.Dial()
	c.Produce("own", 0, "hot")
	req.Topics[0].Partitions[0].PartitionMaxBytes, req.MaxBytes = 1, 1
	brokertest.Eventually(t, "the cold partition is read", func() bool {
		parts := fetch(c, req)
		values := slices.Concat(valuesOf(t, parts[0]), valuesOf(t, parts[1]))
		equal(t, "batches above the limit", len(values), 1)
		return slices.Contains(values, "cold")
	})
}

func TestBucketFailureIsARetriableErrorAtEveryVersion(t *testing.T) {
	t.Parallel()
	bucket, replica, _ := mixed(t)
	bucket.Down()
	c, req := replica.Dial(), fetchRequest(0)
	req.MaxWaitMillis = forever
	for version, want := range map[int16]*kerr.Error{5: kerr.NotLeaderForPartition, 6: kerr.KafkaStorageError} {
		req.Version = version
		hasCode(t, fmt.Sprint("version ", version), fetch(c, req)[0].ErrorCode, want)
	}
	hasCode(t, "time lookup", c.ListOffset(topic, 0, 0).ErrorCode, kerr.KafkaStorageError)
}

func TestFetchErrorsComeAtOnceWithOffsetsOfMinus1(t *testing.T) {
	t.Parallel()
	n, c := start(t, brokertest.Config(), 3)
	c.Produce(topic, 0, "a")
	parts := longPoll(t, n, 1<<20, fetchRequest(0, 1, -1, 0))()
	equal(t, "the good partition", valuesOf(t, parts[0]), []string{"a"})
	for i, want := range []*kerr.Error{kerr.OffsetOutOfRange, kerr.OffsetOutOfRange, kerr.UnknownTopicOrPartition} {
		part := parts[i+1]
		hasCode(t, fmt.Sprint("partition ", i+1), part.ErrorCode, want)
		equal(t, "offsets", [3]int64{part.HighWatermark, part.LastStableOffset, part.LogStartOffset}, [3]int64{-1, -1, -1})
	}
}

func TestFetchWithItsLastEpochLearnsWhereItDiverged(t *testing.T) {
	t.Parallel()
	config := brokertest.Config()
	n, c := start(t, config, 1)
	c.Produce(topic, 0, "a")
	old := leaderEpoch(c)
	_, c = restart(t, n, config)
	c.Produce(topic, 0, "b")
	current := leaderEpoch(c)
	for _, test := range []struct {
		epoch  int32
		offset int64
		want   string
	}{
		{old, 1, "0 [b] -1 -1"}, {old, 2, fmt.Sprint("0 [] ", old, " 1")}, {current, 9, fmt.Sprint("0 [] ", current, " 2")},
		{current + 1, 1, "1 [] -1 -1"}, {-1, 9, "1 [] -1 -1"},
	} {
		req := fetchRequest(test.offset)
		req.MinBytes, req.MaxWaitMillis = 1, forever
		req.Topics[0].Partitions[0].LastFetchedEpoch, req.Topics[0].Partitions[0].CurrentLeaderEpoch = test.epoch, -2
		part, values := askAt[*kmsg.FetchResponse](t, c, 12, req).Topics[0].Partitions[0], []string{}
		if part.ErrorCode == 0 {
			values = valuesOf(t, part)
		}
		equal(t, fmt.Sprint(test), fmt.Sprint(part.ErrorCode, values, part.DivergingEpoch.Epoch, part.DivergingEpoch.EndOffset), test.want)
	}
}

func TestConsumersThatStopReadingDoNotStarveOthers(t *testing.T) {
	t.Parallel()
	config := brokertest.Config()
	config.HotSize, config.Memory = 8<<20, 256<<20
	n, c := start(t, config, 1)
	value := strings.Repeat("x", 1<<20-200)
	c.Produce(topic, 0, value)
	// Sixteen copies of the batch fill a reply, and these consumers ask for many times the node's memory.
	full := fetchRequest(0)
	full.Topics = slices.Repeat(full.Topics, 16)
	for range 100 {
		idle := n.Dial()
		for range 16 {
			must(t, idle.Send(full))
		}
	}
	brokertest.Eventually(t, "one of them is dropped", func() bool {
		equal(t, "another consumer reads", slices.Equal(c.ReadAll(topic, 0), []string{value}), true)
		return n.Metric("shadowlog_kafka_dropped_connections_total", `limit="memory"`) > 0
	})
}
