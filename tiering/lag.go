package tiering

import (
	"time"

	"shadowlog/shadowindex"
)

// Activity is what a follower can tell of its origin.
type Activity string

const (
	// Active origins have written since their last pulse, or have records that are not here yet.
	Active Activity = "active"
	// Idle origins are alive, and the follower has all of their records.
	Idle Activity = "idle"
	// Silent origins have missed their pulses: they are down, cut off from the bucket, or the bucket's replication is late.
	Silent Activity = "silent"
	// Unreachable means that the last poll failed.
	Unreachable Activity = "unreachable"
)

// Status says how far a follower is behind. Times that the origin wrote are by its clock.
type Status struct {
	Activity Activity
	// Lag bounds the age of any record that the origin has acknowledged and the follower lacks. An idle origin is
	// taken at its word until its next pulse.
	Lag time.Duration
	// Records is how many the origin had at its last pulse that the follower still lacks.
	Records uint64
	// Heard is when the origin last wrote, and Polled when a poll last reached the end of every chain. Each may be zero.
	Heard, Polled time.Time
	Err           error
}

// noteComplete needs the follower's lock.
func (m *mirror) noteComplete() {
	pulse, complete := m.catalog.Pulse, make(map[shadowindex.ChainID]int64, len(m.catalog.Shards))
	for id := range m.catalog.Shards {
		at := m.complete[id]
		if s := m.shards[id]; s != nil {
			if at = max(at, s.Time); s.Records >= pulse.Records[id] {
				at = max(at, pulse.Time)
			}
		}
		if complete[id] = at; at == 0 {
			complete[id] = pulse.Time
		}
	}
	m.complete = complete
}

// Status is as of the last poll.
func (f *Follower) Status(now time.Time) Status {
	f.mu.RLock()
	defer f.mu.RUnlock()
	status, m := Status{Activity: Idle, Polled: f.lastSucceeded, Err: f.lastErr}, f.mirror
	if m == nil || f.lastErr != nil {
		status.Activity = Unreachable
	}
	if m == nil {
		return status
	}
	pulse := m.catalog.Pulse
	status.Heard = Cut{m.catalog, m.shards}.Heard()
	if status.Activity == Idle && pulse.IsOverdue(status.Heard.UnixMilli(), now.UnixMilli()) {
		status.Activity = Silent
	}
	trusted := !pulse.IsOverdue(pulse.Time, now.UnixMilli())
	for id, complete := range m.complete {
		s := m.shards[id]
		if s == nil {
			s = shadowindex.NewShard(id)
		}
		behind := pulse.Records[id] - min(s.Records, pulse.Records[id])
		busy := behind > 0 || s.Time > pulse.Time
		if status.Records += behind; busy || !trusted {
			status.Lag = max(status.Lag, now.Sub(time.UnixMilli(complete)))
		}
		if busy && status.Activity == Idle {
			status.Activity = Active
		}
	}
	return status
}
