package batch

import (
	"encoding/binary"
	"iter"

	"shadowlog/internal/codec"
)

// Pair is a record that the broker writes itself. A nil Value is a tombstone.
type Pair struct{ Key, Value []byte }

// Producer is who writes a batch.
type Producer struct {
	ID    int64
	Epoch int16
}

// NoProducer writes batches that belong to no transaction.
var NoProducer = Producer{-1, -1}

// Producer is who wrote the batch.
func (b Batch) Producer() Producer { return Producer{b.ProducerID(), b.ProducerEpoch()} }

// Build returns an uncompressed batch of at least one pair. With a producer, it is part of its transaction.
func Build(by Producer, time int64, pairs []Pair) Batch {
	if by == NoProducer {
		return build(0, by, -1, time, pairs)
	}
	return build(transactionalFlag, by, 0, time, pairs)
}

// Marker ends a transaction in one partition.
type Marker struct {
	Producer
	Commit           bool
	CoordinatorEpoch int32
}

// Batch returns the marker in Kafka's format.
func (m Marker) Batch(time int64) Batch {
	key := []byte{0, 0, 0, 0} // version and type
	if m.Commit {
		key[3] = 1
	}
	value := binary.BigEndian.AppendUint32([]byte{0, 0}, uint32(m.CoordinatorEpoch))
	return build(transactionalFlag|controlFlag, m.Producer, -1, time, []Pair{{key, value}})
}

// Marker reverses Marker.Batch.
func (b Batch) Marker() (m Marker, ok bool) {
	for p := range b.Pairs() {
		if ok = b.IsControl() && len(p.Key) == 4 && len(p.Value) == 6; ok {
			m = Marker{b.Producer(), p.Key[3] == 1, int32(binary.BigEndian.Uint32(p.Value[2:]))}
		}
	}
	return m, ok
}

func build(attributes uint16, by Producer, sequence int32, time int64, pairs []Pair) Batch {
	b, be := make([]byte, HeaderSize), binary.BigEndian
	field := func(dst, data []byte) []byte {
		if data == nil {
			return binary.AppendVarint(dst, -1)
		}
		return append(binary.AppendVarint(dst, int64(len(data))), data...)
	}
	var record []byte
	for i, p := range pairs {
		record = binary.AppendVarint(append(record[:0], 0, 0), int64(i)) // after the attributes and the time's delta
		record = append(field(field(record, p.Key), p.Value), 0)         // no headers
		b = field(b, record)
	}
	b[atMagic] = magic
	be.PutUint32(b[atLength:], uint32(len(b)-atLeaderEpoch))
	be.PutUint16(b[atAttributes:], attributes)
	be.PutUint32(b[atLastOffsetDelta:], uint32(len(pairs)-1))
	be.PutUint64(b[atFirstTime:], uint64(time))
	be.PutUint64(b[atMaxTime:], uint64(time))
	be.PutUint64(b[atProducerID:], uint64(by.ID))
	be.PutUint16(b[atProducerEpoch:], uint16(by.Epoch))
	be.PutUint32(b[atSequence:], uint32(sequence))
	be.PutUint32(b[atCount:], uint32(len(pairs)))
	be.PutUint32(b[atCRC:], codec.Checksum(b[atAttributes:]))
	return b
}

// Pairs yields the records of a batch from Build, which point into it. It stops at anything else.
func (b Batch) Pairs() iter.Seq[Pair] {
	return func(yield func(Pair) bool) {
		c := cursor{unread: b[HeaderSize:]}
		field := func() []byte {
			if n := c.varint(); n >= 0 {
				return c.take(n)
			}
			return nil
		}
		for i := 0; i < b.Count() && b.Codec() == None; i++ {
			c.varint() // length
			c.skip(1)  // attributes
			c.varint() // time
			c.varint() // offset
			if p := (Pair{field(), field()}); c.varint() != 0 || c.err != nil || !yield(p) {
				return
			}
		}
	}
}
