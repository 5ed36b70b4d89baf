package broker_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker"
	"shadowlog/broker/auth"
	"shadowlog/broker/auth/authtest"
	"shadowlog/broker/brokertest"
	"shadowlog/broker/cluster"
	"shadowlog/broker/rpc"
)

func withTLS(ca *authtest.Authority) broker.Config {
	c, cert := brokertest.Config(), ca.Issue("node")
	c.TLSCert, c.TLSKey = cert.Path, cert.KeyPath
	return c
}

func connects(c *brokertest.Client) bool {
	defer func() { _ = c.Close() }()
	_, err := brokertest.Try[kmsg.Response](c, &kmsg.MetadataRequest{})
	return err == nil
}

func replaceFile(t *testing.T, path, with string) {
	t.Helper()
	text, err := os.ReadFile(with)
	if err = errors.Join(err, os.WriteFile(path, text, 0o600)); err != nil {
		t.Fatal(err)
	}
}

func awaitLog(t *testing.T, n *brokertest.Node, words string) {
	t.Helper()
	brokertest.Eventually(t, "the log says "+words, func() bool { return strings.Contains(n.Log(), words) })
}

func TestListenersSpeakTLSUnlessTheyAreNamedPlain(t *testing.T) {
	t.Parallel()
	ca := authtest.NewAuthority(t)
	config := withTLS(ca)
	config.Listen, config.Plaintext, config.HotSize = "outer=127.0.0.1:0,inner=127.0.0.1:0", []string{"Inner"}, 16<<20
	n := brokertest.Start(t, config)
	c, inner := n.Dial().Secure(ca.Client()), n.Info().Listeners.Address("inner")
	c.Create(topic, 1)
	log := write(c, write(c, nil, 3, 900_000), 50, 3000)
	if got := c.ReadAll(topic, 0); !slices.Equal(got, log) {
		t.Errorf("read %d records that differ from the %d written", len(got), len(log))
	}
	if connects(n.Dial()) || !connects(brokertest.Dial(t, inner)) || connects(brokertest.Dial(t, inner).Secure(ca.Client())) {
		t.Error("a listener takes what it should not, or refuses what it should take")
	}
	awaitLog(t, n, "has TLS, and the client does not")
	awaitLog(t, n, "the client speaks TLS")
	old := ca.Client()
	if old.MinVersion, old.MaxVersion = tls.VersionTLS10, tls.VersionTLS11; connects(n.Dial().Secure(old)) {
		t.Error("TLS 1.1 is taken")
	}
	webClient{tls: ca.Client()}.expect(t, n, "GET /metrics", "", http.StatusOK)
	webClient{}.expect(t, n, "GET /metrics", "", http.StatusBadRequest)
}

func TestCertificatesAreReloadedWhileTheNodeRuns(t *testing.T) {
	t.Parallel()
	first, second := authtest.NewAuthority(t), authtest.NewAuthority(t)
	config, next := withTLS(first), second.Issue("node")
	config.TLSClientCA = authtest.File(t, "")
	replaceFile(t, config.TLSClientCA, first.Path)
	n := brokertest.Start(t, config)
	before, after := first.Client(first.Issue("alice")), second.Client(second.Issue("alice"))
	open := n.Dial().Secure(before)
	open.Create(topic, 1)
	replaceFile(t, config.TLSCert, next.Path)
	brokertest.Eventually(t, "the node notices that the key does not match", func() bool {
		if !connects(n.Dial().Secure(before)) {
			t.Fatal("half a replacement has broken TLS")
		}
		return strings.Contains(n.Log(), "cannot reload")
	})
	replaceFile(t, config.TLSKey, next.KeyPath)
	replaceFile(t, config.TLSClientCA, second.Path)
	brokertest.Eventually(t, "the new files are in use", func() bool { return connects(n.Dial().Secure(after)) })
	if connects(n.Dial().Secure(second.Client(first.Issue("alice")))) {
		t.Error("the old authority's client is let in")
	}
	webClient{tls: after}.expect(t, n, "GET /metrics", "", http.StatusOK)
	open.Produce(topic, 0, "still open")
}

