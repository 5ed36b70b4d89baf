// Package directory finds the node, and the shard or the follower, behind each partition.
// It starts no goroutine, and a lookup takes no lock that all shards share.
package directory

import (
	"math"
	"sync/atomic"

	"shadowlog/broker/controller"
	"shadowlog/broker/gossip"
	"shadowlog/broker/host"
	"shadowlog/broker/origins"
	"shadowlog/broker/shard"
	"shadowlog/broker/topicconfig"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

// Topic is one of the cluster's own topics, or one that it follows.
type Topic struct {
	*shadowindex.Topic
	Limits topicconfig.Limits
	// Origin is nil for one of the cluster's own.
	Origin *origins.Origin
	// Inline is the transform that its records must pass, or nil.
	Inline *shadowindex.Transform

	// original is its name at the origin, whose rules are in guard if it has access control.
	original string
	guard    *shadowindex.Access
	// version is that of the state which Inline is from.
	version uint64
}

// Followed reports whether the topic is another cluster's.
func (t *Topic) Followed() bool { return t.Origin != nil }

// IsScreened reports whether its records must pass a transform or a schema check.
func (t *Topic) IsScreened() bool { return t.Inline != nil || t.Limits.ChecksSchemas() }

// Topics is every topic at one instant, and who may use what. It is never changed.
type Topics struct {
	ByName map[string]*Topic
	ByID   map[shadowindex.ID]*Topic
	// Own is the cluster's rules, and Inherited those of the origin that it follows whole.
	Own, Inherited shadowindex.Access
	Transforms     shadowindex.Transforms

	// awaitsWhole and awaited are for origins whose catalogs have yet to be read: that of --follow, and single topics' names.
	awaitsWhole bool
	awaited     map[string]bool

	followsGuarded              bool
	whole                       *origins.Origin
	ownVersion, followedVersion uint64
}

// Directory is a node's controller, shards and origins.
type Directory struct {
	NodeID int32
	// Incarnation and Bucket, a URL, are the cluster's own.
	Incarnation shadowindex.Incarnation
	Bucket      string
	Controller  *controller.Controller
	Gossip      *gossip.Table
	Host        *host.Host
	Origins     *origins.Set

	topics atomic.Pointer[Topics]
}

// Topics returns the current topics. One of the cluster's own hides a followed one of the same name.
func (d *Directory) Topics() *Topics {
	own, changes := d.Controller.View(), d.Origins.Changes()
	if t := d.topics.Load(); t != nil && t.ownVersion == own.Version && t.followedVersion == changes {
		return t
	}
	t := &Topics{
		ByName: map[string]*Topic{}, ByID: map[shadowindex.ID]*Topic{}, Own: own.Access, Transforms: own.Transforms, whole: d.Origins.Whole(),
		ownVersion: own.Version, followedVersion: changes,
	}
	for _, entry := range own.Topics {
		topic := &Topic{Topic: entry, version: own.Version}
		if t.add(topic); shadowindex.IsInternal(entry.ID) {
			topic.version = math.MaxUint64 // it can have no transform
		}
	}
	for _, transform := range own.Transforms {
		if topic := t.ByName[transform.Input]; topic != nil && transform.Inline {
			topic.Inline = transform
		}
	}
	// These come first, so that an origin that arrives meanwhile is not taken for one with no rules.
	t.awaitsWhole, t.awaited = t.whole != nil && !t.whole.Known(), map[string]bool{}
	for name, from := range own.Follows {
		if o := d.Origins.At(from.URL); o == nil || !o.Known() {
			t.awaited[name] = true
		}
	}
	t.Inherited = d.Origins.Topics(own.Follows, func(f origins.Followed) {
		topic := &Topic{Topic: f.Topic, Origin: f.Origin, original: f.Original}
		if f.Access.Enforced {
			topic.guard, t.followsGuarded = f.Access, true
		}
		t.add(topic)
	})
	d.topics.Store(t)
	return t
}

func (t *Topics) add(topic *Topic) {
	if t.ByName[topic.Name] == nil && t.ByID[topic.ID] == nil {
		topic.Limits = topicconfig.Parse(topic.Configs)
		t.ByName[topic.Name], t.ByID[topic.ID] = topic, topic
	}
}

// Place is a partition that exists.
type Place struct {
	Topic *Topic
	ID    shadowindex.PartitionID
	shadowindex.Placement
}

// Place reports false if the topic is nil, or has no such partition.
func (t *Topic) Place(number int32) (Place, bool) {
	if t == nil || number < 0 || int(number) >= len(t.Partitions) {
		return Place{}, false
	}
	return Place{t, shadowindex.PartitionID{Topic: t.ID, Number: number}, t.Partitions[number]}, true
}

// Replica returns this node's replica of a partition's shard, or nil.
func (d *Directory) Replica(p Place) *shard.Shard {
	if p.Topic.Followed() {
		return nil
	}
	return d.Host.Shard(p.Shard)
}

// Writable is Replica, if that takes the partition's batches now.
func (d *Directory) Writable(p Place) *shard.Shard {
	if s := d.Replica(p); s != nil && s.AcceptsAt(p.ID, p.Topic.version) {
		return s
	}
	return nil
}

// Partition returns a partition's records. It reports false unless this node serves them as their leader.
func (d *Directory) Partition(p Place) (tiering.Partition, bool) {
	if p.Topic.Followed() {
		return p.Topic.Origin.Partition(p.ID)
	}
	if s := d.Replica(p); s != nil {
		return s.Partition(p.ID)
	}
	return tiering.Partition{}, false
}

// Bells returns the bells that ring when the partition changes, or nil.
func (d *Directory) Bells(p Place) *wake.Bells[shadowindex.PartitionID] {
	if p.Topic.Followed() {
		return &p.Topic.Origin.Bells
	}
	if s := d.Replica(p); s != nil {
		return s.Bells()
	}
	return nil
}

// Registry returns the schemas that this cluster serves: those of the origin that it follows whole, or else its own.
func (d *Directory) Registry() (_ shadowindex.Registry, followed bool) {
	if whole := d.Origins.Whole(); whole != nil {
		return whole.Catalog().Registry, true
	}
	return d.Controller.View().Registry, false
}
