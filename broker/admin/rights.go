package admin

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/auth"
	"shadowlog/broker/directory"
	"shadowlog/broker/proxy"
	"shadowlog/broker/registry"
	"shadowlog/broker/route"
)

// call is a request whose client has the route's right.
type call struct {
	*http.Request
	w         http.ResponseWriter
	caller    access.Caller
	directory *directory.Directory
	audit     *auth.Audit
}

// did notes an action in the audit log, and returns its error.
func (c call) did(target, detail string, err error) error {
	c.audit.Did(c.directory.Topics().Enforced(), c.caller, c.Pattern, target, detail, err)
	return err
}

var errNoCredentials = auth.Refuse("the request has no credentials of a kind that this node takes")

// anyone is the right for a route whose handler checks its client's rights on topics and groups.
const anyone = kmsg.ACLOperationAny

// ownName reports whether a request is for this machine by a name that no stranger's DNS can give a page in a browser.
func ownName(r *http.Request) bool {
	host := strings.ToLower(strings.TrimSuffix((&url.URL{Host: r.Host}).Hostname(), "."))
	if host == "" || host == "localhost" || strings.HasSuffix(host, ".localhost") || net.ParseIP(host) != nil {
		return true
	}
	machine, _ := os.Hostname()
	return strings.EqualFold(host, machine)
}

// route serves a pattern to the clients that have a right on the cluster, once the node knows who those are.
func (s *Server) route(pattern string, right access.Operation, serve func(call)) {
	s.routeWith(pattern, right, func(w http.ResponseWriter, status int, text string) { reply(w, status, Failure{text}) }, serve)
}

// mount serves one of Confluent's APIs, whose errors have a form of their own.
func mount[Service registry.Registry | proxy.Proxy](s *Server, table route.Table[Service], pick func(*Services) *Service) {
	fail := func(w http.ResponseWriter, status int, text string) {
		(&route.Error{Code: status, Message: text}).Write(w, "application/json")
	}
	for pattern, serve := range table {
		s.routeWith(pattern, anyone, fail, func(c call) {
			if services := s.services.Load(); services == nil {
				fail(c.w, http.StatusServiceUnavailable, errStarting.Error())
			} else {
				serve(pick(services), route.Call{Request: c.Request, W: c.w, Caller: c.caller, Directory: c.directory, Audit: c.audit})
			}
		})
	}
}

func (s *Server) routeWith(pattern string, right access.Operation, fail func(_ http.ResponseWriter, status int, text string), serve func(call)) {
	s.patterns = append(s.patterns, pattern)
	s.routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		d := s.directory.Load()
		if d == nil {
			fail(w, http.StatusServiceUnavailable, errStarting.Error())
			return
		}
		if s.local && !ownName(r) {
			fail(w, http.StatusMisdirectedRequest, "a listener on loopback with no authentication takes only localhost, the machine's name or an IP address as the Host")
			return
		}
		topics := d.Topics()
		session, err := s.identify(r, topics)
		switch _, failed := errors.AsType[*auth.Failure](err); {
		case failed:
			s.opts.Audit.Failed(auth.HostOf(r.RemoteAddr), pattern, err)
			s.challenge(w, r)
			fail(w, http.StatusUnauthorized, err.Error())
		case err != nil:
			fail(w, http.StatusServiceUnavailable, err.Error())
		case right != anyone && !topics.Allows(session.Caller, right, access.Cluster):
			s.opts.Audit.Denied(session.Caller, pattern, right, access.Cluster)
			fail(w, http.StatusForbidden, fmt.Sprintf("%s lacks the right %s on the CLUSTER", session.Principal, right))
		default:
			ticketOf(r).Keep(true)
			defer ticketOf(r).Keep(false)
			serve(call{r, w, session.Caller, d, s.opts.Audit})
		}
	})
}

func (s *Server) challenge(w http.ResponseWriter, r *http.Request) {
	if s.opts.Guard.TakesPasswords() && r.Header.Get("X-Requested-With") != "" {
		// The console has a form, and for Basic the browser would put its own in front of that.
		w.Header().Add("WWW-Authenticate", `Form realm="Shadowlog"`)
	} else if s.opts.Guard.TakesPasswords() {
		w.Header().Add("WWW-Authenticate", `Basic realm="Shadowlog", charset="UTF-8"`)
	}
	if s.opts.Guard.Offers(auth.OAuthBearer) {
		w.Header().Add("WWW-Authenticate", `Bearer realm="Shadowlog"`)
	}
}

// identify puts a header before a certificate, as the Kafka listeners put SASL.
func (s *Server) identify(r *http.Request, topics *directory.Topics) (auth.Session, error) {
	guard, host := s.opts.Guard, auth.HostOf(r.RemoteAddr)
	if s.opts.NeedsCert && len(r.TLS.VerifiedChains) == 0 {
		return auth.Session{}, auth.Refuse("the client has no certificate")
	}
	if user, password, given := r.BasicAuth(); given && guard.TakesPasswords() {
		return guard.ByPassword(r.Context(), topics, user, password, host)
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") && guard.Offers(auth.OAuthBearer) {
		return guard.ByToken(r.Context(), strings.TrimSpace(token), host)
	}
	if session, known := guard.ByCertificate(r.TLS, host); known {
		return session, session.Check(topics)
	}
	if guard.Authenticates() && !s.opts.Anonymous {
		return auth.Session{}, errNoCredentials
	}
	return guard.Anonymous(host), nil
}
