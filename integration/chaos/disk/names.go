package disk

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

// Each unsynced change of names is a numbered folder in here. It holds a note, and links to the files displaced.
const (
	namesDir = "names"
	noteName = "note"
)

// rename is any change to the names in one folder, as what they stood for before it.
type rename struct {
	home   string
	Before []binding
}

type binding struct {
	Path string
	// Kept is a link to the file. If it is empty, the name was a folder's or was free.
	Kept   string
	WasDir bool
}

func (j Journal) loadRenames() (renames []rename, next uint64, _ error) {
	entries, err := os.ReadDir(j.path(namesDir))
	if err != nil {
		return nil, 0, err
	}
	for _, e := range entries {
		number, err := strconv.ParseUint(e.Name(), 16, 64)
		if err != nil {
			return nil, 0, err
		}
		next = number + 1
		r := rename{home: j.path(namesDir, e.Name())}
		// With no whole note, the process died before the change or in its sync.
		if note, err := os.ReadFile(filepath.Join(r.home, noteName)); err == nil && json.Unmarshal(note, &r) == nil {
			renames = append(renames, r)
		}
	}
	return renames, next, nil
}

// change journals what the paths stand for, and then lets apply alter that.
func (d *FS) change(apply func() error, paths ...string) error {
	r := rename{home: d.journal.path(namesDir, fmt.Sprintf("%016x", d.next))}
	d.next++
	err := r.record(paths)
	if err == nil {
		err = apply()
	}
	if err != nil {
		_ = r.forget() // undoing what never happened is harmless
		return err
	}
	d.renames = append(d.renames, r)
	return nil
}

func (r *rename) record(paths []string) error {
	if err := os.Mkdir(r.home, 0o750); err != nil {
		return err
	}
	for i, path := range paths {
		b := binding{Path: filepath.Clean(path), WasDir: isDir(path)}
		if kept := filepath.Join(r.home, strconv.Itoa(i)); !b.WasDir {
			if err := os.Link(path, kept); err == nil {
				b.Kept = kept
			} else if !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		r.Before = append(r.Before, b)
	}
	note, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(r.home, noteName), note, 0o640)
}

// forget removes the note first, so that no note outlives its links.
func (r *rename) forget() error {
	return errors.Join(os.RemoveAll(filepath.Join(r.home, noteName)), os.RemoveAll(r.home))
}

// settle makes the changes in the chosen folders durable, oldest first.
func (d *FS) settle(chosen func(dir string) bool) (err error) {
	d.renames = slices.DeleteFunc(d.renames, func(r rename) bool {
		if !chosen(filepath.Dir(r.Before[0].Path)) {
			return false
		}
		err = errors.Join(err, r.forget())
		return true
	})
	return err
}

func (r *rename) undo() error {
	for _, b := range r.Before {
		err := os.RemoveAll(b.Path)
		switch {
		case err == nil && b.WasDir:
			err = os.Mkdir(b.Path, 0o750)
		case err == nil && b.Kept != "":
			err = os.Link(b.Kept, b.Path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
