package jsonschema

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	library "github.com/santhosh-tekuri/jsonschema/v6"

	"shadowlog/internal/schema"
)

const (
	maxNodes = 3 * maxSubschemas
	// maxCopied bounds the entries and bytes that go into nodes and scopes, as dynamic anchors can multiply a subschema.
	maxCopied = 2 * maxLoaded
	// recursiveAnchor is the name under which $recursiveAnchor is kept. No $dynamicAnchor can have it.
	recursiveAnchor = "#"
)

var kindsByName = map[string]kinds{
	"null": kindNull, "boolean": kindBoolean, "integer": kindInteger, "number": kindNumber, "string": kindString, "array": kindArray, "object": kindObject,
}

// scope says what each dynamic anchor stands for. A subschema gets a node for each scope that it is reached in, so that
// $dynamicRef and $recursiveRef become plain references.
type scope struct {
	anchors map[string]*library.Schema
	entered map[string]*scope
}

type scoped struct {
	schema *library.Schema
	scope  *scope
}

// builder turns what the library compiled into nodes. It works from a queue, since chains of references can be long.
type builder struct {
	loader *loader
	nodes  []*node
	known  map[scoped]*node
	queue  []scoped
	scope  *scope // That of the node being filled.
	copied int
	err    error
}

func buildGraph(l *loader, compiled *library.Schema) (root *node, nodes, size int, _ error) {
	b := &builder{loader: l, known: map[scoped]*node{}, scope: &scope{map[string]*library.Schema{}, map[string]*scope{}}}
	root, size = b.node(compiled), 2*l.loaded+l.patternBytes
	for ; len(b.queue) > 0 && b.err == nil; b.queue = b.queue[1:] {
		b.scope = b.queue[0].scope
		n := b.known[b.queue[0]]
		b.fill(n, b.queue[0].schema)
		if len(b.nodes) > maxNodes || b.copied > maxCopied {
			return nil, 0, 0, fmt.Errorf("the schema expands to more than %d subschemas or %d bytes", maxNodes, maxCopied)
		}
		if size += n.size(); size > schema.MaxSize {
			return nil, 0, 0, schema.ErrTooLarge
		}
	}
	if b.err != nil {
		return nil, 0, 0, b.err
	}
	extents := map[*node]extent{}
	for _, n := range b.nodes {
		if _, err := measureExtent(n, extents, 0); err != nil {
			return nil, 0, 0, err
		}
	}
	return root, len(b.nodes), size, nil
}

func (b *builder) add(location string, of kinds) *node {
	n := blankNode(len(b.nodes), of)
	n.location = clip(location)
	b.nodes = append(b.nodes, n)
	return n
}

func (b *builder) node(s *library.Schema) *node {
	if s == nil {
		return nil
	}
	b.copied += 16
	address, _, _ := strings.Cut(s.Location, "#")
	key := scoped{s, b.enter(address)}
	if b.known[key] == nil {
		b.known[key] = b.add(s.Location, anyKind)
		b.queue = append(b.queue, key)
	}
	return b.known[key]
}

func (b *builder) list(schemas []*library.Schema) (nodes []*node) {
	for _, s := range schemas {
		nodes = append(nodes, b.node(s))
	}
	return nodes
}

// either takes a keyword that the library gives as a schema, a boolean or nil.
func (b *builder) either(keyword any, location string) *node {
	switch keyword := keyword.(type) {
	case *library.Schema:
		return b.node(keyword)
	case bool:
		if keyword {
			return b.add(location, anyKind)
		}
		return b.add(location, 0)
	}
	return nil
}

