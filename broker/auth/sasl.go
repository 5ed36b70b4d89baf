package auth

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"shadowlog/broker/access"
	"shadowlog/broker/directory"
	"shadowlog/shadowindex"
)

var errOtherIdentity = Refuse("the authorization ID is not the user's own name")

// Exchange is one SASL authentication.
type Exchange struct {
	Mechanism string
	guard     *Guard
	host      netip.Addr

	// These are SCRAM's, from its first step.
	claim                     claim
	header, nonce, transcript string
}

// Begin returns nil unless the mechanism is on.
func (g *Guard) Begin(mechanism string, host netip.Addr) *Exchange {
	if mechanism == MutualTLS || !g.Offers(mechanism) {
		return nil
	}
	return &Exchange{Mechanism: mechanism, guard: g, host: host}
}

// Step answers a message. The exchange is over once it returns a session or an error.
func (e *Exchange) Step(ctx context.Context, topics *directory.Topics, message string) (reply string, _ *Session, err error) {
	var s Session
	switch {
	case e.Mechanism == Plain:
		s, err = e.plain(ctx, topics, message)
	case e.Mechanism == OAuthBearer:
		s, err = e.bearer(ctx, message)
	case e.nonce == "":
		reply, err = e.scramFirst(topics, message)
		return reply, nil, err
	default:
		reply, s, err = e.scramFinal(message)
	}
	if err != nil {
		return "", nil, err
	}
	if limit := e.guard.config.ReauthAfter; limit > 0 && (s.Expires.IsZero() || time.Until(s.Expires) > limit) {
		s.Expires = time.Now().Add(limit)
	}
	return reply, &s, nil
}

func (e *Exchange) malformed() error { return Refuse("the message is not one of " + e.Mechanism) }

// plain is RFC 4616.
func (e *Exchange) plain(ctx context.Context, topics *directory.Topics, message string) (Session, error) {
	parts := strings.SplitN(message, "\x00", 4)
	switch {
	case len(parts) != 3 || parts[1] == "" || parts[2] == "":
		return Session{}, e.malformed()
	case parts[0] != "" && parts[0] != parts[1]:
		return Session{}, errOtherIdentity
	}
	return e.guard.ByPassword(ctx, topics, parts[1], parts[2], e.host)
}

var unescapeName = strings.NewReplacer("=2C", ",", "=3D", "=")

// cutHeader takes RFC 5801's header off a first message. There is no channel binding, as in Kafka.
func cutHeader(message string) (identity, rest string, ok bool) {
	parts := strings.SplitN(message, ",", 3)
	if len(parts) < 3 || parts[0] != "n" && parts[0] != "y" {
		return "", "", false
	}
	identity, named := strings.CutPrefix(parts[1], "a=")
	return unescapeName.Replace(identity), parts[2], named || identity == ""
}

// bearer is RFC 7628. Extensions are ignored.
func (e *Exchange) bearer(ctx context.Context, message string) (Session, error) {
	identity, rest, ok := cutHeader(message)
	_, rest, found := strings.Cut(rest, "\x01auth=")
	value, _, _ := strings.Cut(rest, "\x01")
	scheme, token, _ := strings.Cut(value, " ")
	if !ok || !found || !strings.EqualFold(scheme, "Bearer") {
		return Session{}, e.malformed()
	}
	s, err := e.guard.ByToken(ctx, strings.TrimSpace(token), e.host)
	if err == nil && identity != "" && identity != s.User() {
		return s, errOtherIdentity
	}
	return s, err
}

// scramFirst and scramFinal are RFC 5802. Libraries refuse the nonce that librdkafka sent before 2.6.1.
func (e *Exchange) scramFirst(topics *directory.Topics, message string) (reply string, _ error) {
	identity, bare, ok := cutHeader(message)
	fields := strings.SplitN(bare, ",", 3)
	if !ok || len(fields) < 2 || !strings.HasPrefix(fields[0], "n=") || !strings.HasPrefix(fields[1], "r=") || fields[1] == "r=" {
		return "", e.malformed()
	}
	user, hash := unescapeName.Replace(fields[0][2:]), shadowindex.SHA512
	if identity != "" && identity != user {
		return "", errOtherIdentity
	}
	if e.Mechanism == Scram256 {
		hash = shadowindex.SHA256
	}
	e.claim, e.header, e.nonce = e.guard.claim(topics, user, hash), strings.TrimSuffix(message, bare), fields[1][2:]+rand.Text()
	reply = fmt.Sprintf("r=%s,s=%s,i=%d", e.nonce, base64.StdEncoding.EncodeToString([]byte(e.claim.Salt)), e.claim.Iterations)
	e.transcript = bare + "," + reply
	return reply, nil
}

func (e *Exchange) scramFinal(message string) (reply string, _ Session, _ error) {
	signed, encoded, _ := strings.Cut(message, ",p=")
	fields, c := strings.SplitN(signed, ",", 3), e.claim
	transcript := e.transcript + "," + signed
	key := access.Sign(c.Hash, c.StoredKey, transcript)
	proof, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil || len(proof) != len(key) || len(fields) < 2 || fields[0] != "c="+base64.StdEncoding.EncodeToString([]byte(e.header)) ||
		!strings.HasPrefix(fields[1], "r=") || !strings.HasSuffix(fields[1], e.nonce) {
		return "", Session{}, e.malformed()
	}
	subtle.XORBytes(key, key, proof)
	s, err := e.guard.settle(c, hmac.Equal(access.Sum(c.Hash, key), []byte(c.StoredKey)), e.host, e.Mechanism)
	return "v=" + base64.StdEncoding.EncodeToString(access.Sign(c.Hash, c.ServerKey, transcript)), s, err
}
