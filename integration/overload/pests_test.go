//go:build integration && linux

package overload

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"time"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/brokertest"
	"shadowlog/internal/batch"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/wake"
)

// pest is a kind of client. Each connects again a moment after it is dropped.
type pest struct {
	name  string
	count int
	// act returns once the connection has failed.
	act func(context.Context, net.Conn)
}

func frameOf(req kmsg.Request) []byte { return new(kmsg.RequestFormatter).AppendRequest(nil, req, 1) }

// claim starts a frame that says it has this size, with this many bytes of it.
func claim(key kmsg.Key, version int16, size, sent int) []byte {
	b := binary.BigEndian.AppendUint32(nil, uint32(size))
	return append(binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(b, uint16(key)), uint16(version)), make([]byte, sent)...)
}

// sends writes once, and then reads whatever comes.
func sends(frame []byte) func(context.Context, net.Conn) {
	return func(_ context.Context, c net.Conn) {
		if _, err := c.Write(frame); err == nil {
			_, _ = io.Copy(io.Discard, c)
		}
	}
}

// repeats writes first, and then more once a second. It never reads.
func repeats(first, more []byte) func(context.Context, net.Conn) {
	return func(ctx context.Context, c net.Conn) {
		for _, err := c.Write(first); err == nil && wake.Sleep(ctx, time.Second); {
			_, err = c.Write(more)
		}
	}
}

// falseCount is a Fetch of 2 MiB that claims a topic for each of its bytes.
func falseCount() []byte {
	frame := frameOf(&kmsg.FetchRequest{Version: 4})
	const size = 2<<20 - 100
	binary.BigEndian.PutUint32(frame[len(frame)-4:], size)
	frame = append(frame, make([]byte, size)...)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}

// bomb is a Produce whose one record claims 1 GiB, and has more zeros than any batch may.
func bomb(codec batch.Codec) []byte {
	var packed bytes.Buffer
	record := binary.AppendVarint(append(binary.AppendVarint(nil, 1<<30), 0, 0, 0, 1), 1<<30-100)
	var w io.WriteCloser
	switch codec {
	case batch.Snappy:
		packed.Write(snappy.Encode(nil, append(record, make([]byte, 20<<20)...))) // as much as a batch of 1 MiB holds
	case batch.Gzip:
		w = gzip.NewWriter(&packed)
	default:
		w, _ = zstd.NewWriter(&packed, zstd.WithWindowSize(128<<20))
	}
	if w != nil {
		_, _ = io.Copy(w, io.MultiReader(bytes.NewReader(record), io.LimitReader(zeros{}, batch.MaxDecompressed+1<<20)))
		_ = w.Close()
	}
	return frameOf(brokertest.ProduceRequest(target, 0, batchtest.Build(batchtest.Values(1, ""), func(b *kmsg.RecordBatch) { b.Attributes, b.Records = int16(codec), packed.Bytes() })))
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func pests() []pest {
	fetch := brokertest.FetchRequest(history, 0, 0)
	fetch.MaxBytes, fetch.Topics[0].Partitions[0].PartitionMaxBytes = 1<<30, 1<<30
	greedy, everything := frameOf(fetch), frameOf(&kmsg.MetadataRequest{Version: 12})
	return []pest{
		{"idle", 1500, sends(nil)},
		{"idle after a request", 1500, sends(frameOf(&kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{}}))},
		{"a byte a second", 1000, repeats(claim(kmsg.Produce, 9, 100<<20, 0), []byte{0})},
		{"100 KiB of a huge frame, and then a byte a second", 500, repeats(claim(kmsg.Produce, 9, 100<<20, 100<<10), []byte{0})},
		{"the same of a usual frame", 500, repeats(claim(kmsg.Produce, 9, 1<<20, 100<<10), []byte{0})},
		{"most of a huge frame", 20, sends(claim(kmsg.Produce, 9, 100<<20, 90<<20))},
		{"oversized", 50, sends(claim(kmsg.Metadata, 9, 1<<31-1, 1000))},
		{"false counts", 10, sends(falseCount())},
		{"gzip bombs", 10, sends(slices.Repeat(bomb(batch.Gzip), 10))},
		{"snappy bombs", 10, sends(slices.Repeat(bomb(batch.Snappy), 10))},
		{"zstd bombs", 10, sends(slices.Repeat(bomb(batch.Zstd), 10))},
		{"fetches and never reads", 200, repeats(slices.Repeat(greedy, 20), greedy)},
		{"asks for all metadata and never reads", 50, repeats(slices.Repeat(everything, 100), everything)},
	}
}
