package shadowindex

import (
	"fmt"
	"maps"
	"slices"

	"shadowlog/internal/codec"
)

var shardFormat = codec.Format{Name: "shard checkpoint", Magic: "SLSC", Version: 1}

// Delta is every change to a shard between two seals. Its parts apply in this order.
type Delta struct {
	// CatalogVersion is the catalog that the shard's partitions come from. It is published first.
	CatalogVersion uint64
	// Upkeep may be nil.
	Upkeep *Upkeep
	// Moved partitions take with them their pages, and the segments that they are alone in.
	Moved, Dropped []PartitionID
	// Changes are sorted by partition.
	Changes []Change
	// Garbage lists objects that nothing has ever referred to, and that may or may not exist.
	Garbage []SegmentID
	// Commits is set if the changes may hold a transaction's commit marker.
	Commits bool
}

// Encode writes the delta.
func (d Delta) Encode(w *codec.Writer) {
	w.Uint(d.CatalogVersion)
	d.Upkeep.Encode(w)
	codec.WriteList(w, d.Moved, PartitionID.Encode)
	codec.WriteList(w, d.Dropped, PartitionID.Encode)
	codec.WriteList(w, d.Changes, Change.Encode)
	codec.WriteList(w, d.Garbage, SegmentID.Encode)
	w.Bool(d.Commits)
}

// DecodeDelta reverses Encode.
func DecodeDelta(r *codec.Reader) Delta {
	d := Delta{
		r.Uint(), DecodeUpkeep(r), codec.ReadList(r, DecodePartitionID), codec.ReadList(r, DecodePartitionID),
		codec.ReadList(r, DecodeChange), codec.ReadList(r, DecodeSegmentID), r.Bool(),
	}
	for i := 1; i < len(d.Changes); i++ {
		r.Require(d.Changes[i-1].ID.Compare(d.Changes[i].ID) < 0)
	}
	return d
}

// Manifest encodes the manifest that makes these changes after a head. Time is in Unix milliseconds.
func (d Delta) Manifest(after Head, time int64) []byte {
	return encodeManifest(after, time, false, d.Encode)
}

// Shard is a shard's published state. Its slices are never changed in place.
type Shard struct {
	head           Head
	CatalogVersion uint64
	Upkeeps        uint64
	// Time is that of the last seal. LastCommit is the last manifest that has Commits.
	Time       int64
	LastCommit uint64
	// Records counts the offsets that have ever been given out in this shard.
	Records    uint64
	Partitions map[PartitionID]*Partition
	// Loose holds the segments that are not settled. No page refers to one, so all their extents are counted here.
	Loose map[SegmentID]Use
	// Doomed lists trees that nothing refers to. Everything in them is garbage, once someone has read them.
	Doomed []Page
	// Garbage lists the objects that nothing refers to, oldest first.
	Garbage []Litter
}

// Use is how a loose segment is used.
type Use struct {
	Extents int
	// Since is when the shard got it, and DeadSince when it first held bytes that nothing refers to, or 0.
	Since, DeadSince int64
}

// Litter is an object, and the manifest that made it garbage.
type Litter struct {
	ID       SegmentID
	Manifest uint64
}

// NewShard returns the state before a chain's first manifest.
func NewShard(chain ChainID) *Shard {
	return &Shard{head: Head{Chain: chain}, Partitions: map[PartitionID]*Partition{}, Loose: map[SegmentID]Use{}}
}

// Head implements State.
func (s *Shard) Head() Head { return s.head }

// Clone returns a state that can be changed without changing s.
func (s *Shard) Clone() *Shard {
	c := *s
	c.Partitions, c.Loose, c.Doomed, c.Garbage = maps.Clone(s.Partitions), maps.Clone(s.Loose), slices.Clip(s.Doomed), slices.Clip(s.Garbage)
	for id, p := range c.Partitions {
		c.Partitions[id] = p.Clone()
	}
	return &c
}

// Borrows reports whether an extent came with a hand-over, and lies in a segment that its old shard will delete.
func (s *Shard) Borrows(e Extent) bool { return !e.Alone && e.Segment.Shard != s.head.Chain }

