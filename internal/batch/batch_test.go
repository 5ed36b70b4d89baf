package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/batch/batchtest"
)

type edit = func(*kmsg.RecordBatch)

func streamed(c Codec, open func(io.Writer) io.WriteCloser) edit {
	return func(b *kmsg.RecordBatch) {
		var out bytes.Buffer
		w := open(&out)
		_, _ = w.Write(b.Records)
		_ = w.Close()
		b.Attributes, b.Records = int16(c), out.Bytes()
	}
}

func zstdWriter(w io.Writer) io.WriteCloser { z, _ := zstd.NewWriter(w); return z }

var codecs = map[string]edit{
	"none":   func(*kmsg.RecordBatch) {},
	"gzip":   streamed(Gzip, func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) }),
	"lz4":    streamed(LZ4, func(w io.Writer) io.WriteCloser { return lz4.NewWriter(w) }),
	"zstd":   streamed(Zstd, zstdWriter),
	"snappy": func(b *kmsg.RecordBatch) { b.Attributes, b.Records = int16(Snappy), snappy.Encode(nil, b.Records) },
	"xerial": func(b *kmsg.RecordBatch) { b.Attributes, b.Records = int16(Snappy), xerial.Encode(nil, b.Records) },
}

var outOfOrder = []batchtest.Record{
	{Time: 50, Value: strings.Repeat("a", 3*windowSize)}, {Time: 10}, {Time: 90, Value: "c"}, {Time: 70, Value: "d"},
}

func TestEveryCodecIsReadToTheLastRecord(t *testing.T) {
	for name, compress := range codecs {
		t.Run(name, func(t *testing.T) {
			b := Batch(batchtest.Build(outOfOrder, compress))
			if times, err := b.Admit(); err != nil || times != (Summary{Min: 10, Max: 90, NullKey: true}) {
				t.Fatalf("got %v, %v", times, err)
			}
			b.Stamp(100, 7)
			if offset, time, found, err := b.FindTime(60); offset != 102 || time != 90 || !found || err != nil {
				t.Fatalf("got offset %d at %d, %v, %v", offset, time, found, err)
			}
			cutShort := func(b *kmsg.RecordBatch) { b.Records = b.Records[:len(b.Records)-2] }
			extra := func(b *kmsg.RecordBatch) { b.Records = append(b.Records, 0) }
			for i, edits := range [][]edit{{cutShort, compress}, {compress, cutShort}, {extra, compress}} {
				if _, err := Batch(batchtest.Build(outOfOrder, edits...)).Admit(); !errors.Is(err, ErrInvalid) {
					t.Errorf("damage %d: got %v", i, err)
				}
			}
		})
	}
}

func TestBadBatchesAreRefused(t *testing.T) {
	build := func(e edit) []byte { return batchtest.Build(batchtest.Values(1, "a", "b"), e) }
	good := build(codecs["none"])
	flipped := bytes.Clone(good)
	flipped[len(flipped)-2] ^= 1
	for name, c := range map[string]struct {
		raw  []byte
		want error
	}{
		"empty":          {nil, ErrCorrupt},
		"cut":            {good[:len(good)-1], ErrCorrupt},
		"flipped bit":    {flipped, ErrCorrupt},
		"two batches":    {slices.Concat(good, good), ErrInvalid},
		"old magic":      {build(func(b *kmsg.RecordBatch) { b.Magic = 1 }), ErrInvalid},
		"base offset":    {build(func(b *kmsg.RecordBatch) { b.FirstOffset = 5 }), ErrInvalid},
		"control":        {build(func(b *kmsg.RecordBatch) { b.Attributes = controlFlag }), ErrInvalid},
		"unknown codec":  {build(func(b *kmsg.RecordBatch) { b.Attributes = 5 }), ErrInvalid},
		"no records":     {build(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta, b.Records = 0, -1, nil }), ErrInvalid},
		"count too high": {build(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 1<<30, 1<<30-1 }), ErrInvalid},
		"count too low":  {build(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 1, 0 }), ErrInvalid},
		"wrong span":     {build(func(b *kmsg.RecordBatch) { b.LastOffsetDelta = 9 }), ErrInvalid},
		"offset delta":   {build(func(b *kmsg.RecordBatch) { b.Records[3] = 2 }), ErrInvalid},
		"no sequence":    {build(batchtest.Producer(1, 0, -1)), ErrInvalid},
	} {
		if _, err := Batch(c.raw).Admit(); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestCompressionBombIsRefused(t *testing.T) {
	var bomb bytes.Buffer
	w := zstdWriter(&bomb)
	// One record whose key claims to be a GiB long.
	_, _ = w.Write(binary.AppendVarint(append(binary.AppendVarint(nil, 1<<30), 0, 0, 0), 1<<30))
	zeros := make([]byte, 1<<20)
	for range MaxDecompressed>>20 + 1 {
		_, _ = w.Write(zeros)
	}
	_ = w.Close()
	raw := batchtest.Build(batchtest.Values(1, ""), func(b *kmsg.RecordBatch) { b.Attributes, b.Records = int16(Zstd), bomb.Bytes() })
	if _, err := Batch(raw).Admit(); !errors.Is(err, ErrTooLarge) {
		t.Fatal(err)
	}
}

func TestWrongMaxTimeIsCorrected(t *testing.T) {
	b := Batch(batchtest.Build(outOfOrder, func(b *kmsg.RecordBatch) { b.MaxTimestamp = -1 }))
	if _, err := b.Admit(); err != nil || b.MaxTime() != 90 || b.Verify() != nil {
		t.Fatalf("max time %d, errors %v and %v", b.MaxTime(), err, b.Verify())
	}
}

func TestSequenceWrapsToZero(t *testing.T) {
	if got := AddSequence(math.MaxInt32-1, 3); got != 1 {
		t.Fatal(got)
	}
}

func TestAdmitAllocatesNothing(t *testing.T) {
	b := Batch(batchtest.Build(outOfOrder))
	if n := testing.AllocsPerRun(10, func() { _, _ = b.Admit() }); n != 0 {
		t.Fatalf("%v allocations", n)
	}
}

func FuzzAdmit(f *testing.F) {
	for _, compress := range codecs {
		f.Add(batchtest.Build(batchtest.Values(5, "one", "two"), compress))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		b := Batch(batchtest.Reseal(bytes.Clone(raw)))
		times, err := b.Admit()
		if err != nil {
			return
		}
		// A mutation seldom survives a codec's own checksum, so odd records get into compressed batches this way.
		to := Compression{Codec(len(raw) % int(Zstd+1)), 1}
		if other, err := b.Recompress(make([]byte, 1024+2*len(b)), to); err == nil {
			if again, err := other.Admit(); err != nil || again != times {
				t.Fatalf("with codec %d, %+v became %+v, %v", to.Codec, times, again, err)
			}
		} else if !errors.Is(err, ErrTooLarge) {
			t.Fatal(err)
		}
		if times.Max == NoTime {
			return
		}
		if _, time, found, err := b.FindTime(times.Max); !found || time != times.Max || err != nil || b.Verify() != nil {
			t.Fatalf("an admitted batch does not yield its largest time: %d, %v, %v", time, found, err)
		}
	})
}
