package history

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sort"
	"time"
)

type place struct {
	partition Partition
	offset    int64
}

func (p place) String() string { return fmt.Sprintf("p%d@%d", p.partition, p.offset) }

func comparePlaces(a, b place) int {
	return cmp.Or(cmp.Compare(a.partition, b.partition), cmp.Compare(a.offset, b.offset))
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }

type checker struct {
	*History
	report Report
	// The first that the cluster said of each place and of each record, in an acknowledgement or else in a poll.
	recordAt map[place]Record
	placeOf  map[Record]place
	// ends is how far each partition is known to reach.
	ends map[Partition]int64
}

// Check returns the anomalies in a finished history. Only the ledger has transactions, so a partition with no Policy
// has a record at every offset from 0 to its end.
func Check(h *History) Report {
	c := &checker{History: h, report: Report{}, recordAt: map[place]Record{}, placeOf: map[Record]place{}, ends: map[Partition]int64{}}
	maps.Copy(c.ends, h.Ends)
	h.Ledger.check(c.report)
	c.checkSends()
	for _, site := range []Site{Cluster, Replica} { // the replica is held against all that the cluster said
		for _, r := range h.Readers {
			if r.Site == site {
				c.checkPolls(r)
				c.checkRecords(r)
			}
		}
		for _, pass := range h.Passes {
			if pass.Site == site {
				c.checkRecords(&pass.Reader)
			}
		}
	}
	places := slices.SortedFunc(maps.Keys(c.recordAt), comparePlaces)
	c.checkOrder(places)
	c.checkSurvival(places)
	c.checkProgress()
	c.checkPruned(places)
	c.checkProbes()
	c.checkExits()
	for _, i := range h.Incidents {
		c.report.add(i.Kind, func() string { return h.clock(i.At) + " " + i.What })
	}
	return c.report
}

func (c *checker) send(r Record) (Send, bool) {
	if int64(r.Producer) >= int64(len(c.Sends)) || int64(r.Sequence) >= int64(len(c.Sends[r.Producer])) {
		return Send{}, false
	}
	return c.Sends[r.Producer][r.Sequence], true
}

// describe names a record with what its producer was told.
func (c *checker) describe(r Record) string {
	if s, sent := c.send(r); sent && s.Outcome == Acknowledged {
		return fmt.Sprintf("%s (acknowledged as %s at %s)", r, place{s.Partition, s.Offset}, c.clock(s.At))
	} else if sent {
		return fmt.Sprintf("%s (%s)", r, s.Outcome)
	}
	return r.String()
}

func (c *checker) checkSends() {
	for producer, sends := range c.Sends {
		for sequence, s := range sends {
			switch record := (Record{uint32(producer), uint32(sequence)}); s.Outcome {
			case Acknowledged:
				c.claim("an acknowledgement", place{s.Partition, s.Offset}, record)
			case Pending:
				c.report.add(StuckProducer, func() string { return fmt.Sprintf("%s to p%d was never answered", record, s.Partition) })
			}
		}
	}
}

// claim notes that the cluster put a record at a place.
func (c *checker) claim(witness string, at place, record Record) {
	c.ends[at.partition] = max(c.ends[at.partition], at.offset+1)
	if other, taken := c.recordAt[at]; !taken {
		c.recordAt[at] = record
	} else if other != record {
		c.report.add(Conflict, func() string {
			return fmt.Sprintf("%s has %s at %s, which held %s", witness, c.describe(record), at, c.describe(other))
		})
	}
	if other, placed := c.placeOf[record]; !placed {
		c.placeOf[record] = at
	} else if other != at && record != Garbled {
		c.report.add(Moved, func() string { return fmt.Sprintf("%s has %s at %s, and it was at %s", witness, record, at, other) })
	}
}

func (c *checker) checkPolls(r *Reader) {
	for _, p := range sortedKeys(r.Runs) {
		next := r.From
		for _, run := range r.Runs[p] {
			describe := func() string {
				return fmt.Sprintf("%s %s got %s, and was due offset %d", c.clock(run.At), r.Name, place{p, run.First}, next)
			}
			if run.First > next {
				c.report.add(Skipped, describe)
			} else if run.First < next {
				c.report.add(Rewound, describe)
			}
			next = run.end()
		}
	}
}

func (c *checker) checkRecords(r *Reader) {
	seen := map[Record]place{}
	r.each(func(at place, record Record) {
		describe := func() string { return fmt.Sprintf("%s has %s at %s", r.Name, c.describe(record), at) }
		if s, sent := c.send(record); !sent || s.Partition != at.partition {
			c.report.add(Phantom, describe)
		} else if s.Outcome == Refused {
			c.report.add(AbortedRead, describe)
		}
		if other, again := seen[record]; again && other != at && record != Garbled {
			c.report.add(Duplicate, func() string { return fmt.Sprintf("%s and at %s", describe(), other) })
		}
		seen[record] = at
		if r.Site == Cluster {
			c.claim(r.Name, at, record)
		} else if other, known := c.recordAt[at]; known && other != record {
			c.report.add(ReplicaDiffers, func() string { return describe() + ", where the cluster has " + c.describe(other) })
		} else if end, listed := c.Ends[at.partition]; !known && listed && at.offset >= end {
			c.report.add(ReplicaDiffers, func() string { return fmt.Sprintf("%s, and the cluster ends at %d", describe(), end) })
		}
	})
}

