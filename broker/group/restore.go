package group

import (
	"bytes"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/batch"
	"shadowlog/shadowindex"
)

// Committed is an offset that a group has committed. Time is in Unix milliseconds.
type Committed struct {
	Group string
	Offset
	Time int64
}

// CommittedIn yields the offsets in a partition of any cluster's offsets topic, by group.
func CommittedIn(table shadowindex.Table) iter.Seq[Committed] {
	return func(yield func(Committed) bool) {
		for key, value := range table.Scan([]byte{0, byte(offsetRecord)}) {
			r := kbin.Reader{Src: key[2:]}
			if s, err := decodeOffset(key, value); err == nil && !yield(Committed{r.String(), s.Offset, s.committed}) {
				return
			}
		}
	}
}

// Restored finds a restored partition, and its topic's name. It gives nil for any other.
type Restored func(shadowindex.PartitionID) (_ *shadowindex.Partition, topic string)

// Restore returns the records that make a partition of the offsets topic agree with restored data:
//
//   - Groups lose their members, whose positions may lie beyond it. They join again, and start from their offsets.
//   - Offsets beyond a partition's end go back to it.
//   - The offsets of a promoted replica's own groups are added. Of two for one partition, the later commit counts.
func Restore(table, replica shadowindex.Table, find Restored, now int64) ([]batch.Pair, error) {
	changes, offsets, emptied := map[string][]byte{}, map[string]storedOffset{}, map[string][]batch.Pair{}
	for _, from := range []shadowindex.Table{table, replica} {
		for key, value := range from.Scan(nil) {
			r := &kbin.Reader{Src: key}
			t, id := recordType(r.Int16()), r.String()
			var err error
			switch t {
			case offsetRecord:
				err = restoreOffset(offsets, id, key, value, find)
			case classicRecord:
				emptied[id], err = emptyClassic(id, value, now)
			case epochRecord:
				emptied[id], err = emptyConsumer(id, value, now)
			}
			if err != nil {
				return nil, fmt.Errorf("the record with key %.300q: %w", key, err)
			}
			if t != offsetRecord {
				changes[string(key)] = nil
			}
		}
	}
	for _, pairs := range emptied {
		for _, pair := range pairs {
			changes[string(pair.Key)] = pair.Value
		}
	}
	for key, s := range offsets {
		changes[key] = s.encode()
	}
	var pairs []batch.Pair
	// Backwards, so that a member's records go before its group's.
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(changes))) {
		if !bytes.Equal(changes[key], table.Get([]byte(key))) {
			pairs = append(pairs, batch.Pair{Key: []byte(key), Value: changes[key]})
		}
	}
	return pairs, nil
}

// emptyClassic keeps a group's offsets for the whole retention time from now on.
func emptyClassic(id string, value []byte, now int64) ([]batch.Pair, error) {
	var was kmsg.GroupMetadataValue
	err := was.ReadFrom(value)
	v := kmsg.GroupMetadataValue{Version: classicVersion, ProtocolType: was.ProtocolType, Generation: was.Generation + 1, CurrentStateTimestamp: now}
	return []batch.Pair{{Key: groupKey(classicRecord, id), Value: v.AppendTo(nil)}}, err
}

// emptyConsumer does the same. The group keeps its protocol, since a member that is told of no such group gives up.
func emptyConsumer(id string, value []byte, now int64) ([]batch.Pair, error) {
	r := &kbin.Reader{Src: value}
	r.Int16()
	epoch := r.Int32() + 1
	readTag(r)
	return []batch.Pair{
		{Key: groupKey(epochRecord, id), Value: epochValue(epoch, 0)}, {Key: groupKey(targetEpochRecord, id), Value: epochValue(epoch, now)},
	}, r.Complete()
}

func restoreOffset(offsets map[string]storedOffset, group string, key, value []byte, find Restored) error {
	s, err := decodeOffset(key, value)
	if err != nil {
		return err
	}
	if p, topic := find(s.PartitionID); p != nil {
		// A replica may have known the topic by another name.
		if s.Topic = topic; s.Offset.Offset > p.End {
			s.Offset.Offset, s.LeaderEpoch = p.End, p.Epochs.Last()
		}
	}
	// An offset of a deleted topic must not displace one of its namesake.
	at := string(offsetKey(group, &s.Offset))
	if other, both := offsets[at]; !both || other.PartitionID == s.PartitionID && other.committed <= s.committed {
		offsets[at] = s
	} else if p, _ := find(other.PartitionID); p == nil {
		offsets[at] = s
	}
	return nil
}
