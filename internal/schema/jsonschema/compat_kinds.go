package jsonschema

import (
	"math/big"
	"slices"
	"strconv"
)

func (c *comparison) coversCount(r *node, allowed, written span, least, most string) (against reasons) {
	if written.min < allowed.min {
		against.add(c.narrowed(r, least, strconv.Itoa(allowed.min)))
	}
	if written.max > allowed.max {
		against.add(c.narrowed(r, most, strconv.Itoa(allowed.max)))
	}
	return against
}

func (c *comparison) coversString(r *node, w view) reasons {
	against := c.coversCount(r, r.length, w.count(kindString), "minLength", "maxLength")
	if r.pattern != nil && !w.some(func(n *node) bool { return n.pattern != nil && n.pattern.source == r.pattern.source }) {
		against.add(c.narrowed(r, "pattern", quote(r.pattern.source)))
	}
	if r.format != nil && !w.some(func(n *node) bool { return n.format != nil && n.format.Name == r.format.Name }) {
		against.add(c.narrowed(r, "format", r.format.Name))
	}
	return against
}

// firstInteger is the integer nearest to a bound that the bound admits.
func (b *bound) firstInteger(direction int) *bound {
	whole := new(big.Int).Quo(b.exact.Num(), b.exact.Denom())
	first := newBound(new(big.Rat).SetInt(whole), false)
	if b.admits(first.decimal, direction) {
		return first
	}
	return newBound(new(big.Rat).SetInt(whole.Add(whole, big.NewInt(int64(direction)))), false)
}

func (c *comparison) coversBound(r *node, allowed, written *bound, of kinds, direction int) reasons {
	if allowed == nil {
		return nil
	}
	c.spend(allowed.weight())
	if written != nil && c.spend(written.weight()) {
		if of == kindInteger {
			written = written.firstInteger(direction)
		}
		if allowed.admits(written.decimal, direction) || written.exclusive && written.compare(allowed.decimal) == 0 {
			return nil
		}
	}
	return c.narrowed(r, allowed.keyword(direction), ratText(allowed.exact))
}

func (b *bound) weight() int { return 64 + b.exact.Num().BitLen() + b.exact.Denom().BitLen() }

func (c *comparison) coversNumber(r *node, w view) reasons {
	lower, upper := w.bounds()
	var against reasons
	against.add(c.coversBound(r, r.minimum, lower, w.kinds, 1))
	against.add(c.coversBound(r, r.maximum, upper, w.kinds, -1))
	if r.multipleOf == nil {
		return against
	}
	one, divisor := decimal{sign: 1, digits: []byte{'1'}, exponent: 1}, r.multipleOf.decimal
	ensured := w.kinds == kindInteger && one.multipleOf(divisor) ||
		w.some(func(n *node) bool { return n.multipleOf != nil && n.multipleOf.multipleOf(divisor) })
	if !ensured && c.spend(r.multipleOf.weight()) {
		against.add(c.narrowed(r, "multipleOf", ratText(r.multipleOf.exact)))
	}
	return against
}

func (c *comparison) coversArray(r *node, w view) (against reasons) {
	count := w.count(kindArray)
	against.add(c.coversCount(r, r.itemCount, count, "minItems", "maxItems"))
	if r.unique && count.max > 1 && !w.some(func(n *node) bool { return n.unique }) {
		against.add(c.narrowed(r, "uniqueItems"))
	}
	last := len(r.prefix) // This index stands for all later ones too.
	for _, n := range w.nodes {
		last = max(last, len(n.prefix))
	}
	for index := 0; index <= last && index < count.max && c.spend(1); index++ {
		item := r.item(index)
		more := c.covers(item, c.itemView(w, index))
		if more != nil && item.kinds == 0 {
			more = c.reason(r, "the writer allows an item at index %d, and the reader does not", index)
		}
		against.add(more)
	}
	if r.contains != nil && !w.some(func(n *node) bool { return c.ensuresContains(r, n) }) {
		against.add(c.narrowed(r, "contains"))
	}
	if r.unevaluatedItems != nil && c.covers(r.unevaluatedItems, everything) != nil {
		against.add(c.reason(r, "a change beside unevaluatedItems cannot be judged"))
	}
	return against
}

func (c *comparison) ensuresContains(r, w *node) bool {
	if w.contains == nil || w.containsCount.min < r.containsCount.min || w.containsCount.max > r.containsCount.max {
		return false
	}
	if r.containsCount.max != unbounded {
		return c.same(r.contains, w.contains)
	}
	return c.covers(r.contains, c.with(everything, w.contains)) == nil
}