func (c *checker) checkOrder(places []place) {
	type stream struct {
		partition Partition
		producer  uint32
	}
	last := map[stream]Record{}
	for _, at := range places {
		record := c.recordAt[at]
		s := stream{at.partition, record.Producer}
		if before, ok := last[s]; ok && record.Sequence < before.Sequence {
			c.report.add(Reordered, func() string { return fmt.Sprintf("%s at %s comes after %s", record, at, before) })
		}
		last[s] = record
	}
}

// checkSurvival looks in the cluster's final read for every record that was acknowledged or shown to a consumer.
func (c *checker) checkSurvival(places []place) {
	survivors, reached := map[Record]bool{}, map[Partition]int64{}
	for _, r := range c.Readers {
		if r.Site == Cluster && r.Role == Final {
			r.each(func(at place, record Record) {
				survivors[record] = true
				reached[at.partition] = max(reached[at.partition], at.offset+1)
			})
		}
	}
	missing := func(record Record, at place) {
		if c.isPruned(at.partition) {
			return
		}
		survivors[record] = true // counts once
		kind := Undelivered
		if end, listed := c.Ends[at.partition]; at.offset < reached[at.partition] || listed && at.offset >= end {
			kind = Lost
		}
		c.report.add(kind, func() string {
			return fmt.Sprintf("%s was at %s, and is not in the final read, which got to offset %d", c.describe(record), at, reached[at.partition])
		})
	}
	for _, at := range places {
		if record := c.recordAt[at]; !survivors[record] {
			missing(record, at)
		}
	}
	// What is left shared its place with another record.
	var displaced []Record
	for record := range c.placeOf {
		if !survivors[record] {
			displaced = append(displaced, record)
		}
	}
	slices.SortFunc(displaced, func(a, b Record) int {
		return cmp.Or(cmp.Compare(a.Producer, b.Producer), cmp.Compare(a.Sequence, b.Sequence))
	})
	for _, record := range displaced {
		missing(record, c.placeOf[record])
	}
}

func (c *checker) checkProgress() {
	for _, r := range c.Readers {
		for _, p := range sortedKeys(c.ends) {
			if r.Role != Sample && !c.isPruned(p) && r.Next(p) < c.ends[p] {
				c.report.add(r.Site.Lagging(), func() string { return fmt.Sprintf("%s stopped at %s of %d", r.Name, place{p, r.Next(p)}, c.ends[p]) })
			}
		}
	}
}

// promise is the end that a partition had by some time, as far as producers were told.
type promise struct {
	at  time.Duration
	end int64
}

func (c *checker) promises() map[Partition][]promise {
	all := map[Partition][]promise{}
	for _, sends := range c.Sends {
		for _, s := range sends {
			if s.Outcome == Acknowledged {
				all[s.Partition] = append(all[s.Partition], promise{s.At, s.Offset + 1})
			}
		}
	}
	for _, promises := range all {
		slices.SortFunc(promises, func(a, b promise) int { return cmp.Compare(a.at, b.at) })
		for i := 1; i < len(promises); i++ {
			promises[i].end = max(promises[i].end, promises[i-1].end)
		}
	}
	return all
}

func (c *checker) checkProbes() {
	all := c.promises()
	for _, p := range c.Probes {
		describe := func() string {
			return fmt.Sprintf("%s node %d of the %s gave %s", c.clock(p.Began), p.Node, p.Site, place{p.Partition, p.Latest})
		}
		promises := all[p.Partition]
		n := sort.Search(len(promises), func(i int) bool { return promises[i].at >= p.Began })
		if p.Site == Cluster && n > 0 && p.Latest < promises[n-1].end {
			c.report.add(StaleLatest, func() string {
				return fmt.Sprintf("%s, and offset %d was acknowledged by %s", describe(), promises[n-1].end-1, c.clock(promises[n-1].at))
			})
		}
		if end, listed := c.Ends[p.Partition]; listed && p.Latest > end {
			c.report.add(LatestPastEnd, func() string { return fmt.Sprintf("%s, and the log ends at %d", describe(), end) })
		}
	}
}

// Expected reports whether the process ended as it was meant to.
func (e Exit) Expected() bool {
	code, asked := map[Cause]int{Killed: -1, Terminated: 0, Decommissioned: 0, LostIdentity: 1}[e.Cause]
	return asked && e.Code == code && !e.Panicked
}

func (c *checker) checkExits() {
	for _, e := range c.Exits {
		if !e.Expected() {
			c.report.add(BadExit, func() string {
				return fmt.Sprintf("%s %s, %s, exited with %d: %s", c.clock(e.At), e.Node, e.Cause, e.Code, e.Said)
			})
		}
	}
}
