package sandbox

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/dop251/goja"
	"github.com/dop251/goja/parser"
)

//go:embed script.js
var prelude string

const (
	scriptName   = "transform.js"
	maxCallDepth = 2000
)

type scriptEngine struct {
	*worker
	program *goja.Program

	vm        *goja.Runtime
	transform goja.Callable
	newBytes  goja.Constructor
	console   lineWriter
	decoder   decoder
	givenTime goja.Value
}

func (e *scriptEngine) compile(code []byte) error {
	// By default the parser reads the file that a sourceMappingURL comment names.
	tree, err := goja.Parse(scriptName, string(bytes.TrimPrefix(code, []byte("\uFEFF"))), parser.WithDisableSourceMaps)
	if err == nil {
		e.program, err = goja.CompileAST(tree, false)
	}
	if err != nil {
		return fmt.Errorf("the script is not valid: %w", err)
	}
	return nil
}

func (e *scriptEngine) start() error {
	e.vm, e.transform, e.newBytes, e.console = goja.New(), nil, nil, lineWriter{worker: e.worker}
	e.vm.SetParserOptions(parser.WithDisableSourceMaps) // for eval and Function
	e.vm.SetMaxCallStackSize(maxCallDepth)
	var found goja.Value
	failure := e.guard(func() (err error) {
		if err = e.furnish(); err == nil {
			_, err = e.vm.RunProgram(e.program)
		}
		if err == nil {
			found = e.vm.Get("transform")
		}
		return err
	})
	if failure != nil {
		return startFailed(failure)
	}
	var is bool
	if e.transform, is = goja.AssertFunction(found); !is {
		return errors.New("the script has no function transform(record)")
	}
	return nil
}

func (e *scriptEngine) furnish() error {
	pairs := [][2]string{}
	for _, name := range slices.Sorted(maps.Keys(e.Env)) {
		pairs = append(pairs, [2]string{name, e.Env[name]})
	}
	env, err := json.Marshal(pairs)
	if err != nil {
		return err
	}
	value, err := e.vm.RunScript("shadowlog", prelude)
	if err != nil {
		return err
	}
	furnish, _ := goja.AssertFunction(value)
	value, err = furnish(goja.Undefined(), e.vm.ToValue(e.decode), e.vm.ToValue(e.print), e.vm.ToValue(string(env)))
	e.newBytes, _ = goja.AssertConstructor(value)
	return err
}

func (e *scriptEngine) decode(call goja.FunctionCall) goja.Value {
	b, is := bytesIn(call.Argument(0))
	if !is {
		panic(e.vm.NewTypeError("this is not Bytes"))
	} else if call.Argument(1).ToBoolean() && !utf8.Valid(b) {
		panic(e.vm.NewTypeError("the bytes are not UTF-8"))
	}
	return e.vm.ToValue(string(b))
}

func (e *scriptEngine) print(call goja.FunctionCall) goja.Value {
	_, _ = e.console.Write([]byte(call.Argument(0).String()))
	e.console.flush()
	return goja.Undefined()
}

// guard runs what may call into the script, as even reading a property can.
func (e *scriptEngine) guard(run func() error) (failure *Failure) {
	defer func() {
		r := recover()
		if _, deep := r.(*goja.StackOverflowError); deep {
			failure = &Failure{Trapped, "stack overflow"}
		} else if r != nil {
			failure = &Failure{Trapped, fmt.Sprintf("the JavaScript engine has failed: %v", r)}
		}
	}()
	var err error
	if thrown := e.vm.Try(func() { err = run() }); thrown != nil {
		err = thrown
	}
	if err == nil {
		return nil
	} else if _, deep := err.(*goja.StackOverflowError); deep { //nolint:errorlint // unwrapping an exception runs the script
		return &Failure{Trapped, "stack overflow"}
	} else if thrown, is := err.(*goja.Exception); is { //nolint:errorlint // as above
		return &Failure{Rejected, e.describe(thrown)}
	} else if errors.Is(err, errTooMuch) {
		return e.Limits.exceeded(TooMuchOutput)
	}
	return &Failure{Rejected, err.Error()}
}

// describe gives what was thrown, and the line of the user's script.
func (e *scriptEngine) describe(thrown *goja.Exception) string {
	text := "it threw a value that cannot be shown"
	_ = e.vm.Try(func() { text = bounded(thrown.Value().String()) })
	for _, frame := range thrown.Stack() {
		if frame.SrcName() == scriptName {
			return fmt.Sprintf("%s (line %d)", text, frame.Position().Line)
		}
	}
	return text
}

func (e *scriptEngine) call(record []byte) *Failure {
	return e.guard(func() error {
		var in Record
		// A script can keep and change what it is given, so it gets a copy.
		e.decoder.headers = e.decoder.headers[:0]
		if _, err := e.decoder.next(bytes.Clone(record), &in, headerCost*int64(len(record))); err != nil {
			return err
		}
		returned, err := e.transform(goja.Undefined(), e.toScript(&in))
		if err != nil {
			return err
		}
		return e.emitAll(returned)
	})
}
