package tiering

import (
	"bytes"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"shadowlog/internal/buffer"
	"shadowlog/internal/codec"
	"shadowlog/internal/golden"
	"shadowlog/internal/vfs"
	"shadowlog/internal/vfs/memfs"
	"shadowlog/shadowindex"
)

// cached has 6 MiB of records, all of which are on disk with their index.
func cached(t *testing.T) *archive {
	a := newArchive(t, 3, 20, 100<<10, 32<<20)
	a.page(2)
	a.scan(1 << 20)
	synctest.Wait()
	return a
}

func (a *archive) packs() (paths []string) {
	entries, _ := a.disk.List("/cache")
	for _, e := range entries {
		paths = append(paths, "/cache/"+e.Name)
	}
	return paths
}

func (a *archive) restart(disk *memfs.FS) {
	a.disk, a.opts.FS = disk, disk
	a.reopen()
}

func TestDiskCacheServesAfterARestartWhileTheBucketIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := cached(t)
		a.restart(a.disk.Restart())
		a.faults.Down()
		if gets, _ := a.cost(func() { a.scan(100) }); gets > 0 || a.reader.CacheBytes() != vfs.Usage(a.disk, "/cache") {
			t.Fatalf("%d GETs, and %d bytes counted of %d", gets, a.reader.CacheBytes(), vfs.Usage(a.disk, "/cache"))
		}
		a.Cluster[0]++
		if _, err := a.read(t.Context(), 50, 1); err == nil {
			t.Fatal("the cache served another cluster's object")
		}
	})
}

func TestDiskCacheNeverGivesWrongBytesAfterAPowerLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := cached(t)
		a.opts.Logger = slog.New(slog.DiscardHandler)
		for seed := range uint64(8) {
			t.Log("seed", seed)
			rng := rand.New(rand.NewPCG(seed, 0))
			_, _ = a.disk.SyncDir("/"), a.disk.SyncDir("/cache") // as the kernel would in time
			a.restart(a.disk.PowerCycle(rng))
			a.disk.CrashAfter(rng.IntN(200))
			a.scan(1 << 20)
			synctest.Wait()
		}
	})
}

func TestDamagedCacheIsOnlyAMissAndMends(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := cached(t)
		for _, path := range a.packs() {
			a.disk.Damage(path, func(b []byte) []byte {
				for i := buffer.Align + 30; i < len(b); i += buffer.Align {
					b[i] ^= 1
				}
				return b
			})
		}
		a.reopen()
		first, _ := a.cost(func() { a.scan(1 << 20) })
		if second, _ := a.cost(func() { a.scan(1 << 20) }); first == 0 || second > first/2 {
			t.Fatalf("%d GETs, then %d", first, second)
		}
	})
}

func TestDiskCacheShrinksWithItsLimitAndGivesWayToTheReserve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := cached(t)
		expect := func(least, most int64) {
			t.Helper()
			synctest.Wait()
			if size := vfs.Usage(a.disk, "/cache"); size < least || size > most {
				t.Fatalf("the cache has %d bytes; want %d to %d", size, least, most)
			}
		}
		a.opts.CacheSize, a.opts.Reserve = 4<<20, 1<<20
		a.reopen()
		expect(2<<20, 4<<20)
		a.scan(1 << 20)
		expect(2<<20, 4<<20)

		a.disk.SetFree(0)
		time.Sleep(maxSweepInterval)
		expect(1, 2<<20)
		a.reopen()
		a.scan(1 << 20)
		expect(1, 2<<20)

		a.opts.CacheSize = 0
		a.reopen()
		a.scan(1 << 20)
		expect(0, 0)
	})
}

func TestRecordsLeaveTheCachesWithinMaxAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArchive(t, 4, 1, 100, 1<<20)
		a.opts.MaxAge = time.Hour
		a.reopen()
		onDisk := func(offset int64) bool {
			synctest.Wait()
			return slices.ContainsFunc(a.packs(), func(path string) bool {
				raw, _ := vfs.ReadFile(a.disk, path)
				return bytes.Contains(raw, []byte(valueOf(offset)))
			})
		}
		a.scanRange(0, 1, 1)
		time.Sleep(40 * time.Minute)
		if gets, _ := a.cost(func() { a.scanRange(0, 1, 1); a.scanRange(3, 4, 1) }); gets != 1 || !onDisk(0) {
			t.Fatalf("%d GETs before the age", gets)
		}
		time.Sleep(20 * time.Minute)
		if onDisk(0) || !onDisk(3) || len(a.reader.cache.chunks) != 1 {
			t.Fatalf("at the age, %d chunks are in memory, and the disk has %v", len(a.reader.cache.chunks), a.packs())
		}
		_ = a.reader.Close()
		time.Sleep(40 * time.Minute)
		if a.open(); onDisk(3) {
			t.Fatal("a record that aged while the node was down is still there")
		}
	})
}

