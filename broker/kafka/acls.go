package kafka

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/shadowindex"
)

func (s *Server) accessAPIs() []*api {
	return []*api{
		{key: kmsg.DescribeACLs, oldest: 1, newest: 3, maxFrame: smallFrame, start: answer(s, describeACLs)},
		{key: kmsg.CreateACLs, oldest: 1, newest: 3, maxFrame: topicsFrame, start: answer(s, s.createACLs)},
		{key: kmsg.DeleteACLs, oldest: 1, newest: 3, maxFrame: topicsFrame, start: answer(s, s.deleteACLs)},
		{key: kmsg.DescribeUserSCRAMCredentials, oldest: 0, newest: 0, maxFrame: topicsFrame, start: answer(s, describeUsers)},
		{key: kmsg.AlterUserSCRAMCredentials, oldest: 0, newest: 0, maxFrame: topicsFrame, start: answer(s, s.alterUsers)},
		{key: kmsg.DescribeClientQuotas, oldest: 0, newest: 1, maxFrame: smallFrame, start: answer(s, describeQuotas)},
		{key: kmsg.AlterClientQuotas, oldest: 0, newest: 1, maxFrame: topicsFrame, start: answer(s, s.alterQuotas)},
	}
}

var (
	// errNoAuthorizer is what a Kafka with no authorizer answers. Tools take it to mean that there are no ACLs to show or copy.
	errNoAuthorizer = refuse(kerr.SecurityDisabled, "this cluster has no access control: start its nodes with --auth")
	errOriginsACL   = refuse(kerr.PolicyViolation, "the ACL is the origin's: delete it there, or add one that denies here")
)

func invalid(err error) error {
	if err == nil {
		return nil
	}
	return refuse(kerr.InvalidRequest, err.Error())
}

func describeACLs(ctx context.Context, req *kmsg.DescribeACLsRequest) *kmsg.DescribeACLsResponse {
	resp, may := kmsg.NewPtrDescribeACLsResponse(), rightsOf(ctx)
	filter := access.Filter{
		Resource: req.ResourceType, Pattern: req.ResourcePatternType, Name: req.ResourceName, Principal: req.Principal, Host: req.Host,
		Operation: req.Operation, Permission: req.PermissionType,
	}
	err := may.need(access.Describe, access.Cluster) // as in Kafka, an unknown code is no error, and picks nothing
	if !may.Guarded() {
		err = errNoAuthorizer
	}
	if resp.ErrorCode, resp.ErrorMessage = describe(err); err != nil {
		return resp
	}
	acls := access.Sorted(slices.DeleteFunc(slices.Concat(may.Own.ACLs, may.OriginACLs()), func(a shadowindex.ACL) bool { return !filter.Picks(a) }))
	for i, a := range acls {
		if i == 0 || acls[i-1].Resource != a.Resource || acls[i-1].Pattern != a.Pattern || acls[i-1].Name != a.Name {
			resp.Resources = append(resp.Resources, kmsg.DescribeACLsResponseResource{ResourceType: a.Resource, ResourceName: a.Name, ResourcePatternType: a.Pattern})
		}
		last := &resp.Resources[len(resp.Resources)-1]
		last.ACLs = append(last.ACLs, kmsg.DescribeACLsResponseResourceACL{Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.Permission})
	}
	return resp
}

func (s *Server) changeAccess(ctx context.Context, change access.Change) error {
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	return s.Directory.Controller.ChangeAccess(ctx, change)
}

// mayChangeAccess returns the newest rules, so that what a request removes is there, and all that is there.
func (s *Server) mayChangeAccess(ctx context.Context, op access.Operation) (*scope, error) {
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	return s.syncedScope(ctx, op)
}

func (s *Server) mayChangeACLs(ctx context.Context) (*scope, error) {
	may, err := s.mayChangeAccess(ctx, access.Alter)
	if err == nil && !may.Enforced() {
		return nil, errNoAuthorizer
	}
	return may, err
}

