package shard

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"shadowlog/archiver"
	"shadowlog/broker/cluster"
	"shadowlog/internal/hot"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

const (
	// While the bucket is behind, seals come only by size, so an outage leaves few large segments to upload.
	maxTimedSeals = 2
	// Producers are looked over this many times in one expiry period.
	expiryChecks = 24
	stepRetry    = 20 * time.Millisecond
)

// do commits an entry that holds no batch. It skips the producers' queue, and the disk reserve.
func (s *Shard) do(ctx context.Context, entry []byte) error {
	results, err := s.group.Do(ctx, entry)
	if err != nil {
		return err
	}
	return results[0].Err
}

func (s *Shard) lead(ctx context.Context) error {
	s.opts.Announce() // a new shard's members are added by whoever leads it
	if err := s.takeOffice(ctx); err != nil {
		return err
	}
	s.setServing(look(s.machine, func(s *state) uint64 { return s.term }))
	defer s.setServing(0)
	jobs, ctx := errgroup.WithContext(ctx)
	for _, step := range []func(context.Context, *cluster.View) (again bool, _ error){s.matchCatalog, s.handOver, s.takeOver, s.takeImports, s.confirmArrivals} {
		jobs.Go(func() error { return s.onEachView(ctx, step) })
	}
	jobs.Go(func() error { return s.sealOnTime(ctx) })
	jobs.Go(func() error { return s.expireProducers(ctx) })
	jobs.Go(func() error { return s.enforceRetention(ctx) })
	jobs.Go(func() error { return s.opts.Archiver.RunShard(ctx, archive{s}, s.opts.Controller.AwaitPublished) })
	jobs.Go(func() error { return s.opts.Archiver.RunUpkeep(ctx, archive{s}) })
	err := jobs.Wait()
	if archiver.IsFatal(err) {
		s.opts.Group.Fail(err)
	}
	return err
}

// takeOffice commits an entry in the new term, which is what raises the partitions' leader epochs.
func (s *Shard) takeOffice(ctx context.Context) error {
	// A life that is not founded yet, or that was given up while this node was away, must not touch the bucket.
	var group cluster.Group
	err := s.opts.Controller.Changed().Until(ctx, func() bool {
		view := s.opts.Controller.View()
		group = view.Groups[s.opts.ID]
		return s.opts.Peers.IsCurrent(view) && group.Founded && group.Life == s.group.Life()
	})
	if err != nil {
		return err
	}
	entry := leadEntry()
	if !look(s.machine, func(s *state) bool { return s.adopted }) {
		if entry, err = s.firstEntry(ctx, group.Lost); err != nil {
			return err
		}
	}
	if err := s.do(ctx, entry); err != nil {
		return err
	}
	_, err = s.matchCatalog(ctx, s.opts.Controller.View())
	return err
}

// firstEntry loads the history that this life of the shard starts with.
func (s *Shard) firstEntry(ctx context.Context, lost bool) ([]byte, error) {
	load, firstProducerID := s.opts.Source.FirstShard, s.opts.Source.FirstProducerID()
	if lost {
		load, firstProducerID = s.opts.Source.LastShard, s.opts.Controller.NextProducerID()
	}
	first, err := load(ctx, s.opts.ID)
	if err != nil {
		if err = fmt.Errorf("%w of %s: %w", tiering.ErrNoHistory, s.opts.ID, err); tiering.IsPermanent(err) {
			s.opts.Group.Fail(err)
		}
		return nil, err
	}
	return adoptEntry(first, firstProducerID, time.Now().UnixMilli()), nil
}

func (s *Shard) setServing(term uint64) {
	s.serving.Store(term)
	s.machine.changed.Fire()
	s.machine.bells.RingAll()
	s.opts.Announce()
}

// onEachView runs step for each new view, and after a pause when it asks to run again.
func (s *Shard) onEachView(ctx context.Context, step func(context.Context, *cluster.View) (again bool, _ error)) error {
	for c := s.opts.Controller; ; {
		view := c.View()
		again, err := step(ctx, view)
		switch {
		case err != nil:
		case !again:
			err = c.Changed().Until(ctx, func() bool { return c.View() != view })
		case !wake.Sleep(ctx, stepRetry):
			err = context.Cause(ctx)
		}
		if err != nil {
			return err
		}
	}
}

