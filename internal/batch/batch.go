// Package batch reads and checks Kafka record batches (magic 2) in place, and filters their records.
package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"shadowlog/internal/codec"
)

// Where the header's fields lie.
const (
	atBaseOffset      = 0
	atLength          = 8
	atLeaderEpoch     = 12
	atMagic           = 16
	atCRC             = 17
	atAttributes      = 21
	atLastOffsetDelta = 23
	atFirstTime       = 27
	atMaxTime         = 35
	atProducerID      = 43
	atProducerEpoch   = 51
	atSequence        = 53
	atCount           = 57

	// HeaderSize is the length of a batch with no records.
	HeaderSize = 61
	// MaxSize is the largest batch that any topic can allow.
	MaxSize = 64 << 20

	magic = 2

	codecMask         = 0x07
	logAppendTimeFlag = 0x08
	transactionalFlag = 0x10
	controlFlag       = 0x20
	deleteHorizonFlag = 0x40
)

var (
	// ErrCorrupt means that the bytes are cut or fail their checksum.
	ErrCorrupt = errors.New("corrupt record batch")
	// ErrInvalid means that the batch arrived intact, but breaks a rule of the format.
	ErrInvalid = errors.New("invalid record batch")
	// ErrTooLarge means that the batch decompresses to more than MaxDecompressed.
	ErrTooLarge = errors.New("record batch too large")
)

// Batch is the bytes of one whole record batch. Its accessors need at least HeaderSize bytes.
type Batch []byte

func (b Batch) int16At(at int) int16 { return int16(binary.BigEndian.Uint16(b[at:])) }
func (b Batch) int32At(at int) int32 { return int32(binary.BigEndian.Uint32(b[at:])) }
func (b Batch) int64At(at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }

// BaseOffset is the offset of the first record.
func (b Batch) BaseOffset() int64 { return b.int64At(atBaseOffset) }

// Span is the number of offsets that the batch takes.
func (b Batch) Span() int32 { return b.int32At(atLastOffsetDelta) + 1 }

// EndOffset is the offset after the last record.
func (b Batch) EndOffset() int64 { return b.BaseOffset() + int64(b.Span()) }

// LeaderEpoch is the epoch in which the batch was appended.
func (b Batch) LeaderEpoch() int32 { return b.int32At(atLeaderEpoch) }

// MaxTime is the largest record timestamp, in Unix milliseconds.
func (b Batch) MaxTime() int64 { return b.int64At(atMaxTime) }

// ProducerID is negative unless the producer is idempotent.
func (b Batch) ProducerID() int64 { return b.int64At(atProducerID) }

// ProducerEpoch is the epoch of an idempotent producer.
func (b Batch) ProducerEpoch() int16 { return b.int16At(atProducerEpoch) }

// Sequence is the sequence number of the first record.
func (b Batch) Sequence() int32 { return b.int32At(atSequence) }

// Codec is how the records are compressed.
func (b Batch) Codec() Codec { return Codec(b.int16At(atAttributes) & codecMask) }

// IsTransactional reports whether the batch belongs to a transaction.
func (b Batch) IsTransactional() bool { return b.has(transactionalFlag) }

// IsControl reports whether the batch holds a marker instead of a client's records.
func (b Batch) IsControl() bool { return b.has(controlFlag) }

// Count is the number of records. Compaction can make it less than Span, and even 0.
func (b Batch) Count() int { return int(b.int32At(atCount)) }

// DeleteHorizon is when the batch's tombstones may go, in Unix milliseconds, if that has been set.
func (b Batch) DeleteHorizon() (int64, bool) {
	if !b.has(deleteHorizonFlag) {
		return 0, false
	}
	return b.int64At(atFirstTime), true
}

func (b Batch) has(flag int16) bool { return b.int16At(atAttributes)&flag != 0 }

// AddSequence returns sequence+n, wrapping to 0 after the largest int32.
func AddSequence(sequence, n int32) int32 { return (sequence + n) & math.MaxInt32 }

// Preamble is the bytes that the checksum leaves out, and the checksum itself.
func (b Batch) Preamble() []byte { return b[:atAttributes] }

// Stamp sets the two fields that the checksum leaves out.
func (b Batch) Stamp(baseOffset int64, leaderEpoch int32) {
	binary.BigEndian.PutUint64(b[atBaseOffset:], uint64(baseOffset))
	binary.BigEndian.PutUint32(b[atLeaderEpoch:], uint32(leaderEpoch))
}

// SetLogAppendTime gives every record the broker's time.
func (b Batch) SetLogAppendTime(now int64) { b.setTime(logAppendTimeFlag, now) }

