package transform

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// A round's memory is kept this long without use.
const keepRounds = 10 * time.Second

// rounds bounds the rounds that hold records, and keeps their memory. A sync.Pool would lose that to the collections
// which their fetches cause.
type rounds struct {
	places *semaphore.Weighted
	mu     sync.Mutex
	// spare has the one that was last used at its end.
	spare []spareRound
}

type spareRound struct {
	*round
	since time.Time
}

func (all *rounds) get(ctx context.Context) (*round, error) {
	if err := all.places.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if last := len(all.spare) - 1; last >= 0 {
		r := all.spare[last].round
		all.spare = slices.Delete(all.spare, last, last+1)
		return r, nil
	}
	return &round{oversized: map[int]int64{}, moves: map[int32]*move{}, open: map[target]*output{}}, nil
}

// put also takes nil, and lets go of the rounds that have long been spare.
func (all *rounds) put(r *round) {
	all.mu.Lock()
	defer all.mu.Unlock()
	now := time.Now()
	if all.spare = slices.DeleteFunc(all.spare, func(s spareRound) bool { return now.Sub(s.since) > keepRounds }); r != nil {
		r.reset()
		all.spare = append(all.spare, spareRound{r, now})
		all.places.Release(1)
	}
}
