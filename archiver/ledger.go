package archiver

import (
	"bytes"
	"fmt"

	"shadowlog/internal/codec"
	"shadowlog/shadowindex"
)

// Ledger is the part of a group's replicated state that lies behind Chain. It does no I/O.
type Ledger[S shadowindex.State] struct {
	Published  S
	Unrecorded []byte
	// marks say when some manifests were recorded, oldest first. They thin out with age, and are never changed in place.
	marks []mark
}

type mark struct {
	manifest uint64
	time     int64
}

// A wait that is measured by the marks runs over by at most this share of itself.
const markPrecision = 8

// PublishedBy returns a manifest that was in the bucket by a time, or 0.
func (l *Ledger[S]) PublishedBy(time int64) (manifest uint64) {
	for i := 0; i < len(l.marks) && l.marks[i].time <= time; i++ {
		manifest = l.marks[i].manifest
	}
	return manifest
}

// Mark notes that the head is in the bucket at a time.
func (l *Ledger[S]) Mark(time int64) {
	marks := make([]mark, 0, len(l.marks)+1)
	for i, m := range l.marks {
		if n := len(marks); n == 0 || i+1 == len(l.marks) || markPrecision*(l.marks[i+1].time-marks[n-1].time) > time-l.marks[i+1].time {
			marks = append(marks, m)
		}
	}
	marks = append(marks, mark{l.Published.Head().Number, time})
	l.marks = marks
}

// Commit fixes the next manifest. It refuses one that was made from stale state.
func (l *Ledger[S]) Commit(manifest []byte) error {
	if l.Unrecorded != nil {
		return fmt.Errorf("%w: another is committed and not yet recorded", shadowindex.ErrStale)
	}
	err := l.Published.Check(manifest)
	if err == nil {
		l.Unrecorded = bytes.Clone(manifest)
	}
	return err
}

// Record folds the committed manifest into the published state.
func (l *Ledger[S]) Record(number uint64, time int64) error {
	if l.Unrecorded == nil || number != l.Published.Head().Number+1 {
		return fmt.Errorf("%w: manifest %d is not waiting to be recorded", shadowindex.ErrStale, number)
	}
	err := l.Published.Apply(l.Unrecorded)
	if err == nil {
		l.Unrecorded = nil
		l.Mark(time)
	}
	return err
}

// Encode writes the ledger into a snapshot.
func (l *Ledger[S]) Encode(w *codec.Writer) {
	w.Bytes(l.Published.Checkpoint())
	w.Bytes(l.Unrecorded)
	codec.WriteList(w, l.marks, func(m mark, w *codec.Writer) { w.Uint(m.manifest); w.Int(m.time) })
}

// DecodeLedger reverses Encode.
func DecodeLedger[S shadowindex.State](r *codec.Reader, decode func(checkpoint []byte) (S, error)) Ledger[S] {
	published, err := decode(r.Bytes())
	r.Require(err == nil)
	return Ledger[S]{published, append([]byte(nil), r.Bytes()...), codec.ReadList(r, func(r *codec.Reader) mark { return mark{r.Uint(), r.Int()} })}
}
