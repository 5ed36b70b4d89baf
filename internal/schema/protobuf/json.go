package protobuf

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"shadowlog/internal/schema"
)

const (
	anyName = "google.protobuf.Any"
	// maxAnys is how far one Any may nest in others. Each level copies all that is inside it.
	maxAnys = 8
)

func (s *parsed) ToJSON(dst, payload []byte) ([]byte, error) {
	if err := s.Check(payload); err != nil {
		return dst, err
	}
	table, body, _ := s.split(payload)
	m := dynamicpb.NewMessage(table.desc)
	d := decoder{types: s.types, room: schema.MaxJSON}
	if err := d.decode(body, m); err != nil {
		return dst, err
	}
	if s.hasAny {
		if err := d.checkAnys(m, 0); err != nil {
			return dst, err
		}
	}
	text, err := protojson.MarshalOptions{Resolver: s.types, AllowPartial: true}.Marshal(m)
	if err != nil {
		return dst, err
	}
	// protojson adds spaces at random.
	out := bytes.NewBuffer(dst)
	if err := json.Compact(out, text); err != nil {
		return dst, err
	}
	return out.Bytes(), nil
}

// checkAnys bounds what protojson would unpack with no limit. To Check, an Any's value is only bytes.
func (d *decoder) checkAnys(m protoreflect.Message, anys int) (err error) {
	if desc := m.Descriptor(); desc.FullName() == anyName {
		return d.checkAny(m, anys+1)
	}
	visit := func(v protoreflect.Value) bool {
		err = d.checkAnys(v.Message(), anys)
		return err == nil
	}
	m.Range(func(f protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		switch {
		case f.Message() == nil || f.IsMap() && f.MapValue().Message() == nil:
		case f.IsMap():
			v.Map().Range(func(_ protoreflect.MapKey, v protoreflect.Value) bool { return visit(v) })
		case f.IsList():
			for i := 0; i < v.List().Len() && err == nil; i++ {
				visit(v.List().Get(i))
			}
		default:
			visit(v)
		}
		return err == nil
	})
	return err
}

func (d *decoder) checkAny(m protoreflect.Message, anys int) error {
	if anys > maxAnys {
		return fmt.Errorf("%s nests deeper than %d", anyName, maxAnys)
	}
	fields := m.Descriptor().Fields()
	url := m.Get(fields.ByNumber(1)).String()
	if url == "" {
		return nil
	}
	typ, err := d.types.FindMessageByURL(url)
	if err != nil {
		return errors.New("an Any holds a type that the schema does not have")
	}
	inner := typ.New()
	if err := d.decode(m.Get(fields.ByNumber(2)).Bytes(), inner.Interface()); err != nil {
		return err
	}
	return d.checkAnys(inner, anys)
}

func (s *parsed) FromJSON(dst, text []byte) ([]byte, error) {
	if len(s.messages) == 0 {
		return dst, errors.New("the schema has no message")
	}
	if countValues(text) > schema.MaxValues {
		return dst, schema.ErrManyValues
	}
	m := dynamicpb.NewMessage(s.messages[0].desc)
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	if err := (protojson.UnmarshalOptions{Resolver: s.types, AllowPartial: true, RecursionLimit: schema.MaxDepth}).Unmarshal(text, m); err != nil {
		return dst, err
	}
	out, err := proto.MarshalOptions{Deterministic: true, AllowPartial: true}.MarshalAppend(append(dst, 0), m)
	if err == nil {
		err = s.Check(out[len(dst):]) // protojson takes any number for a closed enum.
	}
	if err != nil {
		return dst, err
	}
	return out, nil
}

// countValues counts an empty object or array twice.
func countValues(text []byte) int {
	values, quoted := 1, false
	for i := 0; i < len(text); i++ {
		switch b := text[i]; {
		case b == '\\':
			i++
		case b == '"':
			quoted = !quoted
		case !quoted && (b == ',' || b == '{' || b == '['):
			values++
		}
	}
	return values
}
