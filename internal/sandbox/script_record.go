package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"unicode/utf8"

	"github.com/dop251/goja"

	"shadowlog/internal/batch"
)

var (
	bytesType   = reflect.TypeFor[[]byte]()
	bufferType  = reflect.TypeFor[goja.ArrayBuffer]()
	promiseType = reflect.TypeFor[*goja.Promise]()
)

// put defines a property, where Set would run a setter that the script has left on Object.prototype.
func put(o *goja.Object, name string, value goja.Value) {
	_ = o.DefineDataProperty(name, value, goja.FLAG_TRUE, goja.FLAG_TRUE, goja.FLAG_TRUE)
}

func (e *scriptEngine) bytesValue(b []byte) goja.Value {
	if b == nil {
		return goja.Null()
	}
	o, err := e.newBytes(nil, e.vm.ToValue(e.vm.NewArrayBuffer(b)))
	if err != nil {
		panic(err)
	}
	return o
}

// toScript keeps the input's topic and partition apart, in source, so that returning the record does not send it back there.
func (e *scriptEngine) toScript(r *Record) goja.Value {
	vm := e.vm
	headers := make([]any, len(r.Headers))
	for i, h := range r.Headers {
		o := vm.NewObject()
		if utf8.Valid(h.Key) {
			put(o, "key", vm.ToValue(string(h.Key)))
		} else {
			put(o, "key", e.bytesValue(h.Key))
		}
		put(o, "value", e.bytesValue(h.Value))
		headers[i] = o
	}
	record, source := vm.NewObject(), vm.NewObject()
	put(source, "topic", vm.ToValue(r.Topic))
	put(source, "partition", vm.ToValue(r.Partition))
	put(source, "offset", vm.ToValue(r.Offset))
	put(record, "key", e.bytesValue(r.Key))
	put(record, "value", e.bytesValue(r.Value))
	put(record, "headers", vm.NewArray(headers...))
	put(record, "timestamp", vm.ToValue(r.Time))
	put(record, "source", source)
	e.givenTime = vm.ToValue(r.Time)
	return record
}

func isUndefined(v goja.Value) bool { return v == nil || goja.IsUndefined(v) }

func isAbsent(v goja.Value) bool { return isUndefined(v) || goja.IsNull(v) }

func bytesIn(v goja.Value) (b []byte, is bool) {
	switch v.ExportType() {
	case bytesType:
		b, is = v.Export().([]byte)
	case bufferType:
		b, is = v.Export().(goja.ArrayBuffer).Bytes(), true
	}
	if b == nil {
		b = []byte{}
	}
	return b, is
}

func fieldIn(v goja.Value, what string) ([]byte, error) {
	if isAbsent(v) {
		return nil, nil
	} else if goja.IsString(v) {
		return append([]byte{}, v.String()...), nil
	} else if b, is := bytesIn(v); is {
		return b, nil
	}
	return nil, fmt.Errorf("%s must be a string, bytes or null: for JSON, use JSON.stringify", what)
}

// wholeIn gives -1 for what is absent.
func wholeIn(v goja.Value, what string, most float64) (int64, error) {
	if isAbsent(v) {
		return -1, nil
	} else if goja.IsNumber(v) {
		if n := v.ToFloat(); n >= 0 && n <= most && n == math.Trunc(n) {
			return int64(n), nil
		}
	}
	return 0, fmt.Errorf("%s must be a whole number from 0 to %.0f", what, most)
}

// each stops at the first error, so a length that lies costs nothing.
func each(array *goja.Object, visit func(goja.Value) error) error {
	for i := range array.Get("length").ToInteger() {
		if err := visit(array.Get(strconv.FormatInt(i, 10))); err != nil {
			return err
		}
	}
	return nil
}

func (e *scriptEngine) emitAll(returned goja.Value) error {
	if isUndefined(returned) {
		return errors.New("transform returned nothing: return a record, an array of records, or null to drop the input")
	} else if goja.IsNull(returned) {
		return nil
	} else if o, is := returned.(*goja.Object); is && o.ClassName() == "Array" {
		return each(o, e.emit)
	}
	return e.emit(returned)
}

func (e *scriptEngine) emit(v goja.Value) error {
	o, is := v.(*goja.Object)
	if !is {
		return errors.New("transform must return a record, such as {key, value}, an array of records, or null")
	} else if o.ExportType() == promiseType {
		return errors.New("transform returned a promise: it cannot be async")
	}
	value := o.Get("value")
	if isUndefined(value) {
		return errors.New("a returned record has no value: for a tombstone, set it to null")
	}
	var r Record
	var errs [6]error
	r.Key, errs[0] = fieldIn(o.Get("key"), "a record's key")
	r.Value, errs[1] = fieldIn(value, "a record's value")
	r.Headers, errs[2] = e.headersIn(o.Get("headers"))
	// An untouched time comes back as it was, even one that a JavaScript number cannot hold.
	if time := o.Get("timestamp"); time != nil && time.SameAs(e.givenTime) {
		r.Time = -1
	} else {
		r.Time, errs[3] = wholeIn(time, "a record's timestamp", 1<<53)
	}
	partition, err := wholeIn(o.Get("partition"), "a record's partition", math.MaxInt32)
	r.Partition, errs[4] = int32(partition), err
	if topic := o.Get("topic"); !isAbsent(topic) {
		if r.Topic = topic.String(); !goja.IsString(topic) || len(r.Topic) > maxTopic {
			errs[5] = errors.New("a record's topic must be a string of at most 249 bytes")
		}
	}
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	} else if e.budget -= r.cost(); e.budget < 0 {
		return errTooMuch
	}
	e.results = appendRecord(e.results, &r)
	return nil
}

var errHeaders = errors.New("a record's headers must be an array of {key, value}, and each must have a key")

func (e *scriptEngine) headersIn(v goja.Value) (headers []batch.Header, _ error) {
	if isAbsent(v) {
		return nil, nil
	}
	array, is := v.(*goja.Object)
	if !is || array.ClassName() != "Array" {
		return nil, errHeaders
	}
	budget := e.budget
	err := each(array, func(v goja.Value) error {
		o, is := v.(*goja.Object)
		if !is {
			return errHeaders
		}
		key, badKey := fieldIn(o.Get("key"), "a header's key")
		value, badValue := fieldIn(o.Get("value"), "a header's value")
		if budget -= int64(headerCost + len(key) + len(value)); budget < 0 {
			return errTooMuch
		} else if key == nil && badKey == nil {
			return errHeaders
		}
		headers = append(headers, batch.Header{Key: key, Value: value})
		return cmp.Or(badKey, badValue)
	})
	return headers, err
}
