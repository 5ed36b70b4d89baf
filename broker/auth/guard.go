// Package auth finds out who a client is: by password, token or certificate. It also keeps the audit log.
//
// No error, log line or metric of this package holds a password, a token or any other text that a client has sent
// before it was known. It starts no goroutine.
package auth

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"shadowlog/broker/access"
	"shadowlog/broker/directory"
	"shadowlog/broker/reload"
	"shadowlog/shadowindex"
)

// The ways to authenticate. All but the last are SASL mechanisms.
const (
	Plain       = "PLAIN"
	Scram256    = "SCRAM-SHA-256"
	Scram512    = "SCRAM-SHA-512"
	OAuthBearer = "OAUTHBEARER"
	MutualTLS   = "MTLS"
)

var mechanisms = []string{Plain, Scram256, Scram512, OAuthBearer, MutualTLS}

// Admin is the superuser whose password is in a file.
const Admin = "admin"

// Config has a field for each flag.
type Config struct {
	Mechanisms []string
	// Superusers is a list of names or principals.
	Superusers        string
	AdminPasswordFile string
	// PrincipalFrom is the part of a client's certificate that names it: "subject" or "cn".
	PrincipalFrom string
	ReauthAfter   time.Duration
	OIDC          OIDC
}

// Guard is a node's way to authenticate.
type Guard struct {
	config     Config
	sasl       []string
	mutualTLS  bool
	superusers map[string]bool
	admin      *reload.Value[*[]shadowindex.Credential]
	tokens     *verifier
	// secret keys the made-up salts of unknown users, and the cache.
	secret   string
	verified passwordCache
	// hashing admits password checks, so that a flood of them leaves CPU for the rest.
	hashing      chan struct{}
	awaitingHash atomic.Int32
}

// New checks a config, and reads the files that it names.
func New(c Config, logger *slog.Logger) (_ *Guard, err error) {
	g := &Guard{config: c, superusers: parseSuperusers(c.Superusers), secret: rand.Text(), hashing: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2))}
	for _, given := range c.Mechanisms {
		switch name := strings.ToUpper(strings.TrimSpace(given)); {
		case !slices.Contains(mechanisms, name):
			return nil, fmt.Errorf("--auth has %.40q: choose from %s", given, strings.ToLower(strings.Join(mechanisms, ", ")))
		case name == MutualTLS:
			g.mutualTLS = true
		case !g.Offers(name):
			g.sasl = append(g.sasl, name)
		}
	}
	switch {
	case c.PrincipalFrom != "subject" && c.PrincipalFrom != "cn":
		return nil, errors.New("--tls-principal must be subject or cn")
	case c.ReauthAfter < 0 || c.ReauthAfter > 0 && len(g.sasl) == 0:
		return nil, errors.New("--reauth-after must be 0 or more, and needs a SASL mechanism in --auth")
	case c.AdminPasswordFile != "" && !g.TakesPasswords():
		return nil, errors.New("--admin-password-file needs scram-sha-512, scram-sha-256 or plain in --auth")
	case g.Offers(OAuthBearer) != (c.OIDC.Issuer+c.OIDC.Audience+c.OIDC.Keys != ""):
		return nil, errors.New("oauthbearer in --auth and the --oidc flags need each other")
	}
	if g.Offers(OAuthBearer) {
		if g.tokens, err = newVerifier(c.OIDC, logger); err != nil {
			return nil, err
		}
	}
	if file := (reload.File{Flag: "admin-password-file", Path: c.AdminPasswordFile}); file.Path != "" {
		g.admin, err = reload.New(logger, func(texts [][]byte) (*[]shadowindex.Credential, error) { return adminCredentials(file, texts[0]) }, file)
	}
	return g, err
}

// parseSuperusers takes Kafka's semicolons. Commas do as well, except between the parts of a certificate's subject.
func parseSuperusers(list string) map[string]bool {
	principals := map[string]bool{}
	for item := range strings.SplitSeq(list, ";") {
		names := []string{item}
		if !strings.Contains(item, "=") {
			names = strings.Split(item, ",")
		}
		for _, name := range names {
			if name = strings.TrimSpace(name); name != "" {
				principals[access.UserPrefix+strings.TrimPrefix(name, access.UserPrefix)] = true
			}
		}
	}
	return principals
}

