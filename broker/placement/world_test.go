package placement

import (
	"cmp"
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"shadowlog/broker/cluster"
	"shadowlog/shadowindex"
)

const (
	interval     = 10 * time.Second
	replaceAfter = 5 * time.Minute
	mib          = 1 << 20
)

// world plays the rest of a cluster: it elects leaders, settles groups, ends hand-overs and reports load.
type world struct {
	testing.TB
	cluster.State
	now       time.Time
	downSince map[int32]time.Time
	rates     map[shadowindex.PartitionID]int64
	// noise is how far a rate may stray from its true value in a round.
	noise    float64
	random   *rand.Rand
	balancer Balancer
	// These count the partitions handed over, and the groups whose replicas or their order changed.
	handOvers, regroups int
}

// newWorld founds a cluster with a node for each rack.
func newWorld(t testing.TB, shards int32, racks ...string) *world {
	w := &world{TB: t, now: time.Unix(0, 0), downSince: map[int32]time.Time{}, rates: map[shadowindex.PartitionID]int64{}}
	w.State, w.random = w.Draft().State, rand.New(rand.NewPCG(1, 1))
	w.Groups[shadowindex.CatalogChain] = cluster.Group{Replicas: []int32{0}, Settled: []int32{0}, Founded: true}
	for id, rack := range racks {
		w.join(int32(id), shards, rack)
	}
	w.run(1)
	return w
}

func unracked(nodes int) []string { return make([]string, nodes) }

func (w *world) join(id, shards int32, rack string) {
	w.Nodes[id] = cluster.Node{ID: id, Shards: shards, Rack: rack}
}

func (w *world) set(id int32, state cluster.NodeState) {
	n := w.Nodes[id]
	n.State = state
	w.Nodes[id] = n
}

func (w *world) stop(id int32)  { w.downSince[id] = w.now }
func (w *world) start(id int32) { delete(w.downSince, id) }

func (w *world) up(id int32) bool { _, down := w.downSince[id]; return !down }

func (w *world) health() *cluster.Health {
	h := &cluster.Health{Nodes: map[int32]cluster.NodeHealth{}, Shards: map[shadowindex.ChainID]cluster.ShardHealth{}}
	for id := range w.Nodes {
		h.Nodes[id] = cluster.NodeHealth{Status: cluster.Status{Ready: true}, Up: w.up(id), Since: w.downSince[id]}
	}
	rates := map[shadowindex.ChainID][]cluster.PartitionRate{}
	for _, id := range slices.SortedFunc(maps.Keys(w.rates), shadowindex.PartitionID.Compare) {
		at, _ := w.Placement(id)
		noisy := float64(w.rates[id]) * (1 + w.noise*(2*w.random.Float64()-1))
		rates[at.Shard] = append(rates[at.Shard], cluster.PartitionRate{ID: id, Rate: int64(noisy)})
	}
	for id := range w.Shards {
		members := w.Groups[id].Settled
		inSync := slices.DeleteFunc(slices.Clone(members), func(node int32) bool { return !w.up(node) })
		if 2*len(inSync) <= len(members) {
			continue
		}
		s := cluster.ShardHealth{Leader: inSync[0], Lead: cluster.Lead{InSync: inSync, Empty: true, Version: w.Version}}
		if i := slices.IndexFunc(inSync, func(node int32) bool { return h.MayLead(w.Nodes[node]) }); i >= 0 {
			s.Leader = inSync[i]
		}
		for _, p := range rates[id] {
			s.Rate += p.Rate
		}
		slices.SortStableFunc(rates[id], func(a, b cluster.PartitionRate) int { return cmp.Compare(b.Rate, a.Rate) })
		s.Busiest = rates[id][:min(len(rates[id]), cluster.MaxBusiest)]
		h.Shards[id] = s
	}
	return h
}

// change commits a draft, and counts what it sets in motion.
func (w *world) change(edit func(*cluster.Draft)) {
	d := w.Draft()
	edit(d)
	for id, g := range w.Groups {
		if next, ok := d.Groups[id]; ok && !slices.Equal(g.Replicas, next.Replicas) {
			w.regroups++
		}
	}
	w.State = d.State
}

// repair also checks that a second run changes nothing.
func (w *world) repair() {
	w.Helper()
	h := w.health()
	w.change(func(d *cluster.Draft) { Repair(d, h, w.now, replaceAfter) })
	again := w.Draft()
	Repair(again, h, w.now, replaceAfter)
	if !reflect.DeepEqual(again.State, w.State) {
		w.Fatalf("a second Repair changed\n%v\ninto\n%v", w.Groups, again.Groups)
	}
}

