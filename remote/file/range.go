package file

import (
	"context"
	"errors"
	"io"

	"shadowlog/internal/buffer"
	"shadowlog/internal/vfs"
	"shadowlog/remote"
)

// Range implements remote.Store. It bypasses the page cache, because readers have a cache of their own.
func (s *Store) Range(_ context.Context, key string, off, n int64) (io.ReadCloser, error) {
	f, err := s.fs.Open(s.path(key), vfs.Read|vfs.Direct)
	if err != nil {
		return nil, s.explain(key, err)
	}
	size, err := f.Size()
	if err != nil {
		return nil, s.explain(key, errors.Join(err, f.Close()))
	}
	return &body{f, off, off + n, size}, nil
}

// body is the bytes of a file from pos to end.
type body struct {
	file           vfs.File
	pos, end, size int64
}

func (b *body) Close() error { return b.file.Close() }

func (b *body) Read(p []byte) (int, error) {
	switch {
	case b.pos >= b.end:
		return 0, io.EOF
	case b.pos >= b.size:
		return 0, remote.ErrShort
	}
	n, err := blockReader{b.file}.ReadAt(p[:min(int64(len(p)), min(b.end, b.size)-b.pos)], b.pos)
	if b.pos += int64(n); errors.Is(err, io.EOF) {
		err = remote.ErrShort
	}
	return n, err
}

// ReadScattered implements remote.Scatterer.
func (b *body) ReadScattered(buffers [][]byte) error {
	whole, end := 0, b.pos
	for _, p := range buffers {
		if !isAligned(p, end) || end+int64(len(p)) > min(b.end, b.size) {
			break
		}
		whole, end = whole+1, end+int64(len(p))
	}
	// After a failure, plain reads find its cause.
	if whole > 0 && vfs.ReadScattered(b.file, buffers[:whole], b.pos) == nil {
		b.pos, buffers = end, buffers[whole:]
	}
	for _, p := range buffers {
		if _, err := io.ReadFull(b, p); err != nil {
			return err
		}
	}
	return nil
}

func isAligned(p []byte, off int64) bool {
	return buffer.Aligned(p) && (off|int64(len(p)))%buffer.Align == 0
}

// blockReader gives any bytes of a file that can be read only in aligned blocks.
type blockReader struct{ vfs.File }

func (r blockReader) ReadAt(p []byte, off int64) (int, error) {
	if isAligned(p, off) {
		return r.File.ReadAt(p, off)
	}
	skip := int(off % buffer.Align)
	blocks := buffer.Get(buffer.RoundUp(skip + len(p)))
	defer blocks.Release()
	// The file may end inside the last block, which is no error if the wanted bytes came.
	n, err := r.File.ReadAt(blocks.B, off-int64(skip))
	if n = copy(p, blocks.B[skip:max(n, skip)]); n == len(p) {
		err = nil
	}
	return n, err
}
