// Package vfs is the file system as Shadowlog uses it, so that tests can supply one that loses power.
//
// File contents are durable after File.Sync, and names after FS.SyncDir. Nothing else is promised.
package vfs

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"syscall"
)

// Mode says how to open a file. The zero value is read-only.
type Mode int

// The modes combine.
const (
	Read   Mode = 0
	Write  Mode = 1 << iota // read and write
	Create                  // Write, and create or empty the file
	// Direct bypasses the page cache where the file system can. Buffers, offsets and lengths must be aligned.
	Direct
)

// ErrLocked means that another process holds a lock.
var ErrLocked = errors.New("locked by another process")

// FS is a file system.
type FS interface {
	Open(path string, mode Mode) (File, error)
	// Rename replaces any file at the new path.
	Rename(from, to string) error
	// Link gives a file a second name, or fails with fs.ErrExist.
	Link(from, to string) error
	Remove(path string) error
	Mkdir(path string) error
	// List returns a directory's entries, sorted by name.
	List(dir string) ([]Entry, error)
	SyncDir(dir string) error
	// Lock takes an exclusive lock that ends with Close or with the process.
	Lock(path string) (io.Closer, error)
	// Free returns the bytes available on the disk that holds dir.
	Free(dir string) (int64, error)
}

// Entry is a name in a directory.
type Entry struct {
	Name  string
	IsDir bool
}

// File is an open file. Its methods may be called concurrently.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Sync() error
	// Allocate reserves disk space and extends the file to at least size.
	Allocate(size int64) error
	Truncate(size int64) error
	Size() (int64, error)
	// IsDirect reports whether the page cache is really bypassed.
	IsDirect() bool
}

// IsFull reports whether err comes from a full disk or quota.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// MkdirAll durably creates dir and its missing parents.
func MkdirAll(fsys FS, dir string) error {
	dir = filepath.Clean(dir)
	parent := filepath.Dir(dir)
	err := fsys.Mkdir(dir)
	if errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err = MkdirAll(fsys, parent); err == nil {
			err = fsys.Mkdir(dir)
		}
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// Also when it exists: the process that made it may have died before this sync.
	// A parent that we may not read is not one that we made.
	if err := fsys.SyncDir(parent); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}

// Usage is the size of a file, or of all files under a folder. What cannot be read counts as empty.
func Usage(fsys FS, path string) (size int64) {
	if entries, err := fsys.List(path); err == nil {
		for _, e := range entries {
			size += Usage(fsys, filepath.Join(path, e.Name))
		}
	} else if f, err := fsys.Open(path, Read); err == nil {
		defer f.Close()
		size, _ = f.Size()
	}
	return size
}

// ReadFile returns a file's contents.
func ReadFile(fsys FS, path string) ([]byte, error) {
	f, err := fsys.Open(path, Read)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	return data, ReadFull(f, data, 0)
}

// ReadFull fills p from offset off, or fails with io.ErrUnexpectedEOF.
func ReadFull(f io.ReaderAt, p []byte, off int64) error {
	n, err := f.ReadAt(p, off)
	switch {
	case n == len(p):
		return nil
	case errors.Is(err, io.EOF):
		return io.ErrUnexpectedEOF
	}
	return err
}

// ReplaceFile durably sets a file's contents. A crash leaves the old contents or the new.
func ReplaceFile(fsys FS, path string, data []byte) error {
	return replace(fsys, path, path+".tmp", Create, data)
}

// ReplaceFileUsing is ReplaceFile for a full disk. It uses up an existing file in the same folder, for its space.
func ReplaceFileUsing(fsys FS, path, spare string, data []byte) error {
	return replace(fsys, path, spare, Write, data)
}

func replace(fsys FS, path, temp string, mode Mode, data []byte) error {
	f, err := fsys.Open(temp, mode)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, 0); err == nil {
		err = f.Truncate(int64(len(data)))
	}
	if err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = fsys.Rename(temp, path)
	}
	if err != nil {
		_ = fsys.Remove(temp)
		return err
	}
	return fsys.SyncDir(filepath.Dir(path))
}

// scatterer is a file that can fill several buffers in one request to the disk.
type scatterer interface {
	// readScattered returns how many bytes it has read, which is 0 after an error.
	readScattered(buffers [][]byte, off int64) int
}

// ReadScattered fills buffers with consecutive bytes of a file. It fails with io.EOF if the file ends first.
func ReadScattered(f File, buffers [][]byte, off int64) error {
	read := 0
	if s, ok := f.(scatterer); ok {
		read = s.readScattered(buffers, off) // a failure shows again below
	}
	for _, b := range buffers {
		if read -= len(b); read < 0 {
			if n, err := f.ReadAt(b, off); n < len(b) {
				return err
			}
		}
		off += int64(len(b))
	}
	return nil
}
