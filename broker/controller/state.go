package controller

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"shadowlog/archiver"
	"shadowlog/internal/codec"
	"shadowlog/shadowindex"
)

var snapshotFormat = codec.Format{Name: "controller snapshot", Magic: "SLCS", Version: 1}

// MaxPartitions is the most partitions that a cluster may have.
const MaxPartitions = 200_000

var (
	// ErrTopicExists means that the name is taken.
	ErrTopicExists = errors.New("the topic already exists")
	// ErrTopicCollides means that the name differs from another only in dots and underscores, which Kafka forbids.
	ErrTopicCollides = errors.New("the name collides with that of topic")
	// ErrNoTopic means that no topic has the ID.
	ErrNoTopic = errors.New("the topic does not exist")
	// ErrTooManyPartitions means that the topic would take the cluster past MaxPartitions.
	ErrTooManyPartitions = fmt.Errorf("a cluster holds at most %d partitions", MaxPartitions)
)

// An entry starts with its kind. A new layout gets a new kind, so the kind is also its version.
const (
	kindAdopt = iota + 1
	kindShards
	kindCreate
	kindDelete
	kindProducerIDs
	kindCommit
	kindRecord
)

func newEntry(kind uint64, fields func(*codec.Writer)) []byte {
	var w codec.Writer
	w.Uint(kind)
	fields(&w)
	return w.B
}

// result is what became of an entry.
type result struct {
	// errs has one place for each topic of a create or a delete, and one for any other entry.
	errs            []error
	firstProducerID int64
}

// View is the controller's state at one instant. It is never changed, so it is read without a lock.
type View struct {
	shadowindex.Contents

	adopted        bool
	nextProducerID int64
	// producerIDsAtDelete is nextProducerID as of the last deletion of a topic. Producers below it may bring a
	// sequence number from a deleted topic to a new one of the same name.
	producerIDsAtDelete int64
	ledger              archiver.Ledger[*shadowindex.Catalog]
}

func emptyView() *View {
	return &View{ledger: archiver.Ledger[*shadowindex.Catalog]{Published: &shadowindex.Catalog{}}}
}

// apply returns the view after an entry. An error means that the entry cannot be understood.
func (v *View) apply(entry []byte) (*View, result, error) {
	next, published := *v, *v.ledger.Published
	next.ledger.Published = &published
	r, res := codec.NewReader(entry), result{errs: []error{nil}}
	switch kind := r.Uint(); kind {
	case kindAdopt:
		first, err := shadowindex.DecodeCatalog(r.Bytes())
		if err != nil {
			return nil, res, err
		}
		if firstProducerID := r.Int(); !v.adopted {
			next.adopted, next.ledger.Published = true, first
			next.nextProducerID, next.producerIDsAtDelete = firstProducerID, firstProducerID
			next.Contents = first.Contents
		}
	case kindShards:
		if shards := shadowindex.ChainID(r.Uint32()); shards > v.Shards {
			next.Shards, next.Version = shards, v.Version+1
		}
	case kindCreate:
		res.errs = next.create(codec.ReadList(r, decodeSpec))
	case kindDelete:
		res.errs = next.delete(codec.ReadList(r, shadowindex.DecodeID))
	case kindProducerIDs:
		res.firstProducerID, next.nextProducerID = v.nextProducerID, v.nextProducerID+int64(r.Uint32())
	case kindCommit:
		res.errs[0] = next.ledger.Commit(r.Bytes())
	case kindRecord:
		res.errs[0] = next.ledger.Record(r.Uint())
	default:
		return nil, res, fmt.Errorf("kind %d was %w: upgrade this node", kind, codec.ErrNewer)
	}
	return &next, res, r.Finish()
}

// Spec describes a topic to create.
type Spec struct {
	ID         shadowindex.ID
	Name       string
	Configs    map[string]string
	Partitions int32
}

func (s Spec) encode(w *codec.Writer) {
	(&shadowindex.Topic{ID: s.ID, Name: s.Name, Configs: s.Configs}).Encode(w)
	w.Int(int64(s.Partitions))
}

func decodeSpec(r *codec.Reader) Spec {
	t := shadowindex.DecodeTopic(r)
	return Spec{t.ID, t.Name, t.Configs, r.Int32()}
}

// Check returns the errors that creating these topics would give.
func (v *View) Check(specs []Spec) []error {
	trial := *v
	return trial.create(specs)
}

func unified(name string) string { return strings.ReplaceAll(name, ".", "_") }

func (v *View) create(specs []Spec) []error {
	contents, errs := v.Clone(), make([]error, len(specs))
	names, load, total := make(map[string]string, len(v.Topics)), make([]int, v.Shards), 0
	for _, t := range v.Topics {
		names[unified(t.Name)], total = t.Name, total+len(t.Partitions)
		for _, p := range t.Partitions {
			load[p.Shard-1]++
		}
	}
	for i, spec := range specs {
		switch other, taken := names[unified(spec.Name)]; {
		case taken && other == spec.Name:
			errs[i] = ErrTopicExists
		case taken:
			errs[i] = fmt.Errorf("%w %q", ErrTopicCollides, other)
		case spec.Partitions < 1 || int(spec.Partitions) > MaxPartitions-total || len(load) == 0:
			errs[i] = ErrTooManyPartitions
		default:
			contents.Topics[spec.ID] = &shadowindex.Topic{
				ID: spec.ID, Name: spec.Name, Configs: spec.Configs,
				Partitions: place(spec.Partitions, load), ForgottenBelow: v.producerIDsAtDelete,
			}
			names[unified(spec.Name)], total, contents.Version = spec.Name, total+int(spec.Partitions), v.Version+1
		}
	}
	v.Contents = contents
	return errs
}

// place deals partitions round the shards, starting at the one that has fewest.
func place(partitions int32, load []int) []shadowindex.Placement {
	placements, first := make([]shadowindex.Placement, partitions), slices.Index(load, slices.Min(load))
	for i := range placements {
		shard := (first + i) % len(load)
		load[shard]++
		placements[i].Shard = shadowindex.ChainID(shard + 1)
	}
	return placements
}

func (v *View) delete(ids []shadowindex.ID) []error {
	contents, errs := v.Clone(), make([]error, len(ids))
	for i, id := range ids {
		if contents.Topics[id] == nil {
			errs[i] = ErrNoTopic
			continue
		}
		delete(contents.Topics, id)
		contents.Version, v.producerIDsAtDelete = v.Version+1, v.nextProducerID
	}
	v.Contents = contents
	return errs
}

func (v *View) encode() []byte {
	return snapshotFormat.Encode(func(w *codec.Writer) {
		w.Bool(v.adopted)
		w.Int(v.nextProducerID)
		w.Int(v.producerIDsAtDelete)
		v.EncodeChanges(w, shadowindex.Contents{})
		v.ledger.Encode(w)
	})
}

func decodeView(raw []byte) (*View, error) {
	v := &View{}
	return v, snapshotFormat.Decode(raw, func(r *codec.Reader) {
		v.adopted, v.nextProducerID, v.producerIDsAtDelete = r.Bool(), r.Int(), r.Int()
		v.Contents = v.DecodeChanges(r)
		v.ledger = archiver.DecodeLedger(r, shadowindex.DecodeCatalog)
	})
}
