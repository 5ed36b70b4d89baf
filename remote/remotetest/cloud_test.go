package remotetest

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"shadowlog/internal/vfs/memfs"
	"shadowlog/remote/file"
)

func TestCloudProfileTakesACloudsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, want = 9e6, 130 * time.Millisecond
		s := CloudProfile(file.New(memfs.New(), "/"))
		timed := func(name string, call func() error) {
			start := time.Now()
			if err := call(); err != nil || time.Since(start).Round(time.Millisecond) != want {
				t.Errorf("%s took %v, want %v, error %v", name, time.Since(start), want, err)
			}
		}
		timed("Create", func() error { return s.Create(t.Context(), "k", make([]byte, size)) })
		timed("Get", func() error { _, err := s.Get(t.Context(), "k"); return err })
		timed("Range", func() error { _, err := readRange(t, s, "k", 0, size); return err })
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if err := s.Delete(ctx, []string{"k"}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a delete outran the first byte: %v", err)
		}
	})
}
