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

func TestPartitionsAreNumberedOneToOne(t *testing.T) {
	for p := range history.Partition(partitionCount) {
		if got := number(locate(p)); got != p {
			t.Fatalf("partition %d came back as %d", p, got)
		}
	}
}
