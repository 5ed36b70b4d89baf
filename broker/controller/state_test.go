package controller

import (
	"bytes"
	"encoding/json"
	"errors"
	"testing"

	"shadowlog/broker/cluster"
	"shadowlog/broker/placement"
	"shadowlog/broker/topicconfig"
	"shadowlog/internal/codec"
	"shadowlog/internal/golden"
	"shadowlog/shadowindex"
)

var firstLife = shadowindex.Incarnation{Number: 1}

// threeNodes is a cluster whose three shards are founded on all of its nodes.
func threeNodes(d *cluster.Draft) {
	d.Level, d.Throttles = 1, map[string]string{"rate": "1"}
	for id := range int32(3) {
		d.Nodes[id] = cluster.Node{ID: id, Disk: shadowindex.ID{1, byte(id)}, Rack: "r", RPC: "a:1", Listeners: cluster.Listeners{{Name: "in", Address: "a:2"}, {Name: "out", Address: "b:3"}}, Shards: 1, NewestLevel: 1}
		replicas := []int32{id, (id + 1) % 3, (id + 2) % 3}
		shard := d.AddShard(shadowindex.ShardSpec{}, replicas, false)
		d.Groups[shard] = cluster.Group{Replicas: replicas, Settled: replicas, Life: 1, FirstTerm: 1, Founded: true}
	}
}

// healthy has every node up, and with a replica of every group.
func healthy(s cluster.State) *cluster.Health {
	h := &cluster.Health{Nodes: map[int32]cluster.NodeHealth{}, Shards: map[shadowindex.ChainID]cluster.ShardHealth{}}
	for id, n := range s.Nodes {
		status := cluster.Status{Version: s.Version, Ready: true, Replicas: map[shadowindex.ChainID]cluster.Replica{}}
		for group, g := range s.Groups {
			status.Replicas[group] = cluster.Replica{Life: g.Life, ID: 1}
			h.Shards[group] = cluster.ShardHealth{Lead: cluster.Lead{Term: 2}, Leader: g.Replicas[0]}
		}
		h.Nodes[id] = cluster.NodeHealth{Status: status, Disk: n.Disk, Run: shadowindex.ID{2, byte(id)}, Up: true}
	}
	return h
}

func decide(d *cluster.Draft) decision { return decision{d, healthy(d.State), firstLife, emptyState()} }

func spec(id byte, name string, partitions int32) Spec {
	return Spec{ID: shadowindex.ID{id}, Name: name, Configs: map[string]string{"segment.ms": "9"}, Request: placement.Request{Count: partitions}}
}

// everyKind applies each kind of entry, and returns the entries and the state after each.
func everyKind(t testing.TB) (entries [][]byte, states []*state) {
	s := emptyState()
	apply := func(entry []byte) {
		next, res, err := s.apply(entry)
		if err = errors.Join(res.err, err); err != nil {
			t.Fatal(err)
		}
		s, entries, states = next, append(entries, entry), append(states, next)
	}
	change := func(edit func(*cluster.Draft)) {
		d := s.view.Draft()
		edit(d)
		d.Version++
		apply(changeEntry(s.view.State, d.State))
	}
	apply(codec.Tagged(kindAdopt, func(w *codec.Writer) { w.Bytes(new(shadowindex.Catalog).Checkpoint()); w.Int(50) }))
	change(threeNodes)
	change(func(d *cluster.Draft) { decide(d).create([]Spec{spec(1, "a.b", 4), spec(2, "c", 2)}) })
	apply(codec.Tagged(kindProducerIDs, func(w *codec.Writer) { w.Uint(10) }))
	apply(codec.Tagged(kindCommit, func(w *codec.Writer) { w.Bytes(s.ledger.Published.Manifest(s.view.Contents, shadowindex.Vitals{})) }))
	change(func(d *cluster.Draft) { delete(d.Topics, shadowindex.ID{2}) })
	apply(codec.Tagged(kindRecord, func(w *codec.Writer) { w.Uint(1); w.Int(2) }))
	return entries, states
}

func TestPartitionsSpreadEvenlyAndStartAtEpochZero(t *testing.T) {
	_, states := everyKind(t)
	load := map[shadowindex.ChainID]int{}
	for id, p := range states[2].view.Placements() {
		if load[p.Shard]++; p.Epoch(2) != 0 {
			t.Errorf("%s starts at epoch %d", id, p.Epoch(2))
		}
	}
	if load[1] != 2 || load[2] != 2 || load[3] != 2 {
		t.Fatal(load)
	}
}

