package broker

import (
	"context"
	"errors"
	"fmt"

	"shadowlog/broker/access"
	"shadowlog/broker/admin"
	"shadowlog/broker/cluster"
	"shadowlog/broker/controller"
	"shadowlog/broker/origins"
	"shadowlog/broker/topicconfig"
	"shadowlog/internal/vfs"
	"shadowlog/internal/wake"
	"shadowlog/remote"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

// openURL opens a bucket that a user has named. Nothing is sent to it yet.
func (n *Node) openURL(ctx context.Context, url string) (remote.Store, error) {
	at, err := remote.Parse(url)
	if err != nil {
		return nil, fmt.Errorf("cannot use the bucket URL: %w", err)
	}
	return n.config.OpenStore(ctx, n.disk, at)
}

// openOrigins loads the index of --follow. Only a node that has run before starts while that bucket is down.
func (n *Node) openOrigins(ctx context.Context) error {
	opts := origins.Options{Open: n.openURL, Interval: n.config.FollowInterval, Filter: n.config.FollowTopics, Logger: n.config.Logger}
	if n.config.Hydrate {
		opts.Copies = &origins.Copies{
			Store: n.bucket, Network: n.network, Health: func() *cluster.Health { return n.directory.Gossip.Health() },
			SweepEvery: n.config.Upkeep.PurgeAfter, Logger: n.config.Logger,
		}
	}
	set := origins.New(opts)
	n.directory.Origins = set
	if n.onClose(set.Close); n.origin.Metered == nil {
		return nil
	}
	origin, mustKnow, err := n.lookAtOrigin(ctx)
	own, ranBefore := n.identity.incarnation, n.identity.claimed
	switch {
	case err != nil && mustKnow:
		return n.origin.advise(err)
	case err != nil || !ranBefore:
	case origin.Claim == own.Claim:
		return errors.New("--follow names this cluster's own bucket: a read replica needs a data directory and a --bucket of its own")
	case origin.Cluster == own.Cluster:
		return errors.New("this data directory is of the origin's cluster: to come back as a read replica, give an empty --data-dir and a --bucket of its own")
	case n.isPromotedBy(origin.Incarnation):
		return n.acceptPromotion(origin.Incarnation)
	}
	_ = n.disk.Remove(n.path(closedName)) // if it stays, the next start only waits for the bucket
	err = errors.Join(err, set.FollowWhole(ctx, n.info.Origin, n.origin.Store, err == nil))
	if err != nil && (!ranBefore || misconfigured(err)) {
		return n.origin.advise(err)
	}
	return nil
}

// lookAtOrigin waits out an outage if the node has closed for a promotion. Were it promoted, whatever it took from
// clients meanwhile would be lost.
func (n *Node) lookAtOrigin(ctx context.Context) (origin tiering.Source, mustKnow bool, _ error) {
	_, err := vfs.ReadFile(n.disk, n.path(closedName))
	mustKnow, timeout := err == nil, firstContactTimeout
	if n.identity.claimed && !mustKnow {
		timeout = laterContactTimeout
	}
	for complaints := quietAtFirst(); ; {
		if origin, err = n.origin.newest(ctx, timeout); err == nil || !mustKnow || misconfigured(err) || !wake.Sleep(ctx, joinRetry) {
			return origin, mustKnow, err
		}
		if complaints.Allow() {
			n.config.Logger.Warn("waiting for the origin's bucket, which says whether this node has been promoted", "error", err)
		}
	}
}

// operations are what the admin API asks of a node.
type operations struct{ *Node }

// source checks a request that names a topic of another bucket, and returns that bucket's URL in its usual form.
func (o operations) source(req admin.TopicSource) (url string, _ error) {
	at, err := remote.Parse(req.From)
	if err != nil {
		return "", admin.Invalid(fmt.Errorf("cannot use the bucket URL: %w", err))
	}
	if err := topicconfig.CheckNewName(req.Name()); err != nil {
		return "", admin.Invalid(err)
	}
	return at.String(), nil
}

// mayRead keeps an open cluster, whose admin API anyone can use, from giving a guarded bucket's records away.
func (o operations) mayRead(guarded bool) error {
	if guarded && !o.directory.Topics().Enforced() && !o.guard.Superusers()[access.Anonymous] {
		return admin.Conflict(errors.New("that bucket has access control, and this cluster has none: start it with --auth, or with --superusers ANONYMOUS to let anyone read"))
	}
	return nil
}

func errTaken(name string) error {
	return admin.Conflict(fmt.Errorf("this cluster already has a topic named %q: choose another name with --as", name))
}

func (o operations) Follow(ctx context.Context, req admin.TopicSource) error {
	url, err := o.source(req)
	if err != nil {
		return err
	}
	d, from, name := &o.directory, shadowindex.Follow{URL: url, Topic: req.Topic}, req.Name()
	t, guarded, err := d.Origins.Look(ctx, from)
	if err != nil {
		return admin.Invalid(fmt.Errorf("cannot follow %s: %w", url, err))
	}
	if err := o.mayRead(guarded); err != nil {
		return err
	}
	if topics := d.Topics(); d.Controller.View().Follows[name] != from {
		if topics.ByName[name] != nil {
			return errTaken(name)
		}
		if other := topics.ByID[t.ID]; other != nil {
			return admin.Conflict(fmt.Errorf("this cluster already serves that topic, as %q: for a second copy use 'shadowlog topic restore'", other.Name))
		}
	}
	if err = d.Controller.Follow(ctx, name, &from); errors.Is(err, controller.ErrTopicExists) || errors.Is(err, controller.ErrTooManyFollows) {
		return admin.Conflict(err)
	} else if err != nil {
		return err
	}
	// The topic is followed whether or not this node gets to see it in time.
	_ = d.Origins.Changed().Until(ctx, func() bool { return d.Topics().ByName[name] != nil })
	return nil
}

func (o operations) Unfollow(ctx context.Context, name string) error {
	c := o.directory.Controller
	if err := c.Sync(ctx); err != nil {
		return err
	}
	if _, found := c.View().Follows[name]; !found {
		return admin.NotFound(fmt.Errorf("no topic is followed singly as %.300q: 'shadowlog replica status' lists those that are", name))
	}
	return c.Follow(ctx, name, nil)
}
