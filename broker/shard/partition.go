package shard

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sort"

	"shadowlog/internal/batch"
	"shadowlog/internal/hot"
	"shadowlog/shadowindex"
)

var (
	// ErrOutOfOrder means that an idempotent producer skipped or repeated a sequence number.
	ErrOutOfOrder = errors.New("the batch's sequence number is not the producer's next one")
	// ErrProducerFenced means that the producer has since written with a higher epoch.
	ErrProducerFenced = errors.New("the producer has a newer epoch")
)

// Past this many producers, a partition forgets the tenth that wrote longest ago.
const maxProducers = 50_000

// partition is a partition as of the last applied entry. Its extents are in the published state. Only those that
// came with a hand-over are here, until they are published.
type partition struct {
	shadowindex.Partition
	epochBase int32
	// arrivedEnd is its end when it was opened.
	arrivedEnd int64
	// closed is set once the catalog has given the partition to another shard.
	closed bool
	// hot lists the batches that are still in this node's log. It grows at one end and is cut at the other, so a
	// copy of the slice can be read without a lock.
	hot []hot.Batch

	// What the next seal must carry: offsets from sealedEnd on and these producers, or all of one that has arrived.
	arrived   bool
	sealedEnd int64
	touched   map[int64]struct{}
}

func (p *partition) epoch(term uint64) int32 { return max(p.epochBase+int32(term), p.Epochs.Last()) }

// admit applies Kafka's idempotence rules. For a retry it returns the offset that the first try got.
func (p *partition) admit(b batch.Batch) (firstTry int64, retry bool, _ error) {
	if b.ProducerID() < 0 {
		return 0, false, nil
	}
	producer, known := p.Producers[b.ProducerID()]
	next := int32(0)
	switch {
	case !known && b.ProducerID() < p.ForgottenBelow:
		return 0, false, nil
	case known && b.ProducerEpoch() < producer.Epoch:
		return 0, false, ErrProducerFenced
	case known && b.ProducerEpoch() == producer.Epoch:
		for _, sent := range producer.Recent {
			if sent.Sequence == b.Sequence() && sent.Span == b.Span() {
				return sent.Offset, true, nil
			}
		}
		next = batch.AddSequence(producer.Recent[0].Sequence, producer.Recent[0].Span)
	}
	if b.Sequence() != next {
		return 0, false, ErrOutOfOrder
	}
	return 0, false, nil
}

// append gives an admitted batch its offsets. at says where in the log it lies.
func (p *partition) append(b batch.Batch, at hot.Batch, term uint64, time int64) {
	at.Offset, at.Span, at.MaxTime, at.Epoch = p.End, b.Span(), b.MaxTime(), p.epoch(term)
	if p.Epochs.Last() != at.Epoch {
		p.Epochs = append(p.Epochs, shadowindex.Epoch{Epoch: at.Epoch, Start: p.End})
	}
	p.hot, p.End = append(p.hot, at), at.End()
	if at.MaxTime < 0 {
		p.UntimedAt = time
	}
	if b.ProducerID() < 0 {
		return
	}
	producer := shadowindex.Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch(), Time: time}
	producer.Recent[0] = shadowindex.ProducedBatch{Sequence: b.Sequence(), Span: b.Span(), Offset: at.Offset}
	if was := p.Producers[producer.ID]; was.Epoch == producer.Epoch {
		copy(producer.Recent[1:], was.Recent[:])
	}
	p.SetProducer(producer)
	p.touch(producer.ID)
	if len(p.Producers) > maxProducers {
		byAge := slices.SortedFunc(maps.Values(p.Producers), func(a, b shadowindex.Producer) int {
			return cmp.Compare(a.Recent[0].Offset, b.Recent[0].Offset)
		})
		for _, old := range byAge[:maxProducers/10] {
			p.forget(old.ID)
		}
	}
}

func (p *partition) touch(producer int64) {
	if p.touched == nil {
		p.touched = map[int64]struct{}{}
	}
	p.touched[producer] = struct{}{}
}

func (p *partition) forget(producer int64) {
	delete(p.Producers, producer)
	p.touch(producer)
	p.ForgottenBelow = max(p.ForgottenBelow, producer, producer+1) // the sum may wrap
}

// seal returns what has changed since the last seal.
func (p *partition) seal(id shadowindex.PartitionID) (shadowindex.Change, []hot.Batch) {
	c := shadowindex.Change{ID: id, Generation: p.Generation, Start: p.Start, End: p.End, ForgottenBelow: p.ForgottenBelow, UntimedAt: p.UntimedAt}
	c.Epochs = slices.Clip(p.Epochs[sort.Search(len(p.Epochs), func(i int) bool { return p.Epochs[i].Start >= p.sealedEnd }):])
	for _, producerID := range slices.Sorted(maps.Keys(p.touched)) {
		if producer, ok := p.Producers[producerID]; ok {
			c.Producers = append(c.Producers, producer)
		} else {
			c.Expired = append(c.Expired, producerID)
		}
	}
	if p.arrived {
		c = p.AsChange(id)
	}
	// A copy, or each waiting seal would pin an array that hot has since outgrown.
	batches := slices.Clone(p.hot[sort.Search(len(p.hot), func(i int) bool { return p.hot[i].Offset >= p.sealedEnd }):])
	p.sealedEnd, p.touched, p.arrived = p.End, nil, false
	return c, batches
}

// trim forgets the batches in entries below first, and returns how many there were.
func (p *partition) trim(first uint64) int {
	return p.cut(sort.Search(len(p.hot), func(i int) bool { return p.hot[i].Index >= first }))
}

// cut forgets the first n batches, and returns n.
func (p *partition) cut(n int) int {
	// Copying when most has gone frees the array of a partition that has fallen idle.
	if p.hot = p.hot[n:]; n >= len(p.hot) {
		p.hot = append([]hot.Batch(nil), p.hot...)
	}
	return n
}
