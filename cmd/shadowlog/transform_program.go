package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"shadowlog/internal/human"
	"shadowlog/internal/sandbox"
)

// programFlags are what a transform is given besides its code.
type programFlags struct {
	env    []string
	limits sandbox.Limits
}

// limitSize is a size that cannot be auto.
type limitSize int64

func (s *limitSize) Set(text string) error {
	n, err := human.Size(text)
	*s = limitSize(n)
	return err
}

func (s *limitSize) String() string { return bytesOf(int64(*s)) }

func (*limitSize) Type() string { return "size" }

func (p *programFlags) add(f *pflag.FlagSet) {
	p.limits = sandbox.DefaultLimits
	f.StringArrayVar(&p.env, "env", nil, "a `name=value` that the transform can read; it can be repeated")
	durationVar(f, &p.limits.Time, "time-limit", p.limits.Time, "the most time for one record")
	f.Var((*limitSize)(&p.limits.Memory), "memory-limit", "the most memory for one instance")
	f.Var((*limitSize)(&p.limits.Output), "output-limit", "the most output for one record")
}

// read checks all that can be checked without loading the program.
func (p *programFlags) read(path string) (sandbox.Program, error) {
	program := sandbox.Program{Limits: p.limits}
	for _, pair := range p.env {
		name, value, has := strings.Cut(pair, "=")
		if !has {
			return program, misuse(fmt.Sprintf("--env %.100q has no value: write name=value", pair))
		} else if program.Env == nil {
			program.Env = map[string]string{}
		}
		program.Env[name] = value
	}
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		program.Code, err = io.ReadAll(io.LimitReader(file, sandbox.MaxCode+1))
	}
	switch extension := strings.ToLower(filepath.Ext(path)); {
	case err != nil:
		return program, misuse(fmt.Sprintf("cannot read %s: %v", path, cmp.Or(errors.Unwrap(err), err)))
	case extension == ".wasm" || bytes.HasPrefix(program.Code, []byte("\x00asm")):
		program.Language = sandbox.Wasm
	case extension == ".js":
		program.Language = sandbox.JavaScript
	case extension == ".go":
		return program, misuse(fmt.Sprintf("%s is source code: give the module that this builds: %s", path, buildGoTransform))
	default:
		return program, misuse(path + " is neither a .wasm module nor a .js script")
	}
	if err := program.Check(); err != nil {
		return program, misuse(fmt.Sprintf("%s: %v", path, err))
	}
	return program, nil
}
