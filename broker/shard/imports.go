package shard

import (
	"context"

	"shadowlog/broker/cluster"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
)

// takeImports opens the partitions of imported topics. They arrive as in a hand-over, but from the bucket.
func (s *Shard) takeImports(ctx context.Context, view *cluster.View) (again bool, _ error) {
	wanted := look(s.machine, func(state *state) map[*shadowindex.Topic][]cluster.Placed {
		wanted := map[*shadowindex.Topic][]cluster.Placed{}
		for _, p := range view.Placed(s.opts.ID) {
			generation, _ := generationIn(s.opts.ID, p.Placement)
			if t := view.Topics[p.ID.Topic]; generation == 1 && t.FirstGeneration(p.ID.Number) == 1 && state.lacks(p.ID, generation) {
				wanted[t] = append(wanted[t], p)
			}
		}
		return wanted
	})
	for t, places := range wanted {
		first, err := s.opts.Source.Imported(ctx, t)
		if err != nil {
			s.opts.Group.Logger.Warn("cannot load a restored topic, and will try again", "topic", t.Name, "error", err)
			wake.Sleep(ctx, pauseRetry)
			continue
		}
		var arrivals []arrival
		for _, place := range places {
			if p := first.Partitions[place.ID]; p != nil {
				arrivals = append(arrivals, arrival{p.AsChange(place.ID), place.EpochBase})
			}
		}
		if err := ignore(s.do(ctx, arriveEntry(view.Version, arrivals)), errOldView); err != nil {
			return false, err
		}
		if _, err := s.matchCatalog(ctx, s.opts.Controller.View()); err != nil {
			return false, err
		}
		if err := s.Seal(ctx); err != nil {
			return false, err
		}
	}
	return len(wanted) > 0, nil
}
