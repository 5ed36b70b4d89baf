package kafka

import (
	"context"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"shadowlog/broker/access"
	"shadowlog/broker/directory"
	"shadowlog/shadowindex"
	"shadowlog/tiering"
)

// ListOffsets' special timestamps.
const (
	latest             = -1
	earliest           = -2
	maxTimestamp       = -3
	earliestLocal      = -4
	latestTiered       = -5
	earliestUnuploaded = -6
)

// specialSince gives the version that brought in each special timestamp.
var specialSince = map[int64]int16{latest: 1, earliest: 1, maxTimestamp: 7, earliestLocal: 8, latestTiered: 9, earliestUnuploaded: 11}

const (
	defaultTimeout = 30 * time.Second
	maxTimeLookups = 16
)

// withTimeout applies a request's timeout, where it gives one.
func withTimeout(ctx context.Context, millis int32) (context.Context, context.CancelFunc) {
	if millis <= 0 {
		return context.WithTimeout(ctx, defaultTimeout)
	}
	return context.WithTimeout(ctx, min(time.Duration(millis)*time.Millisecond, maxWait))
}

func (s *Server) listOffsets(ctx context.Context, req *kmsg.ListOffsetsRequest) *kmsg.ListOffsetsResponse {
	ctx, cancel := withTimeout(ctx, req.TimeoutMillis)
	defer cancel()
	resp, topics, v := kmsg.NewPtrListOffsetsResponse(), scopeOf(ctx, access.Describe), viewer{Server: s}
	asked := map[shadowindex.PartitionID]int{}
	for _, t := range req.Topics {
		for _, part := range t.Partitions {
			if place, ok := topics.ByName[t.Topic].Place(part.Partition); ok {
				asked[place.ID]++
			}
		}
	}
	var lookups errgroup.Group
	lookups.SetLimit(maxTimeLookups)
	for _, t := range req.Topics {
		// It never grows, since lookups point into it.
		answers := make([]kmsg.ListOffsetsResponseTopicPartition, 0, len(t.Partitions))
		for _, part := range t.Partitions {
			place, err := byName(topics, t.Topic).place(part.Partition)
			if err == nil && asked[place.ID] == 0 {
				continue // it has been refused for being named twice
			}
			answers = append(answers, kmsg.NewListOffsetsResponseTopicPartition())
			out := &answers[len(answers)-1]
			var p tiering.Partition
			switch since, special := specialSince[part.Timestamp]; {
			case err != nil:
			case asked[place.ID] > 1:
				asked[place.ID], err = 0, kerr.InvalidRequest
			case part.Timestamp < 0 && (!special || req.Version < since):
				err = kerr.UnsupportedVersion
			default:
				p, err = v.view(ctx, place, part.CurrentLeaderEpoch, always(place))
			}
			if out.Partition, out.ErrorCode = part.Partition, codeOf(err); err != nil {
				continue
			}
			end := p.Visible(req.IsolationLevel == readCommitted)
			if part.Timestamp >= 0 || part.Timestamp == maxTimestamp {
				lookups.Go(func() error { s.findTime(ctx, place, &p, part.Timestamp, end, out); return nil })
			} else if offset := boundary(&p, part.Timestamp, end); offset >= 0 {
				out.Offset, out.LeaderEpoch = offset, p.EpochAt(offset)
			}
			if part.Timestamp == latest {
				out.LeaderEpoch = p.Epoch // as in Kafka, even for a stable offset in an earlier one
			}
		}
		if len(answers) > 0 || len(t.Partitions) == 0 {
			resp.Topics = append(resp.Topics, kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: answers})
		}
	}
	_ = lookups.Wait() // each lookup reports in its own answer
	return resp
}

// boundary answers the special timestamps that need no record.
func boundary(p *tiering.Partition, special, end int64) int64 {
	switch special {
	case earliest:
		return p.Start
	case earliestLocal:
		return p.HotStart()
	case latestTiered:
		return p.ArchivedEnd() - 1
	case earliestUnuploaded:
		return p.ArchivedEnd()
	default:
		return end
	}
}

// findTime gives no offset from end on.
func (s *Server) findTime(ctx context.Context, place directory.Place, p *tiering.Partition, target, end int64, out *kmsg.ListOffsetsResponseTopicPartition) {
	var err error
	if target == maxTimestamp {
		out.Offset, out.Timestamp, err = s.Reader.FindMaxTime(ctx, p)
	} else {
		out.Offset, out.Timestamp, err = s.Reader.FindTime(ctx, p, target)
	}
	switch {
	case err != nil:
		out.ErrorCode = codeOf(readFailure(place, err))
		s.complain("cannot look up a time", slog.Any("error", err))
	case out.Offset >= end:
		out.Offset, out.Timestamp = -1, -1
	case out.Offset >= 0:
		out.LeaderEpoch = p.EpochAt(out.Offset)
	}
}

func (s *Server) offsetForLeaderEpoch(ctx context.Context, req *kmsg.OffsetForLeaderEpochRequest) *kmsg.OffsetForLeaderEpochResponse {
	resp, topics, v := kmsg.NewPtrOffsetForLeaderEpochResponse(), scopeOf(ctx, access.Describe).or(access.ClusterAction), viewer{Server: s}
	for _, t := range req.Topics {
		answers := make([]kmsg.OffsetForLeaderEpochResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic, Partitions: answers})
		for i, part := range t.Partitions {
			out := &answers[i]
			out.Partition, out.LeaderEpoch, out.EndOffset = part.Partition, -1, -1
			place, err := byName(topics, t.Topic).place(part.Partition)
			var p tiering.Partition
			if err == nil {
				// Only the newest epoch that this node knows can still grow.
				p, err = v.view(ctx, place, part.CurrentLeaderEpoch, func(p *tiering.Partition) bool { return part.LeaderEpoch >= p.Epoch })
			}
			if out.ErrorCode = codeOf(err); err == nil {
				out.LeaderEpoch, out.EndOffset = p.EpochEnd(part.LeaderEpoch)
			}
		}
	}
	return resp
}
