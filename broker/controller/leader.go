package controller

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"shadowlog/archiver"
	"shadowlog/broker/cluster"
	"shadowlog/broker/placement"
	"shadowlog/internal/codec"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

const (
	// While a node is down, repair also runs this often, to see whether that has been too long.
	repairEvery = 5 * time.Second
	// It waits this long to hear from a node that has just joined, or it would plan around that node.
	firstStatusWait = 2 * time.Second
)

func (r *Replica) do(ctx context.Context, entry []byte) error {
	res, err := r.group.Do(ctx, entry)
	if err != nil {
		return err
	}
	return res.err
}

func (r *Replica) lead(ctx context.Context) error {
	if err := r.takeOffice(ctx); err != nil {
		return err
	}
	r.setLeader(r)
	defer r.setLeader(nil)
	jobs, ctx := errgroup.WithContext(ctx)
	jobs.Go(func() error { return r.opts.Archiver.RunCatalog(ctx, archive{r}) })
	jobs.Go(func() error { return r.pulse(ctx) })
	jobs.Go(func() error { return r.makePoints(ctx) })
	jobs.Go(func() error { return r.repair(ctx) })
	jobs.Go(func() error { return r.balance(ctx) })
	jobs.Go(func() error {
		for wake.Sleep(ctx, r.opts.FenceInterval) {
			if err := r.opts.Archiver.CheckOwner(ctx, archive{r}); archiver.IsFatal(err) {
				return err
			}
		}
		return context.Cause(ctx)
	})
	err := jobs.Wait()
	if archiver.IsFatal(err) {
		r.fail(err)
	}
	return err
}

func (r *Replica) setLeader(leader *Replica) {
	r.leader.Store(leader)
	r.Changed().Fire()
	r.opts.Announce()
}

func (r *Replica) takeOffice(ctx context.Context) error {
	if source := r.opts.Source; !r.machine.state.Load().adopted {
		first, err := source.FirstCatalog(ctx)
		if err != nil {
			if err = fmt.Errorf("%w of the catalog: %w", tiering.ErrNoHistory, err); tiering.IsPermanent(err) {
				r.fail(err)
			}
			return err
		}
		err = r.do(ctx, codec.Tagged(kindAdopt, func(w *codec.Writer) { w.Bytes(first.Checkpoint()); w.Int(source.FirstProducerID()) }))
		if err != nil {
			return err
		}
	}
	return r.change(ctx, func(d *cluster.Draft, _ *cluster.Health) error {
		if self := r.opts.Self; len(d.Nodes) == 0 {
			d.Level, d.Founders, d.Nodes[self.ID] = r.opts.Network.Self().Levels.Oldest, r.opts.Founders, self
			d.Groups[shadowindex.CatalogChain] = cluster.Group{Replicas: []int32{self.ID}, Settled: []int32{self.ID}, Founded: true}
		}
		return nil
	})
}

// change commits what decide does to the state, unless it fails or changes nothing.
func (r *Replica) change(ctx context.Context, decide func(*cluster.Draft, *cluster.Health) error) error {
	r.deciding.Lock()
	defer r.deciding.Unlock()
	old, health := r.machine.state.Load().view.State, r.opts.Observer.Health()
	d := old.Draft()
	if err := decide(d, health); err != nil {
		return err
	}
	r.complete(d, old, health)
	if bytes.Equal(changeEntry(old, d.State), changeEntry(old, old)) {
		return nil
	}
	d.Version++
	err := r.do(ctx, changeEntry(old, d.State))
	if err == nil {
		r.report(old, d.State)
	}
	return err
}

func (r *Replica) repair(ctx context.Context) error {
	var repaired []byte
	for at := time.Now(); ; {
		// Statuses come several times a second, and a repair looks at every partition.
		err := r.opts.Observer.Changed().Until(ctx, func() bool {
			view, health := r.View(), r.opts.Observer.Health()
			if slices.ContainsFunc(view.NodeIDs(), func(id int32) bool { return isAboutToBeHeard(health.Nodes[id]) }) {
				return false
			}
			seen := outline(view.Version, health)
			someDown := slices.ContainsFunc(view.NodeIDs(), func(id int32) bool { return !health.Nodes[id].Up })
			due := !bytes.Equal(seen, repaired) || someDown && time.Since(at) >= min(repairEvery, r.opts.ReplaceAfter)
			repaired = seen
			return due
		})
		if at = time.Now(); err == nil {
			err = r.change(ctx, func(d *cluster.Draft, h *cluster.Health) error {
				placement.Repair(d, h, at, r.opts.ReplaceAfter)
				return nil
			})
		}
		if err != nil {
			return err
		}
	}
}

func isAboutToBeHeard(heard cluster.NodeHealth) bool {
	return heard.Run == shadowindex.ID{} && (heard.Since.IsZero() || time.Since(heard.Since) < firstStatusWait)
}

func (r *Replica) balance(ctx context.Context) error {
	var balancer placement.Balancer
	var last []byte
	for idleRounds := 0; r.opts.BalanceInterval > 0 && wake.Sleep(ctx, r.opts.BalanceInterval); {
		// A round looks at every partition, and with no traffic and no news its answer soon stops changing.
		health := r.opts.Observer.Health()
		seen := outline(r.View().Version, health)
		if idleRounds++; !bytes.Equal(seen, last) || hasTraffic(health) {
			idleRounds, last = 0, seen
		} else if idleRounds > placement.Memory {
			continue
		}
		if err := r.change(ctx, func(d *cluster.Draft, h *cluster.Health) error { balancer.Step(d, h); return nil }); err != nil {
			return err
		}
	}
	return nil
}

func hasTraffic(h *cluster.Health) bool {
	for _, shard := range h.Shards {
		if shard.Rate > 0 {
			return true
		}
	}
	return false
}

// archive is the controller as the archiver sees it.
type archive struct{ *Replica }

func (a archive) ledger() archiver.Ledger[*shadowindex.Catalog] { return a.machine.state.Load().ledger }

func (a archive) Head() shadowindex.Head { return a.ledger().Published.Head() }

func (a archive) Unrecorded() []byte { return a.ledger().Unrecorded }

func (a archive) PublishedBy(time int64) uint64 {
	return a.machine.state.Load().ledger.PublishedBy(time)
}

func (a archive) Confirm(ctx context.Context) error { return a.group.Confirm(ctx) }

func (a archive) Checkpoint() (shadowindex.Head, []byte) {
	published := a.ledger().Published
	return published.Head(), published.Checkpoint()
}

func (a archive) Commit(ctx context.Context, manifest []byte) error {
	return a.do(ctx, codec.Tagged(kindCommit, func(w *codec.Writer) { w.Bytes(manifest) }))
}

func (a archive) Record(ctx context.Context, number uint64) error {
	return a.do(ctx, codec.Tagged(kindRecord, func(w *codec.Writer) { w.Uint(number); w.Int(time.Now().UnixMilli()) }))
}
