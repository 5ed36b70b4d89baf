// Package origins follows other clusters' buckets for a node: the one of --follow, and those that the catalog names
// for single topics. It also keeps the copies that hydration makes of their objects.
//
// It gets and lists an origin's bucket, and does nothing else to it. A Set owns each follower's goroutine, and
// those that make and drop copies, until Close.
package origins

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"shadowlog/broker/cluster"
	"shadowlog/internal/wake"
	"shadowlog/remote"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

// A follower that has fallen behind the origin's collector needs a checkpoint, which only a listing finds.
const pollsPerListing = 60

// Options configure a Set.
type Options struct {
	// Open connects to the bucket at a URL.
	Open     func(ctx context.Context, url string) (remote.Store, error)
	Interval time.Duration
	// Filter picks topics from the origin that is followed whole.
	Filter shadowindex.Filter
	// Copies is nil unless hydration is on.
	Copies *Copies
	Logger *slog.Logger
}

// Catalog is the cluster's own.
type Catalog interface {
	View() *cluster.View
	Changed() *wake.Signal
}

// Origin is one bucket that is followed.
type Origin struct {
	*tiering.Follower
	URL  string
	stop context.CancelFunc
}

// Known reports whether its catalog has been read.
func (o *Origin) Known() bool { return o.Source().Number > 0 }

// Label stands for the URL in metrics.
func (o *Origin) Label() string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(o.URL))) }

