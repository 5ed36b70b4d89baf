package broker

import (
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"shadowlog/broker/auth/authtest"
	"shadowlog/broker/kafka"
	"shadowlog/tiering"
)

// boundAt only says where it is, so that the test binds nothing beyond loopback.
type boundAt struct {
	net.Listener
	ip string
}

func (b boundAt) Addr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(b.ip), Port: 9092} }

func TestAnOpenListenerBeyondLoopbackIsWarnedOf(t *testing.T) {
	ca := authtest.NewAuthority(t)
	cert := ca.Issue("node")
	withTLS := func(c *Config) { c.TLSCert, c.TLSKey = cert.Path, cert.KeyPath }
	withAuth := func(c *Config) { c.Auth.Mechanisms = []string{"plain"} }
	withNodes := func(c *Config) { c.RPCTLSCert, c.RPCTLSKey, c.RPCTLSCA = cert.Path, cert.KeyPath, ca.Path }
	for _, test := range []struct {
		ip    string
		edits []func(*Config)
		want  []string
	}{
		{"127.0.0.1", nil, nil},
		{"::1", nil, nil},
		{"::", nil, []string{"NO AUTHENTICATION: anyone who reaches it can read", "NO AUTHENTICATION: anyone who reaches it can act as a node"}},
		{"192.0.2.1", []func(*Config){withTLS, withNodes}, []string{"NO AUTHENTICATION"}},
		{"192.0.2.1", []func(*Config){withAuth, withNodes}, []string{"NO TLS"}},
		{"192.0.2.1", []func(*Config){withTLS, withAuth, withNodes, func(c *Config) { c.Anonymous = []string{"http"} }}, []string{"User:ANONYMOUS"}},
		{"192.0.2.1", []func(*Config){withTLS, withAuth, withNodes}, nil},
	} {
		n := &Node{config: DefaultConfig(), registry: prometheus.NewRegistry()}
		n.config.Logger = slog.New(slog.DiscardHandler)
		for _, edit := range test.edits {
			edit(&n.config)
		}
		if err := n.openSecurity(); err != nil {
			t.Fatal(err)
		}
		n.protect(httpListener, boundAt{ip: test.ip})
		n.protectNodes(boundAt{ip: test.ip})
		if !slices.EqualFunc(n.info.Warnings, test.want, strings.Contains) {
			t.Errorf("at %s: got %q, want %q", test.ip, n.info.Warnings, test.want)
		}
	}
}

func TestSharesOfMemoryFitInIt(t *testing.T) {
	for _, total := range []int64{minMemory, 1 << 30, 64 << 30} {
		c := DefaultConfig()
		c.Memory, c.Shards = total, 64
		m := divideMemory(&c)
		// The reader's two budgets for records that callers hold are part of requests.
		if sum := m.requests + (tiering.MemoryShares-2)*m.reads + m.uploads + m.frames + m.sessions + int64(m.connections)*kafka.ConnectionMemory; sum > total*4/5 {
			t.Errorf("the shares of %d come to %d: %+v", total, sum, m)
		}
	}
}
