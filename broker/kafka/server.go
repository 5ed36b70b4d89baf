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
	"shadowlog/internal/vfs"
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
	// FS, DataDir and ProducerExpiry are only described to clients.
	FS             vfs.FS
	DataDir        string
	ProducerExpiry time.Duration
	// AutoCreate makes a topic of DefaultPartitions when a client first asks for it.
	AutoCreate        bool
	DefaultPartitions int32
	// ProduceMemory bounds the produce requests that wait for their shards.
	ProduceMemory int64
	Logger        *slog.Logger
	Registry      prometheus.Registerer
}

// Listener is a bound socket, and what holds for the connections that it accepts.
type Listener struct {
	net.Listener
	// Name chooses which of each node's addresses its clients are given.
	Name string
}

// Server serves Kafka clients.
type Server struct {
	Options
	apis       map[int16]*api
	metrics    *metrics
	complaints *rate.Limiter
	sessions   sessions
	// Budgets: produce requests in the shards, their recompressed batches, buffers for bytes still to come, large
	// frames being decoded, and records in replies that nobody reads.
	producing, recompressing, trusting, decoding, stalled *semaphore.Weighted

	listeners []Listener
	// slots has an item for each connection, of any listener.
	slots   chan struct{}
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

func newServer(opts Options) *Server {
	s := &Server{
		Options: opts, slots: make(chan struct{}, maxConnections),
		producing: semaphore.NewWeighted(opts.ProduceMemory), complaints: rate.NewLimiter(complaintsPerSecond, complaintBurst),
		trusting: semaphore.NewWeighted(trustedMemory), decoding: semaphore.NewWeighted(partitionFrame),
		stalled: semaphore.NewWeighted(StalledMemory), recompressing: semaphore.NewWeighted(recompressMemory),
	}
	s.metrics = newMetrics(opts.Registry, s.sessions.count)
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
		select {
		case s.slots <- struct{}{}:
			s.metrics.connections.Inc()
			s.running.Go(func() {
				s.serve(socket, listener)
				s.metrics.connections.Dec()
				<-s.slots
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
