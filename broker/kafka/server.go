// Package kafka speaks the Kafka protocol.
//
// Each connection has two goroutines. One reads requests, and hands a produce to its shards without waiting for
// the one before. The other runs every other request, and writes all replies in the order of their requests.
// Bytes that make no sense close their own connection and nothing else.
//
// A request's memory is counted from its first bytes until its reply is written. A handler finds topics only through
// a scope, which hides those that its client has no right to.
package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"shadowlog/broker/auth"
	"shadowlog/broker/directory"
	"shadowlog/broker/limit"
	"shadowlog/broker/quota"
	"shadowlog/broker/registry"
	"shadowlog/broker/transform"
	"shadowlog/internal/vfs"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

const (
	acceptRetry = 100 * time.Millisecond
	// A client that repeats a mistake must not flood the log.
	complaintsPerSecond = 1
	complaintBurst      = 20
)

// Options configure a Server.
type Options struct {
	Coordinators
	Directory  *directory.Directory
	Reader     *tiering.Reader
	Transforms *transform.Service
	Schemas    *registry.Registry
	Cluster    shadowindex.ID
	NodeID     int32
	// FS, DataDir and ProducerExpiry are only described to clients.
	FS             vfs.FS
	DataDir        string
	ProducerExpiry time.Duration
	// AutoCreate makes a topic of DefaultPartitions when a client first asks for it.
	AutoCreate        bool
	DefaultPartitions int32
	// ProduceMemory bounds the produce requests that wait for their shards.
	ProduceMemory int64
	// Memory is for all requests and replies, and SessionMemory for fetch sessions.
	Memory                        *limit.Memory
	SessionMemory, MaxConnections int
	IdleTimeout                   time.Duration

	Guard    *auth.Guard
	Audit    *auth.Audit
	Logger   *slog.Logger
	Registry prometheus.Registerer
}

// Listener is a bound socket, and what holds for the connections that it accepts.
type Listener struct {
	net.Listener
	// Name chooses which of each node's addresses its clients are given.
	Name string
	// TLS is nil for plain TCP. An Anonymous listener serves clients that have not said who they are.
	TLS       *tls.Config
	Anonymous bool
}

// Server serves Kafka clients.
type Server struct {
	Options
	apis       map[int16]*api
	metrics    *metrics
	complaints *rate.Limiter
	sessions   sessions
	quotas     quota.Meters
	// Budgets: produce requests in the shards, and their recompressed batches.
	producing, recompressing, checking, checkingHeavy *semaphore.Weighted
	// decoding admits one large frame at a time.
	decoding sync.Mutex

	listeners []Listener
	gate      *limit.Gate
	ctx       context.Context
	stop      context.CancelFunc
	running   sync.WaitGroup
	// answering is held by each call of Answer.
	answering sync.RWMutex
}

func newServer(opts Options) *Server {
	s := &Server{
		Options: opts, gate: limit.NewGate(opts.MaxConnections), complaints: rate.NewLimiter(complaintsPerSecond, complaintBurst),
		producing: semaphore.NewWeighted(opts.ProduceMemory), recompressing: semaphore.NewWeighted(recompressMemory),
		checking: semaphore.NewWeighted(checkMemory), checkingHeavy: semaphore.NewWeighted(1),
	}
	s.sessions.limit = opts.SessionMemory
	s.metrics = newMetrics(opts.Registry, s.sessions.count, opts.Memory)
	s.apis = s.newAPIs()
	return s
}

// Serve starts serving on listeners, which Close closes.
func Serve(listeners []Listener, opts Options) *Server {
	s := newServer(opts)
	s.listeners = listeners
	s.ctx, s.stop = context.WithCancel(context.Background())
	for i := range listeners {
		s.running.Go(func() { s.accept(&listeners[i]) })
	}
	return s
}

// Close stops reading requests, answers those that were read, and closes every connection.
func (s *Server) Close() {
	s.stop()
	for _, l := range s.listeners {
		_ = l.Close()
	}
	s.running.Wait()
	s.answering.Lock()
	defer s.answering.Unlock()
}

func (s *Server) accept(listener *Listener) {
	for {
		socket, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.complain("cannot accept a connection", slog.Any("error", err))
			wake.Sleep(s.ctx, acceptRetry)
			continue
		}
		ctx, cancel := context.WithCancel(s.ctx)
		hangUp := func() { cancel(); _ = socket.Close() }
		ticket := s.gate.Enter(hangUp)
		if ticket == nil {
			s.metrics.dropped.WithLabelValues(droppedForConnections).Inc()
			s.complain("refused a connection past --max-connections", slog.Int("limit", s.MaxConnections))
			hangUp()
			continue
		}
		s.metrics.connections.Inc()
		s.running.Go(func() {
			defer ticket.Leave()
			defer s.metrics.connections.Dec()
			defer hangUp()
			s.serve(ctx, cancel, &conn{Server: s, listener: listener, socket: socket, ticket: ticket})
		})
	}
}

func (s *Server) complain(message string, attrs ...slog.Attr) {
	if s.complaints.Allow() {
		s.Logger.LogAttrs(s.ctx, slog.LevelWarn, message, attrs...)
	}
}
