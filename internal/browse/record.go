package browse

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"unicode/utf8"

	"shadowlog/internal/batch"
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
