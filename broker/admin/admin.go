// Package admin is the node's HTTP listener. A Server owns its goroutines until Close.
package admin

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"shadowlog/broker/access"
	"shadowlog/broker/auth"
	"shadowlog/broker/directory"
	"shadowlog/broker/limit"
)

const (
	requestTimeout = 30 * time.Second
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 64 << 10
	maxScrapes     = 8
	// MaxConnections is the most that the listener has open.
	MaxConnections = 256
)

// Options configure a Server.
type Options struct {
	Metrics prometheus.Gatherer
	Ready   func() bool
	// Profiles turns /debug/pprof/ on.
	Profiles bool
	// TLS is nil for plain HTTP. With NeedsCert only /ready is served to a client without a certificate, and with
	// Anonymous a client need not say who it is.
	TLS                  *tls.Config
	NeedsCert, Anonymous bool
	Guard                *auth.Guard
	Audit                *auth.Audit
	Logger               *slog.Logger
}

// Server serves /ready, /metrics and the admin API.
type Server struct {
	opts     Options
	routes   *http.ServeMux
	patterns []string
	http     *http.Server
	running  sync.WaitGroup
	// directory is nil until the node is in its cluster.
	directory atomic.Pointer[directory.Directory]
	// operations is nil until it serves clients.
	operations atomic.Pointer[Operations]
	// handling is held by each operation, which ends with offered.
	handling sync.RWMutex
	offered  context.Context
	withdraw context.CancelFunc
}

// Serve starts serving on a listener, which Close closes.
func Serve(listener net.Listener, opts Options) *Server {
	s := &Server{opts: opts, routes: http.NewServeMux()}
	s.http = &http.Server{
		// A page in a browser must not be able to drain a node on the same machine.
		Handler: http.NewCrossOriginProtection().Handler(s.routes), ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, IdleTimeout: idleTimeout,
		ReadHeaderTimeout: headerTimeout, MaxHeaderBytes: maxHeaderBytes, ErrorLog: slog.NewLogLogger(opts.Logger.Handler(), slog.LevelDebug),
		ConnContext: func(ctx context.Context, socket net.Conn) context.Context {
			return context.WithValue(ctx, socketKey{}, socket)
		},
	}
	s.offered, s.withdraw = context.WithCancel(context.Background())
	// Probes have no credentials.
	s.routes.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if !opts.Ready() {
			http.Error(w, "not ready", http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ready\n")
	})
	metrics := promhttp.HandlerFor(opts.Metrics, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
	s.route("GET /metrics", access.Describe, func(c call) { metrics.ServeHTTP(c.w, c.Request) })
	s.routeNodes()
	s.routeReplica()
	s.routeOperations()
	if opts.Profiles {
		s.routeProfiles()
	}
	listener = gatedListener{listener, limit.NewGate(MaxConnections)}
	if opts.TLS != nil {
		listener = tls.NewListener(listener, opts.TLS)
	}
	s.running.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			opts.Logger.Error("the HTTP listener has stopped", "error", err)
		}
	})
	return s
}

// Routes lists the patterns that need a right, which is all but that of /ready.
func (s *Server) Routes() []string { return s.patterns }

// Attach turns the admin API on.
func (s *Server) Attach(d *directory.Directory) { s.directory.Store(d) }

// Offer turns on the routes that change a node's topics or role.
func (s *Server) Offer(operations Operations) { s.operations.Store(&operations) }

// Withdraw undoes Offer, and returns once each operation has ended and been answered.
func (s *Server) Withdraw() {
	s.operations.Store(nil)
	s.withdraw()
	s.handling.Lock()
	defer s.handling.Unlock()
}

// Close stops the server and closes its connections.
func (s *Server) Close() error {
	defer s.running.Wait()
	return s.http.Close()
}
