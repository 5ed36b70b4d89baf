package disk

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"strconv"
	"sync"

	"shadowlog/internal/buffer"
	"shadowlog/internal/vfs"
)

// Each file's unsynced edits are in here, under its inode's number, which follows it through renames.
const contentsDir = "contents"

func (j Journal) contentsPath(inode uint64) string {
	return j.path(contentsDir, strconv.FormatUint(inode, 10))
}

// edit is a write of length bytes at off, or with no length a change of size to off. Old is what it replaced.
type edit struct {
	off, length, oldSize int64
	old                  []byte
}

const editHeader = 4 * 8

func (e edit) encode() []byte {
	raw := make([]byte, 0, editHeader+len(e.old))
	for _, n := range []int64{e.off, e.length, e.oldSize, int64(len(e.old))} {
		raw = binary.LittleEndian.AppendUint64(raw, uint64(n))
	}
	return append(raw, e.old...)
}

// decodeEdits stops at an edit that a kill cut short, which was never made.
func decodeEdits(raw []byte) (edits []edit, size int64) {
	for len(raw) >= editHeader {
		field := func(i int) int64 { return int64(binary.LittleEndian.Uint64(raw[8*i:])) }
		end := editHeader + field(3)
		if end > int64(len(raw)) {
			break
		}
		edits = append(edits, edit{field(0), field(1), field(2), raw[editHeader:end]})
		raw, size = raw[end:], size+end
	}
	return edits, size
}

// contents is one file's journal, shared by all who have the file open.
type contents struct {
	inode uint64
	users int // guarded by FS.mu

	mu    sync.Mutex
	edits *os.File
	size  int64
}

func (d *FS) share(path string) (*contents, error) {
	number, err := inode(path)
	if err != nil {
		return nil, err
	}
	if d.open[number] == nil {
		edits, err := os.OpenFile(d.journal.contentsPath(number), os.O_RDWR|os.O_CREATE, 0o640)
		if err != nil {
			return nil, err
		}
		raw, err := io.ReadAll(edits)
		_, size := decodeEdits(raw)
		if err = errors.Join(err, edits.Truncate(size)); err != nil {
			return nil, errors.Join(err, edits.Close())
		}
		d.open[number] = &contents{inode: number, edits: edits, size: size}
	}
	d.open[number].users++
	return d.open[number], nil
}

func (d *FS) release(c *contents) {
	if c.users--; c.users > 0 {
		return
	}
	delete(d.open, c.inode)
	c.mu.Lock()
	defer c.mu.Unlock()
	if _ = c.edits.Close(); c.size == 0 {
		_ = os.Remove(c.edits.Name()) // an empty one does no harm
	}
}

type file struct {
	vfs.File
	fs        *FS
	path      string
	journaled bool
	contents  *contents
	closing   sync.Once
}

// edit journals a write or a change of size, and then lets apply make it. The caller holds the contents' lock.
func (f *file) edit(off, length int64, apply func() error) error {
	size, err := f.Size()
	if err != nil {
		return err
	}
	if off+length > size && f.fs.journal.is(Full) {
		return noSpace("write", f.path)
	}
	if !f.journaled || length == 0 && off == size {
		return apply()
	}
	e, replaced := edit{off: off, length: length, oldSize: size}, size-off
	if length > 0 {
		replaced = min(replaced, length)
	}
	if replaced > 0 {
		// Whole blocks, in case the file is direct.
		skip := off % buffer.Align
		buf := buffer.Get(int(buffer.RoundUp(skip + replaced)))
		defer buf.Release()
		if n, err := f.ReadAt(buf.B, off-skip); int64(n) < skip+replaced {
			return err
		}
		e.old = buf.B[skip:][:replaced]
	}
	n, err := f.contents.edits.WriteAt(e.encode(), f.contents.size)
	if err != nil {
		return err
	}
	f.contents.size += int64(n)
	return apply()
}

func (f *file) WriteAt(p []byte, off int64) (n int, _ error) {
	if len(p) == 0 {
		return 0, nil
	}
	f.contents.mu.Lock()
	defer f.contents.mu.Unlock()
	err := f.edit(off, int64(len(p)), func() (err error) { n, err = f.File.WriteAt(p, off); return err })
	return n, err
}

func (f *file) Truncate(size int64) error {
	f.contents.mu.Lock()
	defer f.contents.mu.Unlock()
	return f.edit(size, 0, func() error { return f.File.Truncate(size) })
}

func (f *file) Allocate(size int64) error {
	f.contents.mu.Lock()
	defer f.contents.mu.Unlock()
	current, err := f.Size()
	if err != nil {
		return err
	}
	return f.edit(max(size, current), 0, func() error { return f.File.Allocate(size) })
}

func (f *file) Sync() error {
	f.fs.journal.awaitSync()
	f.contents.mu.Lock()
	defer f.contents.mu.Unlock()
	if err := f.contents.edits.Truncate(0); err != nil {
		return err
	}
	f.contents.size = 0
	return nil
}

func (f *file) Close() error {
	f.closing.Do(func() {
		f.fs.mu.Lock()
		defer f.fs.mu.Unlock()
		f.fs.release(f.contents)
	})
	return f.File.Close()
}
