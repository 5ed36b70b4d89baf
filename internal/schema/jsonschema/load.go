package jsonschema

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	library "github.com/santhosh-tekuri/jsonschema/v6"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"shadowlog/internal/schema"
)

// The library makes a file's URL of any name without a scheme, so every text is given an address under this one.
const (
	baseURL = "registry://schemas/"
	rootURL = baseURL + "~this"
)

// The library's work grows faster than a schema does. These limits hold for a schema and its references together.
const (
	maxValues     = 100_000
	maxNestedIDs  = 1000
	maxSubschemas = 10_000  // Objects and booleans.
	maxPathBytes  = 2 << 20 // The lengths of their paths, added up.
	maxLevels     = 500_000 // The depths of all values, added up. A subschema's counts four times.
	// The library copies its tables for each target of a $ref that is not where the draft keeps schemas.
	maxStraysTimesSubschemas = 4 << 20
	maxLoaded                = 4 * schema.MaxText
	maxAddress               = 2048 // Bytes in an $id or a reference's name.
	maxReferences            = 10_000
)

// loader is the library's only way to a text. It knows nothing but a Source.
type loader struct {
	compiler *library.Compiler
	root     *schema.Source
	title    string
	declared map[string]*schema.Source // By address, the references of each text that was loaded.
	indirect map[string]*schema.Source // All references, as the root would name them, and by their own $id.
	anchors  map[string][]string       // The dynamic anchors that each text may have.
	patterns map[string]*pattern
	strays   map[stray]bool

	values, nestedIDs, subschemas, pathBytes, levels, loaded, references, patternSize, patternBytes int
}

// stray is a $ref that may lead outside the definitions, with what it is relative to.
type stray struct {
	address  string
	embedded int32
	ref      string
}

func newLoader(root *schema.Source) *loader {
	l := &loader{
		compiler: library.NewCompiler(), root: root, declared: map[string]*schema.Source{rootURL: root},
		indirect: map[string]*schema.Source{}, anchors: map[string][]string{}, patterns: map[string]*pattern{}, strays: map[stray]bool{},
	}
	l.compiler.DefaultDraft(library.Draft7)
	l.compiler.UseLoader(l)
	l.compiler.UseRegexpEngine(l.compilePattern)
	return l
}

func (l *loader) compile(address string) (*library.Schema, error) {
	compiled, err := l.compiler.Compile(address)
	if l.patternSize > maxPatternSize {
		return nil, errPatternsTooLarge
	}
	if err != nil {
		return nil, errors.New(shorten(explain(err)))
	}
	return compiled, nil
}

// shorten takes the made-up addresses out of a message.
func shorten(text string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text, rootURL, ""), baseURL, "")
}

func explain(err error) string {
	var load *library.LoadURLError
	var invalid *library.SchemaValidationError
	var cause *library.ValidationError
	switch {
	case errors.As(err, &load) && load.URL == rootURL:
		return load.Err.Error()
	case errors.As(err, &load):
		return fmt.Sprintf("reference %s: %v", quote(load.URL), load.Err)
	case errors.As(err, &invalid) && errors.As(invalid.Err, &cause):
		cause = deepest(cause)
		place := invalid.URL
		for _, step := range cause.InstanceLocation {
			place += "/" + pointerEscaper.Replace(step)
		}
		return fmt.Sprintf("not a valid schema at %s: %s", quote(place), clip(cause.ErrorKind.LocalizedString(message.NewPrinter(language.English))))
	}
	return clip(err.Error())
}

// deepest picks the most specific cause, and the same one each time.
func deepest(err *library.ValidationError) *library.ValidationError {
	best := err
	for i, cause := range err.Causes {
		cause = deepest(cause)
		a, b := cause.InstanceLocation, best.InstanceLocation
		if i == 0 || cmp.Or(len(b)-len(a), slices.Compare(a, b)) < 0 {
			best = cause
		}
	}
	return best
}

// Load implements library.URLLoader.
func (l *loader) Load(address string) (any, error) {
	source := cmp.Or(l.declared[address], l.indirect[address])
	// The library takes whatever is on this site for a metaschema, and does not check it.
	if source == nil || strings.Contains(address, "://json-schema.org/") {
		return nil, errors.New("it is neither among the schema's references nor a known draft, and nothing is ever fetched")
	}
	if l.loaded += len(source.Text); len(source.Text) > schema.MaxText || l.loaded > maxLoaded {
		return nil, fmt.Errorf("a schema may have %d bytes, and %d with its references", schema.MaxText, maxLoaded)
	}
	text := strings.TrimPrefix(source.Text, byteOrderMark)
	var d document
	if err := d.scan([]byte(text)); err != nil {
		return nil, fmt.Errorf("line %d: %w", strings.Count(text[:min(d.at, len(text))], "\n")+1, err)
	}
	if l.values += len(d.tokens); l.values > maxValues {
		return nil, fmt.Errorf("the schema and its references have more than %d keys and values", maxValues)
	}
	if err := l.measure(&d, address, place{path: len(address), hasDefs: strings.Contains(d.stringMember(0, "$schema"), "json-schema.org/draft/20")}); err != nil {
		return nil, err
	}
	bases := []string{address, resolve(address, d.id(0))}
	if err := l.declare(source, bases); err != nil {
		return nil, err
	}
	if address == rootURL {
		l.title = d.stringMember(0, "title")
		if err := l.declareIndirect(bases); err != nil {
			return nil, err
		}
	}
	return library.UnmarshalJSON(strings.NewReader(text))
}

