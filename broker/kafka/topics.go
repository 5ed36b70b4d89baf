package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/controller"
	"shadowlog/broker/directory"
	"shadowlog/broker/raftgroup"
	"shadowlog/broker/topicconfig"
	"shadowlog/shadowindex"
)

// One request creates at most this many topics, since each takes a few KiB of reply.
const maxCreated = 10_000

var errTooManyCreated = refuse(kerr.PolicyViolation, fmt.Sprintf("a request creates at most %d topics", maxCreated))

// eachOrAll turns the controller's answer into an error for each of n topics.
func eachOrAll(n int, each []error, all error) []error {
	if errors.Is(all, raftgroup.ErrNotLeader) {
		all = refuse(kerr.NotController, "the controller is not ready: try again")
	}
	if all != nil {
		return slices.Repeat([]error{all}, n)
	}
	return each
}

// create returns once the new topics take produce, or ctx ends.
func (s *Server) create(ctx context.Context, specs []controller.Spec) []error {
	if len(specs) == 0 {
		return nil
	}
	errs, err := s.Directory.Controller.CreateTopics(ctx, specs)
	topics := s.Directory.Topics()
	for _, spec := range specs {
		if t := topics.ByID[spec.ID]; t != nil {
			_ = s.Directory.AwaitServing(ctx, t) // the topic exists either way, and Metadata tells when it has leaders
		}
	}
	return eachOrAll(len(specs), errs, err)
}

