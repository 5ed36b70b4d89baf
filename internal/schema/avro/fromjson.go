package avro

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"

	"shadowlog/internal/schema"
)

var errExpands = errors.New("defaults expand to too much")

func (s *parsed) FromJSON(dst, text []byte) ([]byte, error) {
	v, err := readJSON(bytes.TrimPrefix(text, []byte("\ufeff")), 2*schema.MaxDepth+1) // A union adds a level of JSON.
	if err != nil {
		return dst, err
	}
	e := encoder{out: dst, room: maxDefaults + valuesPerByte*len(text)}
	if s.root.kind == kindBytes && v.kind == jsonString {
		err = e.latin1(v.text)
	} else {
		err = e.value(s.root, &v, 0)
	}
	if err == nil {
		err = s.Check(e.out[len(dst):]) // Defaults can take a value past the limits.
	}
	if err != nil {
		return dst, err
	}
	return e.out, nil
}

// encodeDefaults runs once a text's types are whole, since a default can be of a record that encloses it.
func (p *parser) encodeDefaults() error {
	e := encoder{defaults: true, room: p.room}
	for _, n := range p.records {
		for i := range n.fields {
			if f := &n.fields[i]; f.hasDefault {
				e.out = e.out[:0]
				if err := e.fill(f, 0); err != nil {
					return fmt.Errorf("the default of %s.%s does not fit its type: %w", clip(n.name), clip(f.name), err)
				}
			}
		}
	}
	p.records, p.room = nil, e.room
	return nil
}

type encoder struct {
	out      []byte
	defaults bool // In a default a union's value is not wrapped, and a record's unknown members are ignored.
	room     int  // Steps, and bytes that the JSON does not account for.
}

func (e *encoder) spend(n int) error {
	e.room -= n
	return unless(e.room >= 0, errExpands)
}

// fill writes a field's default. It changes the field only during Parse, after which none is left unencoded.
func (e *encoder) fill(f *field, depth int) error {
	if f.written == nil {
		e.out = append(e.out, f.encoded...)
		return e.spend(len(f.encoded))
	}
	start := len(e.out)
	if err := e.value(f.typ, f.written, depth); err != nil {
		return err
	}
	f.encoded, f.written = bytes.Clone(e.out[start:]), nil
	return e.spend(len(f.encoded))
}

var jsonKinds = [...]jsonKind{
	kindNull: jsonNull, kindBoolean: jsonBool, kindInt: jsonNumber, kindLong: jsonNumber, kindBytes: jsonString, kindString: jsonString,
	kindRecord: jsonObject, kindEnum: jsonString, kindFixed: jsonString, kindArray: jsonArray, kindMap: jsonObject,
}

func (e *encoder) value(n *node, v *value, depth int) error {
	if err := e.spend(1 + len(v.text) + len(v.key)); err != nil {
		return err
	}
	switch {
	case n.kind == kindUnion && e.defaults:
		return e.firstBranch(n, v, depth)
	case n.kind == kindUnion:
		return e.wrappedBranch(n, v, depth)
	case n.kind == kindFloat || n.kind == kindDouble:
		return e.float(n, v)
	case v.kind != jsonKinds[n.kind]:
		return fmt.Errorf("%s needs %s, not %s", n, jsonKinds[n.kind], v.kind)
	case v.kind != jsonObject && v.kind != jsonArray:
		return e.scalar(n, v.text)
	case depth >= schema.MaxDepth:
		return errTooDeep
	case n.kind == kindRecord:
		return e.record(n, v, depth+1)
	}
	return e.items(n, v, depth+1)
}

func (e *encoder) long(i int) { e.out = binary.AppendVarint(e.out, int64(i)) }

func (e *encoder) string(s string) {
	e.long(len(s))
	e.out = append(e.out, s...)
}

