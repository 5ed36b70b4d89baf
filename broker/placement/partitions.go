package placement

import (
	"cmp"
	"math"
	"slices"

	"shadowlog/shadowindex"
)

const (
	// maxMoving bounds the hand-overs under way, and so those of a round.
	maxMoving = 2000
	// Two shards are uneven only if they differ by more than minRateGap bytes a second or minCountGap partitions.
	minRateGap  = 256 << 10
	minCountGap = 4
	// minGapShare is the least of a gap that moves must be able to carry. Without it, a shard with one giant
	// partition would shed all its idle ones for nothing.
	minGapShare = 0.1
	// Balancing that has begun stops at either of these. They are far below where it starts, so that it stays stopped.
	evenRatio   = 1.05
	evenRateGap = minRateGap / 4
)

// bin is a pooled shard that takes part in a round. It has an equal part of its preferred leader's share and of
// that node's background, and its level is its weight and background for its capacity.
type bin struct {
	*shardLoad
	id       shadowindex.ChainID
	capacity float64
	levels   window
}

func (r step) balancePartitions(c class, l *load, leadersEven bool) {
	sources, targets, retiring := r.bins(c, l)
	settled := r.isSettled(c, l)
	if len(targets) == 0 {
		return
	}
	for _, from := range retiring {
		for l.moving < maxMoving && from.movable(math.Inf(1)) > 0 {
			r.movePartition(l, from, slices.MinFunc(targets, byLevel), math.Inf(1))
		}
	}
	if !leadersEven || !r.unfinished[c] && (!settled || !uneven(sources, targets)) {
		return
	}
	for len(sources) > 0 && l.moving < maxMoving {
		from, to := slices.MaxFunc(sources, byLevel), slices.MinFunc(targets, byLevel)
		high, low := from.levels.mean(), to.levels.mean()
		if room := gap(high, from.capacity, low, to.capacity); high > evenRatio*low && from.canNarrow(room) && from.isWorthMoving(to, room) {
			r.movePartition(l, from, to, maxGapShare*room)
		} else {
			sources = slices.DeleteFunc(sources, func(b bin) bool { return b.id == from.id })
		}
	}
	r.unfinished[c] = len(sources) > 0
}

// isSettled reports whether a pool's loads have been measured since its last hand-over. Hand-overs pause writes and
// cost work, so on a busy cluster the loads that they leave would each time call for more.
func (r step) isSettled(c class, l *load) bool {
	if slices.ContainsFunc(r.classes[c], func(id shadowindex.ChainID) bool { return l.shards[id].handingOver }) {
		r.handingOver[c]++
		r.cooling[c] = loadRounds
		return r.handingOver[c] > settleRounds
	}
	r.handingOver[c], r.cooling[c] = 0, max(r.cooling[c]-1, 0)
	return r.cooling[c] == 0
}

// bins records the levels of a pool's shards, and lists those that may give, may take, and must be emptied.
func (r step) bins(c class, l *load) (sources, targets, retiring []bin) {
	for _, id := range r.classes[c] {
		set := r.Groups[id].Replicas
		if len(set) == 0 {
			continue
		}
		leader, siblings := set[0], float64(max(r.leads[seat{c, set[0]}], 1))
		b := bin{shardLoad: l.shards[id], id: id, capacity: float64(r.share(leader)) / siblings}
		b.levels = r.record(id, (float64(b.weight)+float64(l.background[leader])/siblings)/b.capacity)
		switch {
		case !r.steady(id) || !b.levels.full():
		case r.retiring(id):
			retiring = append(retiring, b)
		case r.mayLead(leader) && r.available(r.Groups[id]):
			sources, targets = append(sources, b), append(targets, b)
		default:
			sources = append(sources, b)
		}
	}
	return sources, targets, retiring
}

// uneven reports whether some shard has been far above another in every recent round, and moves would help.
func uneven(sources, targets []bin) bool {
	to := slices.MinFunc(targets, func(a, b bin) int { return cmp.Compare(a.levels.high(), b.levels.high()) })
	return slices.ContainsFunc(sources, func(from bin) bool {
		high, low := from.levels.low(), to.levels.high()
		room := gap(high, from.capacity, low, to.capacity)
		return high > loadRatio*low && (room > minRateGap || from.countGap(to) > minCountGap) && from.canNarrow(room)
	})
}

func (b bin) canNarrow(gap float64) bool {
	return gap > 0 && b.movable(maxGapShare*gap) >= minGapShare*gap
}

func (b bin) countGap(to bin) float64 {
	return gap(float64(b.partitions)/b.capacity, b.capacity, float64(to.partitions)/to.capacity, to.capacity)
}

// isWorthMoving wants the next move to even out either the counts or a rate that matters. Idle partitions that made
// up for a small rate would leave uneven counts, and go back and forth as that rate wanders.
func (b bin) isWorthMoving(to bin, gap float64) bool {
	return b.countGap(to) > 1 || gap > evenRateGap && b.next(maxGapShare*gap) >= 2*idleWeight
}

func byLevel(a, b bin) int { return cmp.Compare(a.levels.mean(), b.levels.mean()) }

// movePartition hands over the heaviest partition that weighs no more than limit.
func (r step) movePartition(l *load, from, to bin, limit float64) {
	p := from.take(limit)
	from.add(-p.weight, -1)
	to.add(p.weight, 1)
	from.levels.shift(-float64(p.weight) / from.capacity)
	to.levels.shift(float64(p.weight) / to.capacity)
	r.Move(p.id, to.id)
	r.movedPartitions[p.id] = r.round
	l.moving++
}
