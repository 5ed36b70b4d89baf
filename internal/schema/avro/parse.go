package avro

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"shadowlog/internal/schema"
)

const (
	// maxDefaults bounds the bytes and steps of all defaults, which can double at each level of records.
	maxDefaults = 8 << 20
	// maxName bounds a full name, since every type in a namespace repeats it.
	maxName = 1024
	// bytesPerValue is what the nodes take for each JSON value of a schema.
	bytesPerValue = 140
	// bytesPerIndex is for the map of a union or a named type.
	bytesPerIndex = 400
)

var errTooDeep = fmt.Errorf("it nests deeper than %d", schema.MaxDepth)

// parser turns JSON into nodes, and into the canonical JSON, whose attributes are in the order of Avro's Java library.
type parser struct {
	names   map[string]*node
	sources map[*schema.Source]bool
	texts   map[string]bool
	total   int
	room    int
	size    int
	records []*node // Those whose defaults are not encoded yet.
}

// hold adds to the schema's size.
func (p *parser) hold(bytes int) error {
	p.size += bytes
	return unless(p.size <= schema.MaxSize, schema.ErrTooLarge)
}

func (p *parser) parse(v *value, space string, depth int) (*node, value, error) {
	switch v.kind {
	case jsonString:
		return p.byName(v.text, space)
	case jsonArray:
		return p.union(v, space, depth)
	case jsonObject:
		return p.object(v, space, depth)
	}
	return nil, value{}, fmt.Errorf("a type is a name, an object or an array, not %s", v.kind)
}

func primitive(name string) (kind, bool) {
	i := slices.Index(kindNames[:kindRecord], name)
	return kind(i), i >= 0
}

func qualify(name, space string) string {
	if space == "" || strings.Contains(name, ".") {
		return strings.TrimPrefix(name, ".")
	}
	return space + "." + name
}

func splitName(full string) (space, short string) {
	i := strings.LastIndexByte(full, '.')
	return full[:max(i, 0)], full[i+1:]
}

func (p *parser) byName(name, space string) (*node, value, error) {
	if k, ok := primitive(name); ok {
		return &node{kind: k, name: name}, stringValue(name), nil
	}
	n := p.names[qualify(name, space)]
	if n == nil {
		n = p.names[name] // Like Java, since there is no other agreed way to name a type with no namespace.
	}
	if n == nil {
		return nil, value{}, fmt.Errorf("the type %q is not defined before this point, nor by a reference", clip(name))
	}
	if own, short := splitName(n.name); own == space {
		name = short
	}
	return n, stringValue(name), nil
}

func (p *parser) union(v *value, space string, depth int) (*node, value, error) {
	n, out := &node{kind: kindUnion, name: "union", index: map[string]int{}}, value{kind: jsonArray}
	for i := range v.items {
		if v.items[i].kind == jsonArray {
			return nil, value{}, errors.New("a union cannot hold a union")
		}
		branch, canonical, err := p.parse(&v.items[i], space, depth)
		if err != nil {
			return nil, value{}, err
		}
		if _, twice := n.index[branch.name]; twice {
			return nil, value{}, fmt.Errorf("the union has %s twice", branch)
		}
		n.index[branch.name] = i
		n.branches, out.items = append(n.branches, branch), append(out.items, canonical)
	}
	return n, out, p.hold(bytesPerIndex)
}

func need(v *value, key string, kind jsonKind) (*value, error) {
	member := v.get(key)
	if member == nil {
		return nil, fmt.Errorf("%q is missing", key)
	}
	if member.kind != kind {
		return nil, fmt.Errorf("%q must be %s, not %s", key, kind, member.kind)
	}
	return member, nil
}

