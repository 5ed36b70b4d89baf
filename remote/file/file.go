// Package file is a bucket in a folder, with one file an object.
//
// An object is written and synced under a temporary name, then hard-linked to its key. A link never replaces a
// file, which gives create-if-absent between processes too.
package file

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"shadowlog/internal/buffer"
	"shadowlog/internal/vfs"
	"shadowlog/remote"
)

const (
	tempDir = ".uploads"
	// No upload takes this long, so an older temporary file was left by a crash.
	abandonedAfter = time.Hour
	sweepEvery     = time.Minute
	// Large objects bypass the page cache, whose writeback would stall the logs' syncs on the same disk.
	// They go in pieces, so that a log's write never queues behind a whole object.
	directChunk = 1 << 20
	minDirect   = 256 << 10
)

// Store implements remote.Store.
type Store struct {
	fs   vfs.FS
	root string

	mu        sync.Mutex
	madeDirs  map[string]bool
	lastSweep time.Time
}

// New returns the bucket in an existing folder. It never creates the folder, which may be an absent mount.
func New(fsys vfs.FS, root string) *Store {
	return &Store{fs: fsys, root: root, madeDirs: map[string]bool{}}
}

func (s *Store) path(key string) string { return filepath.Join(s.root, filepath.FromSlash(key)) }

func (s *Store) explain(key string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrExist):
		err = remote.ErrExists
	case errors.Is(err, fs.ErrPermission):
		err = remote.ErrDenied
	case errors.Is(err, fs.ErrNotExist):
		err = remote.ErrNotFound
		if _, rootErr := s.fs.List(s.root); errors.Is(rootErr, fs.ErrNotExist) {
			err = remote.ErrNoBucket
		}
	}
	return fmt.Errorf("%s: %w", s.path(key), err)
}

// Create implements remote.Store.
func (s *Store) Create(ctx context.Context, key string, data []byte) error {
	mode := directIf(len(data) >= minDirect && buffer.Aligned(data))
	return s.create(key, mode, func(f vfs.File) error { return write(ctx, f, data, 0) })
}

// Upload implements remote.Uploader.
func (s *Store) Upload(ctx context.Context, key string, body io.ReadSeeker, size int64) error {
	chunk := buffer.Get(int(min(size, directChunk)))
	defer chunk.Release()
	return s.create(key, directIf(size >= minDirect && buffer.Aligned(chunk.B)), func(f vfs.File) error {
		for off := int64(0); off < size; off += directChunk {
			piece := chunk.B[:min(size-off, directChunk)]
			if _, err := io.ReadFull(body, piece); err != nil {
				return err
			}
			if err := write(ctx, f, piece, off); err != nil {
				return err
			}
		}
		return nil
	})
}

// CopyFrom implements remote.Copier with a hard link, which is as good as a copy since objects never change.
func (s *Store) CopyFrom(_ context.Context, src remote.Store, from, to string) error {
	other, ok := src.(*Store)
	if !ok || other.fs != s.fs {
		return errors.ErrUnsupported
	}
	return s.inFolder(to, func() error { return s.link(other.path(from), to) })
}

func (s *Store) create(key string, mode vfs.Mode, fill func(vfs.File) error) error {
	return s.inFolder(key, func() error {
		temp := s.path(fmt.Sprintf("%s/%d-%s", tempDir, time.Now().Unix(), rand.Text()))
		f, err := s.fs.Open(temp, vfs.Create|mode)
		if err != nil {
			return err
		}
		defer func() { _ = s.fs.Remove(temp) }()
		if err = fill(f); err == nil {
			err = f.Sync()
		}
		if err := errors.Join(err, f.Close()); err != nil {
			return err
		}
		return s.link(temp, key)
	})
}

// inFolder runs a write once its folders exist.
func (s *Store) inFolder(key string, write func() error) error {
	err := s.prepare(path.Dir(key))
	if err == nil {
		s.sweep()
		err = write()
	}
	if errors.Is(err, fs.ErrNotExist) {
		s.mu.Lock()
		clear(s.madeDirs)
		s.mu.Unlock()
	}
	return s.explain(key, err)
}

