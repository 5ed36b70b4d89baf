// Package memfs is an in-memory file system for tests. It can lose power, fill up and flip bits.
//
// After a power loss each unsynced sector is kept, dropped or garbled on its own, and so is each unsynced change
// to a directory. That is harsher than any journalling file system.
package memfs

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"shadowlog/internal/vfs"
)

// ErrCrashed is what every call returns after a crash.
var ErrCrashed = errors.New("memfs: crashed")

// Op is a call that changes the file system.
type Op struct {
	Name string // create, write, sync, allocate, truncate, rename, link, remove, mkdir or syncdir
	Path string
}

// FS implements vfs.FS. Paths are absolute.
type FS struct {
	mu       sync.Mutex
	root     *inode
	capacity int64
	noDirect bool
	locks    map[string]bool
	crashAt  func(Op) bool
	crashed  chan struct{}
}

type inode struct {
	// A directory has children: the synced ones, with changes applied.
	children, syncedChildren map[string]*inode
	changes                  []change
	// A file has data: the synced bytes, with writes applied.
	data, syncedData []byte
	writes           []write
}

// change sets and unsets names in one atomic step.
type change map[string]*inode

type write struct {
	off  int64
	data []byte // nil sets the file's size to off
}

// New returns an empty file system with no size limit.
func New() *FS { return mount(newDir()) }

func mount(root *inode) *FS {
	return &FS{root: root, capacity: math.MaxInt64 / 2, locks: map[string]bool{}, crashed: make(chan struct{})}
}

func newDir() *inode {
	return &inode{children: map[string]*inode{}, syncedChildren: map[string]*inode{}}
}

func (c change) applyTo(children map[string]*inode) {
	for name, node := range c {
		if node == nil {
			delete(children, name)
		} else {
			children[name] = node
		}
	}
}

func (n *inode) change(c change) {
	c.applyTo(n.children)
	n.changes = append(n.changes, c)
}

// do runs fn under the lock. A named op may be the one at which the file system crashes.
func (m *FS) do(op, path string, fn func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if op != "" && m.crashAt != nil && !m.isCrashed() && m.crashAt(Op{op, path}) {
		close(m.crashed)
	}
	err := ErrCrashed
	if !m.isCrashed() {
		err = fn()
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return &fs.PathError{Op: op, Path: path, Err: err}
	}
	return err
}

func (m *FS) find(path string) *inode {
	node := m.root
	for name := range strings.SplitSeq(filepath.Clean(path), "/") {
		if name != "" && node != nil {
			node = node.children[name]
		}
	}
	return node
}

// inDir runs fn on the directory that holds path.
func (m *FS) inDir(op, path string, fn func(dir *inode, name string) error) error {
	return m.do(op, path, func() error {
		dir := m.find(filepath.Dir(path))
		if dir == nil || dir.children == nil {
			return fs.ErrNotExist
		}
		return fn(dir, filepath.Base(path))
	})
}

// Open implements vfs.FS.
func (m *FS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	f := &file{fs: m, path: path, writable: mode&(vfs.Write|vfs.Create) != 0}
	op := ""
	if mode&vfs.Create != 0 {
		op = "create"
	}
	err := m.inDir(op, path, func(dir *inode, name string) error {
		f.node, f.direct = dir.children[name], mode&vfs.Direct != 0 && !m.noDirect
		switch {
		case op == "" && f.node == nil:
			return fs.ErrNotExist
		case f.node == nil:
			f.node = &inode{}
			dir.change(change{name: f.node})
		case op != "":
			f.node.write(write{})
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Rename implements vfs.FS, within one directory.
func (m *FS) Rename(from, to string) error {
	return m.inDir("rename", to, func(dir *inode, name string) error {
		node := m.find(from)
		switch {
		case node == nil:
			return fs.ErrNotExist
		case filepath.Dir(from) != filepath.Dir(to):
			return errors.ErrUnsupported
		}
		dir.change(change{filepath.Base(from): nil, name: node})
		return nil
	})
}

// Link implements vfs.FS.
func (m *FS) Link(from, to string) error {
	return m.inDir("link", to, func(dir *inode, name string) error { return dir.add(name, m.find(from)) })
}

// Mkdir implements vfs.FS.
func (m *FS) Mkdir(path string) error {
	if path == "/" {
		return fs.ErrExist
	}
	return m.inDir("mkdir", path, func(dir *inode, name string) error { return dir.add(name, newDir()) })
}

func (n *inode) add(name string, child *inode) error {
	switch {
	case child == nil:
		return fs.ErrNotExist
	case n.children[name] != nil:
		return fs.ErrExist
	}
	n.change(change{name: child})
	return nil
}

// Remove implements vfs.FS. Like a real disk, it refuses a directory that holds anything.
func (m *FS) Remove(path string) error { return m.remove(path, false) }

// RemoveAll removes a directory with all that it holds.
func (m *FS) RemoveAll(path string) error { return m.remove(path, true) }

func (m *FS) remove(path string, all bool) error {
	return m.inDir("remove", path, func(dir *inode, name string) error {
		switch child := dir.children[name]; {
		case child == nil:
			return fs.ErrNotExist
		case len(child.children) > 0 && !all:
			return syscall.ENOTEMPTY
		}
		dir.change(change{name: nil})
		return nil
	})
}

// List implements vfs.FS.
func (m *FS) List(path string) (entries []vfs.Entry, err error) {
	err = m.inDir("", path+"/.", func(dir *inode, _ string) error {
		for _, name := range slices.Sorted(maps.Keys(dir.children)) {
			entries = append(entries, vfs.Entry{Name: name, IsDir: dir.children[name].children != nil})
		}
		return nil
	})
	return entries, err
}

// SyncDir implements vfs.FS.
func (m *FS) SyncDir(path string) error {
	return m.inDir("syncdir", path+"/.", func(dir *inode, _ string) error {
		dir.syncedChildren, dir.changes = maps.Clone(dir.children), nil
		return nil
	})
}

type unlock func() error

func (u unlock) Close() error { return u() }

// Lock implements vfs.FS.
func (m *FS) Lock(path string) (io.Closer, error) {
	release := func() error { return m.do("", path, func() error { delete(m.locks, path); return nil }) }
	return unlock(release), m.do("", path, func() error {
		if m.locks[path] {
			return vfs.ErrLocked
		}
		m.locks[path] = true
		return nil
	})
}

// Free implements vfs.FS.
func (m *FS) Free(dir string) (free int64, err error) {
	err = m.do("", dir, func() error { free = max(0, m.capacity-m.root.used()); return nil })
	return free, err
}

func (n *inode) used() int64 {
	total := int64(len(n.data))
	for _, child := range n.children {
		total += child.used()
	}
	return total
}

func (m *FS) reserve(n *inode, size int64) error {
	if grow := size - int64(len(n.data)); grow > 0 && grow > m.capacity-m.root.used() {
		return syscall.ENOSPC
	}
	return nil
}
