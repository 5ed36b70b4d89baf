package raftlog

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"sort"
	"sync"
	"sync/atomic"
	"syscall"

	"shadowlog/internal/buffer"
	"shadowlog/internal/vfs"
)

const (
	logSuffix   = ".log"
	spareSuffix = ".spare"
	// Trims come in bursts, and a recycled file syncs faster than a fresh one, so more than one is kept.
	maxSpares = 2
	// Room for the headers of the frames in flight, and for the archiver's entries between them.
	admitMargin = 16 * buffer.Align
)

// spares are files that wait to become the log's next one.
type spares struct {
	mu    sync.Mutex
	paths []string
	// Files before cleanFrom hold bytes that must leave the disk, so they are not recycled.
	cleanFrom uint64
	// short is set while there is no spare, or the disk is down to its reserve.
	short atomic.Bool
}

func (l *Log) path(n uint64, suffix string) string {
	return filepath.Join(l.opts.Dir, fmt.Sprintf("%016x%s", n, suffix))
}

func randomUint64() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // never fails
	return binary.LittleEndian.Uint64(b[:])
}

// Full reports whether the disk is down to its reserve. Producers must then wait. The spare file is left for the
// entries that archive data and so free the disk.
func (l *Log) Full() bool { return l.spares.short.Load() }

// Admits reports whether producers may have this many bytes on their way to the log. If they would use up the
// spare file, the disk must have room for another.
func (l *Log) Admits(bytes int64) bool {
	// Padding, and files that are left early because a frame does not fit, can waste as much again.
	need := 2*bytes + admitMargin
	return !l.Full() && (need <= l.room.Load() || l.hasFree(need+l.opts.FileSize))
}

func (l *Log) hasFree(bytes int64) bool {
	free, err := l.opts.FS.Free(l.opts.Dir)
	return err == nil && free >= bytes
}

// Prepare makes sure of a spare file, and brings Full up to date. Call it now and then.
func (l *Log) Prepare() {
	l.spares.mu.Lock()
	defer l.spares.mu.Unlock()
	if len(l.spares.paths) == 0 {
		// A failure shows as Full now, and with its cause if the file is ever needed.
		_ = l.addSpare()
	}
	l.spares.short.Store(len(l.spares.paths) == 0 || !l.hasFree(l.opts.Reserve+l.opts.FileSize))
}

// GiveSpare hands over a spare file, as the only space left for a snapshot. It does so only if that snapshot
// could let a trim give a file back.
func (l *Log) GiveSpare() (path string, ok bool) {
	_, trimmable := l.Oldest()
	l.spares.mu.Lock()
	defer l.spares.mu.Unlock()
	if !trimmable || len(l.spares.paths) == 0 {
		return "", false
	}
	path, l.spares.paths = l.spares.paths[0], l.spares.paths[1:]
	l.spares.short.Store(true)
	return path, true
}

func (l *Log) addSpare() error {
	// Allocating would take what space there is before it failed.
	if free, err := l.opts.FS.Free(l.opts.Dir); err != nil {
		return err
	} else if free < l.opts.FileSize {
		return fmt.Errorf("no room for a log file in %s: %w", l.opts.Dir, syscall.ENOSPC)
	}
	path := l.path(randomUint64(), spareSuffix)
	f, err := l.opts.FS.Open(path, vfs.Create)
	if err != nil {
		return err
	}
	if err := errors.Join(f.Allocate(l.opts.FileSize), f.Close()); err != nil {
		_ = l.opts.FS.Remove(path)
		return err
	}
	l.spares.paths = append(l.spares.paths, path)
	return nil
}

// rotate starts a file with room for need bytes of frames.
func (l *Log) rotate(need int64) error {
	defer l.Prepare()
	l.spares.mu.Lock()
	defer l.spares.mu.Unlock()
	if len(l.spares.paths) == 0 {
		if err := l.addSpare(); err != nil {
			return err
		}
	}
	header := l.nextHeader()
	// The size's own varint may lengthen the header, hence the margin.
	header.size = max(l.opts.FileSize, buffer.RoundUp(int64(len(header.encode())+binary.MaxVarintLen64))+need+buffer.Align)
	file, end, err := l.initFile(l.spares.paths[0], header)
	if err != nil {
		return err
	}
	// The header is synced before the file gets its name, so a log file with a bad header is always damage.
	if err = l.opts.FS.Rename(l.spares.paths[0], file.path); err == nil {
		if err = l.opts.FS.SyncDir(l.opts.Dir); err == nil && l.tail != nil {
			err = l.tail.markContinued()
		}
		if vfs.IsFull(err) {
			// Not wrapped, since callers wait a full disk out and this needs recovery.
			err = fmt.Errorf("the disk filled up while the log changed files (%s): free some space and start again", err.Error())
		}
		l.broken = err // after a failure here, neither file is safe to append to
	}
	if err != nil {
		return errors.Join(err, file.Close())
	}
	l.spares.paths = l.spares.paths[1:]
	l.tail, l.end, l.open = file, end, false
	l.room.Store(0) // until the frame is written
	l.mu.Lock()
	defer l.mu.Unlock()
	l.files = append(l.files, file)
	return nil
}

