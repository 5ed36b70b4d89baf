package jsonschema

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"shadowlog/internal/schema"
)

const (
	draft2019 = `'$schema':'https://json-schema.org/draft/2019-09/schema'`
	draft2020 = `'$schema':'https://json-schema.org/draft/2020-12/schema'`
)

// doubled lets the tests write JSON with single quotes.
func doubled(text string) string { return strings.ReplaceAll(text, "'", `"`) }

func reference(name, text string, references ...schema.Reference) schema.Reference {
	return schema.Reference{Name: name, Source: &schema.Source{Text: doubled(text), References: references}}
}

func mustParse(t testing.TB, text string, references ...schema.Reference) schema.Schema {
	t.Helper()
	s, err := Parse(*reference("", text, references...).Source)
	if err != nil {
		t.Fatalf("%s: %v", clip(text), err)
	}
	return s
}

func wantError(t *testing.T, subject string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want %q", clip(subject), err, want)
	}
}

func repeat(count int, each func(int) string) string {
	parts := make([]string, count)
	for i := range parts {
		parts[i] = each(i)
	}
	return strings.Join(parts, ",")
}

func TestBadAndHostileSchemasAreRefused(t *testing.T) {
	chain := func(count int, link string) string {
		return `{'$ref':'#/definitions/0','definitions':{` + repeat(count, func(i int) string {
			return fmt.Sprintf(`'%d':`, i) + strings.ReplaceAll(link, "NEXT", fmt.Sprintf(`{'$ref':'#/definitions/%d'}`, i+1))
		}) + fmt.Sprintf(`,'%d':{}}}`, count)
	}
	for _, c := range [][2]string{
		{``, "ends too soon"},
		{`{} {}`, "more follows"},
		{"{\n'title':'a',\n}", "line 3: bad JSON"},
		{`{'type':'string','type':'null'}`, "duplicate key"},
		{`[]`, "not a valid schema"},
		{`{'properties':{'a':{'type':'text'}}}`, `not a valid schema at "#/properties/a/type"`},
		{`{'$ref':'#/definitions/none'}`, `"#/definitions/none" not found`},
		{`{'$ref':'#/x','x':{'multipleOf':0}}`, "not a valid schema"},
		{`{'$schema':'http://json-schema.org/draft-03/schema#'}`, "nor a known draft"},
		{`{'pattern':'(?=a)'}`, "RE2"},
		{`{'multipleOf':0.1234567890123456789}`, "significant digits"},
		{`{'minimum':1e999999999}`, "exponent"},
		{`{'enum':[` + strings.Repeat("9", 5000) + `]}`, "length"},
		{strings.Repeat(`{'not':`, 100_000), "nests more than"},
		{`{'$ref':'#'}`, "loop"},
		{`{'properties':{'a':{'anyOf':[{'not':{'$ref':'#/properties/a'}}]}}}`, "loop"},
		{`{` + draft2020 + `,'$dynamicAnchor':'a','allOf':[{'$dynamicRef':'#a'}]}`, "loop"},
		{`{` + draft2020 + `,'items':{'$id':'inner','$dynamicAnchor':'a'}}`, "nested $id"},
		{chain(500, `NEXT`), "nest more than"},
		{chain(40, `{'allOf':[NEXT,NEXT]}`), "expands"},
		{chain(40, `{'anyOf':[NEXT,NEXT]}`), "expands"},
		{`{'allOf':[` + strings.Repeat(`{},`, 20_000) + `{}]}`, "objects and booleans"},
		{`{'allOf':[` + strings.Repeat(`1,`, 200_000) + `{}]}`, "keys and values"},
		{`{'allOf':[` + repeat(2000, func(i int) string { return fmt.Sprintf(`{'$id':'%d'}`, i) }) + `]}`, "nested $ids"},
		{`{'properties':{'` + strings.Repeat("k", 500_000) + `':{'allOf':[` + strings.Repeat(`{},`, 5000) + `{}]}}}`, "long or deep paths"},
		{`{'allOf':[` + repeat(1000, func(i int) string { return fmt.Sprintf(`{'pattern':'%d\\pL{1000}'}`, i) }) + `]}`, "patterns are too large"},
		{`{'pattern':'(?i)` + strings.Repeat(`[B-\\x{1E942}]`, 5000) + `'}`, "patterns are too large"},
		{`{'allOf':[` + repeat(4000, func(i int) string { return fmt.Sprintf(`{'$ref':'#/x/%d'}`, i) }) + `]}`, "too many $refs"},
		{`{'title':'` + strings.Repeat("k", schema.MaxText) + `'}`, "bytes"},
	} {
		_, err := Parse(schema.Source{Text: doubled(c[0])})
		wantError(t, c[0], err, c[1])
	}
}

