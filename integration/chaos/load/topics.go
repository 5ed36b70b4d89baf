package load

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"shadowlog/integration/chaos/history"
)

// Whole partitions keep every record, and are numbered first.
const (
	sharedPartitions    = 16
	dedicatedPartitions = 2
	compactedPartitions = 2
	wholePartitions     = sharedPartitions + dedicatedPartitions
	firstCompacted      = wholePartitions + 2
	partitionCount      = firstCompacted + compactedPartitions
)

// Topic is one that the clients use.
type Topic struct {
	Name       string
	Partitions int32
	Policy     history.Policy
	dedicated  bool
}

// Pruned are the topics that lose records. The capped one holds about enough extents to need a page.
var Pruned = []Topic{
	{Name: "expiring", Partitions: 1, Policy: history.Policy{Time: 6 * time.Second}},
	{Name: "capped", Partitions: 1, Policy: history.Policy{Bytes: 768 << 10}},
	{Name: "compacted", Partitions: compactedPartitions, Policy: history.Policy{Compacted: true}},
}

// Topics are in the order in which the history numbers their partitions.
var Topics = slices.Concat([]Topic{
	{Name: "shared", Partitions: sharedPartitions},
	{Name: "dedicated", Partitions: dedicatedPartitions, dedicated: true},
}, Pruned)

// Configs are the settings to create it with.
func (t Topic) Configs() map[string]string {
	switch {
	case t.dedicated:
		return map[string]string{"raft.group": "dedicated"}
	case t.Policy.Time > 0:
		return map[string]string{"retention.ms": fmt.Sprint(t.Policy.Time.Milliseconds())}
	case t.Policy.Bytes > 0:
		return map[string]string{"retention.bytes": fmt.Sprint(t.Policy.Bytes)}
	case t.Policy.Compacted:
		return map[string]string{"cleanup.policy": "compact", "segment.ms": "1000", "min.cleanable.dirty.ratio": "0.2", "delete.retention.ms": "3000"}
	}
	return nil
}

func locate(p history.Partition) (_ Topic, partition int32) {
	i := 0
	for partition = int32(p); partition >= Topics[i].Partitions; i++ {
		partition -= Topics[i].Partitions
	}
	return Topics[i], partition
}

func number(topic string, partition int32) history.Partition {
	for i := 0; Topics[i].Name != topic; i++ {
		partition += Topics[i].Partitions
	}
	return history.Partition(partition)
}

func anyWhole(random *rand.Rand) history.Partition {
	return history.Partition(random.IntN(wholePartitions))
}

func allPruned() (all []history.Partition) {
	for p := history.Partition(wholePartitions); p < partitionCount; p++ {
		all = append(all, p)
	}
	return all
}
