package load

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"

	"shadowlog/integration/chaos/history"
)

const (
	sharedPartitions    = 16
	dedicatedPartitions = 2
	partitionCount      = sharedPartitions + dedicatedPartitions
)

// Topic is one that the clients use.
type Topic struct {
	Name       string
	Partitions int32
	Configs    map[string]string
}

// Topics are in the order in which the history numbers their partitions.
var Topics = []Topic{
	{Name: "shared", Partitions: sharedPartitions},
	{Name: "dedicated", Partitions: dedicatedPartitions, Configs: map[string]string{"raft.group": "dedicated"}},
}

func locate(p history.Partition) (topic string, partition int32) {
	if p < sharedPartitions {
		return Topics[0].Name, int32(p)
	}
	return Topics[1].Name, int32(p - sharedPartitions)
}

func number(topic string, partition int32) history.Partition {
	if topic == Topics[1].Name {
		partition += sharedPartitions
	}
	return history.Partition(partition)
}

func anyPartition(random *rand.Rand) history.Partition {
	return history.Partition(random.IntN(partitionCount))
}

const nameSize = 8

// valueOf is a record's name and then bytes that follow from it, so that a reader can check every one.
// Most values are small, and a few span many blocks.
func valueOf(r history.Record) []byte {
	name := uint64(r.Producer)<<32 | uint64(r.Sequence)
	random := rand.New(rand.NewPCG(name, 0))
	limit := 400
	if draw := random.IntN(1000); draw == 0 {
		limit = 200 << 10
	} else if draw < 50 {
		limit = 8 << 10
	}
	size := nameSize + random.IntN(limit)
	value := binary.BigEndian.AppendUint64(make([]byte, 0, size+8), name)
	for len(value) < size {
		value = binary.BigEndian.AppendUint64(value, random.Uint64())
	}
	return value[:size]
}

func recordOf(value []byte) history.Record {
	if len(value) < nameSize {
		return history.Garbled
	}
	r := history.Record{Producer: binary.BigEndian.Uint32(value), Sequence: binary.BigEndian.Uint32(value[4:])}
	if !bytes.Equal(value, valueOf(r)) {
		return history.Garbled
	}
	return r
}
