package shadowindex

import (
	"maps"
	"slices"

	"shadowlog/internal/codec"
)

// Vitals are what each catalog manifest says of the shards. Their maps are never changed in place.
type Vitals struct {
	Pulse Pulse
	Point Point
	// Copied is 0 unless the bucket is a copy. It is then the source's incarnation, which may be above the copy's own.
	Copied uint32
}

// Pulse shows that a cluster is alive, and how far ahead of its bucket it is.
type Pulse struct {
	// Time is in Unix milliseconds. The next pulse is due within Every milliseconds.
	Time, Every int64
	// Records is what each shard's Records will be once all that it has acknowledged is published.
	Records map[ChainID]uint64
}

// A cluster counts as silent once this many pulses are missing.
const missedPulses = 3

// IsOverdue reports whether a cluster that wrote last at one time should have written again by another.
func (p Pulse) IsOverdue(last, now int64) bool { return now-last > missedPulses*p.Every }

// Point is a restore point: a manifest of each chain, such that every transaction is committed in all or in none.
type Point struct {
	// Time is when the shards were sealed, in Unix milliseconds, or 0 if there is no point.
	Time int64
	// Manifests lacks the chains that were made later.
	Manifests map[ChainID]uint64
}

func encodeCounts(w *codec.Writer, counts map[ChainID]uint64) {
	codec.WriteList(w, slices.Sorted(maps.Keys(counts)), func(id ChainID, w *codec.Writer) { id.Encode(w); w.Uint(counts[id]) })
}

func decodeCounts(r *codec.Reader) map[ChainID]uint64 {
	counts := map[ChainID]uint64{}
	r.Each(func() { id := DecodeChainID(r); counts[id] = r.Uint() })
	return counts
}

func (v Vitals) encode(w *codec.Writer) {
	w.Int(v.Pulse.Time)
	w.Int(v.Pulse.Every)
	encodeCounts(w, v.Pulse.Records)
	w.Int(v.Point.Time)
	encodeCounts(w, v.Point.Manifests)
	w.Uint(uint64(v.Copied))
}

func decodeVitals(r *codec.Reader) Vitals {
	v := Vitals{Pulse{r.Int(), r.Int(), decodeCounts(r)}, Point{r.Int(), decodeCounts(r)}, r.Uint32()}
	r.Require(v.Copied <= MaxIncarnation)
	return v
}

// Life is the incarnation whose leader epochs and producer IDs a catalog's records have, given the one that it is of.
func (v Vitals) Life(of Incarnation) Incarnation {
	of.Number = max(of.Number, v.Copied)
	return of
}

// NeedsPoints reports whether the cluster has ever had a transactional producer. Until then any manifests will do.
func (c Contents) NeedsPoints() bool { return c.Topics[TransactionsTopic] != nil }

// HandsOver reports whether a partition has changed shards since old, or been let go by the one that it left.
func (c Contents) HandsOver(old Contents) bool {
	for id, t := range c.Topics {
		if was := old.Topics[id]; was != t {
			for number, p := range t.Partitions {
				if before, _ := old.Placement(PartitionID{id, int32(number)}); p.Generation != before.Generation || p.From != before.From {
					return true
				}
			}
		}
	}
	return false
}

// Unbacked returns a partition that none of these shards' states could give the shard that the catalog names.
func (c Contents) Unbacked(shards map[ChainID]*Shard) (_ PartitionID, found bool) {
	for id, place := range c.Placements() {
		p, home, _ := c.Locate(shards, id)
		// Its first shard can start it again.
		first := c.Topics[id.Topic].FirstGeneration(id.Number)
		if p == nil && place.Generation > first && (place.From == 0 || place.Generation > first+1) {
			return id, true
		}
		// Once the hand-over has ended, nobody copies it out of the segments that its old shard will delete.
		if p != nil && place.From == 0 && slices.ContainsFunc(p.Extents, shards[home].Borrows) {
			return id, true
		}
	}
	return PartitionID{}, false
}
