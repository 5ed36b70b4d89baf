package jsonschema

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"shadowlog/internal/schema"
)

const (
	comparisonSteps    = 1 << 23
	maxComparisonDepth = 20 * schema.MaxDepth
	maxReasons         = 20
)

var kindNames = map[kinds]string{
	kindNull: "null", kindBoolean: "boolean", kindInteger: "integer", kindFraction: "number", kindString: "string", kindArray: "array", kindObject: "object",
}

// comparison tries to prove that a reader accepts all that a writer does. What it cannot prove, it gives reasons against.
//
// Unless it is strict, it grants two things that Confluent's registry does, though a record may then fail the reader's Check:
// a property may become required if it has a default, and the branches of a oneOf may overlap on some objects.
type comparison struct {
	checker
	strict   bool
	depth    int
	sameness map[pair]bool
	numbers  map[*node]int
	verdicts map[goal]reasons
	proven   []goal // In order, so that those which rest on an assumption can be withdrawn with it.
}

type goal struct {
	reader *node
	kinds  kinds
	nodes  string
	strict bool
}

type reasons []string

func (r *reasons) add(more reasons) {
	for _, reason := range more {
		if len(*r) < maxReasons && !slices.Contains(*r, reason) {
			*r = append(*r, reason)
		}
	}
}

var tooComplex = reasons{`at "#": the schemas are too complex to compare`}

func (p *parsed) CanRead(writer schema.Schema) []string {
	w, ok := writer.(*parsed)
	if !ok {
		return []string{"the writer's schema is not a JSON Schema"}
	}
	return compare(p.root, w.root, false)
}

func compare(reader, writer *node, strict bool) reasons {
	c := comparison{strict: strict, sameness: map[pair]bool{}, numbers: map[*node]int{}, verdicts: map[goal]reasons{}}
	c.steps = comparisonSteps
	against := c.covers(reader, c.with(everything, writer))
	if c.steps < 0 {
		return slices.Clone(tooComplex)
	}
	return against
}

func (c *comparison) reason(at *node, format string, args ...any) reasons {
	if !c.spend(32) {
		return tooComplex
	}
	return reasons{"at " + at.path() + ": " + fmt.Sprintf(format, args...)}
}

func (c *comparison) goal(r *node, w view) goal {
	numbers := make([]int, len(w.nodes))
	for i, n := range w.nodes {
		if c.numbers[n] == 0 {
			c.numbers[n] = len(c.numbers) + 1
		}
		numbers[i] = c.numbers[n]
	}
	slices.Sort(numbers)
	var key []byte
	for _, number := range numbers {
		key = binary.AppendUvarint(key, uint64(number))
	}
	return goal{r, w.kinds, string(key), c.strict}
}

// covers gives no reasons if r accepts every value of w.
//
// A goal is assumed while it is being proven. That is sound, since it can only come up again for a part of the value:
// Parse has refused every other kind of loop.
func (c *comparison) covers(r *node, w view) reasons {
	if r == nil || w.kinds == 0 {
		return nil
	}
	if c.depth > maxComparisonDepth || !c.spend(32+4*len(w.nodes)) {
		c.steps = -1
		return tooComplex
	}
	g := c.goal(r, w)
	if against, known := c.verdicts[g]; known {
		return against
	}
	mark := len(c.proven)
	c.verdicts[g], c.proven = nil, append(c.proven, g)
	c.depth++
	against := c.prove(r, w)
	c.depth--
	if against != nil {
		for _, withdrawn := range c.proven[mark:] {
			delete(c.verdicts, withdrawn)
		}
		c.verdicts[g], c.proven = against, c.proven[:mark]
	}
	return against
}

// surelyCovers grants nothing, for where a yes is used to rule values out.
func (c *comparison) surelyCovers(r *node, w view) bool {
	was := c.strict
	c.strict = true
	against := c.covers(r, w)
	c.strict = was
	return against == nil
}

func (c *comparison) prove(r *node, w view) (against reasons) {
	if w.some(func(n *node) bool { return c.same(r, n) }) {
		return nil
	}
	if values, finite := w.candidates(); finite {
		return c.coversValues(r, w, values)
	}
	for kind := kindNull; kind <= kindObject; kind <<= 1 {
		if part := w.only(kind); part.kinds != 0 {
			if more := c.coversKind(r, part); more != nil && !c.empty(part, 0) {
				against.add(more)
			}
		}
	}
	if against == nil {
		return nil
	}
	branches := c.openChoice(w)
	if branches == nil {
		return against
	}
	for _, branch := range branches {
		if against := c.covers(r, c.with(w, branch)); against != nil {
			return against
		}
	}
	return nil
}

