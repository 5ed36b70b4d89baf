package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/cluster"
	"shadowlog/broker/limit"
	"shadowlog/internal/buffer"
)

const (
	// The size, API key and version.
	framePrefix = 8
	// A frame's claimed size is believed up to trustedFrameSize: at once, or while memory is short after its first bytes.
	// A larger one's buffer grows by frameGrowth as bytes arrive, so a lie costs the client nearly what it costs the node.
	trustedFrameSize = 2 << 20
	frameGrowth      = 4
	// expansion is how many times its size a frame can take once it is decoded and answered.
	expansion = 64
	// itemMemory is the most that one item of a decoded list takes, with its place in the reply.
	itemMemory = 512
)

// request is a frame whose header has been read. Whoever starts it releases the frame.
type request struct {
	conn          *conn
	api           *api
	version       int16
	correlationID int32
	// clientID points into the frame.
	clientID []byte
	// message is empty until decode.
	message kmsg.Request
	body    []byte
	frame   *buffer.Buffer
	// held is the memory that is counted for it.
	held int64
	// pipelined lets the next request start before this one has finished.
	pipelined bool
}

// take waits until the request may hold this many more bytes.
func (r *request) take(ctx context.Context, bytes int64) error {
	// A wait for so little would tie up all that the request holds already.
	if bytes <= limit.Allowance && r.held > limit.Allowance {
		r.hold(r.held + bytes)
		return nil
	}
	return r.takePart(ctx, bytes, bytes)
}

func (r *request) takePart(ctx context.Context, bytes, whole int64) error {
	err := r.conn.memory.Take(ctx, bytes, whole)
	if err == nil {
		r.held += bytes
	}
	return err
}

// hold says what the request holds now.
func (r *request) hold(bytes int64) {
	r.conn.memory.Add(bytes - r.held)
	r.held = bytes
}

// deadline is sooner for a client that has yet to authenticate.
func (c *conn) deadline(timeout time.Duration) time.Time {
	if !c.known || c.exchange != nil {
		return c.loginBy
	}
	return time.Now().Add(timeout)
}

func (c *conn) readRequest(ctx context.Context) (*request, error) {
	_ = c.socket.SetReadDeadline(c.deadline(c.IdleTimeout))
	prefix, err := c.reader.Peek(4)
	if err != nil {
		return nil, err
	}
	// A frame this short may never send the rest of a prefix.
	if size := int32(binary.BigEndian.Uint32(prefix)); c.bare {
		return c.readBare(int(size))
	} else if size < framePrefix {
		return nil, fmt.Errorf("a request cannot have %d bytes", size)
	} else if size>>16 == tlsHandshakeStart {
		return nil, fmt.Errorf("the client speaks TLS, and listener %q does not", c.listener.Name)
	}
	if prefix, err = c.reader.Peek(framePrefix); err != nil {
		return nil, err
	}
	r := kbin.Reader{Src: prefix}
	size, key, version := int(r.Int32()), r.Int16(), r.Int16()
	req := &request{conn: c}
	if req.api, err = c.admit(size, key, version); err != nil {
		return nil, err
	}
	if _, _ = c.reader.Discard(4); c.reader.Buffered() < size {
		_ = c.socket.SetReadDeadline(c.deadline(transferTimeout))
	}
	if err = req.readFrame(ctx, size); err == nil {
		err = req.parseHeader()
	}
	if err != nil {
		req.frame.Release()
		req.hold(0)
		return nil, err
	}
	return req, nil
}

// tlsHandshakeStart is the first two bytes of one.
const tlsHandshakeStart = 0x1603

// admit refuses a frame from its first bytes.
func (c *conn) admit(size int, key, version int16) (*api, error) {
	api := c.apis[key]
	switch {
	case api == nil:
		return nil, fmt.Errorf("API key %d (%s) is not supported", key, kmsg.NameForKey(key))
	case size > api.maxFrame:
		return nil, fmt.Errorf("a %s request of %d bytes is over the limit of %d", api.key.Name(), size, api.maxFrame)
	case version < api.oldest || version > api.newest && api.key != kmsg.ApiVersions:
		return nil, fmt.Errorf("%s version %d is not supported, only %d to %d", api.key.Name(), version, api.oldest, api.newest)
	}
	return api, c.admitStranger(api, size)
}

func (r *request) readFrame(ctx context.Context, size int) error {
	c, room := r.conn, min(size, trustedFrameSize)
	if c.Memory.Tight() || !c.known {
		room = min(size, limit.Allowance)
	}
	for have := 0; have < size; room = min(size, frameGrowth*have) {
		// Usual frames wait only while they hold nothing, so that they cannot wait for each other.
		if have > 0 && size <= trustedFrameSize {
			room = size
		}
		// The wait for memory is not the client's fault.
		c.memory.Resume(limit.Reading)
		if err := r.takePart(ctx, int64(room-have), int64(size)); err != nil {
			return err
		}
		if have == 0 {
			r.frame = buffer.Get(room)
		} else {
			r.frame = r.frame.Grow(room)
		}
		for ; have < room; have = min(room, have+transferStep) {
			c.memory.Await(limit.Reading, clientPatience)
			if _, err := io.ReadFull(c.reader, r.frame.B[have:min(room, have+transferStep)]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *request) parseHeader() error {
	in := kbin.Reader{Src: r.frame.B[2:]}
	r.version, r.correlationID, r.message = in.Int16(), in.Int32(), r.api.key.Request()
	r.message.SetVersion(r.version)
	if r.version <= r.api.newest {
		r.clientID = in.Span(max(0, int(in.Int16()))) // it is never compact
		if r.message.IsFlexible() {
			kmsg.SkipTags(&in)
		}
	}
	if r.body = in.Src; !in.Ok() {
		return errors.New("a request's header is cut short")
	}
	return nil
}

// decode fills the message, whose byte slices then point into the frame. size is the bytes that are not records.
// With false counts in them they can take even more than expansion for a moment, so large requests take turns.
func (s *Server) decode(r *request, size int) error {
	if size > smallFrame {
		s.decoding.Lock()
		defer s.decoding.Unlock()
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
	return reply{pieces: pieces, size: size + 4}
}

func (r *request) reply(response kmsg.Response) reply { return r.replyOfAbout(128, response) }

func (r *request) replyOfAbout(size int, response kmsg.Response) reply {
	response.SetVersion(r.version)
	return finishFrame(response.AppendTo(r.header(size)))
}
