package kafka

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/cluster"
	"shadowlog/broker/controller"
	"shadowlog/broker/coordinator"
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

func (s *Server) metadata(ctx context.Context, req *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	resp := kmsg.NewPtrMetadataResponse()
	resp.ClusterID, resp.ControllerID = new(s.Cluster.String()), s.NodeID // any node takes the controller's requests
	if req.IncludeClusterAuthorizedOperations {
		resp.AuthorizedOperations = rightsOf(ctx).clusterOperations()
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
	topics, nodes := scopeOf(ctx, access.Describe), s.Directory.MapFor(listenerOf(ctx))
	for _, id := range nodes.Up {
		if b, listens := brokerOf(nodes, id); listens {
			resp.Brokers = append(resp.Brokers, b)
		}
	}
	if req.Topics == nil || len(req.Topics) == 0 && req.Version == 0 {
		for _, name := range topics.visible() {
			names[name] = nil
		}
	}
	add := func(t *directory.Topic, missing error, name *string, id shadowindex.ID) {
		out := kmsg.NewMetadataResponseTopic()
		if out.ErrorCode, out.Topic, out.TopicID = codeOf(missing), name, id; t != nil {
			out.ErrorCode, out.Topic, out.TopicID, out.Partitions = 0, &t.Name, t.ID, describePartitions(nodes, t, req.Version)
			out.IsInternal = shadowindex.IsInternal(t.ID)
		}
		if req.IncludeTopicAuthorizedOperations && out.Topic != nil && out.ErrorCode != kerr.TopicAuthorizationFailed.Code {
			out.AuthorizedOperations = topics.operations(access.Topic(*out.Topic))
		}
		resp.Topics = append(resp.Topics, out)
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		ref := byName(topics, name)
		if errors.Is(ref.unknown, kerr.TopicAuthorizationFailed) {
			names[name] = ref.unknown
		} else if topicconfig.CheckName(name) != nil && !errors.Is(names[name], kerr.TopicAuthorizationFailed) {
			names[name] = kerr.InvalidTopicException
		}
		add(ref.topic, names[name], &name, shadowindex.ID{})
	}
	for _, id := range slices.SortedFunc(maps.Keys(ids), shadowindex.ID.Compare) {
		if req.Version < metadataIDsSince {
			add(nil, kerr.InvalidRequest, nil, id)
		} else {
			ref := byID(topics, id)
			add(ref.topic, ref.unknown, nil, id)
		}
	}
	return resp
}

// autoCreate creates the topics that are missing. Where a retry would not help, it notes why in names.
func (s *Server) autoCreate(ctx context.Context, names map[string]error) {
	var specs []controller.Spec
	ctx, cancel := context.WithTimeout(ctx, autoCreateWait)
	defer cancel()
	topics := scopeOf(ctx, access.Create).or(access.Create)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if topics.ByName[name] != nil || !topics.has(access.Describe, access.Topic(name)) {
			continue
		}
		switch err, internal := topics.check(name), slices.IndexFunc(coordinatedIn, func(t coordinator.Topic) bool { return t.Name == name }); {
		case err != nil:
			names[name] = err
		case internal >= 0:
			_ = coordinatedIn[internal].Create(ctx, s.Directory) // the client is told that it is unknown, and asks again
		case topicconfig.CheckNewName(name) == nil && len(specs) < maxCreated:
			specs = append(specs, controller.Spec{ID: shadowindex.NewID(), Name: name, Request: placement.Request{Count: s.DefaultPartitions}})
		}
	}
	for i, err := range s.create(ctx, specs, false) {
		connOf(ctx).audit("TOPIC "+specs[i].Name, "created on first use", err)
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
		resp.ClusterAuthorizedOperations = rightsOf(ctx).clusterOperations()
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
