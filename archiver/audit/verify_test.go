package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"shadowlog/remote"
	"shadowlog/remote/remotetest"
	"shadowlog/shadowindex"
)

func at(kind Kind, object shadowindex.SegmentID, partition int32, start, end int64) string {
	return fmt.Sprint(kind, " ", object.Key(), " ", Records{topic, partition, start, end})
}

// verifies checks that exactly these problems are reported, in any order.
func (b *bucket) verifies(want ...string) Totals {
	b.t.Helper()
	var got []string
	totals, err := Verify(b.t.Context(), b, "", func(p Problem) {
		line := fmt.Sprint(p.Kind, " ", p.Object)
		if p.Records != nil {
			line += fmt.Sprint(" ", *p.Records)
		}
		got = append(got, line)
	})
	b.must(err)
	slices.Sort(got)
	slices.Sort(want)
	equal(b.t, "problems", got, want)
	equal(b.t, "count of problems", totals.Problems, len(want))
	return totals
}

func TestSoundBucketCostsOneReadForEachSegment(t *testing.T) {
	b := newBucket(t)
	extents, _ := b.paged()
	extents = append(extents, b.archive(run{0, 280, 290, 10}, run{1, 0, 10, 50_000}, run{2, 0, 2, 10})...)
	want := Totals{Partitions: 4, Pages: 3, Extents: 73}
	for _, e := range extents {
		want.Bytes += e.Size
	}
	reads := b.watch("/segments/")
	equal(t, "totals", b.verifies(), want)
	equal(t, "reads", reads.Load(), 71)
}

func TestEachBadObjectIsReportedWithItsOffsetsAndTheRestIsRead(t *testing.T) {
	b := newBucket(t)
	e, leaves := b.paged()
	shared := b.archive(run{0, 280, 290, 10}, run{1, 0, 10, 10}, run{2, 0, 10, 10})
	b.trim(6)
	for _, gone := range e[:2] {
		b.remove(gone.Segment.Key())
	}
	b.flip(e[5].Segment.Key(), e[5].Pos+e[5].Size-1)
	b.flip(leaves[1].ID.Key(), 20)
	b.rewrite(e[7].Segment.Key(), func(data []byte) []byte { return data[:len(data)-1] })
	b.rewrite(shared[0].Segment.Key(), func(data []byte) []byte { return data[:shared[1].Pos+1] })
	b.Intercept(func(_ context.Context, call remotetest.Call) error {
		return map[string]error{e[9].Segment.Key(): remote.ErrArchived, e[10].Segment.Key(): remotetest.ErrDown}[call.Key]
	})
	totals := b.verifies(
		at(Missing, e[1].Segment, 0, 6, 8), at(Corrupt, e[5].Segment, 0, 20, 24), at(Cut, e[7].Segment, 0, 28, 32),
		at(Archived, e[9].Segment, 0, 36, 40), at(Unreadable, e[10].Segment, 0, 40, 44), at(Corrupt, leaves[1].ID, 0, 256, 280),
		at(Cut, shared[0].Segment, 1, 0, 10), at(Cut, shared[0].Segment, 2, 0, 10),
	)
	equal(t, "sound extents", totals.Extents, shadowindex.LeafSize-6+1)
}

func TestDamageIsNarrowedToItsBlocksInSmallAndLargeExtents(t *testing.T) {
	const size = shadowindex.BlockSize // so each batch is a block
	b := newBucket(t)
	small, large := b.archive(run{0, 0, 20, size})[0], b.archive(run{1, 0, maxRead/size + 20, size})[0]
	badTable := b.archive(run{2, 0, 4, size})[0]
	for _, e := range []shadowindex.Extent{small, large} {
		for _, offset := range []int64{3, 5, 17} {
			b.flip(e.Segment.Key(), e.Pos+offset*size)
		}
	}
	b.flip(badTable.Segment.Key(), badTable.TablePos+badTable.TableSize-6)
	b.verifies(
		at(Corrupt, small.Segment, 0, 2, 6), at(Corrupt, small.Segment, 0, 16, 18),
		at(Corrupt, large.Segment, 1, 2, 6), at(Corrupt, large.Segment, 1, 16, 18), at(Corrupt, badTable.Segment, 2, 0, 4),
	)
}

