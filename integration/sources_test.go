//go:build integration

package integration

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// A file travels as one record that names it, and then one for each line. The marks keep every record from being
// empty, which kcat would drop.
const (
	nameMark = "@"
	lineMark = "|"
)

// Larger files are generated, and some have a line that is longer than a batch may be.
const maxSourceSize = 256 << 10

type source struct{ path, text string }

// goSources deals about this many bytes of Go's own source files into piles.
func goSources(t *testing.T, piles, bytes int) [][]source {
	t.Helper()
	// The slash follows a link, which is how some distributions lay the tree out.
	root := filepath.Join(strings.TrimSpace(run(t, "go", "env", "GOROOT")), "src") + "/"
	dealt, count := make([][]source, piles), 0
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || filepath.Ext(path) != ".go" {
			return err
		}
		text, err := os.ReadFile(path)
		if err != nil || len(text) > maxSourceSize {
			return err
		}
		dealt[count%piles] = append(dealt[count%piles], source{path, string(text)})
		count++
		if bytes -= len(text); bytes <= 0 {
			return fs.SkipAll
		}
		return nil
	})
	if err != nil || bytes > 0 {
		t.Fatalf("%s is %d bytes short, error %v", root, bytes, err)
	}
	return dealt
}

func toRecords(files []source) (records []string) {
	for _, file := range files {
		records = append(records, nameMark+file.path)
		for line := range strings.SplitSeq(file.text, "\n") {
			records = append(records, lineMark+line)
		}
	}
	return records
}

// sameFiles rebuilds files from records, and compares them with the originals. Only one list of records rebuilds
// them, so it also fixes the record at each offset.
func sameFiles(t *testing.T, where string, records []string, files []source) {
	t.Helper()
	offset := 0
	for _, file := range files {
		if offset == len(records) || records[offset] != nameMark+file.path {
			t.Fatalf("%s: %s does not start at offset %d of %d", where, file.path, offset, len(records))
		}
		var lines []string
		for offset++; offset < len(records) && strings.HasPrefix(records[offset], lineMark); offset++ {
			lines = append(lines, records[offset][len(lineMark):])
		}
		if strings.Join(lines, "\n") != file.text {
			t.Fatalf("%s: %s, which ends at offset %d, came back changed", where, file.path, offset)
		}
	}
	if offset != len(records) {
		t.Fatalf("%s: got %d records, want %d", where, len(records), offset)
	}
}
