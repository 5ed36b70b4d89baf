package batch

import (
	"cmp"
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

// Record is what compaction needs to know of a record.
type Record struct {
	Offset, Time int64
	// Key is nil if it is null. It is valid only during the call that is given it.
	Key []byte
	// Tombstone means that the value is null.
	Tombstone bool
}

// Each calls visit for each record until it returns false. The number of open compressed batches is limited, so
// visit must not read another batch, and should not wait.
func (b Batch) Each(visit func(Record) bool) error {
	return b.scan(readKeys, func(r Record) bool {
		r.Time = b.timeOf(r)
		return visit(r)
	})
}

// timeOf is the timestamp that a consumer sees for a record from scan.
func (b Batch) timeOf(r Record) int64 {
	if b.has(logAppendTimeFlag) {
		return b.MaxTime()
	}
	return r.Time
}

// keyMode says whether a cursor reads keys. A key that is skipped is empty, unless it is null.
type keyMode bool

const (
	skipKeys keyMode = false
	readKeys keyMode = true
)

// cursor walks records without keeping them, so a compressed batch needs only one window and one key of memory.
type cursor struct {
	unread []byte
	total  int64 // bytes that have entered unread
	keys   keyMode
	// limit is the most that it decompresses, if that is less than MaxDecompressed.
	limit int64
	err   error

	// These are set only for a compressed batch.
	decompressor *decompressor
	source       io.Reader
	window, held *buffer.Buffer
}

// open puts the cursor before b's first record. It must be closed, even after an error.
func (c *cursor) open(b Batch) (err error) {
	if b.Codec() == None || len(b) == HeaderSize {
		c.unread, c.total = b[HeaderSize:], int64(len(b)-HeaderSize)
		return nil
	}
	large := needsMuchMemory(b.Codec(), b[HeaderSize:])
	if c.limit = cmp.Or(c.limit, MaxDecompressed); large && c.limit < MaxDecompressed {
		return ErrTooLarge
	}
	c.decompressor, c.window = acquireDecompressor(large), buffer.Get(windowSize)
	if c.source, err = c.decompressor.open(b.Codec(), b[HeaderSize:]); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return nil
}

func (c *cursor) close() {
	if c.decompressor != nil {
		c.decompressor.release()
		c.window.Release()
		c.held.Release()
	}
}

// scan calls visit for each record, with the producer's timestamp, until it returns false.
func (b Batch) scan(keys keyMode, visit func(Record) bool) error {
	return b.scanWith(cursor{keys: keys}, visit)
}

func (b Batch) scanWith(c cursor, visit func(Record) bool) error {
	defer c.close()
	if err := c.open(b); err != nil {
		return err
	}
	baseOffset, firstTime := b.BaseOffset(), b.int64At(atFirstTime)
	for i := range b.Count() {
		r := c.record()
		if c.err != nil {
			return c.failure(fmt.Sprintf("record %d", i))
		}
		r.Offset += baseOffset
		r.Time += firstTime
		if !visit(r) {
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

// record reads the next record, and checks its structure. Its offset and time are deltas.
func (c *cursor) record() (r Record) {
	length := c.varint()
	end := c.position() + length
	c.skip(1) // attributes
	r.Time = c.varint()
	r.Offset = c.varint()
	r.Key = c.key()
	r.Tombstone = c.field(-1) < 0
	headers := c.varint()
	for i := int64(0); i < headers && c.err == nil; i++ {
		c.field(0)
		c.field(-1)
	}
	if headers < 0 || c.position() != end || r.Offset != int64(int32(r.Offset)) {
		c.fail(errMalformed)
	}
	return r
}

func (c *cursor) key() []byte {
	n := c.varint()
	switch {
	case n < 0:
		if n < -1 {
			c.fail(errMalformed)
		}
		return nil
	case n == 0 || c.keys == skipKeys:
		c.skip(n)
		return []byte{}
	}
	return c.hold(n)
}

// hold returns the next n bytes, which stay valid until the next hold.
func (c *cursor) hold(n int64) []byte {
	if c.window == nil {
		return c.take(n)
	}
	// The copy grows only as bytes arrive, since the length may lie.
	if c.held == nil {
		c.held = buffer.Get(0)
	}
	filled := 0
	for int64(filled) < n && c.err == nil {
		part := c.take(min(n-int64(filled), windowSize))
		if need := filled + len(part); need > cap(c.held.B) {
			c.held = c.held.Grow(int(min(n, 2*int64(need))))
		}
		c.held.B = append(c.held.B[:filled], part...)
		filled += len(part)
	}
	return c.held.B[:filled:filled]
}

// take returns the next n bytes, which must fit the window if there is one. They are valid until the next read.
func (c *cursor) take(n int64) []byte {
	if n > int64(len(c.unread)) {
		if c.refill(); n > int64(len(c.unread)) {
			c.fail(errMalformed)
			return nil
		}
	}
	taken := c.unread[:n:n]
	c.unread = c.unread[n:]
	return taken
}

func (c *cursor) position() int64 { return c.total - int64(len(c.unread)) }

func (c *cursor) fail(err error) {
	if c.err == nil {
		c.err = err
	}
	c.unread, c.source = nil, nil
}

// field skips a length and that many bytes, and returns the length. A length of -1 is null.
func (c *cursor) field(minLength int64) int64 {
	n := c.varint()
	if n > 0 {
		c.skip(n)
	} else if n < minLength {
		c.fail(errMalformed)
	}
	return n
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
	window := c.window.B
	filled := copy(window, c.unread)
	var err error
	for filled < len(window) && err == nil {
		var n int
		n, err = c.source.Read(window[filled:])
		filled += n
		c.total += int64(n)
	}
	c.unread = window[:filled]
	switch {
	case c.total > c.limit:
		c.fail(ErrTooLarge)
	case errors.Is(err, io.EOF):
		c.source = nil
	case err != nil:
		c.fail(err)
	}
}
