package registry

import (
	"context"
	"crypto/sha256"

	"shadowlog/internal/codec"
	"shadowlog/internal/schema"
)

// digest stands for a schema's type and text and all that it refers to. An ID would not do: after an import, or a
// restore of the origin, it can mean something else.
type digest [sha256.Size]byte

// source is what a parser takes.
type source struct {
	*schema.Source
	kind   schema.Type
	digest digest
	depth  int
}

// gatherer follows references, which lead only to the snapshot's own versions.
type gatherer struct {
	*snapshot
	kind  schema.Type
	done  map[int32]source
	bytes int
}

func (s *snapshot) source(kind schema.Type, text string, references []reference) (source, error) {
	g := gatherer{snapshot: s, kind: kind, done: map[int32]source{}}
	return g.gather(text, references, 0)
}

var errTooDeep = fail(codeBadSchema, "references nest more than %d deep", maxReferenceDepth)

func (g *gatherer) gather(text string, references []reference, level int) (source, error) {
	if g.bytes += len(text); g.bytes > maxSourceText {
		return source{}, fail(codeSchemaTooLarge, "a schema and all that it refers to have at most %d bytes", maxSourceText)
	} else if level > maxReferenceDepth {
		return source{}, errTooDeep
	}
	s := source{Source: &schema.Source{Text: text}, kind: g.kind}
	var w codec.Writer
	w.Text(string(g.kind))
	w.Text(text)
	for _, ref := range references {
		inner, err := g.follow(ref, level+1)
		if err != nil {
			return source{}, err
		}
		s.References, s.depth = append(s.References, schema.Reference{Name: ref.Name, Source: inner.Source}), max(s.depth, inner.depth+1)
		w.Text(ref.Name)
		w.B = append(w.B, inner.digest[:]...)
	}
	if s.depth > maxReferenceDepth {
		return source{}, errTooDeep
	}
	s.digest = sha256.Sum256(w.B)
	return s, nil
}

func noReference(ref reference) error {
	return miss{fail(codeBadSchema, "reference %q is to version %d of subject %q, which does not exist", ref.Name, ref.Version, ref.Subject)}
}

func (g *gatherer) follow(ref reference, level int) (source, error) {
	target, err := g.version(ref.Subject, ref.Version, true)
	if err != nil {
		return source{}, noReference(ref)
	} else if s, done := g.done[target.ID]; done {
		return s, nil
	}
	item, err := g.schema(target.ID)
	if err != nil {
		return source{}, err
	} else if schema.Type(item.Type) != g.kind {
		return source{}, fail(codeBadSchema, "reference %q is to a schema of type %s, not %s", ref.Name, item.Type, g.kind)
	}
	e, err := extrasOf(item)
	if err != nil {
		return source{}, err
	}
	s, err := g.gather(item.Text, e.References, level)
	if g.done[target.ID] = s; err == nil && len(g.done) > maxReferences {
		err = errManyReferences
	}
	return s, err
}

var errManyReferences = fail(codeBadSchema, "a schema refers to at most %d others, directly or not", maxReferences)

// load returns a stored schema, parsed.
func (r *Registry) load(ctx context.Context, s *snapshot, id int32) (typed, error) {
	item, err := s.schema(id)
	if err != nil {
		return typed{}, err
	}
	kind := schema.Type(item.Type)
	if d, found := s.digests.Load(id); found {
		if parsed := r.stored.cached(d.(digest)); parsed != nil {
			return typed{parsed, kind}, nil
		}
	}
	e, err := extrasOf(item)
	if err != nil {
		return typed{}, err
	}
	src, err := s.source(kind, item.Text, e.References)
	if err != nil {
		return typed{}, err
	}
	s.digests.Store(id, src.digest)
	parsed, err := r.stored.parse(ctx, src)
	if err != nil && asReply(err).Code == codeBadSchema {
		err = fail(codeStore, "this node cannot parse schema %d: %v", id, err)
	}
	return typed{parsed, kind}, err
}
