package report

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"
)

func TestHistoryHasTheRatesOfTheLastTenMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		s := &Service{Options: Options{Counts: func() Counts {
			seconds := uint64(time.Since(began).Seconds())
			return Counts{Produced: 100 * float64(seconds), Within: []uint64{0, 50 * seconds, 100 * seconds, 100 * seconds}}
		}}}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour+time.Second)
		defer cancel()
		s.Run(ctx)
		// The second node has just started, and is idle.
		idle := Report{Samples: []Sample{{time.Now().Add(-time.Second).UnixMilli(), 2, Counts{Writes: 6}}}}
		points := Merge(map[int32]Report{0: {Samples: s.history.all()}, 1: {Samples: s.history.all()}, 2: idle}, []float64{1, 2, 4}, time.Now())
		if len(points) != maxSamples {
			t.Fatalf("there are %d points", len(points))
		}
		if last := points[maxSamples-1]; last.Produced != 200 || last.Writes != 3 || last.P50 != 2 || math.Abs(last.P99-3.96) > 1e-9 {
			t.Fatalf("the last is %+v", last)
		}
	})
}
