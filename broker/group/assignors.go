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

// topicSet has a bit for each topic's index. Two are compared for every move and every share that it passes over.
type topicSet []uint64

func (s topicSet) has(topic int) bool { return s[topic/64]>>(topic%64)&1 == 1 }
func (s topicSet) flip(topic int)     { s[topic/64] ^= 1 << (topic % 64) }

func (s topicSet) meets(other topicSet) bool {
	for i, word := range s {
		if word&other[i] != 0 {
			return true
		}
	}
	return false
}

// slot is a partition, with its topic's index.
type slot struct {
	topic  int
	number int32
}

// share is what one subscriber has so far. counts and holds say how many of each topic, and of which any.
type share struct {
	subscriber   int
	has          []slot
	counts       map[int]int
	wants, holds topicSet
}

func (s *share) add(p slot) {
	s.has = append(s.has, p)
	if s.counts[p.topic]++; s.counts[p.topic] == 1 {
		s.holds.flip(p.topic)
	}
}

// yield removes the last partition that another share wants. There must be one.
func (s *share) yield(to *share) slot {
	i := len(s.has) - 1
	for !to.wants.has(s.has[i].topic) {
		i--
	}
	p := s.has[i]
	s.has = slices.Delete(s.has, i, i+1)
	if s.counts[p.topic]--; s.counts[p.topic] == 0 {
		s.holds.flip(p.topic)
	}
	return p
}

// ladder is shares from the smallest to the largest.
type ladder []*share

// firstWith returns the first rung that has at least n partitions.
func (l ladder) firstWith(n int) int {
	return sort.Search(len(l), func(i int) bool { return len(l[i].has) >= n })
}

func (l ladder) give(rung int, p slot) {
	last := l.firstWith(len(l[rung].has)+1) - 1
	l[rung], l[last] = l[last], l[rung]
	l[last].add(p)
}

// shed moves one partition from a rung to the smallest share that wants it and has at least two fewer.
func (l ladder) shed(rung int) bool {
	from := l[rung]
	for to := 0; len(l[to].has)+1 < len(from.has); to++ {
		if l[to].wants.meets(from.holds) {
			first := l.firstWith(len(from.has))
			l[rung], l[first] = l[first], from
			l.give(to, from.yield(l[to]))
			return true
		}
	}
	return false
}

// keep returns each subscriber's share of what it has already and still wants, and all of those partitions.
func keep(subscribers []subscriber, topics []*directory.Topic) (shares ladder, kept map[slot]bool) {
	kept, indexes, words := map[slot]bool{}, map[shadowindex.ID]int{}, len(topics)/64+1
	for i, t := range topics {
		indexes[t.ID] = i
	}
	for i, sub := range subscribers {
		s := &share{subscriber: i, counts: map[int]int{}, wants: make(topicSet, words), holds: make(topicSet, words)}
		for _, t := range sub.topics {
			s.wants.flip(indexes[t.ID])
		}
		for id := range sub.target {
			topic, exists := indexes[id.Topic]
			if p := (slot{topic, id.Number}); exists && s.wants.has(topic) && int(p.number) < len(topics[topic].Partitions) && !kept[p] {
				s.add(p)
				kept[p] = true
			}
		}
		// Shares are shed from the end, so this order spreads each topic.
		slices.SortFunc(s.has, func(a, b slot) int { return cmp.Or(cmp.Compare(a.number, b.number), cmp.Compare(a.topic, b.topic)) })
		shares = append(shares, s)
	}
	slices.SortStableFunc(shares, func(a, b *share) int { return cmp.Compare(len(a.has), len(b.has)) })
	return shares, kept
}

// assignUniformly leaves partitions where they are, except to even out the shares. In the end no subscriber has a
// partition that another with two fewer could take.
func assignUniformly(subscribers []subscriber) []partitions {
	// Topics with few subscribers go first, since they leave the least choice.
	of := audiences(subscribers)
	topics := slices.SortedFunc(maps.Keys(of), func(a, b *directory.Topic) int {
		return cmp.Or(cmp.Compare(len(of[a]), len(of[b])), cmp.Compare(a.Name, b.Name))
	})
	shares, kept := keep(subscribers, topics)
	for i, t := range topics {
		for number := range int32(len(t.Partitions)) {
			if p := (slot{i, number}); !kept[p] {
				shares.give(slices.IndexFunc(shares, func(s *share) bool { return s.wants.has(i) }), p)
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
			targets[s.subscriber][shadowindex.PartitionID{Topic: topics[p.topic].ID, Number: p.number}] = 0
		}
	}
	return targets
}
