package shard

import (
	"context"
	"fmt"
	"slices"
	"time"

	"shadowlog/broker/cluster"
	"shadowlog/internal/codec"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
)

// A hand-over copies no history:
//
//  1. The old shard archives the partition, pauses it, and archives the tail.
//  2. The controller names the new shard, and the old one closes the partition.
//  3. The new shard asks for its state, and serves it.
//  4. The new shard publishes it, and copies its loose extents out of the segments that it shared.
//  5. The controller notes that, and the old shard lets it go.
//
// Only a closed and archived partition is given away. The pause is for availability: it lets steps 2 and 3 go
// without the bucket, and can be called off at any time.
const (
	// A pause may last twice as long as archiving has just taken, within these bounds. With a fixed limit, a slow
	// bucket would never let a busy partition go.
	usualPause, maxPause = 3 * time.Second, 20 * time.Second
	// After a pause that came to nothing, writes go on for this long.
	pauseRetry = 5 * time.Second
	giveWait   = time.Second
	askTimeout = 10 * time.Second
	// One reply, and so one entry, holds about this much state.
	maxGiven = 4 << 20
)

// pick returns the shard's partitions in a view for which keep holds.
func (s *Shard) pick(view *cluster.View, keep func(*state, cluster.Placed) bool) []cluster.Placed {
	return look(s.machine, func(state *state) (picked []cluster.Placed) {
		for _, p := range view.Placed(s.opts.ID) {
			if p.Shard == s.opts.ID && p.Moving() && keep(state, p) {
				picked = append(picked, p)
			}
		}
		return picked
	})
}

func (s *Shard) isArchived(ids []shadowindex.PartitionID) bool {
	return look(s.machine, func(s *state) bool {
		return !slices.ContainsFunc(ids, func(id shadowindex.PartitionID) bool { return !s.isArchived(id) })
	})
}

// flush archives all that is committed.
func (s *Shard) flush(ctx context.Context) error {
	archived := s.Mark()
	if err := s.Seal(ctx); err != nil {
		return err
	}
	return s.Changed().Until(ctx, archived)
}

func (s *Shard) handOver(ctx context.Context, view *cluster.View) (again bool, _ error) {
	var ids []shadowindex.PartitionID
	moves := s.pick(view, func(state *state, p cluster.Placed) bool {
		ready := p.From == 0 && state.isOpen(p.ID) && s.opts.Peers.Serving(p.To)
		if again = again || p.From == 0 && !ready; ready {
			ids = append(ids, p.ID)
		}
		return ready
	})
	if len(moves) == 0 {
		return again, nil
	}
	began := time.Now()
	if !s.isArchived(ids) {
		if err := s.flush(ctx); err != nil {
			return false, err
		}
	}
	limit := min(max(usualPause, 2*time.Since(began)), maxPause)
	if err := s.pauseAndSwitch(ctx, moves, ids, limit); err != nil && ctx.Err() == nil {
		s.opts.Group.Logger.Warn("a hand-over is put off, and its partitions take writes again", "partitions", len(moves), "error", err)
		wake.Sleep(ctx, pauseRetry)
	}
	return true, nil
}

func (s *Shard) pauseAndSwitch(ctx context.Context, moves []cluster.Placed, ids []shadowindex.PartitionID, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	paused := make(map[shadowindex.PartitionID]bool, len(ids))
	for _, id := range ids {
		paused[id] = true
	}
	s.paused.Store(&paused)
	defer s.opts.Announce()
	defer s.paused.Store(nil)
	for s.drain(); !s.isArchived(ids); {
		if err := s.flush(ctx); err != nil {
			return fmt.Errorf("cannot archive their last records: %w", err)
		}
	}
	if err := s.opts.Controller.HandOver(ctx, moves, s.serving.Load()); err != nil {
		return err
	}
	_, err := s.matchCatalog(ctx, s.opts.Controller.View())
	return err
}

// Give answers a shard that is taking partitions over, with those of them that are ready.
func (s *Shard) Give(ctx context.Context, request []byte) ([]byte, error) {
	r := codec.NewReader(request)
	wanted := codec.ReadList(r, func(r *codec.Reader) shadowindex.Change {
		return shadowindex.Change{ID: shadowindex.DecodePartitionID(r), Generation: r.Uint32()}
	})
	if err := r.Finish(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, giveWait)
	defer cancel()
	var w codec.Writer
	err := s.machine.until(ctx, func(s *state) bool {
		for i := 0; i < len(wanted) && len(w.B) < maxGiven; i++ {
			if whole, ok := s.departure(wanted[i].ID, wanted[i].Generation); ok {
				whole.Encode(&w)
			}
		}
		return len(w.B) > 0
	})
	return w.B, err
}

func (s *Shard) takeOver(ctx context.Context, view *cluster.View) (again bool, _ error) {
	bySource := map[shadowindex.ChainID][]cluster.Placed{}
	for _, p := range s.pick(view, func(s *state, p cluster.Placed) bool { return p.From != 0 && s.lacks(p.ID, p.Generation) }) {
		bySource[p.From] = append(bySource[p.From], p)
	}
	for source, wanted := range bySource {
		arrivals, err := s.ask(ctx, view, source, wanted)
		if err != nil {
			s.opts.Group.Logger.Debug("waiting for partitions", "from", source, "error", err)
			continue
		}
		if err := ignore(s.do(ctx, arriveEntry(view.Version, arrivals)), errOldView); err != nil {
			return false, err
		}
		// A newer view may have come and gone meanwhile, with nothing to drop yet.
		if _, err := s.matchCatalog(ctx, s.opts.Controller.View()); err != nil {
			return false, err
		}
	}
	return len(bySource) > 0, nil
}

func (s *Shard) ask(ctx context.Context, view *cluster.View, source shadowindex.ChainID, wanted []cluster.Placed) (arrivals []arrival, _ error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var w codec.Writer
	codec.WriteList(&w, wanted, func(p cluster.Placed, w *codec.Writer) { p.ID.Encode(w); w.Uint(uint64(p.Generation)) })
	reply, err := s.opts.Peers.Ask(ctx, source, w.B)
	if err != nil {
		return nil, err
	}
	r := codec.NewReader(reply)
	for r.Len() > 0 {
		whole := shadowindex.DecodeChange(r)
		place, _ := view.Placement(whole.ID)
		r.Require(place.Shard == s.opts.ID && place.Generation == whole.Generation)
		arrivals = append(arrivals, arrival{whole, place.EpochBase})
	}
	return arrivals, r.Finish()
}

func (s *Shard) confirmArrivals(ctx context.Context, view *cluster.View) (again bool, _ error) {
	unpublished, borrowing := false, false
	published := s.pick(view, func(s *state, p cluster.Placed) bool {
		here := p.From != 0 && !s.lacks(p.ID, p.Generation)
		again, unpublished = again || p.From != 0, unpublished || here && s.published(p.ID) == nil
		if !here || s.published(p.ID) == nil {
			return false
		}
		// The old shard keeps a shared segment only until it is told.
		borrows := slices.ContainsFunc(s.published(p.ID).Extents, s.ledger.Published.Borrows)
		borrowing = borrowing || borrows
		return !borrows
	})
	if borrowing {
		s.arrivals.Ring()
	}
	if len(published) > 0 {
		ctx, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		_ = s.opts.Controller.Arrived(ctx, published) // it is said again until the view shows it
	}
	if unpublished {
		return true, s.flush(ctx)
	}
	return again, nil
}
