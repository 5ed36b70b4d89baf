package batch

import (
	"encoding/binary"
	"iter"
	"math"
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
	var w Builder
	for _, p := range pairs {
		w.Add(math.MaxInt64, time, p.Key, p.Value, nil)
	}
	return w.finish(attributes, by, sequence)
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
