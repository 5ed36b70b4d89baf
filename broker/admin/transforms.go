package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"shadowlog/broker/access"
	"shadowlog/broker/controller"
	"shadowlog/broker/transform"
	"shadowlog/internal/sandbox"
	"shadowlog/shadowindex"
)

const (
	// A deployment has its code in base64.
	maxDeployment = sandbox.MaxCode*4/3 + 1<<20
	// deployTimeout allows for a slow upload, and for compiling on a busy node.
	deployTimeout = 2 * time.Minute
)

// Transforms is the reply to GET /v1/transforms. Silent lists the nodes that are up and have not answered.
type Transforms struct {
	Transforms []transform.Status `json:"transforms"`
	Silent     []int32            `json:"silent_nodes,omitzero"`
}

// TransformLogs is the reply to GET /v1/transforms/{name}/logs.
type TransformLogs struct {
	Lines  []transform.Line `json:"lines"`
	Silent []int32          `json:"silent_nodes,omitzero"`
}

// Resume asks a transform to go on. With Skip, each partition that has stopped leaves out the record that it stopped at.
type Resume struct {
	Skip bool `json:"skip,omitzero"`
}

func (s *Server) routeTransforms() {
	routeView(s, "GET /v1/transforms", access.Describe, func(ctx context.Context, v visit) (Transforms, error) {
		list, silent := v.Transforms.List(ctx)
		for i := range list {
			v.redact(&list[i])
		}
		return Transforms{append([]transform.Status{}, list...), silent}, nil
	})
	routeView(s, "GET /v1/transforms/{name}/logs", access.Alter, func(ctx context.Context, v visit) (TransformLogs, error) {
		t, err := v.Transforms.Find(ctx, v.PathValue("name"))
		if err == nil {
			err = v.need(access.Read, t.Input)
		}
		if err != nil {
			return TransformLogs{}, transformError(err)
		}
		lines, silent := v.Transforms.Logs(ctx, t.Name)
		return TransformLogs{append([]transform.Line{}, lines...), silent}, nil
	})
	routeView(s, "PUT /v1/transforms/{name}", access.Alter, s.deploy)
	change := func(pattern string, act func(context.Context, visit, *shadowindex.Transform) (transform.Change, error)) {
		routeView(s, pattern, access.Alter, func(ctx context.Context, v visit) (c transform.Change, _ error) {
			t, err := v.Transforms.Find(ctx, v.PathValue("name"))
			if err == nil {
				c, err = act(ctx, v, t)
			}
			var detail string
			if len(c.Skipped) > 0 {
				detail = fmt.Sprint("skipped in partitions: ", len(c.Skipped))
			}
			return v.changed(c, detail, err)
		})
	}
	change("POST /v1/transforms/{name}/pause", func(ctx context.Context, v visit, t *shadowindex.Transform) (transform.Change, error) {
		return v.Transforms.Pause(ctx, t)
	})
	change("POST /v1/transforms/{name}/resume", func(ctx context.Context, v visit, t *shadowindex.Transform) (transform.Change, error) {
		request, err := body[Resume](v.w, v.Request)
		if err != nil {
			return transform.Change{}, err
		}
		return v.Transforms.Resume(ctx, t, request.Skip)
	})
	change("DELETE /v1/transforms/{name}", func(ctx context.Context, v visit, t *shadowindex.Transform) (transform.Change, error) {
		return v.Transforms.Delete(ctx, t)
	})
}

func (s *Server) deploy(_ context.Context, v visit) (c transform.Change, err error) {
	ctx, cancel := context.WithTimeout(v.Context(), deployTimeout)
	defer cancel()
	defer context.AfterFunc(s.offered, cancel)()
	control := http.NewResponseController(v.w)
	_, _ = control.SetReadDeadline(time.Now().Add(deployTimeout+requestTimeout)), control.SetWriteDeadline(time.Now().Add(deployTimeout+requestTimeout))
	// One at a time, since each holds its code several times over.
	if err := s.deploying.Acquire(ctx, 1); err != nil {
		return c, errors.New("the node is busy with another deployment: try again")
	}
	defer s.deploying.Release(1)
	var spec transform.Spec
	decoder, name := json.NewDecoder(http.MaxBytesReader(v.w, v.Body, maxDeployment)), v.PathValue("name")
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&spec); err != nil {
		return c, Invalid(fmt.Errorf("the body must be a JSON object, with at most %d MiB of code: %w", sandbox.MaxCode>>20, err))
	}
	if err = spec.Check(name); err == nil {
		err = v.mayDeploy(&spec)
	}
	if err == nil {
		c, err = v.Transforms.Deploy(ctx, name, spec)
	}
	return v.changed(c, fmt.Sprintf("%s from %s to %s, inline: %t", spec.Language, spec.Input, strings.Join(spec.Writes(), ","), spec.Inline), err)
}

// mayDeploy keeps a transform from doing what its deployer could not. On a read replica, even the right to make ACLs does
// not give that to read the origin's topics.
func (v visit) mayDeploy(spec *transform.Spec) error {
	topics := v.directory.Topics()
	for _, topic := range spec.Writes() {
		err := v.need(access.Write, topic)
		if err == nil && !spec.Inline && topics.ByName[topic] == nil && !topics.Allows(v.caller, access.Create, access.Cluster) {
			err = v.need(access.Create, topic)
		}
		if err != nil {
			return err
		}
	}
	return v.need(access.Read, spec.Input)
}

func (v visit) need(op access.Operation, topic string) error {
	if v.directory.Topics().Allows(v.caller, op, access.Topic(topic)) {
		return nil
	}
	v.audit.Denied(v.caller, v.Pattern, op, access.Topic(topic))
	return refusal{fmt.Errorf("%s lacks the right %s on the TOPIC %q", v.caller.Principal, op, topic), http.StatusForbidden}
}

func (v visit) changed(c transform.Change, detail string, err error) (transform.Change, error) {
	for i := range c.Skipped {
		c.Skipped[i].Error = ""
	}
	if c.Transform != nil {
		v.redact(c.Transform)
	}
	return c, transformError(v.did("TRANSFORM "+v.PathValue("name"), detail, err))
}

// redact leaves out what may quote a record, unless the client could read that itself.
func (v visit) redact(t *transform.Status) {
	if !v.directory.Topics().Allows(v.caller, access.Read, access.Topic(t.Input)) {
		for i := range t.Stops {
			t.Stops[i].Error = ""
		}
	}
}

func transformError(err error) error {
	switch {
	case errors.Is(err, transform.ErrInvalid):
		return Invalid(err)
	case errors.Is(err, transform.ErrNotFound):
		return NotFound(err)
	case errors.Is(err, controller.ErrTransform), errors.Is(err, controller.ErrChanged):
		return Conflict(err)
	}
	return err
}

func (p *problems) checkTransforms(list []transform.Status) {
	for _, t := range list {
		switch {
		case t.State == transform.Stopped:
			p.note(true, fmt.Sprintf("The transform %s has stopped, in %d of its partitions. 'shadowlog transform list' says why.", t.Name, t.Stopped))
		case t.State == transform.Retrying:
			p.note(false, fmt.Sprintf("The transform %s keeps trying: %s", t.Name, t.Trouble))
		case t.State == transform.Paused && t.Inline:
			p.note(true, fmt.Sprintf("The inline transform %s is paused, so the topic %s takes no records.", t.Name, t.Input))
		}
	}
}
