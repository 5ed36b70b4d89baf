// Package admin is the node's HTTP listener. A Server owns its goroutines until Close.
package admin

import (
	"context"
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

	"shadowlog/broker/directory"
)

const (
	requestTimeout = 30 * time.Second
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 64 << 10
	maxScrapes     = 8
)

// Server serves /ready, /metrics and the admin API.
type Server struct {
	http    *http.Server
	running sync.WaitGroup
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
func Serve(listener net.Listener, metrics prometheus.Gatherer, ready func() bool, logger *slog.Logger) *Server {
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	routes.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if !ready() {
			http.Error(w, "not ready", http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ready\n")
	})
	s := &Server{http: &http.Server{
		// A page in a browser must not be able to drain a node on the same machine.
		Handler: http.NewCrossOriginProtection().Handler(routes), ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, IdleTimeout: idleTimeout,
		MaxHeaderBytes: maxHeaderBytes, ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}}
	s.offered, s.withdraw = context.WithCancel(context.Background())
	s.routeNodes(routes)
	s.routeReplica(routes)
	s.routeOperations(routes)
	s.running.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("the HTTP listener has stopped", "error", err)
		}
	})
	return s
}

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
