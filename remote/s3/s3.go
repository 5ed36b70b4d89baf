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
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"

	"shadowlog/remote"
	"shadowlog/remote/internal/cloud"
)

const defaultRegion = "us-east-1"

// Store implements remote.Store.
type Store struct {
	client         *s3.Client
	bucket, prefix string
	// endpoint is empty for Amazon.
	endpoint string
	sse      encryption
}

// New returns the store at a location, with credentials from the SDK's usual sources. It sends no request.
func New(ctx context.Context, at remote.Location) (*Store, error) {
	client := awshttp.NewBuildableClient().WithTransportOptions(cloud.Tune)
	cfg, err := config.LoadDefaultConfig(ctx, config.WithRegion(at.Region), config.WithDefaultRegion(defaultRegion),
		config.WithHTTPClient(client), config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, fmt.Errorf("load the AWS configuration: %w", err)
	}
	s := &Store{bucket: at.Bucket, prefix: cloud.Prefix(at), sse: newEncryption(at.Encryption)}
	s.client = s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.Credentials = explainedCredentials{o.Credentials}
		o.Retryer = retry.NewStandard(retryPolicy)
		if at.Endpoint != "" {
			o.BaseEndpoint = &at.Endpoint
		}
		if o.BaseEndpoint != nil {
			s.endpoint, o.UsePathStyle = *o.BaseEndpoint, true
			o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
			o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		}
	})
	return s, nil
}

func retryPolicy(o *retry.StandardOptions) {
	o.MaxAttempts = cloud.Attempts
	o.Backoff = retry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) { return cloud.Pause(max(attempt, 1)), nil })
	// The SDK's budget of retries runs out just when a prefix is being throttled.
	o.RateLimiter = ratelimit.None
	o.Retryables = append(o.Retryables,
		retry.RetryableHTTPStatusCode{Codes: map[int]struct{}{http.StatusTooManyRequests: {}}},
		// Two conditional writes to one key got in each other's way, and neither is known to have won.
		retry.RetryableErrorCode{Codes: map[string]struct{}{"ConditionalRequestConflict": {}}})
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

// deniedCodes come with a status of 400.
var deniedCodes = []string{"InvalidToken", "ExpiredToken", "KMS.NotFoundException", "KMS.DisabledException", "KMS.KMSInvalidStateException"}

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
		case status == http.StatusForbidden || status == http.StatusUnauthorized || slices.Contains(deniedCodes, code):
			err = fmt.Errorf("%w (%s)", remote.ErrDenied, code)
		}
	}
	return fmt.Errorf("s3://%s/%s%s: %w", s.bucket, s.prefix, key, err)
}

// Get implements remote.Store.
func (s *Store) Get(ctx context.Context, key string) ([]byte, error) {
	out, err := s.client.GetObject(ctx, &s3.GetObjectInput{Bucket: &s.bucket, Key: new(s.prefix + key)})
	if err != nil {
		return nil, s.explain(key, err)
	}
	defer out.Body.Close()
	data, err := cloud.ReadAll(out.Body, cloud.Size(out.ContentLength))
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
	body, err := cloud.Ranged(out.Body, aws.ToString(out.ContentRange), off, n)
	return body, s.explain(key, err)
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
