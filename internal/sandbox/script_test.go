package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"shadowlog/internal/batch"
)

// evaluator runs each record's value as the body of the function.
const evaluator = `function transform(r) { return new Function("r", r.value.text())(r) }`

func TestScriptResultsAreReadStrictly(t *testing.T) {
	t.Parallel()
	f := newHost(t, Options{}).Function(script(evaluator), nil)
	for body, want := range map[string]string{
		`return null`: "",
		`return []`:   "",
		`return [{value: "é"}, {value: new Uint8Array([65, 66])}]`: "é+AB",
		`return {value: r.value.subarray(1, 4)}`:                   "etu",
		`return {value: r.value.slice(1, 4).text()}`:               "etu",
		`return {value: new Uint8Array([67]).buffer}`:              "C",
		`return {value: "" + Bytes.from([91, 49, 93]).json()[0]}`:  "1",
		`return {value: [typeof require, typeof fetch] + ""}`:      "undefined,undefined",
		`return {value: "" + new Date(0).getTimezoneOffset()}`:     "0",
		`r.value`:                                                       "rejected: transform returned nothing...",
		`return "text"`:                                                 "rejected: transform must return a record...",
		`return new Array(4e9)`:                                         "rejected: transform must return a record...",
		`return {ssn: 1}`:                                               "rejected: a returned record has no value...",
		`return {value: {a: 1}}`:                                        "rejected: a record's value must be a string, bytes or null...",
		`return (async () => r)()`:                                      "rejected: transform returned a promise...",
		`return {...r, partition: 1.5}`:                                 "rejected: a record's partition must be a whole number...",
		`return {...r, timestamp: "now"}`:                               "rejected: a record's timestamp must be a whole number...",
		`return {...r, topic: 1}`:                                       "rejected: a record's topic must be a string...",
		`return {...r, headers: {a: "b"}}`:                              "rejected: a record's headers must be an array...",
		`return {...r, headers: [{value: "b"}]}`:                        "rejected: a record's headers must be an array...",
		`return [r, {get value() { throw "late" }}]`:                    "rejected: late...",
		`throw new Error("no")`:                                         "rejected: Error: no (line 1)",
		`throw {toString() { throw 1 }}`:                                "rejected: it threw a value that cannot be shown...",
		`Bytes.from([255]).text()`:                                      "rejected: TypeError: the bytes are not UTF-8...",
		`(function f() { f() })()`:                                      "trapped: stack overflow",
		`return {get value() { return this.value }}`:                    "trapped: stack overflow",
		`JSON.parse("[".repeat(1e6))`:                                   "...",
		`return Array(1e5).fill(r)`:                                     "too-much-output: ...",
		`return {...r, headers: Array(1e5).fill({key: ""})}`:            "too-much-output: ...",
		`const a = []; for (;;) a.push(new Uint8Array(1 << 20))`:        "out-of-memory: ...",
		`globalThis.a = new ArrayBuffer(2 ** 31); return r`:             "out-of-memory: ...",
		`for (let i = 0; i < 99; i++) new Uint8Array(4e6); return null`: "",
	} {
		t.Run(body, func(t *testing.T) { expect(t, outcomesOf(t, f, values(body, `return {value: "next"}`)), want, "next") })
	}
}

func TestScriptSeesAndSetsEveryField(t *testing.T) {
	t.Parallel()
	var log logLines
	p := script("\uFEFFfunction transform(r) {\r\n" + `console.log(r.source, r.key, env.A, r.timestamp, r.value);` + "\r\n" +
		`return [{topic: "t", partition: 0, timestamp: 5, value: "", headers: [...r.headers, {key: "b"}]}, {value: null}] }`)
	p.Env = map[string]string{"A": "é"}
	header := batch.Header{Key: []byte("a"), Value: []byte("1")}
	got := outputsOf(t, newHost(t, Options{}).Function(p, log.add),
		Record{Topic: "in", Partition: 2, Offset: 7, Time: 100, Key: []byte("k"), Headers: []batch.Header{header}})
	want := []Record{{Topic: "t", Time: 5, Value: []byte{}, Headers: []batch.Header{header, {Key: []byte("b")}}}, {Partition: -1, Time: 100}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	expect(t, log.lines, `{"topic":"in","partition":2,"offset":7} k é 100 null`)
}

func TestBadScriptIsRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	for code, reason := range map[string]string{
		"\r\n\r\nfunction transform( {{":                        "transform.js:3:",
		"let transform = 1":                                     "no function transform",
		"\nthrow new Error('set A')":                            "Error: set A (line 2)",
		"const a = []; for (;;) a.push(new Uint8Array(1e6))":    "memory limit",
		"\xff\xfef\x00":                                         "not UTF-8",
		strings.Repeat("(", 1<<20) + strings.Repeat(")", 1<<20): "",
	} {
		expectRefusal(t, script(code), reason)
	}
}

func TestSourceMapsAreNotRead(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "a.map")
	if err := os.WriteFile(path, []byte("not a source map, so reading it would fail"), 0o600); err != nil {
		t.Fatal(err)
	}
	comment := "\n//# sourceMappingURL=file://" + path
	f := newHost(t, Options{}).Function(script(evaluator+comment), nil)
	expect(t, outcomesOf(t, f, values(fmt.Sprintf("return {value: eval(%q)}", "'a'"+comment))), "a")
}

func TestLogsAndFailuresAreBounded(t *testing.T) {
	t.Parallel()
	var log logLines
	f := newHost(t, Options{}).Function(script(evaluator), log.add)
	got := outcomesOf(t, f, values(`const s = "a" + "é".repeat(1e4); console.log(s); for (let i = 0; i < 1e4; i++) console.log(i); throw s`))[0]
	for _, text := range []string{strings.TrimPrefix(got, "rejected: "), log.lines[0]} {
		if len(text) > maxText || !utf8.ValidString(text) || !strings.HasPrefix(text, "aéé") {
			t.Errorf("got %d bytes: %.40q", len(text), text)
		}
	}
	if n := len(log.lines); n < logBurst || n > 5*logBurst {
		t.Errorf("%d lines were logged", n)
	}
}
