package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/cluster"
	"shadowlog/internal/buffer"
)

const (
	// The size, API key and version.
	framePrefix = 8
	// A frame's claimed size is believed up to trustedFrameSize, while all such claims fit in trustedMemory.
	// Past that, the buffer grows as bytes arrive.
	trustedFrameSize = 2 << 20
	trustedMemory    = 64 << 20
)

// request is a frame whose header has been read. Whoever starts it releases the frame.
type request struct {
	api           *api
	version       int16
	correlationID int32
	// clientID points into the frame.
	clientID []byte
	peer     net.Addr
	// message is empty until decode.
	message kmsg.Request
	body    []byte
	frame   *buffer.Buffer
	// pipelined lets the next request start before this one has finished.
	pipelined bool
}

func (c *conn) readRequest() (*request, error) {
	_ = c.socket.SetReadDeadline(time.Now().Add(idleTimeout))
	prefix, err := c.reader.Peek(4)
	if err != nil {
		return nil, err
	}
	// A frame this short may never send the rest of a prefix.
	if size := int32(binary.BigEndian.Uint32(prefix)); size < framePrefix {
		return nil, fmt.Errorf("a request cannot have %d bytes", size)
	}
	if prefix, err = c.reader.Peek(framePrefix); err != nil {
		return nil, err
	}
	r := kbin.Reader{Src: prefix}
	size, key, version := int(r.Int32()), r.Int16(), r.Int16()
	api, err := c.admit(size, key, version)
	if err != nil {
		return nil, err
	}
	if _, _ = c.reader.Discard(4); c.reader.Buffered() < size {
		_ = c.socket.SetReadDeadline(time.Now().Add(transferTimeout))
	}
	frame, err := c.readFrame(size)
	if err != nil {
		return nil, err
	}
	return parseHeader(api, frame)
}

// admit refuses a frame from its first bytes.
func (s *Server) admit(size int, key, version int16) (*api, error) {
	api := s.apis[key]
	switch {
	case api == nil:
		return nil, fmt.Errorf("API key %d (%s) is not supported", key, kmsg.NameForKey(key))
	case size > api.maxFrame:
		return nil, fmt.Errorf("a %s request of %d bytes is over the limit of %d", api.key.Name(), size, api.maxFrame)
	case version < api.oldest || version > api.newest && api.key != kmsg.ApiVersions:
		return nil, fmt.Errorf("%s version %d is not supported, only %d to %d", api.key.Name(), version, api.oldest, api.newest)
	}
	return api, nil
}

func (c *conn) readFrame(size int) (*buffer.Buffer, error) {
	first := min(size, trustedFrameSize)
	if first > smallFrame && c.trusting.TryAcquire(int64(first)) {
		defer c.trusting.Release(int64(first))
	} else {
		first = min(first, smallFrame)
	}
	frame := buffer.Get(first)
	for have := 0; ; frame = frame.Grow(min(size, 4*have)) {
		if _, err := io.ReadFull(c.reader, frame.B[have:]); err != nil {
			frame.Release()
			return nil, err
		}
		if have = len(frame.B); have == size {
			return frame, nil
		}
	}
}

func parseHeader(api *api, frame *buffer.Buffer) (*request, error) {
	r := kbin.Reader{Src: frame.B[2:]}
	req := &request{api: api, version: r.Int16(), correlationID: r.Int32(), message: api.key.Request(), frame: frame}
	req.message.SetVersion(req.version)
	if req.version <= api.newest {
		req.clientID = r.Span(max(0, int(r.Int16()))) // it is never compact
		if req.message.IsFlexible() {
			kmsg.SkipTags(&r)
		}
	}
	if req.body = r.Src; !r.Ok() {
		frame.Release()
		return nil, errors.New("a request's header is cut short")
	}
	return req, nil
}

// decode fills the message, whose byte slices then point into the frame. size is the bytes that are not records.
// They can take dozens of times as much once decoded, so large requests take turns.
func (s *Server) decode(r *request, size int) error {
	if size > smallFrame {
		// The wait is only for other decoding, and a request that was read is answered even during Close.
		_ = s.decoding.Acquire(context.Background(), int64(size))
		defer s.decoding.Release(int64(size))
	}
	if err := r.message.ReadFrom(r.body); err != nil {
		return fmt.Errorf("a %s request is malformed: %w", r.api.key.Name(), err)
	}
	if topicCount(r.message) > cluster.MaxPartitions {
		return fmt.Errorf("a %s request names more topics than a cluster can have", r.api.key.Name())
	}
	return nil
}

// topicCount covers the APIs whose frames have room for millions of empty topics.
func topicCount(message kmsg.Request) int {
	switch m := message.(type) {
	case *kmsg.FetchRequest:
		return len(m.Topics) + len(m.ForgottenTopics)
	case *kmsg.ListOffsetsRequest:
		return len(m.Topics)
	case *kmsg.OffsetForLeaderEpochRequest:
		return len(m.Topics)
	default:
		return 0
	}
}

// header starts a reply's frame. Its size is set by finishFrame.
func (r *request) header(room int) []byte {
	b := kbin.AppendInt32(make([]byte, 4, 16+room), r.correlationID)
	// A client must be able to read this reply before it knows which versions we speak.
	if r.message.IsFlexible() && r.api.key != kmsg.ApiVersions {
		b = append(b, 0)
	}
	return b
}

func finishFrame(pieces ...[]byte) reply {
	size := -4
	for _, piece := range pieces {
		size += len(piece)
	}
	binary.BigEndian.PutUint32(pieces[0], uint32(size))
	return reply{pieces: pieces}
}

func (r *request) reply(response kmsg.Response) reply {
	response.SetVersion(r.version)
	return finishFrame(response.AppendTo(r.header(128)))
}
