package jsonschema

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	library "github.com/santhosh-tekuri/jsonschema/v6"

	"shadowlog/internal/schema"
)

const seed = 20261229

// generator draws schemas and documents from so few names and numbers that they often meet.
type generator struct{ *rand.Rand }

type object = map[string]any

func pick[T any](g generator, from ...T) T { return from[g.IntN(len(from))] }

func (g generator) name() string { return pick(g, "a", "b", "ab", "c") }

func (g generator) number() json.Number {
	return pick[json.Number](g, "-1", "-0.5", "0", "0.5", "1", "1.0", "1.5", "2", "3", "4", "6", "1e1")
}

func (g generator) value(depth int) any {
	switch g.IntN(3 + 3*min(depth, 1)) {
	case 0:
		return pick[any](g, nil, true, false)
	case 1:
		return g.number()
	case 2:
		return pick(g, "", "a", "b", "ab", "éé", "abc", "2020-01-02")
	case 3:
		return g.several(0, func() any { return g.value(depth - 1) })
	}
	return g.keyed(g.name, func() any { return g.value(depth - 1) })
}

func (g generator) several(least int, draw func() any) []any {
	list := make([]any, least+g.IntN(3))
	for i := range list {
		list[i] = draw()
	}
	return list
}

func (g generator) keyed(key func() string, draw func() any) object {
	o := object{}
	for range g.IntN(4) {
		o[key()] = draw()
	}
	return o
}

func (g generator) schema(depth int) any {
	if g.IntN(10) == 0 {
		return g.IntN(2) == 0
	}
	s := object{}
	for range 1 + g.IntN(3) {
		g.addKeyword(s, depth)
	}
	return s
}

func (g generator) addKeyword(s object, depth int) {
	sub := func() any { return g.schema(depth - 1) }
	expression := func() string { return pick(g, "^a", "^b", "b$", "^ab?$") }
	switch g.IntN(8 + 12*min(depth, 1)) {
	case 0, 1:
		s["type"] = pick[any](g, "integer", "number", "string", "array", "object", "boolean", []any{"null", "object"}, []any{"integer", "string"})
	case 2:
		s[pick(g, "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")] = g.number()
	case 3:
		s[pick(g, "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties", "minContains", "maxContains")] = g.IntN(3)
	case 4:
		maps.Copy(s, pick(g, object{"multipleOf": pick(g, 0.5, 1, 2, 3)}, object{"pattern": expression()}, object{"uniqueItems": true}, object{"format": "date"}))
	case 5:
		maps.Copy(s, pick(g, object{"const": g.value(1)}, object{"enum": []any{g.value(0), []any{g.value(0)}}}, object{"default": 1}))
	case 6:
		s["required"] = []any{g.name()}
	case 7:
		s[pick(g, "items", "additionalProperties")] = pick[any](g, false, object{"$ref": "#"})
	case 8, 9, 10:
		s["properties"] = g.keyed(g.name, sub)
	case 11:
		s["patternProperties"] = g.keyed(expression, sub)
	case 12, 13:
		s[pick(g, "additionalProperties", "items", "additionalItems", "contains", "propertyNames", "unevaluatedProperties", "unevaluatedItems")] = sub()
	case 14:
		s[pick(g, "items", "prefixItems")] = g.several(1, sub)
	case 15, 16:
		s[pick(g, "allOf", "anyOf", "oneOf")] = g.several(1, sub)
	case 17:
		s["not"] = sub()
	case 18:
		s["if"], s[pick(g, "then", "else")] = sub(), sub()
	default:
		maps.Copy(s, pick(g, object{"dependencies": object{g.name(): []any{g.name()}}}, object{pick(g, "dependencies", "dependentSchemas"): g.keyed(g.name, sub)}))
	}
}

// mutate makes one change somewhere in a copy. The result need not be a schema.
func (g generator) mutate(v any) any {
	switch v := v.(type) {
	case object:
		v = maps.Clone(v)
		if len(v) == 0 || g.IntN(4) == 0 {
			g.addKeyword(v, 1)
		} else if key := pick(g, slices.Sorted(maps.Keys(v))...); g.IntN(4) == 0 {
			delete(v, key)
		} else {
			v[key] = g.mutate(v[key])
		}
		return v
	case []any:
		if len(v) == 0 || g.IntN(3) == 0 {
			return append(slices.Clone(v), g.schema(1))
		}
		v, i := slices.Clone(v), g.IntN(len(v))
		v[i] = g.mutate(v[i])
		return v
	case json.Number, int:
		return g.number()
	case string:
		return pick(g, "number", "integer", "a", "b")
	}
	return g.schema(0)
}

func (g generator) root() object {
	s := object{"$schema": pick(g, library.Draft7, library.Draft2019, library.Draft2020).String()}
	for range 1 + g.IntN(3) {
		g.addKeyword(s, 2)
	}
	return s
}

func (g generator) documents(t *testing.T) (texts [][]byte) {
	for range 300 {
		texts = append(texts, marshal(t, g.value(g.IntN(4))))
	}
	return texts
}

func marshal(t *testing.T, v any) []byte {
	text, err := json.Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestCheckAgreesWithTheLibrarysValidator(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(seed, 1))}
	documents, verdicts := g.documents(t), map[bool]int{}
	for range 1000 {
		source := schema.Source{Text: string(marshal(t, g.root()))}
		ours, err := Parse(source)
		if err != nil {
			continue
		}
		theirs, err := newLoader(&source).compile(rootURL)
		if err != nil {
			t.Fatal(err)
		}
		for range 60 {
			text := pick(g, documents...)
			value, err := library.UnmarshalJSON(strings.NewReader(string(text)))
			if err != nil {
				t.Fatal(err)
			}
			got, want := ours.Check(text), theirs.Validate(value)
			if (got == nil) != (want == nil) {
				t.Fatalf("seed %d: %s under %s: got %v, want %v", seed, text, source.Text, got, want)
			}
			verdicts[got == nil]++
		}
	}
	if verdicts[true] < 10_000 || verdicts[false] < 10_000 {
		t.Errorf("too few of a verdict: %v", verdicts)
	}
}

func TestACompatibleReaderAcceptsWhatTheWriterDoes(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(seed, 2))}
	documents, proven := g.documents(t), 0
	try := func(reader, writer *parsed) {
		if reader.CanRead(writer) != nil {
			return
		}
		if compare(reader.root, writer.root, true) != nil {
			if !strings.Contains(reader.text, `"default"`) && !strings.Contains(reader.text, `"oneOf"`) {
				t.Fatalf("seed %d: no exception applies to the reader %s of %s", seed, reader.text, writer.text)
			}
			return
		}
		proven++
		for _, text := range documents {
			if writer.Check(text) == nil && reader.Check(text) != nil {
				t.Fatalf("seed %d: %s is valid under the writer %s but not the reader %s", seed, text, writer.text, reader.text)
			}
		}
	}
	var previous *parsed
	for range 1500 {
		var family []*parsed
		root := g.root()
		for _, v := range []any{root, g.mutate(root), g.mutate(g.mutate(root))} {
			if s, err := Parse(schema.Source{Text: string(marshal(t, v))}); err == nil {
				family = append(family, s.(*parsed))
			}
		}
		for _, a := range family {
			for _, b := range append(family, previous) {
				if b != nil && a.text != b.text {
					try(a, b)
				}
			}
			previous = a
		}
	}
	if proven < 1000 {
		t.Errorf("only %d pairs were compatible", proven)
	}
}
