// Package codec holds the primitives of Shadowlog's binary formats: varint fields and a checksummed envelope.
package codec

import (
	"encoding/binary"
	"errors"
)

// ErrMalformed means that bytes do not decode as the fields that their format prescribes.
var ErrMalformed = errors.New("fields are cut short or out of range")

// Writer appends fields to B.
type Writer struct{ B []byte }

// Uint writes an unsigned varint.
func (w *Writer) Uint(v uint64) { w.B = binary.AppendUvarint(w.B, v) }

// Int writes a zigzag varint.
func (w *Writer) Int(v int64) { w.B = binary.AppendVarint(w.B, v) }

// Fixed32 writes four little-endian bytes.
func (w *Writer) Fixed32(v uint32) { w.B = binary.LittleEndian.AppendUint32(w.B, v) }

// Bool writes one byte.
func (w *Writer) Bool(v bool) {
	if v {
		w.Uint(1)
	} else {
		w.Uint(0)
	}
}

// Raw writes b with no length.
func (w *Writer) Raw(b []byte) { w.B = append(w.B, b...) }

// Bytes writes b after its length.
func (w *Writer) Bytes(b []byte) { w.Uint(uint64(len(b))); w.Raw(b) }

// Text writes s after its length.
func (w *Writer) Text(s string) { w.Uint(uint64(len(s))); w.B = append(w.B, s...) }

// WriteList writes the number of items, then each item.
func WriteList[T any](w *Writer, items []T, write func(T, *Writer)) {
	w.Uint(uint64(len(items)))
	for _, item := range items {
		write(item, w)
	}
}

// Reader reads fields. After the first bad one it returns zeros, so callers check once, with Finish.
type Reader struct {
	b   []byte
	bad bool
}

// NewReader reads from b. Slices that it returns point into b.
func NewReader(b []byte) *Reader { return &Reader{b: b} }

// Require marks the input as malformed unless ok holds.
func (r *Reader) Require(ok bool) {
	if !ok {
		r.b, r.bad = nil, true
	}
}

// Len is the number of unread bytes.
func (r *Reader) Len() int { return len(r.b) }

// Finish reports whether every field was sound and no byte is left over.
func (r *Reader) Finish() error {
	if r.bad || len(r.b) > 0 {
		return ErrMalformed
	}
	return nil
}

// Uint reads an unsigned varint.
func (r *Reader) Uint() uint64 {
	v, n := binary.Uvarint(r.b)
	if r.Require(n > 0); n <= 0 {
		return 0
	}
	r.b = r.b[n:]
	return v
}

// Int reads a zigzag varint.
func (r *Reader) Int() int64 {
	u := r.Uint()
	return int64(u>>1) ^ -int64(u&1)
}

// Uint32 reads an unsigned varint that must fit 32 bits.
func (r *Reader) Uint32() uint32 {
	v := r.Uint()
	r.Require(v == uint64(uint32(v)))
	return uint32(v)
}

// Int32 reads a zigzag varint that must fit 32 bits.
func (r *Reader) Int32() int32 {
	v := r.Int()
	r.Require(v == int64(int32(v)))
	return int32(v)
}

// Fixed32 reads four little-endian bytes.
func (r *Reader) Fixed32() uint32 {
	if b := r.Raw(4); b != nil {
		return binary.LittleEndian.Uint32(b)
	}
	return 0
}

// Bool reads one byte.
func (r *Reader) Bool() bool {
	v := r.Uint()
	r.Require(v <= 1)
	return v == 1
}

// Raw reads n bytes, or returns nil if there are fewer.
func (r *Reader) Raw(n uint64) []byte {
	if r.Require(n <= uint64(len(r.b))); r.bad {
		return nil
	}
	b := r.b[:n:n]
	r.b = r.b[n:]
	return b
}

// Fill reads len(dst) bytes into dst.
func (r *Reader) Fill(dst []byte) { copy(dst, r.Raw(uint64(len(dst)))) }

// Bytes reads a length and that many bytes.
func (r *Reader) Bytes() []byte { return r.Raw(r.Uint()) }

// Text reads a length and that many bytes, as a string.
func (r *Reader) Text() string { return string(r.Bytes()) }

// Each reads a count and calls read that many times, stopping at the first bad field.
func (r *Reader) Each(read func()) {
	for n := r.Uint(); n > 0 && !r.bad; n-- {
		read()
	}
}

// ReadList reads what WriteList wrote. It grows as items arrive, so a false count allocates nothing.
func ReadList[T any](r *Reader, read func(*Reader) T) []T {
	var items []T
	r.Each(func() { items = append(items, read(r)) })
	return items
}

// Tagged returns fields after a number that says what they are.
func Tagged(kind uint64, fields func(*Writer)) []byte {
	var w Writer
	w.Uint(kind)
	fields(&w)
	return w.B
}
