package batch

import (
	"bytes"
	"errors"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/batch/batchtest"
)

func TestRecompressChangesNothingButTheCodec(t *testing.T) {
	transactional := func(b *kmsg.RecordBatch) { b.Attributes |= transactionalFlag | deleteHorizonFlag }
	plain, room := stamped(keyed, transactional), make([]byte, 1<<20)
	for _, from := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		b := stamped(keyed, transactional, batchtest.Compressed(from))
		for _, to := range []Compression{{None, 0}, {Gzip, -1}, {Gzip, 9}, {Snappy, 0}, {LZ4, 1}, {LZ4, 9}, {LZ4, 17}, {Zstd, -131072}, {Zstd, 0}, {Zstd, 22}} {
			out, err := b.Recompress(room, to)
			if err != nil {
				t.Fatal(b.Codec(), to, err)
			}
			records, unpackErr := batchtest.Unpack(out)
			back, err := out.Recompress(make([]byte, len(plain)), Compression{})
			if err = errors.Join(err, unpackErr); err != nil || out.Codec() != to.Codec || !reflect.DeepEqual(records, keyed) || !bytes.Equal(back, plain) {
				t.Errorf("from codec %d to %v changed the batch: %v", b.Codec(), to, err)
			}
		}
	}
}

func TestRecompressKeepsToItsRoom(t *testing.T) {
	b := stamped(keyed, batchtest.Compressed(kgo.GzipCompression()))
	for _, to := range []Compression{{None, 0}, {Gzip, 1}, {Snappy, 0}, {LZ4, 9}, {Zstd, 3}} {
		out, _ := b.Recompress(make([]byte, 1<<20), to)
		for _, room := range []int{0, HeaderSize, len(out) - 1, len(out)} {
			if _, err := b.Recompress(make([]byte, room), to); errors.Is(err, ErrTooLarge) != (room < len(out)) {
				t.Errorf("%v needs %d bytes, and with %d gave %v", to, len(out), room, err)
			}
		}
	}
}
