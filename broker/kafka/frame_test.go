package kafka

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"net"
	"testing"
	"time"

	"shadowlog/broker/limit"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// timeless is a socket for a conn whose reader has its bytes already.
type timeless struct{ net.Conn }

func (timeless) SetReadDeadline(time.Time) error { return nil }

func FuzzFrame(f *testing.F) {
	s, format := newServer(Options{Registry: prometheus.NewRegistry(), Memory: limit.NewMemory(1 << 30)}), kmsg.NewRequestFormatter(kmsg.FormatterClientID("fuzz"))
	for _, api := range s.apis {
		for version := api.oldest; version <= api.newest; version++ {
			message := api.key.Request()
			message.SetVersion(version)
			f.Add(format.AppendRequest(nil, message, 1))
		}
	}
	for _, version := range []int16{3, 9, 13} {
		for _, size := range []int{10, maxPipelinedEnvelope} {
			f.Add(format.AppendRequest(nil, &kmsg.ProduceRequest{Version: version, Topics: []kmsg.ProduceRequestTopic{
				{Topic: "t", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: make([]byte, size)}, {Partition: 1}}},
			}}, 1))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c := &conn{Server: s, listener: &Listener{}, socket: timeless{}, reader: bufio.NewReader(bytes.NewReader(data)), memory: s.Memory.Join(func() {})}
		defer c.memory.Leave()
		c.known = true
		req, err := c.readRequest(t.Context())
		if err == nil {
			req.hold(0)
			defer req.frame.Release()
		}
		if s.Memory.Used() != 0 {
			t.Fatal("reading a frame kept some of the budget")
		}
		if err != nil {
			return
		}
		if !bytes.Equal(req.frame.B, data[4:][:binary.BigEndian.Uint32(data)]) {
			t.Fatal("the frame is not the bytes that its size covers")
		}
		if req.version > req.api.newest || s.decode(req, len(req.body)) != nil {
			return
		}
		if message, ok := req.message.(*kmsg.ProduceRequest); ok {
			checkEnvelope(t, req, message)
		}
	})
}

// checkEnvelope compares our walk of a Produce request with kmsg's.
func checkEnvelope(t *testing.T, req *request, message *kmsg.ProduceRequest) {
	want := len(req.body)
	for _, topic := range message.Topics {
		for _, part := range topic.Partitions {
			want -= len(part.Records)
		}
	}
	got, err := measureEnvelope(req.body, req.version)
	if err == nil && got != want {
		t.Fatalf("the envelope measures %d bytes, and has %d", got, want)
	}
}
