package protobuf

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
)

// names is all that a file and its imports declare.
type names struct {
	files    *protoregistry.Files
	types    *dynamicpb.Types
	packages map[protoreflect.FullName]bool
}

func (l *loader) namesWith(root protoreflect.FileDescriptor) (*names, error) {
	files := []protoreflect.FileDescriptor{root}
	for _, file := range l.imported {
		files = append(files, file.desc)
	}
	n := &names{files: &protoregistry.Files{}, packages: map[protoreflect.FullName]bool{}}
	for _, file := range slices.Backward(files) {
		if err := n.files.RegisterFile(file); err != nil {
			return nil, err
		}
		for name := file.Package(); name != ""; name = name.Parent() {
			n.packages[name] = true
		}
	}
	n.types = dynamicpb.NewTypes(n.files)
	return n, nil
}

func (n *names) has(name protoreflect.FullName) bool {
	_, err := n.files.FindDescriptorByName(name)
	return err == nil || n.packages[name]
}

// keywords mean something else at the start of a type's name.
var keywords = strings.Fields(`bool bytes double enum export extend extensions fixed32 fixed64 float group int32 int64 local map message oneof option
	optional repeated required reserved rpc sfixed32 sfixed64 sint32 sint64 stream string uint32 uint64`)

// relative names a declaration from inside a scope. It leaves out base, which encloses both, unless something nearer would hide the
// name; then it gives the full name with its leading dot.
func (n *names) relative(name, scope, base protoreflect.FullName) string {
	short := string(name)
	if base != "" {
		short = short[len(base)+1:]
	}
	first, _, _ := strings.Cut(short, ".")
	hidden := slices.Contains(keywords, first)
	for ; !hidden && len(scope) > len(base); scope = scope.Parent() {
		hidden = n.has(scope.Append(protoreflect.Name(first)))
	}
	if hidden {
		return "." + string(name)
	}
	return short
}

// typeName is the short way to name a message or an enum from inside a scope.
func (n *names) typeName(target protoreflect.Descriptor, scope protoreflect.Descriptor) string {
	base := target.ParentFile().Package()
	switch {
	case target.Parent().FullName() == scope.FullName():
		base = scope.FullName()
	case base != scope.ParentFile().Package():
		base = ""
	}
	return n.relative(target.FullName(), scope.FullName(), base)
}
