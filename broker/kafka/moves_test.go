package kafka_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker"
	"shadowlog/broker/brokertest"
)

func growRequest(name string, count int32, assignment ...[]int32) *kmsg.CreatePartitionsRequest {
	t := kmsg.CreatePartitionsRequestTopic{Topic: name, Count: count}
	for _, replicas := range assignment {
		t.Assignment = append(t.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: replicas})
	}
	return &kmsg.CreatePartitionsRequest{Version: 3, Topics: []kmsg.CreatePartitionsRequestTopic{t}}
}

func TestCreatePartitionsChecksItsRequest(t *testing.T) {
	t.Parallel()
	nodes := brokertest.StartCluster(t, 3, nil)
	nodes.Nodes[1].Dial().Create(topic, 2)
	c, dry, twice := nodes.Nodes[2].Dial(), growRequest(topic, 9), growRequest(topic, 9)
	dry.ValidateOnly, twice.Topics = true, slices.Repeat(twice.Topics, 2)
	for what, test := range map[string]struct {
		req  *kmsg.CreatePartitionsRequest
		want *kerr.Error
	}{
		"a dry run":           {dry, nil},
		"named twice":         {twice, kerr.InvalidRequest},
		"a missing topic":     {growRequest("missing", 9), kerr.UnknownTopicOrPartition},
		"the same count":      {growRequest(topic, 2), kerr.InvalidPartitions},
		"a lower count":       {growRequest(topic, -1), kerr.InvalidPartitions},
		"past the limit":      {growRequest(topic, 1<<30), kerr.PolicyViolation},
		"too few assignments": {growRequest(topic, 4, []int32{0, 1, 2}), kerr.InvalidReplicaAssignment},
		"another factor":      {growRequest(topic, 3, []int32{0}), kerr.InvalidReplicaAssignment},
		"an unknown node":     {growRequest(topic, 3, []int32{0, 1, 7}), kerr.InvalidReplicaAssignment},
	} {
		hasCode(t, what, brokertest.Ask[*kmsg.CreatePartitionsResponse](c, test.req).Topics[0].ErrorCode, test.want)
	}
	equal(t, "partitions", len(c.Partitions(topic)), 2)
	hasCode(t, "grow", brokertest.Ask[*kmsg.CreatePartitionsResponse](c, growRequest(topic, 3, []int32{2, 1, 0})).Topics[0].ErrorCode, nil)
	equal(t, "replicas", c.Partitions(topic)[2].Replicas, []int32{2, 1, 0})
	equal(t, "offset", c.Produce(topic, 2, "v"), 0)
}

func TestReplicationFactorIsWhatWasAskedFor(t *testing.T) {
	t.Parallel()
	c := brokertest.StartCluster(t, 3, nil).Nodes[1].Dial()
	for name, test := range map[string]struct{ asked, want int16 }{"default": {-1, 3}, "one": {1, 1}, "two": {2, 2}, "three": {3, 3}} {
		got := brokertest.Ask[*kmsg.CreateTopicsResponse](c, createRequest(newTopic(name, 4, test.asked))).Topics[0]
		equal(t, name+": factor in the reply", got.ReplicationFactor, test.want)
		for _, p := range c.Partitions(name) {
			equal(t, name+": replicas of a partition with a leader", len(p.Replicas) == int(test.want) && p.Leader >= 0, true)
		}
	}
	hasCode(t, "four", brokertest.Ask[*kmsg.CreateTopicsResponse](c, createRequest(newTopic("four", 1, 4))).Topics[0].ErrorCode, kerr.InvalidReplicationFactor)
}

func TestReassignmentChecksItsRequest(t *testing.T) {
	t.Parallel()
	c := brokertest.StartCluster(t, 3, nil).Nodes[1].Dial()
	c.Create(topic, 1)
	fixed := brokertest.ReassignRequest(topic, 0, []int32{1})
	fixed.AllowReplicationFactorChange = false
	for what, test := range map[string]struct {
		req  *kmsg.AlterPartitionAssignmentsRequest
		want *kerr.Error
	}{
		"a missing topic":     {brokertest.ReassignRequest("missing", 0, []int32{0}), kerr.UnknownTopicOrPartition},
		"a missing partition": {brokertest.ReassignRequest(topic, 1, []int32{0}), kerr.UnknownTopicOrPartition},
		"no replicas":         {brokertest.ReassignRequest(topic, 0, []int32{}), kerr.InvalidReplicaAssignment},
		"a node twice":        {brokertest.ReassignRequest(topic, 0, []int32{0, 0}), kerr.InvalidReplicaAssignment},
		"an unknown node":     {brokertest.ReassignRequest(topic, 0, []int32{0, 1, -4}), kerr.InvalidReplicaAssignment},
		"a fixed factor":      {fixed, kerr.InvalidReplicationFactor},
		"where it is":         {brokertest.ReassignRequest(topic, 0, c.Partitions(topic)[0].Replicas), nil},
	} {
		hasCode(t, what, brokertest.Ask[*kmsg.AlterPartitionAssignmentsResponse](c, test.req).Topics[0].Partitions[0].ErrorCode, test.want)
	}
	equal(t, "partitions on the move", len(c.Moving()), 0)
}

func TestElectLeadersBringsThePreferredLeaderBack(t *testing.T) {
	t.Parallel()
	nodes := brokertest.StartCluster(t, 3, func(_ int32, c *broker.Config) { c.LeaderDwell = time.Hour })
	nodes.Create(topic, 1)
	nodes.AwaitHealthy(3)
	preferred := nodes.Route(topic, 0).Leader
	c := nodes.Nodes[(preferred+1)%3].Dial()
	elect := func(kind int8) int16 {
		req := &kmsg.ElectLeadersRequest{Version: 2, ElectionType: kind, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: topic, Partitions: []int32{0}}}}
		return brokertest.Ask[*kmsg.ElectLeadersResponse](c, req).Topics[0].Partitions[0].ErrorCode
	}
	nodes.Any().Act("drain", preferred)
	brokertest.Eventually(t, "another node leads", func() bool { leader := c.Partitions(topic)[0].Leader; return leader >= 0 && leader != preferred })
	hasCode(t, "while it is drained", elect(0), kerr.PreferredLeaderNotAvailable)
	hasCode(t, "unclean, with a leader", elect(1), kerr.ElectionNotNeeded)
	nodes.Nodes[c.Partitions(topic)[0].Leader].Act("resume", preferred)
	hasCode(t, "once it is resumed", elect(0), nil)
	equal(t, "leader", c.Partitions(topic)[0].Leader, preferred)
}

func TestDescribeClusterListsDeadNodesOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	nodes := brokertest.StartCluster(t, 3, nil)
	nodes.AwaitHealthy(3)
	nodes.Crash(2)
	c := nodes.Any().Dial()
	describe := func(endpoint int8, fenced bool) *kmsg.DescribeClusterResponse {
		return brokertest.Ask[*kmsg.DescribeClusterResponse](c, &kmsg.DescribeClusterRequest{Version: 2, EndpointType: endpoint, IncludeFencedBrokers: fenced})
	}
	brokertest.Eventually(t, "the node is left out", func() bool { return len(describe(1, false).Brokers) == 2 })
	equal(t, "it is fenced", describe(1, true).Brokers[2].IsFenced, true)
	hasCode(t, "controllers", describe(2, false).ErrorCode, kerr.MismatchedEndpointType)
	hasCode(t, "another kind", describe(9, false).ErrorCode, kerr.UnsupportedEndpointType)
}
