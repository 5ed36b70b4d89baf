package sandbox

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	idleLimit = time.Minute
	// After a worker has failed to start, callers get the same error for this long.
	startPause = time.Second
)

// Options size a Host.
type Options struct {
	// Parallel is the most workers for one function. The default is the number of processors.
	Parallel int
	// Workers is the most in all. An idle one of another function is ended to make room, or else Run waits. The default is 64.
	Workers int
	// CacheDir, if set, keeps compiled modules, so that a worker starts without compiling: those in use, and a few more.
	// It holds machine code, so only this user may be able to write to it. It can be deleted at any time.
	CacheDir string
}

// Host shares out workers among functions.
type Host struct {
	opts    Options
	done    chan struct{}
	running sync.WaitGroup

	mu        sync.Mutex
	closed    bool
	functions map[*Function]struct{}
	places    int           // taken by workers, including those that are starting
	changed   chan struct{} // nil if nobody waits
}

// NewHost starts no worker. The caller must Close it.
func NewHost(opts Options) *Host {
	if opts.Parallel <= 0 {
		opts.Parallel = runtime.GOMAXPROCS(0)
	}
	if opts.Workers <= 0 {
		opts.Workers = 64
	}
	h := &Host{opts: opts, done: make(chan struct{}), functions: map[*Function]struct{}{}}
	h.running.Go(func() {
		ticker := time.NewTicker(idleLimit / 4)
		defer ticker.Stop()
		for {
			select {
			case now := <-ticker.C:
				h.endIdle(now.Add(-idleLimit))
			case <-h.done:
				return
			}
		}
	})
	return h
}

// Close ends every worker, and waits.
func (h *Host) Close() {
	h.mu.Lock()
	if !h.closed {
		h.closed = true
		close(h.done)
	}
	for f := range h.functions {
		f.shut()
	}
	h.mu.Unlock()
	h.running.Wait()
}

// endIdle leaves each function one worker.
func (h *Host) endIdle(before time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for f := range h.functions {
		for len(f.workers) > 1 && len(f.idle) > 0 && f.idle[0].idleSince.Before(before) {
			f.drop(f.idle[0])
		}
	}
}

func (h *Host) wake() {
	if h.changed != nil {
		close(h.changed)
		h.changed = nil
	}
}

// makeRoom takes a function's last worker only for a function that has none, or the two would take turns at starting.
func (h *Host) makeRoom(needy *Function) bool {
	if h.places < h.opts.Workers {
		return true
	}
	var owner *Function
	for f := range h.functions {
		spare := len(f.workers) > 1
		if len(f.idle) == 0 || !spare && len(needy.workers) > 0 || f.waiting > 0 && !f.idle[0].served {
			continue
		}
		if owner == nil || spare && len(owner.workers) == 1 ||
			spare == (len(owner.workers) > 1) && f.idle[0].idleSince.Before(owner.idle[0].idleSince) {
			owner = f
		}
	}
	if owner != nil {
		owner.drop(owner.idle[0])
	}
	return owner != nil
}

// acquire takes whichever comes first: a worker that comes free, or a new one.
func (f *Function) acquire(ctx context.Context) (*process, error) {
	h := f.host
	h.mu.Lock()
	defer h.mu.Unlock()
	f.waiting++
	defer func() { f.waiting-- }()
	for {
		switch {
		case f.life.Err() != nil:
			return nil, ErrClosed
		case ctx.Err() != nil:
			h.wake() // a worker that was kept for this caller can now make room
			return nil, ctx.Err()
		case len(f.idle) > 0:
			p := f.idle[len(f.idle)-1]
			f.idle, p.served = f.idle[:len(f.idle)-1], true
			return p, nil
		case len(f.workers) == 0 && f.pausing():
			return nil, f.startError
		}
		f.grow()
		if h.changed == nil {
			h.changed = make(chan struct{})
		}
		changed := h.changed
		h.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		h.mu.Lock()
	}
}

func (f *Function) pausing() bool { return f.startError != nil && time.Since(f.failedAt) < startPause }

// grow starts one more worker, if it may.
func (f *Function) grow() {
	if h := f.host; !f.starting && !f.pausing() && len(f.workers) < h.opts.Parallel && h.makeRoom(f) {
		f.starting = true
		h.places++
		f.running.Add(1)
		h.running.Go(func() {
			defer f.running.Done()
			f.own()
		})
	}
}

// own starts a worker, offers it, and waits for its end.
func (f *Function) own() {
	h := f.host
	p, err := startProcess(f.log.write)
	var loading sync.WaitGroup
	if err != nil {
		f.offer(nil, err)
		return
	}
	defer context.AfterFunc(f.life, p.kill)()
	loading.Go(func() { f.offer(p, f.load(p)) })
	p.wait()
	loading.Wait()
	h.mu.Lock()
	defer h.mu.Unlock()
	f.drop(p)
}

func (f *Function) offer(p *process, err error) {
	h := f.host
	h.mu.Lock()
	defer h.mu.Unlock()
	defer h.wake()
	if f.starting, f.startError = false, err; err != nil {
		f.failedAt = time.Now()
		h.places--
		return
	}
	p.idleSince = time.Now()
	f.workers, f.idle = append(f.workers, p), append(f.idle, p)
}

func (f *Function) release(p *process) {
	h := f.host
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.Contains(f.workers, p) {
		return
	}
	p.idleSince = time.Now()
	f.idle = append(f.idle, p)
	if h.places >= h.opts.Workers {
		// Otherwise a function that is always busy would never give way to one that has no worker.
		for other := range h.functions {
			if other.waiting > 0 && len(other.workers) == 0 {
				other.grow()
			}
		}
	}
	h.wake()
}

func (f *Function) discard(p *process) {
	f.host.mu.Lock()
	defer f.host.mu.Unlock()
	f.drop(p)
}

// drop ends a worker and frees its place. It needs the lock.
func (f *Function) drop(p *process) {
	if i := slices.Index(f.workers, p); i >= 0 {
		p.kill()
		f.workers = slices.Delete(f.workers, i, i+1)
		f.idle = slices.DeleteFunc(f.idle, func(other *process) bool { return other == p })
		f.host.places--
		f.host.wake()
	}
}
