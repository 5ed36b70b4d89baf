// Package cloud is what the providers behind HTTP share, so that they pool, retry and fail alike.
package cloud

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"shadowlog/remote"
)

const (
	// Attempts is how often a request is sent before its failure is the caller's to handle.
	Attempts = 6
	// FirstPause doubles with each attempt. The pauses add up to more than the second for which GCS throttles a name.
	FirstPause = 50 * time.Millisecond
	// Enough for every upload and download at once. The SDKs keep 10 or fewer.
	idleConnections = 128
	// A connection that swallows a request is given up after this long, and another is tried.
	replyTimeout    = 15 * time.Second
	parallelDeletes = 16
)

// Tune fits a transport to many large transfers at once.
func Tune(t *http.Transport) {
	t.MaxIdleConns, t.MaxIdleConnsPerHost = idleConnections, idleConnections
	t.ResponseHeaderTimeout = replyTimeout
	t.DisableCompression = true
	// Stores limit bandwidth by connection, and HTTP/2 would put every stream on one.
	t.Protocols = new(http.Protocols)
	t.Protocols.SetHTTP1(true)
	if t.TLSClientConfig != nil {
		t.TLSClientConfig.NextProtos = nil // a clone may have inherited an offer of HTTP/2
	}
}

// NewClient returns a client with a pool of its own. It follows no redirect, which could carry credentials away.
func NewClient() *http.Client {
	t := http.DefaultTransport.(*http.Transport).Clone()
	Tune(t)
	return &http.Client{Transport: t, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

// Pause is how long to wait after an attempt, counted from 1.
func Pause(attempt int) time.Duration {
	least := FirstPause << min(attempt-1, Attempts)
	return least + rand.N(least)
}

// Retry repeats a call while its failure is transient, for the requests that an SDK does not.
func Retry(ctx context.Context, transient func(error) bool, call func() error) error {
	for attempt := 1; ; attempt++ {
		err := call()
		if err == nil || attempt == Attempts || ctx.Err() != nil || !transient(err) {
			return err
		}
		select {
		case <-time.After(Pause(attempt)):
		case <-ctx.Done():
			return fmt.Errorf("%w, after %w", ctx.Err(), err)
		}
	}
}

// DeleteEach deletes with one request a key, several at a time, and stops at the first failure.
func DeleteEach(ctx context.Context, keys []string, remove func(ctx context.Context, key string) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(parallelDeletes)
	for _, key := range keys {
		stopped := running.Err() != nil
		group.Go(func() error {
			if err := remove(running, key); !errors.Is(err, remote.ErrNotFound) {
				return err
			}
			return nil
		})
		if stopped {
			break // only now, so that a call reports the cancellation
		}
	}
	return group.Wait()
}

// Prefix is what goes before every key of a location.
func Prefix(at remote.Location) string { return strings.TrimPrefix(at.Path+"/", "/") }

// Ranged checks the reply to a request for n bytes from off, since a store may ignore the range.
func Ranged(body io.ReadCloser, contentRange string, off, n int64) (io.ReadCloser, error) {
	if off > 0 && !strings.HasPrefix(contentRange, fmt.Sprintf("bytes %d-", off)) {
		_ = body.Close()
		return nil, fmt.Errorf("the store did not answer with the range from byte %d: %w", off, remote.ErrShort)
	}
	return remote.Exactly(body, body, n), nil
}

// WithoutURL is the cause of a failed request. The request's URL may hold a signature.
func WithoutURL(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return WithoutURL(failed.Err)
	}
	return err
}

// ReadAll reads a whole reply. Its size is negative if the store did not state it.
func ReadAll(body io.Reader, size int64) ([]byte, error) {
	if size >= 0 {
		return remote.ReadAll(body, size)
	}
	data, err := io.ReadAll(io.LimitReader(body, remote.MaxGet+1))
	if len(data) > remote.MaxGet {
		return nil, fmt.Errorf("its size is outside the limit of %d bytes", remote.MaxGet)
	}
	return data, err
}

// Size is a reply's length as ReadAll takes it.
func Size(contentLength *int64) int64 {
	if contentLength == nil {
		return -1
	}
	return *contentLength
}