func TestNoFileAndNoURLIsEverRead(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		_, _ = w.Write([]byte(`{}`))
	}))
	defer server.Close()
	dir := t.TempDir()
	t.Chdir(dir)
	file := filepath.Join(dir, "good.json")
	if err := os.WriteFile(file, []byte(`{}`), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, address := range []string{server.URL + "/good.json", "file://" + file, file, "good.json"} {
		for _, form := range []string{`{'$ref':'%s'}`, `{'$schema':'%s'}`, `{'$id':'%s.base','items':{'$ref':'good.json'}}`, `{` + draft2020 + `,'$dynamicRef':'%s'}`} {
			text := fmt.Sprintf(form, address)
			for _, source := range []*schema.Source{reference("", text).Source, reference("", `{'$ref':'r'}`, reference("r", text)).Source} {
				_, err := Parse(*source)
				wantError(t, text, err, "nothing is ever fetched")
				if err != nil && !strings.Contains(text, dir) && strings.Contains(err.Error(), dir) {
					t.Errorf("the error shows the working directory: %v", err)
				}
			}
		}
	}
	if requests.Load() != 0 {
		t.Errorf("the server got %d requests", requests.Load())
	}
}

func TestReferencesResolveByName(t *testing.T) {
	const null = `{'type':'null'}`
	for text, references := range map[string][]schema.Reference{
		`{'$ref':'a.json'}`:                                        {reference("a.json", byteOrderMark+null)},
		`{'$ref':'my schema'}`:                                     {reference("my schema", null)},
		`{'$ref':'./x/../a.json#/definitions/n'}`:                  {reference("a.json", `{'definitions':{'n':`+null+`}}`)},
		`{'$ref':'https://example.com/a'}`:                         {reference("https://example.com/a", null)},
		`{'$ref':'urn:example:a'}`:                                 {reference("urn:example:a", null)},
		`{'$id':'https://example.com/x/r','allOf':[{'$ref':'a'}]}`: {reference("a", null)},
		`{'$id':'https://example.com/x/r','allOf':[{'$ref':'b'}]}`: {reference("https://example.com/x/b", null)},
		`{'$ref':'https://example.com/own'}`:                       {reference("other", `{'$id':'https://example.com/own','type':'null'}`)},
		`{'$ref':'x/a'}`:                                           {reference("x/a", `{'$ref':'b'}`, reference("b", null)), reference("b", `{}`)},
		`{'$ref':'y/a'}`:                                           {reference("y/a", `{'$ref':'b'}`, reference("y/b", null))},
		`{'$ref':'indirect'}`:                                      {reference("a", `{}`, reference("indirect", null))},
	} {
		s := mustParse(t, text, references...)
		wantError(t, text, s.Check([]byte(`null`)), "")
		wantError(t, text, s.Check([]byte(`1`)), "fails type")
	}
	_, err := Parse(*reference("", `{'$ref':'a'}`, reference("a", `{'$ref':'b'}`, reference("b", null)), reference("b", `{}`)).Source)
	wantError(t, "one name for two texts", err, "two different schemas")
	_, err = Parse(*reference("", `{'$ref':'a'}`, reference("a", `{'type':1}`)).Source)
	wantError(t, "a bad reference", err, `"a#/type"`)
}

