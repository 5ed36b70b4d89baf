package kafka

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/cluster"
	"shadowlog/broker/coordinator"
	"shadowlog/broker/directory"
)

const (
	batchedFindSince   = 4
	internalTopicsWait = 5 * time.Second
	// There are no share groups, but a client without the right to ask for their coordinator hears that first.
	shareCoordinator, shareFindSince = 2, 6
)

// These are indexed by FindCoordinator's key type.
var (
	coordinatedIn = []coordinator.Topic{coordinator.Offsets, coordinator.Transactions}
	coordinated   = []func(string) access.Resource{access.Group, access.Transaction}
)

func (s *Server) findCoordinator(ctx context.Context, req *kmsg.FindCoordinatorRequest) *kmsg.FindCoordinatorResponse {
	ctx, cancel := context.WithTimeout(ctx, internalTopicsWait)
	defer cancel()
	var topic coordinator.Topic
	usable := req.CoordinatorType >= 0 && int(req.CoordinatorType) < len(coordinatedIn)
	if usable {
		topic = coordinatedIn[req.CoordinatorType]
	}
	create := sync.OnceValue(func() error { return topic.Create(ctx, s.Directory) })
	locate := func(key string) (node cluster.Node, _ error) {
		if req.CoordinatorType == shareCoordinator && req.Version >= shareFindSince {
			if err := need(ctx, access.ClusterAction, access.Cluster); err != nil {
				return node, err
			}
		}
		if !usable {
			return node, refuse(kerr.InvalidRequest, fmt.Sprintf("coordinator type %d is neither a group nor a transaction", req.CoordinatorType))
		}
		if err := need(ctx, access.Describe, coordinated[req.CoordinatorType](key)); err != nil {
			return node, err
		}
		if err := create(); err != nil {
			return node, err
		}
		return topic.Locate(s.Directory, key)
	}
	nodes := sync.OnceValue(func() *directory.Map { return s.Directory.MapFor(listenerOf(ctx)) })
	find := func(key string) kmsg.FindCoordinatorResponseCoordinator {
		out := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}
		node, err := locate(key)
		b, listens := brokerOf(nodes(), node.ID)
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
