package protobuf

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"shadowlog/internal/schema"
)

func (p *printer) optionLines(d protoreflect.Descriptor) {
	for _, option := range p.options(d.Options(), d) {
		p.line("option ", option, ";")
	}
}

func brackets(options []string) string {
	if len(options) == 0 {
		return ""
	}
	return " [" + strings.Join(options, ", ") + "]"
}

// options gives each "name = value". One that no import declares has no name, and is left out.
func (p *printer) options(options proto.Message, scope protoreflect.Descriptor) (list []string) {
	if p.err != nil || proto.Size(options) == 0 {
		return nil
	}
	// Custom options are unknown fields until they are read with the schema's own types.
	known := options.ProtoReflect().New()
	raw, err := proto.Marshal(options)
	if err == nil {
		err = proto.UnmarshalOptions{Resolver: p.names.types, RecursionLimit: schema.MaxDepth / 2}.Unmarshal(raw, known.Interface())
	}
	if err != nil {
		p.err = fmt.Errorf("an option in %q cannot be read: %w", scope.FullName(), err)
		return nil
	}
	p.eachValue(known, func(f protoreflect.FieldDescriptor, value string) {
		name := string(f.Name())
		if f.IsExtension() {
			name = "(" + p.names.relative(f.FullName(), scope.FullName(), "") + ")"
		}
		list = append(list, name+" = "+value)
	})
	return list
}

// eachValue goes by field number, and gives a list or a map item by item.
func (p *printer) eachValue(m protoreflect.Message, visit func(protoreflect.FieldDescriptor, string)) {
	var fields []protoreflect.FieldDescriptor
	m.Range(func(f protoreflect.FieldDescriptor, _ protoreflect.Value) bool {
		fields = append(fields, f)
		return true
	})
	slices.SortFunc(fields, func(a, b protoreflect.FieldDescriptor) int { return cmp.Compare(a.Number(), b.Number()) })
	size := 0
	for _, f := range fields {
		var values []string
		switch v := m.Get(f); {
		case f.IsMap():
			v.Map().Range(func(key protoreflect.MapKey, value protoreflect.Value) bool {
				values = append(values, "{ key: "+p.literal(f.MapKey(), key.Value())+", value: "+p.literal(f.MapValue(), value)+" }")
				return true
			})
			slices.Sort(values)
		case f.IsList():
			for i := range v.List().Len() {
				values = append(values, p.literal(f, v.List().Get(i)))
			}
		default:
			values = []string{p.literal(f, v)}
		}
		for _, value := range values {
			if size += len(f.Name()) + len(value); size > schema.MaxText {
				p.err = fmt.Errorf("printed as .proto text, %w", errTooLong)
			}
			if p.err != nil {
				return
			}
			visit(f, value)
		}
	}
}

// literal does not use prototext, whose output is unstable on purpose.
func (p *printer) literal(f protoreflect.FieldDescriptor, v protoreflect.Value) string {
	switch f.Kind() {
	case protoreflect.StringKind:
		return quote(v.String())
	case protoreflect.BytesKind:
		return quote(string(v.Bytes()))
	case protoreflect.FloatKind:
		return floatLiteral(v.Float(), 32)
	case protoreflect.DoubleKind:
		return floatLiteral(v.Float(), 64)
	case protoreflect.EnumKind:
		if e := f.Enum().Values().ByNumber(v.Enum()); e != nil {
			return string(e.Name())
		}
	case protoreflect.MessageKind, protoreflect.GroupKind:
		var members []string
		p.eachValue(v.Message(), func(f protoreflect.FieldDescriptor, value string) { members = append(members, f.TextName()+": "+value) })
		if len(members) == 0 {
			return "{}"
		}
		return "{ " + strings.Join(members, ", ") + " }"
	}
	return v.String()
}

func floatLiteral(f float64, bits int) string {
	switch {
	case math.IsNaN(f):
		return "nan"
	case math.IsInf(f, 1):
		return "inf"
	case math.IsInf(f, -1):
		return "-inf"
	case f == 0 && math.Signbit(f):
		return "-0.0" // Without the point it is the integer 0.
	}
	return strconv.FormatFloat(f, 'g', -1, bits)
}

// quote keeps printable text as it is, and writes other bytes in octal.
func quote(s string) string {
	out := []byte{'"'}
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == '"' || r == '\\':
			out = append(out, '\\', s[0])
		case r == '\n':
			out = append(out, `\n`...)
		case r != utf8.RuneError && unicode.IsPrint(r):
			out = append(out, s[:size]...)
		default:
			for _, b := range []byte(s[:size]) {
				out = append(out, '\\', '0'+b>>6, '0'+b>>3&7, '0'+b&7)
			}
		}
		s = s[size:]
	}
	return string(append(out, '"'))
}
