package raftlog

import (
	"bytes"
	"errors"
	"maps"
	"reflect"
	"testing"

	"github.com/hashicorp/raft"

	"shadowlog/internal/buffer"
	"shadowlog/internal/codec"
	"shadowlog/internal/golden"
	"shadowlog/internal/vfs"
	"shadowlog/internal/vfs/memfs"
)

func FuzzDecode(f *testing.F) {
	for _, raw := range samples() {
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		raw = golden.Reseal(raw)
		if values, err := decodeStable(raw); err == nil {
			if again, err := decodeStable(encodeStable(values)); err != nil || !maps.EqualFunc(values, again, bytes.Equal) {
				t.Fatalf("a vote changed in a round trip: %v", err)
			}
		}
		if meta, state, err := decodeSnapshot(raw); err == nil {
			if again, same, err := decodeSnapshot(encodeSnapshot(meta, state)); err != nil || !reflect.DeepEqual(meta, again) || !bytes.Equal(state, same) {
				t.Fatalf("a snapshot changed in a round trip: %v", err)
			}
		}
		if h, err := decodeFileHeader(raw); err == nil {
			if again, err := decodeFileHeader(h.encode()); err != nil || !reflect.DeepEqual(h, again) {
				t.Fatalf("a header changed in a round trip: %v", err)
			}
		}
		if found, err := decodeFrame(raw); err == nil {
			if again, err := decodeFrame(found.encode()); err != nil || !reflect.DeepEqual(found, again) {
				t.Fatalf("a frame changed in a round trip: %v", err)
			}
		}
	})
}

const (
	sketchSize = 8 * buffer.Align
	// A sketch is a log file's envelopes with this between them, so that mutations are not spent on padding.
	nextBlock = "\n--\n"
)

func sketch(parts ...[]byte) []byte { return bytes.Join(parts, []byte(nextBlock)) }

// expand lays a sketch out in blocks, with sound checksums. Entries are zeros, and one whose crc is odd stays torn.
func expand(sketch []byte) []byte {
	file, at := make([]byte, sketchSize), int64(0)
	for part := range bytes.SplitSeq(sketch, []byte(nextBlock)) {
		if at >= sketchSize {
			break
		}
		part = golden.Reseal(part)
		size := int64(len(part))
		if f, err := decodeFrame(part); err == nil {
			for i, e := range f.entries {
				if e.crc%2 == 0 && e.size < sketchSize {
					f.entries[i].crc = codec.Checksum(make([]byte, e.size))
				}
			}
			part = f.encode()
			size = f.place(int64(len(part)))
		}
		copy(file[at:], part)
		at += buffer.RoundUp(max(size, 1))
	}
	return file
}

// contents reads every entry. One that is damaged has only its index.
func contents(t *testing.T, l *Log) (entries []raft.Log) {
	first, last := l.Bounds()
	if first > last || (first == 0) != (len(l.index.entries) == 0) {
		t.Fatalf("%d entries go from %d to %d", len(l.index.entries), first, last)
	}
	for i := first; i != 0 && i <= last; i++ {
		if e, _ := l.Describe(i); e.Size > sketchSize {
			t.Fatalf("entry %d would take %d bytes to read", i, e.Size)
		}
		e := raft.Log{Index: i}
		if err := l.GetLog(i, &e); err != nil && !errors.Is(err, codec.ErrDamaged) {
			t.Fatalf("entry %d: %v", i, err)
		}
		entries = append(entries, e)
	}
	return entries
}

// FuzzRecovery opens a log of two files. It must be refused, or else take an entry and keep all that it has.
func FuzzRecovery(f *testing.F) {
	one, two, zeros := fileID{1, 98}, fileID{2, 99}, codec.Checksum(make([]byte, 20))
	entries := []location{{term: 1, size: 20}, {term: 1, kind: raft.LogNoop}}
	written := frame{one, 1, entries}.encode()
	at := int64(buffer.Align + len(written))
	older := sketch(fileHeader{id: one, size: sketchSize}.encode(), written)
	header := fileHeader{two, sketchSize, 1, 3, []location{{term: 1, off: at, size: 20, crc: zeros}, {term: 1, off: at + 20}}}.encode()
	appended, torn, vouch := frame{two, 3, entries}.encode(), frame{two, 5, []location{{term: 2, size: 5000, crc: 1}}}.encode(), frame{two, keepAll, nil}.encode()
	f.Add(older, []byte{})
	f.Add(older, sketch(header, appended, frame{two, 2, nil}.encode(), frame{two, 2, entries}.encode(), vouch))
	f.Add(older, sketch(header, appended, torn))
	f.Add(older, sketch(header, appended, torn, vouch))
	f.Add([]byte{}, sketch(header, appended, written, nil, nil, nil, nil, frame{two, continued, nil}.encode()))
	// Sound checksums around numbers that no writer gives.
	for _, h := range []fileHeader{
		{two, sketchSize, 1, 2, []location{{off: -buffer.Align, size: 1}}}, {two, sketchSize, 1, 2, []location{{off: at, size: 1 << 31}}},
		{two, sketchSize, 1, 2, []location{{off: sketchSize, size: 1}}}, {two, sketchSize, 0, 1, []location{{off: at}}},
		{id: two, size: sketchSize - 1},
	} {
		f.Add(older, h.encode())
	}
	f.Add(fileHeader{id: one, size: buffer.Align}.encode(), header)
	f.Add(fileHeader{id: one, size: 3*buffer.Align - 1}.encode(), header)
	for _, index := range []uint64{0, continued - 1, keepAll} {
		f.Add(sketch(fileHeader{id: one, size: sketchSize}.encode(), frame{one, index, entries}.encode()), []byte{})
	}
	f.Add(sketch(fileHeader{id: one, size: 2 * buffer.Align}.encode(), written), []byte{})
	f.Fuzz(func(t *testing.T, older, newer []byte) {
		opts := Options{FS: memfs.New(), Dir: "/", FileSize: sketchSize}
		for i, sketch := range [][]byte{older, newer} {
			if len(sketch) == 0 {
				continue
			}
			if err := vfs.ReplaceFile(opts.FS, (&Log{opts: opts}).path(uint64(i+1), logSuffix), expand(sketch)); err != nil {
				t.Fatal(err)
			}
		}
		l, err := Open(opts)
		if errors.Is(err, codec.ErrDamaged) || errors.Is(err, codec.ErrNewer) {
			return
		} else if err != nil {
			t.Fatal(err)
		}
		want := contents(t, l)
		_, last := l.Bounds()
		if last >= maxIndex {
			return
		}
		want = append(want, *entry(last+1, 9, 10))
		if err := errors.Join(l.StoreLog(&want[len(want)-1]), l.Close()); err != nil {
			t.Fatal(err)
		}
		l = mustOpen(t, opts)
		if got := contents(t, l); !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v; want %+v", got, want)
		}
	})
}
