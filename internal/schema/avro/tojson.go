package avro

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"

	"shadowlog/internal/schema"
)

func (s *parsed) ToJSON(dst, payload []byte) ([]byte, error) {
	if s.root.kind == kindBytes {
		return appendLatin1(dst, payload), nil
	}
	if err := s.Check(payload); err != nil {
		return dst, err
	}
	d := decoder{cursor: cursor{data: payload}, out: dst, limit: len(dst) + schema.MaxJSON}
	if d.value(s.root); d.full() {
		return dst, fmt.Errorf("its JSON is longer than %d bytes", schema.MaxJSON)
	}
	return d.out, nil
}

// decoder walks a payload that has passed Check, so no read fails.
type decoder struct {
	cursor
	out   []byte
	limit int
}

func (d *decoder) full() bool { return len(d.out) > d.limit }

func (d *decoder) number() int64 {
	i, _ := d.long()
	return i
}

func (d *decoder) next(n int64) []byte {
	b, _ := d.take(n)
	return b
}

func (d *decoder) value(n *node) {
	switch n.kind {
	case kindNull:
		d.out = append(d.out, "null"...)
	case kindBoolean:
		d.out = strconv.AppendBool(d.out, d.next(1)[0] == 1)
	case kindInt, kindLong:
		d.out = strconv.AppendInt(d.out, d.number(), 10)
	case kindFloat:
		d.out = appendFloat(d.out, float64(math.Float32frombits(binary.LittleEndian.Uint32(d.next(4)))), 32)
	case kindDouble:
		d.out = appendFloat(d.out, math.Float64frombits(binary.LittleEndian.Uint64(d.next(8))), 64)
	case kindBytes:
		d.out = appendLatin1(d.out, d.next(d.number()))
	case kindFixed:
		d.out = appendLatin1(d.out, d.next(int64(n.size)))
	case kindString:
		d.out = appendString(d.out, d.next(d.number()))
	case kindEnum:
		d.out = appendString(d.out, n.symbols[d.number()])
	case kindUnion:
		branch := n.branches[d.number()]
		if branch.kind == kindNull {
			d.value(branch)
			return
		}
		d.out = append(appendString(append(d.out, '{'), branch.name), ':')
		d.value(branch)
		d.out = append(d.out, '}')
	case kindRecord:
		d.out = append(d.out, '{')
		for i := 0; i < len(n.fields) && !d.full(); i++ {
			if i > 0 {
				d.out = append(d.out, ',')
			}
			d.out = append(appendString(d.out, n.fields[i].name), ':')
			d.value(n.fields[i].typ)
		}
		d.out = append(d.out, '}')
	case kindArray:
		d.blocks(n, "[]")
	case kindMap:
		d.blocks(n, "{}")
	}
}

func (d *decoder) blocks(n *node, brackets string) {
	d.out = append(d.out, brackets[0])
	start := len(d.out)
	for count := d.number(); count != 0; count = d.number() {
		if count < 0 {
			count = -count
			d.number()
		}
		for range count {
			if len(d.out) > start {
				d.out = append(d.out, ',')
			}
			if n.kind == kindMap {
				d.out = append(appendString(d.out, d.next(d.number())), ':')
			}
			if d.value(n.item); d.full() {
				return
			}
		}
	}
	d.out = append(d.out, brackets[1])
}

// appendFloat quotes what JSON has no number for, as Java does.
func appendFloat(dst []byte, f float64, bits int) []byte {
	switch abs := math.Abs(f); {
	case math.IsNaN(f):
		return append(dst, `"NaN"`...)
	case math.IsInf(f, 1):
		return append(dst, `"Infinity"`...)
	case math.IsInf(f, -1):
		return append(dst, `"-Infinity"`...)
	case abs != 0 && (abs < 1e-6 || abs >= 1e15):
		return strconv.AppendFloat(dst, f, 'e', -1, bits)
	}
	return strconv.AppendFloat(dst, f, 'f', -1, bits)
}

// appendLatin1 quotes bytes as the code points 0 to 255.
func appendLatin1(dst, data []byte) []byte {
	dst = append(dst, '"')
	for _, b := range data {
		switch {
		case b < 0x7f:
			dst = appendEscaped(dst, b)
		case b < 0xa0: // Control characters, which a terminal would obey.
			dst = strconv.AppendUint(append(dst, `\u00`...), uint64(b), 16)
		default:
			dst = utf8.AppendRune(dst, rune(b))
		}
	}
	return append(dst, '"')
}
