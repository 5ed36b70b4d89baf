package jsonschema

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"

	library "github.com/santhosh-tekuri/jsonschema/v6"
)

// maxPatternSize bounds, roughly, the instructions in all of a schema's patterns.
const maxPatternSize = 200_000

// maxOnePass bounds the bytes in the tables of a pattern's one-pass form, in which each instruction may copy every class.
const maxOnePass = 32 << 10

var (
	errPatternsTooLarge = errors.New("the schema's patterns are too large")
	escapes             = regexp.MustCompile(`\\(u[0-9a-fA-F]{4}|.)`)
	ignoresCase         = regexp.MustCompile(`\(\?[a-zA-Z]*i`)
)

// pattern is a regular expression of RE2, which takes time in proportion to the text.
type pattern struct {
	*regexp.Regexp
	source string
	width  int    // No more instructions than this run for each byte of text.
	prefix string // Every text that matches starts with this.
}

func (p *pattern) String() string { return p.source }

// compilePattern is the library's engine, which it calls more than once for a pattern.
func (l *loader) compilePattern(source string) (library.Regexp, error) {
	if p := l.patterns[source]; p != nil {
		return p, nil
	}
	// Parsing alone is slow for Unicode classes, and for ranges when case is ignored.
	l.patternSize += len(source) + 100*(strings.Count(source, `\p`)+strings.Count(source, `\P`))
	if ignoresCase.MatchString(source) {
		l.patternSize += 1000 * strings.Count(source, "-")
	}
	if l.patternSize > maxPatternSize {
		return nil, errPatternsTooLarge
	}
	expression := escapes.ReplaceAllStringFunc(source, func(escape string) string {
		if len(escape) == 6 {
			return `\x{` + escape[2:] + `}`
		}
		return escape
	})
	tree, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return nil, fmt.Errorf("patterns have RE2's syntax, without lookaround or backreferences: %w", err)
	}
	if l.patternSize += programSize(tree, true); l.patternSize > maxPatternSize {
		return nil, errPatternsTooLarge
	}
	p := &pattern{source: source, width: programSize(tree, false)}
	// The width leaves out the instructions that close a group or make a part optional.
	tables := 2 * p.width * (64 + 6*classRunes(tree))
	if tables > maxOnePass {
		expression, tables = "()"+expression, 0 // Only a program that starts with ^ gets that form.
	}
	l.patternBytes += 1000 + 120*p.width + 8*classRunes(tree) + tables
	if p.Regexp, err = regexp.Compile(expression); err != nil {
		return nil, err
	}
	if tree.Op == syntax.OpConcat && tree.Sub[0].Op == syntax.OpBeginText {
		p.noteAnchored(tree.Sub[1:])
	}
	l.patterns[source] = p
	return p, nil
}

// noteAnchored takes the parts that follow a ^. Up to the first of them that varies in length, a match is at one place at a time.
func (p *pattern) noteAnchored(parts []*syntax.Regexp) {
	if parts[0].Op == syntax.OpLiteral && parts[0].Flags&syntax.FoldCase == 0 {
		p.prefix = string(parts[0].Rune)
	}
	for _, part := range parts {
		repeated := part.Op == syntax.OpRepeat
		if !isRun(part) && (!repeated || !isRun(part.Sub[0])) {
			return
		}
		p.width -= programSize(part, false) - 1
		if repeated && part.Min != part.Max {
			return
		}
	}
}

func isRun(tree *syntax.Regexp) bool {
	return tree.Op == syntax.OpLiteral || tree.Op == syntax.OpCharClass || tree.Op == syntax.OpAnyChar || tree.Op == syntax.OpAnyCharNotNL
}

// programSize estimates instructions. The ranges of a class take memory, but hardly any time.
func programSize(tree *syntax.Regexp, ranges bool) int {
	size := 1
	if tree.Op == syntax.OpLiteral {
		size = len(tree.Rune)
	} else if ranges {
		size += len(tree.Rune) / 32
	}
	for _, sub := range tree.Sub {
		size += programSize(sub, ranges)
	}
	if tree.Op == syntax.OpRepeat {
		size *= max(tree.Min, tree.Max, 1)
	}
	return size
}

func classRunes(tree *syntax.Regexp) int {
	runes := len(tree.Rune)
	for _, sub := range tree.Sub {
		runes += classRunes(sub)
	}
	return runes
}

// excludes is true only if no text matches both.
func (p *pattern) excludes(other *pattern) bool {
	return !strings.HasPrefix(p.prefix, other.prefix) && !strings.HasPrefix(other.prefix, p.prefix)
}
