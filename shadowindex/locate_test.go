package shadowindex

import "testing"

func TestPartitionThatMovedTwiceIsNotReadFromItsFirstShard(t *testing.T) {
	first, second := NewShard(1), NewShard(2)
	catalog := Contents{Version: 5, Topics: map[ID]*Topic{partitionA.Topic: {Partitions: []Placement{{Shard: 2, Generation: 1, From: 1}}}}}
	find := func() *Partition {
		p, _, _ := catalog.Locate(map[ChainID]*Shard{1: first, 2: second}, partitionA)
		return p
	}
	first.Partitions[partitionA] = &Partition{End: 10}
	if p := find(); p == nil || p.End != 10 {
		t.Fatalf("before the second shard has published it: %+v", p)
	}
	second.Partitions[partitionA] = &Partition{Generation: 1, End: 20}
	if p := find(); p == nil || p.End != 20 {
		t.Fatalf("after that: %+v", p)
	}
	delete(second.Partitions, partitionA)
	if second.CatalogVersion = 9; find() != nil {
		t.Fatalf("after the second shard has let it go: %+v", find())
	}
}
