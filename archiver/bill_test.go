package archiver

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"shadowlog/internal/batch"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/hot"
	"shadowlog/internal/wake"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

var wholeDay = flag.Bool("day", false, "simulate 10,000 partitions for a day, and bulk writes at their real size")

// tally is a bucket in a map, which counts its writes.
type tally struct {
	remote.Store
	mu      sync.Mutex
	objects map[string][]byte
	puts    int
	// locked refuses deletes.
	locked bool
}

func (b *tally) hold() func() { b.mu.Lock(); return b.mu.Unlock }

func (b *tally) Create(_ context.Context, key string, data []byte) error {
	defer b.hold()()
	if b.puts++; b.objects[key] != nil {
		return remote.ErrExists
	}
	b.objects[key] = bytes.Clone(data)
	return nil
}

func (b *tally) Get(_ context.Context, key string) ([]byte, error) {
	defer b.hold()()
	if b.objects[key] == nil {
		return nil, remote.ErrNotFound
	}
	return b.objects[key], nil
}

func (b *tally) Range(ctx context.Context, key string, off, n int64) (io.ReadCloser, error) {
	data, err := b.Get(ctx, key)
	return io.NopCloser(io.NewSectionReader(bytes.NewReader(data), off, n)), err
}

func (b *tally) List(_ context.Context, prefix, after string) ([]string, error) {
	defer b.hold()()
	return slices.DeleteFunc(slices.Collect(maps.Keys(b.objects)), func(key string) bool { return !strings.HasPrefix(key, prefix) || key <= after }), nil
}

func (b *tally) Delete(_ context.Context, keys []string) error {
	defer b.hold()()
	if b.locked {
		return errors.New("access denied")
	}
	for _, key := range keys {
		delete(b.objects, key)
	}
	return nil
}

// steadyShard is a fakeShard whose batches are all alike, so that it can run for long. It commits upkeep too.
type steadyShard struct {
	*fakeShard
	batch  batch.Batch
	bucket *tally
	upkeep *shadowindex.Upkeep
	// submitted is the number of the last upkeep.
	submitted uint64
}

func (s *steadyShard) ReadParts(parts []hot.Part) error {
	for _, p := range parts {
		copy(p.Dst, s.batch)
	}
	return nil
}

func (s *steadyShard) Record(ctx context.Context, number uint64) error {
	defer s.changed.Fire()
	err := s.fakeShard.Record(ctx, number)
	defer s.hold()()
	s.seals[number-1], s.intents = Seal{}, nil
	return err
}

func (s *steadyShard) SealAfter(number uint64) (Seal, bool) {
	return s.fakeShard.SealAfter(max(number, s.Head().Number))
}

// write seals this many batches for each of these partitions, which are in order.
func (s *steadyShard) write(partitions []int32, batches int) {
	defer s.changed.Fire()
	defer s.hold()()
	seal := Seal{Number: uint64(len(s.seals) + 1), Time: time.Now().UnixMilli(), Delta: shadowindex.Delta{Upkeep: s.upkeep}}
	for _, number := range partitions {
		run := make([]hot.Batch, batches)
		for i := range run {
			run[i] = hot.Batch{Offset: s.ends[number], Span: 1, Size: uint32(len(s.batch))}
			s.ends[number]++
		}
		seal.Batches = append(seal.Batches, run)
		seal.Delta.Changes = append(seal.Delta.Changes, shadowindex.Change{ID: shadowindex.PartitionID{Number: number}, End: s.ends[number]})
	}
	if len(partitions) > 0 || s.upkeep != nil {
		s.seals, s.upkeep = append(s.seals, seal), nil
	}
}

func (s *steadyShard) Inspect(look func(*shadowindex.Shard)) {
	defer s.hold()()
	look(s.ledger.Published)
}

func (*steadyShard) Policies() func(shadowindex.PartitionID) (Standing, *Compacting) {
	return func(shadowindex.PartitionID) (Standing, *Compacting) { return Free, nil }
}

func (*steadyShard) HotBatches(shadowindex.PartitionID, int64, int64) []hot.Batch { return nil }
func (*steadyShard) Reserve(context.Context, []shadowindex.SegmentID) error       { return nil }
func (*steadyShard) Unclaimed() bool                                              { return false }
func (*steadyShard) Arrivals() wake.Bell                                          { return nil }

