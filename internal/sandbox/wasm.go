package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
	"golang.org/x/sys/unix"
)

// The ABI, as docs/writing-transforms.md has it.
const (
	abiVersion      = 1
	abiModule       = "shadowlog"
	exportStart     = "shadowlog_start"
	exportTransform = "shadowlog_transform"
	exportInit      = "_initialize"

	wasmPage = 64 << 10
)

type wasmEngine struct {
	*worker
	runtime  wazero.Runtime
	compiled wazero.CompiledModule

	module         api.Module
	memory         *linearMemory
	transform      api.Function
	stdout, stderr lineWriter

	// Of the call that runs:
	stack   [1]uint64
	input   []byte
	slept   time.Duration
	failure *Failure
	decoder decoder
}

func (e *wasmEngine) compile(code []byte) error {
	// A full disk is no fault of the module.
	if e.CacheDir != "" && withCache(e.CacheDir, func(cache wazero.CompilationCache) error { return e.compileWith(cache, code) }) {
		return e.checkABI()
	}
	if err := e.compileWith(nil, code); err != nil {
		return fmt.Errorf("the module is not valid: %w", err)
	}
	return e.checkABI()
}

func (e *wasmEngine) compileWith(cache wazero.CompilationCache, code []byte) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%v", r)
		}
	}()
	ctx, i32 := context.Background(), api.ValueTypeI32
	e.runtime = wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfig().WithCompilationCache(cache).WithDebugInfoEnabled(false))
	if _, err := wasi_snapshot_preview1.Instantiate(ctx, e.runtime); err != nil {
		return err
	}
	host := e.runtime.NewHostModuleBuilder(abiModule)
	host.NewFunctionBuilder().WithGoModuleFunction(api.GoModuleFunc(e.read), []api.ValueType{i32}, nil).Export("read")
	host.NewFunctionBuilder().WithGoModuleFunction(api.GoModuleFunc(e.emit), []api.ValueType{i32, i32}, nil).Export("emit")
	host.NewFunctionBuilder().WithGoModuleFunction(api.GoModuleFunc(e.reject), []api.ValueType{i32, i32}, nil).Export("reject")
	if _, err := host.Instantiate(ctx); err != nil {
		return err
	}
	e.compiled, err = e.runtime.CompileModule(ctx, code)
	return err
}

func signature(f api.FunctionDefinition) string {
	names := func(types []api.ValueType) (all []string) {
		for _, t := range types {
			all = append(all, api.ValueTypeName(t))
		}
		return all
	}
	return "(" + strings.Join(names(f.ParamTypes()), ", ") + ") -> (" + strings.Join(names(f.ResultTypes()), ", ") + ")"
}

func (e *wasmEngine) checkABI() error {
	for _, f := range e.compiled.ImportedFunctions() {
		from, name, _ := f.Import()
		if host := e.runtime.Module(from); host == nil || host.ExportedFunctionDefinitions()[name] == nil {
			return fmt.Errorf("the module imports %.100q from %.100q, which is neither in version %d of the ABI nor in WASI preview 1",
				name, from, abiVersion)
		}
	}
	exports := e.compiled.ExportedFunctions()
	for _, want := range [][2]string{{exportStart, "() -> (i32)"}, {exportTransform, "(i32) -> ()"}} {
		if f := exports[want[0]]; f == nil {
			return fmt.Errorf("the module does not export the function %s: build it with the SDK, or to the ABI", want[0])
		} else if signature(f) != want[1] {
			return fmt.Errorf("the module's %s must be %s, and is %s", want[0], want[1], signature(f))
		}
	}
	switch memory := e.compiled.ExportedMemories()["memory"]; {
	case exports["_start"] != nil && exports[exportInit] == nil:
		return errors.New("the module is a command, and must be a library: in Go, build it with -buildmode=c-shared")
	case memory == nil:
		return errors.New(`the module does not export its memory as "memory"`)
	case int64(memory.Min())*wasmPage > e.Limits.Memory:
		return fmt.Errorf("the module starts with %s of memory, and the memory limit is %s", sizeOf(int64(memory.Min())*wasmPage), sizeOf(e.Limits.Memory))
	}
	return nil
}

// linearMemory is mapped whole and used as it grows, so it is never copied, and a refusal to grow is seen.
type linearMemory struct {
	mapped []byte
	denied bool
}

func (m *linearMemory) Allocate(_, _ uint64) experimental.LinearMemory { return m }

func (m *linearMemory) Reallocate(size uint64) []byte {
	if size > uint64(len(m.mapped)) {
		m.denied = true
		return nil
	}
	return m.mapped[:size:size]
}

// Free leaves the mapping to start: wazero also calls it from within a guest that exits.
func (*linearMemory) Free() {}

