package brokertest

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/batch/batchtest"
)

// Client sends single requests at exact versions, with no retries, so that a test sees every answer.
type Client struct {
	net.Conn
	t              testing.TB
	sent, received int32
}

// Dial connects to a Kafka address until the test ends.
func Dial(t testing.TB, address string) *Client {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return &Client{Conn: conn, t: t}
}

// Dial connects to the node.
func (n *Node) Dial() *Client {
	n.t.Helper()
	return Dial(n.t, n.Info().Kafka)
}

// Send writes a request without waiting for its reply.
func (c *Client) Send(req kmsg.Request) error {
	c.sent++
	_ = c.SetWriteDeadline(time.Now().Add(Patience))
	_, err := c.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, req, c.sent))
	return err
}

// Receive reads the next reply, as the answer to req. Replies must come in the order of their requests.
func (c *Client) Receive(req kmsg.Request) (kmsg.Response, error) {
	_ = c.SetReadDeadline(time.Now().Add(Patience))
	var size [4]byte
	if _, err := io.ReadFull(c, size[:]); err != nil {
		return nil, err
	}
	frame := make([]byte, binary.BigEndian.Uint32(size[:]))
	if _, err := io.ReadFull(c, frame); err != nil {
		return nil, err
	}
	id := int32(binary.BigEndian.Uint32(frame))
	if id <= c.received || id > c.sent {
		return nil, fmt.Errorf("reply %d came after reply %d", id, c.received)
	}
	c.received, frame = id, frame[4:]
	if req.IsFlexible() && req.Key() != kmsg.ApiVersions.Int16() {
		frame = frame[1:]
	}
	resp := req.ResponseKind()
	return resp, resp.ReadFrom(frame)
}

// Try sends a request and reads its reply.
func Try[R kmsg.Response](c *Client, req kmsg.Request) (typed R, _ error) {
	if err := c.Send(req); err != nil {
		return typed, err
	}
	resp, err := c.Receive(req)
	typed, _ = resp.(R)
	return typed, err
}

// Ask is Try for a connection that must work.
func Ask[R kmsg.Response](c *Client, req kmsg.Request) R {
	c.t.Helper()
	resp, err := Try[R](c, req)
	if err != nil {
		c.t.Fatalf("%s: %v", kmsg.NameForKey(req.Key()), err)
	}
	return resp
}

// TryCreate creates a topic. Configs are names and values, alternating.
func (c *Client) TryCreate(topic string, partitions int32, configs ...string) error {
	t := kmsg.CreateTopicsRequestTopic{Topic: topic, NumPartitions: partitions, ReplicationFactor: -1}
	for i := 0; i < len(configs); i += 2 {
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: configs[i], Value: &configs[i+1]})
	}
	resp, err := Try[*kmsg.CreateTopicsResponse](c, &kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{t}})
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
}

// Create is TryCreate that must work.
func (c *Client) Create(topic string, partitions int32, configs ...string) {
	c.t.Helper()
	if err := c.TryCreate(topic, partitions, configs...); err != nil {
		c.t.Fatalf("create %s: %v", topic, err)
	}
}

// ProduceRequest is one batch for one partition, at the last version that names topics.
func ProduceRequest(topic string, partition int32, batch []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 12, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}}},
	}}
}

// TryProduce returns the batch's first offset. Its error is a *kerr.Error if the node answered.
func (c *Client) TryProduce(topic string, partition int32, batch []byte) (int64, error) {
	resp, err := Try[*kmsg.ProduceResponse](c, ProduceRequest(topic, partition, batch))
	if err != nil {
		return -1, err
	}
	part := resp.Topics[0].Partitions[0]
	return part.BaseOffset, kerr.ErrorForCode(part.ErrorCode)
}

// Produce writes values as one batch, which must work, and returns its first offset.
func (c *Client) Produce(topic string, partition int32, values ...string) int64 {
	c.t.Helper()
	offset, err := c.TryProduce(topic, partition, batchtest.Build(batchtest.Values(time.Now().UnixMilli(), values...)))
	if err != nil {
		c.t.Fatalf("produce to %s-%d: %v", topic, partition, err)
	}
	return offset
}