func (b Batch) setTime(flag int16, maxTime int64) {
	binary.BigEndian.PutUint16(b[atAttributes:], uint16(b.int16At(atAttributes)&^logAppendTimeFlag|flag))
	binary.BigEndian.PutUint64(b[atMaxTime:], uint64(maxTime))
	binary.BigEndian.PutUint32(b[atCRC:], codec.Checksum(b[atAttributes:]))
}

// Split returns the first batch of data and the bytes after it.
func Split(data []byte) (first Batch, rest []byte, err error) {
	if len(data) < HeaderSize {
		return nil, nil, fmt.Errorf("%w: %d bytes are too few for a header", ErrCorrupt, len(data))
	}
	size := int64(Batch(data).int32At(atLength)) + atLeaderEpoch
	if size < HeaderSize || size > int64(len(data)) {
		return nil, nil, fmt.Errorf("%w: its header claims %d bytes, and there are %d", ErrCorrupt, size, len(data))
	}
	return data[:size], data[size:], nil
}

// Verify checks that b is exactly one batch with a matching checksum.
func (b Batch) Verify() error {
	if len(b) > atMagic && b[atMagic] != magic {
		return fmt.Errorf("%w: it has magic %d, and only magic 2 (Kafka 0.11 and later) is accepted", ErrInvalid, b[atMagic])
	}
	_, rest, err := Split(b)
	switch {
	case err != nil:
		return err
	case len(rest) > 0:
		return fmt.Errorf("%w: %d bytes follow it, and a partition takes one batch a request", ErrInvalid, len(rest))
	case codec.Checksum(b[atAttributes:]) != binary.BigEndian.Uint32(b[atCRC:]):
		return fmt.Errorf("%w: its checksum does not match", ErrCorrupt)
	}
	return nil
}

// Summary is what Admit learns from a batch's records.
type Summary struct {
	// Min and Max are the range of the timestamps. Records with no timestamp do not lower Min.
	Min, Max int64
	// NullKey says whether any record has no key.
	NullKey bool
}

// NoTime is the timestamp of a record that has none.
const NoTime = -1

// Admit checks a batch from a producer, down to each record. Like Kafka, it corrects a header whose largest
// timestamp is wrong, since time lookups rely on it, and lets a producer set a delete horizon.
func (b Batch) Admit() (Summary, error) { return b.admit(MaxDecompressed) }

func (b Batch) admit(limit int64) (Summary, error) {
	if err := b.Verify(); err != nil {
		return Summary{}, err
	}
	if problem := b.headerProblem(); problem != "" {
		return Summary{}, fmt.Errorf("%w: %s", ErrInvalid, problem)
	}
	sum := Summary{Min: math.MaxInt64, Max: NoTime}
	next := int64(0)
	inOrder := true
	err := b.scanWith(cursor{limit: limit}, func(r Record) bool {
		if r.Time != NoTime {
			sum.Min, sum.Max = min(sum.Min, r.Time), max(sum.Max, r.Time)
		}
		sum.NullKey = sum.NullKey || r.Key == nil
		inOrder = r.Offset == next
		next++
		return inOrder
	})
	switch {
	case err != nil:
		return Summary{}, err
	case !inOrder:
		return Summary{}, fmt.Errorf("%w: record %d does not have offset delta %[2]d", ErrInvalid, next-1)
	case sum.Max != b.MaxTime() || b.has(logAppendTimeFlag):
		b.setTime(0, sum.Max)
	}
	return sum, nil
}

func (b Batch) headerProblem() string {
	switch count := b.int32At(atCount); {
	case b.BaseOffset() != 0:
		return "its base offset is not 0"
	case count <= 0:
		return "it has no records"
	case count != b.Span():
		return fmt.Sprintf("it has %d records and spans %d offsets", count, b.Span())
	case b.IsControl():
		return "clients may not write control batches"
	case b.IsTransactional() && b.ProducerID() < 0:
		return "it is transactional and has no producer ID"
	case b.ProducerID() >= 0 && (b.Sequence() < 0 || b.ProducerEpoch() < 0):
		return "it has a producer ID and a negative sequence or epoch"
	}
	return ""
}

// FindTime returns the first record whose timestamp is at least target.
func (b Batch) FindTime(target int64) (offset, time int64, found bool, err error) {
	if b.MaxTime() < target {
		return 0, 0, false, nil
	}
	err = b.scan(skipKeys, func(r Record) bool {
		offset, time = r.Offset, b.timeOf(r)
		found = time >= target
		return !found
	})
	return offset, time, found, err
}
