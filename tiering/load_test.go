package tiering

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"shadowlog/remote"
	"shadowlog/remote/remotetest"
	"shadowlog/shadowindex"
)

// origin publishes a cluster that has one shard and one partition.
type origin struct {
	*bucket
	t      *testing.T
	source Source
	id     shadowindex.PartitionID
	shard  *shadowindex.Shard
}

func newOrigin(t *testing.T, b *bucket) *origin {
	o := &origin{bucket: b, t: t, id: shadowindex.PartitionID{Topic: shadowindex.ID{1}}, shard: shadowindex.NewShard(1)}
	o.source = Source{b.counts, shadowindex.Incarnation{Number: 1, Cluster: shadowindex.ID{9}}}
	o.put(shadowindex.IncarnationKey(1), o.source.Encode())
	o.put(shadowindex.ManifestKey(1, shadowindex.CatalogChain, 1), new(shadowindex.Catalog).Manifest(shadowindex.Contents{
		Version: 1, LastShard: 1, Shards: map[shadowindex.ChainID]shadowindex.ShardSpec{1: {}},
		Topics: map[shadowindex.ID]*shadowindex.Topic{o.id.Topic: {ID: o.id.Topic, Name: "t", Partitions: []shadowindex.Placement{{Shard: 1}}}},
	}, shadowindex.Vitals{}))
	return o
}

func (o *origin) check(err error) {
	if o.t.Helper(); err != nil {
		o.t.Fatal(err)
	}
}

func (o *origin) put(key string, raw []byte) { o.check(o.objects.Create(o.t.Context(), key, raw)) }

func (o *origin) apply(d shadowindex.Delta) {
	manifest := d.Manifest(o.shard.Head(), 1)
	o.check(o.shard.Apply(manifest))
	o.put(shadowindex.ManifestKey(1, 1, o.shard.Head().Number), manifest)
}

func (o *origin) publish(c shadowindex.Change) {
	c.ID = o.id
	o.apply(shadowindex.Delta{Changes: []shadowindex.Change{c}})
}

func (o *origin) idle(manifests int) {
	for range manifests {
		o.apply(shadowindex.Delta{})
	}
}

func (o *origin) checkpoint() string {
	key := shadowindex.CheckpointKey(1, 1, o.shard.Head().Number)
	o.put(key, o.shard.Checkpoint())
	return key
}

// collect publishes some more and a checkpoint, and deletes all that the checkpoint makes needless.
func (o *origin) collect() string {
	o.idle(3)
	key := o.checkpoint()
	for n := range o.shard.Head().Number {
		o.objects.remove(shadowindex.ManifestKey(1, 1, n))
		o.objects.remove(shadowindex.CheckpointKey(1, 1, n))
	}
	return key
}

func (o *origin) follower() *Follower { return NewFollower(o.counts, time.Second, slog.Default()) }

func TestLoadThatRacesWithCollectionIsNeverOld(t *testing.T) {
	for _, checkpointed := range []bool{false, true} {
		for step := range 12 {
			t.Run(fmt.Sprint(checkpointed, step), func(t *testing.T) {
				o := newOrigin(t, newBucket())
				if o.idle(2); checkpointed {
					o.checkpoint()
				}
				o.idle(4)
				var mu sync.Mutex
				calls := 0
				o.faults.Intercept(func(_ context.Context, call remotetest.Call) error {
					mu.Lock()
					defer mu.Unlock()
					if !call.Done {
						if calls++; calls == step+1 {
							o.collect()
						}
					}
					return nil
				})
				if shard, err := o.source.LastShard(t.Context(), 1); err != nil || shard.Head().Number < 6 {
					t.Fatalf("got %+v, %v", shard, err)
				}
				o.collect()
				want := o.shard.Head().Number
				calls = 0
				if shard, err := shardChain(1).load(t.Context(), o.source, ToEnd); err != nil || shard.Head().Number < want {
					t.Fatalf("got %+v, %v; want manifest %d", shard, err, want)
				}
			})
		}
	}
}

func TestDamagedCheckpointIsAnErrorOnceItsManifestsAreGone(t *testing.T) {
	o := newOrigin(t, newBucket())
	o.idle(2)
	o.put(o.checkpoint(), []byte("damaged"))
	f := o.follower()
	f.ListEvery = 0
	o.check(f.Poll(t.Context()))
	o.put(o.collect(), []byte("damaged"))
	_, err := shardChain(1).load(t.Context(), o.source, ToEnd)
	if pollErr := f.Poll(t.Context()); !errors.Is(err, remote.ErrNotFound) || !errors.Is(pollErr, remote.ErrNotFound) {
		t.Fatalf("a load gave %v, and a poll %v", err, pollErr)
	}
}

func TestFollowerListsRightAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOrigin(t, newBucket())
		f := o.follower()
		o.check(f.Poll(t.Context()))
		o.faults.Down()
		o.collect()
		time.Sleep(f.ListEvery)
		if f.Poll(t.Context()) == nil {
			t.Fatal("a poll succeeded during the outage")
		}
		o.faults.Intercept(nil)
		if o.check(f.Poll(t.Context())); f.mirror.shards[1].Head() != o.shard.Head() {
			t.Fatalf("the follower is at manifest %d", f.mirror.shards[1].Head().Number)
		}
	})
}

func TestReplicaReadsOnWhenASegmentAndItsManifestsAreCollected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newArchive(t, 2, 5, 100, 0)
		o := newOrigin(t, a.bucket)
		o.publish(shadowindex.Change{End: a.End, Extents: a.Extents})
		f := o.follower()
		o.check(f.Poll(t.Context()))
		go f.Run(t.Context())

		merged := shadowindex.Edit{ID: o.id, To: a.End, Extents: a.write(a.name(), a.batches)}
		o.apply(shadowindex.Delta{Upkeep: &shadowindex.Upkeep{Number: 1, Edits: []shadowindex.Edit{merged}}})
		o.collect()
		a.objects.remove(a.Extents[0].Segment.Key())
		if a.Partition, _ = f.Partition(o.id); len(a.Extents) != 2 || a.Cluster != o.source.Cluster || a.ArchivedEnd() != 10 {
			t.Fatalf("the view is %+v", a.Partition)
		}
		a.scan(1 << 20)
	})
}
