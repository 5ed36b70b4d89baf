package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"shadowlog/archiver"
	"shadowlog/broker/cluster"
	"shadowlog/internal/codec"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
)

var snapshotFormat = codec.Format{Name: "controller snapshot", Magic: "SLCS", Version: 1}

const rememberedDeletes = 1024

var errStaleChange = errors.New("the change was made from an older state")

// An entry starts with its kind. A new layout gets a new kind, so the kind is also its version.
const (
	kindAdopt = iota + 1
	kindChange
	kindProducerIDs
	kindCommit
	kindRecord
)

// changeEntry holds the outcome of a decision and not the request, so nodes of different releases need not
// decide alike.
func changeEntry(old, next cluster.State) []byte {
	return codec.Tagged(kindChange, func(w *codec.Writer) { next.EncodeChanges(w, old) })
}

// result is what became of an entry.
type result struct {
	err             error
	firstProducerID int64
}

// state is the controller's replicated state at one instant. It is never changed.
type state struct {
	view *cluster.View

	adopted        bool
	nextProducerID int64
	// producerIDsAtDelete is nextProducerID as of the last deletion of a topic. Producers below it may bring a
	// sequence number from a deleted topic to a new one of the same name.
	producerIDsAtDelete int64
	// deleted lists the last topics to go, so that a create which is sent again cannot bring one back.
	deleted []shadowindex.ID
	ledger  archiver.Ledger[*shadowindex.Catalog]
}

func emptyState() *state {
	return &state{view: cluster.NewView(cluster.State{}), ledger: archiver.Ledger[*shadowindex.Catalog]{Published: &shadowindex.Catalog{}}}
}

// apply returns the state after an entry. An error means that the entry cannot be understood.
func (s *state) apply(entry []byte) (*state, result, error) {
	next, published := *s, *s.ledger.Published
	next.ledger.Published = &published
	var res result
	r := codec.NewReader(entry)
	switch kind := r.Uint(); kind {
	case kindAdopt:
		first, err := shadowindex.DecodeCatalog(r.Bytes())
		if err != nil {
			return nil, res, err
		}
		if firstProducerID := r.Int(); !s.adopted {
			next.adopted, next.ledger.Published = true, first
			next.nextProducerID, next.producerIDsAtDelete = firstProducerID, firstProducerID
			next.view = cluster.NewView(cluster.State{Contents: first.Contents})
		}
	case kindChange:
		// A change from another state need not even decode against this one.
		if version := codec.NewReader(entry[len(entry)-r.Len():]).Uint(); version != s.view.Version+1 {
			return s, result{err: errStaleChange}, nil
		}
		next.change(s.view.DecodeChanges(r))
	case kindProducerIDs:
		res.firstProducerID, next.nextProducerID = s.nextProducerID, s.nextProducerID+int64(r.Uint32())
	case kindCommit:
		res.err = next.ledger.Commit(r.Bytes())
	case kindRecord:
		res.err = next.ledger.Record(r.Uint(), r.Int())
	default:
		return nil, res, fmt.Errorf("kind %d was %w: upgrade this node", kind, codec.ErrNewer)
	}
	return &next, res, r.Finish()
}

func (s *state) change(to cluster.State) {
	var gone []shadowindex.ID
	for id := range s.view.Topics {
		if to.Topics[id] == nil {
			gone, s.producerIDsAtDelete = append(gone, id), s.nextProducerID
		}
	}
	if slices.SortFunc(gone, shadowindex.ID.Compare); gone != nil {
		s.deleted = slices.Concat(gone, s.deleted[:min(len(s.deleted), max(0, rememberedDeletes-len(gone)))])
	}
	s.view = cluster.NewView(to)
}

func (s *state) encode() []byte {
	return snapshotFormat.Encode(func(w *codec.Writer) {
		w.Bool(s.adopted)
		w.Int(s.nextProducerID)
		w.Int(s.producerIDsAtDelete)
		codec.WriteList(w, s.deleted, shadowindex.ID.Encode)
		s.view.EncodeChanges(w, cluster.State{})
		s.ledger.Encode(w)
	})
}

func decodeState(raw []byte) (*state, error) {
	s := &state{}
	return s, snapshotFormat.Decode(raw, func(r *codec.Reader) {
		s.adopted, s.nextProducerID, s.producerIDsAtDelete = r.Bool(), r.Int(), r.Int()
		s.deleted = codec.ReadList(r, shadowindex.DecodeID)
		s.view = cluster.NewView(cluster.State{}.DecodeChanges(r))
		s.ledger = archiver.DecodeLedger(r, shadowindex.DecodeCatalog)
	})
}

// machine is one replica's state. A replica that is rebuilt gets a new one.
type machine struct {
	state atomic.Pointer[state]
	shown *shown
}

// shown is the newest state that this process has had. It never goes back, even while a replica is rebuilt.
type shown struct {
	state   atomic.Pointer[state]
	changed wake.Signal
}

func (m *machine) set(s *state, err error) error {
	if err != nil {
		return err
	}
	if m.state.Store(s); s.view.Version >= m.shown.state.Load().view.Version {
		m.shown.state.Store(s)
		m.shown.changed.Fire()
	}
	return nil
}

func (m *machine) Apply(_, _ uint64, entry []byte) (result, error) {
	next, res, err := m.state.Load().apply(entry)
	return res, m.set(next, err)
}

func (m *machine) Snapshot() func(context.Context) ([]byte, error) {
	s := m.state.Load()
	return func(context.Context) ([]byte, error) { return s.encode(), nil }
}

func (m *machine) Restore(snapshot []byte, _ uint64) error { return m.set(decodeState(snapshot)) }
