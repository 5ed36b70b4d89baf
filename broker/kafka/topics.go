package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/controller"
	"shadowlog/broker/directory"
	"shadowlog/broker/placement"
	"shadowlog/broker/topicconfig"
	"shadowlog/shadowindex"
)

const (
	// One request creates at most this many topics, since each takes a few KiB of reply.
	maxCreated = 10_000
	// A reply waits at most this long for new partitions to have leaders.
	leadersWait = 10 * time.Second
)

var errTooManyCreated = refuse(kerr.PolicyViolation, fmt.Sprintf("a request creates at most %d topics", maxCreated))

// create returns once the new topics take produce, or ctx ends.
func (s *Server) create(ctx context.Context, specs []controller.Spec, dryRun bool) []error {
	errs := s.Directory.Controller.CreateTopics(ctx, specs, dryRun)
	ids := make([]shadowindex.ID, len(specs))
	for i, spec := range specs {
		ids[i] = spec.ID
	}
	s.awaitLeaders(ctx, ids)
	return errs
}

func (s *Server) awaitLeaders(ctx context.Context, topics []shadowindex.ID) {
	ctx, cancel := context.WithTimeout(ctx, leadersWait)
	defer cancel()
	_ = s.Directory.AwaitServing(ctx, topics) // the partitions exist either way, and Metadata tells when they have leaders
}

func (s *Server) createTopics(ctx context.Context, req *kmsg.CreateTopicsRequest) *kmsg.CreateTopicsResponse {
	ctx, cancel := withTimeout(ctx, req.TimeoutMillis)
	defer cancel()
	resp, topics, asked := kmsg.NewPtrCreateTopicsResponse(), scopeOf(ctx, access.Create).or(access.Create), map[string]int{}
	for _, t := range req.Topics {
		asked[t.Topic]++
	}
	var specs []controller.Spec
	var places []int // of each spec, in resp.Topics
	for _, t := range req.Topics {
		spec, err := s.newSpec(topics, t)
		switch times := asked[t.Topic]; {
		case times == 0:
			continue
		case times > 1:
			asked[t.Topic], err = 0, errNamedTwice
		case len(req.Topics) > maxCreated:
			err = errTooManyCreated
		case err == nil:
			specs, places = append(specs, spec), append(places, len(resp.Topics))
		}
		out := kmsg.NewCreateTopicsResponseTopic()
		out.Topic, out.Configs = t.Topic, []kmsg.CreateTopicsResponseTopicConfig{} // empty rather than null, as in Kafka
		out.ErrorCode, out.ErrorMessage = describe(err)
		resp.Topics = append(resp.Topics, out)
	}
	errs, factor := s.create(ctx, specs, req.ValidateOnly), s.Directory.Controller.View().DefaultFactor()
	for i, spec := range specs {
		out := &resp.Topics[places[i]]
		if out.ErrorCode, out.ErrorMessage = describe(errs[i]); errs[i] != nil {
			continue
		}
		if out.TopicID = spec.ID; !topics.has(access.DescribeConfigs, access.Topic(spec.Name)) {
			out.ConfigErrorCode = kerr.TopicAuthorizationFailed.Code
			continue
		}
		out.NumPartitions, out.ReplicationFactor = spec.Count, int16(cmp.Or(spec.Factor, factor))
		if spec.Assignment != nil {
			out.ReplicationFactor = int16(len(spec.Assignment[0]))
		}
		for _, c := range topicConfigs(spec.Configs) {
			out.Configs = append(out.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: c.Name, Value: c.Value, Source: int8(c.Source)})
		}
	}
	return resp
}

