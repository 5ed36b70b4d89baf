package batch

import (
	"fmt"
	"math"
)

// Whole is a record with all of its parts. Each slice is nil if it is null, and valid only during the call that is
// given it.
type Whole struct {
	Record
	Value   []byte
	Headers []Header
	// Skipped is the size of a record that was too large to hold. It then has only its offset and time.
	Skipped int64
}

// Header is one of a record's headers.
type Header struct{ Key, Value []byte }

// bytesPerHeader is about what a Header takes in memory, though it may take 2 in a record.
const bytesPerHeader = 64

// EachWhole is Each with values and headers. It holds one whole record in memory at a time.
func (b Batch) EachWhole(visit func(Whole) bool) error { return b.EachWithin(math.MaxInt64, visit) }

// EachWithin is EachWhole that skips a record which would take more than about this much memory.
func (b Batch) EachWithin(limit int64, visit func(Whole) bool) error {
	var c cursor
	defer c.close()
	if err := c.open(b); err != nil {
		return err
	}
	var w Whole
	for i := range b.Count() {
		if length := c.varint(); length <= 0 {
			c.fail(errMalformed)
		} else if length > limit {
			end := c.position() + length
			c.skip(1) // attributes
			w = Whole{Skipped: length}
			w.Time, w.Offset = c.varint(), c.varint()
			c.skip(max(0, end-c.position()))
		} else if !w.parse(c.hold(length), limit/bytesPerHeader) {
			c.fail(errMalformed)
		}
		if c.err != nil {
			return c.failure(fmt.Sprintf("record %d", i))
		}
		w.Offset += b.BaseOffset()
		w.Time += b.int64At(atFirstTime)
		if w.Time = b.timeOf(w.Record); !visit(w) {
			break
		}
	}
	return nil
}

// parse reads a record that has lost its length. The offset and time are deltas.
func (w *Whole) parse(body []byte, maxHeaders int64) (ok bool) {
	c := cursor{unread: body, keys: readKeys}
	c.skip(1) // attributes
	w.Time, w.Offset = c.varint(), c.varint()
	// The other fields are written as a key is.
	w.Key, w.Value, w.Headers = c.key(), c.key(), w.Headers[:0]
	w.Tombstone, w.Skipped = w.Value == nil, 0
	left := c.varint()
	if left > maxHeaders {
		*w = Whole{Record: Record{Offset: w.Offset, Time: w.Time}, Skipped: int64(len(body))}
		return c.err == nil
	}
	for ; left > 0 && c.err == nil; left-- {
		w.Headers = append(w.Headers, Header{c.key(), c.key()})
	}
	return c.err == nil && len(c.unread) == 0
}
