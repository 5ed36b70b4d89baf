package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
)

// Copier is a store that can take an object from another without the bytes passing through this process.
type Copier interface {
	// CopyFrom creates to as Create does. It fails with errors.ErrUnsupported if src is out of its reach.
	CopyFrom(ctx context.Context, src Store, from, to string) error
}

// Uploader is a store that can create an object without having all of it in memory.
type Uploader interface {
	// Upload is Create for a body of size bytes. It may rewind the body, and creates nothing if the body fails.
	Upload(ctx context.Context, key string, body io.ReadSeeker, size int64) error
}

// Object is a key in a store.
type Object struct {
	Store Store
	Key   string
}

// Copy creates to with the size bytes of from, whole or not at all, or fails with ErrExists. It has a deadline.
// The provider copies the bytes if it can, which direct reports. Otherwise they stream through this process.
func Copy(ctx context.Context, from, to Object, size int64) (direct bool, _ error) {
	if err := checkCopy(ctx, from, to, size); err != nil {
		return false, err
	}
	var meter *Usage
	if m, ok := to.Store.(metered); ok {
		meter, to.Store = &m.meter().Copies, m.meter().Store
	}
	direct, err := transfer(ctx, from, to, size)
	if meter != nil {
		meter.count(ctx, int(size), err)
	}
	return direct, err
}

// checkCopy looks first, because a provider would copy a cut object, and some ignore conditions on copies.
func checkCopy(ctx context.Context, from, to Object, size int64) error {
	if exists, err := to.Exists(ctx); err != nil {
		return err
	} else if exists {
		return fmt.Errorf("%s: %w", to.Key, ErrExists)
	}
	return from.CheckSize(ctx, size)
}

// Exists reads at most one byte.
func (o Object) Exists(ctx context.Context) (bool, error) {
	_, err := o.peek(ctx, 0, 1)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// CheckSize fails unless the object exists with this size. It reads at most two bytes.
func (o Object) CheckSize(ctx context.Context, size int64) error {
	last := min(size, 1)
	got, err := o.peek(ctx, size-last, last+1)
	switch {
	case err != nil:
		return err
	case got < last:
		return fmt.Errorf("%s should have %d bytes: %w", o.Key, size, ErrShort)
	case got > last:
		return fmt.Errorf("%s has more than the %d bytes that it should", o.Key, size)
	}
	return nil
}

// peek counts the bytes that exist in a range.
func (o Object) peek(ctx context.Context, off, n int64) (got int64, _ error) {
	ctx, cancel := WithDeadline(ctx, 0)
	defer cancel()
	body, err := o.Store.Range(ctx, o.Key, off, n)
	if err == nil {
		defer body.Close()
		got, err = io.Copy(io.Discard, body)
	}
	if errors.Is(err, ErrShort) {
		err = nil
	}
	return got, err
}

func transfer(ctx context.Context, from, to Object, size int64) (direct bool, _ error) {
	if copier, ok := to.Store.(Copier); ok {
		src := from.Store
		if m, ok := src.(metered); ok {
			src = m.meter().Store
		}
		if lazy, ok := src.(*Lazy); ok {
			src, _ = lazy.opened(ctx) // checkCopy has opened it
		}
		ctx, cancel := WithDeadline(ctx, size)
		defer cancel()
		// Other failures may be the copy's alone, such as a firewall between two accounts.
		if err := copier.CopyFrom(ctx, src, from.Key, to.Key); err == nil || errors.Is(err, ErrExists) {
			return true, err
		}
	}
	ctx, cancel := WithDeadline(ctx, size)
	defer cancel()
	body := &stream{ctx: ctx, from: from, size: size}
	defer body.hangUp()
	err := Upload(ctx, to.Store, to.Key, body, size)
	if err != nil && body.failure != nil {
		err = body.failure // the destination's error would blame the wrong store
	}
	return false, err
}

// stream reads an object in one request, and makes another after a seek or a failure.
type stream struct {
	ctx       context.Context
	from      Object
	off, size int64
	body      io.ReadCloser
	// failure is that of the latest read.
	failure error
}

func (s *stream) Read(p []byte) (n int, err error) {
	if s.off >= s.size {
		return 0, io.EOF
	}
	if s.body == nil {
		if s.body, s.failure = s.from.Store.Range(s.ctx, s.from.Key, s.off, s.size-s.off); s.failure != nil {
			s.hangUp()
			return 0, s.failure
		}
	}
	n, err = s.body.Read(p)
	if s.off += int64(n); err != nil && s.off < s.size {
		s.hangUp()
		s.failure = fmt.Errorf("read %s at byte %d: %w", s.from.Key, s.off, err)
		return n, s.failure
	}
	return n, nil
}

func (s *stream) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += s.off
	case io.SeekEnd:
		offset += s.size
	}
	if offset != s.off {
		s.hangUp()
		s.off = offset
	}
	return offset, nil
}

func (s *stream) hangUp() {
	if s.body != nil {
		_ = s.body.Close()
		s.body = nil
	}
}