func (s *Server) newSpec(topics *scope, t kmsg.CreateTopicsRequestTopic) (spec controller.Spec, err error) {
	spec = controller.Spec{ID: shadowindex.NewID(), Name: t.Topic, Configs: map[string]string{}}
	badName := topicconfig.CheckNewName(t.Topic)
	if t.Topic == quorumTopic {
		return spec, invalid(badName)
	}
	if err := topics.check(t.Topic); err != nil {
		return spec, err
	}
	// Of the cluster's own topics the controller knows best.
	if other := topics.ByName[t.Topic]; other != nil && (other.Followed() || shadowindex.IsInternal(other.ID)) {
		return spec, controller.ErrTopicExists
	}
	if badName != nil {
		return spec, refuse(kerr.InvalidTopicException, badName.Error())
	}
	for _, c := range t.Configs {
		if c.Value == nil {
			return spec, refuse(kerr.InvalidConfig, fmt.Sprintf("%.100q has no value", c.Name))
		}
		if spec.Configs[c.Name], err = topicconfig.Normalize(c.Name, *c.Value); err != nil {
			return spec, refuse(kerr.InvalidConfig, err.Error())
		}
	}
	if err := topicconfig.CheckTogether(spec.Configs); err != nil {
		return spec, refuse(kerr.InvalidConfig, err.Error())
	}
	spec.Request, err = s.placementOf(t)
	spec.Dedicated = topicconfig.IsDedicated(spec.Configs)
	return spec, err
}

func (s *Server) placementOf(t kmsg.CreateTopicsRequestTopic) (req placement.Request, _ error) {
	switch {
	case len(t.ReplicaAssignment) > 0 && (t.NumPartitions != -1 || t.ReplicationFactor != -1):
		return req, refuse(kerr.InvalidRequest, "give either a replica assignment, or a partition count and replication factor")
	case t.NumPartitions < 1 && t.NumPartitions != -1:
		return req, refuse(kerr.InvalidPartitions, "a topic needs at least 1 partition")
	case t.ReplicationFactor < 1 && t.ReplicationFactor != -1:
		return req, refuse(kerr.InvalidReplicationFactor, "the replication factor must be at least 1, or -1 for the default")
	case len(t.ReplicaAssignment) == 0:
		return placement.Request{Count: cmp.Or(max(t.NumPartitions, 0), s.DefaultPartitions), Factor: max(int32(t.ReplicationFactor), 0)}, nil
	}
	req = placement.Request{Count: int32(len(t.ReplicaAssignment)), Assignment: make([][]int32, len(t.ReplicaAssignment))}
	for _, a := range t.ReplicaAssignment {
		if a.Partition < 0 || a.Partition >= req.Count || req.Assignment[a.Partition] != nil {
			return req, refuse(kerr.InvalidReplicaAssignment, "partitions must be numbered from 0, each once")
		}
		req.Assignment[a.Partition] = append([]int32{}, a.Replicas...)
	}
	return req, nil
}

// ownTopic refuses to change a topic that is unknown, or that is the origin's.
func ownTopic(ref topicRef) (*directory.Topic, error) {
	switch {
	case ref.topic == nil:
		return nil, ref.unknown
	case ref.topic.Followed():
		return nil, refuse(kerr.PolicyViolation, fmt.Sprintf("topic %q is read-only on this read replica: change it at its origin", ref.topic.Name))
	}
	return ref.topic, nil
}

// userTopic is ownTopic that also refuses an internal topic, whose partitions and records only its coordinators may change.
func userTopic(ref topicRef) (*directory.Topic, error) {
	t, err := ownTopic(ref)
	if err == nil && shadowindex.IsInternal(t.ID) {
		return nil, refuse(kerr.InvalidTopicException, fmt.Sprintf("topic %q is internal, and cannot be deleted, grown or trimmed", t.Name))
	}
	return t, err
}

var errNamedTwice = refuse(kerr.InvalidRequest, "the request names the topic more than once")

func (s *Server) createPartitions(ctx context.Context, req *kmsg.CreatePartitionsRequest) *kmsg.CreatePartitionsResponse {
	ctx, cancel := withTimeout(ctx, req.TimeoutMillis)
	defer cancel()
	stale := s.Directory.Controller.Sync(ctx)
	resp, topics, asked := kmsg.NewPtrCreatePartitionsResponse(), scopeOf(ctx, access.Alter), map[string]int{}
	for _, t := range req.Topics {
		asked[t.Topic]++
	}
	var growths []controller.Growth
	var ids []shadowindex.ID
	var places []int // of each growth, in resp.Topics
	for _, t := range req.Topics {
		growth, err := newGrowth(topics, t)
		switch times := asked[t.Topic]; {
		case times == 0:
			continue
		case times > 1:
			asked[t.Topic], err = 0, errNamedTwice
		case stale != nil:
			err = stale
		case err == nil:
			growths, ids, places = append(growths, growth), append(ids, growth.ID), append(places, len(resp.Topics))
		}
		out := kmsg.CreatePartitionsResponseTopic{Topic: t.Topic}
		out.ErrorCode, out.ErrorMessage = describe(err)
		resp.Topics = append(resp.Topics, out)
	}
	for i, err := range s.Directory.Controller.CreatePartitions(ctx, growths, req.ValidateOnly) {
		resp.Topics[places[i]].ErrorCode, resp.Topics[places[i]].ErrorMessage = describe(err)
	}
	s.awaitLeaders(ctx, ids)
	return resp
}

