package sandbox

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestModuleThatMisbehavesFailsOnlyThatRecord(t *testing.T) {
	t.Parallel()
	bad := func(code ...[]byte) Program { return module{onBad: slices.Concat(code...)}.program() }
	const malformed = "trapped: emit: the record is malformed: "
	for name, c := range map[string]struct {
		program Program
		want    string
	}{
		"trap":           {bad(echo, unreachable), "trapped: wasm error: unreachable"},
		"reject":         {bad(echo, inputSize, i32(4), []byte{0x6b}, i32(4), call(fnReject)), "rejected: bad!"},
		"drop":           {bad([]byte{0x0f}), ""},
		"loop":           {impatient(bad(forever())), "timed-out: it ran past the time limit of 300ms"},
		"recursion":      {bad(inputSize, call(fnTransform)), "trapped: stack overflow"},
		"grow":           {bad(growOrDie), "out-of-memory: it went past the memory limit of 64 MiB"},
		"grow a table":   {bad([]byte{0xd0, 0x70}, i32(1<<29), []byte{0xfc, 15, 0, 0x1a}), "out-of-memory: ..."},
		"endless output": {bad(forever(echo)), "too-much-output: it went past the output limit of 4.0 MiB"},
		"read outside":   {bad(i32(wasmPage-1), call(fnRead)), "trapped: read: 42 bytes at 65535 are outside the module's memory"},
		"emit outside":   {bad(i32(-1, -1), call(fnEmit)), "trapped: emit: 4294967295 bytes at 4294967295 are outside..."},
		"reject outside": {bad(i32(0, 1<<20), call(fnReject)), "trapped: reject: ..."},
		"long topic":     {bad(store(24, 1<<30)), malformed + "a length points past its end"},
		"many headers":   {bad(store(20, -1)), malformed + "a length points past its end"},
		"bytes left":     {bad(i32(0, 100), call(fnEmit)), malformed + "bytes are left after its end"},
		"bad partition":  {bad(store(16, -2), i32(0), inputSize, call(fnEmit)), malformed + "its partition is negative"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newHost(t, Options{}).Function(c.program, nil)
			expect(t, outcomesOf(t, f, values("a", "b", "bad!", "c")), "a", "b", c.want, "c")
		})
	}
}

func TestModuleHasNoDirectoryAndNoSocket(t *testing.T) {
	t.Parallel()
	const badDescriptor, word, long = 8, 0x7f, 0x7e
	for name, params := range map[string][]byte{
		"fd_prestat_get": {word, word},
		"sock_accept":    {word, word, word},
		"fd_write":       {word, word, word, word},
		"path_open":      {word, word, word, word, word, long, long, word, word},
	} {
		// The worker's own pipes have these numbers.
		for _, fd := range []int32{requestsFD, answersFD} {
			code := i32(fd)
			for _, kind := range params[1:] {
				code = append(code, map[byte][]byte{word: i32(1), long: {0x42, 0}}[kind]...)
			}
			code = when(slices.Concat(code, call(fnExtra), i32(badDescriptor), []byte{0x47}), unreachable)
			p := module{onBad: code, from: "wasi_snapshot_preview1", name: name, params: params}.program()
			expect(t, outcomesOf(t, newHost(t, Options{}).Function(p, nil), values(name+"!")), name+"!")
		}
	}
}

func TestBadModuleIsRefusedWithTheReason(t *testing.T) {
	t.Parallel()
	cut, huge := module{}.program(), module{}.program()
	cut.Code = cut.Code[:len(cut.Code)-5]
	huge.Code = slices.Concat(huge.Code[:8], []byte{1, 5}, uleb(1<<31)) // it claims two billion types
	for reason, p := range map[string]Program{
		"not a WebAssembly module":        {Language: Wasm, Code: []byte("function"), Limits: DefaultLimits},
		"the module is not valid":         cut,
		`imports "system" from "env"`:     module{from: "env", name: "system"}.program(),
		`imports "open" from "shadowlog"`: module{from: abiModule, name: "open"}.program(),
		"signature mismatch":              module{from: abiModule, name: "emit"}.program(),
		"not export the function":         module{export: "run"}.program(),
		"version 2 of the ABI":            module{start: i32(2)}.program(),
		"starts with 128 MiB":             module{pages: 2048}.program(),
		"has failed: wasm error":          module{start: unreachable}.program(),
		"has failed: emit: there is no":   module{start: slices.Concat(i32(0, 36), call(fnEmit), i32(1))}.program(),
		"past the memory limit":           module{start: append(growOrDie, i32(1)...)}.program(),
		"past the time limit":             impatient(module{start: append(forever(), i32(1)...)}.program()),
		"":                                huge,
	} {
		t.Run(reason, func(t *testing.T) { expectRefusal(t, p, reason) })
	}
}

