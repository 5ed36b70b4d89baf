package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"shadowlog/internal/buffer"
)

// MaxDecompressed is the most that one batch may decompress to.
const MaxDecompressed = 256 << 20

const windowSize = 64 << 10

var errMalformed = errors.New("its fields do not fit its length")

// cursor walks records without keeping them, so a compressed batch needs only one window of memory.
type cursor struct {
	unread []byte
	total  int64 // bytes that have entered unread
	source io.Reader
	window []byte
	err    error
}

// scan calls visit for each record until it returns false, and checks each record's structure.
func (b Batch) scan(visit func(offsetDelta int32, time int64) bool) error {
	c := cursor{unread: b[HeaderSize:], total: int64(len(b) - HeaderSize)}
	if b.Codec() != None {
		d := acquireDecompressor()
		defer d.release()
		source, err := d.open(b.Codec(), b[HeaderSize:])
		if err != nil {
			return fmt.Errorf("%w: %w", ErrInvalid, err)
		}
		window := buffer.Get(windowSize)
		defer window.Release()
		c = cursor{source: source, window: window.B}
	}
	firstTime := b.int64At(atFirstTime)
	for i := range b.int32At(atCount) {
		offsetDelta, timeDelta := c.record()
		if c.err != nil {
			return c.failure(fmt.Sprintf("record %d", i))
		}
		if !visit(offsetDelta, firstTime+timeDelta) {
			return nil
		}
	}
	if c.refill(); len(c.unread) > 0 {
		c.fail(errors.New("more bytes follow"))
	}
	if c.err != nil {
		return c.failure("after the last record")
	}
	return nil
}

func (c *cursor) failure(where string) error {
	if errors.Is(c.err, ErrTooLarge) {
		return fmt.Errorf("%w: it decompresses to more than %d bytes", ErrTooLarge, MaxDecompressed)
	}
	return fmt.Errorf("%w: %s: %w", ErrInvalid, where, c.err)
}

func (c *cursor) record() (offsetDelta int32, timeDelta int64) {
	length := c.varint()
	end := c.position() + length
	c.skip(1) // attributes
	timeDelta = c.varint()
	delta := c.varint()
	c.field(-1) // key
	c.field(-1) // value
	headers := c.varint()
	for i := int64(0); i < headers && c.err == nil; i++ {
		c.field(0)
		c.field(-1)
	}
	if headers < 0 || c.position() != end || delta != int64(int32(delta)) {
		c.fail(errMalformed)
	}
	return int32(delta), timeDelta
}

func (c *cursor) position() int64 { return c.total - int64(len(c.unread)) }

func (c *cursor) fail(err error) {
	if c.err == nil {
		c.err = err
	}
	c.unread, c.source = nil, nil
}

// field skips a length and that many bytes. A length of -1 is null.
func (c *cursor) field(minLength int64) {
	if n := c.varint(); n > 0 {
		c.skip(n)
	} else if n < minLength {
		c.fail(errMalformed)
	}
}

func (c *cursor) varint() int64 {
	if len(c.unread) < binary.MaxVarintLen64 {
		c.refill()
	}
	v, n := binary.Varint(c.unread)
	if n <= 0 {
		c.fail(errMalformed)
		return 0
	}
	c.unread = c.unread[n:]
	return v
}

func (c *cursor) skip(n int64) {
	for n > int64(len(c.unread)) {
		n -= int64(len(c.unread))
		c.unread = nil
		if c.refill(); len(c.unread) == 0 {
			c.fail(errMalformed)
			return
		}
	}
	c.unread = c.unread[n:]
}

func (c *cursor) refill() {
	if c.source == nil {
		return
	}
	filled := copy(c.window, c.unread)
	var err error
	for filled < len(c.window) && err == nil {
		var n int
		n, err = c.source.Read(c.window[filled:])
		filled += n
		c.total += int64(n)
	}
	c.unread = c.window[:filled]
	switch {
	case c.total > MaxDecompressed:
		c.fail(ErrTooLarge)
	case errors.Is(err, io.EOF):
		c.source = nil
	case err != nil:
		c.fail(err)
	}
}