// enter gives the scope inside a text. An anchor keeps the meaning that the outermost text gave it.
func (b *builder) enter(address string) *scope {
	if inner := b.scope.entered[address]; inner != nil {
		return inner
	}
	inner := b.scope
	bind := func(name string, target *library.Schema) {
		if inner.anchors[name] != nil || b.copied > maxCopied {
			return
		}
		if inner == b.scope {
			inner = &scope{maps.Clone(inner.anchors), map[string]*scope{}}
			inner.entered[address] = inner
			b.copied += 64 * len(inner.anchors)
		}
		inner.anchors[name] = target
	}
	if root, err := b.loader.compiler.Compile(address); err == nil {
		if root.RecursiveAnchor {
			bind(recursiveAnchor, root)
		}
		for _, name := range append(b.loader.anchors[address], root.DynamicAnchor) {
			b.copied += 64
			if target, err := b.loader.compiler.Compile(address + "#" + name); err == nil && name != "" && target.DynamicAnchor == name {
				bind(name, target)
			}
		}
	}
	b.scope.entered[address] = inner
	return inner
}

func (b *builder) fill(n *node, s *library.Schema) {
	if s.Bool != nil && !*s.Bool {
		n.kinds = 0
	}
	if s.Ref != nil {
		n.allOf = []*node{b.node(s.Ref)}
		if s.DraftVersion < 2019 { // These drafts ignore whatever stands beside $ref.
			n.hasBranches = true
			return
		}
	}
	if s.Types != nil {
		n.kinds = 0
		for _, name := range s.Types.ToStrings() {
			n.kinds |= kindsByName[name]
		}
	}
	n.hasDefault = s.Default != nil
	b.fillValues(n, s)
	b.fillScalar(n, s)
	b.fillArray(n, s)
	b.fillObject(n, s)
	b.fillBranches(n, s)
	if !n.hasBranches { // With nothing else to evaluate, these are the simpler keywords, which CanRead can compare.
		n.additional, n.unevaluatedProperties = cmp.Or(n.additional, n.unevaluatedProperties), nil
		if n.contains == nil {
			n.rest, n.unevaluatedItems = cmp.Or(n.rest, n.unevaluatedItems), nil
		}
	}
}

func (b *builder) fillValues(n *node, s *library.Schema) {
	var d document
	restrict := func(keyword string, values []any) {
		text, err := json.Marshal(values)
		if b.err = cmp.Or(b.err, err, d.scan(text)); b.err != nil {
			return
		}
		b.copied += len(text)
		set := &valueSet{keyword: keyword, has: map[string]bool{}}
		for at := int32(1); at < d.tokens[0].next; at = d.tokens[at].next {
			if value := string(d.appendCanonical(nil, at)); n.values == nil || n.values.has[value] {
				set.has[value] = true
			}
		}
		set.list = slices.Sorted(maps.Keys(set.has))
		n.values = set
	}
	if s.Enum != nil {
		restrict("enum", s.Enum.Values)
	}
	if s.Const != nil {
		restrict("const", []any{*s.Const})
	}
}

func newBound(exact *big.Rat, exclusive bool) *bound {
	if exact == nil {
		return nil
	}
	return &bound{parseDecimal(nil, []byte(ratText(exact))), exact, exclusive}
}

// tighter picks of two lower bounds, or with a direction of -1 of two upper ones.
func tighter(a, b *bound, direction int) *bound {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	if order := direction * a.compare(b.decimal); order > 0 || order == 0 && a.exclusive {
		return a
	}
	return b
}

// newSpan takes a count below zero for one so large that the library overflowed.
func newSpan(least, most *int) span {
	s := anyCount
	if least != nil {
		if s.min = *least; s.min < 0 {
			s.min = unbounded
		}
	}
	if most != nil && *most >= 0 {
		s.max = *most
	}
	return s
}

func (b *builder) fillScalar(n *node, s *library.Schema) {
	n.minimum = tighter(newBound(s.Minimum, false), newBound(s.ExclusiveMinimum, true), 1)
	n.maximum = tighter(newBound(s.Maximum, false), newBound(s.ExclusiveMaximum, true), -1)
	n.multipleOf = newBound(s.MultipleOf, false)
	if m := n.multipleOf; m != nil && (m.sign <= 0 || len(m.digits) > maxDivisorDigits) {
		b.err = fmt.Errorf("multipleOf at %s must be positive, with at most %d significant digits", n.path(), maxDivisorDigits)
	}
	n.length = newSpan(s.MinLength, s.MaxLength)
	n.pattern, _ = s.Pattern.(*pattern)
	if s.Format != nil && s.Format.Name != "regex" { // To check that one is to compile whatever a producer sends.
		n.format = s.Format
	}
}

