package txn

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker/coordinator"
	"shadowlog/internal/batch"
	"shadowlog/internal/golden"
	"shadowlog/shadowindex"
)

const (
	id      = "payments"
	timeout = 10_000
)

var partition = []shadowindex.PartitionID{{Topic: shadowindex.ID{1}}}

// world is a journal and a cluster, which outlast each coordinator.
type world struct {
	*Coordinator
	t    *testing.T
	stop func()

	mu             sync.Mutex
	table          shadowindex.Table
	epoch          int32
	ids, firstID   int64
	markers        []batch.Marker
	deposed, stuck bool
}

func inWorld(t *testing.T, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, stop: func() {}}
		w.failOver()
		defer func() { w.stop() }()
		test(w)
	})
}

func (w *world) failOver() {
	w.stop()
	w.epoch, w.deposed = w.epoch+1, false
	c, err := Load(w, w, slog.New(slog.DiscardHandler))
	w.expect(err, nil)
	tenure, end := context.WithCancel(w.t.Context())
	var running sync.WaitGroup
	running.Go(func() { c.Run(tenure) })
	w.Coordinator, w.stop = c, func() { end(); running.Wait() }
}

func (w *world) Epoch() int32 { return w.epoch }

func (w *world) Table() shadowindex.Table {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.table
}

func (w *world) Append(pairs []batch.Pair) coordinator.Write {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.deposed {
		w.table = w.table.With(shadowindex.CommittedKey(pairs[0].Key), shadowindex.Row{Value: pairs[0].Value})
	}
	return w.Confirm
}

func (w *world) AppendTo(coordinator.Transaction, []batch.Pair) coordinator.Write { panic("unused") }

func (w *world) Confirm(context.Context) error {
	if w.deposed {
		return coordinator.ErrMoved
	}
	return nil
}

func (w *world) FirstProducerID() int64 { return w.firstID }

func (w *world) NewProducerID(context.Context) (int64, error) { w.ids++; return w.ids, nil }

func (w *world) Mark(ctx context.Context, m batch.Marker, _ shadowindex.Decision, partitions []shadowindex.PartitionID) error {
	if w.stuck {
		<-ctx.Done()
		return ctx.Err()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for range partitions {
		w.markers = append(w.markers, m)
	}
	return nil
}

func (w *world) expect(got, want error) {
	w.t.Helper()
	if !errors.Is(got, want) {
		w.t.Fatalf("got %v, want %v", got, want)
	}
}

func (w *world) expectMarkers(want ...batch.Marker) {
	w.t.Helper()
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Equal(w.markers, want) {
		w.t.Fatalf("the markers are %+v, want %+v", w.markers, want)
	}
}

func (w *world) init(is batch.Producer) batch.Producer {
	w.t.Helper()
	given, err := w.Init(w.t.Context(), id, timeout, is)
	w.expect(err, nil)
	return given
}

func (w *world) admit(by batch.Producer, add bool) error {
	_, err := w.Admit(w.t.Context(), id, by, partition, add)
	return err
}

func (w *world) begin() batch.Producer {
	w.t.Helper()
	by := w.init(batch.NoProducer)
	w.expect(w.admit(by, true), nil)
	return by
}

func (w *world) end(by batch.Producer, commit, bump bool, want error) batch.Producer {
	w.t.Helper()
	next, err := w.End(w.t.Context(), id, by, commit, bump)
	w.expect(err, want)
	return next
}

func after(p batch.Producer) batch.Producer { return batch.Producer{ID: p.ID, Epoch: p.Epoch + 1} }

func TestRepeatedEndHasTheSameOutcome(t *testing.T) {
	for _, commit := range []bool{false, true} {
		for _, bump := range []bool{false, true} {
			inWorld(t, func(w *world) {
				by := w.begin()
				next := w.end(by, commit, bump, nil)
				synctest.Wait()
				w.failOver()
				if again := w.end(by, commit, bump, nil); again != next || (next == after(by)) != bump {
					w.t.Errorf("%v became %v, and then %v", by, next, again)
				}
				w.end(by, !commit, bump, kerr.InvalidTxnState)
				w.expectMarkers(batch.Marker{Producer: next, Commit: commit, CoordinatorEpoch: 1})
			})
		}
	}
}

func TestDelayedRequestsCannotEndOrJoinTheNextTransaction(t *testing.T) {
	inWorld(t, func(w *world) {
		by := w.begin()
		next := w.end(by, true, true, nil)
		w.expect(w.admit(by, true), kerr.ProducerFenced)
		w.expect(w.admit(next, false), kerr.TransactionAbortable)
		w.expect(w.admit(next, true), nil)
		w.end(by, true, true, kerr.ProducerFenced)
		w.end(by, false, true, kerr.ProducerFenced)
		w.expectMarkers(batch.Marker{Producer: next, Commit: true, CoordinatorEpoch: 1})
	})
}

func TestOnlyAnAbortEndsWhatHasNotBegun(t *testing.T) {
	inWorld(t, func(w *world) {
		by := w.init(batch.NoProducer)
		w.end(by, true, true, kerr.InvalidTxnState)
		w.end(by, false, false, kerr.InvalidTxnState)
		w.end(batch.Producer{ID: 99}, false, true, kerr.InvalidProducerIDMapping)
		if next := w.end(by, false, true, nil); next != after(by) {
			w.t.Errorf("%v became %v", by, next)
		}
	})
}

func TestNewProducerAbortsAndFencesTheOld(t *testing.T) {
	inWorld(t, func(w *world) {
		old := w.begin()
		if given := w.init(batch.NoProducer); given != after(after(old)) {
			w.t.Errorf("%v was followed by %v", old, given)
		}
		w.expectMarkers(batch.Marker{Producer: after(old), CoordinatorEpoch: 1})
		w.end(old, true, true, kerr.ProducerFenced)
		_, err := w.Init(w.t.Context(), id, timeout, old)
		w.expect(err, kerr.ProducerFenced)
	})
}

func TestProducerThatAsksTwiceForANewEpochGetsOne(t *testing.T) {
	inWorld(t, func(w *world) {
		by := w.begin()
		if first, second := w.init(by), w.init(by); first != after(by) || second != first {
			w.t.Errorf("%v got %v and %v", by, first, second)
		}
	})
}

func TestTimeoutAbortsThroughAFailover(t *testing.T) {
	inWorld(t, func(w *world) {
		by := w.begin()
		time.Sleep(timeout*time.Millisecond - time.Second)
		w.failOver()
		w.expectMarkers()
		time.Sleep(2 * time.Second)
		w.expectMarkers(batch.Marker{Producer: after(by), CoordinatorEpoch: 2})
		w.end(by, true, false, kerr.ProducerFenced)
		w.end(by, true, true, kerr.InvalidTxnState)
		if given := w.init(by); given != after(by) {
			w.t.Errorf("%v recovered as %v", by, given)
		}
	})
}

func TestNextCoordinatorSendsTheMarkersOfAnAnsweredCommit(t *testing.T) {
	inWorld(t, func(w *world) {
		w.stuck = true
		next := w.end(w.begin(), true, true, nil)
		w.expect(w.admit(next, true), kerr.ConcurrentTransactions)
		time.Sleep(2 * timeout * time.Millisecond)
		w.stop()
		w.stuck = false
		w.failOver()
		w.expect(w.admit(next, true), nil)
		w.expectMarkers(batch.Marker{Producer: next, Commit: true, CoordinatorEpoch: 1})
	})
}

func TestDeposedCoordinatorDecidesAndRefusesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		by := w.begin()
		w.deposed = true
		w.expect(w.admit(by, false), kerr.NotCoordinator)
		w.expect(w.admit(after(by), true), kerr.NotCoordinator)
		w.end(by, true, true, kerr.NotCoordinator)
		w.expectMarkers()
	})
}

