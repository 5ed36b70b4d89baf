package load

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/integration/chaos/history"
)

const nameSize = 8

// valueOf is a record's name and then bytes that follow from it, so that a reader can check every one.
// Most values are small, and a few span many blocks.
func valueOf(r history.Record) []byte {
	name := uint64(r.Producer)<<32 | uint64(r.Sequence)
	random := rand.New(rand.NewPCG(name, 0))
	limit := 400
	if draw := random.IntN(1000); draw == 0 {
		limit = 200 << 10
	} else if draw < 50 {
		limit = 8 << 10
	}
	size := nameSize + random.IntN(limit)
	value := binary.BigEndian.AppendUint64(make([]byte, 0, size+8), name)
	for len(value) < size {
		value = binary.BigEndian.AppendUint64(value, random.Uint64())
	}
	return value[:size]
}

func named(value []byte) history.Record {
	if len(value) < nameSize {
		return history.Garbled
	}
	return history.Record{Producer: binary.BigEndian.Uint32(value), Sequence: binary.BigEndian.Uint32(value[4:])}
}

func recordOf(value []byte) history.Record {
	r := named(value)
	if !bytes.Equal(value, valueOf(r)) {
		return history.Garbled
	}
	return r
}

const (
	// Writes go to a window of keys that slides round a ring, so that each key is left alone for a while.
	keyCount, keyWindow, writesPerSlide = 128, 8, 16
	tombstoneOneIn                      = 4
	// A step of compaction is a few times SettleSize, so it keeps up only with small values.
	maxKeyedSize = 16
	// overhead is more than a record's framing and a batch header of its own.
	overhead = 96
)

// compose makes a record for a partition. A header names a keyed one, since a tombstone has no value.
func compose(r history.Record, p history.Partition) *kgo.Record {
	topic, partition := locate(p)
	record := &kgo.Record{Topic: topic.Name, Partition: partition, Value: valueOf(r)}
	if topic.Policy.Compacted {
		random := rand.New(rand.NewPCG(uint64(r.Sequence), 1))
		record.Key = fmt.Append(nil, "key-", (r.Sequence/writesPerSlide+random.Uint32N(keyWindow))%keyCount)
		record.Headers = []kgo.RecordHeader{{Key: "name", Value: record.Value[:nameSize]}}
		if record.Value = record.Value[:min(len(record.Value), maxKeyedSize)]; random.IntN(tombstoneOneIn) == 0 {
			record.Value = nil
		}
	}
	return record
}

// identify reverses compose.
func identify(got *kgo.Record, p history.Partition) history.Record {
	name := got.Value
	if len(got.Headers) > 0 {
		name = got.Headers[0].Value
	}
	r := named(name)
	if want := compose(r, p); !bytes.Equal(got.Key, want.Key) || !bytes.Equal(got.Value, want.Value) || (got.Value == nil) != (want.Value == nil) {
		return history.Garbled
	}
	return r
}
