package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"shadowlog/broker"
)

const (
	// Most of the heap is pooled buffers and lists of batches, which have no pointers and cost the collector nothing.
	// So its room follows what it must scan, and the cores that make garbage. The usual doubling would double the buffers.
	roomPerCore    = 12 << 20
	leastRoom      = 24 << 20
	scannedPerRoom = 3
	// The runtime's own least heap, which it scales by the percentage.
	leastHeap = 4 << 20
)

func gcPercent(live, scanned uint64) int {
	room := max(leastRoom, roomPerCore*uint64(runtime.GOMAXPROCS(0)), scanned/scannedPerRoom)
	return max(1, int(100*room/max(live, leastHeap)))
}

// paceGC sets the collector's pace, now and after each collection.
func paceGC() {
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/total:bytes"}}
	metrics.Read(heap)
	debug.SetGCPercent(gcPercent(heap[0].Value.Uint64(), heap[1].Value.Uint64()))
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
