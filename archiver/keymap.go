package archiver

import (
	"crypto/sha256"
	"encoding/binary"
)

// keyMap holds the newest offset of each key, in 24 bytes a slot whatever the keys' length. Keys are known by 128
// bits of SHA-256, so that no producer can make one key remove another's records.
type keyMap struct {
	slots       []keySlot
	count, most int
}

type keyHash [2]uint64

type keySlot struct {
	hash keyHash
	// next is the offset plus one, or 0 in an empty slot.
	next int64
}

const firstKeySlots = 1 << 10

func newKeyMap(most int) *keyMap { return &keyMap{slots: make([]keySlot, firstKeySlots), most: most} }

// hashKey takes a salt that tells partitions apart.
func hashKey(salt uint64, key []byte) keyHash {
	sum := sha256.Sum256(key)
	return keyHash{binary.LittleEndian.Uint64(sum[:]) + salt*0x9e3779b97f4a7c15, binary.LittleEndian.Uint64(sum[8:])}
}

func (m *keyMap) find(hash keyHash) *keySlot {
	for i, mask := hash[0], uint64(len(m.slots)-1); ; i++ {
		if slot := &m.slots[i&mask]; slot.next == 0 || slot.hash == hash {
			return slot
		}
	}
}

func (m *keyMap) isFull() bool { return m.count >= m.most }

// put reports false if there is no room for a new key.
func (m *keyMap) put(salt uint64, key []byte, offset int64) bool {
	hash := hashKey(salt, key)
	slot := m.find(hash)
	if slot.next == 0 {
		if m.isFull() {
			return false
		}
		m.count++
	}
	if *slot = (keySlot{hash, offset + 1}); 4*m.count > 3*len(m.slots) {
		old := m.slots
		m.slots = make([]keySlot, 2*len(old))
		for _, slot := range old {
			if slot.next != 0 {
				*m.find(slot.hash) = slot
			}
		}
	}
	return true
}

// get returns -1 for a key that is not there.
func (m *keyMap) get(salt uint64, key []byte) int64 { return m.find(hashKey(salt, key)).next - 1 }
