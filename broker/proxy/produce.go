package proxy

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/broker/access"
	"shadowlog/broker/directory"
	"shadowlog/broker/route"
	"shadowlog/internal/batch"
	"shadowlog/internal/schema"
)

// maxRecords is the most in a request, and in a reply.
const maxRecords = 10_000

type produceBody struct {
	key, value schemaChoice
	records    []embeddedRecord
}

// schemaChoice is a schema's ID, or else its text. Both may be nil.
type schemaChoice struct {
	id   *int32
	text *string
}

type embeddedRecord struct {
	Key       json.RawMessage `json:"key"`
	Value     json.RawMessage `json:"value"`
	Partition *int32          `json:"partition"`
}

type produceReply struct {
	Offsets       []outcome `json:"offsets"`
	KeySchemaID   *int32    `json:"key_schema_id"`
	ValueSchemaID *int32    `json:"value_schema_id"`
}

// outcome has either its first two fields or its last two.
type outcome struct {
	Partition *int32  `json:"partition"`
	Offset    *int64  `json:"offset"`
	Code      *int    `json:"error_code"`
	Error     *string `json:"error"`
}

// parseProduce reads the records one by one, since a body of empty ones would take twenty times its size.
func parseProduce(body []byte) (b produceBody, _ error) {
	d := strictDecoder(body)
	if err := expect(d, '{', "the body must be an object"); err != nil {
		return b, err
	}
	for d.More() {
		token, err := d.Token()
		switch name, _ := token.(string); {
		case err != nil:
		case name == "records":
			if err := b.parseRecords(d); err != nil {
				return b, err
			}
		case name == "key_schema":
			err = d.Decode(&b.key.text)
		case name == "key_schema_id":
			err = d.Decode(&b.key.id)
		case name == "value_schema":
			err = d.Decode(&b.value.text)
		case name == "value_schema_id":
			err = d.Decode(&b.value.id)
		default:
			return b, invalid("the body: unknown field %.100q", name)
		}
		if err != nil {
			return b, badJSON(fmt.Sprintf("%.100v", cmp.Or[json.Token](token, "the body")), err)
		}
	}
	if err := cmp.Or(expect(d, '}', "the body must be an object"), atEnd(d)); err != nil {
		return b, err
	}
	if len(b.records) == 0 {
		return b, invalid("records may not be empty")
	}
	return b, nil
}

func (b *produceBody) parseRecords(d *json.Decoder) error {
	if err := expect(d, '[', "records must be an array"); err != nil {
		return err
	}
	for i := len(b.records); d.More(); i++ {
		if i == maxRecords {
			return fail(http.StatusRequestEntityTooLarge, "the request has more than %d records", maxRecords)
		}
		var record *embeddedRecord
		if err := d.Decode(&record); err != nil {
			return badJSON(fmt.Sprintf("records[%d]", i), err)
		} else if record == nil {
			return invalid("records[%d] is null", i)
		}
		b.records = append(b.records, *record)
	}
	return expect(d, ']', "records must be an array")
}

func expect(d *json.Decoder, delimiter json.Delim, otherwise string) error {
	if token, err := d.Token(); err != nil {
		return badJSON("the body", err)
	} else if token != delimiter {
		return invalid("%s", otherwise)
	}
	return nil
}

func isNull(text json.RawMessage) bool { return len(text) == 0 || string(text) == "null" }

// encoder turns a request's keys, or its values, into bytes.
type encoder struct {
	format format
	id     *int32
	schema schema.Schema
}

// encoderFor registers a schema that is given as text. Part is key or value.
func (r *request) encoderFor(f format, topic, part string, choice schemaChoice) (e encoder, err error) {
	e.format, e.id = f, choice.id
	switch given := choice != (schemaChoice{}); {
	case !given:
		return e, nil
	case schemaTypes[f] == "":
		return e, invalid("the format %s takes no %s_schema or %[2]s_schema_id: name another in the Content-Type", f, part)
	}
	call := r.Call
	call.Request = r.WithContext(r.ctx)
	if e.id == nil {
		id, err := r.proxy.opts.Registry.Register(call, topic+"-"+part, schemaTypes[f], *choice.text)
		if err != nil {
			return e, badSchema(part+"_schema", err)
		}
		e.id = &id
	}
	var kind schema.Type
	if e.schema, kind, err = r.proxy.opts.Registry.ByID(call, *e.id); err != nil {
		return e, badSchema(part+"_schema_id", err)
	} else if kind != schemaTypes[f] {
		return e, fail(codeBadSchema, "%s_schema_id: schema %d is of the type %s, and the request's format is %s", part, *e.id, kind, f)
	}
	return e, nil
}

// badSchema translates the registry's codes, which mean other things here.
func badSchema(field string, err error) error {
	code := codeRetriable
	if refused, ok := errors.AsType[*route.Error](err); ok {
		status := refused.Code
		for status >= 1000 {
			status /= 10
		}
		switch {
		case status == http.StatusForbidden:
			code = codeDenied
		case status == http.StatusConflict:
			code = status
		case status < http.StatusInternalServerError:
			code = codeBadSchema
		}
	}
	return fail(code, "%s: %v", field, err)
}

