// Package route is what the schema registry and the HTTP proxy share: how the HTTP listener hands them a request, and
// Confluent's form of an error. It starts no goroutine.
package route

import (
	"encoding/json"
	"net/http"

	"shadowlog/broker/access"
	"shadowlog/broker/auth"
	"shadowlog/broker/directory"
)

// Call is a request from a client that has been identified. Its handler checks the client's rights.
type Call struct {
	*http.Request
	W         http.ResponseWriter
	Caller    access.Caller
	Directory *directory.Directory
	Audit     *auth.Audit
}

// Table gives the handler of each of a service's patterns, as http.ServeMux takes them.
type Table[Service any] map[string]func(*Service, Call)

// Did notes an action in the audit log, and returns its error.
func (c Call) Did(target, detail string, err error) error {
	c.Audit.Did(c.Directory.Topics().Enforced(), c.Caller, c.Pattern, target, detail, err)
	return err
}

// Error is the body of a reply that is not a success.
type Error struct {
	// Code is the HTTP status, or that with two more digits.
	Code    int    `json:"error_code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Write answers with the error.
func (e *Error) Write(w http.ResponseWriter, contentType string) {
	status := e.Code
	for status >= 1000 {
		status /= 10
	}
	SetHeaders(w, contentType)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(e) // only a client that has gone can fail it
}

// SetHeaders keeps a browser from taking a reply for anything else, or keeping it.
func SetHeaders(w http.ResponseWriter, contentType string) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("Content-Type", contentType)
}
