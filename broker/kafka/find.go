package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/cluster"
	"shadowlog/broker/coordinator"
)

const (
	batchedFindSince   = 4
	internalTopicsWait = 5 * time.Second
)

// coordinatedIn is indexed by FindCoordinator's key type.
var coordinatedIn = []coordinator.Topic{coordinator.Offsets, coordinator.Transactions}

func (s *Server) findCoordinator(ctx context.Context, req *kmsg.FindCoordinatorRequest) *kmsg.FindCoordinatorResponse {
	ctx, cancel := context.WithTimeout(ctx, internalTopicsWait)
	defer cancel()
	var topic coordinator.Topic
	unusable := refuse(kerr.InvalidRequest, fmt.Sprintf("coordinator type %d is neither a group nor a transaction", req.CoordinatorType))
	if req.CoordinatorType >= 0 && int(req.CoordinatorType) < len(coordinatedIn) {
		topic = coordinatedIn[req.CoordinatorType]
		unusable = topic.Create(ctx, s.Directory)
	}
	nodes := s.Directory.MapFor(listenerOf(ctx))
	find := func(key string) kmsg.FindCoordinatorResponseCoordinator {
		out, node, err := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}, cluster.Node{}, unusable
		if err == nil {
			node, err = topic.Locate(s.Directory, key)
		}
		b, listens := brokerOf(nodes, node.ID)
		if err == nil && !listens {
			err = refuse(kerr.CoordinatorNotAvailable, fmt.Sprintf("the coordinator, node %d, has no listener %q", node.ID, listenerOf(ctx)))
		}
		if out.ErrorCode, out.ErrorMessage = describe(err); err == nil {
			out.NodeID, out.Host, out.Port = b.NodeID, b.Host, b.Port
		}
		return out
	}
	resp := kmsg.NewPtrFindCoordinatorResponse()
	if req.Version < batchedFindSince {
		c := find(req.CoordinatorKey)
		resp.ErrorCode, resp.ErrorMessage, resp.NodeID, resp.Host, resp.Port = c.ErrorCode, c.ErrorMessage, c.NodeID, c.Host, c.Port
	}
	for _, key := range req.CoordinatorKeys {
		resp.Coordinators = append(resp.Coordinators, find(key))
	}
	return resp
}
