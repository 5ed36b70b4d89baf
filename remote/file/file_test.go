package file

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"shadowlog/internal/buffer"
	"shadowlog/internal/vfs"
	"shadowlog/internal/vfs/memfs"
	"shadowlog/remote"
	"shadowlog/remote/remotetest"
)

func TestContract(t *testing.T) { remotetest.Contract(t, New(vfs.OS{}, t.TempDir())) }

func TestCopyContract(t *testing.T) { remotetest.CopyContract(t, New(vfs.OS{}, t.TempDir())) }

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

func TestDeleteSurvivesPowerLoss(t *testing.T) {
	for seed := range uint64(50) {
		disk := memfs.New()
		s, keys := New(disk, "/"), []string{"a/x", "b/y"}
		if err := errors.Join(s.Create(t.Context(), keys[0], nil), s.Create(t.Context(), keys[1], nil)); err != nil {
			t.Fatal(err)
		}
		// The second was removed by a process that died before its sync.
		if err := errors.Join(disk.Remove("/b/y"), s.Delete(t.Context(), keys)); err != nil {
			t.Fatal(err)
		}
		s = New(disk.PowerCycle(rand.New(rand.NewPCG(seed, 0))), "/")
		for _, key := range keys {
			if _, err := s.Get(t.Context(), key); !errors.Is(err, remote.ErrNotFound) {
				t.Fatalf("seed %d: %s gave %v", seed, key, err)
			}
		}
	}
}

func TestCopyBetweenFoldersOutlivesItsSource(t *testing.T) {
	ctx, src, dst := t.Context(), New(vfs.OS{}, t.TempDir()), New(vfs.OS{}, t.TempDir())
	created := src.Create(ctx, "a", []byte("v"))
	direct, copied := remote.Copy(ctx, remote.Object{Store: src, Key: "a"}, remote.Object{Store: dst, Key: "b/c"}, 1)
	deleted := src.Delete(ctx, []string{"a"})
	got, err := dst.Get(ctx, "b/c")
	if err := errors.Join(created, copied, deleted, err); err != nil || !direct || string(got) != "v" {
		t.Fatalf("direct: %v, got %q, error %v", direct, got, err)
	}
}

func TestAbandonedUploadsAreRemovedOnceTheyAreOld(t *testing.T) {
	for name, write := range map[string]func(*Store, string) error{
		"Create": func(s *Store, key string) error { return s.Create(context.Background(), key, nil) },
		"Delete": func(s *Store, key string) error { return s.Delete(context.Background(), []string{key}) },
	} {
		synctest.Test(t, func(t *testing.T) {
			disk := memfs.New()
			upload := fmt.Sprintf("/%s/%d-x", tempDir, time.Now().Unix())
			if err := errors.Join(disk.Mkdir("/"+tempDir), vfs.ReplaceFile(disk, upload, nil)); err != nil {
				t.Fatal(err)
			}
			s := New(disk, "/")
			for _, want := range []int{1, 0} {
				time.Sleep(abandonedAfter * 2 / 3)
				err := write(s, fmt.Sprint(want))
				if left, _ := disk.List("/" + tempDir); err != nil || len(left) != want {
					t.Fatalf("%s left %v, want %d, error %v", name, left, want, err)
				}
			}
		})
	}
}

func TestScatteredReadGivesTheRangeOrSaysThatItIsShort(t *testing.T) {
	const chunk = 2 * buffer.Align
	data := make([]byte, 5*chunk+100)
	for i := range data {
		data[i] = byte(i % 251)
	}
	for _, s := range []*Store{New(vfs.OS{}, t.TempDir()), New(memfs.New(), "/")} {
		if err := s.Create(t.Context(), "a", data); err != nil {
			t.Fatal(err)
		}
		for _, c := range []struct {
			off   int
			sizes []int
			want  error
		}{
			{0, []int{chunk, chunk, chunk}, nil},
			{3 * chunk, []int{chunk, chunk, 100}, nil},
			{7, []int{chunk, chunk}, nil},
			{3 * chunk, []int{chunk, chunk, chunk}, remote.ErrShort},
		} {
			var buffers [][]byte
			for _, size := range c.sizes {
				buffers = append(buffers, buffer.Get(size).B)
			}
			size := len(slices.Concat(buffers...))
			body, err := s.Range(t.Context(), "a", int64(c.off), int64(size))
			if err != nil {
				t.Fatal(err)
			}
			err = errors.Join(body.(remote.Scatterer).ReadScattered(buffers), body.Close())
			if !errors.Is(err, c.want) || err == nil && !bytes.Equal(slices.Concat(buffers...), data[c.off:][:size]) {
				t.Errorf("%v from %d: wrong bytes, or error %v", c.sizes, c.off, err)
			}
		}
	}
}
