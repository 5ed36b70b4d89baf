package avro

import (
	"fmt"
	"strings"

	"shadowlog/internal/schema"
)

const (
	maxReasons = 100
	// maxSteps bounds a comparison, in which each type of one schema can meet each type of the other.
	maxSteps = 2 << 20
)

// meeting is a reader's type that must read a writer's, and the way there.
type meeting struct {
	reader, writer *node
	step           string
	parent         *meeting
}

// comparison works through a queue, since named types chain deeper than a stack should. A reader picks a union's branch
// without looking inside it, so the verdict is whether any meeting fails, and none needs a second visit.
type comparison struct {
	queue   []*meeting
	seen    map[[2]*node]bool
	steps   int
	reasons []string
}

func (s *parsed) CanRead(writer schema.Schema) []string {
	w, ok := writer.(*parsed)
	if !ok {
		return []string{"the writer's schema is not Avro"}
	}
	c := comparison{seen: map[[2]*node]bool{}, queue: []*meeting{{reader: s.root, writer: w.root}}}
	if s.root.kind.named() {
		_, c.queue[0].step = splitName(s.root.name)
	}
	for len(c.queue) > 0 && len(c.reasons) < maxReasons && c.steps <= maxSteps {
		m := c.queue[0]
		c.queue = c.queue[1:]
		c.compare(m)
	}
	if c.steps > maxSteps {
		return append(c.reasons, "the schemas are too intricate to compare")
	}
	return c.reasons
}

func (c *comparison) meet(parent *meeting, step string, reader, writer *node) {
	c.steps += 4
	c.queue = append(c.queue, &meeting{reader: reader, writer: writer, step: step, parent: parent})
}

func (c *comparison) fail(m *meeting, reason string) {
	if len(c.reasons) == maxReasons {
		return
	}
	var path []string
	for ; m != nil; m = m.parent {
		if m.step != "" {
			path = append(path, m.step)
		}
	}
	if len(path) > 0 {
		reason = "at " + joinPath(path) + ": " + reason
	}
	c.reasons = append(c.reasons, reason)
}

func (c *comparison) compare(m *meeting) {
	r, w := m.reader, m.writer
	if w.kind == kindUnion {
		for _, branch := range w.branches {
			c.meet(m, "", r, branch)
		}
		return
	}
	if r.kind == kindUnion {
		if r = c.pick(r, w); r == nil {
			c.fail(m, fmt.Sprintf("no branch of the reader's union can read the writer's %s", w))
			return
		}
	} else if !c.matches(r, w) {
		c.fail(m, fmt.Sprintf("the reader's %s cannot read the writer's %s", r, w))
		return
	}
	if r.kind.named() {
		if c.seen[[2]*node{r, w}] {
			return
		}
		c.seen[[2]*node{r, w}] = true
	}
	switch r.kind {
	case kindRecord:
		c.fields(m, r, w)
	case kindEnum:
		c.symbols(m, r, w)
	case kindArray, kindMap:
		c.meet(m, "[]", r.item, w.item)
	case kindFixed:
		if r.size != w.size {
			c.fail(m, fmt.Sprintf("the reader's %s has %d bytes and the writer's has %d", r, r.size, w.size))
		}
	}
	if a, b := r.decimal, w.decimal; a != b && a.precision > 0 && b.precision > 0 {
		c.fail(m, fmt.Sprintf("the reader's decimal(%d,%d) is not the writer's decimal(%d,%d)", a.precision, a.scale, b.precision, b.scale))
	}
}

// pick prefers the writer's very type to the first that matches, as readers do.
func (c *comparison) pick(union, w *node) *node {
	if i, ok := union.index[w.name]; ok && union.branches[i].kind == w.kind {
		return union.branches[i]
	}
	for _, branch := range union.branches {
		if c.matches(branch, w) {
			return branch
		}
	}
	return nil
}

// matches looks only at kinds and names.
func (c *comparison) matches(r, w *node) bool {
	c.steps += 1 + len(r.aliases)
	switch {
	case r.kind != w.kind:
		widens := w.kind >= kindInt && w.kind < r.kind && r.kind <= kindDouble
		return widens || r.kind == kindBytes && w.kind == kindString || r.kind == kindString && w.kind == kindBytes
	case !r.kind.named():
		return true
	}
	space, short := splitName(r.name)
	writerSpace, writerShort := splitName(w.name)
	for _, alias := range r.aliases {
		if alias == writerShort && space == writerSpace || strings.Contains(alias, ".") && qualify(alias, "") == w.name {
			return true
		}
	}
	return short == writerShort
}

func (c *comparison) fields(m *meeting, r, w *node) {
	for i := range r.fields {
		f := &r.fields[i]
		c.steps += 1 + len(f.aliases)
		j, ok := w.index[f.name]
		for k := 0; !ok && k < len(f.aliases); k++ {
			j, ok = w.index[f.aliases[k]]
		}
		if ok {
			c.meet(m, f.name, f.typ, w.fields[j].typ)
		} else if !f.hasDefault {
			c.fail(&meeting{step: f.name, parent: m}, "the reader's field has no default, and the writer does not have it")
		}
	}
}

func (c *comparison) symbols(m *meeting, r, w *node) {
	if r.hasDefault {
		return
	}
	c.steps += len(w.symbols)
	var missing []string
	for _, symbol := range w.symbols {
		if _, ok := r.index[symbol]; !ok {
			missing = append(missing, symbol)
		}
	}
	if len(missing) > 0 {
		c.fail(m, fmt.Sprintf("the reader's %s has no default, and lacks the writer's symbols %s", r, clip(strings.Join(missing, ", "))))
	}
}
