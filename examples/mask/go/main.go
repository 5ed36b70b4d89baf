// Command mask is a transform that masks an ID number in JSON records: {"ssn": "123-45-6789"} becomes {"ssn": "***6789"}.
//
// The field is named by the variable FIELD, or else is "ssn", and is found at any depth. The text is edited in place,
// so all else stays byte for byte: decoding and encoding it would reorder fields and round large numbers.
//
// A record whose key or one of whose headers is that number too is rejected, since masking keys would merge them.
// No other place is searched, such as free text or JSON within a string.
package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"unicode/utf8"

	"shadowlog/sdk/transform"
)

var field = cmp.Or(os.Getenv("FIELD"), "ssn")

func init() { transform.Register(mask) }

func main() {}

func mask(r transform.Record) ([]transform.Record, error) {
	if r.Value == nil {
		return []transform.Record{r}, nil // a tombstone
	}
	text := r.Value
	if !utf8.Valid(text) || !json.Valid(text) {
		// The parser's own error would quote the record.
		return nil, errors.New("the value is not JSON")
	}
	var out []byte
	copied := 0
	for at := 0; at < len(text); {
		if text[at] != '"' {
			at++
			continue
		}
		name := text[at:stringEnd(text, at)]
		if at = skipSpace(text, at+len(name)); at == len(text) || text[at] != ':' || string(unquote(name)) != field {
			continue
		}
		start := skipSpace(text, at+1)
		at = valueEnd(text, start)
		if isElsewhere(r, numberIn(text[start:at])) {
			return nil, errors.New("the number is also in the key or a header")
		}
		out, copied = append(append(out, text[copied:start]...), masked(text[start:at])...), at
	}
	out = append(out, text[copied:]...)
	r.Value = out
	return []transform.Record{r}, nil
}

// masked keeps the last 4 digits of a string or a number that has more, and nothing of an array or an object.
func masked(value []byte) []byte {
	if c := value[0]; c == 'n' || c == 't' || c == 'f' {
		return value
	}
	number := numberIn(value)
	return []byte(`"***` + number[max(0, len(number)-4):] + `"`)
}

// numberIn gives the digits of a string or a number that has more than 4.
func numberIn(value []byte) string {
	switch value[0] {
	case '[', '{':
		return ""
	case '"':
		value = unquote(value)
	}
	if digits := digitsOf(value); len(digits) > 4 {
		return digits
	}
	return ""
}

func digitsOf(text []byte) string {
	var digits []byte
	for _, c := range text {
		if '0' <= c && c <= '9' {
			digits = append(digits, c)
		}
	}
	return string(digits)
}

func isElsewhere(r transform.Record, number string) bool {
	has := func(h transform.Header) bool { return digitsOf(h.Value) == number }
	return number != "" && (digitsOf(r.Key) == number || slices.ContainsFunc(r.Headers, has))
}

// What follows relies on the text being valid JSON.

func unquote(quoted []byte) []byte {
	var text string
	if bytes.IndexByte(quoted, '\\') < 0 || json.Unmarshal(quoted, &text) != nil {
		return quoted[1 : len(quoted)-1]
	}
	return []byte(text)
}

func skipSpace(text []byte, at int) int {
	for at < len(text) && text[at] <= ' ' {
		at++
	}
	return at
}

func stringEnd(text []byte, at int) int {
	for at++; text[at] != '"'; at++ {
		if text[at] == '\\' {
			at++
		}
	}
	return at + 1
}

// valueEnd finds the end of a field's value.
func valueEnd(text []byte, at int) int {
	for depth := 0; ; at++ {
		switch c := text[at]; {
		case depth == 0 && (c == ',' || c == '}' || c <= ' '):
			return at
		case c == '"':
			at = stringEnd(text, at) - 1
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			depth--
		}
	}
}
