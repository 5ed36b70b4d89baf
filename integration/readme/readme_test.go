//go:build integration

package readme

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"shadowlog/integration/harness"
)

// A block of commands, and what the page says that they print.
var block = regexp.MustCompile("(?s)```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?")

func read(t *testing.T, path ...string) string {
	text, err := os.ReadFile(harness.Path(t, path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestCommandsRunAsTheyAreWritten(t *testing.T) {
	page, script, promised := read(t, "README.md"), "", []string{}
	for _, b := range block.FindAllStringSubmatch(page, -1) {
		if !strings.HasPrefix(b[1], "make test") {
			script, promised = script+b[1], slices.AppendSeq(promised, strings.Lines(b[2]))
			continue
		}
		// This test is part of one of these, so it can only check that they are run.
		for line := range strings.Lines(b[1]) {
			if command, _, _ := strings.Cut(line, "#"); !strings.Contains(read(t, ".ci", "run"), "\n"+strings.TrimSpace(command)+"\n") {
				t.Errorf(".ci/run lacks %q", command)
			}
		}
	}
	// The commands must not reach a node that a developer has running.
	for _, port := range append(regexp.MustCompile(`:\d{4,5}\b`).FindAllString(script, -1), ":9092", ":9093", ":9644") {
		listener, err := net.Listen("tcp", "127.0.0.1"+port)
		if err != nil {
			t.Fatalf("the README's ports must be free: %v", err)
		}
		_ = listener.Close()
	}

	ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "bash", "-euo", "pipefail", "-c", script)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "SHADOWLOG_") }), "SHADOWLOG_PROFILES="+os.DevNull)
	// A file, since the nodes in the background would keep a pipe open.
	out, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = harness.Checkout(t), out, out, &syscall.SysProcAttr{Setpgid: true}
	if err = cmd.Start(); err != nil {
		t.Fatal(err)
	}
	err = cmd.Wait()
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // the group that was made for the script
	printed, unread := os.ReadFile(out.Name())
	if err = errors.Join(err, unread); err != nil || len(promised) == 0 {
		t.Fatalf("%v\n%s", err, printed)
	}
	rest := string(printed)
	for _, line := range promised {
		var found bool
		if _, rest, found = strings.Cut(rest, line); !found {
			t.Fatalf("the README shows %q, and the commands printed\n%s", line, printed)
		}
	}
}
