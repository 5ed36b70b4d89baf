// Package golden pins stored formats to files in testdata, and generated text to the manual, for tests.
package golden

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"shadowlog/internal/codec"
)

// Check fails unless got equals testdata/name. With UPDATE_GOLDEN=1 it writes the file instead.
func Check(t *testing.T, name string, got []byte) {
	t.Helper()
	path := filepath.Join("testdata", name)
	if os.Getenv("UPDATE_GOLDEN") == "1" {
		if err := os.MkdirAll("testdata", 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, got, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(got, want) {
		t.Fatalf("the format in %s changed: give it a new version and keep reading the old one", path)
	}
}

// Reseal returns a copy of an envelope with its length and checksum made right, so that a fuzzer gets past them.
func Reseal(raw []byte) []byte {
	raw = bytes.Clone(raw)
	if end := len(raw) - 4; len(raw) >= codec.Overhead {
		binary.LittleEndian.PutUint32(raw[6:], uint32(len(raw)-codec.Overhead))
		binary.LittleEndian.PutUint32(raw[end:], codec.Checksum(raw[:end]))
	}
	return raw
}

// ResealNested returns a copy in which every whole envelope, at any depth, has the right checksum. Lengths stay as they are.
func ResealNested(raw []byte) []byte {
	raw = bytes.Clone(raw)
	// Backwards, since an outer checksum covers the inner ones.
	for at := len(raw) - codec.Overhead; at >= 0; at-- {
		if b := raw[at:]; string(b[:2]) == "SL" {
			if end := codec.HeaderSize + int(binary.LittleEndian.Uint32(b[6:])); end+4 <= len(b) {
				binary.LittleEndian.PutUint32(b[end:], codec.Checksum(b[:end]))
			}
		}
	}
	return raw
}

// Section fails unless a page has this text between the marks <!-- name --> and <!-- end -->. With UPDATE_GOLDEN=1 it puts it there.
func Section(t *testing.T, path, name, text string) {
	t.Helper()
	opening, closing := "<!-- "+name+" -->\n", "<!-- end -->\n"
	page, err := os.ReadFile(path)
	before, rest, _ := strings.Cut(string(page), opening)
	old, after, marked := strings.Cut(rest, closing)
	if err == nil && marked && os.Getenv("UPDATE_GOLDEN") == "1" {
		old, err = text, os.WriteFile(path, []byte(before+opening+text+closing+after), 0o644)
	}
	if err != nil || !marked || old != text {
		t.Fatalf("the %s in %s are out of date: run make reference (marks found: %v, error %v)", name, path, marked, err)
	}
}
