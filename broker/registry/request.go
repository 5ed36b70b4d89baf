package registry

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"shadowlog/broker/route"
)

// request is a call with its path and parameters parsed. What it lacks is zero, and the limit negative.
type request struct {
	route.Call
	subject     string
	id, version int32

	deleted, deletedOnly, latestOnly, permanent, normalize, verbose, force, defaultToGlobal, fetchMaxID bool

	serialized    bool
	prefix        string
	offset, limit int
	keys, values  []string
}

func parseRequest(c route.Call) (q request, err error) {
	q = request{Call: c, limit: -1}
	if name := c.PathValue("subject"); name != "" {
		if q.subject, err = subjectName(name); err != nil {
			return q, err
		}
	}
	if text := c.PathValue("id"); text != "" {
		id, err := strconv.ParseInt(text, 10, 32)
		if q.id = int32(id); err != nil {
			return q, fail(codeNoSchema, "Schema %.40q not found: an ID is a whole number of 32 bits", text)
		}
	}
	if text := c.PathValue("version"); text == "latest" {
		q.version = latest
	} else if text != "" {
		number, err := strconv.ParseInt(text, 10, 32)
		if q.version = int32(number); err != nil || number < 1 && number != latest {
			return q, fail(codeBadVersion, `a version is from 1 to 2147483647, "latest" or -1, not %.40q`, text)
		}
	}
	parameters, err := url.ParseQuery(c.URL.RawQuery)
	if err != nil {
		return q, fail(codeBadRequest, "the query is malformed: %.200s", err)
	}
	q.keys, q.values = parameters["key"], parameters["value"]
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		if err := q.set(name, parameters.Get(name)); err != nil {
			return q, err
		}
	}
	return q, nil
}

func (q *request) set(name, value string) (err error) {
	flags := map[string]*bool{
		"deleted": &q.deleted, "deletedOnly": &q.deletedOnly, "deleted_only": &q.deletedOnly, "latestOnly": &q.latestOnly, "permanent": &q.permanent,
		"normalize": &q.normalize, "verbose": &q.verbose, "force": &q.force, "defaultToGlobal": &q.defaultToGlobal, "fetchMaxId": &q.fetchMaxID,
	}
	numbers := map[string]*int{"offset": &q.offset, "limit": &q.limit}
	switch {
	case value == "" || name == "key" || name == "value":
	case flags[name] != nil:
		if *flags[name], err = strconv.ParseBool(value); err != nil {
			return fail(codeBadRequest, "the parameter %s is true or false, not %.40q", name, value)
		}
	case numbers[name] != nil:
		if *numbers[name], err = strconv.Atoi(value); err != nil || q.offset < 0 {
			return fail(codeBadRequest, "the parameter %s is a count, not %.40q", name, value)
		}
	case name == "subjectPrefix":
		q.prefix, err = unqualified(strings.TrimPrefix(value, everyContext))
	case name == "subject": // says in which context to look for an ID
		_, err = unqualified(value)
	case name == "format" && value == "serialized":
		q.serialized = true
	case !strings.EqualFold(value, "false"):
		return fail(codeUnsupported, "the parameter %.40s=%.40s is not supported", name, value)
	}
	return err
}

const (
	everyContext   = ":*:"
	defaultContext = ":.:"
)

func unqualified(name string) (string, error) {
	if name = strings.TrimPrefix(name, defaultContext); strings.HasPrefix(name, ":.") || strings.HasPrefix(name, everyContext) {
		return "", fail(codeBadSubject, "%.100q names a context, and only the default context is supported", name)
	}
	return name, nil
}

func isName(name string) bool {
	return name != "" && len(name) <= maxName && utf8.ValidString(name) && !strings.ContainsFunc(name, unicode.IsControl)
}

func subjectName(name string) (string, error) {
	name, err := unqualified(name)
	if err == nil && !isName(name) {
		err = fail(codeBadSubject, "a subject is 1 to %d bytes of UTF-8 with no control character, not %.100q", maxName, name)
	}
	return name, err
}

// page applies the offset and the limit.
func page[T any](q request, list []T) []T {
	if list = list[min(q.offset, len(list)):]; q.limit >= 0 {
		list = list[:min(q.limit, len(list))]
	}
	return list
}

// shows reports whether a list is to have a version.
func (q request) shows(v version) bool {
	if q.deletedOnly {
		return v.Deleted
	}
	return q.deleted || !v.Deleted
}

// need is what a read of the request's version needs.
func (q request) need() freshness { return q.version == latest }

// body reads a JSON object that has only these fields, or others that are empty.
func body[T any](q request, fields ...string) (into T, _ error) {
	kind, _, _ := mime.ParseMediaType(q.Header.Get("Content-Type"))
	if kind != "" && kind != "application/octet-stream" && !slices.Contains(contentTypes, kind) {
		return into, fail(codeContentType, "the Content-Type must be %s or application/json, not %.100q", contentTypes[0], kind)
	}
	tooLarge := fail(codeBodyTooLarge, "a request's body has at most %d bytes", maxBody)
	if q.ContentLength > maxBody {
		return into, tooLarge
	}
	raw, err := io.ReadAll(http.MaxBytesReader(q.W, q.Body, maxBody))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return into, tooLarge
	} else if err != nil {
		return into, fail(codeBadRequest, "cannot read the request's body: %v", err)
	}
	return decode[T](raw, fields)
}

func decode[T any](raw []byte, fields []string) (into T, _ error) {
	var given map[string]json.RawMessage
	if !utf8.Valid(raw) {
		return into, fail(codeBadRequest, "the request's body is not UTF-8")
	} else if err := cmp.Or(json.Unmarshal(raw, &given), json.Unmarshal(raw, &into)); err != nil {
		if wrong, is := errors.AsType[*json.UnmarshalTypeError](err); is {
			return into, fail(codeBadRequest, "the request's %s cannot be a JSON %.40s", cmp.Or(wrong.Field, "body"), wrong.Value)
		}
		return into, fail(codeBadRequest, "the request's body is not JSON: %.200s", err)
	}
	for name, value := range given {
		if !slices.Contains(fields, name) && !slices.Contains([]string{"null", "false", `""`, "[]", "{}"}, string(value)) {
			return into, fail(codeUnsupported, "the field %.100q is not supported", name)
		}
	}
	return into, nil
}
