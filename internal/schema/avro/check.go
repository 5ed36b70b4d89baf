package avro

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"

	"shadowlog/internal/schema"
)

// Nulls and empty records take no bytes, so a payload's size alone does not bound the work of walking it.
const (
	freeValues    = 1 << 12
	valuesPerByte = 16
)

var (
	errShort    = errors.New("the payload ends early")
	errVarint   = errors.New("a number has more than 64 bits")
	errInt      = errors.New("an int has more than 32 bits")
	errBoolean  = errors.New("a boolean is neither 0 nor 1")
	errLength   = errors.New("a length is negative or runs past the payload's end")
	errUTF8     = errors.New("a string is not UTF-8")
	errSymbol   = errors.New("the enum has no symbol at that index")
	errBranch   = errors.New("the union has no branch at that index")
	errBlock    = errors.New("a block's size is not that of its items")
	errTrailing = errors.New("bytes follow the value")
	errTooMany  = fmt.Errorf("it claims more than %d values and %d for each byte", freeValues, valuesPerByte)
)

type cursor struct {
	data   []byte
	pos    int
	values int64 // How many more fields and items are allowed.
	short  bool  // The payload ended in a number.
}

func (s *parsed) Check(payload []byte) error {
	_, err := s.CheckSteps(payload)
	return err
}

func (s *parsed) CheckSteps(payload []byte) (int, error) {
	if s.root.kind == kindBytes { // Confluent's serializers write these with no length.
		return 0, nil
	}
	allowed := freeValues + valuesPerByte*int64(len(payload))
	c := cursor{data: payload, values: allowed}
	err := c.check(s.root, 0)
	if err == nil && c.pos != len(payload) {
		err = errTrailing
	}
	return int(allowed - c.values), err
}

func (c *cursor) long() (int64, bool) {
	var u uint64
	for shift := uint(0); c.pos < len(c.data); shift += 7 {
		b := c.data[c.pos]
		c.pos++
		if shift == 63 && b > 1 {
			return 0, false
		}
		u |= uint64(b&0x7f) << (shift & 63)
		if b < 0x80 {
			return int64(u>>1) ^ -int64(u&1), true
		}
	}
	c.short = true
	return 0, false
}

// int also refuses padding past five bytes, which Java cannot read.
func (c *cursor) int() (int64, bool) {
	start := c.pos
	i, ok := c.long()
	return i, ok && c.pos-start <= 5 && i >= math.MinInt32 && i <= math.MaxInt32
}

func (c *cursor) take(n int64) ([]byte, bool) {
	if uint64(n) > uint64(len(c.data)-c.pos) {
		return nil, false
	}
	c.pos += int(n)
	return c.data[c.pos-int(n) : c.pos], true
}

func (c *cursor) bytes() ([]byte, bool) {
	n, ok := c.long()
	if !ok {
		return nil, false
	}
	return c.take(n)
}

func (c *cursor) checkString() error {
	b, ok := c.bytes()
	if !ok {
		return c.numberError(false, errLength)
	}
	return unless(utf8.Valid(b), errUTF8)
}

func (c *cursor) skip(n int) error {
	_, ok := c.take(int64(n))
	return unless(ok, errShort)
}

func unless(ok bool, err error) error {
	if ok {
		return nil
	}
	return err
}

func (c *cursor) check(n *node, depth int) error {
	switch n.kind {
	case kindNull:
		return nil
	case kindBoolean:
		b, ok := c.take(1)
		if !ok {
			return errShort
		}
		return unless(b[0] <= 1, errBoolean)
	case kindInt:
		_, ok := c.int()
		return c.numberError(ok, errInt)
	case kindLong:
		_, ok := c.long()
		return c.numberError(ok, errVarint)
	case kindFloat:
		return c.skip(4)
	case kindDouble:
		return c.skip(8)
	case kindFixed:
		return c.skip(n.size)
	case kindBytes:
		_, ok := c.bytes()
		return c.numberError(ok, errLength)
	case kindString:
		return c.checkString()
	case kindEnum:
		i, ok := c.int()
		return c.numberError(ok && uint64(i) < uint64(len(n.symbols)), errSymbol)
	case kindUnion:
		i, ok := c.int()
		if !ok || uint64(i) >= uint64(len(n.branches)) {
			return c.numberError(false, errBranch)
		}
		return c.check(n.branches[i], depth)
	case kindRecord:
		return c.checkRecord(n, depth+1)
	}
	return c.checkBlocks(n, depth+1)
}

// numberError tells a number that the payload's end cut short from a wrong one.
func (c *cursor) numberError(ok bool, wrong error) error {
	if ok {
		return nil
	}
	if c.short {
		return errShort
	}
	return wrong
}

func (c *cursor) checkRecord(n *node, depth int) error {
	if depth > schema.MaxDepth {
		return errTooDeep
	}
	if c.values -= int64(len(n.fields)); c.values < 0 {
		return errTooMany
	}
	for i := range n.fields {
		if err := c.check(n.fields[i].typ, depth); err != nil {
			return at(n.fields[i].name, err)
		}
	}
	return nil
}

func (c *cursor) checkBlocks(n *node, depth int) error {
	if depth > schema.MaxDepth {
		return errTooDeep
	}
	for item := 0; ; {
		count, ok := c.long()
		if !ok || count == 0 {
			return c.numberError(ok, errVarint)
		}
		end := -1
		if count < 0 {
			size, ok := c.long()
			if !ok || uint64(size) > uint64(len(c.data)-c.pos) {
				return errLength
			}
			count, end = -count, c.pos+int(size)
		}
		if uint64(count) > uint64(c.values) {
			return errTooMany
		}
		c.values -= count
		for range count {
			var err error
			if n.kind == kindMap {
				err = c.checkString()
			}
			if err == nil {
				err = c.check(n.item, depth)
			}
			if err != nil {
				return at("["+strconv.Itoa(item)+"]", err)
			}
			item++
		}
		if end >= 0 && c.pos != end {
			return errBlock
		}
	}
}
