package history

import (
	"bufio"
	"fmt"
	"io"
	"slices"
)

// WriteText writes one event a line, to be searched for a record such as 2/917 or a place such as p3@120.
func (h *History) WriteText(to io.Writer) error {
	w := bufio.NewWriter(to)
	line := func(text string) { _, _ = w.WriteString(text + "\n") } // Flush returns the first error
	for _, e := range h.Exits {
		line(fmt.Sprintf("exit %s %s %s code %d: %s", h.clock(e.At), e.Node, e.Cause, e.Code, e.Said))
	}
	for _, i := range h.Incidents {
		line(fmt.Sprintf("incident %s %s: %s", h.clock(i.At), i.Kind, i.What))
	}
	for _, p := range sortedKeys(h.Ends) {
		line(fmt.Sprintf("end %s", place{p, h.Ends[p]}))
	}
	for producer, sends := range h.Sends {
		for sequence, s := range sends {
			line(fmt.Sprintf("send %s %d/%d %s %s", h.clock(s.At), producer, sequence, place{s.Partition, s.Offset}, s.Outcome))
		}
	}
	for _, p := range h.Probes {
		line(fmt.Sprintf("latest %s %s node %d %s", h.clock(p.Began), p.Site, p.Node, place{p.Partition, p.Latest}))
	}
	for _, s := range h.Starts {
		line(fmt.Sprintf("start %s to %s %s node %d %s", h.clock(s.Began), h.clock(s.Ended), s.Site, s.Node, place{s.Partition, s.Offset}))
	}
	readers := slices.Clone(h.Readers)
	for _, pass := range h.Passes {
		line(fmt.Sprintf("pass %s %s %s from %s to %d", h.clock(pass.Ended), pass.Name, pass.Role, place{pass.Partition, pass.From}, pass.Reached))
		readers = append(readers, &pass.Reader)
	}
	for _, r := range readers {
		r.each(func(at place, record Record) { line(fmt.Sprintf("poll %s %s %s", r.Name, record, at)) })
	}
	return w.Flush()
}
