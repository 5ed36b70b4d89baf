package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/batch/batchtest"
)

var keyed = []batchtest.Record{
	{Offset: 100, Time: 50, Key: "a", Value: strings.Repeat("a", 3*windowSize)},
	{Offset: 101, Time: 90, Key: strings.Repeat("long key ", windowSize/2), Value: "b"},
	{Offset: 102, Time: NoTime, Value: "no key"},
	{Offset: 103, Time: 70, Key: "d", Tombstone: true},
	{Offset: 104, Time: 10, Tombstone: true},
}

func stamped(records []batchtest.Record, edits ...edit) Batch {
	b := Batch(batchtest.Build(records, append(edits, batchtest.Producer(9, 2, 40))...))
	b.Stamp(100, 7)
	return b
}

func only(offsets ...int64) func(Record) bool {
	return func(r Record) bool { return slices.Contains(offsets, r.Offset) }
}

// consumed is what franz-go's consumer makes of a batch.
func consumed(t *testing.T, b Batch) (records []batchtest.Record) {
	t.Helper()
	part := &kmsg.FetchResponseTopicPartition{RecordBatches: b}
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{}, part, kgo.DefaultDecompressor(), nil)
	if fetched.Err != nil || next != b.EndOffset() {
		t.Fatalf("the consumer goes on at offset %d, not %d: %v", next, b.EndOffset(), fetched.Err)
	}
	for _, r := range fetched.Records {
		records = append(records, batchtest.Record{Offset: r.Offset, Time: r.Timestamp.UnixMilli(), Key: string(r.Key), Value: string(r.Value), Tombstone: r.Value == nil})
	}
	return records
}

func visited(b Batch) (records []Record, _ error) {
	err := b.Each(func(r Record) bool {
		r.Key = bytes.Clone(r.Key)
		records = append(records, r)
		return true
	})
	return records, err
}

func filter(t *testing.T, b Batch, keep func(Record) bool, horizon int64) Batch {
	t.Helper()
	const before = "what dst held"
	out, kept, err := b.Filter([]byte(before), keep, horizon)
	made, intact := bytes.CutPrefix(out, []byte(before))
	if err != nil || !intact {
		t.Fatalf("got %v, and dst is intact: %v", err, intact)
	}
	got := Batch(made)
	if got.Verify() != nil || got.Count() != kept || got.BaseOffset() != b.BaseOffset() || got.Span() != b.Span() ||
		got.LeaderEpoch() != b.LeaderEpoch() || !bytes.Equal(got[atProducerID:atCount], b[atProducerID:atCount]) {
		t.Fatalf("header %x became %x with %d records: %v", b[:HeaderSize], made[:HeaderSize], kept, got.Verify())
	}
	return got
}

func TestEachGivesKeysAndTombstones(t *testing.T) {
	for name, compress := range codecs {
		got, err := visited(stamped(keyed, compress))
		if err != nil || len(got) != len(keyed) {
			t.Fatalf("%s: got %d records, %v", name, len(got), err)
		}
		for i, want := range keyed {
			if r := got[i]; r.Offset != want.Offset || r.Time != want.Time || string(r.Key) != want.Key ||
				(r.Key == nil) != (want.Key == "") || r.Tombstone != want.Tombstone {
				t.Errorf("%s: record %d is %.40v", name, i, r)
			}
		}
	}
}

