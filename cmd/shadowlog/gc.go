package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"shadowlog/broker"
)

const (
	// A large heap is mostly pooled buffers with no pointers in them. Collecting early is cheap, and the usual
	// doubling would double the buffers' footprint.
	leastGCPercent = 25
	// A small one would then be collected many times a second, with every goroutine's stack, so it may grow by this much.
	leastGCRoom = 48 << 20
	// The runtime's own least heap, which it scales by the percentage.
	leastHeap = 4 << 20
)

func gcPercent(live uint64) int {
	return max(leastGCPercent, int(100*leastGCRoom/max(live, leastHeap)))
}

// paceGC sets the collector's pace, now and after each collection.
func paceGC() {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(gcPercent(live[0].Value.Uint64()))
	// An object with a pointer is never batched with others, so the next collection frees it.
	runtime.AddCleanup(new(*byte), func(struct{}) { paceGC() }, struct{}{})
}

// limitHeap has the collector work harder near the limit. The rest is for the program's code, and the kernel's share.
func limitHeap(memory int64) {
	if memory == broker.Auto {
		memory = broker.AvailableMemory()
	}
	debug.SetMemoryLimit(memory / 100 * 80)
}
