// Package remote is the object store as Shadowlog uses it: immutable objects under one prefix.
//
// Each provider is a sub-package, and passes the contract suite in remotetest. Keys are made by Shadowlog, and
// never hold a user's text.
package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"shadowlog/internal/codec"
)

var (
	// ErrNotFound means that the bucket answered, and has no such object.
	ErrNotFound = errors.New("no such object")
	// ErrExists means that the key is taken, perhaps by an earlier try of the same call whose reply was lost.
	ErrExists = errors.New("the object exists")
	// ErrShort means that the object ends before the range does. A dropped connection is not this error.
	ErrShort = fmt.Errorf("the object is %w: it ends too soon", codec.ErrDamaged)
	// ErrNoBucket means that the bucket itself does not exist.
	ErrNoBucket = errors.New("no such bucket")
	// ErrDenied means that the credentials are missing, wrong or not enough.
	ErrDenied = errors.New("access denied")
	// ErrArchived means that the object exists, and cannot be read until someone restores it.
	ErrArchived = errors.New("the object is in an archive storage class, and must be restored before it can be read")
)

// MaxGet is the largest object that Get reads whole.
const MaxGet = 1 << 30

// Store is a prefix in a bucket. Its methods may be called concurrently.
type Store interface {
	// Create durably writes a whole object, or fails with ErrExists. It does not use data after it returns.
	Create(ctx context.Context, key string, data []byte) error
	// Get reads a whole object.
	Get(ctx context.Context, key string) ([]byte, error)
	// Range streams n bytes from offset off. If the object has fewer, Range or a Read fails with ErrShort.
	Range(ctx context.Context, key string, off, n int64) (io.ReadCloser, error)
	// List returns, in any order, the keys directly under a prefix that ends in a slash, and that sort after after.
	List(ctx context.Context, prefix, after string) ([]string, error)
	// Delete durably removes any number of objects, in any order. A missing one is no error. After an error, which
	// names a key that failed, any of them may remain.
	Delete(ctx context.Context, keys []string) error
}

// Scatterer is a body from Range that fills many buffers at once for less than it would each in turn.
type Scatterer interface {
	// ReadScattered is io.ReadFull for each buffer. After an error the body is of no more use.
	ReadScattered(buffers [][]byte) error
}

// ReadAll reads an object of a known size, for providers' Get.
func ReadAll(body io.Reader, size int64) ([]byte, error) {
	if size < 0 || size > MaxGet {
		return nil, fmt.Errorf("its size of %d bytes is outside the limit of %d", size, MaxGet)
	}
	data := make([]byte, size)
	_, err := io.ReadFull(body, data)
	return data, err
}

// Exactly gives a body that has n bytes or fails, for providers' Range.
func Exactly(body io.Reader, closer io.Closer, n int64) io.ReadCloser {
	return &exactReader{io.LimitedReader{R: body, N: n}, closer}
}

type exactReader struct {
	limited io.LimitedReader
	io.Closer
}

func (r *exactReader) Read(p []byte) (int, error) {
	n, err := r.limited.Read(p)
	if err == io.EOF && r.limited.N > 0 { //nolint:errorlint // an error that only wraps io.EOF is a dropped connection
		err = ErrShort
	}
	return n, err
}

const (
	baseTimeout = 30 * time.Second
	// A transfer slower than this counts as hung.
	minBytesPerSecond = 256 << 10
	// This many deletes share a deadline.
	deletesPerDeadline = 1000
)

// WithDeadline bounds a request that moves about this many bytes, since a store can hang without an error.
func WithDeadline(ctx context.Context, bytes int64) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, baseTimeout+time.Duration(bytes/minBytesPerSecond)*time.Second)
}

// Get is Store.Get with a deadline.
func Get(ctx context.Context, s Store, key string) ([]byte, error) {
	ctx, cancel := WithDeadline(ctx, MaxGet/16)
	defer cancel()
	return s.Get(ctx, key)
}

// Create is Store.Create with a deadline.
func Create(ctx context.Context, s Store, key string, data []byte) error {
	ctx, cancel := WithDeadline(ctx, int64(len(data)))
	defer cancel()
	return s.Create(ctx, key, data)
}

// Upload is Uploader.Upload with a deadline. Any other store gets the body whole.
func Upload(ctx context.Context, s Store, key string, body io.ReadSeeker, size int64) error {
	ctx, cancel := WithDeadline(ctx, size)
	defer cancel()
	if uploader, ok := s.(Uploader); ok {
		return uploader.Upload(ctx, key, body, size)
	}
	data, err := ReadAll(body, size)
	if err != nil {
		return err
	}
	return s.Create(ctx, key, data)
}

// List is Store.List with a deadline.
func List(ctx context.Context, s Store, prefix, after string) ([]string, error) {
	ctx, cancel := WithDeadline(ctx, MaxGet/16)
	defer cancel()
	return s.List(ctx, prefix, after)
}

// Delete is Store.Delete with a deadline.
func Delete(ctx context.Context, s Store, keys []string) error {
	for batch := range slices.Chunk(keys, deletesPerDeadline) {
		ctx, cancel := WithDeadline(ctx, MaxGet/16)
		err := s.Delete(ctx, batch)
		cancel()
		if err != nil {
			return err
		}
	}
	return nil
}