func TestAReloadCannotMakeClientsCertificatesNodes(t *testing.T) {
	t.Parallel()
	clients, nodes := authtest.NewAuthority(t), authtest.NewAuthority(t)
	config, cert := withTLS(clients), nodes.Issue("node")
	config.TLSClientCA, config.RPCTLSCert, config.RPCTLSKey, config.RPCTLSCA = clients.Path, cert.Path, cert.KeyPath, nodes.Path
	n := brokertest.Start(t, config)
	replaceFile(t, config.RPCTLSCA, clients.Path)
	brokertest.Eventually(t, "the node refuses the file", func() bool {
		_ = brokertest.Dial(t, n.Info().RPC).Close()
		return strings.Contains(n.Log(), "any client could act as a node")
	})
}

func TestACertificateNamesItsClient(t *testing.T) {
	t.Parallel()
	for part, principal := range map[string]string{"subject": "CN=%s,O=Test", "cn": "%s"} {
		ca, other := authtest.NewAuthority(t), authtest.NewAuthority(t)
		config := withTLS(ca)
		config.TLSClientCA, config.Auth.Mechanisms, config.Auth.PrincipalFrom = ca.Path, []string{"mtls"}, part
		config.Auth.Superusers = "nobody;User:" + fmt.Sprintf(principal, "root")
		n := brokertest.Start(t, config)
		root, alice := ca.Client(ca.Issue("root")), ca.Client(ca.Issue("alice"))
		c := n.Dial().Secure(root)
		c.Create(topic, 1)
		c.Grant("allow " + fmt.Sprintf(principal, "alice") + " write topic events")
		c = n.Dial().Secure(alice)
		c.Produce(topic, 0, "v")
		if _, _, err := c.TryFetch(topic, 0, 0); !errors.Is(err, kerr.TopicAuthorizationFailed) {
			t.Errorf("a fetch without the right: %v", err)
		}
		if connects(n.Dial().Secure(ca.Client())) || connects(n.Dial().Secure(ca.Client(other.Issue("root")))) {
			t.Error("a client without a good certificate is let in")
		}
		webClient{tls: root}.expect(t, n, "GET /metrics", "", http.StatusOK)
		webClient{tls: alice}.expect(t, n, "GET /metrics", "", http.StatusForbidden)
		webClient{tls: ca.Client()}.expect(t, n, "GET /metrics", "", http.StatusUnauthorized)
		webClient{tls: ca.Client()}.expect(t, n, "GET /ready", "", http.StatusOK)
	}
}

func TestAClientAuthorityWithoutMTLSAsksForACertificateAndAPassword(t *testing.T) {
	t.Parallel()
	ca := authtest.NewAuthority(t)
	config := withTLS(ca)
	brokertest.Guard(t, &config)
	config.TLSClientCA = ca.Path
	n, shown := brokertest.Start(t, config), ca.Client(ca.Issue("admin"))
	if _, err := n.Dial().Secure(ca.Client()).TryLogin(brokertest.Scram("admin")); err == nil || connects(n.Dial().Secure(shown)) || !connects(n.Dial().Secure(shown).Login("admin")) {
		t.Errorf("one of the two is enough, or both are not: %v", err)
	}
	webClient{tls: ca.Client(), user: "admin"}.expect(t, n, "GET /metrics", "", http.StatusUnauthorized)
	webClient{tls: shown}.expect(t, n, "GET /metrics", "", http.StatusUnauthorized)
	webClient{tls: shown, user: "admin"}.expect(t, n, "GET /metrics", "", http.StatusOK)
}

func TestNodesTalkOnlyToThoseOfTheirAuthority(t *testing.T) {
	t.Parallel()
	ca, other := authtest.NewAuthority(t), authtest.NewAuthority(t)
	c := brokertest.StartCluster(t, 3, func(_ int32, c *broker.Config) {
		cert := ca.Issue("node")
		c.RPCTLSCert, c.RPCTLSKey, c.RPCTLSCA = cert.Path, cert.KeyPath, ca.Path
	})
	c.Create(topic, 1)
	w := c.Writer(topic, 0)
	w.Write(20, 40_000)
	c.Crash(c.Route(topic, 0).Leader)
	w.Write(5, 10)
	w.Check()

	// A connection that is let in gets a greeting, which the intruders below must not.
	intruder := func(config *tls.Config) error {
		own, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		network := rpc.Serve(own, rpc.Options{Self: rpc.Hello{Levels: cluster.Levels, Node: 9}, Dial: func(ctx context.Context, address string) (net.Conn, error) {
			socket, err := c.Configs[c.Any().List().Self].Dial(ctx, address)
			if err != nil || config == nil {
				return socket, err
			}
			return tls.Client(socket, config), nil
		}})
		defer network.Close()
		_, err = network.Greet(t.Context(), c.Any().Info().RPC)
		return err
	}
	if err := intruder(ca.Client(ca.Issue("node"))); err != nil {
		t.Errorf("a node of the authority: %v", err)
	}
	for what, config := range map[string]*tls.Config{"no TLS": nil, "no certificate": ca.Client(), "another authority": ca.Client(other.Issue("node"))} {
		if intruder(config) == nil {
			t.Errorf("a node with %s is greeted", what)
		}
	}
}

