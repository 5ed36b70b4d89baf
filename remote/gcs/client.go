package gcs

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/storage"
	"google.golang.org/api/option"

	"shadowlog/remote"
	"shadowlog/remote/internal/cloud"
)

// New returns the store at a location, with Application Default Credentials. It sends the store no request.
// An emulator gets no credentials, nor does any server without TLS.
func New(ctx context.Context, at remote.Location) (*Store, error) {
	if strings.HasPrefix(strings.ToLower(at.Endpoint), "http://") || at.Endpoint == "" && os.Getenv("STORAGE_EMULATOR_HOST") != "" {
		return connect(ctx, at, nil)
	}
	found, err := credentials.DetectDefault(&credentials.DetectOptions{Scopes: []string{storage.ScopeReadWrite}})
	if err != nil { // which may quote a key file
		return nil, fmt.Errorf("%w: found no usable Google credentials", remote.ErrDenied)
	}
	return connect(ctx, at, found)
}

func connect(ctx context.Context, at remote.Location, tokens auth.TokenProvider) (*Store, error) {
	web := cloud.NewClient()
	if tokens != nil {
		web.Transport = authorized{web.Transport, tokens}
	}
	// Without the second option the SDK searches for credentials that it will not use. Unlike XML reads, JSON
	// reads keep the reason for a 404.
	options := []option.ClientOption{option.WithHTTPClient(web), option.WithoutAuthentication(), storage.WithJSONReads()}
	if at.Endpoint != "" {
		options = append(options, option.WithEndpoint(at.Endpoint+"/storage/v1/"))
	}
	client, err := storage.NewClient(ctx, options...)
	if err != nil {
		return nil, fmt.Errorf("make a Cloud Storage client: %w", err)
	}
	// The SDK's retries have no end, and leave out uploads that it has not buffered.
	client.SetRetry(storage.WithPolicy(storage.RetryNever))
	return &Store{bucket: client.Bucket(at.Bucket), prefix: cloud.Prefix(at), endpoint: at.Endpoint}, nil
}

// authorized signs requests, and makes a refused token recognisable.
type authorized struct {
	next   http.RoundTripper
	tokens auth.TokenProvider
}

var errNoToken = fmt.Errorf("%w: the Google credentials gave no token", remote.ErrDenied)

func (a authorized) RoundTrip(r *http.Request) (*http.Response, error) {
	token, err := a.tokens.Token(r.Context())
	if err != nil {
		if r.Body != nil {
			_ = r.Body.Close()
		}
		_, unreachable := errors.AsType[net.Error](err)
		if reply, ok := errors.AsType[*auth.Error](err); unreachable || r.Context().Err() != nil || ok && reply.Temporary() {
			return nil, err
		}
		return nil, errNoToken
	}
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+token.Value)
	return a.next.RoundTrip(r)
}
