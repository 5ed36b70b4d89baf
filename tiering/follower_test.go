package tiering

import (
	"testing"

	"shadowlog/shadowindex"
)

func TestPartitionThatMovedTwiceIsNotReadFromItsFirstShard(t *testing.T) {
	id := shadowindex.PartitionID{Topic: shadowindex.ID{1}}
	first, second := shadowindex.NewShard(1), shadowindex.NewShard(2)
	m := &mirror{catalog: &shadowindex.Catalog{}, shards: map[shadowindex.ChainID]*shadowindex.Shard{1: first, 2: second}}
	m.catalog.Version = 5
	m.catalog.Topics = map[shadowindex.ID]*shadowindex.Topic{id.Topic: {Partitions: []shadowindex.Placement{{Shard: 2, Generation: 1, From: 1}}}}
	first.Partitions[id] = &shadowindex.Partition{End: 10}
	if p := m.find(id); p == nil || p.End != 10 {
		t.Fatalf("before the second shard has published it: %+v", p)
	}
	second.Partitions[id] = &shadowindex.Partition{Generation: 1, End: 20}
	if p := m.find(id); p == nil || p.End != 20 {
		t.Fatalf("after that: %+v", p)
	}
	delete(second.Partitions, id)
	if second.CatalogVersion = 9; m.find(id) != nil {
		t.Fatalf("after the second shard has let it go: %+v", m.find(id))
	}
}
