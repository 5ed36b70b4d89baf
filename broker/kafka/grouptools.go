package kafka

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/group"
)

// missingGroupErrorSince is the version from which DescribeGroups gives an error for a group that it calls dead.
const missingGroupErrorSince = 6

// listGroups fails if a coordinator moves meanwhile, since its groups could be missing from every node's answer.
func (s *Server) listGroups(ctx context.Context, req *kmsg.ListGroupsRequest) *kmsg.ListGroupsResponse {
	coordinators, err := s.Groups.All()
	lists, errs := make([][]kmsg.ListGroupsResponseGroup, len(coordinators)), make([]error, len(coordinators))
	var asking sync.WaitGroup
	for i, c := range coordinators {
		asking.Go(func() { lists[i], errs[i] = c.List(ctx) })
	}
	if asking.Wait(); err == nil && errors.Join(errs...) != nil {
		err = kerr.CoordinatorLoadInProgress
	}
	if err != nil {
		return &kmsg.ListGroupsResponse{ErrorCode: codeOf(err)}
	}
	states, types := nameFilter(req.StatesFilter), nameFilter(req.TypesFilter)
	may := rightsOf(ctx)
	seesAll := may.has(access.Describe, access.Cluster)
	groups := slices.DeleteFunc(slices.Concat(lists...), func(g kmsg.ListGroupsResponseGroup) bool {
		return !states(g.GroupState) || !types(g.GroupType) || !seesAll && !may.has(access.Describe, access.Group(g.Group))
	})
	slices.SortFunc(groups, func(a, b kmsg.ListGroupsResponseGroup) int { return cmp.Compare(a.Group, b.Group) })
	return &kmsg.ListGroupsResponse{Groups: groups}
}

// nameFilter ignores case. With no names it passes everything.
func nameFilter(names []string) func(string) bool {
	set := map[string]bool{}
	for _, name := range names {
		set[strings.ToLower(strings.TrimSpace(name))] = true
	}
	return func(name string) bool { return len(set) == 0 || set[strings.ToLower(name)] }
}

func (s *Server) describeGroups(ctx context.Context, req *kmsg.DescribeGroupsRequest) *kmsg.DescribeGroupsResponse {
	resp, budget := kmsg.NewPtrDescribeGroupsResponse(), group.Budget(s.replyRoom(group.MaxReply))
	for _, id := range req.Groups {
		var out kmsg.DescribeGroupsResponseGroup
		err := s.atGroup(ctx, access.Describe, id, func(c *group.Coordinator) (err error) { out, err = c.DescribeClassic(ctx, id, &budget); return err })
		if err != nil {
			out = kmsg.NewDescribeGroupsResponseGroup()
		}
		if errors.Is(err, kerr.GroupIDNotFound) {
			if out.State = "Dead"; req.Version < missingGroupErrorSince {
				err = nil
			}
		}
		if out.ErrorCode, out.ErrorMessage = describe(err); err == nil && req.IncludeAuthorizedOperations {
			out.AuthorizedOperations = rightsOf(ctx).operations(access.Group(id))
		}
		out.Group = id
		resp.Groups = append(resp.Groups, out)
	}
	return resp
}

func (s *Server) consumerGroupDescribe(ctx context.Context, req *kmsg.ConsumerGroupDescribeRequest) *kmsg.ConsumerGroupDescribeResponse {
	resp, budget := kmsg.NewPtrConsumerGroupDescribeResponse(), group.Budget(s.replyRoom(group.MaxReply))
	for _, id := range req.Groups {
		var out kmsg.ConsumerGroupDescribeResponseGroup
		err := s.atGroup(ctx, access.Describe, id, func(c *group.Coordinator) (err error) { out, err = c.DescribeConsumer(ctx, id, &budget); return err })
		if err == nil {
			err = maySeeAssignments(rightsOf(ctx), out.Members)
		}
		if err != nil {
			out = kmsg.NewConsumerGroupDescribeResponseGroup()
		} else if req.IncludeAuthorizedOperations {
			out.AuthorizedOperations = rightsOf(ctx).operations(access.Group(id))
		}
		out.Group = id
		out.ErrorCode, out.ErrorMessage = describe(err)
		resp.Groups = append(resp.Groups, out)
	}
	return resp
}

func maySeeAssignments(may rights, members []kmsg.ConsumerGroupDescribeResponseGroupMember) error {
	for _, m := range members {
		for _, t := range slices.Concat(m.Assignment.TopicPartitions, m.TargetAssignment.TopicPartitions) {
			if err := may.need(access.Describe, access.Topic(t.Topic)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Server) deleteGroups(ctx context.Context, req *kmsg.DeleteGroupsRequest) *kmsg.DeleteGroupsResponse {
	resp, seen := kmsg.NewPtrDeleteGroupsResponse(), map[string]bool{}
	for _, id := range req.Groups {
		if !seen[id] {
			out := kmsg.DeleteGroupsResponseGroup{Group: id}
			out.ErrorCode, out.ErrorMessage = describe(s.atGroup(ctx, access.Delete, id, func(c *group.Coordinator) error { return c.Delete(ctx, id) }))
			resp.Groups, seen[id] = append(resp.Groups, out), true
		}
	}
	return resp
}
