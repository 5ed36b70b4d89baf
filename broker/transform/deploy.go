package transform

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"shadowlog/broker/access"
	"shadowlog/broker/controller"
	"shadowlog/broker/directory"
	"shadowlog/broker/placement"
	"shadowlog/broker/topicconfig"
	"shadowlog/internal/browse"
	"shadowlog/internal/sandbox"
	"shadowlog/shadowindex"
)

// MaxOutputs is the most output topics of one transform.
const MaxOutputs = 32

// Any other error of a change is worth another try.
var (
	// ErrInvalid means that a request cannot be carried out as it is.
	ErrInvalid = errors.New("the transform is refused")
	// ErrNotFound means that no transform has the name.
	ErrNotFound = errors.New("there is no transform")
)

func invalid(err error) error { return fmt.Errorf("%w: %w", ErrInvalid, err) }

// Spec asks for a transform.
type Spec struct {
	Input      string   `json:"input"`
	Inline     bool     `json:"inline,omitzero"`
	Outputs    []string `json:"outputs,omitzero"`
	DeadLetter string   `json:"dead_letter,omitzero"`
	ByKey      bool     `json:"by_key,omitzero"`
	// From is where a new transform starts. One that exists goes on from where it is, unless Restart is set.
	From    string `json:"from,omitzero"`
	Restart bool   `json:"restart,omitzero"`

	Language sandbox.Language  `json:"language"`
	Code     []byte            `json:"code"`
	Env      map[string]string `json:"env,omitzero"`
	Limits   Limits            `json:"limits,omitzero"`
}

// Change is the outcome of a request.
type Change struct {
	// Transform is nil once it is deleted.
	Transform *Status `json:"transform,omitzero"`
	// Replaced means that there was one of the name, and Continued that this goes on from where that was.
	Replaced  bool `json:"replaced,omitzero"`
	Continued bool `json:"continued,omitzero"`
	// Created lists the topics that were made for it, and Skipped the records that it goes on after.
	Created []string `json:"created_topics,omitzero"`
	Skipped []Stop   `json:"skipped,omitzero"`
	// Silent lists the nodes that are up and have not confirmed the change.
	Silent []int32 `json:"silent_nodes,omitzero"`
}