func (p *parser) object(v *value, space string, depth int) (*node, value, error) {
	typ, err := need(v, "type", jsonString)
	if err != nil {
		return nil, value{}, err
	}
	var n *node
	out := value{kind: jsonObject}
	out.put("type", *typ)
	switch typ.text {
	case "record", "error":
		n, err = p.named(kindRecord, v, &out, space, depth)
	case "enum":
		n, err = p.named(kindEnum, v, &out, space, depth)
	case "fixed":
		n, err = p.named(kindFixed, v, &out, space, depth)
	case "array":
		n, err = p.collection(kindArray, "items", v, &out, space, depth)
	case "map":
		n, err = p.collection(kindMap, "values", v, &out, space, depth)
	default:
		var name value
		if n, name, err = p.byName(typ.text, space); err != nil || len(v.items) == 1 {
			return n, name, err
		}
		if n.kind == kindBytes {
			n.decimal = decimalOf(v)
		}
	}
	if err != nil {
		return nil, value{}, err
	}
	if n.kind.named() && out.get("name") != nil {
		keepProperties(v, &out, "namespace", "doc", "aliases")
	} else {
		keepProperties(v, &out)
	}
	return n, out, nil
}

// keepProperties copies the members that have not been dealt with.
func keepProperties(from, to *value, except ...string) {
	known := value{items: to.items}
	for _, member := range from.items {
		if known.get(member.key) == nil && !slices.Contains(except, member.key) {
			to.items = append(to.items, member)
		}
	}
}

func (p *parser) collection(k kind, key string, v, out *value, space string, depth int) (*node, error) {
	if depth >= schema.MaxDepth {
		return nil, errTooDeep
	}
	member := v.get(key)
	if member == nil {
		return nil, fmt.Errorf("%q is missing", key)
	}
	item, canonical, err := p.parse(member, space, depth+1)
	if err != nil {
		return nil, at("[]", err)
	}
	out.put(key, canonical)
	return &node{kind: k, name: kindNames[k], item: item}, nil
}

// checkName allows letters beyond ASCII, as Java does.
func checkName(name string) error {
	valid := name != ""
	for i, r := range name {
		valid = valid && (r == '_' || unicode.IsLetter(r) || i > 0 && unicode.IsDigit(r))
	}
	if !valid {
		return fmt.Errorf("%q is not a valid name: use letters, digits and _, and no digit first", clip(name))
	}
	return nil
}

func fullName(v *value, space string) (string, error) {
	name, err := need(v, "name", jsonString)
	if err != nil {
		return "", err
	}
	if own := v.get("namespace"); own != nil && own.kind != jsonNull {
		if _, err := need(v, "namespace", jsonString); err != nil {
			return "", err
		}
		space = own.text
	}
	full := qualify(name.text, space)
	if len(full) > maxName {
		return "", fmt.Errorf("the name %q is longer than %d bytes", clip(full), maxName)
	}
	for part := range strings.SplitSeq(full, ".") {
		if err := checkName(part); err != nil {
			return "", err
		}
	}
	_, short := splitName(full)
	if _, ok := primitive(short); ok {
		return "", fmt.Errorf("%q is the name of a primitive type", short)
	}
	return full, nil
}

func (p *parser) named(k kind, v, out *value, enclosing string, depth int) (*node, error) {
	full, err := fullName(v, enclosing)
	if err == nil {
		err = p.hold(bytesPerIndex + len(full))
	}
	if err != nil {
		return nil, err
	}
	if p.names[full] != nil {
		return nil, fmt.Errorf("the type %q is defined twice", clip(full))
	}
	n := &node{kind: k, name: full, index: map[string]int{}}
	p.names[full] = n
	space, short := splitName(full)
	out.put("name", stringValue(short))
	if space != enclosing {
		out.put("namespace", stringValue(space))
	}
	keepDoc(v, out)
	switch k {
	case kindRecord:
		err = p.fields(n, v, out, space, depth)
	case kindEnum:
		err = symbols(n, v, out)
	default:
		err = fixedSize(n, v, out)
	}
	if err == nil {
		n.aliases, err = aliases(v, out)
	}
	if err != nil && depth == 0 {
		err = at(short, err)
	}
	return n, err
}

func keepDoc(v, out *value) {
	if doc := v.get("doc"); doc != nil && doc.kind != jsonNull {
		out.put("doc", *doc)
	}
}

func stringsOf(v *value, key string) ([]string, error) {
	list, err := need(v, key, jsonArray)
	if err != nil {
		return nil, err
	}
	all := make([]string, len(list.items))
	for i, item := range list.items {
		if item.kind != jsonString {
			return nil, fmt.Errorf("%q must hold strings, not %s", key, item.kind)
		}
		all[i] = item.text
	}
	return all, nil
}

