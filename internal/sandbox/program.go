// Package sandbox runs users' transforms, WebAssembly or JavaScript, in worker processes.
//
// User code never runs in the caller's process: goja can neither bound memory nor interrupt a native call, and a
// WebAssembly function that spins stalls Go's collector. A worker is this executable started again, which the init in
// worker.go turns aside. It serves one Function, and one request at a time. The parent keeps the time limit by killing it.
//
// Invariants:
//   - Nothing that a worker sends is trusted: every length is checked against the limits.
//   - Run reports each input once, in order. The function itself may see an input more than once.
//   - A record is blamed for time, memory or a worker's death only after it has failed alone on a new instance.
//   - No worker is held while a caller's visit runs, so visit may block, or run another Function.
//
// A Host owns every goroutine: one that ends idle workers, and one for each worker, which starts it and waits for its end.
package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// Language is what a program is written in.
type Language string

// The languages.
const (
	Wasm       Language = "wasm"
	JavaScript Language = "javascript"
)

// Limits bound a program. Time and Output are for one input record, and Memory is for one instance.
type Limits struct {
	Time           time.Duration
	Memory, Output int64
}

// The limits that a program has unless it asks for others, and the least and the most that it may ask for.
var (
	DefaultLimits = Limits{Time: time.Second, Memory: 64 << 20, Output: 4 << 20}
	MinLimits     = Limits{Time: 10 * time.Millisecond, Memory: 1 << 20, Output: 1 << 10}
	MaxLimits     = Limits{Time: 10 * time.Second, Memory: 1 << 30, Output: 64 << 20}
)

const (
	// MaxCode is the size of the largest module or script.
	MaxCode = 16 << 20

	maxEnvBytes = 64 << 10
	maxEnvCount = 256
	maxText     = 1024 // of a failure, a refusal or a line of the log
)

// Program is a transform's code, and all that it is given.
type Program struct {
	Language Language
	Code     []byte
	Env      map[string]string
	Limits   Limits
}

// Check finds what is wrong with a program without running or compiling it.
func (p Program) Check() error {
	switch {
	case p.Language != Wasm && p.Language != JavaScript:
		return fmt.Errorf("the language %.40q is neither %s nor %s", p.Language, Wasm, JavaScript)
	case len(p.Code) == 0:
		return errors.New("the code is empty")
	case len(p.Code) > MaxCode:
		return fmt.Errorf("the code is larger than %s", sizeOf(MaxCode))
	case p.Language == Wasm && !bytes.HasPrefix(p.Code, []byte("\x00asm")):
		return errors.New("the code is not a WebAssembly module")
	case p.Language == JavaScript && !utf8.Valid(p.Code):
		return errors.New("the script is not UTF-8")
	case p.Limits.Time < MinLimits.Time || p.Limits.Time > MaxLimits.Time:
		return fmt.Errorf("the time limit must be from %s to %s", MinLimits.Time, MaxLimits.Time)
	case p.Limits.Memory < MinLimits.Memory || p.Limits.Memory > MaxLimits.Memory:
		return fmt.Errorf("the memory limit must be from %s to %s", sizeOf(MinLimits.Memory), sizeOf(MaxLimits.Memory))
	case p.Limits.Output < MinLimits.Output || p.Limits.Output > MaxLimits.Output:
		return fmt.Errorf("the output limit must be from %s to %s", sizeOf(MinLimits.Output), sizeOf(MaxLimits.Output))
	}
	return checkEnv(p.Env)
}

func checkEnv(env map[string]string) error {
	total := 0
	for name, value := range env {
		switch total += len(name) + len(value); {
		case len(env) > maxEnvCount || total > maxEnvBytes:
			return fmt.Errorf("the environment can have %d variables, of %s in all", maxEnvCount, sizeOf(maxEnvBytes))
		case name == "" || strings.ContainsAny(name, "=\x00") || !utf8.ValidString(name):
			return fmt.Errorf("%.100q cannot be the name of a variable", name)
		case strings.Contains(value, "\x00") || !utf8.ValidString(value):
			return fmt.Errorf("the variable %.100q must be UTF-8 with no NUL", name)
		}
	}
	return nil
}

// FailureKind says how a record has failed.
type FailureKind string

// The kinds of failure.
const (
	Rejected      FailureKind = "rejected" // the function returned an error, or threw
	Trapped       FailureKind = "trapped"
	TimedOut      FailureKind = "timed-out"
	OutOfMemory   FailureKind = "out-of-memory"
	TooMuchOutput FailureKind = "too-much-output"
)

// Failure is why one record has no result. Text is short and valid UTF-8, and may hold the record's data.
type Failure struct {
	Kind FailureKind
	Text string
}

func (f *Failure) Error() string { return string(f.Kind) + ": " + f.Text }

func (l Limits) exceeded(kind FailureKind) *Failure {
	switch kind {
	case TimedOut:
		return &Failure{kind, fmt.Sprintf("it ran past the time limit of %s", l.Time)}
	case OutOfMemory:
		return &Failure{kind, "it went past the memory limit of " + sizeOf(l.Memory)}
	}
	return &Failure{kind, "it went past the output limit of " + sizeOf(l.Output)}
}

// Refusal is why a program cannot be loaded.
type Refusal struct{ Reason string }

func (r *Refusal) Error() string { return r.Reason }

// ErrClosed comes from a Function that is closed, or whose Host is.
var ErrClosed = errors.New("the transform's sandbox is closed")

func sizeOf(n int64) string { return humanize.IBytes(uint64(n)) }

// bounded makes a guest's text short and valid.
func bounded[T string | []byte](raw T) string {
	text := strings.ToValidUTF8(string(raw[:min(len(raw), maxText+1)]), "\uFFFD")
	if len(raw) > maxText || len(text) > maxText {
		return strings.ToValidUTF8(text[:min(len(text), maxText-3)], "") + "..."
	}
	return text
}
