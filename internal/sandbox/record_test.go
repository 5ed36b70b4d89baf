package sandbox

import (
	"bytes"
	"reflect"
	"testing"
	"unicode/utf8"

	"shadowlog/internal/batch"
)

var sample = Record{
	Topic: "t", Partition: 1, Offset: 2, Time: 3, Value: []byte{},
	Headers: []batch.Header{{Key: []byte("a")}, {Key: []byte("b"), Value: []byte("c")}},
}

func TestInputGivesBackWhatWasAdded(t *testing.T) {
	var in Input
	records := []Record{sample, {Key: []byte("k"), Value: make([]byte, 1<<16)}, sample}
	fill := func() {
		in.Reset()
		for _, r := range records {
			in.Add(r)
		}
	}
	fill()
	for i, want := range records {
		if got := in.At(i); !reflect.DeepEqual(got, want) || in.Len() != len(records) {
			t.Errorf("record %d of %d differs", i, in.Len())
		}
	}
	if n := testing.AllocsPerRun(10, fill); n > 0 {
		t.Errorf("filling it again takes %v allocations", n)
	}
}

func FuzzAnswer(f *testing.F) {
	encoded := appendRecord(nil, &sample)
	f.Add(append(appendHead(nil, 0, len(encoded)), encoded...))
	f.Add(append(appendHead(appendHead(nil, 0, 0), 1, 2), "n\xff"...))
	f.Fuzz(func(t *testing.T, b []byte) {
		a := answer{bytes: b}
		if a.parse(3, MinLimits) != nil {
			return
		} else if len(a.results) < 1 || len(a.results) > 3 {
			t.Fatalf("%d results", len(a.results))
		}
		first := 0
		for _, result := range a.results {
			var cost int64
			for _, r := range a.records[first:result.end] {
				if cost += r.cost(); r.Topic != "" && !bytes.Contains(b, appendRecord(nil, &r)) {
					t.Fatalf("%+v is not in the answer", r)
				}
			}
			if cost > MinLimits.Output || result.failure != nil && (cost > 0 || !utf8.ValidString(result.failure.Text)) {
				t.Fatalf("outputs of %d bytes, with the failure %v", cost, result.failure)
			}
			first = result.end
		}
	})
}
