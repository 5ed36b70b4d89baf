package proxy

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"shadowlog/broker/route"
	"shadowlog/internal/browse"
)

// Confluent's error codes.
const (
	codeBadRequest     = 40002
	codeDenied         = 40301
	codeNoTopic        = 40401
	codeNoPartition    = 40402
	codeNoInstance     = 40403
	codeOtherFormat    = 40601
	codeInstanceExists = 40902
	codeIllegalState   = 40903
	codeNoKeySchema    = 42201
	codeNoValueSchema  = 42202
	codeConversion     = 42203
	codeBadConfig      = 42204
	codeBadSchema      = 42205
	codeKafka          = 50002
	codeRetriable      = 50003
	codeBusy           = 50301
)

var (
	errStopping   = &route.Error{Code: http.StatusServiceUnavailable, Message: "the node is stopping"}
	errBusy       = &route.Error{Code: codeBusy, Message: "the node is busy with other requests to the proxy: try again"}
	errNoInstance = &route.Error{
		Code: codeNoInstance, Message: "Consumer instance not found. It lives on the node that made it, for the user who made it, until it is idle for 5 minutes",
	}
)

func fail(code int, format string, args ...any) error {
	return &route.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error {
	return fail(http.StatusUnprocessableEntity, format, args...)
}

// explain gives an error its code.
func explain(err error) *route.Error {
	if known, ok := errors.AsType[*route.Error](err); ok {
		return known
	}
	_, refused := errors.AsType[*kerr.Error](err)
	e := &route.Error{Code: codeKafka, Message: plainly(err).Error()}
	switch {
	case browse.IsDenied(err):
		e.Code = codeDenied
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		e.Code = codeNoTopic
	case errors.Is(err, kerr.OffsetOutOfRange), errors.Is(err, kerr.OffsetMetadataTooLarge):
		e.Code = codeBadRequest
	case errors.Is(err, browse.ErrThrottled):
		e.Code = http.StatusTooManyRequests
	case errors.Is(err, context.DeadlineExceeded):
		e.Code, e.Message = codeRetriable, "the cluster did not answer in time: "+e.Message
	case !refused, browse.IsPassing(err), isRebalance(err):
		e.Code = codeRetriable
	}
	return e
}

// plainly replaces franz-go's guess at TLS or SASL, which the tunnel does not have.
func plainly(err error) error {
	if _, hungUp := errors.AsType[*kgo.ErrFirstReadEOF](err); hungUp {
		return errors.New("a node is down or out of reach")
	}
	return err
}

func isRebalance(err error) bool {
	return errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.IllegalGeneration) || errors.Is(err, kerr.UnknownMemberID) ||
		errors.Is(err, kerr.StaleMemberEpoch)
}

// mayPass reports whether a consumer should wait an error out.
func mayPass(err error) bool { return explain(err).Code == codeRetriable }
