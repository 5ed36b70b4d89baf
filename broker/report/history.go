package report

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"shadowlog/internal/wake"
)

const (
	// A node keeps maxSamples, one every sampleEvery.
	sampleEvery = 2 * time.Second
	maxSamples  = 300
	// A younger sample may not have been taken on every node yet.
	settled = 300 * time.Millisecond
)

// Counts are of bytes, and of requests to buckets.
type Counts struct {
	Produced, HotRead, ColdRead float64
	Writes, Reads, Failures     float64
	// Within counts the Produce requests that were answered within each of some bounds, and then all of them.
	Within []uint64 `json:",omitempty"`
}

func (c Counts) plus(sign float64, o Counts) Counts {
	sum := Counts{
		c.Produced + sign*o.Produced, c.HotRead + sign*o.HotRead, c.ColdRead + sign*o.ColdRead,
		c.Writes + sign*o.Writes, c.Reads + sign*o.Reads, c.Failures + sign*o.Failures, make([]uint64, max(len(c.Within), len(o.Within))),
	}
	copy(sum.Within, c.Within)
	for i, n := range o.Within {
		sum.Within[i] += uint64(int64(sign) * int64(n))
	}
	if len(sum.Within) == 0 || sum.Within[len(sum.Within)-1] == 0 {
		sum.Within = nil
	}
	return sum
}

// Sample is what happened in the Seconds before a time, which is in Unix milliseconds and the same on every node.
type Sample struct {
	Time    int64
	Seconds float64
	Counts
}

type history struct {
	mu      sync.Mutex
	samples []Sample
}

func (h *history) all() []Sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.samples)
}

func (h *history) add(s Sample) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.samples = append(h.samples[max(0, len(h.samples)-maxSamples+1):], s)
}

// Run samples until ctx ends.
func (s *Service) Run(ctx context.Context) {
	for last, then := s.Counts(), time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case now := <-wake.Tick(sampleEvery):
			// The first interval may be so short that any request in it would look like a flood.
			if seconds := now.Sub(then); seconds >= sampleEvery/2 {
				counts := s.Counts()
				s.history.add(Sample{now.Round(sampleEvery).UnixMilli(), seconds.Seconds(), counts.plus(-1, last)})
				last, then = counts, now
			}
		}
	}
}

// Point is a whole cluster's traffic at one time. Its rates are a second's.
type Point struct {
	Time     int64   `json:"time"`
	Produced float64 `json:"produced_bytes"`
	HotRead  float64 `json:"hot_read_bytes"`
	ColdRead float64 `json:"cold_read_bytes"`
	Writes   float64 `json:"bucket_writes"`
	Reads    float64 `json:"bucket_reads"`
	Failures float64 `json:"bucket_failures"`
	// These are 0 if nothing was produced.
	P50 float64 `json:"produce_p50_seconds,omitzero"`
	P99 float64 `json:"produce_p99_seconds,omitzero"`
}

// Merge adds the nodes' samples up. Bounds are those of Counts.Within.
func Merge(reports map[int32]Report, bounds []float64, now time.Time) []Point {
	rates, latencies := map[int64]Counts{}, map[int64]Counts{}
	for _, r := range reports {
		for _, s := range r.Samples {
			if s.Time <= now.Add(-settled).UnixMilli() && s.Seconds > 0 {
				latencies[s.Time] = latencies[s.Time].plus(1, Counts{Within: s.Within})
				s.Within = nil
				rates[s.Time] = rates[s.Time].plus(1/s.Seconds, s.Counts)
			}
		}
	}
	points := []Point{}
	for _, at := range slices.Sorted(maps.Keys(rates)) {
		c, within := rates[at], latencies[at].Within
		points = append(points, Point{at, c.Produced, c.HotRead, c.ColdRead, c.Writes, c.Reads, c.Failures, quantile(0.5, bounds, within), quantile(0.99, bounds, within)})
	}
	return points
}

// quantile takes requests to be spread evenly within a bucket, as Prometheus does.
func quantile(q float64, bounds []float64, within []uint64) float64 {
	if len(within) != len(bounds)+1 {
		return 0
	}
	rank, lower, below := q*float64(within[len(bounds)]), 0.0, 0.0
	for i, upper := range bounds {
		count := float64(within[i])
		if count >= rank && count > below {
			return lower + (upper-lower)*(rank-below)/(count-below)
		}
		lower, below = upper, count
	}
	return lower
}