// Authenticates reports whether there is any way to.
func (g *Guard) Authenticates() bool { return len(g.sasl) > 0 || g.mutualTLS }

// SASL lists the mechanisms of that kind.
func (g *Guard) SASL() []string { return g.sasl }

// Offers reports whether a mechanism is on.
func (g *Guard) Offers(mechanism string) bool {
	return slices.Contains(g.sasl, mechanism) || mechanism == MutualTLS && g.mutualTLS
}

// TakesPasswords reports whether any mechanism does.
func (g *Guard) TakesPasswords() bool {
	return g.Offers(Plain) || g.Offers(Scram256) || g.Offers(Scram512)
}

// HasSuperuser reports whether anyone could make the first ACL.
func (g *Guard) HasSuperuser() bool { return g.admin != nil || len(g.superusers) > 0 }

// Superusers lists the principals of that flag.
func (g *Guard) Superusers() map[string]bool { return g.superusers }

// ReauthAfter is the longest SASL session, or 0.
func (g *Guard) ReauthAfter() time.Duration { return g.config.ReauthAfter }

// Reserves reports whether a user's password comes from a file, and cannot be set.
func (g *Guard) Reserves(user string) bool { return g.admin != nil && user == Admin }

// Session is a client that is known.
type Session struct {
	access.Caller
	// Mechanism is empty for an anonymous client.
	Mechanism string
	// Expires is zero if it never does.
	Expires time.Time
	// stored is set for a user of the catalog.
	stored bool
}

// User is the principal without its type.
func (s *Session) User() string { return strings.TrimPrefix(s.Principal, access.UserPrefix) }

// Check fails once a session has expired, or its user has been deleted.
func (s *Session) Check(topics *directory.Topics) error {
	users := topics.Own.Credentials
	if s.Guest {
		users = topics.Inherited.Credentials
	}
	switch {
	case !s.Expires.IsZero() && time.Now().After(s.Expires):
		return fmt.Errorf("the session of %q has expired, and it has not authenticated again", s.Principal)
	case s.stored && len(access.CredentialsOf(users, s.User())) == 0:
		return fmt.Errorf("%q has been deleted", s.Principal)
	}
	return nil
}

// HostOf returns the address in a host:port, as ACLs see it.
func HostOf(remote string) netip.Addr {
	address, _ := netip.ParseAddrPort(remote) // without one, only ACLs for any host apply
	return address.Addr().Unmap().WithZone("")
}

func (g *Guard) session(user string, host netip.Addr, mechanism string) Session {
	principal := access.UserPrefix + user
	return Session{Caller: access.Caller{Principal: principal, Host: host, Super: g.superusers[principal]}, Mechanism: mechanism}
}

// Anonymous is the session of a client that need not say who it is.
func (g *Guard) Anonymous(host netip.Addr) Session {
	return g.session(strings.TrimPrefix(access.Anonymous, access.UserPrefix), host, "")
}

// ByCertificate reports false unless certificates identify clients, and this one has shown a good one.
func (g *Guard) ByCertificate(state *tls.ConnectionState, host netip.Addr) (Session, bool) {
	if !g.mutualTLS || state == nil || len(state.VerifiedChains) == 0 {
		return Session{}, false
	}
	cert := state.VerifiedChains[0][0]
	name := cert.Subject.CommonName
	if g.config.PrincipalFrom == "subject" {
		// The parsed subject has lost the order of its parts, which Kafka's principals keep.
		var subject pkix.RDNSequence
		if _, err := asn1.Unmarshal(cert.RawSubject, &subject); err != nil {
			return Session{}, false
		}
		name = subject.String()
	}
	s := g.session(name, host, MutualTLS)
	s.Expires = cert.NotAfter
	return s, name != ""
}

// Failure is why a client is not let in.
type Failure struct {
	// Reason is for the audit log. User is set only if there is such a user, since it may be a misplaced password.
	Reason, User string
	// told is for the client, if that may know more than that it failed.
	told string
}

func (f *Failure) Error() string {
	if f.told != "" {
		return "authentication failed: " + f.told
	}
	return "authentication failed: the user name or the password is wrong"
}

// Refuse returns a failure whose reason the client may know.
func Refuse(reason string) error { return &Failure{Reason: reason, told: reason} }
