package controller

import (
	"context"
	"fmt"

	"shadowlog/internal/codec"
	"shadowlog/shadowindex"
)

// A cluster has at most this many transforms, with this much compressed code in all. Every node holds that in memory.
const (
	MaxTransforms    = 64
	MaxTransformCode = 32 << 20
)

type transformChange struct {
	Name string
	From shadowindex.ID
	// To is nil to delete it.
	To []byte
}

// ChangeTransform gives a name a transform, or with nil none. It fails with ErrChanged unless the name has the revision from.
func (c *Controller) ChangeTransform(ctx context.Context, name string, from shadowindex.ID, to *shadowindex.Transform, dryRun bool) error {
	var w codec.Writer
	if to != nil {
		to.Encode(&w)
	}
	_, err := c.ask(ctx, request{Transform: &transformChange{name, from, w.B}, DryRun: dryRun})
	return err
}

func (d decision) changeTransform(change transformChange) error {
	var to *shadowindex.Transform
	if r := codec.NewReader(change.To); change.To != nil {
		if to = shadowindex.DecodeTransform(r); r.Finish() != nil {
			return r.Finish()
		}
		to.Changed = d.Version + 1
	}
	next := d.Transforms.With(change.Name, to)
	if now := d.Transforms.RevisionOf(change.Name); now == next.RevisionOf(change.Name) {
		return nil
	} else if now != change.From {
		return ErrChanged
	}
	// A promotion can leave a cluster over the limits.
	if code := codeSize(next); len(next) > max(MaxTransforms, len(d.Transforms)) || code > max(MaxTransformCode, codeSize(d.Transforms)) {
		return fmt.Errorf("%w: a cluster holds at most %d transforms, with %d MiB of compressed code in all", ErrTransform, MaxTransforms, MaxTransformCode>>20)
	}
	if to != nil && to.Inline {
		if other := d.Transforms.InlineOn(to.Input); other != nil && other.Name != to.Name {
			return fmt.Errorf("%w: topic %q already has the inline transform %q", ErrTransform, to.Input, other.Name)
		}
	}
	if d.Transforms = next; to == nil {
		return nil
	}
	return checkFlow(next, to)
}

func codeSize(all shadowindex.Transforms) (size int) {
	for _, t := range all {
		size += len(t.Code)
	}
	return size
}

// checkFlow refuses a transform that would be fed its own output.
func checkFlow(all shadowindex.Transforms, t *shadowindex.Transform) error {
	reached := map[string]bool{}
	for queue := append([]string{}, t.Writes()...); len(queue) > 0; queue = queue[1:] {
		for _, other := range all {
			if other.Input == queue[0] && !reached[queue[0]] {
				queue = append(queue, other.Writes()...)
			}
		}
		reached[queue[0]] = true
	}
	if reached[t.Input] {
		return fmt.Errorf("%w: its output would come back to its input %q, without end", ErrTransform, t.Input)
	}
	return nil
}
