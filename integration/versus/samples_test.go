//go:build integration && linux

package versus

import (
	"slices"
	"sync"
	"time"
)

// samples are events, each with its time and its latency. They are safe for concurrent use.
type samples struct {
	mu  sync.Mutex
	all []sample
}

type sample struct {
	at      time.Time
	latency time.Duration
	// weight is the records or transactions that it stands for.
	weight int
}

func (s *samples) add(due time.Time, weight int) {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = append(s.all, sample{now, now.Sub(due), weight})
}

// window is the part of a run that counts.
type window struct{ from, to time.Time }

func (w window) has(t time.Time) bool { return !t.Before(w.from) && t.Before(w.to) }

func (w window) seconds() float64 { return w.to.Sub(w.from).Seconds() }

func (s *samples) total() (weight int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.all {
		weight += e.weight
	}
	return weight
}

// perSecond weighs the events that ended in a window.
func (s *samples) perSecond(w window) (rate float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.all {
		if w.has(e.at) {
			rate += float64(e.weight) / w.seconds()
		}
	}
	return rate
}

// millis is a percentile of the events that were due in some windows, however late they ended.
func (s *samples) millis(percentile int, windows ...window) float64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	var latencies []time.Duration
	for _, e := range s.all {
		if slices.ContainsFunc(windows, func(w window) bool { return w.has(e.at.Add(-e.latency)) }) {
			latencies = append(latencies, e.latency)
		}
	}
	slices.Sort(latencies)
	return latencies[len(latencies)*percentile/100].Seconds() * 1000
}
