package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/auth"
	"shadowlog/internal/buffer"
	"shadowlog/internal/wake"
)

const (
	// A client has loginTimeout to shake hands and to authenticate.
	loginTimeout = 10 * time.Second
	// Until then its frames are at most strangerFrame, or loginFrame for one that can hold a token.
	strangerFrame = 2 << 10
	loginFrame    = 64 << 10
	// failureDelay slows guessing down. It is Kafka's.
	failureDelay = 100 * time.Millisecond
)

// login is who a connection's client is. Only its reading goroutine changes it, while no handler runs.
type login struct {
	session auth.Session
	// known is set once session is, and kept once that has saved the connection's place.
	known, kept bool
	loginBy     time.Time
	// bySASL is set if session is from there. Another exchange may then only renew it (KIP-368).
	bySASL   bool
	exchange *auth.Exchange
	// bare is set while messages come without a request around them, after a handshake of version 0.
	bare     bool
	rejected bool
}

func (s *Server) loginAPIs() []*api {
	return []*api{
		// librdkafka looks for version 0, whichever it uses.
		{key: kmsg.SASLHandshake, oldest: 0, newest: 1, maxFrame: strangerFrame, start: atOnce(s, (*conn).saslHandshake)},
		{key: kmsg.SASLAuthenticate, oldest: 0, newest: 2, maxFrame: loginFrame, start: atOnce(s, (*conn).saslAuthenticate)},
	}
}

// atOnce runs a handler before the next frame is read, since it decides what that may be.
func atOnce[M kmsg.Request](s *Server, handle func(*conn, context.Context, *request, M) (reply, error)) starter {
	return func(ctx context.Context, req *request) (func() (reply, error), error) {
		// A pooled buffer must not carry a password to its next owner.
		defer func() { clear(req.frame.B); req.frame.Release() }()
		if !req.conn.bare {
			if err := s.decode(req, len(req.body)); err != nil {
				return nil, err
			}
		}
		r, err := handle(req.conn, ctx, req, req.message.(M))
		r.last = req.conn.rejected
		return func() (reply, error) { return r, nil }, err
	}
}

// identify takes the state of TLS, if there is any.
func (c *conn) identify(state *tls.ConnectionState) error {
	host := c.session.Host
	if c.session, c.known = c.Guard.ByCertificate(state, host); c.known {
		return nil
	}
	c.session, c.known = c.Guard.Anonymous(host), c.listener.Anonymous || !c.Guard.Authenticates()
	if !c.known && len(c.Guard.SASL()) == 0 {
		return c.fail("TLS", auth.Refuse("the client has no certificate with a name"))
	}
	return nil
}

func (c *conn) fail(request string, err error) error {
	c.Audit.Failed(c.session.Host, request, err)
	return err
}

// admitStranger limits a client that is not known yet, or is in an exchange.
func (c *conn) admitStranger(api *api, size int) error {
	switch {
	case c.known && c.exchange == nil || api.key == kmsg.SASLAuthenticate:
		return nil
	case api.key != kmsg.ApiVersions && api.key != kmsg.SASLHandshake:
		return c.fail(api.key.Name(), auth.Refuse("the client has not authenticated: give it a SASL mechanism"))
	case size > strangerFrame:
		return fmt.Errorf("a %s request of %d bytes is over the limit of %d before authentication", api.key.Name(), size, strangerFrame)
	}
	return nil
}

func (c *conn) checkSession(api *api) error {
	if !c.known || api.key == kmsg.SASLHandshake || api.key == kmsg.SASLAuthenticate {
		return nil
	}
	if !c.kept && api.key != kmsg.ApiVersions {
		c.kept = true
		c.ticket.Keep(true)
	}
	return c.session.Check(c.Directory.Topics())
}

func (c *conn) saslHandshake(_ context.Context, req *request, message *kmsg.SASLHandshakeRequest) (reply, error) {
	resp := &kmsg.SASLHandshakeResponse{SupportedMechanisms: c.Guard.SASL()}
	// Rights that were another's must not pass to a connection in use.
	misplaced := len(resp.SupportedMechanisms) == 0 || c.exchange != nil || c.kept && !c.bySASL
	switch exchange := c.Guard.Begin(message.Mechanism, c.session.Host); {
	case misplaced:
		resp.ErrorCode, resp.SupportedMechanisms, c.rejected = kerr.IllegalSaslState.Code, nil, c.exchange != nil
	case exchange == nil:
		resp.ErrorCode, c.rejected = kerr.UnsupportedSaslMechanism.Code, true
		c.explain(c.fail(req.api.key.Name(), auth.Refuse("the client's SASL mechanism is not in --auth")))
	default:
		c.exchange, c.bare, c.loginBy = exchange, req.version == 0, time.Now().Add(loginTimeout)
	}
	return req.reply(resp), nil
}

// readBare reads a message as if it were a SaslAuthenticate.
func (c *conn) readBare(size int) (*request, error) {
	if size < 0 || size > loginFrame {
		return nil, fmt.Errorf("a SASL message is over the limit of %d bytes", loginFrame)
	}
	_, _ = c.reader.Discard(4) // it has been peeked at
	frame := buffer.Get(size)
	if _, err := io.ReadFull(c.reader, frame.B); err != nil {
		frame.Release()
		return nil, err
	}
	return &request{conn: c, api: c.apis[kmsg.SASLAuthenticate.Int16()], frame: frame, message: &kmsg.SASLAuthenticateRequest{SASLAuthBytes: frame.B}}, nil
}

func (c *conn) saslAuthenticate(ctx context.Context, req *request, message *kmsg.SASLAuthenticateRequest) (reply, error) {
	resp, bare := kmsg.NewPtrSASLAuthenticateResponse(), c.bare
	if c.exchange == nil {
		c.rejected = !c.known
		resp.ErrorCode, resp.ErrorMessage = describe(refuse(kerr.IllegalSaslState, "no SaslHandshake has begun an exchange"))
		return req.reply(resp), nil
	}
	answer, err := c.step(ctx, string(message.SASLAuthBytes))
	_, failed := errors.AsType[*auth.Failure](err)
	switch {
	case err != nil && (bare || !failed):
		return reply{}, err // clients retry a closed connection, and never a refusal
	case err != nil:
		c.rejected = true
		resp.ErrorCode, resp.ErrorMessage = describe(refuse(kerr.SaslAuthenticationFailed, err.Error()))
	case bare:
		return finishFrame(append(kbin.AppendInt32(nil, 0), answer...)), nil
	case c.exchange == nil && !c.session.Expires.IsZero():
		resp.SessionLifetimeMillis = max(1, time.Until(c.session.Expires).Milliseconds())
	}
	resp.SASLAuthBytes = []byte(answer)
	return req.reply(resp), nil
}

func (c *conn) step(ctx context.Context, message string) (answer string, _ error) {
	ctx, cancel := context.WithDeadline(ctx, c.loginBy)
	defer cancel()
	answer, session, err := c.exchange.Step(ctx, c.Directory.Topics(), message)
	if session != nil && c.bySASL && (session.Principal != c.session.Principal || session.Mechanism != c.session.Mechanism || session.Guest != c.session.Guest) {
		err = auth.Refuse("a connection cannot change its user or its mechanism")
	}
	if err != nil {
		wake.Sleep(ctx, failureDelay)
		return "", c.fail(c.exchange.Mechanism, err)
	}
	if session != nil {
		c.login = login{session: *session, known: true, kept: true, bySASL: true}
		c.ticket.Keep(true)
	}
	return answer, nil
}
