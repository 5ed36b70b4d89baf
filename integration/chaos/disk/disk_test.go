package disk

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"shadowlog/internal/buffer"
	"shadowlog/internal/vfs"
)

type machine struct {
	*FS
	t    *testing.T
	root string
}

func boot(t *testing.T) *machine {
	journal := Journal(filepath.Join(t.TempDir(), "journal"))
	m := &machine{t: t, root: t.TempDir(), FS: &FS{journal: journal}}
	m.must(journal.Reset())
	m.restart()
	return m
}

func (m *machine) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

// restart is kill -9: the new file system knows only the journal.
func (m *machine) restart() {
	var err error
	m.FS, err = Mount(m.journal)
	m.must(err)
}

func (m *machine) at(name string) string { return filepath.Join(m.root, name) }

func (m *machine) file(name string, mode vfs.Mode) vfs.File {
	m.t.Helper()
	f, err := m.Open(m.at(name), mode)
	m.must(err)
	m.t.Cleanup(func() { _ = f.Close() })
	return f
}

func (m *machine) write(f vfs.File, data []byte, off int64) {
	m.t.Helper()
	_, err := f.WriteAt(data, off)
	m.must(err)
}

func (m *machine) holds(want map[string]string) {
	m.t.Helper()
	entries, err := os.ReadDir(m.root)
	m.must(err)
	got := map[string]string{}
	for _, e := range entries {
		data, _ := os.ReadFile(m.at(e.Name())) // a folder reads as empty
		got[e.Name()] = string(data)
	}
	if !maps.Equal(got, want) {
		m.t.Fatalf("the disk holds %q, want %q", got, want)
	}
}

func TestUnsyncedChangesOutliveAKillAndNotAPowerLoss(t *testing.T) {
	m := boot(t)
	synced := map[string]string{"edited": "abcdef", "emptied": "old", "moved": "from", "replaced": "to", "removed": "kept"}
	for name, data := range synced {
		m.must(vfs.ReplaceFile(m, m.at(name), []byte(data)))
	}
	edited := m.file("edited", vfs.Write)
	m.write(edited, []byte("XYZ"), 4)
	m.write(edited, []byte("12"), 3)
	m.file("emptied", vfs.Create)
	m.must(m.file("unnamed", vfs.Create).Sync())
	m.must(m.Rename(m.at("moved"), m.at("replaced")))
	m.restart()
	m.must(m.Remove(m.at("removed")))
	m.must(m.Mkdir(m.at("folder")))
	m.holds(map[string]string{"edited": "abc12YZ", "emptied": "", "unnamed": "", "replaced": "from", "folder": ""})

	loss, err := m.journal.DropUnsynced(m.root)
	if m.must(err); loss != (Loss{Dropped: 3, Names: 4}) {
		t.Errorf("lost %+v", loss)
	}
	m.holds(synced)
}

func TestSyncCoversWhatAKilledProcessWrote(t *testing.T) {
	m := boot(t)
	m.write(m.file("a", vfs.Create), []byte("written"), 0)
	m.write(m.file("b", vfs.Create), []byte("only named"), 0)
	m.restart()
	m.must(m.file("a", vfs.Write).Sync())
	m.must(m.SyncDir(m.root))
	_, err := m.journal.DropUnsynced(m.root)
	m.must(err)
	m.holds(map[string]string{"a": "written", "b": ""})
}

func TestTearsSpoilOnlyTheUnsyncedBlockOfADirectFile(t *testing.T) {
	block := buffer.Get(buffer.Align)
	defer block.Release()
	copy(block.B, bytes.Repeat([]byte{7}, buffer.Align))
	fates := map[string]bool{}
	for seed := range uint64(40) {
		m := boot(t)
		f := m.file("log", vfs.Create|vfs.Direct)
		m.must(f.Allocate(3 * buffer.Align))
		m.write(f, block.B, 0)
		m.must(f.Sync())
		m.must(m.SyncDir(m.root))
		m.write(f, block.B, buffer.Align)
		_, err := m.journal.TearUnsynced(m.root, rand.New(rand.NewPCG(seed, 0)))
		m.must(err)
		data, err := os.ReadFile(m.at("log"))
		m.must(err)
		zeros := make([]byte, buffer.Align)
		if len(data) != 3*buffer.Align || !bytes.HasPrefix(data, block.B) || !bytes.HasSuffix(data, zeros) {
			t.Fatalf("seed %d changed what was synced", seed)
		}
		switch written := data[buffer.Align:][:buffer.Align]; {
		case bytes.Equal(written, block.B):
			fates["landed"] = true
		case bytes.Equal(written, zeros):
			fates["dropped"] = true
		default:
			fates["torn"] = true
		}
	}
	if len(fates) != 3 {
		t.Fatalf("the write was only %v", fates)
	}
}

func TestFullDiskTakesWritesOnlyInAllocatedSpace(t *testing.T) {
	m := boot(t)
	f := m.file("log", vfs.Create)
	m.must(f.Allocate(10))
	m.must(m.journal.Set(Full, true))
	m.write(f, []byte("0123456789"), 0)
	_, err := f.WriteAt([]byte("x"), 10)
	if free, _ := m.Free(m.root); free != 0 || !vfs.IsFull(err) || !vfs.IsFull(f.Allocate(11)) || !vfs.IsFull(m.Mkdir(m.at("folder"))) {
		t.Fatalf("%d bytes are free, or something grew (%v)", free, err)
	}
	m.must(m.journal.Set(Full, false))
	m.write(f, []byte("x"), 10)
}

func TestStalledSyncWaitsForTheSwitch(t *testing.T) {
	m := boot(t)
	f := m.file("log", vfs.Create)
	m.must(m.journal.Set(Stalled, true))
	synced := make(chan error, 1)
	go func() { synced <- f.Sync() }()
	select {
	case err := <-synced:
		t.Fatalf("the sync did not wait, and gave %v", err)
	case <-time.After(50 * time.Millisecond):
	}
	m.must(m.journal.Set(Stalled, false))
	m.must(<-synced)
}
