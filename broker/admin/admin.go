// Package admin is the node's HTTP listener. A Server owns its goroutines until Close.
package admin

import (
	"context"
	"crypto/tls"
	_ "embed" // for OpenAPI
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
	"golang.org/x/sync/semaphore"

	"shadowlog/broker/access"
	"shadowlog/broker/auth"
	"shadowlog/broker/console"
	"shadowlog/broker/directory"
	"shadowlog/broker/limit"
	"shadowlog/broker/proxy"
	"shadowlog/broker/registry"
	"shadowlog/broker/report"
	"shadowlog/broker/transform"
	"shadowlog/broker/tunnel"
)

const (
	requestTimeout = 30 * time.Second
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 64 << 10
	maxScrapes     = 8
	maxBrowsing    = 4
	// MaxConnections is the most that the listener has open.
	MaxConnections = 256
)

// Options configure a Server.
type Options struct {
	Metrics prometheus.Gatherer
	// Ready reports whether clients can be served, and Live whether the node may yet get there.
	Ready, Live func() bool
	// Profiles turns /debug/pprof/ on.
	Profiles bool
	// TLS is nil for plain HTTP. With NeedsCert only what is public is served to a client without a certificate, and with
	// Anonymous a client need not say who it is.
	TLS                  *tls.Config
	NeedsCert, Anonymous bool
	Guard                *auth.Guard
	Audit                *auth.Audit
	Logger               *slog.Logger
}

// Services are what a node has once it serves clients.
type Services struct {
	Tunnel     *tunnel.Tunnel
	Reports    *report.Service
	Registry   *registry.Registry
	Proxy      *proxy.Proxy
	Transforms *transform.Service
	// LatencyBounds are those of the reports' samples.
	LatencyBounds []float64
}

// Server serves the probes, /metrics, the admin API and the console.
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
	services   atomic.Pointer[Services]
	// local is set if the listener relies on being reached only from its own machine.
	local bool
	// browsing admits the requests that read records or whole lists.
	browsing  chan struct{}
	deploying *semaphore.Weighted
	// handling is held by each operation, which ends with offered.
	handling sync.RWMutex
	offered  context.Context
	withdraw context.CancelFunc
}

// Serve starts serving on a listener, which Close closes.
func Serve(listener net.Listener, opts Options) *Server {
	s := &Server{opts: opts, routes: http.NewServeMux(), browsing: make(chan struct{}, maxBrowsing), deploying: semaphore.NewWeighted(1)}
	if bound, ok := listener.Addr().(*net.TCPAddr); ok {
		s.local = bound.IP.IsLoopback() && opts.TLS == nil && (opts.Anonymous || !opts.Guard.Authenticates())
	}
	s.http = &http.Server{
		// A page in a browser must not be able to drain a node on the same machine.
		Handler: http.NewCrossOriginProtection().Handler(s.routes), ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, IdleTimeout: idleTimeout,
		ReadHeaderTimeout: headerTimeout, MaxHeaderBytes: maxHeaderBytes, ErrorLog: slog.NewLogLogger(opts.Logger.Handler(), slog.LevelDebug),
		ConnContext: func(ctx context.Context, socket net.Conn) context.Context {
			return context.WithValue(ctx, socketKey{}, socket)
		},
	}
	s.offered, s.withdraw = context.WithCancel(context.Background())
	// Probes have no credentials, and the console's files and the API's description hold nothing of the cluster.
	s.routes.HandleFunc("GET /ready", probe("ready", opts.Ready))
	s.routes.HandleFunc("GET /live", probe("live", opts.Live))
	s.routes.HandleFunc("GET /openapi.yaml", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/yaml")
		_, _ = w.Write(OpenAPI)
	})
	console.Route(s.routes)
	metrics := promhttp.HandlerFor(opts.Metrics, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes})
	s.route("GET /metrics", access.Describe, func(c call) { metrics.ServeHTTP(c.w, c.Request) })
	s.routeNodes()
	s.routeStatus()
	s.routeTopics()
	s.routeGroups()
	s.routeReplica()
	s.routeOperations()
	s.routeTransforms()
	mount(s, registry.Routes, func(s *Services) *registry.Registry { return s.Registry })
	mount(s, proxy.Routes, func(s *Services) *proxy.Proxy { return s.Proxy })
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

// OpenAPI describes the routes.
//
//go:embed openapi.yaml
var OpenAPI []byte

func probe(quality string, has func() bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if !has() {
			http.Error(w, "not "+quality, http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, quality+"\n")
	}
}

// Connect turns on the routes that ask other nodes.
func (s *Server) Connect(services Services) { s.services.Store(&services) }

// Routes lists the patterns that need credentials.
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
