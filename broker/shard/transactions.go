package shard

import (
	"bytes"
	"errors"
	"maps"
	"slices"

	"shadowlog/internal/batch"
	"shadowlog/internal/codec"
	"shadowlog/shadowindex"
)

var (
	// ErrTransactionEnded means that the batch's transaction has its marker already.
	ErrTransactionEnded = errors.New("the batch's transaction has ended")
	// ErrInTransaction means that a producer sent a plain batch in the middle of its transaction.
	ErrInTransaction = errors.New("the producer has an open transaction, and the batch is not part of it")
	// ErrCoordinatorFenced means that a newer coordinator has written a marker for the producer.
	ErrCoordinatorFenced = errors.New("the marker's coordinator epoch is not the newest")
	// ErrOvertaken means that a coordinator wrote from a state that is not the partition's.
	ErrOvertaken = errors.New("the partition has had other writes than the coordinator knows of")
)

// Condition is checked when a batch is applied, since anything may get into the log between a look and a write.
type Condition struct {
	// For a transactional batch, Decision is the newest that may have ended a transaction of its producer.
	// For a marker it is the marker's own, or zero for an abort by hand.
	Decision shadowindex.Decision
	// A coordinator's write has a Token, and is taken only if the last one that was taken had After.
	After, Token uint64
}

func (c Condition) encode(w *codec.Writer) {
	if w.Bool(c != Condition{}); c != (Condition{}) {
		c.Decision.Encode(w)
		w.Uint(c.After)
		w.Uint(c.Token)
	}
}

func decodeCondition(r *codec.Reader) Condition {
	if !r.Bool() {
		return Condition{}
	}
	return Condition{shadowindex.DecodeDecision(r), r.Uint(), r.Uint()}
}

// admitMarker takes each decision once. A copy that was delayed would otherwise end the producer's next transaction.
func (p *partition) admitMarker(b batch.Batch, c Condition) (repeated bool, _ error) {
	m, ok := b.Marker()
	switch producer, known := p.Producers[m.ID]; {
	case !ok:
		return false, batch.ErrInvalid
	case c.Decision.Number > 0 && !c.Decision.After(producer.Decision):
		return true, nil
	case known && m.Epoch < producer.Epoch:
		return false, ErrProducerFenced
	case producer.Decision.Number > 0 && m.CoordinatorEpoch < producer.Decision.Epoch:
		return false, ErrCoordinatorFenced
	}
	return false, nil
}

func (p *partition) admitToTransaction(b batch.Batch, c Condition) error {
	switch {
	case !b.IsTransactional() && p.OpenAt(b.ProducerID()) >= 0:
		return ErrInTransaction
	case b.IsTransactional() && p.Producers[b.ProducerID()].Decision.After(c.Decision):
		return ErrTransactionEnded
	}
	return nil
}

func isCommit(b batch.Batch) bool {
	if !b.IsControl() {
		return false
	}
	m, _ := b.Marker()
	return m.Commit
}

// transact notes a batch of a transaction, or its marker, at an offset.
func (p *partition) transact(b batch.Batch, offset int64) {
	producer, i := b.ProducerID(), p.OpenAt(b.ProducerID())
	if !b.IsControl() && i < 0 {
		p.Open = append(slices.Clip(p.Open), shadowindex.Open{Producer: producer, First: offset})
	}
	if !b.IsControl() || i < 0 {
		return
	}
	m, _ := b.Marker()
	if !m.Commit {
		p.aborted = append(p.aborted, shadowindex.Aborted{Producer: producer, First: p.Open[i].First, Marker: offset})
	}
	p.Open = slices.Concat(p.Open[:i], p.Open[i+1:])
	for key, row := range p.Table.WrittenBy(producer) {
		p.setRow(shadowindex.PendingKey(producer, key), shadowindex.Row{})
		// As in Kafka, the order of the records decides, and not that of the commits.
		if old := p.Table.Row(shadowindex.CommittedKey(key)); m.Commit && (old.Value == nil || old.Offset < row.Offset) {
			p.setRow(shadowindex.CommittedKey(key), row)
		}
	}
}

// tabulate applies a coordinator's batch, which starts at an offset, to the table.
func (p *partition) tabulate(b batch.Batch, offset int64) {
	for pair := range b.Pairs() {
		key := shadowindex.CommittedKey(pair.Key)
		if b.IsTransactional() {
			key = shadowindex.PendingKey(b.ProducerID(), pair.Key)
		} else if pair.Value == nil {
			for _, open := range p.Open {
				p.setRow(shadowindex.PendingKey(open.Producer, pair.Key), shadowindex.Row{})
			}
		}
		p.setRow(key, shadowindex.Row{Value: bytes.Clone(pair.Value), Offset: offset})
		offset++
	}
}

func (p *partition) setRow(key shadowindex.RowKey, row shadowindex.Row) {
	if row.Value != nil || p.Table.Row(key).Value != nil {
		p.Table = p.Table.With(key, row)
		p.touchRow(key)
	}
}

func (p *partition) touchRow(key shadowindex.RowKey) {
	if p.touchedRows == nil {
		p.touchedRows = map[shadowindex.RowKey]struct{}{}
	}
	p.touchedRows[key] = struct{}{}
}

// Producer is what a partition knows of one producer.
type Producer struct {
	shadowindex.Producer
	// First is the first offset of its open transaction, or -1.
	First int64
}

func (p *partition) producer(id int64) Producer {
	producer := Producer{p.Producers[id], -1}
	if i := p.OpenAt(id); i >= 0 {
		producer.First = p.Open[i].First
	}
	return producer
}

// Producers lists a partition's producers by ID, if this node leads it.
func (s *Shard) Producers(id shadowindex.PartitionID) (producers []Producer, served bool) {
	served = s.Serving() && look(s.machine, func(s *state) bool {
		if p := s.partitions[id]; p != nil {
			for _, producer := range slices.Sorted(maps.Keys(p.Producers)) {
				producers = append(producers, p.producer(producer))
			}
		}
		return s.isOpen(id)
	})
	return producers, served
}

// InTransaction returns the condition for another batch of a transaction that is open in a partition.
func (s *Shard) InTransaction(id shadowindex.PartitionID, by batch.Producer) (c Condition, open bool) {
	open = look(s.machine, func(s *state) bool {
		p := s.partitions[id]
		if p == nil {
			return false
		}
		producer := p.producer(by.ID)
		c.Decision = producer.Decision
		return producer.First >= 0 && producer.Epoch == by.Epoch
	})
	return c, open
}

// Coordinated is an internal partition at one instant.
type Coordinated struct {
	shadowindex.Table
	// Epoch is the leader epoch, and Token that of the last write.
	Epoch int32
	Token uint64
}

// Coordinated returns an internal partition, if this replica has it. Accepts says whether it is current.
func (s *Shard) Coordinated(id shadowindex.PartitionID) Coordinated {
	return look(s.machine, func(s *state) Coordinated {
		if p := s.partitions[id]; p != nil {
			return Coordinated{p.Table, p.epoch(s.term), p.token}
		}
		return Coordinated{Epoch: -1}
	})
}
