package archiver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"shadowlog/remote"
	"shadowlog/shadowindex"
)

var (
	// ErrOverwrites means that the store ignores create-if-absent, on which the fence depends.
	ErrOverwrites = errors.New("the store overwrites objects when told not to (it ignores If-None-Match)")
	// ErrClaimed means that another node wrote the incarnation's record first.
	ErrClaimed = errors.New("another cluster claimed the bucket first")
)

// Probe proves that the store takes writes, and refuses to overwrite.
func Probe(ctx context.Context, store remote.Store) error {
	for range 2 {
		err := remote.Create(ctx, store, shadowindex.ProbeKey, []byte("Shadowlog checks create-if-absent with this object.\n"))
		if errors.Is(err, remote.ErrExists) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return ErrOverwrites
}

// Sign leaves a mark by which the cluster can tell that a new node's bucket is its own, and not a copy.
func Sign(ctx context.Context, store remote.Store, incarnation uint32, disk shadowindex.ID) error {
	_, err := CreateOrRead(ctx, store, shadowindex.JoinKey(incarnation, disk), []byte("A Shadowlog node wrote this object when it joined.\n"))
	return err
}

// Claim writes an incarnation's record. This one write founds a cluster, or completes a restore.
func Claim(ctx context.Context, store remote.Store, inc shadowindex.Incarnation) error {
	record := inc.Encode()
	found, err := CreateOrRead(ctx, store, shadowindex.IncarnationKey(inc.Number), record)
	if err == nil && !bytes.Equal(found, record) {
		return ErrClaimed
	}
	return err
}

// Fence ends a chain at its first free slot after head, and returns the chain's final head. It outruns a writer
// that is still alive, and accepts a fence that is already there.
func Fence(ctx context.Context, store remote.Store, incarnation uint32, head shadowindex.Head) (shadowindex.Head, error) {
	for {
		key := shadowindex.ManifestKey(incarnation, head.Chain, head.Number+1)
		found, err := CreateOrRead(ctx, store, key, shadowindex.Fence(head, time.Now().UnixMilli()))
		if err != nil {
			return head, err
		}
		if head, err = head.Next(found); errors.Is(err, shadowindex.ErrFence) {
			return head, nil
		} else if err != nil {
			return head, fmt.Errorf("%s: %w", key, err)
		}
	}
}

// Put writes objects whose keys are unique to the attempt, so one that exists is the same one.
func Put(ctx context.Context, store remote.Store, objects map[string][]byte) error {
	puts, ctx := errgroup.WithContext(ctx)
	puts.SetLimit(maxParallelRequests)
	for key, data := range objects {
		puts.Go(func() error {
			if err := remote.Create(ctx, store, key, data); !errors.Is(err, remote.ErrExists) {
				return err
			}
			return nil
		})
	}
	return puts.Wait()
}
