package shard

import (
	"context"
	"sync"

	"shadowlog/internal/wake"
	"shadowlog/shadowindex"
)

// machine shares the state between Raft, which alone applies entries to it, and readers.
type machine struct {
	mu    sync.RWMutex
	state *state
	// changed fires after every entry but a produce into a shard that already waits for a seal.
	changed wake.Signal
	bells   wake.Bells[shadowindex.PartitionID]
}

// look runs read with the state held still.
func look[T any](m *machine, read func(*state) T) T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return read(m.state)
}

// until waits for a condition on the state.
func (m *machine) until(ctx context.Context, done func(*state) bool) error {
	return m.changed.Until(ctx, func() bool { return look(m, done) })
}

func (m *machine) Apply(index, term uint64, entry []byte) ([]Result, error) {
	m.mu.Lock()
	routine := m.state.hasUnsealed() && len(entry) > 0 && entry[0] == kindProduce
	results, err := m.state.apply(index, term, entry)
	changed := m.state.changed
	m.mu.Unlock()
	for _, id := range changed {
		m.bells.Ring(id)
	}
	if !routine {
		m.changed.Fire()
	}
	return results, err
}

// Snapshot waits to be saved until its records are archived. A replica that gets it has no other way to them.
func (m *machine) Snapshot() func(context.Context) ([]byte, error) {
	captured := look(m, (*state).clone)
	return func(ctx context.Context) ([]byte, error) {
		if err := m.until(ctx, func(s *state) bool { return s.needed() > captured.applied }); err != nil {
			return nil, err
		}
		return captured.encode(), nil
	}
}

func (m *machine) Restore(snapshot []byte, first uint64) error {
	restored, err := decodeState(snapshot)
	if err != nil {
		return err
	}
	restored.trim(first)
	m.mu.Lock()
	m.state = restored
	m.mu.Unlock()
	m.changed.Fire()
	m.bells.RingAll()
	return nil
}
