package jsonschema

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"shadowlog/internal/schema"
)

// kinds is a set of JSON types. Numbers are of two, so that no value is of more than one.
type kinds uint8

const (
	kindNull kinds = 1 << iota
	kindBoolean
	kindInteger
	kindFraction
	kindString
	kindArray
	kindObject

	kindNumber = kindInteger | kindFraction
	anyKind    = kindObject<<1 - 1
)

// maxTokens bounds a document's memory, which for the shortest values is ten times their text.
const maxTokens = 1 << 20

// token is a value or a key. An array's items follow it, as do an object's keys, each followed by its value.
type token struct {
	kind       kinds
	escaped    bool // The text is in document.unescaped.
	start, end int32
	next       int32 // The first token that is not part of this value.
	count      int32
}

// document is scanned JSON. Its buffers are used again by the next scan.
type document struct {
	data      []byte
	at        int
	tokens    []token
	unescaped []byte
	keys      []int32 // A stack, for sorting the keys of objects.
	digits    []byte
}

// scan accepts exactly one value, in UTF-8 and with no key twice in an object.
func (d *document) scan(data []byte) error {
	if len(data) > math.MaxInt32 {
		return errors.New("the JSON is larger than 2 GiB")
	}
	d.data, d.at, d.tokens, d.unescaped, d.keys = data, 0, d.tokens[:0], d.unescaped[:0], d.keys[:0]
	if err := d.scanValue(0); err != nil {
		return err
	}
	if d.peek(); d.at < len(data) {
		return d.syntax("more follows the value")
	}
	return nil
}

func (d *document) syntax(problem string) error {
	if d.at >= len(d.data) {
		problem = "it ends too soon"
	}
	return fmt.Errorf("bad JSON at byte %d: %s", d.at, problem)
}

// peek skips white space and gives the next byte, or zero at the end.
func (d *document) peek() byte {
	for ; d.at < len(d.data); d.at++ {
		if b := d.data[d.at]; b > ' ' || b != ' ' && b != '\n' && b != '\r' && b != '\t' {
			return b
		}
	}
	return 0
}

func (d *document) add(kind kinds, start, end int) {
	d.tokens = append(d.tokens, token{kind: kind, start: int32(start), end: int32(end), next: int32(len(d.tokens) + 1)})
}

func (d *document) scanValue(depth int) error {
	switch b := d.peek(); {
	case b == '"':
		return d.scanString()
	case b == '-' || isDigit(b):
		return d.scanNumber()
	case b == '{':
		return d.scanContainer(kindObject, '}', depth+1)
	case b == '[':
		return d.scanContainer(kindArray, ']', depth+1)
	case d.scanWord("true", kindBoolean) || d.scanWord("false", kindBoolean) || d.scanWord("null", kindNull):
		return nil
	}
	return d.syntax("expected a value")
}

func (d *document) scanWord(word string, kind kinds) bool {
	end := d.at + len(word)
	if end > len(d.data) || string(d.data[d.at:end]) != word {
		return false
	}
	d.add(kind, d.at, end)
	d.at = end
	return true
}

func (d *document) scanContainer(kind kinds, closer byte, depth int) error {
	if depth > schema.MaxDepth {
		return d.syntax(fmt.Sprintf("it nests more than %d deep", schema.MaxDepth))
	}
	self, count := int32(len(d.tokens)), int32(0)
	d.add(kind, d.at, d.at)
	var hashes [4]uint64 // If no two keys set the same bit, none is there twice.
	suspect := false
	for d.at++; d.peek() != closer; count++ {
		if len(d.tokens) >= maxTokens {
			return fmt.Errorf("the JSON has more than %d keys and values", maxTokens)
		}
		if count > 0 {
			if d.peek() != ',' {
				return d.syntax("expected , or " + string(closer))
			}
			d.at++
		}
		if kind == kindObject {
			if err := d.scanKey(); err != nil {
				return err
			}
			hash := hashKey(d.text(int32(len(d.tokens) - 1)))
			suspect = suspect || hashes[hash/64]&(1<<(hash%64)) != 0
			hashes[hash/64] |= 1 << (hash % 64)
		}
		if err := d.scanValue(depth); err != nil {
			return err
		}
	}
	d.tokens[self].next, d.tokens[self].count = int32(len(d.tokens)), count
	if suspect && d.repeatsKey(self) {
		return d.syntax("the object that ends here has a duplicate key")
	}
	d.at++
	return nil
}

func hashKey(key []byte) (hash byte) {
	for _, b := range key {
		hash = hash*31 + b
	}
	return hash
}

func (d *document) scanKey() error {
	if d.peek() != '"' {
		return d.syntax("expected a key")
	}
	if err := d.scanString(); err != nil {
		return err
	}
	if d.peek() != ':' {
		return d.syntax("expected :")
	}
	d.at++
	return nil
}

func (d *document) repeatsKey(object int32) bool {
	keys := d.pushSortedKeys(object)
	defer d.popKeys(keys)
	for i := 1; i < len(keys); i++ {
		if bytes.Equal(d.text(keys[i-1]), d.text(keys[i])) {
			return true
		}
	}
	return false
}

