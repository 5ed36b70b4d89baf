package registry

import (
	"context"
	"encoding/json"
	"io"
	"slices"
	"strings"

	"shadowlog/internal/schema"
)

// maxListed is the most schemas in one reply, as at Confluent.
const maxListed = 1000

// shown is a schema in a reply, perhaps as a subject's version.
type shown struct {
	Subject string `json:"subject,omitempty"`
	Version int32  `json:"version,omitempty"`
	ID      int32  `json:"id,omitempty"`
	// Type is left out for Avro, since the oldest clients know no such field.
	Type schema.Type `json:"schemaType,omitempty"`
	extras
	Text    string `json:"schema"`
	Deleted bool   `json:"deleted,omitempty"`
	MaxID   int32  `json:"maxId,omitempty"`
}

func (s *snapshot) show(v version) (shown, error) {
	item, err := s.schema(v.ID)
	if err != nil {
		return shown{}, err
	}
	out := shown{Subject: v.Subject, Version: v.Version, ID: v.ID, Text: item.Text, Deleted: v.Deleted}
	if kind := schema.Type(item.Type); kind != schema.Avro {
		out.Type = kind
	}
	out.extras, err = extrasOf(item)
	return out, err
}

// show gives a version in the format that the request asks for. Only Protobuf has a second one.
func (r *Registry) show(ctx context.Context, s *snapshot, v version, serialized bool) (shown, error) {
	out, err := s.show(v)
	if err != nil || !serialized || out.Type != schema.Protobuf {
		return out, err
	}
	parsed, err := r.load(ctx, s, v.ID)
	if file, has := parsed.Schema.(interface{ Serialized() string }); has && err == nil {
		out.Text = file.Serialized()
	}
	return out, err
}

func (r *Registry) getSchema(q request) (shown, error) {
	return read(q.Context(), r, q.Caller, freshness(q.fetchMaxID), func(v view) (shown, error) {
		if _, err := v.readSchema(q.id); err != nil {
			return shown{}, err
		}
		out, err := r.show(q.Context(), v.snapshot, version{ID: q.id}, q.serialized)
		if out.ID = 0; q.fetchMaxID {
			out.MaxID = v.LastID
		}
		return out, err
	})
}

func (r *Registry) getSchemaText(q request) (bareText, error) {
	out, err := r.getSchema(q)
	return bareText(out.Text), err
}

func (r *Registry) usesOfSchema(q request) ([]version, error) {
	return read(q.Context(), r, q.Caller, newest, func(v view) ([]version, error) {
		if _, err := v.readSchema(q.id); err != nil {
			return nil, err
		}
		return where(v.uses()[q.id], func(item version) bool { return q.shows(item) && v.mayRead(item.Subject) }), nil
	})
}

func (r *Registry) listSubjectsOfSchema(q request) ([]string, error) {
	uses, err := r.usesOfSchema(q)
	return page(q, slices.Compact(each(uses, func(v version) string { return v.Subject }))), err
}

type subjectVersion struct {
	Subject string `json:"subject"`
	Version int32  `json:"version"`
}

func (r *Registry) listVersionsOfSchema(q request) ([]subjectVersion, error) {
	uses, err := r.usesOfSchema(q)
	return each(page(q, uses), func(v version) subjectVersion { return subjectVersion{v.Subject, v.Version} }), err
}

func each[T any](versions []version, pick func(version) T) []T {
	picked := make([]T, len(versions))
	for i, v := range versions {
		picked[i] = pick(v)
	}
	return picked
}

// histories calls visit with the versions of each subject that has the prefix and that the caller may read.
func (v view) histories(prefix string, visit func([]version)) {
	for rest := v.Versions; len(rest) > 0; {
		subject := rest[0].Subject
		history := v.history(subject)
		if rest = rest[len(history):]; strings.HasPrefix(subject, prefix) && v.mayRead(subject) {
			visit(history)
		}
	}
}

// listing is written an item at a time, since many versions can share one long text.
type listing struct {
	*snapshot
	items []version
}

func (l listing) write(w io.Writer) error {
	if _, err := io.WriteString(w, "["); err != nil {
		return err
	}
	for i, v := range l.items {
		out, err := l.show(v)
		if err == nil && i > 0 {
			_, err = io.WriteString(w, ",")
		}
		if err != nil {
			return err
		} else if err := json.NewEncoder(w).Encode(out); err != nil {
			return err
		}
	}
	_, err := io.WriteString(w, "]\n")
	return err
}

func (r *Registry) listSchemas(q request) (listing, error) {
	if q.serialized {
		return listing{}, fail(codeUnsupported, "the parameter format is not supported in a list")
	} else if q.limit < 0 || q.limit > maxListed {
		q.limit = maxListed
	}
	return read(q.Context(), r, q.Caller, newest, func(v view) (listing, error) {
		var items []version
		v.histories(q.prefix, func(history []version) {
			if history = where(history, q.shows); q.latestOnly {
				history = last(history)
			}
			items = append(items, history...)
		})
		return listing{v.snapshot, page(q, items)}, nil
	})
}

func (*Registry) listTypes(request) ([]schema.Type, error) { return types, nil }

func (*Registry) listContexts(q request) ([]string, error) { return page(q, []string{"."}), nil }
