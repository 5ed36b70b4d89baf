package shard

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"shadowlog/archiver"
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
	if err := s.takeOffice(ctx); err != nil {
		return err
	}
	s.setServing(true)
	defer s.setServing(false)
	jobs, ctx := errgroup.WithContext(ctx)
	jobs.Go(func() error { return s.followCatalog(ctx) })
	jobs.Go(func() error { return s.sealOnTime(ctx) })
	jobs.Go(func() error { return s.expireProducers(ctx) })
	jobs.Go(func() error {
		err := s.opts.Archiver.RunShard(ctx, archive{s}, s.opts.Catalog.AwaitPublished)
		if archiver.IsFatal(err) {
			s.opts.Group.Fail(err)
		}
		return err
	})
	return jobs.Wait()
}

// takeOffice commits an entry in the new term, which is what raises the partitions' leader epochs.
func (s *Shard) takeOffice(ctx context.Context) error {
	entry := leadEntry()
	if source := s.opts.Source; !look(s.machine, func(s *state) bool { return s.adopted }) {
		first, err := source.FirstShard(ctx, s.opts.ID)
		if err != nil {
			if err = fmt.Errorf("cannot load the restored state: %w", err); tiering.IsPermanent(err) {
				s.opts.Group.Fail(err)
			}
			return err
		}
		entry = adoptEntry(first, floors{source.FirstEpoch(), source.FirstProducerID()})
	}
	if err := s.do(ctx, entry); err != nil {
		return err
	}
	return s.matchCatalog(ctx)
}

func (s *Shard) setServing(serving bool) {
	s.serving.Store(serving)
	s.machine.changed.Fire()
	s.machine.bells.RingAll()
}

func (s *Shard) matchCatalog(ctx context.Context) error {
	catalog := s.opts.Catalog.Contents()
	a := look(s.machine, func(s *state) assignment { return s.reassignment(catalog) })
	if len(a.open)+len(a.drop) == 0 {
		return nil
	}
	return s.do(ctx, a.entry())
}

func (s *Shard) followCatalog(ctx context.Context) error {
	for {
		version := s.opts.Catalog.Contents().Version
		if err := s.matchCatalog(ctx); err != nil {
			return err
		}
		if err := s.opts.Catalog.Changed().Until(ctx, func() bool { return s.opts.Catalog.Contents().Version != version }); err != nil {
			return err
		}
	}
}

func (s *Shard) seal(ctx context.Context) error {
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
		if err := s.seal(ctx); err != nil {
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
	return a.do(ctx, recordEntry(number))
}
