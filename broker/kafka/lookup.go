package kafka

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/cluster"
	"shadowlog/broker/directory"
	"shadowlog/broker/origins"
	"shadowlog/broker/shard"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

const (
	// topicIDsSince is the version from which Produce and Fetch name topics by ID.
	topicIDsSince = 13
	// A node waits this long for a fresh look at the origin's bucket, or to hear that it still leads.
	refreshTimeout = 5 * time.Second
)

// topicRef is a topic as a request names it.
type topicRef struct {
	topic   *directory.Topic // nil if there is none for this client
	unknown error
}

// byName refuses a topic that the client has no right to, whether or not it exists.
func byName(topics *scope, name string) topicRef {
	if err := topics.check(name); err != nil {
		return topicRef{nil, err}
	}
	return topicRef{topics.ByName[name], kerr.UnknownTopicOrPartition}
}

func byID(topics *scope, id shadowindex.ID) topicRef {
	if t := topics.ByID[id]; t != nil {
		return byName(topics, t.Name)
	}
	return topicRef{nil, cmp.Or[error](topics.denial, kerr.UnknownTopicID)}
}

func byNameOrID(topics *scope, version int16, name string, id shadowindex.ID) topicRef {
	if version >= topicIDsSince {
		return byID(topics, id)
	}
	return byName(topics, name)
}

func (t topicRef) place(partition int32) (directory.Place, error) {
	place, ok := t.topic.Place(partition)
	switch {
	case t.topic == nil:
		return place, t.unknown
	case !ok:
		return place, kerr.UnknownTopicOrPartition
	}
	return place, nil
}

// viewer looks at partitions for one request.
type viewer struct {
	*Server
	// refreshed holds how bringing each up to date went.
	refreshed map[holder]error
}

// holder is a shard, or an origin's bucket.
type holder struct {
	shard  *shard.Shard
	origin *origins.Origin
}

// always is for an answer that must never be out of date on the origin.
func always(place directory.Place) func(*tiering.Partition) bool {
	return func(*tiering.Partition) bool { return !place.Topic.Followed() }
}

// view returns a partition, if the client's leader epoch is current or -1. A read replica, or a leader that has
// been deposed and does not know it, may be behind the client. So when behind says so, it first makes sure.
func (v *viewer) view(ctx context.Context, place directory.Place, epoch int32, behind func(*tiering.Partition) bool) (p tiering.Partition, err error) {
	err = v.viewInto(ctx, &p, place, epoch, behind)
	return p, err
}

// viewInto is view for a caller that has a place for it, and so needs no allocation.
func (v *viewer) viewInto(ctx context.Context, p *tiering.Partition, place directory.Place, epoch int32, behind func(*tiering.Partition) bool) error {
	var served bool
	if *p, served = v.Directory.Partition(place); served && (place.Topic.Followed() && epoch > p.Epoch || behind(p)) {
		if err := v.refresh(ctx, place); err != nil {
			return err
		}
		*p, served = v.Directory.Partition(place)
	}
	if !served {
		return kerr.NotLeaderForPartition
	}
	return checkEpoch(p, epoch)
}

func checkEpoch(p *tiering.Partition, epoch int32) error {
	switch {
	case epoch > p.Epoch:
		return kerr.UnknownLeaderEpoch
	case epoch != -1 && epoch < p.Epoch:
		return kerr.FencedLeaderEpoch
	}
	return nil
}

func (v *viewer) refresh(ctx context.Context, place directory.Place) error {
	replica := v.Directory.Replica(place)
	err, tried := v.refreshed[holder{replica, place.Topic.Origin}]
	if tried {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	if place.Topic.Followed() {
		if err = place.Topic.Origin.Refresh(ctx); err != nil {
			err = refuse(kerr.KafkaStorageError, fmt.Sprint("cannot read the origin's bucket: ", err))
		}
	} else if replica == nil || replica.Confirm(ctx) != nil {
		err = kerr.NotLeaderForPartition
	}
	if v.refreshed == nil {
		v.refreshed = map[holder]error{}
	}
	v.refreshed[holder{replica, place.Topic.Origin}] = err
	return err
}

// A request waits at most this long for a partition that is between leaders.
const routeWait = time.Second

// redirects tells clients the new leaders of partitions, which saves them a Metadata request (KIP-951).
type redirects struct {
	listener string
	nodes    *directory.Map
	brokers  []kmsg.MetadataResponseBroker
}

func isMisdirected(err error) bool {
	code := codeOf(err)
	return code == kerr.NotLeaderForPartition.Code || code == kerr.FencedLeaderEpoch.Code
}

// leader returns -1 and -1 if there is none to tell of.
func (r *redirects) leader(d *directory.Directory, id shadowindex.PartitionID) (node, epoch int32) {
	place, exists := d.Topics().ByID[id.Topic].Place(id.Number)
	if !exists {
		return -1, -1
	}
	if r.nodes == nil {
		r.nodes = d.MapFor(r.listener)
	}
	route := r.nodes.Route(place)
	if route.Leader == cluster.NoLeader {
		return -1, -1
	}
	if !slices.ContainsFunc(r.brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == route.Leader }) {
		if b, listens := brokerOf(r.nodes, route.Leader); listens {
			r.brokers = append(r.brokers, b)
		}
	}
	return route.Leader, route.Epoch
}
