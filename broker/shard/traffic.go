package shard

import (
	"cmp"
	"math"
	"slices"
	"sync"
	"time"

	"shadowlog/broker/cluster"
	"shadowlog/shadowindex"
)

const (
	// Rates forget at this time constant, and are worked out at most once in sampleEvery.
	rateWindow  = 10 * time.Second
	sampleEvery = time.Second
	// Below this many bytes a second a partition is idle, and costs no memory here.
	idleRate = 16
)

// traffic measures what each partition costs its leader, for balancing.
type traffic struct {
	mu      sync.Mutex
	counted map[shadowindex.PartitionID]int64

	// sampling guards the rest, so that requests never wait for a sample.
	sampling sync.Mutex
	sampled  time.Time
	averages map[shadowindex.PartitionID]float64
	total    int64
	busiest  []cluster.PartitionRate
}

// Count notes bytes that were produced to a partition, or fetched from it.
func (s *Shard) Count(id shadowindex.PartitionID, bytes int) {
	t := &s.traffic
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counted == nil {
		t.counted = map[shadowindex.PartitionID]int64{}
	}
	t.counted[id] += int64(bytes)
}

func (t *traffic) rates(now time.Time) (total int64, busiest []cluster.PartitionRate) {
	t.sampling.Lock()
	defer t.sampling.Unlock()
	if t.sampled.IsZero() {
		t.sampled, t.averages = now, map[shadowindex.PartitionID]float64{}
	}
	if elapsed := now.Sub(t.sampled); elapsed >= sampleEvery {
		t.sampled = now
		t.sample(elapsed.Seconds())
	}
	return t.total, t.busiest
}

func (t *traffic) sample(seconds float64) {
	t.mu.Lock()
	counted := t.counted
	t.counted = nil
	t.mu.Unlock()
	kept := math.Exp(-seconds / rateWindow.Seconds())
	for id := range t.averages {
		t.averages[id] *= kept
	}
	for id, bytes := range counted {
		t.averages[id] += (1 - kept) * float64(bytes) / seconds
	}
	var all []cluster.PartitionRate
	t.total = 0
	for id, rate := range t.averages {
		if rate < idleRate {
			delete(t.averages, id)
			continue
		}
		all, t.total = append(all, cluster.PartitionRate{ID: id, Rate: int64(rate)}), t.total+int64(rate)
	}
	slices.SortFunc(all, func(a, b cluster.PartitionRate) int { return cmp.Compare(b.Rate, a.Rate) })
	t.busiest = slices.Clone(all[:min(len(all), cluster.MaxBusiest)])
}

// forget drops partitions that have gone to another shard, so that their load is not counted twice.
func (t *traffic) forget(ids []shadowindex.PartitionID) {
	t.sampling.Lock()
	defer t.sampling.Unlock()
	for _, id := range ids {
		delete(t.averages, id)
	}
}
