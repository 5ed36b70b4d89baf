package tiering

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"shadowlog/internal/batch"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/vfs/memfs"
	"shadowlog/remote"
	"shadowlog/remote/file"
	"shadowlog/remote/remotetest"
	"shadowlog/shadowindex"
)

const testMemory = 16 << 20

// archive is one partition that lives only in a bucket. Batch i holds offset i.
type archive struct {
	Partition
	batches [][]byte
	faults  *remotetest.Faulty
	counts  *remote.Metered
	disk    *memfs.FS
	reader  *Reader
}

// timeOf is out of order, and reaches its peak in the middle of the log.
func timeOf(offset int) int64 { return int64(1000 + offset*7919%1009) }

func newArchive(t *testing.T, segments, batchesEach, size int, cacheSize int64) *archive {
	a := &archive{faults: &remotetest.Faulty{Store: file.New(memfs.New(), "/")}, disk: memfs.New()}
	a.counts = &remote.Metered{Store: a.faults}
	a.Store = a.counts
	for s := range segments {
		var data []byte
		for range batchesEach {
			b := batch.Batch(batchtest.Build(batchtest.Values(timeOf(len(a.batches)), fmt.Sprint(a.End, strings.Repeat("x", size)))))
			b.Stamp(a.End, 0)
			data, a.batches, a.End = append(data, b...), append(a.batches, b), a.End+1
		}
		id, runs := shadowindex.SegmentID{Attempt: uint64(s)}, []shadowindex.Run{{Size: len(data)}}
		buf := make([]byte, shadowindex.SegmentRoom(runs))
		copy(buf[shadowindex.SegmentHeaderSize:], data)
		segment, extents, err := shadowindex.FinishSegment(id, buf, runs)
		if err = errors.Join(err, a.Store.Create(t.Context(), id.Key(), segment)); err != nil {
			t.Fatal(err)
		}
		a.Extents = append(a.Extents, extents...)
	}
	var err error
	a.reader, err = NewReader(Options{FS: a.disk, CachePath: "/cache", CacheSize: cacheSize, Memory: testMemory, Logger: slog.Default()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = a.reader.Close() })
	return a
}

// read returns how many batches it got, after checking their bytes.
func (a *archive) read(ctx context.Context, offset, maxBytes int) (n int, _ error) {
	records, err := a.reader.Read(ctx, &a.Partition, Request{Offset: int64(offset), MaxBytes: maxBytes, AtLeastOne: true})
	defer records.Release()
	for rest := records.Data; len(rest) > 0; n++ {
		var ok bool
		if rest, ok = bytes.CutPrefix(rest, a.batches[offset+n]); !ok {
			return n, fmt.Errorf("offset %d has wrong bytes", offset+n)
		}
	}
	if err == nil && (n == 0 || n > 1 && len(records.Data) > maxBytes) {
		err = fmt.Errorf("got %d batches in %d bytes for a limit of %d", n, len(records.Data), maxBytes)
	}
	return n, err
}

func (a *archive) scan(t *testing.T, maxBytes int) {
	t.Helper()
	for offset := 0; offset < len(a.batches); {
		n, err := a.read(t.Context(), offset, maxBytes)
		if err != nil {
			t.Fatal(err)
		}
		offset += n
	}
}

// slow gives each ranged GET this latency, and returns the most that were under way at once.
func (a *archive) slow(latency time.Duration) *atomic.Int32 {
	var now, most atomic.Int32
	a.faults.Intercept(func(ctx context.Context, call remotetest.Call) error {
		if call.Op != "range" || call.Done {
			return nil
		}
		n := now.Add(1)
		defer now.Add(-1)
		for seen := most.Load(); n > seen && !most.CompareAndSwap(seen, n); {
			seen = most.Load()
		}
		select {
		case <-time.After(latency):
		case <-ctx.Done():
		}
		return ctx.Err()
	})
	return &most
}

func TestScanReadsAheadInFewLargeRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArchive(t, 2, 512, 64<<10, 128<<20) // 64 MiB
		a.slow(30 * time.Millisecond)
		began := time.Now()
		a.scan(t, 1<<20)
		// Without read-ahead, each of the 64 reads would wait for its own request.
		gets, waits := a.counts.Ranges.Requests.Load(), time.Since(began)/(30*time.Millisecond)
		if bytes := a.counts.Ranges.Bytes.Load(); gets > 32 || waits > 16 || bytes != a.counts.Puts.Bytes.Load() {
			t.Fatalf("%d GETs of %d bytes, and %d waits", gets, bytes, waits)
		}
		if a.scan(t, 100); a.counts.Ranges.Requests.Load() != gets {
			t.Fatal("a second scan did not come from the cache")
		}
	})
}

func TestRandomReadCostsLittleMoreThanItsBytes(t *testing.T) {
	a := newArchive(t, 1, 32, 1<<20, 0)
	for _, offset := range []int{20, 3, 11} {
		if _, err := a.read(t.Context(), offset, 1<<20); err != nil {
			t.Fatal(err)
		}
	}
	if gets, bytes := a.counts.Ranges.Requests.Load(), a.counts.Ranges.Bytes.Load(); gets != 4 || bytes > 5<<20 {
		t.Fatalf("%d GETs of %d bytes; want one for the table and one for each record", gets, bytes)
	}
}

func TestDownloadOutlivesItsReadAndIsShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArchive(t, 1, 3, 100, 0)
		a.slow(time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		if _, err := a.read(ctx, 0, 1000); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		var readers sync.WaitGroup
		for i := range 9 {
			readers.Go(func() {
				if _, err := a.read(t.Context(), i%3, 1000); err != nil {
					t.Error(err)
				}
			})
		}
		if readers.Wait(); a.counts.Ranges.Requests.Load() != 1 {
			t.Fatalf("%d GETs", a.counts.Ranges.Requests.Load())
		}
	})
}

func TestHungDownloadEndsAndIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArchive(t, 1, 3, 100, 0)
		a.slow(24 * time.Hour)
		_, err := a.read(t.Context(), 0, 1000)
		if object, ok := errors.AsType[*ObjectError](err); !ok || object.Key != a.Extents[0].Segment.Key() || object.End != 3 {
			t.Fatalf("got %v", err)
		}
		a.faults.Intercept(nil)
		a.scan(t, 1000)
	})
}

func TestRandomReadersStayWithinEveryBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const cacheSize = 4 << 20
		a := newArchive(t, 8, 32, 300<<10, cacheSize)
		connections := a.slow(30 * time.Millisecond)
		var readers sync.WaitGroup
		for seed := range uint64(200) {
			readers.Go(func() {
				rng := rand.New(rand.NewPCG(seed, 0))
				for range 5 {
					if _, err := a.read(t.Context(), rng.IntN(len(a.batches)), rng.IntN(2<<20)); err != nil {
						t.Errorf("seed %d: %v", seed, err)
					}
					c := a.reader.cache
					c.mu.Lock()
					if held := len(c.pages) * pageSize; c.bytes > testMemory || held > 2*testMemory+len(a.Extents)*pageSize {
						t.Errorf("%d bytes are cached and %d are held", c.bytes, held)
					}
					c.mu.Unlock()
				}
			})
		}
		readers.Wait()
		if !a.reader.coldMemory.TryAcquire(testMemory) || a.reader.CacheBytes() != cacheSize || connections.Load() > maxConnections {
			t.Fatalf("memory leaked, or the disk cache has %d bytes, or there were %d connections", a.reader.CacheBytes(), connections.Load())
		}
	})
}

func TestBatchLargerThanEveryBudgetIsServed(t *testing.T) {
	newArchive(t, 1, 2, testMemory+1<<20, 0).scan(t, 1<<20)
}

func TestDamagedOrFullCacheDiskIsOnlyAMiss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArchive(t, 1, 400, 64<<10, 64<<20)
		a.disk.SetFree(10 << 20)
		a.scan(t, 1<<20)
		a.disk.SetFree(100 << 20)
		a.scan(t, 1<<20)
		synctest.Wait()
		gets := a.counts.Ranges.Requests.Load()
		a.disk.Damage("/cache", func(b []byte) []byte {
			for i := 1000; i < len(b); i += pageSize {
				b[i] ^= 1
			}
			return b
		})
		if a.scan(t, 1<<20); a.counts.Ranges.Requests.Load() == gets {
			t.Fatal("the damage was never met")
		}
	})
}

func TestTimeLookupIsRightAndCheapWithTimestampsOutOfOrder(t *testing.T) {
	a := newArchive(t, 10, 40, 20<<10, 0)
	for _, target := range []int64{0, 1500, 1990, 2005, a.MaxTime(), a.MaxTime() + 1} {
		wantOffset, wantTime := int64(-1), int64(-1)
		for i := len(a.batches) - 1; i >= 0; i-- {
			if timeOf(i) >= target {
				wantOffset, wantTime = int64(i), timeOf(i)
			}
		}
		before := a.counts.Ranges.Requests.Load()
		offset, time, err := a.reader.FindTime(t.Context(), &a.Partition, target)
		if gets := a.counts.Ranges.Requests.Load() - before; offset != wantOffset || time != wantTime || err != nil || gets > 2 {
			t.Errorf("time %d: got offset %d at %d in %d GETs, %v; want %d at %d", target, offset, time, gets, err, wantOffset, wantTime)
		}
	}
}

func TestEpochEndsAsInKafka(t *testing.T) {
	p := Partition{End: 30, Epoch: 9, Epochs: shadowindex.Epochs{{Epoch: 2, Start: 0}, {Epoch: 5, Start: 10}}}
	for epoch, want := range map[int32][2]int64{-1: {-1, -1}, 1: {1, 0}, 2: {2, 10}, 4: {2, 10}, 5: {5, 30}, 8: {5, 30}, 9: {9, 30}, 10: {-1, -1}} {
		if found, end := p.EpochEnd(epoch); [2]int64{int64(found), end} != want {
			t.Errorf("epoch %d: got %d and %d, want %v", epoch, found, end, want)
		}
	}
}
