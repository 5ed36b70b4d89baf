package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker/shard"
	"shadowlog/broker/topicconfig"
	"shadowlog/internal/batch"
	"shadowlog/internal/buffer"
)

const (
	// recompressMemory bounds the recompressed batches that wait for their shards. Any one batch fits.
	recompressMemory = batch.MaxSize
	// A batch first gets room to grow by usualGrowth, or to usualRoom, so that a topic which allows large batches
	// does not take all of the memory for each small one.
	usualGrowth = 8
	usualRoom   = 2 << 20
)

// wave is the batches of a request that go to the shards together. A request is one wave, unless it runs out of memory
// for recompressing: a small request can grow a thousandfold.
type wave struct {
	appends  *shard.Appends
	entrants []entrant
	// recompressed are given back, with their weight, when the shards are done.
	recompressed []*buffer.Buffer
	weight       int64
}

// startWave makes room for this many batches.
func (p *production) startWave(batches int) {
	w := new(wave)
	p.waves.Add(1)
	p.wave, w.appends = w, shard.NewAppends(batches, func() {
		if w.weight > 0 {
			for _, b := range w.recompressed {
				b.Release()
			}
			p.recompressing.Release(w.weight)
		}
		p.landed()
	})
}

func (p *production) sendWave() {
	if len(p.wave.entrants) > 0 {
		p.admitEntrants(p.ctx, p.message, p.wave.entrants, p.wave.appends)
	}
	p.wave.appends.Submit()
}

// recompress returns the batch as its topic's compression.type has it. It may start another wave.
func (p *production) recompress(b batch.Batch, limits *topicconfig.Limits) (batch.Batch, error) {
	if !limits.Recompress || limits.Codec == b.Codec() {
		return b, nil
	}
	to, room := limits.Compression(), min(limits.MaxBatchBytes, max(usualRoom, usualGrowth*int64(len(b))))
	out, err := p.recompressWithin(room, b, to)
	if errors.Is(err, batch.ErrTooLarge) && room < limits.MaxBatchBytes {
		out, err = p.recompressWithin(limits.MaxBatchBytes, b, to)
	}
	if errors.Is(err, batch.ErrTooLarge) {
		err = refuse(kerr.MessageTooLarge,
			fmt.Sprintf("with the topic's compression.type, the batch is larger than its max.message.bytes of %d", limits.MaxBatchBytes))
	}
	return out, err
}

func (p *production) recompressWithin(room int64, b batch.Batch, to batch.Compression) (batch.Batch, error) {
	reserved := buffer.RoundUp(room)
	if !p.recompressing.TryAcquire(reserved) {
		// A request waits only while it holds nothing that the shards will not give back.
		p.sendWave()
		p.startWave(1)
		_ = p.recompressing.Acquire(context.WithoutCancel(p.ctx), reserved) // a request that was read is carried out
	}
	scratch := buffer.Get(int(room))
	defer scratch.Release()
	out, err := b.Recompress(scratch.B, to)
	weight := int64(buffer.RoundUp(len(out)))
	if p.recompressing.Release(reserved - weight); err != nil {
		return nil, err
	}
	kept := buffer.Get(len(out))
	copy(kept.B, out)
	p.wave.recompressed, p.wave.weight = append(p.wave.recompressed, kept), p.wave.weight+weight
	return kept.B, nil
}