func (c *comparison) coversObject(r *node, w view) (against reasons) {
	against.add(c.coversCount(r, r.propertyCount, w.count(kindObject), "minProperties", "maxProperties"))
	for _, name := range r.required {
		if !w.requires(name) && (c.strict || !c.with(everything, r.properties[name].node).some(func(n *node) bool { return n.hasDefault })) {
			against.add(c.reason(r, "the reader requires the property %s and has no default for it, and the writer may leave it out", quote(name)))
		}
	}
	names := slices.Clone(r.names)
	for _, n := range w.nodes {
		if c.spend(4 * len(n.names)) {
			names = append(names, n.names...)
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if c.steps >= 0 {
			against.add(c.coversProperty(r, w, name))
		}
	}
	for _, p := range r.patterned {
		against.add(c.coversUnnamed(r, w, p))
	}
	if r.additional != nil {
		against.add(c.coversUnnamed(r, w, patterned{node: r.additional}))
	}
	against.add(c.coversNames(r, w))
	for _, d := range r.dependencies {
		against.add(c.coversDependency(w, d))
	}
	if r.unevaluatedProperties != nil && c.covers(r.unevaluatedProperties, everything) != nil {
		against.add(c.reason(r, "a change beside unevaluatedProperties cannot be judged"))
	}
	return against
}

func (c *comparison) coversProperty(r *node, w view, name string) (against reasons) {
	written := c.propertyView(w, name)
	for _, n := range c.nodesFor(r, name) {
		more := c.covers(n, written)
		switch {
		case more == nil:
		case !w.declares(name) && len(written.nodes) == 0:
			more = c.reason(n, "the reader adds the property %s, which the writer's open content model lets have any value", quote(name))
		case n.kinds == 0:
			more = c.reason(r, "the writer allows the property %s, and the reader's content model does not", quote(name))
		case !w.declares(name):
			against.add(c.reason(n, "the reader adds the property %s, and the writer's partly open content model allows other values for it", quote(name)))
		case r.properties[name].node == nil:
			against.add(c.reason(r, "the reader lacks the property %s, and its partly open content model does not cover it", quote(name)))
		}
		against.add(more)
	}
	return against
}

// coversUnnamed is for the properties that neither side names, and that fall under one of the reader's patterns or, if
// there is no pattern, under its additionalProperties. It is enough that one of the writer's nodes keeps them in bounds.
func (c *comparison) coversUnnamed(r *node, w view, target patterned) reasons {
	if c.covers(target.node, everything) == nil || w.some(func(n *node) bool { return c.confines(n, r, target) }) {
		return nil
	}
	if target.pattern != nil {
		return c.reason(target.node, "the writer allows other values for properties that match %s", quote(target.pattern.source))
	}
	return c.reason(target.node, "the writer allows additional properties that the reader does not")
}

func (c *comparison) confines(w, r *node, target patterned) bool {
	if !c.spend(len(w.patterned) * (1 + len(r.patterned)/8)) {
		return false
	}
	fits := func(n *node) bool { return c.covers(target.node, c.with(everything, n)) == nil }
	for _, p := range w.patterned {
		if target.pattern != nil && p.pattern.source == target.pattern.source {
			return fits(p.node)
		}
	}
	for _, p := range w.patterned {
		apart := target.pattern != nil && target.pattern.excludes(p.pattern) ||
			target.pattern == nil && slices.ContainsFunc(r.patterned, func(own patterned) bool { return own.pattern.source == p.pattern.source })
		if !apart && !fits(p.node) {
			return false
		}
	}
	return fits(w.additional)
}

func (c *comparison) coversNames(r *node, w view) reasons {
	against := c.covers(r.propertyNames, c.below(w, func(n *node) *node { return n.propertyNames }).only(kindString))
	if against == nil {
		return nil
	}
	allowed := c.with(everything, r.propertyNames)
	refused := func(name string) bool {
		return c.steps < 0 || !c.holds(allowed, string(appendCanonicalString(nil, []byte(name))))
	}
	if w.some(func(n *node) bool { return n.closed() && !slices.ContainsFunc(n.names, refused) }) {
		return nil
	}
	return against
}

func (c *comparison) coversDependency(w view, d dependency) reasons {
	present := c.with(w, d.present)
	for _, n := range w.nodes {
		c.spend(1 + len(n.dependencies)/4)
		for _, own := range n.dependencies {
			if own.name == d.name {
				present = c.with(present, own.node)
			}
		}
	}
	return c.covers(d.node, present)
}
