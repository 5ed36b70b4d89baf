package wake

import (
	"slices"
	"sync"
)

// fewBells of a key go without a map, which would cost a fetch an allocation for each of its partitions.
const fewBells = 4

// Bells holds the bells that watch each key. The zero value is ready.
type Bells[K comparable] struct {
	mu    sync.Mutex
	byKey map[K]watchers
}

type watchers struct {
	few  [fewBells]Bell
	more map[Bell]struct{}
}

// Add has Ring(key) ring b.
func (s *Bells[K]) Add(key K, b Bell) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byKey == nil {
		s.byKey = map[K]watchers{}
	}
	w := s.byKey[key]
	switch free := slices.Index(w.few[:], nil); {
	case free >= 0:
		w.few[free] = b
	case w.more == nil:
		w.more = map[Bell]struct{}{b: {}}
	default:
		w.more[b] = struct{}{}
	}
	s.byKey[key] = w
}

// Remove undoes each Add of b for a key.
func (s *Bells[K]) Remove(key K, b Bell) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.byKey[key]
	for i := range w.few {
		if w.few[i] == b {
			w.few[i] = nil
		}
	}
	if delete(w.more, b); len(w.more) == 0 && w.few == [fewBells]Bell{} {
		delete(s.byKey, key)
	} else {
		s.byKey[key] = w
	}
}

func (w watchers) ring() {
	for _, b := range w.few {
		if b != nil {
			b.Ring()
		}
	}
	for b := range w.more {
		b.Ring()
	}
}

// Ring rings the bells of a key.
func (s *Bells[K]) Ring(key K) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byKey[key].ring()
}

// RingAll rings every bell.
func (s *Bells[K]) RingAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.byKey {
		w.ring()
	}
}
