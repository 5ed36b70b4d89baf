package audit

import (
	"context"
	"time"

	"shadowlog/remote"
	"shadowlog/shadowindex"
)

// Overview is what a bucket holds.
type Overview struct {
	Cluster     shadowindex.ID `json:"cluster"`
	Incarnation uint32         `json:"incarnation"`
	// Began is when the cluster was founded, or last restored.
	Began  time.Time `json:"began"`
	Shards []Shard   `json:"shards"`
	Topics []Topic   `json:"topics"`
	// Problems lists what could not be read. The rest is then incomplete or out of date.
	Problems []Problem `json:"problems,omitempty"`
}

// Shard is one shard's chain.
type Shard struct {
	ID           shadowindex.ChainID `json:"id"`
	LastManifest uint64              `json:"last_manifest"`
	Partitions   int                 `json:"partitions"`
	// GarbageObjects wait to be deleted. So does everything in GarbageTrees, which hold GarbageTreeBytes of batches.
	GarbageObjects   int   `json:"garbage_objects"`
	GarbageTrees     int   `json:"garbage_trees"`
	GarbageTreeBytes int64 `json:"garbage_tree_bytes"`
}

// Topic is a topic, and those of its partitions whose index could be read.
type Topic struct {
	Name       string            `json:"name"`
	ID         shadowindex.ID    `json:"id"`
	Configs    map[string]string `json:"configs"`
	Partitions []Partition       `json:"partitions"`
}

// Partition is what has been archived of a partition.
type Partition struct {
	Number int32               `json:"partition"`
	Shard  shadowindex.ChainID `json:"shard"`
	// The partition holds offsets [Start, End).
	Start int64 `json:"start"`
	End   int64 `json:"end"`
	// Bytes and NewestTime count deleted records until they are purged. NewestTime is in Unix milliseconds, or -1.
	Bytes      int64 `json:"bytes"`
	NewestTime int64 `json:"newest_timestamp"`
}

// Inspect describes one topic or, with no name, all of them. It reads no page and no segment.
func Inspect(ctx context.Context, store remote.Store, topic string) (Overview, error) {
	x, err := load(ctx, store)
	if err != nil {
		return Overview{}, err
	}
	topics, err := x.topics(topic)
	if err != nil {
		return Overview{}, err
	}
	o := Overview{x.source.Cluster, x.source.Number, time.UnixMilli(x.source.Time).UTC(), []Shard{}, []Topic{}, x.chainProblems()}
	for _, id := range x.catalog.ShardIDs() {
		if s := x.shards[id]; s != nil {
			out := Shard{ID: id, LastManifest: s.Head().Number, Partitions: len(s.Partitions), GarbageObjects: len(s.Garbage), GarbageTrees: len(s.Doomed)}
			for _, tree := range s.Doomed {
				out.GarbageTreeBytes += tree.Bytes
			}
			o.Shards = append(o.Shards, out)
		}
	}
	for _, t := range topics {
		out := Topic{t.Name, t.ID, t.Configs, []Partition{}}
		for number := range int32(len(t.Partitions)) {
			id := shadowindex.PartitionID{Topic: t.ID, Number: number}
			p, shard := x.find(id)
			if p == nil {
				o.Problems = append(o.Problems, x.unplaced(id))
				continue
			}
			sum := p.Summary()
			out.Partitions = append(out.Partitions, Partition{number, shard, p.Start, p.End, sum.Bytes, max(sum.MaxTime, -1)})
		}
		o.Topics = append(o.Topics, out)
	}
	return o, nil
}

// unplaced is the problem of a partition that find does not find.
func (x *index) unplaced(id shadowindex.PartitionID) Problem {
	_, shard := x.find(id)
	return Problem{Unreadable, shard.String(), &Records{Topic: x.catalog.Topics[id.Topic].Name, Partition: id.Number}, x.whyNot(id).Error()}
}
