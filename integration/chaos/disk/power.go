package disk

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
)

const sectorSize = 512

// Loss counts the unsynced changes that a power loss took.
type Loss struct{ Dropped, Torn, Names int }

// DropUnsynced is a power loss that nothing unsynced under root survives. No process may be using the journal.
func (j Journal) DropUnsynced(root string) (Loss, error) { return j.losePower(root, nil) }

// TearUnsynced is a power loss in which each unsynced write lands, is dropped, or loses or garbles some sectors,
// and changes of names land up to some point. No process may be using the journal.
func (j Journal) TearUnsynced(root string, random *rand.Rand) (Loss, error) {
	return j.losePower(root, random)
}

func (j Journal) losePower(root string, random *rand.Rand) (loss Loss, _ error) {
	renames, _, err := j.loadRenames()
	if err != nil {
		return loss, err
	}
	if random != nil {
		renames = renames[random.IntN(len(renames)+1):]
	}
	for _, r := range slices.Backward(renames) {
		if err := r.undo(); err != nil {
			return loss, err
		}
		loss.Names++
	}
	err = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			err = j.undoEdits(path, random, &loss)
		}
		if errors.Is(err, fs.ErrNotExist) { // a file with no edits, or a root that was never synced
			return nil
		}
		return err
	})
	return loss, errors.Join(err, j.Reset())
}

func (j Journal) undoEdits(path string, random *rand.Rand, loss *Loss) error {
	number, err := inode(path)
	if err != nil {
		return err
	}
	raw, err := os.ReadFile(j.contentsPath(number))
	if err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	edits, _ := decodeEdits(raw)
	for _, e := range slices.Backward(edits) {
		switch {
		case random == nil || random.IntN(3) == 0:
			err = errors.Join(err, e.drop(f))
			loss.Dropped++
		case e.length > 0 && random.IntN(3) > 0:
			err = errors.Join(err, e.tear(f, random))
			loss.Torn++
		}
	}
	// The file may have a second name.
	return errors.Join(err, f.Close(), os.Remove(j.contentsPath(number)))
}

func (e edit) drop(f *os.File) error {
	if _, err := f.WriteAt(e.old, e.off); err != nil || e.length > 0 && e.off+e.length <= e.oldSize {
		return err
	}
	return f.Truncate(e.oldSize)
}

func (e edit) tear(f *os.File, random *rand.Rand) error {
	spoiled := make([]byte, e.length)
	if copy(spoiled, e.old); random.IntN(2) == 0 {
		for i := range spoiled {
			spoiled[i] = byte(random.Uint32())
		}
	}
	odds := 2 + random.IntN(8)
	for at := int64(0); at < e.length; at += sectorSize {
		if random.IntN(odds) == 0 {
			if _, err := f.WriteAt(spoiled[at:min(at+sectorSize, e.length)], e.off+at); err != nil {
				return err
			}
		}
	}
	return nil
}
