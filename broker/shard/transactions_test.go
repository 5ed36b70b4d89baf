package shard

import (
	"errors"
	"slices"
	"testing"

	"shadowlog/internal/batch"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/shadowindex"
)

func (s *script) submit(c Condition, data []byte) Result {
	var a Append
	a.Add(Batch{Partition: first, Condition: c, Data: data})
	return s.apply(produceEntry(100, []*Append{&a}).B)
}

func decided(number int64) Condition {
	return Condition{Decision: shadowindex.Decision{Number: number}}
}

// transact writes one record for a transaction that was admitted after this many decisions.
func (s *script) transact(by batch.Producer, sequence int32, after int64) error {
	data := batchtest.Build(make([]batchtest.Record, 1), batchtest.Producer(by.ID, by.Epoch, sequence), batchtest.Transactional)
	return s.submit(decided(after), data).Err
}

func (s *script) mark(by batch.Producer, commit bool, decision int64) error {
	return s.submit(decided(decision), batch.Marker{Producer: by, Commit: commit}.Batch(1)).Err
}

func (s *script) expectEnds(stable, end int64) {
	s.t.Helper()
	if p, _ := s.machine.state.readable(first); p.Stable() != stable || p.End != end {
		s.t.Fatalf("stable to %d of %d, want %d of %d", p.Stable(), p.End, stable, end)
	}
}

func (s *script) must(errs ...error) {
	s.t.Helper()
	if err := errors.Join(errs...); err != nil {
		s.t.Fatal(err)
	}
}

var ann, bob = batch.Producer{ID: 7}, batch.Producer{ID: 8}

func TestOldestOpenTransactionHoldsBackTheStableOffset(t *testing.T) {
	s := newScript(t)
	s.must(s.produce(-1, -1, -1, 1).Err, s.transact(ann, 0, 0), s.transact(bob, 0, 0), s.mark(bob, true, 1))
	s.expectEnds(1, 4)
	s.apply(expireEntry(101))
	s.apply(trimEntry(anyVersion, 7, []Trim{{first, 2}}))
	s.expectEnds(2, 4)
	s.must(s.transact(ann, 1, 0), s.mark(ann, false, 1))
	s.expectEnds(6, 6)
	if p, _ := s.machine.state.readable(first); !slices.Equal(p.Aborted, []shadowindex.Aborted{{Producer: ann.ID, First: 1, Marker: 5}}) {
		t.Fatalf("aborted: %v", p.Aborted)
	}
}

func TestDelayedMarkerDoesNotEndTheNextTransaction(t *testing.T) {
	s := newScript(t)
	s.must(s.transact(ann, 0, 0), s.mark(ann, true, 1), s.transact(ann, 1, 1), s.mark(ann, true, 1))
	s.expectEnds(2, 3)
}

func TestBatchThatItsMarkerOvertookOpensNothing(t *testing.T) {
	s := newScript(t)
	s.must(s.mark(ann, false, 1))
	if err := s.transact(ann, 0, 0); !errors.Is(err, ErrTransactionEnded) {
		t.Fatal(err)
	}
	s.expectEnds(1, 1)
}

func TestMarkerWithANewEpochFencesTheOld(t *testing.T) {
	s, next := newScript(t), batch.Producer{ID: ann.ID, Epoch: 1}
	s.must(s.transact(ann, 0, 0), s.mark(next, true, 1))
	for want, err := range map[error]error{ErrProducerFenced: s.transact(ann, 1, 1), ErrOutOfOrder: s.transact(next, 1, 1)} {
		if !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	s.must(s.transact(next, 0, 1))
	if err := s.produce(next.ID, next.Epoch, 1, 1).Err; !errors.Is(err, ErrInTransaction) {
		t.Errorf("a plain batch gave %v", err)
	}
}

// write is a coordinator's, with "" for a tombstone.
func (s *script) write(by batch.Producer, key, value string) error {
	pair := batch.Pair{Key: []byte(key)}
	if value != "" {
		pair.Value = []byte(value)
	}
	token := s.machine.state.partitions[first].token
	return s.submit(Condition{After: token, Token: token + 1}, batch.Build(by, 1, []batch.Pair{pair})).Err
}

func (s *script) expectRows(table shadowindex.Table, want ...string) {
	s.t.Helper()
	var got []string
	for key, value := range table.Scan(nil) {
		got = append(got, string(key)+"="+string(value))
	}
	for _, key := range table.Pending(nil) {
		got = append(got, string(key)+"?")
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("the table has %q, want %q", got, want)
	}
}

func TestRowsOfATransactionCountFromItsCommitAndInTheOrderOfTheirRecords(t *testing.T) {
	s, plain := newScript(t), batch.NoProducer
	p := s.machine.state.partitions[first]
	s.must(s.write(plain, "a", "1"), s.write(ann, "a", "2"), s.write(ann, "b", "2"), s.write(ann, "c", "2"), s.write(bob, "d", "2"))
	s.must(s.write(plain, "b", "3"), s.write(plain, "c", ""))
	s.apply(sealEntry(1))
	s.must(s.mark(ann, true, 1), s.mark(bob, false, 1))
	s.expectRows(p.Table, "a=2", "b=3")
	s.archive()
	s.expectRows(s.machine.state.published(first).Table, "a=1", "b=3", "a?", "b?", "d?")
	s.apply(sealEntry(2))
	s.archive()
	s.expectRows(s.machine.state.published(first).Table, "a=2", "b=3")
	if size := p.Table.Size(); size != 6 {
		t.Fatalf("two rows of three bytes take %d", size)
	}
}

func TestCoordinatorsWritesStopAtTheFirstThatIsMissing(t *testing.T) {
	s := newScript(t)
	for i, step := range []struct {
		after, token uint64
		want         error
	}{{0, 10, nil}, {11, 12, ErrOvertaken}, {12, 13, ErrOvertaken}, {10, 50, nil}, {10, 11, ErrOvertaken}} {
		data := batch.Build(batch.NoProducer, 1, []batch.Pair{{Key: []byte{'a' + byte(i)}, Value: []byte("1")}})
		if err := s.submit(Condition{After: step.after, Token: step.token}, data).Err; !errors.Is(err, step.want) {
			t.Errorf("step %d: got %v, want %v", i, err, step.want)
		}
	}
	s.expectRows(s.machine.state.partitions[first].Table, "a=1", "d=1")
}
