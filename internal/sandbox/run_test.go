package sandbox

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

func (f *Function) processes() []*process {
	f.host.mu.Lock()
	defer f.host.mu.Unlock()
	return append([]*process(nil), f.workers...)
}

func numbered(n, size int) (all []string) {
	for i := range n {
		all = append(all, strconv.Itoa(i)+strings.Repeat(" ", size))
	}
	return all
}

func TestEveryRecordIsVisitedOnceInOrderAmongFailures(t *testing.T) {
	t.Parallel()
	f := newHost(t, Options{}).Function(impatient(script(`function transform(r) {
		const n = Number(r.value)
		if (n == 700) for (;;);
		if (n == 1500) globalThis.a = new ArrayBuffer(2 ** 31)
		if (n % 7 == 3) throw "no"
		return r }`)), nil)
	all := numbered(2000, 200)
	in := values(all...)
	for i := 3; i < len(all); i += 7 {
		all[i] = "rejected: no..."
	}
	all[700], all[1500] = "timed-out: ...", "out-of-memory: ..."
	expect(t, outcomesOf(t, f, in), all...)
}

func TestWhatEarlierRecordsLeftBehindIsNotBlamedOnALaterOne(t *testing.T) {
	t.Parallel()
	leak := module{onBad: when(append(i32(400), 0x40, 0, 0x41, 0x7f, 0x46), unreachable)}.program()
	for _, p := range []Program{
		leak,
		script(`const a = []; function transform(r) { a.push(new Uint8Array(25e6)); return r }`),
		impatient(script(`let n = 0; function transform(r) { if (++n == 4) for (;;); return r }`)),
	} {
		all := []string{"1!", "2!", "3!", "4!", "5!"}
		expect(t, outcomesOf(t, newHost(t, Options{}).Function(p, nil), values(all...)), all...)
	}
}

func TestWorkerKilledFromOutsideFailsNoRecord(t *testing.T) {
	t.Parallel()
	var f *Function
	var once sync.Once
	p := script(`function transform(r) { console.log(r.value); return r }`)
	f = newHost(t, Options{}).Function(p, func(string) { once.Do(f.processes()[0].kill) })
	all := numbered(300, 1000)
	expect(t, outcomesOf(t, f, values(all...)), all...)
	f.processes()[0].kill()
	expect(t, outcomesOf(t, f, values("a")), "a")
}

func TestVisitCanStopARunAndTheWorkerIsKept(t *testing.T) {
	t.Parallel()
	f, visits := newHost(t, Options{}).Function(module{}.program(), nil), 0
	err := f.Run(t.Context(), values(numbered(1000, 1000)...), func(i int, _ []Record, _ *Failure) bool { visits++; return i < 2 })
	before := f.processes()
	if expect(t, outcomesOf(t, f, values("a")), "a"); err != nil || visits != 3 || f.processes()[0] != before[0] {
		t.Errorf("%d visits, error %v", visits, err)
	}
}

func TestRunEndsWithItsContextItsFunctionOrItsHost(t *testing.T) {
	t.Parallel()
	for how, want := range []error{context.Canceled, ErrClosed, ErrClosed} {
		host, spins, done := newHost(t, Options{}), make(chan struct{}), make(chan error)
		f := host.Function(script(`function transform() { console.log("spinning"); for (;;); }`), func(string) { close(spins) })
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			done <- f.Run(ctx, values("a"), func(int, []Record, *Failure) bool { t.Error("a record was blamed"); return true })
		}()
		<-spins
		worker := f.processes()[0]
		[]func(){cancel, f.Close, host.Close}[how]()
		if err := <-done; !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		<-worker.ended
		cancel()
	}
}

