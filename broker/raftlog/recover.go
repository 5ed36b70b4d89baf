package raftlog

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"shadowlog/internal/buffer"
	"shadowlog/internal/codec"
	"shadowlog/internal/vfs"
)

// Open recovers the log in opts.Dir, or starts an empty one. It cuts a torn tail, and returns a *DamageError
// if synced data has changed. It reads only the newest file in full; the others are checked as they are read.
func Open(opts Options) (*Log, error) {
	opts.FileSize = buffer.RoundUp(opts.FileSize)
	l := &Log{opts: opts}
	if err := l.recover(); err != nil {
		l.broken = err
		_ = l.Close()
		return nil, err
	}
	l.Prepare()
	return l, nil
}

// Exists reports whether dir holds a log file. Open makes one, and the newest is never removed.
func Exists(fsys vfs.FS, dir string) (bool, error) {
	entries, err := fsys.List(dir)
	return slices.ContainsFunc(entries, func(e vfs.Entry) bool { return strings.HasSuffix(e.Name, logSuffix) }), err
}

func (l *Log) recover() error {
	if err := vfs.MkdirAll(l.opts.FS, l.opts.Dir); err != nil {
		return err
	}
	// A killed process may have left changes that are visible and not yet durable. We are about to rely on them.
	if err := l.opts.FS.SyncDir(l.opts.Dir); err != nil {
		return err
	}
	entries, err := l.opts.FS.List(l.opts.Dir)
	if err != nil {
		return err
	}
	for _, e := range entries {
		path := filepath.Join(l.opts.Dir, e.Name)
		switch {
		case strings.HasSuffix(path, spareSuffix):
			l.spares.paths = append(l.spares.paths, path)
		case strings.HasSuffix(path, logSuffix):
			if err := l.openFile(path); err != nil {
				return err
			}
		}
	}
	if l.tail == nil {
		return l.rotate(buffer.Align)
	}
	if err := l.scanTail(); err != nil {
		return err
	}
	if len(l.files) > 1 {
		// A crash may have come between naming the newest file and this mark.
		if err := l.files[len(l.files)-2].markContinued(); err != nil {
			return err
		}
	}
	return l.tail.Sync()
}

func (l *Log) openFile(path string) error {
	f, err := l.opts.FS.Open(path, vfs.Write|vfs.Direct)
	if err != nil {
		return err
	}
	file, previous := &logFile{File: f, path: path}, l.tail
	l.files, l.tail = append(l.files, file), file
	header, err := l.readHeader(file)
	if err != nil {
		return err
	}
	file.id, file.size = header.id, header.size
	if path != l.path(file.id.seq, logSuffix) {
		return &DamageError{path, 0, fmt.Sprintf("it says that it is file %x", file.id.seq)}
	}
	if previous == nil {
		return nil
	}
	if previous.id.seq+1 != file.id.seq {
		return &DamageError{path, 0, "the file before it is missing"}
	}
	if slices.ContainsFunc(header.previous, func(e location) bool { return e.off < buffer.Align || e.off > previous.lastBlock()-int64(e.size) }) {
		return &DamageError{path, 0, "it lists an entry that lies outside the file before it"}
	}
	l.index.dropBefore(header.first)
	if !l.index.replay(header.next-uint64(len(header.previous)), header.previous) {
		return &DamageError{path, 0, "its entries do not follow those before it"}
	}
	return nil
}

// replay is replace for what a disk says. Index 0 stands for an empty log, and one past maxIndex could wrap around.
func (x *index) replay(i uint64, entries []location) bool {
	return (len(entries) == 0 || i > 0 && i <= maxIndex) && x.replace(i, entries)
}

