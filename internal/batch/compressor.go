package batch

import (
	"encoding/binary"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

const (
	// The codec is given records in chunks of this size, which is also that of Java's snappy blocks.
	chunkSize       = 32 << 10
	zstdWriteWindow = 1 << 20

	// The format's version, and the oldest that can read it.
	xerialVersions = "\x00\x00\x00\x01\x00\x00\x00\x01"
)

var (
	errOutgrown = errors.New("the records no longer fit a batch")

	compressors = sync.Pool{New: func() any { return &compressor{chunk: make([]byte, 0, chunkSize)} }}
)

// compressor appends one batch's records to a slice, in the forms that Java's producer writes, which every client
// reads. The first error sticks.
type compressor struct {
	sink   sink
	stream io.WriteCloser
	chunk  []byte
	total  int // bytes before compression
	err    error

	gzip   *gzip.Writer
	snappy snappyWriter
	lz4    *lz4.Writer
	zstd   *zstd.Encoder
}

func (w *compressor) open(c Codec, dst []byte) (err error) {
	w.sink, w.chunk, w.total, w.err = sink{out: dst, room: MaxSize - HeaderSize}, w.chunk[:0], 0, nil
	switch c {
	case Gzip:
		if w.gzip == nil {
			w.gzip = gzip.NewWriter(nil)
		}
		w.gzip.Reset(&w.sink)
		w.stream = w.gzip
	case Snappy:
		w.snappy.sink = &w.sink
		w.stream = &w.snappy
		_, err = w.sink.Write([]byte(xerialMagic + xerialVersions))
	case LZ4:
		if w.lz4 == nil {
			w.lz4 = lz4.NewWriter(nil)
		}
		w.lz4.Reset(&w.sink)
		w.stream = w.lz4
		err = w.lz4.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false))
	case Zstd:
		if w.zstd == nil {
			w.zstd, err = zstd.NewWriter(nil,
				zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(zstdWriteWindow), zstd.WithEncoderCRC(false))
			if err != nil {
				return err
			}
		}
		w.zstd.Reset(&w.sink)
		w.stream = w.zstd
	default:
		w.stream = &w.sink
	}
	return err
}

func (w *compressor) write(p []byte) {
	if w.total += len(p); w.total > MaxDecompressed {
		w.err = errOutgrown
	}
	for len(p) > 0 && w.err == nil {
		n := min(len(p), chunkSize-len(w.chunk))
		w.chunk, p = append(w.chunk, p[:n]...), p[n:]
		if len(w.chunk) == chunkSize {
			w.flush()
		}
	}
}

func (w *compressor) flush() {
	if w.err == nil && len(w.chunk) > 0 {
		_, w.err = w.stream.Write(w.chunk)
	}
	w.chunk = w.chunk[:0]
}

// finish ends the stream, and returns the slice even after an error.
func (w *compressor) finish() ([]byte, error) {
	if w.flush(); w.err == nil {
		w.err = w.stream.Close()
	}
	return w.sink.out, w.err
}

func (w *compressor) release() {
	w.sink = sink{}
	// A codec that was left in the middle of a stream is not trusted with another.
	if w.err == nil {
		compressors.Put(w)
	}
}

// sink appends to a slice, up to a limit.
type sink struct {
	out  []byte
	room int
}

func (s *sink) Write(p []byte) (int, error) {
	if len(p) > s.room {
		return 0, errOutgrown
	}
	s.out, s.room = append(s.out, p...), s.room-len(p)
	return len(p), nil
}

func (*sink) Close() error { return nil }

// snappyWriter makes each write a block with its length in front.
type snappyWriter struct {
	sink  *sink
	block []byte
}

func (s *snappyWriter) Write(p []byte) (int, error) {
	if s.block == nil {
		s.block = make([]byte, 4+snappy.MaxEncodedLen(chunkSize))
	}
	size := len(snappy.Encode(s.block[4:], p))
	binary.BigEndian.PutUint32(s.block, uint32(size))
	if _, err := s.sink.Write(s.block[:4+size]); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (*snappyWriter) Close() error { return nil }
