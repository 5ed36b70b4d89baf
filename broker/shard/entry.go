package shard

import (
	"encoding/binary"

	"shadowlog/internal/batch"
	"shadowlog/internal/buffer"
	"shadowlog/internal/codec"
	"shadowlog/shadowindex"
)

// An entry starts with its kind. A new layout gets a new kind, so the kind is also its version.
const (
	kindProduce = iota + 1
	kindAdopt
	kindLead
	kindAssign
	kindExpire
	kindSeal
	kindIntend
	kindCommit
	kindRecord
)

func newEntry(kind uint64, fields func(*codec.Writer)) []byte {
	var w codec.Writer
	w.Uint(kind)
	fields(&w)
	return w.B
}

const (
	maxProduceHeader = 1 + 2*binary.MaxVarintLen64
	maxBatchHeader   = len(shadowindex.ID{}) + 2*binary.MaxVarintLen32
)

// produceEntry packs batches as they came from the wire.
func produceEntry(time int64, appends []*Append) *buffer.Buffer {
	room, count := maxProduceHeader, 0
	for _, a := range appends {
		room, count = room+a.size, count+len(a.Batches)
	}
	buf := buffer.Get(room)
	w := codec.Writer{B: buf.B[:0]}
	w.Uint(kindProduce)
	w.Int(time)
	w.Uint(uint64(count))
	for _, a := range appends {
		for i := range a.Batches {
			a.Batches[i].Partition.Encode(&w)
			w.Bytes(a.Batches[i].Data)
		}
	}
	buf.B = w.B
	return buf
}

func decodeBatch(r *codec.Reader) (_ shadowindex.PartitionID, _ batch.Batch, ok bool) {
	id, data := shadowindex.DecodePartitionID(r), batch.Batch(r.Bytes())
	ok = len(data) >= batch.HeaderSize && data.Span() > 0
	r.Require(ok)
	return id, data, ok
}

// floors are where an incarnation's leader epochs and producer IDs start.
type floors struct {
	epoch      int32
	producerID int64
}

func (f floors) encode(w *codec.Writer) { w.Int(int64(f.epoch)); w.Int(f.producerID) }

func decodeFloors(r *codec.Reader) floors { return floors{r.Int32(), r.Int()} }

func adoptEntry(first *shadowindex.Shard, f floors) []byte {
	return newEntry(kindAdopt, func(w *codec.Writer) { w.Bytes(first.Checkpoint()); f.encode(w) })
}

func leadEntry() []byte { return newEntry(kindLead, func(*codec.Writer) {}) }

// assignment makes the shard's partitions match a version of the catalog.
type assignment struct {
	version uint64
	open    []opening
	drop    []shadowindex.PartitionID
}

type opening struct {
	id             shadowindex.PartitionID
	generation     uint32
	forgottenBelow int64
}

func (a assignment) entry() []byte {
	return newEntry(kindAssign, func(w *codec.Writer) {
		w.Uint(a.version)
		codec.WriteList(w, a.open, func(o opening, w *codec.Writer) {
			o.id.Encode(w)
			w.Uint(uint64(o.generation))
			w.Int(o.forgottenBelow)
		})
		codec.WriteList(w, a.drop, shadowindex.PartitionID.Encode)
	})
}

func decodeAssignment(r *codec.Reader) assignment {
	return assignment{
		version: r.Uint(),
		open: codec.ReadList(r, func(r *codec.Reader) opening {
			return opening{shadowindex.DecodePartitionID(r), r.Uint32(), r.Int()}
		}),
		drop: codec.ReadList(r, shadowindex.DecodePartitionID),
	}
}

func expireEntry(before int64) []byte {
	return newEntry(kindExpire, func(w *codec.Writer) { w.Int(before) })
}

func sealEntry(time int64) []byte { return newEntry(kindSeal, func(w *codec.Writer) { w.Int(time) }) }

func intendEntry(seal uint64, segments []shadowindex.SegmentID) []byte {
	return newEntry(kindIntend, func(w *codec.Writer) {
		w.Uint(seal)
		codec.WriteList(w, segments, shadowindex.SegmentID.Encode)
	})
}

func commitEntry(manifest []byte) []byte {
	return newEntry(kindCommit, func(w *codec.Writer) { w.Bytes(manifest) })
}

func recordEntry(number uint64) []byte {
	return newEntry(kindRecord, func(w *codec.Writer) { w.Uint(number) })
}
