package tiering

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"shadowlog/internal/batch"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/codec"
	"shadowlog/internal/hot"
	"shadowlog/remote"
	"shadowlog/remote/remotetest"
	"shadowlog/shadowindex"
)

func TestRandomRecordCostsATableAndItself(t *testing.T) {
	a := newArchive(t, 3, 8, 1<<20, 0)
	a.page(3)
	a.scanRange(0, 1, 1<<20)
	for _, i := range []int{20, 3, 11, 17, 14} {
		if gets, bytes := a.cost(func() { a.scanRange(i, i+1, 1<<20) }); gets > 2 || bytes > 1<<20+3*chunkSize {
			t.Errorf("record %d cost %d GETs of %d bytes", i, gets, bytes)
		}
	}
	if gets, bytes := a.cost(func() { a.scanRange(21, 22, 1<<20) }); gets != 1 || bytes > 1<<20+2*chunkSize {
		t.Errorf("the record after one that was read cost %d GETs of %d bytes", gets, bytes)
	}
}

func TestDownloadOutlivesItsReadAndIsShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArchive(t, 1, 3, 100, 0)
		a.slow(always(500 * time.Millisecond))
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		if _, err := a.read(ctx, 0, 1000); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		var readers sync.WaitGroup
		for i := range 9 {
			readers.Go(func() { a.scanRange(i%3, 3, 1000) })
		}
		if readers.Wait(); a.gets() != 1 {
			t.Fatalf("%d GETs", a.gets())
		}
	})
}

func TestPartitionsThatShareASegmentShareItsRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := emptyArchive(t, testMemory, 0)
		a.add(batchtest.Build(batchtest.Values(1, strings.Repeat("x", 200))))
		extents := a.write(a.name(), slices.Repeat([][]batch.Batch{a.batches}, 1000)...)
		a.slow(always(latency))
		var readers sync.WaitGroup
		for i := range extents {
			readers.Go(func() {
				p := Partition{ID: shadowindex.PartitionID{Number: int32(i)}, End: 1, Store: a.Store, Index: shadowindex.Index{Extents: extents[i:][:1]}}
				records, err := a.reader.Read(t.Context(), &p, Request{MaxBytes: 1000, AtLeastOne: true})
				defer records.Release()
				if err != nil || !slices.Equal(records.Data, a.batches[0]) {
					t.Errorf("partition %d: %d bytes, %v", i, len(records.Data), err)
				}
			})
		}
		if readers.Wait(); a.gets() > 5 {
			t.Fatalf("%d GETs", a.gets())
		}
	})
}

func TestSlowRequestGetsASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArchive(t, 200, 1, 100, 0)
		a.slow(func(request int64) time.Duration {
			if request == 150 {
				return time.Hour
			}
			return latency
		})
		for i := range slices.Backward(a.batches) {
			began := time.Now()
			if a.scanRange(i, i+1, 1); time.Since(began) > minPatience+latency {
				t.Fatalf("a read took %v", time.Since(began))
			}
		}
		if synctest.Wait(); a.gets() != 201 {
			t.Fatalf("%d GETs for 200 reads, of which one was slow", a.gets())
		}
	})
}

func TestRequestThatStallsHalfwayIsFinishedByASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArchive(t, 1, 1, 4<<20, 0)
		a.faults.Store = &stalling{Store: &a.objects, after: 3 << 20}
		began := time.Now()
		if a.scan(1); a.gets() != 2 || a.bytes() > 5<<20+chunkSize || time.Since(began) > time.Second {
			t.Fatalf("%d GETs of %d bytes in %v", a.gets(), a.bytes(), time.Since(began))
		}
	})
}

func TestBucketThatTurnsSlowGetsLittleMoreLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const reads = 400
		a := newArchive(t, reads, 1, 100, 0)
		a.slow(func(request int64) time.Duration { return latency + time.Duration(request%8/7)*20*time.Second })
		for i := range slices.Backward(a.batches) {
			a.scanRange(i, i+1, 1)
		}
		if extra := a.gets() - reads; extra < reads/hedgeCost || extra > (reads+maxHedgeCredit)/hedgeCost {
			t.Fatalf("%d more GETs than reads", extra)
		}
	})
}

func TestHungDownloadEndsAndIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArchive(t, 1, 3, 100, 0)
		a.slow(always(24 * time.Hour))
		_, err := a.read(t.Context(), 0, 1000)
		if object, ok := errors.AsType[*ObjectError](err); !ok || object.Key != a.Extents[0].Segment.Key() || object.End != 3 {
			t.Fatalf("got %v", err)
		}
		a.faults.Intercept(nil)
		a.scan(1000)
	})
}

func TestCloseDoesNotWaitForSlowDownloads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArchive(t, 20, 1, 100, 1<<20)
		a.slow(always(time.Hour))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, readErr := a.read(ctx, 0, 1<<20)
		began := time.Now()
		if err := a.reader.Close(); err != nil || readErr == nil || time.Since(began) > 0 || a.gets() < 20 {
			t.Fatalf("closed after %v with %d GETs: %v", time.Since(began), a.gets(), err)
		}
	})
}

func TestRandomReadersStayWithinEveryBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const cacheSize = 4 << 20
		a := newArchive(t, 8, 16, 300<<10, cacheSize)
		a.page(6)
		connections := a.slow(always(latency))
		var readers sync.WaitGroup
		for seed := range uint64(100) {
			readers.Go(func() {
				rng := rand.New(rand.NewPCG(seed, 0))
				for range 5 {
					if _, err := a.read(t.Context(), rng.IntN(len(a.batches)), rng.IntN(2<<20)); err != nil {
						t.Errorf("seed %d: %v", seed, err)
					}
					a.checkBudgets()
				}
			})
		}
		readers.Wait()
		if !a.reader.coldMemory.TryAcquire(testMemory) || connections.Load() > maxDemanded+maxAhead {
			t.Fatalf("memory leaked, or there were %d connections", connections.Load())
		}
	})
}

// checkBudgets counts every chunk at its full size, whether it has arrived or not.
func (a *archive) checkBudgets() {
	c, held := a.reader.cache, int64(0)
	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range c.chunks {
		held += key.room()
	}
	b := c.budgets
	if held > b.demanded+b.ahead+b.spent+b.kept || a.reader.CacheBytes() > a.opts.CacheSize {
		a.t.Errorf("%d bytes are in memory, and %d on disk", held, a.reader.CacheBytes())
	}
	if total := b.hot + b.cold + b.demanded + b.ahead + b.spent + b.kept + b.index; total > MemoryShares*a.opts.Memory {
		a.t.Errorf("the budgets add up to %d bytes", total)
	}
}

func TestBatchLargerThanEveryBudgetIsServed(t *testing.T) {
	a := emptyArchive(t, 1<<20, 0)
	a.grow(1, 4, maxDownload+1<<20)
	a.scan(1 << 20)
}

func TestGapsAndEmptyBatchesMoveAConsumerOn(t *testing.T) {
	a := emptyArchive(t, testMemory, 0)
	for i := range 300 {
		b := batch.Batch(batchtest.Build(batchtest.Values(1, "a", "b", "c")))
		if i%4 == 3 {
			b, _, _ = b.Filter(nil, func(batch.Record) bool { return false }, 0)
		}
		a.End += int64(i % 3 * 10)
		if a.add(b); i%2 == 1 {
			a.archive(a.batches[i-1:])
		}
	}
	a.page(140)
	a.scan(1)
	a.scan(1 << 20)
}

