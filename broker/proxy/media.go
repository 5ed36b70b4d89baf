package proxy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"shadowlog/broker/route"
	"shadowlog/internal/schema"
)

const (
	maxProduceBody = 8 << 20
	maxOtherBody   = 256 << 10
	// smallBody is read without waiting for memory.
	smallBody = 64 << 10
	// bodyExpansion is for a body, its records, their batches, and those on their way through the tunnel.
	bodyExpansion = 4

	plainType = "application/vnd.kafka.v2+json"
)

// format is how keys and values are embedded in JSON.
type format string

const (
	binaryFormat format = "binary"
	jsonFormat   format = "json"
)

// schemaTypes has every format, and the type of its schemas if it has any.
var schemaTypes = map[format]schema.Type{binaryFormat: "", jsonFormat: "", "avro": schema.Avro, "jsonschema": schema.JSON, "protobuf": schema.Protobuf}

func (f format) contentType() string { return "application/vnd.kafka." + string(f) + ".v2+json" }

// formatOf returns "" for a media type that is served and names no format.
func formatOf(media string) (_ format, served bool) {
	switch media {
	case plainType, "application/vnd.kafka+json", "application/json", "application/octet-stream", "application/*", "*/*":
		return "", true
	}
	f := format(strings.TrimSuffix(strings.TrimPrefix(media, "application/vnd.kafka."), ".v2+json"))
	_, served = schemaTypes[f]
	return f, served && media == f.contentType()
}

// accepted lists the media types of Accept headers that are served, the most wanted first.
func accepted(headers []string) (types []string) {
	weights := map[string]float64{}
	for entry := range strings.SplitSeq(cmp.Or(strings.Join(headers, ","), "*/*"), ",") {
		media, params, _ := mime.ParseMediaType(entry)
		weight, _ := strconv.ParseFloat(cmp.Or(params["q"], "1"), 64)
		if _, served := formatOf(media); served && weight > 0 && weights[media] == 0 {
			types, weights[media] = append(types, media), weight
		}
	}
	slices.SortStableFunc(types, func(a, b string) int { return cmp.Compare(weights[b], weights[a]) })
	return types
}

func replyTypeFor(accept []string) (string, error) {
	switch types := accepted(accept); {
	case len(types) == 0:
		return plainType, fail(http.StatusNotAcceptable, "the Accept header has no type that is served, such as %s", plainType)
	case types[0] == "application/json" || types[0] == "application/vnd.kafka+json":
		return types[0], nil
	}
	return plainType, nil
}

// acceptedFormats lists those that the client names, the most wanted first.
func (r *request) acceptedFormats() (formats []format) {
	for _, media := range accepted(r.Header.Values("Accept")) {
		if f, _ := formatOf(media); f != "" {
			formats = append(formats, f)
		}
	}
	return formats
}

// bodyFormat is binary unless the content type names another.
func (r *request) bodyFormat() (format, error) {
	header := cmp.Or(r.Header.Get("Content-Type"), plainType)
	media, _, _ := mime.ParseMediaType(header)
	f, served := formatOf(media)
	if !served {
		return "", fail(http.StatusUnsupportedMediaType, "the Content-Type is %.100q: use %s, or for records one such as %s", header, plainType, jsonFormat.contentType())
	}
	return cmp.Or(f, binaryFormat), nil
}

// body reads one of at most limit bytes.
func (r *request) body(limit int64) ([]byte, error) {
	tooLarge := func() error {
		return fail(http.StatusRequestEntityTooLarge, "the body has more than %d bytes", limit)
	}
	if r.ContentLength > limit {
		return nil, tooLarge()
	}
	var body bytes.Buffer
	n, err := body.ReadFrom(io.LimitReader(r.Body, smallBody+1))
	if err == nil && n > smallBody {
		most := limit
		if r.ContentLength > 0 {
			most = r.ContentLength
		}
		if err := r.reserve(bodyExpansion * most); err != nil {
			return nil, err
		}
		body.Grow(int(max(0, r.ContentLength-n)) + bytes.MinRead)
		_, err = body.ReadFrom(io.LimitReader(r.Body, limit+1-n))
	}
	r.keepOnly(bodyExpansion * int64(body.Len()))
	switch {
	case err != nil:
		return nil, fail(http.StatusBadRequest, "the body cannot be read: %v", err)
	case int64(body.Len()) > limit:
		return nil, tooLarge()
	case !utf8.Valid(body.Bytes()):
		return nil, fail(http.StatusBadRequest, "the body is not UTF-8")
	}
	return body.Bytes(), nil
}

// input is a body other than that of a produce.
type input interface {
	instanceConfig | subscription | partitionList | offsetList
}

// readInput returns nil for an empty body, or null.
func readInput[T input](r *request) (*T, error) {
	body, err := r.body(maxOtherBody)
	// What is left of it is small, and the request may now wait for an instance's lock.
	defer r.keepOnly(0)
	if err != nil || len(bytes.TrimSpace(body)) == 0 {
		return nil, err
	}
	if _, err := r.bodyFormat(); err != nil {
		return nil, err
	}
	return parseInput[T](body)
}

func parseInput[T input](body []byte) (parsed *T, _ error) {
	d := strictDecoder(body)
	if err := d.Decode(&parsed); err != nil {
		return nil, badJSON("the body", err)
	}
	return parsed, atEnd(d)
}

func strictDecoder(body []byte) *json.Decoder {
	d := json.NewDecoder(bytes.NewReader(body))
	d.DisallowUnknownFields()
	return d
}

func atEnd(d *json.Decoder) error {
	if _, err := d.Token(); !errors.Is(err, io.EOF) {
		return fail(http.StatusBadRequest, "the body goes on after its JSON object")
	}
	return nil
}

// badJSON tells what is not JSON from what has the wrong shape.
func badJSON(where string, err error) error {
	if _, syntax := errors.AsType[*json.SyntaxError](err); syntax || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fail(http.StatusBadRequest, "%s is not JSON: %v", where, err)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return invalid("%s: %s cannot be a JSON %.100s", where, cmp.Or(wrong.Field, "it"), wrong.Value)
	}
	return invalid("%s: %.300s", where, strings.TrimPrefix(err.Error(), "json: "))
}

// output is a reply that has no records.
type output interface {
	[]string | brokerList | topicView | []partitionView | partitionView | offsetRange | produceReply | instanceView | topicList | partitionList | offsetList
}

func reply[T output](r *request, body T) error {
	route.SetHeaders(r.W, r.replyType)
	e := json.NewEncoder(r.W)
	e.SetEscapeHTML(false)
	_ = e.Encode(body) // only a client that has gone can fail it
	return nil
}

func (r *request) noContent() error {
	r.W.WriteHeader(http.StatusNoContent)
	return nil
}

// number reads a query parameter that is least or more.
func (r *request) number(name string, usual, least int64) (int64, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return usual, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < least {
		return 0, fail(http.StatusBadRequest, "%s is %.40q: write a whole number from %d up", name, text, least)
	}
	return n, nil
}
