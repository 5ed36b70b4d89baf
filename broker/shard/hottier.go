package shard

import (
	"context"
	"sort"
	"time"

	"shadowlog/broker/topicconfig"
	"shadowlog/internal/hot"
	"shadowlog/internal/wake"
)

// residue tracks deleted records whose bytes may still be in this node's log files.
type residue struct {
	// since is the time of the oldest deletion that no purge has begun on, or 0.
	since int64
	// later is the same for the next purge, while one is under way.
	purging bool
	later   int64
}

func (r *residue) note(time int64) {
	if r.since == 0 {
		r.since = time
	} else if r.purging && r.later == 0 {
		r.later = time
	}
}

// purge is one round of removing residue. Half of the time allowed passes before the log starts a clean file, and the
// other half before the older files must go. So even under steady retention the hot tier keeps that much.
type purge struct {
	below  uint64
	due    time.Time
	nudged bool
}

// tendHotTier does what each replica does for itself: local retention, and purging.
func (s *Shard) tendHotTier(ctx context.Context) {
	var under purge
	for wake.Sleep(ctx, s.opts.RetentionEvery) {
		now := time.Now()
		s.applyLocalRetention(now.UnixMilli())
		switch first, _ := s.group.Log.Bounds(); {
		case under.below == 0:
			under = s.startPurge(now)
		case first >= under.below:
			under = purge{}
			s.expelBelow.Store(0)
			s.change(func(s *state) { s.residue = residue{since: s.residue.later} })
		case now.After(under.due):
			// A snapshot can only pass the old files if there is an entry after them.
			if s.expelBelow.Store(under.below); s.Serving() && !under.nudged {
				under.nudged = s.do(ctx, leadEntry()) == nil
			}
		}
	}
}

func (s *Shard) change(edit func(*state)) {
	s.machine.mu.Lock()
	defer s.machine.mu.Unlock()
	edit(s.machine.state)
}

func (s *Shard) startPurge(now time.Time) purge {
	half, since := s.opts.PurgeAfter/2, look(s.machine, func(s *state) int64 { return s.residue.since })
	if since == 0 || now.Sub(time.UnixMilli(since)) < half {
		return purge{}
	}
	s.change(func(s *state) { s.residue.purging = true })
	below, err := s.group.Log.Expel()
	if err != nil {
		s.opts.Group.Logger.Debug("cannot start a clean log file yet", "error", err)
		return purge{}
	}
	return purge{below: below, due: now.Add(half)}
}

// applyLocalRetention sends reads of archived batches to the bucket. Their bytes stay, since partitions share files.
func (s *Shard) applyLocalRetention(now int64) {
	rules := s.currentRules()
	if len(rules.limits) == 0 {
		return
	}
	for _, place := range rules.Placed(s.opts.ID) {
		if l := rules.limits[place.ID.Topic]; l != nil && (l.LocalRetentionMs >= 0 || l.LocalRetentionBytes >= 0) {
			s.change(func(s *state) {
				if p := s.partitions[place.ID]; p != nil {
					archived := s.past(place.ID).End
					s.hotBatches -= p.cut(min(expired(p.hot, l, now), sort.Search(len(p.hot), func(i int) bool { return p.hot[i].End() > archived })))
				}
			})
		}
	}
}

// expired counts the first batches that local retention does not keep.
func expired(batches []hot.Batch, l *topicconfig.Limits, now int64) (n int) {
	if l.LocalRetentionBytes >= 0 {
		for size := int64(hot.Size(batches)); n < len(batches) && size-int64(batches[n].Size) >= l.LocalRetentionBytes; n++ {
			size -= int64(batches[n].Size)
		}
	}
	for l.LocalRetentionMs >= 0 && n < len(batches) && now-batches[n].MaxTime > l.LocalRetentionMs {
		n++
	}
	return n
}
