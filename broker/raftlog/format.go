package raftlog

import (
	"fmt"
	"math"

	"github.com/hashicorp/raft"

	"shadowlog/internal/codec"
)

var (
	fileFormat  = codec.Format{Name: "log file header", Magic: "SLLF", Version: 1}
	frameFormat = codec.Format{Name: "log frame", Magic: "SLFR", Version: 1}
)

// location is an entry without its data.
type location struct {
	term uint64
	file uint64 // sequence number
	off  int64
	size uint32
	crc  uint32
	kind raft.LogType
}

// fileID ties frames to one use of one file. The sequence number tells a recycled file's old frames from new
// ones. The salt stops a record's bytes from posing as a frame.
type fileID struct{ seq, salt uint64 }

// fileHeader opens each file. It indexes the file before, so that a start scans only the newest one.
type fileHeader struct {
	id   fileID
	size int64
	// The whole log held indexes [first, next) when this file was opened.
	first, next uint64
	// previous lists the last entries of that range: those in the file before.
	previous []location
}

// frame is one synced write: this header, the entries' data end to end, and padding to a block.
type frame struct {
	id fileID
	// The frame replaces all entries from this index on. With no entries it is a truncation.
	index   uint64
	entries []location
}

const (
	// keepAll is the index of a frame that changes nothing.
	keepAll = math.MaxUint64
	// continued is the index of the frame in a file's last block, which says that the file is not the newest.
	continued = keepAll - 1
	// maxIndex is the last index at which a frame's entries may start.
	maxIndex = math.MaxInt64
)

func (id fileID) encode(w *codec.Writer) { w.Uint(id.seq); w.Uint(id.salt) }

func decodeFileID(r *codec.Reader) fileID { return fileID{seq: r.Uint(), salt: r.Uint()} }

func (l location) encode(w *codec.Writer) {
	w.Uint(l.term)
	w.Uint(uint64(l.kind))
	w.Uint(uint64(l.size))
	w.Fixed32(l.crc)
}

func decodeLocation(r *codec.Reader) location {
	return location{term: r.Uint(), kind: raft.LogType(r.Uint()), size: r.Uint32(), crc: r.Fixed32()}
}

func (h fileHeader) encode() []byte {
	return fileFormat.Encode(func(w *codec.Writer) {
		h.id.encode(w)
		w.Int(h.size)
		w.Uint(h.first)
		w.Uint(h.next)
		codec.WriteList(w, h.previous, func(l location, w *codec.Writer) { l.encode(w); w.Int(l.off) })
	})
}

func decodeFileHeader(raw []byte) (h fileHeader, err error) {
	err = fileFormat.DecodePrefix(raw, func(r *codec.Reader) {
		h = fileHeader{id: decodeFileID(r), size: r.Int(), first: r.Uint(), next: r.Uint()}
		h.previous = codec.ReadList(r, func(r *codec.Reader) location {
			l := decodeLocation(r)
			l.file, l.off = h.id.seq-1, r.Int()
			return l
		})
		r.Require(h.first <= h.next && uint64(len(h.previous)) <= h.next-h.first)
	})
	return h, err
}

func (f frame) encode() []byte {
	return frameFormat.Encode(func(w *codec.Writer) {
		f.id.encode(w)
		w.Uint(f.index)
		codec.WriteList(w, f.entries, location.encode)
	})
}

func decodeFrame(raw []byte) (f frame, err error) {
	err = frameFormat.DecodePrefix(raw, func(r *codec.Reader) {
		f = frame{id: decodeFileID(r), index: r.Uint(), entries: codec.ReadList(r, decodeLocation)}
	})
	return f, err
}

// place sets where each entry lies, given where the first one's data starts, and returns the end of the last.
func (f frame) place(off int64) int64 {
	for i := range f.entries {
		f.entries[i].file, f.entries[i].off = f.id.seq, off
		off += int64(f.entries[i].size)
	}
	return off
}

// DamageError says where synced data has changed on the disk.
type DamageError struct {
	Path   string
	Offset int64
	Detail string
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("%s is damaged at byte %d: %s", e.Path, e.Offset, e.Detail)
}

// Unwrap makes the error a codec.ErrDamaged.
func (e *DamageError) Unwrap() error { return codec.ErrDamaged }
