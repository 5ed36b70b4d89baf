package tiering

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/batch"
	"shadowlog/internal/batch/batchtest"
)

func TestTimeLookupIsCheapWithTimestampsOutOfOrder(t *testing.T) {
	a := newArchive(t, 10, 40, 20<<10, 0)
	for target, most := range map[int64]int64{0: 2, 1500: 2, 1990: 2, 2005: 2, a.MaxTime(): 2, a.MaxTime() + 1: 0} {
		want := int64(slices.IndexFunc(a.batches, func(b batch.Batch) bool { return b.MaxTime() >= target }))
		a.reopen()
		offset, _, err := a.reader.FindTime(t.Context(), &a.Partition, target)
		if gets := a.counts.Ranges.Requests.Swap(0); offset != want || err != nil || gets > most {
			t.Errorf("time %d: got offset %d in %d GETs, %v; want %d", target, offset, gets, err, want)
		}
	}
}

func TestLookupInTheHotTierNeedsNoBucket(t *testing.T) {
	a := newArchive(t, 4, 5, 100, 0)
	a.page(2)
	a.keepHot(0)
	a.faults.Down()
	first, _, err := a.reader.FindTime(t.Context(), &a.Partition, 0)
	_, latest, maxErr := a.reader.FindMaxTime(t.Context(), &a.Partition)
	if first != 0 || latest != a.MaxTime() || err != nil || maxErr != nil {
		t.Fatalf("offset %d, %v; time %d, %v", first, err, latest, maxErr)
	}
}

// randomLog has pages, loose extents and an overlapping hot tier, with gaps, and batches whose headers claim a later
// time than any of their records has. It returns the records, and where a trim by size may cut.
func randomLog(t *testing.T, rng *rand.Rand) (a *archive, records []batchtest.Record, cuts []int64) {
	a = emptyArchive(t, testMemory, 0)
	for first := 0; len(a.Extents) < 150; {
		some := make([]batchtest.Record, 1+rng.IntN(4))
		for i := range some {
			some[i] = batchtest.Record{Time: rng.Int64N(3000), Value: strings.Repeat("x", rng.IntN(20)/19*70_000)}
		}
		a.End += rng.Int64N(3)
		a.add(batchtest.Build(some, func(b *kmsg.RecordBatch) { b.MaxTimestamp += rng.Int64N(10) / 9 * 500 }))
		unpacked, err := batchtest.Unpack(a.batches[len(a.batches)-1])
		if records = append(records, unpacked...); err != nil {
			t.Fatal(err)
		}
		if rng.IntN(3) == 0 {
			a.archive(a.batches[first:])
			cuts, first = append(cuts, a.batches[first].BaseOffset()), len(a.batches)
		}
	}
	a.keepHot(len(a.batches) - rng.IntN(40))
	for n := len(a.Extents); n > 145 && a.Extents[n-1].Offset >= a.HotStart(); n-- {
		a.Extents, a.Archived = a.Extents[:n-1], a.Extents[n-2].End
	}
	for _, b := range a.Hot {
		cuts = append(cuts, b.Offset)
	}
	a.page(1 + rng.IntN(140))
	return a, records, cuts
}

func TestLookupsAgreeWithAPlainLog(t *testing.T) {
	for seed := range uint64(10) {
		rng := rand.New(rand.NewPCG(seed, 0))
		a, records, cuts := randomLog(t, rng)
		for ; a.Start < a.End; a.Start = min(a.End, a.Start+1+rng.Int64N(60)) {
			target, keep := rng.Int64N(3100), 1+rng.Int64N(1<<rng.IntN(23))
			wantFirst, wantLatest, wantCut := noRecord, noRecord, a.Start
			for _, r := range slices.Backward(records) {
				if r.Offset >= a.Start && r.Time >= target {
					wantFirst = stamp{r.Offset, r.Time}
				}
				if r.Offset >= a.Start && r.Time >= wantLatest.time {
					wantLatest = stamp{r.Offset, r.Time}
				}
			}
			left := keep
			for _, b := range slices.Backward(a.batches) {
				if left -= int64(len(b)); left <= 0 && slices.Contains(cuts, b.BaseOffset()) {
					wantCut = max(wantCut, b.BaseOffset())
				}
			}
			if offset, time, err := a.reader.FindTime(t.Context(), &a.Partition, target); err != nil || wantFirst != (stamp{offset, time}) {
				t.Fatalf("seed %d, start %d, time %d: got %d at %d, %v; want %v", seed, a.Start, target, offset, time, err, wantFirst)
			}
			if offset, time, err := a.reader.FindMaxTime(t.Context(), &a.Partition); err != nil || wantLatest != (stamp{offset, time}) {
				t.Fatalf("seed %d, start %d: the latest is %d at %d, %v; want %v", seed, a.Start, offset, time, err, wantLatest)
			}
			if offset, err := a.reader.OffsetForSize(t.Context(), &a.Partition, keep); err != nil || offset != wantCut {
				t.Fatalf("seed %d, start %d: %d bytes start at %d, %v; want %d", seed, a.Start, keep, offset, err, wantCut)
			}
		}
		if offset, _, err := a.reader.FindMaxTime(t.Context(), &a.Partition); offset != -1 || err != nil {
			t.Fatalf("seed %d: an empty partition has its latest record at %d, %v", seed, offset, err)
		}
	}
}
