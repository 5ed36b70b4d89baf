// Package tune measures a disk as the log uses it, checks the Linux settings that matter to a node, and changes them.
//
// Checks only read. Apply and Undo write only the kinds of path and value in settings.go, and an old value is durable
// in the undo file before its setting changes. The package starts no goroutines.
package tune

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// Kernel is a tree that has sys and proc in it. Paths in this package are as that kernel names them, such as /proc/swaps.
type Kernel struct {
	root string
	// store stands in for the write in tests, since a plain file cannot refuse a value as the kernel does.
	store func(file, value string) error
}

// At returns the kernel under root, which is "/" for the running one.
func At(root string) Kernel { return Kernel{root: root, store: storeValue} }

func (k Kernel) file(path string) string { return filepath.Join(k.root, path) }

func (k Kernel) read(path string) (string, error) {
	data, err := os.ReadFile(k.file(path))
	return strings.TrimSpace(string(data)), err
}

// text is empty if the file cannot be read.
func (k Kernel) text(path string) string {
	text, _ := k.read(path)
	return text
}

func (k Kernel) exists(path string) bool {
	_, err := os.Stat(k.file(path))
	return err == nil
}

// list is empty if the folder cannot be read.
func (k Kernel) list(dir string) (names []string) {
	entries, _ := os.ReadDir(k.file(dir))
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

// resolve follows links, of which sysfs is largely made. It is empty if path leads nowhere in the tree.
func (k Kernel) resolve(path string) string {
	root, rootErr := filepath.EvalSymlinks(k.root)
	target, err := filepath.EvalSymlinks(k.file(path))
	if rootErr != nil || err != nil {
		return ""
	}
	inside, err := filepath.Rel(root, target)
	if err != nil || !filepath.IsLocal(inside) {
		return ""
	}
	return filepath.Join("/", inside)
}

// offLimits keeps a test that forgot its fake tree from changing the machine that runs it.
func (k Kernel) offLimits() bool {
	root, _ := os.Stat(k.file("."))
	machine, _ := os.Stat("/")
	return testing.Testing() && (k.root == "" || os.SameFile(root, machine))
}

func storeValue(file, value string) error {
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value + "\n")
	return errors.Join(err, f.Close())
}

func isNumber(text string) bool {
	_, err := strconv.ParseUint(text, 10, 64)
	return err == nil
}