func TestANodeDoesNotJoinASeedOfAnotherAuthority(t *testing.T) {
	t.Parallel()
	ours, theirs := authtest.NewAuthority(t), authtest.NewAuthority(t)
	// The impostor takes our node's certificate, and shows one of its own.
	cert, shown, seed, joiner := ours.Issue("node"), theirs.Issue("node"), brokertest.Config(), brokertest.Config()
	seed.RPCTLSCert, seed.RPCTLSKey, seed.RPCTLSCA = shown.Path, shown.KeyPath, ours.Path
	joiner.RPCTLSCert, joiner.RPCTLSKey, joiner.RPCTLSCA = cert.Path, cert.KeyPath, ours.Path
	ctx, cancel := context.WithTimeout(t.Context(), brokertest.Patience)
	defer cancel()
	joiner.NodeID, joiner.Seeds = 1, []string{brokertest.Start(t, seed).Info().RPC}
	joiner.Logger = slog.New(slog.NewTextHandler(stoppingLog{"certificate is not of --rpc-tls-ca", cancel}, nil))
	if _, err := broker.Start(ctx, joiner); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v; want it to wait, and to say why", err)
	}
}

// stoppingLog is a log that calls stop once it has been given these words.
type stoppingLog struct {
	words string
	stop  func()
}

func (s stoppingLog) Write(line []byte) (int, error) {
	if strings.Contains(string(line), s.words) {
		s.stop()
	}
	return len(line), nil
}

func TestSecurityFlagsThatCannotWorkAreRefused(t *testing.T) {
	t.Parallel()
	ca := authtest.NewAuthority(t)
	cert, other := ca.Issue("node"), ca.Issue("other")
	for words, edit := range map[string]func(*broker.Config){
		"needs both --tls-cert and --tls-key": func(c *broker.Config) { c.TLSKey = "" },
		"a certificate and its key":           func(c *broker.Config) { c.TLSKey = other.KeyPath },
		"--tls-cert: no such file":            func(c *broker.Config) { c.TLSCert += ".missing" },
		"--tls-client-ca has no certificate":  func(c *broker.Config) { c.TLSClientCA = authtest.File(t, "text") },
		"needs --tls-client-ca":               func(c *broker.Config) { c.Auth.Mechanisms = []string{"mtls"} },
		"choose from plain":                   func(c *broker.Config) { c.Auth.Mechanisms = []string{"scram"} },
		"listeners: http, default":            func(c *broker.Config) { c.Plaintext = []string{"internal"} },
		"--anonymous needs --auth":            func(c *broker.Config) { c.Anonymous = []string{"http"} },
		"--admin-password-file needs":         func(c *broker.Config) { c.Auth.AdminPasswordFile = cert.Path },
		"one line of text":                    func(c *broker.Config) { brokertest.Guard(t, c); c.Auth.AdminPasswordFile = authtest.File(t, "\n") },
		"--oidc flags need each other":        func(c *broker.Config) { c.Auth.Mechanisms = []string{auth.OAuthBearer} },
		"and --rpc-tls-ca":                    func(c *broker.Config) { c.RPCTLSCert, c.RPCTLSKey = cert.Path, cert.KeyPath },
		"cannot write to --audit-log":         func(c *broker.Config) { c.AuditLog = t.TempDir() },
		"at least 256MiB":                     func(c *broker.Config) { c.Memory = 100 << 20 },
		"any client could act as a node": func(c *broker.Config) {
			c.TLSClientCA, c.RPCTLSCert, c.RPCTLSKey, c.RPCTLSCA = ca.Path, cert.Path, cert.KeyPath, ca.Path
		},
		"keys come over https": func(c *broker.Config) {
			c.Auth.Mechanisms, c.Auth.OIDC.Issuer, c.Auth.OIDC.Audience = []string{auth.OAuthBearer}, "http://issuer.test", "a"
		},
	} {
		config := withTLS(ca)
		edit(&config)
		expectRefusal(t, config, words)
	}
}
