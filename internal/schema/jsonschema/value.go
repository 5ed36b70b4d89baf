package jsonschema

import (
	"bytes"
	"cmp"
	"math/big"
	"strconv"
)

const (
	// maxNumber bounds a number's length and its exponent, since the library expands those of a schema in full.
	maxNumber = 1000
	// maxDivisorDigits keeps the arithmetic of multipleOf within 64 bits.
	maxDivisorDigits = 18
)

// decimal is exactly 0.digits times ten to the exponent. The digits neither start nor end with a zero, so zero has none.
type decimal struct {
	sign     int
	digits   []byte
	exponent int
}

// parseDecimal reads a well-formed number, using the buffer for its digits.
func parseDecimal(buffer, text []byte) decimal {
	n := decimal{sign: 1, digits: buffer}
	fraction := false
read:
	for i, b := range text {
		switch {
		case b == '-':
			n.sign = -1
		case b == '.':
			fraction = true
		case !isDigit(b):
			if text[i+1] == '-' {
				n.exponent -= parseExponent(text[i+1:])
			} else {
				n.exponent += parseExponent(text[i+1:])
			}
			break read
		case b != '0' || len(n.digits) > 0:
			n.digits = append(n.digits, b)
			if !fraction {
				n.exponent++
			}
		case fraction:
			n.exponent--
		}
	}
	for len(n.digits) > 0 && n.digits[len(n.digits)-1] == '0' {
		n.digits = n.digits[:len(n.digits)-1]
	}
	if len(n.digits) == 0 {
		n.sign, n.exponent = 0, 0
	}
	return n
}

// parseExponent ignores the sign, and stops growing far beyond maxNumber.
func parseExponent(text []byte) (n int) {
	for _, b := range text {
		if isDigit(b) {
			n = min(n*10+int(b-'0'), 1<<20)
		}
	}
	return n
}

func ratText(r *big.Rat) string {
	places, _ := r.FloatPrec()
	return r.FloatString(places)
}

func (n decimal) isInteger() bool { return n.exponent >= len(n.digits) }

func (n decimal) compare(other decimal) int {
	if n.sign != other.sign {
		return cmp.Compare(n.sign, other.sign)
	}
	return n.sign * cmp.Or(cmp.Compare(n.exponent, other.exponent), bytes.Compare(n.digits, other.digits))
}

// multipleOf takes a positive divisor of at most maxDivisorDigits.
func (n decimal) multipleOf(divisor decimal) bool {
	zeros := (n.exponent - len(n.digits)) - (divisor.exponent - len(divisor.digits))
	if n.sign == 0 || zeros < 0 {
		return n.sign == 0
	}
	var modulus, rest uint64
	for _, b := range divisor.digits {
		modulus = modulus*10 + uint64(b-'0')
	}
	for _, b := range n.digits {
		rest = (rest*10 + uint64(b-'0')) % modulus
	}
	// The modulus has fewer than 64 factors of two or five, so further zeros change nothing.
	for zeros = min(zeros, 64); zeros > 0 && rest != 0; zeros-- {
		rest = rest * 10 % modulus
	}
	return rest == 0
}

// appendCanonical writes a value as JSON, in such a way that equal values, and only those, have equal bytes.
func (d *document) appendCanonical(dst []byte, at int32) []byte {
	switch t := d.tokens[at]; t.kind {
	case kindInteger, kindFraction:
		return appendCanonicalNumber(dst, d.number(at))
	case kindString:
		return appendCanonicalString(dst, d.text(at))
	case kindArray:
		dst = append(dst, '[')
		for item := at + 1; item < t.next; item = d.tokens[item].next {
			if item > at+1 {
				dst = append(dst, ',')
			}
			dst = d.appendCanonical(dst, item)
		}
		return append(dst, ']')
	case kindObject:
		dst = append(dst, '{')
		keys := d.pushSortedKeys(at)
		for i, key := range keys {
			if i > 0 {
				dst = append(dst, ',')
			}
			dst = d.appendCanonical(append(d.appendCanonical(dst, key), ':'), key+1)
		}
		d.popKeys(keys)
		return append(dst, '}')
	default:
		return append(dst, d.text(at)...)
	}
}

func appendCanonicalNumber(dst []byte, n decimal) []byte {
	if n.sign == 0 {
		return append(dst, '0')
	}
	if n.sign < 0 {
		dst = append(dst, '-')
	}
	switch zeros := n.exponent - len(n.digits); {
	case zeros >= 0 && zeros <= 9:
		return append(append(dst, n.digits...), "000000000"[:zeros]...)
	case zeros < 0 && n.exponent > 0:
		return append(append(append(dst, n.digits[:n.exponent]...), '.'), n.digits[n.exponent:]...)
	case n.exponent == 0:
		return append(append(dst, "0."...), n.digits...)
	default:
		return strconv.AppendInt(append(append(dst, n.digits...), 'e'), int64(zeros), 10)
	}
}

func appendCanonicalString(dst, text []byte) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	for _, b := range text {
		switch {
		case b == '"' || b == '\\':
			dst = append(dst, '\\', b)
		case b < ' ':
			dst = append(dst, '\\', 'u', '0', '0', hex[b>>4], hex[b&15])
		default:
			dst = append(dst, b)
		}
	}
	return append(dst, '"')
}
