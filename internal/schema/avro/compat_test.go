package avro

import (
	"slices"
	"testing"
)

func enum(name, symbols string) string {
	return "{'type':'enum','name':'" + name + "','symbols':" + symbols + "}"
}

func fixed(name, size string) string {
	return "{'type':'fixed','name':'" + name + "','size':" + size + "}"
}

func array(items string) string  { return "{'type':'array','items':" + items + "}" }
func mapOf(values string) string { return "{'type':'map','values':" + values + "}" }

func decimalType(precision, scale string) string {
	return "{'type':'bytes','logicalType':'decimal','precision':" + precision + ",'scale':" + scale + "}"
}

func linkedList(value string) string {
	return record("L", member("v", value), member("next", "['null','L']"))
}

var intA, longA = member("a", "'int'"), member("a", "'long'")

// In backward the schema after reads the one before.
var evolutions = []struct {
	name, before, after string
	backward, forward   bool
}{
	{"add a field with a default", record("R", intA), record("R", intA, member("b", "'int','default':1")), true, true},
	{"add a field with no default", record("R", intA), record("R", intA, member("b", "'int'")), false, true},
	{"add a nullable field with no default", record("R"), record("R", member("b", "['null','int']")), false, true},
	{"add a field whose default is null", record("R"), record("R", member("b", "['null','int'],'default':null")), true, true},
	{"add an enum field with only the enum's default", record("R"), record("R", member("b", enum("E", "['A'],'default':'A'"))), false, true},
	{"reorder fields", record("R", intA, member("b", "'string'")), record("R", member("b", "'string'"), intA), true, true},
	{"rename a field", record("R", intA), record("R", member("b", "'int'")), false, false},
	{"rename a field with an alias", record("R", intA), record("R", member("b", "'int','aliases':['a']")), true, false},
	{"an alias finds another type", record("R", intA), record("R", member("b", "'string','aliases':['a'],'default':''")), false, false},
	{"widen a field", record("R", intA), record("R", longA), true, false},
	{"rename a record", record("R", intA), record("S", intA), false, false},
	{"rename a record with an alias", record("n.R", intA), record("n.S','aliases':['R'],'doc':'", intA), true, false},
	{"an alias in another namespace", record("n.R", intA), record("m.S','aliases':['R'],'doc':'", intA), false, false},
	{"a full alias", record("n.R", intA), record("m.S','aliases':['n.R'],'doc':'", intA), true, false},
	{"change the namespace", record("n.R", intA), record("m.R", intA), true, true},
	{"add a symbol", enum("E", "['A']"), enum("E", "['A','B']"), true, false},
	{"add a symbol where there is a default", enum("E", "['A'],'default':'A'"), enum("E", "['A','B']"), true, true},
	{"reorder symbols", enum("E", "['A','B']"), enum("E", "['B','A']"), true, true},
	{"rename an enum", enum("E", "['A']"), enum("F", "['A']"), false, false},
	{"enum to string", enum("E", "['A']"), "'string'", false, false},
	{"enum to a record of its name", enum("E", "['A']"), record("E"), false, false},
	{"resize a fixed", fixed("F", "1"), fixed("F", "2"), false, false},
	{"rename a fixed with an alias", fixed("F", "1"), fixed("G", "1,'aliases':['F']"), true, false},
	{"fixed to bytes", fixed("F", "1"), "'bytes'", false, false},
	{"widen items", array("'int'"), array("'long'"), true, false},
	{"widen values", mapOf("'float'"), mapOf("'double'"), true, false},
	{"array to map", array("'int'"), mapOf("'int'"), false, false},
	{"make nullable", "'int'", "['null','int']", true, false},
	{"a union of one", "'int'", "['int']", true, true},
	{"add a branch", "['null','int']", "['null','int','string']", true, false},
	{"reorder branches", "['null','int']", "['int','null']", true, true},
	{"widen a branch", "['null','int']", "['null','double']", true, false},
	{"every branch widens to one type", "['int','long']", "'long'", true, true},
	{"an empty union", "[]", "'int'", true, false},
	{"a record in a union", "['null'," + record("R", intA) + "]", "['null'," + record("R", longA) + "]", true, false},
	{"an array in a union", "['null'," + array("'int'") + "]", "['null'," + array("'string'") + "]", false, false},
	{"namesakes in a union", "[" + record("n.R", intA) + "," + record("m.R", member("b", "'int'")) + "]",
		"[" + record("m.R", member("b", "'int'")) + "," + record("n.R", intA) + "]", true, true},
	{"recursion", linkedList("'int'"), linkedList("'long'"), true, false},
	{"a type used twice", record("R", member("x", record("S", intA)), member("y", "'S'")),
		record("R", member("x", record("S", intA)), member("y", record("m.S", longA))), true, false},
	{"add a logical type", "'long'", "{'type':'long','logicalType':'timestamp-millis'}", true, true},
	{"bytes to decimal", "'bytes'", decimalType("4", "2"), true, true},
	{"change a decimal's scale", decimalType("4", "2"), decimalType("4", "3"), false, false},
	{"change a decimal's precision", decimalType("4", "2"), decimalType("5", "2"), false, false},
}

func TestEvolution(t *testing.T) {
	for _, c := range evolutions {
		before, after := parse(t, c.before), parse(t, c.after)
		if reasons := after.CanRead(before); (reasons == nil) != c.backward {
			t.Errorf("%s: backward should be %v, reasons %q", c.name, c.backward, reasons)
		}
		if reasons := before.CanRead(after); (reasons == nil) != c.forward {
			t.Errorf("%s: forward should be %v, reasons %q", c.name, c.forward, reasons)
		}
	}
}

func TestPromotions(t *testing.T) {
	readers := map[string][]string{
		"null": nil, "boolean": nil, "int": {"long", "float", "double"}, "long": {"float", "double"}, "float": {"double"}, "double": nil,
		"string": {"bytes"}, "bytes": {"string"},
	}
	for writer, wider := range readers {
		for reader := range readers {
			want := reader == writer || slices.Contains(wider, reader)
			if reasons := parse(t, "'"+reader+"'").CanRead(parse(t, "'"+writer+"'")); (reasons == nil) != want {
				t.Errorf("%s reading %s should be %v, reasons %q", reader, writer, want, reasons)
			}
		}
	}
}

func TestReasonsNameEachPath(t *testing.T) {
	reader := parse(t, record("n.R", member("lines", array(record("Line", intA))), member("e", enum("E", "['A']")), member("more", "'int'")))
	writer := parse(t, record("n.R", member("lines", array(record("Line", longA))), member("e", enum("E", "['A','B','C']"))))
	want := []string{
		"at R.more: the reader's field has no default, and the writer does not have it",
		"at R.e: the reader's enum n.E has no default, and lacks the writer's symbols B, C",
		"at R.lines[].a: the reader's int cannot read the writer's long",
	}
	if got := reader.CanRead(writer); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
