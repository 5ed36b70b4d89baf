package limit

import (
	"cmp"
	"container/list"
	"context"
	"slices"
	"time"
)

const (
	reapEvery = 50 * time.Millisecond
	// deadlockPatience is how long a party may wait for more memory, if only the memory of those that wait would do.
	deadlockPatience = time.Second
)

// classes bound the sizes of request that share a queue. Those above the last are huge.
var classes = [...]int64{256 << 10, 1<<20 + 64<<10, 4 << 20}

type waiter struct {
	party *Party
	bytes int64
	// want is as much of bytes as must fit, and room what it must fit in.
	want, room int64
	since      time.Time
	given      chan struct{}
}

// Take waits until n more bytes fit, for a request that will take whole in the end. Small requests go first, and huge
// ones leave them a quarter of the memory.
func (p *Party) Take(ctx context.Context, n, whole int64) error {
	m := p.memory
	class, _ := slices.BinarySearch(classes[:], whole)
	want, room := min(n, m.Largest()), m.size
	if class == len(classes) {
		room -= m.size / 4
	}
	if p.held.Load()+n <= Allowance || n == 0 || m.waiting.Load() == 0 && m.used.Load()+want <= room {
		p.Add(n)
		return nil
	}
	w := &waiter{p, n, want, room, time.Now(), make(chan struct{})}
	m.mu.Lock()
	m.waiting.Add(1)
	place := m.queues[class].PushBack(w)
	m.serve()
	m.mu.Unlock()
	m.scheduleReap()
	select {
	case <-w.given:
		return nil
	case <-ctx.Done():
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	select {
	case <-w.given:
		return nil
	default:
		m.queues[class].Remove(place)
		m.waiting.Add(-1)
		m.serve()
		return context.Cause(ctx)
	}
}

// next goes in order of arrival, except in a jam. Then a client that works would wait behind all those that do not.
func (m *Memory) next() (*list.List, *list.Element) {
	for i := range m.queues {
		if queue := &m.queues[i]; queue.Len() > 0 && m.jammed {
			return queue, queue.Back()
		} else if queue.Len() > 0 {
			return queue, queue.Front()
		}
	}
	return nil, nil
}

func (m *Memory) serve() {
	for queue, place := m.next(); place != nil; queue, place = m.next() {
		w := place.Value.(*waiter)
		if m.used.Load()+w.want > w.room {
			return
		}
		m.give(queue, place)
	}
}

func (m *Memory) give(queue *list.List, place *list.Element) {
	w := queue.Remove(place).(*waiter)
	m.waiting.Add(-1)
	w.party.add(w.bytes)
	close(w.given)
}

func (m *Memory) scheduleReap() {
	if m.reaping.CompareAndSwap(false, true) {
		time.AfterFunc(reapEvery, m.reap)
	}
}

// shortage returns the bytes that all waiters lack, and since when each has waited.
func (m *Memory) shortage() (short int64, since map[*Party]time.Time) {
	wanted, room, since := m.used.Load(), m.size, map[*Party]time.Time{}
	for i := range m.queues {
		for place := m.queues[i].Front(); place != nil; place = place.Next() {
			w := place.Value.(*waiter)
			wanted, room, since[w.party] = wanted+w.want, w.room, w.since
		}
	}
	return wanted - room, since
}

// holder is a party, and what it held at one look.
type holder struct {
	*Party
	bytes int64
}

// evictLargest drops those that hold most, until this many bytes are on their way back. It returns what is still short.
func evictLargest(holders []holder, short int64) int64 {
	slices.SortFunc(holders, func(a, b holder) int { return cmp.Compare(b.bytes, a.bytes) })
	for i := 0; i < len(holders) && short > 0; i++ {
		holders[i].evicted, short = true, short-holders[i].bytes
		holders[i].evict()
	}
	return short
}

// reap runs until there is no shortage.
func (m *Memory) reap() {
	m.mu.Lock()
	defer m.mu.Unlock()
	defer m.serve()
	m.reaping.Store(false)
	short, waitingSince := m.shortage()
	if m.jammed = false; short <= 0 {
		return
	}
	m.scheduleReap()
	now, urgent := int64(time.Since(m.epoch)), m.used.Load() > m.size+m.size/4
	isOverdue := func(due int64) bool { return due != 0 && (urgent || due <= now) }
	var overdue, stuck []holder
	var atClients, atStuck int64
	for p := range m.parties {
		h, reading, answering := holder{p, counted(p.held.Load())}, p.due[Reading].Load(), p.due[Answering].Load()
		if reading != 0 || answering != 0 {
			atClients += h.bytes
		}
		switch since, waits := waitingSince[p]; {
		case h.bytes == 0:
		case p.evicted:
			short -= h.bytes
		case isOverdue(reading) || isOverdue(answering):
			overdue = append(overdue, h)
		case waits:
			if atStuck += h.bytes; time.Since(since) > deadlockPatience {
				stuck = append(stuck, h)
			}
		}
	}
	m.jammed = atClients > m.size/2
	if _, place := m.next(); evictLargest(overdue, short) > 0 && place != nil {
		w := place.Value.(*waiter)
		if lacking := atStuck + w.want - w.room; lacking > 0 && !m.overdraw() {
			evictLargest(stuck, lacking)
		}
	}
}

// overdraw breaks a deadlock by letting those that hold memory finish, with up to an eighth more than there is.
func (m *Memory) overdraw() (some bool) {
	for i := range m.queues {
		for place := m.queues[i].Front(); place != nil; {
			w, current := place.Value.(*waiter), place
			if place = place.Next(); counted(w.party.held.Load()) > 0 && m.used.Load()+w.bytes <= m.size+m.size/8 {
				m.give(&m.queues[i], current)
				some = true
			}
		}
	}
	return some
}
