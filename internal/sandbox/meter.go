package sandbox

import (
	"errors"
	"os"
	"time"
)

const (
	meterTick = 25 * time.Millisecond
	// A worker that has not had its time after starvedFactor times that, and transferLimit more, is given up.
	starvedFactor = 10
)

var errStalled = errors.New("the transform's worker gets no turn on a processor: the machine is overloaded or was paused")

// meter times a request whose end is a verdict on a record or a program, so that a machine that is busy or paused gives none.
// It counts the worker's processor time, and little of that in any one tick, since a process may be charged for its VM's freeze.
type meter struct {
	notBefore   time.Time
	left, most  time.Duration
	used        time.Duration // by the worker, at the last tick
	ticksToWait int
}

func newMeter(limit, used time.Duration) *meter {
	return &meter{
		notBefore: time.Now().Add(limit), left: limit, most: min(2*meterTick, limit/2), used: used,
		ticksToWait: int((starvedFactor*limit + transferLimit) / meterTick),
	}
}

// tick returns nil while the request may go on. Where processor time is not known, a tick counts as a whole.
func (m *meter) tick(used time.Duration, known bool) error {
	if !known {
		used = m.used + meterTick
	}
	m.left, m.used = m.left-min(max(used-m.used, 0), m.most), used
	switch m.ticksToWait--; {
	case m.left <= 0 && time.Now().After(m.notBefore): // two threads use up time faster than the clock
		return os.ErrDeadlineExceeded
	case m.ticksToWait <= 0:
		return errStalled
	}
	return nil
}

// stalled is for the error of a transfer, whose slowness is no fault of the function.
func stalled(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return errStalled
	}
	return err
}
