package kafka

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/buffer"
)

const (
	// The size, API key and version.
	framePrefix = 8
	// A frame's claimed size is believed up to here. Past it, the buffer grows as bytes arrive.
	trustedFrameSize = 2 << 20
)

// request is a frame whose header has been read. Whoever starts it releases the frame.
type request struct {
	api           *api
	version       int16
	correlationID int32
	// message is empty until decode.
	message kmsg.Request
	body    []byte
	frame   *buffer.Buffer
}

func (c *conn) readRequest() (*request, error) {
	_ = c.socket.SetReadDeadline(time.Now().Add(idleTimeout))
	prefix, err := c.reader.Peek(framePrefix)
	if err != nil {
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
	frame, err := readFrame(c.reader, size)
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
	case size < framePrefix || size > api.maxFrame:
		return nil, fmt.Errorf("a %s request of %d bytes is outside the limit of %d", api.key.Name(), size, api.maxFrame)
	case version < api.oldest || version > api.newest && api.key != kmsg.ApiVersions:
		return nil, fmt.Errorf("%s version %d is not supported, only %d to %d", api.key.Name(), version, api.oldest, api.newest)
	}
	return api, nil
}

func readFrame(r io.Reader, size int) (*buffer.Buffer, error) {
	frame := buffer.Get(min(size, trustedFrameSize))
	for have := 0; ; frame = frame.Grow(min(size, 4*have)) {
		if _, err := io.ReadFull(r, frame.B[have:]); err != nil {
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
		r.UnsafeNullableString() // the client ID, which is never compact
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

// decode fills message, whose byte slices then point into the frame.
func (r *request) decode() error {
	if err := r.message.ReadFrom(r.body); err != nil {
		return fmt.Errorf("a %s request is malformed: %w", r.api.key.Name(), err)
	}
	return nil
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
