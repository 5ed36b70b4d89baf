// Package registry is the schema registry.
package registry

import (
	"shadowlog/broker/directory"
	"shadowlog/broker/route"
)

// Registry serves the catalog's schemas.
type Registry struct{ directory *directory.Directory }

// Routes is Confluent's REST API.
var Routes = route.Table[Registry]{}

// New returns a node's registry.
func New(d *directory.Directory) *Registry { return &Registry{d} }