func (c *comparison) coversValues(r *node, w view, values []string) (against reasons) {
	for _, value := range values {
		if c.holds(w, value) && !c.valid(r, 0, nil) && c.steps >= 0 {
			against.add(c.reason(r, "the writer allows %s, which fails the reader's %s", clip(value), c.failure.keyword))
		}
		if len(against) == maxReasons || c.steps < 0 {
			break
		}
	}
	return against
}

// coversKind takes a view of one kind.
func (c *comparison) coversKind(r *node, w view) (against reasons) {
	if values, finite := w.candidates(); finite {
		return c.coversValues(r, w, values)
	}
	switch {
	case !c.spend(r.weight() * (1 + len(w.nodes)/8)):
		return tooComplex
	case r.kinds&w.kinds == 0:
		return c.reason(r, "the writer allows the type %s, and the reader does not", kindNames[w.kinds])
	case r.values != nil:
		return c.reason(r, "the reader has %s, and the writer allows other values", r.values.keyword)
	case w.kinds == kindString:
		against = c.coversString(r, w)
	case w.kinds == kindArray:
		against = c.coversArray(r, w)
	case w.kinds == kindObject:
		against = c.coversObject(r, w)
	default:
		against = c.coversNumber(r, w)
	}
	for _, part := range r.allOf {
		against.add(c.covers(part, w))
	}
	if r.anyOf != nil {
		_, more := c.coveringBranch(r, "anyOf", r.anyOf, w)
		against.add(more)
	}
	if r.oneOf != nil {
		against.add(c.coversOneOf(r, w))
	}
	if r.not != nil && !c.disjoint(r.not, w) {
		against.add(c.reason(r, `the writer may allow values that the reader's "not" rules out`))
	}
	if r.when != nil {
		against.add(c.coversCondition(r, w))
	}
	return against
}

// coveringBranch gives the reasons of the one branch that fits the type, if there is just one, as in a nullable property.
func (c *comparison) coveringBranch(r *node, keyword string, branches []*node, w view) (index int, against reasons) {
	if index = slices.IndexFunc(branches, func(b *node) bool { return w.some(func(n *node) bool { return c.same(b, n) }) }); index >= 0 {
		return index, nil
	}
	fitting := 0
	for i, branch := range branches {
		if c.with(everything, branch).kinds&w.kinds == 0 {
			continue
		}
		if against = c.covers(branch, w); against == nil {
			return i, nil
		}
		fitting++
	}
	if fitting == 1 {
		return -1, against
	}
	return -1, c.reason(r, "no branch of the reader's %s accepts every %s that the writer allows", keyword, kindNames[w.kinds])
}

func (c *comparison) coversOneOf(r *node, w view) reasons {
	chosen, against := c.coveringBranch(r, "oneOf", r.oneOf, w)
	if against != nil {
		return against
	}
	var rivals []*node // The branches of the writer's own oneOf that these values do not match. Others are nil.
	for _, n := range w.nodes {
		if taken := c.taken(w, n.oneOf); taken >= 0 && rivals == nil {
			rivals = slices.Clone(n.oneOf)
			rivals[taken] = nil
		}
	}
	for i, other := range r.oneOf {
		switch {
		case i == chosen, i < len(rivals) && rivals[i] != nil && c.same(other, rivals[i]), c.disjoint(other, w):
		case w.kinds == kindObject && !c.strict && !c.surelyCovers(other, w):
		case slices.ContainsFunc(rivals, func(n *node) bool { return n != nil && c.surelyCovers(n, c.with(everything.only(w.kinds), other)) }):
		default:
			return c.reason(r, "a value of the writer may match both branch %d and branch %d of the reader's oneOf", min(i, chosen), max(i, chosen))
		}
	}
	return nil
}

// disjoint is true only if r accepts no value of w.
func (c *comparison) disjoint(r *node, w view) bool {
	own := c.with(everything.only(w.kinds), r)
	return c.empty(c.with(w, r), 0) ||
		w.some(func(n *node) bool { return n.not != nil && c.surelyCovers(n.not, own) }) ||
		own.some(func(n *node) bool { return n.not != nil && c.surelyCovers(n.not, w) })
}

func (c *comparison) coversCondition(r *node, w view) (against reasons) {
	matching, others := c.with(w, r.when), w
	for _, n := range w.nodes {
		if n.when != nil && c.same(r.when, n.when) {
			matching, others = c.with(matching, n.then), c.with(others, n.otherwise)
		}
	}
	if more := c.covers(r.then, matching); more != nil && !c.disjoint(r.when, w) {
		against.add(more)
	}
	if more := c.covers(r.otherwise, others); more != nil && !c.surelyCovers(r.when, w) {
		against.add(more)
	}
	return against
}

// narrowed is the reason for a keyword that the writer lacks, or has in a weaker form.
func (c *comparison) narrowed(r *node, keyword string, value ...string) reasons {
	return c.reason(r, "the reader has %s, which the writer does not ensure", clip(strings.Join(append([]string{keyword}, value...), " ")))
}
