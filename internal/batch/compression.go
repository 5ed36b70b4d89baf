package batch

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"weak"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"shadowlog/internal/buffer"
)

// Codec is a compression codec, numbered as in a batch's attributes.
type Codec int8

// Kafka's codecs.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

const (
	maxZstdWindow = 128 << 20 // what level 22 asks for
	// usualMemory is the zstd window of level 19, and far more than the snappy block of any client's defaults.
	usualMemory = 8 << 20
	// Snappy's best case turns 3 bytes into 64, so a block that claims more is lying.
	maxSnappyRatio = 22

	xerialMagic      = "\x82SNAPPY\x00"
	xerialHeaderSize = 16
)

var (
	// More decompressions than this at once would add memory and no speed.
	decompressing = make(chan struct{}, 2*runtime.GOMAXPROCS(0))
	decompressors sync.Pool
	// One decompression at a time may take more than usualMemory.
	decompressingLarge = make(chan struct{}, 1)
	// A pool would keep one for each processor.
	largeDecompressor weak.Pointer[decompressor]
)

type decompressor struct {
	input  bytes.Reader
	gzip   gzip.Reader
	snappy snappyReader
	lz4    *lz4.Reader
	zstd   *zstd.Decoder
	large  bool
}

// needsMuchMemory looks at what the data claims. Of zstd it reads the first frame, which the later ones must not exceed.
func needsMuchMemory(c Codec, data []byte) bool {
	if c == Zstd {
		var h zstd.Header
		return h.Decode(data) == nil && (h.Skippable || h.WindowSize > usualMemory || h.SingleSegment && h.FrameContentSize > usualMemory)
	}
	for s := newSnappyReader(data); c == Snappy && len(s.input)*maxSnappyRatio > usualMemory; {
		block, err := s.cut()
		if n, _ := snappy.DecodedLen(block); err != nil || n > usualMemory {
			return err == nil
		}
	}
	return false
}

func acquireDecompressor(large bool) *decompressor {
	if large {
		decompressingLarge <- struct{}{}
		return cmp.Or(largeDecompressor.Value(), &decompressor{large: true})
	}
	decompressing <- struct{}{}
	if d, ok := decompressors.Get().(*decompressor); ok {
		return d
	}
	return &decompressor{lz4: lz4.NewReader(nil)}
}

func (d *decompressor) release() {
	d.input.Reset(nil)
	d.snappy.block.Release()
	d.snappy = snappyReader{}
	if d.large {
		largeDecompressor = weak.Make(d)
		<-decompressingLarge
		return
	}
	decompressors.Put(d)
	<-decompressing
}

func (d *decompressor) open(c Codec, data []byte) (_ io.Reader, err error) {
	d.input.Reset(data)
	switch c {
	case Gzip:
		return &d.gzip, d.gzip.Reset(&d.input)
	case Snappy:
		d.snappy = newSnappyReader(data)
		return &d.snappy, nil
	case LZ4:
		d.lz4.Reset(&d.input)
		return d.lz4, nil
	case Zstd:
		if d.zstd == nil {
			window := uint64(usualMemory)
			if d.large {
				window = maxZstdWindow
			}
			d.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window))
			if err != nil {
				return nil, err
			}
		}
		return d.zstd, d.zstd.Reset(&d.input)
	default:
		return nil, fmt.Errorf("codec %d is unknown", c)
	}
}

// snappyReader reads both forms that clients send: one bare block, or Java's length-prefixed blocks.
type snappyReader struct {
	input  []byte
	framed bool
	block  *buffer.Buffer
	unread []byte
}

func newSnappyReader(data []byte) snappyReader {
	if len(data) >= xerialHeaderSize && string(data[:len(xerialMagic)]) == xerialMagic {
		return snappyReader{input: data[xerialHeaderSize:], framed: true}
	}
	return snappyReader{input: data}
}

func (s *snappyReader) Read(p []byte) (int, error) {
	for len(s.unread) == 0 {
		if len(s.input) == 0 {
			return 0, io.EOF
		}
		if err := s.nextBlock(); err != nil {
			return 0, err
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// cut takes the next block off the input.
func (s *snappyReader) cut() (block []byte, _ error) {
	size := len(s.input)
	if s.framed {
		if size < 4 || int64(binary.BigEndian.Uint32(s.input)) > int64(size-4) {
			return nil, errors.New("a snappy block is cut short")
		}
		size, s.input = int(binary.BigEndian.Uint32(s.input)), s.input[4:]
	}
	block, s.input = s.input[:size], s.input[size:]
	return block, nil
}

func (s *snappyReader) nextBlock() error {
	compressed, err := s.cut()
	if err != nil {
		return err
	}
	n, err := snappy.DecodedLen(compressed)
	switch {
	case err != nil:
		return err
	case n > len(compressed)*maxSnappyRatio:
		return snappy.ErrCorrupt
	case n > MaxDecompressed:
		return ErrTooLarge
	}
	s.block.Release()
	s.block = buffer.Get(n)
	// The lenient decoder also takes S2 extensions, which other clients could not read.
	s.unread, err = snappy.DecodeStrict(s.block.B, compressed)
	return err
}
