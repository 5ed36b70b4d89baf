package shard

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"shadowlog/internal/batch"
	"shadowlog/internal/batch/batchtest"
	"shadowlog/internal/codec"
	"shadowlog/internal/golden"
	"shadowlog/shadowindex"
)

var first = shadowindex.PartitionID{Topic: shadowindex.ID{1}}

// script applies entries as Raft would, and remembers them.
type script struct {
	t       testing.TB
	machine *machine
	term    uint64
	entries [][]byte
}

func newScript(t testing.TB) *script {
	s := &script{t: t, machine: &machine{state: newState(1)}, term: 2}
	s.apply(adoptEntry(shadowindex.NewShard(1), 0, 1))
	s.apply(assignment{version: 2, open: []opening{{id: first, epochBase: -2}}}.entry())
	return s
}

func (s *script) apply(entry []byte) Result {
	s.t.Helper()
	s.entries = append(s.entries, entry)
	results, err := s.machine.Apply(uint64(len(s.entries)), s.term, entry)
	if err != nil {
		s.t.Fatal(err)
	}
	return results[0]
}

func (s *script) produce(id int64, epoch int16, sequence int32, records int) Result {
	var a Append
	a.Add(Batch{Partition: first, Data: batchtest.Build(make([]batchtest.Record, records), batchtest.Producer(id, epoch, sequence))})
	return s.apply(produceEntry(100, []*Append{&a}).B)
}

// manifest is the oldest seal's, with made-up extents.
func (s *script) manifest() []byte {
	state := s.machine.state
	seal := state.seals[0]
	delta := seal.Delta
	delta.Changes = slices.Clone(delta.Changes)
	for i, batches := range seal.Batches {
		if len(batches) > 0 {
			block := shadowindex.Block{Offset: batches[0].Offset, End: delta.Changes[i].End, Size: 100}
			delta.Changes[i].Extents = []shadowindex.Extent{{Block: block, SegmentSize: 100}}
		}
	}
	return delta.Manifest(state.ledger.Published.Head(), seal.Time)
}

func (s *script) archive() {
	s.t.Helper()
	number := s.machine.state.seals[0].Number
	if err := errors.Join(s.apply(commitEntry(s.manifest())).Err, s.apply(recordEntry(number, 5)).Err); err != nil {
		s.t.Fatal(err)
	}
}

func TestSequenceWrapsToZero(t *testing.T) {
	s := newScript(t)
	s.machine.state.partitions[first].ForgottenBelow = 8
	for i, step := range []struct {
		sequence int32
		want     Result
	}{{math.MaxInt32 - 1, Result{}}, {2, Result{Err: ErrOutOfOrder}}, {1, Result{Offset: 3}}, {math.MaxInt32 - 1, Result{}}} {
		if got := s.produce(7, 0, step.sequence, 3); got != step.want {
			t.Fatalf("step %d: got %+v, want %+v", i, got, step.want)
		}
	}
}

func TestSealCarriesTheStateOfItsOwnMoment(t *testing.T) {
	s := newScript(t)
	s.produce(7, 0, 0, 1)
	s.apply(sealEntry(1))
	s.term++
	s.produce(7, 0, 1, 1)
	s.produce(8, 0, 0, 1)
	s.archive()
	p := s.machine.state.ledger.Published.Partitions[first]
	if p.End != 1 || len(p.Producers) != 1 || p.Producers[7].Recent[0].Sequence != 0 || len(p.Epochs) != 1 {
		t.Fatalf("the first manifest gave %+v", p)
	}
	s.apply(expireEntry(101))
	s.apply(sealEntry(2))
	s.archive()
	if want := (shadowindex.Epochs{{Epoch: 0, Start: 0}, {Epoch: 1, Start: 1}}); p.End != 3 || len(p.Producers) != 0 ||
		p.ForgottenBelow != 9 || !slices.Equal(p.Epochs, want) {
		t.Fatalf("the second manifest gave %+v", p)
	}
}

func TestDeposedLeadersLateEntriesChangeNothing(t *testing.T) {
	s := newScript(t)
	s.produce(-1, -1, -1, 1)
	s.apply(sealEntry(1))
	late := s.manifest()
	s.archive()
	s.produce(-1, -1, -1, 1)
	s.apply(sealEntry(2))
	for name, entry := range map[string][]byte{
		"intent":     intendEntry(1, []shadowindex.SegmentID{{Attempt: 5}}),
		"manifest":   commitEntry(late),
		"record":     recordEntry(1, 5),
		"retention":  trimEntry(1, 7, []Trim{{first, 1}}),
		"upkeep":     upkeepEntry(&shadowindex.Upkeep{Number: 2}, nil),
		"claim":      upkeepEntry(&shadowindex.Upkeep{Number: 1}, []shadowindex.SegmentID{{Attempt: 5}}),
		"arrival":    arriveEntry(1, []arrival{{Change: shadowindex.Change{ID: first, Generation: 1}}}),
		"assignment": assignment{version: 1, drop: []shadowindex.PartitionID{first}}.entry(),
	} {
		before := s.machine.state.clone()
		before.applied++
		if err := s.apply(entry).Err; err == nil || !bytes.Equal(before.encode(), s.machine.state.encode()) {
			t.Errorf("a late %s gave %v, or changed the state", name, err)
		}
	}
}

