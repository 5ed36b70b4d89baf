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
	kindArrive
	kindWitness
	kindTrim
	kindReserve
	kindUpkeep
)

const (
	maxProduceHeader = 1 + 2*binary.MaxVarintLen64
	maxBatchHeader   = len(shadowindex.ID{}) + 2*binary.MaxVarintLen32 + 1
	maxCondition     = 4 * binary.MaxVarintLen64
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
			a.Batches[i].Condition.encode(&w)
			w.Bytes(a.Batches[i].Data)
		}
	}
	buf.B = w.B
	return buf
}

func decodeBatch(r *codec.Reader) (b Batch, ok bool) {
	b = Batch{Partition: shadowindex.DecodePartitionID(r), Condition: decodeCondition(r), Data: r.Bytes()}
	ok = len(b.Data) >= batch.HeaderSize && b.Data.Span() > 0
	r.Require(ok)
	return b, ok
}

func adoptEntry(first *shadowindex.Shard, firstProducerID, time int64) []byte {
	return codec.Tagged(kindAdopt, func(w *codec.Writer) { w.Bytes(first.Checkpoint()); w.Int(firstProducerID); w.Int(time) })
}

func leadEntry() []byte { return codec.Tagged(kindLead, func(*codec.Writer) {}) }

func witnessEntry(version uint64) []byte {
	return codec.Tagged(kindWitness, func(w *codec.Writer) { w.Uint(version) })
}

func expireEntry(before int64) []byte {
	return codec.Tagged(kindExpire, func(w *codec.Writer) { w.Int(before) })
}

func sealEntry(time int64) []byte {
	return codec.Tagged(kindSeal, func(w *codec.Writer) { w.Int(time) })
}

func intendEntry(seal uint64, segments []shadowindex.SegmentID) []byte {
	return codec.Tagged(kindIntend, func(w *codec.Writer) {
		w.Uint(seal)
		codec.WriteList(w, segments, shadowindex.SegmentID.Encode)
	})
}

func commitEntry(manifest []byte) []byte {
	return codec.Tagged(kindCommit, func(w *codec.Writer) { w.Bytes(manifest) })
}

func recordEntry(number uint64, time int64) []byte {
	return codec.Tagged(kindRecord, func(w *codec.Writer) { w.Uint(number); w.Int(time) })
}
