package auth

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"shadowlog/broker/auth/authtest"
	"shadowlog/broker/directory"
	"shadowlog/broker/reload"
)

func newGuard(t testing.TB, c Config) *Guard {
	t.Helper()
	c.PrincipalFrom = "subject"
	g, err := New(c, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func trusting(issuer *authtest.Issuer, keys string) Config {
	return Config{Mechanisms: []string{OAuthBearer}, OIDC: OIDC{Issuer: issuer.URL, Audience: authtest.Audience, Keys: keys, Claim: "sub"}}
}

func TestOnlyATokenOfTheIssuerForThisAudienceIsTaken(t *testing.T) {
	issuer, other := authtest.NewIssuer(t), authtest.NewIssuer(t)
	g, good := newGuard(t, trusting(issuer, "")), issuer.Token("alice")
	if s, err := g.ByToken(t.Context(), good, netip.Addr{}); err != nil || s.Principal != "User:alice" || time.Until(s.Expires) > time.Hour+clockSkew || s.Expires.IsZero() {
		t.Fatalf("got %+v, %v", s, err)
	}
	parts, forged := strings.Split(good, "."), strings.Split(issuer.Token("root"), ".")
	signer, _ := jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: []byte(issuer.Keys())}, nil)
	shared, _ := jwt.Signed(signer).Claims(jwt.Claims{Subject: "root"}).Serialize()
	at := func(d time.Duration) *jwt.NumericDate { return jwt.NewNumericDate(time.Now().Add(d)) }
	for what, token := range map[string]string{
		"unsigned":                    base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + parts[1] + ".",
		"signed with the public keys": shared,
		"another token's claims":      parts[0] + "." + forged[1] + "." + parts[2],
		"another issuer's key":        other.Token("alice", func(c *jwt.Claims) { c.Issuer = issuer.URL }),
		"another issuer":              issuer.Token("alice", func(c *jwt.Claims) { c.Issuer = other.URL }),
		"another audience":            issuer.Token("alice", func(c *jwt.Claims) { c.Audience = jwt.Audience{"other"} }),
		"no audience":                 issuer.Token("alice", func(c *jwt.Claims) { c.Audience = nil }),
		"expired":                     issuer.Token("alice", func(c *jwt.Claims) { c.Expiry = at(-time.Minute) }),
		"no expiry":                   issuer.Token("alice", func(c *jwt.Claims) { c.Expiry = nil }),
		"not valid yet":               issuer.Token("alice", func(c *jwt.Claims) { c.NotBefore = at(time.Hour) }),
		"no subject":                  issuer.Token(""),
	} {
		if _, err := g.ByToken(t.Context(), token, netip.Addr{}); !errors.As(err, new(*Failure)) {
			t.Errorf("%s: got %v", what, err)
		}
	}
}

func TestKeysFollowTheIssuerAndOutlastItsOutage(t *testing.T) {
	issuer := authtest.NewIssuer(t)
	keys := &remoteKeys{OIDC: trusting(issuer, "").OIDC, logger: slog.New(slog.DiscardHandler), fetching: make(chan struct{}, 1)}
	v := verifier{keys.OIDC, keys.named}
	try := func(token string, after time.Duration) error {
		if keys.tried = keys.tried.Add(-after); keys.current.Load() != nil {
			keys.current.Load().fetched = keys.current.Load().fetched.Add(-after)
		}
		_, _, err := v.verify(t.Context(), token)
		return err
	}
	first := issuer.Token("alice")
	if issuer.Down.Store(true); !errors.Is(try(first, 0), ErrUnavailable) {
		t.Error("with no keys a token is refused for good, or taken")
	}
	if issuer.Down.Store(false); try(first, keysMinAge) != nil || try(first, 2*keysMinAge) != nil || issuer.Fetches.Load() != 1 {
		t.Errorf("the keys were fetched %d times, or do not work", issuer.Fetches.Load())
	}
	if issuer.Down.Store(true); try(first, keysMaxAge) != nil {
		t.Error("an outage has lost the keys")
	}
	issuer.Down.Store(false)
	if issuer.Rotate(); try(issuer.Token("alice"), keysMinAge) != nil || try(first, 0) == nil {
		t.Error("the new key does not work, or the old one still does")
	}
}

func TestThePasswordFileIsReadAsEditorsSaveItAndAgainWhenItChanges(t *testing.T) {
	path := authtest.File(t, "first")
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t, Config{Mechanisms: []string{Plain}, AdminPasswordFile: path})
		takes := func(password string) bool {
			s, err := g.ByPassword(t.Context(), &directory.Topics{}, Admin, password, netip.Addr{})
			return err == nil && s.Super
		}
		for text, password := range map[string]string{"a\n": "a", "\ufeffb c\r\n\r\n": "b c", "\xff\xfed\x00\xe9\x00\r\x00\n\x00": "dé"} {
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			if time.Sleep(reload.Every); !takes(password) || takes("first") {
				t.Errorf("the file %q does not give the password %q alone", text, password)
			}
		}
	})
}

// No message lets a client in, since the fuzzer has neither the password nor the issuer's key.
func FuzzSASL(f *testing.F) {
	issuer, stranger := authtest.NewIssuer(f), authtest.NewIssuer(f)
	c := trusting(issuer, authtest.File(f, issuer.Keys()))
	c.Mechanisms, c.AdminPasswordFile = mechanisms[:4], authtest.File(f, rand.Text())
	g := newGuard(f, c)
	f.Add(uint8(0), "\x00admin\x00guess", "")
	f.Add(uint8(1), "n,,n=admin,r=abc", "c=biws,r=NONCE,p="+base64.StdEncoding.EncodeToString(make([]byte, 32)))
	f.Add(uint8(2), "y,a=a=2Cb,n=a=2Cb,r=abc,x=y", "c=biws,r=NONCE,p=")
	f.Add(uint8(3), "n,,\x01auth=Bearer "+stranger.Token("admin")+"\x01\x01", "\x01")
	f.Fuzz(func(t *testing.T, mechanism uint8, first, second string) {
		e := g.Begin(c.Mechanisms[mechanism%4], netip.Addr{})
		_, session, err := e.Step(context.Background(), &directory.Topics{}, first)
		if err == nil && session == nil {
			_, session, err = e.Step(context.Background(), &directory.Topics{}, strings.Replace(second, "NONCE", e.nonce, 1))
		}
		if session != nil || !errors.As(err, new(*Failure)) {
			t.Fatalf("got %+v, %v", session, err)
		}
	})
}

func TestAClientThatHangsUpDoesNotKeepNewKeysOut(t *testing.T) {
	issuer := authtest.NewIssuer(t)
	g, token := newGuard(t, trusting(issuer, "")), issuer.Token("alice")
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	for range 64 { // one of them wins the race with its context
		_, _ = g.ByToken(gone, token, netip.Addr{})
	}
	if _, err := g.ByToken(t.Context(), token, netip.Addr{}); err != nil {
		t.Error(err)
	}
}