func TestBadObjectIsNamedAndSparesOtherOffsets(t *testing.T) {
	faults := map[string]struct {
		cause error
		apply func(*testing.T, *archive, string)
	}{
		"missing": {remote.ErrNotFound, func(_ *testing.T, a *archive, key string) { a.objects.remove(key) }},
		"cut": {remote.ErrShort, func(t *testing.T, a *archive, key string) {
			a.edit(t, key, func(b []byte) []byte { return b[:50] })
		}},
		"flipped": {codec.ErrDamaged, func(t *testing.T, a *archive, key string) {
			a.edit(t, key, func(b []byte) []byte { b[20] ^= 1; return b })
		}},
		"archived": {remote.ErrArchived, func(_ *testing.T, a *archive, key string) {
			a.faults.Intercept(func(_ context.Context, call remotetest.Call) error {
				return map[string]error{key: remote.ErrArchived}[call.Key]
			})
		}},
	}
	for name, fault := range faults {
		for _, kind := range []string{"segment", "page"} {
			t.Run(name+" "+kind, func(t *testing.T) {
				a := newArchive(t, 3*shadowindex.LeafSize, 1, 100, 1<<20)
				want := ObjectError{Key: a.Extents[70].Segment.Key(), Offset: 70, End: 71}
				if a.page(len(a.Extents)); kind == "page" {
					raw, _ := a.objects.Get(t.Context(), a.Root.ID.Key())
					root, _ := a.Root.Decode(raw)
					want = ObjectError{Key: root.Pages[1].ID.Key(), Offset: 64, End: 128}
				}
				a.Again = func(context.Context, shadowindex.PartitionID) (Partition, bool) { return a.Partition, true }
				fault.apply(t, a, want.Key)
				a.scanRange(0, int(want.Offset), 1<<20)
				_, err := a.read(t.Context(), int(want.Offset), 1<<20)
				got, ok := errors.AsType[*ObjectError](err)
				if !ok || got.Key != want.Key || got.Offset != want.Offset || got.End != want.End || !errors.Is(err, fault.cause) {
					t.Fatalf("got %v", err)
				}
				a.scanRange(int(want.End), len(a.batches), 1<<20)
			})
		}
	}
}

func TestDamageSparesTheRestOfItsSegment(t *testing.T) {
	a := newArchive(t, 1, 10, shadowindex.BlockSize, 0)
	key := a.Extents[0].Segment.Key()
	a.edit(t, key, func(b []byte) []byte { b[4*shadowindex.BlockSize+5000] ^= 1; return b })
	if n, err := a.read(t.Context(), 0, 2<<20); n != 4 || err != nil {
		t.Fatalf("got %d batches before the damage, and %v", n, err)
	}
	if _, err := a.read(t.Context(), 4, 2<<20); !errors.Is(err, codec.ErrDamaged) {
		t.Fatalf("got %v", err)
	}
	a.scanRange(5, 10, 2<<20)

	a = newArchive(t, 1, 2, 100, 0)
	a.Extents = a.write(a.name(), a.batches[:1], a.batches[1:])
	a.edit(t, a.Extents[0].Segment.Key(), func(b []byte) []byte { return b[:a.Extents[1].Pos] })
	a.scanRange(0, 1, 1<<20)
}

func TestReadGoesOnWhenItsObjectsAreMergedAway(t *testing.T) {
	a := newArchive(t, 4, 5, 100, 0)
	old := slices.Clone(a.Extents)
	a.page(4)
	stale := a.Partition
	a.Index = shadowindex.Index{}
	a.add(batchtest.Build(batchtest.Values(1, "after the stale view")))
	a.archive(a.batches)
	fresh, served := a.Partition, true
	a.Partition = stale
	a.Again = func(context.Context, shadowindex.PartitionID) (Partition, bool) { return fresh, served }

	for _, key := range []string{old[1].Segment.Key(), stale.Root.ID.Key()} {
		a.objects.remove(key)
		a.reopen()
		if n, err := a.read(t.Context(), 5, 1<<20); n != 15 || err != nil {
			t.Fatalf("without %s: %d batches, %v", key, n, err)
		}
	}
	if offset, _, err := a.reader.FindTime(t.Context(), &a.Partition, 0); offset != 0 || err != nil {
		t.Fatalf("found offset %d, %v", offset, err)
	}
	fresh.Start = 6
	if n, err := a.read(t.Context(), 5, 1<<20); n != 0 || !errors.Is(err, hot.ErrGone) {
		t.Fatalf("after a trim: %d batches, %v", n, err)
	}
	served = false
	if n, err := a.read(t.Context(), 7, 1<<20); n != 0 || !errors.Is(err, hot.ErrGone) {
		t.Fatalf("after the partition has left: %d batches, %v", n, err)
	}
}
