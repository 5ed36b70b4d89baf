package batch

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"shadowlog/internal/codec"
)

// Kafka's default levels. It takes its lz4 default to mean the fast compressor, and any other the thorough one.
const (
	defaultLZ4Level  = 9
	defaultZstdLevel = 3
)

// Compression is a codec, and a level as Kafka numbers them. Snappy has no levels.
type Compression struct {
	Codec Codec
	Level int
}

var (
	// A compressor at a high level takes tens of MiB, and more of them than cores would add no speed.
	recompressing = make(chan struct{}, runtime.GOMAXPROCS(0))
	// levelled has a *sync.Pool of compressors for each Compression that effective returns.
	levelled sync.Map
)

// effective turns the level into the library's own, of which there are few.
func (c Compression) effective() Compression {
	switch {
	case c.Codec == Gzip:
	case c.Codec == LZ4 && c.Level != defaultLZ4Level:
		c.Level = int(lz4.Level1) << ((c.Level - 1) / 2) // from 17 levels to 9
	case c.Codec == Zstd:
		c.Level = int(zstd.EncoderLevelFromZstd(cmp.Or(c.Level, defaultZstdLevel)))
	default:
		c.Level = 0
	}
	return c
}

// newCompressor takes an effective Compression. Opening a compressor keeps the level of the writer that it has.
func newCompressor(c Compression) (_ *compressor, err error) {
	w := &compressor{chunk: make([]byte, 0, chunkSize)}
	switch c.Codec {
	case Gzip:
		w.gzip, err = gzip.NewWriterLevel(nil, c.Level)
	case LZ4:
		w.lz4 = lz4.NewWriter(nil)
		err = w.lz4.Apply(lz4.CompressionLevelOption(lz4.CompressionLevel(c.Level)))
	case Zstd:
		w.zstd, err = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.EncoderLevel(c.Level)),
			zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(zstdWriteWindow), zstd.WithEncoderCRC(false))
	default:
	}
	return w, err
}

// Recompress writes to the start of dst a batch that Admit has passed, with another compression and nothing else
// changed. The records stream through, so it takes little other memory. If dst is too short, the error is ErrTooLarge.
func (b Batch) Recompress(dst []byte, to Compression) (_ Batch, err error) {
	recompressing <- struct{}{}
	defer func() { <-recompressing }()
	to = to.effective()
	stored, _ := levelled.LoadOrStore(to, new(sync.Pool))
	pool := stored.(*sync.Pool)
	w, reused := pool.Get().(*compressor)
	if !reused {
		if w, err = newCompressor(to); err != nil {
			return nil, err
		}
	}
	out, err := b.copyRecords(w, to.Codec, append(dst[:0], b[:HeaderSize]...), len(dst))
	switch {
	case errors.Is(err, errOutgrown) || len(out) > len(dst):
		return nil, fmt.Errorf("%w: it has more than %d bytes once it is recompressed", ErrTooLarge, len(dst))
	case err != nil:
		return nil, err
	}
	w.sink = sink{}
	pool.Put(w)
	binary.BigEndian.PutUint32(out[atLength:], uint32(len(out)-atLeaderEpoch))
	binary.BigEndian.PutUint16(out[atAttributes:], uint16(b.int16At(atAttributes)&^codecMask|int16(to.Codec)))
	binary.BigEndian.PutUint32(out[atCRC:], codec.Checksum(out[atAttributes:]))
	return out, nil
}

func (b Batch) copyRecords(w *compressor, to Codec, header []byte, limit int) ([]byte, error) {
	var c cursor
	defer c.close()
	if err := errors.Join(c.open(b), w.open(to, header)); err != nil {
		return nil, err
	}
	w.sink.room = limit - len(w.sink.out)
	for c.refill(); len(c.unread) > 0 && w.err == nil; c.refill() {
		w.write(c.unread)
		c.unread = nil
	}
	if c.err != nil {
		return nil, c.failure("its records")
	}
	return w.finish()
}

// HasLogAppendTime reports whether the header says that a broker gave the records their time.
func (b Batch) HasLogAppendTime() bool { return b.has(logAppendTimeFlag) }