// encode may return the text itself.
func (e encoder) encode(text json.RawMessage) ([]byte, error) {
	switch {
	case isNull(text):
		return nil, nil
	case e.schema != nil:
		return e.schema.FromJSON(schema.AppendHeader(make([]byte, 0, schema.HeaderSize+len(text)), *e.id), text)
	case e.format == jsonFormat:
		if !bytes.ContainsAny(text, " \t\r\n") {
			return text, nil
		}
		compact := bytes.NewBuffer(make([]byte, 0, len(text)))
		err := json.Compact(compact, text)
		return compact.Bytes(), err
	case text[0] != '"':
		return nil, errors.New("it is not a string of base64")
	}
	digits := text[1 : len(text)-1]
	if bytes.IndexByte(digits, '\\') >= 0 {
		var unescaped string
		if err := json.Unmarshal(text, &unescaped); err != nil {
			return nil, err
		}
		digits = []byte(unescaped)
	}
	return base64.RawStdEncoding.AppendDecode([]byte{}, bytes.TrimRight(digits, "="))
}

// checkSchemas refuses a request that lacks one, before the other is registered.
func (b *produceBody) checkSchemas(f format) error {
	for _, record := range b.records {
		switch {
		case schemaTypes[f] == "":
			return nil
		case !isNull(record.Key) && b.key == (schemaChoice{}):
			return fail(codeNoKeySchema, "the request has keys, and neither key_schema nor key_schema_id")
		case !isNull(record.Value) && b.value == (schemaChoice{}):
			return fail(codeNoValueSchema, "the request has values, and neither value_schema nor value_schema_id")
		}
	}
	return nil
}

// plan checks every record, and sorts them by partition. Only is the partition in the path, or nil. Cover finds memory for them.
func plan(t *directory.Topic, only *int32, records []embeddedRecord, keys, values encoder, cover func(bytes int) bool) (queues []*queue, _ error) {
	count, total := partitionCount(t), 0
	byNumber, byKey := map[int32]*queue{}, kgo.StickyKeyPartitioner(nil).ForTopic(t.Name)
	// Records with no key stay together, in one batch and in order.
	keyless, keyed := int32(rand.IntN(count)), &kgo.Record{}
	for i, record := range records {
		var pair batch.Pair
		var err error
		if pair.Key, err = keys.encode(record.Key); err != nil {
			return nil, fail(codeConversion, "records[%d].key: %v", i, err)
		}
		if pair.Value, err = values.encode(record.Value); err != nil {
			return nil, fail(codeConversion, "records[%d].value: %v", i, err)
		}
		records[i] = embeddedRecord{}
		size := len(pair.Key) + len(pair.Value)
		switch total += size; {
		case total > maxProduceBody:
			return nil, fail(http.StatusRequestEntityTooLarge, "the records come to more than %d bytes", maxProduceBody)
		case !cover(total):
			return nil, errBusy
		case int64(batch.HeaderSize+recordOverhead+size) > t.Limits.MaxBatchBytes:
			return nil, fail(http.StatusRequestEntityTooLarge, "records[%d] has %d bytes, and a batch adds up to %d. The topic's max.message.bytes is %d",
				i, size, batch.HeaderSize+recordOverhead, t.Limits.MaxBatchBytes)
		case pair.Key == nil && t.Limits.Compact:
			return nil, invalid("records[%d] has no key, and topic %q is compacted", i, t.Name)
		case only != nil && record.Partition != nil && *record.Partition != *only:
			return nil, invalid("records[%d] is for partition %d, and the path names partition %d", i, *record.Partition, *only)
		}
		number := keyless
		if chosen := cmp.Or(only, record.Partition); chosen != nil {
			number = *chosen
		} else if keyed.Key = pair.Key; pair.Key != nil {
			number = int32(byKey.Partition(keyed, count))
		}
		q := byNumber[number]
		if q == nil {
			if _, err := placeIn(t, number); err != nil {
				return nil, err
			}
			q = &queue{partition: number}
			byNumber[number], queues = q, append(queues, q)
		}
		q.pairs, q.indexes = append(q.pairs, pair), append(q.indexes, i)
	}
	return queues, nil
}

func produce(r *request) (err error) {
	var t *directory.Topic
	var only *int32
	if r.PathValue("partition") == "" {
		t, err = r.topic(r.PathValue("topic"), access.Write)
	} else {
		only = new(int32)
		t, *only, err = r.pathPartition(access.Write)
	}
	f, badType := r.bodyFormat()
	if err = cmp.Or(err, badType); err != nil {
		return err
	}
	text, err := r.body(maxProduceBody)
	if err != nil {
		return err
	}
	body, err := parseProduce(text)
	if err = cmp.Or(err, body.checkSchemas(f)); err != nil {
		return err
	}
	keys, err := r.encoderFor(f, t.Name, "key", body.key)
	if err != nil {
		return err
	}
	values, err := r.encoderFor(f, t.Name, "value", body.value)
	if err != nil {
		return err
	}
	queues, err := plan(t, only, body.records, keys, values, r.cover)
	if err != nil {
		return err
	}
	if err := r.write(t, queues); err != nil {
		return err
	}
	outcomes := make([]outcome, len(body.records))
	for _, q := range queues {
		q.report(outcomes)
	}
	return reply(r, produceReply{outcomes, keys.id, values.id})
}
