package recovery

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"shadowlog/broker/access"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

// ErrClash means that a replica and its origin have topics or transforms that one cluster cannot hold together.
var ErrClash = errors.New("the replica and its origin both have the name")

// Replica is what a promoted read replica brings along.
type Replica struct {
	// Cut is of its own bucket, and Incarnation its own.
	tiering.Cut
	Incarnation shadowindex.Incarnation
	// Partitions are those of its own topics, which a Transfer has written into the origin's bucket.
	Partitions map[shadowindex.PartitionID]*shadowindex.Partition
	// Origin is the URL that it follows.
	Origin string
}

// OwnTopics leaves out the internal ones.
func OwnTopics(c shadowindex.Contents) map[shadowindex.ID]*shadowindex.Topic {
	topics := maps.Clone(c.Topics)
	maps.DeleteFunc(topics, func(id shadowindex.ID, _ *shadowindex.Topic) bool { return shadowindex.IsInternal(id) })
	return topics
}

// CheckNames fails with ErrClash if a replica's catalog cannot be added to that of the origin at a URL.
func CheckNames(replica, origin shadowindex.Contents, url string) error {
	unified := func(name string) string { return strings.ReplaceAll(name, ".", "_") }
	names := func(c shadowindex.Contents) (names []string) {
		for _, t := range OwnTopics(c) {
			names = append(names, t.Name)
		}
		for name, from := range c.Follows {
			if from.URL != url && (origin.Follows[name] != from || replica.Follows[name] != from) {
				names = append(names, name)
			}
		}
		return names
	}
	taken := map[string]bool{}
	for _, name := range names(origin) {
		taken[unified(name)] = true
	}
	for _, name := range slices.Sorted(slices.Values(names(replica))) {
		if taken[unified(name)] {
			return fmt.Errorf("%w %q for a topic: delete the replica's, or stop following it", ErrClash, name)
		}
	}
	for _, t := range replica.Transforms.Sorted() {
		if origin.Transforms[t.Name] != nil || t.Inline && origin.Transforms.InlineOn(t.Input) != nil {
			return fmt.Errorf("%w %q for a transform, or an inline one for its topic: delete the replica's", ErrClash, t.Name)
		}
	}
	return nil
}

// table is empty for a nil replica.
func (r *Replica) table(id shadowindex.PartitionID) shadowindex.Table {
	if r != nil && r.Catalog.Topics[id.Topic] != nil {
		if p, _, _ := r.Catalog.Locate(r.Shards, id); p != nil {
			return p.Table
		}
	}
	return shadowindex.Table{}
}

// takeIn adds a replica's own topics and transforms, and the topics that it follows from elsewhere. It also makes room for its groups.
func (o *opening) takeIn(r *Replica) error {
	if err := CheckNames(r.Catalog.Contents, o.contents, r.Origin); err != nil {
		return err
	}
	o.contents.Version++
	follows := map[string]shadowindex.Follow{}
	maps.Copy(follows, o.contents.Follows)
	maps.Copy(follows, r.Catalog.Follows)
	maps.DeleteFunc(follows, func(_ string, from shadowindex.Follow) bool { return from.URL == r.Origin })
	o.contents.Follows = follows
	var own []string
	for name, from := range r.Catalog.Follows {
		if from.URL != r.Origin {
			own = append(own, name)
		}
	}
	for _, t := range OwnTopics(r.Catalog.Contents) {
		own = append(own, t.Name)
	}
	o.contents.Access = access.Promoted(o.contents.Access, r.Catalog.Access, own)
	for name, t := range r.Catalog.Transforms {
		o.contents.Transforms = o.contents.Transforms.With(name, t)
	}

	homes, changes := o.homesFor(r), map[shadowindex.ChainID][]shadowindex.Change{}
	for id, was := range r.Catalog.Topics {
		if id == shadowindex.TransactionsTopic || o.contents.Topics[id] != nil {
			continue
		}
		t := &shadowindex.Topic{ID: id, Name: was.Name, Configs: was.Configs}
		for number, place := range was.Partitions {
			// The replica's own next incarnation would have started above every epoch that its clients have seen.
			epoch := max(o.next.FirstEpoch(), place.Epoch(shadowindex.Incarnation{Number: r.Incarnation.Number + 1}.FirstTerm()))
			place = shadowindex.Placement{Shard: homes[place.Shard], EpochBase: epoch - int32(o.next.FirstTerm())}
			t.Partitions = append(t.Partitions, place)
			if at := (shadowindex.PartitionID{Topic: id, Number: int32(number)}); r.Partitions[at] != nil {
				changes[place.Shard] = append(changes[place.Shard], r.Partitions[at].AsChange(at))
			}
		}
		o.contents.Topics[id] = t
	}
	for id, arrivals := range changes {
		if err := advance(o.shards[id], arrivals, o.next.Time); err != nil {
			return err
		}
	}
	return nil
}

// homesFor gives each of a replica's shards one of the origin's pool, or else a new one of its kind.
func (o *opening) homesFor(r *Replica) map[shadowindex.ChainID]shadowindex.ChainID {
	pool := slices.DeleteFunc(o.contents.ShardIDs(), func(id shadowindex.ChainID) bool { return o.contents.Shards[id] != shadowindex.ShardSpec{} })
	homes := map[shadowindex.ChainID]shadowindex.ChainID{}
	for i, id := range r.Catalog.ShardIDs() {
		if spec := r.Catalog.Shards[id]; spec == (shadowindex.ShardSpec{}) && len(pool) > 0 {
			homes[id] = pool[i%len(pool)]
		} else {
			o.contents.LastShard++
			homes[id] = o.contents.LastShard
			o.contents.Shards[homes[id]], o.shards[homes[id]] = spec, shadowindex.NewShard(homes[id])
		}
	}
	return homes
}
