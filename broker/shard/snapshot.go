package shard

import (
	"maps"
	"slices"

	"shadowlog/archiver"
	"shadowlog/internal/codec"
	"shadowlog/internal/hot"
	"shadowlog/shadowindex"
)

var snapshotFormat = codec.Format{Name: "shard snapshot", Magic: "SLSS", Version: 1}

// clone shares the long, append-only slices, so its cost does not grow with the log or the history.
func (s *state) clone() *state {
	c := *s
	c.partitions, c.dirty = maps.Clone(s.partitions), maps.Clone(s.dirty)
	for id, p := range s.partitions {
		copied := *p
		copied.Partition, copied.touched, copied.touchedRows = *p.Clone(), maps.Clone(p.touched), maps.Clone(p.touchedRows)
		if c.partitions[id] = &copied; c.dirty[id] != nil {
			c.dirty[id] = &copied
		}
	}
	c.seals, c.changed, c.ledger.Published = slices.Clone(s.seals), nil, s.ledger.Published.Clone()
	return &c
}

func (s *state) encode() []byte {
	return snapshotFormat.Encode(func(w *codec.Writer) {
		w.Bool(s.adopted)
		w.Int(s.firstProducerID)
		w.Uint(s.applied)
		w.Uint(s.term)
		w.Uint(s.catalogVersion)
		w.Uint(s.membersVersion)
		w.Uint(s.inlineVersion)
		ids := slices.SortedFunc(maps.Keys(s.partitions), shadowindex.PartitionID.Compare)
		codec.WriteList(w, ids, func(id shadowindex.PartitionID, w *codec.Writer) {
			s.partitions[id].encode(id, w)
			w.Bool(s.dirty[id] != nil)
		})
		codec.WriteList(w, s.dropped, shadowindex.PartitionID.Encode)
		codec.WriteList(w, s.moved, shadowindex.PartitionID.Encode)
		s.unsealed.encode(w)
		w.Bool(s.commits)
		s.upkeep.Encode(w)
		codec.WriteList(w, s.abandoned, shadowindex.SegmentID.Encode)
		codec.WriteList(w, s.reserved, shadowindex.SegmentID.Encode)
		w.Int(s.residue.since)
		codec.WriteList(w, s.seals, pendingSeal.encode)
		s.ledger.Encode(w)
	})
}

func decodeState(raw []byte) (*state, error) {
	s := newState(0)
	return s, snapshotFormat.Decode(raw, func(r *codec.Reader) {
		s.adopted, s.firstProducerID, s.applied, s.term = r.Bool(), r.Int(), r.Uint(), r.Uint()
		s.catalogVersion, s.membersVersion, s.inlineVersion = r.Uint(), r.Uint(), r.Uint()
		r.Each(func() {
			id, p := decodePartition(r)
			if s.partitions[id], s.hotBatches = p, s.hotBatches+len(p.hot); r.Bool() {
				s.dirty[id] = p
			}
		})
		s.dropped, s.moved = codec.ReadList(r, shadowindex.DecodePartitionID), codec.ReadList(r, shadowindex.DecodePartitionID)
		s.unsealed, s.commits, s.upkeep = decodeBacklog(r), r.Bool(), shadowindex.DecodeUpkeep(r)
		s.abandoned, s.reserved = codec.ReadList(r, shadowindex.DecodeSegmentID), codec.ReadList(r, shadowindex.DecodeSegmentID)
		s.residue.since = r.Int()
		s.seals, s.ledger = codec.ReadList(r, decodeSeal), archiver.DecodeLedger(r, shadowindex.DecodeShard)
		r.Require(s.ledger.Unrecorded == nil || len(s.seals) > 0)
	})
}

func (p *partition) encode(id shadowindex.PartitionID, w *codec.Writer) {
	p.AsChange(id).Encode(w)
	w.Int(int64(p.epochBase))
	w.Bool(p.closed)
	w.Bool(p.arrived)
	encodeHot(p.hot, w)
	w.Int(p.sealedEnd)
	w.Int(p.arrivedEnd)
	codec.WriteList(w, slices.Sorted(maps.Keys(p.touched)), func(producer int64, w *codec.Writer) { w.Int(producer) })
	codec.WriteList(w, slices.Sorted(maps.Keys(p.touchedRows)), func(key shadowindex.RowKey, w *codec.Writer) { w.Text(string(key)) })
	codec.WriteList(w, p.aborted, shadowindex.Aborted.Encode)
	w.Uint(p.token)
}

func decodePartition(r *codec.Reader) (shadowindex.PartitionID, *partition) {
	change := shadowindex.DecodeChange(r)
	p := &partition{epochBase: r.Int32(), closed: r.Bool(), arrived: r.Bool(), hot: decodeHot(r), sealedEnd: r.Int(), arrivedEnd: r.Int()}
	p.Apply(change)
	r.Each(func() { p.touch(r.Int()) })
	r.Each(func() { p.touchRow(shadowindex.RowKey(r.Text())) })
	p.aborted, p.token = codec.ReadList(r, shadowindex.DecodeAborted), r.Uint()
	return change.ID, p
}

// encodeHot writes differences between neighbours, which takes about a dozen bytes a batch.
func encodeHot(batches []hot.Batch, w *codec.Writer) {
	var last hot.Batch
	codec.WriteList(w, batches, func(b hot.Batch, w *codec.Writer) {
		w.Int(b.Offset - last.End())
		w.Int(b.MaxTime - last.MaxTime)
		w.Uint(b.Index - last.Index)
		w.Uint(uint64(b.Pos))
		w.Uint(uint64(b.Size))
		w.Int(int64(b.Span))
		w.Int(int64(b.Epoch - last.Epoch))
		last = b
	})
}

func decodeHot(r *codec.Reader) []hot.Batch {
	var last hot.Batch
	return codec.ReadList(r, func(r *codec.Reader) hot.Batch {
		last = hot.Batch{
			Offset: last.End() + r.Int(), MaxTime: last.MaxTime + r.Int(), Index: last.Index + r.Uint(),
			Pos: r.Uint32(), Size: r.Uint32(), Span: r.Int32(), Epoch: last.Epoch + r.Int32(),
		}
		return last
	})
}

func (b backlog) encode(w *codec.Writer) {
	w.Uint(b.index)
	w.Int(b.time)
	w.Int(b.batches)
	w.Int(b.bytes)
	w.Int(b.records)
}

func decodeBacklog(r *codec.Reader) backlog {
	return backlog{r.Uint(), r.Int(), r.Int(), r.Int(), r.Int()}
}

func (p pendingSeal) encode(w *codec.Writer) {
	w.Uint(p.Number)
	w.Int(p.Time)
	p.Delta.Encode(w)
	codec.WriteList(w, p.Batches, encodeHot)
	p.backlog.encode(w)
}

func decodeSeal(r *codec.Reader) pendingSeal {
	seal := archiver.Seal{Number: r.Uint(), Time: r.Int(), Delta: shadowindex.DecodeDelta(r), Batches: codec.ReadList(r, decodeHot)}
	r.Require(len(seal.Batches) == len(seal.Delta.Changes))
	return pendingSeal{seal, decodeBacklog(r)}
}
