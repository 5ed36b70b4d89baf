package protobuf

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bufbuild/protocompile/linker"
	"github.com/bufbuild/protocompile/options"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"shadowlog/internal/schema"
)

// loader compiles each imported file once.
type loader struct {
	rootPath string
	sources  map[string]*schema.Source
	imported map[string]*imported // Nil while the file is being compiled.
	files    *protoregistry.Files
	depth    int
	total    int
	lookups  int64
	costs    map[string]cost // By path. The root is compiled twice, and counts once.
}

type imported struct {
	desc   protoreflect.FileDescriptor
	linked linker.File
	routes int // To the files that importing this one makes visible.
}

// newLoader gives each path to its nearest reference, since Protobuf has one file for a path.
func newLoader(root *schema.Source) (*loader, error) {
	l := &loader{rootPath: "default", sources: map[string]*schema.Source{}, imported: map[string]*imported{}, files: &protoregistry.Files{}}
	l.costs = map[string]cost{}
	seen := map[*schema.Source]bool{}
	for queue := []*schema.Source{root}; len(queue) > 0; queue = queue[1:] {
		for _, ref := range queue[0].References {
			if ref.Source == nil {
				return nil, fmt.Errorf("reference %q has no schema", ref.Name)
			}
			if l.sources[ref.Name] == nil {
				l.sources[ref.Name] = ref.Source
			}
			if !seen[ref.Source] {
				seen[ref.Source] = true
				queue = append(queue, ref.Source)
			}
		}
	}
	for l.sources[l.rootPath] != nil {
		l.rootPath += "_"
	}
	return l, nil
}

func (l *loader) load(path string) (*imported, error) {
	if file, ok := l.imported[path]; ok {
		if file == nil {
			return nil, errors.New("the file imports itself")
		}
		return file, nil
	}
	if l.depth++; l.depth > schema.MaxDepth {
		return nil, fmt.Errorf("imports nest deeper than %d", schema.MaxDepth)
	}
	defer func() { l.depth-- }()
	l.imported[path] = nil
	desc, err := l.find(path)
	if err != nil {
		return nil, err
	}
	file := &imported{desc: desc, routes: 1}
	var deps linker.Files
	for _, imp := range all(desc.Imports()) {
		dep, err := l.load(imp.Path())
		if err != nil {
			return nil, err
		}
		if deps = append(deps, dep.linked); imp.IsPublic {
			file.routes += dep.routes
		}
	}
	if file.linked, err = linker.NewFile(desc, deps); err != nil {
		return nil, err
	}
	l.imported[path] = file
	return file, l.files.RegisterFile(desc)
}

// find lets no reference replace a well-known file, since the other built-in files are linked to those.
func (l *loader) find(path string) (protoreflect.FileDescriptor, error) {
	if file := wellKnown(path); file != nil {
		return file, nil
	}
	if source := l.sources[path]; source != nil {
		if l.total += len(source.Text); l.total > maxTotalText {
			return nil, fmt.Errorf("the references are longer than %d bytes", maxTotalText)
		}
		return l.compile(path, source.Text)
	}
	if file := googleType(path); file != nil {
		return file, nil
	}
	if text, err := confluentFiles.ReadFile(path); err == nil {
		return l.compile(path, string(text))
	}
	return nil, errors.New("it is not among the schema's references, and is not built in")
}

func (l *loader) imports(paths []string) (deps linker.Files, routes int, _ error) {
	for _, path := range paths {
		dep, err := l.load(path)
		if err != nil {
			return nil, 0, fmt.Errorf("import %.200q: %w", path, err)
		}
		if routes += dep.routes; routes > maxImports {
			return nil, 0, fmt.Errorf("a file has more than %d imports, counting each route through public ones", maxImports)
		}
		deps = append(deps, dep.linked)
	}
	return deps, routes, nil
}

