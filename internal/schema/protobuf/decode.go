package protobuf

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"shadowlog/internal/schema"
)

// These are about what a message and a value take, decoded and as JSON.
const (
	messageBytes = 200
	valueBytes   = 32
)

var errTooLargeToShow = fmt.Errorf("decoded, it would take more than %d MiB", schema.MaxJSON>>20)

// decoder decodes the messages of one payload, unless they would take too much memory: two bytes can be a whole message.
type decoder struct {
	types *dynamicpb.Types
	room  int
}

func (d *decoder) decode(data []byte, m proto.Message) error {
	if d.weigh(m.ProtoReflect().Descriptor(), data, 0); d.room < 0 {
		return errTooLargeToShow
	}
	return proto.UnmarshalOptions{Resolver: d.types, AllowPartial: true, RecursionLimit: schema.MaxDepth + 1}.Unmarshal(data, m)
}

// weigh stops at what is malformed or too deep, which Unmarshal then reports.
func (d *decoder) weigh(m protoreflect.MessageDescriptor, data []byte, depth int) {
	for d.room -= messageBytes; len(data) > 0 && d.room >= 0 && depth <= 2*schema.MaxDepth; {
		number, wire, n := protowire.ConsumeTag(data)
		if n < 0 {
			return
		}
		size := protowire.ConsumeFieldValue(number, wire, data[n:])
		if size < 0 {
			return
		}
		value := data[n : n+size]
		if data = data[n+size:]; wire == protowire.BytesType {
			value, _ = protowire.ConsumeBytes(value)
		}
		if f := m.Fields().ByNumber(number); f != nil {
			d.weighField(f, wire, value, depth)
		} else if extension, err := d.types.FindExtensionByNumber(m.FullName(), number); err == nil {
			d.weighField(extension.TypeDescriptor(), wire, value, depth)
		}
	}
}

func (d *decoder) weighField(f protoreflect.FieldDescriptor, wire protowire.Type, value []byte, depth int) {
	// The JSON's buffer grows, and is then copied.
	d.room -= valueBytes + 3*len(f.JSONName())
	switch {
	case f.Message() != nil:
		d.weigh(f.Message(), value, depth+1)
	case !isNumber(f):
		d.room -= len(value)
	case wireType(f.Kind()) != protowire.VarintType:
		d.room -= valueBytes * (len(value) / 4)
	case wire == protowire.BytesType || f.Enum() != nil:
		for u, n := varint(value); n > 0 && d.room >= 0; u, n = varint(value) {
			value, d.room = value[n:], d.room-valueBytes
			if f.Enum() == nil {
				continue
			} else if symbol := f.Enum().Values().ByNumber(protoreflect.EnumNumber(u)); symbol != nil {
				d.room -= 3 * len(symbol.Name())
			}
		}
	}
}
