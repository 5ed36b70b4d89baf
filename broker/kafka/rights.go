package kafka

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/access"
	"shadowlog/broker/directory"
)

// rights are those of a request's client, at one instant.
type rights struct {
	*directory.Topics
	conn *conn
}

func rightsOf(ctx context.Context) rights {
	c := connOf(ctx)
	return rights{c.Directory.Topics(), c}
}

// has is for what is left out of a list, which is no denial.
func (r rights) has(op access.Operation, on access.Resource) bool {
	return r.Allows(r.conn.session.Caller, op, on)
}

var denials = map[kmsg.ACLResourceType]*kerr.Error{
	kmsg.ACLResourceTypeTopic: kerr.TopicAuthorizationFailed, kmsg.ACLResourceTypeGroup: kerr.GroupAuthorizationFailed,
	kmsg.ACLResourceTypeCluster: kerr.ClusterAuthorizationFailed, kmsg.ACLResourceTypeTransactionalId: kerr.TransactionalIDAuthorizationFailed,
}

// need audits a denial. Its error does not name the resource, which the client may know only by ID.
func (r rights) need(op access.Operation, on access.Resource) error {
	if r.has(op, on) {
		return nil
	}
	if on.Type == kmsg.ACLResourceTypeGroup && r.AwaitsOrigin() {
		return refuse(kerr.CoordinatorLoadInProgress, "the origin's ACLs cannot be read yet") // clients never retry a denial
	}
	c := r.conn
	c.Audit.Denied(c.session.Caller, c.serving.api.key.Name(), op, on)
	return refuse(denials[on.Type], fmt.Sprintf("%s lacks the right %s on the %s", c.session.Principal, op, on.Type))
}

// need is for a request that checks one right.
func need(ctx context.Context, op access.Operation, on access.Resource) error {
	return rightsOf(ctx).need(op, on)
}

// The operations that apply to each type of resource.
var applicable = map[kmsg.ACLResourceType][]access.Operation{
	kmsg.ACLResourceTypeTopic: {access.Read, access.Write, access.Create, access.Delete, access.Alter, access.Describe, access.DescribeConfigs, access.AlterConfigs},
	kmsg.ACLResourceTypeGroup: {access.Read, access.Delete, access.Describe, access.DescribeConfigs, access.AlterConfigs},
	kmsg.ACLResourceTypeCluster: {
		access.Create, access.Alter, access.Describe, access.ClusterAction, access.DescribeConfigs, access.AlterConfigs, access.IdempotentWrite,
	},
}

// operations returns a bit for each that the client may do.
func (r rights) operations(on access.Resource) (bits int32) {
	for _, op := range applicable[on.Type] {
		if r.has(op, on) {
			bits |= 1 << op
		}
	}
	return bits
}

// clusterOperations is empty for a client that may not describe the cluster.
func (r rights) clusterOperations() int32 {
	if !r.has(access.Describe, access.Cluster) {
		return 0
	}
	return r.operations(access.Cluster)
}

// scope is the topics, for a request that needs one right on each that it names.
type scope struct {
	rights
	op access.Operation
	// granted is set if a right on the cluster stands in for that. Otherwise denial, if set, is for every topic.
	granted bool
	denial  error
}

func scopeOf(ctx context.Context, op access.Operation) *scope {
	return &scope{rights: rightsOf(ctx), op: op}
}

// clusterScope is for a request that needs a right on the cluster, and none on topics.
func clusterScope(ctx context.Context, op access.Operation) *scope {
	s := scopeOf(ctx, op)
	s.denial = s.need(op, access.Cluster)
	s.granted = s.denial == nil
	return s
}

// or lets a right on the cluster do as well.
func (s *scope) or(op access.Operation) *scope {
	s.granted = s.has(op, access.Cluster)
	return s
}

// after refuses every topic if an earlier check has failed.
func (s *scope) after(denial error) *scope {
	s.denial = denial
	return s
}

func (s *scope) check(name string) error {
	if s.granted || s.denial != nil {
		return s.denial
	}
	return s.need(s.op, access.Topic(name))
}

// visible lists, in no order, the topics that the client may describe.
func (r rights) visible() (names []string) {
	for name := range r.ByName {
		if r.has(access.Describe, access.Topic(name)) {
			names = append(names, name)
		}
	}
	return names
}

// syncedScope is clusterScope, with every change that was made before the call. It troubles the controller only for a
// client that has the right.
func (s *Server) syncedScope(ctx context.Context, op access.Operation) (*scope, error) {
	if err := need(ctx, op, access.Cluster); err != nil {
		return nil, err
	}
	if err := s.Directory.Controller.Sync(ctx); err != nil {
		return nil, err
	}
	topics := clusterScope(ctx, op)
	return topics, topics.denial
}
