package tiering

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestScanGoesOnWhenAFarStoreTurnsQuick(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := emptyArchive(t, 32<<20, 0)
		a.grow(20, 16, 512<<10)
		a.slow(always(2 * farStore))
		a.scanRange(0, 100, 1<<20)
		time.Sleep(4 * farStore) // for the window to fill
		c := a.reader.cache
		if far := c.aheadBudget(); far != c.budgets.ahead {
			t.Fatalf("a far store gets %d of %d bytes", far, c.budgets.ahead)
		}
		c.hedges.observe(time.Millisecond)
		c.mu.Lock()
		over := c.unread.bytes - c.aheadBudget() - c.budgets.spent
		c.mu.Unlock()
		if over <= 0 || c.aheadBudget() != nearAhead {
			t.Fatalf("the budget is %d bytes, and what is held exceeds it by %d", c.aheadBudget(), over)
		}
		a.scanRange(100, len(a.batches), 1<<20)
	})
}
