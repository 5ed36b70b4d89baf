package kafka

import (
	"context"
	"maps"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/cluster"
	"shadowlog/broker/controller"
	"shadowlog/broker/directory"
	"shadowlog/broker/placement"
	"shadowlog/broker/topicconfig"
	"shadowlog/shadowindex"
)

const (
	autoCreateWait = 2 * time.Second
	// Versions 10 and 11 have a field for a topic's ID, and may not use it.
	metadataIDsSince      = 12
	listenerNotFoundSince = 6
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
	resp.ClusterID, resp.ControllerID = new(s.Cluster.String()), s.NodeID // any node takes the controller's requests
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
	topics, nodes := s.Directory.Topics(), s.Directory.MapFor(listenerOf(ctx))
	for _, id := range nodes.Up {
		if b, listens := brokerOf(nodes, id); listens {
			resp.Brokers = append(resp.Brokers, b)
		}
	}
	if req.Topics == nil || len(req.Topics) == 0 && req.Version == 0 {
		for name := range topics.ByName {
			names[name] = nil
		}
	}
	add := func(t *directory.Topic, missing error, name *string, id shadowindex.ID) {
		out := kmsg.NewMetadataResponseTopic()
		if out.ErrorCode, out.Topic, out.TopicID = codeOf(missing), name, id; t != nil {
			out.ErrorCode, out.Topic, out.TopicID, out.Partitions = 0, &t.Name, t.ID, describePartitions(nodes, t, req.Version)
			out.IsInternal = shadowindex.IsInternal(t.ID)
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
			specs = append(specs, controller.Spec{ID: shadowindex.NewID(), Name: name, Request: placement.Request{Count: s.DefaultPartitions}})
		}
	}
	ctx, cancel := context.WithTimeout(ctx, autoCreateWait)
	defer cancel()
	for _, internal := range coordinatedIn {
		if _, named := names[internal.Name]; named {
			_ = internal.Create(ctx, s.Directory) // the client is told that it is unknown, and asks again
		}
	}
	for i, err := range s.create(ctx, specs, false) {
		if code := codeOf(err); code == kerr.InvalidTopicException.Code || code == kerr.PolicyViolation.Code {
			names[specs[i].Name] = err
		}
	}
}

func describePartitions(nodes *directory.Map, t *directory.Topic, version int16) []kmsg.MetadataResponseTopicPartition {
	parts := make([]kmsg.MetadataResponseTopicPartition, len(t.Partitions))
	for i := range parts {
		place, _ := t.Place(int32(i))
		route := nodes.Route(place)
		parts[i] = kmsg.MetadataResponseTopicPartition{
			Partition: int32(i), Leader: nodes.Reachable(route.Leader), LeaderEpoch: route.Epoch, Replicas: route.Replicas, ISR: route.InSync, OfflineReplicas: route.Offline,
		}
		if parts[i].Leader != route.Leader && version >= listenerNotFoundSince {
			parts[i].ErrorCode = kerr.ListenerNotFound.Code
		} else if parts[i].Leader == cluster.NoLeader {
			parts[i].ErrorCode = kerr.LeaderNotAvailable.Code
		}
	}
	return parts
}

// splitAddress takes an address that its node checked before it registered.
func splitAddress(address string) (host string, port uint16) {
	host, digits, _ := net.SplitHostPort(address)
	n, _ := strconv.ParseUint(digits, 10, 16)
	return host, uint16(n)
}

// brokerOf reports false if the node lacks the map's listener.
func brokerOf(nodes *directory.Map, id int32) (_ kmsg.MetadataResponseBroker, listens bool) {
	host, port := splitAddress(nodes.Address(id))
	b := kmsg.MetadataResponseBroker{NodeID: id, Host: host, Port: int32(port)}
	if rack := nodes.Nodes[id].Rack; rack != "" {
		b.Rack = &rack
	}
	return b, host != ""
}

// DescribeCluster's kinds of endpoint.
const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

func (s *Server) describeCluster(ctx context.Context, req *kmsg.DescribeClusterRequest) *kmsg.DescribeClusterResponse {
	resp := kmsg.NewPtrDescribeClusterResponse()
	switch req.EndpointType {
	case brokerEndpoints:
	case controllerEndpoints:
		resp.ErrorCode, resp.ErrorMessage = describe(refuse(kerr.MismatchedEndpointType, "this is a broker's endpoint, and the controller has none of its own"))
		return resp
	default:
		resp.ErrorCode, resp.ErrorMessage = describe(refuse(kerr.UnsupportedEndpointType, "the endpoint type is neither broker nor controller"))
		return resp
	}
	resp.ClusterID, resp.ControllerID = s.Cluster.String(), s.NodeID
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = clusterOperations
	}
	nodes := s.Directory.MapFor(listenerOf(ctx))
	for _, id := range nodes.NodeIDs() {
		b, listens := brokerOf(nodes, id)
		if down := !slices.Contains(nodes.Up, id); listens && (!down || req.IncludeFencedBrokers) {
			resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: id, Host: b.Host, Port: b.Port, Rack: b.Rack, IsFenced: down})
		}
	}
	return resp
}
