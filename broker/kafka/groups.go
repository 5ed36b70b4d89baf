package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/group"
)

// batchedLeaveSince is the version from which LeaveGroup names any number of members.
const batchedLeaveSince = 3

// fromClient is answer for a member's request, which may wait long for the other members.
func fromClient[M kmsg.Request, R kmsg.Response](s *Server, handle func(context.Context, group.Client, M) R) starter {
	return inTurn(s, func(ctx context.Context, req *request, message M) reply {
		// Its payload is opaque, so a large group's requests take far less than the worst case.
		switch m := kmsg.Request(message).(type) {
		case *kmsg.JoinGroupRequest:
			req.hold(int64(2*len(req.frame.B) + itemMemory*len(m.Protocols)))
		case *kmsg.SyncGroupRequest:
			req.hold(int64(2*len(req.frame.B) + itemMemory*len(m.GroupAssignment)))
		}
		caller := req.conn.session.Caller
		// Tools expect the slash with which Java prints an address.
		return req.reply(handle(ctx, group.Client{ID: string(req.clientID), Host: "/" + caller.Host.String(), Caller: caller}, message))
	})
}

// atGroup runs act at a group's coordinator, if the client has the right and that is on this node.
func (s *Server) atGroup(ctx context.Context, op access.Operation, id string, act func(*group.Coordinator) error) error {
	if err := need(ctx, op, access.Group(id)); err != nil {
		return err
	}
	if len(id) > group.MaxName {
		return refuse(kerr.InvalidGroupID, fmt.Sprintf("the group ID is longer than %d bytes", group.MaxName))
	}
	c, err := s.Groups.For(id)
	if err != nil {
		return err
	}
	return act(c)
}

func (s *Server) joinGroup(ctx context.Context, client group.Client, req *kmsg.JoinGroupRequest) *kmsg.JoinGroupResponse {
	j := group.Joined{Member: req.MemberID}
	err := s.atGroup(ctx, access.Read, req.Group, func(c *group.Coordinator) (err error) { j, err = c.Join(ctx, client, req); return err })
	resp := &kmsg.JoinGroupResponse{ErrorCode: codeOf(err), Generation: -1, MemberID: j.Member}
	if err == nil {
		resp.Generation, resp.ProtocolType, resp.Protocol = j.Generation, &j.ProtocolType, &j.Protocol
		resp.LeaderID, resp.Members, resp.SkipAssignment = j.Leader, j.Members, j.SkipAssignment
	} else if errors.Is(err, kerr.GroupAuthorizationFailed) {
		resp.MemberID = ""
	}
	return resp
}

func (s *Server) syncGroup(ctx context.Context, _ group.Client, req *kmsg.SyncGroupRequest) *kmsg.SyncGroupResponse {
	var synced group.Synced
	if err := s.atGroup(ctx, access.Read, req.Group, func(c *group.Coordinator) (err error) { synced, err = c.Sync(ctx, req); return err }); err != nil {
		return &kmsg.SyncGroupResponse{ErrorCode: codeOf(err)}
	}
	return &kmsg.SyncGroupResponse{ProtocolType: &synced.ProtocolType, Protocol: &synced.Protocol, MemberAssignment: synced.Assignment}
}

func (s *Server) heartbeat(ctx context.Context, req *kmsg.HeartbeatRequest) *kmsg.HeartbeatResponse {
	return &kmsg.HeartbeatResponse{ErrorCode: codeOf(s.atGroup(ctx, access.Read, req.Group, func(c *group.Coordinator) error {
		return c.Heartbeat(ctx, req.Group, group.Member{ID: req.MemberID, Instance: req.InstanceID, Generation: req.Generation})
	}))}
}

func (s *Server) leaveGroup(ctx context.Context, req *kmsg.LeaveGroupRequest) *kmsg.LeaveGroupResponse {
	var members []group.Member
	if req.Version < batchedLeaveSince {
		members = append(members, group.Member{ID: req.MemberID})
	}
	for _, m := range req.Members {
		members = append(members, group.Member{ID: m.MemberID, Instance: m.InstanceID})
	}
	var errs []error
	err := s.atGroup(ctx, access.Read, req.Group, func(c *group.Coordinator) (err error) { errs, err = c.Leave(ctx, req.Group, members); return err })
	if err == nil && req.Version < batchedLeaveSince {
		err = errs[0]
	}
	resp := &kmsg.LeaveGroupResponse{ErrorCode: codeOf(err)}
	for i := 0; err == nil && i < len(members); i++ {
		resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{MemberID: members[i].ID, InstanceID: members[i].Instance, ErrorCode: codeOf(errs[i])})
	}
	return resp
}

func (s *Server) consumerGroupHeartbeat(ctx context.Context, client group.Client, req *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	var beat group.Beat
	err := s.atGroup(ctx, access.Read, req.Group, func(c *group.Coordinator) (err error) {
		topics := scopeOf(ctx, access.Describe)
		for _, name := range req.SubscribedTopicNames {
			if err := topics.check(name); err != nil {
				return err
			}
		}
		beat, err = c.Beat(ctx, client, req)
		return err
	})
	resp := kmsg.NewPtrConsumerGroupHeartbeatResponse()
	if resp.ErrorCode, resp.ErrorMessage = describe(err); err == nil {
		resp.MemberID, resp.MemberEpoch, resp.Assignment = &beat.Member, beat.Epoch, beat.Assignment
		resp.HeartbeatIntervalMillis = int32(beat.Interval.Milliseconds())
	}
	return resp
}
