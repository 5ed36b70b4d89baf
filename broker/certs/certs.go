// Package certs gives a node's listeners and connections their TLS, from files that may change while it runs.
// A new certificate or authority holds for new connections. It starts no goroutine.
package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"shadowlog/broker/reload"
)

// Files are a certificate, its key, and the authorities that the other end's must come from, if any.
type Files struct{ Cert, Key, CA reload.File }

type material struct {
	cert        tls.Certificate
	authorities []*x509.Certificate
	pool        *x509.CertPool
}

// Store is one set of Files.
type Store struct {
	current *reload.Value[*material]
	// latest is current's value without its lock, for the other store. check, if set, may refuse new files.
	latest atomic.Pointer[material]
	check  func(*material) error
}

// Open returns nil if no file is named.
func Open(f Files, logger *slog.Logger) (*Store, error) {
	files := []reload.File{f.Cert, f.Key}
	switch {
	case f.Cert.Path+f.Key.Path+f.CA.Path == "":
		return nil, nil
	case f.Cert.Path == "" || f.Key.Path == "":
		return nil, fmt.Errorf("TLS needs both --%s and --%s", f.Cert.Flag, f.Key.Flag)
	case f.CA.Path != "":
		files = append(files, f.CA)
	}
	s := &Store{}
	var err error
	s.current, err = reload.New(logger, func(texts [][]byte) (*material, error) {
		m, err := f.parse(texts)
		if err == nil && s.check != nil {
			err = s.check(m)
		}
		if err == nil {
			s.latest.Store(m)
		}
		return m, err
	}, files...)
	return s, err
}

// Pair reads a certificate and its key.
func (f Files) Pair(cert, key []byte) (tls.Certificate, error) {
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return pair, fmt.Errorf("--%s and --%s must be a certificate and its key, in PEM and not encrypted: %w", f.Cert.Flag, f.Key.Flag, err)
	}
	return pair, nil
}

func (f Files) parse(texts [][]byte) (_ *material, err error) {
	m := &material{}
	if m.cert, err = f.Pair(texts[0], texts[1]); err != nil || len(texts) == 2 {
		return m, err
	}
	m.pool = x509.NewCertPool()
	for block, rest := pem.Decode(texts[2]); block != nil; block, rest = pem.Decode(rest) {
		authority, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("--%s has a PEM block that is not a certificate", f.CA.Flag)
		}
		m.pool.AddCert(authority)
		m.authorities = append(m.authorities, authority)
	}
	if len(m.authorities) == 0 {
		return nil, fmt.Errorf("--%s has no certificate in PEM", f.CA.Flag)
	}
	return m, nil
}

// Expires is the end of the certificate in use.
func (s *Store) Expires() time.Time { return s.current.Get().cert.Leaf.NotAfter }

// KeepApart refuses, now and at each reload, authorities under which a client's certificate would pass for a node's.
// It must come before either store is used.
func KeepApart(nodes, clients *Store) error {
	nodes.check = func(m *material) error { return checkApart(m, clients.latest.Load()) }
	clients.check = func(m *material) error { return checkApart(nodes.latest.Load(), m) }
	return nodes.check(nodes.latest.Load())
}

// checkApart sees only as much as the two files show.
func checkApart(nodes, clients *material) error {
	for _, authority := range clients.authorities {
		if slices.ContainsFunc(nodes.authorities, func(own *x509.Certificate) bool {
			return own.Equal(authority) || authority.CheckSignatureFrom(own) == nil
		}) {
			return errors.New("--rpc-tls-ca takes the certificates of --tls-client-ca, so any client could act as a node: give nodes an authority of their own")
		}
	}
	return nil
}

// Server is for a listener. It asks for a client's certificate only if there are authorities to check it with.
func (s *Store) Server(needsCert bool) *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		m := s.current.Get()
		// A resumed session would outlast a change of authorities.
		c := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{m.cert}, ClientCAs: m.pool, SessionTicketsDisabled: true}
		if m.pool != nil && needsCert {
			c.ClientAuth = tls.RequireAndVerifyClientCert
		} else if m.pool != nil {
			c.ClientAuth = tls.VerifyClientCertIfGiven
		}
		return c, nil
	}}
}

// peer is for both ends of a connection between nodes. Any certificate of the authority is a node's, whatever its
// names: the accepting end has no address to hold one to, and nodes' addresses change.
func (s *Store) peer() *tls.Config {
	m := s.current.Get()
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{m.cert}, SessionTicketsDisabled: true,
		ClientAuth: tls.RequireAnyClientCert, InsecureSkipVerify: true, // VerifyConnection checks the chain
		VerifyConnection: func(state tls.ConnectionState) error { return m.verify(state.PeerCertificates) },
	}
}

func (m *material) verify(chain []*x509.Certificate) error {
	if len(chain) == 0 || m.pool == nil {
		return errors.New("there is no certificate to check, or no authority to check it with")
	}
	opts := x509.VerifyOptions{Roots: m.pool, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	for _, cert := range chain[1:] {
		opts.Intermediates.AddCert(cert)
	}
	if _, err := chain[0].Verify(opts); err != nil {
		return fmt.Errorf("the other node's certificate is not of --rpc-tls-ca: %w", err)
	}
	return nil
}

// abrupt closes without TLS's farewell, which can block. Frames between nodes show a cut by themselves.
type abrupt struct{ *tls.Conn }

func (a abrupt) Close() error { return a.NetConn().Close() }

type peerListener struct {
	net.Listener
	store *Store
}

func (l peerListener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return abrupt{tls.Server(socket, l.store.peer())}, nil
}

// ListenForPeers wraps the listener for other nodes. A connection shakes hands when it is first read.
func (s *Store) ListenForPeers(plain net.Listener) net.Listener { return peerListener{plain, s} }

// DialPeers wraps the way to other nodes.
func (s *Store) DialPeers(plain func(context.Context, string) (net.Conn, error)) func(context.Context, string) (net.Conn, error) {
	return func(ctx context.Context, address string) (net.Conn, error) {
		socket, err := plain(ctx, address)
		if err != nil {
			return nil, err
		}
		secured := abrupt{tls.Client(socket, s.peer())}
		if err := secured.HandshakeContext(ctx); err != nil {
			_ = socket.Close()
			return nil, fmt.Errorf("no TLS handshake (%w): every node needs the --rpc-tls flags, with the same authority", err)
		}
		return secured, nil
	}
}