// Expel starts a file that has never held anything, and returns its first index. Once the log is trimmed to there, no
// byte that was appended before is in any of its files.
func (l *Log) Expel() (next uint64, _ error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	if l.broken != nil {
		return 0, l.broken
	}
	l.spares.mu.Lock()
	old := l.spares.paths
	l.spares.paths, l.spares.cleanFrom = nil, l.tail.id.seq+1
	l.spares.mu.Unlock()
	for _, path := range old {
		if err := l.opts.FS.Remove(path); err != nil {
			return 0, err
		}
	}
	_, last := l.Bounds()
	return last + 1, l.rotate(buffer.Align)
}

// markContinued makes the loss of the next file show. Without it, the log would just seem to end here.
func (f *logFile) markContinued() error {
	_, err := writeBlocks(f, frame{id: f.id, index: continued}.encode(), f.lastBlock())
	return err
}

func (l *Log) nextHeader() fileHeader {
	l.mu.RLock()
	defer l.mu.RUnlock()
	h := fileHeader{id: fileID{seq: 1, salt: randomUint64()}, first: l.index.first, next: l.index.next()}
	if l.tail != nil {
		h.id.seq = l.tail.id.seq + 1
		h.previous = l.index.entries[l.index.countBefore(l.tail.id.seq):]
	}
	return h
}

// countBefore is the number of entries in files older than seq.
func (x *index) countBefore(seq uint64) int {
	return sort.Search(len(x.entries), func(i int) bool { return x.entries[i].file >= seq })
}

func (l *Log) initFile(spare string, header fileHeader) (_ *logFile, end int64, err error) {
	f, err := l.opts.FS.Open(spare, vfs.Write|vfs.Direct)
	if err != nil {
		return nil, 0, err
	}
	file := &logFile{File: f, id: header.id, path: l.path(header.id.seq, logSuffix), size: header.size}
	if err = f.Allocate(header.size); err == nil {
		end, err = writeBlocks(f, header.encode(), 0)
	}
	if err != nil {
		return nil, 0, errors.Join(err, f.Close())
	}
	return file, end, nil
}

// Size is the disk space of the log's files, spares aside.
func (l *Log) Size() (size int64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, f := range l.files {
		size += f.size
	}
	return size
}

// Oldest returns the index below which entries would go with the oldest file. The newest file never goes.
func (l *Log) Oldest() (below uint64, ok bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.oldest()
}

func (l *Log) oldest() (below uint64, ok bool) {
	return l.index.first + uint64(l.index.countBefore(l.files[0].id.seq+1)), len(l.files) > 1
}

// Trim removes the oldest file if it holds no entry from keep on, and reports whether it did.
// Only one goroutine may trim, and after an error it must not trim again.
func (l *Log) Trim(keep uint64) (bool, error) {
	l.mu.Lock()
	file := l.files[0]
	below, ok := l.oldest()
	if ok = ok && (below <= keep || below == l.index.first); ok {
		l.index.dropBefore(below)
		l.files = l.files[1:]
	}
	l.mu.Unlock()
	if !ok {
		return false, nil
	}
	l.reading.Lock()
	err := file.Close()
	l.reading.Unlock()
	if err == nil {
		err = l.recycle(file)
	}
	l.Prepare()
	return true, err
}

func (l *Log) recycle(file *logFile) error {
	l.spares.mu.Lock()
	wanted := file.size == l.opts.FileSize && file.id.seq >= l.spares.cleanFrom && (len(l.spares.paths) == 0 || len(l.spares.paths) < maxSpares && !l.Full())
	l.spares.mu.Unlock()
	spare := l.path(randomUint64(), spareSuffix)
	if !wanted || l.opts.FS.Rename(file.path, spare) != nil {
		if err := l.opts.FS.Remove(file.path); err != nil {
			return err
		}
		wanted = false
	}
	// Files must vanish oldest first, and lose their names before their bytes are reused.
	if err := l.opts.FS.SyncDir(l.opts.Dir); err != nil || !wanted {
		return err
	}
	l.spares.mu.Lock()
	defer l.spares.mu.Unlock()
	if file.id.seq < l.spares.cleanFrom {
		return l.opts.FS.Remove(spare) // Expel has run meanwhile
	}
	l.spares.paths = append(l.spares.paths, spare)
	return nil
}
