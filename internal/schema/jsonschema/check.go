package jsonschema

import (
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"unicode/utf8"
)

// A step is about one subschema applied to one value. A payload may take a number of them in proportion to its size.
const (
	baseSteps    = 10_000
	stepsPerNode = 4
	stepsPerByte = 64
	// Past this many steps, further bytes earn stepsPerLateByte.
	earlySteps       = 1 << 24
	stepsPerLateByte = 4
	bytesPerStep     = 8 // For work that goes through a text, or instructions of a pattern.

	maxPooledBytes = 256 << 10
)

var errTooCostly = errors.New("it takes too many steps to check against this schema")

// checker applies nodes to one document.
type checker struct {
	document
	steps     int // Those left. Once it is below zero, no verdict means anything.
	failure   failure
	canonical []byte
	hashes    []uint64
}

// failure is the last rule that was broken. Its strings are constants or the schema's.
type failure struct {
	node    *node
	token   int32
	keyword string
	missing string
}

var (
	checkers = sync.Pool{New: func() any { return new(checker) }}
	hashSeed = maphash.MakeSeed()
)

func newChecker() *checker { return checkers.Get().(*checker) }

func (c *checker) release() {
	if len(c.data) <= maxPooledBytes {
		c.data, c.failure = nil, failure{}
		checkers.Put(c)
	}
}

func (p *parsed) Check(payload []byte) error {
	_, err := p.CheckSteps(payload)
	return err
}

func (p *parsed) CheckSteps(payload []byte) (int, error) {
	c := newChecker()
	defer c.release()
	if err := c.scan(payload); err != nil {
		return 0, err
	}
	allowed := baseSteps + stepsPerNode*p.nodes + min(stepsPerByte*len(payload), earlySteps+stepsPerLateByte*len(payload))
	c.steps = allowed
	valid := c.valid(p.root, 0, nil)
	if c.steps < 0 {
		return allowed, errTooCostly
	}
	if valid {
		return allowed - c.steps, nil
	}
	f := c.failure
	rule := f.keyword
	if f.keyword == "required" {
		rule += " " + quote(f.missing)
	}
	return allowed - c.steps, fmt.Errorf("the value at %s fails %s (schema %s)", quote(c.pointer(f.token)), rule, f.node.path())
}

func (c *checker) fail(n *node, at int32, keyword string) bool {
	c.failure = failure{node: n, token: at, keyword: keyword}
	return false
}

func (c *checker) spend(steps int) bool {
	c.steps -= steps
	return c.steps >= 0
}

// marks says which items or properties of a value have been evaluated. It is nil unless an unevaluated keyword will ask.
type marks []bool

func (m marks) set(index int) {
	if m != nil {
		m[index] = true
	}
}

func (m marks) merge(other marks) {
	for i := range m {
		m[i] = m[i] || other[i]
	}
}

func (c *checker) newMarks(at int32) marks {
	if count := int(c.tokens[at].count); c.spend(1 + count) {
		return make(marks, count)
	}
	return nil
}

func (c *checker) valid(n *node, at int32, evaluated marks) bool {
	if n == nil {
		return true
	}
	kind := c.tokens[at].kind
	switch {
	case !c.spend(1):
		return false
	case n.kinds == 0:
		return c.fail(n, at, "false")
	case n.kinds&kind == 0:
		return c.fail(n, at, "type")
	case n.values != nil && !n.values.has[string(c.canonicalOf(at))]:
		return c.fail(n, at, n.values.keyword)
	case kind == kindArray && n.unevaluatedItems != nil:
		return c.validWithUnevaluated(n, at, evaluated, n.unevaluatedItems, "unevaluatedItems")
	case kind == kindObject && n.unevaluatedProperties != nil:
		return c.validWithUnevaluated(n, at, evaluated, n.unevaluatedProperties, "unevaluatedProperties")
	}
	return c.validForKind(n, at, evaluated) && (!n.hasBranches || c.validBranches(n, at, evaluated))
}

// canonicalOf is good until the next call.
func (c *checker) canonicalOf(at int32) []byte {
	c.canonical = c.appendCanonical(c.canonical[:0], at)
	c.spend(4*int(c.tokens[at].next-at-1) + (len(c.canonical)+len(c.text(at)))/bytesPerStep)
	return c.canonical
}