func TestEachTopicOfARequestGetsItsOwnAnswer(t *testing.T) {
	_, states := everyKind(t)
	errs := decide(states[2].view.Draft()).create([]Spec{
		spec(3, "c", 1), spec(4, "a_b", 1), spec(5, "big", cluster.MaxPartitions), spec(6, "fine", 1), spec(7, "fine", 1), spec(2, "c", 2),
	})
	for i, want := range []error{ErrTopicExists, ErrTopicCollides, ErrTooManyPartitions, nil, ErrTopicExists, nil} {
		if !errors.Is(errs[i], want) {
			t.Errorf("topic %d: got %v, want %v", i, errs[i], want)
		}
	}
	if len(states[2].view.Topics) != 2 {
		t.Error("the draft changed the view")
	}
}

func TestOldViewsStayAsTheyWereAndSnapshotsLoseNothing(t *testing.T) {
	entries, states := everyKind(t)
	for i := 1; i < len(entries); i++ {
		s, err := decodeState(states[i-1].encode())
		if err == nil {
			s, _, err = s.apply(entries[i])
		}
		if err != nil || !bytes.Equal(s.encode(), states[i].encode()) {
			t.Errorf("entry %d after a snapshot gave another state: %v", i, err)
		}
	}
}

func TestCreateThatIsSentAgainDoesNotBringADeletedTopicBack(t *testing.T) {
	_, states := everyKind(t)
	d := decide(states[5].view.Draft())
	d.before = states[5]
	if errs := d.create([]Spec{spec(2, "c", 2)}); errs[0] != nil || len(d.Topics) != 1 {
		t.Fatalf("got %v, and %d topics", errs, len(d.Topics))
	}
}

func TestDeposedLeadersChangeIsRefused(t *testing.T) {
	entries, states := everyKind(t)
	if next, res, err := states[5].apply(entries[2]); err != nil || !errors.Is(res.err, errStaleChange) || next.view != states[5].view {
		t.Fatalf("got %v and %v", res.err, err)
	}
}

func TestFormatsAreUnchanged(t *testing.T) {
	entries, states := everyKind(t)
	var all codec.Writer
	codec.WriteList(&all, entries, func(entry []byte, w *codec.Writer) { w.Bytes(entry) })
	golden.Check(t, "entries.v1", all.B)
	golden.Check(t, "snapshot.v1", states[5].encode())
}

// FuzzDecode tries its input as a snapshot, as an entry at any point of a history, and as a request from another node.
func FuzzDecode(f *testing.F) {
	entries, states := everyKind(f)
	states = append([]*state{emptyState()}, states...)
	for i, entry := range entries {
		f.Add(entry, uint8(i))
	}
	f.Add(states[6].encode(), uint8(0))
	first, edits := shadowindex.PartitionID{Topic: shadowindex.ID{1}}, []topicconfig.Edit{{Name: "leader.replication.throttled.rate", Value: "1"}}
	placed := []cluster.Placed{{ID: first, Placement: shadowindex.Placement{Shard: 1, To: 2}}}
	for _, req := range []request{
		{Register: &Registration{Node: cluster.Node{ID: 3, Disk: shadowindex.ID{9}, Shards: 1}, Levels: cluster.Levels}},
		{SetState: &stateChange{1, 1}}, {Throttle: &Throttling{Edits: edits}}, {Settle: &Settlement{Group: 1, Version: 2}},
		{Create: []Spec{spec(3, "d", 2)}}, {Grow: []Growth{{first.Topic, 4, 5, [][]int32{{0, 1, 2}}}}}, {Delete: []shadowindex.ID{{2}}},
		{Configure: []Configuration{{first.Topic, []topicconfig.Edit{{Name: "segment.ms", Value: "1"}}, true}}},
		{Reassign: []Reassignment{{first, []int32{1}}}}, {Abandon: []shadowindex.ChainID{1}}, {HandOver: placed, Arrived: placed, Term: 2},
		{Follow: &following{"theirs", &shadowindex.Follow{URL: "s3://other", Topic: "events"}}},
	} {
		raw, err := json.Marshal(req)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(raw, uint8(3))
	}
	f.Fuzz(func(t *testing.T, raw []byte, after uint8) {
		before := states[int(after)%len(states)]
		if req := (request{}); json.Unmarshal(raw, &req) == nil && len(before.view.Nodes) > 0 {
			d := before.view.Draft()
			if _, err := decide(d).make(req); err != nil {
				return
			}
			d.Version++
			raw = changeEntry(before.view.State, d.State)
			if _, _, err := before.apply(raw); err != nil {
				t.Fatalf("an accepted request gave an entry that stops the controller: %v", err)
			}
		}
		raw = golden.ResealNested(raw)
		s, err := decodeState(golden.Reseal(raw))
		if err != nil {
			s, _, err = before.apply(raw)
		}
		if err == nil {
			if _, err := decodeState(s.encode()); err != nil {
				t.Fatalf("an accepted input gave a snapshot that does not load: %v", err)
			}
		}
	})
}
