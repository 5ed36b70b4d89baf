package jsonschema

import (
	"fmt"
	"math"
	"math/big"
	"slices"

	library "github.com/santhosh-tekuri/jsonschema/v6"

	"shadowlog/internal/schema"
)

const (
	unbounded = math.MaxInt
	// maxExpansion is how many subschemas may apply to one value, counting each as often as it is reached.
	maxExpansion = 20_000
)

// node is a subschema, in the same terms whatever its draft. A nil node accepts everything.
type node struct {
	id          int
	location    string
	kinds       kinds // None for the schema false.
	values      *valueSet
	hasDefault  bool
	hasBranches bool

	minimum, maximum *bound
	multipleOf       *bound

	length  span
	pattern *pattern
	format  *library.Format

	itemCount        span
	unique           bool
	prefix           []*node
	rest             *node
	contains         *node
	containsCount    span
	containsMarks    bool // Since 2020-12, what contains matches counts as evaluated.
	unevaluatedItems *node

	propertyCount         span
	names                 []string // The keys of properties, in order.
	properties            map[string]property
	required              []string
	patterned             []patterned
	additional            *node
	propertyNames         *node
	dependencies          []dependency
	unevaluatedProperties *node

	allOf, anyOf, oneOf        []*node // References are in allOf.
	not, when, then, otherwise *node
}

// span is a range of counts, with both ends.
type span struct{ min, max int }

var anyCount = span{0, unbounded}

type bound struct {
	decimal
	exact     *big.Rat
	exclusive bool
}

// valueSet is what enum and const leave, as canonical JSON.
type valueSet struct {
	keyword string
	list    []string
	has     map[string]bool
}

// property is a name that properties or required has. The node is nil if only required has it.
type property struct {
	node     *node
	required bool
}

type patterned struct {
	pattern *pattern
	node    *node
}

// dependency applies a node to objects that have a property.
type dependency struct {
	name    string
	node    *node
	present *node // Requires the property.
}

func blankNode(id int, of kinds) *node {
	return &node{id: id, kinds: of, length: anyCount, itemCount: anyCount, propertyCount: anyCount, containsCount: anyCount}
}

// size is about the bytes that a node holds, with the nodes that were made for its dependencies and its booleans.
func (n *node) size() int {
	const nodeBytes, mapBytes, entryBytes = 600, 400, 100
	size := nodeBytes + len(n.location) + 16*(len(n.prefix)+len(n.allOf)+len(n.anyOf)+len(n.oneOf)+len(n.patterned))
	for _, rest := range []*node{n.additional, n.rest} {
		if rest != nil {
			size += nodeBytes
		}
	}
	if len(n.properties) > 0 {
		size += mapBytes + entryBytes*len(n.properties)
	}
	if n.values != nil {
		size += mapBytes
		for _, value := range n.values.list {
			size += entryBytes + len(value)
		}
	}
	for _, b := range []*bound{n.minimum, n.maximum, n.multipleOf} {
		if b != nil {
			size += 2*entryBytes + cap(b.digits) + b.weight()/4
		}
	}
	for _, d := range n.dependencies {
		size += 2 * (nodeBytes + mapBytes + len(n.location))
		if d.node != nil {
			size += entryBytes * len(d.node.required)
		}
	}
	return size
}

// inPlace lists the nodes that apply to the same value as n.
func (n *node) inPlace() []*node {
	nodes := slices.Concat(n.allOf, n.anyOf, n.oneOf, []*node{n.not, n.when, n.then, n.otherwise})
	for _, d := range n.dependencies {
		nodes = append(nodes, d.node)
	}
	return slices.DeleteFunc(nodes, func(n *node) bool { return n == nil })
}

// item is the node for an index of an array.
func (n *node) item(index int) *node {
	if index < len(n.prefix) {
		return n.prefix[index]
	}
	return n.rest
}

// extent is how much of a schema applies to one value. Its size is zero while it is being worked out.
type extent struct{ size, depth int }

// measureExtent refuses what would keep Check at one value for ever, or for too long.
func measureExtent(n *node, known map[*node]extent, level int) (extent, error) {
	e, seen := known[n]
	if seen && e.size == 0 {
		return e, fmt.Errorf("the schema at %s refers to itself in a loop that passes no property or item", n.path())
	}
	if !seen && level <= schema.MaxDepth {
		known[n] = extent{}
		e.size = 1
		for _, child := range n.inPlace() {
			below, err := measureExtent(child, known, level+1)
			if err != nil {
				return e, err
			}
			e = extent{e.size + below.size, max(e.depth, below.depth+1)}
		}
		known[n] = e
	}
	if level+e.depth > schema.MaxDepth {
		return e, fmt.Errorf("references and combinations at %s nest more than %d deep", n.path(), schema.MaxDepth)
	}
	if e.size > maxExpansion {
		return e, fmt.Errorf("the schema at %s expands to more than %d subschemas for one value", n.path(), maxExpansion)
	}
	return e, nil
}

func (n *node) path() string { return quote(shorten(n.location)) }
