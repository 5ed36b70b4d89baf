// Package reload keeps a value in step with the files that it was made from, such as certificates and passwords.
// It starts no goroutine: a use looks at the files, at most once a second.
package reload

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// Every is the longest that a changed file goes unnoticed.
	Every   = time.Second
	maxFile = 1 << 20
)

// File is a path, and the flag that gave it.
type File struct{ Flag, Path string }

// Read returns a text file as UTF-8, without a byte-order mark.
func (f File) Read() ([]byte, error) {
	file, err := os.Open(f.Path)
	var text []byte
	if err == nil {
		defer file.Close()
		text, err = io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFile+1))
	}
	// The path is left out, since it may be the secret itself by mistake.
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the file of --%s: %w", f.Flag, err)
	}
	if len(text) > maxFile {
		return nil, fmt.Errorf("the file of --%s is larger than %d MiB", f.Flag, maxFile>>20)
	}
	return text, nil
}

// Secret returns the one line of text that a file holds.
func (f File) Secret(text []byte) (string, error) {
	secret := strings.Trim(string(text), "\r\n")
	if strings.TrimSpace(secret) == "" || strings.ContainsAny(secret, "\r\n\x00") {
		return "", fmt.Errorf("the file of --%s must hold one line of text", f.Flag)
	}
	return secret, nil
}

// Value is what parse has last made of the files without an error.
type Value[T comparable] struct {
	files  []File
	parse  func(texts [][]byte) (T, error)
	logger *slog.Logger

	mu      sync.Mutex
	value   T
	sum     [sha256.Size]byte
	looked  time.Time
	problem string
}

// New reads the files for the first time.
func New[T comparable](logger *slog.Logger, parse func(texts [][]byte) (T, error), files ...File) (*Value[T], error) {
	v := &Value[T]{files: files, parse: parse, logger: logger}
	_, err := v.look()
	return v, err
}

func (v *Value[T]) look() (changed bool, err error) {
	v.looked = time.Now()
	texts := make([][]byte, len(v.files))
	for i, f := range v.files {
		if texts[i], err = f.Read(); err != nil {
			return false, err
		}
	}
	sum := sha256.Sum256(bytes.Join(texts, []byte{0}))
	if sum == v.sum {
		return false, nil
	}
	value, err := v.parse(texts)
	if err == nil {
		v.value, v.sum = value, sum
	}
	return err == nil, err
}

// Get keeps the old value while the files are wrong, as they are halfway through being replaced.
func (v *Value[T]) Get() T {
	v.mu.Lock()
	defer v.mu.Unlock()
	if time.Since(v.looked) < Every {
		return v.value
	}
	switch changed, err := v.look(); {
	case changed:
		v.problem = ""
		v.logger.Info("reloaded", "flag", "--"+v.files[0].Flag)
	case err != nil && err.Error() != v.problem:
		v.problem = err.Error()
		v.logger.Error("cannot reload, so what was read before stays in use", "error", err)
	}
	return v.value
}
