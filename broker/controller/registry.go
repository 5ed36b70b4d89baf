package controller

import (
	"context"
	"time"

	"shadowlog/internal/codec"
	"shadowlog/shadowindex"
)

// publishPatience is how long a change of the registry waits for the bucket. By its end every shard has heard of the
// change, and publishes nothing before it.
const publishPatience = 2 * time.Second

type registryChange struct {
	From, To shadowindex.ID
	Edits    []byte
}

// ChangeRegistry replaces the registry, or fails with ErrChanged if that is no longer old. It sets next's Changed and Change.
// No record that is produced afterwards reaches the bucket before the change does.
func (c *Controller) ChangeRegistry(ctx context.Context, old, next shadowindex.Registry) error {
	var w codec.Writer
	next.Change = shadowindex.NewID()
	next.EncodeChanges(&w, old)
	a, err := c.ask(ctx, request{Registry: &registryChange{old.Change, next.Change, w.B}})
	if err == nil {
		ctx, cancel := context.WithTimeout(ctx, publishPatience)
		defer cancel()
		_ = c.AwaitPublished(ctx, a.Version)
	}
	return err
}

func (d decision) changeRegistry(change registryChange) error {
	if d.Registry.Change == change.To {
		return nil
	} else if d.Registry.Change != change.From {
		return ErrChanged
	}
	r := codec.NewReader(change.Edits)
	d.Registry = d.Registry.DecodeChanges(r)
	d.Registry.Changed = d.Version + 1
	return r.Finish()
}