func TestFunctionsShareFewWorkers(t *testing.T) {
	t.Parallel()
	host := newHost(t, Options{Parallel: 2, Workers: 2})
	var callers sync.WaitGroup
	for _, name := range []string{"a", "b", "c"} {
		f := host.Function(script(`function transform(r) { return {value: "`+name+`" + r.value} }`), nil)
		for caller := range 3 {
			callers.Go(func() {
				for range 5 {
					expect(t, outcomesOf(t, f, values(strconv.Itoa(caller), "x")), name+strconv.Itoa(caller), name+"x")
					host.mu.Lock()
					if host.places > 2 {
						t.Errorf("there are %d workers", host.places)
					}
					host.mu.Unlock()
				}
			})
		}
	}
	callers.Wait()
}

func TestVisitCanRunAnotherFunctionOnAFullHost(t *testing.T) {
	t.Parallel()
	host := newHost(t, Options{Workers: 1})
	outer, inner := host.Function(module{}.program(), nil), host.Function(module{}.program(), nil)
	if err := outer.Run(t.Context(), values("a"), func(_ int, out []Record, _ *Failure) bool {
		expect(t, append(outcomesOf(t, inner, values("b")), string(out[0].Value)), "b", "a")
		return true
	}); err != nil {
		t.Error(err)
	}
}

func TestIdleWorkersEndButOne(t *testing.T) {
	t.Parallel()
	host := newHost(t, Options{Parallel: 3})
	f := host.Function(module{}.program(), nil)
	for range 3 {
		if _, err := f.acquire(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	for _, p := range f.processes() {
		f.release(p)
	}
	for _, c := range []struct {
		before time.Duration
		want   int
	}{{-time.Hour, 3}, {time.Hour, 1}} {
		if host.endIdle(time.Now().Add(c.before)); len(f.processes()) != c.want {
			t.Errorf("%d workers are left, want %d", len(f.processes()), c.want)
		}
	}
}

func TestCheckNamesWhatIsWrong(t *testing.T) {
	for want, change := range map[string]func(*Program){
		"language":     func(p *Program) { p.Language = "lua" },
		"empty":        func(p *Program) { p.Code = nil },
		"16 MiB":       func(p *Program) { p.Code = make([]byte, MaxCode+1) },
		"time limit":   func(p *Program) { p.Limits.Time = 0 },
		"memory limit": func(p *Program) { p.Limits.Memory = MaxLimits.Memory + 1 },
		"output limit": func(p *Program) { p.Limits.Output = -1 },
		"name":         func(p *Program) { p.Env = map[string]string{"a=b": ""} },
		"NUL":          func(p *Program) { p.Env = map[string]string{"a": "\x00"} },
		"64 KiB":       func(p *Program) { p.Env = map[string]string{"a": strings.Repeat("b", maxEnvBytes)} },
	} {
		p := script(evaluator)
		if change(&p); p.Check() == nil || !strings.Contains(p.Check().Error(), want) {
			t.Errorf("got %v, want %q", p.Check(), want)
		}
	}
}

// The OOM killer takes workers first, whatever has filled the machine.
func TestWorkersThatTheSystemKillsAreNoVerdictOnARecord(t *testing.T) {
	t.Parallel()
	var f *Function
	f = newHost(t, Options{}).Function(script(`function transform() { console.log(1); for (;;); }`), func(string) { f.processes()[0].kill() })
	err := f.Run(t.Context(), values("a"), func(_ int, _ []Record, failure *Failure) bool { t.Errorf("the record has %v", failure); return true })
	if !errors.Is(err, errKilled) {
		t.Errorf("got %v", err)
	}
}

func TestWorkerThatTheSystemKillsAsItStartsIsNoVerdictOnAProgram(t *testing.T) {
	t.Parallel()
	var p *process
	p, err := startProcess(func([]byte) { p.kill() })
	if err != nil {
		t.Fatal(err)
	}
	var waiting sync.WaitGroup
	defer waiting.Wait()
	waiting.Go(p.wait)
	if err := newHost(t, Options{}).Function(script(`console.log(1); for (;;);`), nil).load(p); !errors.Is(err, errKilled) {
		t.Errorf("got %v", err)
	}
}
