package azure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"shadowlog/remote"
	"shadowlog/remote/internal/cloud"
)

var errNoToken = fmt.Errorf("%w: found no usable Azure credentials", remote.ErrDenied)

// New returns the store at a location. It uses a connection string, an account key or a shared access signature
// from the environment, or else the SDK's default credential. It sends no request.
func New(at remote.Location) (*Store, error) {
	a, err := findAccount(at, os.Getenv)
	if err != nil {
		return nil, err
	}
	var tokens azcore.TokenCredential
	if a.key == "" && a.sas == "" {
		if tokens, err = azidentity.NewDefaultAzureCredential(nil); err != nil {
			return nil, errNoToken
		}
	}
	return connect(at, a, tokens, cloud.NewClient())
}

func connect(at remote.Location, a account, tokens azcore.TokenCredential, web *http.Client) (_ *Store, err error) {
	options := &container.ClientOptions{ClientOptions: azcore.ClientOptions{
		Transport: withoutURLs{web},
		Retry:     policy.RetryOptions{MaxRetries: cloud.Attempts - 1, RetryDelay: cloud.FirstPause},
	}}
	s := &Store{name: at.Bucket, prefix: cloud.Prefix(at), endpoint: at.Endpoint, hasKey: a.key != ""}
	address := a.endpoint + "/" + url.PathEscape(at.Bucket)
	switch {
	case s.hasKey:
		key, badKey := container.NewSharedKeyCredential(a.name, a.key)
		if badKey != nil {
			return nil, fmt.Errorf("%w: the account key is not base64", remote.ErrDenied)
		}
		s.container, err = container.NewClientWithSharedKeyCredential(address, key, options)
	case a.sas != "":
		s.container, err = container.NewClientWithNoCredential(address+"?"+a.sas, options)
	default:
		s.tokens = explainedTokens{tokens}
		s.container, err = container.NewClient(address, s.tokens, options)
	}
	if err != nil {
		return nil, fmt.Errorf("make a Blob Storage client: %w", cloud.WithoutURL(err))
	}
	return s, nil
}

// withoutURLs keeps a shared access signature out of every error and log that the SDK makes.
type withoutURLs struct{ web *http.Client }

func (w withoutURLs) Do(r *http.Request) (*http.Response, error) {
	reply, err := w.web.Do(r)
	return reply, cloud.WithoutURL(err)
}

// explainedTokens makes a failed search for credentials recognisable, and one line long.
type explainedTokens struct{ azcore.TokenCredential }

func (t explainedTokens) GetToken(ctx context.Context, options policy.TokenRequestOptions) (azcore.AccessToken, error) {
	token, err := t.TokenCredential.GetToken(ctx, options)
	if err == nil || ctx.Err() != nil {
		return token, cmp.Or(ctx.Err(), err)
	}
	refusal, asked := errors.AsType[*azidentity.AuthenticationFailedError](err)
	_, unreachable := errors.AsType[net.Error](err)
	if unreachable || asked && refusal.RawResponse != nil && refusal.RawResponse.StatusCode >= http.StatusTooManyRequests {
		return token, errors.New("the service that issues Azure tokens is unavailable")
	}
	return token, errNoToken
}
