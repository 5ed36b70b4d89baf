// Package archiver makes every write to the bucket.
//
// A seal goes through four steps, and a crash may come between any two: commit the segments' names, upload
// them, commit the manifest's exact bytes and write them with create-if-absent, then record that. So a manifest
// never names a missing segment, and whoever leads next writes the same bytes to the same key.
//
// RunShard and RunCatalog are called by a group's leader, and own their goroutines until they return.
package archiver

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/sync/semaphore"

	"shadowlog/internal/wake"
	"shadowlog/remote"
)

var (
	// ErrFenced means that a restore has taken the cluster over.
	ErrFenced = errors.New("a restore has taken this cluster over")
	// ErrDiverged means that the bucket holds a manifest that this node's Raft log never committed.
	ErrDiverged = errors.New("the bucket has a history that this node does not know")
	// ErrUnreadable means that sealed batches could not be read from the hot tier.
	ErrUnreadable = errors.New("sealed records cannot be read")
)

const (
	firstRetry = 50 * time.Millisecond
	lastRetry  = 5 * time.Second
)

// Options configure an Archiver.
type Options struct {
	Store       remote.Store
	Incarnation uint32
	// Memory bounds the segments that are being uploaded, over all shards.
	Memory int64
	// CheckpointEvery is the number of manifests between checkpoints.
	CheckpointEvery uint64
	Logger          *slog.Logger
}

// Archiver writes one node's chains.
type Archiver struct {
	opts   Options
	memory *semaphore.Weighted
}

// New returns an archiver.
func New(opts Options) *Archiver {
	return &Archiver{opts: opts, memory: semaphore.NewWeighted(opts.Memory)}
}

// retry calls write until it succeeds, ctx ends, or the bucket turns out to be someone else's.
func (a *Archiver) retry(ctx context.Context, key string, write func() error) error {
	for delay, failed := firstRetry, false; ; delay, failed = min(2*delay, lastRetry), true {
		err := write()
		switch {
		case err == nil && failed:
			a.opts.Logger.Info("the bucket takes writes again", "key", key)
			return nil
		case err == nil || IsFatal(err):
			return err
		case !failed && ctx.Err() == nil:
			a.opts.Logger.Warn("cannot write to the bucket; records stay on local disk until it works", "error", err)
		}
		if !wake.Sleep(ctx, delay) {
			return context.Cause(ctx)
		}
	}
}

// createUnique writes an object whose key stands for its contents, so one that exists is the same one.
func (a *Archiver) createUnique(ctx context.Context, key string, data []byte) error {
	return a.retry(ctx, key, func() error {
		if err := remote.Create(ctx, a.opts.Store, key, data); !errors.Is(err, remote.ErrExists) {
			return err
		}
		return nil
	})
}

// IsFatal reports whether archiving cannot go on however often it is tried. The node must then stop, since it
// would acknowledge records that can never reach the bucket.
func IsFatal(err error) bool {
	return errors.Is(err, ErrFenced) || errors.Is(err, ErrDiverged) || errors.Is(err, ErrUnreadable)
}
