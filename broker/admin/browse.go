package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"shadowlog/broker/access"
	"shadowlog/internal/browse"
)

const (
	usualPage = 100
	maxPage   = 1000
	// browseTimeout leaves time to write the reply.
	browseTimeout = requestTimeout * 2 / 3
)

// visit is a call to a node that serves clients. Its client acts as the caller.
type visit struct {
	call
	*Services
	client browse.Client
}

// routeView serves a pattern whose reply is one JSON value.
func routeView[T Reply](s *Server, pattern string, right access.Operation, view func(context.Context, visit) (T, error)) {
	s.route(pattern, right, func(c call) {
		ctx, cancel := context.WithTimeout(c.Context(), browseTimeout)
		defer cancel()
		services := s.services.Load()
		if services == nil {
			reply(c.w, http.StatusServiceUnavailable, Failure{errStarting.Error()})
		} else if body, err := view(ctx, visit{call: c, Services: services}); err != nil {
			reply(c.w, statusOf(err), Failure{err.Error()})
		} else {
			reply(c.w, http.StatusOK, body)
		}
	})
}

// withClient gives a view its client. Such views take turns, since one may hold a large batch or list.
func withClient[T Reply](s *Server, view func(context.Context, visit) (T, error)) func(context.Context, visit) (T, error) {
	return func(ctx context.Context, v visit) (none T, err error) {
		select {
		case s.browsing <- struct{}{}:
			defer func() { <-s.browsing }()
		case <-ctx.Done():
			return none, errors.New("the node is busy with other requests of this kind: try again")
		}
		if v.client, err = v.Tunnel.Client(v.caller); err != nil {
			return none, err
		}
		defer v.client.Close()
		return view(ctx, v)
	}
}

func statusOf(err error) int {
	switch refused, known := errors.AsType[refusal](err); {
	case known:
		return refused.status
	case browse.IsDenied(err):
		return http.StatusForbidden
	case browse.IsMissing(err):
		return http.StatusNotFound
	case errors.Is(err, browse.ErrThrottled):
		return http.StatusTooManyRequests
	case errors.Is(err, kerr.OffsetOutOfRange):
		return http.StatusBadRequest
	}
	return http.StatusServiceUnavailable
}

// number reads a query parameter from 0 to most.
func (v visit) number(name string, usual, most int) (int, error) {
	text := v.URL.Query().Get(name)
	if text == "" {
		return usual, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 || n > most {
		return 0, Invalid(fmt.Errorf("%s is %.40q: write a whole number from 0 to %d", name, text, most))
	}
	return n, nil
}

// page returns the part of a list that the parameters skip and limit ask for.
func page[T string | browse.Partition | browse.Group | browse.Commit](v visit, all []T) ([]T, error) {
	skip, badSkip := v.number("skip", 0, 1<<30)
	limit, badLimit := v.number("limit", usualPage, maxPage)
	all = all[min(skip, len(all)):]
	return append([]T{}, all[:min(limit, len(all))]...), errors.Join(badSkip, badLimit)
}

// matcher returns a test of whether a name holds the parameter search, in any case.
func (v visit) matcher() func(string) bool {
	search := strings.ToLower(strings.TrimSpace(v.URL.Query().Get("search")))
	return func(name string) bool { return search == "" || strings.Contains(strings.ToLower(name), search) }
}
