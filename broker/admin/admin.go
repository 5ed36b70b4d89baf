// Package admin is the node's HTTP listener. A Server owns its goroutines until Close.
package admin

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const (
	requestTimeout = 30 * time.Second
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 64 << 10
	maxScrapes     = 8
)

// Server serves /ready and /metrics.
type Server struct {
	http    *http.Server
	running sync.WaitGroup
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
		Handler: routes, ReadTimeout: requestTimeout, WriteTimeout: requestTimeout, IdleTimeout: idleTimeout,
		MaxHeaderBytes: maxHeaderBytes, ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}}
	s.running.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("the HTTP listener has stopped", "error", err)
		}
	})
	return s
}

// Close stops the server and closes its connections.
func (s *Server) Close() error {
	defer s.running.Wait()
	return s.http.Close()
}
