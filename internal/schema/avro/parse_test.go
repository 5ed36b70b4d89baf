package avro

import (
	"fmt"
	"strings"
	"testing"

	"shadowlog/internal/schema"
)

// q lets tests write JSON with single quotes.
func q(text string) string { return strings.ReplaceAll(text, "'", `"`) }

func source(text string, refs ...*schema.Source) *schema.Source {
	s := &schema.Source{Text: q(text)}
	for i, ref := range refs {
		s.References = append(s.References, schema.Reference{Name: fmt.Sprint("ref", i), Source: ref})
	}
	return s
}

func parse(t testing.TB, text string, refs ...*schema.Source) schema.Schema {
	t.Helper()
	s, err := Parse(*source(text, refs...))
	if err != nil {
		t.Fatalf("%.300s: %v", text, err)
	}
	return s
}

func record(name string, fields ...string) string {
	return "{'type':'record','name':'" + name + "','fields':[" + strings.Join(fields, ",") + "]}"
}

func member(name, typ string) string { return "{'name':'" + name + "','type':" + typ + "}" }

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), q(want)) {
		t.Errorf("got error %.500v, want %s", err, q(want))
	}
}

// doubling is a record whose only value has 2^levels empty records in it.
func doubling(levels int, suffix string) string {
	text := record("R0")
	for i := 1; i <= levels; i++ {
		text = record(fmt.Sprint("R", i), member("a", text+suffix), member("b", fmt.Sprintf("'R%d'%s", i-1, suffix)))
	}
	return text
}

func TestTextKeepsMeaningAndDropsLayout(t *testing.T) {
	s := parse(t, "\ufeff{'fields': [\r\n"+`
		{'z': 1, 'default': 9007199254740993, 'type': {'type': 'long'}, 'name': 'id', 'doc': '<é>\n', 'aliases': ['k', 'b'], 'a': {'y': 1, 'x': 2.50}},
		{'name': 'at', 'order': 'ascending', 'type': {'logicalType': 'timestamp-millis', 'type': 'long'}},
		{'name': 'e', 'order': 'ignore', 'type': {'type': 'enum', 'symbols': ['B', 'A'], 'name': 'E', 'namespace': 'a.b', 'default': 'A'}},
		{'name': 'f', 'type': {'size': 2, 'type': 'fixed', 'name': 'F', 'namespace': ''}},
		{'name': 'next', 'type': ['null', 'a.b.R', 'F']}], 'name': 'a.b.R', 'type': 'record', 'doc': 'd'} `)
	want := q(`{'type':'record','name':'R','namespace':'a.b','doc':'d','fields':[` +
		`{'name':'id','type':'long','doc':'<é>\n','default':9007199254740993,'aliases':['k','b'],'z':1,'a':{'y':1,'x':2.50}},` +
		`{'name':'at','type':{'type':'long','logicalType':'timestamp-millis'}},` +
		`{'name':'e','type':{'type':'enum','name':'E','symbols':['B','A'],'default':'A'},'order':'ignore'},` +
		`{'name':'f','type':{'type':'fixed','name':'F','namespace':'','size':2}},{'name':'next','type':['null','R','F']}]}`)
	if s.Text() != want {
		t.Errorf("got  %s\nwant %s", s.Text(), want)
	}
	normal := strings.Replace(want, q(`['k','b'],'z':1,'a':{'y':1,'x':2.50}`), q(`['b','k'],'a':{'x':2.50,'y':1},'z':1`), 1)
	if s.Normalized() != normal {
		t.Errorf("got  %s\nwant %s", s.Normalized(), normal)
	}
}

