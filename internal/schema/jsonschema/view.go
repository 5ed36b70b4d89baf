package jsonschema

import (
	"cmp"
	"slices"
)

// maxProofDepth is how many choices and required properties are opened to show that a view is empty.
const maxProofDepth = 4

// view stands for the values that are of certain kinds and valid under each of some nodes. Whatever is read off a view
// holds for all of them. To overlook a rule only makes the view wider, so it can cost a proof but never give a false one.
type view struct {
	kinds kinds
	nodes []*node // With all that their allOf reaches.
}

var everything = view{kinds: anyKind}

func (v view) only(of kinds) view { return view{v.kinds & of, v.nodes} }

// with narrows a view.
func (c *comparison) with(v view, nodes ...*node) view {
	v.nodes = slices.Clip(v.nodes)
	for queue := slices.Clip(nodes); len(queue) > 0 && c.spend(2+len(v.nodes)/4); queue = queue[1:] {
		if n := queue[0]; n != nil && !slices.Contains(v.nodes, n) {
			v.nodes, v.kinds, queue = append(v.nodes, n), v.kinds&n.kinds, append(queue, n.allOf...)
			if n.multipleOf != nil && n.multipleOf.isInteger() {
				v.kinds &^= kindFraction
			}
		}
	}
	return v
}

// below is the view of some part of v's values.
func (c *comparison) below(v view, part func(*node) *node) view {
	inner := everything
	for _, n := range v.nodes {
		inner = c.with(inner, part(n))
	}
	return inner
}

func (c *comparison) itemView(v view, index int) view {
	return c.below(v, func(n *node) *node { return n.item(index) })
}

func (c *comparison) propertyView(v view, name string) view {
	inner := everything
	for _, n := range v.nodes {
		inner = c.with(inner, c.nodesFor(n, name)...)
	}
	return inner
}

// nodesFor lists what a node applies to a property.
func (c *comparison) nodesFor(n *node, name string) (nodes []*node) {
	c.spend(1 + len(name)/256)
	if declared := n.properties[name].node; declared != nil {
		nodes = append(nodes, declared)
	}
	for _, p := range n.patterned {
		if c.steps >= 0 && c.matches(p.pattern, []byte(name)) {
			nodes = append(nodes, p.node)
		}
	}
	if nodes == nil && n.additional != nil {
		nodes = append(nodes, n.additional)
	}
	return nodes
}

// taken is the index of the branch that a view has been narrowed to, or -1.
func (c *comparison) taken(v view, branches []*node) int {
	if !c.spend(len(branches) * (1 + len(v.nodes)/8)) {
		return -1
	}
	return slices.IndexFunc(branches, func(n *node) bool { return slices.Contains(v.nodes, n) })
}

// openChoice finds an anyOf or a oneOf of which the view has taken no branch yet.
func (c *comparison) openChoice(v view) []*node {
	for _, n := range v.nodes {
		for _, branches := range [][]*node{n.anyOf, n.oneOf} {
			if branches != nil && c.taken(v, branches) < 0 {
				return branches
			}
		}
	}
	return nil
}

// candidates lists texts among which all of a view's values are, if they are few.
func (v view) candidates() (values []string, finite bool) {
	if v.kinds&^(kindNull|kindBoolean) == 0 {
		return []string{"null", "false", "true"}, true
	}
	for _, n := range v.nodes {
		if n.values != nil && (!finite || len(n.values.list) < len(values)) {
			values, finite = n.values.list, true
		}
	}
	return values, finite
}

// holds leaves the value scanned. One that cannot be scanned ends the comparison.
func (c *comparison) holds(v view, value string) bool {
	if !c.spend(4+len(value)/2) || c.scan([]byte(value)) != nil {
		c.steps = -1
		return false
	}
	return v.kinds&c.tokens[0].kind != 0 && !slices.ContainsFunc(v.nodes, func(n *node) bool { return !c.valid(n, 0, nil) })
}

func (v view) some(test func(*node) bool) bool { return slices.ContainsFunc(v.nodes, test) }

func (v view) requires(name string) bool {
	return v.some(func(n *node) bool { return n.properties[name].required })
}

func (v view) declares(name string) bool {
	return v.some(func(n *node) bool { return n.properties[name].node != nil })
}

func (v view) bounds() (lower, upper *bound) {
	for _, n := range v.nodes {
		lower, upper = tighter(lower, n.minimum, 1), tighter(upper, n.maximum, -1)
	}
	return lower, upper
}

// count is how many characters, items or properties a view's values of one kind can have.
func (v view) count(of kinds) span {
	s := anyCount
	for _, n := range v.nodes {
		own := n.length
		switch of {
		case kindArray:
			own = span{max(n.itemCount.min, n.containsCount.min), n.itemCount.max}
			if n.rest != nil && n.rest.kinds == 0 {
				own.max = min(own.max, len(n.prefix))
			}
		case kindObject:
			own = span{max(n.propertyCount.min, len(n.required)), n.propertyCount.max}
			if n.closed() {
				own.max = min(own.max, len(n.names))
			}
		}
		s = span{max(s.min, own.min), min(s.max, own.max)}
	}
	return s
}

// closed is true if a node allows no properties but those that it names.
func (n *node) closed() bool {
	return n.additional != nil && n.additional.kinds == 0 && n.patterned == nil
}

// empty is true only if a view has no values.
func (c *comparison) empty(v view, depth int) bool {
	if v.kinds == 0 || depth > maxProofDepth || !c.spend(8+len(v.nodes)) {
		return v.kinds == 0
	}
	if values, finite := v.candidates(); finite {
		return !slices.ContainsFunc(values, func(value string) bool { return c.steps < 0 || c.holds(v, value) })
	}
	possible := false
	for kind := kindNull; kind <= kindObject && !possible; kind <<= 1 {
		possible = v.kinds&kind != 0 && !c.emptyOfKind(v, kind, depth)
	}
	if !possible {
		return true
	}
	branches := c.openChoice(v)
	return branches != nil && !slices.ContainsFunc(branches, func(n *node) bool { return !c.empty(c.with(v, n), depth+1) })
}

func (c *comparison) emptyOfKind(v view, kind kinds, depth int) bool {
	if kind&(kindNull|kindBoolean) != 0 {
		return false
	}
	if kind&kindNumber != 0 {
		lower, upper := v.bounds()
		return lower != nil && upper != nil && (!lower.admits(upper.decimal, 1) || !upper.admits(lower.decimal, -1))
	}
	if count := v.count(kind); count.min > count.max {
		return true
	}
	if kind == kindString {
		var first *pattern
		return v.some(func(n *node) bool {
			if n.pattern == nil {
				return false
			}
			first = cmp.Or(first, n.pattern)
			return n.pattern.excludes(first)
		})
	}
	return kind == kindObject && v.some(func(n *node) bool {
		return slices.ContainsFunc(n.required, func(name string) bool { return c.steps >= 0 && c.empty(c.propertyView(v, name), depth+1) })
	})
}
