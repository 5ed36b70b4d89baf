package archiver

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/hot"
	"shadowlog/internal/vfs/memfs"
	"shadowlog/internal/wake"
	"shadowlog/remote"
	"shadowlog/remote/file"
	"shadowlog/remote/remotetest"
	"shadowlog/shadowindex"
)

// fakeShard commits at once. Entry i of its log is one batch.
type fakeShard struct {
	mu      sync.Mutex
	changed wake.Signal
	ledger  Ledger[*shadowindex.Shard]
	entries [][]byte
	seals   []Seal
	ends    map[int32]int64
	intents []shadowindex.SegmentID
}

func (s *fakeShard) hold() func()          { s.mu.Lock(); return s.mu.Unlock }
func (s *fakeShard) Changed() *wake.Signal { return &s.changed }
func (s *fakeShard) Unrecorded() []byte    { defer s.hold()(); return s.ledger.Unrecorded }

func (s *fakeShard) Head() shadowindex.Head { defer s.hold()(); return s.ledger.Published.Head() }

func (s *fakeShard) Commit(_ context.Context, manifest []byte) error {
	defer s.hold()()
	return s.ledger.Commit(manifest)
}

func (s *fakeShard) Record(_ context.Context, number uint64) error {
	defer s.hold()()
	return s.ledger.Record(number, time.Now().UnixMilli())
}

func (s *fakeShard) Checkpoint() (shadowindex.Head, []byte) {
	defer s.hold()()
	return s.ledger.Published.Head(), s.ledger.Published.Checkpoint()
}

func (s *fakeShard) SealAfter(number uint64) (Seal, bool) {
	defer s.hold()()
	if number >= uint64(len(s.seals)) {
		return Seal{}, false
	}
	return s.seals[number], true
}

func (s *fakeShard) Intend(_ context.Context, _ uint64, segments []shadowindex.SegmentID) error {
	defer s.hold()()
	s.intents = append(s.intents, segments...)
	return nil
}

func (s *fakeShard) ReadParts(parts []hot.Part) error {
	for _, p := range parts {
		copy(p.Dst, s.entries[p.Index])
	}
	return nil
}

// seal gives partition i one batch of about sizes[i] bytes.
func (s *fakeShard) seal(sizes ...int) {
	seal := Seal{Number: uint64(len(s.seals) + 1)}
	for i, size := range sizes {
		data, id := batchtest.Build(batchtest.Values(1, strings.Repeat("x", size))), shadowindex.PartitionID{Number: int32(i)}
		seal.Batches = append(seal.Batches, []hot.Batch{{Offset: s.ends[id.Number], Span: 1, Index: uint64(len(s.entries)), Size: uint32(len(data))}})
		s.entries = append(s.entries, data)
		s.ends[id.Number]++
		seal.Delta.Changes = append(seal.Delta.Changes, shadowindex.Change{ID: id, End: s.ends[id.Number]})
	}
	s.seals = append(s.seals, seal)
}

func newFakeShard() *fakeShard {
	return &fakeShard{ledger: Ledger[*shadowindex.Shard]{Published: shadowindex.NewShard(1)}, ends: map[int32]int64{}}
}

// run archives for a simulated hour.
func run(t *testing.T, s *fakeShard, memory int64, hook func(context.Context, remotetest.Call) error) (remote.Store, error) {
	store := &remotetest.Faulty{Store: file.New(memfs.New(), "/")}
	store.Intercept(hook)
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	a := New(Options{Store: store, Incarnation: 1, Memory: memory, CheckpointEvery: 64, Upkeep: DefaultUpkeep(), Logger: slog.New(slog.DiscardHandler)})
	err := a.RunShard(ctx, s, func(context.Context, uint64) error { return nil })
	if ctx.Err() != nil {
		err = nil
	}
	return store.Store, err
}

func isUpload(call remotetest.Call) bool {
	return call.Op == "create" && !call.Done && strings.Contains(call.Key, "segments/")
}

func TestOnlyALargePartitionGetsItsOwnSegmentAndNamesAreCommittedFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newFakeShard()
		s.seal(100, 16<<20, 1<<20, 100)
		store, err := run(t, s, 1<<20, func(_ context.Context, call remotetest.Call) error {
			defer s.hold()()
			if isUpload(call) && !slices.ContainsFunc(s.intents, func(id shadowindex.SegmentID) bool { return id.Key() == call.Key }) {
				t.Errorf("%s is uploaded before its intent", call.Key)
			}
			return nil
		})
		var counts []int
		for _, id := range s.intents {
			segment, _ := store.Get(t.Context(), id.Key())
			contents, err := shadowindex.SegmentContents(id, segment)
			for partition, extent := range contents {
				if got := s.ledger.Published.Partitions[partition].Extents[0]; got != extent || err != nil {
					t.Errorf("the manifest says %+v, and the segment %+v, %v", got, extent, err)
				}
			}
			counts = append(counts, len(contents))
		}
		if err != nil || !slices.Equal(counts, []int{1, 3}) {
			t.Fatalf("segments hold %v partitions, error %v", counts, err)
		}
	})
}

