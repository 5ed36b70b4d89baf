package sandbox

import (
	"bytes"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"shadowlog/internal/batch"
	"shadowlog/internal/sandbox/sandboxtest"
)

func goModule(tb testing.TB, pkg string) Program {
	return Program{Language: Wasm, Code: sandboxtest.Build(tb, "shadowlog/"+pkg), Limits: DefaultLimits}
}

func maskScript(tb testing.TB) Program {
	code, err := os.ReadFile("../../examples/mask/mask.js")
	if err != nil {
		tb.Fatal(err)
	}
	return script(string(code))
}

func TestMaskExamplesKeepOnlyTheLastDigits(t *testing.T) {
	t.Parallel()
	const rejected = ""
	cases := [][2]string{
		{`{"ssn":"123-45-6789"}`, `{"ssn":"***6789"}`},
		{`{"z": 12345678901234567890123, "ssn" : 123456789 , "a": 1.10}`, `{"z": 12345678901234567890123, "ssn" : "***6789" , "a": 1.10}`},
		{`[{"a":{"ssn":"111223333"}},{"ssn":-444556666}]`, `[{"a":{"ssn":"***3333"}},{"ssn":"***6666"}]`},
		{`{"s\u0073n":"12345678\u0039","ssn":"987654321"}`, `{"s\u0073n":"***6789","ssn":"***4321"}`},
		{`{"ssn":["123456789",{"x":"]}"}],"b":"é😀"}`, `{"ssn":"***","b":"é😀"}`},
		{`{"a":"\\","ssn":"1234"}`, `{"a":"\\","ssn":"***"}`},
		{`{"a":"ssn","b":"\"ssn\":1","ssn":null}`, `{"a":"ssn","b":"\"ssn\":1","ssn":null}`},
		{`"ssn"`, `"ssn"`},
		{`{"ssn":"123-45-6789"`, rejected},
		{`{"ssn":"123-45-6789"} 1`, rejected},
		{"{\"ssn\":\"123-45-6789\xff\"}", rejected},
		{``, rejected},
	}
	for _, p := range []Program{maskScript(t), goModule(t, "examples/mask/go")} {
		host := newHost(t, Options{CacheDir: t.TempDir()})
		f := host.Function(p, nil)
		for _, c := range cases {
			got := outcomesOf(t, f, values(c[0]))[0]
			if c[1] != rejected && got != c[1] || c[1] == rejected && (!strings.Contains(got, "the value is not JSON") || strings.Contains(got, "123")) {
				t.Errorf("%s: %s became %s", p.Language, c[0], got)
			}
		}
		if out := outputsOf(t, f, Record{Key: []byte("k")}); len(out) != 1 || out[0].Value != nil || string(out[0].Key) != "k" {
			t.Errorf("%s: a tombstone became %+v", p.Language, out)
		}
		var in Input
		value := []byte(`{"ssn":"123-45-6789"}`)
		in.Add(Record{Value: value, Key: []byte("user-123456789")})
		in.Add(Record{Value: value, Headers: []batch.Header{{Key: []byte("a")}, {Key: []byte("id"), Value: []byte("\xff123-45-6789")}}})
		in.Add(Record{Value: value, Key: []byte("6789"), Headers: []batch.Header{{Key: []byte("a"), Value: []byte("987654321")}}})
		if got := outcomesOf(t, f, &in); !strings.Contains(got[0], "also in the key") || got[1] != got[0] || got[2] != cases[0][1] {
			t.Errorf("%s: keys and headers gave %q", p.Language, got)
		}
		p.Env = map[string]string{"FIELD": "id"}
		expect(t, outcomesOf(t, host.Function(p, nil), values(`{"id":987654321,"ssn":12345}`)), `{"id":"***4321","ssn":12345}`)
	}
}

func TestUntouchedRecordsComeBackByteForByte(t *testing.T) {
	t.Parallel()
	records := []Record{
		{Time: -1},
		{Key: []byte{}, Value: []byte{}, Time: 1<<62 + 1},
		{Key: []byte{0xff, 0}, Value: bytes.Repeat([]byte{0xc3, 0x28, 0}, 1<<20), Time: 1700000000123},
		{Value: []byte("\uFEFFé"), Headers: []batch.Header{
			{Key: []byte("a")}, {Key: []byte("a"), Value: []byte{}}, {Key: []byte{0xfe}, Value: []byte{0xff}}, {Key: []byte{}, Value: []byte("x")},
		}},
	}
	for _, p := range []Program{
		script("function transform(r) { return r }"), script("const transform = r => [{...r}]"), goModule(t, "examples/passthrough"),
	} {
		f := newHost(t, Options{}).Function(p, nil)
		for i, want := range records {
			in := want
			in.Topic, in.Partition, in.Offset, want.Partition = "orders", 3, 99, -1
			if got := outputsOf(t, f, in); !reflect.DeepEqual(got, []Record{want}) {
				t.Errorf("%s: record %d became %.200s", p.Language, i, fmt.Sprint(got))
			}
		}
	}
}
