package load

import (
	"testing"

	"shadowlog/integration/chaos/history"
)

func TestValueNamesItsRecordUnlessChangedOrCut(t *testing.T) {
	for sequence := range uint32(2000) {
		r := history.Record{Producer: 3, Sequence: sequence}
		value := valueOf(r)
		if got := recordOf(value); got != r {
			t.Fatalf("%s came back as %s", r, got)
		}
		cut := recordOf(value[:len(value)-1])
		value[len(value)-1] ^= 1
		if changed := recordOf(value); cut != history.Garbled || changed == r {
			t.Fatalf("%s is %s when cut, and %s when changed", r, cut, changed)
		}
	}
}

func TestKeyedRecordIsGarbledByAnotherKeyOrAnEmptiedValue(t *testing.T) {
	p, tombstones := number("compacted", 0), 0
	for sequence := range uint32(200) {
		r := history.Record{Producer: 5, Sequence: sequence}
		record := compose(r, p)
		if record.Value == nil {
			tombstones++
		}
		rekeyed, emptied := *record, *record
		rekeyed.Key, emptied.Value = []byte("other"), []byte{}
		if identify(record, p) != r || identify(&rekeyed, p) != history.Garbled || identify(&emptied, p) != history.Garbled {
			t.Fatalf("%s is %s, %s with another key, and %s when emptied", r, identify(record, p), identify(&rekeyed, p), identify(&emptied, p))
		}
	}
	if tombstones == 0 {
		t.Fatal("no record was a tombstone")
	}
}

func TestPartitionsAreNumberedOneToOne(t *testing.T) {
	for p := range history.Partition(partitionCount) {
		topic, partition := locate(p)
		if pruned := topic.Policy != (history.Policy{}); pruned != (p >= wholePartitions) {
			t.Fatalf("partition %d is in %s", p, topic.Name)
		}
		if got := number(topic.Name, partition); got != p {
			t.Fatalf("partition %d came back as %d", p, got)
		}
	}
}
