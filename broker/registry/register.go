package registry

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"shadowlog/broker/access"
	"shadowlog/broker/route"
	"shadowlog/internal/schema"
	"shadowlog/shadowindex"
)

type registered struct {
	ID int32 `json:"id"`
}

func (r *Registry) postVersion(q request) (registered, error) {
	id, err := r.register(q.Call, q.subject, q.offer)
	return registered{id}, err
}

// register takes the offer only from a caller who has the right.
func (r *Registry) register(c route.Call, subject string, take func() (offer, error)) (int32, error) {
	v := r.view(c.Caller)
	if v.followed {
		return r.registerAtReplica(c, subject, take)
	} else if err := v.need(access.Write, subject); err != nil {
		return 0, err
	}
	o, err := take()
	if err == nil && o.ID > 0 {
		err = v.needCluster()
	}
	if err != nil {
		return 0, err
	}
	var id int32
	var detail string
	err = r.change(c, subject, &detail, func(ctx context.Context, v view) (next *shadowindex.Registry, _ error) {
		detail = ""
		var added version
		err := r.withCandidate(ctx, v, subject, o, func(c candidate) (err error) {
			added, next, err = r.planVersion(ctx, v, subject, c)
			return err
		})
		if id = added.ID; err == nil {
			detail = fmt.Sprintf("version %d, ID %d", added.Version, added.ID)
		}
		return next, err
	})
	return id, err
}

// registerAtReplica is a lookup, which is all that a serializer needs of a schema that the origin has.
func (r *Registry) registerAtReplica(c route.Call, subject string, take func() (offer, error)) (int32, error) {
	o, found, err := r.find(request{Call: c, subject: subject}, take)
	if err == nil && o.isAt(version{Version: found.Version, ID: found.ID}) {
		return found.ID, nil
	} else if err == nil || asReply(err).Code == codeNoSubject || asReply(err).Code == codeNoSchema {
		err = c.Did(subject, "", errReplica)
	}
	return 0, err
}

// isAt reports whether a version has the ID and the number that the client chose, if it chose any.
func (o offer) isAt(v version) bool {
	return (o.ID <= 0 || o.ID == v.ID) && (o.Version <= 0 || o.Version == v.Version)
}

func (r *Registry) planVersion(ctx context.Context, v view, subject string, c candidate) (_ version, _ *shadowindex.Registry, err error) {
	live := where(v.history(subject), isLive)
	if existing, found := c.among(v.snapshot, where(live, c.isAt)); found {
		return existing, nil, nil
	}
	added := version{Subject: subject}
	if added.Version, err = v.nextVersion(subject, c.offer); err != nil {
		return added, nil, err
	} else if err := r.checkStorable(ctx, v.snapshot, c); err != nil {
		return added, nil, err
	}
	// An import repeats a history that another registry has judged.
	if c.ID <= 0 {
		if reasons, err := r.conflicts(ctx, v.snapshot, subject, c, live); err != nil {
			return added, nil, err
		} else if len(reasons) > 0 {
			return added, nil, fail(codeIncompatible, "Schema being registered is incompatible with an earlier schema for subject %q: %s", subject, strings.Join(reasons, "; "))
		} else if err := c.inherit(v.snapshot, live); err != nil {
			return added, nil, err
		}
	}
	next := v.Registry
	if added.ID, err = addSchema(&next, c); err != nil {
		return added, nil, err
	}
	next.Versions = with(next.Versions, added)
	return added, &next, nil
}

// nextVersion returns the number of a new version, if the subject's mode allows one.
func (s *snapshot) nextVersion(subject string, o offer) (int32, error) {
	switch mode := s.mode(subject); {
	case mode == importing && o.ID <= 0:
		return 0, fail(codeNotPermitted, "subject %q is in IMPORT mode, so a schema needs an id", subject)
	case mode == readWrite && o.ID > 0:
		return 0, fail(codeNotPermitted, "subject %q is not in IMPORT mode, so a schema cannot have an id", subject)
	}
	if err := s.checkWritable(subject); err != nil {
		return 0, err
	}
	var highest int32
	for _, v := range s.history(subject) {
		if highest = v.Version; v.Version == o.Version {
			return 0, fail(codeNotPermitted, "subject %q already has a version %d", subject, v.Version)
		}
	}
	switch {
	case o.ID > 0 && o.Version > 0:
		return o.Version, nil
	case highest == math.MaxInt32:
		return 0, fail(codeNotPermitted, "subject %q has used the highest version number", subject)
	case o.Version > 0 && o.Version != highest+1:
		return 0, fail(codeBadSchema, "the next version of subject %q is %d, not %d", subject, highest+1, o.Version)
	}
	return highest + 1, nil
}

// checkStorable parses the text as it would be stored, since that is the one that every node will need.
func (r *Registry) checkStorable(ctx context.Context, s *snapshot, c candidate) error {
	if len(c.Text) > schema.MaxText {
		return errLongText
	}
	for _, ref := range c.References {
		if _, err := s.version(ref.Subject, ref.Version, false); err != nil {
			return fail(codeBadSchema, "reference %q is to version %d of subject %q, which has been deleted", ref.Name, ref.Version, ref.Subject)
		}
	}
	src, err := s.source(c.Type, c.Text, c.References)
	if err == nil {
		_, err = r.offered.parse(ctx, src)
	}
	return err
}

// inherit keeps the latest version's metadata and rules, unless the candidate has its own. Otherwise a serializer that
// registers a new field would drop a rule to encrypt an old one.
func (c *candidate) inherit(s *snapshot, live []version) error {
	if len(live) == 0 {
		return nil
	}
	item, err := s.schema(live[len(live)-1].ID)
	if err != nil {
		return err
	}
	e, err := extrasOf(item)
	if c.Metadata == nil {
		c.Metadata = e.Metadata
	}
	if c.RuleSet == nil {
		c.RuleSet = e.RuleSet
	}
	return err
}

// addSchema returns the candidate's ID, and adds it unless it is there.
func addSchema(g *shadowindex.Registry, c candidate) (int32, error) {
	more, err := stored(c.extras)
	if err != nil {
		return 0, err
	}
	item := shadowindex.Schema{ID: c.ID, Type: string(c.Type), Text: c.Text, Extras: more}
	if c.ID > 0 {
		if i, taken := slices.BinarySearchFunc(g.Schemas, item, shadowindex.Schema.Compare); taken && g.Schemas[i] != item {
			return 0, fail(codeNotPermitted, "ID %d is another schema's", c.ID)
		}
	} else {
		for _, other := range g.Schemas {
			if item.ID = other.ID; item == other {
				return item.ID, nil
			}
		}
		if g.LastID == math.MaxInt32 {
			return 0, fail(codeNotPermitted, "the highest schema ID has been used, so a new schema can only be imported")
		}
		item.ID = g.LastID + 1
	}
	g.Schemas, g.LastID = with(g.Schemas, item), max(g.LastID, item.ID)
	return item.ID, nil
}
