package registry

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"shadowlog/internal/schema"
)

var types = []schema.Type{schema.JSON, schema.Protobuf, schema.Avro}

// offer is a schema as a client sends it.
type offer struct {
	Type schema.Type `json:"schemaType"`
	Text string      `json:"schema"`
	extras
	// ID and Version are not positive unless the client chooses them.
	ID      int32 `json:"id"`
	Version int32 `json:"version"`

	normalize bool
}

// offerFields end with those of a reply, so that what one registry gives can be posted to another.
var offerFields = []string{"schemaType", "schema", "references", "metadata", "ruleSet", "id", "version", "subject", "guid", "ts"}

func (q request) offer() (offer, error) {
	o, err := body[offer](q, offerFields...)
	if o.normalize = q.normalize; err == nil {
		err = o.check()
	}
	return o, err
}

// check refuses what no registry would take, and puts the rest in one form.
func (o *offer) check() (err error) {
	switch o.Type = cmp.Or(o.Type, schema.Avro); {
	case !slices.Contains(types, o.Type):
		return fail(codeBadSchema, "schemaType is AVRO, PROTOBUF or JSON, not %.40q", o.Type)
	case o.Text == "":
		return fail(codeBadSchema, "the schema is empty")
	case len(o.Text) > schema.MaxText:
		return errLongText
	case len(o.References) > maxReferences:
		return errManyReferences
	case len(o.Metadata)+len(o.RuleSet) > maxExtras:
		return fail(codeSchemaTooLarge, "metadata and ruleSet have at most %d bytes together", maxExtras)
	}
	for i, ref := range o.References {
		switch {
		case !isName(ref.Name):
			return fail(codeBadSchema, "a reference's name is 1 to %d bytes with no control character, not %.100q", maxName, ref.Name)
		case slices.ContainsFunc(o.References[:i], func(other reference) bool { return other.Name == ref.Name }):
			return fail(codeBadSchema, "two references have the name %q", ref.Name)
		case ref.Version < 1 && ref.Version != latest:
			return fail(codeBadSchema, "reference %q needs a version from 1, or -1 for the latest", ref.Name)
		}
		if o.References[i].Subject, err = subjectName(ref.Subject); err != nil {
			return err
		}
	}
	if o.Metadata, err = canonical("metadata", o.Metadata); err == nil {
		o.RuleSet, err = canonical("ruleSet", o.RuleSet)
	}
	return err
}

var errLongText = fail(codeSchemaTooLarge, "a schema has at most %d bytes", schema.MaxText)

// canonical sorts an object's keys, so that equal objects have equal texts.
func canonical(name string, raw json.RawMessage) (json.RawMessage, error) {
	if raw == nil || string(raw) == "null" {
		return nil, nil
	}
	var object map[string]any
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	if err := decoder.Decode(&object); err != nil {
		return nil, fail(codeBadSchema, "%s must be a JSON object", name)
	}
	return json.Marshal(object)
}

// candidate is an offer that parses. Its Text is what would be stored, and its references have numbers.
type candidate struct {
	offer
	parsed schema.Schema
	// plain is the text that was not normalized.
	plain string
}

// withCandidate calls use with the offer parsed. Few calls run at once, since each holds its schema whatever the cache drops.
func (r *Registry) withCandidate(ctx context.Context, v view, subject string, o offer, use func(candidate) error) (err error) {
	busy := r.candidates.run(ctx, func() {
		var c candidate
		if c, err = r.prepare(ctx, v, subject, o); err == nil {
			err = use(c)
		}
	})
	return cmp.Or(busy, err)
}

// prepare needs the right to read each reference, which the new schema would otherwise give away.
func (r *Registry) prepare(ctx context.Context, v view, subject string, o offer) (candidate, error) {
	o.References = slices.Clone(o.References)
	for i, ref := range o.References {
		target, err := v.readVersion(ref.Subject, ref.Version, ref.Version != latest)
		if err != nil && asReply(err).Code == codeDenied {
			return candidate{}, err
		} else if err != nil {
			return candidate{}, noReference(ref)
		}
		o.References[i].Version = target.Version
	}
	src, err := v.source(o.Type, o.Text, o.References)
	if err != nil {
		return candidate{}, err
	}
	parsed, err := r.offered.parse(ctx, src)
	if err != nil {
		return candidate{}, err
	}
	settings, err := v.config(subject)
	c := candidate{o, parsed, parsed.Text()}
	if c.Text, c.normalize = c.plain, o.normalize || settings.normalizes(); c.normalize && err == nil {
		c.References = byName(c.References)
		err = r.offered.work(ctx, func() { c.Text = parsed.Normalized() })
	}
	return c, err
}

func byName(references []reference) []reference {
	return slices.SortedFunc(slices.Values(references), func(a, b reference) int { return strings.Compare(a.Name, b.Name) })
}

// among returns the last of these versions that is the candidate. Serializers send no metadata and no rules, so what
// the candidate leaves out matches anything.
func (c candidate) among(s *snapshot, versions []version) (version, bool) {
	for _, v := range slices.Backward(versions) {
		item, err := s.schema(v.ID)
		if err != nil || item.Type != string(c.Type) || item.Text != c.Text && item.Text != c.plain {
			continue
		}
		e, err := extrasOf(item)
		if err == nil && slices.Equal(byName(e.References), byName(c.References)) && agrees(c.Metadata, e.Metadata) && agrees(c.RuleSet, e.RuleSet) {
			return v, true
		}
	}
	return version{}, false
}

func agrees(offered, stored json.RawMessage) bool {
	return offered == nil || bytes.Equal(offered, stored)
}
