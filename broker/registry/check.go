package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"shadowlog/broker/directory"
	"shadowlog/broker/topicconfig"
	"shadowlog/internal/schema"
)

// ErrMismatch means that a record is at fault, so that sending it again is of no use.
var ErrMismatch = errors.New("the topic requires a registered schema")

const (
	// maxHeld is the memory of the earlier schemas that a batch keeps for its keys, and for its values, whatever the cache drops.
	maxHeld = 4 << 20
	// Each record has an allowance of steps, however small it is, so a batch needs one too. Usual records take under a step a byte.
	batchSteps   = 1 << 26
	stepsPerByte = 16
)

// ErrCostly means that a batch is at fault as a whole, and its records may pass in smaller ones.
var ErrCostly = errors.New("the batch takes too many steps to check")

// Checker checks the records of one batch, on one goroutine.
type Checker struct {
	registry *Registry
	topic    string
	// caughtUp is set once this node has every change that came before the batch.
	caughtUp   bool
	steps      int // beyond what the bytes so far have earned
	key, value side
}

// side is the keys or the values.
type side struct {
	topicconfig.SchemaRule
	what string
	// last is the ID and type that were last accepted. The maps have earlier ones, and most batches never need them.
	last     use
	schema   schema.Schema
	schemas  map[int32]schema.Schema
	accepted map[use]bool
	held     int
}

// use is a schema's ID, and the name of one of its types if the subject depends on that.
type use struct {
	id   int32
	name string
}

// Checker returns one for a batch that has arrived for a topic.
func (r *Registry) Checker(topic *directory.Topic) Checker {
	return Checker{
		registry: r, topic: topic.Name,
		key: side{SchemaRule: topic.Limits.KeySchema, what: "key"}, value: side{SchemaRule: topic.Limits.ValueSchema, what: "value"},
	}
}

// Check passes a nil key or value, but not an empty one. An error that wraps neither ErrMismatch nor ErrCostly means that this node
// cannot tell now.
func (c *Checker) Check(ctx context.Context, key, value []byte) error {
	if err := c.check(ctx, &c.key, key); err != nil {
		return err
	}
	return c.check(ctx, &c.value, value)
}

func (c *Checker) check(ctx context.Context, s *side, data []byte) error {
	if !s.Required || data == nil {
		return nil
	}
	id, payload, err := schema.Split(data)
	if err != nil {
		return fmt.Errorf("%w: the %s names none: %w", ErrMismatch, s.what, err)
	}
	parsed := s.schema
	if id != s.last.id {
		parsed = s.schemas[id]
	}
	if parsed == nil || !s.accepts(s.use(id, parsed, payload)) {
		if parsed, err = c.admit(ctx, s, id, payload); err != nil {
			return err
		}
	}
	steps, err := parsed.CheckSteps(payload)
	if err != nil && s.Strategy == topicconfig.RecordName && c.registry.directory.Topics().Guarded() {
		// The subject can be any team's, and the reason would name its fields.
		return fmt.Errorf("%w: the %s does not match schema %d", ErrMismatch, s.what, id)
	} else if err != nil {
		return fmt.Errorf("%w: the %s does not match schema %d: %w", ErrMismatch, s.what, id, err)
	} else if c.steps += steps - stepsPerByte*len(data); c.steps > batchSteps {
		return fmt.Errorf("%w against schema %d: send smaller batches", ErrCostly, id)
	}
	return nil
}

func (s *side) use(id int32, parsed schema.Schema, payload []byte) use {
	if s.Strategy == topicconfig.TopicName {
		return use{id: id}
	}
	return use{id, parsed.Name(payload)}
}

func (s *side) accepts(u use) bool { return u == s.last || s.accepted[u] }

func (s *side) accept(u use, parsed schema.Schema) {
	if s.schema != nil {
		if s.schemas[s.last.id] == nil {
			s.held += s.schema.Size()
		}
		if s.schemas == nil || s.held > maxHeld {
			s.schemas, s.accepted, s.held = map[int32]schema.Schema{}, map[use]bool{}, s.schema.Size()
		}
		s.schemas[s.last.id], s.accepted[s.last] = s.schema, true
	}
	s.last, s.schema = u, parsed
}

func (c *Checker) admit(ctx context.Context, s *side, id int32, payload []byte) (schema.Schema, error) {
	parsed, err := c.find(ctx, s, id, payload)
	if isMiss(err) && !c.caughtUp {
		if err := c.registry.catchUp(ctx); err != nil {
			return nil, err
		}
		c.caughtUp = true
		parsed, err = c.find(ctx, s, id, payload)
	}
	if isMiss(err) {
		return nil, fmt.Errorf("%w: the %s's schema ID is not that of a live version of %s", ErrMismatch, s.what, c.wanted(s))
	}
	return parsed, err
}

// wanted does not give a type's name, which may be from a schema that the producer has no right to read.
func (c *Checker) wanted(s *side) string {
	if s.Strategy == topicconfig.TopicName {
		return "subject " + c.topic + "-" + s.what
	}
	return "the subject that " + string(s.Strategy) + " gives it"
}

func (c *Checker) find(ctx context.Context, s *side, id int32, payload []byte) (schema.Schema, error) {
	now := c.registry.snapshot()
	has := func(subject string) bool {
		return slices.ContainsFunc(now.history(subject), func(v version) bool { return v.ID == id && !v.Deleted })
	}
	if s.Strategy == topicconfig.TopicName && !has(c.topic+"-"+s.what) {
		return nil, noSchema(id)
	}
	parsed, err := c.registry.load(ctx, now, id)
	if err != nil {
		return nil, err
	}
	u := s.use(id, parsed.Schema, payload)
	if s.Strategy != topicconfig.TopicName && u.name == "" {
		return nil, fmt.Errorf("%w: the %s is of no named type of schema %d, which %s needs", ErrMismatch, s.what, id, s.Strategy)
	} else if s.Strategy == topicconfig.RecordName && !has(u.name) || s.Strategy == topicconfig.TopicRecordName && !has(c.topic+"-"+u.name) {
		return nil, noSchema(id)
	}
	s.accept(u, parsed.Schema)
	return parsed.Schema, nil
}
