package placement

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"shadowlog/broker/cluster"
	"shadowlog/shadowindex"
)

var seeds = flag.Uint64("seeds", 6, "how many clusters to simulate")

const (
	// settlingRounds covers a decommission, and the rests of what moved just before.
	settlingRounds = 20
	steadyRounds   = 15
	// replicaBound is above countRatio, because preferred leaders keep their replicas.
	replicaBound = 1.35
)

// simulation is a cluster of three racks under skewed and noisy load.
type simulation struct {
	*world
	partitions []shadowindex.PartitionID
	nextNode   int32
}

func simulate(t *testing.T, seed uint64, events int) *world {
	s := &simulation{world: newWorld(t, 2, "a", "b", "c"), nextNode: 3}
	s.random, s.noise = rand.New(rand.NewPCG(seed, 0)), 0.2
	for range 8 {
		s.partitions = append(s.partitions, s.create(Request{Count: 10 + s.random.Int32N(30)})...)
	}
	s.create(Request{Count: 4, Factor: 2})
	s.create(Request{Count: 2, Dedicated: true})
	s.shiftLoad()
	kinds := []func(){s.addNode, s.addNode, s.removeNode, s.killNode, s.shiftLoad}
	for range events {
		kinds[s.random.IntN(len(kinds))]()
		s.run(settlingRounds)
		s.checkPlacement()
		s.checkLoad()
		s.checkStill()
	}
	return s.world
}

// shiftLoad gives the partitions rates that fall with a random rank.
func (s *simulation) shiftLoad() {
	for i, rank := range s.random.Perm(len(s.partitions)) {
		s.rates[s.partitions[i]] = 200 * mib / int64(rank+10)
	}
}

func (s *simulation) addNode() {
	s.join(s.nextNode, 2+s.random.Int32N(2), string('a'+s.random.Int32N(3)))
	s.nextNode++
}

func (s *simulation) anyNode() int32 { return s.NodeIDs()[s.random.IntN(len(s.Nodes))] }

func (s *simulation) removeNode() {
	if node := s.anyNode(); CheckRemoval(s.State, s.health(), node) == nil {
		s.set(node, cluster.Leaving)
	}
}

// killNode stops a node until its replicas have been replaced, and then brings it back.
func (s *simulation) killNode() {
	node := s.anyNode()
	s.stop(node)
	s.now = s.now.Add(replaceAfter)
	s.run(5)
	s.start(node)
}

// checkStill allows one late correction, since noise can hide a true imbalance that lies near the threshold.
func (s *simulation) checkStill() {
	s.handOvers, s.regroups = 0, 0
	for round := 0; round < steadyRounds && s.handOvers == 0; round++ {
		s.run(1)
	}
	want(s, "changes of replicas", s.regroups, 0)
	if s.handOvers > 0 {
		s.Logf("a late correction of %d partitions", s.handOvers)
		s.wantStill(10 * steadyRounds)
	}
}

func (s *simulation) checkPlacement() {
	want(s, "nodes that stay", len(s.Staying()), len(s.Nodes))
	for id, g := range s.Groups {
		want(s, fmt.Sprint("racks of group ", id), s.racksOf(g.Replicas), min(len(g.Replicas), s.racksOf(s.NodeIDs())))
	}
	p := newPlan(s.Draft(), s.health())
	want(s, "size of the default pool", len(p.classes[defaultPool]), p.poolSize)
	for _, a := range s.NodeIDs() {
		want(s, fmt.Sprint("leaders on node ", a), p.leads[seat{defaultPool, a}], p.share(a))
		for _, b := range s.NodeIDs() {
			if s.Nodes[a].Rack == s.Nodes[b].Rack && p.cheaper(p.replicas, defaultPool, a, b, replicaBound) {
				s.Fatalf("nodes %d and %d of one rack have uneven replicas: %v", a, b, p.replicas)
			}
		}
	}
}

func (s *simulation) checkLoad() {
	var levels []float64
	c := s.census()
	for id, n := range s.Nodes {
		levels = append(levels, float64(c.rate[id])/float64(n.Shards))
	}
	wantAtMost(s, "ratio of the busiest node to the idlest", slices.Max(levels)/slices.Min(levels), loadRatio*(1+s.noise))
}

func TestSimulatedClustersConvergeAndStayStill(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { simulate(t, seed, 8) })
	}
}

func TestSameEventsGiveTheSameState(t *testing.T) {
	if a, b := simulate(t, 1, 3), simulate(t, 1, 3); !reflect.DeepEqual(a.State, b.State) {
		t.Fatalf("two runs ended with\n%v\nand\n%v", a.Groups, b.Groups)
	}
}

func fullCluster(b *testing.B) *world {
	const topicSize = 20
	w := newWorld(b, 8, unracked(6)...)
	w.ask(func(pl *Placer) {
		for range cluster.MaxPartitions / topicSize {
			shards, _ := pl.Place(Request{Count: topicSize})
			addTopic(pl.plan.Draft, shards)
		}
	})
	return w
}

func BenchmarkPlaceMaxPartitions(b *testing.B) {
	for b.Loop() {
		fullCluster(b)
	}
}

func BenchmarkRepairAtMaxPartitions(b *testing.B) {
	w := fullCluster(b)
	d, h := w.Draft(), w.health()
	for b.Loop() {
		Repair(d, h, w.now, replaceAfter)
	}
}

func BenchmarkStepAtMaxPartitions(b *testing.B) {
	w := fullCluster(b)
	b.Run("even", func(b *testing.B) {
		d, h := w.Draft(), w.health()
		for b.Loop() {
			w.balancer.Step(d, h)
		}
	})
	w.join(6, 8, "")
	w.run(1)
	b.Run("moving", func(b *testing.B) {
		h := w.health()
		for b.Loop() {
			b.StopTimer()
			var balancer Balancer
			for range loadRounds - 1 {
				balancer.Step(w.Draft(), h)
			}
			d := w.Draft()
			b.StartTimer()
			balancer.Step(d, h)
		}
	})
}
