package controller

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"shadowlog/broker/cluster"
	"shadowlog/broker/placement"
	"shadowlog/broker/topicconfig"
	"shadowlog/shadowindex"
)

// Spec describes a topic to create.
type Spec struct {
	ID      shadowindex.ID
	Name    string
	Configs map[string]string
	placement.Request
	// Import is set if the partitions start from the topic's ImportKey.
	Import *Import `json:",omitzero"`
}

// Import describes the partitions that a topic starts from.
type Import struct {
	// LastEpoch is the highest leader epoch of any.
	LastEpoch int32
}

// CreateTopics returns an error, or nil, for each topic.
func (c *Controller) CreateTopics(ctx context.Context, specs []Spec, dryRun bool) []error {
	return c.askEach(ctx, request{Create: specs, DryRun: dryRun}, len(specs))
}

// Growth adds partitions to a topic.
type Growth struct {
	ID shadowindex.ID
	// The topic has From partitions, and is to have To.
	From, To int32
	// Assignment is nil, or has the replicas of each new partition.
	Assignment [][]int32
}

// CreatePartitions returns an error, or nil, for each topic.
func (c *Controller) CreatePartitions(ctx context.Context, growths []Growth, dryRun bool) []error {
	return c.askEach(ctx, request{Grow: growths, DryRun: dryRun}, len(growths))
}

// Configuration changes a topic's settings, as topicconfig.Alter does. It carries edits and not their outcome, so
// that of two made at once neither undoes the other.
type Configuration struct {
	ID      shadowindex.ID
	Edits   []topicconfig.Edit
	Replace bool
}

// Configure returns an error, or nil, for each topic.
func (c *Controller) Configure(ctx context.Context, changes []Configuration, dryRun bool) []error {
	return c.askEach(ctx, request{Configure: changes, DryRun: dryRun}, len(changes))
}

// DeleteTopics returns an error, or nil, for each topic. One that is already gone is no error.
func (c *Controller) DeleteTopics(ctx context.Context, ids []shadowindex.ID) []error {
	return c.askEach(ctx, request{Delete: ids}, len(ids))
}

func unified(name string) string { return strings.ReplaceAll(name, ".", "_") }

// allotter gives new partitions their places.
type allotter struct {
	decision
	placer *placement.Placer
	total  int
}

func (d decision) allotter() *allotter {
	a := &allotter{decision: d, placer: placement.NewPlacer(d.Draft, d.health)}
	for _, t := range d.Topics {
		a.total += len(t.Partitions)
	}
	return a
}

func (a *allotter) allot(req placement.Request, imported *Import) ([]shadowindex.Placement, error) {
	if req.Count < 1 || int(req.Count) > cluster.MaxPartitions-a.total {
		return nil, ErrTooManyPartitions
	}
	shards, err := a.placer.Place(req)
	places := make([]shadowindex.Placement, len(shards))
	for i, shard := range shards {
		places[i] = shadowindex.Placement{Shard: shard, EpochBase: a.baseFor(shard, a.incarnation.FirstEpoch())}
		if imported != nil {
			places[i].Generation, places[i].EpochBase = 1, a.baseFor(shard, max(a.incarnation.FirstEpoch(), imported.LastEpoch+1))
		}
	}
	a.total += len(places)
	return places, err
}

// baseFor returns the epoch base with which a partition of a shard starts at this epoch, or a later one.
func (d decision) baseFor(shard shadowindex.ChainID, epoch int32) int32 {
	return epoch - int32(knownTerm(d.State, d.health, shard, d.incarnation.FirstTerm()))
}

func (d decision) create(specs []Spec) []error {
	a, names := d.allotter(), make(map[string]string, len(d.Topics))
	for _, t := range d.Topics {
		names[unified(t.Name)] = t.Name
	}
	for name := range d.Follows {
		names[unified(name)] = name
	}
	return each(specs, func(spec Spec) error {
		switch other, taken := names[unified(spec.Name)]; {
		case d.Topics[spec.ID] != nil || slices.Contains(d.before.deleted, spec.ID):
			return nil // an earlier try got through
		case taken && other == spec.Name:
			return ErrTopicExists
		case taken:
			return fmt.Errorf("%w %q", ErrTopicCollides, other)
		case spec.Import != nil && d.Transforms.InlineOn(spec.Name) != nil:
			return ErrInline
		}
		places, err := a.allot(spec.Request, spec.Import)
		if err == nil {
			names[unified(spec.Name)] = spec.Name
			d.Topics[spec.ID] = &shadowindex.Topic{ID: spec.ID, Name: spec.Name, Configs: spec.Configs, Partitions: places, ForgottenBelow: d.before.producerIDsAtDelete}
			if spec.Import != nil {
				d.Topics[spec.ID].Imported = shadowindex.Import{Incarnation: d.incarnation.Number, Partitions: spec.Count}
			}
		}
		return err
	})
}

func (d decision) configure(c Configuration) error {
	t := d.Topics[c.ID]
	if t == nil {
		return ErrNoTopic
	}
	configs, err := topicconfig.Alter(t.Configs, c.Edits, c.Replace)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrConfig, err)
	}
	if !maps.Equal(configs, t.Configs) {
		t = d.Topic(c.ID)
		t.Configs, t.Configured = configs, d.Version+1
	}
	return nil
}

func (d decision) grow(growths []Growth) []error {
	a := d.allotter()
	return each(growths, func(g Growth) error {
		t := d.Topics[g.ID]
		switch {
		case t == nil:
			return ErrNoTopic
		case g.To > g.From && int(g.To) == len(t.Partitions):
			return nil // an earlier try got through
		case g.To <= g.From || int(g.From) != len(t.Partitions):
			return fmt.Errorf("%w: it has %d, and was asked for %d", ErrPartitionCount, len(t.Partitions), g.To)
		}
		// New partitions are like the first, as in Kafka.
		first := t.Partitions[0].Shard
		factor := len(d.Groups[first].Replicas)
		if slices.ContainsFunc(g.Assignment, func(replicas []int32) bool { return len(replicas) != factor }) {
			return fmt.Errorf("%w: each partition of this topic has %d replicas", placement.ErrAssignment, factor)
		}
		req := placement.Request{Count: g.To - g.From, Factor: d.Shards[first].Factor, Dedicated: d.Shards[first].Dedicated, Assignment: g.Assignment}
		if g.Assignment != nil {
			req.Factor = 0
		}
		places, err := a.allot(req, nil)
		if err == nil {
			t = d.Topic(g.ID)
			t.Partitions = append(t.Partitions, places...)
		}
		return err
	})
}
