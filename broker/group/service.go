package group

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"shadowlog/broker/coordinator"
	"shadowlog/broker/directory"
)

const refreshTimeout = 5 * time.Second

// Service is a node's group coordinators.
type Service struct {
	*coordinator.Pool[*Coordinator]
	directory *directory.Directory
}

// NewService returns a service that must be run.
func NewService(d *directory.Directory, logger *slog.Logger) *Service {
	s := &Service{directory: d}
	s.Pool = coordinator.NewPool(d, coordinator.Offsets, func(j coordinator.Journal) (*Coordinator, error) { return Load(j, s, logger) }, logger)
	return s
}

// Run runs the coordinators, and tells them when a topic is deleted.
func (s *Service) Run(ctx context.Context) {
	var pool sync.WaitGroup
	defer pool.Wait()
	pool.Go(func() { s.Pool.Run(ctx) })
	seen := s.Topics()
	// Gossip fires often enough for followed topics too, and wakes the node anyway.
	_ = s.directory.Gossip.Changed().Until(ctx, func() bool {
		now := s.Topics()
		if now != seen && lacksAny(now, seen) {
			coordinators, _ := s.All()
			for _, c := range coordinators {
				c.topicGone.Ring()
			}
		}
		seen = now
		return false
	})
}

func lacksAny(now, before *directory.Topics) bool {
	for id := range before.ByID {
		if now.ByID[id] == nil {
			return true
		}
	}
	return false
}

// Topics implements Catalog.
func (s *Service) Topics() *directory.Topics { return s.directory.Topics() }

// Refresh implements Catalog.
func (s *Service) Refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	if err := s.directory.Controller.Sync(ctx); err != nil {
		return err
	}
	return s.directory.Origins.Refresh(ctx)
}
