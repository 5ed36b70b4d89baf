package tiering

import (
	"testing"

	"shadowlog/internal/hot"
	"shadowlog/shadowindex"
)

func TestBoundsAreNeverBelowStart(t *testing.T) {
	p := Partition{Start: 15, End: 20, Archived: 10, Hot: []hot.Batch{{Offset: 10, Span: 10}}}
	if p.HotStart() != 15 || p.ArchivedEnd() != 15 || p.ColdSize(Request{MaxBytes: 100}) != 0 {
		t.Fatalf("the hot tier starts at %d, and the bucket ends at %d", p.HotStart(), p.ArchivedEnd())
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
