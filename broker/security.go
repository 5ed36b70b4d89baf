package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"shadowlog/broker/access"
	"shadowlog/broker/auth"
	"shadowlog/broker/certs"
	"shadowlog/broker/reload"
	"shadowlog/broker/rpc"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
)

// httpListener is its name in --plaintext and --anonymous.
const httpListener = "http"

// Security has a field for each of these flags.
type Security struct {
	TLSCert, TLSKey, TLSClientCA    string
	RPCTLSCert, RPCTLSKey, RPCTLSCA string
	// Plaintext and Anonymous name listeners.
	Plaintext, Anonymous []string
	Auth                 auth.Config
	AuditLog             string
}

var defaultSecurity = Security{Auth: auth.Config{PrincipalFrom: "subject", OIDC: auth.OIDC{Claim: "sub"}}}

// security is what a node has made of that. A store is nil without its flags.
type security struct {
	guard                  *auth.Guard
	audit                  *auth.Audit
	clientCerts, nodeCerts *certs.Store
}

func (n *Node) openSecurity() (err error) {
	c := &n.config
	if n.guard, err = auth.New(c.Auth, c.Logger); err != nil {
		return err
	}
	if err := n.checkSecurity(); err != nil {
		return err
	}
	file := func(flag, path string) reload.File { return reload.File{Flag: flag, Path: path} }
	n.clientCerts, err = certs.Open(certs.Files{Cert: file("tls-cert", c.TLSCert), Key: file("tls-key", c.TLSKey), CA: file("tls-client-ca", c.TLSClientCA)}, c.Logger)
	if err != nil {
		return err
	}
	n.nodeCerts, err = certs.Open(certs.Files{Cert: file("rpc-tls-cert", c.RPCTLSCert), Key: file("rpc-tls-key", c.RPCTLSKey), CA: file("rpc-tls-ca", c.RPCTLSCA)}, c.Logger)
	if err != nil {
		return err
	}
	if n.nodeCerts != nil && n.clientCerts != nil {
		if err := certs.KeepApart(n.nodeCerts, n.clientCerts); err != nil {
			return err
		}
	}
	if n.audit, err = auth.OpenAudit(c.AuditLog, c.Logger, n.registry); err == nil {
		n.onClose(n.audit.Close)
	}
	return err
}

func (n *Node) checkSecurity() error {
	c := &n.config
	switch {
	case (c.RPCTLSCert == "") != (c.RPCTLSCA == ""):
		return errors.New("TLS between nodes needs --rpc-tls-cert, --rpc-tls-key and --rpc-tls-ca")
	case n.guard.Offers(auth.MutualTLS) && c.TLSClientCA == "":
		return errors.New("mtls in --auth needs --tls-client-ca")
	case len(c.Plaintext) > 0 && c.TLSCert == "":
		return errors.New("--plaintext needs --tls-cert: without that every listener is plain")
	case len(c.Anonymous) > 0 && !n.guard.Authenticates():
		return errors.New("--anonymous needs --auth: without that every client is anonymous")
	}
	listeners, err := c.listeners()
	names := []string{httpListener}
	for _, l := range listeners {
		names = append(names, l.name)
	}
	for flag, list := range map[string][]string{"plaintext": c.Plaintext, "anonymous": c.Anonymous} {
		for _, name := range list {
			if !lists(names, name) {
				return fmt.Errorf("--%s has %q, which is not one of this node's listeners: %s", flag, name, strings.Join(names, ", "))
			}
		}
	}
	for _, name := range c.Plaintext {
		if n.guard.Authenticates() && len(n.guard.SASL()) == 0 && !lists(c.Anonymous, name) {
			return fmt.Errorf("no client could use listener %q, since mtls needs TLS: take it out of --plaintext, or put it in --anonymous", name)
		}
	}
	return err
}

