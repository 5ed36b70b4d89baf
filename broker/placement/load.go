package placement

import (
	"cmp"
	"encoding/binary"
	"slices"

	"shadowlog/shadowindex"
)

// idleWeight is what every partition weighs on top of its rate, in bytes a second.
const idleWeight = 256

// load is one round's picture of the traffic. Weights are integers, so that the order of a sum does not matter.
type load struct {
	shards map[shadowindex.ChainID]*shardLoad
	// background is the rate on each node from the classes that have had their turn.
	background map[int32]int64
	// moving counts the partitions that are being handed over.
	moving int
}

// shardLoad is a shard as it will be when the hand-overs under way are done.
type shardLoad struct {
	weight     int64
	partitions int
	// busy has the movable partitions whose rates are known, heaviest first.
	busy []weighted
	// quiet has the other movable partitions. Each weighs quietWeight.
	quiet       []shadowindex.PartitionID
	quietWeight int64
	shuffled    bool
	// handingOver is set if one of its partitions is moving, or has yet to be let go by its old shard.
	handingOver bool
}

type weighted struct {
	id     shadowindex.PartitionID
	weight int64
}

func (r step) weigh() *load {
	l := &load{shards: map[shadowindex.ChainID]*shardLoad{}, background: map[int32]int64{}}
	// Every partition starts as quiet.
	for id := range r.Shards {
		l.shards[id] = &shardLoad{}
	}
	for id, at := range r.Placements() {
		s := l.shards[at.Shard]
		s.quiet = append(s.quiet, id)
	}
	for id := range r.Shards {
		r.weighShard(l, id)
	}
	return l
}

// weighShard shares out a shard's rate, and keeps in its lists only the partitions that may move.
func (r step) weighShard(l *load, shard shadowindex.ChainID) {
	s, lead := l.shards[shard], r.health.Shard(shard)
	rates, rest := make(map[shadowindex.PartitionID]int64, len(lead.Busiest)), lead.Rate
	for _, busy := range lead.Busiest {
		rest -= busy.Rate
		if at, ok := r.Placement(busy.ID); ok && at.Shard == shard {
			rates[busy.ID] = busy.Rate
		}
	}
	s.quietWeight = idleWeight + max(rest, 0)/int64(max(len(s.quiet)-len(rates), 1))
	all, retiring := s.quiet, r.retiring(shard)
	s.quiet = s.quiet[:0]
	for _, id := range all {
		weight := s.quietWeight
		rate, busy := rates[id]
		if busy {
			weight = idleWeight + rate
		}
		at, _ := r.Placement(id)
		l.shards[destination(at)].add(weight, 1)
		switch {
		case at.Moving():
			l.moving++
			s.handingOver = true
		case r.movedPartitions[id] != 0 && !retiring:
		case busy:
			s.busy = append(s.busy, weighted{id, weight})
		default:
			s.quiet = append(s.quiet, id)
		}
	}
	slices.SortFunc(s.busy, func(a, b weighted) int { return cmp.Or(cmp.Compare(b.weight, a.weight), a.id.Compare(b.id)) })
}

// charge adds the traffic of a class to its leaders' background.
func (l *load) charge(p *plan, c class) {
	for _, id := range p.classes[c] {
		if set, s := p.Groups[id].Replicas, l.shards[id]; len(set) > 0 {
			l.background[set[0]] += s.weight - int64(s.partitions)*idleWeight
		}
	}
}

func (s *shardLoad) add(weight int64, partitions int) {
	s.weight += weight
	s.partitions += partitions
}

// movable sums the partitions that may move and weigh no more than limit each.
func (s *shardLoad) movable(limit float64) float64 {
	var sum int64
	for _, p := range s.busy {
		if float64(p.weight) <= limit {
			sum += p.weight
		}
	}
	if float64(s.quietWeight) <= limit {
		sum += s.quietWeight * int64(len(s.quiet))
	}
	return float64(sum)
}

// firstBusy returns the place of the heaviest busy partition within a limit, or -1.
func (s *shardLoad) firstBusy(limit float64) int {
	return slices.IndexFunc(s.busy, func(p weighted) bool { return float64(p.weight) <= limit })
}

// next is the weight of what take would return.
func (s *shardLoad) next(limit float64) int64 {
	if i := s.firstBusy(limit); i >= 0 {
		return s.busy[i].weight
	}
	return s.quietWeight
}

// take removes the heaviest partition that movable counts. There must be one.
func (s *shardLoad) take(limit float64) (p weighted) {
	if i := s.firstBusy(limit); i >= 0 {
		p = s.busy[i]
		s.busy = slices.Delete(s.busy, i, i+1)
		return p
	}
	if !s.shuffled {
		slices.SortFunc(s.quiet, byScatter)
		s.shuffled = true
	}
	p, s.quiet = weighted{s.quiet[0], s.quietWeight}, s.quiet[1:]
	return p
}

// byScatter is a fixed order that mixes topics. In their own order, whole topics would move to one new shard.
func byScatter(a, b shadowindex.PartitionID) int {
	if order := cmp.Compare(scatter(a), scatter(b)); order != 0 {
		return order
	}
	return a.Compare(b)
}

func scatter(id shadowindex.PartitionID) uint64 {
	const golden = 0x9e3779b97f4a7c15
	topic := binary.LittleEndian.Uint64(id.Topic[:]) ^ binary.LittleEndian.Uint64(id.Topic[8:])
	return (topic*golden + uint64(id.Number)) * golden
}
