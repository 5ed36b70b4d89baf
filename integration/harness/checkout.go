package harness

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Checkout copies the source, without what is built or hidden, into a new folder.
func Checkout(t testing.TB) string {
	t.Helper()
	root, to := Path(t), t.TempDir()
	entries, err := os.ReadDir(root)
	for i := 0; err == nil && i < len(entries); i++ {
		if name := entries[i].Name(); !strings.HasPrefix(name, ".") && !slices.Contains([]string{"bin", "data", "dist", "replica"}, name) {
			err = copyEntry(entries[i], filepath.Join(root, name), filepath.Join(to, name))
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return to
}

func copyEntry(entry fs.DirEntry, from, to string) error {
	if entry.IsDir() {
		return os.CopyFS(to, os.DirFS(from))
	}
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o600)
}
