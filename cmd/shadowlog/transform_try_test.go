package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func runLocally(t *testing.T, cmd *cobra.Command, input string, args ...string) (out, notes string, _ error) {
	var stdout, stderr bytes.Buffer
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetArgs(args)
	cmd.SetIn(strings.NewReader(input))
	cmd.SetOut(&stdout)
	cmd.SetErr(&stderr)
	err := cmd.ExecuteContext(t.Context())
	return stdout.String(), stderr.String(), err
}

func transformFile(t *testing.T, name, code string) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(code), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestTransformInitWritesProjectsThatRun(t *testing.T) {
	for language, file := range map[string]string{"js": "transform.js", "go": "transform.wasm"} {
		dir := filepath.Join(t.TempDir(), "my project")
		out, _, err := runLocally(t, newTransformInit(), "", dir, "--language", language)
		if err != nil || !strings.Contains(out, "cd '"+dir+"'") || !strings.Contains(out, "transform test "+file) {
			t.Fatalf("%s, error %v", out, err)
		}
		if language == "go" {
			build := exec.CommandContext(t.Context(), "sh", "-c", buildGoTransform)
			build.Dir, build.Env = dir, append(os.Environ(), "GOPROXY=off", "GOFLAGS=", "CGO_ENABLED=0")
			if out, err := build.CombinedOutput(); err != nil {
				t.Fatalf("%v: %s", err, out)
			}
		}
		if out, _, err := runLocally(t, newTransformTry(), "hello\r\n", filepath.Join(dir, file), "--inline"); err != nil || out != "HELLO\n" {
			t.Errorf("%s: %q, error %v", language, out, err)
		}
	}
}

func TestTransformInitOverwritesNothing(t *testing.T) {
	mine := transformFile(t, "main.go", "mine")
	_, _, err := runLocally(t, newTransformInit(), "", filepath.Dir(mine), "--language", "go")
	text, _ := os.ReadFile(mine)
	if files, _ := os.ReadDir(filepath.Dir(mine)); err == nil || len(files) != 1 || string(text) != "mine" {
		t.Errorf("there are %d files, main.go has %q, error %v", len(files), text, err)
	}
}

func TestTransformTestPrintsOutputsAndFailures(t *testing.T) {
	path := transformFile(t, "route.js", `function transform(r) {
		switch (r.value.text()) {
		case "bad": throw "no\x1b"
		case "drop": return null
		case "topic": return {...r, topic: env.TO}
		case "partition": return {...r, partition: 2}
		case "log": console.log(r.source)
		}
		return r }`)
	const record = `"timestamp":5,"key":null,"value":"v","headers":[{"key":"a","value":"b"}]}` + "\n"
	for _, c := range []struct{ flags, input, out, notes, err string }{
		{"--env TO=x --key-separator =", "k=topic\nk=drop\nk=partition", "[x] k=topic\n[/2] k=partition\n", "3 records in, 2 out.\n", ""},
		{"--topic a -p 1", "bad\nlog", "log\n", `record 1: rejected: no\u001b (line 3)` + "\n" + `log: {"topic":"a","partition":1,"offset":1}`, "1 of 2"},
		{"--json", "{" + record, `{"topic":"","partition":-1,"offset":0,` + record, "", ""},
		{"--inline", "drop", "", "must give one record", "1 of 1"},
		{"--inline --env TO=x", "topic", "", "cannot name a topic", "1 of 1"},
		{"--inline", "partition", "", "another partition", "1 of 1"},
		{"--inline -p 2", "partition", "[/2] partition\n", "", ""},
		{"--output-limit 1KiB", strings.Repeat("a", 1024), "", "output limit of 1.0 KiB", "1 of 1"},
		{"--json", "plain", "", "", "line 1"},
		{"--env TO", "", "", "", "write name=value"},
		{"--time-limit 1h", "", "", "", "the time limit must be"},
		{"--memory-limit 2GiB", "", "", "", "the memory limit must be"},
	} {
		out, notes, err := runLocally(t, newTransformTry(), c.input, append(strings.Fields(c.flags), path)...)
		if out != c.out || !strings.Contains(notes, c.notes) || (err == nil) != (c.err == "") || err != nil && !strings.Contains(err.Error(), c.err) {
			t.Errorf("%s: printed %q and %q, error %v", c.flags, out, notes, err)
		}
	}
}

func TestTransformTestExplainsAFileThatCannotRun(t *testing.T) {
	for want, path := range map[string]string{
		"no such file":             filepath.Join(t.TempDir(), "a.js"),
		"is a directory":           t.TempDir(),
		"-buildmode=c-shared":      transformFile(t, "main.go", "package main"),
		"neither":                  transformFile(t, "a.py", "pass"),
		"not a WebAssembly module": transformFile(t, "a.wasm", "text"),
		"SyntaxError":              transformFile(t, "a.js", "function ("),
	} {
		if _, _, err := runLocally(t, newTransformTry(), "", path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