func (s *Store) link(file, key string) error {
	err := s.fs.Link(file, s.path(key))
	if err == nil || errors.Is(err, fs.ErrExist) {
		// Callers rely on an object that exists, and its writer may have died before this sync.
		if err := s.fs.SyncDir(s.path(path.Dir(key))); err != nil {
			return err
		}
	}
	return err
}

func directIf(direct bool) vfs.Mode {
	if direct {
		return vfs.Direct
	}
	return 0
}

// write puts data at the end of a file, which is at an aligned offset.
func write(ctx context.Context, f vfs.File, data []byte, at int64) error {
	whole := len(data)
	if f.IsDirect() {
		whole = buffer.RoundDown(whole)
		if err := f.Allocate(at + int64(buffer.RoundUp(len(data)))); err != nil {
			return err
		}
	}
	for off := 0; off < whole; off += directChunk {
		if err := ctx.Err(); err != nil {
			return err
		}
		if _, err := f.WriteAt(data[off:min(off+directChunk, whole)], at+int64(off)); err != nil {
			return err
		}
	}
	if whole < len(data) {
		last := buffer.Get(buffer.Align)
		defer last.Release()
		clear(last.B[copy(last.B, data[whole:]):])
		if _, err := f.WriteAt(last.B, at+int64(whole)); err != nil {
			return err
		}
		if err := f.Truncate(at + int64(len(data))); err != nil {
			return err
		}
	}
	return nil
}

// prepare makes the folders that a write needs.
func (s *Store) prepare(dir string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return errors.Join(s.mkdir(dir), s.mkdir(tempDir))
}

// sweep now and then removes abandoned uploads. What it fails to remove waits for the next time.
func (s *Store) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.lastSweep) < sweepEvery {
		return
	}
	s.lastSweep = time.Now()
	entries, _ := s.fs.List(s.path(tempDir))
	for _, e := range entries {
		stamp, _, _ := strings.Cut(e.Name, "-")
		if began, err := strconv.ParseInt(stamp, 10, 64); err == nil && time.Since(time.Unix(began, 0)) > abandonedAfter {
			_ = s.fs.Remove(s.path(tempDir + "/" + e.Name)) // another node may get there first
		}
	}
}

func (s *Store) mkdir(dir string) error {
	if dir == "." || s.madeDirs[dir] {
		return nil
	}
	if err := s.mkdir(path.Dir(dir)); err != nil {
		return err
	}
	if err := s.fs.Mkdir(s.path(dir)); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	err := s.fs.SyncDir(s.path(path.Dir(dir)))
	s.madeDirs[dir] = err == nil
	return err
}

// Get implements remote.Store.
func (s *Store) Get(_ context.Context, key string) ([]byte, error) {
	f, err := s.fs.Open(s.path(key), vfs.Read)
	if err != nil {
		return nil, s.explain(key, err)
	}
	defer f.Close()
	size, err := f.Size()
	if err != nil {
		return nil, s.explain(key, err)
	}
	data, err := remote.ReadAll(io.NewSectionReader(f, 0, size), size)
	return data, s.explain(key, err)
}

// List implements remote.Store.
func (s *Store) List(_ context.Context, prefix, after string) (keys []string, err error) {
	entries, err := s.fs.List(s.path(prefix))
	if err = s.explain(prefix, err); err != nil && !errors.Is(err, remote.ErrNotFound) {
		return nil, err
	}
	for _, e := range entries {
		if key := prefix + e.Name; !e.IsDir && key > after {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

// Delete implements remote.Store. Emptied folders stay, since another node may be about to write to one.
func (s *Store) Delete(ctx context.Context, keys []string) error {
	s.sweep()
	dirs := map[string]string{}
	for _, key := range keys {
		if err := ctx.Err(); err != nil {
			return s.explain(key, err)
		}
		if err := s.fs.Remove(s.path(key)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return s.explain(key, err)
		}
		// Whoever removed a missing file may have died before the sync.
		dirs[path.Dir(key)] = key
	}
	for _, dir := range slices.Sorted(maps.Keys(dirs)) {
		if err := s.explain(dirs[dir], s.fs.SyncDir(s.path(dir))); err != nil && !errors.Is(err, remote.ErrNotFound) {
			return err
		}
	}
	return nil
}
