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
	// aborted lists the transactions whose markers are not archived. Token is that of a coordinator's last write.
	aborted []shadowindex.Aborted
	token   uint64

	// What the next seal must carry: offsets from sealedEnd on and these producers and rows, or all of one that has arrived.
	arrived     bool
	sealedEnd   int64
	touched     map[int64]struct{}
	touchedRows map[shadowindex.RowKey]struct{}
}

func (p *partition) epoch(term uint64) int32 { return max(p.epochBase+int32(term), p.Epochs.Last()) }

// admit decides whether a batch is appended. For a retry it returns the offset that the first try got.
func (p *partition) admit(next Batch) (firstTry int64, retry bool, err error) {
	b, c := next.Data, next.Condition
	if c.Token != 0 {
		if c.After != p.token {
			return 0, false, ErrOvertaken
		}
		// Even if the batch is refused below, since the coordinator's next write does not depend on it.
		p.token = c.Token
	}
	producer, known := p.Producers[b.ProducerID()]
	switch {
	case b.ProducerID() < 0:
		return 0, false, nil
	case b.IsControl():
		retry, err = p.admitMarker(b, c)
		return 0, retry, err
	case known && b.ProducerEpoch() < producer.Epoch:
		return 0, false, ErrProducerFenced
	case c.Token == 0 && (known || b.ProducerID() >= p.ForgottenBelow):
		if firstTry, retry, err = checkSequence(b, producer); retry || err != nil {
			return firstTry, retry, err
		}
	}
	return 0, false, p.admitToTransaction(b, c)
}

// checkSequence applies Kafka's idempotence rules.
func checkSequence(b batch.Batch, producer shadowindex.Producer) (firstTry int64, retry bool, _ error) {
	next := int32(0)
	if b.ProducerEpoch() == producer.Epoch {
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
func (p *partition) append(next Batch, at hot.Batch, term uint64, time int64) {
	b := next.Data
	at.Offset, at.Span, at.MaxTime, at.Epoch = p.End, b.Span(), b.MaxTime(), p.epoch(term)
	if p.Epochs.Last() != at.Epoch {
		p.Epochs = append(p.Epochs, shadowindex.Epoch{Epoch: at.Epoch, Start: p.End})
	}
	p.hot, p.End = append(p.hot, at), at.End()
	if at.MaxTime < 0 {
		p.UntimedAt = time
	}
	if next.Condition.Token != 0 {
		p.tabulate(b, at.Offset)
	}
	if b.ProducerID() >= 0 {
		p.remember(next, at.Offset, time)
	}
}

func (p *partition) remember(next Batch, offset, time int64) {
	b := next.Data
	was := p.Producers[b.ProducerID()]
	producer := shadowindex.Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch(), Time: time, Decision: was.Decision}
	if was.Epoch == producer.Epoch {
		producer.Recent = was.Recent
	}
	if !b.IsControl() {
		copy(producer.Recent[1:], producer.Recent[:])
		producer.Recent[0] = shadowindex.ProducedBatch{Sequence: b.Sequence(), Span: b.Span(), Offset: offset}
	} else if next.Condition.Decision.After(was.Decision) {
		producer.Decision = next.Condition.Decision
	}
	p.SetProducer(producer)
	if p.touch(producer.ID); b.IsTransactional() {
		p.transact(b, offset)
	}
	if len(p.Producers) > maxProducers+len(p.Open) {
		byAge := slices.SortedFunc(maps.Values(p.Producers), func(a, b shadowindex.Producer) int {
			return cmp.Or(cmp.Compare(a.Time, b.Time), cmp.Compare(a.Recent[0].Offset, b.Recent[0].Offset), cmp.Compare(a.ID, b.ID))
		})
		for _, old := range byAge[:maxProducers/10] {
			if p.OpenAt(old.ID) < 0 {
				p.forget(old.ID)
			}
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
	for _, key := range slices.Sorted(maps.Keys(p.touchedRows)) {
		c.Rows = append(c.Rows, shadowindex.RowChange{Key: key, Row: p.Table.Row(key)})
	}
	if p.arrived {
		c = p.AsChange(id)
	}
	c.Open, c.Aborted = p.Open, slices.Concat(c.Aborted, shadowindex.MarkedFrom(p.aborted, p.sealedEnd))
	// A copy, or each waiting seal would pin an array that hot has since outgrown.
	batches := slices.Clone(p.hot[sort.Search(len(p.hot), func(i int) bool { return p.hot[i].Offset >= p.sealedEnd }):])
	p.sealedEnd, p.touched, p.touchedRows, p.arrived = p.End, nil, nil, false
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
