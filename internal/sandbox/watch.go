package sandbox

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	watchEvery = 10 * time.Millisecond
	// Compiling may take compileBytes, and compileFactor times the size of the code.
	compileBytes, compileFactor = 256 << 20, 96
	// wasmHeap is what a module may take outside its memory: tables, and a call stack, which wazero doubles until it is past 50 MB.
	wasmHeap = 256 << 20
	// wasmGarbage is how much of that may be left over from earlier requests.
	wasmGarbage = 16 << 20
	// runtimeBytes is for the stacks and bookkeeping of Go's runtime.
	runtimeBytes = 3 * maxGoStack
)

// watch looks after a worker while it serves a request. It exits if the parent has gone or the heap is too large, and it
// tells the parent which record is slow. Between requests it is off, and the end of the pipe tells that the parent has gone.
type watch struct {
	worker *worker
	parent int
	record atomic.Int32 // the index of the one that runs, or -1

	mu         sync.Mutex
	timer      *time.Timer
	busy       bool
	told       int32
	sample     [1]metrics.Sample
	base, data int64 // the heap and the data segment, once the code is compiled
	allowed    int64 // of heap
	request    int64 // the size that the limits allow for
	manual     bool  // the collector runs only between requests
	collected  int64 // the heap after it last ran
}

func (w *watch) init(parent int, worker *worker) {
	w.parent, w.worker, w.sample[0].Name = parent, worker, "/memory/classes/heap/objects:bytes"
	w.timer = time.AfterFunc(time.Hour, w.look)
	w.base, w.data = w.heap(), dataSize()
	w.allow(compileBytes, 0)
}

func (w *watch) heap() int64 {
	metrics.Read(w.sample[:])
	return int64(w.sample[0].Value.Uint64())
}

// allow sets the limits. The system's is the looser, as a heap has garbage and gaps, but one large allocation cannot outrun it.
func (w *watch) allow(heap, mapped int64) {
	w.allowed = w.base + heap
	limitData(w.data + dataFactor*(2*heap+runtimeBytes) + mapped)
}

// settle takes what the worker holds now as not the guest's.
func (w *watch) settle() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.base, w.data, w.request = w.heap(), dataSize(), 0
	// The collector waits for compiled code to return, and stops all else meanwhile, this watch too.
	if w.manual, w.collected = w.worker.Language == Wasm, w.base; w.manual {
		debug.SetGCPercent(-1)
	} else {
		debug.SetGCPercent(400) // a script's heap is small and mostly garbage
	}
}

// expect makes room for a request. It is called while the watch is off.
func (w *watch) expect(t tag, size int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	limits, request := w.worker.Limits, max(int64(size), keptBytes)
	switch {
	case t == tagLoad:
	case t == tagCompile:
		w.allow(compileBytes+compileFactor*int64(size), 0)
	case request == w.request:
	case w.manual:
		// An answer that grows by appending leaves several times its size behind.
		w.request = request
		w.allow(wasmHeap+request+6*limits.Output, limits.Memory)
	default:
		w.request = request
		w.allow(limits.Memory+request+limits.Output, 0)
		debug.SetMemoryLimit(w.allowed + limits.Memory/2 + 16<<20)
	}
	if w.manual && w.heap() > w.collected+wasmGarbage {
		debug.FreeOSMemory()
		w.collected = w.heap()
	}
}

func (w *watch) begin() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.record.Store(-1)
	w.busy, w.told = true, -1
	w.timer.Reset(watchEvery)
}

func (w *watch) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.busy = false
	w.timer.Stop()
	w.checkHeap()
}

func (w *watch) look() {
	if os.Getppid() != w.parent {
		syscall.Exit(1)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.busy {
		return
	}
	if i := w.record.Load(); i != w.told {
		w.told = i
		w.worker.send(tagSlow, string(le.AppendUint32(nil, uint32(i))))
	}
	w.checkHeap()
	w.timer.Reset(watchEvery)
}

func (w *watch) checkHeap() {
	if w.heap() <= w.allowed {
		return
	}
	if !w.manual {
		// Only what is live counts. What the script allocates while the collector runs may be garbage already.
		before := allocated()
		if runtime.GC(); w.heap()-(allocated()-before) <= w.allowed {
			return
		}
	}
	syscall.Exit(exitOutOfMemory)
}

func allocated() int64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}
