package kafka_test

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"shadowlog/broker"
	"shadowlog/broker/brokertest"
)

func smallest() broker.Config {
	config := brokertest.Config()
	config.Memory = 256 << 20
	return config
}

func TestMoreProducersThanTheMemoryHasRoomForAreAllAnswered(t *testing.T) {
	n, _ := start(t, smallest(), 1, "max.message.bytes", "1000")
	// Many partitions make a costly envelope. The large batch is refused, so that the disk stays small.
	for _, partitions := range []int{1, 500} {
		req := brokertest.ProduceRequest(topic, 0, batchOf(strings.Repeat("x", 900<<10)))
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, slices.Repeat([]kmsg.ProduceRequestTopicPartition{{Records: batchOf("v")}}, partitions)...)
		var producers errgroup.Group
		frame, begun := frameOf(req), make([]*brokertest.Client, 120)
		// Each has asked for its memory before any has sent all.
		for i := range begun {
			begun[i] = n.Dial()
			_, err := begun[i].Write(frame[:20<<10])
			must(t, err)
		}
		for _, c := range begun {
			producers.Go(func() error {
				_, err := c.Write(frame[20<<10:])
				_ = c.SetReadDeadline(time.Now().Add(brokertest.Patience))
				_, unanswered := c.Read(make([]byte, 1))
				// One that the test itself was slow to feed may be dropped, and is then not left waiting.
				if err = errors.Join(err, unanswered); errors.Is(err, os.ErrDeadlineExceeded) {
					return err
				}
				return c.Close()
			})
		}
		must(t, producers.Wait())
	}
	brokertest.Eventually(t, "the memory is given back", func() bool { return n.Metric("shadowlog_kafka_memory_bytes") == 0 })
}

func TestLimitsOnFramesAndRepliesFollowASmallMemory(t *testing.T) {
	t.Parallel()
	n, c := start(t, smallest(), 1)
	req := configsRequest(kmsg.ConfigResourceTypeTopic, topic)
	req.Resources = slices.Repeat(req.Resources, 2049)
	got := describeConfigs(c, req)
	hasCode(t, "the last that fits", got[2047].ErrorCode, nil)
	hasCode(t, "the next", got[2048].ErrorCode, kerr.InvalidRequest)
	for key, most := range map[kmsg.Key]int32{kmsg.Produce: 32 << 20, kmsg.Fetch: 512 << 10} {
		c := n.Dial()
		_, err := c.Write(prefix(most+1, key, 9))
		must(t, err)
		equal(t, "bytes of reply to "+key.Name(), len(awaitClose(t, c)), 0)
	}
}
