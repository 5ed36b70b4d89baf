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
func (l *Ledger[S]) Record(number uint64) error {
	if l.Unrecorded == nil || number != l.Published.Head().Number+1 {
		return fmt.Errorf("%w: manifest %d is not waiting to be recorded", shadowindex.ErrStale, number)
	}
	err := l.Published.Apply(l.Unrecorded)
	if err == nil {
		l.Unrecorded = nil
	}
	return err
}

// Encode writes the ledger into a snapshot.
func (l *Ledger[S]) Encode(w *codec.Writer) {
	w.Bytes(l.Published.Checkpoint())
	w.Bytes(l.Unrecorded)
}

// DecodeLedger reverses Encode.
func DecodeLedger[S shadowindex.State](r *codec.Reader, decode func(checkpoint []byte) (S, error)) Ledger[S] {
	published, err := decode(r.Bytes())
	r.Require(err == nil)
	return Ledger[S]{published, append([]byte(nil), r.Bytes()...)}
}