func (l *loader) compile(path, text string) (protoreflect.FileDescriptor, error) {
	if len(text) > schema.MaxText {
		return nil, errTooLong
	}
	text = strings.TrimPrefix(text, "\ufeff")
	trimmed := strings.TrimSpace(text)
	if trimmed == "" {
		return nil, errors.New("the schema is empty")
	}
	// Any statement has a semicolon or a brace, which base64 lacks.
	raw, err := base64.StdEncoding.DecodeString(trimmed)
	if err != nil {
		if raw, err = l.compileText(path, text); err != nil {
			var positioned reporter.ErrorWithPos
			if errors.As(err, &positioned) && positioned.GetPosition().Line > 0 {
				pos := positioned.GetPosition()
				err = fmt.Errorf("line %d, column %d: %w", pos.Line, pos.Col, positioned.Unwrap())
			}
			return nil, err
		}
	}
	file := &descriptorpb.FileDescriptorProto{}
	// With no resolver, extensions that happen to be linked into this program would be known.
	if err := (proto.UnmarshalOptions{Resolver: &protoregistry.Types{}, RecursionLimit: schema.MaxDepth}).Unmarshal(raw, file); err != nil {
		return nil, fmt.Errorf("it is neither .proto text nor a FileDescriptorProto in base64: %w", err)
	}
	file.Name, file.SourceCodeInfo = &path, nil
	if _, err := l.admit(path, text, file); err != nil {
		return nil, err
	}
	if _, _, err := l.imports(file.Dependency); err != nil {
		return nil, err
	}
	return protodesc.NewFile(file, l.files)
}

// compileText gives an encoded FileDescriptorProto, so that both forms go on alike.
func (l *loader) compileText(path, text string) ([]byte, error) {
	marks, err := checkText(text)
	if err == nil {
		err = l.charge(path, cost{marks: marks})
	}
	if err != nil {
		return nil, err
	}
	handler := reporter.NewHandler(nil)
	tree, err := parser.Parse(path, strings.NewReader(text), handler)
	if err != nil {
		return nil, err
	}
	// Validation spells out every full name, so it waits until their lengths are known.
	result, err := parser.ResultFromAST(tree, false, handler)
	if err != nil {
		return nil, err
	}
	file := result.FileDescriptorProto()
	declarations, err := l.admit(path, text, file)
	if err != nil {
		return nil, err
	}
	if adoptMapEntries(file.MessageType) {
		result = parser.ResultWithoutAST(file)
	} else if result, err = parser.ResultFromAST(tree, true, handler); err != nil {
		return nil, err
	}
	deps, routes, err := l.imports(file.Dependency)
	if err != nil {
		return nil, err
	}
	if l.lookups += lookupCost(file, text, declarations, routes); l.lookups > maxLookups {
		return nil, errors.New("there are too many declarations for so many imports")
	}
	symbols := &linker.Symbols{}
	linked, err := linker.Link(result, deps, symbols, handler)
	if err != nil {
		return nil, err
	}
	if _, err := options.InterpretOptions(linked, handler); err != nil {
		return nil, err
	}
	if err := linked.ValidateOptions(handler, symbols); err != nil {
		return nil, err
	}
	return proto.MarshalOptions{Deterministic: true}.Marshal(linked.FileDescriptorProto())
}

// adoptMapEntries accepts "option map_entry = true", which protoc forbids but Confluent's Java client writes for a map.
func adoptMapEntries(messages []*descriptorpb.DescriptorProto) (found bool) {
	for _, m := range messages {
		i := slices.IndexFunc(m.GetOptions().GetUninterpretedOption(), func(o *descriptorpb.UninterpretedOption) bool {
			return len(o.Name) == 1 && !o.Name[0].GetIsExtension() && o.Name[0].GetNamePart() == "map_entry" && o.GetIdentifierValue() == "true"
		})
		if i >= 0 {
			m.Options.UninterpretedOption = slices.Delete(m.Options.UninterpretedOption, i, i+1)
			m.Options.MapEntry, found = proto.Bool(true), true
		}
		found = adoptMapEntries(m.NestedType) || found
	}
	return found
}
