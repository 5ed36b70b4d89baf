package protobuf

import (
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"

	"shadowlog/internal/schema"
)

const (
	p2 = `syntax = "proto2"; `
	p3 = `syntax = "proto3"; `
)

// samples are written just as they are printed.
var samples = []string{"proto2", "proto3", "editions"}

func sample(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name + ".proto")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func ref(name, text string, refs ...schema.Reference) schema.Reference {
	return schema.Reference{Name: name, Source: &schema.Source{Text: text, References: refs}}
}

func parse(t testing.TB, text string, refs ...schema.Reference) *parsed {
	t.Helper()
	s, err := Parse(schema.Source{Text: text, References: refs})
	if err != nil {
		t.Fatalf("%.300s: %v", text, err)
	}
	return s.(*parsed)
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %.500v, want %s", err, want)
	}
}

func encode(t *testing.T, file *descriptorpb.FileDescriptorProto) string {
	t.Helper()
	raw, err := proto.Marshal(file)
	if err != nil {
		t.Fatal(err)
	}
	return base64.StdEncoding.EncodeToString(raw)
}

func repeat(n int, format string) string {
	var b strings.Builder
	for i := 1; i <= n; i++ {
		fmt.Fprintf(&b, format, i)
	}
	return b.String()
}

func TestEveryFormOfAFileHasOneText(t *testing.T) {
	for _, name := range samples {
		text := sample(t, name)
		s := parse(t, text)
		for _, form := range []string{text, s.Serialized(), "\ufeff// a {\r\n" + strings.ReplaceAll(text, "\n", " /* ' */\r\n")} {
			if got := parse(t, form); got.Text() != text || got.Serialized() != s.Serialized() {
				t.Errorf("%s became\n%s", name, got.Text())
			}
		}
		if normal := parse(t, s.Normalized()); normal.Normalized() != s.Normalized() || normal.CanRead(s) != nil {
			t.Errorf("%s is not stable when normalized:\n%s", name, s.Normalized())
		}
	}
}

func TestPrintingLosesNothingOfProtocsDescriptors(t *testing.T) {
	for _, name := range []string{"descriptor", "struct", "api", "type", "wrappers", "compiler/plugin"} {
		want := protodesc.ToFileDescriptorProto(wellKnown("google/protobuf/" + name + ".proto"))
		got := protodesc.ToFileDescriptorProto(parse(t, encode(t, want)).file)
		if got.Name = want.Name; !proto.Equal(got, want) {
			t.Errorf("%s changed", name)
		}
	}
}

func TestNormalizingSortsButKeepsIndexes(t *testing.T) {
	a := parse(t, p3+`message M { map<int32, int32> b = 2; message N {} map<string, string> a = 1; } enum E { Z = 0; B = 2; A = 1; }`)
	b := parse(t, p3+`enum E { Z = 0; A = 1; B = 2; } message M { map<string, string> a = 1; message N {} map<int32, int32> b = 2; }`)
	if a.Text() == b.Text() || a.Normalized() != b.Normalized() {
		t.Errorf("%s\n%s", a.Normalized(), b.Normalized())
	}
	if name := parse(t, a.Normalized()).Name([]byte{4, 0, 2}); name != "M.N" {
		t.Errorf("the indexes 0, 1 name %q", name)
	}
}

func TestMapsAsConfluentsJavaClientWritesThem(t *testing.T) {
	got := parse(t, p3+`package p; import "confluent/meta.proto";
		message M {
			repeated .p.M.TagsEntry tags = 1 [(confluent.field_meta) = { doc: "d", tags: ["a"] }];
			message TagsEntry { option map_entry = true; string key = 1; int32 value = 2; }
		}`)
	want := parse(t, p3+`package p; import "confluent/meta.proto";
		message M { map<string, int32> tags = 1 [(confluent.field_meta).doc = "d", (confluent.field_meta).tags = "a"]; }`)
	if got.Text() != want.Text() {
		t.Error(got.Text())
	}
}

func TestBadSchemasAreRefusedWithTheReason(t *testing.T) {
	changed := func(change func(*descriptorpb.DescriptorProto)) string {
		file := protodesc.ToFileDescriptorProto(parse(t, p2+"message M { optional group G = 1 {} }").file)
		change(file.MessageType[0])
		return encode(t, file)
	}
	for _, c := range [][2]string{
		{" \n", "empty"},
		{"hello", "line 1, column 1"},
		{"abcd", "neither .proto text nor"},
		{p3 + "\nmessage M { Nope a = 1; }", "line 2, column 13"},
		{p3 + "message M { int32 a = 1; int32 b = 1; }", "same tag"},
		{p3 + "message M { required int32 a = 1; }", "required"},
		{p3 + "message M { option (nope) = 1; }", "unknown extension"},
		{p3 + "message M { message E { option map_entry = true; } }", "belongs to no field"},
		{p3 + `import "testdata/proto3.proto";`, `import "testdata/proto3.proto": it is not among the schema's references`},
		{p3 + `import "confluent";`, "not among"},
		{p3 + `import "google/api/annotations.proto";`, "not among"},
		{changed(func(m *descriptorpb.DescriptorProto) { m.Name = new("M {} message N") }), "invalid"},
		{changed(func(m *descriptorpb.DescriptorProto) { m.Field[0].TypeName = new(".M") }), "group"},
		{p3 + strings.Repeat("message M {", 90_000), "nests deeper than 100"},
		{p3 + strings.Repeat("message M {", 40) + strings.Repeat("}", 40), "less than 32"},
		{p3 + "option (a) = " + strings.Repeat("{a:", 300_000), "nests deeper than 100"},
		{p3 + "option (a)" + strings.Repeat(".a", 300_000) + " = 1;", "nests deeper than 100"},
		{p3 + "message " + strings.Repeat("M", 500_000) + "{" + repeat(1000, "int32 a%[1]d = %[1]d;") + "}", "longer than 512"},
		{p3 + "enum E { Z = 0;" + repeat(maxDeclarations, "V%[1]d = %[1]d;") + "}", "declarations"},
		{p2 + "message M {" + repeat(maxRequired+1, "required int32 a%[1]d = %[1]d;") + "}", "required fields"},
		{p2 + "message M { extensions " + repeat(5000, "%d,") + `6000 [(a) = "` + strings.Repeat("x", 500_000) + `"]; }`, "extension ranges"},
		{p3 + strings.Repeat(" ", schema.MaxText), "longer than"},
	} {
		_, err := Parse(schema.Source{Text: c[0]})
		wantError(t, err, c[1])
	}
}

