// Package registry is the schema registry: Confluent's REST API over the schemas in the catalog, and the check of
// produced records against them.
//
// Any node serves any request. A change is computed from one snapshot and replaces exactly that, so changes are
// linearizable. What a node has is served without asking anyone, and what it lacks is reported only after it has caught
// up. Every schema has a version, and every reference leads to one. The package starts no goroutine.
package registry

import (
	"context"
	"sync/atomic"

	"shadowlog/broker/access"
	"shadowlog/broker/directory"
	"shadowlog/broker/route"
	"shadowlog/internal/schema"
	"shadowlog/internal/wake"
)

// The limits. Every node holds the whole registry, and each checkpoint of the catalog repeats it.
const (
	maxBytes    = 32 << 20
	maxSchemas  = 20_000
	maxVersions = 50_000
	maxSettings = 10_000

	maxBody = 3 << 20
	// Only maxLargeBodies requests at once may have a body that is over smallBody, or of unknown length.
	smallBody      = 64 << 10
	maxLargeBodies = 8
	maxName        = 512 // of a subject or a reference
	maxExtras      = 64 << 10
	// These count all that a schema refers to, directly or not.
	maxReferences     = 200
	maxReferenceDepth = 32
	maxSourceText     = 4 << 20
)

// Registry serves the catalog's schemas.
type Registry struct {
	directory *directory.Directory
	current   atomic.Pointer[snapshot]
	// unclaimed fires when a change has let go of its snapshot.
	unclaimed wake.Signal

	controller, origin *rounds
	// Clients' texts have a parser of their own, so that they neither hold up produce nor evict its schemas.
	stored, offered *parser

	candidates, largeBodies turns
}

// New returns a node's registry.
func New(d *directory.Directory) *Registry {
	return &Registry{
		directory: d, controller: newRounds(syncsPerSecond), origin: newRounds(pollsPerSecond),
		stored: newParser(storedCache), offered: newParser(offeredCache), candidates: make(turns, maxCandidates), largeBodies: make(turns, maxLargeBodies),
	}
}

type typed struct {
	schema.Schema
	kind schema.Type
}

// Parsed returns a schema, whoever asks. Its error is a *route.Error.
func (r *Registry) Parsed(ctx context.Context, id int32) (schema.Schema, schema.Type, error) {
	found, err := r.byID(ctx, access.Caller{Super: true}, id)
	if err != nil {
		return nil, "", asReply(err)
	}
	return found.Schema, found.kind, nil
}

// ByID is Parsed, if the caller may read the schema.
func (r *Registry) ByID(c route.Call, id int32) (schema.Schema, schema.Type, error) {
	found, err := r.byID(c.Context(), c.Caller, id)
	if err != nil {
		return nil, "", refuse(c, err)
	}
	return found.Schema, found.kind, nil
}

func (r *Registry) byID(ctx context.Context, caller access.Caller, id int32) (typed, error) {
	return read(ctx, r, caller, known, func(v view) (typed, error) {
		if _, err := v.readSchema(id); err != nil {
			return typed{}, err
		}
		return r.load(ctx, v.snapshot, id)
	})
}

// Register makes a text with no references a version of a subject, unless it is one. Its error is a *route.Error.
func (r *Registry) Register(c route.Call, subject string, t schema.Type, text string) (id int32, err error) {
	if subject, err = subjectName(subject); err == nil {
		id, err = r.register(c, subject, func() (offer, error) {
			o := offer{Type: t, Text: text}
			return o, o.check()
		})
	}
	if err != nil {
		return 0, refuse(c, err)
	}
	return id, nil
}
