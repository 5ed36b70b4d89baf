// Package disk is a real file system that can fill up, stall and lose power under a real process.
//
// Every change reaches the real files at once, so kill -9 leaves it visible. How to undo it is first put in a
// journal, and stays there until the sync that covers it. The journal outlives the process. The harness works the
// switches in it, and replays it to lose power. Nothing is really synced, since the machine itself stays up.
//
// The package starts no goroutine.
package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"shadowlog/internal/vfs"
)

// Journal is a folder, on the same file system as the files and apart from them.
type Journal string

// Switch is a fault that lasts until it is turned off.
type Switch string

// A Full disk has no free byte and lets no file grow. On a Stalled one, syncs wait.
const (
	Full    Switch = "full"
	Stalled Switch = "stalled"
)

// The least that a sync takes, so that there is a time in which power can fail.
const syncTime = 200 * time.Microsecond

// The cache is never synced and is emptied at each start, so its journal would only grow.
const cacheName = "cache"

func (j Journal) path(parts ...string) string {
	return filepath.Join(string(j), filepath.Join(parts...))
}

// Reset makes an empty journal: all that was written counts as synced, and the switches are off.
// No process may be using it.
func (j Journal) Reset() error {
	return errors.Join(os.RemoveAll(string(j)), os.MkdirAll(j.path(namesDir), 0o750), os.Mkdir(j.path(contentsDir), 0o750))
}

// Set turns a switch, which a running process sees at once.
func (j Journal) Set(s Switch, on bool) error {
	if on {
		return os.WriteFile(j.path(string(s)), nil, 0o640)
	}
	return os.RemoveAll(j.path(string(s)))
}

func (j Journal) is(s Switch) bool {
	_, err := os.Stat(j.path(string(s)))
	return err == nil
}

func (j Journal) awaitSync() {
	for time.Sleep(syncTime); j.is(Stalled); {
		time.Sleep(5 * time.Millisecond)
	}
}

func noSpace(op, path string) error { return &fs.PathError{Op: op, Path: path, Err: syscall.ENOSPC} }

// FS implements vfs.FS.
type FS struct {
	vfs.OS
	journal Journal

	mu      sync.Mutex
	renames []rename
	next    uint64
	open    map[uint64]*contents
}

// Mount takes over a journal, with whatever the last process left unsynced.
func Mount(j Journal) (*FS, error) {
	renames, next, err := j.loadRenames()
	return &FS{journal: j, renames: renames, next: next, open: map[uint64]*contents{}}, err
}

// Free implements vfs.FS.
func (d *FS) Free(dir string) (int64, error) {
	if d.journal.is(Full) {
		return 0, nil
	}
	return d.OS.Free(dir)
}

// Open implements vfs.FS.
func (d *FS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, err := os.Lstat(path); mode&vfs.Create != 0 && errors.Is(err, fs.ErrNotExist) {
		if err := d.create(path); err != nil {
			return nil, err
		}
	}
	inner := mode
	if mode&vfs.Create != 0 {
		inner = mode&^vfs.Create | vfs.Write // emptying it has to go through the journal
	}
	under, err := d.OS.Open(path, inner)
	if err != nil {
		return nil, err
	}
	f := &file{File: under, fs: d, path: path, journaled: filepath.Base(filepath.Dir(path)) != cacheName}
	if f.contents, err = d.share(path); err != nil {
		return nil, errors.Join(err, under.Close())
	}
	if mode&vfs.Create != 0 {
		if err := f.Truncate(0); err != nil {
			d.release(f.contents)
			return nil, errors.Join(err, under.Close())
		}
	}
	return f, nil
}

// create clears what a dead file with the same inode left in the journal, before the new one has a name.
func (d *FS) create(path string) error {
	draft := d.journal.path("draft")
	if err := os.WriteFile(draft, nil, 0o640); err != nil {
		return err
	}
	number, err := inode(draft)
	if err == nil {
		err = os.RemoveAll(d.journal.contentsPath(number))
	}
	if err != nil {
		return err
	}
	return d.change(func() error { return os.Rename(draft, path) }, path)
}

// Rename implements vfs.FS. Moving a folder, or between folders, is durable at once, which a disk may choose.
func (d *FS) Rename(from, to string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if isDir(from) || filepath.Dir(from) != filepath.Dir(to) {
		if err := d.settle(func(string) bool { return true }); err != nil {
			return err
		}
		return d.OS.Rename(from, to)
	}
	return d.change(func() error { return d.OS.Rename(from, to) }, from, to)
}

// Link implements vfs.FS.
func (d *FS) Link(from, to string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.change(func() error { return d.OS.Link(from, to) }, to)
}

// Remove implements vfs.FS.
func (d *FS) Remove(path string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if isDir(path) {
		// Or the undoing could land in a later folder of the same name.
		if err := d.settle(func(dir string) bool { return dir == filepath.Clean(path) }); err != nil {
			return err
		}
	}
	return d.change(func() error { return d.OS.Remove(path) }, path)
}

// Mkdir implements vfs.FS.
func (d *FS) Mkdir(path string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, err := os.Lstat(path); err == nil {
		return d.OS.Mkdir(path)
	}
	if d.journal.is(Full) {
		return noSpace("mkdir", path)
	}
	return d.change(func() error { return d.OS.Mkdir(path) }, path)
}

// SyncDir implements vfs.FS.
func (d *FS) SyncDir(dir string) error {
	if _, err := os.Stat(dir); err != nil {
		return err
	}
	d.journal.awaitSync()
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.settle(func(changed string) bool { return changed == filepath.Clean(dir) })
}

func isDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

func inode(path string) (uint64, error) {
	var stat syscall.Stat_t
	if err := syscall.Stat(path, &stat); err != nil {
		return 0, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return stat.Ino, nil
}
