package kafka

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/cluster"
	"shadowlog/shadowindex"
)

// quorumTopic is Kafka's name for its controller's log.
const quorumTopic = "__cluster_metadata"

// describeQuorum describes the controller from what nodes tell each other. Its offsets are versions of the cluster's state.
func (s *Server) describeQuorum(ctx context.Context, req *kmsg.DescribeQuorumRequest) *kmsg.DescribeQuorumResponse {
	resp, nodes := kmsg.NewPtrDescribeQuorumResponse(), s.Directory.Map()
	if resp.ErrorCode, resp.ErrorMessage = describe(need(ctx, access.Describe, access.Cluster)); resp.ErrorCode != 0 {
		return resp
	}
	heard := nodes.Health.Shard(shadowindex.CatalogChain)
	var err error
	if len(req.Topics) != 1 || req.Topics[0].Topic != quorumTopic || len(req.Topics[0].Partitions) != 1 || req.Topics[0].Partitions[0].Partition != 0 {
		err = refuse(kerr.UnknownTopicOrPartition, "the only quorum that can be described is partition 0 of "+quorumTopic)
	} else if heard.Leader == cluster.NoLeader {
		err = refuse(kerr.NotLeaderForPartition, "the controller has no leader that this node can reach")
	}
	for _, t := range req.Topics {
		answers := make([]kmsg.DescribeQuorumResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.DescribeQuorumResponseTopic{Topic: t.Topic, Partitions: answers})
		for i, part := range t.Partitions {
			answers[i].Partition = part.Partition
			answers[i].ErrorCode, answers[i].ErrorMessage = describe(err)
		}
	}
	if err != nil {
		return resp
	}
	out, now := &resp.Topics[0].Partitions[0], time.Now().UnixMilli()
	// A node has only versions that are committed, and its status may be newer than the leader's.
	committed := nodes.Version
	for _, id := range nodes.NodeIDs() {
		committed = max(committed, nodes.Health.Nodes[id].Version)
	}
	out.LeaderID, out.LeaderEpoch, out.HighWatermark = heard.Leader, int32(heard.Term), int64(committed)
	for _, id := range nodes.NodeIDs() {
		node, health := nodes.Nodes[id], nodes.Health.Nodes[id]
		state := kmsg.DescribeQuorumResponseTopicPartitionReplicaState{
			ReplicaID: id, ReplicaDirectoryID: node.Disk, LogEndOffset: int64(health.Version), LastFetchTimestamp: -1, LastCaughtUpTimestamp: -1,
		}
		if id == heard.Leader {
			state.LogEndOffset = out.HighWatermark
		}
		if health.Up {
			if state.LastFetchTimestamp = now; slices.Contains(heard.InSync, id) {
				state.LastCaughtUpTimestamp = now
			}
		}
		if id != heard.Leader && !nodes.Groups[shadowindex.CatalogChain].Holds(id) {
			out.Observers = append(out.Observers, state)
			continue
		}
		host, port := splitAddress(node.RPC)
		out.CurrentVoters, resp.Nodes = append(out.CurrentVoters, state), append(resp.Nodes, kmsg.DescribeQuorumResponseNode{
			NodeID: id, Listeners: []kmsg.DescribeQuorumResponseNodeListener{{Name: "RPC", Host: host, Port: port}},
		})
	}
	return resp
}
