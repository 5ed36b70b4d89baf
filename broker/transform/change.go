package transform

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/shadowindex"
)

// Find returns a transform as it is now.
func (s *Service) Find(ctx context.Context, name string) (*shadowindex.Transform, error) {
	c := s.opts.Directory.Controller
	synced, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := c.Sync(synced)
	// Its logs are of most use when the controller is down too, and a change checks the revision anyway.
	if t := c.View().Transforms[name]; t != nil {
		return t, nil
	} else if err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("%w %.120q", ErrNotFound, name)
}

// Pause stops a derived transform where it is. An inline one then refuses every batch.
func (s *Service) Pause(ctx context.Context, old *shadowindex.Transform) (change Change, _ error) {
	t := *old
	t.Revision, t.Paused = shadowindex.NewID(), true
	return change, s.replace(ctx, t.Name, old, &t, &change)
}

// Resume undoes Pause, and has each partition that has stopped try its record again. With skip, it leaves the record out if that fails.
func (s *Service) Resume(ctx context.Context, old *shadowindex.Transform, skip bool) (change Change, _ error) {
	t := *old
	t.Revision, t.Paused = shadowindex.NewID(), false
	if skip {
		input := s.opts.Directory.Topics().ByName[t.Input]
		_, answers, _ := s.ask(ctx, t.Name)
		for _, a := range answers {
			change.Skipped = append(change.Skipped, a.Progress[t.Name].Stops...)
		}
		if change.Skipped = slices.DeleteFunc(change.Skipped, func(s Stop) bool { return s.Next == s.Offset }); len(change.Skipped) == 0 || input == nil {
			return change, invalid(errors.New("no partition has stopped at a record, so there is nothing to skip"))
		}
		t.Skips = nil
		for _, stop := range change.Skipped {
			t.Skips = append(t.Skips, shadowindex.Skip{PartitionID: shadowindex.PartitionID{Topic: input.ID, Number: stop.Partition}, From: stop.Offset, To: stop.Next})
		}
	}
	return change, s.replace(ctx, t.Name, old, &t, &change)
}

// Delete removes a transform and its progress, and leaves its topics.
func (s *Service) Delete(ctx context.Context, old *shadowindex.Transform) (change Change, _ error) {
	return change, s.replace(ctx, old.Name, old, nil, &change)
}

// replace returns once every node that answers has made the change. Old or t may be nil.
func (s *Service) replace(ctx context.Context, name string, old, t *shadowindex.Transform, change *Change) error {
	d, from := s.opts.Directory, shadowindex.ID{}
	if old != nil {
		from = old.Revision
	}
	if err := d.Controller.ChangeTransform(ctx, name, from, t, false); err != nil {
		return err
	}
	if t != nil && t.Inline {
		if err := s.awaitGuard(ctx, t); err != nil {
			return err
		}
	}
	_, answers, silent := s.ask(ctx, "")
	if change.Silent = silent; t != nil {
		change.Transform = new(statusOf(t, answers))
	}
	if old != nil && !old.Inline && (t == nil || t.Lineage != old.Lineage) {
		s.dropProgress(ctx, old)
	}
	return nil
}

// awaitGuard waits until the topic's shards have stored that no leader may take records without the transform, and until
// a restore would bring it back.
func (s *Service) awaitGuard(ctx context.Context, t *shadowindex.Transform) (err error) {
	d := s.opts.Directory
	if topic := d.Topics().ByName[t.Input]; d.Controller.View().Transforms.RevisionOf(t.Name) != t.Revision {
		err = errors.New("it has changed again, or this node has not heard of it")
	} else if topic != nil {
		err = d.AwaitServing(ctx, []shadowindex.ID{topic.ID})
	}
	if err != nil {
		return fmt.Errorf("the change is stored, but may not hold yet in every partition, so make it again: %w", err)
	}
	published, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_ = d.Controller.AwaitPublished(published, d.Controller.View().Version) // no later record gets to the bucket first
	return nil
}

// dropProgress only tidies up: offsets that no transform uses expire like any others.
func (s *Service) dropProgress(ctx context.Context, t *shadowindex.Transform) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if client, err := s.tunnel.Client(access.TransformCaller(t.Name)); err == nil {
		defer client.Close()
		_, _ = (&kmsg.DeleteGroupsRequest{Groups: []string{t.Group()}}).RequestWith(ctx, client)
	}
}
