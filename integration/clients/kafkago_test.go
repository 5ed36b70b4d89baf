//go:build integration

package clients

import (
	"context"
	"encoding/binary"
	"maps"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/integration/harness"
	"shadowlog/integration/probe"
)

// kafkaGo has no transactions. Its Reader talks through a Conn, from this dialer or else the usual one.
type kafkaGo struct{ dialer *kafka.Dialer }

func kafkaGoMessages(lines []string) (messages []kafka.Message) {
	for _, line := range lines {
		key, value, _ := strings.Cut(line, ":")
		messages = append(messages, kafka.Message{Key: []byte(key), Value: []byte(value)})
	}
	return messages
}

func (kafkaGo) produce(t *testing.T, at place, lines []string) {
	transport := &kafka.Transport{}
	defer transport.CloseIdleConnections()
	writer := &kafka.Writer{
		Addr: kafka.TCP(at.brokers...), Topic: at.topic, Transport: transport,
		Balancer: &kafka.Hash{}, RequiredAcks: kafka.RequireAll, BatchTimeout: 10 * time.Millisecond,
	}
	must(t, writer.WriteMessages(t.Context(), kafkaGoMessages(lines)...), writer.Close())
}

func (k kafkaGo) consume(t *testing.T, at place, group string, count int) (records []record) {
	ctx, cancel := context.WithTimeout(t.Context(), probe.Patience)
	defer cancel()
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers: at.brokers, Topic: at.topic, GroupID: group, Dialer: k.dialer, MaxWait: 500 * time.Millisecond, ErrorLogger: kafka.LoggerFunc(t.Logf),
	})
	defer func() { must(t, reader.Close()) }()
	var messages []kafka.Message
	for range count {
		m, err := reader.FetchMessage(ctx)
		must(t, err)
		messages, records = append(messages, m), append(records, record{int32(m.Partition), m.Offset, string(m.Key) + ":" + string(m.Value)})
	}
	must(t, reader.CommitMessages(ctx, messages...))
	return records
}

type apiVersion struct {
	key     kmsg.Key
	version int16
}

// tap notes the API and version of each request that is written to a connection.
type tap struct {
	net.Conn
	seen    *sync.Map
	pending []byte
}

func (c *tap) Write(p []byte) (int, error) {
	const sizeBytes, headerBytes = 4, 8
	for c.pending = append(c.pending, p...); len(c.pending) >= headerBytes; {
		end := sizeBytes + int(binary.BigEndian.Uint32(c.pending))
		if end > len(c.pending) {
			break
		}
		c.seen.Store(apiVersion{kmsg.Key(binary.BigEndian.Uint16(c.pending[4:])), int16(binary.BigEndian.Uint16(c.pending[6:]))}, true)
		c.pending = c.pending[end:]
	}
	return c.Conn.Write(p)
}

func TestKafkaGosConnWorksAtItsOldVersions(t *testing.T) {
	t.Parallel()
	var seen sync.Map
	dialer := &kafka.Dialer{DialFunc: func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return &tap{Conn: conn, seen: &seen}, err
	}}
	node := harness.Start(t)
	at := place{[]string{node.Kafka}, "conn"}
	admin, err := dialer.DialContext(t.Context(), "tcp", node.Kafka)
	must(t, err)
	defer func() { must(t, admin.Close()) }()
	must(t, admin.CreateTopics(kafka.TopicConfig{Topic: at.topic, NumPartitions: 1, ReplicationFactor: 1}))

	conn, err := dialer.DialLeader(t.Context(), "tcp", node.Kafka, at.topic, 0)
	must(t, err)
	defer func() { must(t, conn.Close()) }()
	messages, start := kafkaGoMessages(lines("old")), time.Now().Add(-time.Hour)
	for i := range messages {
		messages[i].Time = start.Add(time.Duration(i) * time.Second)
	}
	_, err = conn.WriteMessages(messages...)
	must(t, err)
	if first, last, err := conn.ReadOffsets(); first != 0 || last != batchLines || err != nil {
		t.Errorf("the offsets are %d to %d, error %v", first, last, err)
	}
	if offset, err := conn.ReadOffset(messages[7].Time); offset != 7 || err != nil {
		t.Errorf("the time of record 7 gave offset %d, error %v", offset, err)
	}

	const part = batchLines / 3
	for _, from := range []int64{0, part} {
		if got := (kafkaGo{dialer}).consume(t, at, "old", part)[0]; got != (record{0, from, lines("old")[from]}) {
			t.Errorf("the group began at %+v, want offset %d", got, from)
		}
	}
	if got := probe.New(t, at.brokers).Committed("old", at.topic); !maps.Equal(got, probe.Offsets{0: 2 * part}) {
		t.Errorf("the group committed %v", got)
	}
	must(t, admin.DeleteTopics(at.topic))

	for _, old := range []apiVersion{{kmsg.FindCoordinator, 0}, {kmsg.OffsetFetch, 1}, {kmsg.OffsetCommit, 2}, {kmsg.ListOffsets, 1}} {
		if _, sent := seen.Load(old); !sent {
			t.Errorf("kafka-go never sent %s v%d", old.key.Name(), old.version)
		}
	}
}
