package memfs

import (
	"bytes"
	"io"
	"io/fs"
	"syscall"

	"shadowlog/internal/buffer"
)

type file struct {
	fs               *FS
	node             *inode
	path             string
	writable, direct bool
	closed           bool
}

func resize(data []byte, size int64) []byte {
	if grow := size - int64(len(data)); grow > 0 {
		return append(data, make([]byte, grow)...)
	}
	return data[:size]
}

func (w write) applyTo(data []byte) []byte {
	if w.data == nil {
		return resize(data, w.off)
	}
	data = resize(data, max(int64(len(data)), w.off+int64(len(w.data))))
	copy(data[w.off:], w.data)
	return data
}

func (n *inode) write(w write) {
	n.data = w.applyTo(n.data)
	n.writes = append(n.writes, w)
}

func (f *file) do(op string, fn func() error) error {
	return f.fs.do(op, f.path, func() error {
		switch {
		case f.closed:
			return fs.ErrClosed
		case op != "" && op != "sync" && !f.writable:
			return fs.ErrPermission
		}
		return fn()
	})
}

func (f *file) misaligned(p []byte, off int64) bool {
	return f.direct && (!buffer.Aligned(p) || len(p)%buffer.Align != 0 || off%buffer.Align != 0)
}

func (f *file) ReadAt(p []byte, off int64) (n int, err error) {
	err = f.do("", func() error {
		if f.misaligned(p, off) {
			return syscall.EINVAL
		}
		if n = copy(p, f.node.data[min(off, int64(len(f.node.data))):]); n < len(p) {
			return io.EOF
		}
		return nil
	})
	return n, err
}

func (f *file) WriteAt(p []byte, off int64) (n int, err error) {
	err = f.do("write", func() error {
		if f.misaligned(p, off) {
			return syscall.EINVAL
		}
		if err := f.fs.reserve(f.node, off+int64(len(p))); err != nil || len(p) == 0 {
			return err
		}
		f.node.write(write{off, bytes.Clone(p)})
		n = len(p)
		return nil
	})
	return n, err
}

func (f *file) Sync() error {
	return f.do("sync", func() error {
		for _, w := range f.node.writes {
			f.node.syncedData = w.applyTo(f.node.syncedData)
		}
		f.node.writes = nil
		return nil
	})
}

func (f *file) Allocate(size int64) error {
	return f.do("allocate", func() error { return f.setSize(max(size, int64(len(f.node.data)))) })
}

func (f *file) Truncate(size int64) error {
	return f.do("truncate", func() error { return f.setSize(size) })
}

func (f *file) setSize(size int64) error {
	err := f.fs.reserve(f.node, size)
	if err == nil {
		f.node.write(write{off: size})
	}
	return err
}

func (f *file) Size() (size int64, err error) {
	err = f.do("", func() error { size = int64(len(f.node.data)); return nil })
	return size, err
}

func (f *file) IsDirect() bool { return f.direct }

func (f *file) Close() error {
	return f.do("", func() error { f.closed = true; return nil })
}