// aliases need not be valid names: they are the way to leave an invalid one behind.
func aliases(v, out *value) ([]string, error) {
	list := v.get("aliases")
	if list == nil {
		return nil, nil
	}
	all, err := stringsOf(v, "aliases")
	if len(all) > 0 {
		out.put("aliases", value{kind: jsonArray, items: list.items, set: true})
	}
	return all, err
}

func symbols(n *node, v, out *value) (err error) {
	if n.symbols, err = stringsOf(v, "symbols"); err != nil {
		return err
	}
	for i, symbol := range n.symbols {
		if err := checkName(symbol); err != nil {
			return err
		}
		if _, twice := n.index[symbol]; twice {
			return fmt.Errorf("the symbol %q is there twice", clip(symbol))
		}
		n.index[symbol] = i
	}
	out.put("symbols", *v.get("symbols"))
	if d := v.get("default"); d != nil && d.kind != jsonNull {
		if _, ok := n.index[d.text]; !ok || d.kind != jsonString {
			return errors.New("the enum's default is not one of its symbols")
		}
		n.hasDefault = true
		out.put("default", *d)
	}
	return nil
}

func fixedSize(n *node, v, out *value) error {
	size, err := need(v, "size", jsonNumber)
	if err != nil {
		return err
	}
	i, err := strconv.ParseUint(size.text, 10, 31)
	if err != nil {
		return errors.New(`"size" must be a whole number from 0 to 2147483647`)
	}
	n.size, n.decimal = int(i), decimalOf(v)
	out.put("size", *size)
	return nil
}

// decimalOf ignores an invalid logical type, as the specification asks.
func decimalOf(v *value) decimal {
	number := func(key string) int {
		member := v.get(key)
		if member == nil {
			return 0
		}
		i, err := strconv.Atoi(member.text)
		if err != nil || member.kind != jsonNumber {
			return -1
		}
		return i
	}
	d := decimal{precision: number("precision"), scale: number("scale")}
	if logical := v.get("logicalType"); logical == nil || logical.text != "decimal" || d.scale < 0 || d.scale > d.precision {
		return decimal{}
	}
	return d
}

func (p *parser) fields(n *node, v, out *value, space string, depth int) error {
	if depth >= schema.MaxDepth {
		return errTooDeep
	}
	list, err := need(v, "fields", jsonArray)
	if err != nil {
		return err
	}
	all := value{kind: jsonArray}
	for i := range list.items {
		name, err := need(&list.items[i], "name", jsonString)
		if err != nil {
			return fmt.Errorf("field %d: %w", i+1, err)
		}
		if _, twice := n.index[name.text]; twice {
			return fmt.Errorf("the field %q is there twice", clip(name.text))
		}
		f, canonical, err := p.field(&list.items[i], name.text, space, depth+1)
		if err != nil {
			return at(name.text, err)
		}
		n.index[f.name] = i
		n.fields, all.items = append(n.fields, f), append(all.items, canonical)
	}
	out.put("fields", all)
	p.records = append(p.records, n)
	return nil
}

func (p *parser) field(v *value, name, space string, depth int) (f field, out value, err error) {
	if err := checkName(name); err != nil {
		return f, out, err
	}
	member := v.get("type")
	if member == nil {
		return f, out, errors.New(`"type" is missing`)
	}
	typ, canonical, err := p.parse(member, space, depth)
	if err != nil {
		return f, out, err
	}
	f, out = field{name: name, typ: typ, written: v.get("default")}, value{kind: jsonObject}
	out.put("name", stringValue(name))
	out.put("type", canonical)
	keepDoc(v, &out)
	if f.hasDefault = f.written != nil; f.hasDefault {
		out.put("default", *f.written)
	}
	if order := v.get("order"); order != nil {
		switch text := strings.ToLower(order.text); text {
		case "ascending":
		case "descending", "ignore":
			out.put("order", stringValue(text))
		default:
			return f, out, errors.New(`"order" must be ascending, descending or ignore`)
		}
	}
	f.aliases, err = aliases(v, &out)
	keepProperties(v, &out, "doc", "order", "aliases")
	return f, out, err
}
