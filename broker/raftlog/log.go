// Package raftlog keeps one Raft group's state on disk: its log, its term and vote, and its snapshot.
//
// The log is a row of preallocated files, written with direct I/O. Each append is one frame and one sync, and
// starts on a fresh block, so a block that holds acknowledged data is never written again. A frame is written
// only after the one before it is synced. That is how recovery tells a torn tail from damage.
//
// The package starts no goroutine. Appends, reads and trims may run at the same time.
package raftlog

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"shadowlog/internal/buffer"
	"shadowlog/internal/codec"
	"shadowlog/internal/vfs"
)

// Options configure a Log.
type Options struct {
	FS  vfs.FS
	Dir string
	// FileSize is the size of each file. One grows past it only for a frame that would not fit.
	FileSize int64
	// Memory is how many bytes of the newest frames stay in memory.
	Memory int64
	// Reserve is the free disk space, beyond one more file, below which the log is Full.
	Reserve int64
}

// Log implements raft.LogStore.
type Log struct {
	opts   Options
	spares spares

	// writing admits one writer, and guards the fields up to mu.
	writing sync.Mutex
	tail    *logFile
	end     int64 // of the last frame in tail
	open    bool  // whether that frame changed the log, with no later frame to vouch for it
	broken  error

	mu     sync.RWMutex
	files  []*logFile // consecutive, oldest first
	index  index
	recent recent

	// reading is held during file reads, so that a trim can wait until no read can see a recycled file.
	reading sync.RWMutex
	// written counts the bytes appended, and room those left in the tail, or fewer.
	written, room atomic.Int64
}

type logFile struct {
	vfs.File
	id   fileID
	path string
	size int64
}

// index locates the entries [first, next).
type index struct {
	first   uint64
	entries []location
}

func (x *index) next() uint64 { return x.first + uint64(len(x.entries)) }

func (x *index) get(i uint64) (location, bool) {
	if i < x.first || i >= x.next() {
		return location{}, false
	}
	return x.entries[i-x.first], true
}

// replace drops the entries from i on, and appends others there. It reports false if that would leave a gap.
func (x *index) replace(i uint64, entries []location) bool {
	if i < x.next() {
		x.entries = x.entries[:max(i, x.first)-x.first]
	}
	if len(entries) == 0 {
		return true
	}
	if len(x.entries) == 0 {
		x.first = i
	}
	if i != x.next() {
		return false
	}
	x.entries = append(x.entries, entries...)
	return true
}

func (x *index) dropBefore(i uint64) {
	if i > x.first {
		x.entries, x.first = x.entries[min(i, x.next())-x.first:], i
	}
}

func (x *index) bounds() (first, last uint64) {
	if len(x.entries) == 0 {
		return 0, 0
	}
	return x.first, x.next() - 1
}

// Bounds returns the first and last index, or zeros for an empty log.
func (l *Log) Bounds() (first, last uint64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.index.bounds()
}

// FirstIndex implements raft.LogStore.
func (l *Log) FirstIndex() (uint64, error) { first, _ := l.Bounds(); return first, nil }

// LastIndex implements raft.LogStore.
func (l *Log) LastIndex() (uint64, error) { _, last := l.Bounds(); return last, nil }

// StoreLog implements raft.LogStore.
func (l *Log) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

// StoreLogs appends entries with one write and one sync. After a crash either all of them are there, or none.
func (l *Log) StoreLogs(entries []*raft.Log) error { return l.Append(entries, nil) }

// Lender gives the data of the ith entry of an append.
type Lender func(i int) Loan

// Append is StoreLogs. Unless it is nil, framed is called just before the write, and may borrow the entries.
func (l *Log) Append(entries []*raft.Log, framed func(Lender)) error {
	if len(entries) == 0 {
		return nil
	}
	l.writing.Lock()
	defer l.writing.Unlock()
	f := frame{index: entries[0].Index, entries: make([]location, len(entries))}
	if _, last := l.Bounds(); last != 0 && f.index != last+1 {
		return fmt.Errorf("entry %d does not follow entry %d in %s", f.index, last, l.opts.Dir)
	}
	for i, e := range entries {
		f.entries[i] = location{term: e.Term, kind: e.Type, size: uint32(len(e.Data))}
	}
	return l.write(f, entries, framed)
}