func lists(names []string, name string) bool {
	return slices.ContainsFunc(names, func(listed string) bool { return strings.EqualFold(strings.TrimSpace(listed), strings.TrimSpace(name)) })
}

// protection is one listener's.
type protection struct {
	tls                  *tls.Config
	needsCert, anonymous bool
}

// protect also warns of a listener that leaves the node open.
func (n *Node) protect(name string, socket net.Listener) protection {
	p := protection{anonymous: lists(n.config.Anonymous, name)}
	if n.clientCerts != nil && !lists(n.config.Plaintext, name) {
		// A certificate is optional only where it is one of several ways to log in.
		p.needsCert = n.config.TLSClientCA != "" && !p.anonymous && (!n.guard.Offers(auth.MutualTLS) || len(n.guard.SASL()) == 0)
		// HTTP asks for it after the handshake, since /ready needs none.
		p.tls = n.clientCerts.Server(p.needsCert && name != httpListener)
	}
	switch open := p.anonymous || !n.guard.Authenticates() && !p.needsCert; {
	case isLoopback(socket):
	case open && n.guard.Authenticates():
		n.warn(fmt.Sprintf("listener %q at %s has NO AUTHENTICATION: anyone who reaches it has the rights of %s", name, socket.Addr(), access.Anonymous))
	case open:
		n.warn(fmt.Sprintf("listener %q at %s has NO AUTHENTICATION: anyone who reaches it can read, change and delete everything; see --auth", name, socket.Addr()))
	case p.tls == nil:
		n.warn(fmt.Sprintf("listener %q at %s has NO TLS: records, and any passwords and tokens, cross the network in the clear; see --tls-cert", name, socket.Addr()))
	}
	return p
}

// protectNodes returns the listener for other nodes, and the way to them.
func (n *Node) protectNodes(socket net.Listener) (net.Listener, rpc.Dialer) {
	dial := n.config.Dial
	if dial == nil {
		dial = rpc.DialTCP
	}
	if n.nodeCerts != nil {
		return n.nodeCerts.ListenForPeers(socket), n.nodeCerts.DialPeers(dial)
	}
	if !isLoopback(socket) {
		n.warn(fmt.Sprintf("--rpc-listen at %s has NO AUTHENTICATION: anyone who reaches it can act as a node, whatever the ACLs say; see --rpc-tls-cert", socket.Addr()))
	}
	return socket, dial
}

func isLoopback(socket net.Listener) bool { return auth.HostOf(socket.Addr().String()).IsLoopback() }

// warn logs what an operator must not miss. The command prints it again once the node is ready.
func (n *Node) warn(text string) {
	n.config.Logger.Warn(text)
	n.info.Warnings = append(n.info.Warnings, text)
}

func (n *Node) followsGuarded() bool {
	whole := n.directory.Origins.Whole()
	return whole != nil && whole.Catalog().Access.Enforced
}

// inheritEnforcement stores that the origin has access control, or a start while its bucket is down would be open.
func (n *Node) inheritEnforcement(ctx context.Context) {
	c := n.directory.Controller
	for n.directory.Origins.Changed().Until(ctx, n.followsGuarded) == nil && !c.View().Access.Enforced && wake.Sleep(ctx, joinRetry) {
		_ = c.ChangeAccess(ctx, access.Change{Put: shadowindex.Access{Enforced: true}}) // the view shows whether it worked
	}
}

func (n *Node) warnOfLockOut() {
	topics := n.directory.Topics()
	switch {
	case topics.Guarded() && !n.guard.Authenticates() && !n.guard.Superusers()[access.Anonymous]:
		n.warn("this cluster or its origin has access control and this node has no --auth, so every client is " + access.Anonymous + ", and denied what no ACL allows")
	case topics.Enforced() && !n.guard.HasSuperuser() && len(topics.Own.ACLs)+len(topics.Inherited.ACLs) == 0:
		n.warn("there is no ACL and no superuser, so nobody can do anything: give --admin-password-file or --superusers")
	}
}