func TestCacheTakesThePlaceOfAFileAndDropsANewerFormatByName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArchive(t, 1, 1, 100, 1<<20)
		if err := vfs.ReplaceFile(a.disk, "/cache", []byte("not a folder")); err != nil {
			t.Fatal(err)
		}
		a.reopen()
		a.scan(1)
		synctest.Wait()
		newer := packFormat
		newer.Version++
		a.disk.Damage(a.packs()[0], func(b []byte) []byte { copy(b, newer.Encode(func(*codec.Writer) {})); return b })
		var log strings.Builder
		a.opts.Logger = slog.New(slog.NewTextHandler(&log, nil))
		if a.reopen(); len(a.packs()) > 0 || !strings.Contains(log.String(), "format version 2") {
			t.Fatalf("packs %v, log %q", a.packs(), log.String())
		}
	})
}

func samplePack(t testing.TB) []byte {
	disk, p := memfs.New(), &pack{path: "/pack", created: time.UnixMilli(firstTime), scan: true, keyRoom: buffer.Align, size: buffer.Align}
	err := p.create(disk)
	for i, text := range []string{"first", "second"} {
		key := chunkKey{shadowindex.ID{7}, shadowindex.SegmentID{Incarnation: 1, Shard: 2, Attempt: 3, Part: 4}, int64(i) * chunkSize, int64(len(text))}
		padded := buffer.Get(buffer.Align).B
		if clear(padded[copy(padded, text):]); err == nil {
			err = p.append(key.encode(), padded)
		}
	}
	raw, _ := vfs.ReadFile(disk, p.path)
	if err != nil {
		t.Fatal(err)
	}
	return raw
}

// chunksIn fails if a pack's keys lead outside it.
func chunksIn(t *testing.T, raw []byte) (chunks []string) {
	disk := memfs.New()
	if err := vfs.ReplaceFile(disk, "/pack", raw); err != nil {
		t.Fatal(err)
	}
	_ = (&pack{path: "/pack"}).load(disk, func(key chunkKey, at int64) {
		if at < buffer.Align || key.size > chunkSize || at+key.size > int64(len(raw)) {
			t.Fatalf("%+v lies at %d of %d bytes", key, at, len(raw))
		}
		chunks = append(chunks, string(raw[at:][:key.size]))
	})
	return chunks
}

func TestPackFormat(t *testing.T) {
	raw := samplePack(t)
	golden.Check(t, "cache-pack.v1", raw)
	if whole, cut := chunksIn(t, raw), chunksIn(t, raw[:len(raw)-1]); !slices.Equal(whole, []string{"first", "second"}) || !slices.Equal(cut, whole[:1]) {
		t.Fatalf("got %q, and %q when it is cut", whole, cut)
	}
}

func FuzzPack(f *testing.F) {
	raw := samplePack(f)
	key := after(packFormat, raw)
	f.Add(raw[:len(raw)-len(key)], key[:len(key)-len(after(keyFormat, key))], uint16(len(raw)))
	f.Fuzz(func(t *testing.T, header, key []byte, size uint16) {
		raw := make([]byte, size)
		copy(raw, slices.Concat(golden.Reseal(header), golden.Reseal(key), key))
		chunksIn(t, raw)
	})
}

// BenchmarkOpenFullCache opens 16 GiB of packs. Their keys are real, and their chunks are holes.
func BenchmarkOpenFullCache(b *testing.B) {
	opts := Options{FS: vfs.OS{}, CachePath: b.TempDir(), CacheSize: 16 << 30}
	empty, _ := openDiskCache(opts)
	size, chunks := empty.packSize(), 0
	for range packsWhenFull {
		p := empty.create(false, chunkSize)
		for ; p.size+chunkSize <= size; p.size, chunks = p.size+chunkSize, chunks+1 {
			_ = p.appendKey(chunkKey{id: shadowindex.SegmentID{Attempt: rand.Uint64()}, pos: 30 << 20, size: chunkSize}.encode())
		}
		_ = p.file.Truncate(p.size)
	}
	_ = empty.close()
	for b.Loop() {
		d, err := openDiskCache(opts)
		if err != nil || len(d.index) != chunks {
			b.Fatalf("%d chunks of %d, %v", len(d.index), chunks, err)
		}
		_ = d.close()
	}
}

func TestIndexCacheIsBoundedAndOutlastsAScan(t *testing.T) {
	const budget = 1 << 20
	x, table := newIndexCache(budget), make([]shadowindex.Block, 250)
	for i := range int64(1000) {
		x.put(&decoded{key: chunkKey{pos: i}, blocks: table}, i >= 50)
	}
	for i := range int64(50) {
		if x.get(chunkKey{pos: i}, false) == nil || x.kept.bytes+x.scanned.bytes > budget {
			t.Fatalf("table %d is gone, or %d bytes are too many", i, x.kept.bytes+x.scanned.bytes)
		}
	}
}
