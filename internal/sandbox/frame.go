package sandbox

import (
	"errors"
	"io"
	"slices"
	"time"
)

// A frame is a tag, a length of 4 bytes and a body. Both ends are of one build, so there is no version.
//
// The parent asks, and the worker gives one answer. Any number of tagLog and tagSlow may come before that.
type tag byte

const (
	tagLoad    tag = 1 + iota // a setup in JSON; answered by tagReady or tagRefused, as are the next two
	tagCompile                // the code
	tagStart                  // make a new instance
	tagRun                    // records, each after its length; answered by tagResults
	tagReady
	tagRefused // the reason
	tagResults // for the first few records, at least one: a frame whose tag is an outcome
	tagLog     // a line
	tagSlow    // the index in the request of a record that is taking long
)

// outcomes are by their tag. The first is success, and its body is records. The body of any other is a text.
var outcomes = []FailureKind{"", Rejected, Trapped, OutOfMemory, TooMuchOutput, TimedOut}

// spoils tells whether an instance cannot go on after such a failure.
func (k FailureKind) spoils() bool { return k != Rejected }

const (
	frameHead = 5
	// A request has about chunkBytes of records. A worker answers once it has that much output, or has run for timeSlice.
	chunkBytes = 128 << 10
	timeSlice  = 5 * time.Millisecond
	// A larger buffer is not kept.
	keptBytes = 2 << 20
)

type setup struct {
	Language Language
	Env      map[string]string
	Limits   Limits
	CacheDir string
}

var errProtocol = errors.New("the worker's answer makes no sense")

func appendHead(to []byte, t tag, size int) []byte {
	return le.AppendUint32(append(to, byte(t)), uint32(size))
}

func readHead(from io.Reader, scratch *[frameHead]byte) (t tag, size int, err error) {
	_, err = io.ReadFull(from, scratch[:])
	return tag(scratch[0]), int(le.Uint32(scratch[1:])), err
}

func readBody(from io.Reader, buffer []byte, size int) ([]byte, error) {
	buffer = slices.Grow(buffer[:0], size)[:size]
	_, err := io.ReadFull(from, buffer)
	return buffer, err
}

// cutResult takes one record's result off an answer.
func cutResult(b []byte) (kind FailureKind, body, rest []byte, _ error) {
	if len(b) < frameHead || int(b[0]) >= len(outcomes) {
		return "", nil, nil, errProtocol
	}
	body, rest, ok := cutField(b[1:])
	if !ok {
		return "", nil, nil, errProtocol
	}
	return outcomes[b[0]], body, rest, nil
}
