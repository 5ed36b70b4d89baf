// Package kafka speaks the Kafka protocol.
//
// Each connection has two goroutines. One reads requests, and hands a produce to its shards without waiting for
// the one before. The other runs every other request, and writes all replies in the order of their requests.
// Bytes that make no sense close their own connection and nothing else.
package kafka

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"shadowlog/broker/directory"
	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

const (
	maxConnections = 10_000
	acceptRetry    = 100 * time.Millisecond
	// A client that repeats a mistake must not flood the log.
	complaintsPerSecond = 1
	complaintBurst      = 20
)

// Options configure a Server.
type Options struct {
	Coordinators
	Directory *directory.Directory
	Reader    *tiering.Reader
	Cluster   shadowindex.ID
	NodeID    int32
	// AutoCreate makes a topic of DefaultPartitions when a client first asks for it.
	AutoCreate        bool
	DefaultPartitions int32
	// ProduceMemory bounds the produce requests that wait for their shards.
	ProduceMemory int64
	Logger        *slog.Logger
	Registry      prometheus.Registerer
}

// Server serves Kafka clients.
type Server struct {
	Options
	apis       map[int16]*api
	metrics    *metrics
	complaints *rate.Limiter
	// Budgets: produce requests in the shards, buffers for bytes still to come, large frames being decoded, and
	// records in replies that nobody reads.
	producing, trusting, decoding, stalled *semaphore.Weighted

	listener net.Listener
	ctx      context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup
}

func newServer(opts Options) *Server {
	s := &Server{
		Options: opts, metrics: newMetrics(opts.Registry),
		producing: semaphore.NewWeighted(opts.ProduceMemory), complaints: rate.NewLimiter(complaintsPerSecond, complaintBurst),
		trusting: semaphore.NewWeighted(trustedMemory), decoding: semaphore.NewWeighted(partitionFrame),
		stalled: semaphore.NewWeighted(StalledMemory),
	}
	s.apis = s.newAPIs()
	return s
}

// Serve starts serving on a listener, which Close closes.
func Serve(listener net.Listener, opts Options) *Server {
	s := newServer(opts)
	s.listener = listener
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.running.Go(s.accept)
	return s
}

// Close stops reading requests, answers those that were read, and closes every connection.
func (s *Server) Close() {
	s.stop()
	_ = s.listener.Close()
	s.running.Wait()
}

func (s *Server) accept() {
	slots := make(chan struct{}, maxConnections)
	for {
		socket, err := s.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.complain("cannot accept a connection", slog.Any("error", err))
			wake.Sleep(s.ctx, acceptRetry)
			continue
		}
		select {
		case slots <- struct{}{}:
			s.metrics.connections.Inc()
			s.running.Go(func() {
				s.serve(socket)
				s.metrics.connections.Dec()
				<-slots
			})
		default:
			s.complain("refused a connection past the limit", slog.Int("limit", maxConnections))
			_ = socket.Close()
		}
	}
}

func (s *Server) complain(message string, attrs ...slog.Attr) {
	if s.complaints.Allow() {
		s.Logger.LogAttrs(s.ctx, slog.LevelWarn, message, attrs...)
	}
}