func (s *Server) createTopics(ctx context.Context, req *kmsg.CreateTopicsRequest) *kmsg.CreateTopicsResponse {
	ctx, cancel := withTimeout(ctx, req.TimeoutMillis)
	defer cancel()
	resp, asked := kmsg.NewPtrCreateTopicsResponse(), map[string]int{}
	for _, t := range req.Topics {
		asked[t.Topic]++
	}
	var specs []controller.Spec
	var places []int // of each spec, in resp.Topics
	for _, t := range req.Topics {
		spec, err := s.newSpec(t)
		switch times := asked[t.Topic]; {
		case times == 0:
			continue
		case times > 1:
			asked[t.Topic], err = 0, refuse(kerr.InvalidRequest, "the request names the topic more than once")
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
	var errs []error
	if req.ValidateOnly {
		errs = s.Directory.Controller.View().Check(specs)
	} else {
		errs = s.create(ctx, specs)
	}
	for i, spec := range specs {
		out := &resp.Topics[places[i]]
		if out.ErrorCode, out.ErrorMessage = describe(errs[i]); errs[i] != nil {
			continue
		}
		out.TopicID, out.NumPartitions, out.ReplicationFactor = spec.ID, spec.Partitions, 1
		for _, c := range topicConfigs(spec.Configs, false) {
			out.Configs = append(out.Configs, kmsg.CreateTopicsResponseTopicConfig{Name: c.Name, Value: c.Value, Source: int8(c.Source)})
		}
	}
	return resp
}

func (s *Server) newSpec(t kmsg.CreateTopicsRequestTopic) (spec controller.Spec, err error) {
	spec = controller.Spec{ID: shadowindex.NewID(), Name: t.Topic, Configs: map[string]string{}}
	if err := topicconfig.CheckNewName(t.Topic); err != nil {
		return spec, refuse(kerr.InvalidTopicException, err.Error())
	}
	if s.Directory.Topics().ByName[t.Topic] != nil {
		return spec, controller.ErrTopicExists
	}
	for _, c := range t.Configs {
		if c.Value == nil {
			return spec, refuse(kerr.InvalidConfig, fmt.Sprintf("%.100q has no value", c.Name))
		}
		if spec.Configs[c.Name], err = topicconfig.Normalize(c.Name, *c.Value); err != nil {
			return spec, refuse(kerr.InvalidConfig, err.Error())
		}
	}
	spec.Partitions, err = s.partitionCount(t)
	return spec, err
}

func (s *Server) partitionCount(t kmsg.CreateTopicsRequestTopic) (int32, error) {
	switch {
	case len(t.ReplicaAssignment) > 0 && (t.NumPartitions != -1 || t.ReplicationFactor != -1):
		return 0, refuse(kerr.InvalidRequest, "give either a replica assignment, or a partition count and replication factor")
	case len(t.ReplicaAssignment) > 0:
		return int32(len(t.ReplicaAssignment)), s.checkAssignment(t.ReplicaAssignment)
	case t.NumPartitions < 1 && t.NumPartitions != -1:
		return 0, refuse(kerr.InvalidPartitions, "a topic needs at least 1 partition")
	case t.ReplicationFactor != -1 && t.ReplicationFactor != 1:
		return 0, refuse(kerr.InvalidReplicationFactor, fmt.Sprintf("replication factor %d cannot be met by 1 node", t.ReplicationFactor))
	case t.NumPartitions == -1:
		return s.DefaultPartitions, nil
	}
	return t.NumPartitions, nil
}

func (s *Server) checkAssignment(assignment []kmsg.CreateTopicsRequestTopicReplicaAssignment) error {
	seen := make([]bool, len(assignment))
	for _, a := range assignment {
		if a.Partition < 0 || int(a.Partition) >= len(seen) || seen[a.Partition] {
			return refuse(kerr.InvalidReplicaAssignment, "partitions must be numbered from 0, each once")
		}
		if seen[a.Partition] = true; !slices.Equal(a.Replicas, []int32{s.NodeID}) {
			return refuse(kerr.InvalidReplicaAssignment, fmt.Sprintf("partition %d must be on node %d, the only one", a.Partition, s.NodeID))
		}
	}
	return nil
}

// deletion is a topic as DeleteTopics names it.
type deletion struct {
	name  string
	named bool
	id    shadowindex.ID
}

func (d deletion) find(topics *directory.Topics) (*directory.Topic, error) {
	ref := byID(topics, d.id)
	if d.named {
		ref = byName(topics, d.name)
	}
	switch {
	case d.named == (d.id != shadowindex.ID{}):
		return nil, refuse(kerr.InvalidRequest, "give either a topic's name or its ID")
	case ref.topic == nil:
		return nil, ref.unknown
	case ref.topic.Followed:
		return nil, refuse(kerr.PolicyViolation, fmt.Sprintf("topic %q is read-only on this read replica: delete it at its origin", ref.topic.Name))
	}
	return ref.topic, nil
}

func (s *Server) deleteTopics(ctx context.Context, req *kmsg.DeleteTopicsRequest) *kmsg.DeleteTopicsResponse {
	resp, topics, asked := kmsg.NewPtrDeleteTopicsResponse(), s.Directory.Topics(), map[deletion]int{}
	for i := range req.TopicNames {
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &req.TopicNames[i]})
	}
	var deletions []deletion
	for _, t := range req.Topics {
		d := deletion{id: t.TopicID, named: t.Topic != nil}
		if d.named {
			d.name = *t.Topic
		}
		if asked[d]++; asked[d] == 1 {
			deletions = append(deletions, d)
			resp.Topics = append(resp.Topics, kmsg.DeleteTopicsResponseTopic{Topic: t.Topic, TopicID: t.TopicID})
		}
	}
	var ids []shadowindex.ID
	var outs []*kmsg.DeleteTopicsResponseTopic
	for i, d := range deletions {
		out := &resp.Topics[i]
		t, err := d.find(topics)
		if asked[d] > 1 {
			err = refuse(kerr.InvalidRequest, "the request names the topic more than once")
		}
		if out.ErrorCode, out.ErrorMessage = describe(err); err == nil {
			out.Topic, out.TopicID = &t.Name, t.ID
			ids, outs = append(ids, t.ID), append(outs, out)
		}
	}
	if len(ids) > 0 {
		each, all := s.Directory.Controller.DeleteTopics(ctx, ids)
		for i, err := range eachOrAll(len(ids), each, all) {
			outs[i].ErrorCode, outs[i].ErrorMessage = describe(err)
		}
	}
	return resp
}
