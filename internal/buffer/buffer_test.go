package buffer

import (
	"testing"
	"time"
)

func TestBuffersAreAlignedAndWasteLittle(t *testing.T) {
	for n := 0; n < minLarge/2; n = n*9/8 + 1 {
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

func TestLargeBuffersAreReusedAndDoNotPileUp(t *testing.T) {
	for _, n := range []int{minLarge, 2 * minLarge, 3 * minLarge} {
		Get(n).Release()
	}
	if len(large.idle) != 1 {
		t.Fatalf("%d buffers are kept for one user", len(large.idle))
	}
	b := Get(minLarge)
	if b.Release(); len(b.full) < 3*minLarge {
		t.Fatal("the idle buffer was not used")
	}
	large.mu.Lock()
	large.idle[0].since = time.Now().Add(-2 * maxIdle)
	large.mu.Unlock()
	if large.sweep(0); len(large.idle) != 0 {
		t.Fatal("a buffer that lay idle was kept")
	}
}
