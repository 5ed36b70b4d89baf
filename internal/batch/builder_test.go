package batch_test

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"shadowlog/internal/batch"
)

func TestABuilderWritesWhatAReaderReadsAndKeepsToItsLimit(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	field := func() []byte {
		if random.IntN(5) == 0 {
			return nil
		}
		return make([]byte, []int{0, 1, 63, 64, 8191, 8192}[random.IntN(6)])
	}
	var w batch.Builder
	for range 300 {
		w.Reset()
		var want []batch.Whole
		limit := random.Int64N(200_000)
		for {
			r := batch.Whole{Record: batch.Record{Offset: int64(len(want)), Time: random.Int64N(1 << random.IntN(50)), Key: field()}, Value: field()}
			for range random.IntN(3) {
				r.Headers = append(r.Headers, batch.Header{Key: append([]byte{}, field()...), Value: field()})
			}
			if r.Tombstone = r.Value == nil; !w.Add(limit, r.Time, r.Key, r.Value, r.Headers) {
				break
			}
			want = append(want, r)
		}
		b := w.InTransaction(batch.Producer{ID: 7, Epoch: 2}, 9)
		newest := b.MaxTime()
		if sum, err := b.Admit(); err != nil || sum.Max != newest || b.Count() != len(want) || len(want) > 1 && int64(len(b)) > limit {
			t.Fatalf("got %d records in %d bytes, with a limit of %d: %v", b.Count(), len(b), limit, err)
		}
		err := b.EachWhole(func(got batch.Whole) bool {
			if len(got.Headers) == 0 {
				got.Headers = nil
			}
			if !reflect.DeepEqual(got, want[got.Offset]) {
				t.Fatalf("record %d differs", got.Offset)
			}
			return true
		})
		if err != nil || !b.IsTransactional() || b.Sequence() != 9 {
			t.Fatal(err)
		}
	}
}