func (b *builder) fillArray(n *node, s *library.Schema) {
	n.itemCount, n.unique = newSpan(s.MinItems, s.MaxItems), s.UniqueItems
	n.prefix, n.rest = b.list(s.PrefixItems), b.node(s.Items2020)
	switch items := s.Items.(type) {
	case *library.Schema:
		n.rest = b.node(items)
	case []*library.Schema:
		n.prefix, n.rest = b.list(items), b.either(s.AdditionalItems, s.Location+"/additionalItems")
	}
	if n.contains = b.node(s.Contains); n.contains != nil {
		n.containsCount, n.containsMarks = newSpan(cmp.Or(s.MinContains, new(1)), s.MaxContains), s.DraftVersion >= 2020
	}
	n.unevaluatedItems = b.node(s.UnevaluatedItems)
}

func (b *builder) require(n *node, names []string) *node {
	n.required = slices.Compact(slices.Sorted(slices.Values(names)))
	n.properties = map[string]property{}
	for _, name := range names {
		b.copied += 16 + len(name)
		n.properties[name] = property{required: true}
	}
	return n
}

func (b *builder) fillObject(n *node, s *library.Schema) {
	n.propertyCount = newSpan(s.MinProperties, s.MaxProperties)
	b.require(n, s.Required)
	n.names = slices.Sorted(maps.Keys(s.Properties))
	for _, name := range n.names {
		n.properties[name] = property{b.node(s.Properties[name]), n.properties[name].required}
	}
	bySource := func(a, b library.Regexp) int { return strings.Compare(a.String(), b.String()) }
	for _, expression := range slices.SortedFunc(maps.Keys(s.PatternProperties), bySource) {
		n.patterned = append(n.patterned, patterned{expression.(*pattern), b.node(s.PatternProperties[expression])})
	}
	n.additional = b.either(s.AdditionalProperties, s.Location+"/additionalProperties")
	n.propertyNames, n.unevaluatedProperties = b.node(s.PropertyNames), b.node(s.UnevaluatedProperties)

	depend := func(keyword, name string, on any) {
		d := dependency{name: name, present: b.require(b.add(s.Location, kindObject), []string{name})}
		if names, ok := on.([]string); ok {
			d.node = b.require(b.add(clip(s.Location)+"/"+keyword+"/"+pointerEscaper.Replace(name), anyKind), names)
		} else {
			d.node = b.either(on, s.Location)
		}
		n.dependencies = append(n.dependencies, d)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Dependencies)) {
		depend("dependencies", name, s.Dependencies[name])
	}
	for _, name := range slices.Sorted(maps.Keys(s.DependentRequired)) {
		depend("dependentRequired", name, s.DependentRequired[name])
	}
	for _, name := range slices.Sorted(maps.Keys(s.DependentSchemas)) {
		depend("dependentSchemas", name, s.DependentSchemas[name])
	}
}

func (b *builder) fillBranches(n *node, s *library.Schema) {
	if target := s.RecursiveRef; target != nil {
		if target.RecursiveAnchor {
			target = cmp.Or(b.scope.anchors[recursiveAnchor], target)
		}
		n.allOf = append(n.allOf, b.node(target))
	}
	if ref := s.DynamicRef; ref != nil {
		target := ref.Ref
		if ref.Anchor != "" && target.DynamicAnchor == ref.Anchor {
			target = cmp.Or(b.scope.anchors[ref.Anchor], target)
		}
		n.allOf = append(n.allOf, b.node(target))
	}
	n.allOf, n.anyOf, n.oneOf = append(n.allOf, b.list(s.AllOf)...), b.list(s.AnyOf), b.list(s.OneOf)
	n.not, n.when, n.then, n.otherwise = b.node(s.Not), b.node(s.If), b.node(s.Then), b.node(s.Else)
	n.hasBranches = len(n.inPlace()) > 0
}