// Check implements State.
func (s *Shard) Check(manifest []byte) error {
	_, _, _, err := s.decode(manifest)
	return err
}

// Peek returns the changes of the next manifest, without making them.
func (s *Shard) Peek(manifest []byte) (Delta, error) {
	_, _, d, err := s.decode(manifest)
	return d, err
}

// Excerpt returns a state that no manifest leads to, with some of the partitions and no garbage. It stands for a
// manifest of this number that holds a commit, so a restore takes it only if a point names it.
func (s *Shard) Excerpt(number uint64, keep func(PartitionID) bool) *Shard {
	x := NewShard(s.head.Chain)
	x.head.Number, x.LastCommit, x.CatalogVersion, x.Time, x.Records = number, number, s.CatalogVersion, s.Time, s.Records
	for id, p := range s.Partitions {
		if keep(id) {
			x.change(p.AsChange(id), s.Time)
		}
	}
	return x
}

// Apply implements State.
func (s *Shard) Apply(manifest []byte) error {
	head, time, d, err := s.decode(manifest)
	if err == nil {
		s.apply(head, time, d)
	}
	return err
}

func (s *Shard) decode(manifest []byte) (head Head, time int64, d Delta, err error) {
	if head, time, err = s.head.follow(manifest, func(r *codec.Reader) { d = DecodeDelta(r) }); err == nil {
		err = s.check(d)
	}
	return head, time, d, err
}

func (s *Shard) check(d Delta) error {
	if d.Upkeep != nil {
		if err := s.CheckUpkeep(d.Upkeep); err != nil {
			return err
		}
	}
	gone := make(map[PartitionID]bool, len(d.Dropped))
	for _, id := range slices.Concat(d.Dropped, d.Moved) {
		gone[id] = true
	}
	for _, c := range d.Changes {
		p := s.Partitions[c.ID]
		if gone[c.ID] {
			p = nil
		}
		if err := c.check(p); err != nil {
			return fmt.Errorf("%w: partition %s %w", ErrStale, c.ID, err)
		}
	}
	return nil
}

func (s *Shard) apply(head Head, time int64, d Delta) {
	if s.head, s.CatalogVersion, s.Time = head, d.CatalogVersion, time; d.Commits {
		s.LastCommit = head.Number
	}
	if d.Upkeep != nil {
		s.upkeep(d.Upkeep, time)
	}
	for _, id := range d.Moved {
		s.remove(id, false, time)
	}
	for _, id := range d.Dropped {
		s.remove(id, true, time)
	}
	for _, c := range d.Changes {
		if len(c.Extents) > 0 && c.Whole == nil {
			s.Records += uint64(c.End - c.Extents[0].Offset)
		}
		s.change(c, time).noteTime(time)
	}
	s.discard(d.Garbage...)
}

func (s *Shard) change(c Change, time int64) *Partition {
	if s.Partitions[c.ID] == nil {
		s.Partitions[c.ID] = &Partition{}
	}
	s.Partitions[c.ID].Apply(c)
	s.prune(s.Partitions[c.ID])
	for _, e := range c.Extents {
		s.hold(e, time)
	}
	return s.Partitions[c.ID]
}

func (s *Shard) discard(ids ...SegmentID) {
	for _, id := range ids {
		s.Garbage = append(s.Garbage, Litter{id, s.head.Number})
	}
}

func (s *Shard) hold(e Extent, time int64) {
	if use, known := s.Loose[e.Segment]; known {
		use.Extents++
		s.Loose[e.Segment] = use
	} else if !e.Settled() {
		s.Loose[e.Segment] = Use{Extents: 1, Since: time}
	}
}

// release counts a loose extent out. Unless it is dead, it lives on in another shard.
func (s *Shard) release(e Extent, dead bool, time int64) {
	use, loose := s.Loose[e.Segment]
	if use.Extents--; !loose {
		return
	}
	if use.Extents > 0 {
		if use.DeadSince == 0 {
			use.DeadSince = time
		}
		s.Loose[e.Segment] = use
		return
	}
	// The new shard has copied its part out of a shared segment before the old one lets the partition go.
	if delete(s.Loose, e.Segment); !s.Borrows(e) && (dead || !e.Alone) {
		s.discard(e.Segment)
	}
}

