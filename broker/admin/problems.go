package admin

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"shadowlog/broker/cluster"
	"shadowlog/broker/transform"
	"shadowlog/tiering"
)

const (
	// The archive is late after leastLag, or lagIntervals archive intervals if that is longer.
	leastLag     = time.Minute
	lagIntervals = 6
	// A replica cannot know its origin's interval.
	replicaLag    = 5 * time.Minute
	renewWithin   = 14 * 24 * time.Hour
	failuresSince = 30 * time.Second
	maxNamed      = 8
)

// Problem is something that is wrong. It is Critical if clients are refused or data is at risk.
type Problem struct {
	Critical bool   `json:"critical"`
	Text     string `json:"text"`
}

type problems struct{ critical, others []Problem }

func (p *problems) note(critical bool, text string) {
	if critical {
		p.critical = append(p.critical, Problem{true, text})
	} else {
		p.others = append(p.others, Problem{false, text})
	}
}

func seconds(s float64) time.Duration {
	return time.Duration(s * float64(time.Second)).Round(time.Second)
}

func findProblems(s *Status, health *cluster.Health, transforms []transform.Status, now time.Time) []Problem {
	var p problems
	if s.Controller == cluster.NoLeader {
		p.note(true, "The controller has no leader, so nothing can be created or changed.")
	}
	late := leastLag
	for _, n := range s.Nodes {
		if p.checkNode(n, health.Nodes[n.ID].Full, now); n.Vitals != nil {
			late = max(late, lagIntervals*seconds(n.Vitals.ArchiveInterval))
		}
	}
	p.checkShards(s.Shards)
	p.checkTransforms(transforms)
	if lag := seconds(s.Bucket.ArchiveLag); lag > late {
		p.note(true, fmt.Sprintf("Records have waited %s for the bucket. Until they are there, replicas and a restore lack them.", lag))
	}
	for _, point := range s.History {
		if point.Failures > 0 && now.Sub(time.UnixMilli(point.Time)) < failuresSince {
			p.note(false, "Requests to a bucket are failing. The nodes' logs have the cause.")
			break
		}
	}
	for _, o := range s.Origins {
		switch {
		case o.State == tiering.Unreachable:
			p.note(true, fmt.Sprintf("The origin %s cannot be read: %s", o.URL, o.Error))
		case o.State == tiering.Silent:
			p.note(false, fmt.Sprintf("The origin %s has written nothing for %s. It is down, or cut off from its bucket.", o.URL, now.Sub(o.LastWrote).Round(time.Second)))
		case seconds(o.LagSeconds) > replicaLag:
			p.note(false, fmt.Sprintf("This replica is %s behind %s.", seconds(o.LagSeconds), o.URL))
		}
	}
	return append(append([]Problem{}, p.critical...), p.others...)
}

func (p *problems) checkNode(n NodeStatus, full bool, now time.Time) {
	node := fmt.Sprint("Node ", n.ID)
	switch {
	case !n.Up:
		p.note(false, node+" is down.")
	case full:
		p.note(true, node+"'s disk is down to its reserve, so it takes no records.")
	case n.Vitals == nil:
		p.note(false, node+" is starting or stopping, or does not answer.")
	}
	if n.Vitals == nil {
		return
	}
	if n.Vitals.Damaged > 0 {
		p.note(true, fmt.Sprintf("%s has found damage in the bucket that it cannot repair. Its log and 'shadowlog bucket verify' name the objects.", node))
	}
	if expires := n.Vitals.Expires; !expires.IsZero() && expires.Sub(now) < renewWithin {
		p.note(expires.Before(now), fmt.Sprintf("%s has a certificate that is valid only until %s.", node, expires.Format(time.RFC3339)))
	}
}

func (p *problems) checkShards(shards []Shard) {
	report := func(critical bool, what string, has func(Shard) bool) {
		var ids []string
		partitions := 0
		for _, s := range shards {
			if has(s) {
				ids, partitions = append(ids, fmt.Sprint(uint32(s.ID))), partitions+s.Partitions
			}
		}
		if len(ids) > maxNamed {
			ids = append(slices.Clip(ids[:maxNamed]), fmt.Sprintf("and %d more", len(ids)-maxNamed))
		}
		if len(ids) > 0 {
			p.note(critical, fmt.Sprintf("Shards %s: %s. Partitions in them: %d.", what, strings.Join(ids, ", "), partitions))
		}
	}
	report(true, "without a leader", func(s Shard) bool { return s.Leader == cluster.NoLeader })
	report(false, "with a replica that is not in sync", func(s Shard) bool { return s.Leader != cluster.NoLeader && len(s.InSync) < len(s.Replicas) })
}
