package kafka_test

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch/batchtest"
)

func listOffsets(c *brokertest.Client, req *kmsg.ListOffsetsRequest) []kmsg.ListOffsetsResponseTopicPartition {
	return brokertest.Ask[*kmsg.ListOffsetsResponse](c, req).Topics[0].Partitions
}

// finds checks the offset and time that each timestamp gives.
func finds(t *testing.T, c *brokertest.Client, partition int32, answers map[int64][2]int64) {
	t.Helper()
	for timestamp, want := range answers {
		got, what := c.ListOffset(topic, partition, timestamp), fmt.Sprint("timestamp ", timestamp)
		hasCode(t, what, got.ErrorCode, nil)
		equal(t, what, [2]int64{got.Offset, got.Timestamp}, want)
		equal(t, what+" has an epoch", got.LeaderEpoch >= 0, got.Offset >= 0)
	}
}

func TestTimeLookupFindsTheFirstRecordAtOrAfterIt(t *testing.T) {
	t.Parallel()
	fill := func(n *brokertest.Node, c *brokertest.Client) {
		for _, times := range [][3]int64{{100, 300, 200}, {50, 60, 70}, {400, 900, 900}, {500, 900, 600}} {
			produce(c, 0, batchtest.Build([]batchtest.Record{{Time: times[0]}, {Time: times[1]}, {Time: times[2]}}))
			n.AwaitArchived() // so that each batch has a segment of its own
		}
	}
	hotAndCold(t, 2, fill, func(t *testing.T, c *brokertest.Client) {
		finds(t, c, 0, map[int64][2]int64{
			0: {0, 100}, 60: {0, 100}, 101: {1, 300}, 200: {1, 300}, 301: {6, 400}, 500: {7, 900}, 900: {7, 900}, 901: {-1, -1},
			maxTimestamp: {7, 900}, earliest: {0, -1}, latest: {12, -1}, latestTiered: {11, -1}, earliestUnuploaded: {12, -1},
		})
		finds(t, c, 1, map[int64][2]int64{0: {-1, -1}, maxTimestamp: {-1, -1}, earliest: {0, -1}, latest: {0, -1}, latestTiered: {-1, -1}})
	})
}

func TestSpecialTimestampsShowWhereEachTierEnds(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	origin, c := start(t, brokertest.OriginConfig(bucket), 1)
	produce(c, 0, batchOf("a", "b"))
	origin.AwaitArchived()
	bucket.Down()
	produce(c, 0, batchOf("c"))
	finds(t, c, 0, map[int64][2]int64{
		latest: {3, -1}, earliest: {0, -1}, maxTimestamp: {0, 1000}, earliestLocal: {0, -1}, latestTiered: {1, -1}, earliestUnuploaded: {2, -1},
	})
	bucket.Intercept(nil)
	finds(t, follow(t, origin, bucket).Dial(), 0, map[int64][2]int64{earliest: {0, -1}, earliestLocal: {3, -1}, latestTiered: {2, -1}})
}

func TestBadListOffsetsGetsKafkasError(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1)
	refused := func(what string, req *kmsg.ListOffsetsRequest, want *kerr.Error) {
		for _, part := range listOffsets(c, req) {
			hasCode(t, what, part.ErrorCode, want)
			equal(t, what, [3]int64{part.Offset, part.Timestamp, int64(part.LeaderEpoch)}, [3]int64{-1, -1, -1})
		}
	}
	for timestamp, since := range map[int64]int16{maxTimestamp: 7, earliestLocal: 8, latestTiered: 9, earliestUnuploaded: 11} {
		req := listOffsetsRequest(0, timestamp)
		req.Version = since
		hasCode(t, "just in time", listOffsets(c, req)[0].ErrorCode, nil)
		req.Version--
		refused("a version too early", req, kerr.UnsupportedVersion)
	}
	refused("timestamp -7", listOffsetsRequest(0, -7), kerr.UnsupportedVersion)
	refused("no such partition", listOffsetsRequest(1, latest), kerr.UnknownTopicOrPartition)
	twice := listOffsetsRequest(0, latest)
	twice.Topics = append(twice.Topics, twice.Topics...)
	refused("named twice", twice, kerr.InvalidRequest)
	equal(t, "answers", len(listOffsets(c, twice)), 1)
}

func leaderEpoch(c *brokertest.Client) int32 {
	return describeTopic(c, topic).Partitions[0].LeaderEpoch
}

func TestWrongLeaderEpochIsFenced(t *testing.T) {
	t.Parallel()
	config := brokertest.Config()
	n, _ := start(t, config, 1)
	_, c := restart(t, n, config)
	now := leaderEpoch(c)
	for epoch, want := range map[int32]*kerr.Error{
		-1: nil, now: nil, now - 1: kerr.FencedLeaderEpoch, -2: kerr.FencedLeaderEpoch, now + 1: kerr.UnknownLeaderEpoch,
	} {
		read, list := fetchRequest(0), listOffsetsRequest(0, latest)
		read.Topics[0].Partitions[0].CurrentLeaderEpoch, list.Topics[0].Partitions[0].CurrentLeaderEpoch = epoch, epoch
		ended := brokertest.Ask[*kmsg.OffsetForLeaderEpochResponse](c, epochRequest(epoch, now)).Topics[0].Partitions[0]
		if code := fetch(c, read)[0].ErrorCode; epoch < 0 {
			hasCode(t, "Fetch in any negative epoch, which Kafka does not check", code, nil)
		} else {
			hasCode(t, fmt.Sprint("Fetch in epoch ", epoch), code, want)
		}
		hasCode(t, fmt.Sprint("ListOffsets in epoch ", epoch), listOffsets(c, list)[0].ErrorCode, want)
		hasCode(t, fmt.Sprint("OffsetForLeaderEpoch in epoch ", epoch), ended.ErrorCode, want)
		equal(t, "has no end offset", ended.EndOffset == -1, want != nil)
	}
}

func TestEachEpochEndsWhereTheNextRestartBegan(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	config := brokertest.OriginConfig(bucket)
	n, c := start(t, config, 1)
	first := leaderEpoch(c)
	c.Produce(topic, 0, "a", "b")
	n, c = restart(t, n, config)
	empty := leaderEpoch(c)
	n, c = restart(t, n, config)
	last := leaderEpoch(c)
	c.Produce(topic, 0, "c")
	equal(t, "epochs rise", first < empty && empty < last, true)
	check := func(c *brokertest.Client) {
		for epoch, want := range map[int32][2]int64{
			first: {int64(first), 2}, empty: {int64(first), 2}, last: {int64(last), 3}, last + 1: {-1, -1}, -1: {-1, -1},
		} {
			got := c.EpochEnd(topic, 0, epoch)
			hasCode(t, fmt.Sprint("epoch ", epoch), got.ErrorCode, nil)
			equal(t, fmt.Sprint("epoch ", epoch), [2]int64{int64(got.LeaderEpoch), got.EndOffset}, want)
		}
		equal(t, "epoch of the start", c.ListOffset(topic, 0, earliest).LeaderEpoch, first)
		for offset, want := range map[int64]int32{0: first, 2: last} {
			var b kmsg.RecordBatch
			must(t, b.ReadFrom(fetch(c, fetchRequest(offset))[0].RecordBatches))
			equal(t, "a batch's epoch", b.PartitionLeaderEpoch, want)
		}
		hasCode(t, "no such partition", c.EpochEnd(topic, 1, first).ErrorCode, kerr.UnknownTopicOrPartition)
	}
	check(c)
	check(follow(t, n, bucket).Dial())
}
