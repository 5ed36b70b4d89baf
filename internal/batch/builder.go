package batch

import (
	"encoding/binary"
	"math/bits"

	"shadowlog/internal/codec"
)

// Builder makes an uncompressed batch, record by record. The zero value is empty.
type Builder struct {
	b              []byte
	count          int32
	first, maxTime int64
}

// Reset empties it, and keeps its memory.
func (w *Builder) Reset() { w.b, w.count = w.b[:0], 0 }

// Count is the number of records so far.
func (w *Builder) Count() int32 { return w.count }

// Size is that of the batch so far.
func (w *Builder) Size() int { return len(w.b) }

// Room is the memory that it holds.
func (w *Builder) Room() int { return cap(w.b) }

func varintSize(v int64) int { return (bits.Len64(uint64(v<<1^v>>63)|1) + 6) / 7 }

func fieldSize(data []byte) int { return varintSize(int64(len(data))) + len(data) }

func appendField(dst, data []byte) []byte {
	if data == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(data))), data...)
}

// Add appends a record, unless the batch has one already and would grow past limit.
func (w *Builder) Add(limit int64, time int64, key, value []byte, headers []Header) (added bool) {
	if w.count == 0 {
		w.b, w.first, w.maxTime = append(w.b, make([]byte, HeaderSize)...), time, time
	}
	size := 1 + varintSize(time-w.first) + varintSize(int64(w.count)) + fieldSize(key) + fieldSize(value) + varintSize(int64(len(headers)))
	for _, h := range headers {
		size += fieldSize(h.Key) + fieldSize(h.Value)
	}
	if w.count > 0 && int64(len(w.b)+varintSize(int64(size))+size) > limit {
		return false
	}
	b := append(binary.AppendVarint(w.b, int64(size)), 0) // attributes
	b = binary.AppendVarint(binary.AppendVarint(b, time-w.first), int64(w.count))
	b = binary.AppendVarint(appendField(appendField(b, key), value), int64(len(headers)))
	for _, h := range headers {
		// A header's key cannot be null.
		b = appendField(append(binary.AppendVarint(b, int64(len(h.Key))), h.Key...), h.Value)
	}
	w.b, w.count, w.maxTime = b, w.count+1, max(w.maxTime, time)
	return true
}

// InTransaction returns the batch as part of a producer's transaction. It is valid until Reset.
func (w *Builder) InTransaction(by Producer, sequence int32) Batch {
	return w.finish(transactionalFlag, by, sequence)
}

// InPlaceOf returns the batch with the producer, the sequence and the transaction of another. It is valid until Reset.
func (w *Builder) InPlaceOf(old Batch) Batch {
	return w.finish(uint16(old.int16At(atAttributes)&transactionalFlag), old.Producer(), old.Sequence())
}

func (w *Builder) finish(attributes uint16, by Producer, sequence int32) Batch {
	b, be := w.b, binary.BigEndian
	b[atMagic] = magic
	be.PutUint32(b[atLength:], uint32(len(b)-atLeaderEpoch))
	be.PutUint16(b[atAttributes:], attributes)
	be.PutUint32(b[atLastOffsetDelta:], uint32(w.count-1))
	be.PutUint64(b[atFirstTime:], uint64(w.first))
	be.PutUint64(b[atMaxTime:], uint64(w.maxTime))
	be.PutUint64(b[atProducerID:], uint64(by.ID))
	be.PutUint16(b[atProducerEpoch:], uint16(by.Epoch))
	be.PutUint32(b[atSequence:], uint32(sequence))
	be.PutUint32(b[atCount:], uint32(w.count))
	be.PutUint32(b[atCRC:], codec.Checksum(b[atAttributes:]))
	return b
}