func (e *encoder) scalar(n *node, text string) error {
	switch n.kind {
	case kindBoolean:
		var b byte
		if text == "true" {
			b = 1
		}
		e.out = append(e.out, b)
	case kindInt, kindLong:
		bits := 64
		if n.kind == kindInt {
			bits = 32
		}
		i, err := strconv.ParseInt(text, 10, bits)
		if err != nil {
			return fmt.Errorf("%s needs a whole number of %d bits", n, bits)
		}
		e.out = binary.AppendVarint(e.out, i)
	case kindString:
		e.string(text)
	case kindBytes:
		e.long(utf8.RuneCountInString(text))
		return e.latin1(text)
	case kindFixed:
		if size := utf8.RuneCountInString(text); size != n.size {
			return fmt.Errorf("%s needs %d bytes, not %d", n, n.size, size)
		}
		return e.latin1(text)
	case kindEnum:
		i, ok := n.index[text]
		if !ok {
			return fmt.Errorf("%s has no such symbol", n)
		}
		e.long(i)
	}
	return nil
}

func (e *encoder) latin1(text string) error {
	for _, r := range text {
		if r > 0xff {
			return errors.New("bytes are written as the code points 0 to 255")
		}
		e.out = append(e.out, byte(r))
	}
	return nil
}

func (e *encoder) float(n *node, v *value) error {
	special := v.kind == jsonString && (v.text == "NaN" || v.text == "Infinity" || v.text == "-Infinity")
	if v.kind != jsonNumber && !special {
		return fmt.Errorf("%s needs a number, not %s", n, v.kind)
	}
	var f float64
	var err error
	if n.kind == kindFloat {
		f, err = strconv.ParseFloat(v.text, 32)
		e.out = binary.LittleEndian.AppendUint32(e.out, math.Float32bits(float32(f)))
	} else {
		f, err = strconv.ParseFloat(v.text, 64)
		e.out = binary.LittleEndian.AppendUint64(e.out, math.Float64bits(f))
	}
	if err != nil {
		return fmt.Errorf("the number is too large for a %s", n)
	}
	return nil
}

func (e *encoder) firstBranch(n *node, v *value, depth int) error {
	start := len(e.out)
	for i, branch := range n.branches {
		e.long(i)
		if err := e.value(branch, v, depth); err == nil || errors.Is(err, errExpands) || errors.Is(err, errTooDeep) {
			return err
		}
		e.out = e.out[:start]
		// A failed try makes an error, which costs far more than a step.
		if err := e.spend(16); err != nil {
			return err
		}
	}
	return errors.New("it fits no branch of the union")
}

func (e *encoder) wrappedBranch(n *node, v *value, depth int) error {
	name := "null"
	if v.kind != jsonNull {
		if v.kind != jsonObject || len(v.items) != 1 {
			return errors.New(`a union's value is null, or is wrapped in its type's name, as in {"string": "text"}`)
		}
		v = &v.items[0]
		name = v.key
	}
	i, ok := n.index[name]
	if !ok {
		return fmt.Errorf("the union has no branch %q", clip(name))
	}
	e.long(i)
	return e.value(n.branches[i], v, depth)
}

func (e *encoder) record(n *node, v *value, depth int) error {
	if err := e.spend(len(n.fields) + len(v.items)); err != nil {
		return err
	}
	members := make([]*value, len(n.fields))
	for i := range v.items {
		if j, ok := n.index[v.items[i].key]; ok {
			members[j] = &v.items[i]
		} else if !e.defaults {
			return fmt.Errorf("%s has no field %q", n, clip(v.items[i].key))
		}
	}
	for i, member := range members {
		var err error
		f := &n.fields[i]
		switch {
		case member != nil:
			err = e.value(f.typ, member, depth)
		case f.hasDefault:
			err = e.fill(f, depth)
		default:
			err = errors.New("the field is missing and has no default")
		}
		if err != nil {
			return at(f.name, err)
		}
	}
	return nil
}

func (e *encoder) items(n *node, v *value, depth int) error {
	if len(v.items) > 0 {
		e.long(len(v.items))
	}
	for i := range v.items {
		if n.kind == kindMap {
			e.string(v.items[i].key)
		}
		if err := e.value(n.item, &v.items[i], depth); err != nil {
			return at("["+strconv.Itoa(i)+"]", err)
		}
	}
	e.long(0)
	return nil
}