func TestProducerGetsANewIDWhenItsEpochsRunOut(t *testing.T) {
	inWorld(t, func(w *world) {
		last := batch.Producer{ID: 40, Epoch: maxEpoch}
		w.expect(w.write(id, &Record{Producer: last, Previous: batch.NoProducer, Timeout: timeout}), nil)
		w.expect(w.admit(last, true), nil)
		if next, again := w.end(last, true, true, nil), w.end(last, true, true, nil); next != (batch.Producer{ID: 1}) || again != next {
			w.t.Errorf("it became %v, and then %v", next, again)
		}
		w.expectMarkers(batch.Marker{Producer: after(last), Commit: true, CoordinatorEpoch: 1})
	})
}

func TestUnusedIDExpires(t *testing.T) {
	inWorld(t, func(w *world) {
		w.init(batch.NoProducer)
		time.Sleep(IDExpiry - time.Minute)
		_, err := w.Describe(w.t.Context(), id)
		w.expect(err, nil)
		time.Sleep(expiryEvery)
		_, err = w.Describe(w.t.Context(), id)
		w.expect(err, kerr.TransactionalIDNotFound)
	})
}

var sample = Record{batch.Producer{ID: 5, Epoch: 3}, batch.Producer{ID: 5, Epoch: 2}, PrepareAbort, 60, 70, 80, partition, shadowindex.Decision{Epoch: 1, Number: 9}, batch.Producer{ID: 5, Epoch: 3}}

func TestFormatIsUnchanged(t *testing.T) { golden.Check(t, "record.v1", sample.encode()) }

func FuzzDecode(f *testing.F) {
	f.Add(sample.encode())
	f.Fuzz(func(t *testing.T, raw []byte) {
		if r, err := decodeRecord(golden.Reseal(raw)); err == nil {
			if again, err := decodeRecord(r.encode()); err != nil || !reflect.DeepEqual(r, again) || r.State.String() == "" {
				t.Fatalf("%+v became %+v, %v", r, again, err)
			}
		}
	})
}