func TestSnapshotAndTrimWaitForTheArchive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScript(t)
		s.produce(-1, -1, -1, 1)
		persist, saved := s.machine.Snapshot(), make(chan error, 1)
		go func() { _, err := persist(t.Context()); saved <- err }()
		s.apply(sealEntry(1))
		s.produce(-1, -1, -1, 1)
		s.apply(commitEntry(s.manifest()))
		if synctest.Wait(); len(saved) > 0 || s.machine.state.needed() != 3 {
			t.Fatalf("saved early, or entry %d is the first needed", s.machine.state.needed())
		}
		s.apply(recordEntry(1, 5))
		if err := <-saved; err != nil || s.machine.state.needed() != 5 {
			t.Fatalf("error %v, and entry %d is the first needed", err, s.machine.state.needed())
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := s.machine.Snapshot()(ctx); err == nil {
			t.Fatal("a snapshot with unarchived records was saved at shutdown")
		}
	})
}

func TestOldestProducersAreForgottenPastTheLimit(t *testing.T) {
	s := newScript(t)
	for id := range int64(maxProducers + 1) {
		s.produce(id, 0, 0, 1)
	}
	p := s.machine.state.partitions[first]
	if _, kept := p.Producers[maxProducers/10]; !kept || len(p.Producers) > maxProducers || s.produce(0, 0, 1, 1).Err != nil {
		t.Fatalf("%d producers are left, or a forgotten one cannot go on", len(p.Producers))
	}
}

// everyKind is a history with each kind of entry, that ends in the middle of everything.
func everyKind(t testing.TB) *script {
	s, second := newScript(t), shadowindex.PartitionID{Topic: shadowindex.ID{2}}
	s.apply(assignment{version: 3, open: []opening{{second, 1, 4}}}.entry())
	s.produce(7, 1, 0, 2)
	s.must(s.write(batch.NoProducer, "a", "1"), s.write(bob, "b", "2"), s.mark(bob, false, 1))
	s.apply(sealEntry(5))
	s.archive()
	s.apply(leadEntry())
	s.apply(trimEntry(anyVersion, 7, []Trim{{first, 1}}))
	s.apply(reserveEntry([]shadowindex.SegmentID{{Attempt: 8}, {Attempt: 9}}))
	s.apply(upkeepEntry(&shadowindex.Upkeep{Number: 1, Edits: []shadowindex.Edit{{ID: first}}}, []shadowindex.SegmentID{{Attempt: 8}}))
	s.apply(expireEntry(101))
	s.produce(9, 0, 0, 1)
	s.apply(sealEntry(6))
	s.apply(intendEntry(2, []shadowindex.SegmentID{{Incarnation: 1, Shard: 1, Attempt: 77}}))
	s.apply(commitEntry(s.manifest()))
	s.apply(assignment{version: 4, drop: []shadowindex.PartitionID{second}}.entry())
	s.produce(9, 0, 1, 3)
	s.must(s.write(bob, "a", "3"), s.mark(bob, false, 1), s.write(batch.Producer{ID: 11}, "c", "4"))
	third, extent := shadowindex.PartitionID{Topic: shadowindex.ID{3}}, shadowindex.Extent{Block: shadowindex.Block{End: 5, Size: 100}, SegmentSize: 100}
	s.apply(arriveEntry(5, []arrival{{shadowindex.Change{ID: third, Generation: 1, End: 5, Extents: []shadowindex.Extent{extent}, Whole: &shadowindex.Past{}}, 20}}))
	s.apply(witnessEntry(5))
	s.apply(assignment{version: 6, close: []shadowindex.PartitionID{first}}.entry())
	return s
}

func TestSnapshotAtAnyEntryPlusReplayGivesTheSameState(t *testing.T) {
	whole := everyKind(t)
	for cut := range whole.entries {
		s := &script{t: t, machine: &machine{state: newState(1)}, term: whole.term}
		for i, entry := range whole.entries {
			if s.apply(entry); i == cut {
				if err := s.machine.Restore(s.machine.state.clone().encode(), 1); err != nil {
					t.Fatal(err)
				}
			}
		}
		if !bytes.Equal(s.machine.state.encode(), whole.machine.state.encode()) || s.machine.state.hotBatches != 9 {
			t.Errorf("a snapshot after entry %d changed the outcome", cut+1)
		}
	}
}

func TestEntryFromANewerReleaseStopsTheShard(t *testing.T) {
	if _, err := newState(1).apply(1, 1, []byte{99}); !errors.Is(err, codec.ErrNewer) || !strings.Contains(err.Error(), "upgrade") {
		t.Fatal(err)
	}
}

func TestFormatsAreUnchanged(t *testing.T) {
	s := everyKind(t)
	var entries codec.Writer
	codec.WriteList(&entries, s.entries, func(entry []byte, w *codec.Writer) { w.Bytes(entry) })
	golden.Check(t, "entries.v1", entries.B)
	golden.Check(t, "snapshot.v1", s.machine.state.encode())
}

// FuzzDecode applies an entry at any point of a history, since most kinds are refused at most points.
func FuzzDecode(f *testing.F) {
	s, replay := everyKind(f), newState(1)
	snapshots := [][]byte{replay.encode()}
	for i, entry := range s.entries {
		f.Add(entry, uint8(i))
		if _, err := replay.apply(uint64(i+1), s.term, entry); err != nil {
			f.Fatal(err)
		}
		snapshots = append(snapshots, replay.encode())
	}
	f.Add(s.machine.state.encode(), uint8(0))
	f.Fuzz(func(t *testing.T, raw []byte, after uint8) {
		raw = golden.ResealNested(raw)
		state, err := decodeState(golden.Reseal(raw))
		if err != nil {
			if state, err = decodeState(snapshots[int(after)%len(snapshots)]); err != nil {
				t.Fatal(err)
			}
			_, err = state.apply(state.applied+1, s.term, raw)
		}
		if err == nil {
			if _, err := decodeState(state.encode()); err != nil {
				t.Fatalf("an accepted input gave a snapshot that does not load: %v", err)
			}
		}
	})
}
