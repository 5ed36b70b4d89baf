package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

var moduleRoot = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("go env GOMOD: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(out))), nil
})

// Path is the absolute path of something in the repository.
func Path(t testing.TB, parts ...string) string {
	t.Helper()
	root, err := moduleRoot()
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(root, filepath.Join(parts...))
}

// build leaves the binary in .tools, since no test's temporary folder lasts as long as the process.
var build = sync.OnceValues(func() (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	binary := filepath.Join(root, ".tools", "shadowlog")
	// Renamed into place, so that another test process never runs half a file.
	draft := fmt.Sprintf("%s.%d", binary, os.Getpid())
	cmd := exec.Command("go", "build", "-o", draft, "./cmd/shadowlog")
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, out)
	}
	return binary, os.Rename(draft, binary)
})

// Binary is $SHADOWLOG_BINARY, an absolute path or one from the repository's root, or else a binary built once a process.
func Binary(t testing.TB) string {
	t.Helper()
	if given := os.Getenv("SHADOWLOG_BINARY"); filepath.IsAbs(given) {
		return given
	} else if given != "" {
		return Path(t, given)
	}
	binary, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return binary
}
