package main

import (
	"errors"

	"shadowlog/internal/browse"
)

// exitCode tells a script why a command has failed.
type exitCode int

const (
	exitFailed exitCode = 1 + iota
	exitUsage
	exitUnreachable
	exitDenied
	exitMissing
	exitUnhealthy
)

type exitError struct {
	error
	code exitCode
}

func (e exitError) Unwrap() error { return e.error }

// exitWith leaves nil as it is, and so an error that has a code.
func exitWith(code exitCode, err error) error {
	if _, has := errors.AsType[exitError](err); has || err == nil {
		return err
	}
	return exitError{err, code}
}

func misuse(text string) error { return exitError{errors.New(text), exitUsage} }

func exitCodeOf(err error) exitCode {
	switch known, has := errors.AsType[exitError](err); {
	case has:
		return known.code
	case browse.IsDenied(err):
		return exitDenied
	case browse.IsMissing(err):
		return exitMissing
	}
	return exitFailed
}
