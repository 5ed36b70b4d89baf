package limit

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

const unit = 1 << 20

// client is a party that gives everything back when it is evicted.
type client struct {
	*Party
	ctx context.Context
}

func join(t *testing.T, m *Memory, units int64) client {
	ctx, evict := context.WithCancel(t.Context())
	c := client{m.Join(evict), ctx}
	c.Add(units*unit + Allowance)
	context.AfterFunc(ctx, func() { c.Add(-c.held.Load()) })
	return c
}

// take returns a function that reports whether the memory has been given.
func (c client) take(units int64) (given func() bool) {
	done := make(chan error, 1)
	go func() { done <- c.Take(c.ctx, units*unit, units*unit) }()
	synctest.Wait()
	return func() bool { synctest.Wait(); return len(done) == 1 && c.ctx.Err() == nil }
}

func simulate(t *testing.T, run func(*testing.T, *Memory)) {
	synctest.Test(t, func(t *testing.T) { run(t, NewMemory(10*unit)) })
}

func TestWhenTheNodeIsSlowClientsWaitInTurnAndNoneIsDropped(t *testing.T) {
	simulate(t, func(t *testing.T, m *Memory) {
		busy := join(t, m, 8)
		first, second := join(t, m, 0).take(4), join(t, m, 0).take(2)
		time.Sleep(time.Minute)
		if first() || second() || busy.ctx.Err() != nil {
			t.Fatal("memory was given beyond the budget or out of turn, or taken from work in hand")
		}
		if busy.Add(-8 * unit); !first() || !second() || m.Used() != 6*unit {
			t.Fatalf("the waiters did not get what was freed: %d bytes are used", m.Used())
		}
	})
}

func TestOnlyAShortageEvictsAndOnlyAsManyAsItMust(t *testing.T) {
	simulate(t, func(t *testing.T, m *Memory) {
		large, small, prompt := join(t, m, 4), join(t, m, 1), join(t, m, 5)
		large.Await(Answering, time.Second)
		small.Await(Reading, time.Second)
		prompt.Await(Reading, time.Hour)
		time.Sleep(time.Minute)
		if large.ctx.Err() != nil {
			t.Fatal("a slow client was dropped with memory to spare")
		}
		given := join(t, m, 0).take(3)
		time.Sleep(time.Second)
		if !given() || large.ctx.Err() == nil || small.ctx.Err() != nil || prompt.ctx.Err() != nil {
			t.Fatalf("given: %v; dropped: %v, %v and %v", given(), large.ctx.Err(), small.ctx.Err(), prompt.ctx.Err())
		}
	})
}

func TestPartiesThatEachWaitForTheOthersMemoryDoNotForever(t *testing.T) {
	simulate(t, func(t *testing.T, m *Memory) {
		first, second := join(t, m, 5).take(4), join(t, m, 4).take(4)
		if time.Sleep(2 * deadlockPatience); first() == second() {
			t.Fatalf("both have been given memory, or neither: %v", first())
		}
	})
}

func TestADeadlockThatALittleMoreWouldEndDropsNobody(t *testing.T) {
	simulate(t, func(t *testing.T, m *Memory) {
		holder := join(t, m, 10)
		fresh, finishing := join(t, m, 0).take(1), holder.take(1)
		if time.Sleep(2 * reapEvery); !finishing() || fresh() {
			t.Fatalf("the one that holds memory has been given more: %v, and the other: %v", finishing(), fresh())
		}
	})
}

func TestInAJamTheNewestGoesFirst(t *testing.T) {
	simulate(t, func(t *testing.T, m *Memory) {
		join(t, m, 4).Await(Reading, time.Second)
		join(t, m, 6).Await(Reading, time.Hour)
		older, newer := join(t, m, 0).take(4), join(t, m, 0).take(4)
		if time.Sleep(2 * time.Second); older() || !newer() {
			t.Fatalf("the older has been given memory: %v, and the newer: %v", older(), newer())
		}
	})
}

func TestHugeRequestsLeaveRoomForSmallOnesAndWaitBehindThem(t *testing.T) {
	simulate(t, func(t *testing.T, m *Memory) {
		busy := join(t, m, 5)
		huge, small := join(t, m, 0).take(5), join(t, m, 0).take(1)
		if huge() || !small() {
			t.Fatalf("the huge one has been given memory: %v, and the small one: %v", huge(), small())
		}
		if busy.Add(-5 * unit); !huge() {
			t.Fatal("the huge one still waits")
		}
	})
}

func TestFarOverTheBudgetThereIsNoPatience(t *testing.T) {
	simulate(t, func(t *testing.T, m *Memory) {
		unread := join(t, m, 13)
		unread.Await(Answering, time.Hour)
		if time.Sleep(time.Second); m.Used() != 0 {
			t.Fatalf("%d bytes are still used", m.Used())
		}
	})
}

func TestASmallRequestNeverWaits(t *testing.T) {
	simulate(t, func(t *testing.T, m *Memory) {
		join(t, m, 10)
		if err := m.Join(func() {}).Take(t.Context(), Allowance, Allowance); err != nil || m.Used() != 10*unit {
			t.Fatalf("%v, with %d bytes used", err, m.Used())
		}
	})
}
