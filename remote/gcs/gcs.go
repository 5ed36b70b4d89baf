// Package gcs is a bucket in Google Cloud Storage.
package gcs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"cloud.google.com/go/storage"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/iterator"

	"shadowlog/remote"
	"shadowlog/remote/internal/cloud"
)

const (
	listPage    = 1000
	uploadChunk = 8 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Store implements remote.Store.
type Store struct {
	bucket           *storage.BucketHandle
	prefix, endpoint string
	// listed is set once a listing has shown that the bucket exists.
	listed atomic.Bool
}

func (s *Store) object(key string) *storage.ObjectHandle { return s.bucket.Object(s.prefix + key) }

func (s *Store) absent(key string) *storage.ObjectHandle {
	return s.object(key).If(storage.Conditions{DoesNotExist: true})
}

// do makes a request, with retries. A 404 is explained as missing.
func (s *Store) do(ctx context.Context, key string, missing error, request func() error) error {
	err := cloud.Retry(ctx, storage.ShouldRetry, request)
	if err == nil {
		return nil
	}
	reply, replied := errors.AsType[*googleapi.Error](err)
	switch {
	case errors.Is(err, storage.ErrBucketNotExist):
		err = remote.ErrNoBucket
	case !replied:
		err = cloud.WithoutURL(err)
	case reply.Code == http.StatusNotFound && errors.Is(missing, remote.ErrNotFound):
		err = s.whatIsMissing(ctx, reply.Message+reply.Body)
	case reply.Code == http.StatusNotFound:
		err = missing
	case reply.Code == http.StatusPreconditionFailed:
		err = remote.ErrExists
	case reply.Code == http.StatusRequestedRangeNotSatisfiable:
		err = remote.ErrShort
	case reply.Code == http.StatusUnauthorized || reply.Code == http.StatusForbidden:
		err = fmt.Errorf("%w (%s)", remote.ErrDenied, describe(reply))
	default:
		err = fmt.Errorf("the store answered %s", describe(reply))
	}
	return s.name(key, err)
}

func (s *Store) name(key string, err error) error {
	return fmt.Errorf("gs://%s/%s%s: %w", s.bucket.BucketName(), s.prefix, key, err)
}

// describe fits on one line, which the SDK's text does not.
func describe(reply *googleapi.Error) string {
	return strings.Join(strings.Fields(fmt.Sprint(reply.Code, " ", reply.Message)), " ")
}

// whatIsMissing tells a missing object from a missing bucket, which differ only in the text of the 404.
func (s *Store) whatIsMissing(ctx context.Context, text string) error {
	if strings.Contains(text, "bucket does not exist") {
		return remote.ErrNoBucket
	}
	if !strings.Contains(text, "No such object") && !s.listed.Load() {
		if _, _, err := s.page(ctx, "", "", "", 1); err != nil {
			return errors.Unwrap(err)
		}
	}
	return remote.ErrNotFound
}

// Create implements remote.Store.
func (s *Store) Create(ctx context.Context, key string, data []byte) error {
	return s.put(ctx, key, bytes.NewReader(data), new(crc32.Checksum(data, castagnoli)))
}

// Upload implements remote.Uploader.
func (s *Store) Upload(ctx context.Context, key string, body io.ReadSeeker, _ int64) error {
	return s.put(ctx, key, body, nil)
}

func (s *Store) put(ctx context.Context, key string, body io.ReadSeeker, checksum *uint32) error {
	return s.do(ctx, key, remote.ErrNoBucket, func() error {
		if _, err := body.Seek(0, io.SeekStart); err != nil {
			return err
		}
		ctx, abandon := context.WithCancel(ctx)
		defer abandon()
		w := s.absent(key).NewWriter(ctx)
		// In one request the SDK closes the multipart form even after a failure, so a cut body can look whole.
		// That is safe only with a checksum. Chunks are read in full before they are sent.
		w.ChunkSize, w.ContentType = uploadChunk, "application/octet-stream"
		if checksum != nil {
			w.ChunkSize, w.CRC32C, w.SendCRC32C = 0, *checksum, true
		}
		if _, err := io.Copy(w, body); err != nil {
			return err // Close would make an object of the bytes so far
		}
		return w.Close()
	})
}

// CopyFrom implements remote.Copier. This store's credentials must be able to read the source.
func (s *Store) CopyFrom(ctx context.Context, src remote.Store, from, to string) error {
	other, ok := src.(*Store)
	if !ok || other.endpoint != s.endpoint {
		return errors.ErrUnsupported
	}
	copier := s.absent(to).CopierFrom(other.object(from)) // it keeps its progress between tries
	return s.do(ctx, to, remote.ErrNotFound, func() error {
		_, err := copier.Run(ctx)
		return err
	})
}

func (s *Store) read(ctx context.Context, key string, off, n int64) (body *storage.Reader, err error) {
	err = s.do(ctx, key, remote.ErrNotFound, func() (err error) {
		body, err = s.object(key).NewRangeReader(ctx, off, n)
		return err
	})
	return body, err
}

// Get implements remote.Store.
func (s *Store) Get(ctx context.Context, key string) ([]byte, error) {
	body, err := s.read(ctx, key, 0, -1)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	data, err := cloud.ReadAll(body, body.Attrs.Size)
	if err != nil {
		return nil, s.name(key, err)
	}
	return data, nil
}

// Range implements remote.Store.
func (s *Store) Range(ctx context.Context, key string, off, n int64) (io.ReadCloser, error) {
	body, err := s.read(ctx, key, off, n)
	if err != nil {
		return nil, err
	}
	ranged, err := cloud.Ranged(body, fmt.Sprintf("bytes %d-", body.Attrs.StartOffset), off, n)
	if err != nil {
		return nil, s.name(key, err)
	}
	return ranged, nil
}

// List implements remote.Store.
func (s *Store) List(ctx context.Context, prefix, after string) (keys []string, _ error) {
	for token := ""; ; {
		objects, next, err := s.page(ctx, prefix, after, token, listPage)
		if err != nil {
			return nil, err
		}
		for _, object := range objects {
			// A folder has no name, and the start of a listing is inclusive.
			if key := strings.TrimPrefix(object.Name, s.prefix); key > after {
				keys = append(keys, key)
			}
		}
		if token = next; token == "" {
			return keys, nil
		}
	}
}

func (s *Store) page(ctx context.Context, prefix, after, token string, size int) (objects []*storage.ObjectAttrs, next string, err error) {
	query := &storage.Query{Prefix: s.prefix + prefix, Delimiter: "/", Projection: storage.ProjectionNoACL}
	if after != "" {
		query.StartOffset = s.prefix + after
	}
	if err := query.SetAttrSelection([]string{"Name"}); err != nil {
		return nil, "", s.name(prefix, err)
	}
	err = s.do(ctx, prefix, remote.ErrNoBucket, func() (err error) {
		objects = nil
		next, err = iterator.NewPager(s.bucket.Objects(ctx, query), size, token).NextPage(&objects)
		return err
	})
	if err == nil {
		s.listed.Store(true)
	}
	return objects, next, err
}

// Delete implements remote.Store. The SDK has no batches.
func (s *Store) Delete(ctx context.Context, keys []string) error {
	return cloud.DeleteEach(ctx, keys, func(ctx context.Context, key string) error {
		return s.do(ctx, key, remote.ErrNotFound, func() error { return s.object(key).Delete(ctx) })
	})
}
