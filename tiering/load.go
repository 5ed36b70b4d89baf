package tiering

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"shadowlog/internal/codec"
	"shadowlog/remote"
	"shadowlog/shadowindex"
)

var (
	// ErrNoCluster means that a bucket holds no incarnation record.
	ErrNoCluster = errors.New("the bucket holds no cluster")
	// ErrNoHistory means that a new group cannot get the state that it is to start from. The fault is the bucket's.
	ErrNoHistory = errors.New("cannot load the archived state")

	errOutrun = errors.New("the chain's checkpoints change faster than they load")
)

const (
	// ToEnd loads a chain as far as it goes.
	ToEnd = math.MaxUint64
	// The most manifests, or chains, that are fetched at once.
	maxParallelGets = 16
	// A load starts again at most this often because the chain's checkpoints have changed under it.
	maxLoads = 8
)

// IsPermanent reports whether a load failed for a reason that waiting will not mend.
func IsPermanent(err error) bool {
	causes := []error{codec.ErrDamaged, codec.ErrNewer, shadowindex.ErrStale, remote.ErrNotFound, remote.ErrNoBucket, remote.ErrDenied, remote.ErrArchived}
	return slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

// Source is one incarnation of a cluster in a bucket.
type Source struct {
	Store remote.Store
	shadowindex.Incarnation
}

// Newest returns the latest incarnation in a bucket.
func Newest(ctx context.Context, store remote.Store) (Source, error) {
	numbers, err := listNumbers(ctx, store, shadowindex.IncarnationPrefix, "")
	if err != nil {
		return Source{}, err
	}
	if len(numbers) == 0 {
		return Source{}, ErrNoCluster
	}
	number := uint32(numbers[len(numbers)-1])
	key := shadowindex.IncarnationKey(number)
	raw, err := remote.Get(ctx, store, key)
	if err != nil {
		return Source{}, err
	}
	inc, err := shadowindex.DecodeIncarnation(raw)
	if err == nil && inc.Number != number {
		err = fmt.Errorf("it is %w: it holds the record of incarnation %d", codec.ErrDamaged, inc.Number)
	}
	if err != nil {
		return Source{}, fmt.Errorf("%s: %w", key, err)
	}
	return Source{store, inc}, nil
}

// listNumbers returns the numbers of the keys under a prefix, in order.
func listNumbers(ctx context.Context, store remote.Store, prefix, after string) (numbers []uint64, err error) {
	keys, err := remote.List(ctx, store, prefix, after)
	for _, key := range keys {
		if n, ok := shadowindex.KeyNumber(prefix, key); ok {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// chain says how to make one chain's state.
type chain[S shadowindex.State] struct {
	id     shadowindex.ChainID
	empty  func() S
	decode func(checkpoint []byte) (S, error)
}

var catalogChain = chain[*shadowindex.Catalog]{
	shadowindex.CatalogChain, func() *shadowindex.Catalog { return &shadowindex.Catalog{} }, shadowindex.DecodeCatalog,
}

func shardChain(id shadowindex.ChainID) chain[*shadowindex.Shard] {
	return chain[*shadowindex.Shard]{id, func() *shadowindex.Shard { return shadowindex.NewShard(id) }, shadowindex.DecodeShard}
}

// Catalog loads the catalog up to a manifest, or ToEnd.
func (s Source) Catalog(ctx context.Context, upTo uint64) (*shadowindex.Catalog, error) {
	return catalogChain.load(ctx, s, upTo)
}

// FirstCatalog loads the catalog that the incarnation starts with.
func (s Source) FirstCatalog(ctx context.Context) (*shadowindex.Catalog, error) {
	return catalogChain.inherited(ctx, s)
}

// FirstShard loads the state that a shard starts the incarnation with. If it adopted nothing, no request is made.
func (s Source) FirstShard(ctx context.Context, id shadowindex.ChainID) (*shadowindex.Shard, error) {
	return shardChain(id).inherited(ctx, s)
}

// LastShard loads all that a shard has published, for when its replicas are lost.
func (s Source) LastShard(ctx context.Context, id shadowindex.ChainID) (*shadowindex.Shard, error) {
	return shardChain(id).loadWhole(ctx, s)
}

// load lists the checkpoints again at the end. A manifest that has been collected looks like the end of the chain,
// and only a later checkpoint tells the two apart.
func (c chain[S]) load(ctx context.Context, from Source, upTo uint64) (state S, _ error) {
	listed, err := c.checkpoints(ctx, from, 0, upTo)
	if err != nil {
		return state, err
	}
	for range maxLoads {
		state, err = c.loadFrom(ctx, from, listed, upTo)
		if err == nil && upTo != ToEnd || err != nil && !errors.Is(err, remote.ErrNotFound) {
			return state, err
		}
		now, listErr := c.checkpoints(ctx, from, 0, upTo)
		if listErr != nil {
			return state, listErr
		}
		if err == nil && len(now) > 0 && now[len(now)-1] > state.Head().Number {
			err = from.missing(state.Head())
		}
		if err == nil || slices.Equal(now, listed) {
			return state, err
		}
		listed = now
	}
	return state, fmt.Errorf("%s: %w", c.id, errOutrun)
}

func (c chain[S]) loadFrom(ctx context.Context, from Source, checkpoints []uint64, upTo uint64) (S, error) {
	state, found, err := c.newest(ctx, from, checkpoints)
	if err == nil && !found {
		state, err = c.inherited(ctx, from)
	}
	if err != nil {
		return state, err
	}
	if _, err = from.advance(ctx, state.Head(), upTo, state.Apply); err == nil && upTo != ToEnd && state.Head().Number != upTo {
		err = from.missing(state.Head())
	}
	return state, err
}

func (s Source) missing(after shadowindex.Head) error {
	return fmt.Errorf("manifest %s is missing: %w", shadowindex.ManifestKey(s.Number, after.Chain, after.Number+1), remote.ErrNotFound)
}

func (c chain[S]) inherited(ctx context.Context, from Source) (state S, err error) {
	start := from.Start(c.id)
	if start.Number == 0 {
		return c.empty(), nil
	}
	key := from.OpeningKey(c.id)
	raw, err := remote.Get(ctx, from.Store, key)
	if err != nil {
		return state, err
	}
	if state, err = c.decode(raw); err == nil && state.Head() != start {
		err = fmt.Errorf("it is not what incarnation %d adopted: %w", from.Number, shadowindex.ErrStale)
	}
	if err != nil {
		return state, fmt.Errorf("%s: %w", key, err)
	}
	return state, nil
}

// Imported loads the partitions that an imported topic started with.
func (s Source) Imported(ctx context.Context, t *shadowindex.Topic) (*shadowindex.Shard, error) {
	raw, err := remote.Get(ctx, s.Store, t.ImportKey())
	if err != nil {
		return nil, err
	}
	first, err := shadowindex.DecodeShard(raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", t.ImportKey(), err)
	}
	return first, nil
}

// Pages loads index pages straight from a bucket, for work that reads each once.
func Pages(ctx context.Context, store remote.Store) shadowindex.Loader {
	return func(p shadowindex.Page) (e shadowindex.Entries, _ error) {
		raw, err := remote.Get(ctx, store, p.ID.Key())
		if err != nil {
			return e, err
		}
		if e, err = p.Decode(raw); err != nil {
			return e, fmt.Errorf("%s: %w", p.ID.Key(), err)
		}
		return e, nil
	}
}

// checkpoints lists those in (after, upTo].
func (c chain[S]) checkpoints(ctx context.Context, from Source, after, upTo uint64) ([]uint64, error) {
	prefix := shadowindex.CheckpointPrefix(from.Number, c.id)
	numbers, err := listNumbers(ctx, from.Store, prefix, shadowindex.CheckpointKey(from.Number, c.id, after))
	return slices.DeleteFunc(numbers, func(n uint64) bool { return n > upTo }), err
}

// newest loads the newest sound checkpoint. One that is damaged or gone is passed over, since the manifests may
// hold all that it does.
func (c chain[S]) newest(ctx context.Context, from Source, checkpoints []uint64) (state S, found bool, _ error) {
	for _, n := range slices.Backward(checkpoints) {
		key := shadowindex.CheckpointKey(from.Number, c.id, n)
		raw, err := remote.Get(ctx, from.Store, key)
		if errors.Is(err, remote.ErrNotFound) {
			continue
		}
		if err != nil {
			return state, false, err
		}
		if state, err = c.decode(raw); errors.Is(err, codec.ErrNewer) {
			return state, false, fmt.Errorf("%s: %w", key, err)
		}
		if err == nil && state.Head().Chain == c.id && state.Head().Number == n {
			return state, true, nil
		}
	}
	return state, false, nil
}

// advance applies the manifests after head until one is missing or is a fence. It asks for more at once the
// more it finds, so a poll costs one request and a long catch-up few round trips.
func (s Source) advance(ctx context.Context, head shadowindex.Head, upTo uint64, apply func([]byte) error) (fenced bool, _ error) {
	type result struct {
		key string
		raw []byte
		err error
	}
	for at := head.Number; at < upTo; {
		results := make([]result, min(max(1, at-head.Number), maxParallelGets, upTo-at))
		var gets sync.WaitGroup
		for i := range results {
			r := &results[i]
			at++
			r.key = shadowindex.ManifestKey(s.Number, head.Chain, at)
			gets.Go(func() { r.raw, r.err = remote.Get(ctx, s.Store, r.key) })
		}
		gets.Wait()
		for _, r := range results {
			if errors.Is(r.err, remote.ErrNotFound) {
				return false, nil
			}
			if r.err != nil {
				return false, r.err
			}
			if err := apply(r.raw); errors.Is(err, shadowindex.ErrFence) {
				return true, nil
			} else if err != nil {
				return false, fmt.Errorf("%s: %w", r.key, err)
			}
		}
	}
	return false, nil
}
