package tune

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"shadowlog/internal/vfs"
	"shadowlog/internal/vfs/memfs"
)

// hookedDisk calls a function at each sync.
type hookedDisk struct {
	*memfs.FS
	onSync func()
}

type hookedFile struct {
	vfs.File
	onSync func()
}

func (d hookedDisk) Open(path string, mode vfs.Mode) (vfs.File, error) {
	f, err := d.FS.Open(path, mode)
	return hookedFile{f, d.onSync}, err
}

func (f hookedFile) Sync() error { f.onSync(); return nil }

func TestMeasurementStopsAtItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := hookedDisk{memfs.New(), func() { time.Sleep(10 * time.Millisecond) }}
		got, err := Measure(t.Context(), disk, "/", 16<<20, 100*time.Millisecond)
		must(t, err)
		got.MBPerSecond = float64(int(got.MBPerSecond))
		if want := (Speed{true, 5, 104, 5, 10_000, 10_000}); got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	})
}

func TestMeasurementSparesAFullDiskAndNoticesThePageCache(t *testing.T) {
	disk := hookedDisk{memfs.New(), func() {}}
	disk.DisableDirect()
	disk.SetFree(25 << 20)
	if got, err := Measure(t.Context(), disk, "/", 1<<30, time.Hour); err != nil || got.Direct || got.LargeWrites != 2 || got.SmallWrites != 512 {
		t.Fatalf("got %+v, %v", got, err)
	}
	disk.SetFree(5 << 20)
	if _, err := Measure(t.Context(), disk, "/", 1<<30, time.Hour); err == nil {
		t.Fatal("measured a full disk")
	}
}

func TestMeasurementHasNoFileToLeaveBehind(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	mem := memfs.New()
	disk := hookedDisk{mem, func() {
		if names, _ := mem.List("/"); len(names) > 0 {
			t.Errorf("a kill would leave %v", names)
		}
		interrupt()
	}}
	if _, err := Measure(ctx, disk, "/", 4<<20, time.Hour); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}

func TestAMissingFolderIsJudgedByTheOneAboveIt(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	must(t, os.Mkdir(dir+"/disk", 0o755))
	must(t, os.Symlink("disk", dir+"/link"))
	if got, err := NearestFolder(dir + "/link/not/yet"); err != nil || got != dir+"/disk" {
		t.Fatalf("got %q, %v", got, err)
	}
	must(t, os.WriteFile(dir+"/file", nil, 0o644))
	if _, err := NearestFolder(dir + "/file"); err == nil {
		t.Fatal("took a file for a folder")
	}
}
