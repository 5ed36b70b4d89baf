package tiering

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/batch"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/vfs"
	"shadowlog/remote/remotetest"
	"shadowlog/shadowindex"
)

const (
	extentSize = 31 << 20
	// Each simulated batch holds one record, and spans this many offsets and milliseconds.
	batchSpan = 1000
	firstTime = 1_700_000_000_000
)

// simulation makes 31 MiB segments that share their records' bytes. Each has batch headers and a footer of its own,
// from FinishSegment, so that every checksum is real.
type simulation struct {
	*archive
	batchSize, batchesEach int64
	shared, scratch        []byte
}

type simulated struct {
	*simulation
	headers, footer []byte
}

func simulate(a *archive, valueSize int) *simulation {
	b := batchtest.Build(batchtest.Values(0, strings.Repeat("x", valueSize)), func(b *kmsg.RecordBatch) { b.LastOffsetDelta = batchSpan - 1 })
	s := &simulation{archive: a, batchSize: int64(len(b)), batchesEach: extentSize / int64(len(b))}
	s.shared = append(make([]byte, shadowindex.SegmentHeaderSize), bytes.Repeat(b, int(s.batchesEach))...)
	s.scratch = append(make([]byte, 0, len(s.shared)+1<<20), s.shared...)
	return s
}

func (s *simulation) span() int64 { return s.batchesEach * batchSpan }

func (s *simulation) extent(n int64) shadowindex.Extent {
	segment := simulated{simulation: s}
	for i := range s.batchesEach {
		b, offset := batch.Batch(s.scratch[shadowindex.SegmentHeaderSize+i*s.batchSize:][:s.batchSize]), n*s.span()+i*batchSpan
		b.Stamp(offset, 0)
		b.SetLogAppendTime(firstTime + offset)
		segment.headers = append(segment.headers, b[:batch.HeaderSize]...)
	}
	id := s.name()
	raw, extents, err := shadowindex.FinishSegment(id, s.scratch, []shadowindex.Run{{Size: int(s.batchesEach * s.batchSize), Offset: n * s.span()}})
	if err != nil {
		s.t.Fatal(err)
	}
	segment.footer = bytes.Clone(raw[len(s.shared):])
	s.objects.put(id.Key(), segment)
	return extents[0]
}

func (s simulated) Size() int64 { return int64(len(s.shared) + len(s.footer)) }

func (s simulated) ReadAt(p []byte, off int64) (int, error) {
	overlay := func(part []byte, at int64) {
		if at < off+int64(len(p)) && off < at+int64(len(part)) {
			copy(p[max(0, at-off):], part[max(0, off-at):])
		}
	}
	overlay(s.shared, 0)
	overlay(s.footer, int64(len(s.shared)))
	for i := max(0, off/s.batchSize-1); i < min(s.batchesEach, (off+int64(len(p)))/s.batchSize+1); i++ {
		overlay(s.headers[i*batch.HeaderSize:][:batch.HeaderSize], shadowindex.SegmentHeaderSize+i*s.batchSize)
	}
	return len(p), nil
}

// fill gives the partition this many extents, all in pages.
func (s *simulation) fill(extents int) {
	for n := range int64(extents) {
		s.Extents = append(s.Extents, s.extent(n))
	}
	s.page(extents)
	s.End, s.Archived = s.Root.End, s.Root.End
}

// sparse gives the partition a tree of full pages over this many bytes. The probed extents, and the pages on the way
// to them, are objects. Every other entry has true offsets, times and sizes, and names an object that is not there.
func (s *simulation) sparse(size int64, probes int, rng *rand.Rand) (probed []int64) {
	model := s.extent(0)
	extents := size/model.Size + 1
	for probed = []int64{0, extents - 1}; len(probed) < probes; {
		probed = append(probed, rng.Int64N(extents))
	}
	var build func(first, width int64, height uint8) shadowindex.Page
	build = func(first, width int64, height uint8) shadowindex.Page {
		id, end := s.name(), min(first+width, extents)
		if id.Level = shadowindex.PageLevel; !slices.ContainsFunc(probed, func(n int64) bool { return first <= n && n < end }) {
			return shadowindex.Page{
				ID: id, Height: height, Offset: first * s.span(), End: end * s.span(), MaxTime: firstTime + end*s.span() - batchSpan,
				Bytes: (end - first) * model.Size, Size: 20 << 10,
			}
		}
		var entries shadowindex.Entries
		for n := first; n < end && height == 0; n++ {
			e := model
			e.Segment, e.Offset, e.End, e.MaxTime = s.name(), n*s.span(), (n+1)*s.span(), model.MaxTime+n*s.span()
			if slices.Contains(probed, n) {
				e = s.extent(n)
			}
			entries.Extents = append(entries.Extents, e)
		}
		for n := first; n < end && height > 0; n += width / shadowindex.BranchSize {
			entries.Pages = append(entries.Pages, build(n, width/shadowindex.BranchSize, height-1))
		}
		page, raw := shadowindex.NewPage(id, entries)
		s.objects.put(id.Key(), bytes.NewReader(raw))
		return page
	}
	width, height := int64(shadowindex.LeafSize), uint8(0)
	for ; width < extents; height++ {
		width *= shadowindex.BranchSize
	}
	s.Root = new(build(0, width, height))
	s.End, s.Archived = s.Root.End, s.Root.End
	return probed
}