func (d *document) pushSortedKeys(object int32) []int32 {
	base := len(d.keys)
	for key := object + 1; key < d.tokens[object].next; key = d.tokens[key+1].next {
		d.keys = append(d.keys, key)
	}
	slices.SortFunc(d.keys[base:], func(a, b int32) int { return bytes.Compare(d.text(a), d.text(b)) })
	return d.keys[base:]
}

func (d *document) popKeys(keys []int32) { d.keys = d.keys[:len(d.keys)-len(keys)] }

// skipPlain passes over ASCII that stands for itself in a string, eight bytes at a time while it can.
func skipPlain(data []byte, at int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; at+8 <= len(data); at += 8 {
		w := binary.LittleEndian.Uint64(data[at:])
		if (w|(w-ones*' ')|((w^ones*'"')-ones)|((w^ones*'\\')-ones))&highs != 0 {
			break
		}
	}
	for at < len(data) && data[at] >= ' ' && data[at] < utf8.RuneSelf && data[at] != '"' && data[at] != '\\' {
		at++
	}
	return at
}

func (d *document) scanString() error {
	d.at++
	start, copied, first := d.at, d.at, len(d.unescaped)
	for {
		d.at = skipPlain(d.data, d.at)
		switch {
		case d.at == len(d.data) || d.data[d.at] < ' ':
			return d.syntax("a string holds a control character")
		case d.data[d.at] == '"':
			if copied == start {
				d.add(kindString, start, d.at)
			} else {
				d.unescaped = append(d.unescaped, d.data[copied:d.at]...)
				d.add(kindString, first, len(d.unescaped))
				d.tokens[len(d.tokens)-1].escaped = true
			}
			d.at++
			return nil
		case d.data[d.at] == '\\':
			r, size := unescape(d.data[d.at:])
			if size == 0 {
				return d.syntax("a string holds a bad escape")
			}
			d.unescaped = utf8.AppendRune(append(d.unescaped, d.data[copied:d.at]...), r)
			d.at += size
			copied = d.at
		default:
			_, size := utf8.DecodeRune(d.data[d.at:])
			if size == 1 {
				return d.syntax("a string is not UTF-8")
			}
			d.at += size
		}
	}
}

// unescape reads the escape that text starts with. Its size is zero if it is bad.
func unescape(text []byte) (_ rune, size int) {
	if len(text) > 1 {
		if i := bytes.IndexByte([]byte(`"\/bfnrt`), text[1]); i >= 0 {
			return rune("\"\\/\b\f\n\r\t"[i]), 2
		}
	}
	r, ok := codeUnit(text)
	if !ok {
		return 0, 0
	}
	if utf16.IsSurrogate(r) {
		low, _ := codeUnit(text[6:])
		if r = utf16.DecodeRune(r, low); r != utf8.RuneError {
			return r, 12
		}
	}
	return r, 6
}

func codeUnit(text []byte) (rune, bool) {
	if len(text) < 6 || text[0] != '\\' || text[1] != 'u' {
		return 0, false
	}
	unit, err := strconv.ParseUint(string(text[2:6]), 16, 16)
	return rune(unit), err == nil
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

// skip passes over the next byte if it is one of two.
func (d *document) skip(a, b byte) bool {
	found := d.at < len(d.data) && (d.data[d.at] == a || d.data[d.at] == b)
	if found {
		d.at++
	}
	return found
}

func (d *document) skipDigits() bool {
	start := d.at
	for d.at < len(d.data) && isDigit(d.data[d.at]) {
		d.at++
	}
	return d.at > start
}

func (d *document) scanNumber() error {
	start := d.at
	d.skip('-', '-')
	ok := d.skip('0', '0') || d.skipDigits()
	whole := d.at
	if ok && d.skip('.', '.') {
		ok = d.skipDigits()
	}
	exponent := 0
	if ok && d.skip('e', 'E') {
		d.skip('+', '-')
		from := d.at
		ok = d.skipDigits()
		exponent = parseExponent(d.data[from:d.at])
	}
	if !ok {
		return d.syntax("expected a digit")
	}
	if d.at-start > maxNumber || exponent > maxNumber {
		d.at = start
		return d.syntax(fmt.Sprintf("a number's length or exponent is over %d", maxNumber))
	}
	d.add(kindInteger, start, d.at)
	if last := int32(len(d.tokens) - 1); d.at > whole && !d.number(last).isInteger() {
		d.tokens[last].kind = kindFraction
	}
	return nil
}

// text is what a string stands for, or any other scalar as it is written.
func (d *document) text(at int32) []byte {
	t := &d.tokens[at]
	if t.escaped {
		return d.unescaped[t.start:t.end]
	}
	return d.data[t.start:t.end]
}

// number is good until the next call.
func (d *document) number(at int32) decimal {
	n := parseDecimal(d.digits[:0], d.text(at))
	d.digits = n.digits
	return n
}

// pointer is the JSON pointer of a token. A key has that of its value.
func (d *document) pointer(target int32) string {
	var out []byte
	for at := int32(0); at < target; {
		object := d.tokens[at].kind == kindObject
		at++
		for index := 0; ; index++ {
			if object {
				at++
			}
			if target >= d.tokens[at].next {
				at = d.tokens[at].next
				continue
			}
			if out = append(out, '/'); object {
				out = append(out, pointerEscaper.Replace(clip(string(d.text(at-1))))...)
			} else {
				out = strconv.AppendInt(out, int64(index), 10)
			}
			break
		}
	}
	return string(out)
}
