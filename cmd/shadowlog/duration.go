package main

import (
	"time"

	"github.com/spf13/pflag"

	"shadowlog/internal/human"
)

// duration is a flag that also takes days and weeks.
type duration time.Duration

func durationVar(f *pflag.FlagSet, value *time.Duration, name string, usual time.Duration, usage string) {
	*value = usual
	f.Var((*duration)(value), name, usage)
}

func (d *duration) Set(text string) error {
	value, err := human.Duration(text)
	if err == nil {
		*d = duration(value)
	}
	return err
}

func (d *duration) String() string {
	if *d == 0 {
		return "0"
	}
	return human.FormatDuration(time.Duration(*d))
}

func (*duration) Type() string { return "duration" }