func newGrowth(topics *scope, req kmsg.CreatePartitionsRequestTopic) (controller.Growth, error) {
	t, err := userTopic(byName(topics, req.Topic))
	if err != nil {
		return controller.Growth{}, err
	}
	g := controller.Growth{ID: t.ID, From: int32(len(t.Partitions)), To: req.Count}
	for _, a := range req.Assignment {
		g.Assignment = append(g.Assignment, a.Replicas)
	}
	if req.Assignment != nil && g.To > g.From && len(req.Assignment) != int(g.To-g.From) {
		return g, refuse(kerr.InvalidReplicaAssignment, fmt.Sprintf("%d partitions are added, and %d assignments given", g.To-g.From, len(req.Assignment)))
	}
	return g, nil
}

// deletion is a topic as DeleteTopics names it.
type deletion struct {
	name  string
	named bool
	id    shadowindex.ID
}

func (d deletion) find(topics *scope) (*directory.Topic, error) {
	switch {
	case d.named == (d.id != shadowindex.ID{}):
		return nil, refuse(kerr.InvalidRequest, "give either a topic's name or its ID")
	case !d.named:
		return userTopic(byID(topics, d.id))
	}
	// Delete implies Describe, unless that is denied. Kafka then refuses the name, and takes the ID.
	if !topics.granted {
		if err := topics.need(access.Describe, access.Topic(d.name)); err != nil {
			return nil, err
		}
	}
	if topics.ByName[d.name] == nil {
		return nil, kerr.UnknownTopicOrPartition
	}
	return userTopic(byName(topics, d.name))
}

func (s *Server) deleteTopics(ctx context.Context, req *kmsg.DeleteTopicsRequest) *kmsg.DeleteTopicsResponse {
	ctx, cancel := withTimeout(ctx, req.TimeoutMillis)
	defer cancel()
	stale := s.Directory.Controller.Sync(ctx)
	resp, topics, asked := kmsg.NewPtrDeleteTopicsResponse(), scopeOf(ctx, access.Delete).or(access.Delete), map[deletion]int{}
	for i := range req.TopicNames {
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &req.TopicNames[i]})
	}
	type finding struct {
		deletion
		topic *directory.Topic
		err   error
	}
	var findings []finding
	for _, t := range req.Topics {
		d := deletion{id: t.TopicID, named: t.Topic != nil}
		if d.named {
			d.name = *t.Topic
		}
		// A topic that is given by name and by ID is given twice.
		found, err := d.find(topics)
		if err == nil {
			d = deletion{id: found.ID}
		}
		if asked[d]++; asked[d] == 1 {
			findings = append(findings, finding{d, found, err})
			resp.Topics = append(resp.Topics, kmsg.DeleteTopicsResponseTopic{Topic: t.Topic, TopicID: t.TopicID})
		}
	}
	var ids []shadowindex.ID
	var outs []*kmsg.DeleteTopicsResponseTopic
	for i, f := range findings {
		out, t, err := &resp.Topics[i], f.topic, f.err
		if asked[f.deletion] > 1 {
			err = errNamedTwice
		}
		err = cmp.Or(stale, err)
		if out.ErrorCode, out.ErrorMessage = describe(err); err == nil {
			out.Topic, out.TopicID = &t.Name, t.ID
			ids, outs = append(ids, t.ID), append(outs, out)
		} else if t = topics.ByID[out.TopicID]; t != nil && errors.Is(err, kerr.TopicAuthorizationFailed) && topics.has(access.Describe, access.Topic(t.Name)) {
			out.Topic = &t.Name
		}
	}
	for i, err := range s.Directory.Controller.DeleteTopics(ctx, ids) {
		outs[i].ErrorCode, outs[i].ErrorMessage = describe(err)
	}
	return resp
}
