package history

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"time"
)

// Policy is how a partition may lose records. One field is set. With retention it has a single producer.
type Policy struct {
	Time      time.Duration
	Bytes     int64
	Compacted bool
}

// Content is what retention and compaction go by. Size is at least what the record takes up.
type Content struct {
	Stamp     time.Duration
	Size      int64
	Key       string
	Tombstone bool
}

// Start is one partition's answer to ListOffsets for the earliest offset.
type Start struct {
	Site         Site
	Node         int32
	Partition    Partition
	Began, Ended time.Duration
	Offset       int64
}

// Pass is one reading of a partition with a Policy, from its start. It was given all that there was below Reached.
// A Final one got to the end, and saw a compacted partition as it was at one moment.
type Pass struct {
	Reader
	Partition Partition
	Reached   int64
	Ended     time.Duration
}

// Offsets are those of the records that it read.
func (p *Pass) Offsets() (offsets []int64) {
	p.each(func(at place, _ Record) { offsets = append(offsets, at.offset) })
	return offsets
}

// Timestamps are whole milliseconds of the wall clock, and the history's times are monotonic.
const clockSlack = 50 * time.Millisecond

// entry is a record that the cluster has put at an offset.
type entry struct {
	Content
	record Record
	offset int64
}

func firstFrom(log []entry, offset int64) int {
	return sort.Search(len(log), func(i int) bool { return log[i].offset >= offset })
}

func (c *checker) isPruned(p Partition) bool {
	_, pruned := c.Policies[p]
	return pruned
}

func (c *checker) checkPruned(places []place) {
	logs := map[Partition][]entry{}
	for _, at := range places {
		if s, sent := c.send(c.recordAt[at]); sent && c.isPruned(at.partition) {
			logs[at.partition] = append(logs[at.partition], entry{s.Content, c.recordAt[at], at.offset})
		}
	}
	for _, p := range sortedKeys(c.Policies) {
		starts := slices.DeleteFunc(slices.Clone(c.Starts), func(s Start) bool { return s.Partition != p })
		passes := slices.DeleteFunc(slices.Clone(c.Passes), func(pass *Pass) bool { return pass.Partition != p })
		c.checkRetention(c.Policies[p], logs[p], starts)
		c.checkStartsAdvance(starts)
		if c.Policies[p].Compacted {
			c.checkCompaction(logs[p], passes)
		} else {
			c.checkNoGaps(passes)
		}
		for _, site := range []Site{Cluster, Replica} {
			if !slices.ContainsFunc(passes, func(pass *Pass) bool { return pass.Site == site && pass.Role == Final && pass.Reached >= c.ends[p] }) {
				c.report.add(site.Lagging(), func() string { return fmt.Sprintf("no final pass of the %s got to %s", site, place{p, c.ends[p]}) })
			}
		}
	}
}

func (c *checker) describeStart(s Start) string {
	return fmt.Sprintf("%s node %d of the %s gave the start %s", c.clock(s.Ended), s.Node, s.Site, place{s.Partition, s.Offset})
}

// checkRetention holds each start against what had been written by then.
func (c *checker) checkRetention(policy Policy, log []entry, starts []Start) {
	bytesBefore := make([]int64, len(log)+1)
	for i, e := range log {
		bytesBefore[i+1] = bytesBefore[i] + e.Size
	}
	for _, s := range starts {
		first := firstFrom(log, s.Offset)
		if first == 0 {
			continue
		}
		written := sort.Search(len(log), func(i int) bool { return log[i].Stamp > s.Ended })
		age, left := s.Ended-log[first-1].Stamp, bytesBefore[written]-bytesBefore[first]
		if expired, surplus := policy.Time > 0 && age+clockSlack >= policy.Time, policy.Bytes > 0 && left >= policy.Bytes; !expired && !surplus {
			c.report.add(RemovedEarly, func() string {
				return fmt.Sprintf("%s, which drops a record that is %s old and leaves at most %d bytes, under %+v", c.describeStart(s), age, left, policy)
			})
		}
	}
}

// checkStartsAdvance holds each of the cluster's answers against the highest that it gave before it was asked.
func (c *checker) checkStartsAdvance(starts []Start) {
	starts = slices.DeleteFunc(slices.Clone(starts), func(s Start) bool { return s.Site != Cluster })
	slices.SortFunc(starts, func(a, b Start) int { return cmp.Compare(a.Ended, b.Ended) })
	highest := slices.Clone(starts)
	for i := 1; i < len(highest); i++ {
		if highest[i].Offset <= highest[i-1].Offset {
			highest[i] = highest[i-1]
		}
	}
	for _, s := range starts {
		if n := sort.Search(len(starts), func(i int) bool { return starts[i].Ended >= s.Began }); n > 0 && s.Offset < highest[n-1].Offset {
			c.report.add(StartWentBack, func() string { return c.describeStart(s) + ", and " + c.describeStart(highest[n-1]) })
		}
	}
}

func (c *checker) checkNoGaps(passes []*Pass) {
	for _, pass := range passes {
		c.checkPolls(&pass.Reader)
		if next := pass.Next(pass.Partition); next < pass.Reached {
			c.report.add(Skipped, func() string {
				return fmt.Sprintf("%s %s got no record from %s up to %d", c.clock(pass.Ended), pass.Name, place{pass.Partition, next}, pass.Reached)
			})
		}
	}
}

// checkCompaction lets a pass lack only tombstones, and values whose key had been written again.
func (c *checker) checkCompaction(log []entry, passes []*Pass) {
	byKey := map[string][]entry{}
	for _, e := range log {
		byKey[e.Key] = append(byKey[e.Key], e)
	}
	keys := sortedKeys(byKey)
	for _, pass := range passes {
		last, newest := pass.From-1, map[string]int64{}
		pass.each(func(at place, record Record) {
			if at.offset <= last {
				c.report.add(Rewound, func() string { return fmt.Sprintf("%s got %s after offset %d", pass.Name, at, last) })
			}
			s, _ := c.send(record)
			last, newest[s.Key] = at.offset, at.offset
		})
		for _, key := range keys {
			writes := byKey[key]
			n := sort.Search(len(writes), func(i int) bool { return writes[i].Stamp > pass.Ended })
			if n == 0 || writes[n-1].offset >= pass.Reached {
				continue
			}
			want := writes[n-1]
			got, present := newest[key]
			describe := func() string {
				return fmt.Sprintf("%s %s lacks %s, the last write of %s", c.clock(pass.Ended), pass.Name, c.describe(want.record), key)
			}
			switch {
			case present && got == want.offset:
			case !want.Tombstone:
				c.report.add(Lost, describe)
			case present && pass.Role == Final && !writes[min(firstFrom(writes, got), n-1)].Tombstone:
				c.report.add(Resurrected, func() string { return fmt.Sprintf("%s, and has its value at offset %d", describe(), got) })
			}
		}
	}
}
