package protobuf

import (
	"slices"
	"testing"
)

func TestEvolution(t *testing.T) {
	m2 := func(body string) string { return p2 + "message M {" + body + "}" }
	m3 := func(body string) string {
		return p3 + "message M {" + body + "} message A {} message B {} enum E { Z = 0; }"
	}
	// In backward the schema after reads the one before.
	for _, c := range []struct {
		name, before, after string
		backward, forward   bool
	}{
		{"change the package", p3 + "package a;", p3 + "package b;", false, false},
		{"change the syntax", m2("optional int32 a = 1;"), p3 + "message M { int32 a = 1; }", true, true},
		{"add a message", p3 + "message M {}", p3 + "message M {} message N {}", true, false},
		{"add a nested message", m3(""), m3("message N {}"), true, false},
		{"reorder messages", p3 + "message M {} message N {}", p3 + "message N {} message M {}", true, true},
		{"add an enum", m3(""), m3("enum F { A = 0; }"), true, true},
		{"change an enum's values", m3("enum F { X = 0; } F f = 1;"), m3("enum F { Y = 0; W = 1; } F f = 1;"), true, true},
		{"add a field", m3(""), m3("int32 a = 1;"), true, true},
		{"add a map", m3(""), m3("map<int32, A> a = 1;"), true, true},
		{"rename a field", m3("int32 a = 1;"), m3("int32 b = 1;"), true, true},
		{"renumber a field", m3("int32 a = 1;"), m3("string a = 2;"), true, true},
		{"change a nested message's field", m3("message N { int32 a = 1; }"), m3("message N { string a = 1; }"), false, false},
		{"bytes to message", m3("bytes a = 1;"), m3("A a = 1;"), false, false},
		{"enum to message", m3("E a = 1;"), m3("A a = 1;"), false, false},
		{"another message", m3("A a = 1;"), m3("B a = 1;"), false, false},
		{"group to message", m2("optional group G = 1 {}"), m2("optional G g = 1; message G {}"), false, false},
		{"recursion", m3("M m = 1;"), m3("M m = 1; int32 a = 2;"), true, true},
		{"rename and widen a map", m3("map<int32, string> a = 1;"), m3("map<int64, bytes> b = 1;"), true, true},
		{"change a map's key", m3("map<int32, A> a = 1;"), m3("map<string, A> a = 1;"), false, false},
		{"change a map's value", m3("map<int32, A> a = 1;"), m3("map<int32, B> a = 1;"), false, false},
		{"map to list", m3("map<int32, A> a = 1;"), m3("repeated A a = 1;"), false, false},
		{"add optional", m3("int32 a = 1;"), m3("optional int32 a = 1;"), true, true},
		{"repeat a string", m3("optional string a = 1;"), m3("repeated string a = 1;"), true, true},
		{"repeat a message", m3("A a = 1;"), m3("repeated A a = 1;"), true, true},
		{"repeat a number", m3("int32 a = 1;"), m3("repeated int32 a = 1;"), true, false},
		{"repeat an optional number", m2("optional int32 a = 1;"), m2("repeated int32 a = 1;"), false, false},
		{"pack a list", m2("repeated int32 a = 1;"), m2("repeated int32 a = 1 [packed = true];"), true, true},
		{"require a number", m2("optional int32 a = 1;"), m2("required int32 a = 1;"), false, false},
		{"require a string", m2("optional string a = 1;"), m2("required string a = 1;"), false, true},
		{"add a required field", m2(""), m2("required int32 a = 1;"), false, false},
		{"add a oneof", m3(""), m3("oneof o { int32 a = 1; int32 b = 2; }"), true, true},
		{"add a field to a oneof", m3("oneof o { int32 a = 1; }"), m3("oneof o { int32 a = 1; int32 b = 2; }"), true, false},
		{"rename a oneof", m3("oneof o { int32 a = 1; int32 b = 2; }"), m3("oneof p { int32 a = 1; int32 b = 2; }"), true, true},
		{"change a oneof's field", m3("oneof o { int32 a = 1; }"), m3("oneof o { string a = 1; }"), false, false},
		{"move one field to a new oneof", m3("int32 a = 1;"), m3("oneof o { int32 a = 1; int32 b = 2; }"), true, true},
		{"move two fields to a oneof", m3("int32 a = 1; optional int32 b = 2;"), m3("oneof o { int32 a = 1; int32 b = 2; }"), false, true},
		{"move a field to an existing oneof", m3("oneof o { int32 a = 1; } int32 b = 2;"), m3("oneof o { int32 a = 1; int32 b = 2; }"), false, true},
		{"merge oneofs", m3("oneof o { int32 a = 1; } oneof p { int32 b = 2; }"), m3("oneof o { int32 a = 1; int32 b = 2; }"), false, true},
	} {
		before, after := parse(t, c.before), parse(t, c.after)
		if reasons := after.CanRead(before); (reasons == nil) != c.backward {
			t.Errorf("%s: backward should be %v, reasons %q", c.name, c.backward, reasons)
		}
		if reasons := before.CanRead(after); (reasons == nil) != c.forward {
			t.Errorf("%s: forward should be %v, reasons %q", c.name, c.forward, reasons)
		}
	}
}

func TestScalarsChangeOnlyWithinTheirGroup(t *testing.T) {
	groups := [][]string{
		{"int32", "int64", "uint32", "uint64", "bool", "E"}, {"sint32", "sint64"}, {"fixed32", "sfixed32"}, {"fixed64", "sfixed64"},
		{"string", "bytes"}, {"float"}, {"double"},
	}
	schemas := map[string]*parsed{}
	for _, name := range slices.Concat(groups...) {
		schemas[name] = parse(t, p3+"enum E { Z = 0; } message M { "+name+" a = 1; }")
	}
	for _, group := range groups {
		for _, reader := range group {
			for writer := range schemas {
				if reasons := schemas[reader].CanRead(schemas[writer]); (reasons == nil) != slices.Contains(group, writer) {
					t.Errorf("%s reading %s: reasons %q", reader, writer, reasons)
				}
			}
		}
	}
}
