package shard

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"shadowlog/broker/raftgroup"
	"shadowlog/broker/topicconfig"
	"shadowlog/internal/codec"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

// ErrOutOfRange means that a partition was asked to start after its end.
var ErrOutOfRange = errors.New("the offset is beyond the end of the partition")

const (
	// A record outlives retention.ms by up to this share of it. Each look may cost a request, so that bounds the bill.
	retentionSlack = 10
	trimsPerEntry  = 1024
	lookupTimeout  = 30 * time.Second
	// anyVersion marks a trim that a user asked for, which no change of settings can make stale.
	anyVersion = 0
)

// Trim asks for a partition to start at an offset, or with -1 at its end.
type Trim struct {
	ID     shadowindex.PartitionID
	Offset int64
}

func trimEntry(version uint64, time int64, trims []Trim) []byte {
	return codec.Tagged(kindTrim, func(w *codec.Writer) {
		w.Uint(version)
		w.Int(time)
		codec.WriteList(w, trims, func(t Trim, w *codec.Writer) { t.ID.Encode(w); w.Int(t.Offset) })
	})
}

func decodeTrim(r *codec.Reader) Trim { return Trim{shadowindex.DecodePartitionID(r), r.Int()} }

// trimStarts refuses what was decided from a view older than the last change of settings that the shard has seen.
func (s *state) trimStarts(version uint64, time int64, trims []Trim) []Result {
	results := make([]Result, len(trims))
	for i, t := range trims {
		p := s.partitions[t.ID]
		switch {
		case version != anyVersion && version < s.catalogVersion:
			results[i].Err = errOldView
			continue
		case !s.isOpen(t.ID):
			results[i].Err = raftgroup.ErrNotLeader
			continue
		case t.Offset == -1:
			t.Offset = p.End
		case t.Offset < 0 || t.Offset > p.End:
			results[i].Err = ErrOutOfRange
			continue
		}
		if t.Offset > p.Start {
			p.Start, p.Epochs, s.dirty[t.ID], s.changed = t.Offset, p.Epochs.From(t.Offset), p, append(s.changed, t.ID)
			s.residue.note(time)
		}
		results[i].Start = p.Start
	}
	return results
}

// DeleteRecords returns each partition's new start.
func (s *Shard) DeleteRecords(ctx context.Context, wanted []Trim) []Result {
	results, err := []Result(nil), raftgroup.ErrNotLeader
	if s.Serving() {
		results, err = s.group.Do(ctx, trimEntry(anyVersion, time.Now().UnixMilli(), wanted))
	}
	if err != nil {
		return slices.Repeat([]Result{{Err: err}}, len(wanted))
	}
	return results
}

// retainer applies retention.ms and retention.bytes while the shard leads.
type retainer struct {
	*Shard
	// seen holds what the last look at each partition found, to spare it the next.
	seen map[shadowindex.PartitionID]sighting
}

type sighting struct {
	// configured is the settings' version. No record expires before due, and size matters again once the end has moved.
	configured uint64
	due, end   int64
}

func (s *Shard) enforceRetention(ctx context.Context) error {
	for r := (retainer{Shard: s}); wake.Sleep(ctx, s.opts.RetentionEvery); {
		if err := r.round(ctx); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

func (r *retainer) round(ctx context.Context) error {
	rules, before := r.currentRules(), r.seen
	if r.seen = map[shadowindex.PartitionID]sighting{}; len(rules.limits) == 0 {
		return nil
	}
	var trims []Trim
	for _, place := range rules.Placed(r.opts.ID) {
		limits := rules.limits[place.ID.Topic]
		if limits == nil || !limits.Delete || limits.RetentionMs < 0 && limits.RetentionBytes < 0 {
			continue
		}
		p, served := r.Partition(place.ID)
		if !served || p.Start == p.End {
			continue
		}
		last := before[place.ID]
		if configured := rules.Topics[place.ID.Topic].Configured; last.configured != configured {
			last = sighting{configured: configured}
		}
		start, err := r.look(ctx, &p, limits, &last)
		if err != nil {
			r.opts.Group.Logger.Debug("cannot apply retention yet", "partition", place.ID, "error", err)
			continue
		}
		if r.seen[place.ID] = last; start > p.Start {
			trims = append(trims, Trim{place.ID, start})
		}
	}
	for some := range slices.Chunk(trims, trimsPerEntry) {
		results, err := r.group.Do(ctx, trimEntry(rules.Version, time.Now().UnixMilli(), some))
		if err != nil {
			return err
		}
		for i, result := range results {
			if result.Err != nil {
				delete(r.seen, some[i].ID)
			}
		}
	}
	return nil
}

// look returns where a partition should start.
func (r *retainer) look(ctx context.Context, p *tiering.Partition, limits *topicconfig.Limits, last *sighting) (start int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	if limits.RetentionBytes >= 0 && p.End != last.end {
		if start, err = r.opts.Reader.OffsetForSize(ctx, p, limits.RetentionBytes); err != nil {
			return 0, err
		}
		last.end = p.End
	}
	now, keep := time.Now().UnixMilli(), limits.RetentionMs
	if keep < 0 || keep >= now || now < last.due {
		return start, nil
	}
	// Batches with no timestamps cannot be found by time, so they hold the partition back until the last has expired.
	untimedAt := look(r.machine, func(s *state) int64 {
		if live := s.partitions[p.ID]; live != nil {
			return live.UntimedAt
		}
		return math.MaxInt64
	})
	if untimedAt >= now-keep {
		return start, nil
	}
	offset, oldest, err := r.opts.Reader.FindTime(ctx, p, now-keep)
	if offset < 0 {
		offset, oldest = p.End, now-keep
	}
	last.due = min(oldest, now) + keep + keep/retentionSlack
	return max(start, offset), err
}
