package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"shadowlog/internal/tune"
)

const fakeHugePages = "sys/kernel/mm/transparent_hugepage/enabled"

// fakeMachine is a root in which huge pages are off.
func fakeMachine(t *testing.T) string {
	root := t.TempDir()
	file := filepath.Join(root, fakeHugePages)
	if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(file, []byte("madvise [never]\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	return root
}

func tryTune(root string, linux bool, args ...string) (string, error) {
	var out strings.Builder
	cmd := tuneCommand(tune.At(root), linux)
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetOut(&out)
	cmd.SetArgs(args)
	err := cmd.Execute()
	return out.String(), err
}

func TestTuneChangesSettingsOnlyWithApplyAndUndoesThat(t *testing.T) {
	root := fakeMachine(t)
	data, undoFile := "--data-dir="+root+"/data", "--undo-file="+root+"/state/undo.json"
	for _, step := range []struct {
		args           []string
		prints, leaves string
	}{
		{[]string{"--undo", undoFile}, "Nothing to undo", "madvise [never]\n"},
		{[]string{data, "--skip-measure"}, "--apply would change 1 setting", "madvise [never]\n"},
		{[]string{data, "--skip-measure", "--apply", undoFile}, "do not survive a reboot", "madvise\n"},
		{[]string{data, "--skip-measure", "--apply", undoFile}, "Nothing to change", "madvise\n"},
		{[]string{"--undo", undoFile}, "Restored 1 setting", "never\n"},
	} {
		out, err := tryTune(root, true, step.args...)
		value, _ := os.ReadFile(filepath.Join(root, fakeHugePages))
		if err != nil || !strings.Contains(out, step.prints) || string(value) != step.leaves {
			t.Fatalf("%v left %q, with error %v and output\n%s", step.args, value, err, out)
		}
	}
}

func TestTuneFailsIfASettingDoes(t *testing.T) {
	root := fakeMachine(t)
	// A value of an unknown form could not be put back.
	for name, text := range map[string]string{"proc/swaps": "heading\nswap", "proc/sys/vm/swappiness": "+60"} {
		_ = os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755)
		if err := os.WriteFile(filepath.Join(root, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	out, err := tryTune(root, true, "--data-dir", root, "--skip-measure", "--apply", "--undo-file", root+"/undo.json")
	if failsWith(t, err, "could not write 1 setting"); !strings.Contains(out, "failed: ") || !strings.Contains(out, "Changed 1 setting") {
		t.Fatal(out)
	}
}

func TestTuneMeasuresEverywhereAndChecksOnLinux(t *testing.T) {
	for _, linux := range []bool{true, false} {
		dir := t.TempDir()
		out, err := tryTune(fakeMachine(t), linux, "--data-dir", dir+"/data", "--measure-size=1MiB", "--measure-time=10ms", "--json")
		var r tuneReport
		if err != nil || json.Unmarshal([]byte(out), &r) != nil || r.Speed == nil || r.Speed.MBPerSecond <= 0 || linux != (len(r.Findings) > 0) {
			t.Fatalf("got %v and %s", err, out)
		}
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			t.Fatalf("it left %v", left)
		}
	}
}

func TestTuneRefusesFlagsThatWouldDoNothing(t *testing.T) {
	for args, want := range map[string]string{
		"--apply --undo": "either", "--undo --data-dir=x": "takes only", "--undo-file=x": "goes with",
		"--skip-measure --measure-time=1s": "cannot go with", "--measure-time=0": "more than 0", "--measure-size=4KiB": "1MiB",
	} {
		_, err := tryTune(t.TempDir(), true, strings.Fields(args)...)
		failsWith(t, err, want)
	}
	_, err := tryTune(t.TempDir(), false, "--apply")
	failsWith(t, err, "unknown flag")
}

func TestTuningPageNamesEveryFlag(t *testing.T) {
	page, err := os.ReadFile("../../docs/tuning.md")
	if err != nil {
		t.Fatal(err)
	}
	tuneCommand(tune.At(t.TempDir()), true).Flags().VisitAll(func(flag *pflag.Flag) {
		if !strings.Contains(string(page), "`--"+flag.Name+"`") {
			t.Errorf("--%s is not on the page", flag.Name)
		}
	})
}
