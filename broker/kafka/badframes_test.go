package kafka_test

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
)

func prefix(size int32, key kmsg.Key, version int16) []byte {
	b := binary.BigEndian.AppendUint32(nil, uint32(size))
	return binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(b, uint16(key)), uint16(version))
}

// resized makes a frame's size match its bytes.
func resized(frame []byte) []byte {
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}

func TestBadFrameClosesOnlyItsOwnConnection(t *testing.T) {
	t.Parallel()
	n, bystander := start(t, brokertest.Config(), 1)
	good := frameOf(brokertest.ProduceRequest(topic, 0, batchOf("never")))
	noTopics := frameOf(&kmsg.MetadataRequest{Version: 1})
	padded := brokertest.ProduceRequest(topic, 0, nil)
	padded.Topics[0].Partitions = make([]kmsg.ProduceRequestTopicPartition, 400_000)
	for what, frame := range map[string][]byte{
		"oversized Produce":       prefix(100<<20+1, kmsg.Produce, 9),
		"oversized Metadata":      prefix(2<<20+1, kmsg.Metadata, 9),
		"oversized ApiVersions":   prefix(math.MaxInt32, kmsg.ApiVersions, 0),
		"negative size":           prefix(-1, kmsg.Produce, 9)[:4],
		"size 0":                  {0, 0, 0, 0},
		"HTTP":                    []byte("GET / HTTP/1.1\r\n\r\n"),
		"TLS":                     {0x16, 3, 1, 2, 0, 1, 0, 1, 0xfc, 3, 3},
		"unsupported API":         frameOf(&kmsg.ShareFetchRequest{}),
		"version too new":         prefix(100, kmsg.Fetch, 99),
		"version too old":         prefix(100, kmsg.Fetch, 3),
		"no client ID":            append(prefix(8, kmsg.Metadata, 1), 0, 0, 0, 1),
		"client ID past the end":  append(prefix(10, kmsg.Metadata, 1), 0, 0, 0, 1, 0x7f, 0xff),
		"records past the end":    resized(slices.Clone(good[:len(good)-10])),
		"lying count":             slices.Concat(noTopics[:len(noTopics)-4], []byte{0x7f, 0xff, 0xff, 0xff}),
		"Produce without records": frameOf(padded),
		"too many topics":         frameOf(&kmsg.ListOffsetsRequest{Version: 7, Topics: make([]kmsg.ListOffsetsRequestTopic, 200_001)}),
	} {
		t.Run(what, func(t *testing.T) {
			c := brokertest.Dial(t, n.Info().Kafka)
			_, err := c.Write(frame)
			must(t, err)
			equal(t, "bytes of reply", len(awaitClose(t, c)), 0)
		})
		equal(t, "records after "+what, bystander.ReadAll(topic, 0), nil)
	}
	equal(t, "a produce afterwards", bystander.Produce(topic, 0, "v"), 0)
	brokertest.Eventually(t, "one connection is left", func() bool { return n.Metric("shadowlog_kafka_connections") == 1 })
}

func TestRequestAheadOfABadFrameIsAnswered(t *testing.T) {
	t.Parallel()
	_, c := start(t, brokertest.Config(), 1)
	req := brokertest.ProduceRequest(topic, 0, batchOf("v"))
	must(t, c.Send(req))
	_, err := c.Write([]byte{0, 0, 0, 0})
	must(t, err)
	hasCode(t, "produce", receive[*kmsg.ProduceResponse](t, c, req).Topics[0].Partitions[0].ErrorCode, nil)
	equal(t, "bytes after it", len(awaitClose(t, c)), 0)
}

func TestStalledFramesHoldUpNeitherOthersNorShutdown(t *testing.T) {
	t.Parallel()
	n, c := start(t, brokertest.Config(), 1)
	// Together they claim far more than any of the node's budgets.
	stalled := make([]*brokertest.Client, 40)
	for i := range stalled {
		stalled[i] = n.Dial()
		_, err := stalled[i].Write(append(prefix(100<<20, kmsg.Produce, 9), "and no more"...))
		must(t, err)
	}
	value := string(make([]byte, 900_000))
	c.Produce(topic, 0, value)
	equal(t, "read back", slices.Equal(c.ReadAll(topic, 0), []string{value}), true)
	n.Shutdown()
	for _, c := range stalled {
		equal(t, "bytes of reply", len(awaitClose(t, c)), 0)
	}
}

// Unlike FuzzFrame, this reaches the handlers.
func TestDamagedRequestsGetAWholeReplyOrNone(t *testing.T) {
	t.Parallel()
	const seed = 1
	t.Log("seed", seed)
	rng := rand.New(rand.NewPCG(seed, 0))
	n, bystander := start(t, brokertest.Config(), 2)
	bystander.Create("untouched", 1)
	bystander.Produce(topic, 0, "v")
	dryRun := createRequest(assigned(withSetting("segment.ms", new("1")), 0, 0))
	dryRun.ValidateOnly = true
	for _, req := range []kmsg.Request{
		brokertest.ProduceRequest(topic, 0, batchOf("v")), fetchRequest(0, 0), listOffsetsRequest(0, 0), metadataRequest(topic),
		epochRequest(-1, 0), configsRequest(kmsg.ConfigResourceTypeTopic, topic), dryRun, &kmsg.InitProducerIDRequest{Version: 4},
		&kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new("missing")}}},
	} {
		for range 60 {
			frame := frameOf(req)
			for range 1 + rng.IntN(3) {
				frame[12+rng.IntN(len(frame)-12)] = []byte{0, 1, 0x7f, 0x80, 0xff}[rng.IntN(5)]
			}
			c := n.Dial()
			_, err := c.Write(frame)
			must(t, err)
			_ = c.Conn.(*net.TCPConn).CloseWrite() // the node may have closed first
			if reply := awaitClose(t, c); len(reply) > 0 && int(binary.BigEndian.Uint32(reply)) != len(reply)-4 {
				t.Fatalf("request %x got reply %x", frame, reply)
			}
			_ = c.Close()
		}
	}
	equal(t, "a produce afterwards", bystander.Produce("untouched", 0, "v"), 0)
}