func TestObjectThatIsMergedAwayIsNoProblemAndItsSuccessorIsRead(t *testing.T) {
	b := newBucket(t)
	b.mergeAtFirstRead(b.archive(run{0, 0, 10, 10})[0], func(shadowindex.Extent) {})
	equal(t, "sound extents", b.verifies().Extents, 1)

	b = newBucket(t)
	old := b.archive(run{0, 0, 10, 10})[0]
	b.mergeAtFirstRead(old, func(merged shadowindex.Extent) { b.remove(merged.Segment.Key()) })
	old.Segment.Attempt++
	b.verifies(at(Missing, old.Segment, 0, 0, 10))
}

func TestTopicThatIsDeletedMeanwhileIsNoProblem(t *testing.T) {
	b := newBucket(t)
	key := b.archive(run{0, 0, 10, 10})[0].Segment.Key()
	var once sync.Once
	b.Intercept(func(_ context.Context, call remotetest.Call) error {
		if call.Key == key {
			once.Do(func() {
				next := b.catalog.Clone()
				next.Version, next.Topics = next.Version+1, nil
				b.commit(&b.catalog, b.catalog.Manifest(next, shadowindex.Vitals{}))
				b.remove(key)
			})
		}
		return nil
	})
	equal(t, "sound extents", b.verifies().Extents, 0)
}

func TestMoreFailuresThanOneReloadTakesAreEachReportedOnce(t *testing.T) {
	b := newBucket(t)
	e, change := b.segment(0, run{0, 0, 2, 10})[0], shadowindex.Change{ID: partitionID(0)}
	var want []string
	for range maxSuspects + 10 {
		e.Segment, e.Offset, e.End = b.name(), change.End, change.End+2
		change.End, change.Extents, want = e.End, append(change.Extents, e), append(want, at(Missing, e.Segment, 0, e.Offset, e.End))
	}
	b.publish(1, shadowindex.Delta{Changes: []shadowindex.Change{change}})
	b.verifies(want...)
}

func TestBrokenChainsAndCheckpointsAreReported(t *testing.T) {
	b := newBucket(t)
	b.archive(run{0, 0, 10, 10}, run{1, 0, 10, 10}, run{2, 0, 10, 10})
	b.archive(run{0, 10, 20, 10})
	b.archive(run{0, 20, 30, 10})
	b.place(shadowindex.Placement{Shard: 1})
	b.place(shadowindex.Placement{Shard: 1})
	checkpoint := shadowindex.CheckpointKey(1, 1, 3)
	b.put(checkpoint, b.shards[1].Checkpoint())
	b.flip(checkpoint, 30)
	b.verifies("corrupt " + checkpoint)

	b.remove(checkpoint)
	b.remove(shadowindex.ManifestKey(1, 1, 2))
	b.remove(shadowindex.ManifestKey(1, shadowindex.CatalogChain, 2))
	totals := b.verifies("missing catalog", "missing shard-1", fmt.Sprint("unreadable shard-1 ", Records{Topic: topic, Partition: 3}))
	equal(t, "extents before the gap", totals.Extents, 3)
	got, err := b.dump(Selection{Time: shadowindex.AnyTime})
	equal(t, "records before the gap", len(got), 10)
	fails(t, err, "may go on after offset 9", shadowindex.ManifestKey(1, 1, 2))
}

func TestVerifyThatIsCancelledReportsNothing(t *testing.T) {
	b := newBucket(t)
	b.paged()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	b.Intercept(func(ctx context.Context, call remotetest.Call) error {
		if strings.Contains(call.Key, "/segments/") {
			cancel()
		}
		return ctx.Err()
	})
	if totals, err := Verify(ctx, b, topic, func(Problem) {}); !errors.Is(err, context.Canceled) || totals.Problems != 0 {
		t.Fatalf("got %+v, %v", totals, err)
	}
}
