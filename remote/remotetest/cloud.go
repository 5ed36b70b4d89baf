package remotetest

import (
	"context"
	"io"
	"time"

	"shadowlog/remote"
)

// Profile is the speed of one request. The zero value holds nothing up.
type Profile struct {
	FirstByte      time.Duration
	BytesPerSecond int64
}

// Cloud is what a cloud's store gives a machine in its region.
var Cloud = Profile{FirstByte: 30 * time.Millisecond, BytesPerSecond: 90e6}

const (
	// A reader that pauses finds this much waiting, as it would in a socket's buffer.
	socketBuffer = 1 << 20
	// Pacing in pieces lets a reader use the start of a body before its end has come.
	pacedPiece = 256 << 10
)

func (p Profile) transfer(bytes int) time.Duration {
	if p.BytesPerSecond == 0 {
		return 0
	}
	return time.Duration(int64(bytes) * int64(time.Second) / p.BytesPerSecond)
}

func sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// pace slows a body to the profile's bandwidth.
func (p Profile) pace(ctx context.Context, body io.ReadCloser) io.ReadCloser {
	return &pacedBody{body, ctx, p, time.Now()}
}

type pacedBody struct {
	io.ReadCloser
	ctx     context.Context
	profile Profile
	// due is when the bytes so far have arrived. Sleeping until then keeps late timers from adding up.
	due time.Time
}

func (b *pacedBody) Read(p []byte) (int, error) {
	if full := time.Now().Add(-b.profile.transfer(socketBuffer)); b.due.Before(full) {
		b.due = full
	}
	n, err := b.ReadCloser.Read(p[:min(len(p), pacedPiece)])
	b.due = b.due.Add(b.profile.transfer(n))
	if err := sleep(b.ctx, time.Until(b.due)); err != nil {
		return 0, err
	}
	return n, err
}

// CloudProfile makes each request to a store as slow as Cloud says. It works under testing/synctest.
func CloudProfile(s remote.Store) remote.Store { return slowStore{s, Cloud} }

type slowStore struct {
	store remote.Store
	Profile
}

func (s slowStore) Create(ctx context.Context, key string, data []byte) error {
	if err := sleep(ctx, s.FirstByte+s.transfer(len(data))); err != nil {
		return err
	}
	return s.store.Create(ctx, key, data)
}

func (s slowStore) Get(ctx context.Context, key string) ([]byte, error) {
	data, err := s.store.Get(ctx, key)
	if err := sleep(ctx, s.FirstByte+s.transfer(len(data))); err != nil {
		return nil, err
	}
	return data, err
}

func (s slowStore) Range(ctx context.Context, key string, off, n int64) (io.ReadCloser, error) {
	if err := sleep(ctx, s.FirstByte); err != nil {
		return nil, err
	}
	body, err := s.store.Range(ctx, key, off, n)
	if err != nil {
		return nil, err
	}
	return s.pace(ctx, body), nil
}

func (s slowStore) List(ctx context.Context, prefix, after string) ([]string, error) {
	if err := sleep(ctx, s.FirstByte); err != nil {
		return nil, err
	}
	return s.store.List(ctx, prefix, after)
}

func (s slowStore) Delete(ctx context.Context, keys []string) error {
	if err := sleep(ctx, s.FirstByte); err != nil {
		return err
	}
	return s.store.Delete(ctx, keys)
}
