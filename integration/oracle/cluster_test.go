//go:build integration

package oracle

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

var clusterScripts = []script{
	{"API versions", everyVersionOf(kmsg.ApiVersions), askingVersions},
	{"find coordinator", everyVersionOf(kmsg.FindCoordinator), findingCoordinators},
	{"describe cluster", everyVersionOf(kmsg.DescribeCluster), describingCluster},
	{"describe quorum", everyVersionOf(kmsg.DescribeQuorum), describingQuorum},
	{"describe log dirs", everyVersionOf(kmsg.DescribeLogDirs), describingLogDirs},
	{"elect leaders", everyVersionOf(kmsg.ElectLeaders), electingLeaders},
	{"reassign", everyVersionOf(kmsg.AlterPartitionAssignments, kmsg.ListPartitionReassignments), reassigning},
	{"move between log dirs", everyVersionOf(kmsg.AlterReplicaLogDirs), movingBetweenLogDirs},
	{"no ACLs", everyVersionOf(kmsg.DescribeACLs, kmsg.CreateACLs, kmsg.DeleteACLs), managingNoACLs},
	{"no SASL", everyVersionOf(kmsg.SASLHandshake, kmsg.SASLAuthenticate), loggingInNeedlessly},
}

// futureVersions is an ApiVersions request from a newer client, whose answer is at version 0.
type futureVersions struct{ *kmsg.ApiVersionsRequest }

func (futureVersions) GetVersion() int16           { return 99 }
func (futureVersions) ResponseKind() kmsg.Response { return kmsg.NewPtrApiVersionsResponse() }

func askingVersions(s *session) {
	from := func(software string, cluster *string, node int32) *kmsg.ApiVersionsRequest {
		return &kmsg.ApiVersionsRequest{ClientSoftwareName: software, ClientSoftwareVersion: "1.0", ClusterID: cluster, NodeID: node}
	}
	s.ask("valid", from("test", nil, -1))
	if s.at(kmsg.ApiVersions, 3) {
		s.ask("a bad software name", from("a b", nil, -1))
		s.ask("no software name", from("", nil, -1))
		s.ask("a version from the future", futureVersions{from("test", nil, -1)})
	}
	if s.at(kmsg.ApiVersions, 5) {
		s.ask("valid, for this node", from("test", &s.server.clusterID, 0))
		s.ask("for another node", from("test", &s.server.clusterID, 7))
		s.ask("for another cluster", from("test", new("other"), 0))
		s.ask("a cluster and no node", from("test", &s.server.clusterID, -1))
		s.ask("a node and no cluster", from("test", nil, 0))
	}
}

const (
	groupCoordinator = iota
	transactionCoordinator
	shareCoordinator
)

func findCoordinator(kind int8, keys ...string) *kmsg.FindCoordinatorRequest {
	return &kmsg.FindCoordinatorRequest{CoordinatorType: kind, CoordinatorKey: first(keys), CoordinatorKeys: keys}
}

func findingCoordinators(s *session) {
	s.ask("groups", findCoordinator(groupCoordinator, "a", "b"))
	s.ask("transactions", findCoordinator(transactionCoordinator, "a", "b"))
	s.ask("an empty group ID", findCoordinator(groupCoordinator, ""))
	s.ask("an empty transactional ID", findCoordinator(transactionCoordinator, ""))
	s.ask("one key twice", findCoordinator(groupCoordinator, "a", "a"))
	s.ask("no keys", findCoordinator(groupCoordinator))
	s.ask("a bad share key", findCoordinator(shareCoordinator, "a"))
	s.ask("an unknown kind", findCoordinator(9, "a"))
}

func describingCluster(s *session) {
	s.ask("brokers", &kmsg.DescribeClusterRequest{EndpointType: 1})
	s.ask("with operations and fenced brokers", &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeClusterAuthorizedOperations: true, IncludeFencedBrokers: true})
	s.ask("controllers", &kmsg.DescribeClusterRequest{EndpointType: 2})
	s.ask("an unknown kind of endpoint", &kmsg.DescribeClusterRequest{EndpointType: 9})
}

func describeQuorum(name string, partition int32) *kmsg.DescribeQuorumRequest {
	return &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: name, Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{Partition: partition}}},
	}}
}

func describingQuorum(s *session) {
	resp := ask[*kmsg.DescribeQuorumResponse](s, "the metadata log", describeQuorum("__cluster_metadata", 0))
	// Each server's log has its own length and term, and its controller its own port.
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			p := &t.Partitions[i]
			p.LeaderEpoch, p.HighWatermark = min(p.LeaderEpoch, 1), min(p.HighWatermark, 1)
			for j := range p.CurrentVoters {
				p.CurrentVoters[j].LogEndOffset = min(p.CurrentVoters[j].LogEndOffset, 1)
			}
		}
	}
	for _, node := range resp.Nodes {
		for i := range node.Listeners {
			node.Listeners[i].Port = min(node.Listeners[i].Port, 1)
		}
	}
	s.ask("another partition", describeQuorum("__cluster_metadata", 1))
	s.ask("another topic", describeQuorum("other", 0))
	s.ask("no topics", &kmsg.DescribeQuorumRequest{})
}

