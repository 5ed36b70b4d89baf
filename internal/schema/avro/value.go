package avro

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"shadowlog/internal/schema"
)

type jsonKind uint8

const (
	jsonNull jsonKind = iota
	jsonBool
	jsonNumber
	jsonString
	jsonArray
	jsonObject
)

func (k jsonKind) String() string {
	return [...]string{"null", "a boolean", "a number", "a string", "an array", "an object"}[k]
}

// value is JSON that keeps the order of its members and the digits of its numbers.
type value struct {
	kind  jsonKind
	key   string // As a member of an object.
	text  string
	items []value
	// ordered is how many items keep their place in the normal form. The others are sorted by key, or in a set by text.
	ordered int
	set     bool
}

func stringValue(s string) value { return value{kind: jsonString, text: s} }

func (v *value) get(key string) *value {
	for i := range v.items {
		if v.items[i].key == key {
			return &v.items[i]
		}
	}
	return nil
}

// count is how many values are in v, with itself.
func (v *value) count() int {
	n := 1
	for i := range v.items {
		n += v.items[i].count()
	}
	return n
}

// put adds a member that keeps its place in the normal form.
func (v *value) put(key string, member value) {
	member.key = key
	v.items = append(v.items, member)
	v.ordered = len(v.items)
}

// reader counts the values that it has read.
type reader struct {
	*json.Decoder
	values int
}

func readJSON(text []byte, depth int) (value, error) {
	if !utf8.Valid(text) {
		return value{}, errors.New("not valid JSON: it is not UTF-8")
	}
	d := &reader{Decoder: json.NewDecoder(bytes.NewReader(text))}
	d.UseNumber()
	v, err := readValue(d, depth)
	if err == nil && len(bytes.Trim(text[d.InputOffset():], " \t\r\n")) > 0 {
		err = errors.New("text follows the value")
	}
	if err == nil || errors.Is(err, schema.ErrManyValues) {
		return v, err
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	before := text[:d.InputOffset()]
	line, column := bytes.Count(before, []byte("\n"))+1, len(before)-bytes.LastIndexByte(before, '\n')
	return value{}, fmt.Errorf("not valid JSON at line %d, column %d: %w", line, column, err)
}

func readValue(d *reader, depth int) (value, error) {
	if d.values++; d.values > schema.MaxValues {
		return value{}, schema.ErrManyValues
	}
	token, err := d.Token()
	if err != nil {
		return value{}, err
	}
	switch t := token.(type) {
	case bool:
		return value{kind: jsonBool, text: strconv.FormatBool(t)}, nil
	case json.Number:
		return value{kind: jsonNumber, text: string(t)}, nil
	case string:
		return stringValue(t), nil
	case json.Delim:
		if depth == 0 {
			return value{}, errors.New("it nests too deep")
		}
		if t == '[' {
			return readItems(d, jsonArray, depth-1)
		}
		return readItems(d, jsonObject, depth-1)
	}
	return value{kind: jsonNull, text: "null"}, nil
}

func readItems(d *reader, kind jsonKind, depth int) (value, error) {
	v := value{kind: kind}
	seen := map[string]bool{}
	for d.More() {
		var key string
		if kind == jsonObject {
			token, err := d.Token()
			if err != nil {
				return value{}, err
			}
			key, _ = token.(string)
			if seen[key] {
				return value{}, fmt.Errorf("the key %q is there twice", clip(key))
			}
			seen[key] = true
		}
		item, err := readValue(d, depth)
		if err != nil {
			return value{}, err
		}
		item.key = key
		v.items = append(v.items, item)
	}
	_, err := d.Token()
	return v, err
}

func (v *value) append(dst []byte, normal bool) []byte {
	if v.kind == jsonString {
		return appendString(dst, v.text)
	}
	if v.kind != jsonArray && v.kind != jsonObject {
		return append(dst, v.text...)
	}
	items, brackets := v.items, "[]"
	if v.kind == jsonObject {
		brackets = "{}"
	}
	if normal && (v.set || v.kind == jsonObject) {
		items = slices.Clone(items)
		slices.SortFunc(items[v.ordered:], func(a, b value) int {
			if v.set {
				return strings.Compare(a.text, b.text)
			}
			return strings.Compare(a.key, b.key)
		})
	}
	dst = append(dst, brackets[0])
	for i := range items {
		if i > 0 {
			dst = append(dst, ',')
		}
		if v.kind == jsonObject {
			dst = append(appendString(dst, items[i].key), ':')
		}
		dst = items[i].append(dst, normal)
	}
	return append(dst, brackets[1])
}

// appendString quotes valid UTF-8.
func appendString[T string | []byte](dst []byte, s T) []byte {
	dst = append(dst, '"')
	for i := range len(s) {
		dst = appendEscaped(dst, s[i])
	}
	return append(dst, '"')
}

func appendEscaped(dst []byte, b byte) []byte {
	const hex = "0123456789abcdef"
	switch {
	case b == '"' || b == '\\':
		return append(dst, '\\', b)
	case b >= ' ':
		return append(dst, b)
	case b == '\n':
		return append(dst, `\n`...)
	case b == '\r':
		return append(dst, `\r`...)
	case b == '\t':
		return append(dst, `\t`...)
	}
	return append(dst, '\\', 'u', '0', '0', hex[b>>4], hex[b&15])
}
