package shadowindex

import (
	"iter"
	"maps"
	"slices"

	"shadowlog/internal/codec"
)

var catalogFormat = codec.Format{Name: "catalog checkpoint", Magic: "SLCC", Version: 1}

// Topic is a topic's entry in the catalog. It is never changed in place.
type Topic struct {
	ID   ID
	Name string
	// Configs holds the settings that differ from the defaults.
	Configs map[string]string
	// Configured is the version of the catalog that last changed them, or 0.
	Configured uint64
	Partitions []Placement
	// ForgottenBelow is the first producer ID that cannot have written to an earlier topic of this name.
	ForgottenBelow int64
	Imported       Import
}

// Import says that a topic's first partitions came from another bucket, in an incarnation. See ImportKey.
type Import struct {
	Incarnation uint32
	Partitions  int32
}

// FirstGeneration is a partition's until it is handed over. An imported one arrives as if it had been.
func (t *Topic) FirstGeneration(number int32) uint32 {
	if number < t.Imported.Partitions {
		return 1
	}
	return 0
}

// Follow is one topic of another cluster that this one serves.
type Follow struct{ URL, Topic string }

// Placement says which shard holds a partition. A hand-over to another shard raises the generation.
type Placement struct {
	Shard      ChainID
	Generation uint32
	// EpochBase plus the shard's Raft term is the leader epoch.
	EpochBase int32
	// To is the shard that a hand-over is about to give the partition to. From is the shard that had it, until
	// the new one has published it. Each is 0 otherwise.
	To, From ChainID
}

// Moving reports whether a hand-over is under way.
func (p Placement) Moving() bool { return p.To != 0 || p.From != 0 }

// Epoch is the leader epoch in a Raft term of the shard.
func (p Placement) Epoch(term uint64) int32 { return p.EpochBase + int32(term) }

func (p Placement) encode(w *codec.Writer) {
	w.Uint(uint64(p.Shard))
	w.Uint(uint64(p.Generation))
	w.Int(int64(p.EpochBase))
	w.Uint(uint64(p.To))
	w.Uint(uint64(p.From))
}

func decodePlacement(r *codec.Reader) Placement {
	return Placement{DecodeChainID(r), r.Uint32(), r.Int32(), DecodeChainID(r), DecodeChainID(r)}
}

// ShardSpec is what a shard is for. It names no node, so it still holds after a restore onto other nodes.
type ShardSpec struct {
	// Factor is the number of replicas. With 0 it follows the cluster's default.
	Factor int32
	// Dedicated shards hold one partition.
	Dedicated bool
}

// Encode writes the topic's fields.
func (t *Topic) Encode(w *codec.Writer) {
	t.ID.Encode(w)
	w.Text(t.Name)
	codec.WriteList(w, slices.Sorted(maps.Keys(t.Configs)), func(name string, w *codec.Writer) {
		w.Text(name)
		w.Text(t.Configs[name])
	})
	codec.WriteList(w, t.Partitions, Placement.encode)
	w.Int(t.ForgottenBelow)
	w.Uint(t.Configured)
	w.Uint(uint64(t.Imported.Incarnation))
	w.Int(int64(t.Imported.Partitions))
}

// DecodeTopic reverses Encode.
func DecodeTopic(r *codec.Reader) *Topic {
	t := &Topic{ID: DecodeID(r), Name: r.Text(), Configs: map[string]string{}}
	r.Each(func() { name := r.Text(); t.Configs[name] = r.Text() })
	t.Partitions = codec.ReadList(r, decodePlacement)
	t.ForgottenBelow, t.Configured, t.Imported = r.Int(), r.Uint(), Import{r.Uint32(), r.Int32()}
	return t
}

// Contents is what a catalog lists.
type Contents struct {
	// Version rises with every change.
	Version uint64
	// LastShard is the newest shard ever made. IDs run from 1, and that of a removed shard is not used again.
	LastShard ChainID
	Shards    map[ChainID]ShardSpec
	Topics    map[ID]*Topic
	// Follows is keyed by the name that the topic has here. It is never changed in place.
	Follows    map[string]Follow
	Access     Access
	Registry   Registry
	Transforms Transforms
}

// ShardIDs lists the shards in order.
func (c Contents) ShardIDs() []ChainID { return slices.Sorted(maps.Keys(c.Shards)) }

// Placement reports false if there is no such partition.
func (c Contents) Placement(id PartitionID) (Placement, bool) {
	t := c.Topics[id.Topic]
	if t == nil || id.Number < 0 || int(id.Number) >= len(t.Partitions) {
		return Placement{}, false
	}
	return t.Partitions[id.Number], true
}

// Placements yields every partition, in no fixed order.
func (c Contents) Placements() iter.Seq2[PartitionID, Placement] {
	return func(yield func(PartitionID, Placement) bool) {
		for _, t := range c.Topics {
			for number, p := range t.Partitions {
				if !yield(PartitionID{t.ID, int32(number)}, p) {
					return
				}
			}
		}
	}
}

// Clone returns contents that can be changed without changing c.
func (c Contents) Clone() Contents {
	topics, shards := make(map[ID]*Topic, len(c.Topics)), make(map[ChainID]ShardSpec, len(c.Shards))
	maps.Copy(topics, c.Topics)
	maps.Copy(shards, c.Shards)
	c.Topics, c.Shards = topics, shards
	return c
}

