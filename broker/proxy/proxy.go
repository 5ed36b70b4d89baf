// Package proxy lets HTTP clients produce and consume.
package proxy

import (
	"context"

	"shadowlog/broker/registry"
	"shadowlog/broker/route"
	"shadowlog/broker/tunnel"
)

// Options configure a Proxy.
type Options struct {
	Tunnel   *tunnel.Tunnel
	Registry *registry.Registry
}

// Proxy is one node's.
type Proxy struct{ opts Options }

// Routes is Confluent's REST API, version 2.
var Routes = route.Table[Proxy]{}

// New returns a proxy that must be run.
func New(opts Options) *Proxy { return &Proxy{opts} }

// Run returns once ctx has ended.
func (p *Proxy) Run(ctx context.Context) { <-ctx.Done() }
