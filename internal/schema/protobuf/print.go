package protobuf

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"

	"shadowlog/internal/schema"
)

// printer writes .proto text. The normal form sorts all but messages, whose order gives their indexes.
type printer struct {
	names  *names
	normal bool
	out    strings.Builder
	indent int
	gap    bool // A blank line is due.
	err    error
}

func printFile(file protoreflect.FileDescriptor, names *names, normal bool) (string, error) {
	p := &printer{names: names, normal: normal}
	if file.Syntax() == protoreflect.Editions {
		p.line("edition = ", quote(strings.TrimPrefix(protodesc.ToFileDescriptorProto(file).GetEdition().String(), "EDITION_")), ";")
	} else {
		p.line("syntax = ", quote(file.Syntax().String()), ";")
	}
	if file.Package() != "" {
		p.line("package ", string(file.Package()), ";")
	}
	p.gap = true
	for _, imp := range sorted(p, all(file.Imports()), protoreflect.FileImport.Path) {
		if imp.IsPublic {
			p.line("import public ", quote(imp.Path()), ";")
		} else {
			p.line("import ", quote(imp.Path()), ";")
		}
	}
	p.gap = true
	p.optionLines(file)
	p.gap = true
	p.members(file, nil)
	for _, service := range sorted(p, all(file.Services()), protoreflect.ServiceDescriptor.Name) {
		p.service(service)
	}
	return p.out.String(), p.err
}

func sorted[T any, K cmp.Ordered](p *printer, items []T, key func(T) K) []T {
	if p.normal {
		slices.SortStableFunc(items, func(a, b T) int { return cmp.Compare(key(a), key(b)) })
	}
	return items
}

func (p *printer) line(parts ...string) {
	if p.err != nil {
		return
	}
	if p.gap {
		p.out.WriteByte('\n')
	}
	p.gap = false
	for range p.indent {
		p.out.WriteString("  ")
	}
	for _, part := range parts {
		p.out.WriteString(part)
	}
	if p.out.WriteByte('\n'); p.out.Len() > schema.MaxText {
		p.err = fmt.Errorf("printed as .proto text, %w", errTooLong)
	}
}

func (p *printer) block(head string, body func()) {
	p.line(head, " {")
	p.indent++
	body()
	p.indent--
	p.line("}")
	p.gap = p.indent == 0
}

// container is a file or a message.
type container interface {
	protoreflect.Descriptor
	Messages() protoreflect.MessageDescriptors
	Enums() protoreflect.EnumDescriptors
	Extensions() protoreflect.ExtensionDescriptors
}

// statement is a field, a oneof or an extend block.
type statement struct {
	fields   []protoreflect.FieldDescriptor
	implicit int // How many messages it declares, as maps and groups do.
}

func isGroup(f protoreflect.FieldDescriptor) bool {
	return f.Kind() == protoreflect.GroupKind && f.Syntax() != protoreflect.Editions
}

// statements also gives the messages that maps and groups declare.
func (p *printer) statements(c container, fields []protoreflect.FieldDescriptor) ([]statement, map[protoreflect.FullName]bool) {
	extensions := all(c.Extensions())
	if !slices.ContainsFunc(fields, isGroup) && !slices.ContainsFunc(extensions, isGroup) {
		fields = sorted(p, fields, protoreflect.FieldDescriptor.Number)
		extensions = sorted(p, sorted(p, extensions, protoreflect.FieldDescriptor.Number), func(f protoreflect.FieldDescriptor) protoreflect.FullName {
			return f.ContainingMessage().FullName()
		})
	}
	var list []statement
	implicit := map[protoreflect.FullName]bool{}
	oneofs := map[protoreflect.OneofDescriptor]int{}
	for _, f := range append(fields, extensions...) {
		i := len(list)
		if o := realOneof(f); o != nil {
			if _, ok := oneofs[o]; !ok {
				oneofs[o] = i
			}
			i = oneofs[o]
		} else if f.IsExtension() && i > 0 && !isGroup(f) {
			if last := list[i-1].fields[0]; last.IsExtension() && last.ContainingMessage() == f.ContainingMessage() {
				i--
			}
		}
		if i == len(list) {
			list = append(list, statement{})
		}
		list[i].fields = append(list[i].fields, f)
		if f.IsMap() || isGroup(f) {
			// Otherwise a body would be printed more than once, or inside itself.
			if implicit[f.Message().FullName()] || f.Message().Parent() != protoreflect.Descriptor(c) {
				p.err = fmt.Errorf("the map or group %s does not have a message of its own", f.FullName())
			}
			list[i].implicit++
			implicit[f.Message().FullName()] = true
		}
	}
	return list, implicit
}

