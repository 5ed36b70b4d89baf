package kafka_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/remote"
	"shadowlog/remote/remotetest"
)

// trimRequest deletes below these offsets in partitions 0, 1 and so on.
func trimRequest(name string, offsets ...int64) *kmsg.DeleteRecordsRequest {
	t := kmsg.DeleteRecordsRequestTopic{Topic: name}
	for i, offset := range offsets {
		t.Partitions = append(t.Partitions, kmsg.DeleteRecordsRequestTopicPartition{Partition: int32(i), Offset: offset})
	}
	return &kmsg.DeleteRecordsRequest{Version: 2, Topics: []kmsg.DeleteRecordsRequestTopic{t}}
}

// trim gives each partition's new start, or its error.
func trim(c *brokertest.Client, name string, offsets ...int64) string {
	var answers []string
	for _, part := range brokertest.Ask[*kmsg.DeleteRecordsResponse](c, trimRequest(name, offsets...)).Topics[0].Partitions {
		answer := fmt.Sprint(part.LowWatermark)
		if part.ErrorCode != 0 {
			answer += ":" + kerr.TypedErrorForCode(part.ErrorCode).Message
		}
		answers = append(answers, answer)
	}
	return strings.Join(answers, " ")
}

func TestDeleteRecordsMovesEachStartForwardOnly(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 3)
	for partition := range int32(3) {
		produce(c, partition, batchOf("a", "b", "c"))
	}
	equal(t, "first", trim(c, topic, 2, -1, 4, 0), "2 3 -1:OFFSET_OUT_OF_RANGE -1:UNKNOWN_TOPIC_OR_PARTITION")
	equal(t, "second", trim(c, topic, 1, 3, -2), "2 3 -1:OFFSET_OUT_OF_RANGE")
	equal(t, "unknown topic", trim(c, "missing", 0), "-1:UNKNOWN_TOPIC_OR_PARTITION")
	finds(t, c, 0, map[int64][2]int64{earliest: {2, -1}, 0: {2, 1000}, maxTimestamp: {2, 1000}})
	finds(t, c, 1, map[int64][2]int64{earliest: {3, -1}, latest: {3, -1}, 0: {-1, -1}, maxTimestamp: {-1, -1}})
	parts := fetch(c, fetchRequest(1, 3, 0))
	hasCode(t, "below the start", parts[0].ErrorCode, kerr.OffsetOutOfRange)
	equal(t, "untouched partition", valuesOf(t, parts[2]), []string{"a", "b", "c"})
	next := produce(c, 1, batchOf("d"))
	equal(t, "offset and start of the next batch", [2]int64{next.BaseOffset, next.LogStartOffset}, [2]int64{3, 3})
}

func TestDeleteRecordsIsRefusedOnlyByAPolicyOfCompactAlone(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1)
	c.Produce(topic, 0, "a", "b")
	for policy, want := range map[string]string{"compact": "-1:POLICY_VIOLATION", "compact,delete": "1", "": "1"} {
		hasCode(t, "alter", alter(c, editRequest(topic, set("cleanup.policy", policy))), nil)
		equal(t, "policy "+policy, trim(c, topic, 1), want)
	}
}

func TestOnlyTheLeaderDeletesRecords(t *testing.T) {
	t.Parallel()
	cluster := brokertest.StartCluster(t, 3, nil)
	cluster.AwaitHealthy(3)
	cluster.Create(topic, 1)
	cluster.Writer(topic, 0).Write(2, 10)
	leader := cluster.Route(topic, 0).Leader
	equal(t, "a follower", trim(cluster.Nodes[(leader+1)%3].Dial(), topic, 1), "-1:NOT_LEADER_FOR_PARTITION")
	equal(t, "the leader", trim(cluster.Nodes[leader].Dial(), topic, 1), "1")
}

func TestFollowedTopicCannotBeTrimmedOrAltered(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	origin, c := start(t, brokertest.OriginConfig(bucket), 1)
	c.Produce(topic, 0, "a")
	c = follow(t, origin, bucket).Dial()
	equal(t, "trim", trim(c, topic, 1), "-1:POLICY_VIOLATION")
	hasCode(t, "edit", alter(c, editRequest(topic, set("flush.ms", "1"))), kerr.PolicyViolation)
	hasCode(t, "replace", replace(c, replaceRequest(topic)), kerr.PolicyViolation)
}

func TestObjectInAnArchiveClassGivesAnErrorThatIsNotRetried(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	origin, c := start(t, brokertest.OriginConfig(bucket), 1)
	c.Produce(topic, 0, "a")
	c = follow(t, origin, bucket).Dial()
	bucket.Intercept(func(_ context.Context, call remotetest.Call) error {
		if strings.Contains(call.Key, "/segments/") {
			return remote.ErrArchived
		}
		return nil
	})
	code := fetch(c, fetchRequest(0))[0].ErrorCode
	hasCode(t, "fetch", code, kerr.PolicyViolation)
	equal(t, "retriable", kerr.IsRetriable(kerr.ErrorForCode(code)), false)
}
