package kafka

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/shard"
)

// trims is one shard's part of a DeleteRecords request.
type trims struct {
	wanted  []shard.Trim
	answers []*kmsg.DeleteRecordsResponseTopicPartition
}

func (s *Server) deleteRecords(ctx context.Context, req *kmsg.DeleteRecordsRequest) *kmsg.DeleteRecordsResponse {
	ctx, cancel := withTimeout(ctx, req.TimeoutMillis)
	defer cancel()
	resp, topics, byShard := kmsg.NewPtrDeleteRecordsResponse(), scopeOf(ctx, access.Delete), map[*shard.Shard]trims{}
	for _, t := range req.Topics {
		answers := make([]kmsg.DeleteRecordsResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: answers})
		for i, part := range t.Partitions {
			leader, trim, err := s.newTrim(topics, t.Topic, part)
			answers[i] = kmsg.DeleteRecordsResponseTopicPartition{Partition: part.Partition, LowWatermark: -1, ErrorCode: codeOf(err)}
			if so := byShard[leader]; err == nil {
				byShard[leader] = trims{append(so.wanted, trim), append(so.answers, &answers[i])}
			}
		}
	}
	var commits sync.WaitGroup
	for leader, t := range byShard {
		commits.Go(func() {
			for i, result := range leader.DeleteRecords(ctx, t.wanted) {
				if t.answers[i].ErrorCode = codeOf(result.Err); result.Err == nil {
					t.answers[i].LowWatermark = result.Start
				}
			}
		})
	}
	commits.Wait()
	return resp
}

func (s *Server) newTrim(topics *scope, topic string, part kmsg.DeleteRecordsRequestTopicPartition) (*shard.Shard, shard.Trim, error) {
	place, err := ownPlace(topics, topic, part.Partition)
	if err == nil {
		_, err = userTopic(byName(topics, topic))
	}
	if err != nil {
		return nil, shard.Trim{}, err
	}
	leader := s.Directory.Writable(place)
	switch limits := &place.Topic.Limits; {
	case leader == nil:
		err = kerr.NotLeaderForPartition
	case limits.Compact && !limits.Delete:
		err = kerr.PolicyViolation
	case part.Offset < latest:
		err = kerr.OffsetOutOfRange
	}
	return leader, shard.Trim{ID: place.ID, Offset: part.Offset}, err
}