// members puts fields first, except that a message must come after just as many maps and groups as it did.
func (p *printer) members(c container, fields []protoreflect.FieldDescriptor) {
	rest, implicit := p.statements(c, fields)
	if p.err != nil {
		return
	}
	due := 0
	for _, m := range all(c.Messages()) {
		if implicit[m.FullName()] {
			due++
			continue
		}
		for len(rest) > 0 && (due > 0 || rest[0].implicit == 0 && !rest[0].fields[0].IsExtension()) {
			p.statement(c, rest[0].fields)
			due, rest = due-rest[0].implicit, rest[1:]
		}
		if m.IsMapEntry() {
			p.err = fmt.Errorf("the map entry %s belongs to no field", m.FullName())
		}
		p.block("message "+string(m.Name()), func() { p.message(m) })
	}
	for _, s := range rest {
		p.statement(c, s.fields)
	}
	for _, e := range sorted(p, all(c.Enums()), protoreflect.EnumDescriptor.Name) {
		p.block("enum "+string(e.Name()), func() { p.enum(e) })
	}
}

func (p *printer) statement(c container, fields []protoreflect.FieldDescriptor) {
	body := func() {
		for _, f := range fields {
			p.field(f)
		}
	}
	if o := realOneof(fields[0]); o != nil {
		p.block("oneof "+string(o.Name()), func() { p.optionLines(o); body() })
	} else if fields[0].IsExtension() {
		p.block("extend "+p.names.typeName(fields[0].ContainingMessage(), c), body)
	} else {
		body()
	}
}

func (p *printer) message(m protoreflect.MessageDescriptor) {
	p.optionLines(m)
	var spans [][2]int64
	for _, r := range all(m.ReservedRanges()) {
		spans = append(spans, [2]int64{int64(r[0]), int64(r[1]) - 1})
	}
	p.reserved(m, spans, int64(protowire.MaxValidNumber), m.ReservedNames())
	order := make([]int, m.ExtensionRanges().Len())
	for i := range order {
		order[i] = i
	}
	for _, i := range sorted(p, order, func(i int) protoreflect.FieldNumber { return m.ExtensionRanges().Get(i)[0] }) {
		r := m.ExtensionRanges().Get(i)
		text := span(int64(r[0]), int64(r[1])-1, int64(protowire.MaxValidNumber))
		p.line("extensions ", text, brackets(p.options(m.ExtensionRangeOptions(i), m)), ";")
	}
	p.members(m, all(m.Fields()))
}

func span(first, last, most int64) string {
	switch last {
	case first:
		return strconv.FormatInt(first, 10)
	case most:
		return fmt.Sprintf("%d to max", first)
	}
	return fmt.Sprintf("%d to %d", first, last)
}

func (p *printer) reserved(d protoreflect.Descriptor, spans [][2]int64, most int64, names protoreflect.Names) {
	var numbers, words []string
	for _, s := range sorted(p, spans, func(s [2]int64) int64 { return s[0] }) {
		numbers = append(numbers, span(s[0], s[1], most))
	}
	for _, name := range sorted(p, all(names), func(n protoreflect.Name) protoreflect.Name { return n }) {
		if d.Syntax() == protoreflect.Editions && name.IsValid() {
			words = append(words, string(name))
		} else {
			words = append(words, quote(string(name)))
		}
	}
	for _, items := range [][]string{numbers, words} {
		if len(items) > 0 {
			p.line("reserved ", strings.Join(items, ", "), ";")
		}
	}
}

