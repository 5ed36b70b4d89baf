// Package schema says what the registry needs of a schema format, and has the header by which a record names its schema.
// The formats are in the packages below it. None of them opens a file or a socket, or starts a goroutine that outlives a call.
package schema

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Type names a format as Confluent's API does.
type Type string

// The formats.
const (
	Avro     Type = "AVRO"
	Protobuf Type = "PROTOBUF"
	JSON     Type = "JSON"
)

const (
	// MaxText is the most bytes in one schema.
	MaxText = 1 << 20
	// MaxDepth is how far a schema or a payload may nest.
	MaxDepth = 100
	// MaxSize is the most that a Schema's Size may be.
	MaxSize = 32 << 20
	// MaxValues is the most values in a text that FromJSON has to hold as a tree, where each takes far more than its text.
	MaxValues = 1 << 18
	// MaxJSON bounds what ToJSON makes of one payload, in which each byte can stand for a long name.
	MaxJSON = 64 << 20
	// HeaderSize is that of a zero byte and a schema's ID.
	HeaderSize = 5
)

// Source is a schema's text, with all that it refers to. Sources may be shared, and form no cycle.
type Source struct {
	Text       string
	References []Reference
}

// Reference is another schema of the same format, under the name that the text uses for it.
type Reference struct {
	Name   string
	Source *Source
}

// Schema is a parsed Source. It is safe for concurrent use. A payload is what follows the header, so one of Protobuf
// starts with its message indexes.
type Schema interface {
	// Text is what the registry stores and shows. Sources that differ only in layout have the same.
	Text() string
	// Normalized is Text, in one order wherever order has no meaning.
	Normalized() string
	// Size is about how many bytes of memory the schema holds, and errs on the high side. A short text can stand for a great many.
	Size() int
	// CanRead gives each reason why data of the writer, which is of the same format, may not be readable with this schema.
	CanRead(writer Schema) (reasons []string)
	// Check fails unless the payload is exactly one valid value. The error says where, and quotes none of the payload's values.
	Check(payload []byte) error
	// CheckSteps is Check, and also counts the work that the payload's size does not account for. A step is some nanoseconds.
	CheckSteps(payload []byte) (steps int, _ error)
	// Name is the full name of the payload's record or message type, or the schema's title. It may be empty.
	Name(payload []byte) string
	// ToJSON appends a payload in the format's own JSON encoding.
	ToJSON(dst, payload []byte) ([]byte, error)
	// FromJSON reverses ToJSON. For Protobuf it writes the file's first message.
	FromJSON(dst, text []byte) ([]byte, error)
}

// ErrTooLarge is for a schema whose Size would be over MaxSize.
var ErrTooLarge = fmt.Errorf("the schema and its references would take more than %d MiB of memory", MaxSize>>20)

// ErrManyValues is for a text with more than MaxValues.
var ErrManyValues = fmt.Errorf("it has more than %d values", MaxValues)

// ErrNoHeader is for a key or value that names no schema.
var ErrNoHeader = errors.New("it does not start with a zero byte and a schema ID")

// Split takes the header off a key or a value.
func Split(data []byte) (id int32, payload []byte, _ error) {
	if len(data) < HeaderSize || data[0] != 0 {
		return 0, nil, ErrNoHeader
	}
	return int32(binary.BigEndian.Uint32(data[1:])), data[HeaderSize:], nil
}

// AppendHeader reverses Split.
func AppendHeader(dst []byte, id int32) []byte {
	return binary.BigEndian.AppendUint32(append(dst, 0), uint32(id))
}
