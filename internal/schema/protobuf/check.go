package protobuf

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"shadowlog/internal/schema"
)

var (
	errIndexes  = errors.New("the message indexes are missing or malformed")
	errNoType   = errors.New("the message indexes name no message of the schema")
	errTag      = errors.New("a field's tag is malformed")
	errVarint   = errors.New("a number is cut short or has more than 64 bits")
	errShort    = errors.New("the value runs past the message's end")
	errWireType = errors.New("the wire type is not that of the field")
	errUTF8     = errors.New("a string is not UTF-8")
	errEnum     = errors.New("the enum is closed and has no such value")
	errGroup    = errors.New("a group's start and end do not match")
	errRequired = errors.New("the required field is missing")
	errTooDeep  = fmt.Errorf("it nests deeper than %d", schema.MaxDepth)
)

// pathError gathers its path on the way out of a walk, so that a walk that succeeds keeps none.
type pathError struct {
	reversed []string
	err      error
}

func at(step string, err error) error {
	var e *pathError
	if !errors.As(err, &e) {
		e = &pathError{err: err}
	}
	e.reversed = append(e.reversed, step)
	return e
}

func (e *pathError) Unwrap() error { return e.err }

func (e *pathError) Error() string {
	const ends = 8
	path := slices.Clone(e.reversed)
	slices.Reverse(path)
	if len(path) > 2*ends+1 {
		path = slices.Replace(path, ends, len(path)-ends, "…")
	}
	return "at " + strings.Join(path, ".") + ": " + e.err.Error()
}

// split reads the message indexes: their count and then each, in zigzag varints. A count of 0 stands for the first message.
func (s *parsed) split(payload []byte) (m *message, body []byte, _ error) {
	u, n := protowire.ConsumeVarint(payload)
	count := protowire.DecodeZigZag(u)
	if n < 0 || count < 0 {
		return nil, nil, errIndexes
	}
	body = payload[n:]
	if count == 0 && len(s.messages) > 0 {
		m = s.messages[0]
	}
	for choices := s.messages; count > 0; count-- {
		u, n := protowire.ConsumeVarint(body)
		if n < 0 {
			return nil, nil, errIndexes
		}
		i := protowire.DecodeZigZag(u)
		if i < 0 || i >= int64(len(choices)) || choices[i] == nil {
			return nil, nil, errNoType
		}
		m, body = choices[i], body[n:]
		choices = m.nested
	}
	if m == nil {
		return nil, nil, errNoType
	}
	return m, body, nil
}

func (s *parsed) Check(payload []byte) error {
	m, body, err := s.split(payload)
	if err != nil {
		return err
	}
	if _, err := m.check(body, 0, 1); err != nil {
		return at(string(m.desc.Name()), err)
	}
	return nil
}

// CheckSteps counts none, since each field takes bytes of the payload.
func (s *parsed) CheckSteps(payload []byte) (int, error) { return 0, s.Check(payload) }

// undeclared is the content of a group that is an extension which the schema does not declare. It allows any field.
var undeclared = &message{}

var undeclaredFields = [...]field{
	protowire.VarintType:     {name: "(extension)", wire: protowire.VarintType, required: -1},
	protowire.Fixed64Type:    {name: "(extension)", wire: protowire.Fixed64Type, required: -1},
	protowire.BytesType:      {name: "(extension)", wire: protowire.BytesType, required: -1},
	protowire.StartGroupType: {name: "(extension)", wire: protowire.StartGroupType, required: -1, message: undeclared},
	protowire.Fixed32Type:    {name: "(extension)", wire: protowire.Fixed32Type, required: -1},
}

// rare finds a field that is not in the dense table.
func (m *message) rare(number protowire.Number, wire protowire.Type) (*field, error) {
	if f := m.sparse[number]; f != nil {
		return f, nil
	}
	if m == undeclared || m.desc.ExtensionRanges().Has(number) {
		return &undeclaredFields[wire], nil
	}
	return nil, fmt.Errorf("%s has no field %d", m.desc.FullName(), number)
}

// varint is protowire's, with the common case cheap.
func varint(data []byte) (uint64, int) {
	if len(data) > 0 && data[0] < 0x80 {
		return uint64(data[0]), 1
	}
	return protowire.ConsumeVarint(data)
}

// check walks to the end of data or, for a group, to the tag that ends it, and gives what follows.
func (m *message) check(data []byte, group protowire.Number, depth int) (rest []byte, err error) {
	if depth > schema.MaxDepth {
		return nil, errTooDeep
	}
	var seen [maxRequired / 64]uint64
	for len(data) > 0 {
		tag, n := varint(data)
		if n < 0 || n > 5 || tag < 8 || tag>>3 > uint64(protowire.MaxValidNumber) || tag&7 > uint64(protowire.Fixed32Type) {
			return nil, errTag
		}
		data = data[n:]
		number, wire := protowire.Number(tag>>3), protowire.Type(tag&7)
		if wire == protowire.EndGroupType {
			if number != group {
				return nil, errGroup
			}
			return data, m.checkRequired(&seen)
		}
		var f *field
		if int(number) < len(m.dense) {
			f = m.dense[number]
		}
		if f == nil {
			if f, err = m.rare(number, wire); err != nil {
				return nil, err
			}
		}
		if data, err = f.check(data, number, wire, depth); err != nil {
			return nil, at(f.name, err)
		}
		if f.required >= 0 {
			seen[f.required/64] |= 1 << (f.required % 64)
		}
	}
	if group != 0 {
		return nil, errGroup
	}
	return nil, m.checkRequired(&seen)
}

func (m *message) checkRequired(seen *[maxRequired / 64]uint64) error {
	for i, f := range m.required {
		if seen[i/64]&(1<<(i%64)) == 0 {
			return at(f.name, errRequired)
		}
	}
	return nil
}

func (f *field) check(data []byte, number protowire.Number, wire protowire.Type, depth int) (rest []byte, err error) {
	switch {
	case wire != f.wire && (!f.packable || wire != protowire.BytesType):
		return nil, errWireType
	case wire == protowire.StartGroupType:
		return f.message.check(data, number, depth+1)
	case wire != protowire.BytesType:
		return f.checkNumber(data)
	}
	size, n := varint(data)
	if n < 0 || size > uint64(len(data)-n) {
		return nil, errShort
	}
	content, rest := data[n:n+int(size)], data[n+int(size):]
	switch {
	case f.utf8:
		if !utf8.Valid(content) {
			err = errUTF8
		}
	case f.message != nil:
		_, err = f.message.check(content, 0, depth+1)
	case f.packable:
		for len(content) > 0 && err == nil {
			content, err = f.checkNumber(content)
		}
	}
	return rest, err
}

func (f *field) checkNumber(data []byte) ([]byte, error) {
	size := 8
	switch f.wire {
	case protowire.VarintType:
		u, n := varint(data)
		if n < 0 {
			return nil, errVarint
		}
		if f.closed != nil && f.closed.ByNumber(protoreflect.EnumNumber(u)) == nil {
			return nil, errEnum
		}
		return data[n:], nil
	case protowire.Fixed32Type:
		size = 4
	}
	if len(data) < size {
		return nil, errShort
	}
	return data[size:], nil
}
