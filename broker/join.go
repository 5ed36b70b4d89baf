package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"shadowlog/archiver"
	"shadowlog/broker/rpc"
	"shadowlog/internal/wake"
	"shadowlog/remote"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

const (
	greetTimeout = time.Second
	joinRetry    = 100 * time.Millisecond
	// A node that waits for others says so this often.
	complainEvery = 5 * time.Second
)

// seed is what an address of --seeds answered.
type seed struct {
	address string
	rpc.Hello
	err error
}

func (s seed) inCluster() bool { return s.err == nil && s.Claim != shadowindex.ID{} }

// greetSeeds returns the seeds in order. Greeting also teaches the addresses of this cluster's nodes.
func (n *Node) greetSeeds(ctx context.Context) []seed {
	ctx, cancel := context.WithTimeout(ctx, greetTimeout)
	defer cancel()
	seeds := make([]seed, len(n.config.Seeds))
	var greetings sync.WaitGroup
	for i, address := range n.config.Seeds {
		greetings.Go(func() {
			hello, err := n.network.Greet(ctx, address)
			if p := n.promotion.Promotion; err == nil && p != nil && hello.Claim == p.Replica {
				err = errStillReplica
			}
			seeds[i] = seed{address, hello, err}
		})
	}
	greetings.Wait()
	return seeds
}

// findCluster gives the node its cluster: the one it has, the one at its seeds, or a new one. It reports whether
// the bucket answered.
func (n *Node) findCluster(ctx context.Context, hasIdentity bool) (reached bool, err error) {
	switch {
	case hasIdentity && n.identity.claimed:
		if err := n.checkSeeds(n.greetSeeds(ctx)); err != nil {
			return false, err
		}
		return n.recheckBucket(ctx)
	case hasIdentity && n.identity.bucket == n.bucket.at.String():
		return true, n.claimBucket(ctx) // a start was cut short
	}
	member, err := n.awaitSeeds(ctx)
	if err != nil {
		return false, err
	}
	if n.identity.bucket = n.bucket.at.String(); member != nil {
		return true, n.shareBucket(ctx, *member)
	}
	if n.identity.incarnation, err = n.nextIncarnation(ctx); err != nil {
		return false, err
	}
	// Saved before it is claimed, so that after a crash the node knows the record for its own.
	if err := n.saveIdentity(); err != nil {
		return false, err
	}
	return true, n.claimBucket(ctx)
}

// checkSeeds refuses what no waiting will mend.
func (n *Node) checkSeeds(seeds []seed) error {
	self, own := n.network.Self(), n.identity.incarnation.Claim
	others := slices.DeleteFunc(slices.Clone(seeds), func(s seed) bool { return s.Run == self.Run })
	foundOwn := slices.ContainsFunc(others, func(s seed) bool { return s.inCluster() && s.Claim == own })
	for i, s := range seeds {
		switch {
		case errors.Is(s.err, rpc.ErrLevels):
			return fmt.Errorf("cannot talk to the seed %s (%w): upgrade one release at a time", s.address, s.err)
		case s.err != nil:
		case slices.ContainsFunc(seeds[:i], func(earlier seed) bool { return earlier.err == nil && earlier.Run == s.Run }):
			return fmt.Errorf("--seeds names the node at %s twice: keep one of its addresses", s.address)
		case s.Run == self.Run:
		case n.identity.claimed && s.inCluster() && !foundOwn:
			return fmt.Errorf("data directory %s is of another cluster than the seed %s, or from before a restore: correct --seeds, or join with an empty --data-dir",
				n.config.DataDir, s.address)
		case s.Node == self.Node && !n.identity.claimed:
			return fmt.Errorf("node ID %d is in use by the node at %s: choose another --node-id", s.Node, s.address)
		}
	}
	return nil
}

// awaitSeeds returns a seed that is in a cluster, or nil if this node is to found one. Only the first seed founds,
// and only once all have answered, so that a node that has lost its disk cannot start a second cluster.
func (n *Node) awaitSeeds(ctx context.Context) (*seed, error) {
	for complaints := quietAtFirst(); ; {
		seeds := n.greetSeeds(ctx)
		if err := n.checkSeeds(seeds); err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(seeds, seed.inCluster); i >= 0 {
			return &seeds[i], nil
		}
		silent := slices.IndexFunc(seeds, func(s seed) bool { return s.err != nil })
		switch {
		case n.promotion.Promotion == nil && (len(seeds) == 0 || silent < 0 && seeds[0].Run == n.network.Self().Run):
			return nil, nil
		case !complaints.Allow():
		case n.promotion.Promotion != nil:
			n.config.Logger.Warn("waiting for the node that made the promotion; if it is lost for good, use --restore")
		case silent >= 0:
			n.config.Logger.Warn("waiting for a seed: a new cluster needs all of them, and joining needs one that is a member", "seed", seeds[silent].address, "error", seeds[silent].err)
		default:
			n.config.Logger.Warn("waiting for the first seed to found the cluster", "seed", seeds[0].address)
		}
		if !wake.Sleep(ctx, joinRetry) {
			return nil, context.Cause(ctx)
		}
	}
}

// quietAtFirst paces the messages about a wait, and allows none for a short one.
func quietAtFirst() *rate.Limiter {
	limiter := rate.NewLimiter(rate.Every(complainEvery), 1)
	limiter.AllowN(time.Now().Add(time.Second-complainEvery), 1)
	return limiter
}

// shareBucket makes sure that this node's bucket is that of the cluster that it joins.
func (n *Node) shareBucket(ctx context.Context, member seed) error {
	b := n.bucket
	source, err := b.newest(ctx, firstContactTimeout)
	empty := errors.Is(err, tiering.ErrNoCluster) || errors.Is(err, remote.ErrNoBucket) && b.at.Scheme == remote.SchemeFile
	if empty || err == nil && source.Claim != member.Claim {
		return fmt.Errorf("the cluster at %s does not write to this node's bucket, %s: give --bucket the URL that the other nodes use", member.address, b.at)
	}
	if err == nil {
		err = archiver.Sign(ctx, b, source.Number, n.identity.disk)
	}
	if err != nil {
		return b.advise(err)
	}
	n.identity.incarnation, n.joining = source.Incarnation, true
	return nil
}
