package batch

import (
	"encoding/binary"
	"errors"
	"fmt"

	"shadowlog/internal/codec"
)

// The verdicts on this many records fit on the stack.
const inlineVerdicts = 4096

// Filter appends to dst the batch with only the records that keep accepts, and returns how many records that holds.
// It calls keep once for each record, in order, under the rules of Each. dst must not overlap b.
//
// The base offset, span, leader epoch, producer fields, timestamp type and codec stay. If horizon is positive, the
// batch has no delete horizon yet and a kept record is a tombstone with a key, the batch gets that horizon. With no
// record kept it is a bare header, with no codec, timestamp or horizon.
//
// The bytes are copied as they are if there is nothing to change, or if the result would pass MaxSize or
// MaxDecompressed. After an error, out is dst.
func (b Batch) Filter(dst []byte, keep func(Record) bool, horizon int64) (out []byte, kept int, err error) {
	var inline [inlineVerdicts / 64]uint64
	verdicts := inline[:0]
	seen, maxTime, tombstone := 0, int64(NoTime), false
	err = b.Each(func(r Record) bool {
		if seen%64 == 0 {
			verdicts = append(verdicts, 0)
		}
		if keep(r) {
			verdicts[seen/64] |= 1 << (seen % 64)
			kept++
			maxTime = max(maxTime, r.Time)
			tombstone = tombstone || r.Tombstone && r.Key != nil
		}
		seen++
		return true
	})
	if err != nil {
		return dst, 0, err
	}

	attributes, firstTime := b.int16At(atAttributes), b.int64At(atFirstTime)
	switch {
	case tombstone && horizon > 0 && !b.has(deleteHorizonFlag):
		attributes, firstTime = attributes|deleteHorizonFlag, horizon
	case kept == seen:
		return append(dst, b...), kept, nil
	case kept == 0:
		attributes, firstTime = attributes&^(codecMask|deleteHorizonFlag), NoTime
	}
	out = append(dst, b[:HeaderSize]...) //nolint:gocritic // dst is still needed if the records do not fit
	if kept > 0 {
		out, err = b.appendRecords(out, verdicts, firstTime)
	}
	switch {
	case errors.Is(err, errOutgrown):
		return append(out[:len(dst)], b...), seen, nil
	case err != nil:
		return dst, 0, err
	}
	made := out[len(dst):]
	binary.BigEndian.PutUint32(made[atLength:], uint32(len(made)-atLeaderEpoch))
	binary.BigEndian.PutUint16(made[atAttributes:], uint16(attributes))
	binary.BigEndian.PutUint64(made[atFirstTime:], uint64(firstTime))
	binary.BigEndian.PutUint64(made[atMaxTime:], uint64(maxTime))
	binary.BigEndian.PutUint32(made[atCount:], uint32(kept))
	binary.BigEndian.PutUint32(made[atCRC:], codec.Checksum(made[atAttributes:]))
	return out, kept, nil
}

// appendRecords appends the records whose bits are set, with their timestamps counted from firstTime.
// The batch has been scanned, so its records are sound.
func (b Batch) appendRecords(dst []byte, verdicts []uint64, firstTime int64) ([]byte, error) {
	var c cursor
	defer c.close()
	if err := c.open(b); err != nil {
		return dst, err
	}
	w := compressors.Get().(*compressor)
	defer w.release()
	if err := w.open(b.Codec(), dst); err != nil {
		return dst, err
	}
	shift := b.int64At(atFirstTime) - firstTime
	for i := 0; i < b.Count() && w.err == nil; i++ {
		length := c.varint()
		if verdicts[i/64]&(1<<(i%64)) == 0 {
			c.skip(length)
			continue
		}
		end := c.position() + length
		var frontSpace, lengthSpace [1 + binary.MaxVarintLen64]byte
		front := append(frontSpace[:0], c.take(1)...) // attributes
		front = binary.AppendVarint(front, c.varint()+shift)
		rest := end - c.position()
		w.write(binary.AppendVarint(lengthSpace[:0], int64(len(front))+rest))
		w.write(front)
		for ; rest > 0 && c.err == nil; rest = end - c.position() {
			w.write(c.take(min(rest, windowSize)))
		}
		if c.err != nil {
			return dst, c.failure(fmt.Sprintf("record %d", i))
		}
	}
	return w.finish()
}