// FetchRequest reads one partition without waiting, at the last version that names topics.
func FetchRequest(topic string, partition int32, offset int64) *kmsg.FetchRequest {
	req, part := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	part.Partition, part.FetchOffset, part.PartitionMaxBytes = partition, offset, 1<<20
	req.Version, req.Topics = 12, []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{part}}}
	return req
}

// TryFetch returns whole batches from an offset, and the high watermark.
func (c *Client) TryFetch(topic string, partition int32, offset int64) (_ []batchtest.Record, end int64, _ error) {
	resp, err := Try[*kmsg.FetchResponse](c, FetchRequest(topic, partition, offset))
	if err != nil {
		return nil, -1, err
	}
	part := resp.Topics[0].Partitions[0]
	if err := kerr.ErrorForCode(part.ErrorCode); err != nil {
		return nil, -1, err
	}
	records, err := batchtest.Unpack(part.RecordBatches)
	return records, part.HighWatermark, err
}

// TryReadAll returns a partition's values, each at the index that is its offset.
func (c *Client) TryReadAll(topic string, partition int32) (values []string, _ error) {
	for deadline := time.Now().Add(Patience); time.Now().Before(deadline); {
		records, end, err := c.TryFetch(topic, partition, int64(len(values)))
		for _, r := range records {
			if r.Offset != int64(len(values)) {
				return values, fmt.Errorf("offset %d came where %d should be", r.Offset, len(values))
			}
			values = append(values, r.Value)
		}
		if err != nil || int64(len(values)) >= end {
			return values, err
		}
	}
	return values, fmt.Errorf("stuck at offset %d", len(values))
}

// ReadAll is TryReadAll that must work.
func (c *Client) ReadAll(topic string, partition int32) []string {
	c.t.Helper()
	values, err := c.TryReadAll(topic, partition)
	if err != nil {
		c.t.Fatalf("read %s-%d: %v", topic, partition, err)
	}
	return values
}

// ListOffset looks up a time, or a special timestamp.
func (c *Client) ListOffset(topic string, partition int32, timestamp int64) kmsg.ListOffsetsResponseTopicPartition {
	c.t.Helper()
	req, part := kmsg.NewPtrListOffsetsRequest(), kmsg.NewListOffsetsRequestTopicPartition()
	part.Partition, part.Timestamp = partition, timestamp
	req.Version, req.Topics = 11, []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{part}}}
	return Ask[*kmsg.ListOffsetsResponse](c, req).Topics[0].Partitions[0]
}

// EpochEnd asks where a leader epoch ends.
func (c *Client) EpochEnd(topic string, partition, epoch int32) kmsg.OffsetForLeaderEpochResponseTopicPartition {
	c.t.Helper()
	req, part := kmsg.NewPtrOffsetForLeaderEpochRequest(), kmsg.NewOffsetForLeaderEpochRequestTopicPartition()
	part.Partition, part.LeaderEpoch = partition, epoch
	req.Version = 4
	req.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{part}}}
	return Ask[*kmsg.OffsetForLeaderEpochResponse](c, req).Topics[0].Partitions[0]
}

// NewProducerID asks for an idempotent producer's ID.
func (c *Client) NewProducerID() int64 {
	c.t.Helper()
	resp := Ask[*kmsg.InitProducerIDResponse](c, kmsg.NewPtrInitProducerIDRequest())
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		c.t.Fatal(err)
	}
	return resp.ProducerID
}

// Delete deletes a topic, which must work.
func (c *Client) Delete(topic string) {
	c.t.Helper()
	resp := Ask[*kmsg.DeleteTopicsResponse](c, &kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{topic}})
	if err := kerr.ErrorForCode(resp.Topics[0].ErrorCode); err != nil {
		c.t.Fatalf("delete %s: %v", topic, err)
	}
}
