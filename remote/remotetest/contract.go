// Package remotetest holds the contract that every provider passes, and stores that misbehave, for tests.
package remotetest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"shadowlog/internal/buffer"
	"shadowlog/remote"
)

// Contract checks an empty store against remote.Store's promises.
func Contract(t *testing.T, s remote.Store) {
	t.Run("objects are read whole and by range", func(t *testing.T) { reads(t, s) })
	t.Run("missing objects are not found", func(t *testing.T) {
		_, err := s.Get(t.Context(), "no/such")
		if _, rangeErr := readRange(t, s, "no/such", 0, 1); !errors.Is(err, remote.ErrNotFound) || !errors.Is(rangeErr, remote.ErrNotFound) {
			t.Fatalf("got %v and %v", err, rangeErr)
		}
	})
	t.Run("one of several writers wins", func(t *testing.T) { race(t, s) })
	t.Run("listings are complete across pages", func(t *testing.T) { listing(t, s) })
	t.Run("deleted objects are gone, and missing ones are no error", func(t *testing.T) { deleting(t, s) })
}

func noise(size int) []byte {
	data := buffer.Get(size).B
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func create(t *testing.T, s remote.Store, key string, data []byte) {
	t.Helper()
	if err := s.Create(t.Context(), key, data); err != nil {
		t.Fatal(err)
	}
}

func holds(t *testing.T, s remote.Store, key string, want []byte) {
	t.Helper()
	if got, err := s.Get(t.Context(), key); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("%s: got %d bytes that are not the %d written, error %v", key, len(got), len(want), err)
	}
}

func lacks(t *testing.T, s remote.Store, keys ...string) {
	t.Helper()
	for _, key := range keys {
		if got, err := s.Get(t.Context(), key); !errors.Is(err, remote.ErrNotFound) {
			t.Errorf("%s should be missing: got %d bytes, error %v", key, len(got), err)
		}
	}
}

func readRange(t *testing.T, s remote.Store, key string, off, n int64) ([]byte, error) {
	body, err := s.Range(t.Context(), key, off, n)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

func reads(t *testing.T, s remote.Store) {
	for _, size := range []int64{0, 10, 5<<20 + 3} {
		key, data := fmt.Sprintf("sizes/%d", size), noise(int(size))
		create(t, s, key, data)
		holds(t, s, key, data)
		if size == 0 {
			continue
		}
		for _, r := range [][2]int64{{0, size}, {3, 4}, {size - 1, 1}} {
			if got, err := readRange(t, s, key, r[0], r[1]); err != nil || !bytes.Equal(got, data[r[0]:][:r[1]]) {
				t.Errorf("%s, range %v: got %d bytes, %v", key, r, len(got), err)
			}
		}
		for _, r := range [][2]int64{{size - 1, 2}, {size, 1}, {size + 9, 1}} {
			if _, err := readRange(t, s, key, r[0], r[1]); !errors.Is(err, remote.ErrShort) {
				t.Errorf("%s, range %v past the end: got %v", key, r, err)
			}
		}
	}
}

func race(t *testing.T, s remote.Store) {
	errs := make([]error, 3)
	var writers sync.WaitGroup
	for i := range errs {
		writers.Go(func() { errs[i] = s.Create(t.Context(), "contested", []byte{byte(i)}) })
	}
	writers.Wait()
	got, err := s.Get(t.Context(), "contested")
	if err != nil {
		t.Fatal(err)
	}
	for i, err := range errs {
		if won := int(got[0]) == i; won && err != nil || !won && !errors.Is(err, remote.ErrExists) {
			t.Errorf("writer %d got %v, and the object is writer %d's", i, err, got[0])
		}
	}
}

func listing(t *testing.T, s remote.Store) {
	var want []string
	for i := range 1005 {
		want = append(want, fmt.Sprintf("list/%04d", i))
	}
	for _, key := range append([]string{"list/deeper/key", "list-not/key"}, want...) {
		create(t, s, key, []byte("x"))
	}
	for after, want := range map[string][]string{"": want, want[1000]: want[1001:], want[1004]: nil} {
		got, err := s.List(t.Context(), "list/", after)
		if slices.Sort(got); err != nil || !slices.Equal(got, want) {
			t.Errorf("after %q: got %d keys, want %d, error %v", after, len(got), len(want), err)
		}
	}
	if got, err := s.List(t.Context(), "empty/", ""); len(got) != 0 || err != nil {
		t.Errorf("an empty prefix gave %v, %v", got, err)
	}
	if err := s.Delete(t.Context(), want[1:]); err != nil {
		t.Fatal(err)
	}
	if got, err := s.List(t.Context(), "list/", ""); !slices.Equal(got, want[:1]) {
		t.Errorf("a delete of more than one batch left %d keys, error %v", len(got), err)
	}
}

func deleting(t *testing.T, s remote.Store) {
	for _, key := range []string{"delete/a", "delete/ab", "delete/deeper/c"} {
		create(t, s, key, []byte(key))
	}
	gone := []string{"delete/missing", "delete/a", "never/made", "delete/deeper/c"}
	for _, keys := range [][]string{nil, gone, gone} {
		if err := remote.Delete(t.Context(), s, keys); err != nil {
			t.Fatal(err)
		}
	}
	lacks(t, s, gone...)
	holds(t, s, "delete/ab", []byte("delete/ab"))
	create(t, s, "delete/deeper/c", []byte("again"))
	holds(t, s, "delete/deeper/c", []byte("again"))
}

// FailsWith checks that every call on a store fails with want, in one line that does not have the word SECRET.
func FailsWith(t *testing.T, s remote.Store, want error) {
	t.Helper()
	_, getErr := s.Get(t.Context(), "a/b")
	_, rangeErr := s.Range(t.Context(), "a/b", 0, 1)
	_, listErr := s.List(t.Context(), "a/", "")
	for call, err := range map[string]error{
		"Create": s.Create(t.Context(), "a/b", []byte("x")), "Get": getErr, "Range": rangeErr, "List": listErr,
		"Delete": s.Delete(t.Context(), []string{"a/b"}),
	} {
		if !errors.Is(err, want) || strings.Contains(err.Error(), "SECRET") || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want %v", call, err, want)
		}
	}
}
