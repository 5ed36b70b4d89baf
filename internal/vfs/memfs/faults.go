package memfs

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
)

const sectorSize = 512

// CrashAt crashes the file system just before the first op for which when reports true.
// It is called with the file system locked.
func (m *FS) CrashAt(when func(Op) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.crashAt = when
}

// CrashAfter lets n more ops through, then crashes.
func (m *FS) CrashAfter(n int) { m.CrashAt(func(Op) bool { n--; return n < 0 }) }

// Crash makes every later call fail.
func (m *FS) Crash() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.isCrashed() {
		close(m.crashed)
	}
}

// Crashed is closed at the crash.
func (m *FS) Crashed() <-chan struct{} { return m.crashed }

func (m *FS) isCrashed() bool {
	select {
	case <-m.crashed:
		return true
	default:
		return false
	}
}

// Restart crashes m and returns what a new process on the same machine would see: unsynced changes are
// still visible, and still unsynced.
func (m *FS) Restart() *FS {
	m.Crash()
	return mount(m.root)
}

// PowerCycle crashes m and returns what the disk holds after a power loss.
func (m *FS) PowerCycle(rng *rand.Rand) *FS {
	m.Crash()
	return mount(m.root.survivor(rng, map[*inode]*inode{}))
}

func (n *inode) survivor(rng *rand.Rand, seen map[*inode]*inode) *inode {
	if seen[n] != nil {
		return seen[n]
	}
	out := &inode{}
	seen[n] = out
	if n.children == nil {
		out.data = bytes.Clone(n.syncedData)
		for _, w := range n.writes {
			out.data = w.tear(rng, out.data)
		}
		out.syncedData = bytes.Clone(out.data)
		return out
	}
	out.children = maps.Clone(n.syncedChildren)
	for _, c := range n.changes {
		if rng.IntN(2) == 0 {
			c.applyTo(out.children)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(out.children)) {
		out.children[name] = out.children[name].survivor(rng, seen)
	}
	out.syncedChildren = maps.Clone(out.children)
	return out
}

// tear applies all of the write, none of it, or some of its sectors.
func (w write) tear(rng *rand.Rand, data []byte) []byte {
	fate := rng.IntN(4)
	switch {
	case fate == 0:
		return data
	case fate == 1 || w.data == nil:
		return w.applyTo(data)
	}
	lossOdds := 2 + rng.IntN(30)
	for at := 0; at < len(w.data); at += sectorSize {
		sector := write{w.off + int64(at), bytes.Clone(w.data[at:min(at+sectorSize, len(w.data))])}
		if rng.IntN(lossOdds) == 0 {
			if fate == 2 {
				continue
			}
			for i := range sector.data {
				sector.data[i] = byte(rng.Uint32())
			}
		}
		data = sector.applyTo(data)
	}
	return data
}

// SetFree resizes the disk so that it has this many free bytes.
func (m *FS) SetFree(free int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.capacity = m.root.used() + free
}

// DisableDirect makes the file system one that has no direct I/O.
func (m *FS) DisableDirect() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.noDirect = true
}

// Damage lets edit change a file's bytes on the disk.
func (m *FS) Damage(path string, edit func(data []byte) []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	node := m.find(path)
	node.data = edit(node.data)
	node.syncedData, node.writes = bytes.Clone(node.data), nil
}
