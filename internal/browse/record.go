package browse

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"time"
	"unicode/utf8"

	"golang.org/x/time/rate"

	"shadowlog/internal/batch"
	"shadowlog/internal/schema"
)

// Payload is a record's bytes in JSON: null, a string if they are UTF-8, or else {"base64": "..."}.
type Payload []byte

// MarshalJSON implements json.Marshaler.
func (p Payload) MarshalJSON() ([]byte, error) {
	if p == nil {
		return []byte("null"), nil
	}
	if !utf8.Valid(p) {
		return json.Marshal(map[string][]byte{"base64": p})
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(string(p))
	return text.Bytes(), err
}

// UnmarshalJSON reverses MarshalJSON. Any other JSON stands for its own text.
func (p *Payload) UnmarshalJSON(raw []byte) (err error) {
	var text *string
	var wrapped map[string]string
	switch {
	case json.Unmarshal(raw, &text) == nil:
		if *p = nil; text != nil {
			*p = append(Payload{}, *text...)
		}
	case json.Unmarshal(raw, &wrapped) == nil && len(wrapped) == 1 && wrapped["base64"] != "":
		*p, err = base64.StdEncoding.DecodeString(wrapped["base64"])
	default:
		*p = bytes.Clone(raw)
	}
	return err
}

// Record is how a record is shown in JSON. Timestamp is in Unix milliseconds.
type Record struct {
	Topic     string   `json:"topic"`
	Partition int32    `json:"partition"`
	Offset    int64    `json:"offset"`
	Timestamp int64    `json:"timestamp"`
	Key       Payload  `json:"key"`
	Value     Payload  `json:"value"`
	Headers   []Header `json:"headers,omitempty"`
	// These are only for reading. The bytes are in Key and Value.
	DecodedKey   *Decoded `json:"decoded_key,omitempty"`
	DecodedValue *Decoded `json:"decoded_value,omitempty"`
}

// Header is one of a record's.
type Header struct {
	Key   Payload `json:"key"`
	Value Payload `json:"value"`
}

// NewRecord shares r's bytes.
func NewRecord(topic string, partition int32, r batch.Whole) Record {
	record := Record{Topic: topic, Partition: partition, Offset: r.Offset, Timestamp: r.Time, Key: r.Key, Value: r.Value}
	for _, h := range r.Headers {
		record.Headers = append(record.Headers, Header{h.Key, h.Value})
	}
	return record
}

// Decoded is a key or a value as the schema in its header reads it.
type Decoded struct {
	SchemaID int32           `json:"schema_id"`
	Type     schema.Type     `json:"type"`
	JSON     json.RawMessage `json:"json"`
}

const (
	maxDecoderSchemas = 256
	// Binary data may seem to name a new schema in every record, so after this many failures a Decoder asks once a second.
	failureBurst = 8
	failureLife  = time.Minute
)

// FindSchema looks a schema up by its ID.
type FindSchema func(id int32) (schema.Schema, schema.Type, error)

const maxDecoderMemory = 32 << 20

// Decoder remembers what it has looked up, and for a while what it could not. It is for one goroutine. Keys and values
// should each have their own, so that binary keys do not use up the failures.
type Decoder struct {
	find  FindSchema
	known map[int32]foundSchema
	// held counts the memory of every schema since known was last emptied.
	held     int
	failures *rate.Limiter
}

type foundSchema struct {
	schema schema.Schema // nil after a failure
	format schema.Type
	at     time.Time
}

// NewDecoder returns one that has looked nothing up.
func NewDecoder(find FindSchema) *Decoder {
	return &Decoder{find, map[int32]foundSchema{}, 0, rate.NewLimiter(1, failureBurst)}
}

// Decode is nil unless the data has the header of a schema that can read the rest.
func (d *Decoder) Decode(data []byte) *Decoded {
	id, payload, err := schema.Split(data)
	if err != nil || id <= 0 {
		return nil
	}
	found := d.known[id]
	if found.schema == nil && time.Since(found.at) >= failureLife && d.failures.Tokens() >= 1 {
		if found.schema, found.format, err = d.find(id); err != nil {
			found = foundSchema{at: time.Now()}
			d.failures.Allow()
		}
		d.remember(id, found)
	}
	if found.schema == nil {
		return nil
	}
	text, err := found.schema.ToJSON(nil, payload)
	if err != nil {
		return nil
	}
	return &Decoded{id, found.format, text}
}

// remember makes room at the cost of a failure, if there is one.
func (d *Decoder) remember(id int32, found foundSchema) {
	if found.schema != nil {
		if d.held += found.schema.Size(); d.held > maxDecoderMemory {
			clear(d.known)
			d.held = found.schema.Size()
		}
	}
	if len(d.known) >= maxDecoderSchemas {
		var victim int32
		for victim = range d.known {
			if d.known[victim].schema == nil {
				break
			}
		}
		delete(d.known, victim)
	}
	d.known[id] = found
}
