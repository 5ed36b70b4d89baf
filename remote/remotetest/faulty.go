package remotetest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"shadowlog/remote"
)

// ErrDown is a failure that says nothing about the bucket's contents.
var ErrDown = errors.New("the bucket is down")

// Call is a request that is about to be made, or has just been.
type Call struct {
	Op   string // create, get, range, list or delete
	Key  string
	Done bool
}

// Faulty is a store whose calls a test can watch, delay or fail.
type Faulty struct {
	Store remote.Store
	hook  atomic.Pointer[func(context.Context, Call) error]
}

// Intercept runs hook before and after each call. An error before stops the call, and one after loses its reply.
// A nil hook ends the faults.
func (f *Faulty) Intercept(hook func(context.Context, Call) error) { f.hook.Store(&hook) }

// Down fails every call.
func (f *Faulty) Down() { f.Intercept(func(context.Context, Call) error { return ErrDown }) }

func (f *Faulty) around(ctx context.Context, op, key string, call func() error) error {
	hook := f.hook.Load()
	if hook == nil || *hook == nil {
		return call()
	}
	if err := (*hook)(ctx, Call{op, key, false}); err != nil {
		return err
	}
	err := call()
	if lost := (*hook)(ctx, Call{op, key, true}); lost != nil {
		return lost
	}
	return err
}

// Create implements remote.Store.
func (f *Faulty) Create(ctx context.Context, key string, data []byte) error {
	return f.around(ctx, "create", key, func() error { return f.Store.Create(ctx, key, data) })
}

// Upload implements remote.Uploader.
func (f *Faulty) Upload(ctx context.Context, key string, body io.ReadSeeker, size int64) error {
	return f.around(ctx, "create", key, func() error { return remote.Upload(ctx, f.Store, key, body, size) })
}

// Get implements remote.Store.
func (f *Faulty) Get(ctx context.Context, key string) (data []byte, err error) {
	err = f.around(ctx, "get", key, func() error { data, err = f.Store.Get(ctx, key); return err })
	return data, err
}

// Range implements remote.Store.
func (f *Faulty) Range(ctx context.Context, key string, off, n int64) (body io.ReadCloser, err error) {
	err = f.around(ctx, "range", key, func() error { body, err = f.Store.Range(ctx, key, off, n); return err })
	return body, err
}

// List implements remote.Store.
func (f *Faulty) List(ctx context.Context, prefix, after string) (keys []string, err error) {
	err = f.around(ctx, "list", prefix, func() error { keys, err = f.Store.List(ctx, prefix, after); return err })
	return keys, err
}

// Delete implements remote.Store. Each key is a call of its own, so that a fault can cut a batch short.
func (f *Faulty) Delete(ctx context.Context, keys []string) error {
	for _, key := range keys {
		if err := f.around(ctx, "delete", key, func() error { return f.Store.Delete(ctx, []string{key}) }); err != nil {
			return fmt.Errorf("delete %s: %w", key, err)
		}
	}
	return nil
}
