// Package s3 is a bucket in Amazon S3, or in a store that speaks its protocol.
package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"

	"shadowlog/remote"
)

const (
	defaultRegion = "us-east-1"
	// Enough for every upload and download at once. The SDK's default is 10.
	idleConnections = 128
	// A connection that swallows a request is given up after this long, and the SDK tries another.
	replyTimeout = 15 * time.Second
	// The most keys that one request may delete.
	deleteBatch = 1000
)

// Store implements remote.Store.
type Store struct {
	client         *s3.Client
	bucket, prefix string
}

// New returns the store at a location, with credentials from the SDK's usual sources. It sends no request.
func New(ctx context.Context, at remote.Location) (*Store, error) {
	client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.MaxIdleConns, t.MaxIdleConnsPerHost = idleConnections, idleConnections
		t.ResponseHeaderTimeout = replyTimeout
	})
	cfg, err := config.LoadDefaultConfig(ctx, config.WithRegion(at.Region), config.WithDefaultRegion(defaultRegion),
		config.WithHTTPClient(client), config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, fmt.Errorf("load the AWS configuration: %w", err)
	}
	s := &Store{bucket: at.Bucket, prefix: strings.TrimPrefix(at.Path+"/", "/")}
	s.client = s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.Credentials = explainedCredentials{o.Credentials}
		// Two conditional writes to one key got in each other's way, and neither is known to have won.
		o.Retryer = retry.AddWithErrorCodes(o.Retryer, "ConditionalRequestConflict")
		if at.Endpoint != "" {
			o.BaseEndpoint = &at.Endpoint
		}
		if o.BaseEndpoint != nil {
			o.UsePathStyle = true
			o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
			o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		}
	})
	return s, nil
}

// explainedCredentials makes a failed search for credentials recognisable.
type explainedCredentials struct{ aws.CredentialsProvider }

var errNoCredentials = fmt.Errorf("%w: found no AWS credentials", remote.ErrDenied)

func (c explainedCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	found, err := c.CredentialsProvider.Retrieve(ctx)
	if err != nil && ctx.Err() == nil {
		err = errNoCredentials
	}
	return found, err
}

func (s *Store) explain(key string, err error) error {
	if err == nil {
		return nil
	}
	var reply *awshttp.ResponseError
	var api smithy.APIError
	var network *net.OpError
	switch {
	case errors.Is(err, errNoCredentials):
		err = errNoCredentials
	case errors.As(err, &network):
		err = network // without the SDK's several lines of wrapping
	case errors.As(err, &reply) && errors.As(err, &api):
		switch status, code := reply.HTTPStatusCode(), api.ErrorCode(); {
		case code == "NoSuchKey":
			err = remote.ErrNotFound
		case code == "NoSuchBucket" || code == "InvalidBucketName":
			err = remote.ErrNoBucket
		case status == http.StatusMovedPermanently || code == "AuthorizationHeaderMalformed":
			err = fmt.Errorf("%w in this region", remote.ErrNoBucket)
		case status == http.StatusPreconditionFailed:
			err = remote.ErrExists
		case status == http.StatusRequestedRangeNotSatisfiable:
			err = remote.ErrShort
		case code == "InvalidObjectState":
			err = remote.ErrArchived
		case status == http.StatusForbidden || status == http.StatusUnauthorized || code == "InvalidToken" || code == "ExpiredToken":
			err = fmt.Errorf("%w (%s)", remote.ErrDenied, code)
		}
	}
	return fmt.Errorf("s3://%s/%s%s: %w", s.bucket, s.prefix, key, err)
}

// Create implements remote.Store.
func (s *Store) Create(ctx context.Context, key string, data []byte) error {
	body := newLentBody(data)
	defer body.revoke()
	_, err := s.client.PutObject(ctx, &s3.PutObjectInput{
		Bucket: &s.bucket, Key: new(s.prefix + key), IfNoneMatch: new("*"),
		Body: body, ContentLength: new(int64(len(data))),
	})
	return s.explain(key, err)
}

// Get implements remote.Store.
func (s *Store) Get(ctx context.Context, key string) ([]byte, error) {
	out, err := s.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &s.bucket, Key: new(s.prefix + key)})
	if err != nil {
		return nil, s.explain(key, err)
	}
	defer out.Body.Close()
	if out.ContentLength == nil {
		data, err := io.ReadAll(io.LimitReader(out.Body, remote.MaxGet))
		return data, s.explain(key, err)
	}
	data, err := remote.ReadAll(out.Body, *out.ContentLength)
	return data, s.explain(key, err)
}

// Range implements remote.Store.
func (s *Store) Range(ctx context.Context, key string, off, n int64) (io.ReadCloser, error) {
	out, err := s.client.GetObject(ctx, &s3.GetObjectInput{
		Bucket: &s.bucket, Key: new(s.prefix + key), Range: new(fmt.Sprintf("bytes=%d-%d", off, off+n-1)),
	})
	if err != nil {
		return nil, s.explain(key, err)
	}
	if off > 0 && !strings.HasPrefix(aws.ToString(out.ContentRange), fmt.Sprintf("bytes %d-", off)) {
		_ = out.Body.Close()
		return nil, s.explain(key, fmt.Errorf("the store did not answer with the range from byte %d: %w", off, remote.ErrShort))
	}
	return remote.Exactly(out.Body, out.Body, n), nil
}

// List implements remote.Store.
func (s *Store) List(ctx context.Context, prefix, after string) (keys []string, err error) {
	in := &s3.ListObjectsV2Input{Bucket: &s.bucket, Prefix: new(s.prefix + prefix), Delimiter: new("/")}
	if after != "" {
		in.StartAfter = new(s.prefix + after)
	}
	for pages := s3.NewListObjectsV2Paginator(s.client, in); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, s.explain(prefix, err)
		}
		for _, object := range page.Contents {
			keys = append(keys, strings.TrimPrefix(aws.ToString(object.Key), s.prefix))
		}
	}
	return slices.DeleteFunc(keys, func(key string) bool { return key <= after }), nil
}

// Delete implements remote.Store.
func (s *Store) Delete(ctx context.Context, keys []string) error {
	for batch := range slices.Chunk(keys, deleteBatch) {
		objects := make([]types.ObjectIdentifier, len(batch))
		for i, key := range batch {
			objects[i].Key = new(s.prefix + key)
		}
		out, err := s.client.DeleteObjects(ctx, &s3.DeleteObjectsInput{Bucket: &s.bucket, Delete: &types.Delete{Objects: objects, Quiet: new(true)}})
		if err != nil {
			return s.explain(batch[0], err)
		}
		for _, failed := range out.Errors {
			if code := aws.ToString(failed.Code); code != "NoSuchKey" {
				return s.explain(strings.TrimPrefix(aws.ToString(failed.Key), s.prefix), fmt.Errorf("it was not deleted (%s)", code))
			}
		}
	}
	return nil
}
