package browse

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/batch"
)

// Walk is a Reader's work on one partition of a reply, for a caller that makes its own fetches. It leaves out markers and
// aborted records, and moves the span past each record that it visits, also one for which visit fails.
func Walk(topic string, s *Span, p *kmsg.FetchResponseTopicPartition, largest int64, visit func(batch.Whole) error) error {
	r := Reader{Topic: topic, Largest: largest, Visit: func(_ int32, w batch.Whole) error { return visit(w) }}
	return r.take(s, p)
}

// Unreached marks the error of a request that got no answer as one that IsPassing.
func Unreached(node int32, err error) error { return unreachedError{node, err} }

// IsPassing reports whether an error may go away with a new leader.
func IsPassing(err error) bool { return isPassing(err) }
