package placement

import (
	"maps"
	"slices"

	"shadowlog/broker/cluster"
	"shadowlog/shadowindex"
)

const (
	// countRounds is how many rounds in a row replicas or leaders must be uneven before they move.
	countRounds = 2
	// countRatio is the least ratio, between the costs at a move's two ends, that counts as uneven.
	countRatio = 1.1
	// loadRounds is how many rounds in a row load must be uneven before it moves.
	loadRounds = 3
	// loadRatio is the least ratio between two loads that counts as uneven. Equal loads that stray by a
	// fifth either way do not exceed it.
	loadRatio = 1.5
	// maxGapShare is the most of the gap between two loads that one move may carry. At a half they become equal;
	// near the whole they would only swap places, and noise would swap them back.
	maxGapShare = 2.0 / 3
	// restRounds is how long a partition, a shard's leadership or a shard's replica set rests after a move.
	restRounds = 6
	// settleRounds is the longest that a pool waits for hand-overs to end before it is balanced again.
	settleRounds = 60
	// Memory is how many rounds a Balancer looks back.
	Memory = restRounds + loadRounds
)

// Balancer evens out replicas, preferred leaders and load. Its zero value is ready, and forgetting it only delays
// the next moves.
//
// Load is charged to a shard's preferred leader, whoever leads now, so a node that is away for a while changes
// nothing. Each class of shard looks only at the classes before it, so no two of them chase each other.
type Balancer struct {
	round int
	// uneven counts the rounds in a row in which each count has been uneven.
	uneven map[measure]int
	// loads has the recent levels of each pooled shard, and the recent weights of each other shard.
	loads map[shadowindex.ChainID]window
	// unfinished pools ran into maxMoving, and go on without waiting for a new imbalance.
	unfinished map[class]bool
	// handingOver counts the rounds in a row in which each pool has had a hand-over, and cooling those still to wait after it.
	handingOver, cooling map[class]int
	// These have the round of each recent move.
	movedPartitions             map[shadowindex.PartitionID]int
	movedLeaders, movedReplicas map[shadowindex.ChainID]int
}

// measure names a count that is kept even: a class's leaders or its replicas.
type measure struct {
	class   class
	leaders bool
}

// step is one run of Step.
type step struct {
	*plan
	*Balancer
	// wasUneven is uneven as the round before left it.
	wasUneven map[measure]int
}

// Step runs one round.
func (b *Balancer) Step(d *cluster.Draft, h *cluster.Health) {
	r := step{newPlan(d, h), b, b.uneven}
	if d.Founders > 0 || len(r.staying) == 0 {
		return
	}
	b.begin(d)
	load := r.weigh()
	for _, c := range r.classOrder() {
		if c == unpooled {
			r.balanceDedicatedLeaders()
		} else {
			// Partitions wait for leaders, or they would make up for an imbalance that is about to go.
			leadersEven := r.balancePoolLeaders(c)
			r.balancePartitions(c, load, leadersEven)
		}
		load.charge(r.plan, c)
		r.balanceReplicas(c)
	}
}

func (b *Balancer) begin(d *cluster.Draft) {
	if b.round == 0 {
		b.loads, b.unfinished = map[shadowindex.ChainID]window{}, map[class]bool{}
		b.handingOver, b.cooling = map[class]int{}, map[class]int{}
		b.movedPartitions = map[shadowindex.PartitionID]int{}
		b.movedLeaders, b.movedReplicas = map[shadowindex.ChainID]int{}, map[shadowindex.ChainID]int{}
	}
	b.round++
	b.uneven = map[measure]int{}
	forgetBefore(b.movedPartitions, b.round-restRounds)
	forgetBefore(b.movedLeaders, b.round-restRounds)
	forgetBefore(b.movedReplicas, b.round-restRounds)
	maps.DeleteFunc(b.loads, func(id shadowindex.ChainID, _ window) bool { _, ok := d.Shards[id]; return !ok })
}

func forgetBefore[K comparable](moved map[K]int, round int) {
	maps.DeleteFunc(moved, func(_ K, when int) bool { return when < round })
}

// lasted notes that a count is uneven in this round, and reports whether it is time to act.
func (r step) lasted(m measure) bool {
	r.uneven[m] = r.wasUneven[m] + 1
	return r.uneven[m] >= countRounds
}

// record adds this round's load to a shard's window. A shard without a leader starts afresh.
func (r step) record(id shadowindex.ChainID, load float64) window {
	w := r.loads[id]
	if !r.hasLeader(id) {
		w = nil
	}
	w = append(w, load)
	r.loads[id] = w[max(len(w)-loadRounds, 0):]
	return r.loads[id]
}

// window is a load in its last few rounds. Comparing one window's low with another's high ignores noise, and the
// dip in a rate that follows a move or an election.
type window []float64

func (w window) full() bool    { return len(w) == loadRounds }
func (w window) low() float64  { return slices.Min(w) }
func (w window) high() float64 { return slices.Max(w) }

func (w window) mean() (mean float64) {
	for _, load := range w {
		mean += load / float64(len(w))
	}
	return mean
}

// shift rewrites the past as if a move had always been so.
func (w window) shift(by float64) {
	for i := range w {
		w[i] += by
	}
}

// gap is the weight that would make two levels swap places. A level is a weight divided by a capacity.
func gap(fromLevel, fromCapacity, toLevel, toCapacity float64) float64 {
	return 2 * (fromLevel - toLevel) / (1/fromCapacity + 1/toCapacity)
}
