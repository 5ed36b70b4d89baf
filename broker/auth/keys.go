package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"

	"shadowlog/broker/reload"
)

const (
	// Keys are fetched again at this age, so that a withdrawn one stops working.
	keysMaxAge = 5 * time.Minute
	// A token with an unknown key has them fetched too, but no more often than this.
	keysMinAge   = 2 * time.Second
	keysTimeout  = 5 * time.Second
	maxKeysReply = 1 << 20
	maxRedirects = 3
)

// ErrUnavailable means that credentials can be neither taken nor refused now, so the client should try again.
var ErrUnavailable = errors.New("the node cannot check credentials now")

type keySet struct {
	keys    []jose.JSONWebKey
	fetched time.Time
}

// parseKeys skips the keys that are not for checking signatures, or of a kind that it does not know.
func parseKeys(text []byte) (*keySet, error) {
	var list struct{ Keys []json.RawMessage }
	set := &keySet{fetched: time.Now()}
	if json.Unmarshal(text, &list) == nil {
		for _, raw := range list.Keys {
			var key jose.JSONWebKey
			if key.UnmarshalJSON(raw) == nil && key.IsPublic() && key.Use != "enc" {
				set.keys = append(set.keys, key)
			}
		}
	}
	if len(set.keys) == 0 {
		return nil, errors.New("--oidc-keys, or the issuer's jwks_uri, is not a JSON Web Key Set with a public key")
	}
	return set, nil
}

// named returns them all for a token that names none.
func (s *keySet) named(id string) []jose.JSONWebKey {
	return slices.DeleteFunc(slices.Clone(s.keys), func(key jose.JSONWebKey) bool { return id != "" && key.KeyID != id })
}

func openKeys(o OIDC, logger *slog.Logger) (func(context.Context, string) ([]jose.JSONWebKey, error), error) {
	if o.Keys != "" && !strings.Contains(o.Keys, "://") {
		file, err := reload.New(logger, func(texts [][]byte) (*keySet, error) { return parseKeys(texts[0]) }, reload.File{Flag: "oidc-keys", Path: o.Keys})
		return func(_ context.Context, id string) ([]jose.JSONWebKey, error) { return file.Get().named(id), nil }, err
	}
	if !isSafeURL(o.Keys) && (o.Keys != "" || !isSafeURL(o.Issuer)) {
		return nil, errors.New("keys come over https: give --oidc-issuer such a URL, or --oidc-keys such a URL or a file's path")
	}
	return (&remoteKeys{OIDC: o, logger: logger, fetching: make(chan struct{}, 1)}).named, nil
}

// isSafeURL reports whether nobody on the way could swap the keys.
func isSafeURL(raw string) bool {
	u, err := url.Parse(raw)
	if err != nil || u.Host == "" {
		return false
	}
	address, _ := netip.ParseAddr(u.Hostname()) // a name is no loopback address
	return u.Scheme == "https" || u.Scheme == "http" && (address.IsLoopback() || u.Hostname() == "localhost")
}

// remoteKeys are fetched when they are needed, so that a node starts while the issuer is down.
type remoteKeys struct {
	OIDC
	logger  *slog.Logger
	current atomic.Pointer[keySet]
	// fetching is a lock that a context can give up on. It guards the rest.
	fetching chan struct{}
	tried    time.Time
	failed   bool
}

func (r *remoteKeys) named(ctx context.Context, id string) ([]jose.JSONWebKey, error) {
	var known []jose.JSONWebKey
	if set := r.current.Load(); set != nil {
		if known = set.named(id); len(known) > 0 && (time.Since(set.fetched) < keysMaxAge || len(r.fetching) > 0) {
			return known, nil
		}
	}
	select {
	case r.fetching <- struct{}{}:
		defer func() { <-r.fetching }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if wait := keysMinAge - time.Since(r.tried); wait <= 0 {
		set, err := r.fetch(context.WithoutCancel(ctx)) // or a client that hangs up could keep new keys out
		if r.tried, r.failed = time.Now(), err != nil; r.failed {
			r.logger.Warn("cannot get the token issuer's keys; any from before stay in use", "error", err)
		} else {
			r.current.Store(set)
		}
	}
	if set := r.current.Load(); set != nil {
		known = set.named(id)
	}
	if len(known) == 0 && r.failed {
		return nil, fmt.Errorf("%w: it cannot get the token issuer's keys", ErrUnavailable)
	}
	return known, nil
}

func (r *remoteKeys) fetch(ctx context.Context) (*keySet, error) {
	ctx, cancel := context.WithTimeout(ctx, keysTimeout)
	defer cancel()
	at := r.Keys
	if at == "" {
		text, err := get(ctx, strings.TrimSuffix(r.Issuer, "/")+"/.well-known/openid-configuration")
		if err != nil {
			return nil, fmt.Errorf("its openid-configuration: %w", err)
		}
		var found struct {
			Issuer string `json:"issuer"`
			Keys   string `json:"jwks_uri"`
		}
		if json.Unmarshal(text, &found) != nil || found.Issuer != r.Issuer || !isSafeURL(found.Keys) {
			return nil, errors.New("its openid-configuration must have --oidc-issuer as its issuer, and an https jwks_uri")
		}
		at = found.Keys
	}
	text, err := get(ctx, at)
	if err != nil {
		return nil, err
	}
	return parseKeys(text)
}

var keysClient = &http.Client{CheckRedirect: func(next *http.Request, before []*http.Request) error {
	if len(before) > maxRedirects || !isSafeURL(next.URL.String()) {
		return errors.New("it redirects too often, or away from https")
	}
	return nil
}}

// get leaves the URL out of its errors, since that may be a signed one.
func get(ctx context.Context, at string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, at, nil)
	if err != nil {
		return nil, errors.New("it is not a URL")
	}
	req.Close = true
	resp, err := keysClient.Do(req)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it answered with status %d", resp.StatusCode)
	}
	return io.ReadAll(io.LimitReader(resp.Body, maxKeysReply))
}