func (c *checker) validForKind(n *node, at int32, evaluated marks) bool {
	switch c.tokens[at].kind {
	case kindString:
		return c.validString(n, at)
	case kindInteger, kindFraction:
		return n.minimum == nil && n.maximum == nil && n.multipleOf == nil || c.validNumber(n, at)
	case kindArray:
		return c.validArray(n, at, evaluated)
	case kindObject:
		return c.validObject(n, at, evaluated)
	default:
		return true
	}
}

// validChild names the keyword when that is what forbids an item or a property.
func (c *checker) validChild(parent *node, keyword string, n *node, at int32) bool {
	if n != nil && n.kinds == 0 {
		return c.fail(parent, at, keyword)
	}
	return c.valid(n, at, nil)
}

func (c *checker) validWithUnevaluated(n *node, at int32, outer marks, others *node, keyword string) bool {
	evaluated := c.newMarks(at)
	if evaluated == nil || !c.validForKind(n, at, evaluated) || !c.validBranches(n, at, evaluated) {
		return false
	}
	child := at + 1
	for index, done := range evaluated {
		if c.tokens[at].kind == kindObject {
			child++
		}
		if !done && !c.validChild(n, keyword, others, child) {
			return false
		}
		outer.set(index)
		child = c.tokens[child].next
	}
	return true
}

func (c *checker) validCount(n *node, at int32, allowed span, count int, tooFew, tooMany string) bool {
	if count < allowed.min {
		return c.fail(n, at, tooFew)
	}
	return count <= allowed.max || c.fail(n, at, tooMany)
}

func (c *checker) matches(p *pattern, text []byte) bool {
	return c.spend(2+len(text)*p.width/bytesPerStep) && p.Match(text)
}

func (c *checker) validString(n *node, at int32) bool {
	text := c.text(at)
	// A character has one to four bytes, so it is seldom necessary to count them.
	if len(text) > n.length.max || len(text)/utf8.UTFMax < n.length.min {
		if !c.spend(len(text)/bytesPerStep) || !c.validCount(n, at, n.length, utf8.RuneCount(text), "minLength", "maxLength") {
			return false
		}
	}
	if n.pattern != nil && !c.matches(n.pattern, text) {
		return c.fail(n, at, "pattern")
	}
	if n.format != nil && (!c.spend(8+len(text)) || n.format.Validate(string(text)) != nil) {
		return c.fail(n, at, "format")
	}
	return true
}

// admits takes a direction of 1 for a lower bound and -1 for an upper one.
func (b *bound) admits(value decimal, direction int) bool {
	if b == nil {
		return true
	}
	order := direction * value.compare(b.decimal)
	return order > 0 || order == 0 && !b.exclusive
}

func (b *bound) keyword(direction int) string {
	switch {
	case direction > 0 && b.exclusive:
		return "exclusiveMinimum"
	case direction > 0:
		return "minimum"
	case b.exclusive:
		return "exclusiveMaximum"
	}
	return "maximum"
}

func (c *checker) validNumber(n *node, at int32) bool {
	value := c.number(at)
	switch {
	case !c.spend(1 + len(c.text(at))/bytesPerStep):
		return false
	case !n.minimum.admits(value, 1):
		return c.fail(n, at, n.minimum.keyword(1))
	case !n.maximum.admits(value, -1):
		return c.fail(n, at, n.maximum.keyword(-1))
	case n.multipleOf != nil && (!c.spend(8+len(value.digits)/2) || !value.multipleOf(n.multipleOf.decimal)):
		return c.fail(n, at, "multipleOf")
	}
	return true
}

func (c *checker) validArray(n *node, at int32, evaluated marks) bool {
	array := c.tokens[at]
	if !c.validCount(n, at, n.itemCount, int(array.count), "minItems", "maxItems") {
		return false
	}
	if n.unique && !c.distinct(at) {
		return c.fail(n, at, "uniqueItems")
	}
	found := 0
	for index, item := 0, at+1; item < array.next; index, item = index+1, c.tokens[item].next {
		if child := n.item(index); child != nil {
			if !c.validChild(n, "items", child, item) {
				return false
			}
			evaluated.set(index)
		} else if n.contains == nil {
			break
		}
		if n.contains != nil && c.valid(n.contains, item, nil) {
			if found++; n.containsMarks {
				evaluated.set(index)
			}
		}
	}
	return c.validCount(n, at, n.containsCount, found, "contains", "maxContains")
}

