package sandbox

import (
	"encoding/binary"
	"errors"

	"shadowlog/internal/batch"
)

// Record is an input or an output. A nil key or value is null.
//
// In an output, the Topic "" is the default output, the Partition -1 is not chosen, Time is the input's unless the
// function has set it, and Offset is unused.
type Record struct {
	Topic        string
	Partition    int32
	Offset, Time int64
	Key, Value   []byte
	Headers      []batch.Header
}

// A record has one encoding, that of the ABI in docs/writing-transforms.md, so a worker passes it on as it is.
const (
	fixedSize = 24 // offset, time, partition and the number of headers
	maxTopic  = 249
	// Against the output limit, a record and a header count for about what they take in the parent's memory.
	recordCost = 128
	headerCost = 48
)

var le = binary.LittleEndian

func appendField(to, field []byte) []byte {
	if field == nil {
		return le.AppendUint32(to, 1<<32-1)
	}
	return append(le.AppendUint32(to, uint32(len(field))), field...)
}

func appendRecord(to []byte, r *Record) []byte {
	to = le.AppendUint64(le.AppendUint64(to, uint64(r.Offset)), uint64(r.Time))
	to = le.AppendUint32(le.AppendUint32(to, uint32(r.Partition)), uint32(len(r.Headers)))
	to = append(le.AppendUint32(to, uint32(len(r.Topic))), r.Topic...)
	to = appendField(appendField(to, r.Key), r.Value)
	for _, h := range r.Headers {
		to = appendField(append(le.AppendUint32(to, uint32(len(h.Key))), h.Key...), h.Value)
	}
	return to
}

func (r *Record) cost() int64 {
	n := recordCost + len(r.Topic) + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		n += headerCost + len(h.Key) + len(h.Value)
	}
	return int64(n)
}

var (
	errCutShort = errors.New("a length points past its end")
	errTooMuch  = errors.New("it is past the output limit")
)

func cutField(b []byte) (field, rest []byte, ok bool) {
	if len(b) < 4 {
		return nil, nil, false
	}
	switch n := int(int32(le.Uint32(b))); {
	case n == -1:
		return nil, b[4:], true
	case n < 0 || n > len(b)-4:
		return nil, nil, false
	default:
		return b[4 : 4+n : 4+n], b[4+n:], true
	}
}

// decoder reads records without allocating. They point into the bytes, and into headers until its owner truncates that.
type decoder struct {
	headers []batch.Header
	topic   string
	topics  map[string]string
}

// next reads a record whose headers cost at most budget.
func (d *decoder) next(b []byte, r *Record, budget int64) (rest []byte, _ error) {
	if len(b) < fixedSize {
		return nil, errCutShort
	}
	r.Offset, r.Time, r.Partition = int64(le.Uint64(b)), int64(le.Uint64(b[8:])), int32(le.Uint32(b[16:]))
	count := int64(le.Uint32(b[20:]))
	topic, rest, _ := cutField(b[fixedSize:])
	r.Key, rest, _ = cutField(rest)
	var ok bool
	switch r.Value, rest, ok = cutField(rest); {
	case !ok || 8*count > int64(len(rest)):
		return nil, errCutShort
	case headerCost*count > budget:
		return nil, errTooMuch
	case len(topic) > maxTopic:
		return nil, errors.New("its topic is longer than 249 bytes")
	}
	r.Topic, r.Headers = d.intern(topic), nil
	first := len(d.headers)
	for range count {
		var h batch.Header
		h.Key, rest, _ = cutField(rest)
		if h.Value, rest, ok = cutField(rest); !ok {
			return nil, errCutShort
		} else if h.Key == nil {
			return nil, errors.New("a header's key is null")
		}
		d.headers = append(d.headers, h)
		r.Headers = d.headers[first:len(d.headers):len(d.headers)]
	}
	return rest, nil
}

// output reads an output, and takes its cost from budget.
func (d *decoder) output(b []byte, r *Record, budget *int64) (rest []byte, err error) {
	if rest, err = d.next(b, r, *budget); err != nil {
		return nil, err
	} else if r.Partition < -1 {
		return nil, errors.New("its partition is negative")
	} else if *budget -= r.cost(); *budget < 0 {
		return nil, errTooMuch
	}
	return rest, nil
}

func (d *decoder) intern(topic []byte) string {
	if len(topic) == 0 {
		return ""
	} else if string(topic) == d.topic {
		return d.topic
	}
	if d.topic = d.topics[string(topic)]; d.topic == "" {
		if d.topics == nil || len(d.topics) >= 256 {
			d.topics = map[string]string{}
		}
		d.topic = string(topic)
		d.topics[d.topic] = d.topic
	}
	return d.topic
}

// Input is a reusable buffer of records for Run. The zero value is ready.
type Input struct {
	data    []byte // each record, after its length
	entries []entry
	headers []batch.Header
}

type entry struct {
	start, headers int // where it begins in data and in headers
	topic          string
}

// Reset empties the buffer, and keeps its memory.
func (in *Input) Reset() {
	clear(in.headers)
	in.data, in.entries, in.headers = in.data[:0], in.entries[:0], in.headers[:0]
}

// Add copies a record in.
func (in *Input) Add(r Record) {
	start := len(in.data)
	in.entries = append(in.entries, entry{start, len(in.headers), r.Topic})
	in.data = appendRecord(append(in.data, 0, 0, 0, 0), &r)
	le.PutUint32(in.data[start:], uint32(len(in.data)-start-4))
	rest := in.data[start+4+fixedSize+12+len(r.Topic)+len(r.Key)+len(r.Value):]
	for range r.Headers {
		var h batch.Header
		h.Key, rest, _ = cutField(rest)
		h.Value, rest, _ = cutField(rest)
		in.headers = append(in.headers, h)
	}
}

// Len is the number of records.
func (in *Input) Len() int { return len(in.entries) }

// Bytes is the size of the records in the buffer.
func (in *Input) Bytes() int { return len(in.data) }

// At returns a record that points into the buffer.
func (in *Input) At(i int) Record {
	e := in.entries[i]
	b := in.data[e.start+4:]
	r := Record{Topic: e.topic, Offset: int64(le.Uint64(b)), Time: in.time(i), Partition: int32(le.Uint32(b[16:]))}
	if end := e.headers + int(le.Uint32(b[20:])); end > e.headers {
		r.Headers = in.headers[e.headers:end:end]
	}
	r.Key, b, _ = cutField(b[fixedSize+4+len(e.topic):])
	r.Value, _, _ = cutField(b)
	return r
}

func (in *Input) time(i int) int64 { return int64(le.Uint64(in.data[in.entries[i].start+12:])) }

// start also takes Len.
func (in *Input) start(i int) int {
	if i == len(in.entries) {
		return len(in.data)
	}
	return in.entries[i].start
}
