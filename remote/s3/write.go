package s3

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"shadowlog/remote"
	"shadowlog/remote/internal/cloud"
)

// The most keys that one request may delete.
const deleteBatch = 1000

// encryption is a remote.Encryption in the SDK's terms. A field that is not set sends no header.
type encryption struct {
	kind      types.ServerSideEncryption
	kmsKey    *string
	bucketKey *bool
}

func newEncryption(wanted remote.Encryption) (e encryption) {
	switch wanted.Kind {
	case remote.EncryptS3:
		e.kind = types.ServerSideEncryptionAes256
	case remote.EncryptKMS:
		e.kind = types.ServerSideEncryptionAwsKms
	}
	if wanted.KMSKey != "" {
		e.kmsKey = &wanted.KMSKey
	}
	if wanted.BucketKey {
		e.bucketKey = new(true)
	}
	return e
}

// Create implements remote.Store.
func (s *Store) Create(ctx context.Context, key string, data []byte) error {
	return s.put(ctx, key, bytes.NewReader(data), int64(len(data)))
}

// Upload implements remote.Uploader. Signing a body takes a second pass over it, so that is done only where there is no
// TLS to catch damage on the way.
func (s *Store) Upload(ctx context.Context, key string, body io.ReadSeeker, size int64) error {
	if strings.HasPrefix(strings.ToLower(s.endpoint), "http:") {
		return s.put(ctx, key, body, size)
	}
	return s.put(ctx, key, body, size, s3.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware))
}

func (s *Store) put(ctx context.Context, key string, source io.ReadSeeker, size int64, options ...func(*s3.Options)) error {
	body := cloud.Lend(source)
	defer body.Revoke()
	_, err := s.client.PutObject(ctx, &s3.PutObjectInput{
		Bucket: &s.bucket, Key: new(s.prefix + key), IfNoneMatch: new("*"), Body: body, ContentLength: &size,
		ServerSideEncryption: s.sse.kind, SSEKMSKeyId: s.sse.kmsKey, BucketKeyEnabled: s.sse.bucketKey,
	}, options...)
	return s.explain(key, err)
}

// CopyFrom implements remote.Copier. This store's credentials must be able to read the source.
func (s *Store) CopyFrom(ctx context.Context, src remote.Store, from, to string) error {
	other, ok := src.(*Store)
	if !ok || other.endpoint != s.endpoint {
		return errors.ErrUnsupported
	}
	// S3 would read a plus as a space.
	source := strings.ReplaceAll((&url.URL{Path: other.bucket + "/" + other.prefix + from}).EscapedPath(), "+", "%2B")
	_, err := s.client.CopyObject(ctx, &s3.CopyObjectInput{
		Bucket: &s.bucket, Key: new(s.prefix + to), IfNoneMatch: new("*"), CopySource: &source,
		ServerSideEncryption: s.sse.kind, SSEKMSKeyId: s.sse.kmsKey, BucketKeyEnabled: s.sse.bucketKey,
	})
	return s.explain(to, err)
}

var errBusy = errors.New("the store is busy")

// Delete implements remote.Store.
func (s *Store) Delete(ctx context.Context, keys []string) error {
	for batch := range slices.Chunk(keys, deleteBatch) {
		// The SDK sees only the 200 around a key's failure, and so does not try again.
		err := cloud.Retry(ctx, func(err error) bool { return errors.Is(err, errBusy) }, func() (err error) {
			batch, err = s.deleteSome(ctx, batch)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// deleteSome fails with errBusy if the keys that are left are worth another try.
func (s *Store) deleteSome(ctx context.Context, keys []string) (left []string, _ error) {
	objects := make([]types.ObjectIdentifier, len(keys))
	for i, key := range keys {
		objects[i].Key = new(s.prefix + key)
	}
	in := &s3.DeleteObjectsInput{Bucket: &s.bucket, Delete: &types.Delete{Objects: objects, Quiet: new(true)}}
	out, err := s.client.DeleteObjects(ctx, in, func(o *s3.Options) {
		if s.endpoint != "" { // many other stores know no checksum but Content-MD5
			o.APIOptions = append(o.APIOptions, smithyhttp.AddContentChecksumMiddleware)
		}
	})
	if err != nil {
		return nil, s.explain(keys[0], err)
	}
	for _, failed := range out.Errors {
		switch key, code := strings.TrimPrefix(aws.ToString(failed.Key), s.prefix), aws.ToString(failed.Code); code {
		case "NoSuchKey":
		case "SlowDown", "InternalError", "ServiceUnavailable":
			left, err = append(left, key), s.explain(key, fmt.Errorf("%w (%s)", errBusy, code))
		case "AccessDenied":
			return nil, s.explain(key, fmt.Errorf("%w (%s)", remote.ErrDenied, code))
		default:
			return nil, s.explain(key, fmt.Errorf("it was not deleted (%s)", code))
		}
	}
	return left, err
}
