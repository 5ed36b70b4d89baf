//go:build integration

package integration

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/remote/remotetest"
)

const (
	costTopic    = "wide"
	costRequests = 160
	costPeriod   = 50 * time.Millisecond
	// Both 16 and 1,000 divide it, so the two runs send exactly the same bytes of batches.
	costRequestBytes = 256_000
	costTolerance    = 1.2
)

type bill struct{ syncs, puts, bytes float64 }

// billedNode is a node with a store of its own, and a request that writes to all of its partitions.
type billedNode struct {
	*harness.Node
	client  *brokertest.Client
	request *kmsg.ProduceRequest
	puts    atomic.Int64
}

func batchOfSize(size int) []byte {
	for length := size; ; length-- {
		if batch := batchtest.Build(batchtest.Values(time.Now().UnixMilli(), strings.Repeat("x", length))); len(batch) <= size {
			return batch
		}
	}
}

func startBilled(t *testing.T, partitions int32) *billedNode {
	n := &billedNode{}
	bucket := remotetest.FakeS3(t, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method == http.MethodPut {
			n.puts.Add(1)
		}
		next.ServeHTTP(w, r)
	})
	// The interval ends between two requests, so that jitter does not decide which seal a request joins.
	n.Node = harness.Start(t, "--bucket", bucket.String(), "--shards", "2", "--hot-size", "256MiB", "--archive-interval", "275ms")
	n.client = n.Dial()
	n.client.Create(costTopic, partitions)
	batch := batchOfSize(costRequestBytes / int(partitions))
	n.request = brokertest.ProduceRequest(costTopic, 0, batch)
	for p := int32(1); p < partitions; p++ {
		n.request.Topics[0].Partitions = append(n.request.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Partition: p, Records: batch})
	}
	n.produce(t) // so that creating the topic is not on the bill
	return n
}

func (n *billedNode) produce(t *testing.T) {
	for _, part := range brokertest.Ask[*kmsg.ProduceResponse](n.client, n.request).Topics[0].Partitions {
		if err := kerr.ErrorForCode(part.ErrorCode); err != nil {
			t.Fatalf("partition %d: %v", part.Partition, err)
		}
	}
}

func (n *billedNode) billSince(start bill) bill {
	n.AwaitArchived()
	return bill{
		syncs: n.Metric("shadowlog_disk_syncs_total") - start.syncs,
		puts:  float64(n.puts.Load()) - start.puts,
		bytes: n.Metric("shadowlog_produced_bytes_total") - start.bytes,
	}
}

func TestThousandPartitionsCostNoMoreThanSixteen(t *testing.T) {
	narrow, wide := startBilled(t, 16), startBilled(t, 1000)
	narrowStart, wideStart := narrow.billSince(bill{}), wide.billSince(bill{})
	// The nodes take turns on one schedule, so a busy machine stretches both runs alike.
	schedule := time.NewTicker(costPeriod / 2)
	defer schedule.Stop()
	for range costRequests {
		for _, n := range []*billedNode{narrow, wide} {
			<-schedule.C
			n.produce(t)
		}
	}
	few, many := narrow.billSince(narrowStart), wide.billSince(wideStart)
	if want := float64(costRequests * costRequestBytes); few.bytes != want || many.bytes != want {
		t.Fatalf("the nodes took %.0f and %.0f bytes, want %.0f each", few.bytes, many.bytes, want)
	}
	compare := func(what string, few, many float64) {
		t.Logf("%s: %.0f for 16 partitions, %.0f for 1,000, ratio %.2f", what, few, many, many/few)
		if few == 0 || many > few*costTolerance {
			t.Errorf("%s: want a ratio of at most %.2f", what, costTolerance)
		}
	}
	compare("fsyncs", few.syncs, many.syncs)
	compare("PUTs", few.puts, many.puts)
}
