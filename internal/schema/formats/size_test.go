package formats

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"shadowlog/internal/schema"
)

const proto3 = `syntax = "proto3";`

var longName = strings.Repeat("n", 480)

// repeat puts a number in the place of each @.
func repeat(count int, item, separator string) string {
	items := make([]string, count)
	for i := range items {
		items[i] = strings.ReplaceAll(item, "@", strconv.Itoa(i+1))
	}
	return strings.Join(items, separator)
}

func liveBytes() int {
	runtime.GC()
	runtime.GC() // which empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// No test of this package is parallel, since this one measures the whole heap.
func TestSizeCoversWhatASchemaHolds(t *testing.T) {
	defaults := `{"type":"record","name":"R0","fields":[{"name":"a","type":"string","default":"` + longName + `"}]}`
	for i := 1; i <= 10; i++ {
		defaults = fmt.Sprintf(`{"type":"record","name":"R%d","fields":[{"name":"a","type":%s,"default":{}},{"name":"b","type":"R%d","default":{}}]}`, i, defaults, i-1)
	}
	anyOf := func(count int, item string) string { return `{"anyOf":[` + repeat(count, item, ",") + `]}` }
	for kind, texts := range map[schema.Type][]string{
		schema.Avro: {
			defaults,
			`{"type":"record","name":"R","fields":[` + repeat(2000, `{"name":"f@","type":["null","int"]}`, ",") + `]}`,
			`{"type":"record","name":"` + longName + `.R","fields":[{"name":"a","type":[` + repeat(1000, `{"type":"fixed","name":"F@","size":1}`, ",") + `]}]}`,
		},
		schema.Protobuf: {
			proto3 + repeat(1000, "message M@ {}", ""),
			proto3 + "package " + longName + ";" + repeat(500, "message M@ { M1 a = 1; }", ""),
		},
		schema.JSON: {
			anyOf(1000, `{}`),
			anyOf(500, `{"required":["a"],"additionalProperties":false,"minimum":1e999,"enum":[1,2]}`),
			anyOf(10, `{"pattern":"^@[a-z]{1,999}$"}`),
			anyOf(200, `{"pattern":"^@[a-z]{1,20}$"}`),
			anyOf(10, `{"pattern":"^@\\pL{300}$"}`),
			anyOf(10, `{"pattern":"^@`+strings.Repeat("(", 200)+`\\pL`+strings.Repeat(")", 200)+`$"}`),
			`{"dependencies":{` + repeat(1000, `"@":["a"]`, ",") + `}}`,
		},
	} {
		for _, text := range texts {
			before := liveBytes()
			s, err := Parse(kind, schema.Source{Text: text})
			if err != nil {
				t.Fatalf("%.80s: %v", text, err)
			}
			const noise = 128 << 10 // what the libraries set up on first use
			if held := liveBytes() - before; held > s.Size()+noise || s.Size() > 4*held+noise {
				t.Errorf("%.80s holds %d bytes, and its size is %d", text, held, s.Size())
			}
		}
	}
}

func TestASchemaThatWouldTakeMuchMemoryIsRefused(t *testing.T) {
	importing := func(count int, text string) schema.Source {
		source := schema.Source{Text: proto3 + repeat(count, `import "f@";`, "")}
		for i := 1; i <= count; i++ {
			inner := &schema.Source{Text: fmt.Sprintf("%s package p%d; %s", proto3, i, text)}
			source.References = append(source.References, schema.Reference{Name: fmt.Sprint("f", i), Source: inner})
		}
		return source
	}
	for _, c := range []struct {
		kind   schema.Type
		source schema.Source
		want   string
	}{
		{schema.Protobuf, importing(2, "enum E { Z = 0;"+repeat(11_000, "V@ = @;", "")+"}"), "20000 declarations"},
		{schema.Protobuf, schema.Source{Text: proto3 + "option (x) = {o: [" + repeat(30_000, "{}", ",") + "]};"}, "too many statements"},
		{schema.Protobuf, schema.Source{Text: proto3 + "package " + longName + "; message M {" + repeat(15_000, "int32 f@ = @;", "") + "}"}, "32 MiB"},
		{schema.Avro, schema.Source{Text: `{"type":"int","x":[` + repeat(250_000, "0", ",") + `]}`}, "32 MiB"},
		{schema.JSON, schema.Source{Text: `{"anyOf":[` + repeat(9000, `{"minimum":1e999,"maximum":1e999,"multipleOf":1e999}`, ",") + `]}`}, "32 MiB"},
	} {
		if _, err := Parse(c.kind, c.source); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.80s gave %v, want %s", c.source.Text, err, c.want)
		}
	}
}

func TestAValueThatWouldTakeMuchMemoryIsRefused(t *testing.T) {
	parse := func(kind schema.Type, text string) schema.Schema {
		s, err := Parse(kind, schema.Source{Text: text})
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	avro, json := parse(schema.Avro, `{"type":"array","items":"int"}`), parse(schema.JSON, `{}`)
	protobuf := parse(schema.Protobuf, proto3+"message M { repeated M m = 1; int32 "+longName+" = 2; repeated E e = 3; string s = 4; } enum E { "+longName+" = 0; }")
	zeros := func(count int) string { return "[" + strings.Repeat("0,", count-1) + "0]" }
	for i, c := range []struct {
		convert     func(dst, data []byte) ([]byte, error)
		input, want string
	}{
		{avro.FromJSON, zeros(schema.MaxValues), "more than 262144 values"},
		{json.FromJSON, zeros(1 << 20), "more than 1048576 keys and values"},
		{json.FromJSON, zeros(1<<20 - 1), ""},
		{protobuf.FromJSON, `{"e":` + zeros(schema.MaxValues) + `}`, "more than 262144 values"},
		{protobuf.FromJSON, `{"s":"\"` + zeros(schema.MaxValues) + `"}`, ""},
		{protobuf.ToJSON, "\x00" + strings.Repeat("\x0a\x00", 1<<19), "more than 64 MiB"},
		{protobuf.ToJSON, "\x00" + strings.Repeat("\x0a\x02\x10\x01", 1<<16), "more than 64 MiB"},
		{protobuf.ToJSON, "\x00\x1a\x80\x80\x04" + strings.Repeat("\x00", 1<<16), "more than 64 MiB"},
		{protobuf.ToJSON, "\x00" + strings.Repeat("\x0a\x03\x22\x01a", 1<<14), ""},
	} {
		if _, err := c.convert(nil, []byte(c.input)); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("case %d gave %v, want %q", i, err, c.want)
		}
	}
}
