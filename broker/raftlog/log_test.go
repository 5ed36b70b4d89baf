package raftlog

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/raft"

	"shadowlog/internal/buffer"
	"shadowlog/internal/codec"
	"shadowlog/internal/hot"
	"shadowlog/internal/vfs"
	"shadowlog/internal/vfs/memfs"
)

const testFileSize = 64 << 10

func options(fsys vfs.FS) Options {
	return Options{FS: fsys, Dir: "/log", FileSize: testFileSize, Memory: 16 << 10}
}

func mustOpen(t *testing.T, opts Options) *Log {
	t.Helper()
	l, err := Open(opts)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func entry(index, term uint64, size int) *raft.Log {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(index), byte(index >> 8), byte(term)}).Read(data)
	return &raft.Log{Index: index, Term: term, Data: data}
}

// fill appends n entries of this size, one a frame.
func fill(t *testing.T, l *Log, n, size int) {
	t.Helper()
	for range n {
		_, last := l.Bounds()
		if err := l.StoreLog(entry(last+1, 1, size)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestPartsAreReadFromMemoryAndDiskWithAndWithoutDirectIO(t *testing.T) {
	buffered := memfs.New()
	buffered.DisableDirect()
	onDisk := options(vfs.OS{})
	onDisk.Dir = t.TempDir()
	for _, opts := range []Options{options(memfs.New()), options(buffered), onDisk} {
		l := mustOpen(t, opts)
		if opts.FS == buffered && l.IsDirect() {
			t.Error("direct I/O is reported where there is none")
		}
		fill(t, l, 40, 5000)
		var parts []hot.Part
		for i := uint64(1); i <= 40; i++ {
			parts = append(parts, hot.Part{Index: i, Pos: uint32(i * 100), Dst: make([]byte, 1000)})
		}
		if err := l.ReadParts(parts); err != nil {
			t.Fatal(err)
		}
		for _, p := range parts {
			if !bytes.Equal(p.Dst, entry(p.Index, 1, 5000).Data[p.Pos:][:1000]) {
				t.Fatalf("entry %d has other bytes", p.Index)
			}
		}
		if err := l.Close(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestManyEntriesCostOneSync(t *testing.T) {
	disk := &vfs.Counted{FS: memfs.New()}
	l := mustOpen(t, options(disk))
	var entries []*raft.Log
	for i := range uint64(100) {
		entries = append(entries, entry(i+1, 1, 100))
	}
	before := disk.Syncs.Load()
	if err := l.StoreLogs(entries); err != nil || disk.Syncs.Load() != before+1 {
		t.Fatalf("%d syncs, error %v", disk.Syncs.Load()-before, err)
	}
}

func TestTrimmedFilesAreRecycledAndTheirFramesStayDead(t *testing.T) {
	disk := memfs.New()
	l := mustOpen(t, options(disk))
	created := 0
	disk.CrashAt(func(op memfs.Op) bool {
		if op.Name == "create" {
			created++
		}
		return false
	})
	for i := range uint64(300) {
		fill(t, l, 1, 100)
		if _, err := l.Trim(i); err != nil {
			t.Fatal(err)
		}
	}
	if created > 2 {
		t.Errorf("%d files were created for 20 rotations", created)
	}
	if err := l.ReadParts([]hot.Part{{Index: 1}}); !errors.Is(err, hot.ErrGone) {
		t.Errorf("reading a trimmed entry: %v", err)
	}
	first, _ := l.Bounds()
	if gotFirst, gotLast := mustOpen(t, options(disk.Restart())).Bounds(); gotFirst != first || gotLast != 300 {
		t.Fatalf("reopened with entries %d to %d, want %d to 300", gotFirst, gotLast, first)
	}
}

func TestDamageIsNeverTakenForATornTail(t *testing.T) {
	flip := func(at int) func([]byte) []byte { return func(b []byte) []byte { b[at] ^= 4; return b } }
	// Twenty frames of a block each: thirteen in the first file, seven in the second.
	const first, second = "/log/0000000000000001.log", "/log/0000000000000002.log"
	for name, c := range map[string]struct {
		path string
		edit func([]byte) []byte
	}{
		"file header":              {second, flip(12)},
		"frame header":             {second, flip(2*buffer.Align + 1)},
		"entry":                    {second, flip(2*buffer.Align + 90)},
		"last entry before a stop": {second, flip(7*buffer.Align + 90)},
		"entry in an older file":   {first, flip(3*buffer.Align + 90)},
		"cut newest file":          {second, func(b []byte) []byte { return b[:4*buffer.Align] }},
		"cut older file":           {first, func(b []byte) []byte { return b[:100] }},
	} {
		t.Run(name, func(t *testing.T) {
			disk := memfs.New()
			l := mustOpen(t, options(disk))
			fill(t, l, 20, 100)
			if err := l.Close(); err != nil {
				t.Fatal(err)
			}
			disk.Damage(c.path, c.edit)
			l, err := Open(options(disk))
			for i := uint64(1); i <= 20 && err == nil; i++ {
				err = l.GetLog(i, new(raft.Log))
			}
			if damage := new(*DamageError); !errors.As(err, damage) || !strings.Contains(err.Error(), c.path) {
				t.Fatalf("got %v, want damage in %s", err, c.path)
			}
		})
	}
}

func TestMissingFileIsDamage(t *testing.T) {
	for _, path := range []string{"/log/0000000000000002.log", "/log/0000000000000003.log"} {
		disk := memfs.New()
		fill(t, mustOpen(t, options(disk)), 35, 100)
		if err := disk.Remove(path); err != nil {
			t.Fatal(err)
		}
		if _, err := Open(options(disk)); err == nil || !strings.Contains(err.Error(), "missing") {
			t.Errorf("without %s: %v", path, err)
		}
	}
}

func TestRecordBytesCannotPoseAsAFrame(t *testing.T) {
	disk := memfs.New()
	l := mustOpen(t, options(disk))
	forged := frame{id: fileID{seq: 1}, index: 9}.encode()
	headerSize := len(frame{id: l.tail.id, index: 1, entries: []location{{term: 1, size: 2 * buffer.Align}}}.encode())
	data := make([]byte, 2*buffer.Align)
	copy(data[buffer.Align-headerSize:], forged)
	if err := l.StoreLog(&raft.Log{Index: 1, Term: 1, Data: data}); err != nil {
		t.Fatal(err)
	}
	disk.Damage(l.tail.path, func(b []byte) []byte {
		if !bytes.HasPrefix(b[2*buffer.Align:], forged) {
			t.Error("the forged frame is not on a block boundary")
		}
		clear(b[buffer.Align:][:512]) // the real frame is torn
		return b
	})
	if _, last := mustOpen(t, options(disk)).Bounds(); last != 0 {
		t.Fatalf("last index %d", last)
	}
}

func TestOnlyAFilesOwnFrameCanBeOfANewerRelease(t *testing.T) {
	newer := frameFormat
	newer.Version++
	for _, own := range []bool{true, false} {
		disk := memfs.New()
		l := mustOpen(t, options(disk))
		id := l.tail.id
		if err := l.Close(); err != nil {
			t.Fatal(err)
		}
		if !own {
			id.salt++ // as in a record that a recycled file still holds
		}
		disk.Damage(l.tail.path, func(b []byte) []byte { copy(b[l.end:], newer.Encode(id.encode)); return b })
		if _, err := Open(options(disk)); own && !errors.Is(err, codec.ErrNewer) || !own && err != nil {
			t.Errorf("the frame is the file's own: %v; got %v", own, err)
		}
	}
}

func TestFullDiskLeavesAFileForArchivingAndRecovers(t *testing.T) {
	disk := memfs.New()
	opts := options(disk)
	opts.Reserve = testFileSize / 2
	l := mustOpen(t, opts)
	disk.SetFree(5 * testFileSize)
	for l.Admits(5000) {
		fill(t, l, 1, 5000)
	}
	disk.SetFree(0)
	fill(t, l, 13, 100)
	var err error
	for err == nil {
		_, last := l.Bounds()
		err = l.StoreLog(entry(last+1, 1, 100))
	}
	if !vfs.IsFull(err) || !l.Full() {
		t.Fatalf("got %v, want a full disk", err)
	}
	disk.SetFree(10 * testFileSize)
	if l.Prepare(); !l.Admits(5000) {
		t.Fatal("still full")
	}
	fill(t, l, 40, 100)
}

// fullDirs is a disk on which syncing a folder needs space that is not there.
type fullDirs struct{ vfs.FS }

func (fullDirs) SyncDir(string) error { return syscall.ENOSPC }

func TestFailedChangeOfFilesIsNotTakenForAPassingFullDisk(t *testing.T) {
	disk := memfs.New()
	l := mustOpen(t, options(disk))
	fill(t, l, 13, 100)
	l.opts.FS = fullDirs{disk}
	if err := l.StoreLog(entry(14, 1, 100)); err == nil || vfs.IsFull(err) {
		t.Fatalf("got %v, which would be waited out for ever", err)
	}
	fill(t, mustOpen(t, options(disk.Restart())), 40, 100)
}

// model is what a log must hold. The state in doubt is the one that a call cut short by a crash was making.
type model struct {
	sure, inDoubt []*raft.Log
	keep          uint64 // entries below it may be trimmed
}

func holds(l *Log, want []*raft.Log, keep uint64) error {
	first, last := l.Bounds()
	var wantLast uint64
	for _, w := range want {
		if w.Index < keep && (w.Index < first || last == 0) {
			continue
		}
		var got raft.Log
		if err := l.GetLog(w.Index, &got); err != nil || got.Term != w.Term || !bytes.Equal(got.Data, w.Data) {
			return fmt.Errorf("entry %d of term %d: got term %d, error %w", w.Index, w.Term, got.Term, err)
		}
		wantLast = w.Index
	}
	if last != wantLast || last != 0 && first < want[0].Index {
		return fmt.Errorf("holds entries %d to %d, want them to end at %d", first, last, wantLast)
	}
	return nil
}

func (m *model) step(l *Log, rng *rand.Rand, term uint64) (err error) {
	next := max(m.keep, 1)
	if len(m.sure) > 0 {
		next = m.sure[len(m.sure)-1].Index + 1
	}
	m.inDoubt = m.sure[:len(m.sure):len(m.sure)]
	switch choice := rng.IntN(20); {
	case choice < 2 && next > m.keep && len(m.sure) > 0:
		from := max(m.keep, m.sure[0].Index, next-min(next, 1+rng.Uint64N(20)))
		m.inDoubt = m.inDoubt[:from-m.sure[0].Index]
		err = l.DeleteRange(from, next-1)
	case choice == 2: // as after a snapshot from a leader
		m.inDoubt = nil
		if err = l.DeleteRange(0, next); err == nil {
			m.keep = next + 5
		}
	case choice < 7:
		m.keep = max(m.keep, next-min(next, rng.Uint64N(10)))
		_, err = l.Trim(m.keep)
	default:
		for i := range 1 + rng.Uint64N(3) {
			m.inDoubt = append(m.inDoubt, entry(next+i, term, rng.IntN(1<<rng.IntN(18))))
		}
		err = l.StoreLogs(m.inDoubt[len(m.sure):])
	}
	if err == nil {
		m.sure = m.inDoubt
	}
	return err
}

func TestSyncedEntriesSurviveSeededCrashes(t *testing.T) {
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 1))
		disk, m := memfs.New(), model{}
		for life := range uint64(8) {
			disk.CrashAfter(rng.IntN(80))
			l, err := Open(options(disk))
			if err == nil {
				_, err = disk.Free("/") // Open outlives a crash while it makes a spare file
			}
			if err == nil {
				if holds(l, m.inDoubt, m.keep) == nil {
					m.sure = m.inDoubt
				} else if err := holds(l, m.sure, m.keep); err != nil {
					t.Fatalf("seed %d, life %d: %v", seed, life, err)
				}
			}
			for term := life * 30; err == nil; term++ {
				err = m.step(l, rng, term)
			}
			if !errors.Is(err, memfs.ErrCrashed) {
				t.Fatalf("seed %d, life %d: %v", seed, life, err)
			}
			if rng.IntN(4) == 0 {
				disk = disk.Restart()
			} else {
				disk = disk.PowerCycle(rng)
			}
		}
	}
}
