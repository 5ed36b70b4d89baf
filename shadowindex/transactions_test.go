package shadowindex

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"shadowlog/internal/codec"
)

func TestAbortedTransactionsAreFoundInPagesAndFreedWithTheirRecords(t *testing.T) {
	const end = 10 * 3 * AbortsPerPage
	random, s, objects := rand.New(rand.NewPCG(1, 1)), NewShard(1), map[SegmentID][]byte{}
	var all []Aborted
	for marker := int64(9); marker < end; marker += 10 {
		all = append(all, Aborted{marker % 7, max(0, marker-1-random.Int64N(1<<random.IntN(14))), marker})
	}
	edit := Edit{ID: partitionA}
	for i := range uint32(2) {
		page, raw := NewAbortsPage(SegmentID{Part: i}, all[i*AbortsPerPage:][:AbortsPerPage])
		objects[page.ID], edit.AbortPages = raw, append(edit.AbortPages, page)
	}
	extents := []Extent{{Block: Block{End: end, Size: 100}, Segment: segmentOne, SegmentSize: 100}}
	for _, step := range []struct {
		delta         Delta
		floor         int64
		recent, freed int
	}{
		{Delta{Changes: []Change{{ID: partitionA, End: end, Extents: extents, Aborted: all}}}, 0, 3 * AbortsPerPage, 0},
		{Delta{Upkeep: &Upkeep{Number: 1, Edits: []Edit{edit}}}, 0, AbortsPerPage, 0},
		{Delta{Changes: []Change{{ID: partitionA, Start: 100, End: end}}}, 100, AbortsPerPage, 0},
		{Delta{Upkeep: &Upkeep{Number: 2, Edits: []Edit{{ID: partitionA, Compaction: Compaction{To: end / 2}}}}}, end / 2, AbortsPerPage, 1},
	} {
		err := s.Apply(step.delta.Manifest(s.Head(), 1))
		if err == nil {
			s, err = DecodeShard(s.Checkpoint())
		}
		if err != nil {
			t.Fatal(err)
		}
		aborts := s.Partitions[partitionA].Aborts
		if len(aborts.Recent) != step.recent || len(s.Garbage) != step.freed {
			t.Fatalf("%d are in memory and %d pages are garbage, want %d and %d", len(aborts.Recent), len(s.Garbage), step.recent, step.freed)
		}
		for range 200 {
			from := random.Int64N(end)
			to := from + 1 + random.Int64N(100)
			got, err := aborts.Overlapping(func(p Page) ([]Aborted, error) { return p.DecodeAborts(objects[p.ID]) }, from, to)
			want := slices.DeleteFunc(slices.Clone(all), func(a Aborted) bool { return a.Marker < max(from, step.floor) || a.First >= to })
			if err != nil || !slices.Equal(got, want) {
				t.Fatalf("offsets %d to %d gave %v and %v, want %v", from, to, got, err, want)
			}
		}
	}
	if err := s.Apply(Delta{Dropped: []PartitionID{partitionA}}.Manifest(s.Head(), 1)); err != nil || len(s.Garbage) != 3 {
		t.Fatalf("dropping the partition gave %v, and the garbage %v", err, s.Garbage)
	}
	if _, err := edit.AbortPages[0].DecodeAborts(objects[edit.AbortPages[1].ID]); !errors.Is(err, codec.ErrDamaged) {
		t.Fatalf("another page gave %v", err)
	}
}
