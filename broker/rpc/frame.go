package rpc

import (
	"encoding/binary"
	"fmt"
	"io"

	"shadowlog/internal/buffer"
	"shadowlog/internal/codec"
)

const (
	// MaxMessage is the largest request or reply.
	MaxMessage = 1 << 30
	// A frame gets this much memory on its word. Beyond it, the buffer grows only as bytes arrive.
	trustedSize = 8 << 20
	growthStep  = 4

	summedSize = 14
	headerSize = summedSize + 4
)

type kind uint8

const (
	kindRequest kind = iota + 1
	kindReply
	kindError
	kindCancel
	kindPing
)

type header struct {
	call   uint64
	kind   kind
	method Method
}

// frame is a message on its way out.
type frame struct {
	head  [headerSize]byte
	parts [][]byte
	// written, if set, is called once parts are no longer needed.
	written func()
}

func newFrame(h header, written func(), parts ...[]byte) (*frame, error) {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	if size > MaxMessage {
		return nil, tooLarge(size)
	}
	f := &frame{parts: parts, written: written}
	binary.LittleEndian.PutUint32(f.head[:], uint32(size))
	binary.LittleEndian.PutUint64(f.head[4:], h.call)
	f.head[12], f.head[13] = byte(h.kind), byte(h.method)
	sum := codec.Checksum(f.head[:summedSize])
	for _, part := range parts {
		sum = codec.SeededChecksum(sum, part)
	}
	binary.LittleEndian.PutUint32(f.head[summedSize:], sum)
	return f, nil
}

func (f *frame) release() {
	if f.written != nil {
		f.written()
	}
}

func tooLarge(size int) error {
	return fmt.Errorf("a message of %d bytes is over the limit of %d", size, MaxMessage)
}

type frameReader struct {
	source io.Reader
	head   [headerSize]byte
}

// next returns a frame whose body the caller must release.
func (r *frameReader) next() (h header, body *buffer.Buffer, err error) {
	if _, err := io.ReadFull(r.source, r.head[:]); err != nil {
		return h, nil, err
	}
	size := int(binary.LittleEndian.Uint32(r.head[:]))
	h = header{binary.LittleEndian.Uint64(r.head[4:]), kind(r.head[12]), Method(r.head[13])}
	switch {
	case h.kind < kindRequest || h.kind > kindPing:
		return h, nil, fmt.Errorf("a frame is %w: it is of kind %d", codec.ErrDamaged, h.kind)
	case size > MaxMessage:
		return h, nil, tooLarge(size)
	}
	body = buffer.Get(min(size, trustedSize))
	_, err = io.ReadFull(r.source, body.B)
	for have := len(body.B); err == nil && have < size; have = len(body.B) {
		body = body.Grow(min(size, have*growthStep))
		_, err = io.ReadFull(r.source, body.B[have:])
	}
	if err == nil && codec.SeededChecksum(codec.Checksum(r.head[:summedSize]), body.B) != binary.LittleEndian.Uint32(r.head[summedSize:]) {
		err = fmt.Errorf("a frame is %w: its checksum does not match", codec.ErrDamaged)
	}
	if err != nil {
		body.Release()
		return h, nil, err
	}
	return h, body, nil
}
