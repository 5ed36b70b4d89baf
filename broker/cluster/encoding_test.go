package cluster

import (
	"reflect"
	"testing"

	"shadowlog/internal/golden"
	"shadowlog/shadowindex"
)

var sampleStatus = Status{Sequence: 9, Version: 4, Ready: true, Full: true, Replicas: map[shadowindex.ChainID]Replica{
	0: {ID: 7, Blank: true},
	3: {Life: 2, ID: 8, Lead: &Lead{Term: 5, Version: 4, InSync: []int32{0, 2}, Rate: 100, Busiest: []PartitionRate{{shadowindex.PartitionID{Number: 1}, 60}}}},
}}

func TestStatusFormatIsUnchanged(t *testing.T) {
	golden.Check(t, "status.v1", sampleStatus.Encode())
	if got, err := DecodeStatus(sampleStatus.Encode()); err != nil || !reflect.DeepEqual(got, sampleStatus) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func FuzzStatus(f *testing.F) {
	f.Add(sampleStatus.Encode())
	f.Fuzz(func(t *testing.T, raw []byte) {
		if s, err := DecodeStatus(golden.Reseal(raw)); err == nil {
			if again, err := DecodeStatus(s.Encode()); err != nil || !reflect.DeepEqual(s, again) {
				t.Fatalf("%+v became %+v, %v", s, again, err)
			}
		}
	})
}
