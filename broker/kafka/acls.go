package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// errNoAuthorizer is what a Kafka with no authorizer answers. Tools take it to mean that there are no ACLs to show or copy.
var errNoAuthorizer = refuse(kerr.SecurityDisabled, "this cluster has no access control")

func describeACLs(context.Context, *kmsg.DescribeACLsRequest) *kmsg.DescribeACLsResponse {
	resp := kmsg.NewPtrDescribeACLsResponse()
	resp.ErrorCode, resp.ErrorMessage = describe(errNoAuthorizer)
	return resp
}

func createACLs(_ context.Context, req *kmsg.CreateACLsRequest) *kmsg.CreateACLsResponse {
	resp := &kmsg.CreateACLsResponse{Results: make([]kmsg.CreateACLsResponseResult, len(req.Creations))}
	for i := range resp.Results {
		resp.Results[i].ErrorCode, resp.Results[i].ErrorMessage = describe(errNoAuthorizer)
	}
	return resp
}

func deleteACLs(_ context.Context, req *kmsg.DeleteACLsRequest) *kmsg.DeleteACLsResponse {
	resp := &kmsg.DeleteACLsResponse{Results: make([]kmsg.DeleteACLsResponseResult, len(req.Filters))}
	for i := range resp.Results {
		resp.Results[i].ErrorCode, resp.Results[i].ErrorMessage = describe(errNoAuthorizer)
	}
	return resp
}
