package kafka

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/controller"
	"shadowlog/broker/directory"
	"shadowlog/broker/topicconfig"
	"shadowlog/shadowindex"
)

const (
	autoCreateWait = 2 * time.Second
	// Versions 10 and 11 have a field for a topic's ID, and may not use it.
	metadataIDsSince = 12
)

// With no access control, every operation that applies to a resource is allowed.
var (
	topicOperations = operations(kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate, kmsg.ACLOperationDelete,
		kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs)
	clusterOperations = operations(kmsg.ACLOperationCreate, kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe,
		kmsg.ACLOperationClusterAction, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs, kmsg.ACLOperationIdempotentWrite)
)

func operations(ops ...kmsg.ACLOperation) (bits int32) {
	for _, op := range ops {
		bits |= 1 << op
	}
	return bits
}

func (s *Server) metadata(ctx context.Context, req *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	resp := kmsg.NewPtrMetadataResponse()
	resp.Brokers = []kmsg.MetadataResponseBroker{{NodeID: s.NodeID, Host: s.Host, Port: s.Port}}
	resp.ClusterID, resp.ControllerID = new(s.Cluster.String()), s.NodeID
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = clusterOperations
	}
	names, ids := map[string]error{}, map[shadowindex.ID]bool{}
	for _, t := range req.Topics {
		if t.TopicID != (shadowindex.ID{}) || t.Topic == nil {
			ids[t.TopicID] = true
		} else {
			names[*t.Topic] = kerr.UnknownTopicOrPartition
		}
	}
	if s.AutoCreate && (req.AllowAutoTopicCreation || req.Version < 4) {
		s.autoCreate(ctx, names)
	}
	topics := s.Directory.Topics()
	if req.Topics == nil || len(req.Topics) == 0 && req.Version == 0 {
		for name := range topics.ByName {
			names[name] = nil
		}
	}
	add := func(t *directory.Topic, missing error, name *string, id shadowindex.ID) {
		out := kmsg.NewMetadataResponseTopic()
		if out.ErrorCode, out.Topic, out.TopicID = codeOf(missing), name, id; t != nil {
			out.ErrorCode, out.Topic, out.TopicID, out.Partitions = 0, &t.Name, t.ID, s.describePartitions(t)
		}
		if req.IncludeTopicAuthorizedOperations && out.Topic != nil {
			out.AuthorizedOperations = topicOperations
		}
		resp.Topics = append(resp.Topics, out)
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if err := topicconfig.CheckName(name); err != nil {
			names[name] = kerr.InvalidTopicException
		}
		add(topics.ByName[name], names[name], &name, shadowindex.ID{})
	}
	for _, id := range slices.SortedFunc(maps.Keys(ids), shadowindex.ID.Compare) {
		if req.Version < metadataIDsSince {
			add(nil, kerr.InvalidRequest, nil, id)
		} else {
			add(topics.ByID[id], kerr.UnknownTopicID, nil, id)
		}
	}
	return resp
}

// autoCreate creates the topics that are missing. Where a retry would not help, it notes why in names.
func (s *Server) autoCreate(ctx context.Context, names map[string]error) {
	var specs []controller.Spec
	topics := s.Directory.Topics()
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if topics.ByName[name] == nil && topicconfig.CheckNewName(name) == nil && len(specs) < maxCreated {
			specs = append(specs, controller.Spec{ID: shadowindex.NewID(), Name: name, Partitions: s.DefaultPartitions})
		}
	}
	ctx, cancel := context.WithTimeout(ctx, autoCreateWait)
	defer cancel()
	for i, err := range s.create(ctx, specs) {
		if code := codeOf(err); code == kerr.InvalidTopicException.Code || code == kerr.PolicyViolation.Code {
			names[specs[i].Name] = err
		}
	}
}

func (s *Server) describePartitions(t *directory.Topic) []kmsg.MetadataResponseTopicPartition {
	parts, self := make([]kmsg.MetadataResponseTopicPartition, len(t.Partitions)), []int32{s.NodeID}
	for i := range parts {
		out := &parts[i]
		out.Default()
		out.Partition, out.Replicas, out.ISR = int32(i), self, self
		place, _ := t.Place(out.Partition)
		if p, served := s.Directory.Partition(place); served {
			out.Leader, out.LeaderEpoch = s.NodeID, p.Epoch
		} else {
			out.Leader, out.ErrorCode = -1, kerr.LeaderNotAvailable.Code
		}
	}
	return parts
}
