package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker/directory"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

const (
	// topicIDsSince is the version from which Produce and Fetch name topics by ID.
	topicIDsSince = 13
	// A read replica waits this long for a fresh look at the origin's bucket.
	refreshTimeout = 5 * time.Second
)

// topicRef is a topic as a request names it.
type topicRef struct {
	topic   *directory.Topic // nil if there is none
	unknown *kerr.Error
}

func byName(topics *directory.Topics, name string) topicRef {
	return topicRef{topics.ByName[name], kerr.UnknownTopicOrPartition}
}

func byID(topics *directory.Topics, id shadowindex.ID) topicRef {
	return topicRef{topics.ByID[id], kerr.UnknownTopicID}
}

func byNameOrID(topics *directory.Topics, version int16, name string, id shadowindex.ID) topicRef {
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
	refreshed  bool
	refreshErr error
}

// view returns a partition, if the client's leader epoch is current or -1. A read replica may be behind a client
// that has read from the origin, so when behind says so, it first looks at the origin's bucket afresh.
func (v *viewer) view(ctx context.Context, place directory.Place, epoch int32, behind func(*tiering.Partition) bool) (tiering.Partition, error) {
	p, served := v.Directory.Partition(place)
	if place.Topic.Followed && served && (epoch > p.Epoch || behind != nil && behind(&p)) {
		if err := v.refresh(ctx); err != nil {
			return p, refuse(kerr.KafkaStorageError, fmt.Sprint("cannot read the origin's bucket: ", err))
		}
		p, served = v.Directory.Partition(place)
	}
	switch {
	case !served:
		return p, kerr.NotLeaderForPartition
	case epoch > p.Epoch:
		return p, kerr.UnknownLeaderEpoch
	case epoch != -1 && epoch < p.Epoch:
		return p, kerr.FencedLeaderEpoch
	}
	return p, nil
}

func (v *viewer) refresh(ctx context.Context) error {
	if !v.refreshed {
		ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
		defer cancel()
		v.refreshed, v.refreshErr = true, v.Directory.Follower.Refresh(ctx)
	}
	return v.refreshErr
}
