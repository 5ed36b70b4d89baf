// Package avro is the registry's Avro format: it parses schemas, judges their evolution, and checks and converts payloads.
//
// A schema is compiled to a graph of nodes that never changes afterwards. Names live in one call of Parse. Named types can
// form cycles and can expand exponentially, so every walk has a limit on its depth and on its steps. There are no goroutines.
//
// The parser is our own because a registry must give a schema back as it was meant, and judge it strictly: hamba/avro inlines
// references, reads defaults as float64, and accepts a fixed's default of any length.
package avro

import (
	"errors"
	"fmt"
	"strings"

	"shadowlog/internal/schema"
)

// maxTotalText is the most bytes in a schema and all that it refers to.
const maxTotalText = 16 * schema.MaxText

type kind uint8

const (
	kindNull kind = iota
	kindBoolean
	kindInt
	kindLong
	kindFloat
	kindDouble
	kindBytes
	kindString
	kindRecord
	kindEnum
	kindFixed
	kindArray
	kindMap
	kindUnion
)

var kindNames = [...]string{"null", "boolean", "int", "long", "float", "double", "bytes", "string", "record", "enum", "fixed", "array", "map", "union"}

func (k kind) named() bool { return k == kindRecord || k == kindEnum || k == kindFixed }

// node is one type.
type node struct {
	kind       kind
	name       string // The full name of a named type, or else the kind's. It is how JSON names a union's branch.
	aliases    []string
	fields     []field
	branches   []*node
	symbols    []string
	index      map[string]int // Of fields, branches or symbols, by name.
	item       *node          // Of an array or a map.
	size       int            // Of a fixed.
	hasDefault bool           // Of an enum.
	decimal    decimal
}

// decimal is zero unless the type is a valid decimal.
type decimal struct{ precision, scale int }

type field struct {
	name       string
	typ        *node
	aliases    []string
	hasDefault bool
	written    *value // The default as the schema has it, until it is encoded.
	encoded    []byte
}

func (n *node) String() string {
	if n.kind.named() {
		return kindNames[n.kind] + " " + clip(n.name)
	}
	return n.name
}

type parsed struct {
	root             *node
	text, normalized string
	size             int
}

// Parse compiles an Avro schema. The named types of its references, and of theirs, are known to it.
func Parse(source schema.Source) (schema.Schema, error) {
	p := parser{names: map[string]*node{}, sources: map[*schema.Source]bool{}, texts: map[string]bool{}, room: maxDefaults}
	root, canonical, err := p.source(&source, 0)
	if err != nil {
		return nil, err
	}
	s := &parsed{root: root, text: string(canonical.append(nil, false)), normalized: string(canonical.append(nil, true))}
	if len(s.text) > schema.MaxText {
		return nil, errTooLong
	}
	if err := p.hold(maxDefaults - p.room); err != nil {
		return nil, err
	}
	s.size = p.size
	return s, nil
}

var errTooLong = fmt.Errorf("the schema is longer than %d bytes", schema.MaxText)

// source gives no node for a reference whose text it has met before.
func (p *parser) source(source *schema.Source, depth int) (*node, value, error) {
	if depth > schema.MaxDepth {
		return nil, value{}, fmt.Errorf("references nest deeper than %d", schema.MaxDepth)
	}
	if len(source.Text) > schema.MaxText {
		return nil, value{}, errTooLong
	}
	for _, ref := range source.References {
		if ref.Source == nil {
			return nil, value{}, fmt.Errorf("reference %q has no schema", clip(ref.Name))
		}
		if p.sources[ref.Source] {
			continue
		}
		p.sources[ref.Source] = true
		if _, _, err := p.source(ref.Source, depth+1); err != nil {
			return nil, value{}, fmt.Errorf("reference %q: %w", clip(ref.Name), err)
		}
	}
	if depth > 0 && p.texts[source.Text] {
		return nil, value{}, nil
	}
	p.texts[source.Text] = true
	if p.total += len(source.Text); p.total > maxTotalText {
		return nil, value{}, fmt.Errorf("the schema and its references are longer than %d bytes", maxTotalText)
	}
	// A record in a union in a field is four levels of JSON.
	v, err := readJSON([]byte(strings.TrimPrefix(source.Text, "\ufeff")), 4*schema.MaxDepth+4)
	if err == nil {
		err = p.hold(3*len(source.Text) + bytesPerValue*v.count())
	}
	if err != nil {
		return nil, value{}, err
	}
	root, canonical, err := p.parse(&v, "", 0)
	if err != nil {
		return nil, value{}, err
	}
	return root, canonical, p.encodeDefaults()
}

func (s *parsed) Text() string       { return s.text }
func (s *parsed) Normalized() string { return s.normalized }
func (s *parsed) Size() int          { return s.size }

func (s *parsed) Name(payload []byte) string {
	n := s.root
	if n.kind == kindUnion {
		c := cursor{data: payload}
		i, ok := c.long()
		if !ok || i < 0 || i >= int64(len(n.branches)) {
			return ""
		}
		n = n.branches[i]
	}
	if !n.kind.named() {
		return ""
	}
	return n.name
}

// pathError gathers its path on the way out of a walk, so that a walk that succeeds keeps none.
type pathError struct {
	reversed []string
	err      error
}

func at(step string, err error) error {
	var e *pathError
	if !errors.As(err, &e) {
		e = &pathError{err: err}
	}
	e.reversed = append(e.reversed, step)
	return e
}

func (e *pathError) Error() string { return "at " + joinPath(e.reversed) + ": " + e.err.Error() }
func (e *pathError) Unwrap() error { return e.err }

// joinPath leaves out the middle of a long path.
func joinPath(reversed []string) string {
	const ends = 8
	var b strings.Builder
	for i := len(reversed) - 1; i >= 0; i-- {
		step := clip(reversed[i])
		if i > ends && i < len(reversed)-ends {
			step, i = "…", ends
		}
		if b.Len() > 0 && !strings.HasPrefix(step, "[") {
			b.WriteByte('.')
		}
		b.WriteString(step)
	}
	return b.String()
}

// clip keeps a name from swelling a message.
func clip(name string) string {
	const most = 200
	if len(name) <= most {
		return name
	}
	return strings.ToValidUTF8(name[:most], "") + "…"
}
