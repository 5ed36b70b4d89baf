package tune

import (
	"bytes"
	"io/fs"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"

	"shadowlog/internal/golden"
	"shadowlog/internal/vfs"
	"shadowlog/internal/vfs/memfs"
)

const undoPath = "/var/tune/undo.json"

func newUndoFile() UndoFile { return UndoFile{memfs.New(), undoPath} }

func (m *tree) apply(u UndoFile) []Outcome {
	m.t.Helper()
	outcomes, err := m.Apply(m.findings(), u)
	must(m.t, err)
	return outcomes
}

func (m *tree) undo(u UndoFile) []Outcome {
	m.t.Helper()
	outcomes, err := m.Undo(u)
	must(m.t, err)
	return outcomes
}

// refuse makes writes fail. With a nil error they succeed and do nothing.
func (m *tree) refuse(causes map[string]error) {
	m.store = func(file, value string) error {
		if cause, listed := causes[strings.TrimPrefix(file, m.root)]; !listed {
			return storeValue(file, value)
		} else if cause != nil {
			return &fs.PathError{Op: "write", Path: file, Err: cause}
		}
		return nil
	}
}

func reports(t *testing.T, outcomes []Outcome, path string, result Result, note string) {
	t.Helper()
	for _, o := range outcomes {
		if o.Path == path && o.Result == result && strings.Contains(o.Note, note) {
			return
		}
	}
	t.Errorf("%s is not %s with %q in %+v", path, result, note, outcomes)
}

func writeUndoFile(t *testing.T, text []byte) UndoFile {
	u := newUndoFile()
	must(t, vfs.MkdirAll(u.FS, "/var/tune"))
	must(t, vfs.ReplaceFile(u.FS, u.Path, text))
	return u
}

func TestApplyChangesWhatWasRecommendedAndUndoPutsItBack(t *testing.T) {
	m, u := newTree(t, nil), newUndoFile()
	before, want := m.values(), m.values()
	m.findings()
	m.has(before)
	reports(t, m.apply(u), schedulerPath, Changed, "")
	want[nvmeDir+"/queue/scheduler"], want[cardDir+"/queues/rx-0/rps_cpus"] = "none", "f"
	want["/proc/irq/99/smp_affinity_list"], want["/proc/irq/100/smp_affinity_list"] = "0", "1"
	want[swappinessPath], want[hugePageDir+"enabled"] = "10", "madvise"
	m.has(want)
	text, err := vfs.ReadFile(u.FS, u.Path)
	must(t, err)
	golden.Check(t, "undo-v1.json", text)

	reports(t, m.undo(u), rpsPath, Restored, "")
	m.has(before)
	if again := m.undo(u); len(again) > 0 {
		t.Fatalf("a second undo did %+v", again)
	}
}

func TestAFailedWriteNamesItsCauseAndStopsNoOther(t *testing.T) {
	m, u := newTree(t, nil), newUndoFile()
	const irq = "/proc/irq/99/smp_affinity_list"
	m.refuse(map[string]error{schedulerPath: syscall.EROFS, swappinessPath: syscall.EACCES, irq: syscall.EIO, rpsPath: nil})
	outcomes := m.apply(u)
	reports(t, outcomes, schedulerPath, Failed, "container")
	reports(t, outcomes, swappinessPath, Failed, "as root")
	reports(t, outcomes, irq, Failed, "manages")
	reports(t, outcomes, rpsPath, Failed, `the value is "0"`)
	reports(t, outcomes, hugePageDir+"enabled", Changed, "")
	if undone := m.undo(u); len(undone) != 2 {
		t.Fatalf("undo covers more than what changed: %+v", undone)
	}
}

func TestASecondApplyKeepsTheOriginals(t *testing.T) {
	m, u := newTree(t, nil), newUndoFile()
	before := m.values()
	m.apply(u)
	m.put(files{swappinessPath: "30", "/proc/sys/fs/nr_open": "4096"})
	before["/proc/sys/fs/nr_open"] = "4096"
	reports(t, m.apply(u), swappinessPath, Changed, "")
	m.undo(u)
	m.has(before)
}

