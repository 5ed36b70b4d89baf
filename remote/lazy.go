package remote

import (
	"context"
	"io"
	"sync"
)

// Lazy is a store that is opened at its first use, and again at each use until that works.
type Lazy struct {
	Open func(context.Context) (Store, error)

	mu    sync.Mutex
	store Store
}

func (l *Lazy) opened(ctx context.Context) (Store, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.store == nil {
		// An SDK may keep the context, to renew its credentials with.
		store, err := l.Open(context.WithoutCancel(ctx))
		if err != nil {
			return nil, err
		}
		l.store = store
	}
	return l.store, nil
}

func with[T any](ctx context.Context, l *Lazy, use func(Store) (T, error)) (none T, _ error) {
	store, err := l.opened(ctx)
	if err != nil {
		return none, err
	}
	return use(store)
}

// Create implements Store.
func (l *Lazy) Create(ctx context.Context, key string, data []byte) error {
	_, err := with(ctx, l, func(s Store) (bool, error) { return true, s.Create(ctx, key, data) })
	return err
}

// Get implements Store.
func (l *Lazy) Get(ctx context.Context, key string) ([]byte, error) {
	return with(ctx, l, func(s Store) ([]byte, error) { return s.Get(ctx, key) })
}

// Range implements Store.
func (l *Lazy) Range(ctx context.Context, key string, off, n int64) (io.ReadCloser, error) {
	return with(ctx, l, func(s Store) (io.ReadCloser, error) { return s.Range(ctx, key, off, n) })
}

// List implements Store.
func (l *Lazy) List(ctx context.Context, prefix, after string) ([]string, error) {
	return with(ctx, l, func(s Store) ([]string, error) { return s.List(ctx, prefix, after) })
}

// Delete implements Store.
func (l *Lazy) Delete(ctx context.Context, keys []string) error {
	_, err := with(ctx, l, func(s Store) (bool, error) { return true, s.Delete(ctx, keys) })
	return err
}