// readHeader also moves l.end to the file's first frame.
func (l *Log) readHeader(file *logFile) (h fileHeader, err error) {
	actual, err := file.Size()
	if err != nil {
		return h, err
	}
	// The first block tells how long the header is.
	for size := int64(buffer.Align); ; size = l.end {
		if size > actual {
			return h, &DamageError{file.path, actual, "it ends inside its header"}
		}
		buf, err := file.readBlocks(0, size)
		if err != nil {
			return h, err
		}
		n, err := fileFormat.Size(buf.B)
		if l.end = buffer.RoundUp(int64(n)); err == nil && l.end <= size {
			h, err = decodeFileHeader(buf.B)
		}
		buf.Release()
		switch {
		case errors.Is(err, codec.ErrNewer):
			return h, fmt.Errorf("%s: %w", file.path, err)
		case err != nil:
			return h, &DamageError{file.path, 0, "its header fails its checksum"}
		case l.end > size:
		case h.size > actual:
			return h, &DamageError{file.path, actual, fmt.Sprintf("it was cut from %d bytes", h.size)}
		case h.size <= l.end || h.size%buffer.Align != 0:
			return h, &DamageError{file.path, 0, fmt.Sprintf("its header gives it a size of %d bytes, which no log file has", h.size)}
		default:
			return h, nil
		}
	}
}

func (l *Log) scanTail() error {
	buf, err := l.tail.readBlocks(0, l.tail.size)
	if err != nil {
		return err
	}
	defer buf.Release()
	if f, err := l.tail.headerAt(buf.B, l.tail.lastBlock()); err == nil && f.index == continued {
		return &DamageError{l.tail.path, l.tail.lastBlock(), "the file after it is missing"}
	}
	for {
		f, end, err := l.tail.frameAt(buf.B, l.end)
		if errors.Is(err, codec.ErrNewer) {
			return fmt.Errorf("%s: %w", l.tail.path, err)
		}
		if err != nil {
			return l.checkTorn(buf.B)
		}
		if end > l.tail.lastBlock() {
			return &DamageError{l.tail.path, l.end, "a frame reaches into the last block"}
		}
		if !l.index.replay(f.index, f.entries) {
			return &DamageError{l.tail.path, l.end, fmt.Sprintf("entry %d does not follow the one before it", f.index)}
		}
		l.end, l.open = buffer.RoundUp(end), f.index != keepAll
	}
}

// headerAt decodes a frame's header, if one of this file's frames starts at off.
func (f *logFile) headerAt(data []byte, off int64) (frame, error) {
	if int64(len(data))-off < codec.HeaderSize || string(data[off:off+4]) != frameFormat.Magic {
		return frame{}, codec.ErrDamaged
	}
	// The ID comes before the version is believed, or an old record could pose as a newer release's frame, and stop
	// every start. So each version of a frame must begin with it.
	var id codec.Writer
	if f.id.encode(&id); !bytes.HasPrefix(data[off+codec.HeaderSize:], id.B) {
		return frame{}, codec.ErrDamaged
	}
	return decodeFrame(data[off:])
}

func (f *logFile) frameAt(data []byte, off int64) (found frame, end int64, err error) {
	if found, err = f.headerAt(data, off); err != nil {
		return found, 0, err
	}
	headerSize, _ := frameFormat.Size(data[off:])
	if end = found.place(off + int64(headerSize)); end > int64(len(data)) {
		return found, 0, codec.ErrDamaged
	}
	for _, e := range found.entries {
		if codec.Checksum(data[e.off:][:e.size]) != e.crc {
			return found, 0, codec.ErrDamaged
		}
	}
	return found, end, nil
}

// checkTorn looks past a bad frame. Any later frame proves that the bad one had been synced.
func (l *Log) checkTorn(data []byte) error {
	for off := l.end + buffer.Align; off < int64(len(data)); off += buffer.Align {
		if _, err := l.tail.headerAt(data, off); err == nil || errors.Is(err, codec.ErrNewer) {
			_, last := l.index.bounds()
			return &DamageError{l.tail.path, l.end, fmt.Sprintf("the synced frame after entry %d fails its checksum", last)}
		}
	}
	return nil
}