func (s *Shard) remove(id PartitionID, dead bool, time int64) {
	p := s.Partitions[id]
	if p == nil {
		return
	}
	if delete(s.Partitions, id); dead && p.Root != nil {
		s.Doomed = append(slices.Clip(s.Doomed), *p.Root)
	}
	for _, page := range p.Aborts.Pages {
		if dead {
			s.discard(page.ID)
		}
	}
	for _, e := range p.Extents {
		if s.release(e, dead, time); dead && e.Settled() {
			s.discard(e.Segment)
		}
	}
}

// Checkpoint implements State.
func (s *Shard) Checkpoint() []byte {
	return shardFormat.Encode(func(w *codec.Writer) {
		s.head.encode(w)
		w.Uint(s.CatalogVersion)
		w.Uint(s.Upkeeps)
		w.Int(s.Time)
		w.Uint(s.LastCommit)
		w.Uint(s.Records)
		codec.WriteList(w, slices.SortedFunc(maps.Keys(s.Partitions), PartitionID.Compare), func(id PartitionID, w *codec.Writer) {
			s.Partitions[id].AsChange(id).Encode(w)
		})
		codec.WriteList(w, slices.SortedFunc(maps.Keys(s.Loose), SegmentID.Compare), func(id SegmentID, w *codec.Writer) {
			id.Encode(w)
			w.Int(s.Loose[id].Since)
			w.Int(s.Loose[id].DeadSince)
		})
		codec.WriteList(w, s.Doomed, Page.encode)
		codec.WriteList(w, s.Garbage, func(l Litter, w *codec.Writer) { l.ID.Encode(w); w.Uint(l.Manifest) })
	})
}

// DecodeShard reverses Checkpoint.
func DecodeShard(checkpoint []byte) (*Shard, error) {
	s := NewShard(0)
	err := shardFormat.Decode(checkpoint, func(r *codec.Reader) {
		s.head, s.CatalogVersion, s.Upkeeps = decodeHead(r), r.Uint(), r.Uint()
		s.Time, s.LastCommit, s.Records = r.Int(), r.Uint(), r.Uint()
		r.Each(func() {
			c := DecodeChange(r)
			r.Require(s.Partitions[c.ID] == nil && c.check(nil) == nil)
			s.change(c, 0)
		})
		r.Each(func() {
			id := DecodeSegmentID(r)
			s.Loose[id] = Use{s.Loose[id].Extents, r.Int(), r.Int()}
			r.Require(s.Loose[id].Extents > 0)
		})
		s.Doomed = codec.ReadList(r, decodePage)
		s.Garbage = codec.ReadList(r, func(r *codec.Reader) Litter { return Litter{DecodeSegmentID(r), r.Uint()} })
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Locate returns a partition of a catalog, and the shard that has published it, which in a hand-over may be the old one.
// In whatever order the chains arrive, it never gives less than it has before, but it may give nil. For a partition with
// no manifest yet it gives an empty one, and sets assumed.
func (c Contents) Locate(shards map[ChainID]*Shard, id PartitionID) (_ *Partition, in ChainID, assumed bool) {
	place, _ := c.Placement(id)
	find := func(chain ChainID, generation uint32) *Partition {
		if s := shards[chain]; s != nil && s.Partitions[id] != nil && s.Partitions[id].Generation == generation {
			return s.Partitions[id]
		}
		return nil
	}
	switch p, owner := find(place.Shard, place.Generation), shards[place.Shard]; {
	case p != nil:
		return p, place.Shard, false
	case owner != nil && owner.CatalogVersion > c.Version:
		return nil, place.Shard, false // it may have had the partition, and handed it on
	case owner != nil && place.Generation == 0:
		return &Partition{}, place.Shard, true
	}
	if p := find(place.From, place.Generation-1); p != nil {
		return p, place.From, false
	}
	if old := shards[place.From]; old != nil && old.CatalogVersion <= c.Version && place.Generation == 1 && c.Topics[id.Topic].FirstGeneration(id.Number) == 0 {
		return &Partition{}, place.From, true
	}
	return nil, place.Shard, false
}
