// Package protobuf is the registry's Protobuf format: it parses schemas, judges their evolution, and checks and converts payloads.
//
// A schema is always what its own Text compiles to, whichever form it came in. Printing keeps each message's index, since a payload
// names its type by indexes, which count map entries as descriptors do. Names live in one call of Parse, and nothing changes after
// it. There are no goroutines: protocompile's stages are called one by one, and not through its Compiler.
package protobuf

import (
	"encoding/base64"
	"fmt"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"

	"shadowlog/internal/schema"
)

type parsed struct {
	file     protoreflect.FileDescriptor
	types    *dynamicpb.Types
	messages []*message
	hasAny   bool
	size     int

	text, normalized, serialized string
}

// Parse compiles .proto text, or a FileDescriptorProto in base64. The result also has the method Serialized() string.
func Parse(source schema.Source) (_ schema.Schema, err error) {
	// protocompile's Compiler guards its stages in the same way.
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the schema cannot be compiled: %v", p)
		}
	}()
	l, err := newLoader(&source)
	if err != nil {
		return nil, err
	}
	file, err := l.compile(l.rootPath, source.Text)
	if err != nil {
		return nil, err
	}
	names, err := l.namesWith(file)
	if err != nil {
		return nil, err
	}
	s := &parsed{}
	if s.text, err = printFile(file, names, false); err != nil {
		return nil, err
	}
	if s.text != source.Text {
		if file, err = l.compile(l.rootPath, s.text); err != nil {
			return nil, fmt.Errorf("the schema is not valid once printed as .proto text: %w", err)
		}
		if names, err = l.namesWith(file); err != nil {
			return nil, err
		}
	}
	if err := checkLookalikes(names); err != nil {
		return nil, err
	}
	if s.normalized, err = printFile(file, names, true); err != nil {
		return nil, err
	}
	serialized, err := proto.MarshalOptions{Deterministic: true}.Marshal(protodesc.ToFileDescriptorProto(file))
	if err != nil {
		return nil, err
	}
	s.file, s.types, s.serialized = file, names.types, base64.StdEncoding.EncodeToString(serialized)
	s.hasAny, s.size = names.has(anyName), l.spent().size
	if s.messages, err = compileTables(file, names.files); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *parsed) Text() string       { return s.text }
func (s *parsed) Normalized() string { return s.normalized }
func (s *parsed) Size() int          { return s.size }

// Serialized is the file's FileDescriptorProto in base64.
func (s *parsed) Serialized() string { return s.serialized }

func (s *parsed) Name(payload []byte) string {
	m, _, err := s.split(payload)
	if err != nil {
		return ""
	}
	return string(m.desc.FullName())
}

// list is any of protoreflect's lists.
type list[T any] interface {
	Len() int
	Get(int) T
}

func all[T any](l list[T]) []T {
	items := make([]T, l.Len())
	for i := range items {
		items[i] = l.Get(i)
	}
	return items
}

// realOneof is nil for the oneof that stands for proto3's optional.
func realOneof(f protoreflect.FieldDescriptor) protoreflect.OneofDescriptor {
	if o := f.ContainingOneof(); o != nil && !o.IsSynthetic() {
		return o
	}
	return nil
}