func (w *world) step() {
	h := w.health()
	w.change(func(d *cluster.Draft) { w.balancer.Step(d, h) })
}

func (w *world) settle() {
	d := w.Draft()
	for id, g := range d.Groups {
		awaited := slices.ContainsFunc(g.Replicas, func(node int32) bool { return !w.up(node) && !slices.Contains(g.Settled, node) })
		if !awaited && (len(g.Settled) == 0 || 2*count(g.Settled, w.up) > len(g.Settled)) {
			g.Settled, g.Leaving, g.Founded = g.Replicas, nil, true
			d.Groups[id] = g
		}
	}
	for id, at := range w.Placements() {
		if at.To != 0 {
			d.Topic(id.Topic).Partitions[id.Number] = shadowindex.Placement{Shard: at.To}
			w.handOvers++
		}
	}
	w.State = d.State
}

// run plays balancing rounds.
func (w *world) run(rounds int) {
	w.Helper()
	for range rounds {
		w.now = w.now.Add(interval)
		w.step()
		w.repair()
		w.settle()
	}
}

func (w *world) wantStill(rounds int) {
	w.Helper()
	w.handOvers, w.regroups = 0, 0
	w.run(rounds)
	if w.handOvers+w.regroups > 0 {
		w.Fatalf("%d hand-overs and %d changes of replicas, want none", w.handOvers, w.regroups)
	}
}

func addTopic(d *cluster.Draft, shards []shadowindex.ChainID) (ids []shadowindex.PartitionID) {
	t := &shadowindex.Topic{}
	binary.BigEndian.PutUint64(t.ID[:], uint64(len(d.Topics)+1))
	for i, shard := range shards {
		t.Partitions = append(t.Partitions, shadowindex.Placement{Shard: shard})
		ids = append(ids, shadowindex.PartitionID{Topic: t.ID, Number: int32(i)})
	}
	d.Topics[t.ID] = t
	return ids
}

// ask runs a user's request.
func (w *world) ask(request func(*Placer)) {
	w.change(func(d *cluster.Draft) { request(NewPlacer(d, w.health())) })
}

func (w *world) create(r Request) (ids []shadowindex.PartitionID) {
	w.Helper()
	w.ask(func(pl *Placer) {
		shards, err := pl.Place(r)
		if err != nil {
			w.Fatal(err)
		}
		ids = addTopic(pl.plan.Draft, shards)
	})
	w.settle()
	return ids
}

func (w *world) at(id shadowindex.PartitionID) shadowindex.Placement {
	at, _ := w.Placement(id)
	return at
}

func (w *world) replicasOf(id shadowindex.PartitionID) []int32 {
	return w.Groups[w.at(id).Shard].Replicas
}

func (w *world) voters() []int32 { return w.Groups[shadowindex.CatalogChain].Replicas }

// census is what each node and shard carries.
type census struct {
	replicas, leads map[int32]int
	rate            map[int32]int64
	partitions      map[shadowindex.ChainID]int
}

func (w *world) census() census {
	c := census{map[int32]int{}, map[int32]int{}, map[int32]int64{}, map[shadowindex.ChainID]int{}}
	for id := range w.Shards {
		c.partitions[id] = 0
		c.leads[w.Groups[id].Replicas[0]]++
		for _, node := range w.Groups[id].Replicas {
			c.replicas[node]++
		}
	}
	for id, at := range w.Placements() {
		c.partitions[at.Shard]++
		c.rate[w.Groups[at.Shard].Replicas[0]] += w.rates[id]
	}
	return c
}

// spreadOf is the highest value less the lowest.
func spreadOf[K comparable](counts map[K]int) int {
	values := slices.Collect(maps.Values(counts))
	return slices.Max(values) - slices.Min(values)
}

func (w *world) racksOf(nodes []int32) int {
	racks := map[string]bool{}
	for _, node := range nodes {
		racks[w.Nodes[node].Rack] = true
	}
	return len(racks)
}

func want[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantNodes(t testing.TB, what string, got []int32, want ...int32) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantAtMost[T cmp.Ordered](t testing.TB, what string, got, limit T) {
	t.Helper()
	if got > limit {
		t.Fatalf("%s: got %v, want at most %v", what, got, limit)
	}
}
