package archiver

import (
	"testing"
	"time"

	"shadowlog/internal/batch"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/shadowindex"
)

// writeSlowly seals a batch for each of two partitions every 10 seconds.
func (s *steadyShard) writeSlowly(d time.Duration) {
	for range d / (10 * time.Second) {
		s.write([]int32{0, 1}, 1)
		time.Sleep(10 * time.Second)
	}
}

func TestMergingGoesOnWhileDeletesAreRefused(t *testing.T) {
	upkeep := DefaultUpkeep()
	upkeep.Grace = 2 * time.Minute
	simulate(t, 1, upkeep, func(s *steadyShard) {
		lock := func(locked bool) { defer s.bucket.hold()(); s.bucket.locked = locked }
		lock(true)
		s.writeSlowly(15 * time.Minute)
		puts, kept, extents, _ := s.measure()
		if puts > 220 || extents > 30 {
			t.Errorf("90 seals made %d PUTs and left %d extents", puts, extents)
		}
		lock(false)
		s.writeSlowly(time.Minute)
		if _, objects, _, _ := s.measure(); objects > kept*3/4 {
			t.Errorf("%d of %d objects are left once deletes are allowed", objects, kept)
		}
	})
}

func TestPurgeOfSegmentsThatAreNotNeighboursKeepsThemShared(t *testing.T) {
	upkeep := DefaultUpkeep()
	upkeep.PurgeAfter = time.Minute
	simulate(t, 10, upkeep, func(s *steadyShard) {
		var all []int32
		for i := range int32(501) {
			all = append(all, i)
		}
		for _, some := range [][]int32{all, all[:500], all} {
			s.write(some, 1)
		}
		time.Sleep(time.Second)
		s.mu.Lock()
		s.seals = append(s.seals, Seal{Number: 4, Time: time.Now().UnixMilli(), Delta: shadowindex.Delta{Dropped: []shadowindex.PartitionID{{Number: 500}}}})
		s.mu.Unlock()
		s.changed.Fire()
		for range 10 {
			time.Sleep(10 * time.Second)
			s.write(nil, 0)
		}
		s.Inspect(func(p *shadowindex.Shard) {
			if len(p.Loose) != 3 || len(p.Garbage) != 2 {
				t.Errorf("the purge left %d loose segments, and dropped %d", len(p.Loose), len(p.Garbage))
			}
		})
	})
}

func TestMergingTakesAnObjectUpAgainOnceItIsPutBack(t *testing.T) {
	simulate(t, 1, DefaultUpkeep(), func(s *steadyShard) {
		s.writeSlowly(10 * time.Second)
		first := func() (id shadowindex.SegmentID) {
			s.Inspect(func(p *shadowindex.Shard) { id = p.Partitions[shadowindex.PartitionID{}].Extents[0].Segment })
			return id
		}
		lost := first()
		swap := func(data []byte) (was []byte) {
			defer s.bucket.hold()()
			was, s.bucket.objects[lost.Key()] = s.bucket.objects[lost.Key()], data
			return was
		}
		data := swap(nil)
		if s.writeSlowly(3 * time.Minute); first() != lost {
			t.Error("a missing segment has left the index")
		}
		swap(data)
		if s.writeSlowly(8 * time.Minute); first() == lost {
			t.Error("a segment that was put back is never merged")
		}
	})
}

func TestTombstoneWithAProducersHorizonOutlivesTheValuesItDeletes(t *testing.T) {
	tombstone := batch.Batch(batchtest.Build([]batchtest.Record{{Key: "k", Tombstone: true}}))
	marked, _, err := tombstone.Filter(nil, func(batch.Record) bool { return true }, 5)
	if err != nil {
		t.Fatal(err)
	}
	for limit, want := range []int{1, 0} {
		c := &cleaning{keys: newKeyMap(8), now: 10, limit: int64(limit)}
		if _, kept, err := c.filter(nil, marked, &rework{}); kept != want || err != nil || c.tombstonesDue != 0 {
			t.Errorf("with keys noted below %d, %d records stay and are due at %d: %v", limit, kept, c.tombstonesDue, err)
		}
	}
}

func TestWhatAPassLearnsDecidesTheNext(t *testing.T) {
	policy := Compacting{MaxLag: 100, TailAge: 100}
	p := &shadowindex.Partition{Chores: shadowindex.Chores{DirtySince: 1000}}
	for name, c := range map[string]struct {
		lesson
		now int64
		due bool
	}{
		"within the lag":            {lesson{}, 1050, false},
		"overdue records were left": {lesson{policy: policy, overdue: true}, 1050, true},
		"stopped by a young batch":  {lesson{policy: policy, notBefore: 2000}, 1500, false},
		"the batch is old enough":   {lesson{policy: policy, notBefore: 2000}, 2000, true},
		"the settings have changed": {lesson{notBefore: 2000}, 1500, true},
	} {
		if due := c.isDue(policy, p, c.now); due != c.due {
			t.Errorf("%s: due is %v", name, due)
		}
	}
}
