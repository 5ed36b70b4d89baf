package authtest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// Audience is that of an Issuer's tokens.
const Audience = "shadowlog"

// Issuer is an OpenID provider. Its /token gives a client with any secret a token for its ID.
type Issuer struct {
	URL string
	// Down makes it answer every request with an error. Fetches counts those for its keys.
	Down    atomic.Bool
	Fetches atomic.Int32

	t   testing.TB
	key atomic.Pointer[jose.JSONWebKey]
}

// NewIssuer starts one.
func NewIssuer(t testing.TB) *Issuer {
	t.Helper()
	i, routes := &Issuer{t: t}, http.NewServeMux()
	i.Rotate()
	routes.HandleFunc("/.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"issuer": %q, "jwks_uri": "%s/keys"}`, i.URL, i.URL)
	})
	routes.HandleFunc("/keys", func(w http.ResponseWriter, _ *http.Request) {
		i.Fetches.Add(1)
		_, _ = fmt.Fprint(w, i.Keys())
	})
	routes.HandleFunc("/token", func(w http.ResponseWriter, r *http.Request) {
		client, _, _ := r.BasicAuth()
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"access_token": %q, "token_type": "Bearer"}`, i.Token(client))
	})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if i.Down.Load() {
			http.Error(w, "down", http.StatusServiceUnavailable)
		} else {
			routes.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	i.URL = server.URL
	return i
}

// Rotate replaces the key.
func (i *Issuer) Rotate() {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(i.t, err)
	i.key.Store(&jose.JSONWebKey{Key: key, KeyID: rand.Text(), Algorithm: string(jose.ES256), Use: "sig"})
}

// Keys returns the JSON Web Key Set.
func (i *Issuer) Keys() string {
	text, err := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{i.key.Load().Public()}})
	must(i.t, err)
	return string(text)
}

// Token returns one that is good for an hour, unless it is edited.
func (i *Issuer) Token(user string, edits ...func(*jwt.Claims)) string {
	claims := jwt.Claims{
		Issuer: i.URL, Subject: user, Audience: jwt.Audience{Audience}, IssuedAt: jwt.NewNumericDate(time.Now()), Expiry: jwt.NewNumericDate(time.Now().Add(time.Hour)),
	}
	for _, edit := range edits {
		edit(&claims)
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: i.key.Load()}, nil)
	must(i.t, err)
	token, err := jwt.Signed(signer).Claims(claims).Serialize()
	must(i.t, err)
	return token
}
