package transform

import (
	"encoding/binary"
	"errors"
	"time"
)

var le = binary.LittleEndian

// codec keeps its buffers from one record to the next.
type codec struct {
	topic   string
	headers []Header
	out     []byte
}

// apply runs the registered function on an encoded record, which comes from the host and is well formed.
func (c *codec) apply(input []byte, emit func([]byte)) error {
	outputs, err := registered(c.decode(input))
	if err != nil {
		return err
	}
	for i := range outputs {
		if outputs[i].partition < 0 {
			return errors.New("a record's partition is negative")
		}
		emit(c.encode(&outputs[i]))
	}
	return nil
}

// cut caps a field, so that appending to it does not overwrite the next.
func cut(b []byte) (field, rest []byte) {
	n := int(int32(le.Uint32(b)))
	if n < 0 {
		return nil, b[4:]
	}
	return b[4 : 4+n : 4+n], b[4+n:]
}

func (c *codec) decode(b []byte) (r Record) {
	if ms := int64(le.Uint64(b[8:])); ms >= 0 {
		r.Time = time.UnixMilli(ms)
	}
	topic, rest := cut(b[24:])
	if string(topic) != c.topic {
		c.topic = string(topic)
	}
	r.Source = Source{Topic: c.topic, Partition: int32(le.Uint32(b[16:])), Offset: int64(le.Uint64(b))}
	r.Key, rest = cut(rest)
	r.Value, rest = cut(rest)
	count := int(le.Uint32(b[20:]))
	for len(c.headers) < count {
		c.headers = append(c.headers, Header{})
	}
	r.Headers = c.headers[:count:count]
	for i := range r.Headers {
		var key []byte
		if key, rest = cut(rest); string(key) != r.Headers[i].Key {
			r.Headers[i].Key = string(key)
		}
		r.Headers[i].Value, rest = cut(rest)
	}
	return r
}

func appendText(to []byte, text string) []byte {
	return append(le.AppendUint32(to, uint32(len(text))), text...)
}

func appendField(to, field []byte) []byte {
	if field == nil {
		return le.AppendUint32(to, 1<<32-1)
	}
	return append(le.AppendUint32(to, uint32(len(field))), field...)
}

func (c *codec) encode(r *Record) []byte {
	ms, partition := int64(-1), int32(-1)
	if !r.Time.IsZero() {
		ms = r.Time.UnixMilli()
	}
	if r.chosen {
		partition = r.partition
	}
	b := le.AppendUint64(le.AppendUint64(c.out[:0], 0), uint64(ms))
	b = le.AppendUint32(le.AppendUint32(b, uint32(partition)), uint32(len(r.Headers)))
	b = appendField(appendField(appendText(b, r.Topic), r.Key), r.Value)
	for _, h := range r.Headers {
		b = appendField(appendText(b, h.Key), h.Value)
	}
	c.out = b
	return b
}
