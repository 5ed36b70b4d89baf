// Package buffer pools byte buffers that are aligned for direct I/O.
//
// A buffer has one owner at a time, and its bytes are not cleared between owners.
package buffer

import (
	"math/bits"
	"sync"
	"unsafe"
)

// Align is the alignment, in bytes, of every buffer's address and capacity.
const Align = 4096

// Four size classes to each doubling waste at most a quarter of a buffer.
const (
	stepsPerDoubling = 4
	classes          = 96
)

var pools [classes]sync.Pool

// Buffer is a pooled, aligned byte slice.
type Buffer struct {
	B    []byte
	full []byte
}

// Get returns a buffer of length n with arbitrary contents.
func Get(n int) *Buffer {
	class, size := classOf(n)
	var b *Buffer
	if size < minLarge {
		b, _ = pools[class].Get().(*Buffer)
	} else {
		b = large.get(class, size)
	}
	if b == nil {
		b = &Buffer{full: allocate(size)}
	}
	b.B = b.full[:n]
	return b
}

// Release gives the buffer back. It does nothing on nil.
func (b *Buffer) Release() {
	if b == nil {
		return
	}
	if b.B == nil {
		panic("buffer: released twice")
	}
	b.B = nil
	if class, size := classOf(len(b.full)); size < minLarge {
		pools[class].Put(b)
	} else {
		large.put(class, b)
	}
}

// Grow returns a buffer of length n that starts with b's bytes, and releases b.
func (b *Buffer) Grow(n int) *Buffer {
	grown := Get(n)
	copy(grown.B, b.B)
	b.Release()
	return grown
}

// RoundUp rounds n up to a multiple of Align.
func RoundUp[T int | int64](n T) T { return (n + Align - 1) &^ (Align - 1) }

// RoundDown rounds n down to a multiple of Align.
func RoundDown[T int | int64](n T) T { return n &^ (Align - 1) }

// Aligned reports whether b starts at an aligned address.
func Aligned(b []byte) bool { return misalignment(b) == 0 }

func misalignment(b []byte) int {
	return int(uintptr(unsafe.Pointer(unsafe.SliceData(b))) % Align)
}

func classOf(n int) (class, size int) {
	blocks := max(1, RoundUp(n)/Align)
	if blocks <= stepsPerDoubling {
		return blocks - 1, blocks * Align
	}
	shift := bits.Len(uint(blocks-1)) - 3
	steps := (blocks-1)>>shift + 1
	return shift*stepsPerDoubling + steps - 1, steps << shift * Align
}

func allocate(size int) []byte {
	// The runtime aligns these sizes already, but does not promise to.
	b := make([]byte, size)
	if !Aligned(b) {
		b = make([]byte, size+Align)
		b = b[(Align-misalignment(b))%Align:][:size:size]
	}
	if size >= hugePage {
		adviseHugePages(b)
	}
	return b
}
