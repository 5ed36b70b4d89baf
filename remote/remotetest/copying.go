package remotetest

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/iotest"

	"shadowlog/remote"
)

// foreign hides what a provider can do beyond remote.Store, as another provider's store does.
type foreign struct{ remote.Store }

// breaking is a source whose long ranges fail half-way.
type breaking struct{ remote.Store }

func (b breaking) Range(ctx context.Context, key string, off, n int64) (io.ReadCloser, error) {
	body, err := b.Store.Range(ctx, key, off, n)
	if err != nil || n < 100 {
		return body, err
	}
	return remote.Exactly(io.MultiReader(io.LimitReader(body, n/2), iotest.ErrReader(ErrDown)), body, n), nil
}

// CopyContract checks that remote.Copy makes a whole object or none, and replaces nothing, by each of its ways.
func CopyContract(t *testing.T, s remote.Store) {
	const size = 5<<20 + 3
	data := noise(size)
	create(t, s, "copy/source", data)
	create(t, s, "copy/empty", nil)
	create(t, s, "copy/taken", []byte("first"))
	for name, pair := range map[string][2]remote.Store{"direct": {s, s}, "streamed": {foreign{s}, s}, "buffered": {s, foreign{s}}} {
		copyTo := func(from, to string, size int64) error {
			_, err := remote.Copy(t.Context(), remote.Object{Store: pair[0], Key: "copy/" + from}, remote.Object{Store: pair[1], Key: "copy/" + to}, size)
			return err
		}
		if err := errors.Join(copyTo("source", name, size), copyTo("empty", name+"-empty", 0)); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		holds(t, s, "copy/"+name, data)
		holds(t, s, "copy/"+name+"-empty", nil)
		for want, err := range map[error]error{
			remote.ErrExists:   copyTo("source", "taken", size),
			remote.ErrNotFound: copyTo("missing", "failed", size),
			remote.ErrShort:    copyTo("source", "failed", size+1),
		} {
			if !errors.Is(err, want) {
				t.Errorf("%s: got %v, want %v", name, err, want)
			}
		}
		if copyTo("source", "failed", size-1) == nil {
			t.Errorf("%s: a part of an object was copied", name)
		}
	}
	_, err := remote.Copy(t.Context(), remote.Object{Store: breaking{s}, Key: "copy/source"}, remote.Object{Store: s, Key: "copy/failed"}, size)
	if !errors.Is(err, ErrDown) {
		t.Errorf("a source that broke gave %v", err)
	}
	holds(t, s, "copy/taken", []byte("first"))
	lacks(t, s, "copy/failed")
}
