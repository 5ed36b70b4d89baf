package kafka_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/broker/quota"
)

// At this rate, a record of this size is owed for minutes, so the tests do not depend on the clock.
const slowRate = 100

var costly = strings.Repeat("x", 20_000)

func expectMuted(t *testing.T, n *brokertest.Node, c *brokertest.Client) {
	t.Helper()
	must(t, c.Send(&kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{{Topic: new("muted")}}}))
	other := n.Dial().Login("admin")
	other.Create("later", 1)
	equal(t, "the request of a throttled client is carried out", describeTopic(other, "muted").ErrorCode == 0, false)
}

func TestAProducerOverItsQuotaIsAnsweredToldToWaitAndNotRead(t *testing.T) {
	t.Parallel()
	n, admin := guarded(t, "alice")
	admin.Grant("allow alice all topic *")
	admin.SetQuota("alice", quota.Produce, slowRate)
	alice, req := n.Dial().Login("alice"), brokertest.ProduceRequest(topic, 0, batchOf(costly))
	resp := brokertest.Ask[*kmsg.ProduceResponse](alice, req)
	hasCode(t, "produce", resp.Topics[0].Partitions[0].ErrorCode, nil)
	equal(t, "seconds to wait", resp.ThrottleMillis/1000, int32(len(frameOf(req))/slowRate-1))
	expectMuted(t, n, alice)
	equal(t, "another user's wait", brokertest.Ask[*kmsg.ProduceResponse](admin, req).ThrottleMillis, 0)
	n.Shutdown() // a throttle does not hold that up
}

func TestAConsumerOverItsQuotaGetsNoRecordsOnAnyConnection(t *testing.T) {
	t.Parallel()
	n, admin := guarded(t, "alice")
	admin.Grant("allow alice all topic *")
	admin.SetQuota("alice", quota.Fetch, slowRate)
	admin.Produce(topic, 0, costly)
	admin.Produce(topic, 0, "next")
	alice := n.Dial().Login("alice")
	first := brokertest.Ask[*kmsg.FetchResponse](alice, fetchRequest(0))
	equal(t, "records", len(valuesOf(t, first.Topics[0].Partitions[0])), 1)
	second := brokertest.Ask[*kmsg.FetchResponse](n.Dial().Login("alice"), fetchRequest(1))
	equal(t, "records in debt", valuesOf(t, second.Topics[0].Partitions[0]), nil)
	equal(t, "both are told to wait", first.ThrottleMillis > 100_000 && second.ThrottleMillis > 100_000, true)
	expectMuted(t, n, alice)
}

func TestTheColdQuotaHoldsBackOnlyReadsFromTheBucket(t *testing.T) {
	t.Parallel()
	bucket, _ := brokertest.NewBucket()
	origin, c := start(t, brokertest.OriginConfig(bucket), 1)
	c.Produce(topic, 0, costly)
	n := follow(t, origin, bucket)
	c = n.Dial()
	c.Create("hot", 1)
	c.Produce("hot", 0, costly)
	c.SetQuota("ANONYMOUS", quota.Cold, slowRate)
	brokertest.Eventually(t, "a cold read is throttled", func() bool {
		return brokertest.Ask[*kmsg.FetchResponse](n.Dial(), fetchRequest(0)).ThrottleMillis > 100_000
	})
	both := fetchRequest(0)
	both.Topics = append(both.Topics, brokertest.FetchRequest("hot", 0, 0).Topics...)
	resp := brokertest.Ask[*kmsg.FetchResponse](c, both)
	equal(t, "cold records, hot records and the wait",
		[]int{len(valuesOf(t, resp.Topics[0].Partitions[0])), len(valuesOf(t, resp.Topics[1].Partitions[0])), int(resp.ThrottleMillis)}, []int{0, 1, 0})
}
