package controller

import (
	"context"
	"time"

	"shadowlog/shadowindex"
)

// pulse has the catalog publish a manifest whenever it has gone without one for a while. Readers of the bucket can
// then tell an idle cluster from a dead one.
func (r *Replica) pulse(ctx context.Context) error {
	for seen, since := r.machine.state.Load().ledger.Published.Head(), time.Now(); ; {
		wait, cancel := context.WithDeadline(ctx, since.Add(r.opts.PulseEvery))
		err := r.Changed().Until(wait, func() bool { return archive{r}.Head() != seen })
		if cancel(); err != nil {
			r.pulseDue.Store(true)
			r.Changed().Fire()
		}
		if seen, since = (archive{r}).Head(), time.Now(); ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
}

func (a archive) NextManifest(time int64) []byte {
	s, next := a.machine.state.Load(), a.proposed.Swap(nil)
	published := s.ledger.Published
	if next != nil && next.after != published.Point.Time {
		next = nil
	}
	if due := a.pulseDue.Swap(false); !due && next == nil && published.Version == s.view.Version {
		return nil
	}
	v := shadowindex.Vitals{Point: published.Point}
	if next != nil {
		v.Point = next.Point
	}
	v.Pulse = shadowindex.Pulse{Time: time, Every: a.opts.PulseEvery.Milliseconds(), Records: map[shadowindex.ChainID]uint64{}}
	for id, heard := range a.opts.Observer.Health().Shards {
		if _, exists := s.view.Shards[id]; exists {
			v.Pulse.Records[id] = heard.Records
		}
	}
	return published.Manifest(s.view.Contents, v)
}
