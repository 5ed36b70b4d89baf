package auth

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"encoding/base32"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"shadowlog/broker/access"
	"shadowlog/broker/directory"
	"shadowlog/broker/reload"
	"shadowlog/shadowindex"
)

const (
	maxCachedPasswords = 4096
	maxAwaitingHash    = 1024
)

func adminCredentials(file reload.File, text []byte) (*[]shadowindex.Credential, error) {
	password, err := file.Secret(text)
	if err != nil {
		return nil, err
	}
	var credentials []shadowindex.Credential
	for _, hash := range slices.Backward(access.Hashes) {
		salt := []byte(rand.Text())
		salted, err := access.SaltPassword(hash, password, salt, access.MinIterations)
		if err != nil {
			return nil, err
		}
		credentials = append(credentials, access.NewCredential(Admin, hash, access.MinIterations, salt, salted))
	}
	return &credentials, nil
}

// claim is a user that a client says it is.
type claim struct {
	shadowindex.Credential
	// known is unset if the credential is made up, so that a client cannot tell which users exist.
	known bool
	// guest is set for one of the origin's, and early if those cannot be read yet.
	guest, early bool
}

// claim takes a hash of 0 for any.
func (g *Guard) claim(topics *directory.Topics, user string, hash shadowindex.Scram) claim {
	credentials := topics.Credentials(user)
	if g.Reserves(user) {
		credentials = *g.admin.Get()
	}
	for _, c := range credentials {
		if hash == 0 || c.Hash == hash {
			return claim{Credential: c, known: true, guest: !g.Reserves(user) && len(access.CredentialsOf(topics.Own.Credentials, user)) == 0}
		}
	}
	hash = max(hash, shadowindex.SHA256)
	salt := base32.StdEncoding.EncodeToString(access.Sign(hash, g.secret, user))[:len(g.secret)]
	return claim{Credential: shadowindex.Credential{Hash: hash, Iterations: access.MinIterations, Salt: salt}, early: topics.AwaitsOrigin()}
}

// settle ends a check of a password.
func (g *Guard) settle(c claim, proven bool, host netip.Addr, mechanism string) (Session, error) {
	switch {
	case c.early:
		return Session{}, fmt.Errorf("%w: it has yet to read its origin's users", ErrUnavailable)
	case !c.known:
		return Session{}, &Failure{Reason: "no such user has a password for this mechanism"}
	case !proven:
		return Session{}, &Failure{Reason: "the password is wrong", User: c.User}
	}
	s := g.session(c.User, host, mechanism)
	s.Super, s.Guest, s.stored = s.Super && !c.guest || g.Reserves(c.User), c.guest, !g.Reserves(c.User)
	return s, nil
}

// ByPassword checks a password against the user's SCRAM credential.
func (g *Guard) ByPassword(ctx context.Context, topics *directory.Topics, user, password string, host netip.Addr) (Session, error) {
	c := g.claim(topics, user, 0)
	// HTTP sends the password with every request. The key changes with the credential.
	key := string(access.Sign(shadowindex.SHA256, g.secret+c.StoredKey, password))
	if g.verified.has(key) {
		return g.settle(c, true, host, Plain)
	}
	defer g.awaitingHash.Add(-1)
	if g.awaitingHash.Add(1) > maxAwaitingHash {
		return Session{}, fmt.Errorf("%w: it is busy with other passwords", ErrUnavailable)
	}
	select {
	case g.hashing <- struct{}{}:
		defer func() { <-g.hashing }()
	case <-ctx.Done():
		return Session{}, context.Cause(ctx)
	}
	salted, err := access.SaltPassword(c.Hash, password, []byte(c.Salt), c.Iterations)
	proven := err == nil && hmac.Equal([]byte(access.NewCredential(user, c.Hash, c.Iterations, nil, salted).StoredKey), []byte(c.StoredKey))
	if proven {
		g.verified.add(key)
	}
	return g.settle(c, proven, host, Plain)
}

// passwordCache has a keyed hash of each password that was right.
type passwordCache struct {
	mu   sync.Mutex
	keys map[string]bool
}

func (c *passwordCache) has(key string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.keys[key]
}

func (c *passwordCache) add(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.keys == nil || len(c.keys) >= maxCachedPasswords {
		c.keys = map[string]bool{}
	}
	c.keys[key] = true
}
