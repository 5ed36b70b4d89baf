package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	compileLimit = 2 * time.Minute
	// A program's start-up has this much more than its time limit.
	startAllowance = 2 * time.Second

	logRate, logBurst = 100, 1000 // lines
)

// Function is a program and its workers. It is safe for concurrent use.
type Function struct {
	host     *Host
	program  Program
	invalid  error
	cacheDir string
	log      logGate
	life     context.Context
	end      context.CancelFunc
	running  sync.WaitGroup
	loaded   atomic.Bool

	// Under the Host's lock:
	workers    []*process
	idle       []*process // the longest idle first
	waiting    int
	starting   bool
	startError error
	failedAt   time.Time
}

// Function starts nothing, and keeps p, which must not change. log, which can be nil, gets what the program prints.
// It may be called from several goroutines, and must be quick. Lines are bounded in length and in rate.
func (h *Host) Function(p Program, log func(line string)) *Function {
	f := &Function{host: h, program: p, log: logGate{out: log, limiter: rate.NewLimiter(logRate, logBurst)}}
	if err := p.Check(); err != nil {
		f.invalid = &Refusal{err.Error()}
	} else {
		f.cacheDir = h.cacheDirOf(p)
	}
	f.life, f.end = context.WithCancel(context.Background())
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.functions[f] = struct{}{}; h.closed {
		f.shut()
	}
	return f
}

// Load makes sure that one worker is up. The error is a *Refusal for a bad program.
func (f *Function) Load(ctx context.Context) error {
	if f.invalid != nil {
		return f.invalid
	}
	f.host.mu.Lock()
	up := len(f.workers) > 0 && f.life.Err() == nil
	f.host.mu.Unlock()
	if up {
		return nil
	}
	p, err := f.acquire(ctx)
	if err == nil {
		f.release(p)
	}
	return err
}

// Close ends the function's workers, and waits. Calls that are under way return ErrClosed.
func (f *Function) Close() {
	f.host.mu.Lock()
	f.shut()
	f.host.mu.Unlock()
	f.running.Wait()
	if f.cacheDir != "" {
		f.host.pruneCache()
	}
}

func (f *Function) shut() {
	f.end()
	delete(f.host.functions, f)
	f.host.wake()
}

// load takes a new worker as far as its first instance. After an error the worker has ended.
func (f *Function) load(p *process) error {
	ctx, program := context.Background(), f.program
	body, err := json.Marshal(setup{program.Language, program.Env, program.Limits, f.cacheDir})
	if err == nil {
		err = p.prepare(ctx, tagLoad, body, transferLimit)
	}
	if err != nil {
		failure, mishap := p.end(err, program.Limits)
		if mishap != nil {
			return mishap
		}
		return errors.New("cannot start a worker for the transform: " + failure.Text)
	}
	if err := p.prepare(ctx, tagCompile, program.Code, compileLimit); err != nil {
		switch failure, mishap := p.end(err, program.Limits); {
		case mishap != nil:
			return mishap
		case failure.Kind == TimedOut:
			return f.unfit(err, fmt.Sprintf("compiling it takes more than %s", compileLimit))
		case failure.Kind == OutOfMemory:
			return f.unfit(err, "compiling it takes too much memory")
		default:
			return f.unfit(err, "compiling it has failed: "+failure.Text)
		}
	}
	if err := f.renew(ctx, p); err != nil {
		return err
	}
	if !f.loaded.Swap(true) && f.cacheDir != "" {
		f.host.pruneCache()
	}
	return nil
}

// renew gives a worker a new instance. After an error the worker has ended.
func (f *Function) renew(ctx context.Context, p *process) error {
	limits := f.program.Limits
	limits.Time += startAllowance
	if err := p.prepare(ctx, tagStart, nil, limits.Time); err != nil {
		failure, mishap := p.end(err, limits)
		if mishap != nil {
			return mishap
		}
		return f.unfit(err, startFailed(failure).Error())
	}
	p.spoiled = false
	return nil
}

func startFailed(failure *Failure) error {
	return errors.New("its start-up has failed: " + failure.Text)
}

// unfit does not refuse a program that has loaded before because a worker has died: that is more likely the machine's doing.
func (f *Function) unfit(cause error, reason string) error {
	if refusal, is := errors.AsType[*Refusal](cause); is {
		return refusal
	} else if f.loaded.Load() {
		return errors.New("cannot start the transform again: " + reason)
	}
	return &Refusal{reason}
}

type logGate struct {
	out     func(string)
	limiter *rate.Limiter
	dropped atomic.Int64
}

func (g *logGate) write(line []byte) {
	if g.out == nil {
		return
	} else if !g.limiter.Allow() {
		g.dropped.Add(1)
		return
	}
	if n := g.dropped.Swap(0); n > 0 {
		g.out(fmt.Sprintf("(%d left out: the limit is %d lines a second)", n, logRate))
	}
	g.out(bounded(line))
}
