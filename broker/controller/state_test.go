package controller

import (
	"bytes"
	"errors"
	"testing"

	"shadowlog/internal/codec"
	"shadowlog/internal/golden"
	"shadowlog/shadowindex"
)

func create(specs ...Spec) []byte {
	return newEntry(kindCreate, func(w *codec.Writer) { codec.WriteList(w, specs, Spec.encode) })
}

// everyKind applies each kind of entry, and returns the entries and the view after each.
func everyKind(t testing.TB) (entries [][]byte, views []*View) {
	v := emptyView()
	apply := func(entry []byte) {
		next, res, err := v.apply(entry)
		if err = errors.Join(append(res.errs, err)...); err != nil {
			t.Fatal(err)
		}
		v, entries, views = next, append(entries, entry), append(views, next)
	}
	apply(newEntry(kindAdopt, func(w *codec.Writer) { w.Bytes(new(shadowindex.Catalog).Checkpoint()); w.Int(50) }))
	apply(newEntry(kindShards, func(w *codec.Writer) { w.Uint(3) }))
	apply(create(Spec{shadowindex.ID{1}, "a.b", map[string]string{"segment.ms": "9"}, 4}, Spec{shadowindex.ID{2}, "c", nil, 2}))
	apply(newEntry(kindProducerIDs, func(w *codec.Writer) { w.Uint(10) }))
	apply(newEntry(kindCommit, func(w *codec.Writer) { w.Bytes(v.ledger.Published.Manifest(v.Contents, 1)) }))
	apply(newEntry(kindDelete, func(w *codec.Writer) { codec.WriteList(w, []shadowindex.ID{{2}}, shadowindex.ID.Encode) }))
	apply(newEntry(kindRecord, func(w *codec.Writer) { w.Uint(1) }))
	return entries, views
}

func TestPartitionsSpreadEvenly(t *testing.T) {
	_, views := everyKind(t)
	load := map[shadowindex.ChainID]int{}
	for _, topic := range views[2].Topics {
		for _, p := range topic.Partitions {
			load[p.Shard]++
		}
	}
	if load[1] != 2 || load[2] != 2 || load[3] != 2 {
		t.Fatal(load)
	}
}

func TestEachTopicOfARequestGetsItsOwnAnswer(t *testing.T) {
	_, views := everyKind(t)
	errs := views[2].Check([]Spec{
		{Name: "c", Partitions: 1}, {Name: "a_b", Partitions: 1}, {Name: "big", Partitions: MaxPartitions},
		{ID: shadowindex.ID{3}, Name: "fine", Partitions: 1}, {Name: "fine", Partitions: 1},
	})
	for i, want := range []error{ErrTopicExists, ErrTopicCollides, ErrTooManyPartitions, nil, ErrTopicExists} {
		if !errors.Is(errs[i], want) {
			t.Errorf("topic %d: got %v, want %v", i, errs[i], want)
		}
	}
	if len(views[2].Topics) != 2 {
		t.Error("checking changed the view")
	}
}

func TestOldViewsStayAsTheyWereAndSnapshotsLoseNothing(t *testing.T) {
	entries, views := everyKind(t)
	for i := 1; i < len(entries); i++ {
		v, err := decodeView(views[i-1].encode())
		if err == nil {
			v, _, err = v.apply(entries[i])
		}
		if err != nil || !bytes.Equal(v.encode(), views[i].encode()) {
			t.Errorf("entry %d after a snapshot gave another view: %v", i, err)
		}
	}
}

func TestFormatsAreUnchanged(t *testing.T) {
	entries, views := everyKind(t)
	var all codec.Writer
	codec.WriteList(&all, entries, func(entry []byte, w *codec.Writer) { w.Bytes(entry) })
	golden.Check(t, "entries.v1", all.B)
	golden.Check(t, "snapshot.v1", views[5].encode())
}

func FuzzDecode(f *testing.F) {
	entries, views := everyKind(f)
	for _, raw := range append(entries, views[5].encode()) {
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		_, _ = decodeView(golden.Reseal(raw))
		if v, _, err := views[5].apply(raw); err == nil {
			if _, err := decodeView(v.encode()); err != nil {
				t.Fatalf("an accepted entry gave a snapshot that does not load: %v", err)
			}
		}
	})
}
