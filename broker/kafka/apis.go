package kafka

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"sync/atomic"

	"shadowlog/broker/limit"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Decoding can take dozens of times a frame's size, so each API gets only what it can need.
const (
	smallFrame     = 64 << 10
	topicsFrame    = 2 << 20
	partitionFrame = 8 << 20
	produceFrame   = 100 << 20
)

// starter takes over a request on the reading goroutine. What it returns runs on the writing one.
type starter func(context.Context, *request) (finish func() (reply, error), _ error)

type api struct {
	key            kmsg.Key
	oldest, newest int16
	maxFrame       int
	start          starter
	seconds        prometheus.Observer
	// recentReply is about the largest of late. A small request can ask for a large reply.
	recentReply atomic.Int64
}

// newAPIs lists what the server speaks. The newest versions are written out, so that a newer kmsg cannot
// advertise one whose meaning nobody has looked at.
func (s *Server) newAPIs() map[int16]*api {
	apis := map[int16]*api{}
	for _, a := range slices.Concat(s.groupAPIs(), s.transactionAPIs(), s.loginAPIs(), s.accessAPIs(), []*api{
		{key: kmsg.Produce, oldest: 3, newest: 13, maxFrame: produceFrame, start: s.startProduce},
		{key: kmsg.Fetch, oldest: 4, newest: 18, maxFrame: partitionFrame, start: inTurn(s, s.fetch)},
		{key: kmsg.ListOffsets, oldest: 1, newest: 11, maxFrame: partitionFrame, start: answer(s, s.listOffsets)},
		{key: kmsg.Metadata, oldest: 0, newest: 13, maxFrame: topicsFrame, start: answer(s, s.metadata)},
		{key: kmsg.ApiVersions, oldest: 0, newest: 5, maxFrame: smallFrame, start: s.startAPIVersions},
		{key: kmsg.CreateTopics, oldest: 2, newest: 7, maxFrame: topicsFrame, start: answer(s, s.createTopics)},
		{key: kmsg.DeleteTopics, oldest: 1, newest: 6, maxFrame: topicsFrame, start: answer(s, s.deleteTopics)},
		{key: kmsg.DeleteRecords, oldest: 0, newest: 2, maxFrame: topicsFrame, start: answer(s, s.deleteRecords)},
		{key: kmsg.OffsetForLeaderEpoch, oldest: 2, newest: 4, maxFrame: partitionFrame, start: answer(s, s.offsetForLeaderEpoch)},
		{key: kmsg.DescribeConfigs, oldest: 1, newest: 4, maxFrame: topicsFrame, start: answer(s, s.describeConfigs)},
		{key: kmsg.AlterConfigs, oldest: 0, newest: 2, maxFrame: topicsFrame, start: answer(s, s.alterConfigs)},
		{key: kmsg.CreatePartitions, oldest: 0, newest: 3, maxFrame: topicsFrame, start: answer(s, s.createPartitions)},
		{key: kmsg.ElectLeaders, oldest: 0, newest: 2, maxFrame: topicsFrame, start: answer(s, s.electLeaders)},
		{key: kmsg.IncrementalAlterConfigs, oldest: 0, newest: 1, maxFrame: topicsFrame, start: answer(s, s.incrementalAlterConfigs)},
		{key: kmsg.AlterPartitionAssignments, oldest: 0, newest: 1, maxFrame: topicsFrame, start: answer(s, s.alterReassignments)},
		{key: kmsg.ListPartitionReassignments, oldest: 0, newest: 0, maxFrame: topicsFrame, start: answer(s, s.listReassignments)},
		{key: kmsg.DescribeCluster, oldest: 0, newest: 2, maxFrame: smallFrame, start: answer(s, s.describeCluster)},
		{key: kmsg.DescribeTopicPartitions, oldest: 0, newest: 0, maxFrame: topicsFrame, start: answer(s, s.describeTopicPartitions)},
		{key: kmsg.DescribeQuorum, oldest: 0, newest: 2, maxFrame: smallFrame, start: answer(s, s.describeQuorum)},
		{key: kmsg.DescribeLogDirs, oldest: 1, newest: 5, maxFrame: topicsFrame, start: answer(s, s.describeLogDirs)},
		{key: kmsg.AlterReplicaLogDirs, oldest: 1, newest: 2, maxFrame: topicsFrame, start: answer(s, s.alterReplicaLogDirs)},
		{key: kmsg.ListConfigResources, oldest: 0, newest: 1, maxFrame: smallFrame, start: answer(s, s.listConfigResources)},
	}) {
		a.seconds = s.metrics.requests.WithLabelValues(a.key.Name())
		if a.key == kmsg.Produce {
			a.maxFrame = min(a.maxFrame, int(s.Memory.Largest()))
		} else {
			a.maxFrame = min(a.maxFrame, int(s.Memory.Largest()/expansion))
		}
		apis[a.key.Int16()] = a
	}
	return apis
}

