package auth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"shadowlog/broker/access"
)

// clockSkew is how far the issuer's clock may be from the node's.
const clockSkew = 30 * time.Second

// algorithms have public keys. With a shared one, whoever can check a token can make one.
var algorithms = []jose.SignatureAlgorithm{jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA}

// OIDC says which tokens are good.
type OIDC struct {
	Issuer, Audience string
	// Keys is the URL or the path of a JSON Web Key Set. If empty, the issuer is asked for it.
	Keys string
	// Claim names the user.
	Claim string
}

type verifier struct {
	OIDC
	// keys may look for newer ones if the token's is missing.
	keys func(ctx context.Context, id string) ([]jose.JSONWebKey, error)
}

func newVerifier(o OIDC, logger *slog.Logger) (_ *verifier, err error) {
	if o.Issuer == "" || o.Audience == "" || o.Claim == "" {
		return nil, errors.New("oauthbearer needs --oidc-issuer, --oidc-audience and --oidc-claim, or a token for any other service would do")
	}
	v := &verifier{OIDC: o}
	v.keys, err = openKeys(o, logger)
	return v, err
}

// ByToken checks a JSON Web Token.
func (g *Guard) ByToken(ctx context.Context, raw string, host netip.Addr) (Session, error) {
	user, expires, err := g.tokens.verify(ctx, raw)
	if err != nil {
		return Session{}, err
	}
	s := g.session(user, host, OAuthBearer)
	s.Expires = expires
	return s, nil
}

func (v *verifier) verify(ctx context.Context, raw string) (user string, expires time.Time, _ error) {
	token, err := jwt.ParseSigned(raw, algorithms)
	if err != nil {
		return "", expires, Refuse("the token is not a JWT that is signed with RSA, ECDSA or Ed25519")
	}
	keys, err := v.keys(ctx, token.Headers[0].KeyID)
	if err != nil {
		return "", expires, err
	}
	var claims jwt.Claims
	var all map[string]json.RawMessage
	signed := false
	for i := 0; i < len(keys) && !signed; i++ {
		signed = (keys[i].Algorithm == "" || keys[i].Algorithm == token.Headers[0].Algorithm) && token.Claims(keys[i].Key, &claims, &all) == nil
	}
	switch err := claims.ValidateWithLeeway(jwt.Expected{Issuer: v.Issuer, AnyAudience: jwt.Audience{v.Audience}}, clockSkew); {
	case !signed:
		return "", expires, Refuse("the token is not signed by any of the issuer's keys, or its claims are malformed")
	case errors.Is(err, jwt.ErrInvalidIssuer):
		return "", expires, Refuse("the token's iss is not the node's --oidc-issuer")
	case errors.Is(err, jwt.ErrInvalidAudience):
		return "", expires, Refuse("the token's aud lacks the node's --oidc-audience")
	case err != nil || claims.Expiry == nil:
		return "", expires, Refuse("the token has expired, is not valid yet, or has no exp")
	case json.Unmarshal(all[v.Claim], &user) != nil || user == "" || len(user) > access.MaxName:
		return "", expires, Refuse(fmt.Sprintf("the token's %s is not a text of 1 to %d bytes", v.Claim, access.MaxName))
	}
	return user, claims.Expiry.Time().Add(clockSkew), nil
}