func (s *Server) createACLs(ctx context.Context, req *kmsg.CreateACLsRequest) *kmsg.CreateACLsResponse {
	_, refusal := s.mayChangeACLs(ctx)
	var change access.Change
	acls, errs := make([]shadowindex.ACL, len(req.Creations)), make([]error, len(req.Creations))
	for i, c := range req.Creations {
		acls[i] = shadowindex.ACL{
			Resource: c.ResourceType, Pattern: c.ResourcePatternType, Name: c.ResourceName, Principal: c.Principal, Host: c.Host,
			Operation: c.Operation, Permission: c.PermissionType,
		}
		if errs[i] = cmp.Or(refusal, invalid(access.CheckACL(acls[i]))); errs[i] == nil {
			change.Put.ACLs = append(change.Put.ACLs, acls[i])
		}
	}
	if len(change.Put.ACLs) > 0 {
		refusal = s.changeAccess(ctx, change)
	}
	resp := &kmsg.CreateACLsResponse{Results: make([]kmsg.CreateACLsResponseResult, len(acls))}
	for i, a := range acls {
		err := cmp.Or(errs[i], refusal)
		resp.Results[i].ErrorCode, resp.Results[i].ErrorMessage = describe(err)
		connOf(ctx).auditACL(a, err)
	}
	return resp
}

// maxACLComparisons bounds a DeleteACLs request, which holds each filter to each ACL.
const maxACLComparisons = 100_000_000

var errTooManyFilters = refuse(kerr.InvalidRequest, "the request has too many filters, or they match too much: delete fewer at a time")

func (s *Server) deleteACLs(ctx context.Context, req *kmsg.DeleteACLsRequest) *kmsg.DeleteACLsResponse {
	may, refusal := s.mayChangeACLs(ctx)
	var own, origins []shadowindex.ACL
	if refusal == nil {
		if own, origins = may.Own.ACLs, may.OriginACLs(); len(req.Filters)*(len(own)+len(origins)) > maxACLComparisons {
			refusal = errTooManyFilters
		}
	}
	var change access.Change
	resp, matches := &kmsg.DeleteACLsResponse{Results: make([]kmsg.DeleteACLsResponseResult, len(req.Filters))}, 0
	for i, f := range req.Filters {
		out, filter := &resp.Results[i], access.Filter{
			Resource: f.ResourceType, Pattern: f.ResourcePatternType, Name: f.ResourceName, Principal: f.Principal, Host: f.Host,
			Operation: f.Operation, Permission: f.PermissionType,
		}
		err := cmp.Or(refusal, invalid(filter.Check()))
		if matches > 2*access.MaxItems {
			err = errTooManyFilters
		}
		if out.ErrorCode, out.ErrorMessage = describe(err); err != nil {
			continue
		}
		for _, a := range own {
			if filter.Picks(a) {
				out.MatchingACLs, change.Remove.ACLs = append(out.MatchingACLs, deletedACL(a, nil)), append(change.Remove.ACLs, a)
			}
		}
		for _, a := range origins {
			if filter.Picks(a) {
				out.MatchingACLs = append(out.MatchingACLs, deletedACL(a, errOriginsACL))
			}
		}
		matches += len(out.MatchingACLs)
	}
	if len(change.Remove.ACLs) == 0 {
		return resp
	}
	err := s.changeAccess(ctx, change)
	for _, a := range access.Sorted(change.Remove.ACLs) {
		connOf(ctx).auditACL(a, err)
	}
	for i := 0; err != nil && i < len(resp.Results); i++ {
		resp.Results[i] = kmsg.DeleteACLsResponseResult{}
		resp.Results[i].ErrorCode, resp.Results[i].ErrorMessage = describe(err)
	}
	return resp
}

func deletedACL(a shadowindex.ACL, err error) kmsg.DeleteACLsResponseResultMatchingACL {
	code, message := describe(err)
	return kmsg.DeleteACLsResponseResultMatchingACL{
		ErrorCode: code, ErrorMessage: message, ResourceType: a.Resource, ResourceName: a.Name, ResourcePatternType: a.Pattern,
		Principal: a.Principal, Host: a.Host, Operation: a.Operation, PermissionType: a.Permission,
	}
}
