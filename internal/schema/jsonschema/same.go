package jsonschema

import "slices"

type pair [2]*node

// same is true if two nodes have the same rules all the way down, whatever their annotations. It is what lets a schema
// keep a part, such as unevaluatedProperties, that CanRead could not judge if it changed.
func (c *comparison) same(a, b *node) bool {
	if verdict, ok := c.sameness[pair{a, b}]; ok {
		return verdict
	}
	cameFrom := map[pair]pair{{a, b}: {}}
	for queue := []pair{{a, b}}; len(queue) > 0; queue = queue[1:] {
		p := queue[0]
		verdict, known := c.sameness[p]
		if p[0] == p[1] || verdict {
			continue
		}
		if known || p[0] == nil || p[1] == nil || !c.spend(p[0].weight()) || !sameRules(p[0], p[1]) {
			for ; p != (pair{}); p = cameFrom[p] {
				c.sameness[p] = false
			}
			return false
		}
		others := p[1].children()
		for i, child := range p[0].children() {
			next := pair{child, others[i]}
			if _, seen := cameFrom[next]; !seen && next != (pair{}) {
				cameFrom[next] = p
				queue = append(queue, next)
			}
		}
	}
	for p := range cameFrom {
		c.sameness[p] = true
	}
	return true
}

// weight is about how many steps it takes to go through a node's own rules.
func (n *node) weight() int {
	weight := 8 + len(n.properties) + len(n.patterned) + len(n.dependencies) + len(n.prefix) + len(n.allOf) + len(n.anyOf) + len(n.oneOf)
	if n.values != nil {
		weight += len(n.values.list)
	}
	return weight
}

// children has a place for every subschema, so those of two nodes with the same rules line up.
func (n *node) children() []*node {
	nodes := slices.Concat(n.prefix, n.allOf, n.anyOf, n.oneOf, []*node{
		n.rest, n.contains, n.unevaluatedItems, n.additional, n.propertyNames, n.unevaluatedProperties, n.not, n.when, n.then, n.otherwise,
	})
	for _, name := range n.names {
		nodes = append(nodes, n.properties[name].node)
	}
	for _, p := range n.patterned {
		nodes = append(nodes, p.node)
	}
	for _, d := range n.dependencies {
		nodes = append(nodes, d.node)
	}
	return nodes
}

// outline is the part of a node's rules that == can compare.
type outline struct {
	kinds                                           kinds
	length, itemCount, containsCount, propertyCount span
	unique, containsMarks, listed                   bool
	pattern, format                                 string
	prefix, allOf, anyOf, oneOf                     int
}

func (n *node) outline() outline {
	o := outline{
		kinds: n.kinds, length: n.length, itemCount: n.itemCount, containsCount: n.containsCount, propertyCount: n.propertyCount,
		unique: n.unique, containsMarks: n.containsMarks, listed: n.values != nil,
		prefix: len(n.prefix), allOf: len(n.allOf), anyOf: len(n.anyOf), oneOf: len(n.oneOf),
	}
	if n.pattern != nil {
		o.pattern = n.pattern.source
	}
	if n.format != nil {
		o.format = n.format.Name
	}
	return o
}

func sameBound(a, b *bound) bool {
	return a == b || a != nil && b != nil && a.exclusive == b.exclusive && a.compare(b.decimal) == 0
}

func sameRules(a, b *node) bool {
	return a.outline() == b.outline() && (a.values == nil || slices.Equal(a.values.list, b.values.list)) &&
		sameBound(a.minimum, b.minimum) && sameBound(a.maximum, b.maximum) && sameBound(a.multipleOf, b.multipleOf) &&
		slices.Equal(a.names, b.names) && slices.Equal(a.required, b.required) &&
		slices.EqualFunc(a.patterned, b.patterned, func(a, b patterned) bool { return a.pattern.source == b.pattern.source }) &&
		slices.EqualFunc(a.dependencies, b.dependencies, func(a, b dependency) bool { return a.name == b.name })
}
