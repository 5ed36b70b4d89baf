package tune

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"shadowlog/internal/codec"
	"shadowlog/internal/vfs"
)

const (
	undoFormat  = "shadowlog-tune-undo"
	undoVersion = 1
)

// UndoFile is where the old values are kept.
type UndoFile struct {
	FS   vfs.FS
	Path string
}

type undoHeader struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
}

// undoRecord is JSON so that an operator can put the values back without this program.
type undoRecord struct {
	undoHeader
	// Boot is the kernel's ID for this boot. In another, the same names and numbers may be other devices.
	Boot     string  `json:"boot_id"`
	Settings []saved `json:"settings"`
	Checksum uint32  `json:"crc32c"`
}

type saved struct {
	Path     string `json:"path"`
	Original string `json:"original"`
	// Applied has each value that was to be written, since a crash leaves it unknown whether the last one was.
	Applied []string `json:"applied"`
}

func (r undoRecord) checksum() uint32 {
	r.Checksum = 0
	compact, _ := json.Marshal(r) // strings and numbers cannot fail
	return codec.Checksum(compact)
}

func (r undoRecord) encode() []byte {
	r.undoHeader = undoHeader{undoFormat, undoVersion}
	r.Checksum = r.checksum()
	text, _ := json.MarshalIndent(r, "", "  ")
	return append(text, '\n')
}

func decodeUndo(text []byte) (r undoRecord, _ error) {
	const remedy = "put back by hand what it lists, or reboot, and then remove it"
	// The header is read alone, since a newer version may have other types in the rest.
	switch err := json.Unmarshal(text, &r.undoHeader); {
	case err != nil:
		return r, fmt.Errorf("it is damaged (%w): %s", err, remedy)
	case r.Format != undoFormat:
		return r, errors.New("it is some other file: check --undo-file")
	case r.Version > undoVersion:
		return r, fmt.Errorf("it has version %d, and this release reads up to %d: use the release that wrote it", r.Version, undoVersion)
	}
	if json.Unmarshal(text, &r) != nil || r.Checksum != r.checksum() {
		return r, errors.New("it is damaged (the checksum does not match): " + remedy)
	}
	return r, nil
}

// lock keeps a second run from recording the first one's values as the originals.
func (u UndoFile) lock() (io.Closer, error) {
	var lock io.Closer
	err := vfs.MkdirAll(u.FS, filepath.Dir(u.Path))
	if err == nil {
		lock, err = u.FS.Lock(u.Path + ".lock")
	}
	switch {
	case errors.Is(err, vfs.ErrLocked):
		return nil, fmt.Errorf("another 'shadowlog tune' is using %s: wait for it", u.Path)
	case err != nil:
		return nil, fmt.Errorf("cannot use the undo file (%w): run this as root, or give another --undo-file", err)
	}
	return lock, nil
}

// load returns an empty record if there is no file.
func (u UndoFile) load() (r undoRecord, _ error) {
	text, err := vfs.ReadFile(u.FS, u.Path)
	if err == nil {
		r, err = decodeUndo(text)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return undoRecord{}, fmt.Errorf("cannot use the undo file %s: %w", u.Path, err)
	}
	return r, nil
}

// save removes the file if the record is empty.
func (u UndoFile) save(r undoRecord) (err error) {
	if len(r.Settings) > 0 {
		err = vfs.ReplaceFile(u.FS, u.Path, r.encode())
	} else if err = u.FS.Remove(u.Path); err == nil {
		err = u.FS.SyncDir(filepath.Dir(u.Path))
	} else if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("cannot write the undo file: %w", err)
	}
	return nil
}