func TestSharedReferencesAreLoadedOnce(t *testing.T) {
	level := reference("0", `{}`)
	for i := 1; i < 60; i++ {
		level = reference(fmt.Sprint(i), fmt.Sprintf(`{'items':{'$ref':'%d'}}`, i-1), level, level)
	}
	_, err := Parse(*level.Source)
	wantError(t, "a diamond at every level", err, "")
}

func TestDynamicReferencesTakeTheOutermostAnchor(t *testing.T) {
	for _, c := range [][3]string{{draft2019, `'$recursiveAnchor':true`, `'$recursiveRef':'#'`}, {draft2020, `'$dynamicAnchor':'n'`, `'$dynamicRef':'#n'`}} {
		tree := reference("tree", `{`+c[0]+`,`+c[1]+`,'properties':{'child':{`+c[2]+`}}}`)
		strict := reference("strict", `{`+c[0]+`,`+c[1]+`,'$ref':'tree','unevaluatedProperties':false}`, tree)
		s := mustParse(t, `{'properties':{'loose':{'$ref':'tree'},'strict':{'$ref':'strict'}}}`, tree, strict)
		wantError(t, c[2], s.Check([]byte(`{"loose":{"child":{"x":1}},"strict":{"child":{}}}`)), "")
		wantError(t, c[2], s.Check([]byte(`{"strict":{"child":{"x":1}}}`)), `"/strict/child/x" fails unevaluatedProperties`)
	}
}

func TestEachMetaschemaIsBuiltIn(t *testing.T) {
	for _, draft := range []string{"draft-04", "draft-06", "draft-07", "draft/2019-09", "draft/2020-12"} {
		s := mustParse(t, `{'$ref':'https://json-schema.org/`+draft+`/schema'}`)
		wantError(t, draft, s.Check([]byte(`{"properties":{"a":{"minLength":1}}}`)), "")
		wantError(t, draft, s.Check([]byte(`{"properties":{"a":{"minLength":-1}}}`)), `"/properties/a/minLength" fails minimum`)
	}
}

func TestLayoutAndOrderAreTakenOut(t *testing.T) {
	s := mustParse(t, byteOrderMark+"{\r\n 'title': 'A b',\r\n 'required': ['b', 'a'], 'const': {'required': [2, 1]}, 'properties': {'enum': {'type': ['null', 'array']}}}\r\n")
	if want := doubled(`{'title':'A b','required':['b','a'],'const':{'required':[2,1]},'properties':{'enum':{'type':['null','array']}}}`); s.Text() != want {
		t.Errorf("the text is %s", s.Text())
	}
	if want := doubled(`{'const':{'required':[2,1]},'properties':{'enum':{'type':['array','null']}},'required':['a','b'],'title':'A b'}`); s.Normalized() != want {
		t.Errorf("normalized, it is %s", s.Normalized())
	}
	if s.Name(nil) != "A b" {
		t.Errorf("the name is %q", s.Name(nil))
	}
}

func FuzzParse(f *testing.F) {
	f.Add(orderSchema, `{"type":"object"}`, order)
	f.Add(doubled(`{`+draft2020+`,'$dynamicAnchor':'a','items':{'$dynamicRef':'#a'},'oneOf':[{'$ref':'r#/x'},{'not':{'const':1.5}}]}`), `{"x":{"id":"y"}}`, `[[1]]`)
	f.Fuzz(func(t *testing.T, text, other, payload string) {
		s, err := Parse(schema.Source{Text: text, References: []schema.Reference{{Name: "r", Source: &schema.Source{Text: other}}}})
		if err != nil {
			return
		}
		if !json.Valid([]byte(s.Normalized())) || s.CanRead(s) != nil {
			t.Fatalf("normalized %s, against itself %q", s.Normalized(), s.CanRead(s))
		}
		if w, err := Parse(schema.Source{Text: other}); err == nil && compare(s.(*parsed).root, w.(*parsed).root, true) == nil {
			if err := s.Check([]byte(payload)); err != nil && !errors.Is(err, errTooCostly) && w.Check([]byte(payload)) == nil {
				t.Fatalf("only the writer accepts the payload: %v", err)
			}
		}
	})
}