func TestAdmitTellsOfNullKeysAndSkipsMissingTimes(t *testing.T) {
	for want, records := range map[Summary][]batchtest.Record{
		{Min: 50, Max: 90}:                keyed[:2],
		{Min: 10, Max: 70, NullKey: true}: keyed[3:],
		{Min: 50, Max: 90, NullKey: true}: keyed[:3],
	} {
		if got, err := Batch(batchtest.Build(records)).Admit(); got != want || err != nil {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

func TestConsumerReadsEverySubsetInEveryCodec(t *testing.T) {
	for name, compress := range codecs {
		b := stamped(keyed, compress)
		for subset := 1; subset < 1<<len(keyed); subset++ {
			var want []batchtest.Record
			maxTime, horizon := int64(NoTime), int64(subset%3/2)<<40
			for i, r := range keyed {
				if subset>>i&1 == 1 {
					want, maxTime = append(want, r), max(maxTime, r.Time)
				}
			}
			got := filter(t, b, func(r Record) bool { return subset>>(r.Offset-100)&1 == 1 }, horizon)
			unpacked, err := batchtest.Unpack(got)
			if !slices.Equal(consumed(t, got), want) || !slices.Equal(unpacked, want) || got.MaxTime() != maxTime || got.Codec() != b.Codec() {
				t.Fatalf("%s, subset %05b: max time %d, codec %d, records %.20v, %v", name, subset, got.MaxTime(), got.Codec(), unpacked, err)
			}
		}
	}
}

func TestRecordsAreCompressedAsJavaDoesIt(t *testing.T) {
	for name, want := range map[string]string{
		"snappy": "\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01",
		"lz4":    "\x04\x22\x4d\x18\x60\x40\x82", // independent blocks of 64 KiB, with no optional field
	} {
		if got := filter(t, stamped(keyed, codecs[name]), only(100), 0); !bytes.HasPrefix(got[HeaderSize:], []byte(want)) {
			t.Errorf("%s starts with %.16x", name, got[HeaderSize:])
		}
	}
}

func TestHorizonIsSetOnceAndOnlyForAKeyedTombstone(t *testing.T) {
	b := stamped(keyed, codecs["gzip"])
	all := func(Record) bool { return true }
	if !bytes.Equal(filter(t, b, all, 0), b) {
		t.Error("the bytes changed with nothing to change")
	}
	if _, set := filter(t, b, only(100, 104), 5000).DeleteHorizon(); set {
		t.Error("a tombstone with no key got a horizon")
	}
	first := filter(t, b, all, 5000)
	again := filter(t, first, only(103), 9000)
	if horizon, set := again.DeleteHorizon(); horizon != 5000 || !set || !slices.Equal(consumed(t, again), keyed[3:4]) {
		t.Errorf("got horizon %d, %v", horizon, set)
	}
	if !bytes.Equal(filter(t, first, all, 9000), first) {
		t.Error("a later horizon changed the bytes")
	}
}

func TestBatchWithNoRecordLeftIsABareHeader(t *testing.T) {
	for name, compress := range codecs {
		empty := filter(t, filter(t, stamped(keyed, compress), only(103), 5000), only(), 5000)
		records, err := visited(empty)
		_, _, found, findErr := empty.FindTime(NoTime)
		if _, set := empty.DeleteHorizon(); len(empty) != HeaderSize || empty.Codec() != None || set || empty.MaxTime() != NoTime ||
			records != nil || found || errors.Join(err, findErr) != nil || consumed(t, empty) != nil {
			t.Errorf("%s: got %x, %v, %v", name, empty, err, findErr)
		}
		if !bytes.Equal(filter(t, empty, only(), 5000), empty) {
			t.Errorf("%s: an empty batch changed", name)
		}
	}
}

func TestLogAppendTimeSurvivesAndIsFoundPastAGap(t *testing.T) {
	b := stamped(keyed, codecs["zstd"])
	b.SetLogAppendTime(777)
	got := filter(t, b, func(r Record) bool { return r.Time == 777 && r.Offset == 103 }, 5000)
	if offset, time, found, err := got.FindTime(700); offset != 103 || time != 777 || !found || err != nil || consumed(t, got)[0].Time != 777 {
		t.Fatalf("got offset %d at %d, %v, %v", offset, time, found, err)
	}
}

func TestHeadersAndEmptyFieldsSurvive(t *testing.T) {
	withHeaders := func(b *kmsg.RecordBatch) {
		r := kmsg.Record{OffsetDelta: 1, Key: []byte{}, Value: []byte{}, Headers: []kmsg.Header{{Key: "h", Value: []byte("v")}, {Key: "null"}}}
		body := r.AppendTo(nil)[1:]
		b.Records = append(binary.AppendVarint(b.Records, int64(len(body))), body...)
		b.NumRecords, b.LastOffsetDelta = 2, 1
	}
	want := Whole{Record{Offset: 101, Time: 50, Key: []byte{}}, []byte{}, []Header{{[]byte("h"), []byte("v")}, {Key: []byte("null")}}, 0}
	for name, compress := range codecs {
		matches := 0
		err := filter(t, stamped(keyed[:1], withHeaders, compress), only(101), 0).EachWhole(func(w Whole) bool {
			if reflect.DeepEqual(w, want) {
				matches++
			}
			return true
		})
		if matches != 1 || err != nil {
			t.Errorf("%s: %d records match, %v", name, matches, err)
		}
	}
}

func TestBatchThatWouldOutgrowTheLimitStaysAsItIs(t *testing.T) {
	// The repeats are too far apart for the window that Filter compresses with.
	noise := make([]byte, 2*zstdWriteWindow)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	b := stamped(batchtest.Values(1, slices.Repeat([]string{string(noise)}, MaxSize/len(noise)+2)...), codecs["zstd"])
	if len(b) > MaxSize {
		t.Fatalf("the batch has %d bytes to begin with", len(b))
	}
	if got := filter(t, b, func(r Record) bool { return r.Offset != 100 }, 0); !bytes.Equal(got, b) {
		t.Fatalf("got %d bytes", len(got))
	}
}

func TestFilterAllocatesNothingForEachRecord(t *testing.T) {
	records := make([]batchtest.Record, 20_000)
	for i := range records {
		records[i] = batchtest.Record{Key: fmt.Sprint(i), Value: "value"}
	}
	for name, compress := range codecs {
		b, dst := stamped(records, compress), make([]byte, 0, 1<<20)
		// The race detector makes pools forget, and a codec then has to be built again.
		if n := testing.AllocsPerRun(3, func() { _, _, _ = b.Filter(dst, func(r Record) bool { return r.Offset%2 == 0 }, 0) }); n > 200 {
			t.Errorf("%s: %v allocations", name, n)
		}
	}
}

func FuzzFilter(f *testing.F) {
	small := []batchtest.Record{{Time: 5, Key: "k", Value: "one"}, {Time: 9, Key: "k", Tombstone: true}, {Time: 7, Value: "three"}}
	for _, compress := range codecs {
		f.Add(batchtest.Build(small, compress), uint8(6), int64(1<<40))
	}
	f.Fuzz(func(t *testing.T, raw []byte, mask uint8, horizon int64) {
		b := Batch(batchtest.Reseal(bytes.Clone(raw)))
		if b.Verify() != nil {
			return
		}
		keep := func(r Record) bool { return mask>>(r.Offset&7)&1 == 1 }
		want, err := visited(b)
		if err != nil {
			if out, _, err := b.Filter(nil, keep, horizon); err == nil || out != nil {
				t.Fatalf("a batch that Each refuses gave %d bytes", len(out))
			}
			_ = b.EachWhole(func(Whole) bool { return true })
			return
		}
		if b.Count() < 0 || b.has(logAppendTimeFlag) && b.MaxTime() < NoTime {
			return // Admit lets neither through
		}
		made := filter(t, b, keep, horizon)
		got, err := visited(made)
		same := func(a, b Record) bool { return reflect.DeepEqual(a, b) }
		if want = slices.DeleteFunc(want, func(r Record) bool { return !keep(r) }); err != nil || !slices.EqualFunc(got, want, same) {
			t.Fatalf("got %v, %v; want %v", got, err, want)
		}
		if err := made.EachWhole(func(w Whole) bool { ok := same(w.Record, got[0]); got = got[1:]; return ok }); err != nil || len(got) > 0 {
			t.Fatalf("EachWhole differs from Each, with %d records left: %v", len(got), err)
		}
	})
}
