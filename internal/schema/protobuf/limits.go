package protobuf

import (
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"

	"shadowlog/internal/schema"
)

// These are checked before the libraries see a file, since their work grows faster than its size.
const (
	maxTotalText = 16 * schema.MaxText
	// maxImports counts routes, since each lookup of a name follows every one.
	maxImports = 256
	// maxName is for a full name, which everything declared inside repeats.
	maxName = 512
	// maxDeclarations is for the messages, fields, enums, values, reservations and ranges of a schema and its references.
	maxDeclarations = 20000
	// maxMarks is for the punctuation and strings of a schema and its references. The compiler's tree has nodes for each.
	maxMarks = 100_000
	// A brace, or a dot after an option's name in parentheses, can make a whole message.
	messageMarks = 8
	// maxLookups is for a schema and its references: about a second of looking for names among imports.
	maxLookups = 200_000_000
	// maxNesting is protoc's limit for messages.
	maxNesting = 31
)

var errTooLong = fmt.Errorf("the schema is longer than %d bytes", schema.MaxText)

// cost is what files count towards the limits of a schema.
type cost struct{ marks, declarations, size int }

func (l *loader) spent() (sum cost) {
	for _, c := range l.costs {
		sum = cost{sum.marks + c.marks, sum.declarations + c.declarations, sum.size + c.size}
	}
	return sum
}

// charge sets a file's cost.
func (l *loader) charge(path string, c cost) error {
	l.costs[path] = c
	switch sum := l.spent(); {
	case sum.marks > maxMarks:
		return errors.New("the schema and its references have too many statements and option values")
	case sum.declarations > maxDeclarations:
		return errManyDeclarations
	case sum.size > schema.MaxSize:
		return schema.ErrTooLarge
	}
	return nil
}

var errManyDeclarations = fmt.Errorf("the schema and its references have more than %d declarations", maxDeclarations)

// admit holds a file's declarations to the limits, and counts them.
func (l *loader) admit(path, text string, file *descriptorpb.FileDescriptorProto) (declarations int, _ error) {
	c := takeCensus(file)
	if c.err != nil {
		return 0, c.err
	}
	return c.declarations, l.charge(path, cost{l.costs[path].marks, c.declarations, 4<<10 + 5*len(text) + 1000*c.declarations + 3*c.nameBytes})
}

// checkText bounds brackets and dotted names, both of which the compiler follows by recursion.
func checkText(text string) (marks int, _ error) {
	depth, dots, dotMarks := 0, 0, 1
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"', '\'':
			i, marks = endOfString(text, i), marks+1
		case '/':
			i = endOfComment(text, i)
		case '{', '[', '<':
			depth, dots, marks = depth+1, 0, marks+messageMarks
		case '}', ']', '>':
			depth, dots = max(depth-1, 0), 0
		case ';', ',', '=', ':':
			dots, dotMarks, marks = 0, 1, marks+1
		case ')':
			dotMarks, marks = messageMarks, marks+1
		case '.':
			dots, marks = dots+1, marks+dotMarks
		}
		if depth > schema.MaxDepth || dots > schema.MaxDepth {
			return 0, fmt.Errorf("line %d: it nests deeper than %d", strings.Count(text[:i], "\n")+1, schema.MaxDepth)
		}
	}
	return marks, nil
}

func endOfString(text string, start int) int {
	i := start + 1
	for ; i < len(text) && text[i] != text[start] && text[i] != '\n'; i++ {
		if text[i] == '\\' {
			i++
		}
	}
	return i
}

func endOfComment(text string, start int) int {
	var end string
	switch {
	case strings.HasPrefix(text[start:], "//"):
		end = "\n"
	case strings.HasPrefix(text[start:], "/*"):
		end = "*/"
	default:
		return start
	}
	if i := strings.Index(text[start+2:], end); i >= 0 {
		return start + 1 + i + len(end)
	}
	return len(text)
}

// lookupCost estimates the linker's work. It looks for each type and custom option in each level of the package, in each import,
// and finds each import by a scan.
func lookupCost(file *descriptorpb.FileDescriptorProto, text string, declarations, routes int) int64 {
	lookups := declarations + strings.Count(text, "(") + strings.Count(text, "[")
	return int64(lookups) * int64(strings.Count(file.GetPackage(), ".")+2) * int64(routes*(routes+16)/2)
}

// census keeps the first limit that a file breaks.
type census struct {
	declarations int
	nameBytes    int
	rangeOptions int // Bytes. Each range of a statement gets its own copy of the options.
	err          error
}

func takeCensus(file *descriptorpb.FileDescriptorProto) (c census) {
	scope := c.declare(0, file.GetPackage())
	c.scope(scope, 0, file.MessageType, file.EnumType, file.Extension)
	for _, service := range file.Service {
		inner := c.declare(scope, service.GetName())
		for _, method := range service.Method {
			c.declare(inner, method.GetName())
		}
	}
	return c
}

// declare takes and gives the length of a full name.
func (c *census) declare(scope int, name string) int {
	c.declarations++
	c.nameBytes += scope + len(name)
	switch {
	case c.err != nil:
	case scope+len(name) > maxName:
		c.err = fmt.Errorf("the full name of %.50q is longer than %d bytes", name, maxName)
	case c.declarations > maxDeclarations:
		c.err = errManyDeclarations
	}
	return scope + len(name) + 1
}

func (c *census) fields(scope int, fields []*descriptorpb.FieldDescriptorProto) {
	for _, f := range fields {
		c.declare(scope, f.GetName())
		if c.err == nil && max(len(f.GetJsonName()), len(f.GetTypeName()), len(f.GetExtendee())) > maxName+1 {
			c.err = fmt.Errorf("the field %q uses a name longer than %d bytes", f.GetName(), maxName)
		}
	}
}

func (c *census) scope(
	scope, depth int, messages []*descriptorpb.DescriptorProto, enums []*descriptorpb.EnumDescriptorProto, extensions []*descriptorpb.FieldDescriptorProto,
) {
	c.fields(scope, extensions)
	for _, e := range enums {
		c.declare(scope, e.GetName())
		c.declarations += len(e.ReservedName) + len(e.ReservedRange)
		for _, v := range e.Value {
			c.declare(scope, v.GetName())
		}
	}
	for _, m := range messages {
		c.declarations += len(m.ReservedName) + len(m.ReservedRange) + len(m.ExtensionRange)
		inner := c.declare(scope, m.GetName())
		if c.err == nil && depth >= maxNesting {
			c.err = fmt.Errorf("messages nest deeper than %d", maxNesting)
		}
		for i := 0; i < len(m.ExtensionRange) && c.err == nil; i++ {
			if c.rangeOptions += proto.Size(m.ExtensionRange[i].GetOptions()); c.rangeOptions > schema.MaxText {
				c.err = fmt.Errorf("the options of extension ranges come to more than %d bytes", schema.MaxText)
			}
		}
		c.fields(inner, m.Field)
		for _, o := range m.OneofDecl {
			c.declare(inner, o.GetName())
		}
		c.scope(inner, depth+1, m.NestedType, m.EnumType, m.Extension)
	}
}