// resolve gives an address without its fragment, or nothing if the name is not a URL.
func resolve(base, name string) string {
	name, _, _ = strings.Cut(name, "#")
	from, err := url.Parse(base)
	if err != nil {
		return ""
	}
	to, err := url.Parse(name)
	if err != nil {
		return ""
	}
	return from.ResolveReference(to).String()
}

func (l *loader) declare(source *schema.Source, bases []string) error {
	for _, reference := range source.References {
		if err := l.countReference(reference); err != nil {
			return err
		}
		for _, base := range bases {
			address := resolve(base, reference.Name)
			switch known := l.declared[address]; {
			case known == nil:
				l.declared[address] = reference.Source
			case address != "" && known.Text != reference.Source.Text:
				return fmt.Errorf("the name %s stands for two different schemas", quote(reference.Name))
			}
		}
	}
	return nil
}

func (l *loader) countReference(reference schema.Reference) error {
	if l.references++; l.references > maxReferences || len(reference.Name) > maxAddress {
		return fmt.Errorf("a schema may have %d references in all, with names of up to %d bytes", maxReferences, maxAddress)
	}
	return nil
}

// declareIndirect goes breadth first, so that the nearest of two references with one name wins.
func (l *loader) declareIndirect(bases []string) error {
	var d document
	seen := map[*schema.Source]bool{}
	scanned := 0
	for queue := []*schema.Source{l.root}; len(queue) > 0; queue = queue[1:] {
		for _, reference := range queue[0].References {
			if err := l.countReference(reference); err != nil {
				return err
			}
			names := []string{reference.Name}
			if source := reference.Source; !seen[source] {
				seen[source] = true
				queue = append(queue, source)
				if scanned += len(source.Text); scanned <= maxLoaded && d.scan([]byte(strings.TrimPrefix(source.Text, byteOrderMark))) == nil {
					names = append(names, d.id(0))
				}
			}
			for _, name := range names {
				for _, base := range bases {
					address := resolve(base, name)
					l.indirect[address] = cmp.Or(l.indirect[address], reference.Source)
				}
			}
		}
	}
	return nil
}

// member finds the value of a key, and is zero if there is none.
func (d *document) member(object int32, name string) int32 {
	if d.tokens[object].kind == kindObject {
		for key := object + 1; key < d.tokens[object].next; key = d.tokens[key+1].next {
			if string(d.text(key)) == name {
				return key + 1
			}
		}
	}
	return 0
}

func (d *document) stringMember(object int32, name string) string {
	if value := d.member(object, name); value != 0 && d.tokens[value].kind == kindString {
		return string(d.text(value))
	}
	return ""
}

func (d *document) id(object int32) string {
	return cmp.Or(d.stringMember(object, "$id"), d.stringMember(object, "id"))
}

// place is where measure is in a text.
type place struct {
	token       int32
	depth, path int
	embedded    int32 // The nearest object with an $id that is not the text's own.
	hasDefs     bool  // The text's draft knows $defs.
}

// measure holds a text to the limits before the library sees it.
func (l *loader) measure(d *document, address string, at place) error {
	t := d.tokens[at.token]
	if l.levels += at.depth; t.kind&(kindObject|kindBoolean) != 0 {
		l.subschemas++
		l.levels += 3 * at.depth
		l.pathBytes += at.path
	}
	if l.subschemas > maxSubschemas {
		return fmt.Errorf("the schema and its references have more than %d objects and booleans", maxSubschemas)
	}
	if l.levels > maxLevels || l.pathBytes > maxPathBytes {
		return errors.New("the schema has too many values under long or deep paths")
	}
	if len(l.strays)*l.subschemas > maxStraysTimesSubschemas {
		return errors.New(`for its size, the schema has too many $refs to places outside "definitions", or "$defs" from draft 2019-09 on`)
	}
	if t.kind == kindObject {
		if err := l.noteKeywords(d, address, &at); err != nil {
			return err
		}
	}
	for child := at.token + 1; child < t.next; child = d.tokens[child].next {
		step := 4
		if t.kind == kindObject {
			step = 1 + len(d.text(child))
			child++
		}
		if err := l.measure(d, address, place{child, at.depth + 1, at.path + step, at.embedded, at.hasDefs}); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) noteKeywords(d *document, address string, at *place) error {
	length := max(len(d.stringMember(at.token, "$id")), len(d.stringMember(at.token, "id")))
	if length > maxAddress {
		return fmt.Errorf("an $id is longer than %d bytes", maxAddress)
	}
	if at.path += length; length > 0 && at.depth > 0 {
		at.embedded, at.hasDefs = at.token, false
		if l.nestedIDs++; l.nestedIDs > maxNestedIDs {
			return fmt.Errorf("the schema has more than %d nested $ids", maxNestedIDs)
		}
	}
	anchor := d.stringMember(at.token, "$dynamicAnchor")
	if at.embedded != 0 && (anchor != "" || d.member(at.token, "$recursiveAnchor") != 0) {
		return errors.New("$dynamicAnchor and $recursiveAnchor are not supported below a nested $id: make that schema a reference")
	}
	if anchor != "" {
		l.anchors[address] = append(l.anchors[address], anchor)
	}
	for _, keyword := range []string{"$ref", "$dynamicRef", "$recursiveRef"} {
		ref := d.stringMember(at.token, keyword)
		usual := strings.HasPrefix(ref, "#/definitions/") || at.hasDefs && strings.HasPrefix(ref, "#/$defs/")
		if strings.Contains(ref, "#%") || strings.Contains(ref, "#/") && (!usual || strings.Count(ref, "/")+strings.Count(strings.ToUpper(ref), "%2F") > 2) {
			l.strays[stray{address, at.embedded, ref}] = true
		}
	}
	return nil
}
