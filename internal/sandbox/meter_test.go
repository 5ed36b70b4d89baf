package sandbox

import (
	"errors"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyTimeThatAWorkerHasHadCountsAgainstIt(t *testing.T) {
	const second = int(time.Second / meterTick)
	for name, c := range map[string]struct {
		// The first tick comes after pause, for which the worker is charged, and in each later one it uses share.
		pause, share time.Duration
		known        bool
		ticks        int
		want         error
	}{
		"a loop":                    {meterTick, meterTick, true, second, os.ErrDeadlineExceeded},
		"a loop on two threads":     {meterTick, 2 * meterTick, true, second, os.ErrDeadlineExceeded},
		"a loop on a busy machine":  {meterTick, meterTick / 20, true, 20*second - 19, os.ErrDeadlineExceeded},
		"a loop after a freeze":     {time.Hour, meterTick, true, second - 1, os.ErrDeadlineExceeded},
		"the same with no clock":    {time.Hour, 0, false, second, os.ErrDeadlineExceeded},
		"a worker that has stopped": {meterTick, 0, true, 40 * second, errStalled},
	} {
		synctest.Test(t, func(t *testing.T) {
			m, used, ticks := newMeter(time.Second, 0), c.pause, 1
			time.Sleep(c.pause + 1)
			err := m.tick(used, c.known)
			for ; err == nil; ticks++ {
				time.Sleep(meterTick)
				used += c.share
				err = m.tick(used, c.known)
			}
			if ticks != c.ticks || !errors.Is(err, c.want) {
				t.Errorf("%s: %v after %d ticks; want %v after %d", name, err, ticks, c.want, c.ticks)
			}
		})
	}
}
