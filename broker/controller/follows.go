package controller

import (
	"context"
	"fmt"
	"maps"

	"shadowlog/shadowindex"
)

// A cluster follows at most this many single topics, from at most this many buckets.
const (
	MaxFollows = 10_000
	MaxOrigins = 64
)

type following struct {
	Name string
	// From is nil to stop.
	From *shadowindex.Follow
}

// Follow has every node serve another cluster's topic under a name, or with nil stops that.
func (c *Controller) Follow(ctx context.Context, name string, from *shadowindex.Follow) error {
	_, err := c.ask(ctx, request{Follow: &following{name, from}})
	return err
}

func (d decision) follow(f following) error {
	follows := map[string]shadowindex.Follow{}
	maps.Copy(follows, d.Follows)
	if f.From == nil {
		delete(follows, f.Name)
		d.Follows = follows
		return nil
	}
	if was, taken := follows[f.Name]; taken && was != *f.From || d.Named(f.Name) != nil {
		return ErrTopicExists
	} else if !taken && d.Transforms.InlineOn(f.Name) != nil {
		return ErrInline
	}
	follows[f.Name] = *f.From
	origins := map[string]bool{}
	for name, from := range follows {
		if origins[from.URL] = true; from == *f.From && name != f.Name {
			return fmt.Errorf("%w: it is followed as %q", ErrTopicExists, name)
		}
	}
	if len(follows) > MaxFollows || len(origins) > MaxOrigins {
		return ErrTooManyFollows
	}
	d.Follows = follows
	return nil
}
