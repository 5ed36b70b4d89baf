// Package archiver makes every write to the bucket.
//
// A seal goes through four steps, and a crash may come between any two: commit the segments' names, upload
// them, commit the manifest's exact bytes and write them with create-if-absent, then record that. So a manifest
// never names a missing segment, and whoever leads next writes the same bytes to the same key.
//
// Upkeep goes the same way. Each step names its new objects, uploads them, and then commits edits of the index that
// travel with the next seal. An object is deleted only when a published manifest has listed it as garbage and the
// grace time has passed.
//
// RunShard, RunUpkeep and RunCatalog are called by a group's leader, and own their goroutines until they return.
package archiver

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"shadowlog/internal/wake"
	"shadowlog/remote"
	"shadowlog/shadowindex"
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
	// Spared, unless nil, returns a chain's manifest that a restore may yet go back to. What later ones drop is kept.
	Spared func(context.Context, shadowindex.ChainID) (uint64, error)
	Upkeep UpkeepOptions
	// Loads is how many groups of extents upkeep may have in memory at once, over all shards.
	Loads  int64
	Logger *slog.Logger
}

// UpkeepOptions pace the background work.
type UpkeepOptions struct {
	// SettleSize is the size from which a partition's extent has a segment of its own, and is merged no more.
	SettleSize int64
	// Every is how often work is looked for, and SurveyEvery how often in each partition.
	Every, SurveyEvery time.Duration
	// Loose segments are left alone for MergeAfter, and dead bytes within a segment for PurgeAfter.
	MergeAfter, PurgeAfter time.Duration
	// Grace is how long an object outlives the last manifest that names it.
	Grace time.Duration
	// MaxKeys bounds the keys of one pass of compaction.
	MaxKeys int
	// The scrub reads ScrubRate bytes a second, or nothing if that is 0, and rests for ScrubPause after each pass.
	ScrubRate  int64
	ScrubPause time.Duration
}

// DefaultUpkeep is the pace for real buckets. MaxKeys fills 48 MiB.
func DefaultUpkeep() UpkeepOptions {
	return UpkeepOptions{
		SettleSize: 16 << 20, Every: time.Second, SurveyEvery: 15 * time.Second, MergeAfter: time.Minute, PurgeAfter: 6 * time.Hour,
		Grace: time.Hour, MaxKeys: 3 << 19, ScrubRate: 1 << 20, ScrubPause: 24 * time.Hour,
	}
}

// Archiver writes one node's chains.
type Archiver struct {
	opts Options
	// Budgets: segments being uploaded, loads of upkeep, and the one map of keys.
	memory, loading, cleaners *semaphore.Weighted

	scrubbing sync.Mutex
	nextScrub time.Time

	// Rewritten and Scrubbed count bytes. Repaired counts extents, and Damaged those that cannot be read now.
	Rewritten, Scrubbed, Repaired, Damaged atomic.Int64
}

// New returns an archiver.
func New(opts Options) *Archiver {
	return &Archiver{opts: opts, memory: semaphore.NewWeighted(opts.Memory), loading: semaphore.NewWeighted(opts.Loads * partsOfLoad), cleaners: semaphore.NewWeighted(1)}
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
