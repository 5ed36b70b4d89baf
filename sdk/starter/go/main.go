// A Shadowlog transform. Build it with:
//
//	GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -o transform.wasm
package main

import (
	"bytes"
	"errors"
	"unicode/utf8"

	"shadowlog/sdk/transform"
)

func init() { transform.Register(apply) }

// main never runs.
func main() {}

// apply returns the records that r becomes. With none r is dropped, and with an error it is rejected.
func apply(r transform.Record) ([]transform.Record, error) {
	if !utf8.Valid(r.Value) {
		return nil, errors.New("the value is not text")
	}
	if r.Value != nil { // nil is a tombstone
		r.Value = bytes.ToUpper(r.Value)
	}
	return []transform.Record{r}, nil
}