func TestUndoLeavesWhatOthersChangedAndRetriesWhatFailed(t *testing.T) {
	m, u := newTree(t, nil), newUndoFile()
	m.apply(u)
	m.put(files{swappinessPath: "5", cardDir: gone, hugePageDir + "enabled": "never"})
	m.refuse(map[string]error{schedulerPath: syscall.EACCES})
	outcomes := m.undo(u)
	reports(t, outcomes, swappinessPath, Skipped, "changed it since")
	reports(t, outcomes, rpsPath, Skipped, "gone")
	reports(t, outcomes, hugePageDir+"enabled", Skipped, "already")
	reports(t, outcomes, schedulerPath, Failed, "as root")
	m.refuse(nil)
	outcomes = m.undo(u)
	if reports(t, outcomes, schedulerPath, Restored, ""); len(outcomes) != 1 || m.text(swappinessPath) != "5" {
		t.Fatalf("got %+v", outcomes)
	}
}

func TestARebootEndsTheOldRecord(t *testing.T) {
	m, u := newTree(t, nil), newUndoFile()
	m.apply(u)
	m.put(files{bootPath: "second", swappinessPath: "40"})
	before := m.values()
	m.apply(u)
	m.undo(u)
	m.has(before)

	m.apply(u)
	m.put(files{bootPath: "third"})
	before = m.values()
	reports(t, m.undo(u), swappinessPath, Skipped, "reboot")
	m.has(before)
}

func TestUndoWritesOnlyItsOwnKindsOfSetting(t *testing.T) {
	m := newTree(t, files{"/etc/other": "1", "/proc/sys/kernel/panic": "1", "/sys/queue/nomerges": "1", swappinessPath: "1"})
	record := undoRecord{Boot: "first", Settings: []saved{{swappinessPath, "60\nmore", []string{"1"}}}}
	for _, path := range []string{"/etc/other", "/proc/sys/kernel/panic", "/sys/block/../queue/nomerges", swappinessPath + "/../../kernel/panic"} {
		record.Settings = append(record.Settings, saved{path, "0", []string{"1"}})
	}
	before := m.values()
	outcomes := m.undo(writeUndoFile(t, record.encode()))
	for _, s := range record.Settings {
		reports(t, outcomes, s.Path, Skipped, "not a setting")
	}
	m.has(before)
}

func TestAnUnusableUndoFileStopsApplyAndUndo(t *testing.T) {
	sound := undoRecord{Boot: "first", Settings: []saved{{swappinessPath, "30", []string{"60"}}}}.encode()
	for want, text := range map[string][]byte{
		"damaged":    sound[:len(sound)/2],
		"checksum":   bytes.Replace(sound, []byte(`"30"`), []byte(`"31"`), 1),
		"version 2":  []byte(`{"format": "shadowlog-tune-undo", "version": 2, "settings": 7}`),
		"other file": []byte(`{}`),
	} {
		m, u := newTree(t, nil), writeUndoFile(t, text)
		before := m.values()
		_, applyErr := m.Apply(m.findings(), u)
		_, undoErr := m.Undo(u)
		for _, err := range []error{applyErr, undoErr} {
			if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), u.Path) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
		m.has(before)
		if after, _ := vfs.ReadFile(u.FS, u.Path); !bytes.Equal(after, text) {
			t.Errorf("%s: the file was replaced", want)
		}
	}
}

func TestOneRunAtATimeChangesSettings(t *testing.T) {
	m, u := newTree(t, nil), newUndoFile()
	lock, err := u.lock()
	must(t, err)
	defer lock.Close()
	if _, err := m.Apply(m.findings(), u); err == nil || !strings.Contains(err.Error(), "another") {
		t.Fatalf("got %v", err)
	}
}

func TestNoSettingChangesBeforeItsOldValueIsDurable(t *testing.T) {
	m := newTree(t, nil)
	before := m.values()
	for steps, done := 0, false; !done; steps++ {
		t.Logf("steps and seed: %d", steps)
		disk := memfs.New()
		disk.CrashAfter(steps)
		_, err := m.Apply(m.findings(), UndoFile{disk, undoPath})
		done = err == nil
		m.undo(UndoFile{disk.PowerCycle(rand.New(rand.NewPCG(uint64(steps), 0))), undoPath})
		m.has(before)
	}
}

func FuzzUndoFile(f *testing.F) {
	f.Add(undoRecord{Boot: "first", Settings: []saved{{swappinessPath, "60", []string{"10"}}}}.encode())
	f.Fuzz(func(t *testing.T, text []byte) {
		if r, err := decodeUndo(text); err == nil {
			_, err = decodeUndo(r.encode())
			must(t, err)
		}
	})
}