// EncodeChanges writes what turns old into c.
func (c Contents) EncodeChanges(w *codec.Writer, old Contents) {
	var changed []*Topic
	var deleted []ID
	for id, t := range c.Topics {
		if was := old.Topics[id]; was != t && (was == nil || !was.equal(t)) {
			changed = append(changed, t)
		}
	}
	for id := range old.Topics {
		if c.Topics[id] == nil {
			deleted = append(deleted, id)
		}
	}
	slices.SortFunc(changed, func(a, b *Topic) int { return a.ID.Compare(b.ID) })
	slices.SortFunc(deleted, ID.Compare)
	w.Uint(c.Version)
	c.LastShard.Encode(w)
	codec.WriteList(w, c.ShardIDs(), func(id ChainID, w *codec.Writer) {
		id.Encode(w)
		w.Int(int64(c.Shards[id].Factor))
		w.Bool(c.Shards[id].Dedicated)
	})
	codec.WriteList(w, deleted, ID.Encode)
	codec.WriteList(w, changed, (*Topic).Encode)
	if w.Bool(!maps.Equal(c.Follows, old.Follows)); !maps.Equal(c.Follows, old.Follows) {
		codec.WriteList(w, slices.Sorted(maps.Keys(c.Follows)), func(name string, w *codec.Writer) {
			w.Text(name)
			w.Text(c.Follows[name].URL)
			w.Text(c.Follows[name].Topic)
		})
	}
	c.Access.EncodeChanges(w, old.Access)
	c.Registry.EncodeChanges(w, old.Registry)
	c.Transforms.encodeChanges(w, old.Transforms)
}

// DecodeChanges returns c with the changes that EncodeChanges wrote. It leaves c as it is.
func (c Contents) DecodeChanges(r *codec.Reader) Contents {
	c = c.Clone()
	c.Version, c.LastShard = r.Uint(), DecodeChainID(r)
	clear(c.Shards)
	r.Each(func() {
		id := DecodeChainID(r)
		c.Shards[id] = ShardSpec{r.Int32(), r.Bool()}
		r.Require(id >= 1 && id <= c.LastShard && c.Shards[id].Factor >= 0)
	})
	exists := func(id ChainID) bool { _, ok := c.Shards[id]; return ok }
	r.Each(func() { delete(c.Topics, DecodeID(r)) })
	r.Each(func() {
		t := DecodeTopic(r)
		c.Topics[t.ID] = t
		for _, p := range t.Partitions {
			r.Require(exists(p.Shard) && (p.To == 0 || exists(p.To)) && (p.From == 0 || exists(p.From)))
		}
	})
	if r.Bool() {
		c.Follows = map[string]Follow{}
		r.Each(func() { name := r.Text(); c.Follows[name] = Follow{r.Text(), r.Text()} })
	}
	c.Access, c.Registry, c.Transforms = c.Access.DecodeChanges(r), c.Registry.DecodeChanges(r), c.Transforms.decodeChanges(r)
	return c
}

// Named returns nil if no topic has the name.
func (c Contents) Named(name string) *Topic {
	for _, t := range c.Topics {
		if t.Name == name {
			return t
		}
	}
	return nil
}

func (t *Topic) equal(o *Topic) bool {
	return t.Name == o.Name && t.ForgottenBelow == o.ForgottenBelow && t.Configured == o.Configured && t.Imported == o.Imported &&
		maps.Equal(t.Configs, o.Configs) && slices.Equal(t.Partitions, o.Partitions)
}

// Compare orders IDs by their bytes.
func (id ID) Compare(other ID) int { return slices.Compare(id[:], other[:]) }

// Catalog is the controller's published state. Apply replaces Contents, so a copy of them stays as it was.
type Catalog struct {
	head Head
	Contents
	Vitals
}

// Head implements State.
func (c *Catalog) Head() Head { return c.head }

// Manifest encodes the manifest that turns c into next, at the time of the pulse.
func (c *Catalog) Manifest(next Contents, v Vitals) []byte {
	return encodeManifest(c.head, v.Pulse.Time, false, func(w *codec.Writer) { next.EncodeChanges(w, c.Contents); v.encode(w) })
}

// NewCatalog returns a state that no manifest leads to, for a checkpoint with this number.
func NewCatalog(number uint64, c Contents, v Vitals) *Catalog {
	return &Catalog{Head{Number: number}, c, v}
}

// Check implements State.
func (c *Catalog) Check(manifest []byte) error {
	trial := *c
	return trial.Apply(manifest)
}

// Apply implements State.
func (c *Catalog) Apply(manifest []byte) error {
	var next Catalog
	head, _, err := c.head.follow(manifest, func(r *codec.Reader) { next.Contents, next.Vitals = c.DecodeChanges(r), decodeVitals(r) })
	if next.head = head; err == nil {
		*c = next
	}
	return err
}

// Checkpoint implements State.
func (c *Catalog) Checkpoint() []byte {
	return catalogFormat.Encode(func(w *codec.Writer) {
		c.head.encode(w)
		c.EncodeChanges(w, Contents{})
		c.encode(w)
	})
}

// DecodeCatalog reverses Checkpoint.
func DecodeCatalog(checkpoint []byte) (*Catalog, error) {
	c := &Catalog{}
	return c, catalogFormat.Decode(checkpoint, func(r *codec.Reader) { *c = Catalog{decodeHead(r), c.DecodeChanges(r), decodeVitals(r)} })
}