func (s *Shard) matchCatalog(ctx context.Context, view *cluster.View) (again bool, err error) {
	s.matching.Lock()
	defer s.matching.Unlock()
	a := look(s.machine, func(s *state) assignment { return s.reassignment(view) })
	if !a.isEmpty() {
		if err := s.do(ctx, a.entry()); err != nil {
			return errors.Is(err, errOldView), ignore(err, errOldView)
		}
	}
	s.traffic.forget(a.close)
	s.matched.Store(max(s.matched.Load(), view.Version))
	s.opts.Announce()
	if len(a.close) > 0 && !s.isArchived(a.close) {
		err = s.Seal(ctx) // a batch got past the pause, and the next shard is waiting for it
	}
	return false, err
}

func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

// Seal starts the archiving of all that is committed, without waiting for the interval.
func (s *Shard) Seal(ctx context.Context) error {
	if !look(s.machine, (*state).hasUnsealed) {
		return nil
	}
	s.sinceSeal.Store(0)
	return s.do(ctx, sealEntry(time.Now().UnixMilli()))
}

// sealOnTime seals one interval after the first change that no seal holds.
func (s *Shard) sealOnTime(ctx context.Context) error {
	for {
		var last uint64
		if err := s.machine.until(ctx, func(s *state) bool { last = s.lastSeal(); return s.hasUnsealed() }); err != nil {
			return err
		}
		interval, cancel := context.WithTimeout(ctx, s.opts.ArchiveInterval)
		sealedBySize := s.machine.until(interval, func(s *state) bool { return s.lastSeal() != last }) == nil
		if cancel(); sealedBySize {
			continue
		}
		if err := s.machine.until(ctx, func(s *state) bool { return len(s.seals) < maxTimedSeals }); err != nil {
			return err
		}
		if err := s.Seal(ctx); err != nil {
			return err
		}
	}
}

func (s *Shard) expireProducers(ctx context.Context) error {
	for wake.Sleep(ctx, s.opts.ProducerExpiry/expiryChecks) {
		if err := s.do(ctx, expireEntry(time.Now().Add(-s.opts.ProducerExpiry).UnixMilli())); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// archive is the shard as the archiver sees it.
type archive struct{ *Shard }

func (a archive) Head() shadowindex.Head {
	return look(a.machine, func(s *state) shadowindex.Head { return s.ledger.Published.Head() })
}

func (a archive) Unrecorded() []byte {
	return look(a.machine, func(s *state) []byte { return s.ledger.Unrecorded })
}

func (a archive) Checkpoint() (shadowindex.Head, []byte) {
	published := look(a.machine, func(s *state) *shadowindex.Shard { return s.ledger.Published.Clone() })
	return published.Head(), published.Checkpoint()
}

func (a archive) SealAfter(number uint64) (archiver.Seal, bool) {
	a.machine.mu.RLock()
	defer a.machine.mu.RUnlock()
	state := a.machine.state
	published := state.ledger.Published.Head().Number
	if i := max(number, published) - published; i < uint64(len(state.seals)) {
		return state.seals[i].Seal, true
	}
	return archiver.Seal{}, false
}

func (a archive) ReadParts(parts []hot.Part) error { return a.group.Log.ReadParts(parts) }

func (a archive) Intend(ctx context.Context, seal uint64, segments []shadowindex.SegmentID) error {
	return a.do(ctx, intendEntry(seal, segments))
}

func (a archive) Commit(ctx context.Context, manifest []byte) error {
	return a.do(ctx, commitEntry(manifest))
}

func (a archive) Record(ctx context.Context, number uint64) error {
	defer a.group.Tidy()
	defer a.announceIfEmpty()
	return a.do(ctx, recordEntry(number, time.Now().UnixMilli()))
}
