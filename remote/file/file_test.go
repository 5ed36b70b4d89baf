package file

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"shadowlog/internal/buffer"
	"shadowlog/internal/vfs"
	"shadowlog/internal/vfs/memfs"
	"shadowlog/remote"
	"shadowlog/remote/remotetest"
)

func TestContract(t *testing.T) { remotetest.Contract(t, New(vfs.OS{}, t.TempDir())) }

func TestMissingFolderIsNeitherEmptyNorCreated(t *testing.T) {
	root := filepath.Join(t.TempDir(), "unmounted")
	remotetest.FailsWith(t, New(vfs.OS{}, root), remote.ErrNoBucket)
	if _, err := os.Stat(root); err == nil {
		t.Fatal("the folder was created")
	}
}

func TestObjectIsWholeOrAbsentAfterPowerLoss(t *testing.T) {
	data := buffer.Get(minDirect + 100).B
	for i := range data {
		data[i] = byte(i % 251)
	}
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 0))
		disk := memfs.New()
		disk.CrashAfter(rng.IntN(18))
		createErr := New(disk, "/").Create(t.Context(), "a/b/c", data)
		got, err := New(disk.PowerCycle(rng), "/").Get(t.Context(), "a/b/c")
		if absent := errors.Is(err, remote.ErrNotFound); absent && createErr == nil || !absent && !bytes.Equal(got, data) {
			t.Fatalf("seed %d: create gave %v, then get gave %d bytes and %v", seed, createErr, len(got), err)
		}
	}
}

func TestAbandonedUploadsAreRemoved(t *testing.T) {
	disk := memfs.New()
	if err := errors.Join(disk.Mkdir("/"+tempDir), vfs.ReplaceFile(disk, "/"+tempDir+"/1000-old", nil)); err != nil {
		t.Fatal(err)
	}
	if err := New(disk, "/").Create(t.Context(), "a", nil); err != nil {
		t.Fatal(err)
	}
	if left, _ := disk.List("/" + tempDir); len(left) != 0 {
		t.Fatalf("left behind: %v", left)
	}
}