// consume reads offsets [from, to) in fetches of 1 MiB, and returns their bytes.
func (s *simulation) consume(from, to int64, each func()) (size int64) {
	for from < to {
		records, err := s.reader.Read(s.t.Context(), &s.Partition, Request{Offset: from, MaxBytes: 1 << 20, AtLeastOne: true})
		if err != nil || batch.Batch(records.Data).BaseOffset() != from/batchSpan*batchSpan {
			s.t.Errorf("offset %d: %d bytes, %v", from, len(records.Data), err)
			return size
		}
		from, size = from+int64(len(records.Data))/s.batchSize*batchSpan, size+int64(len(records.Data))
		records.Release()
		each()
	}
	return size
}

func TestAnyOffsetOrTimeInAPebibyteIsSixGETsAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const seed = 1
		rng := rand.New(rand.NewPCG(seed, 0))
		// Batches of just over half a block make the longest tables.
		s := simulate(emptyArchive(t, nodeMemory, 0), shadowindex.BlockSize/2)
		probed := s.sparse(1<<50, 24, rng)
		var mostGets, mostBytes int64
		cold := func(lookup func()) {
			s.reopen()
			gets, bytes := s.cost(lookup)
			for key := range s.reader.cache.chunks {
				if key.id.Level != shadowindex.PageLevel && key.pos%chunkSize == 0 {
					bytes -= key.size // records
				}
			}
			mostGets, mostBytes = max(mostGets, gets), max(mostBytes, bytes)
		}
		for _, n := range probed {
			offset := n*s.span() + rng.Int64N(s.batchesEach)*batchSpan
			cold(func() {
				records, err := s.reader.Read(t.Context(), &s.Partition, Request{Offset: offset + 7, MaxBytes: 1 << 20, AtLeastOne: true})
				defer records.Release()
				if err != nil || batch.Batch(records.Data).BaseOffset() != offset {
					t.Fatalf("seed %d, offset %d: %v", seed, offset, err)
				}
			})
			cold(func() {
				if found, _, err := s.reader.FindTime(t.Context(), &s.Partition, firstTime+offset-7); found != offset || err != nil {
					t.Fatalf("seed %d: found offset %d, not %d: %v", seed, found, offset, err)
				}
			})
			cold(func() {
				keep := s.Root.Bytes - n*s.batchesEach*s.batchSize
				if found, err := s.reader.OffsetForSize(t.Context(), &s.Partition, keep); found != n*s.span() || err != nil {
					t.Fatalf("seed %d: %d bytes start at %d, not %d: %v", seed, keep, found, n*s.span(), err)
				}
			})
		}
		cold(func() {
			if found, _, err := s.reader.FindMaxTime(t.Context(), &s.Partition); found != s.End-batchSpan || err != nil {
				t.Fatalf("the largest timestamp is at %d: %v", found, err)
			}
		})
		t.Logf("%d bytes in the partition; at most %d GETs, and %d bytes of index", s.Root.Bytes, mostGets, mostBytes)
		if mostGets > 6 || mostBytes > 128<<10 {
			t.Fail()
		}
	})
}

func TestStartCostsTheSameAtATebibyteAndAPebibyte(t *testing.T) {
	type cost struct{ requests, bytes, heap int64 }
	start := func(size int64) cost {
		s := simulate(emptyArchive(t, nodeMemory, 0), 1<<20)
		s.sparse(size, 2, nil)
		o := newOrigin(t, s.bucket)
		o.publish(shadowindex.Change{End: s.End, Whole: &shadowindex.Past{Root: s.Root}})
		o.checkpoint()
		f := o.follower()
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		gets, bytes := s.cost(func() { o.check(f.Poll(t.Context())) })
		runtime.ReadMemStats(&after)
		if p, _ := f.Partition(o.id); p.End != s.End || *p.Root != *s.Root {
			t.Fatalf("loaded %+v", p)
		}
		return cost{gets + s.counts.Lists.Requests.Load(), bytes, int64(after.TotalAlloc - before.TotalAlloc)}
	}
	small, large := start(1<<40), start(1<<50)
	t.Logf("1 TiB: %+v; 1 PiB: %+v", small, large)
	if large.requests != small.requests || large.bytes > small.bytes+16 || large.heap > small.heap+16<<10 {
		t.Fail()
	}
}