func (e *wasmEngine) start() error {
	ctx := context.Background()
	if e.module != nil {
		_ = e.module.Close(ctx)
		_ = unix.Munmap(e.memory.mapped)
	}
	mapped, err := unix.Mmap(-1, 0, int(e.Limits.Memory), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return fmt.Errorf("cannot map the module's memory: %w", err)
	}
	e.memory, e.input, e.failure, e.slept = &linearMemory{mapped: mapped}, nil, nil, 0
	e.stdout, e.stderr = lineWriter{worker: e.worker}, lineWriter{worker: e.worker}
	config := wazero.NewModuleConfig().WithName("").WithArgs("transform").WithStartFunctions().WithStdout(&e.stdout).WithStderr(&e.stderr).
		WithSysWalltime().WithSysNanotime().WithNanosleep(e.sleep).WithRandSource(rand.Reader)
	for _, name := range slices.Sorted(maps.Keys(e.Env)) {
		config = config.WithEnv(name, e.Env[name])
	}
	var version []uint64
	e.module, err = e.runtime.InstantiateModule(experimental.WithMemoryAllocator(ctx, e.memory), e.compiled, config)
	if err == nil && e.module.ExportedFunction(exportInit) != nil {
		_, err = e.module.ExportedFunction(exportInit).Call(ctx)
	}
	if err == nil {
		version, err = e.module.ExportedFunction(exportStart).Call(ctx)
	}
	if failure := e.outcome(err); failure != nil {
		return startFailed(failure)
	} else if v := api.DecodeI32(version[0]); v != abiVersion {
		return fmt.Errorf("the module is for version %d of the ABI, and this release has version %d", v, abiVersion)
	}
	e.transform = e.module.ExportedFunction(exportTransform)
	return nil
}

func (e *wasmEngine) call(record []byte) *Failure {
	e.input, e.failure, e.stack[0] = record, nil, uint64(len(record))
	e.memory.denied, e.stderr.cause, e.slept = false, "", 0
	return e.outcome(e.transform.CallWithStack(context.Background(), e.stack[:]))
}

func (e *wasmEngine) outcome(err error) *Failure {
	e.stdout.flush()
	e.stderr.flush()
	switch {
	case e.failure != nil && e.failure.Kind.spoils():
		return e.failure
	case e.memory.denied && (err != nil || e.failure != nil):
		return e.Limits.exceeded(OutOfMemory)
	case err == nil:
		return e.failure
	}
	line, _, _ := strings.Cut(err.Error(), "\n")
	return &Failure{Trapped, cmp.Or(e.stderr.cause, line)}
}

// abort unwinds the guest: wazero turns the panic into the call's error.
func (e *wasmEngine) abort(failure *Failure) {
	e.failure = failure
	panic(failure)
}

// sleep keeps the limit itself: to the parent, a worker that sleeps looks like one that is short of the processor.
func (e *wasmEngine) sleep(ns int64) {
	d := max(0, time.Duration(ns))
	if d > e.Limits.Time-e.slept {
		e.abort(e.Limits.exceeded(TimedOut))
	}
	e.slept += d
	time.Sleep(d)
}

func (e *wasmEngine) view(m api.Module, function string, at, size uint64) []byte {
	b, ok := m.Memory().Read(uint32(at), uint32(size))
	if !ok {
		e.abort(&Failure{Trapped, fmt.Sprintf("%s: %d bytes at %d are outside the module's memory", function, uint32(size), uint32(at))})
	}
	return b
}

func (e *wasmEngine) read(_ context.Context, m api.Module, stack []uint64) {
	copy(e.view(m, "read", stack[0], uint64(len(e.input))), e.input)
}

func (e *wasmEngine) emit(_ context.Context, m api.Module, stack []uint64) {
	if e.input == nil {
		e.abort(&Failure{Trapped, "emit: there is no input record"})
	}
	var r Record
	encoded := e.view(m, "emit", stack[0], stack[1])
	e.decoder.headers = e.decoder.headers[:0]
	switch rest, err := e.decoder.output(encoded, &r, &e.budget); {
	case errors.Is(err, errTooMuch):
		e.abort(e.Limits.exceeded(TooMuchOutput))
	case err != nil:
		e.abort(&Failure{Trapped, "emit: the record is malformed: " + err.Error()})
	case len(rest) > 0:
		e.abort(&Failure{Trapped, "emit: the record is malformed: bytes are left after its end"})
	}
	e.results = append(e.results, encoded...)
}

func (e *wasmEngine) reject(_ context.Context, m api.Module, stack []uint64) {
	if text := e.view(m, "reject", stack[0], stack[1]); e.failure == nil {
		e.failure = &Failure{Rejected, bounded(text)}
	}
}
