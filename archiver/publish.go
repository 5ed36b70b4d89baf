package archiver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"shadowlog/internal/wake"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

// Chain is a Raft group that publishes manifests.
type Chain interface {
	// Changed fires when there may be new work.
	Changed() *wake.Signal
	// Head is the last manifest that is recorded as published.
	Head() shadowindex.Head
	// Unrecorded returns the manifest that is committed and not yet recorded, or nil.
	Unrecorded() []byte
	// Commit makes these bytes the next manifest, through Raft.
	Commit(ctx context.Context, manifest []byte) error
	// Record commits that the manifest with this number is in the bucket.
	Record(ctx context.Context, number uint64) error
	// PublishedBy returns a manifest that was in the bucket by a time, in Unix milliseconds, or 0.
	PublishedBy(time int64) uint64
	// Confirm fails unless this node still leads, and has applied all that is committed.
	Confirm(ctx context.Context) error
	// Checkpoint encodes the state at the head that it returns.
	Checkpoint() (shadowindex.Head, []byte)
}

// Catalog is the controller's chain.
type Catalog interface {
	Chain
	// NextManifest returns the manifest that would bring the bucket up to date, or nil if it is.
	NextManifest(time int64) []byte
}

// RunCatalog publishes each change to the catalog at once, until ctx ends or a step fails.
func (a *Archiver) RunCatalog(ctx context.Context, c Catalog) error {
	work, ctx := errgroup.WithContext(ctx)
	work.Go(func() error { return a.publishCatalog(ctx, c) })
	work.Go(func() error { return a.collectChain(ctx, c) })
	return work.Wait()
}

func (a *Archiver) publishCatalog(ctx context.Context, c Catalog) error {
	p := publisher{Archiver: a, chain: c}
	err := p.resume(ctx)
	for err == nil {
		var manifest []byte
		err = c.Changed().Until(ctx, func() bool { manifest = c.NextManifest(time.Now().UnixMilli()); return manifest != nil })
		if err == nil {
			err = p.publish(ctx, manifest)
		}
	}
	return err
}

// A large state is checkpointed less often, but at least once in this many periods.
const maxSkippedCheckpoints = 16

type publisher struct {
	*Archiver
	chain Chain
	// The size of the last checkpoint, and of the manifests since.
	checkpointBytes, manifestBytes int
}

// resume finishes what the last leader left half done.
func (p *publisher) resume(ctx context.Context) error {
	if err := p.retry(ctx, "checkpoints", func() error { return p.checkNotBehind(ctx, p.chain) }); err != nil {
		return err
	}
	if manifest := p.chain.Unrecorded(); manifest != nil {
		return p.write(ctx, manifest)
	}
	return p.checkpointIfDue(ctx)
}

func (p *publisher) publish(ctx context.Context, manifest []byte) error {
	if err := p.chain.Commit(ctx, manifest); err != nil {
		return err
	}
	return p.write(ctx, manifest)
}

func (p *publisher) write(ctx context.Context, manifest []byte) error {
	head := p.chain.Head()
	if _, err := head.Next(manifest); err != nil {
		return err // another leader has moved the chain on
	}
	key := shadowindex.ManifestKey(p.opts.Incarnation, head.Chain, head.Number+1)
	err := p.retry(ctx, key, func() error {
		found, err := CreateOrRead(ctx, p.opts.Store, key, manifest)
		if err != nil || bytes.Equal(found, manifest) {
			return err
		}
		return foreign(head, key, found)
	})
	if err == nil {
		err = p.chain.Record(ctx, head.Number+1)
	}
	if err != nil {
		return err
	}
	p.manifestBytes += len(manifest)
	return p.checkpointIfDue(ctx)
}

// foreign explains a manifest that this cluster did not commit.
func foreign(head shadowindex.Head, key string, manifest []byte) error {
	if _, err := head.Next(manifest); errors.Is(err, shadowindex.ErrFence) {
		return fmt.Errorf("%w: %s is a fence", ErrFenced, key)
	}
	return fmt.Errorf("%w: %s was not written from this data directory", ErrDiverged, key)
}

// CheckOwner looks at a chain's next slot, so that a leader learns of a fence or of another history before it
// has anything to publish.
func (a *Archiver) CheckOwner(ctx context.Context, c Chain) error {
	head := c.Head()
	key := shadowindex.ManifestKey(a.opts.Incarnation, head.Chain, head.Number+1)
	found, err := remote.Get(ctx, a.opts.Store, key)
	if errors.Is(err, remote.ErrNotFound) {
		return nil
	}
	if err == nil {
		err = c.Confirm(ctx) // or the manifest may be a newer leader's
	}
	// In this order, because our own manifest is first unrecorded and then the head.
	if err != nil || bytes.Equal(c.Unrecorded(), found) || c.Head() != head {
		return err
	}
	return foreign(head, key, found)
}

// checkNotBehind finds a state so old that its next manifests have been collected. Writing them again would fork
// the chain, and create-if-absent would not show it.
func (a *Archiver) checkNotBehind(ctx context.Context, c Chain) error {
	head := c.Head()
	later, err := a.listNumbers(ctx, shadowindex.CheckpointPrefix(a.opts.Incarnation, head.Chain), shadowindex.CheckpointKey(a.opts.Incarnation, head.Chain, head.Number))
	if err == nil && len(later) > 0 {
		err = c.Confirm(ctx)
	}
	if err != nil || len(later) == 0 || c.Head().Number >= later[len(later)-1] {
		return err
	}
	return fmt.Errorf("%w: %s was not written from this data directory", ErrDiverged, shadowindex.CheckpointKey(a.opts.Incarnation, head.Chain, later[len(later)-1]))
}

// CheckHistory is CheckOwner for a state that may be much older than the bucket. It costs a listing more.
func (a *Archiver) CheckHistory(ctx context.Context, c Chain) error {
	if err := a.CheckOwner(ctx, c); err != nil {
		return err
	}
	return a.checkNotBehind(ctx, c)
}

// CreateOrRead returns what the key holds afterwards. "Exists" alone proves nothing, because SDKs say so when
// they retry a write whose reply was lost.
func CreateOrRead(ctx context.Context, store remote.Store, key string, data []byte) ([]byte, error) {
	err := remote.Create(ctx, store, key, data)
	if errors.Is(err, remote.ErrExists) {
		return remote.Get(ctx, store, key)
	}
	return data, err
}

func (p *publisher) checkpointIfDue(ctx context.Context) error {
	number, every := p.chain.Head().Number, p.opts.CheckpointEvery
	worthIt := 2*p.manifestBytes >= p.checkpointBytes || number%(every*maxSkippedCheckpoints) == 0
	if number == 0 || number%every != 0 || !worthIt {
		return nil
	}
	head, checkpoint := p.chain.Checkpoint()
	p.checkpointBytes, p.manifestBytes = len(checkpoint), 0
	return p.createUnique(ctx, shadowindex.CheckpointKey(p.opts.Incarnation, head.Chain, head.Number), checkpoint)
}