// inTurn runs a handler once every earlier request has its reply.
func inTurn[M kmsg.Request](s *Server, handle func(context.Context, *request, M) reply) starter {
	return func(ctx context.Context, req *request) (func() (reply, error), error) {
		return func() (reply, error) {
			defer req.frame.Release()
			err := req.take(ctx, min(expansion*int64(len(req.body))+replyCost*req.api.recentReply.Load(), s.Memory.Largest()))
			if err == nil {
				err = s.decode(req, len(req.body))
			}
			if err != nil {
				return reply{}, err
			}
			req.conn.memory.Await(limit.Answering, handlerPatience)
			return handle(ctx, req, req.message.(M)), nil
		}, nil
	}
}

// replyCost is how many times its size a reply takes while it is made.
const replyCost = 8

// replyRoom lowers the limit on a reply's bytes to what the node's memory can make.
func (s *Server) replyRoom(most int) int { return min(most, int(s.Memory.Largest()/replyCost)) }

// answer is inTurn for a handler that leaves encoding to kmsg.
func answer[M kmsg.Request, R kmsg.Response](s *Server, handle func(context.Context, M) R) starter {
	return inTurn(s, func(ctx context.Context, req *request, message M) reply {
		response := handle(ctx, message)
		req.conn.auditAnswer(message, response)
		r, recent := req.reply(response), req.api.recentReply.Load()
		if size := int64(r.size); size > limit.Allowance || recent > 0 {
			req.api.recentReply.Store(max(size/limit.Allowance*limit.Allowance, recent*7/8))
		}
		return r
	})
}

func (s *Server) startAPIVersions(ctx context.Context, req *request) (func() (reply, error), error) {
	if req.version <= req.api.newest {
		return answer(s, s.apiVersions)(ctx, req)
	}
	// A newer client learns our range from a version 0 reply, and asks again.
	req.frame.Release()
	req.version = 0
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ErrorCode, resp.ApiKeys = kerr.UnsupportedVersion.Code, []kmsg.ApiVersionsResponseApiKey{req.api.advertised()}
	return func() (reply, error) { return req.reply(resp), nil }, nil
}

func (a *api) advertised() kmsg.ApiVersionsResponseApiKey {
	key := kmsg.ApiVersionsResponseApiKey{ApiKey: a.key.Int16(), MinVersion: a.oldest, MaxVersion: a.newest}
	if a.key == kmsg.Produce {
		key.MinVersion = 0 // as Kafka does, or librdkafka turns compression off
	}
	return key
}

var softwareName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

func (s *Server) apiVersions(_ context.Context, req *kmsg.ApiVersionsRequest) *kmsg.ApiVersionsResponse {
	resp := kmsg.NewPtrApiVersionsResponse()
	switch {
	case req.Version >= 3 && (!softwareName.MatchString(req.ClientSoftwareName) || !softwareName.MatchString(req.ClientSoftwareVersion)),
		(req.ClusterID == nil) != (req.NodeID == -1):
		resp.ErrorCode = kerr.InvalidRequest.Code
	case req.ClusterID != nil && (*req.ClusterID != s.Cluster.String() || req.NodeID != s.NodeID):
		resp.ErrorCode = kerr.RebootstrapRequired.Code
	default:
		for _, key := range slices.Sorted(maps.Keys(s.apis)) {
			resp.ApiKeys = append(resp.ApiKeys, s.apis[key].advertised())
		}
		resp.FinalizedFeaturesEpoch, resp.FinalizedFeatures = 0, features
		for _, f := range features {
			resp.SupportedFeatures = append(resp.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{Name: f.Name, MinVersion: f.MinVersionLevel, MaxVersion: f.MaxVersionLevel})
		}
	}
	return resp
}
