package registry

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

const maxReasons = 20

// level says which versions a new one must be able to share data with.
type level string

const defaultLevel level = "BACKWARD"

var levels = []level{"NONE", "BACKWARD", "BACKWARD_TRANSITIVE", "FORWARD", "FORWARD_TRANSITIVE", "FULL", "FULL_TRANSITIVE"}

func (l level) backward() bool   { return l != "NONE" && !strings.HasPrefix(string(l), "FORWARD") }
func (l level) forward() bool    { return l != "NONE" && !strings.HasPrefix(string(l), "BACKWARD") }
func (l level) transitive() bool { return strings.HasSuffix(string(l), "_TRANSITIVE") }

// conflicts says why a candidate cannot follow these versions, at the subject's level. It stops at the newest that has a conflict.
func (r *Registry) conflicts(ctx context.Context, s *snapshot, subject string, c candidate, versions []version) (reasons []string, _ error) {
	settings, err := s.config(subject)
	l := settings.Level
	if err != nil || !l.backward() && !l.forward() {
		return nil, err
	} else if !l.transitive() {
		versions = last(versions)
	}
	for _, v := range slices.Backward(versions) {
		old, err := r.load(ctx, s, v.ID)
		if err != nil {
			return nil, err
		} else if old.kind != c.Type {
			return []string{fmt.Sprintf("%s: version %d is of type %s, not %s", l, v.Version, old.kind, c.Type)}, nil
		}
		note := func(format string, found []string) {
			for _, reason := range found[:min(len(found), maxReasons)] {
				reasons = append(reasons, fmt.Sprintf("%s: %s: %.1000s", l, fmt.Sprintf(format, v.Version), reason))
			}
		}
		err = r.offered.work(ctx, func() {
			if l.backward() {
				note("the new schema cannot read the data of version %d", c.parsed.CanRead(old.Schema))
			}
			if l.forward() {
				note("version %d cannot read the data of the new schema", old.CanRead(c.parsed))
			}
		})
		if err != nil || len(reasons) > 0 {
			return reasons, err
		}
	}
	return nil, nil
}

type verdict struct {
	Compatible bool     `json:"is_compatible"`
	Messages   []string `json:"messages,omitzero"`
}

// testCompatibility compares with one version, or else with those that a registration would.
func (r *Registry) testCompatibility(q request) (verdict, error) {
	if err := r.view(q.Caller).needRead(q.subject); err != nil {
		return verdict{}, err
	}
	o, err := q.offer()
	if err != nil {
		return verdict{}, err
	}
	ctx, cancel := context.WithTimeout(q.Context(), changePatience)
	defer cancel()
	return readSubject(r, q, func(v view) (verdict, error) {
		against := where(v.history(q.subject), isLive)
		// A subject with no latest version takes any schema, which lets a build test one before its first registration.
		if q.version > 0 || q.version == latest && len(against) > 0 {
			one, err := v.version(q.subject, q.version, false)
			if against = []version{one}; err != nil {
				return verdict{}, err
			}
		}
		var reasons []string
		err := r.withCandidate(ctx, v, q.subject, o, func(c candidate) (err error) {
			reasons, err = r.conflicts(ctx, v.snapshot, q.subject, c, against)
			return err
		})
		answer := verdict{Compatible: len(reasons) == 0}
		if q.verbose {
			answer.Messages = append([]string{}, reasons...)
		}
		return answer, err
	})
}