func TestGoGuestIsConfinedAndItsFailuresAreExplained(t *testing.T) {
	t.Parallel()
	var log logLines
	dir, host, p := t.TempDir(), newHost(t, Options{CacheDir: t.TempDir()}), goModule(t, "internal/sandbox/testdata/guest")
	present, absent := filepath.Join(dir, "present"), filepath.Join(dir, "absent")
	if err := os.WriteFile(present, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	p.Env = map[string]string{"A": "1", "B": "é"}
	f := host.Function(p, log.add)
	expect(t, outcomesOf(t, f, values("print one\ntwo", "env", "reject no", "panic oh", "grow", "read "+present, "write "+absent, "last")),
		"print one\ntwo", "A=1 B=é", "rejected: no", "trapped: panic: oh", "out-of-memory: ...", "rejected: open ...", "rejected: open ...", "last")
	expect(t, log.lines[:3], "one", "two", "panic: oh")
	if _, err := os.Stat(absent); err == nil {
		t.Error("the guest has written a file")
	}
	got := outputsOf(t, f, Record{Topic: "in", Partition: 2, Offset: 7, Time: 100, Key: []byte("k"), Value: []byte("route")})
	if want := []Record{{Topic: "other", Time: 5, Value: []byte("{in 2 7}")}, {Partition: -1, Time: 100, Key: []byte("k")}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	expect(t, outcomesOf(t, host.Function(impatient(p), nil), values("sleep", "a")), "timed-out: ...", "a")
	p.Env = map[string]string{"FORGET": "yes"}
	if err := host.Function(p, nil).Load(t.Context()); err == nil || !strings.Contains(err.Error(), "transform.Register") {
		t.Errorf("a module that registers nothing gives %v", err)
	}
}

func TestCacheIsBoundedAndSurvivesDamage(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	host, p := newHost(t, Options{CacheDir: dir}), module{}.program()
	kept := host.Function(p, nil)
	expect(t, outcomesOf(t, kept, values("a")), "a")
	files, _ := filepath.Glob(filepath.Join(kept.cacheDir, "*", "*"))
	if len(files) == 0 {
		t.Fatal("nothing is cached")
	} else if err := os.Chtimes(kept.cacheDir, time.Time{}, time.Unix(1, 0)); err != nil {
		t.Fatal(err)
	}
	for i := range spareModules + 2 {
		f := host.Function(module{pages: 2 + i}.program(), nil)
		expect(t, outcomesOf(t, f, values("a")), "a")
		f.Close()
	}
	if left, _ := os.ReadDir(dir); len(left) != spareModules+1 {
		t.Errorf("%d modules are cached", len(left))
	}
	for _, file := range files {
		if err := os.Truncate(file, 30); err != nil {
			t.Fatal(err)
		}
	}
	expect(t, outcomesOf(t, host.Function(p, nil), values("a")), "a")
}

// wazero has a checksum of the code, and none of the count and the offsets of the functions before it.
func TestCacheWithDamageThatWazeroMissesIsNotUsed(t *testing.T) {
	t.Parallel()
	p := module{}.program()
	for _, at := range []int{3, 4 + 3, 4 + 8, 4 + 16} {
		host := newHost(t, Options{CacheDir: t.TempDir()})
		f := host.Function(p, nil)
		expect(t, outcomesOf(t, f, values("a")), "a")
		files, _ := filepath.Glob(filepath.Join(f.cacheDir, "*", "*"))
		if len(files) != 1 {
			t.Fatalf("the cache has %q", files)
		}
		before, _ := os.Stat(files[0])
		expect(t, outcomesOf(t, host.Function(p, nil), values("a")), "a")
		if after, _ := os.Stat(files[0]); !os.SameFile(before, after) || !after.ModTime().Equal(before.ModTime()) {
			t.Error("a sound cache was not used")
		}
		data, _ := os.ReadFile(files[0])
		data[len("WAZEVO")+1+int(data[len("WAZEVO")])+at] ^= 0x70
		if err := os.WriteFile(files[0], data, 0o600); err != nil {
			t.Fatal(err)
		}
		expect(t, outcomesOf(t, host.Function(p, nil), values("a")), "a")
	}
}
