package batch

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/batch/batchtest"
)

func TestAHeavyBatchIsTakenInTurnAndHoldsUpNoLightOne(t *testing.T) {
	sized := func(size int, edit func(*kmsg.RecordBatch)) Batch {
		return batchtest.Build(batchtest.Values(1, strings.Repeat("x", size)), edit)
	}
	heavy := map[string]Batch{"a large window": sized(1<<20, func(b *kmsg.RecordBatch) {
		var out bytes.Buffer
		w, _ := zstd.NewWriter(&out, zstd.WithWindowSize(2*usualMemory))
		_, _ = w.Write(b.Records)
		_ = w.Close()
		b.Attributes, b.Records = int16(Zstd), out.Bytes()
	})}
	for range cap(heavyChecks) {
		heavyChecks <- struct{}{}
	}
	for name, codec := range map[string]kgo.CompressionCodec{
		"gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	} {
		if _, err := sized(1<<20, batchtest.Compressed(codec)).AdmitLight(); err != nil {
			t.Errorf("a light batch of %s: %v", name, err)
		}
		heavy[name] = sized(usualMemory+1, batchtest.Compressed(codec))
	}
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := heavy["gzip"].AdmitHeavy(gone); !errors.Is(err, context.Canceled) {
		t.Errorf("a wait that is given up: %v", err)
	}
	for range cap(heavyChecks) {
		<-heavyChecks
	}
	for name, b := range heavy {
		_, light := b.AdmitLight()
		if _, err := b.AdmitHeavy(t.Context()); err != nil || !errors.Is(light, ErrHeavy) {
			t.Errorf("%s: got %v, and then %v", name, light, err)
		}
	}
}
