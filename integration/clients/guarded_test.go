//go:build integration

package clients

import (
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/broker/auth"
	"shadowlog/broker/auth/authtest"
	"shadowlog/broker/brokertest"
	"shadowlog/integration/harness"
	"shadowlog/integration/probe"
)

// guarded is a node behind TLS.
type guarded struct {
	*harness.Node
	ca     *authtest.Authority
	issuer *authtest.Issuer
}

func startBehindTLS(t *testing.T, ca *authtest.Authority, args ...string) *harness.Node {
	cert := ca.Issue("node")
	return harness.Start(t, append(args, "--tls-cert", cert.Path, "--tls-key", cert.KeyPath, "--tls-client-ca", ca.Path)...)
}

// startGuarded returns a node that takes every way to log in.
func startGuarded(t *testing.T, args ...string) guarded {
	g := guarded{ca: authtest.NewAuthority(t), issuer: authtest.NewIssuer(t)}
	g.Node = startBehindTLS(t, g.ca, append(args,
		"--auth", "plain,scram-sha-256,scram-sha-512,oauthbearer,mtls", "--admin-password-file", probe.File(t, brokertest.PasswordOf(auth.Admin)),
		"--oidc-issuer", g.issuer.URL, "--oidc-audience", authtest.Audience)...)
	return g
}

// command runs one of the binary's as the superuser.
func (g guarded) command(t *testing.T, args ...string) {
	t.Helper()
	run(t, harness.Binary(t), slices.Concat(args,
		[]string{"--brokers", g.Kafka, "--ca", g.ca.Path, "--user", auth.Admin, "--password-file", probe.File(t, brokertest.PasswordOf(auth.Admin))})...)
}

// admit lets a user, and its certificate, use the topics and groups that start with its name.
func (g guarded) admit(t *testing.T, user string) {
	t.Helper()
	g.command(t, "user", "create", user, "--new-password-file", probe.File(t, brokertest.PasswordOf(user)))
	for _, name := range []string{user, "CN=" + user + ",O=Test"} {
		g.command(t, "acl", "allow", name, "--producer", "--consumer", "--topic", user+"*", "--group", user+"*")
	}
}

func (g guarded) create(t *testing.T, topics ...string) {
	t.Helper()
	admin := brokertest.Dial(t, g.Kafka).Secure(g.ca.Client()).Login(auth.Admin)
	for _, topic := range topics {
		admin.Create(topic, 1)
	}
}

// look returns a probe that is the superuser.
func (g guarded) look(t *testing.T) *probe.Probe {
	return probe.New(t, []string{g.Kafka}, kgo.DialTLSConfig(g.ca.Client()), kgo.SASL(brokertest.Scram(auth.Admin)))
}

// login is all that a client is told. It uses the part that its way needs.
type login struct {
	way, broker    string
	ca             *authtest.Authority
	user, password string
	issuer         *authtest.Issuer
	cert           authtest.Cert
}

func (g guarded) login(user, way string) login {
	return login{way, g.Kafka, g.ca, user, brokertest.PasswordOf(user), g.issuer, g.ca.Issue(user)}
}

func (l login) tokenURL() string { return l.issuer.URL + "/token" }

// together runs subtests at once, whatever -parallel says, since they mostly wait.
type together struct {
	t       *testing.T
	running sync.WaitGroup
}

func (g *together) run(name string, check func(*testing.T)) {
	g.running.Go(func() { g.t.Run(name, check) })
}

func (g *together) wait() { g.running.Wait() }