var legalName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$`)

func (spec *Spec) program() sandbox.Program {
	// A huge number of milliseconds must not wrap round to a legal time.
	limit := time.Duration(min(max(spec.Limits.Time, -1), 1<<32)) * time.Millisecond
	return sandbox.Program{Language: spec.Language, Code: spec.Code, Env: spec.Env, Limits: sandbox.Limits{
		Time: cmp.Or(limit, sandbox.DefaultLimits.Time), Memory: cmp.Or(spec.Limits.Memory, sandbox.DefaultLimits.Memory),
		Output: cmp.Or(spec.Limits.Output, sandbox.DefaultLimits.Output),
	}}
}

// Writes lists the topics that the transform would write to.
func (spec *Spec) Writes() []string {
	if spec.Inline {
		return []string{spec.Input}
	}
	return (&shadowindex.Transform{Outputs: spec.Outputs, DeadLetter: spec.DeadLetter}).Writes()
}

// Check refuses what no cluster would take.
func (spec *Spec) Check(name string) error {
	var err error
	switch writes := spec.Writes(); {
	case !legalName.MatchString(name):
		err = fmt.Errorf("%.120q is no name: use up to 100 ASCII letters, digits, '.', '_' and '-', and start with a letter or a digit", name)
	case spec.Inline && (len(spec.Outputs) > 0 || spec.DeadLetter != "" || spec.From != "" || spec.Restart || spec.ByKey):
		err = errors.New("an inline transform changes records on their way into its input, so it has no output, dead-letter topic, partitioning or start")
	case !spec.Inline && (len(spec.Outputs) == 0 || len(spec.Outputs) > MaxOutputs):
		err = fmt.Errorf("it must be inline, or have from 1 to %d output topics", MaxOutputs)
	case len(slices.Compact(slices.Sorted(slices.Values(writes)))) < len(writes):
		err = errors.New("its outputs and its dead-letter topic must all be different")
	default:
		for _, topic := range append(writes[:len(writes):len(writes)], spec.Input) {
			err = cmp.Or(err, topicconfig.CheckNewName(topic))
		}
		err = cmp.Or(err, spec.program().Check())
	}
	if err != nil {
		return invalid(err)
	}
	return nil
}

// Deploy adds a transform or replaces it. The caller's rights must have been checked.
func (s *Service) Deploy(ctx context.Context, name string, spec Spec) (change Change, _ error) {
	d := s.opts.Directory
	if err := cmp.Or(spec.Check(name), d.Controller.Sync(ctx)); err != nil {
		return change, err
	}
	topics, p := d.Topics(), spec.program()
	old, input := topics.Transforms[name], topics.ByName[spec.Input]
	t := &shadowindex.Transform{
		Name: name, Revision: shadowindex.NewID(), Lineage: shadowindex.NewID(), Deployed: time.Now().UnixMilli(), Inline: spec.Inline,
		Input: spec.Input, Outputs: spec.Outputs, DeadLetter: spec.DeadLetter, ByKey: spec.ByKey,
		Language: string(p.Language), Env: p.Env, TimeLimit: p.Limits.Time.Milliseconds(), MemoryLimit: p.Limits.Memory, OutputLimit: p.Limits.Output,
	}
	if err := checkTopics(topics, old, &spec); err != nil {
		return change, invalid(err)
	}
	from, err := browse.ParsePosition(cmp.Or(spec.From, "start"), time.Now().UTC())
	if err != nil {
		return change, invalid(err)
	}
	if t.Code, err = s.try(ctx, p); err != nil {
		return change, err
	}
	if change.Replaced, change.Continued = old != nil, old != nil && !spec.Restart; change.Continued {
		t.Lineage, t.Paused, t.Skips = old.Lineage, old.Paused, old.Skips
	}
	// The start is fixed now, so that input which is deleted before its first commit is missed too.
	switch t.FloorsOf = input.ID; {
	case t.Inline:
	case !change.Continued:
		t.Floors, err = s.locate(ctx, name, input.Name, from)
	case old.FloorsOf == input.ID:
		t.Floors = old.Floors
	}
	if err != nil {
		return change, err
	}
	// A refusal must leave no topic behind.
	if err := d.Controller.ChangeTransform(ctx, name, topics.Transforms.RevisionOf(name), t, true); err != nil {
		return change, err
	}
	if change.Created, err = s.createTopics(ctx, t.Writes(), len(input.Partitions)); err != nil {
		return change, err
	}
	return change, s.replace(ctx, name, old, t, &change)
}

func checkTopics(topics *directory.Topics, old *shadowindex.Transform, spec *Spec) error {
	switch {
	case old != nil && (old.Input != spec.Input || old.Inline != spec.Inline):
		return errors.New("there is one of that name with another input or of the other kind: delete it first, or choose another name")
	case topics.ByName[spec.Input] == nil:
		return errors.New("there is no " + browse.AboutTopic(spec.Input))
	}
	for _, name := range spec.Writes() {
		if t := topics.ByName[name]; t != nil && t.Followed() {
			return errors.New(browse.AboutTopic(name) + " is another cluster's, and read-only here")
		}
	}
	return nil
}

// try loads a program, and returns its code as the catalog keeps it.
func (s *Service) try(ctx context.Context, p sandbox.Program) ([]byte, error) {
	f := s.host.Function(p, func(string) {})
	defer f.Close()
	err := f.Load(ctx)
	if _, refused := errors.AsType[*sandbox.Refusal](err); refused {
		return nil, invalid(err)
	} else if err != nil {
		return nil, fmt.Errorf("cannot try the code: %w", err)
	}
	return compress(p.Code)
}

func (s *Service) locate(ctx context.Context, name, topic string, from browse.Position) (floors []int64, _ error) {
	client, err := s.tunnel.Client(access.TransformCaller(name))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	t, err := client.Topic(ctx, topic)
	if err != nil {
		return nil, err
	}
	located, err := client.Locate(ctx, t, from, true)
	for _, l := range located {
		if err := l.Check(topic); err != nil {
			return nil, invalid(err)
		}
		floors = append(floors, l.Offset)
	}
	return floors, err
}

func (s *Service) createTopics(ctx context.Context, names []string, partitions int) (created []string, _ error) {
	d := s.opts.Directory
	for _, name := range names {
		if d.Topics().ByName[name] != nil {
			continue
		}
		spec := controller.Spec{ID: shadowindex.NewID(), Name: name, Request: placement.Request{Count: int32(partitions)}}
		switch err := d.Controller.CreateTopics(ctx, []controller.Spec{spec}, false)[0]; {
		case err == nil:
			created = append(created, name)
		case errors.Is(err, controller.ErrTopicCollides), errors.Is(err, controller.ErrTooManyPartitions):
			return created, invalid(fmt.Errorf("cannot create %s: %w", browse.AboutTopic(name), err))
		case !errors.Is(err, controller.ErrTopicExists):
			return created, fmt.Errorf("cannot create %s: %w", browse.AboutTopic(name), err)
		}
	}
	return created, nil
}
