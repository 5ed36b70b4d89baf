package protobuf

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// maxRequired is for one message, so that a check keeps its tally on the stack.
const maxRequired = 512

// message is what Check needs of a descriptor.
type message struct {
	desc     protoreflect.MessageDescriptor
	dense    []*field // By number.
	sparse   map[protowire.Number]*field
	required []*field
	nested   []*message // By index. Nil for a map's entry.
}

type field struct {
	name     string
	wire     protowire.Type
	packable bool
	utf8     bool
	required int // Its place in message.required, or -1.
	message  *message
	closed   protoreflect.EnumValueDescriptors // Nil unless it is a closed enum.
}

type tables struct {
	byName     map[protoreflect.FullName]*message
	extensions map[protoreflect.FullName][]protoreflect.FieldDescriptor
	queue      []*message // Types chain deeper than a stack should.
}

func compileTables(file protoreflect.FileDescriptor, files *protoregistry.Files) ([]*message, error) {
	t := tables{byName: map[protoreflect.FullName]*message{}, extensions: map[protoreflect.FullName][]protoreflect.FieldDescriptor{}}
	files.RangeFiles(func(f protoreflect.FileDescriptor) bool {
		t.findExtensions(f)
		return true
	})
	top := t.indexed(file)
	for ; len(t.queue) > 0; t.queue = t.queue[1:] {
		if err := t.fill(t.queue[0]); err != nil {
			return nil, err
		}
	}
	return top, nil
}

func (t *tables) findExtensions(c container) {
	for _, f := range all(c.Extensions()) {
		name := f.ContainingMessage().FullName()
		t.extensions[name] = append(t.extensions[name], f)
	}
	for _, m := range all(c.Messages()) {
		t.findExtensions(m)
	}
}

func (t *tables) indexed(c container) []*message {
	list := make([]*message, c.Messages().Len())
	for i, desc := range all(c.Messages()) {
		if !desc.IsMapEntry() {
			list[i] = t.table(desc)
			list[i].nested = t.indexed(desc)
		}
	}
	return list
}

func (t *tables) table(desc protoreflect.MessageDescriptor) *message {
	m := t.byName[desc.FullName()]
	if m == nil {
		m = &message{desc: desc}
		t.byName[desc.FullName()], t.queue = m, append(t.queue, m)
	}
	return m
}

func (t *tables) fill(m *message) error {
	fields := append(all(m.desc.Fields()), t.extensions[m.desc.FullName()]...)
	m.dense = make([]*field, 2*len(fields)+8)
	for _, desc := range fields {
		f := &field{name: string(desc.Name()), wire: wireType(desc.Kind()), required: -1, utf8: needsUTF8(desc)}
		f.packable = desc.IsList() && isNumber(desc)
		if desc.Cardinality() == protoreflect.Required {
			f.required, m.required = len(m.required), append(m.required, f)
		}
		if desc.Message() != nil {
			f.message = t.table(desc.Message())
		}
		if e := desc.Enum(); e != nil && e.IsClosed() {
			f.closed = e.Values()
		}
		if int(desc.Number()) < len(m.dense) {
			m.dense[desc.Number()] = f
			continue
		}
		if m.sparse == nil {
			m.sparse = map[protowire.Number]*field{}
		}
		m.sparse[desc.Number()] = f
	}
	if len(m.required) > maxRequired {
		return fmt.Errorf("%s has more than %d required fields", m.desc.FullName(), maxRequired)
	}
	return nil
}

func needsUTF8(f protoreflect.FieldDescriptor) bool {
	if f.Kind() != protoreflect.StringKind {
		return false
	}
	// protoreflect has no other way to read an edition's utf8_validation.
	if feature, ok := f.(interface{ EnforceUTF8() bool }); ok {
		return feature.EnforceUTF8()
	}
	return f.Syntax() == protoreflect.Proto3
}

func isNumber(f protoreflect.FieldDescriptor) bool {
	wire := wireType(f.Kind())
	return wire != protowire.BytesType && wire != protowire.StartGroupType
}

func wireType(kind protoreflect.Kind) protowire.Type {
	switch kind {
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		return protowire.Fixed32Type
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		return protowire.Fixed64Type
	case protoreflect.StringKind, protoreflect.BytesKind, protoreflect.MessageKind:
		return protowire.BytesType
	case protoreflect.GroupKind:
		return protowire.StartGroupType
	}
	return protowire.VarintType
}
