// Package directory finds the shard or the follower behind each topic that a node serves.
// It starts no goroutine, and a lookup takes no lock that all shards share.
package directory

import (
	"context"
	"sync/atomic"

	"shadowlog/broker/controller"
	"shadowlog/broker/shard"
	"shadowlog/broker/topicconfig"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

// Topic is one of the cluster's own topics, or one that it follows.
type Topic struct {
	*shadowindex.Topic
	Limits   topicconfig.Limits
	Followed bool
}

// Topics is every topic at one instant. It is never changed.
type Topics struct {
	ByName map[string]*Topic
	ByID   map[shadowindex.ID]*Topic

	ownVersion, followedVersion uint64
}

// Directory is a node's controller, shards and follower.
type Directory struct {
	Controller *controller.Controller
	// Shards holds shard N at index N-1.
	Shards []*shard.Shard
	// Follower is nil unless the node is a read replica.
	Follower *tiering.Follower

	topics atomic.Pointer[Topics]
}

// Topics returns the current topics. One of the cluster's own hides a followed one of the same name.
func (d *Directory) Topics() *Topics {
	own, followed := d.Controller.Contents(), shadowindex.Contents{}
	if d.Follower != nil {
		followed = d.Follower.Catalog()
	}
	if t := d.topics.Load(); t != nil && t.ownVersion == own.Version && t.followedVersion == followed.Version {
		return t
	}
	t := &Topics{map[string]*Topic{}, map[shadowindex.ID]*Topic{}, own.Version, followed.Version}
	t.add(own, false)
	t.add(followed, true)
	d.topics.Store(t)
	return t
}

func (t *Topics) add(catalog shadowindex.Contents, followed bool) {
	for _, entry := range catalog.Topics {
		if t.ByName[entry.Name] == nil && t.ByID[entry.ID] == nil {
			topic := &Topic{entry, topicconfig.Parse(entry.Configs), followed}
			t.ByName[entry.Name], t.ByID[entry.ID] = topic, topic
		}
	}
}

// Place is a partition that exists.
type Place struct {
	Topic *Topic
	ID    shadowindex.PartitionID
	shard shadowindex.ChainID
}

// Place reports false if the topic is nil, or has no such partition.
func (t *Topic) Place(number int32) (Place, bool) {
	if t == nil || number < 0 || int(number) >= len(t.Partitions) {
		return Place{}, false
	}
	return Place{t, shadowindex.PartitionID{Topic: t.ID, Number: number}, t.Partitions[number].Shard}, true
}

// Shard returns the shard of a partition that is not followed.
func (d *Directory) Shard(p Place) *shard.Shard { return d.Shards[p.shard-1] }

// Partition returns a partition's records. It reports false if the node cannot serve them now.
func (d *Directory) Partition(p Place) (tiering.Partition, bool) {
	if p.Topic.Followed {
		return d.Follower.Partition(p.shard, p.ID)
	}
	return d.Shard(p).Partition(p.ID)
}

// Bells returns the bells that ring when the partition changes.
func (d *Directory) Bells(p Place) *wake.Bells[shadowindex.PartitionID] {
	if p.Topic.Followed {
		return &d.Follower.Bells
	}
	return d.Shard(p).Bells()
}

// AwaitServing blocks until each partition of one of the cluster's own topics is served, or the topic is gone.
func (d *Directory) AwaitServing(ctx context.Context, t *Topic) error {
	for number := range t.Partitions {
		p, _ := t.Place(int32(number))
		// A topic that is deleted before its shard has opened it changes nothing there, so that wait ends with ctx.
		err := d.Shard(p).Changed().Until(ctx, func() bool {
			_, served := d.Partition(p)
			return served || d.Controller.Contents().Topics[t.ID] == nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Serving reports whether the controller and every shard take requests.
func (d *Directory) Serving() bool {
	for _, s := range d.Shards {
		if !s.Serving() {
			return false
		}
	}
	return d.Controller.Serving()
}
