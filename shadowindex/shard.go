package shadowindex

import (
	"fmt"
	"maps"
	"slices"

	"shadowlog/internal/codec"
)

var shardFormat = codec.Format{Name: "shard checkpoint", Magic: "SLSC", Version: 1}

// Delta is every change to a shard between two seals.
type Delta struct {
	// CatalogVersion is the catalog that the shard's partitions come from. It is published first.
	CatalogVersion uint64
	// Dropped and Moved partitions go before Changes are made. The segments of those that moved are another shard's.
	Dropped, Moved []PartitionID
	// Changes are sorted by partition.
	Changes []Change
	// Garbage lists segments that nothing refers to, and that may or may not exist.
	Garbage []SegmentID
	// Split lists segments that another shard may refer to as well.
	Split []SegmentID
}

// Encode writes the delta.
func (d Delta) Encode(w *codec.Writer) {
	w.Uint(d.CatalogVersion)
	codec.WriteList(w, d.Dropped, PartitionID.Encode)
	codec.WriteList(w, d.Moved, PartitionID.Encode)
	codec.WriteList(w, d.Changes, Change.Encode)
	codec.WriteList(w, d.Garbage, SegmentID.Encode)
	codec.WriteList(w, d.Split, SegmentID.Encode)
}

// DecodeDelta reverses Encode.
func DecodeDelta(r *codec.Reader) Delta {
	d := Delta{
		r.Uint(), codec.ReadList(r, DecodePartitionID), codec.ReadList(r, DecodePartitionID), codec.ReadList(r, DecodeChange),
		codec.ReadList(r, DecodeSegmentID), codec.ReadList(r, DecodeSegmentID),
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

// Shard is a shard's published state.
type Shard struct {
	head           Head
	CatalogVersion uint64
	Partitions     map[PartitionID]*Partition
	// Garbage lists the segments that are safe to delete.
	Garbage []SegmentID
	// Split holds the segments that a hand-over has left in two shards. Neither can tell alone that one is garbage.
	Split map[SegmentID]bool
	// extents counts the extents in each segment, so that a segment is known to be garbage when its last one goes.
	extents map[SegmentID]int
}

// NewShard returns the state before a chain's first manifest.
func NewShard(chain ChainID) *Shard {
	return &Shard{
		head: Head{Chain: chain}, Partitions: map[PartitionID]*Partition{}, Split: map[SegmentID]bool{}, extents: map[SegmentID]int{},
	}
}

// Head implements State.
func (s *Shard) Head() Head { return s.head }

// Clone returns a state that can be changed without changing s.
func (s *Shard) Clone() *Shard {
	c := &Shard{s.head, s.CatalogVersion, maps.Clone(s.Partitions), slices.Clip(s.Garbage), maps.Clone(s.Split), maps.Clone(s.extents)}
	for id, p := range c.Partitions {
		c.Partitions[id] = p.Clone()
	}
	return c
}

// Check implements State.
func (s *Shard) Check(manifest []byte) error {
	_, _, err := s.decode(manifest)
	return err
}

// Apply implements State.
func (s *Shard) Apply(manifest []byte) error {
	head, d, err := s.decode(manifest)
	if err == nil {
		s.apply(head, d)
	}
	return err
}

func (s *Shard) decode(manifest []byte) (head Head, d Delta, err error) {
	if head, err = s.head.follow(manifest, func(r *codec.Reader) { d = DecodeDelta(r) }); err == nil {
		err = s.check(d)
	}
	return head, d, err
}

func (s *Shard) check(d Delta) error {
	dropped := make(map[PartitionID]bool, len(d.Dropped))
	for _, id := range slices.Concat(d.Dropped, d.Moved) {
		dropped[id] = true
	}
	for _, c := range d.Changes {
		end := c.Start
		if p := s.Partitions[c.ID]; p != nil && !dropped[c.ID] {
			if end = p.End; c.Start < p.Start || c.Generation != p.Generation {
				return fmt.Errorf("%w: partition %s starts earlier, or is of another generation", ErrStale, c.ID)
			}
		}
		if err := c.checkFrom(end); err != nil {
			return err
		}
	}
	return nil
}

func (s *Shard) apply(head Head, d Delta) {
	s.head, s.CatalogVersion = head, d.CatalogVersion
	for _, segment := range d.Split {
		s.Split[segment] = true
	}
	for _, id := range d.Moved {
		s.remove(id, true)
	}
	for _, id := range d.Dropped {
		s.remove(id, false)
	}
	for _, c := range d.Changes {
		if s.Partitions[c.ID] == nil {
			s.Partitions[c.ID] = &Partition{}
		}
		s.Partitions[c.ID].Apply(c)
		for _, e := range c.Extents {
			s.extents[e.Segment]++
		}
	}
	s.Garbage = append(s.Garbage, d.Garbage...)
}

func (s *Shard) remove(id PartitionID, moved bool) {
	p := s.Partitions[id]
	if p == nil {
		return
	}
	delete(s.Partitions, id)
	for _, e := range p.Extents {
		if moved && !e.Alone {
			s.Split[e.Segment] = true
		}
		if s.extents[e.Segment]--; s.extents[e.Segment] > 0 {
			continue
		}
		if delete(s.extents, e.Segment); !moved && !s.Split[e.Segment] {
			s.Garbage = append(s.Garbage, e.Segment)
		}
	}
}

// Checkpoint implements State.
func (s *Shard) Checkpoint() []byte {
	d := Delta{CatalogVersion: s.CatalogVersion, Garbage: s.Garbage, Split: slices.SortedFunc(maps.Keys(s.Split), SegmentID.Compare)}
	for _, id := range slices.SortedFunc(maps.Keys(s.Partitions), PartitionID.Compare) {
		d.Changes = append(d.Changes, s.Partitions[id].AsChange(id))
	}
	return shardFormat.Encode(func(w *codec.Writer) { s.head.encode(w); d.Encode(w) })
}

// DecodeShard reverses Checkpoint.
func DecodeShard(checkpoint []byte) (*Shard, error) {
	var head Head
	var d Delta
	if err := shardFormat.Decode(checkpoint, func(r *codec.Reader) { head, d = decodeHead(r), DecodeDelta(r) }); err != nil {
		return nil, err
	}
	s := NewShard(head.Chain)
	if err := s.check(d); err != nil {
		return nil, err
	}
	s.apply(head, d)
	return s, nil
}
