// Package jsonschema is the registry's JSON Schema format, drafts 4 to 2020-12.
//
// The library resolves references and checks a schema against its metaschema. Its validator cannot be given a budget and
// allocates for every value, so what it compiles is turned into a graph of nodes, which Check walks over a flat list of
// tokens and CanRead compares. Both count their steps and give up past a limit. A node never changes once Parse has returned.
// Nothing here opens a file or a socket, or starts a goroutine.
package jsonschema

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
	"unicode/utf8"

	"shadowlog/internal/schema"
)

const byteOrderMark = "\ufeff"

type parsed struct {
	text  string
	title string
	root  *node
	nodes int
	size  int
}

// Parse compiles a schema, which is of draft 7 unless it says otherwise.
func Parse(source schema.Source) (schema.Schema, error) {
	l := newLoader(&source)
	compiled, err := l.compile(rootURL)
	if err != nil {
		return nil, err
	}
	root, nodes, size, err := buildGraph(l, compiled)
	if err != nil {
		return nil, err
	}
	text, err := appendCompact(nil, []byte(strings.TrimPrefix(source.Text, byteOrderMark)))
	if err != nil {
		return nil, err
	}
	return &parsed{text: string(text), title: l.title, root: root, nodes: nodes, size: size}, nil
}

func (p *parsed) Text() string { return p.text }

func (p *parsed) Size() int { return p.size }

func (p *parsed) Name([]byte) string { return p.title }

// ToJSON asks only that the payload be JSON: a record that breaks its schema is still worth showing.
func (p *parsed) ToJSON(dst, payload []byte) ([]byte, error) {
	c := newChecker()
	defer c.release()
	if err := c.scan(payload); err != nil {
		return dst, err
	}
	return appendCompact(dst, payload)
}

func (p *parsed) FromJSON(dst, text []byte) ([]byte, error) {
	if err := p.Check(text); err != nil {
		return dst, err
	}
	return appendCompact(dst, text)
}

func appendCompact(dst, text []byte) ([]byte, error) {
	out := bytes.NewBuffer(dst)
	err := json.Compact(out, text)
	return out.Bytes(), err
}

// clip shortens text that goes into a message.
func clip(text string) string {
	end := 300
	if len(text) <= end {
		return text
	}
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + "..."
}

func quote(text string) string { return strconv.Quote(clip(text)) }

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")