func TestHungUploadIsRetriedAndLaterSealsWaitTheirTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newFakeShard()
		for range 10 {
			s.seal(100)
		}
		var hung atomic.Bool
		var others atomic.Int32
		_, err := run(t, s, 1<<20, func(ctx context.Context, call remotetest.Call) error {
			if isUpload(call) && hung.CompareAndSwap(false, true) {
				<-ctx.Done()
				if n := others.Load(); n < maxSealsInFlight-1 || n >= 2*maxSealsInFlight {
					t.Errorf("%d uploads went on beside the hung one", n)
				}
			} else if isUpload(call) {
				others.Add(1)
			}
			return ctx.Err()
		})
		if err != nil || s.Head().Number != 10 {
			t.Fatalf("%d manifests, error %v", s.Head().Number, err)
		}
	})
}

func TestDamagedBatchNeverReachesTheBucket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newFakeShard()
		s.seal(100)
		s.entries[0][100] ^= 1
		_, err := run(t, s, 1<<20, func(_ context.Context, call remotetest.Call) error {
			if call.Op == "create" {
				t.Errorf("wrote %s", call.Key)
			}
			return nil
		})
		if !errors.Is(err, ErrUnreadable) || !strings.Contains(err.Error(), "offsets 0 to 0") {
			t.Fatal(err)
		}
	})
}

func (*fakeShard) Confirm(context.Context) error { return nil }

func (s *fakeShard) PublishedBy(time int64) uint64 {
	defer s.hold()()
	return s.ledger.PublishedBy(time)
}

// sealBulk gives two partitions 12 batches each of about 1 MiB, which alternate in the log.
func (s *fakeShard) sealBulk() {
	for i := range 12 {
		s.seal(1<<20-100_000*(i%3), 1<<20+i)
	}
	all := s.seals[len(s.seals)-1]
	all.Number, all.Batches = 1, make([][]hot.Batch, 2)
	for _, seal := range s.seals {
		for p, batches := range seal.Batches {
			batches[0].MaxTime = 1
			all.Batches[p] = append(all.Batches[p], batches...)
		}
	}
	s.seals = []Seal{all}
}

func TestStreamedSegmentIsTheGatheredOneEvenAfterFailuresAndLostReplies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newFakeShard()
		s.sealBulk()
		var calls atomic.Int32
		store, err := run(t, s, 1<<20, func(_ context.Context, call remotetest.Call) error {
			// The first try is refused, the second loses its reply, and the third finds the object.
			if strings.Contains(call.Key, "segments/") && slices.Contains([]int32{1, 3}, calls.Add(1)) {
				return remotetest.ErrDown
			}
			return nil
		})
		if err != nil || len(s.intents) != 1 || calls.Load() != 5 {
			t.Fatalf("%d segments in %d calls, error %v", len(s.intents), calls.Load(), err)
		}
		u := planUpload(s.seals[0], DefaultUpkeep().SettleSize, s.intents[0])
		want, _ := u.build(s, make([]byte, u.room))
		if got, _ := store.Get(t.Context(), s.intents[0].Key()); !u.streamed || u.memory > u.room/2 || !slices.Equal(got, want[0]) {
			t.Fatalf("streamed %v in %d bytes of memory: %d bytes, want %d", u.streamed, u.memory, len(got), len(want[0]))
		}
		for _, c := range u.Delta.Changes {
			if got := s.ledger.Published.Partitions[c.ID].Extents; !slices.Equal(got, c.Extents) {
				t.Errorf("the manifest says %+v, want %+v", got, c.Extents)
			}
		}
	})
}

func TestStreamThatMeetsADamagedBatchLeavesNoObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newFakeShard()
		s.sealBulk()
		s.entries[len(s.entries)-1][100] ^= 1
		store, err := run(t, s, 1<<20, nil)
		if !errors.Is(err, ErrUnreadable) || !strings.Contains(err.Error(), "offsets 11 to 11") {
			t.Fatal(err)
		}
		if _, err := store.Get(t.Context(), s.intents[0].Key()); !errors.Is(err, remote.ErrNotFound) || s.Head().Number != 0 {
			t.Fatalf("manifest %d, and the segment: %v", s.Head().Number, err)
		}
	})
}