func label(f protoreflect.FieldDescriptor) string {
	switch {
	case f.IsMap() || realOneof(f) != nil:
		return ""
	case f.IsList():
		return "repeated "
	case f.Syntax() == protoreflect.Proto2:
		return f.Cardinality().String() + " "
	case f.Syntax() == protoreflect.Proto3 && f.HasOptionalKeyword():
		return "optional "
	}
	return ""
}

func (p *printer) fieldType(f protoreflect.FieldDescriptor, scope protoreflect.Descriptor) string {
	switch {
	case f.IsMap():
		// The value's name is looked up from inside the entry, which declares only these two.
		value := p.fieldType(f.MapValue(), scope)
		if first, _, _ := strings.Cut(value, "."); first == "key" || first == "value" {
			value = p.fieldType(f.MapValue(), f.Message())
		}
		return "map<" + f.MapKey().Kind().String() + ", " + value + ">"
	case f.Message() != nil:
		return p.names.typeName(f.Message(), scope)
	case f.Enum() != nil:
		return p.names.typeName(f.Enum(), scope)
	}
	return f.Kind().String()
}

func defaultJSONName(name protoreflect.Name) string {
	words := strings.Split(string(name), "_")
	for i := 1; i < len(words); i++ {
		if words[i] != "" {
			words[i] = strings.ToUpper(words[i][:1]) + words[i][1:]
		}
	}
	return strings.Join(words, "")
}

func (p *printer) field(f protoreflect.FieldDescriptor) {
	if f.IsMap() && f.MapValue().IsMap() {
		p.err = fmt.Errorf("the values of the map %s are maps", f.FullName())
	}
	if p.err != nil {
		return
	}
	var options []string
	if f.HasDefault() {
		if e := f.DefaultEnumValue(); e != nil {
			options = append(options, "default = "+string(e.Name()))
		} else {
			options = append(options, "default = "+p.literal(f, f.Default()))
		}
	}
	if !f.IsExtension() && f.JSONName() != defaultJSONName(f.Name()) {
		options = append(options, "json_name = "+quote(f.JSONName()))
	}
	tail := " = " + strconv.Itoa(int(f.Number())) + brackets(append(options, p.options(f.Options(), f.Parent())...))
	if isGroup(f) {
		p.block(label(f)+"group "+string(f.Message().Name())+tail, func() { p.message(f.Message()) })
		return
	}
	p.line(label(f), p.fieldType(f, f.Parent()), " ", string(f.Name()), tail, ";")
}

func (p *printer) enum(e protoreflect.EnumDescriptor) {
	p.optionLines(e)
	var spans [][2]int64
	for _, r := range all(e.ReservedRanges()) {
		spans = append(spans, [2]int64{int64(r[0]), int64(r[1])})
	}
	p.reserved(e, spans, math.MaxInt32, e.ReservedNames())
	values := all(e.Values())
	sorted(p, values[1:], protoreflect.EnumValueDescriptor.Number) // The first is the default.
	for _, v := range values {
		p.line(string(v.Name()), " = ", strconv.Itoa(int(v.Number())), brackets(p.options(v.Options(), e)), ";")
	}
}

func (p *printer) service(s protoreflect.ServiceDescriptor) {
	argument := func(m protoreflect.MessageDescriptor, stream bool) string {
		if stream {
			return "(stream " + p.names.typeName(m, s) + ")"
		}
		return "(" + p.names.typeName(m, s) + ")"
	}
	p.block("service "+string(s.Name()), func() {
		p.optionLines(s)
		for _, m := range sorted(p, all(s.Methods()), protoreflect.MethodDescriptor.Name) {
			head := "rpc " + string(m.Name()) + argument(m.Input(), m.IsStreamingClient()) + " returns " + argument(m.Output(), m.IsStreamingServer())
			if len(p.options(m.Options(), m)) == 0 {
				p.line(head, ";")
			} else {
				p.block(head, func() { p.optionLines(m) })
			}
		}
	})
}