// DeleteRange implements raft.LogStore for ranges that reach the end of the log. Trim removes its start.
func (l *Log) DeleteRange(from, to uint64) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	if _, last := l.Bounds(); to < last {
		return fmt.Errorf("entries %d to %d are not the end of %s", from, to, l.opts.Dir)
	}
	return l.write(frame{index: from}, nil, nil)
}

// Anchor empties the log, and starts it again with a blank entry that stands for the last one in a snapshot.
// A crash in between leaves it empty.
func (l *Log) Anchor(index, term uint64) error {
	if _, last := l.Bounds(); last != 0 {
		if err := l.DeleteRange(0, last); err != nil {
			return err
		}
	}
	return l.StoreLog(&raft.Log{Index: index, Term: term, Type: raft.LogNoop})
}

// maxFrameHeader bounds the encoded size of a frame's header.
func maxFrameHeader(entries int) int64 { return int64(64 + 32*entries) }

func (l *Log) write(f frame, entries []*raft.Log, framed func(Lender)) error {
	if l.broken != nil {
		return l.broken
	}
	need := buffer.RoundUp(f.place(maxFrameHeader(len(entries))))
	if f.index != keepAll {
		need += buffer.Align // for the frame that vouches for this one
	}
	if l.end+need > l.tail.lastBlock() {
		if err := l.rotate(need); err != nil {
			return err
		}
	}
	f.id = l.tail.id
	built := newRecentFrame(f.id.seq, l.end, f.build(l.end, entries))
	size := int64(len(built.buf.B))
	if framed != nil {
		framed(func(i int) Loan { built.refs.Add(1); return built.loan(f.entries[i]) })
	}
	if err := writeSynced(l.tail, built.buf.B, l.end); err != nil {
		built.release()
		// A full disk can be tried again: the next frame starts at the same block, and is written whole.
		if !vfs.IsFull(err) {
			l.broken = err
		}
		return err
	}
	l.mu.Lock()
	l.index.replace(f.index, f.entries)
	l.recent.add(built, l.opts.Memory)
	l.mu.Unlock()
	l.end += size
	l.open = f.index != keepAll
	l.written.Add(size)
	l.room.Store(l.tail.lastBlock() - l.end)
	return nil
}

// Data is summed right after it is copied, a piece at a time, so that it comes from memory only once.
const copyStep = 64 << 10

// build lays the frame out for a place in its file, and sets its entries' positions and checksums.
func (f frame) build(off int64, entries []*raft.Log) *buffer.Buffer {
	n := len(f.encode()) // checksums have a fixed width
	buf := buffer.Get(int(buffer.RoundUp(f.place(off+int64(n))) - off))
	for i, e := range entries {
		for piece := range slices.Chunk(e.Data, copyStep) {
			n += copy(buf.B[n:], piece)
			f.entries[i].crc = codec.SeededChecksum(f.entries[i].crc, piece)
		}
	}
	copy(buf.B, f.encode())
	clear(buf.B[n:])
	return buf
}

func writeSynced(f vfs.File, data []byte, off int64) error {
	if _, err := f.WriteAt(data, off); err != nil {
		return err
	}
	return f.Sync()
}

// writeBlocks pads data to whole blocks, and returns their size.
func writeBlocks(f vfs.File, data []byte, off int64) (int64, error) {
	buf := buffer.Get(buffer.RoundUp(len(data)))
	defer buf.Release()
	clear(buf.B[copy(buf.B, data):])
	return int64(len(buf.B)), writeSynced(f, buf.B, off)
}

func (f *logFile) lastBlock() int64 { return f.size - buffer.Align }

// Written is the number of bytes appended since Open.
func (l *Log) Written() int64 { return l.written.Load() }

// IsDirect reports whether writes bypass the page cache.
func (l *Log) IsDirect() bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.files[0].IsDirect()
}

// Vouch ends the log with an empty frame, so that later damage to the last real one cannot pass for a torn tail.
// It does nothing if there is one already.
func (l *Log) Vouch() error {
	l.writing.Lock()
	defer l.writing.Unlock()
	return l.vouch()
}

func (l *Log) vouch() error {
	if !l.open || l.broken != nil {
		return nil
	}
	return l.write(frame{index: keepAll}, nil, nil)
}

// Close vouches for the log and closes its files.
func (l *Log) Close() error {
	l.writing.Lock()
	defer l.writing.Unlock()
	err := l.vouch()
	l.broken = errors.New("the log is closed")
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, f := range l.files {
		err = errors.Join(err, f.Close())
	}
	return err
}