func TestBadSchemasAreRefusedWithTheReason(t *testing.T) {
	withDefault := func(typ, value string) string { return record("R", member("f", typ+",'default':"+value)) }
	for _, c := range [][2]string{
		{"", "unexpected EOF"},
		{"{\n'type' 'int'}", "line 2"},
		{"'int' 'int'", "text follows"},
		{"'\xff'", "not UTF-8"},
		{"{'type':'int','type':'long'}", "'type' is there twice"},
		{"null", "not null"},
		{"{}", "'type' is missing"},
		{"{'type':{'type':'int'}}", "must be a string"},
		{"{'type':'array'}", "'items' is missing"},
		{"['int',['long']]", "cannot hold a union"},
		{"['int',{'type':'int','logicalType':'date'}]", "has int twice"},
		{record("R", member("a", record("S", member("b", "'T'")))), "at R.a.b: the type 'T' is not defined"},
		{record("R", member("a", "'int'"), member("a", "'int'")), "'a' is there twice"},
		{record("R", member("a", record("R"))), "defined twice"},
		{record("R", member("a-b", "'int'")), "not a valid name"},
		{record("R", "7"), "field 1: 'name' is missing"},
		{record("R", member("a", "'int','order':'up'")), "'order' must be"},
		{record("a.1b.R"), "not a valid name"},
		{record("a.int"), "primitive"},
		{record(strings.Repeat("n", 2000)), "longer than 1024"},
		{"{'type':'enum','name':'E','symbols':['A','A']}", "twice"},
		{"{'type':'enum','name':'E','symbols':['A'],'default':'B'}", "not one of its symbols"},
		{"{'type':'fixed','name':'F','size':-1}", "'size' must be"},
		{withDefault("'string'", "null"), "the default of R.f does not fit its type: string needs a string, not null"},
		{withDefault("'int'", "2147483648"), "32 bits"},
		{withDefault("'long'", "1.5"), "whole number"},
		{withDefault("'bytes'", "'€'"), "code points"},
		{withDefault("{'type':'fixed','name':'F','size':2}", "'a'"), "needs 2 bytes"},
		{withDefault("['null','int']", "'a'"), "no branch"},
		{withDefault("'R'", "{}"), "nests deeper"},
		{strings.Replace(doubling(40, ",'default':{}"), record("R0"), record("R0", member("i", "'int','default':1")), 1), "expand"},
		{strings.Repeat("[", 500_000), "nests too deep"},
		{strings.Repeat("{'type':'array','items':", 101) + "'int'" + strings.Repeat("}", 101), "nests deeper than 100"},
		{"'int'" + strings.Repeat(" ", schema.MaxText), "longer than"},
	} {
		_, err := Parse(*source(c[0]))
		wantError(t, err, c[1])
	}
}

func TestReferencesStayNames(t *testing.T) {
	id := source("{'type':'fixed','name':'x.ID','size':1}")
	user := source(record("y.User", member("id", "'x.ID'")), id)
	again := source(record("y.Team", member("id", "'x.ID'")), source(id.Text))
	s := parse(t, "['y.User','y.Team','x.ID']", user, again)
	if s.Text() != q("['y.User','y.Team','x.ID']") || s.Name([]byte{2, 7}) != "y.Team" || s.Name([]byte{6}) != "" {
		t.Errorf("text %s, name %q", s.Text(), s.Name([]byte{2, 7}))
	}
	wantError(t, s.Check([]byte{0}), "at id: the payload ends early")

	_, err := Parse(*source("'x.ID'"))
	wantError(t, err, "not defined")
	_, err = Parse(*source("'x.ID'", id, source("{'type':'fixed','name':'x.ID','size':2}")))
	wantError(t, err, "reference 'ref1': the type 'x.ID' is defined twice")
}

func TestDiamondsOfReferencesAreReadOnce(t *testing.T) {
	a, b := source(record("A0")), source(record("B0"))
	for i := 1; i <= 120; i++ {
		fields := []string{member("a", fmt.Sprintf("'A%d'", i-1)), member("b", fmt.Sprintf("'B%d'", i-1))}
		a, b = source(record(fmt.Sprint("A", i), fields...), a, b), source(record(fmt.Sprint("B", i), fields...), a, b)
		if i == 60 {
			if reasons := parse(t, "'A60'", a).CanRead(parse(t, "'A60'", a)); reasons != nil {
				t.Error(reasons)
			}
		}
	}
	_, err := Parse(*a)
	wantError(t, err, "references nest deeper")
}

func FuzzParse(f *testing.F) {
	f.Add(q(everything))
	for _, c := range evolutions {
		f.Add(q(c.after))
	}
	f.Fuzz(func(t *testing.T, text string) {
		s, err := Parse(schema.Source{Text: text})
		if err != nil {
			return
		}
		for _, printed := range []string{s.Text(), s.Normalized()} {
			again, err := Parse(schema.Source{Text: printed})
			if err != nil || again.Text() != printed || again.Normalized() != s.Normalized() {
				t.Fatalf("%s does not come back: %v", printed, err)
			}
			if reasons := again.CanRead(s); reasons != nil {
				t.Fatal(reasons)
			}
		}
	})
}
