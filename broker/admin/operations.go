package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"shadowlog/broker/access"
	"shadowlog/remote"
)

const (
	maxRequestBody = 16 << 10
	// Bytes done are reported at most this often.
	progressEvery = 100 * time.Millisecond
)

// TopicSource is a topic of another bucket.
type TopicSource struct {
	Topic string `json:"topic"`
	From  string `json:"from"`
	// As is its name here, if that is another.
	As string `json:"as,omitzero"`
}

// Name is the topic's name here.
func (t TopicSource) Name() string { return cmp.Or(t.As, t.Topic) }

// Promote asks a read replica to become its origin.
type Promote struct {
	// Incomplete goes on although the origin's bucket lacks objects.
	Incomplete bool `json:"incomplete,omitzero"`
}

// Operations are what a node does beyond its directory.
type Operations interface {
	Follow(context.Context, TopicSource) error
	Unfollow(ctx context.Context, name string) error
	RestoreTopic(context.Context, TopicSource, Report) error
	Promote(context.Context, Promote, Report) error
}

// Report tells a caller how an operation is going. Its calls must not overlap.
type Report interface {
	Say(text string)
	Bytes(done, total int64)
}

// Progress is a line of an operation's reply. The last has Finished or Error.
type Progress struct {
	Message  string `json:"message,omitzero"`
	Done     int64  `json:"done_bytes,omitzero"`
	Total    int64  `json:"total_bytes,omitzero"`
	Finished bool   `json:"finished,omitzero"`
	Error    string `json:"error,omitzero"`
}

// refusal is an error with its HTTP status. Any other is worth another try.
type refusal struct {
	error
	status int
}

// Invalid marks an error as the request's fault.
func Invalid(err error) error { return refusal{err, http.StatusBadRequest} }

// NotFound marks an error as one of a thing that does not exist.
func NotFound(err error) error { return refusal{err, http.StatusNotFound} }

// Conflict marks an error as one that the cluster's state causes.
func Conflict(err error) error { return refusal{err, http.StatusConflict} }

// stream is a reply in lines of JSON.
type stream struct {
	w        http.ResponseWriter
	begun    bool
	reported time.Time
}

// send goes on without a caller who has gone or does not read.
func (s *stream) send(line Progress) {
	control := http.NewResponseController(s.w)
	_ = control.SetWriteDeadline(time.Now().Add(requestTimeout))
	if !s.begun {
		s.w.Header().Set("Content-Type", "application/x-ndjson")
	}
	s.begun = true
	_ = json.NewEncoder(s.w).Encode(line)
	_ = control.Flush()
	_ = control.SetWriteDeadline(time.Time{})
}

func (s *stream) Say(text string) { s.send(Progress{Message: text}) }

func (s *stream) Bytes(done, total int64) {
	if total > 0 && (done == total || time.Since(s.reported) >= progressEvery) {
		s.reported = time.Now()
		s.send(Progress{Done: done, Total: total})
	}
}

func (s *stream) end(err error) {
	switch refused, _ := errors.AsType[refusal](err); {
	case err == nil:
		s.send(Progress{Finished: true})
	case s.begun:
		s.send(Progress{Error: err.Error()})
	default:
		reply(s.w, cmp.Or(refused.status, http.StatusServiceUnavailable), Failure{err.Error()})
	}
}

// body takes an empty one as {}.
func body[T TopicSource | Promote | Resume](w http.ResponseWriter, r *http.Request) (request T, _ error) {
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestBody))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&request); err != nil && !errors.Is(err, io.EOF) {
		return request, Invalid(fmt.Errorf("the body must be a JSON object of at most %d KiB: %w", maxRequestBody>>10, err))
	}
	return request, nil
}

// routeOperations asks for the right that can also grant any other, since these read buckets with the node's credentials.
func (s *Server) routeOperations() {
	route := func(pattern string, act func(context.Context, Operations, call, *stream) error) {
		s.route(pattern, access.Alter, func(c call) {
			s.handling.RLock()
			defer s.handling.RUnlock()
			ctx, cancel := context.WithCancel(c.Context())
			defer cancel()
			defer context.AfterFunc(s.offered, cancel)()
			_ = http.NewResponseController(c.w).SetWriteDeadline(time.Time{}) // a copy takes as long as it takes
			if out, operations := (&stream{w: c.w}), s.operations.Load(); operations == nil {
				out.end(errStarting)
			} else {
				out.end(act(ctx, *operations, c, out))
			}
		})
	}
	route("POST /v1/follows", func(ctx context.Context, o Operations, c call, _ *stream) error {
		source, err := body[TopicSource](c.w, c.Request)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		return c.did("TOPIC "+source.Name(), source.describe(), o.Follow(ctx, source))
	})
	route("DELETE /v1/follows/{name}", func(ctx context.Context, o Operations, c call, _ *stream) error {
		ctx, cancel := context.WithTimeout(ctx, changeTimeout)
		defer cancel()
		return c.did("TOPIC "+c.PathValue("name"), "", o.Unfollow(ctx, c.PathValue("name")))
	})
	route("POST /v1/topics/restore", func(ctx context.Context, o Operations, c call, out *stream) error {
		source, err := body[TopicSource](c.w, c.Request)
		if err != nil {
			return err
		}
		return c.did("TOPIC "+source.Name(), source.describe(), o.RestoreTopic(ctx, source, out))
	})
	route("POST /v1/replica/promote", func(ctx context.Context, o Operations, c call, out *stream) error {
		request, err := body[Promote](c.w, c.Request)
		if err != nil {
			return err
		}
		return c.did("CLUSTER", fmt.Sprint("incomplete: ", request.Incomplete), o.Promote(ctx, request, out))
	})
}

// describe leaves out a URL that is refused, since that may be for a secret in it.
func (t TopicSource) describe() string {
	at, err := remote.Parse(t.From)
	if err != nil {
		return t.Topic
	}
	return t.Topic + " from " + at.String()
}
