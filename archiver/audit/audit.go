// Package audit inspects, verifies and dumps what a cluster has put in a bucket. It only gets and lists, needs no
// running node, and may run while the cluster writes.
//
// A live cluster deletes the objects that it has merged away, so a failed read proves nothing until an index that
// was loaded after it still refers to the object. Verify's goroutines end before it returns.
package audit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"shadowlog/remote"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

const (
	// Requests in flight at once.
	parallelism = 8
	// maxLooks is how often the index is loaded for one question, while the cluster keeps changing the answer.
	maxLooks = 5
)

// index is the newest incarnation's chains, each as far as it can be read. It is never changed.
type index struct {
	source  tiering.Source
	catalog *shadowindex.Catalog
	shards  map[shadowindex.ChainID]*shadowindex.Shard
	// broken says why a chain cannot be read to its end.
	broken map[shadowindex.ChainID]error
}

// load returns an index whose chains agree, or the last of several that do not.
func load(ctx context.Context, store remote.Store) (x *index, err error) {
	for range maxLooks {
		if x, err = loadOnce(ctx, store); err != nil || len(x.broken) == 0 && x.placesAll() {
			break
		}
	}
	return x, err
}

func loadOnce(ctx context.Context, store remote.Store) (*index, error) {
	source, err := tiering.Newest(ctx, store)
	if err != nil {
		return nil, err
	}
	x := &index{source: source, shards: map[shadowindex.ChainID]*shadowindex.Shard{}, broken: map[shadowindex.ChainID]error{}}
	if x.catalog, err = source.Catalog(ctx, tiering.ToEnd); err == nil {
		err = x.checkCatalogEnd(ctx)
	}
	if err != nil {
		if x.broken[shadowindex.CatalogChain] = err; x.catalog == nil || kindOf(err) == Unreadable {
			return nil, fmt.Errorf("the list of topics: %w", err)
		}
	}
	var mu sync.Mutex
	loads, ctx := errgroup.WithContext(ctx)
	loads.SetLimit(parallelism)
	for id := range x.catalog.Shards {
		loads.Go(func() error {
			shard, err := source.LastShard(ctx, id)
			if err != nil && kindOf(err) == Unreadable {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			if x.shards[id] = shard; err != nil {
				x.broken[id] = err
			}
			return nil
		})
	}
	return x, loads.Wait()
}

// checkCatalogEnd tells a missing manifest from the end of the chain.
func (x *index) checkCatalogEnd(ctx context.Context) error {
	incarnation, head := x.source.Number, x.catalog.Head()
	prefix, next := shadowindex.ManifestPrefix(incarnation, head.Chain), shadowindex.ManifestKey(incarnation, head.Chain, head.Number+1)
	later, err := remote.List(ctx, x.source.Store, prefix, next)
	if err != nil || len(shadowindex.KeyNumbers(prefix, later)) == 0 {
		return err
	}
	// The cluster may have written it just now.
	if _, err = remote.Get(ctx, x.source.Store, next); errors.Is(err, remote.ErrNotFound) {
		return fmt.Errorf("manifest %s is missing: %w", next, remote.ErrNotFound)
	}
	return err
}

func (x *index) placesAll() bool {
	for id := range x.catalog.Placements() {
		if p, _ := x.find(id); p == nil {
			return false
		}
	}
	return true
}

// find returns a partition and the shard that has published it, or nil if the chains that were read do not have it.
func (x *index) find(id shadowindex.PartitionID) (*shadowindex.Partition, shadowindex.ChainID) {
	p, shard, assumed := x.catalog.Locate(x.shards, id)
	if assumed && x.broken[shard] != nil {
		return nil, shard
	}
	return p, shard
}

// whyNot says why find returned nil.
func (x *index) whyNot(id shadowindex.PartitionID) error {
	place, _ := x.catalog.Placement(id)
	for _, chain := range []shadowindex.ChainID{place.Shard, place.From, shadowindex.CatalogChain} {
		if err := x.broken[chain]; err != nil {
			return fmt.Errorf("its index cannot be read: %w", err)
		}
	}
	return errors.New("it moved between shards while their indexes were read: try again")
}

// topics returns the topic with this name or, for no name, all of them in order.
func (x *index) topics(name string) ([]*shadowindex.Topic, error) {
	all := slices.SortedFunc(maps.Values(x.catalog.Topics), func(a, b *shadowindex.Topic) int { return strings.Compare(a.Name, b.Name) })
	if name == "" {
		return all, nil
	}
	if i := slices.IndexFunc(all, func(t *shadowindex.Topic) bool { return t.Name == name }); i >= 0 {
		return all[i : i+1], nil
	}
	if err := x.broken[shadowindex.CatalogChain]; err != nil {
		return nil, fmt.Errorf("the list of topics: %w", err)
	}
	return nil, fmt.Errorf("%w %.300q", ErrNoTopic, name)
}

// ErrNoTopic means that the catalog has no topic of the name.
var ErrNoTopic = errors.New("the bucket has no topic")

func (x *index) chainProblems() (problems []Problem) {
	for _, chain := range slices.Sorted(maps.Keys(x.broken)) {
		problems = append(problems, Problem{Kind: kindOf(x.broken[chain]), Object: chain.String(), Detail: x.broken[chain].Error()})
	}
	return problems
}