func TestAWellKnownTypeCannotBeDeclaredWithOtherFields(t *testing.T) {
	for _, text := range []string{
		p3 + "package google.protobuf; message BoolValue { BoolValue value = 1; }",
		p3 + "package google.protobuf; message Any {}",
		p3 + "package google.protobuf; message Timestamp { repeated int64 seconds = 1; int32 nanos = 2; }",
		p3 + "package google; message protobuf { message Struct { string fields = 1; } }",
	} {
		_, err := Parse(schema.Source{Text: text})
		wantError(t, err, "well-known type")
		_, err = Parse(*ref("", p3+`import "own.proto"; message M {}`, ref("own.proto", text)).Source)
		wantError(t, err, "well-known type")
	}
	s := parse(t, p3+"package google.protobuf; message BoolValue { bool value = 1; }")
	if got, err := s.ToJSON(nil, []byte{0, 8, 1}); string(got) != "true" {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestImportsComeFromReferences(t *testing.T) {
	const root = p3 + `import "user.proto"; import "default"; message M { b.User user = 1; a.ID id = 2; }`
	id := ref("id.proto", parse(t, p3+"package a; message ID { int32 n = 1; }").Serialized())
	user := ref("user.proto", p3+`package b; import public "id.proto"; message User { a.ID id = 1; }`, id)
	s := parse(t, root, user, ref("default", p3))
	if got, err := s.ToJSON(nil, []byte("\x00\x0a\x04\x0a\x02\x08\x07")); string(got) != `{"user":{"id":{"n":7}}}` {
		t.Errorf("got %s, %v", got, err)
	}
	if again := parse(t, s.Serialized(), user, ref("default", p3)); again.Text() != s.Text() {
		t.Error(again.Text())
	}
	changed := parse(t, root, user, ref("default", p3), ref("id.proto", p3+"package a; message ID { string n = 1; }"))
	if got := changed.CanRead(s); len(got) != 1 || got[0] != "at a.ID.n (field 1): the reader's string cannot read the writer's int32" {
		t.Errorf("got %q", got)
	}

	_, err := Parse(schema.Source{Text: p3 + "message M { a.ID id = 1; }"})
	wantError(t, err, "unknown type a.ID")
	_, err = Parse(*ref("", p3+`import "a";`, ref("a", p3+`import "b";`), ref("b", p3+`import "a";`)).Source)
	wantError(t, err, "imports itself")
	_, err = Parse(*ref("", p3+`import "a";`, ref("a", p3+"\nmessage {")).Source)
	wantError(t, err, `import "a": line 2`)
}

func TestDiamondsOfImportsAreCompiledOnce(t *testing.T) {
	ladder := func(keyword string) schema.Source {
		a, b := ref("a0", p3), ref("b0", p3)
		for i := 1; i <= 60; i++ {
			text := fmt.Sprintf(`%simport %s %q; import %[2]s %[4]q;`, p3, keyword, a.Name, b.Name)
			a, b = ref(fmt.Sprint("a", i), text, a, b), ref(fmt.Sprint("b", i), text, a, b)
		}
		return *a.Source
	}
	if _, err := Parse(ladder("")); err != nil {
		t.Error(err)
	}
	_, err := Parse(ladder("public"))
	wantError(t, err, "more than 256 imports")
}

func TestManyNamesAmongManyImportsAreRefused(t *testing.T) {
	text := p3 + "package " + strings.Repeat("a.", 90) + "a;" + repeat(250, `import "f%d";`) + "message M {" + repeat(500, "M a%[1]d = %[1]d;") + "}"
	source := schema.Source{Text: text}
	for i := range 250 {
		source.References = append(source.References, ref(fmt.Sprint("f", i+1), p3))
	}
	_, err := Parse(source)
	wantError(t, err, "too many declarations")
}

func checkStable(t *testing.T, text string) {
	s, err := Parse(schema.Source{Text: text})
	if err != nil {
		return
	}
	for _, form := range []string{s.Text(), s.(*parsed).Serialized()} {
		if again := parse(t, form); again.Text() != s.Text() || again.CanRead(s) != nil {
			t.Fatalf("%s\nbecame\n%s", s.Text(), again.Text())
		}
	}
	if again := parse(t, s.Normalized()); again.Normalized() != s.Normalized() {
		t.Fatalf("%s\nbecame\n%s", s.Normalized(), again.Normalized())
	}
}

func FuzzParse(f *testing.F) {
	for _, name := range samples {
		f.Add(sample(f, name))
	}
	f.Fuzz(checkStable)
}

func FuzzParseDescriptor(f *testing.F) {
	for _, name := range samples {
		raw, err := base64.StdEncoding.DecodeString(parse(f, sample(f, name)).Serialized())
		if err != nil {
			f.Fatal(err)
		}
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw []byte) { checkStable(t, base64.StdEncoding.EncodeToString(raw)) })
}
