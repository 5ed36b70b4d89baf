package history

import (
	"fmt"
	"maps"
	"slices"
)

// Ledger is what the clients of transactions did and saw.
type Ledger struct {
	// Transactions is indexed by writer, and then by number.
	Transactions [][]Transaction
	// Groups is how many consumer groups copy every committed entry, exactly once.
	Groups int
	Audits []*Audit
}

// Transaction is Acknowledged if its commit was, and Refused if no commit was asked for.
type Transaction struct {
	Outcome Outcome
	Parts   int
}

// Entry is one part of a transaction.
type Entry struct{ Writer, Number, Part int }

func (e Entry) String() string { return fmt.Sprintf("%d/%d/%d", e.Writer, e.Number, e.Part) }

// Copy is an entry as one group has written it again.
type Copy struct {
	Entry
	Group int
}

// Audit is what one read_committed consumer got.
type Audit struct {
	Site Site
	// Final is set once it has read to the end, after all writing.
	Final   bool
	Entries map[Entry]int
	Copies  map[Copy]int
	// Latest has, for each writer, the numbers that it saw in the compacted topic, in order.
	Latest map[int][]int
	// Inputs has each partition's entries in order, and Derived what a transform has made of them.
	Inputs, Derived map[int32][]Input
}

// Input is an entry, and its offset.
type Input struct {
	Entry
	Offset int64
}

func (i Input) String() string { return fmt.Sprint(i.Entry, "@", i.Offset) }

// NewAudit returns one that has seen nothing.
func NewAudit(site Site) *Audit {
	return &Audit{Site: site, Entries: map[Entry]int{}, Copies: map[Copy]int{}, Latest: map[int][]int{}, Inputs: map[int32][]Input{}, Derived: map[int32][]Input{}}
}

func (l *Ledger) transaction(writer, number int) (t Transaction, sent bool) {
	if sent = writer >= 0 && writer < len(l.Transactions) && number >= 0 && number < len(l.Transactions[writer]); sent {
		t = l.Transactions[writer][number]
	}
	return t, sent
}

func (l *Ledger) check(report Report) {
	// A transaction whose outcome its writer never learned is committed if anybody has seen any of it.
	seen := map[Entry]bool{}
	for _, a := range l.Audits {
		note := func(e Entry, times int, where string) {
			describe := func() string { return fmt.Sprintf("%s, %d times in %s on the %s", e, times, where, a.Site) }
			switch t, sent := l.transaction(e.Writer, e.Number); {
			case !sent || e.Part >= t.Parts:
				report.add(Phantom, describe)
			case t.Outcome == Refused:
				report.add(AbortedRead, describe)
			case times > 1:
				report.add(Duplicate, describe)
				fallthrough
			default:
				seen[Entry{Writer: e.Writer, Number: e.Number}] = true
			}
		}
		for e, times := range a.Entries {
			note(e, times, "the entries")
		}
		for c, times := range a.Copies {
			note(c.Entry, times, fmt.Sprint("the copies of group ", c.Group))
		}
		for _, writer := range slices.Sorted(maps.Keys(a.Latest)) {
			for _, number := range a.Latest[writer] {
				note(Entry{Writer: writer, Number: number}, 1, "the compacted topic")
			}
		}
	}
	for _, a := range l.Audits {
		a.checkDerived(report)
		for writer := 0; a.Final && writer < len(l.Transactions); writer++ {
			l.checkWhole(report, a, writer, seen)
		}
	}
}

func (l *Ledger) checkWhole(report Report, a *Audit, writer int, seen map[Entry]bool) {
	newest := -1
	for number, t := range l.Transactions[writer] {
		e := Entry{Writer: writer, Number: number}
		if t.Outcome != Acknowledged && !seen[e] {
			continue
		}
		found := 0
		for newest = number; e.Part < t.Parts; e.Part++ {
			found += min(a.Entries[e], 1)
			for group := range l.Groups {
				if a.Entries[e] > 0 && a.Copies[Copy{e, group}] == 0 {
					report.add(Undelivered, func() string { return fmt.Sprintf("group %d has no copy of %s on the %s", group, e, a.Site) })
				}
			}
		}
		describe := func() string {
			return fmt.Sprintf("%d/%d has %d of its %d parts on the %s", writer, number, found, t.Parts, a.Site)
		}
		if found == 0 && t.Outcome == Acknowledged {
			report.add(LostCommit, describe)
		} else if found < t.Parts {
			report.add(Torn, describe)
		}
	}
	if latest := a.Latest[writer]; newest >= 0 && (len(latest) == 0 || latest[len(latest)-1] != newest) {
		report.add(Torn, func() string {
			return fmt.Sprintf("%d/%d is not the last of its key in the compacted topic on the %s", writer, newest, a.Site)
		})
	}
}

// checkDerived reports the first place in each partition where the results are not the inputs. A tail may be ahead in either.
func (a *Audit) checkDerived(report Report) {
	for _, partition := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(sortedKeys(a.Inputs), sortedKeys(a.Derived))))) {
		inputs, derived, same := a.Inputs[partition], a.Derived[partition], 0
		for same < min(len(inputs), len(derived)) && inputs[same] == derived[same] {
			same++
		}
		if same < min(len(inputs), len(derived)) || a.Final && len(inputs) != len(derived) {
			next := func(list []Input) []Input { return list[same:min(len(list), same+3)] }
			report.add(Misderived, func() string {
				return fmt.Sprintf("after %d records, partition %d on the %s has the inputs %+v and the results %+v", same, partition, a.Site, next(inputs), next(derived))
			})
		}
	}
}
