// Package batchtest builds and unpacks record batches for tests, with franz-go rather than the code under test.
package batchtest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var (
	castagnoli   = crc32.MakeTable(crc32.Castagnoli)
	decompressor = kgo.DefaultDecompressor()
)

// Record is a record as a test sees it.
type Record struct {
	Offset int64
	Time   int64
	Value  string
	// An empty Key stands for a null one.
	Key string
	// Tombstone makes the value null.
	Tombstone bool
}

// Values returns records with these values, all at one time.
func Values(time int64, values ...string) []Record {
	records := make([]Record, len(values))
	for i, v := range values {
		records[i] = Record{Time: time, Value: v}
	}
	return records
}

// Producer makes a batch an idempotent producer's.
func Producer(id int64, epoch int16, sequence int32) func(*kmsg.RecordBatch) {
	return func(b *kmsg.RecordBatch) { b.ProducerID, b.ProducerEpoch, b.FirstSequence = id, epoch, sequence }
}

// Transactional makes a batch part of its producer's transaction.
func Transactional(b *kmsg.RecordBatch) { b.Attributes |= 0x10 }

// Compressed compresses a batch's records. It must come after any edit that changes them.
func Compressed(codec kgo.CompressionCodec) func(*kmsg.RecordBatch) {
	return func(b *kmsg.RecordBatch) {
		compressor, err := kgo.DefaultCompressor(codec)
		if err != nil {
			panic(err)
		}
		if compressor != nil {
			records, used := compressor.Compress(new(bytes.Buffer), b.Records)
			b.Records, b.Attributes = records, b.Attributes|int16(used)
		}
	}
}

// Build encodes a batch as a producer would. Edits run before the length and checksum are set.
func Build(records []Record, edits ...func(*kmsg.RecordBatch)) []byte {
	b := kmsg.RecordBatch{
		Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, FirstTimestamp: records[0].Time,
		MaxTimestamp: records[0].Time, NumRecords: int32(len(records)), LastOffsetDelta: int32(len(records) - 1),
	}
	for i, r := range records {
		b.MaxTimestamp = max(b.MaxTimestamp, r.Time)
		record := kmsg.Record{OffsetDelta: int32(i), TimestampDelta64: r.Time - b.FirstTimestamp, Value: []byte(r.Value)}
		if r.Key != "" {
			record.Key = []byte(r.Key)
		}
		if r.Tombstone {
			record.Value = nil
		}
		body := record.AppendTo(nil)[1:]
		b.Records = append(binary.AppendVarint(b.Records, int64(len(body))), body...)
	}
	for _, edit := range edits {
		edit(&b)
	}
	return Reseal(b.AppendTo(nil))
}

// Reseal makes a batch's length and checksum match its bytes.
func Reseal(raw []byte) []byte {
	if len(raw) >= 21 {
		binary.BigEndian.PutUint32(raw[8:], uint32(len(raw)-12))
		binary.BigEndian.PutUint32(raw[17:], crc32.Checksum(raw[21:], castagnoli))
	}
	return raw
}

// Unpack returns the records of batches that lie end to end. They may be compressed, have gaps, or be empty.
func Unpack(data []byte) ([]Record, error) {
	var records []Record
	for len(data) > 0 {
		var b kmsg.RecordBatch
		if err := b.ReadFrom(data); err != nil {
			return nil, err
		}
		if crc32.Checksum(data[21:12+b.Length], castagnoli) != uint32(b.CRC) {
			return nil, fmt.Errorf("the batch at offset %d fails its checksum", b.FirstOffset)
		}
		data = data[12+b.Length:]
		rest, err := decompressor.Decompress(b.Records, kgo.CompressionCodecType(b.Attributes&7))
		if err != nil {
			return nil, fmt.Errorf("the batch at offset %d: %w", b.FirstOffset, err)
		}
		count := int32(0)
		for ; len(rest) > 0; count++ {
			var r kmsg.Record
			length, n := binary.Varint(rest)
			if n <= 0 || length < 0 || length > int64(len(rest)-n) {
				return nil, fmt.Errorf("record %d of the batch at offset %d is cut short", count, b.FirstOffset)
			}
			if err := r.ReadFrom(rest[:n+int(length)]); err != nil {
				return nil, err
			}
			rest = rest[n+int(length):]
			records = append(records, Record{
				Offset: b.FirstOffset + int64(r.OffsetDelta), Time: b.FirstTimestamp + r.TimestampDelta64,
				Value: string(r.Value), Key: string(r.Key), Tombstone: r.Value == nil,
			})
		}
		if count != b.NumRecords {
			return nil, fmt.Errorf("the batch at offset %d has %d records and claims %d", b.FirstOffset, count, b.NumRecords)
		}
	}
	return records, nil
}
