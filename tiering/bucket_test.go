package tiering

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"shadowlog/internal/batch"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/hot"
	"shadowlog/internal/vfs/memfs"
	"shadowlog/internal/wake"
	"shadowlog/remote"
	"shadowlog/remote/remotetest"
	"shadowlog/shadowindex"
)

const (
	testMemory = 8 << 20
	nodeMemory = 48 << 20
	latency    = 30 * time.Millisecond
)

// object is stored bytes, or simulated ones.
type object interface {
	io.ReaderAt
	Size() int64
}

// objects is a bucket in memory.
type objects struct {
	mu    sync.Mutex
	byKey map[string]object
}

func (s *objects) put(key string, o object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byKey[key] = o
}

func (s *objects) find(key string) (object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byKey[key] == nil {
		return nil, remote.ErrNotFound
	}
	return s.byKey[key], nil
}

func (s *objects) Create(_ context.Context, key string, data []byte) error {
	s.put(key, bytes.NewReader(bytes.Clone(data)))
	return nil
}

func (s *objects) Get(_ context.Context, key string) ([]byte, error) {
	o, err := s.find(key)
	if err != nil {
		return nil, err
	}
	return remote.ReadAll(io.NewSectionReader(o, 0, o.Size()), o.Size())
}

func (s *objects) Range(_ context.Context, key string, off, n int64) (io.ReadCloser, error) {
	o, err := s.find(key)
	if err == nil && off+n > o.Size() {
		err = remote.ErrShort
	}
	return io.NopCloser(io.NewSectionReader(o, off, n)), err
}