func TestScanTakesFewRequestsAndKeepsTheBucketBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := simulate(emptyArchive(t, nodeMemory, 0), 100<<10)
		s.fill(50)
		s.faults.Store = remotetest.CloudProfile(&s.objects)
		began := time.Now()
		size := s.consume(0, s.End, s.checkBudgets)
		// The clock is simulated, so this is the speed that the requests allow, with a processor that takes no time.
		perGiB, speed := s.gets()<<30/size, float64(size)/time.Since(began).Seconds()/1e6
		t.Logf("%d GETs a GiB, %.4f bytes fetched for each read, %.0f MB/s", perGiB, float64(s.bytes())/float64(size), speed)
		if perGiB > 200 || s.bytes() > size+size/100 || speed < 900 {
			t.Fail()
		}
	})
}

func TestManyScansShareTheWindowAndKeepTheirRequestsLarge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const scans, extentsEach = 8, 4
		s := simulate(emptyArchive(t, nodeMemory, 0), 100<<10)
		s.fill(scans * extentsEach)
		s.faults.Store = remotetest.CloudProfile(&s.objects)
		sizes, size := make(chan int64), int64(0)
		for i := range int64(scans) {
			go func() { sizes <- s.consume(i*extentsEach*s.span(), (i+1)*extentsEach*s.span(), s.checkBudgets) }()
		}
		for range scans {
			size += <-sizes
		}
		// Each scan starts with small requests, and reads ahead past its end.
		if s.gets() > 300 || s.bytes() > size+size/5 {
			t.Fatalf("%d GETs of %d bytes, to read %d", s.gets(), s.bytes(), size)
		}
	})
}

func TestScanOfTinyExtentsIsWide(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const extents = 10_000
		a := newArchive(t, extents, 1, 200, 0)
		a.page(extents - 100)
		connections, began := a.slow(always(latency)), time.Now()
		a.scan(1 << 20)
		waits := time.Since(began) / latency
		t.Logf("%d GETs in %d round trips, at most %d at once", a.gets(), waits, connections.Load())
		if a.gets() > int64(a.made) || waits > extents/80 || connections.Load() > maxAhead+1 {
			t.Fail()
		}
	})
}

func TestScanDoesNotFlushWhatRandomReadersUse(t *testing.T) {
	for name, c := range map[string]struct{ cacheSize, records int64 }{"memory": {0, 3}, "disk": {32 << 20, 20}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := simulate(emptyArchive(t, 2*testMemory, c.cacheSize), 1<<20)
				s.fill(6)
				s.slow(always(latency))
				random := func() {
					for i := c.records; i > 0; i-- {
						s.consume(2*i*batchSpan, 2*i*batchSpan+1, synctest.Wait)
					}
					time.Sleep(3 * runMemory)
				}
				random()
				s.consume(2*s.span(), s.End, synctest.Wait)
				if gets, _ := s.cost(random); gets > 0 {
					t.Fatalf("%d GETs after the scan", gets)
				}
			})
		})
	}
}

// BenchmarkColdScan has one consumer read 4 GiB under the cloud profile. The store costs one copy of each byte.
func BenchmarkColdScan(b *testing.B) {
	for _, c := range []struct{ memory, cacheSize int64 }{{32, 0}, {48, 0}, {64, 0}, {48, 1024}} {
		b.Run(fmt.Sprintf("memory=%dMiB/disk=%dMiB", c.memory, c.cacheSize), func(b *testing.B) {
			s := simulate(emptyArchive(b, c.memory<<20, c.cacheSize<<20), 100<<10)
			s.fill(132)
			s.faults.Store, s.opts.FS = remotetest.CloudProfile(&s.objects), vfs.OS{}
			b.SetBytes(s.Root.Bytes)
			began := processorTime()
			for b.Loop() {
				s.opts.CachePath = b.TempDir() + "/cache"
				s.reopen()
				s.consume(0, s.End, func() {})
			}
			b.ReportMetric(float64(s.gets()<<30)/float64(s.Root.Bytes)/float64(b.N), "GETs/GiB")
			b.ReportMetric((processorTime()-began).Seconds()/float64(s.Root.Bytes>>20)*1024/float64(b.N), "CPU-s/GiB")
			_ = s.reader.Close()
		})
	}
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