// Set is a node's origins.
type Set struct {
	// Use counts the requests to all of them.
	Use remote.Use

	opts    Options
	whole   *Origin
	changes atomic.Uint64
	changed wake.Signal
	// byURL is replaced and never changed.
	byURL   atomic.Pointer[map[string]*Origin]
	catalog Catalog

	mu      sync.Mutex
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// New returns a set that follows nothing yet. It must be closed.
func New(opts Options) *Set {
	s := &Set{opts: opts}
	s.byURL.Store(&map[string]*Origin{})
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s
}

// Close stops every follower.
func (s *Set) Close() error {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.running.Wait()
	return nil
}

func (s *Set) newOrigin(url string, store remote.Store) *Origin {
	o := &Origin{URL: url}
	metered := s.Use.Meter(store)
	o.Follower = tiering.NewFollower(metered, s.opts.Interval, s.opts.Logger.With("origin", url))
	o.ListEvery, o.Changed = min(o.ListEvery, pollsPerListing*s.opts.Interval), s.noteChange
	if s.opts.Copies != nil {
		o.Copies = func(cluster shadowindex.ID) tiering.Copies { return hydrated{s.opts.Copies, url, cluster, metered} }
	}
	return o
}

func (s *Set) noteChange() {
	s.changes.Add(1)
	s.changed.Fire()
}

func (s *Set) run(o *Origin) {
	var ctx context.Context
	ctx, o.stop = context.WithCancel(s.ctx)
	s.running.Go(func() { o.Run(ctx) })
}

// FollowWhole must come before Watch. It goes on whether or not the first poll, whose error it returns, works.
func (s *Set) FollowWhole(ctx context.Context, url string, store remote.Store, poll bool) (err error) {
	if s.whole = s.newOrigin(url, store); poll {
		err = s.whole.Poll(ctx)
	}
	s.byURL.Store(&map[string]*Origin{url: s.whole})
	s.run(s.whole)
	return err
}

// Watch follows the buckets that a catalog names, from now on.
func (s *Set) Watch(catalog Catalog) {
	s.catalog = catalog
	s.running.Go(func() {
		var seen *cluster.View
		_ = catalog.Changed().Until(s.ctx, func() bool {
			if view := catalog.View(); view != seen {
				seen = view
				s.match()
			}
			return false
		})
	})
	if s.opts.Copies != nil {
		s.opts.Copies.serve(s)
		s.running.Go(func() { s.opts.Copies.tend(s.ctx, s) })
	}
}

func (s *Set) match() {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, next := *s.byURL.Load(), map[string]*Origin{}
	if s.whole != nil {
		next[s.whole.URL] = s.whole
	}
	for _, from := range s.catalog.View().Follows {
		if next[from.URL] == nil {
			next[from.URL] = old[from.URL]
		}
		if next[from.URL] == nil && s.ctx.Err() == nil {
			o := s.newOrigin(from.URL, &remote.Lazy{Open: func(ctx context.Context) (remote.Store, error) { return s.opts.Open(ctx, from.URL) }})
			s.run(o)
			next[from.URL] = o
		}
	}
	if maps.Equal(old, next) || s.ctx.Err() != nil {
		return
	}
	s.byURL.Store(&next)
	s.noteChange()
	for url, o := range old {
		if next[url] == nil {
			o.stop()
			o.Bells.RingAll()
		}
	}
}

// Whole is the origin of --follow, or nil.
func (s *Set) Whole() *Origin { return s.whole }

// At returns nil unless the bucket is followed.
func (s *Set) At(url string) *Origin { return (*s.byURL.Load())[url] }

// All lists the origins by URL.
func (s *Set) All() (all []*Origin) {
	byURL := *s.byURL.Load()
	for _, url := range slices.Sorted(maps.Keys(byURL)) {
		all = append(all, byURL[url])
	}
	return all
}

// Changes rises when the topics of any origin may have changed.
func (s *Set) Changes() uint64 { return s.changes.Load() }

// Changed fires as Changes rises.
func (s *Set) Changed() *wake.Signal { return &s.changed }

// Refresh returns once every origin that the catalog names now has been looked at afresh.
func (s *Set) Refresh(ctx context.Context) error {
	s.match()
	var looks errgroup.Group
	for _, o := range s.All() {
		looks.Go(func() error { return o.Refresh(ctx) })
	}
	return looks.Wait()
}

// Followed is a topic of an origin.
type Followed struct {
	// Topic has the name that it has here, and Original the origin's.
	Topic    *shadowindex.Topic
	Original string
	Origin   *Origin
	// Access is from the same catalog as the topic.
	Access *shadowindex.Access
}

// Topics calls add for each followed topic. Those followed singly come first. It returns the rules of the origin that is
// followed whole.
func (s *Set) Topics(follows map[string]shadowindex.Follow, add func(Followed)) (whole shadowindex.Access) {
	byName := map[*Origin]map[string]Followed{}
	for _, o := range s.All() {
		catalog := o.Catalog()
		if byName[o] = map[string]Followed{}; o == s.whole {
			whole = catalog.Access
		}
		for _, t := range catalog.Topics {
			// A read replica has its own groups and transactions.
			if !shadowindex.IsInternal(t.ID) {
				byName[o][t.Name] = Followed{t, t.Name, o, &catalog.Access}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(follows)) {
		if f, found := byName[s.At(follows[name].URL)][follows[name].Topic]; found {
			f.Topic = new(*f.Topic)
			f.Topic.Name = name
			add(f)
		}
	}
	for name, f := range byName[s.whole] {
		if _, taken := follows[name]; !taken && s.opts.Filter.Picks(name) {
			add(f)
		}
	}
	return whole
}

// Look returns a topic as the bucket at a URL has it now, and whether ACLs guard it there.
func (s *Set) Look(ctx context.Context, from shadowindex.Follow) (_ *shadowindex.Topic, guarded bool, _ error) {
	store, err := s.opts.Open(ctx, from.URL)
	if err != nil {
		return nil, false, err
	}
	source, err := tiering.Newest(ctx, s.Use.Meter(store))
	if err != nil {
		return nil, false, err
	}
	catalog, err := source.Catalog(ctx, tiering.ToEnd)
	if err != nil {
		return nil, false, err
	}
	if t := catalog.Named(from.Topic); t != nil && !shadowindex.IsInternal(t.ID) {
		return t, catalog.Access.Enforced, nil
	}
	return nil, false, fmt.Errorf("the bucket has no topic %.300q: 'shadowlog bucket inspect' lists them", from.Topic)
}
