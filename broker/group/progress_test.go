package group

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/shadowindex"
)

var mask = &shadowindex.Transform{Name: "mask.v2", Lineage: shadowindex.ID{7}}

func (w *world) advanceFrom(ctx context.Context, from, to int64) error {
	offsets := w.at("a", 0, to)
	offsets[0].Metadata = From(offsets[0].PartitionID.Topic, from)
	return w.Commit(ctx, mask.Group(), transactional(anonymous), offsets)
}

func (w *world) deploy(t *shadowindex.Transform) {
	w.set(func() { w.known = new(*w.known); w.known.Transforms = shadowindex.Transforms{t.Name: t} })
}

func (w *world) progress() int64 {
	offsets, err := w.Fetch(w.t.Context(), mask.Group(), Query{Partitions: []Offset{{Topic: "a"}}}, budget())
	w.is(err, nil)
	return offsets[0].Offset
}

func TestOfTheCommitsThatRestOnOneOffsetOnlyOneTakesEffect(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		ctx := t.Context()
		w.deploy(mask)
		w.is(w.advanceFrom(ctx, 0, 5), kerr.IllegalGeneration)
		w.is(w.advanceFrom(ctx, -1, 5), nil)
		for range 2 {
			w.is(w.advanceFrom(ctx, -1, 6), kerr.IllegalGeneration)
			w.is(w.advanceFrom(ctx, 5, 6), kerr.IllegalGeneration)
			w.failOver()
		}
		w.endTransaction(false)
		w.is(w.advanceFrom(ctx, 5, 9), kerr.IllegalGeneration)
		w.is(w.advanceFrom(ctx, -1, 6), nil)
		w.endTransaction(true)
		w.is(w.advanceFrom(ctx, -1, 7), kerr.IllegalGeneration)
		w.shows("6", w.progress())

		// The first write is not yet in the table, and its client has gone.
		gate, outcomes := make(chan struct{}), make(chan error, 2)
		w.set(func() { w.gate = gate })
		gone, leave := context.WithCancel(ctx)
		go func() { outcomes <- w.advanceFrom(gone, 6, 8) }()
		synctest.Wait()
		leave()
		go func() { outcomes <- w.advanceFrom(ctx, 6, 9) }()
		synctest.Wait()
		close(gate)
		if first, second := <-outcomes, <-outcomes; (first == nil) == (second == nil) {
			t.Fatalf("got %v and %v", first, second)
		}
		w.endTransaction(true)
		w.shows("8", w.progress())

		w.setTopic("a", 0)
		w.setTopic("a", 1)
		w.deploy(mask)
		w.is(w.advanceFrom(ctx, 8, 9), kerr.IllegalGeneration)
		w.is(w.advanceFrom(ctx, -1, 1), nil)
	})
}

func TestATransformsProgressExpiresOnlyOnceItIsDeleted(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.deploy(mask)
		w.is(w.advanceFrom(t.Context(), -1, 5), nil)
		w.endTransaction(true)
		pass(2 * OffsetsRetention)
		w.shows("5", w.progress())
		w.deploy(&shadowindex.Transform{Name: mask.Name, Lineage: shadowindex.ID{8}})
		pass(2 * RetentionCheckInterval)
		w.shows("-1", w.progress())
		w.is(w.advanceFrom(t.Context(), -1, 5), kerr.IllegalGeneration)
	})
}
