package registry

import (
	"context"
	"errors"
	"fmt"

	"shadowlog/broker/access"
	"shadowlog/broker/route"
)

// Confluent's error codes.
const (
	codeBadRequest        = 400
	codeDenied            = 40301
	codeNoSubject         = 40401
	codeNoVersion         = 40402
	codeNoSchema          = 40403
	codeSubjectDeleted    = 40404
	codeSubjectNotDeleted = 40405
	codeVersionDeleted    = 40406
	codeVersionNotDeleted = 40407
	codeNoConfig          = 40408
	codeNoMode            = 40409
	codeIncompatible      = 409
	codeBodyTooLarge      = 413
	codeContentType       = 415
	codeUnsupported       = 422
	codeBadSchema         = 42201
	codeBadVersion        = 42202
	codeBadLevel          = 42203
	codeBadMode           = 42204
	codeNotPermitted      = 42205
	codeReferenced        = 42206
	codeBadSubject        = 42208
	codeSchemaTooLarge    = 42209
	codeStore             = 50001
	codeTimeout           = 50002
	codeUnconfirmed       = 50003
)

func fail(code int, format string, args ...any) error {
	return &route.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// miss is an error that a later snapshot might not give.
type miss struct{ error }

func (m miss) Unwrap() error { return m.error }

func isMiss(err error) bool {
	_, is := errors.AsType[miss](err)
	return is
}

// Some clients match the start of these three messages.
func noSubject(subject string) error {
	return miss{fail(codeNoSubject, "Subject '%s' not found.", subject)}
}
func noVersion(number int32) error { return miss{fail(codeNoVersion, "Version %d not found.", number)} }
func noSchema(id int32) error      { return miss{fail(codeNoSchema, "Schema %d not found", id)} }

// denial is a right that the caller lacks.
type denial struct {
	op       access.Operation
	resource access.Resource
	message  string
}

func (d *denial) Error() string { return d.message }

func asReply(err error) *route.Error {
	if reply, is := errors.AsType[*route.Error](err); is {
		return reply
	} else if _, is := errors.AsType[*denial](err); is {
		return &route.Error{Code: codeDenied, Message: err.Error()}
	} else if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return &route.Error{Code: codeTimeout, Message: "the registry is busy: try again"}
	}
	return &route.Error{Code: codeStore, Message: err.Error()}
}

// refuse is asReply for a request's final error. It notes a denial in the audit log.
func refuse(c route.Call, err error) *route.Error {
	if d, denied := errors.AsType[*denial](err); denied {
		c.Audit.Denied(c.Caller, c.Pattern, d.op, d.resource)
	}
	return asReply(err)
}
