package group

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"shadowlog/broker/directory"
	"shadowlog/shadowindex"
)

// Assignors is group.consumer.assignors.
const Assignors = "uniform,range"

const defaultAssignor = "uniform"

// subscriber is a member as an assignor sees it.
type subscriber struct {
	// name outlives a static member's process.
	name   string
	topics []*directory.Topic
	target partitions
}

// An assignor returns each subscriber's next target. It gives every partition of a subscribed topic to one of them.
var assignors = map[string]func([]subscriber) []partitions{"uniform": assignUniformly, "range": assignRanges}

// audiences returns the indexes of each topic's subscribers.
func audiences(subscribers []subscriber) map[*directory.Topic][]int {
	of := map[*directory.Topic][]int{}
	for i, s := range subscribers {
		for _, t := range s.topics {
			of[t] = append(of[t], i)
		}
	}
	return of
}

func noTargets(n int) []partitions {
	targets := make([]partitions, n)
	for i := range targets {
		targets[i] = partitions{}
	}
	return targets
}

// assignRanges cuts each topic into runs, so topics with equal counts and subscribers are split alike.
func assignRanges(subscribers []subscriber) []partitions {
	targets := noTargets(len(subscribers))
	for t, audience := range audiences(subscribers) {
		slices.SortStableFunc(audience, func(a, b int) int { return cmp.Compare(subscribers[a].name, subscribers[b].name) })
		next := shadowindex.PartitionID{Topic: t.ID}
		for rank, i := range audience {
			for range (len(t.Partitions) + len(audience) - 1 - rank) / len(audience) {
				targets[i][next] = 0
				next.Number++
			}
		}
	}
	return targets
}

// share is what one subscriber has so far.
type share struct {
	index int
	// counts has the number of partitions of each topic that it subscribes to.
	counts map[shadowindex.ID]int32
	has    []shadowindex.PartitionID
}

func (s *share) wants(p shadowindex.PartitionID) bool { return p.Number < s.counts[p.Topic] }

// ladder is shares from the smallest to the largest.
type ladder []*share

// firstWith returns the first rung that has at least n partitions.
func (l ladder) firstWith(n int) int {
	return sort.Search(len(l), func(i int) bool { return len(l[i].has) >= n })
}

func (l ladder) give(rung int, p shadowindex.PartitionID) {
	s := l[rung]
	last := l.firstWith(len(s.has)+1) - 1
	l[rung], l[last], s.has = l[last], s, append(s.has, p)
}

func (l ladder) take(rung, i int) {
	s := l[rung]
	first := l.firstWith(len(s.has))
	l[rung], l[first], s.has = l[first], s, slices.Delete(s.has, i, i+1)
}

// shed moves one partition from a rung to the smallest share that wants it and has at least two fewer.
func (l ladder) shed(from int) bool {
	has := l[from].has
	for to := 0; len(l[to].has)+1 < len(has); to++ {
		for i, p := range slices.Backward(has) {
			if l[to].wants(p) {
				l.give(to, p) // which moves only rungs below from's equals
				l.take(from, i)
				return true
			}
		}
	}
	return false
}

// assignUniformly leaves partitions where they are, except to even out the shares. In the end no subscriber has a
// partition that another with two fewer could take.
func assignUniformly(subscribers []subscriber) []partitions {
	shares, taken := make(ladder, len(subscribers)), partitions{}
	for i, s := range subscribers {
		shares[i] = &share{index: i, counts: make(map[shadowindex.ID]int32, len(s.topics))}
		for _, t := range s.topics {
			shares[i].counts[t.ID] = int32(len(t.Partitions))
		}
		// Shares are shed from the end, so this order spreads each topic.
		for _, p := range slices.SortedFunc(maps.Keys(s.target), func(a, b shadowindex.PartitionID) int {
			return cmp.Or(cmp.Compare(a.Number, b.Number), a.Compare(b))
		}) {
			if shares[i].wants(p) && !taken.has(p) {
				shares[i].has, taken[p] = append(shares[i].has, p), 0
			}
		}
	}
	slices.SortStableFunc(shares, func(a, b *share) int { return cmp.Compare(len(a.has), len(b.has)) })
	// Topics with few subscribers go first, since they leave the least choice.
	of := audiences(subscribers)
	for _, t := range slices.SortedFunc(maps.Keys(of), func(a, b *directory.Topic) int {
		return cmp.Or(cmp.Compare(len(of[a]), len(of[b])), cmp.Compare(a.Name, b.Name))
	}) {
		for number := range int32(len(t.Partitions)) {
			if p := (shadowindex.PartitionID{Topic: t.ID, Number: number}); !taken.has(p) {
				shares.give(slices.IndexFunc(shares, func(s *share) bool { return s.wants(p) }), p)
			}
		}
	}
	for moved := true; moved; {
		moved = false
		for rung := len(shares) - 1; rung > 0; rung-- {
			for shares.shed(rung) {
				moved = true
			}
		}
	}
	targets := noTargets(len(subscribers))
	for _, s := range shares {
		for _, p := range s.has {
			targets[s.index][p] = 0
		}
	}
	return targets
}