func (s *steadyShard) Submit(ctx context.Context, u *shadowindex.Upkeep, _ []shadowindex.SegmentID, hurry bool) error {
	s.mu.Lock()
	s.upkeep, s.submitted = u, u.Number
	if s.mu.Unlock(); hurry {
		s.write(nil, 0)
	}
	return s.Settle(ctx)
}

func (s *steadyShard) Settle(ctx context.Context) error {
	return s.changed.Until(ctx, func() bool { defer s.hold()(); return s.ledger.Published.Upkeeps == s.submitted })
}

// simulate runs the archiver and its upkeep, on a fake clock, beside a load.
func simulate(t *testing.T, batchSize int, upkeep UpkeepOptions, load func(*steadyShard)) {
	synctest.Test(t, func(t *testing.T) {
		s := &steadyShard{fakeShard: newFakeShard(), bucket: &tally{objects: map[string][]byte{}}}
		s.batch, upkeep.ScrubRate = batchtest.Build(batchtest.Values(1, strings.Repeat("x", batchSize))), 0
		a := New(Options{Store: s.bucket, Incarnation: 1, Memory: 1 << 30, Loads: 1, CheckpointEvery: 64, Upkeep: upkeep, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
		ctx, cancel := context.WithCancel(t.Context())
		check := func(err error) {
			if ctx.Err() == nil {
				t.Error(err)
			}
		}
		var running sync.WaitGroup
		running.Go(func() { check(a.RunShard(ctx, s, func(context.Context, uint64) error { return nil })) })
		running.Go(func() { check(a.RunUpkeep(ctx, s)) })
		load(s)
		cancel()
		running.Wait()
	})
}

func (s *steadyShard) measure() (puts, objects, extents, checkpoint int) {
	synctest.Wait()
	s.Inspect(func(p *shadowindex.Shard) {
		for _, partition := range p.Partitions {
			extents += len(partition.Extents)
		}
		checkpoint = len(p.Checkpoint())
	})
	defer s.bucket.hold()()
	return s.bucket.puts, len(s.bucket.objects), extents, checkpoint
}

// Without -day every size is a 64th of the real one, which leaves the counts as they are.
func TestBulkWritesCostUnder100PutsAGiB(t *testing.T) {
	scale, seals := 64, 160
	if *wholeDay {
		scale, seals = 1, 48
	}
	for _, partitions := range []int{1, 8, 31, 124} {
		upkeep := DefaultUpkeep()
		upkeep.SettleSize, upkeep.Grace = upkeep.SettleSize/int64(scale), time.Second
		simulate(t, 512<<10/scale-100, upkeep, func(s *steadyShard) {
			var numbers []int32
			for number := range int32(partitions) {
				numbers = append(numbers, number)
			}
			for range seals {
				s.write(numbers, 124/partitions)
				time.Sleep(2 * time.Second)
			}
			for range 60 {
				s.write(nil, 0)
				time.Sleep(5 * time.Second)
			}
			puts, _, extents, _ := s.measure()
			gib := float64(seals*(124/partitions)*partitions) / 2048
			if t.Logf("%d partitions: %.0f PUTs a GiB, %d extents in memory", partitions, float64(puts)/gib, extents); float64(puts) > 100*gib {
				t.Error("that is too many")
			}
		})
	}
}

// Each partition writes 200 bytes every five minutes, and the shard seals every five seconds.
func TestManySlowPartitionsKeepPutsAndMemoryFlat(t *testing.T) {
	partitions, hours := 300, 4
	if *wholeDay {
		partitions, hours = 10_000, 24
	}
	simulate(t, 130, DefaultUpkeep(), func(s *steadyShard) {
		var last, firstHour int
		for hour := 1; hour <= hours; hour++ {
			for seal := range 720 {
				var numbers []int32
				for number := seal % 60; number < partitions; number += 60 {
					numbers = append(numbers, int32(number))
				}
				s.write(numbers, 1)
				time.Sleep(5 * time.Second)
			}
			puts, objects, extents, checkpoint := s.measure()
			puts, last = puts-last, puts
			if hour == 1 {
				firstHour = puts
			}
			t.Logf("hour %d: %d PUTs, %d objects, %.1f extents a partition, a checkpoint of %d KiB", hour, puts, objects, float64(extents)/float64(partitions), checkpoint>>10)
			// Each level holds fewer than fanIn runs, and a day fills four.
			if 10*puts > 11*firstHour || extents > 3*fanIn*partitions || objects > 3*firstHour {
				t.Fatal("that is not flat")
			}
		}
	})
}
