package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// OS is the real file system.
type OS struct{}

type osFile struct {
	*os.File
	direct bool
	device *device
}

// Open implements FS.
func (OS) Open(path string, mode Mode) (File, error) {
	flags := os.O_RDONLY
	switch {
	case mode&Create != 0:
		flags = os.O_RDWR | os.O_CREATE | os.O_TRUNC
	case mode&Write != 0:
		flags = os.O_RDWR
	}
	f, err := os.OpenFile(path, flags, 0o640)
	if err != nil {
		return nil, err
	}
	return &osFile{File: f, direct: mode&Direct != 0 && bypassCache(f), device: deviceOf(f)}, nil
}

// Rename implements FS.
func (OS) Rename(from, to string) error { return os.Rename(from, to) }

// Link implements FS.
func (OS) Link(from, to string) error { return os.Link(from, to) }

// Remove implements FS.
func (OS) Remove(path string) error { return os.Remove(path) }

// Mkdir implements FS.
func (OS) Mkdir(path string) error { return os.Mkdir(path, 0o750) }

// List implements FS.
func (OS) List(dir string) ([]Entry, error) {
	found, err := os.ReadDir(dir)
	entries := make([]Entry, len(found))
	for i, e := range found {
		entries[i] = Entry{Name: e.Name(), IsDir: e.IsDir()}
	}
	return entries, err
}

// SyncDir implements FS.
func (OS) SyncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// Lock implements FS.
func (OS) Lock(path string) (io.Closer, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o640)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = f.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return f, nil
}

// Free implements FS.
func (OS) Free(dir string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return int64(stat.Bavail * uint64(stat.Bsize)), nil
}

func (f *osFile) IsDirect() bool { return f.direct }

func (f *osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// extend stands in for Allocate where space cannot be reserved.
func (f *osFile) extend(size int64) error {
	current, err := f.Size()
	if err != nil || current >= size {
		return err
	}
	return f.Truncate(size)
}

func (f *osFile) readScattered(buffers [][]byte, off int64) int {
	if f.device.isWritten() {
		f.device.reading.Lock()
		defer f.device.reading.Unlock()
	}
	n, _ := unix.Preadv(int(f.Fd()), buffers, off)
	return max(n, 0)
}

// SameDisk reports whether two paths are known to be on one real file system.
func SameDisk(fsys FS, a, b string) bool {
	var first, second unix.Stat_t
	return fsys == OS{} && unix.Stat(a, &first) == nil && unix.Stat(b, &second) == nil && first.Dev == second.Dev
}
