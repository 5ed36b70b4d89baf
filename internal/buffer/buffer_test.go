package buffer

import "testing"

func TestBuffersAreAlignedAndWasteLittle(t *testing.T) {
	for n := 0; n < 8<<20; n = n*9/8 + 1 {
		b := Get(n)
		if len(b.B) != n || !Aligned(b.B) || cap(b.B)%Align != 0 || cap(b.B) > n+n/4+Align {
			t.Fatalf("Get(%d): length %d, capacity %d, aligned %v", n, len(b.B), cap(b.B), Aligned(b.B))
		}
		b.Release()
	}
}

func TestEachClassHasOneSize(t *testing.T) {
	sizes := map[int]int{}
	for n := 0; n <= maxPooled; n += Align {
		class, size := classOf(n)
		if seen, ok := sizes[class]; ok && seen != size || size < n || class >= len(pools) {
			t.Fatalf("%d bytes: class %d of size %d, also seen with size %d", n, class, size, seen)
		}
		sizes[class] = size
	}
}
