package proxy

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

	"shadowlog/broker/access"
	"shadowlog/broker/tunnel"
	"shadowlog/internal/browse"
)

// lane is a Kafka client that one request has to itself, since the tunnel would put a second request behind its long poll.
type lane struct {
	client browse.Client
	owner  access.Caller
	used   time.Time
	// The producer outlives the client, so that many callers in turn need no more producer IDs than one.
	producer producer
}

// lanes bounds both the requests that are served at once and the clients that are kept.
type lanes struct {
	life   context.Context
	tunnel *tunnel.Tunnel
	turns  *semaphore.Weighted
	// waiting counts the requests that have no lane yet. Long polls end early for them.
	waiting atomic.Int32

	mu sync.Mutex
	// idle starts with the one that was used longest ago.
	idle   []*lane
	unmade int64
}

func newLanes(life context.Context, t *tunnel.Tunnel, count int64) *lanes {
	return &lanes{life: life, tunnel: t, turns: semaphore.NewWeighted(count), unmade: count}
}

func (s *lanes) take(ctx context.Context, caller access.Caller) (_ *lane, err error) {
	if !s.turns.TryAcquire(1) {
		ctx, cancel := context.WithTimeout(ctx, queueTimeout)
		defer cancel()
		s.waiting.Add(1)
		err := s.turns.Acquire(ctx, 1)
		if s.waiting.Add(-1); err != nil {
			return nil, errBusy
		}
	}
	l := s.pick(caller)
	if l.owner != caller || l.client.Client == nil {
		l.close()
		if l.client, err = newClient(s.life, s.tunnel, caller); err != nil {
			s.give(l)
			return nil, err
		}
		l.owner = caller
	}
	return l, nil
}

// pick prefers the caller's own, then one with no client, then a new one, and then the oldest.
func (s *lanes) pick(caller access.Caller) *lane {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := slices.IndexFunc(s.idle, func(l *lane) bool { return l.client.Client == nil })
	for i, l := range s.idle {
		if l.owner == caller && l.client.Client != nil {
			at = i
		}
	}
	if at < 0 && s.unmade > 0 {
		s.unmade--
		return &lane{}
	}
	at = max(at, 0)
	l := s.idle[at]
	s.idle = slices.Delete(s.idle, at, at+1)
	return l
}

func (s *lanes) give(l *lane) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l.used, s.idle = time.Now(), append(s.idle, l)
	s.turns.Release(1)
}

// closeIdle closes the clients that were last used before a time.
func (s *lanes) closeIdle(before time.Time) {
	var clients []browse.Client
	s.mu.Lock()
	for _, l := range s.idle {
		if l.used.Before(before) && l.client.Client != nil {
			clients, l.client = append(clients, l.client), browse.Client{}
		}
	}
	s.mu.Unlock()
	for _, c := range clients {
		c.Close()
	}
}

func (l *lane) close() {
	if l.client.Client != nil {
		l.client.Close()
	}
}

// newClient returns one that ends with ctx, and must still be closed.
func newClient(ctx context.Context, t *tunnel.Tunnel, caller access.Caller, opts ...kgo.Opt) (browse.Client, error) {
	return t.Client(caller, append(opts, kgo.WithContext(ctx), kgo.ClientID("shadowlog-proxy"))...)
}
