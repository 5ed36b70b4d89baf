package raftlog

import (
	"bytes"
	"fmt"
	"sort"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"shadowlog/internal/buffer"
	"shadowlog/internal/codec"
	"shadowlog/internal/hot"
	"shadowlog/internal/vfs"
)

const (
	// Parts this close are read together, since a second read costs more than the bytes between them.
	maxJoinGap = 32 << 10
	maxJoined  = 2 << 20
)

// recent holds the buffers that the newest frames were written from.
type recent struct {
	frames []*recentFrame
	bytes  int64
}

type recentFrame struct {
	file uint64
	off  int64
	buf  *buffer.Buffer
	refs atomic.Int32
}

func (f *recentFrame) release() {
	if f.refs.Add(-1) == 0 {
		f.buf.Release()
	}
}

func newRecentFrame(file uint64, off int64, buf *buffer.Buffer) *recentFrame {
	f := &recentFrame{file: file, off: off, buf: buf}
	f.refs.Store(1)
	return f
}

// loan takes over one of the frame's references.
func (f *recentFrame) loan(at location) Loan {
	return Loan{Data: f.buf.B[at.off-f.off:][:at.size:at.size], memory: f}
}

func (r *recent) add(f *recentFrame, limit int64) {
	r.frames = append(r.frames, f)
	for r.bytes += int64(cap(f.buf.B)); r.bytes > limit; r.frames = r.frames[1:] {
		r.bytes -= int64(cap(r.frames[0].buf.B))
		r.frames[0].release()
		r.frames[0] = nil
	}
}

// pin returns the frame that holds an entry, if it is still in memory.
func (r *recent) pin(at location) *recentFrame {
	after := sort.Search(len(r.frames), func(i int) bool {
		f := r.frames[i]
		return f.file > at.file || f.file == at.file && f.off >= at.off
	})
	if after == 0 {
		return nil
	}
	f := r.frames[after-1]
	f.refs.Add(1)
	return f
}

// source is where one part's bytes are.
type source struct {
	file   *logFile
	memory *recentFrame
	off    int64
	dst    []byte
}

func (s source) end() int64 { return s.off + int64(len(s.dst)) }

// locate needs mu.
func (l *Log) locate(at location, pos uint32, dst []byte) source {
	return source{l.files[at.file-l.files[0].id.seq], l.recent.pin(at), at.off + int64(pos), dst}
}

// Entry describes an entry without its data.
type Entry struct {
	Term uint64
	Type raft.LogType
	Size int
}

// Describe looks an entry up in memory.
func (l *Log) Describe(i uint64) (Entry, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	at, ok := l.index.get(i)
	return Entry{at.term, at.kind, int(at.size)}, ok
}

// Has reports whether the log holds an entry of this term at this index.
func (l *Log) Has(i, term uint64) bool {
	entry, ok := l.Describe(i)
	return ok && entry.Term == term
}

// Loan is an entry's data. It stays valid, whatever happens to the log, until Release.
type Loan struct {
	Data   []byte
	memory *recentFrame
	disk   *buffer.Buffer
}

// Release may be called once.
func (b Loan) Release() {
	if b.memory != nil {
		b.memory.release()
	}
	b.disk.Release()
}

// Borrow returns an entry's data, with no copy if it is recent. It fails with raft.ErrLogNotFound unless the entry
// at that index is of this term.
func (l *Log) Borrow(i, term uint64) (Loan, error) {
	l.reading.RLock()
	defer l.reading.RUnlock()
	l.mu.RLock()
	at, ok := l.index.get(i)
	if !ok || at.term != term {
		l.mu.RUnlock()
		return Loan{}, raft.ErrLogNotFound
	}
	s := l.locate(at, 0, nil)
	l.mu.RUnlock()
	if s.memory != nil {
		return s.memory.loan(at), nil
	}
	if at.size == 0 {
		return Loan{}, nil
	}
	start := buffer.RoundDown(at.off)
	buf, err := s.file.readBlocks(start, at.off+int64(at.size))
	if err != nil {
		return Loan{}, err
	}
	data := buf.B[at.off-start:][:at.size:at.size]
	if codec.Checksum(data) != at.crc {
		buf.Release()
		return Loan{}, &DamageError{s.file.path, at.off, fmt.Sprintf("entry %d fails its checksum", i)}
	}
	return Loan{Data: data, disk: buf}, nil
}

// GetLog implements raft.LogStore.
func (l *Log) GetLog(i uint64, entry *raft.Log) error {
	found, _ := l.Describe(i)
	loan, err := l.Borrow(i, found.Term)
	if err != nil {
		return err
	}
	defer loan.Release()
	*entry = raft.Log{Index: i, Term: found.Term, Type: found.Type, Data: bytes.Clone(loan.Data)}
	return nil
}

// ReadParts implements hot.Log. An entry's checksum covers all of it, so the caller must verify what it gets.
func (l *Log) ReadParts(parts []hot.Part) error {
	sources := make([]source, len(parts))
	l.reading.RLock()
	defer l.reading.RUnlock()
	if err := l.locateParts(parts, sources); err != nil {
		return err
	}
	return read(sources)
}

func (l *Log) locateParts(parts []hot.Part, sources []source) error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, p := range parts {
		at, ok := l.index.get(p.Index)
		if !ok {
			return fmt.Errorf("entry %d: %w", p.Index, hot.ErrGone)
		}
		if int64(p.Pos)+int64(len(p.Dst)) > int64(at.size) {
			return fmt.Errorf("entry %d has no %d bytes at position %d", p.Index, len(p.Dst), p.Pos)
		}
	}
	for i, p := range parts {
		at, _ := l.index.get(p.Index)
		sources[i] = l.locate(at, p.Pos, p.Dst)
	}
	return nil
}

// read fills sources, which are in log order, and unpins their frames.
func read(sources []source) error {
	onDisk := sources[:0]
	for _, s := range sources {
		if s.memory == nil {
			onDisk = append(onDisk, s)
			continue
		}
		copy(s.dst, s.memory.buf.B[s.off-s.memory.off:])
		s.memory.release()
	}
	for len(onDisk) > 0 {
		first, end, n := onDisk[0], onDisk[0].end(), 1
		for ; n < len(onDisk); n++ {
			s := onDisk[n]
			if s.file != first.file || s.off-end > maxJoinGap || s.end()-first.off > maxJoined {
				break
			}
			end = max(end, s.end())
		}
		start := buffer.RoundDown(first.off)
		buf, err := first.file.readBlocks(start, end)
		if err != nil {
			return err
		}
		for _, s := range onDisk[:n] {
			copy(s.dst, buf.B[s.off-start:])
		}
		buf.Release()
		onDisk = onDisk[n:]
	}
	return nil
}

// readBlocks reads from start, which is aligned, through the block that holds end-1.
func (f *logFile) readBlocks(start, end int64) (*buffer.Buffer, error) {
	buf := buffer.Get(int(buffer.RoundUp(end) - start))
	if err := vfs.ReadFull(f, buf.B, start); err != nil {
		buf.Release()
		return nil, fmt.Errorf("read %s at byte %d: %w", f.path, start, err)
	}
	return buf, nil
}
