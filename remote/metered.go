package remote

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
)

// Usage counts one kind of request.
type Usage struct {
	Requests, Failures, Bytes atomic.Int64
}

func (u *Usage) count(ctx context.Context, bytes int, err error) {
	u.Requests.Add(1)
	switch {
	case err == nil:
		u.Bytes.Add(int64(bytes))
	case !errors.Is(err, ErrNotFound) && !errors.Is(err, ErrExists) && !errors.Is(ctx.Err(), context.Canceled):
		u.Failures.Add(1)
	}
}

// Use counts the requests to one store, or to several.
type Use struct {
	Puts, Gets, Ranges, Lists, Deletes Usage
	// Copies are the objects that Copy put into it.
	Copies Usage
}

// Meter returns a store whose requests are counted here.
func (u *Use) Meter(s Store) *Metered { return &Metered{s, u} }

// Metered is a store that counts its use.
type Metered struct {
	Store Store
	*Use
}

// Meter returns a store with counts of its own.
func Meter(s Store) *Metered { return new(Use).Meter(s) }

// metered is a *Metered or a type that embeds one. Copy looks through it for what the provider can do.
type metered interface{ meter() *Metered }

func (m *Metered) meter() *Metered { return m }

// Create implements Store.
func (m *Metered) Create(ctx context.Context, key string, data []byte) error {
	err := m.Store.Create(ctx, key, data)
	m.Puts.count(ctx, len(data), err)
	return err
}

// Upload implements Uploader.
func (m *Metered) Upload(ctx context.Context, key string, body io.ReadSeeker, size int64) error {
	err := Upload(ctx, m.Store, key, body, size)
	m.Puts.count(ctx, int(size), err)
	return err
}

// Get implements Store.
func (m *Metered) Get(ctx context.Context, key string) ([]byte, error) {
	data, err := m.Store.Get(ctx, key)
	m.Gets.count(ctx, len(data), err)
	return data, err
}

// Range implements Store.
func (m *Metered) Range(ctx context.Context, key string, off, n int64) (io.ReadCloser, error) {
	body, err := m.Store.Range(ctx, key, off, n)
	m.Ranges.count(ctx, int(n), err)
	return body, err
}

// List implements Store.
func (m *Metered) List(ctx context.Context, prefix, after string) ([]string, error) {
	keys, err := m.Store.List(ctx, prefix, after)
	m.Lists.count(ctx, 0, err)
	return keys, err
}

// Delete implements Store. A call counts as one request, whatever the number of keys.
func (m *Metered) Delete(ctx context.Context, keys []string) error {
	err := m.Store.Delete(ctx, keys)
	m.Deletes.count(ctx, 0, err)
	return err
}
