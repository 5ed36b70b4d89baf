package history

import (
	"slices"
	"testing"
)

// soundLedger has a commit, an abort, a commit whose reply was lost, and an abort whose writer does not know.
func soundLedger() (*Ledger, *Audit) {
	a := NewAudit(Cluster)
	for _, e := range []Entry{{0, 0, 0}, {0, 0, 1}, {0, 2, 0}, {0, 2, 1}} {
		a.Entries[e], a.Copies[Copy{e, 0}] = 1, 1
	}
	a.Inputs[1] = []Input{{Entry{0, 0, 0}, 0}, {Entry{0, 0, 1}, 1}, {Entry{0, 2, 0}, 6}}
	a.Derived[1] = slices.Clone(a.Inputs[1])
	a.Final, a.Latest[0] = true, []int{0, 2}
	return &Ledger{Transactions: [][]Transaction{{{Acknowledged, 2}, {Refused, 2}, {Unknown, 2}, {Unknown, 2}}}, Groups: 1, Audits: []*Audit{a}}, a
}

func TestEachAnomalyOfTransactionsIsFound(t *testing.T) {
	lose := func(a *Audit, entries ...Entry) {
		for _, e := range entries {
			delete(a.Entries, e)
			delete(a.Copies, Copy{e, 0})
		}
	}
	for name, c := range map[string]struct {
		spoil func(*Ledger, *Audit)
		want  []Kind
	}{
		"nothing":                  {func(*Ledger, *Audit) {}, nil},
		"an aborted entry":         {func(_ *Ledger, a *Audit) { a.Entries[Entry{0, 1, 0}] = 1 }, []Kind{AbortedRead}},
		"an aborted entry's copy":  {func(_ *Ledger, a *Audit) { a.Copies[Copy{Entry{0, 1, 0}, 0}] = 1 }, []Kind{AbortedRead}},
		"an aborted value":         {func(_ *Ledger, a *Audit) { a.Latest[0] = []int{1, 2} }, []Kind{AbortedRead}},
		"half of a commit":         {func(_ *Ledger, a *Audit) { lose(a, Entry{0, 0, 1}) }, []Kind{Torn}},
		"half of an unknown":       {func(_ *Ledger, a *Audit) { lose(a, Entry{0, 2, 0}) }, []Kind{Torn}},
		"a value compacted away":   {func(_ *Ledger, a *Audit) { a.Latest[0] = []int{0} }, []Kind{Torn}},
		"none of a commit":         {func(_ *Ledger, a *Audit) { lose(a, Entry{0, 0, 0}, Entry{0, 0, 1}) }, []Kind{LostCommit}},
		"a copy made twice":        {func(_ *Ledger, a *Audit) { a.Copies[Copy{Entry{0, 0, 0}, 0}]++ }, []Kind{Duplicate}},
		"an entry that is skipped": {func(_ *Ledger, a *Audit) { delete(a.Copies, Copy{Entry{0, 0, 0}, 0}) }, []Kind{Undelivered}},
		"an entry from nowhere":    {func(_ *Ledger, a *Audit) { a.Entries[Entry{0, 9, 0}] = 1 }, []Kind{Phantom}},
		"a result made twice":      {func(_ *Ledger, a *Audit) { a.Derived[1] = append(a.Derived[1], a.Derived[1][2]) }, []Kind{Misderived}},
		"a result that is missing": {func(_ *Ledger, a *Audit) { a.Derived[1] = a.Derived[1][:2] }, []Kind{Misderived}},
		"results out of order":     {func(_ *Ledger, a *Audit) { slices.Reverse(a.Derived[1]) }, []Kind{Misderived}},
		"a result elsewhere":       {func(_ *Ledger, a *Audit) { a.Derived[2] = a.Derived[1][:1] }, []Kind{Misderived}},
		"an entry that only a tail saw": {func(l *Ledger, _ *Audit) {
			l.Audits = append(l.Audits, &Audit{Entries: map[Entry]int{{0, 3, 0}: 1}})
		}, []Kind{Torn}},
	} {
		l, a := soundLedger()
		c.spoil(l, a)
		if got := Check(&History{Ledger: *l}).Kinds(); !slices.Equal(got, c.want) {
			t.Errorf("%s: found %q, want %q", name, got, c.want)
		}
	}
}