// distinct sorts hashes, and compares items only where two hashes are equal.
func (c *checker) distinct(at int32) bool {
	end := c.tokens[at].next
	c.hashes = c.hashes[:0]
	for item := at + 1; item < end && c.spend(4); item = c.tokens[item].next {
		c.hashes = append(c.hashes, maphash.Bytes(hashSeed, c.canonicalOf(item)))
	}
	slices.Sort(c.hashes)
	for i := 1; i < len(c.hashes); i++ {
		if c.hashes[i] != c.hashes[i-1] {
			continue
		}
		seen := map[string]bool{}
		for item := at + 1; item < end && c.spend(4); item = c.tokens[item].next {
			if value := c.canonicalOf(item); maphash.Bytes(hashSeed, value) == c.hashes[i] {
				if seen[string(value)] {
					return false
				}
				seen[string(value)] = true
			}
		}
	}
	return true
}

func (c *checker) validObject(n *node, at int32, evaluated marks) bool {
	object := c.tokens[at]
	if !c.validCount(n, at, n.propertyCount, int(object.count), "minProperties", "maxProperties") {
		return false
	}
	if len(n.properties) == 0 && n.patterned == nil && n.additional == nil && n.propertyNames == nil {
		return true
	}
	required := 0
	for index, key := 0, at+1; key < object.next; index, key = index+1, c.tokens[key+1].next {
		p := n.properties[string(c.text(key))]
		if p.required {
			required++
		}
		matched, ok := c.validProperty(n, p.node, key)
		if !ok {
			return false
		}
		if matched {
			evaluated.set(index)
		}
	}
	if required == len(n.required) {
		return true
	}
	c.fail(n, at, "required")
	for _, name := range n.required {
		if !c.has(at, name) {
			c.failure.missing = name
			break
		}
	}
	return false
}

func (c *checker) has(object int32, name string) bool {
	return c.spend(1+int(c.tokens[object].count)*(1+len(name)/256)/4) && c.member(object, name) != 0
}

func (c *checker) validProperty(n, declared *node, key int32) (matched, ok bool) {
	name := c.text(key)
	if !c.spend(1+len(name)/256) || !c.validChild(n, "properties", declared, key+1) {
		return false, false
	}
	if !c.valid(n.propertyNames, key, nil) {
		return false, c.fail(n, key, "propertyNames")
	}
	matched = declared != nil
	for _, p := range n.patterned {
		if c.matches(p.pattern, name) {
			if matched = true; !c.validChild(n, "patternProperties", p.node, key+1) {
				return false, false
			}
		}
	}
	if matched || n.additional == nil {
		return matched, true
	}
	return true, c.validChild(n, "additionalProperties", n.additional, key+1)
}

// try applies a node that is allowed to fail, in which case it has evaluated nothing.
func (c *checker) try(n *node, at int32, evaluated marks) bool {
	if evaluated == nil {
		return c.valid(n, at, nil)
	}
	own := c.newMarks(at)
	if own == nil || !c.valid(n, at, own) {
		return false
	}
	evaluated.merge(own)
	return true
}

// countValid stops once it has found enough.
func (c *checker) countValid(nodes []*node, at int32, evaluated marks, enough int) (count int) {
	for _, n := range nodes {
		if c.try(n, at, evaluated) {
			count++
		}
		if count == enough || c.steps < 0 {
			break
		}
	}
	return count
}

func (c *checker) validBranches(n *node, at int32, evaluated marks) bool {
	for _, part := range n.allOf {
		if !c.valid(part, at, evaluated) {
			return false
		}
	}
	if c.tokens[at].kind == kindObject {
		for _, d := range n.dependencies {
			if c.has(at, d.name) && !c.valid(d.node, at, evaluated) {
				return false
			}
		}
	}
	enough := 1
	if evaluated != nil {
		enough = unbounded
	}
	switch {
	case n.anyOf != nil && c.countValid(n.anyOf, at, evaluated, enough) == 0:
		return c.fail(n, at, "anyOf")
	case n.oneOf != nil && c.countValid(n.oneOf, at, evaluated, 2) != 1:
		return c.fail(n, at, "oneOf")
	case n.not != nil && c.valid(n.not, at, nil):
		return c.fail(n, at, "not")
	case n.when == nil:
		return true
	case c.try(n.when, at, evaluated):
		return c.valid(n.then, at, evaluated)
	}
	return c.valid(n.otherwise, at, evaluated)
}