func (s *objects) List(_ context.Context, prefix, after string) (keys []string, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key := range s.byKey {
		if strings.HasPrefix(key, prefix) && key > after {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

func (s *objects) Delete(_ context.Context, keys []string) error {
	for _, key := range keys {
		s.remove(key)
	}
	return nil
}

func (s *objects) remove(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byKey, key)
}

// bucket is objects behind faults, and behind the counts that the tests go by.
type bucket struct {
	objects objects
	faults  remotetest.Faulty
	counts  *remote.Metered
}

func newBucket() *bucket {
	b := &bucket{objects: objects{byKey: map[string]object{}}}
	b.faults.Store, b.counts = &b.objects, remote.Meter(&b.faults)
	return b
}

func (b *bucket) gets() int64 { return b.counts.Ranges.Requests.Load() + b.counts.Gets.Requests.Load() }

func (b *bucket) bytes() int64 { return b.counts.Ranges.Bytes.Load() + b.counts.Gets.Bytes.Load() }

func (b *bucket) edit(t *testing.T, key string, edit func([]byte) []byte) {
	raw, err := b.objects.Get(t.Context(), key)
	if err != nil {
		t.Fatal(err)
	}
	b.objects.put(key, bytes.NewReader(edit(raw)))
}

// slow delays each ranged GET, by its number from 1, and returns the most that were under way at once.
func (b *bucket) slow(delay func(request int64) time.Duration) *atomic.Int32 {
	var now, most atomic.Int32
	var requests atomic.Int64
	b.faults.Intercept(func(ctx context.Context, call remotetest.Call) error {
		if call.Op != "range" || call.Done {
			return nil
		}
		n := now.Add(1)
		defer now.Add(-1)
		for seen := most.Load(); n > seen && !most.CompareAndSwap(seen, n); {
			seen = most.Load()
		}
		wake.Sleep(ctx, delay(requests.Add(1)))
		return ctx.Err()
	})
	return &most
}

func always(d time.Duration) func(int64) time.Duration {
	return func(int64) time.Duration { return d }
}

// stalling is a store whose first ranged GET stops after some bytes, with no error.
type stalling struct {
	remote.Store
	after   int64
	stalled atomic.Bool
}

type stall struct{ ctx context.Context }

func (s stall) Read([]byte) (int, error) {
	<-s.ctx.Done()
	return 0, s.ctx.Err()
}

func (s *stalling) Range(ctx context.Context, key string, off, n int64) (io.ReadCloser, error) {
	body, err := s.Store.Range(ctx, key, off, n)
	if !s.stalled.Swap(true) {
		body = io.NopCloser(io.MultiReader(io.LimitReader(body, s.after), stall{ctx}))
	}
	return body, err
}

// archive is one partition in a bucket, and a reader.
type archive struct {
	Partition
	*bucket
	t       testing.TB
	batches []batch.Batch
	made    uint64 // objects
	disk    *memfs.FS
	opts    Options
	reader  *Reader
}

func emptyArchive(t testing.TB, memory, cacheSize int64) *archive {
	a := &archive{bucket: newBucket(), t: t, disk: memfs.New()}
	a.Store, a.opts = a.counts, Options{FS: a.disk, CachePath: "/cache", CacheSize: cacheSize, Memory: memory, Logger: slog.Default()}
	a.open()
	t.Cleanup(func() { _ = a.reader.Close() })
	return a
}

// timeOf is out of order, and reaches its peak in the middle of the log.
func timeOf(offset int64) int64 { return 1000 + offset*7919%1009 }

// newArchive has settled extents, in which batch i holds offset i.
func newArchive(t testing.TB, segments, batchesEach, size int, cacheSize int64) *archive {
	a := emptyArchive(t, testMemory, cacheSize)
	a.grow(segments, batchesEach, size)
	return a
}

func (a *archive) grow(segments, batchesEach, size int) {
	for range segments {
		first := len(a.batches)
		for range batchesEach {
			a.add(batchtest.Build(batchtest.Values(timeOf(a.End), valueOf(a.End)+strings.Repeat("x", size))))
		}
		a.archive(a.batches[first:])
	}
}

func valueOf(offset int64) string { return fmt.Sprintf("<record %d>", offset) }

func (a *archive) add(b batch.Batch) {
	b.Stamp(a.End, 0)
	a.batches, a.End = append(a.batches, b), b.EndOffset()
}

func (a *archive) name() shadowindex.SegmentID {
	a.made++
	return shadowindex.SegmentID{Incarnation: 1, Shard: 1, Attempt: a.made * 0x9e3779b97f4a7c15, Level: shadowindex.Settled}
}

// write uploads a segment that has an extent for each run of batches.
func (a *archive) write(id shadowindex.SegmentID, batches ...[]batch.Batch) []shadowindex.Extent {
	buf, runs := bytes.Repeat([]byte{0}, shadowindex.SegmentHeaderSize), make([]shadowindex.Run, len(batches))
	for i, run := range batches {
		runs[i].Offset = run[0].BaseOffset()
		for _, b := range run {
			buf, runs[i].Size = append(buf, b...), runs[i].Size+len(b)
		}
	}
	segment, extents, err := shadowindex.FinishSegment(id, buf, runs)
	if err != nil {
		a.t.Fatal(err)
	}
	a.objects.put(id.Key(), bytes.NewReader(segment))
	return extents
}

func (a *archive) archive(batches []batch.Batch) {
	a.Extents = append(a.Extents, a.write(a.name(), batches)...)
	_, a.Archived = a.Bounds()
}

// page moves the first n extents into a new tree.
func (a *archive) page(n int) {
	s := shadowindex.Splicer{Name: a.name}
	a.Root, _ = s.Splice(nil, 0, 0, a.Extents[:n])
	a.Extents = a.Extents[n:]
	for id, raw := range s.Written {
		a.objects.put(id.Key(), bytes.NewReader(raw))
	}
}

// keepHot puts the batches from the nth on in the hot tier.
func (a *archive) keepHot(n int) {
	a.Hot, a.Log = nil, a
	for i := n; i < len(a.batches); i++ {
		b := a.batches[i]
		a.Hot = append(a.Hot, hot.Batch{Offset: b.BaseOffset(), MaxTime: b.MaxTime(), Index: uint64(i), Size: uint32(len(b)), Span: b.Span()})
	}
}

func (a *archive) ReadParts(parts []hot.Part) error {
	for _, part := range parts {
		copy(part.Dst, a.batches[part.Index])
	}
	return nil
}

func (a *archive) open() {
	var err error
	if a.reader, err = NewReader(a.opts); err != nil {
		a.t.Fatal(err)
	}
}

func (a *archive) reopen() {
	_ = a.reader.Close()
	a.open()
}

// readAt returns how many batches it got from offset, which lies in batch i or the gap before, after checking their bytes.
func (a *archive) readAt(ctx context.Context, offset int64, i, maxBytes int) (n int, _ error) {
	records, err := a.reader.Read(ctx, &a.Partition, Request{Offset: offset, MaxBytes: maxBytes, AtLeastOne: true})
	defer records.Release()
	for rest := records.Data; len(rest) > 0; n++ {
		var ok bool
		if rest, ok = bytes.CutPrefix(rest, a.batches[i+n]); !ok {
			return n, fmt.Errorf("batch %d has wrong bytes", i+n)
		}
	}
	if err == nil && (n == 0 || n > 1 && len(records.Data) > maxBytes) {
		err = fmt.Errorf("got %d batches in %d bytes for a limit of %d", n, len(records.Data), maxBytes)
	}
	return n, err
}

func (a *archive) read(ctx context.Context, i, maxBytes int) (int, error) {
	return a.readAt(ctx, a.batches[i].BaseOffset(), i, maxBytes)
}

// scanRange reads batches [from, to) as a consumer would.
func (a *archive) scanRange(from, to, maxBytes int) {
	a.t.Helper()
	for offset := a.batches[from].BaseOffset(); from < to; offset = a.batches[from-1].EndOffset() {
		n, err := a.readAt(a.t.Context(), offset, from, maxBytes)
		if err != nil {
			a.t.Fatal(err)
		}
		from += n
	}
}

func (a *archive) scan(maxBytes int) {
	a.t.Helper()
	a.scanRange(0, len(a.batches), maxBytes)
}

// cost returns the GETs that work makes, and their bytes.
func (b *bucket) cost(work func()) (gets, bytes int64) {
	gets, bytes = b.gets(), b.bytes()
	work()
	return b.gets() - gets, b.bytes() - bytes
}
