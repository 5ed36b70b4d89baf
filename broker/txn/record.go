package txn

import (
	"math"
	"slices"

	"shadowlog/internal/batch"
	"shadowlog/internal/codec"
	"shadowlog/shadowindex"
)

var recordFormat = codec.Format{Name: "transaction state", Magic: "SLTX", Version: 1}

// maxEpoch is the last that a producer gets. The one after it is kept for the markers that fence it.
const maxEpoch = math.MaxInt16 - 1

// State is where a transactional ID stands.
type State uint8

// The states have Kafka's names. A transaction is decided at Prepare, and every partition has its marker at Complete.
const (
	Empty State = iota
	Ongoing
	PrepareCommit
	PrepareAbort
	CompleteCommit
	CompleteAbort
)

// StateNames is indexed by State.
var StateNames = []string{"Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort"}

func (s State) String() string { return StateNames[s] }

func (s State) isEnding() bool { return s == PrepareCommit || s == PrepareAbort }

// Record is all that is stored of a transactional ID. Times are in milliseconds.
type Record struct {
	// Producer owns the ID. Previous is what it was before the last step, if a retry of that step is to be answered.
	Producer, Previous batch.Producer
	State              State
	Timeout            int32
	// Began is -1 before the first transaction.
	Began, Updated int64
	// Partitions are sorted.
	Partitions []shadowindex.PartitionID
	// Decision is the newest, and Marked the producer that its markers name.
	Decision shadowindex.Decision
	Marked   batch.Producer
}

func (r *Record) deadline() int64 { return r.Began + int64(r.Timeout) }

// with returns the partitions and these, and whether that is more.
func (r *Record) with(more []shadowindex.PartitionID) (all []shadowindex.PartitionID, grown bool) {
	all = slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(r.Partitions, more)), shadowindex.PartitionID.Compare))
	return all, len(all) > len(r.Partitions)
}

func encodeProducer(w *codec.Writer, p batch.Producer) { w.Int(p.ID); w.Int(int64(p.Epoch)) }

func decodeProducer(r *codec.Reader) batch.Producer {
	return batch.Producer{ID: r.Int(), Epoch: int16(r.Int32())}
}

func (r *Record) encode() []byte {
	return recordFormat.Encode(func(w *codec.Writer) {
		encodeProducer(w, r.Producer)
		encodeProducer(w, r.Previous)
		w.Uint(uint64(r.State))
		w.Int(int64(r.Timeout))
		w.Int(r.Began)
		w.Int(r.Updated)
		codec.WriteList(w, r.Partitions, shadowindex.PartitionID.Encode)
		r.Decision.Encode(w)
		encodeProducer(w, r.Marked)
	})
}

func decodeRecord(raw []byte) (record *Record, err error) {
	err = recordFormat.Decode(raw, func(r *codec.Reader) {
		producer, previous, state := decodeProducer(r), decodeProducer(r), r.Uint()
		r.Require(state <= uint64(CompleteAbort))
		record = &Record{
			producer, previous, State(state), r.Int32(), r.Int(), r.Int(), codec.ReadList(r, shadowindex.DecodePartitionID),
			shadowindex.DecodeDecision(r), decodeProducer(r),
		}
	})
	return record, err
}