func describingLogDirs(s *session) {
	type topics = []kmsg.DescribeLogDirsRequestTopic
	t := s.newTopic("t", 2)
	s.ask("", produce(t, 0, records("a", "b")))
	s.ask("some partitions", &kmsg.DescribeLogDirsRequest{Topics: topics{{Topic: t.name, Partitions: []int32{0, 1, 9}}}})
	s.ask("no partitions", &kmsg.DescribeLogDirsRequest{Topics: topics{{Topic: t.name}}})
	s.ask("unknown topic", &kmsg.DescribeLogDirsRequest{Topics: topics{{Topic: s.name("unknown"), Partitions: []int32{0}}}})
	s.ask("no topics", &kmsg.DescribeLogDirsRequest{Topics: topics{}})
	all := ask[*kmsg.DescribeLogDirsResponse](s, "all topics", &kmsg.DescribeLogDirsRequest{})
	// Other rounds write to the internal topics.
	for _, t := range first(all.Dirs).Topics {
		for i := 0; (t.Topic == offsetsTopic.name || t.Topic == transactionTopic.name) && i < len(t.Partitions); i++ {
			t.Partitions[i].Size, t.Partitions[i].OffsetLag = 0, 0
		}
	}
}

func elect(kind int8, name string, partitions ...int32) *kmsg.ElectLeadersRequest {
	return &kmsg.ElectLeadersRequest{ElectionType: kind, TimeoutMillis: 30_000, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: name, Partitions: partitions}}}
}

func electingLeaders(s *session) {
	const preferred, unclean = 0, 1
	t := s.newTopic("t", 1).name
	s.ask("preferred", elect(preferred, t, 0, 9))
	s.ask("unclean", elect(unclean, t, 0))
	s.ask("an unknown kind", elect(9, t, 0))
	s.ask("unknown topic", elect(preferred, s.name("unknown"), 0))
	s.ask("no partitions", elect(preferred, t))
	s.ask("all partitions", kmsg.NewPtrElectLeadersRequest())
}

// reassign cancels a move if it has no replicas.
func reassign(name string, partition int32, replicas ...int32) *kmsg.AlterPartitionAssignmentsRequest {
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.Topics = []kmsg.AlterPartitionAssignmentsRequestTopic{
		{Topic: name, Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Partition: partition, Replicas: replicas}}},
	}
	return req
}

func reassigning(s *session) {
	t := s.newTopic("t", 1).name
	fixed := func(r *kmsg.AlterPartitionAssignmentsRequest) { r.AllowReplicationFactorChange = false }
	s.ask("to where it is", reassign(t, 0, 0))
	s.ask("to where it is, with a fixed factor", edited(reassign(t, 0, 0), fixed))
	s.ask("to an unknown node", reassign(t, 0, 7))
	s.ask("to a negative node", reassign(t, 0, -1))
	s.ask("to one node twice", reassign(t, 0, 0, 0))
	s.ask("to no nodes", reassign(t, 0, []int32{}...))
	s.ask("cancel what is not moving", reassign(t, 0))
	s.ask("unknown partition", reassign(t, 9, 0))
	s.ask("unknown topic", reassign(s.name("unknown"), 0, 0))
	s.ask("list all", kmsg.NewPtrListPartitionReassignmentsRequest())
	s.ask("list some", &kmsg.ListPartitionReassignmentsRequest{TimeoutMillis: 30_000, Topics: []kmsg.ListPartitionReassignmentsRequestTopic{
		{Topic: t, Partitions: []int32{0, 9}}, {Topic: s.name("unknown"), Partitions: []int32{0}},
	}})
}

func movingBetweenLogDirs(s *session) {
	t := s.newTopic("t", 1).name
	own := first(ask[*kmsg.DescribeLogDirsResponse](s, "", &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{}}).Dirs).Dir
	move := func(name, dir, topic string, partition int32) {
		s.ask(name, &kmsg.AlterReplicaLogDirsRequest{Dirs: []kmsg.AlterReplicaLogDirsRequestDir{
			{Dir: dir, Topics: []kmsg.AlterReplicaLogDirsRequestDirTopic{{Topic: topic, Partitions: []int32{partition}}}},
		}})
	}
	move("to where it is", own, t, 0)
	move("to an unknown folder", own+"-other", t, 0)
	move("unknown partition", own, t, 9)
	move("unknown topic", own, s.name("unknown"), 0)
}

func managingNoACLs(s *session) {
	const literal, read, allow = kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLOperationRead, kmsg.ACLPermissionTypeAllow
	s.ask("describe", &kmsg.DescribeACLsRequest{ResourceType: kmsg.ACLResourceTypeTopic, ResourcePatternType: literal, Operation: read, PermissionType: allow})
	s.ask("create", &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{{
		ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: "t", ResourcePatternType: literal, Principal: "User:a", Host: "*", Operation: read, PermissionType: allow,
	}}})
	s.ask("delete", &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{
		ResourceType: kmsg.ACLResourceTypeTopic, ResourcePatternType: literal, Operation: read, PermissionType: allow,
	}}})
}
