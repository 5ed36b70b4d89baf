package shadowindex

import (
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
	Configs    map[string]string
	Partitions []Placement
	// ForgottenBelow is the first producer ID that cannot have written to an earlier topic of this name.
	ForgottenBelow int64
}

// Placement says which shard holds a partition. A move to another shard raises the generation.
type Placement struct {
	Shard      ChainID
	Generation uint32
}

// Encode writes the topic's fields.
func (t *Topic) Encode(w *codec.Writer) {
	t.ID.Encode(w)
	w.Text(t.Name)
	codec.WriteList(w, slices.Sorted(maps.Keys(t.Configs)), func(name string, w *codec.Writer) {
		w.Text(name)
		w.Text(t.Configs[name])
	})
	codec.WriteList(w, t.Partitions, func(p Placement, w *codec.Writer) {
		w.Uint(uint64(p.Shard))
		w.Uint(uint64(p.Generation))
	})
	w.Int(t.ForgottenBelow)
}

// DecodeTopic reverses Encode.
func DecodeTopic(r *codec.Reader) *Topic {
	t := &Topic{ID: DecodeID(r), Name: r.Text(), Configs: map[string]string{}}
	r.Each(func() { name := r.Text(); t.Configs[name] = r.Text() })
	t.Partitions = codec.ReadList(r, func(r *codec.Reader) Placement { return Placement{ChainID(r.Uint32()), r.Uint32()} })
	t.ForgottenBelow = r.Int()
	return t
}

// Contents is what a catalog lists.
type Contents struct {
	// Version rises with every change.
	Version uint64
	// Shards is the number of shards ever made. Their IDs run from 1.
	Shards ChainID
	Topics map[ID]*Topic
}

// Clone returns contents that can be changed without changing c.
func (c Contents) Clone() Contents {
	topics := make(map[ID]*Topic, len(c.Topics))
	maps.Copy(topics, c.Topics)
	c.Topics = topics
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
	w.Uint(uint64(c.Shards))
	codec.WriteList(w, deleted, ID.Encode)
	codec.WriteList(w, changed, (*Topic).Encode)
}

// DecodeChanges returns c with the changes that EncodeChanges wrote. It leaves c as it is.
func (c Contents) DecodeChanges(r *codec.Reader) Contents {
	c = c.Clone()
	c.Version, c.Shards = r.Uint(), ChainID(r.Uint32())
	r.Each(func() { delete(c.Topics, DecodeID(r)) })
	r.Each(func() {
		t := DecodeTopic(r)
		c.Topics[t.ID] = t
		r.Require(!slices.ContainsFunc(t.Partitions, func(p Placement) bool { return p.Shard < 1 || p.Shard > c.Shards }))
	})
	return c
}

func (t *Topic) equal(o *Topic) bool {
	return t.Name == o.Name && t.ForgottenBelow == o.ForgottenBelow &&
		maps.Equal(t.Configs, o.Configs) && slices.Equal(t.Partitions, o.Partitions)
}

// Compare orders IDs by their bytes.
func (id ID) Compare(other ID) int { return slices.Compare(id[:], other[:]) }

// Catalog is the controller's published state. Apply replaces Contents, so a copy of them stays as it was.
type Catalog struct {
	head Head
	Contents
}

// Head implements State.
func (c *Catalog) Head() Head { return c.head }

// Manifest encodes the manifest that turns c into next. Time is in Unix milliseconds.
func (c *Catalog) Manifest(next Contents, time int64) []byte {
	return encodeManifest(c.head, time, false, func(w *codec.Writer) { next.EncodeChanges(w, c.Contents) })
}

// Check implements State.
func (c *Catalog) Check(manifest []byte) error {
	trial := *c
	return trial.Apply(manifest)
}

// Apply implements State.
func (c *Catalog) Apply(manifest []byte) error {
	var next Contents
	head, err := c.head.follow(manifest, func(r *codec.Reader) { next = c.DecodeChanges(r) })
	if err == nil {
		c.head, c.Contents = head, next
	}
	return err
}

// Checkpoint implements State.
func (c *Catalog) Checkpoint() []byte {
	return catalogFormat.Encode(func(w *codec.Writer) {
		c.head.encode(w)
		c.EncodeChanges(w, Contents{})
	})
}

// DecodeCatalog reverses Checkpoint.
func DecodeCatalog(checkpoint []byte) (*Catalog, error) {
	c := &Catalog{}
	return c, catalogFormat.Decode(checkpoint, func(r *codec.Reader) { c.head, c.Contents = decodeHead(r), c.DecodeChanges(r) })
}
