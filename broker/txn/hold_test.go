package txn

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/internal/batch"
)

func (w *world) isMarked() bool {
	ctx, cancel := context.WithTimeout(w.t.Context(), time.Second)
	defer cancel()
	return w.AwaitMarked(ctx) == nil
}

func TestPauseHoldsBackCommitsAndNotAborts(t *testing.T) {
	inWorld(t, func(w *world) {
		by, resume := w.begin(), w.Pause()
		_, err := w.End(w.t.Context(), id, by, false, false)
		w.expect(err, nil)
		w.expect(w.admit(by, true), nil)
		ended := make(chan error)
		go func() { _, err := w.End(w.t.Context(), id, by, true, false); ended <- err }()
		abort := batch.Marker{Producer: by, CoordinatorEpoch: 1}
		if w.expectMarkers(abort); !w.isMarked() {
			t.Error("a commit that is held back keeps the hold waiting")
		}
		resume()
		w.expect(<-ended, nil)
		w.expectMarkers(abort, batch.Marker{Producer: by, Commit: true, CoordinatorEpoch: 1})
	})
}

func TestHoldWaitsForTheMarkersOfACommitEvenAfterAFailover(t *testing.T) {
	inWorld(t, func(w *world) {
		by := w.begin()
		w.stuck = true
		_, err := w.End(w.t.Context(), id, by, true, false)
		w.expect(err, nil)
		for range 2 {
			if w.isMarked() {
				t.Error("the markers are taken for written")
			}
			w.failOver()
		}
		synctest.Wait()
		w.stuck = false
		if w.failOver(); !w.isMarked() {
			t.Error("the markers are never written")
		}
	})
}

func TestRestoreFencesProducersAndSendsNoMarkerForWhatTheyDecided(t *testing.T) {
	inWorld(t, func(w *world) {
		by := w.begin()
		w.stuck = true
		_, err := w.End(w.t.Context(), id, by, true, false)
		w.expect(err, nil)
		synctest.Wait()
		w.stop()
		w.stuck, w.firstID, w.ids = false, 100, 100
		w.failOver()
		w.expectMarkers()
		_, err = w.End(w.t.Context(), id, by, true, false)
		w.expect(err, kerr.ProducerFenced)
		w.expect(w.admit(by, true), kerr.ProducerFenced)
		_, err = w.Init(w.t.Context(), id, timeout, by)
		w.expect(err, kerr.ProducerFenced)
		if next := w.begin(); next.ID < w.firstID {
			t.Errorf("the new producer is %+v", next)
		}
	})
}
