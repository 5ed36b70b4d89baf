package buffer

import (
	"bytes"
	"testing"
	"time"
)

func TestBuffersAreAlignedAndWasteLittle(t *testing.T) {
	for n := 0; n < 5<<20; n = n*9/8 + 1 {
		emptyPool()
		b := Get(n)
		if len(b.B) != n || !Aligned(b.B) || cap(b.B)%Align != 0 || cap(b.B) > n+n/4+Align {
			t.Fatalf("Get(%d): length %d, capacity %d, aligned %v", n, len(b.B), cap(b.B), Aligned(b.B))
		}
		b.Release()
	}
}

func TestEachClassHasOneSize(t *testing.T) {
	sizes := map[int]int{}
	for n := 0; n <= 256<<20; n += Align {
		class, size := classOf(n)
		if seen, ok := sizes[class]; ok && seen != size || size < n || class >= len(pools) {
			t.Fatalf("%d bytes: class %d of size %d, also seen with size %d", n, class, size, seen)
		}
		sizes[class] = size
	}
}

func age(by time.Duration) {
	large.mu.Lock()
	for _, list := range &large.idle {
		for i := range list {
			list[i].since -= by
		}
	}
	large.mu.Unlock()
}

func emptyPool() {
	age(2 * maxIdle)
	large.sweep(0)
}

func idleBytes() int {
	large.mu.Lock()
	defer large.mu.Unlock()
	return large.bytes
}

func TestPeaksOfDifferentSizesDoNotAddUp(t *testing.T) {
	const peak = 64 << 20
	emptyPool()
	for _, size := range []int{minLarge, 16 << 20, 1 << 20, peak, 4 << 20} {
		age(staleAfter)
		var held []*Buffer
		for range peak / size {
			held = append(held, Get(size))
		}
		for _, b := range held {
			b.Release()
		}
		if idle := idleBytes(); idle != peak {
			t.Fatalf("%d MiB are kept after buffers of %d KiB", idle>>20, size>>10)
		}
	}
	if emptyPool(); idleBytes() != 0 {
		t.Fatal("a buffer that lay idle was kept")
	}
}

func TestANearSizeIsReusedAndDroppingOneLeavesItsNeighboursAlone(t *testing.T) {
	emptyPool()
	var all []*Buffer
	for range 64 {
		b := Get(minNear + Align)
		copy(b.full, bytes.Repeat([]byte{1}, len(b.full)))
		all = append(all, b)
	}
	all[0].Release()
	if Get(minNear) != all[0] {
		t.Fatal("the idle buffer was not used")
	}
	for i := 0; i < len(all); i += 2 {
		all[i].Release()
	}
	emptyPool()
	for i := 1; i < len(all); i += 2 {
		if bytes.IndexByte(all[i].full, 0) >= 0 {
			t.Fatal("a buffer in use lost its bytes")
		}
	}
}
