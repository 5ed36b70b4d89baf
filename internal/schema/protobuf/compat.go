package protobuf

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"shadowlog/internal/schema"
)

const (
	maxReasons = 100
	// maxSteps bounds a comparison, in which a message can meet its namesake in each package of the other schema.
	maxSteps = 2 << 20
)

type pair struct {
	reader, writer protoreflect.MessageDescriptor
}

// comparison matches messages by their names within the package, and fields by number. It follows fields into imported files.
type comparison struct {
	queue   []pair
	seen    map[pair]bool
	reasons []string
}

func (s *parsed) CanRead(writer schema.Schema) []string {
	w, ok := writer.(*parsed)
	if !ok {
		return []string{"the writer's schema is not Protobuf"}
	}
	c := comparison{seen: map[pair]bool{}}
	if s.file.Package() != w.file.Package() {
		c.reasons = append(c.reasons, fmt.Sprintf("the reader's package is %q and the writer's is %q", s.file.Package(), w.file.Package()))
	}
	c.declared(s.file, w.file)
	for steps := 0; len(c.queue) > 0; c.queue = c.queue[1:] {
		p := c.queue[0]
		if steps += p.reader.Fields().Len() + p.writer.Fields().Len(); steps > maxSteps {
			return append(c.reasons, "the schemas are too intricate to compare")
		}
		c.fields(p.reader, p.writer)
		c.oneofs(p.reader, p.writer)
	}
	return c.reasons
}

func (c *comparison) fail(where protoreflect.Descriptor, reason string) {
	if len(c.reasons) == maxReasons {
		return
	}
	if f, ok := where.(protoreflect.FieldDescriptor); ok {
		c.reasons = append(c.reasons, fmt.Sprintf("at %s (field %d): %s", f.FullName(), f.Number(), reason))
	} else {
		c.reasons = append(c.reasons, fmt.Sprintf("at %s: %s", where.FullName(), reason))
	}
}

func (c *comparison) meet(reader, writer protoreflect.MessageDescriptor) {
	if p := (pair{reader, writer}); reader != writer && !c.seen[p] {
		c.seen[p], c.queue = true, append(c.queue, p)
	}
}

func (c *comparison) declared(reader, writer container) {
	for _, w := range all(writer.Messages()) {
		if w.IsMapEntry() {
			continue
		}
		r := reader.Messages().ByName(w.Name())
		if r == nil || r.IsMapEntry() {
			c.fail(w, "the reader does not have the writer's message")
			continue
		}
		c.meet(r, w)
		c.declared(r, w)
	}
}

func isRequired(f protoreflect.FieldDescriptor) bool { return f.Cardinality() == protoreflect.Required }

func (c *comparison) fields(reader, writer protoreflect.MessageDescriptor) {
	for _, w := range all(writer.Fields()) {
		r := reader.Fields().ByNumber(w.Number())
		switch o := realOneof(w); {
		case r != nil && !c.sameType(r, w):
			c.fail(r, fmt.Sprintf("the reader's %s cannot read the writer's %s", describe(r), describe(w)))
		case r != nil && !labelsAgree(r, w):
			c.fail(r, fmt.Sprintf("the reader's field is %s and the writer's is %s", r.Cardinality(), w.Cardinality()))
		case r != nil:
		case isRequired(w):
			c.fail(w, "the reader does not have the writer's required field")
		case o != nil && reader.Oneofs().ByName(o.Name()) != nil:
			c.fail(w, fmt.Sprintf("the reader's oneof %s does not have the writer's field", o.Name()))
		}
	}
	for _, r := range all(reader.Fields()) {
		if isRequired(r) && writer.Fields().ByNumber(r.Number()) == nil {
			c.fail(r, "the writer does not have the reader's required field")
		}
	}
}

// family is the same for kinds that share an encoding.
func family(kind protoreflect.Kind) protoreflect.Kind {
	switch kind {
	case protoreflect.Int32Kind, protoreflect.Uint32Kind, protoreflect.Uint64Kind, protoreflect.BoolKind, protoreflect.EnumKind:
		return protoreflect.Int64Kind
	case protoreflect.Sint32Kind:
		return protoreflect.Sint64Kind
	case protoreflect.Sfixed32Kind:
		return protoreflect.Fixed32Kind
	case protoreflect.Sfixed64Kind:
		return protoreflect.Fixed64Kind
	case protoreflect.StringKind:
		return protoreflect.BytesKind
	}
	return kind
}

func localName(m protoreflect.MessageDescriptor) string {
	return strings.TrimPrefix(string(m.FullName()[len(m.ParentFile().Package()):]), ".")
}

func (c *comparison) sameType(r, w protoreflect.FieldDescriptor) bool {
	switch {
	case r.IsMap() != w.IsMap() || family(r.Kind()) != family(w.Kind()):
		return false
	case r.IsMap():
		return c.sameType(r.MapKey(), w.MapKey()) && c.sameType(r.MapValue(), w.MapValue())
	case r.Message() == nil:
		return true
	case localName(r.Message()) != localName(w.Message()):
		return false
	}
	c.meet(r.Message(), w.Message())
	return true
}

// labelsAgree lets a number's label change only to or from none. Beyond Confluent's rules, it refuses two changes that no reader
// survives: requiring what the writer may leave out, and reading a packed list as one number.
func labelsAgree(r, w protoreflect.FieldDescriptor) bool {
	switch {
	case r.Cardinality() == w.Cardinality():
		return true
	case isRequired(r) || w.IsPacked():
		return false
	}
	unlabelled := func(f protoreflect.FieldDescriptor) bool { return label(f) == "" && !isRequired(f) }
	return !isNumber(r) || unlabelled(r) || unlabelled(w)
}

// oneofs fails where the reader keeps only one of two fields that the writer can set together.
func (c *comparison) oneofs(reader, writer protoreflect.MessageDescriptor) {
	for _, o := range all(reader.Oneofs()) {
		var first protoreflect.FieldDescriptor
		for _, r := range all(o.Fields()) {
			w := writer.Fields().ByNumber(r.Number())
			if w == nil {
				continue
			}
			if first == nil {
				first = w
			} else if realOneof(w) == nil || realOneof(w) != realOneof(first) {
				c.fail(o, fmt.Sprintf("the reader's oneof holds %s and %s, which the writer can set together", first.Name(), w.Name()))
				break
			}
		}
	}
}

func describe(f protoreflect.FieldDescriptor) string {
	switch {
	case f.IsMap():
		return "map<" + describe(f.MapKey()) + ", " + describe(f.MapValue()) + ">"
	case f.Message() != nil:
		return f.Kind().String() + " " + string(f.Message().FullName())
	case f.Enum() != nil:
		return "enum " + string(f.Enum().FullName())
	}
	return f.Kind().String()
}
