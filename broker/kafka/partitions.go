package kafka

import (
	"context"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/directory"
	"shadowlog/broker/topicconfig"
	"shadowlog/shadowindex"
)

// maxPagePartitions bounds a DescribeTopicPartitions reply, as Kafka's default does.
const maxPagePartitions = 2000

func (s *Server) describeTopicPartitions(ctx context.Context, req *kmsg.DescribeTopicPartitionsRequest) *kmsg.DescribeTopicPartitionsResponse {
	resp, topics, nodes := kmsg.NewPtrDescribeTopicPartitionsResponse(), scopeOf(ctx, access.Describe), s.Directory.MapFor(listenerOf(ctx))
	var names []string
	for _, t := range req.Topics {
		names = append(names, t.Topic)
	}
	var from kmsg.DescribeTopicPartitionsRequestCursor
	if req.Cursor != nil {
		if from = *req.Cursor; from.Partition < 0 || len(names) > 0 && !slices.Contains(names, from.Topic) {
			for i := range names {
				out := kmsg.NewDescribeTopicPartitionsResponseTopic()
				out.Topic, out.ErrorCode = &names[i], kerr.InvalidRequest.Code
				resp.Topics = append(resp.Topics, out)
			}
			return resp
		}
	}
	if len(names) == 0 {
		names = topics.visible()
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name < from.Topic })
	slices.Sort(names)
	// As in Kafka, a denial is on every page up to its own, and the cursor never stops at one.
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		denial := topics.check(name)
		if denial != nil {
			resp.Topics = append(resp.Topics, kmsg.DescribeTopicPartitionsResponseTopic{Topic: &name, ErrorCode: codeOf(denial), AuthorizedOperations: math.MinInt32})
		}
		return denial != nil
	})
	room := max(1, min(req.ResponsePartitionLimit, maxPagePartitions))
	for _, name := range names {
		if room == 0 {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			break
		}
		t, next := topics.ByName[name], int32(0)
		if name == from.Topic {
			next = from.Partition
		}
		out := kmsg.DescribeTopicPartitionsResponseTopic{Topic: &name, AuthorizedOperations: topics.operations(access.Topic(name))}
		switch {
		case t != nil:
			out.TopicID, out.IsInternal = t.ID, shadowindex.IsInternal(t.ID)
		case topicconfig.CheckName(name) != nil:
			out.ErrorCode = kerr.InvalidTopicException.Code
		default:
			out.ErrorCode = kerr.UnknownTopicOrPartition.Code
		}
		place, more := t.Place(next)
		for ; more && room > 0; place, more = t.Place(next) {
			out.Partitions, next, room = append(out.Partitions, pagePartition(nodes, place)), next+1, room-1
		}
		if resp.Topics = append(resp.Topics, out); more {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: next}
			break
		}
	}
	return resp
}

// pagePartition has no eligible leaders outside the in-sync set, since Raft decides who may lead.
func pagePartition(nodes *directory.Map, place directory.Place) kmsg.DescribeTopicPartitionsResponseTopicPartition {
	route := nodes.Route(place)
	return kmsg.DescribeTopicPartitionsResponseTopicPartition{
		Partition: place.ID.Number, LeaderID: nodes.Reachable(route.Leader), LeaderEpoch: route.Epoch, Replicas: route.Replicas, ISR: route.InSync,
		OfflineReplicas: route.Offline, EligibleLeaderReplicas: []int32{}, LastKnownELR: []int32{},
	}
}
